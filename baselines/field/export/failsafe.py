"""The zones and terrain that obstruct a failsafe return.

Both autopilots return in a straight line to the take-off point, level at the higher of the current
altitude and the return altitude parameter.

That path is not part of the plan, and is not separated from the other drones. A drone's return
altitude is the lowest that clears the terrain by 15 m from every leg. It is at least the drone's
`altitude` and at most `max_altitude`, both relative to the pad. If the terrain needs more, the
briefing says how much. The briefing marks the legs from which a return would cross a no-fly zone
(pink), and those from which it would pass within 15 m of the terrain or over a gap in it (cyan).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from baselines.field.flight_model import FlightModel
from baselines.field.polylines import compute_distances
from baselines.field.records import Flight
from search_envs.geo.shapes import Zone
from search_envs.utils.arrays import Array

RETURN_CLEARANCE = 15.0
"""The height above the terrain that a failsafe return should keep, in metres."""

_SAMPLE_SPACING = 20.0  # metres between terrain samples
_MAX_SAMPLE_COUNT = 500  # per route, besides its waypoints, and per return line


class FailsafeReturn(NamedTuple):
    """The failsafe return of one flight. Leg `i` joins its points `i` and `i + 1`.

    Attributes:
        altitude: The return altitude to set, in whole metres above the pad: `required_altitude`,
            limited to `max_altitude`.
        required_altitude: The lowest such altitude that clears the terrain from every leg.
        crosses_zone: For each leg, whether a return from it can enter a no-fly zone; bool.
        meets_terrain: For each leg, whether a return from it at `altitude` can pass within
            `RETURN_CLEARANCE` of the terrain, or over a gap in the elevation raster; bool.
    """

    altitude: int
    required_altitude: int
    crosses_zone: Array
    meets_terrain: Array


def evaluate_failsafe_returns(
    flights: Sequence[Flight], model: FlightModel, zones: Sequence[Zone]
) -> list[FailsafeReturn]:
    """Choose one drone's return altitude, and find the legs with an obstructed return.

    Args:
        flights: The drone's flight in each sortie.
        model: The terrain and the altitude limit.
        zones: The no-fly zones.

    Returns:
        An assessment for each flight. All have the same altitude.
    """
    samples = [_compute_required_altitudes(flight, model) for flight in flights]
    highest = max(
        required[required > altitudes].max(initial=flights[0].layer)
        for _, altitudes, required in samples
    )
    altitude = min(math.ceil(highest), math.floor(model.max_altitude))
    tree = shapely.STRtree([zone.shape for zone in zones])
    assessments = []
    for flight, (legs, altitudes, required) in zip(flights, samples, strict=True):
        points = flight.track[:, :2]
        indices = np.arange(len(points) - 1)
        # The returns from all points of a leg fill the triangle between the leg and the pad.
        corners = points[np.column_stack([np.zeros_like(indices), indices, indices + 1])]
        zone_legs = tree.query(shapely.convex_hull(shapely.multipoints(corners)), "intersects")[0]
        terrain_legs = legs[~(required <= np.maximum(altitudes, altitude))]  # NaN is obstructed
        assessments.append(
            FailsafeReturn(
                altitude,
                math.ceil(highest),
                np.isin(indices, zone_legs),
                np.isin(indices, terrain_legs),
            )
        )
    return assessments


def _compute_required_altitudes(flight: Flight, model: FlightModel) -> tuple[Array, Array, Array]:
    """Sample the route. Return each sample's leg, altitude, and lowest safe return altitude."""
    points, distances = flight.track[:, :2], compute_distances(flight.track)
    spacing = max(_SAMPLE_SPACING, distances[-1] / _MAX_SAMPLE_COUNT)
    counts = np.ceil(np.diff(distances) / spacing).astype(int) + 1
    legs = np.repeat(np.arange(len(counts)), counts)
    indices = legs + np.concatenate([np.linspace(0, 1, count) for count in counts])
    x, y, altitudes = (
        np.interp(indices, np.arange(len(points)), values)
        for values in (*points.T, flight.altitudes)
    )
    offsets = np.column_stack([x, y]) - points[0]
    line_count = min(math.ceil(np.hypot(*offsets.T).max() / _SAMPLE_SPACING), _MAX_SAMPLE_COUNT)
    lines = points[0] + offsets[:, None] * np.linspace(0, 1, line_count + 1)[:, None]
    summits = model.terrain.compute_elevations(lines).max(axis=1)
    return legs, altitudes, summits - flight.takeoff_elevation + RETURN_CLEARANCE
