"""Continuous optimization of routes: gradient ascent of POS on all waypoints at once.

The limit on a route's cost is enforced by a Lagrange multiplier, its `price` in probability per
metre, which rises while the route is too long and falls while it is too short.
"""

import numpy as np

from baselines.field.flight_model import FlightModel
from baselines.field.planners.delay_gradient import compute_delay_gradient
from baselines.field.planners.surrogate import Surrogate, pack_routes, unpack_routes
from baselines.field.polylines import compute_length, resample_line
from baselines.field.visibility_graph import is_blocked
from search_envs.compiled.compiling import kernel
from search_envs.utils.arrays import Array

_OVERSAMPLING = 1.5  # initial waypoints per final waypoint
_BETA_1, _BETA_2 = 0.8, 0.95  # Adam's decay rates
_PENALTY_GAIN = 25.0  # a metre costs 25% more in a route that is 1% too long
_PRICE_LEARNING_RATE = 0.05


def refine_routes(
    routes: list[Array],
    surrogate: Surrogate,
    model: FlightModel,
    step_count: int,
    step_size: float,
    leg_length: float,
) -> list[Array]:
    """Optimize routes in four stages, with fewer waypoints and smaller steps in each.

    Args:
        routes: One feasible route per drone, float64 of shape (points, 2).
        surrogate: The objective.
        model: The constraints.
        step_count: The total number of gradient steps.
        step_size: The initial displacement of a waypoint per step, in sweep widths.
        leg_length: The approximate length of the final legs, in sweep widths.

    Returns:
        One feasible route per drone.
    """
    if model.dynamics.is_unlimited:  # otherwise each added waypoint would become a costly corner
        max_leg_length = max(
            leg_length * model.sweep_width / _OVERSAMPLING, model.max_length / model.max_points
        )
        routes = [
            resample_line(np.concatenate([route, route[-1:]]), max_leg_length) for route in routes
        ]
    if min(map(len, routes)) < 2 or not any(map(compute_length, routes)):
        return routes
    final_count = min(
        model.max_points, max(round(model.max_length / model.sweep_width / leg_length), 20)
    )
    initial_count = max(map(len, routes))
    counts = np.geomspace(initial_count, min(initial_count, final_count), 4).round().astype(int)
    step_sizes = np.geomspace(step_size, 0.004, len(counts) + 1) * model.sweep_width
    # The marginal POS per metre starts at half of the average.
    price = 0.5 * surrogate.estimate_pos(routes) / sum(map(compute_length, routes)) + 1e-30
    prices = np.full(len(routes), price)
    for stage, count in enumerate(counts):
        routes = [
            model.simplify_route(route, count) if len(route) > count else route for route in routes
        ]
        schedule = np.geomspace(step_sizes[stage], step_sizes[stage + 1], step_count // len(counts))
        routes = _run_adam(routes, surrogate, model, prices, schedule)
    return [model.fit_route(*pair)[0] for pair in zip(routes, model.max_costs, strict=True)]


def _run_adam(
    routes: list[Array], surrogate: Surrogate, model: FlightModel, prices: Array, step_sizes: Array
) -> list[Array]:
    """Return `routes` after one Adam step for each of `step_sizes`, and update `prices`."""
    points, is_first = pack_routes(routes)
    routes, drones = unpack_routes(points, is_first), is_first.cumsum() - 1
    is_fixed = is_first | (np.roll(is_first, -1) & model.return_to_base)
    first_moment, second_moment = np.zeros_like(points), np.zeros(len(points))
    min_prices = prices * 1e-3
    for step, step_size in enumerate(step_sizes, 1):
        legs = np.diff(points, axis=0, prepend=points[:1]) * ~is_first[:, None]
        lengths = np.hypot(*legs.T)
        costs, delay_gradient = np.bincount(drones, lengths), np.zeros_like(points)
        if not model.dynamics.is_unlimited:
            costs = np.array([*map(model.estimate_cost, routes)])
            delay_gradient = compute_delay_gradient(points, is_first, model)
        excess = np.clip(_PENALTY_GAIN * (costs / model.max_costs - 1), -1, 2)
        prices[:] = np.maximum(prices * np.exp(_PRICE_LEARNING_RATE * excess), min_prices)
        # The gradient of each leg's length cost with respect to its end point.
        point_prices = (prices * np.exp(excess))[drones]
        penalty = legs * (point_prices / (lengths + 1e-9))[:, None]
        gradient = (
            surrogate.compute_gradient(points, is_first) - penalty + np.roll(penalty, -1, axis=0)
        )
        gradient -= point_prices[:, None] * delay_gradient
        gradient[is_fixed] = 0
        first_moment += (1 - _BETA_1) * (gradient - first_moment)
        second_moment += (1 - _BETA_2) * ((gradient**2).sum(axis=1) - second_moment)
        scale = np.sqrt(second_moment / (1 - _BETA_2**step)) + 0.05 * prices[drones]
        _move_points(
            points, first_moment * (step_size / scale)[:, None], is_first, model.airspace.walls
        )
    return routes


@kernel
def _move_points(points: Array, displacements: Array, is_first: Array, walls: Array) -> None:
    """Displace each point in turn, unless one of its legs would then cross a wall."""
    for index in range(1, len(points)):
        x, y = (
            points[index, 0] + displacements[index, 0],
            points[index, 1] + displacements[index, 1],
        )
        before = index if is_first[index] else index - 1
        after = index if index + 1 == len(points) or is_first[index + 1] else index + 1
        if not (
            is_blocked(walls, points[before, 0], points[before, 1], x, y)
            or is_blocked(walls, points[after, 0], points[after, 1], x, y)
        ):
            points[index, 0], points[index, 1] = x, y
