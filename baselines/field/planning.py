"""The entry points: planning a real search, and scoring any routes."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

# First, since it names the extra if a library is missing.
import search_envs.geo  # noqa: F401

# isort: split
import numpy as np
import shapely

from baselines.field import separation
from baselines.field.dynamics import AUTOPILOTS, Dynamics, make_dynamics
from baselines.field.flight_model import COORDINATE_DECIMALS, FlightModel
from baselines.field.incursions import find_incursions
from baselines.field.inputs.arguments import (
    read_search,
    validate_drone_count,
    validate_time,
    validate_total_length,
)
from baselines.field.inputs.flight_logs import read_flown_routes
from baselines.field.plan import Plan
from baselines.field.planners.runner import BEST, label_planners
from baselines.field.planners.sorties import plan_sorties
from baselines.field.polylines import compute_length
from baselines.field.scoring import Prior
from baselines.field.terrain import Terrain, read_terrain
from baselines.field.visibility_graph import Airspace
from search_envs.config import checks
from search_envs.geo.cells import validate_seconds, validate_speed, validate_sweep_width
from search_envs.geo.frame import Frame, Window, validate_position
from search_envs.geo.shapes import rasterize_area, read_zones
from search_envs.utils.arrays import Array

validate_sortie_count = checks.whole(1, 50)

_LOGGER = logging.getLogger("search_envs")
_MAX_PAD_DISTANCE = 450.0  # metres from the launch, including the way around a pad


def plan_search(
    prior: Any,
    *,
    launch: tuple[float, float] | str,
    speed: float,
    endurance: float,
    sweep_width: float,
    pod: Any = 0.8,
    drones: int = 1,
    sorties: int = 1,
    swap_time: float = 300.0,
    reserve: float = 0.2,
    return_to_base: bool = True,
    elevation: Any = None,
    altitude: float | Sequence[float] | None = None,
    max_altitude: float = 120.0,
    autopilot: str | None = None,
    acceleration: float | None = None,
    no_fly: Any = None,
    area: Any = None,
    clues: Any = None,
    start: str | datetime | None = None,
    spread: float | None = None,
    crs: Any = None,
    bounds: Any = None,
    max_waypoints: int = 500,
    planner: Any = BEST,
    rivals: Sequence[Any] = (),
    effort: float = 1.0,
    seed: int = 0,
) -> Plan:
    """Plan the flights of a search, to maximize its probability of success (POS).

    Args:
        prior: The distribution of the subject's location: a raster, points, shapes or a drift
            simulation in a file; a 2-D array with `bounds`; or (latitude, longitude) with `spread`.
        launch: (latitude, longitude) in degrees, or a typed position.
        speed: The cruise speed in m/s. PX4 limits it to 12.
        endurance: The seconds that one battery lasts.
        sweep_width: The width that one pass covers, in metres.
        pod: The probability that one pass detects the subject: a number or a raster file.
        drones: The number of drones. Each needs a layer below `max_altitude`.
        sorties: The number of batteries that each drone flies, up to 50.
        swap_time: The seconds from the end of one sortie's `endurance` to the next take-off.
        reserve: The fraction of `endurance` that remains after the landing, up to 0.9.
        return_to_base: Whether each drone lands on its pad, rather than at the end of its search.
        elevation: A raster file of the ground's elevation in metres, or "flat". Without it the
            plan assumes flat ground, and cannot write mission files.
        altitude: Metres above the ground: one for the lowest drone, by default 60, or one each.
        max_altitude: The maximum height above the ground in metres.
        autopilot: "px4" or "ardupilot". By default the plan is safe on both.
        acceleration: In m/s²; by default the autopilot's. With `math.inf`, turns, climbs, take-off
            and landing take no time.
        no_fly: A file of zones to avoid, or a list of files.
        area: Files of polygons outside which detections do not count.
        clues: Files of shapes that multiply the prior.
        start: The time of the launch, with a time zone. A drift simulation requires it.
        spread: The standard deviation around each point of the prior, in metres.
        crs: The coordinate reference system of a prior that has none.
        bounds: (west, south, east, north) of a prior that is a grid without coordinates.
        max_waypoints: The maximum number of items in one drone's mission.
        planner: "best", a pattern's name, or a policy of the flying envs.
        rivals: More planners to compare with. "best" adds all patterns.
        effort: A factor on the number of optimization steps, from 0.05 to 100.
        seed: The seed that determines the plan.

    Returns:
        The plan of `planner`. Its `rivals` holds the other plans by name.

    Raises:
        ValueError: If an argument or a file is invalid, the drones cannot be separated, or no
            probability is within reach.
    """
    frame = Frame(*np.round(validate_position("launch", launch), COORDINATE_DECIMALS).tolist())
    dynamics = _validate_dynamics(speed, autopilot, acceleration)
    sweep_width = validate_sweep_width("sweep_width", sweep_width)
    endurance = validate_seconds("endurance", endurance)
    reserve = checks.number(0, 0.9)("reserve", reserve)
    drones, sorties = (
        validate_drone_count("drones", drones),
        validate_sortie_count("sorties", sorties),
    )
    swap_time = checks.number(0, 86_400)("swap_time", swap_time)
    max_altitude = float(checks.number(1, 10_000)("max_altitude", max_altitude))
    return_to_base = checks.validate_bool("return_to_base", return_to_base)
    max_waypoints = checks.whole(10, 10_000)("max_waypoints", max_waypoints)
    seed, start = checks.validate_seed("seed", seed), validate_time("start", start)
    effort = checks.number(0.05, 100)("effort", effort)
    flight_time = endurance * (1 - reserve)
    validate_total_length(drones * dynamics.speed * flight_time, sweep_width)
    planners = label_planners(planner, rivals)
    if sorties > 1 and not return_to_base:
        raise ValueError(
            f"sorties={sorties} needs return_to_base=True: batteries are swapped at the pads"
        )

    reach = dynamics.speed * flight_time / (1 + return_to_base) + sweep_width / 2
    search = read_search(
        prior, frame, reach=reach, duration=flight_time, start=start, sweep_width=sweep_width,
        pod=pod, area=area, clues=clues, spread=spread, crs=crs, bounds=bounds,
    )  # fmt: skip
    reach += _MAX_PAD_DISTANCE * (drones > 1)
    terrain = read_terrain(elevation, frame, reach, max_altitude / 2, crs)
    layers = separation.assign_layers(altitude, drones, max_altitude, terrain.is_flat)
    zones = read_zones("no_fly", no_fly, frame)
    # Merging two shallow corners saves about 30% of the time of a stop.
    airspace = Airspace(zones, reach, terrain.simplify_gaps(), 0.3 * dynamics.stop_cost)
    model = FlightModel(
        dynamics, autopilot, endurance, reserve, sweep_width, layers, max_altitude,
        separation.assign_pads(layers, airspace, terrain), return_to_base, max_waypoints,
        airspace, terrain,
    )  # fmt: skip
    _require_search_time(model)
    _report_gaps(search.scorer.prior, terrain, reach)
    search = dataclasses.replace(search, flight_model=model, zones=zones)
    plans = plan_sorties(planners, search, model, sorties, endurance + swap_time, effort, seed)
    plan = plans.pop(next(iter(planners)))
    if plan.pos == 0:
        raise ValueError(
            f"planner {plan.planner!r} has a POS of 0: the prior is out of reach with this "
            "endurance and reserve, these no-fly zones and the gaps in elevation"
        )
    return dataclasses.replace(plan, rivals=plans)


def score_routes(
    routes: Any,
    prior: Any,
    *,
    sweep_width: float,
    speed: float | None = None,
    autopilot: str | None = None,
    acceleration: float | None = None,
    pod: Any = 0.8,
    no_fly: Any = None,
    area: Any = None,
    clues: Any = None,
    start: str | datetime | None = None,
    spread: float | None = None,
    crs: Any = None,
    bounds: Any = None,
) -> Plan:
    """Compute the probability of success of any routes.

    Args:
        routes: GPX files; or for each drone, rows of (latitude, longitude), shape (points, 2).
        prior: As for `plan_search`, as are `sweep_width`, `autopilot`, `acceleration`, `pod`,
            `area`, `clues`, `spread`, `crs` and `bounds`.
        speed: The cruise speed in m/s. Routes without timestamps are timed as level flights.
        no_fly: Files of zones. Each entry into one is logged, and listed in `incursions`.
        start: The time of the launch, for routes without timestamps.

    Returns:
        A plan named "flown", which can write every format except missions.

    Raises:
        ValueError: If an argument or a file is invalid, or the prior is out of reach.
    """
    sweep_width = validate_sweep_width("sweep_width", sweep_width)
    start = validate_time("start", start)
    dynamics = None if speed is None else _validate_dynamics(speed, autopilot, acceleration)
    flown = read_flown_routes(
        routes, sweep_width, start, dynamics and functools.partial(_compute_level_track, dynamics)
    )
    tracks = flown.tracks
    validate_total_length(sum(map(compute_length, tracks)), sweep_width)
    search = read_search(
        prior, flown.frame, duration=max(track[-1, 2] for track in tracks), start=flown.start,
        reach=max(np.hypot(*track.T[:2]).max() for track in tracks) + sweep_width / 2,
        sweep_width=sweep_width, pod=pod, area=area, clues=clues,
        spread=spread, crs=crs, bounds=bounds,
    )  # fmt: skip
    search = dataclasses.replace(search, zones=read_zones("no_fly", no_fly, flown.frame))
    incursions = find_incursions(flown.raw_tracks, search.zones)
    for zone, route, seconds in incursions:
        _LOGGER.warning("route %d enters the no-fly zone %r at %.0f s", route + 1, zone, seconds)
    curve = search.scorer.compute_curve(tracks)
    return Plan("flown", flown.routes, tracks, curve, search, incursions=incursions)


def _validate_dynamics(speed: Any, autopilot: Any, acceleration: Any) -> Dynamics:
    """Validate the options of `make_dynamics`, and log a `speed` that the autopilot limits."""
    speed = validate_speed("speed", speed)
    autopilot = checks.allow_none(checks.make_choice_validator(*AUTOPILOTS))("autopilot", autopilot)
    if isinstance(acceleration, str | float) and acceleration in ("inf", math.inf):
        acceleration = math.inf
    elif acceleration is not None:
        acceleration = checks.number(0.1, 100)("acceleration", acceleration)
    dynamics = make_dynamics(speed, autopilot, acceleration)
    if dynamics.speed < speed:
        _LOGGER.warning(
            'speed=%g is reduced to PX4\'s limit of %g m/s; autopilot="ardupilot" has none',
            speed,
            dynamics.speed,
        )
    return dynamics


def _compute_level_track(dynamics: Dynamics, route: Array) -> Array:
    """Return rows of (x, y, seconds) for a level flight along `route` at the default altitude."""
    times = dynamics.compute_times(np.column_stack([route, np.zeros(len(route))]))
    takeoff_seconds = dynamics.compute_takeoff_time(separation.DEFAULT_ALTITUDE)
    return np.column_stack([route, takeoff_seconds + times])


def _require_search_time(model: FlightModel) -> None:
    """Raise `ValueError` if the highest drone's take-off and landing leave no time to search."""
    if (max_cost := model.max_costs.min()) <= model.dynamics.stop_cost:
        seconds = (model.sortie_cost - max_cost + model.dynamics.stop_cost) / model.speed
        raise ValueError(
            f"endurance={model.endurance:g} with reserve={model.reserve:g} leaves "
            f"{model.flight_time:.0f} s of flight, but take-off to altitude={max(model.layers):g} "
            f"and landing need {seconds:.0f} s. The unit of endurance is seconds"
        )


def _report_gaps(prior: Prior, terrain: Terrain, reach: float) -> None:
    """Log the probability within `reach` that lies where `terrain` has no elevation."""
    box = np.clip(prior.box, -reach, reach)
    if not terrain.gaps.intersects(shapely.box(*box.ravel())):
        return
    window = Window.from_box(box, max(np.ptp(box, axis=0).max() / 200, 1))
    masses = prior.compute_layers(window).masses.sum(axis=0)
    if (probability := masses[rasterize_area(terrain.gaps, window)].sum()) >= 0.005:
        _LOGGER.warning(
            "elevation has no value under %.0f%% of the prior. Routes avoid that ground: to search "
            "it, extend the raster or fill its gaps.",
            100 * probability,
        )
