"""The data of a search and of a plan, which the exporters and the briefing read."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self, override

import numpy as np
import shapely

from baselines.field.flight_model import COORDINATE_DECIMALS, FlightModel
from baselines.field.polylines import compute_length
from baselines.field.scoring import Scorer
from baselines.field.separation import measure_separation
from search_envs.geo.clues import Clue
from search_envs.geo.frame import Frame
from search_envs.geo.raster import Raster
from search_envs.geo.shapes import Zone
from search_envs.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Search:
    """The inputs that all plans for one search share.

    Attributes:
        scorer: The prior and the sensor model, at the first sortie.
        start: The time of the launch, if known.
        clues: The clues that the prior includes.
        flight_model: The drones; None if routes were scored and not planned.
        zones: The no-fly zones.
    """

    scorer: Scorer
    start: datetime | None
    clues: Sequence[Clue]
    flight_model: FlightModel | None = None
    zones: Sequence[Zone] = ()

    @property
    def frame(self) -> Frame:
        """The local plane, centered on the launch."""
        return self.scorer.prior.frame

    def list_zone_polygons(self) -> list[tuple[str, shapely.Polygon]]:
        """Return each polygon of the no-fly zones, simplified to 0.2 m, with its zone's name."""
        return [
            (zone.name, polygon)
            for zone in self.zones
            for polygon in shapely.get_parts(zone.shape.simplify(0.2))
            if polygon.area
        ]

    def to_positions(self, shape: shapely.Geometry) -> Array:
        """Return a point or ring `shape` as rounded (latitude, longitude), shape (points, 2)."""
        return self.frame.to_degrees(np.array(shape.coords)).round(COORDINATE_DECIMALS)


@dataclass(frozen=True, eq=False)
class Flight:
    """One drone's mission in one sortie. Arrays are float64, and times count from the plan's start.

    The drone climbs vertically from its pad to the first waypoint, and lands vertically from the
    last. Elevations are in the datum of the `elevation` raster, and are 0 on flat ground.

    Attributes:
        drone: The drone's index.
        sortie: The sortie's index.
        positions: The waypoints as (latitude, longitude), shape (points, 2).
        altitudes: Their metres above the pad, shape (points,).
        track: The same waypoints as (metres east, metres north, seconds), shape (points, 3).
        takeoff_time: In seconds.
        landing_time: The time of the touchdown in seconds.
        takeoff_elevation: Of the ground at the pad, in metres.
        landing_elevation: Of the ground below the last waypoint, in metres.
        layer: The nominal height above the ground in metres.
        min_clearance: The least height above the ground on any leg, in metres.
        max_clearance: The greatest such height.
    """

    drone: int
    sortie: int
    positions: Array
    altitudes: Array
    track: Array
    takeoff_time: float
    landing_time: float
    takeoff_elevation: float
    landing_elevation: float
    layer: float
    min_clearance: float
    max_clearance: float

    @property
    def duration(self) -> float:
        """The seconds from take-off to touchdown."""
        return self.landing_time - self.takeoff_time

    @property
    def trajectory(self) -> Array:
        """Rows of (x, y, elevation, seconds) from ground to ground, shape (points + 2, 4)."""
        rows = np.insert(self.track, 2, self.altitudes + self.takeoff_elevation, axis=1)
        takeoff = *rows[0, :2], self.takeoff_elevation, self.takeoff_time
        landing = *rows[-1, :2], self.landing_elevation, self.landing_time
        return np.vstack([takeoff, rows, landing])


class Incursion(NamedTuple):
    """The first entry of a scored route into a no-fly zone.

    Attributes:
        zone: The zone's name.
        route: The index of the route, or of the log's segment, in the input.
        seconds: The time of the entry, from the start.
    """

    zone: str
    route: int
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class PlanRecord:
    """Routes and their probability of success (POS). Arrays are float64.

    Attributes:
        planner: The planner's name, or "flown" for routes that were only scored.
        routes: For each sortie and drone, rows of (latitude, longitude), shape (points, 2).
        tracks: The same points as (metres east, metres north, seconds), shape (points, 3).
        curve: Rows of (seconds, cumulative POS), shape (times, 2).
        search: The inputs.
        rivals: The other planners' plans for the same search, by name.
        flights: The flight of each route; empty if the routes were only scored.
        last_scorer: The scorer of the last sortie, if there are several.
        incursions: The entries of scored routes into no-fly zones, in chronological order.
    """

    planner: str
    routes: list[Array]
    tracks: list[Array]
    curve: Array
    search: Search
    rivals: Mapping[str, Self] = field(default_factory=dict)
    flights: Sequence[Flight] = ()
    last_scorer: Scorer | None = None
    incursions: Sequence[Incursion] = ()

    @property
    def pos(self) -> float:
        """The POS at the end of the last sortie."""
        return float(self.curve[-1, 1])

    @property
    def sortie_pos(self) -> list[float]:
        """The cumulative POS at the end of each sortie."""
        ends = [max(flight.landing_time for flight in sortie) for sortie in self._group_flights()]
        return [*map(self.pos_at, ends[:-1]), self.pos]

    @property
    def altitudes(self) -> list[Array]:
        """For each planned route, the metres of each point above its take-off point."""
        return [flight.altitudes for flight in self.flights]

    @property
    def min_clearance(self) -> float | None:
        """The least height of any leg above the ground in metres; None if that is unknown."""
        model = self.search.flight_model
        if model is None or not model.terrain.is_known:
            return None
        return min(flight.min_clearance for flight in self.flights)

    @property
    def min_separation(self) -> float | None:
        """The least distance in metres between two drones of a sortie, whatever their timing.

        It is infinite for one drone, and None if the routes were only scored.
        """
        distances = (
            measure_separation([flight.trajectory for flight in sortie])
            for sortie in self._group_flights()
        )
        return min(distances, default=None)

    @property
    def lengths(self) -> list[float]:
        """The length of each route in metres."""
        return [compute_length(track) for track in self.tracks]

    @property
    def max_minutes(self) -> float:
        """The duration of the longest track of this plan and its rivals, in minutes."""
        return max(float(plan.curve[-1, 0]) for plan in self.rank_plans()) / 60

    def pos_at(self, seconds: float) -> float:
        """Return the POS at `seconds` after the launch."""
        return float(np.interp(seconds, *self.curve.T))

    def rank_plans(self) -> list[Self]:
        """Return this plan and its rivals in order of decreasing POS."""
        return sorted([self, *self.rivals.values()], key=lambda plan: -plan.pos)

    def compute_posterior(self) -> Raster:
        """Return the prior of the next sortie; raise `ValueError` if the POS is 1."""
        if self.last_scorer is None:
            return self.search.scorer.compute_posterior(self.tracks)
        tracks = [
            flight.track - (0, 0, flight.takeoff_time) for flight in self._group_flights()[-1]
        ]
        return self.last_scorer.compute_posterior(tracks)

    def _group_flights(self) -> list[list[Flight]]:
        """Return the flights of each sortie."""
        groups = itertools.groupby(self.flights, lambda flight: flight.sortie)
        return [list(flights) for _, flights in groups]

    @override
    def __repr__(self) -> str:
        return (
            f"<Plan {self.planner!r}: POS {self.pos:.3f}, {len(self.routes)} route(s), "
            f"{sum(self.lengths) / 1000:.1f} km>"
        )
