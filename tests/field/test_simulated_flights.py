"""The written missions, flown by a simulation that shares no code with the planner.

`pytest -s` prints the measured figures.
"""

import csv
import itertools
import json
from pathlib import Path

import flight_simulation as simulation
import geo_fixtures
import numpy as np
import pyproj
import pytest
from affine import Affine
from typer.testing import CliRunner

import search_envs.scenarios
from baselines.field.cli import app

ISLAND = Path(search_envs.scenarios.__file__).parent / "island"
LAUNCH, SWEEP_WIDTH, POD, RESERVE, MAX_ALTITUDE = (56, -20), 60, 0.8, 0.2, 120
CASES = {  # the endurance, and more options
    "island": (1800, []),
    "team": (900, ["--drones", "3", "--sorties", "2", "--effort", "0.2"]),
    "mountain": (900, ["--drones", "2", "--effort", "0.1"]),
    "mountain-one-way": (600, ["--drones", "2", "--no-return-to-base", "--effort", "0.1"]),
    "pattern": (900, ["--drones", "2", "--planner", "creeping-line", "--speed", "15.5"]),
}


@pytest.fixture(scope="module")
def world():
    return simulation.World(LAUNCH, ISLAND / "elevation.tif")


@pytest.fixture(scope="module")
def subjects(world):
    """Positions drawn from the island's prior, and their weights given its clue."""
    points = simulation.sample_subjects(ISLAND / "prior.tif", world)
    (clue,) = json.loads((ISLAND / "clues.geojson").read_text())["features"]
    distances = np.hypot(
        *(points - world.project_position(*clue["geometry"]["coordinates"][::-1])).T
    )
    factor, radius = clue["properties"]["factor"], clue["properties"]["radius"]
    return points, 1 + (factor - 1) * np.exp(-0.5 * (distances / radius) ** 2)


def write_mountain(path):
    """Write a raster in degrees, with a summit at the launch and slopes of up to 70%."""
    transform = Affine(0.0005, 0, -20.05, 0, -0.0003, 56.04)
    longitude, latitude = transform @ (np.indices((230, 260))[::-1] + 0.5)
    x, y = (longitude + 20) * 62_400, (latitude - 56) * 111_300
    summit = 300 * np.exp(-0.5 * (np.hypot(x, y) / 500) ** 2)
    values = 1500 + summit + 50 * np.cos(x / 140) * np.cos(y / 170)
    return geo_fixtures.write_raster(path, values, transform, "EPSG:4326")


