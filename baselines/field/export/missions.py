"""The mission of each flight: its name, its fence and its failsafe return."""

import functools
from typing import NamedTuple

from baselines.field.export.failsafe import FailsafeReturn, evaluate_failsafe_returns
from baselines.field.export.fences import Fence, build_fence
from baselines.field.flight_model import FlightModel
from baselines.field.records import Flight, PlanRecord

MISSING_ELEVATION_MESSAGE = (
    "mission files need the terrain's elevation: add --elevation FILE with a raster of it, "
    'or --elevation flat for level ground or water (in Python, elevation=FILE or elevation="flat")'
)


class Mission(NamedTuple):
    """One flight, with what its files and its briefing need.

    Attributes:
        name: Such as "sortie 2, drone 1".
        flight: The planned flight.
        model: The flight model that it was planned with.
        fence: Its geofence.
        failsafe: Its failsafe return.
    """

    name: str
    flight: Flight
    model: FlightModel
    fence: Fence
    failsafe: FailsafeReturn


@functools.lru_cache(1)  # Several files are written from one plan.
def list_missions(plan: PlanRecord) -> tuple[Mission, ...]:
    """Return a mission for each of `plan.flights`, and none for routes that were only scored."""
    model, zones = plan.search.flight_model, plan.search.zones
    if model is None:
        return ()
    reach = model.speed * model.endurance / (1 + model.return_to_base)
    failsafes = [
        evaluate_failsafe_returns(plan.flights[drone :: model.drone_count], model, zones)
        for drone in range(model.drone_count)
    ]
    return tuple(
        Mission(
            name,
            flight,
            model,
            build_fence(zones, flight.track[:, :2], reach),
            failsafes[flight.drone][flight.sortie],
        )
        for name, flight in zip(list_route_names(plan), plan.flights, strict=True)
    )


def list_route_names(plan: PlanRecord) -> list[str]:
    """Return a name for each of `plan.routes`, such as "drone 1" or "sortie 2, drone 1"."""
    if not plan.flights:
        return [f"route {index + 1}" for index in range(len(plan.routes))]
    has_sorties = plan.flights[-1].sortie > 0
    return [
        f"sortie {flight.sortie + 1}, " * has_sorties + f"drone {flight.drone + 1}"
        for flight in plan.flights
    ]
