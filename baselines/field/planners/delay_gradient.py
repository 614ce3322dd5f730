"""The gradient of the time that corners and slopes add to routes, by finite differences.

It uses a local approximation of the flight model: corners are far apart, and a leg follows the
ground at points so far apart that the band of permitted heights absorbs smaller features.
"""

import math

import numpy as np

from baselines.field.dynamics import Dynamics, compute_corner_cost, compute_slope_cost
from baselines.field.flight_model import FlightModel
from baselines.field.terrain import interpolate_ground
from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array

_DIFFERENCE_STEP = 1.0  # metres
_GROUND_STEP = 150.0  # metres between the samples of the ground on a leg


def compute_delay_gradient(points: Array, is_first: Array, model: FlightModel) -> Array:
    """Differentiate the cost of routes, less their length.

    Args:
        points: Packed routes, float64 of shape (points, 2).
        is_first: Whether each point starts a route, bool of shape (points,).
        model: The drones and the terrain.

    Returns:
        The derivative with respect to each point, float64 of shape (points, 2).
    """
    gradient, terrain = np.zeros_like(points), model.terrain
    _add_corner_gradient(model.dynamics, points, is_first, gradient)
    if not terrain.is_flat:
        _add_slope_gradient(
            model.dynamics, terrain.cells, terrain.knots, terrain.extent, points, is_first, gradient
        )
    return gradient


@kernel
def _add_corner_gradient(
    dynamics: Dynamics, points: Array, is_first: Array, gradient: Array
) -> None:
    for index in range(1, len(points) - 1):
        if is_first[index] or is_first[index + 1]:
            continue
        x0, y0 = points[index, 0] - points[index - 1, 0], points[index, 1] - points[index - 1, 1]
        x1, y1 = points[index + 1, 0] - points[index, 0], points[index + 1, 1] - points[index, 1]
        angle = math.atan2(x0 * y1 - y0 * x1, x0 * x1 + y0 * y1)
        slope = (
            compute_corner_cost(dynamics, math.cos(angle + 0.02))
            - compute_corner_cost(dynamics, math.cos(angle - 0.02))
        ) / 0.04
        # A leg's heading changes by (−y, x) / length² per metre that its end moves.
        scale0, scale1 = slope / (x0 * x0 + y0 * y0 + 25), slope / (x1 * x1 + y1 * y1 + 25)
        for axis, before, after in ((0, -y0 * scale0, -y1 * scale1), (1, x0 * scale0, x1 * scale1)):
            gradient[index - 1, axis] += before
            gradient[index, axis] -= before + after
            gradient[index + 1, axis] += after


@inlined
def _compute_slope_delay(
    dynamics: Dynamics, cells: Array, knots: Array, extent: float,
    x0: float, y0: float, x1: float, y1: float, part_count: int,
) -> float:  # fmt: skip
    """Return the cost that the slopes add to the leg from (x0, y0) to (x1, y1)."""
    dx, dy = (x1 - x0) / part_count, (y1 - y0) / part_count
    length, delay, previous = math.hypot(dx, dy), 0.0, 0.0
    for index in range(part_count + 1):
        elevation = interpolate_ground(cells, knots, extent, x0 + index * dx, y0 + index * dy)[0]
        if index:
            delay += compute_slope_cost(dynamics, length, elevation - previous) - length
        previous = elevation
    return delay


@kernel
def _add_slope_gradient(
    dynamics: Dynamics, cells: Array, knots: Array, extent: float,
    points: Array, is_first: Array, gradient: Array,
) -> None:  # fmt: skip
    for end in range(1, len(points)):
        if is_first[end]:
            continue
        x0, y0, x1, y1 = points[end - 1, 0], points[end - 1, 1], points[end, 0], points[end, 1]
        part_count, base = int(math.hypot(x1 - x0, y1 - y0) / _GROUND_STEP) + 1, 0.0
        for variable in range(-1, 4):  # none, then each of x0, y0, x1 and y1
            delay = _compute_slope_delay(
                dynamics, cells, knots, extent,
                x0 + _DIFFERENCE_STEP * (variable == 0), y0 + _DIFFERENCE_STEP * (variable == 1),
                x1 + _DIFFERENCE_STEP * (variable == 2), y1 + _DIFFERENCE_STEP * (variable == 3),
                part_count,
            )  # fmt: skip
            if variable < 0:
                base = delay
            else:
                gradient[end - 1 + variable // 2, variable % 2] += (delay - base) / _DIFFERENCE_STEP
