"""A time-stepped multicopter simulation that flies mission files.

It shares no code with the planner: it reads the files with pymavlink, json, rasterio and pyproj.
Its limits are the autopilots' default parameters. It flies each leg as a straight line, passes each
corner at the autopilot's corner speed, and has no wind and no jerk limit.
"""

import json
import math
from typing import NamedTuple

import numpy as np
import pyproj
import rasterio
from pymavlink import mavwp
from scipy import ndimage, spatial

TIME_STEP = 0.1
WAYPOINT, LAND, TAKE_OFF, CHANGE_SPEED = 16, 21, 22, 178


class Autopilot(NamedTuple):
    """Default limits in metres and seconds."""

    name: str
    max_speed: float
    acceleration: float
    acceptance_radius: float
    take_off_rate: float
    climb_rate: float
    descent_rate: float
    touchdown_rate: float  # in the last 10 m

    def compute_corner_speed(self, interior_angle, shorter_leg):
        half_angle = min(interior_angle, math.pi - 1e-6) / 2
        if self.name.startswith("px4"):
            radius = 0.5 * self.acceptance_radius * math.tan(half_angle)
        else:  # An arc that passes within the acceptance radius, and uses at most half of each leg.
            radius = min(
                self.acceptance_radius * math.sin(half_angle) / (1 - math.sin(half_angle)),
                shorter_leg / 2 * math.tan(half_angle),
            )
        return math.sqrt(self.acceleration * radius)


AUTOPILOTS = [
    Autopilot("px4", 12, 3, 2, 1.5, 3, 1.5, 0.7),
    Autopilot("px4-1.18", 12, 3, 10, 1.5, 3, 1.5, 0.7),
    Autopilot("ardupilot", 20, 2.5, 2, 2.5, 2.5, 1.5, 0.5),
]


class World:
    """A plane in metres around `origin`, (latitude, longitude), over an elevation raster."""

    def __init__(self, origin, elevation_path):
        self.crs = pyproj.CRS(f"+proj=tmerc +lat_0={origin[0]} +lon_0={origin[1]} +datum=WGS84")
        self._projection = pyproj.Transformer.from_crs(4326, self.crs, always_xy=True)
        with rasterio.open(elevation_path) as raster:
            self._elevation, self._transform = raster.read(1).astype(float), raster.transform
            self._to_raster = pyproj.Transformer.from_crs(self.crs, raster.crs, always_xy=True)

    def project_position(self, latitude, longitude):
        return np.stack(self._projection.transform(longitude, latitude), axis=-1)

    def sample_ground(self, points):
        """Return the bilinearly interpolated elevation under `points`, (n, 2 or more)."""
        column, row = ~self._transform @ self._to_raster.transform(points[:, 0], points[:, 1])
        pixels = np.reshape([row, column], (2, -1)) - 0.5
        return ndimage.map_coordinates(self._elevation, pixels, order=1, cval=np.nan)


class Flight(NamedTuple):
    """The (x, y, elevation) of a drone at every `TIME_STEP`, from the mission's start."""

    positions: np.ndarray
    is_cruising: np.ndarray  # False on the ground and in vertical flight at either end

    @property
    def duration(self):
        return len(self.positions) * TIME_STEP

    def interpolate_positions(self, times):
        steps = np.arange(len(self.positions)) * TIME_STEP
        return np.stack([np.interp(times, steps, axis) for axis in self.positions.T], axis=-1)


def read_mission(path):
    """Return the home (latitude, longitude) and rows of (command, frame, seven parameters)."""
    if path.suffix == ".plan":
        mission = json.loads(path.read_text())["mission"]
        items = [(item["command"], item["frame"], *item["params"]) for item in mission["items"]]
        return mission["plannedHomePosition"][:2], items
    loader = mavwp.MAVWPLoader()
    loader.load(str(path))
    home, *items = loader.wpoints
    fields = "command", "frame", "param1", "param2", "param3", "param4", "x", "y", "z"
    return [home.x, home.y], [tuple(getattr(item, name) for name in fields) for item in items]


