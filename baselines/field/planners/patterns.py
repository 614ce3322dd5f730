"""The standard search patterns, and a random search for their best placement on a prior.

Each function in `PATTERNS` returns `size.line_count` polylines in metres around a datum at the
origin, float64 of shape (points, 2): one for each of the drones that fly the pattern abreast.

- `spiral`: an Archimedean spiral.
- `expanding-square`: legs of S, S, 2S, 2S… for a track spacing S.
- `sector`: three triangles through a datum, repeated at other angles.
- `parallel-track`, `creeping-line`: legs along the long side of a rectangle; along its short side.

The search selects the datum, angle, handedness, spacing, size and aspect ratio, and whether the
pattern is flown inward or outward. If corners take time, it also selects a spiral's number of
sides. Several drones share one pattern, abreast or with a section each. A pattern moves with the
mean drift, detours around no-fly zones, and returns to the pad as late as possible.
"""

import itertools
import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from baselines.field.flight_model import FlightModel
from baselines.field.planners.surrogate import Surrogate
from baselines.field.polylines import (
    compute_distances,
    compute_length,
    interpolate_points,
    resample_line,
    rotate_line,
    shift_line,
    split_line,
)
from search_envs.utils.arrays import Array

_MAX_LEG_COUNT = 20_000
_MAX_SIDE_COUNT = 72  # per revolution of a spiral
_SIDE_COUNTS = (4, 5, 6, 8, 12, 400)  # if corners take time: few, or too shallow to slow a drone

_ROUNDS = ((8, 16), (3, 40), (1, 160))
"""For each round, the number of candidates kept and the number of mutations tried on each."""
_RANDOM_START_COUNT = 200
_PEAK_COUNT = 3  # per smoothing scale


class PatternSize(NamedTuple):
    """The dimensions of a pattern.

    Attributes:
        length: The total length of all lines in metres.
        spacing: The distance between adjacent tracks in metres.
        stretch: The pattern's free proportion: a factor on a sector's radius, or the square root
            of a rectangle's aspect ratio.
        line_count: The number of drones abreast.
        max_points: The maximum number of waypoints per line.
        side_count: The maximum number of sides in a revolution of a spiral.
    """

    length: float
    spacing: float
    stretch: float
    line_count: int
    max_points: int
    side_count: int = _MAX_SIDE_COUNT


