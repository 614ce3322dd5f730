"""From a planner's routes to flights: pads, heights and times, rounded as in the mission files.

A planner works with an estimate of the flight model. Here each flight is computed in full, checked
against every limit, and shortened until it meets them.
"""

from collections.abc import Sequence

import numpy as np

from baselines.field import polylines, separation
from baselines.field.flight_model import COORDINATE_DECIMALS, FlightModel
from baselines.field.height_profile import HEIGHT_TOLERANCE, fit_waypoints
from baselines.field.records import Flight
from baselines.field.visibility_graph import VisibilityGraph
from search_envs.geo.frame import Frame
from search_envs.utils.arrays import Array

_ALTITUDE_DECIMALS = 2
_MIN_SAMPLE_STEP, _MAX_SAMPLE_STEP = 1.0, 3.0  # metres between the samples of the ground
_SAMPLES_PER_CELL = 8
_MAX_MARGIN = 6.0  # metres of height, for a sharp ridge between two samples


def build_flights(routes: Sequence[Array], model: FlightModel, frame: Frame) -> list[Flight]:
    """Make the flights of one sortie, from the highest drone to the lowest.

    Args:
        routes: For each drone, a result of `model.fit_route`.
        model: The drones.
        frame: The local plane.

    Returns:
        One flight per drone, as the first sortie.

    Raises:
        ValueError: If a drone cannot even take off and land within the limits.
    """
    flights: list[Flight] = []
    for drone in np.argsort(model.layers)[::-1].tolist():
        higher = [flight.trajectory for flight in flights]
        flights.append(_fit_flight(routes[drone], drone, higher, model, frame))
    return sorted(flights, key=lambda flight: flight.drone)


def _fit_flight(
    route: Array, drone: int, higher: list[Array], model: FlightModel, frame: Frame
) -> Flight:
    """Return a flight along as much of `route` as the limits and `higher` trajectories allow."""
    columns = separation.make_column_graph(higher) if higher else None
    shortened, max_points, margin = route, model.max_points, 1.0
    max_cost = model.estimate_cost(route)
    while True:
        line = _move_route_to_pad(shortened, drone, higher, columns, model)
        flight = _make_flight(line, drone, higher, model, frame)
        excess_seconds = flight.duration - model.flight_time
        excess_points = len(flight.positions) - model.max_points
        is_safe = _is_safe(flight, higher, model)
        if is_safe and excess_seconds <= 0 and excess_points <= 0:
            return flight
        if not shortened.any():
            raise ValueError(
                f"drone {drone + 1} cannot take off to altitude={flight.layer:g} and land within "
                f"endurance={model.endurance:g} and max_altitude={model.max_altitude:g}, "
                f"{separation.MIN_SEPARATION:g} m from the others: move the launch to level ground"
            )
        if excess_points > 0:
            max_points = min(max_points, len(model.estimate_waypoints(shortened))) - excess_points
        max_cost -= max(excess_seconds, 0) * model.speed + margin + 0.05 * max_cost * (not is_safe)
        margin *= 2
        shortened = np.zeros((1, 2))
        if max_cost > 0 and max_points > 2:
            shortened = model.fit_route(route, max_cost, max_points)[0]


def _move_route_to_pad(
    route: Array,
    drone: int,
    higher: list[Array],
    columns: VisibilityGraph | None,
    model: FlightModel,
) -> Array:
    """Move the ends of `route` from the launch to the drone's pad, and avoid the `columns`."""
    if model.drone_count == 1:
        return route
    pad, airspace = model.pads[drone], model.airspace
    inner = route[1 : len(route) - model.return_to_base]
    if not inner.any():
        return np.array([pad])

    def find_link(point: Array) -> Array:
        """Return the path from the pad, without `point`. The launch connects to both."""
        path = airspace.find_path(pad, point)
        return np.array([pad, np.zeros(2)]) if path is None else path[:-1]

    parts = [find_link(inner[0]), inner]
    if model.return_to_base:
        route = np.concatenate([*parts, find_link(inner[-1])[::-1]])
    else:
        occupied = [*np.delete(model.pads, drone, axis=0), *(item[-1, :2] for item in higher)]
        route = separation.select_landing(np.concatenate(parts), np.array(occupied), airspace)
    if columns:
        route = columns.trace_line(route, pad)
    return np.asarray(route[np.append(True, np.hypot(*np.diff(route, axis=0).T) > 1e-6)])


def _make_flight(
    route: Array, drone: int, higher: list[Array], model: FlightModel, frame: Frame
) -> Flight:
    """Add the heights and the times to `route`, and measure the flight after rounding."""
    terrain, dynamics, layer = model.terrain, model.dynamics, model.layers[drone]
    step = min(max(terrain.cell_side / _SAMPLES_PER_CELL, _MIN_SAMPLE_STEP), _MAX_SAMPLE_STEP)
    if terrain.is_flat:
        waypoints = np.column_stack([route, np.full(len(route), layer)])
    else:
        corridor = model.sample_corridor(route, layer, step, _MAX_MARGIN)
        separation.lower_corridor(corridor, higher)
        waypoints = fit_waypoints(corridor)
    if len(waypoints) == 1:
        waypoints = waypoints.repeat(2, axis=0)

    positions = frame.to_degrees(waypoints[:, :2]).round(COORDINATE_DECIMALS)
    points = frame.to_plane(positions)
    takeoff_elevation, landing_elevation = terrain.compute_elevations(points[[0, -1]]).tolist()
    altitudes = (waypoints[:, 2] - takeoff_elevation).round(_ALTITUDE_DECIMALS)
    waypoints = np.column_stack([points, altitudes + takeoff_elevation])
    times = dynamics.compute_takeoff_time(altitudes[0]) + dynamics.compute_times(waypoints)
    landing_seconds = dynamics.compute_landing_time(
        waypoints[-1, 2] - landing_elevation, takeoff_elevation - landing_elevation
    )
    samples = waypoints if terrain.is_flat else polylines.resample_line(waypoints, step)
    clearances = samples[:, 2:] - terrain.compute_bounds(samples[:, :2])
    return Flight(
        drone=drone,
        sortie=0,
        positions=positions,
        altitudes=altitudes,
        track=np.column_stack([points, times]),
        takeoff_time=0.0,
        landing_time=float(times[-1] + landing_seconds),
        takeoff_elevation=takeoff_elevation,
        landing_elevation=landing_elevation,
        layer=layer,
        min_clearance=float(clearances[:, 0].min()),
        max_clearance=float(clearances[:, 1].max()),
    )


def _is_safe(flight: Flight, higher: list[Array], model: FlightModel) -> bool:
    """Check the zones, the heights and the separation, independently of their construction."""
    trajectory = flight.trajectory
    return (
        model.airspace.is_clear(flight.track[:, :2])
        and flight.min_clearance >= max(flight.layer - HEIGHT_TOLERANCE, flight.layer / 2)
        and round(flight.max_clearance, _ALTITUDE_DECIMALS)
        <= round(model.max_altitude, _ALTITUDE_DECIMALS)
        and all(
            separation.measure_separation([trajectory, other]) >= separation.MIN_SEPARATION - 1e-9
            for other in higher
        )
    )
