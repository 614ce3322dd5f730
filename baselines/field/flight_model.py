"""The flight model that the planners, the scorer, the mission files and the briefing share.

The *cost* of a route is its duration from the first waypoint to the last, times the cruise speed:
its length in metres, plus what its corners and slopes add. Planners budget costs, not seconds.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from baselines.field import height_profile, polylines
from baselines.field.dynamics import Dynamics
from baselines.field.terrain import Terrain
from baselines.field.visibility_graph import Airspace, is_blocked
from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.utils.arrays import Array

COORDINATE_DECIMALS = 7
"""Decimal places of a degree in a mission, as in MAVLink: about a centimetre."""
LIMITATIONS = (
    "Not checked: wind, other air traffic, airspace beyond no_fly, and obstacles that elevation "
    "omits, such as trees and cables."
)
"""The warning that the command and the briefing show with every plan."""

_COMMAND_ITEM_COUNT = 3  # mission items that are not route points: home, speed and landing
_ROUNDING_MARGIN = 0.003  # metres of range reserved per waypoint, for rounding its coordinates
_ESTIMATE_STEP = 25.0  # metres between the samples of the ground, in a planner's estimates
_LAUNCH_POINT = np.zeros(2)


@dataclass(frozen=True, eq=False)
class FlightModel:
    """The drones of one sortie, and the constraints on their routes.

    Attributes:
        dynamics: The limits of their motion.
        autopilot: "px4" or "ardupilot"; None if `dynamics` is safe on both.
        endurance: The seconds that a battery lasts.
        reserve: The fraction of `endurance` that remains after the landing.
        sweep_width: The diameter of a drone's footprint, in metres.
        layers: Each drone's nominal height above the ground in metres.
        max_altitude: The maximum height above the ground in metres.
        pads: Each drone's take-off point in metres, float64 of shape (drones, 2).
        return_to_base: Whether each drone lands on its pad, rather than at the end of its search.
        max_waypoints: The maximum number of items in one drone's mission.
        airspace: The no-fly zones and the gaps in `terrain`.
        terrain: The ground.
    """

    dynamics: Dynamics
    autopilot: str | None
    endurance: float
    reserve: float
    sweep_width: float
    layers: tuple[float, ...]
    max_altitude: float
    pads: Array
    return_to_base: bool
    max_waypoints: int
    airspace: Airspace
    terrain: Terrain

    @property
    def speed(self) -> float:
        """The cruise speed in m/s."""
        return self.dynamics.speed

    @property
    def drone_count(self) -> int:
        """The number of drones."""
        return len(self.layers)

    @property
    def flight_time(self) -> float:
        """The maximum number of seconds from take-off to touchdown."""
        return self.endurance * (1 - self.reserve)

    @functools.cached_property
    def sortie_cost(self) -> float:
        """`flight_time` as a cost, less a margin for rounding coordinates."""
        cost = self.speed * self.flight_time
        return max(cost * (1 - 1e-5) - 0.2 - _ROUNDING_MARGIN * self.max_waypoints, cost / 2)

    @functools.cached_property
    def takeoff_cost(self) -> float:
        """The cost of the lowest drone's take-off."""
        return self.speed * self.dynamics.compute_takeoff_time(min(self.layers))

    @functools.cached_property
    def max_costs(self) -> Array:
        """The maximum cost of each drone's route, float64 of shape (drones,). It may be below 0."""
        seconds = [
            self.dynamics.compute_takeoff_time(layer) + self.dynamics.compute_landing_time(layer)
            for layer in self.layers
        ]
        return np.asarray(self.sortie_cost - self.speed * np.array(seconds))

    @functools.cached_property
    def max_length(self) -> float:
        """The highest of `max_costs`: an upper bound on the length of any route."""
        return float(self.max_costs.max())

    @property
    def max_points(self) -> int:
        """The maximum number of points in a flight, including those that follow the terrain."""
        return self.max_waypoints - _COMMAND_ITEM_COUNT

    def sample_corridor(self, route: Array, layer: float, step: float, max_margin: float) -> Array:
        """Return `height_profile.sample_corridor` over this model's terrain."""
        terrain, route = self.terrain, np.ascontiguousarray(route)
        return height_profile.sample_corridor(
            terrain.cells, terrain.knots, terrain.extent,
            route, step, max_margin, layer, self.max_altitude,
        )  # fmt: skip

    def estimate_waypoints(self, route: Array) -> Array:
        """Return (x, y, z), shape (points, 3), of `route` and the points that the terrain adds."""
        if self.terrain.is_flat:
            return np.concatenate([route, np.zeros((len(route), 1))], axis=1)
        corridor = self.sample_corridor(route, min(self.layers), _ESTIMATE_STEP, 0.5)
        return height_profile.fit_waypoints(corridor)

    def compute_costs(self, waypoints: Array) -> Array:
        """Return the cost up to each of `waypoints`, a result of `estimate_waypoints`."""
        if self.dynamics.is_unlimited:
            return polylines.compute_distances(waypoints)
        return self.speed * self.dynamics.compute_times(waypoints)

    def estimate_cost(self, route: Array) -> float:
        """Return the cost of `route`, shape (points, 2)."""
        if self.dynamics.is_unlimited:
            return polylines.compute_length(route)
        return float(self.compute_costs(self.estimate_waypoints(route))[-1])

    def estimate_delays(self, route: Array) -> Array:
        """Return the cost that take-off, corners and slopes add before each point of `route`."""
        if self.dynamics.is_unlimited:
            return np.zeros(len(route))
        waypoints = self.estimate_waypoints(route)
        distances = polylines.compute_distances(waypoints)
        delays = self.takeoff_cost + self.compute_costs(waypoints) - distances
        return np.asarray(np.interp(polylines.compute_distances(route), distances, delays))

    def fit_route(
        self, line: Array, max_cost: float, max_points: int | None = None
    ) -> tuple[Array, Array]:
        """Make the route from the launch that follows as much of a line as the limits allow.

        Its cost and its size are estimates, which `flights.build_flights` makes exact.

        Args:
            line: Any polyline, shape (points, 2). It may cross zones and start anywhere.
            max_cost: The maximum cost, such as an element of `max_costs`.
            max_points: The maximum number of waypoints, if lower than `self.max_points`.

        Returns:
            The route, and the remainder of the line that it does not cover, each (points, 2).
        """
        max_points = max_points or self.max_points
        path = self.airspace.trace_line(line, _LAUNCH_POINT)
        path_distances = polylines.compute_distances(path)
        # Removing more than two thirds of the points would distort the path.
        count = min(len(path), 3 * max_points, int(path_distances.searchsorted(max_cost)) + 1)
        waypoints = self.estimate_waypoints(path[:count])
        distances, costs = polylines.compute_distances(waypoints), self.compute_costs(waypoints)
        distance = path_distances[count - 1]
        while True:
            distance = self._find_return_distance(waypoints, distances, costs, distance, max_cost)
            route, remainder = polylines.split_line(path, distance)
            if self.return_to_base:
                route = np.concatenate([route[:-1], self._find_return_path(route[-1])])
            # The bound spares most routes an exact count of the points that the terrain adds.
            point_limit = max_points
            if not self.terrain.is_flat and 2 * len(waypoints) + len(route) > max_points:
                point_limit -= len(self.estimate_waypoints(route)) - len(route)
            route = self.simplify_route(route, max(point_limit, max_points // 3))
            if len(route) <= point_limit or distance == 0:
                return route, remainder
            # The detours around zones and the terrain alone need more than `max_points`.
            distance *= 0.8 * (distance > 1)

    def simplify_route(self, route: Array, max_points: int) -> Array:
        """Remove the redundant points of a route, then the least significant ones.

        Args:
            route: Shape (points, 2).
            max_points: The target size. It is exceeded if the zones need more points.

        Returns:
            A subsequence of `route` that has both of its ends.
        """
        return np.asarray(
            route[_select_points(route, max_points, self.sweep_width, self.airspace.walls)]
        )

    def _find_return_path(self, point: Array) -> Array:
        """Return the shortest path to the launch; else a direct leg, which is not feasible."""
        path = self.airspace.find_path(point, _LAUNCH_POINT)
        return np.array([point, _LAUNCH_POINT]) if path is None else path

    def _find_return_distance(
        self, waypoints: Array, distances: Array, costs: Array, max_distance: float, max_cost: float
    ) -> float:
        """Return how far along `waypoints`, up to `max_distance`, a drone can go within `max_cost`.

        `distances` and `costs` are cumulative along `waypoints`.
        """
        line, half_stop_cost = waypoints[:, :2], self.dynamics.stop_cost / 2
        delays = costs - distances
        delays[-1] -= half_stop_cost  # it is added below, wherever the search ends

        @functools.cache
        def compute_excess(distance: float) -> float:
            cost = distance + float(np.interp(distance, distances, delays)) + half_stop_cost
            if self.return_to_base:
                point = polylines.interpolate_points(line, distances, distance)
                cost += self.estimate_cost(self._find_return_path(point))
            return cost - max_cost

        max_distance = min(max_distance, max_cost)
        if compute_excess(max_distance) <= 0:
            return max_distance
        if max_distance <= 0 or compute_excess(0.0) >= 0:
            return 0.0
        tolerance = 0.02 + half_stop_cost / 10
        return float(optimize.brentq(compute_excess, 0, max_distance, xtol=tolerance))


@allocating_kernel
def _select_points(route: Array, max_points: int, sweep_width: float, walls: Array) -> Array:
    """Return a mask of the points to keep, by Visvalingam's method. No new leg crosses a wall."""
    count = len(route)
    previous, following = np.arange(count) - 1, np.arange(count) + 1
    kept, costs = np.ones(count, np.bool_), np.full(count, np.inf)
    for point in range(1, count - 1):
        costs[point] = _compute_removal_cost(route, point - 1, point, point + 1, sweep_width)
    while True:
        point = int(costs.argmin())
        if costs[point] == np.inf or (count <= max_points and costs[point] > 1e-3 * sweep_width**2):
            return kept
        first, last = previous[point], following[point]
        costs[point] = np.inf
        if is_blocked(walls, route[first, 0], route[first, 1], route[last, 0], route[last, 1]):
            continue
        kept[point], following[first], previous[last], count = False, last, first, count - 1
        for neighbor in (first, last):
            if 0 < neighbor < len(route) - 1:
                costs[neighbor] = _compute_removal_cost(
                    route, previous[neighbor], neighbor, following[neighbor], sweep_width
                )


@inlined
def _compute_removal_cost(
    route: Array, first: int, point: int, last: int, sweep_width: float
) -> float:
    """Return the area of the triangle of three point indices, plus its detour × `sweep_width`."""
    x0, y0 = route[first, 0] - route[point, 0], route[first, 1] - route[point, 1]
    x1, y1 = route[last, 0] - route[point, 0], route[last, 1] - route[point, 1]
    detour = np.sqrt(x0**2 + y0**2) + np.sqrt(x1**2 + y1**2) - np.hypot(x1 - x0, y1 - y0)
    return float(abs(x0 * y1 - y0 * x1) / 2 + detour * sweep_width)