@pytest.mark.parametrize("case", CASES)
def test_missions_are_safe_and_find_claimed_pos(case, world, subjects, tmp_path):
    endurance, options = CASES[case]
    arguments = ["--scenario", "island", "--endurance", str(endurance)]
    for name in ("a.plan", "a.waypoints", "pos.csv"):
        arguments += ["--out", str(tmp_path / name)]
    if case.startswith("mountain"):
        world = simulation.World(LAUNCH, write_mountain(tmp_path / "dem.tif"))
        arguments += ["--elevation", str(tmp_path / "dem.tif")]
    result = CliRunner().invoke(app, [*arguments, *options])
    assert result.exit_code == 0, result.output
    header, *_, last_row = csv.reader((tmp_path / "pos.csv").read_text().splitlines())
    claimed_pos = float(last_row[1])
    assert header[1] in ("best", "creeping-line")

    all_flights = []  # (sortie, drone, flight), under every autopilot
    for autopilot in simulation.AUTOPILOTS:
        files = sorted(tmp_path.glob("*.waypoints" if autopilot.name == "ardupilot" else "*.plan"))
        flights = [simulation.simulate_mission(file, autopilot, world) for file in files]
        all_flights += [
            (*file.stem.partition("-drone")[::2], flight)
            for file, flight in zip(files, flights, strict=True)
        ]
        duration = max(flight.duration for flight in flights)
        cruise = np.concatenate([flight.positions[flight.is_cruising] for flight in flights])
        heights = cruise[:, 2] - world.sample_ground(cruise)
        zone_distance = simulation.measure_zone_distance(
            cruise[:, :2], ISLAND / "no-fly.geojson", world
        )
        passes = sum(simulation.count_passes(item, subjects[0], SWEEP_WIDTH) for item in flights)
        pos = np.average(1 - (1 - POD) ** passes, weights=subjects[1])
        print(
            f"{case}, {autopilot.name}: lands after {duration:.0f} of {endurance} s, "
            f"{heights.min():.1f} to {heights.max():.1f} m above the ground, "
            f"{zone_distance:.1f} m from zones, POS {pos:.4f} for {claimed_pos:.4f} claimed"
        )
        assert duration <= (1 - RESERVE) * endurance
        assert heights.min() >= 59.5 and heights.max() <= MAX_ALTITUDE
        assert zone_distance > 9.5
        assert pos == pytest.approx(claimed_pos, rel=0.05)
        if "--no-return-to-base" not in options:
            for flight in flights:
                np.testing.assert_allclose(flight.positions[-1], flight.positions[0], atol=0.1)

    if "--drones" in options:
        separation = min(
            simulation.measure_separation(first[2], second[2])
            for first, second in itertools.permutations(all_flights, 2)
            if first[0] == second[0] and first[1] != second[1]
        )
        print(f"{case}: at least {separation:.1f} m apart")
        assert separation >= 10


def write_mission(path, world, corners, altitude=30, speed=10):
    """Write a `.plan` that flies `corners`, (n, 2) in metres, and lands at the last one."""
    to_degrees = pyproj.Transformer.from_crs(world.crs, 4326).transform
    positions = [to_degrees(*corner) for corner in corners]
    commands = [22, *[16] * (len(corners) - 1), 21]
    items = [
        {"command": command, "frame": 3, "params": [0, 0, 0, None, *position, altitude]}
        for command, position in zip(commands, [*positions, positions[-1]], strict=True)
    ]
    items.insert(1, {"command": 178, "frame": 2, "params": [1, speed, -1, 0, 0, 0, 0]})
    mission = {"plannedHomePosition": [*positions[0], 0], "items": items}
    path.write_text(json.dumps({"mission": mission}))
    return path


def test_simulation_matches_closed_form_and_detects_hazards(world, tmp_path):
    px4 = simulation.AUTOPILOTS[0]
    corners = [(0, 0), (0, 1000), (1000, 1000)]
    flight = simulation.simulate_mission(
        write_mission(tmp_path / "a.plan", world, corners), px4, world
    )
    # Each change between the speeds u and 10 m/s costs (10 - u)² / (2 · 3 · 10) seconds.
    expected = 2000 / 10 + 2 * (10**2 + (10 - np.sqrt(3)) ** 2) / 60
    assert flight.is_cruising.sum() * simulation.TIME_STEP == pytest.approx(expected, abs=0.5)
    assert (flight.positions[:, 2] - world.sample_ground(flight.positions)).min() < -50
    zones = ISLAND / "no-fly.geojson"
    assert simulation.measure_zone_distance(flight.positions[:, :2], zones, world) < 0
    subjects = np.array([[25, 500], [35, 500], [15, 985], [25, 975]])
    assert simulation.count_passes(flight, subjects, 60).tolist() == [1, 0, 1, 2]


def test_simulation_detects_conflict_that_only_lateness_causes():
    # Two drones at 10 m/s cross the origin after 100 s and 106 s.
    distances = np.arange(2000.0)[:, None]
    first = simulation.Flight((distances - 1000) * (1, 0, 0), None)
    second = simulation.Flight((distances - 1060) * (0, 1, 0), None)
    assert simulation.measure_separation(first, second, 0) == pytest.approx(60 / np.sqrt(2))
    assert simulation.measure_separation(first, second) < 1