class Leg(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    speed_limit: float
    is_cruise: bool = False


def list_legs(path, autopilot, world):
    home_position, items = read_mission(path)
    home = world.project_position(*home_position)
    home_elevation = world.sample_ground(home[None])[0]
    position, speed, legs = np.array([*home, home_elevation]), 5.0, []

    def add_leg(end, horizontal_speed, climb_rate, descent_rate):
        nonlocal position
        step = end - position
        seconds = max(
            math.hypot(*step[:2]) / horizontal_speed, step[2] / climb_rate, -step[2] / descent_rate
        )
        limit = np.linalg.norm(step) / seconds if seconds else 1
        legs.append(Leg(position, end, limit, math.hypot(*step[:2]) > 0.1))
        position = end

    for command, frame, hold_time, parameter, _, _, latitude, longitude, altitude in items:
        if command == CHANGE_SPEED:
            speed = min(parameter, autopilot.max_speed)
            continue
        assert (frame, hold_time) == (3, 0), "expected altitudes above home, and no hover"
        target = np.array([*world.project_position(latitude, longitude), home_elevation + altitude])
        if command == TAKE_OFF:
            add_leg(np.array([*home, target[2]]), speed, autopilot.take_off_rate, 1)
        elif command == WAYPOINT:
            add_leg(target, speed, autopilot.climb_rate, autopilot.descent_rate)
        else:
            assert command == LAND, f"unexpected command {command}"
            ground = world.sample_ground(target[None])[0]
            add_leg(np.array([*target[:2], position[2]]), speed, 1, 1)
            # An autopilot without a rangefinder slows down 10 m above home, not above the ground.
            slow_elevation = np.clip(home_elevation + 10, ground, position[2])
            add_leg(np.array([*target[:2], slow_elevation]), speed, 1, autopilot.descent_rate)
            add_leg(np.array([*target[:2], ground]), speed, 1, autopilot.touchdown_rate)
    return [leg for leg in legs if np.linalg.norm(leg.end - leg.start) > 1e-3]


def simulate_mission(path, autopilot, world):
    """Fly a `.plan` or `.waypoints` file from its first item to touchdown."""
    legs = list_legs(path, autopilot, world)
    steps = [leg.end - leg.start for leg in legs]
    lengths = [float(np.linalg.norm(step)) for step in steps]
    exit_speeds = [0.0] * len(legs)
    for index in reversed(range(len(legs) - 1)):
        leg, following = legs[index : index + 2]
        if leg.is_cruise and following.is_cruise:
            cosine = -steps[index] @ steps[index + 1] / (lengths[index] * lengths[index + 1])
            braking_room = 2 * autopilot.acceleration * lengths[index + 1]
            exit_speeds[index] = min(
                autopilot.compute_corner_speed(
                    math.acos(np.clip(cosine, -1, 1)), min(lengths[index : index + 2])
                ),
                following.speed_limit,
                math.sqrt(exit_speeds[index + 1] ** 2 + braking_room),
            )

    positions, is_cruising, speed, distance = [], [], 0.0, 0.0
    for leg, step, length, exit_speed in zip(legs, steps, lengths, exit_speeds, strict=True):
        distances = []
        while distance < length:
            distances.append(distance)
            # The speed in the middle of this step from which the drone can still brake in time.
            remaining = max(length - distance - speed * TIME_STEP / 2, 1e-3)
            braking_speed = math.sqrt(exit_speed**2 + 2 * autopilot.acceleration * remaining)
            speed = min(speed + autopilot.acceleration * TIME_STEP, leg.speed_limit, braking_speed)
            distance += speed * TIME_STEP
        distance, speed = (distance - length, speed) if exit_speed else (0.0, 0.0)
        positions.append(leg.start + np.outer(distances, step) / length)
        is_cruising += [leg.is_cruise] * len(distances)
    return Flight(np.vstack([*positions, legs[-1].end]), np.array([*is_cruising, False]))


def measure_separation(late, punctual, max_lateness=0.1):
    """Return the least distance between two drones that start together, if `late` runs late."""
    times = np.arange(0, 1.2 * max(late.duration, punctual.duration), 2 * TIME_STEP)
    positions = punctual.interpolate_positions(times)
    return min(
        np.linalg.norm(late.interpolate_positions(times / factor) - positions, axis=1).min()
        for factor in np.linspace(1, 1 + max_lateness, 11)
    )


def measure_zone_distance(points, zones_path, world):
    """Return the least distance from `points`, (n, 2), to GeoJSON zones; at most 0 if inside."""
    distances = []
    for feature in json.loads(zones_path.read_text())["features"]:
        coordinates = np.array(feature["geometry"]["coordinates"])
        if feature["geometry"]["type"] == "Point":
            offsets = points - world.project_position(*coordinates[::-1])
            distances.append(np.hypot(*offsets.T).min() - feature["properties"]["radius"])
            continue
        corners = world.project_position(*coordinates[0].T[::-1]) @ [1, 1j]
        offsets, edges = corners - (points @ [1, 1j])[:, None], np.diff(corners)
        winding = np.angle(offsets[:, 1:] / offsets[:, :-1]).sum(axis=1)
        fractions = (-offsets[:, :-1] / edges).real.clip(0, 1)
        to_outline = np.abs(offsets[:, :-1] + fractions * edges).min(axis=1)
        distances.append(np.where(np.abs(winding) > math.pi, 0, to_outline).min())
    return min(distances)


def sample_subjects(prior_path, world, count=40_000):
    """Return `count` positions, (count, 2), drawn from a raster of weights."""
    rng = np.random.default_rng(0)
    with rasterio.open(prior_path) as raster:
        weights = raster.read(1, masked=True).filled(0).astype(float)
        pixels = rng.choice(weights.size, count, p=weights.ravel() / weights.sum())
        row, column = np.unravel_index(pixels, weights.shape) + rng.random((2, count))
        transformer = pyproj.Transformer.from_crs(raster.crs, world.crs, always_xy=True)
        return np.stack(transformer.transform(*(raster.transform @ (column, row))), axis=-1)


def count_passes(flight, subjects, sweep_width):
    """Return how often each of `subjects` enters the disc that the cruising drone sees."""
    track = spatial.KDTree(flight.positions[flight.is_cruising, :2][::2])
    pairs = spatial.KDTree(subjects).sparse_distance_matrix(
        track, sweep_width / 2, output_type="ndarray"
    )
    keys = np.sort(pairs["i"] * (track.n + 1) + pairs["j"])
    entries = keys[np.diff(keys, prepend=-2) > 1]
    return np.bincount(entries // (track.n + 1), minlength=len(subjects))
