"""Clues: shapes that multiply the prior probability on and around them."""

import dataclasses
import logging
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import shapely

from search_envs.geo.features import Feature, read_features, summarize_items
from search_envs.geo.frame import Frame, compute_bounding_box
from search_envs.geo.maps import normalize_raster
from search_envs.geo.raster import Raster
from search_envs.utils.arrays import Array

DEFAULT_FACTOR = 3.0
DEFAULT_RADIUS = 200.0
"""In metres, for a point or a line."""

_LOGGER = logging.getLogger("search_envs")
_CUTOFF_RADII = 4  # Beyond this many radii a clue has no effect.
_MAX_REFINED_PIXELS = 2_000_000


class Clue(NamedTuple):
    """A likelihood of 1 + (factor - 1) * exp(-(d / radius)**2 / 2) at a distance d from a shape.

    Attributes:
        name: The shape's name in its file.
        shape: A point, line or polygon, in the frame's metres.
        factor: The likelihood on the shape itself.
        radius: The standard deviation in metres; 0 for a polygon with a sharp edge.
        fingerprint: The shape's `Feature.fingerprint`, the factor and the radius, joined by ":".
    """

    name: str
    shape: shapely.Geometry
    factor: float
    radius: float
    fingerprint: str


def read_clues(value: Any, frame: Frame) -> list[Clue]:
    """Read the `clues` setting.

    Args:
        value: A GeoJSON or KML file, a list of them, or None.
        frame: The frame for the shapes.

    Returns:
        One clue per shape, with its `factor` and `radius` properties or their defaults.

    Raises:
        ValueError: If a file or a property is invalid.
    """
    clues = []
    for feature in _select_clues([] if value is None else read_features("clues", value, frame)):
        radius = feature.radius or (0.0 if feature.shape.area else DEFAULT_RADIUS)
        factor = DEFAULT_FACTOR if (stated := feature.get_number("factor")) is None else stated
        fingerprint = f"{feature.fingerprint}:{factor:g}:{radius:g}"
        clues.append(Clue(feature.name, feature.shape, factor, radius, fingerprint))
    return clues


def _select_clues(features: list[Feature]) -> list[Feature]:
    """Drop the objects of a CalTopo map that are not clues, unless they have a factor."""
    classes = [feature.properties.get("class") for feature in features]
    excluded = ["Assignment", "AppTrack", "LiveTrack"] + ["Marker", "Shape"] * ("Clue" in classes)
    unused = [
        feature
        for feature, caltopo_class in zip(features, classes, strict=True)
        if caltopo_class in excluded and feature.get_number("factor") is None
    ]
    if unused:
        names = summarize_items([repr(feature.name) for feature in unused])
        _LOGGER.warning("clues: CalTopo objects of other classes are not used: %s", names)
    return [feature for feature in features if feature not in unused]


def select_new_clues(clues: list[Clue], included: Collection[str]) -> list[Clue]:
    """Select the clues that a prior does not include yet, and log any that repeat only a shape.

    Args:
        clues: The clues that the user gave.
        included: The prior's fingerprints. Those of format version 1 have only the shape's hash.

    Returns:
        The clues to apply.
    """
    included_shapes = {fingerprint.partition(":")[0] for fingerprint in included}
    selected = []
    for clue in clues:
        shape_hash = clue.fingerprint.partition(":")[0]
        if clue.fingerprint in included:
            continue
        if shape_hash in included and (clue.factor or clue.radius):  # A sharp 0 is safe to repeat.
            _LOGGER.warning(
                "clues: %r is not applied, since the prior includes a clue of that shape, with an "
                "unrecorded factor. If this one is new, move a vertex",
                clue.name,
            )
            continue
        if shape_hash in included_shapes and clue.factor:
            _LOGGER.warning("clues: %r multiplies an earlier clue of the same shape", clue.name)
        selected.append(clue)
    return selected


def compute_likelihood(clues: list[Clue], points: Array) -> Array:
    """Return the product of the likelihoods of `clues` at `points`, (..., 2), as float64 (...)."""
    product = np.ones(points.shape[:-1])
    for clue in clues:
        is_near = shapely.contains_xy(
            clue.shape.buffer(_CUTOFF_RADII * clue.radius), points[..., 0], points[..., 1]
        )
        distance = (
            shapely.distance(clue.shape, shapely.points(points[is_near])) if clue.radius else 0
        )
        product[is_near] *= 1 + (clue.factor - 1) * np.exp(
            -0.5 * (distance / (clue.radius or 1)) ** 2
        )
    return product


def apply_clues(raster: Raster, clues: list[Clue], frame: Frame) -> Raster:
    """Multiply a prior by the clues that it does not include yet.

    Args:
        raster: The prior.
        clues: The clues, in `frame`.
        frame: The local frame.

    Returns:
        The normalized posterior, with its pixels subdivided to resolve the smallest clue; or
        `raster` itself if no clue is new.

    Raises:
        ValueError: If the posterior is zero everywhere.
    """
    if not (clues := select_new_clues(clues, raster.clues)):
        return raster
    target_side = min(clue.radius or math.sqrt(clue.shape.area) / 4 for clue in clues) / 4
    side = raster.measure_pixel(frame, raster.compute_bounding_box(frame).mean(axis=0)).max()
    max_split = math.isqrt(_MAX_REFINED_PIXELS // raster.values.size)
    split = max(1, min(math.ceil(side / max(target_side, 1)), max_split))
    raster = raster.replace_values(raster.values.repeat(split, 0).repeat(split, 1))
    for clue in clues:
        outline = shapely.get_coordinates(clue.shape.buffer(_CUTOFF_RADII * clue.radius))
        low, high = (
            compute_bounding_box(raster.to_pixels(frame, outline), 1).clip(0, 1e9).astype(int)
        )
        patch = raster.values[low[1] : high[1], low[0] : high[0]]
        rows, columns = np.nonzero(patch)
        centres = raster.to_plane(frame, np.column_stack([columns, rows]) + low + 0.5)
        patch[rows, columns] *= compute_likelihood([clue], centres)
    if not raster.values.any():
        raise ValueError("the clues rule out the whole map")
    unmapped = raster.unmapped_probability  # Its likelihood is 1.
    unmapped /= unmapped + (1 - unmapped) * float(raster.values.sum()) / split**2
    fingerprints = raster.clues | {clue.fingerprint for clue in clues}
    return normalize_raster(
        dataclasses.replace(raster, clues=fingerprints, unmapped_probability=unmapped)
    )
