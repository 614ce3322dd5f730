"""Terrain following: few waypoints whose straight legs stay within a band above the ground.

A *corridor* is a route sampled at short intervals, with the lowest and highest permitted elevation
at each sample: float64 of shape (samples, 6), whose columns are the constants below.
"""

import math

import numpy as np

from baselines.field.terrain import interpolate_ground
from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.utils.arrays import Array

HEIGHT_TOLERANCE = 20.0
"""The metres by which a route over a raster can exceed its nominal height above the ground."""
MIN_BAND_HEIGHT = 10.0
"""The band extends below the nominal height if `max_altitude` leaves it fewer metres than this."""

X, Y, DISTANCE, FLOOR, CEILING, IS_CORNER = range(6)

_ROUNDING_MARGIN = 0.05  # metres, for the rounding of positions and altitudes
_INSET_FRACTION = 0.2  # of the band, on each side, that is left for the removal of waypoints


@allocating_kernel
def sample_corridor(
    cells: Array, knots: Array, extent: float,
    route: Array, step: float, max_margin: float, layer: float, max_altitude: float,
) -> Array:  # fmt: skip
    """Sample the permitted elevations along a route.

    Args:
        cells: As in `Terrain`, as are `knots` and `extent`.
        route: Metres, float64 of shape (points, 2).
        step: The maximum distance between samples in metres.
        max_margin: The most metres to allow for the ground's curvature between samples.
        layer: The nominal height above the ground in metres.
        max_altitude: The maximum height above the ground in metres.

    Returns:
        A corridor that includes each distinct point of `route`.
    """
    part_counts, count = np.ones(len(route), np.int64), 1
    for end in range(1, len(route)):
        length = math.hypot(route[end, 0] - route[end - 1, 0], route[end, 1] - route[end - 1, 1])
        part_counts[end] = math.ceil((length - 1e-6) / step)
        count += part_counts[end]
    corridor, ground = np.zeros((count, 6)), np.empty((count, 3))
    index, distance, highest, lowest = 0, 0.0, -math.inf, math.inf
    for end in range(len(route)):
        start = max(end - 1, 0)
        dx, dy = route[end, 0] - route[start, 0], route[end, 1] - route[start, 1]
        part_length = math.hypot(dx, dy) / part_counts[end]
        for remaining in range(part_counts[end] - 1, -1, -1):
            fraction = remaining / part_counts[end]
            x, y = route[end, 0] - fraction * dx, route[end, 1] - fraction * dy
            distance += part_length
            corridor[index, X], corridor[index, Y], corridor[index, DISTANCE] = x, y, distance
            corridor[index, IS_CORNER] = remaining == 0
            high, low, base = interpolate_ground(cells, knots, extent, x, y)
            ground[index, 0], ground[index, 1], ground[index, 2] = high, low, base
            highest, lowest, index = max(highest, high), min(lowest, base), index + 1
    min_band_height = min(MIN_BAND_HEIGHT, max_altitude / 4, highest - lowest + 0.5)
    for index in range(count):
        before, after = max(index - 1, 0), min(index + 1, count - 1)
        # Half of the second difference bounds a ridge or a valley between two samples.
        curvature = (ground[before, 0] + ground[after, 0]) / 2 - ground[index, 0]
        margin = min(abs(curvature), max_margin) + _ROUNDING_MARGIN
        limit = ground[index, 2] + max_altitude - margin
        floor = min(ground[index, 0] + layer + margin, limit - min_band_height)
        ceiling = max(ground[index, 0] + layer + HEIGHT_TOLERANCE - margin, floor + min_band_height)
        corridor[index, FLOOR], corridor[index, CEILING] = floor, min(ceiling, limit)
    return corridor


@allocating_kernel
def fit_waypoints(corridor: Array) -> Array:
    """Choose waypoints whose legs stay within a corridor, with little climbing.

    They lie on the shortest path through the middle of the corridor, which minimizes every convex
    cost of the slope. Each leg then extends along that path as far as the full corridor allows.

    Args:
        corridor: With a floor below the ceiling at each sample.

    Returns:
        Rows of (x, y, elevation), float64 of shape (points, 3). They include every corner.
    """
    count = len(corridor)
    distances, floors, ceilings = corridor[:, DISTANCE], corridor[:, FLOOR], corridor[:, CEILING]
    highest, lowest = -math.inf, math.inf
    for index in range(count):  # `floors.max()` is slow to compile
        highest, lowest = max(highest, floors[index]), min(lowest, floors[index])
    lows, highs, heights = np.empty(count), np.empty(count), np.empty(count)
    for index in range(count):
        inset = min(_INSET_FRACTION * (ceilings[index] - floors[index]), highest - lowest)
        lows[index], highs[index] = floors[index] + inset, ceilings[index] - inset
    highs[0], highs[-1] = lows[0], lows[-1]
    _find_shortest_path(distances, lows, highs, heights)

    waypoints, size, start = np.empty((count, 3)), 0, 0
    while True:
        waypoints[size, 0], waypoints[size, 1] = corridor[start, X], corridor[start, Y]
        waypoints[size, 2], size = heights[start], size + 1
        if start == count - 1:
            return waypoints[:size]
        min_slope, max_slope, end = -math.inf, math.inf, start + 1
        for index in range(start + 1, count):
            scale = 1 / (distances[index] - distances[start])
            min_slope = max(min_slope, (floors[index] - heights[start]) * scale)
            max_slope = min(max_slope, (ceilings[index] - heights[start]) * scale)
            if min_slope - 1e-9 <= (heights[index] - heights[start]) * scale <= max_slope + 1e-9:
                end = index
            if min_slope > max_slope + 1e-9 or corridor[index, IS_CORNER]:
                break
        start = end


@inlined
def _find_shortest_path(distances: Array, lows: Array, highs: Array, heights: Array) -> None:
    """Set `heights` to the shortest path between `lows` and `highs`, which meet at both ends."""
    start, heights[0] = 0, lows[0]
    while start < len(distances) - 1:
        min_slope, max_slope, low_index, high_index = -math.inf, math.inf, start, start
        end, slope = len(distances) - 1, 0.0
        for index in range(start + 1, len(distances)):
            scale = 1 / (distances[index] - distances[start])
            slope = (lows[index] - heights[start]) * scale
            high_slope = (highs[index] - heights[start]) * scale
            if slope > max_slope:  # the path bends upwards at the last contact with `highs`
                end, slope = high_index, max_slope
                break
            if high_slope < min_slope:
                end, slope = low_index, min_slope
                break
            if slope >= min_slope - 1e-12:
                min_slope, low_index = slope, index
            if high_slope <= max_slope + 1e-12:
                max_slope, high_index = high_slope, index
        for index in range(start + 1, end + 1):
            heights[index] = heights[start] + slope * (distances[index] - distances[start])
        start = end
