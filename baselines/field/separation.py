"""Separation of drones by geometry alone, so that it holds whatever their timing.

Each drone has its own pad and its own layer. It passes below every higher drone's route, and around
the vertical columns in which those take off and land.

So the paths of a sortie are at least 10 m apart in three dimensions, from take-off to landing.

- Layers are 15 m apart above `altitude`, or as little as 11 m to fit under `max_altitude`. Without
  `altitude`, the lowest layer drops as far as 30 m, so 9 drones fit under 120 m. More are rejected
  with the `max_altitude` that they need, and the limit is 32.
- Listed altitudes must be 10 m apart. The margin does not include GPS or barometer errors: list
  wider altitudes to cover them.
- The lowest drone's pad is the launch. The others are on a 30 m grid, preferably level with it and
  to its east and west. Check them on the ground.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from scipy import spatial

from baselines.field import polylines
from baselines.field.height_profile import CEILING, FLOOR, MIN_BAND_HEIGHT
from baselines.field.terrain import Terrain
from baselines.field.visibility_graph import Airspace, VisibilityGraph, is_blocked
from search_envs.compiled.compiling import inlined, kernel
from search_envs.config import checks
from search_envs.utils.arrays import Array

MIN_SEPARATION = 10.0
"""The minimum distance between two drones in metres."""
DEFAULT_ALTITUDE = 60.0
"""The height of the lowest drone above the ground in metres, if the others fit above it."""

_MIN_DEFAULT_ALTITUDE = 30.0
_MIN_LAYER_STEP, _MAX_LAYER_STEP = 11.0, 15.0
_PAD_SPACING, _MAX_PAD_OFFSET = 30.0, 300.0
_COLUMN_RADIUS = 14.5  # of an octagon, whose sides are 13.4 m from its center
_SAMPLE_STEP = 3.0  # metres between the samples of a higher drone's route
_MIN_GAP_HEIGHT = 2.0  # of the corridor below a higher drone's route


def assign_layers(
    altitude: Any, drone_count: int, max_altitude: float, is_flat: bool
) -> tuple[float, ...]:
    """Validate `altitude`, and give each drone its own height above the ground.

    Args:
        altitude: Metres: one number for the lowest drone, one per drone, or None.
        drone_count: The number of drones.
        max_altitude: The maximum height in metres.
        is_flat: Whether the drones fly level, so that the top layer needs no band above it.

    Returns:
        The nominal height of each drone.

    Raises:
        ValueError: If a height exceeds `max_altitude`, or the drones cannot be separated.
    """
    validate_height = checks.number(1, 10_000)
    top = max_altitude - (0 if is_flat else min(MIN_BAND_HEIGHT, max_altitude / 4))
    min_span = _MIN_LAYER_STEP * (drone_count - 1)
    if checks.is_sequence(altitude):
        validate = checks.make_sequence_validator(validate_height, drone_count, drone_count)
        heights = [*validate("altitude", altitude)]
    elif altitude is None:
        lowest = min(_MIN_DEFAULT_ALTITUDE, top)
        heights = [min(max(top - min_span, lowest), DEFAULT_ALTITUDE)]
    else:
        heights = [validate_height("altitude", altitude)]
    if max(heights) > max_altitude:
        raise ValueError(
            f"altitude={max(heights):g} exceeds max_altitude={max_altitude:g}. Both are metres "
            f"above the ground; {max(heights):g} feet are {max(heights) * 0.3048:.0f} m"
        )
    if len(heights) == drone_count:
        if (np.diff(sorted(heights)) < MIN_SEPARATION).any():
            raise ValueError(
                f"altitude={heights} cannot separate the drones: expected heights at least "
                f"{MIN_SEPARATION:g} m apart, or one number for the lowest drone"
            )
        return tuple(map(float, heights))
    (base,) = heights
    if base + min_span > max_altitude:
        raise ValueError(
            f"drones={drone_count} cannot be separated between altitude={base:g} and "
            f"max_altitude={max_altitude:g}: layers {_MIN_LAYER_STEP:g} m apart hold "
            f"{int((max_altitude - base) // _MIN_LAYER_STEP) + 1}. Use fewer drones, a lower "
            f"altitude, or max_altitude={base + min_span:g} or more"
        )
    step = min(max((top - base) // (drone_count - 1), _MIN_LAYER_STEP), _MAX_LAYER_STEP)
    return tuple(float(base + step * drone) for drone in range(drone_count))


def assign_pads(layers: Sequence[float], airspace: Airspace, terrain: Terrain) -> Array:
    """Choose each drone's take-off point: the launch for the lowest, and a row east and west of it.

    Args:
        layers: The nominal height of each drone.
        airspace: The obstacles. A pad leaves room to fly around it, and is in sight of the launch.
        terrain: The ground. Pads that are level with the launch are preferred.

    Returns:
        Metres, float64 of shape (drones, 2).

    Raises:
        ValueError: If there is too little open ground near the launch.
    """
    pads = np.zeros((len(layers), 2))
    if len(layers) == 1:
        return pads
    axis = np.arange(-_MAX_PAD_OFFSET, _MAX_PAD_OFFSET + 1, _PAD_SPACING)[::-1]
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    points = points[points.any(axis=1) & _is_open(points, airspace)]
    points = points[[not is_blocked(airspace.walls, 0.0, 0.0, x, y) for x, y in points]]
    if len(points) < len(layers) - 1:
        raise ValueError(
            f"drones={len(layers)} cannot be separated on the ground: no_fly and the gaps in "
            f"elevation leave room for {len(points) + 1} pad(s), {_PAD_SPACING:g} m apart, within "
            f"{_MAX_PAD_OFFSET:g} m of the launch. Move the launch, or use fewer drones"
        )
    rises = terrain.compute_elevations(points) - terrain.compute_elevations(np.zeros(2))
    costs = np.abs(points) @ (1, 3) + 10 * np.abs(rises)
    pads[np.argsort(layers)[1:]] = points[np.argsort(costs, kind="stable")[: len(layers) - 1]]
    return pads


def _is_open(points: Array, airspace: Airspace) -> Array:
    """Return whether a route can pass on any side of a column at each of `points`."""
    return np.asarray(
        ~shapely.dwithin(airspace.buffered_zones, shapely.points(points), _COLUMN_RADIUS + 0.5)
    )


def select_landing(route: Array, occupied: Array, airspace: Airspace) -> Array:
    """Shorten a route until it ends where another drone can fly around its landing.

    Args:
        route: From the drone's pad, float64 of shape (points, 2).
        occupied: The other drones' pads and landing points, shape (n, 2).
        airspace: The obstacles.

    Returns:
        A prefix of `route`; at the least, its first point.
    """
    distances = polylines.compute_distances(route)
    for distance in np.arange(distances[-1], 0, -_PAD_SPACING / 6):
        point = polylines.interpolate_points(route, distances, distance)
        if np.hypot(*(occupied - point).T).min() >= _PAD_SPACING and _is_open(point, airspace):
            return polylines.split_line(route, distance)[0]
    return route[:1]


def make_column_graph(trajectories: Sequence[Array]) -> VisibilityGraph:
    """Return the obstacles around both ends of the `trajectories` of higher drones."""
    ends = shapely.points([trajectory[end, :2] for trajectory in trajectories for end in (0, -1)])
    return VisibilityGraph(shapely.union_all(shapely.buffer(ends, _COLUMN_RADIUS, quad_segs=2)))


def lower_corridor(corridor: Array, trajectories: Sequence[Array]) -> None:
    """Lower a corridor wherever it is near a higher drone's route.

    Args:
        corridor: See `height_profile`. It is updated in place.
        trajectories: The `Flight.trajectory` of each higher drone.
    """
    tree = spatial.KDTree(corridor[:, :2])
    for trajectory in trajectories:
        samples = polylines.resample_line(trajectory[1:-1, :3], _SAMPLE_STEP)
        pairs = tree.sparse_distance_matrix(
            spatial.KDTree(samples[:, :2]), MIN_SEPARATION + _SAMPLE_STEP, output_type="ndarray"
        )
        distances = np.maximum(pairs["v"] - _SAMPLE_STEP, 0)
        drops = np.sqrt((MIN_SEPARATION + 0.1) ** 2 - distances**2)
        ceilings = np.full(len(corridor), np.inf)
        np.minimum.at(ceilings, pairs["i"], samples[pairs["j"], 2] - drops)
        corridor[:, CEILING] = np.minimum(corridor[:, CEILING], ceilings)
        corridor[:, FLOOR] = np.minimum(corridor[:, FLOOR], ceilings - _MIN_GAP_HEIGHT)


def measure_separation(trajectories: Sequence[Array]) -> float:
    """Return the least distance between any points of two `trajectories`; infinite for one."""
    pairs = itertools.combinations(trajectories, 2)
    return min((_measure_distance(*pair) for pair in pairs), default=math.inf)


@kernel
def _measure_distance(first: Array, second: Array) -> float:
    """Return the least distance between two polylines, whose first columns are x, y and z."""
    least = math.inf
    for i in range(len(first) - 1):
        for j in range(len(second) - 1):
            least = min(
                least, _measure_squared_distance(first[i], first[i + 1], second[j], second[j + 1])
            )
    return math.sqrt(least)


@inlined
def _measure_squared_distance(a: Array, b: Array, c: Array, d: Array) -> float:
    """Return the least squared distance between the segments a + s(b − a) and c + t(d − c)."""
    uu = vv = uv = uw = vw = 0.0
    for axis in range(3):
        u, v, w = b[axis] - a[axis], d[axis] - c[axis], a[axis] - c[axis]
        uu, vv, uv, uw, vw = uu + u * u, vv + v * v, uv + u * v, uw + u * w, vw + v * w
    s = min(max((uv * vw - uw * vv) / max(uu * vv - uv * uv, 1e-12), 0.0), 1.0)
    t = min(max((uv * s + vw) / max(vv, 1e-12), 0.0), 1.0)
    s = min(max((uv * t - uw) / max(uu, 1e-12), 0.0), 1.0)
    total = 0.0
    for axis in range(3):
        total += (a[axis] + s * (b[axis] - a[axis]) - c[axis] - t * (d[axis] - c[axis])) ** 2
    return total