def make_spiral(size: PatternSize) -> list[Array]:
    """Return Archimedean spirals of `size`, as polygons whose corners align between revolutions."""
    pitch = size.spacing * size.line_count
    revolutions = math.sqrt(size.length * size.spacing / math.pi) / pitch
    side_count = min(max(size.max_points / (revolutions + 1), 4), size.side_count)
    side_count = max(int(side_count // size.line_count), 1) * size.line_count
    angles = np.arange(min(math.ceil(revolutions * side_count) + 1, _MAX_LEG_COUNT)) * (
        math.tau / side_count
    )
    radii = pitch * angles / math.tau / math.cos(math.pi / side_count)
    arm = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return [
        rotate_line(arm, math.tau * index / size.line_count) for index in range(size.line_count)
    ]


def make_expanding_square(size: PatternSize) -> list[Array]:
    """Return legs of S, S, 2S, 2S… at right angles, for S = `size.spacing × size.line_count`."""
    pitch = size.spacing * size.line_count
    legs = np.arange(min(2 * math.sqrt(size.length * size.spacing) // pitch + 2, _MAX_LEG_COUNT))
    return _make_parallels(_join_legs(pitch * (legs // 2 + 1), legs * math.pi / 2), size)


def make_sector(size: PatternSize) -> list[Array]:
    """Return three triangles through the datum, repeated at other angles to fill `size.length`."""
    radius = math.sqrt(size.length * size.spacing / math.pi) * size.stretch
    repeats = min(math.ceil(size.length / size.line_count / (9 * radius)), _MAX_LEG_COUNT // 9)
    figure = _join_legs(np.full(9, radius), np.array([0, 1, 2, 2, 0, 1, 1, 2, 0]) * math.tau / 3)
    step = math.tau / 6 / (repeats * size.line_count)  # 30° for a single repetition
    return [
        np.concatenate(
            [
                rotate_line(figure, step * (repeat * size.line_count + drone))
                for repeat in range(repeats)
            ]
        )
        for drone in range(size.line_count)
    ]


def make_parallel_track(size: PatternSize) -> list[Array]:
    """Return legs along the long side of a rectangle of `size`."""
    return _make_lanes(size, max(size.stretch, 1 / size.stretch))


def make_creeping_line(size: PatternSize) -> list[Array]:
    """Return legs along the short side of a rectangle of `size`."""
    return _make_lanes(size, min(size.stretch, 1 / size.stretch))


def _make_lanes(size: PatternSize, stretch: float) -> list[Array]:
    """Return a boustrophedon whose legs are `stretch` times the side of an equal square."""
    pitch, length = size.spacing * size.line_count, size.length / size.line_count
    leg_count = min(max(round(math.sqrt(length / pitch) / stretch), 1), _MAX_LEG_COUNT)
    leg_length = max((length + pitch) / leg_count - pitch, size.spacing)
    corners = np.arange(2 * leg_count)
    line = np.column_stack(
        [((corners + 1) // 2 % 2 - 0.5) * leg_length, (corners // 2 - (leg_count - 1) / 2) * pitch]
    )
    return _make_parallels(line, size)


def _join_legs(lengths: Array, headings: Array) -> Array:
    """Return the polyline from the origin with legs of `lengths` at `headings` in radians."""
    steps = lengths[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
    return np.concatenate([np.zeros((1, 2)), steps.cumsum(axis=0)])


def _make_parallels(line: Array, size: PatternSize) -> list[Array]:
    offsets = np.arange(size.line_count) - (size.line_count - 1) / 2
    return [shift_line(line, offset * size.spacing) if offset else line for offset in offsets]


PATTERNS: dict[str, Callable[[PatternSize], list[Array]]] = {
    "spiral": make_spiral,
    "expanding-square": make_expanding_square,
    "sector": make_sector,
    "parallel-track": make_parallel_track,
    "creeping-line": make_creeping_line,
}
"""The function for each pattern, by its name as a planner."""


class Placement(NamedTuple):
    """The free parameters of a pattern.

    Attributes:
        x: The datum's metres east of the launch.
        y: The datum's metres north of the launch.
        angle: The anticlockwise rotation in radians.
        spacing: The track spacing in sweep widths.
        stretch: `PatternSize.stretch`.
        length_factor: The pattern's length, as a fraction of the range left after the transit.
        is_mirrored: Whether the pattern turns the other way.
        is_reversed: Whether it is flown from its end.
        is_abreast: Whether drones fly side by side, rather than consecutive parts of one line.
        side_count: `PatternSize.side_count`.
    """

    x: float = 0.0
    y: float = 0.0
    angle: float = 0.0
    spacing: float = 1.0
    stretch: float = 1.0
    length_factor: float = 1.0
    is_mirrored: bool = False
    is_reversed: bool = False
    is_abreast: bool = False
    side_count: int = _MAX_SIDE_COUNT


class PatternFit(NamedTuple):
    """A pattern at one placement.

    Attributes:
        pos: The estimated probability of success.
        placement: The pattern's parameters.
        routes: One feasible route per drone, float64 of shape (points, 2).
    """

    pos: float
    placement: Placement
    routes: list[Array]


def optimize_placement(
    name: str, surrogate: Surrogate, model: FlightModel, effort: float, rng: np.random.Generator
) -> PatternFit:
    """Evaluate a pattern at each likely datum, and improve the best placements by hill climbing.

    Args:
        name: A key of `PATTERNS`.
        surrogate: The objective.
        model: The constraints.
        effort: A factor on the number of mutations.
        rng: The source of all randomness.

    Returns:
        The best fit found.
    """

    def evaluate_placement(placement: Placement) -> PatternFit:
        routes = _make_routes(name, placement, surrogate, model)
        return PatternFit(surrogate.estimate_pos(routes), placement, routes)

    # The radius of a disc with the area that the drones can sweep.
    radius = math.sqrt(model.drone_count * model.max_length * model.sweep_width / math.pi)
    datums = _find_datums(surrogate, radius)
    fits, get_pos = [], attrgetter("pos")
    has_side_count = name == "spiral" and not model.dynamics.is_unlimited
    initial = Placement(
        datums[1][0], datums[1][1], side_count=6 if has_side_count else _MAX_SIDE_COUNT
    )
    if not model.dynamics.is_unlimited:  # start with the length that corners and slopes leave
        routes = _make_routes(name, initial, surrogate, model)
        cost = sum(map(model.estimate_cost, routes))
        initial = initial._replace(
            length_factor=(sum(map(compute_length, routes)) + 1) / (cost + 1)
        )
    for (x, y), is_reversed, is_abreast in itertools.product(
        datums, (False, True), {False, model.drone_count > 1}
    ):
        placements = [
            initial._replace(
                x=x,
                y=y,
                angle=rng.uniform(0, math.tau),
                spacing=spacing,
                stretch=stretch,
                is_reversed=is_reversed,
                is_abreast=is_abreast,
            )
            for spacing, stretch in [(1, 1), (1, 1.6), (0.5, 1)]
        ]
        fits.append(max(map(evaluate_placement, placements), key=get_pos))
    # Corners make each detour costly and the objective rugged, so it needs more starting points.
    for _ in range(0 if model.dynamics.is_unlimited else round(_RANDOM_START_COUNT * effort)):
        placement = _sample_placement(initial, datums, radius, model.drone_count, rng)
        fits.append(evaluate_placement(placement))
    for fit_count, base_count in _ROUNDS:
        mutation_count = max(round(base_count * effort), 2)
        scales = np.geomspace(1, 2 / mutation_count, mutation_count)
        fits = sorted(fits, key=get_pos, reverse=True)[:fit_count]
        for index, scale in itertools.product(range(len(fits)), scales):
            mutation = _sample_mutation(fits[index].placement, scale, radius, has_side_count, rng)
            fits[index] = max(fits[index], evaluate_placement(mutation), key=get_pos)
    return fits[0]


def apply_drift(line: Array, drift: Array, model: FlightModel) -> Array:
    """Convert a line from the frame that drifts with the prior to the ground frame.

    Args:
        line: Shape (points, 2). A drone flies straight from the launch to its first point.
        drift: `Surrogate.drift`.
        model: The drones.

    Returns:
        The line over the ground, shape (points, 2).
    """
    if not drift.any():
        return line
    line = resample_line(line, model.max_length / 8)
    knots = np.linspace(0, model.sortie_cost, len(drift))
    shifted: Array = line + drift[0]
    delays = model.estimate_delays(np.concatenate([np.zeros((1, 2)), shifted]))[1:]
    for _ in range(4):  # a fixed-point iteration: arrival times depend on the shifted points
        distances = np.hypot(*shifted[0]) + compute_distances(shifted) + delays
        shifted = line + interpolate_points(drift, knots, distances)
    return shifted


def _make_routes(
    name: str, placement: Placement, surrogate: Surrogate, model: FlightModel
) -> list[Array]:
    """Return one feasible route per drone along the pattern `name`."""
    datum = np.array([placement.x, placement.y])
    transit = np.hypot(*datum) * (1 + model.return_to_base)
    length = (
        model.drone_count
        * max(model.max_length - transit, 0.1 * model.max_length)
        * placement.length_factor
    )
    line_count = model.drone_count if placement.is_abreast else 1
    max_points = (model.max_points - 2) * model.drone_count // line_count
    size = PatternSize(
        length, placement.spacing * model.sweep_width, placement.stretch, line_count, max_points,
        placement.side_count,
    )  # fmt: skip
    routes: list[Array] = []
    reflection = 1, -1 if placement.is_mirrored else 1
    for shape in PATTERNS[name](size):
        line = rotate_line(shape * reflection, placement.angle) + datum
        if placement.is_reversed:
            line = split_line(line, length / line_count)[0][::-1]
        for _ in range(model.drone_count // line_count):
            route, remainder = model.fit_route(
                apply_drift(line, surrogate.drift, model), model.max_costs[len(routes)]
            )
            routes.append(route)
            if surrogate.drift.any():  # the next drone needs the remainder in the drifting frame
                covered = compute_length(line) - compute_length(remainder)
                remainder = split_line(line, max(covered, 0))[1]
            line = remainder
    return routes


def _find_datums(surrogate: Surrogate, radius: float) -> list[Array]:
    """Return the launch, the centroid of the gains, and their peaks at two smoothing scales."""
    window = surrogate.window
    step = max(1, int(radius / 8 / window.side))
    rows, columns = (np.arange(0, side, step) for side in window.shape)
    gains = np.add.reduceat(np.add.reduceat(surrogate.gains, rows, 0), columns, 1)
    centers = np.stack(np.meshgrid(window.x[columns], window.y[rows]), axis=-1)
    centers += (step - 1) / 2 * window.side
    datums = [np.zeros(2), np.average(centers, (0, 1), gains + 1e-30)]
    # The fraction of the range that remains on arrival.
    discounts = np.clip(
        1 - np.linalg.norm(centers, axis=2) / (surrogate.grid.sortie_cost * window.side), 0, 1
    )
    for scale in (0.6, 0.25):
        smoothed = discounts * ndimage.gaussian_filter(
            gains, scale * radius / window.side / step, mode="constant"
        )
        peaks = (smoothed == ndimage.maximum_filter(smoothed, 5)) & (
            smoothed > 0.2 * smoothed.max()
        )
        for center in centers[peaks][np.argsort(-smoothed[peaks])[:_PEAK_COUNT]]:
            if min(np.hypot(*(center - datum)) for datum in datums) > radius / 10:
                datums.append(center)
    return datums


def _sample_placement(
    initial: Placement,
    datums: list[Array],
    radius: float,
    drone_count: int,
    rng: np.random.Generator,
) -> Placement:
    """Return a placement near a random mixture of `datums`, with about `initial`'s length."""
    x, y = rng.dirichlet(np.full(len(datums), 0.3)) @ datums + rng.normal(0, radius / 2, 2)
    spacing, stretch, length_factor = rng.lognormal((0.05, 0.2, 0.05), (0.2, 0.4, 0.12))
    is_mirrored, is_reversed, is_abreast = (rng.random(3) < 0.5).tolist()
    return Placement(
        x, y, rng.uniform(0, math.tau), spacing, stretch, initial.length_factor * length_factor,
        is_mirrored, is_reversed, is_abreast and drone_count > 1, int(rng.choice(_SIDE_COUNTS)),
    )  # fmt: skip


def _sample_mutation(
    old: Placement, scale: float, radius: float, has_side_count: bool, rng: np.random.Generator
) -> Placement:
    """Return `old` with one random parameter changed, by an amount proportional to `scale`."""
    step, y_step = rng.normal(0, scale, 2)
    match rng.integers(9):
        case 0 | 1 | 2:
            return old._replace(x=old.x + step * radius / 4, y=old.y + y_step * radius / 4)
        case 3 | 4:
            return old._replace(angle=old.angle + step)
        case 5:
            return old._replace(spacing=float(np.clip(old.spacing * math.exp(step / 3), 0.05, 20)))
        case 6 if has_side_count:  # a spiral has no `stretch`
            return old._replace(side_count=int(rng.choice(_SIDE_COUNTS)))
        case 6:
            return old._replace(stretch=old.stretch * math.exp(step / 2))
        case 7:
            return old._replace(length_factor=old.length_factor * math.exp(step / 8))
    return old._replace(is_mirrored=not old.is_mirrored, angle=rng.uniform(0, math.tau))
