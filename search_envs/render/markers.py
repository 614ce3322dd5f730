"""The map's markers, as shapes in a square with coordinates from -1 to 1. y grows downwards."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from search_envs.render.style import BACKGROUND, BASE, FIND, FOREGROUND, TARGET, Colour

type Points = tuple[tuple[float, float], ...]

_ARROW: Points = ((0.0, -0.8), (0.66, 0.7), (0.0, 0.34), (-0.66, 0.7))


class Disc(NamedTuple):
    """A filled circle around the marker's centre."""

    radius: float
    colour: Colour


class Stroke(NamedTuple):
    """A polyline with round caps and joins."""

    points: Points
    width: float
    colour: Colour


class Polygon(NamedTuple):
    """A filled polygon."""

    points: Points
    colour: Colour


type Shape = Disc | Stroke | Polygon


class Marker(NamedTuple):
    """`shapes` in drawing order, rotated clockwise by `quarter_turns`."""

    shapes: tuple[Shape, ...]
    quarter_turns: int = 0


def _make_radial_outline(radii: Sequence[float]) -> Points:
    """Return points at `radii` from the centre and at equal angles, the first straight up."""
    angles = np.linspace(0, math.tau, len(radii), endpoint=False)
    x, y = (radii * np.sin(angles)).tolist(), (radii * -np.cos(angles)).tolist()
    return tuple(zip(x, y, strict=True))


def _make_edged_polygon(
    points: Points, fill: Colour, edge: Colour, width: float
) -> tuple[Shape, ...]:
    """Return a polygon in `fill`, with an outer edge of `width` in `edge`."""
    return Stroke((*points, points[0]), 2 * width, edge), Polygon(points, fill)


TARGET_MARKER = Marker((Disc(0.5, FOREGROUND), Disc(0.35, TARGET)))
"""A yellow dot."""
FIND_MARKER = Marker(
    _make_edged_polygon(_make_radial_outline([0.8, 0.37] * 5), FIND, BACKGROUND, 0.1)
)
"""A green star."""
BASE_MARKER = Marker(
    (
        Disc(0.98, BACKGROUND),
        Disc(0.86, BASE),
        Stroke(((-0.3, -0.4), (-0.3, 0.4)), 0.18, BACKGROUND),
        Stroke(((0.3, -0.4), (0.3, 0.4)), 0.18, BACKGROUND),
        Stroke(((-0.3, 0.0), (0.3, 0.0)), 0.18, BACKGROUND),
    )
)
"""A helipad's H."""


@functools.lru_cache(maxsize=256)
def make_vehicle_marker(
    colour: Colour, heading: int | None, ringed: bool = False, hollow: bool = False
) -> Marker:
    """Make a vehicle's marker.

    Args:
        colour: The vehicle's colour.
        heading: 0 to 3 for an arrowhead that points north, east, south or west; None for a diamond.
        ringed: Whether a ring marks it as selected, or as the agent whose belief is shown.
        hollow: Whether only the outline is drawn, for a scout.

    Returns:
        The marker.
    """
    outline = _make_radial_outline([0.75] * 4) if heading is None else _ARROW
    shapes: list[Shape] = []
    if ringed:
        outline = tuple((0.72 * x, 0.72 * y - 0.06) for x, y in outline)
        shapes += [Disc(1, colour), Disc(0.86, BACKGROUND)]
        shapes += _make_edged_polygon(outline, colour, colour, 0.01)
    else:
        shapes += _make_edged_polygon(outline, colour, BACKGROUND, 0.14)
    if hollow:
        shapes += _make_edged_polygon(outline, BACKGROUND, BACKGROUND, 0.01)
        shapes.append(Stroke((*outline, outline[0]), 0.16, colour))
    return Marker(tuple(shapes), heading or 0)


@functools.lru_cache(maxsize=16)
def make_detection_marker(colour: Colour) -> Marker:
    """Return corner brackets in `colour`, which leave a target visible."""
    corners = [(x, y) for x in (-0.7, 0.7) for y in (-0.7, 0.7)]
    return Marker(tuple(Stroke(((x / 2, y), (x, y), (x, y / 2)), 0.16, colour) for x, y in corners))
