"""Planned flights, checked with other libraries: heights, zones, separation and sorties."""

import itertools
import logging
import math

import geo_fixtures
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from scipy import ndimage, spatial

from baselines import plan_search, score_routes
from baselines.field.scenario_options import resolve_arguments

LAST_KNOWN = tuple(geo_fixtures.to_degrees([250, 200]))
FLIGHT = {
    "launch": geo_fixtures.HOME,
    "speed": 10,
    "endurance": 700,
    "sweep_width": 60,
    "effort": 0.05,
}


def make_plan(prior=LAST_KNOWN, **options):
    spread = {"spread": 200} if isinstance(prior, tuple) else {}
    return plan_search(prior, **FLIGHT | spread | {"planner": "parallel-track"} | options)


def make_hills(rng, height=120):
    """Return `elevation(x, y)` of random hills and hollows, with ripples."""
    hills = [
        (rng.uniform(-0.5, 1) * height, *rng.normal(0, 400, 2), rng.uniform(120, 400))
        for _ in range(6)
    ]
    return lambda x, y: (
        500
        + 4 * np.sin(x / 37) * np.cos(y / 51)
        + sum(scale * geo_fixtures.make_peak(*shape)(x, y) for scale, *shape in hills)
    )


def write_elevation(path, elevation, crs="EPSG:32632", side=30.0, half=1500):
    """Write `elevation(x, y)` on a grid in `crs`, whose pixels are about `side` metres."""
    to_crs = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    corners = geo_fixtures.to_degrees([[-half, half], [half, -half]])
    (west, east), (north, south) = to_crs.transform(corners[:, 1], corners[:, 0])
    count = round(2 * half / side)
    transform = Affine((east - west) / count, 0, west, 0, (south - north) / count, north)
    centers = transform @ tuple(np.meshgrid(np.arange(count) + 0.5, np.arange(count) + 0.5))
    longitudes, latitudes = to_crs.transform(*centers, direction="INVERSE")
    x, y = np.moveaxis(geo_fixtures.to_metres(np.stack([latitudes, longitudes], -1)), -1, 0)
    return geo_fixtures.write_raster(path, np.zeros(x.shape) + elevation(x, y), transform, crs)


def read_ground(path, points, order=1):
    """Return the raster's values at `points` in metres, interpolated with a spline of `order`."""
    if path == "flat":
        return np.zeros(len(points))
    with rasterio.open(path) as file:
        to_crs = pyproj.Transformer.from_crs("EPSG:4326", file.crs, always_xy=True)
        latitudes, longitudes = geo_fixtures.to_degrees(points).T
        columns, rows = ~file.transform @ to_crs.transform(longitudes, latitudes)
        return ndimage.map_coordinates(
            file.read(1), [rows - 0.5, columns - 0.5], order=order, mode="nearest"
        )


def sample_line(line):
    """Return points at most 1 m apart along `line`."""
    return np.concatenate(
        [
            np.linspace(start, end, int(np.linalg.norm(end - start)) + 2)
            for start, end in itertools.pairwise(line)
        ]
    )


def get_waypoints(flight, elevation):
    """Return (x, y, elevation) as an autopilot derives them from the mission."""
    points = geo_fixtures.to_metres(flight.positions)
    return np.column_stack([points, flight.altitudes + read_ground(elevation, points[:1])])


def measure_heights(flight, elevation, order=1):
    samples = sample_line(get_waypoints(flight, elevation))
    return samples[:, 2] - read_ground(elevation, samples[:, :2], order)


def measure_separation(flights, elevation):
    """Return the least distance between any points of two flights, from ground to ground."""
    clouds = []
    for flight in flights:
        waypoints = get_waypoints(flight, elevation)
        ends = waypoints[[0, -1]]
        ends[:, 2] = read_ground(elevation, ends[:, :2])
        clouds.append(sample_line(np.vstack([ends[0], waypoints, ends[1]])))
    return min(
        spatial.KDTree(first).query(second, distance_upper_bound=40)[0].min()
        for first, second in itertools.combinations(clouds, 2)
    )


def make_line(flight):
    return shapely.LineString(geo_fixtures.to_metres(flight.positions))


def write_zones(path, zones):
    return geo_fixtures.write_shapes(path, *((zone, {}) for zone in zones))


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", "EPSG:3857"])
def test_legs_hold_altitude_over_hills_within_climb_rates(tmp_path, crs):
    elevation = write_elevation(tmp_path / "dem.tif", make_hills(np.random.default_rng(1)), crs)
    plan = make_plan(elevation=elevation)
    (flight,) = plan.flights
    heights = measure_heights(flight, elevation)
    assert np.ptp(plan.altitudes[0]) > 30
    assert heights.min() >= 60 and heights.max() <= 80
    assert plan.min_clearance == pytest.approx(heights.min(), abs=0.3)
    rates = np.diff(flight.altitudes) / np.diff(flight.track[:, 2])
    assert rates.min() >= -1.5 and rates.max() <= 2.5
    assert 550 < flight.duration <= 560


@pytest.mark.parametrize("seed", range(12))
def test_random_search_meets_every_limit(tmp_path, seed):
    rng = np.random.default_rng(seed)
    peak = rng.normal(0, 250, 2)
    centers = [peak, *rng.normal(0, 300, (5, 2))]
    zones = [shapely.MultiPoint(rng.normal(center, 70, (6, 2))).convex_hull for center in centers]
    zones = [zone for zone in zones if zone.distance(shapely.Point(0, 0)) > 2]
    elevation = write_elevation(tmp_path / "dem.tif", make_hills(rng, rng.uniform(20, 160)))
    drones, max_waypoints = int(rng.integers(1, 5)), int(rng.choice([15, 40, 500]))
    plan = make_plan(
        tuple(geo_fixtures.to_degrees(peak)),
        planner="best" if seed % 3 == 0 else str(rng.choice(["spiral", "sector", "creeping-line"])),
        no_fly=write_zones(tmp_path / "zones.geojson", zones),
        elevation=elevation,
        drones=drones,
        return_to_base=bool(seed % 2),
        max_waypoints=max_waypoints,
        autopilot=[None, "px4", "ardupilot"][rng.integers(3)],
        seed=seed,
    )
    assert plan.pos > 0.05
    for candidate in plan.rank_plans():
        for flight in candidate.flights:
            heights = measure_heights(flight, elevation)
            assert heights.min() >= flight.layer - (10 if drones > 1 else 0)
            assert heights.max() <= min(flight.layer + 20, 120)
            assert not shapely.intersects(zones, make_line(flight)).any()
            assert flight.duration <= 560 and len(flight.positions) + 3 <= max_waypoints
        if drones > 1:
            separation = measure_separation(candidate.flights, elevation)
            assert 10 <= candidate.min_separation == pytest.approx(separation, abs=0.1)


@pytest.mark.parametrize("altitude", [100, 120])
def test_high_altitude_stays_below_max_altitude_on_hills(tmp_path, altitude):
    elevation = write_elevation(tmp_path / "dem.tif", make_hills(np.random.default_rng(1)))
    (flight,) = make_plan(elevation=elevation, altitude=altitude).flights
    assert measure_heights(flight, elevation, order=0).max() <= 120.5
    heights = measure_heights(flight, elevation)
    assert heights.min() >= altitude - 20 and heights.max() <= 120


@pytest.mark.parametrize("side", [2.0, 30.0])
def test_flight_clears_a_cliff_and_masts(tmp_path, side):
    def compute_elevation(x, y):
        is_mast = (np.hypot(x % 150 - 75, y % 150 - 75) < side) & (x < 150)
        return 50 * (x > 200) + 45 * is_mast

    elevation = write_elevation(tmp_path / "dem.tif", compute_elevation, side=side, half=600)
    (flight,) = make_plan(elevation=elevation).flights
    heights = measure_heights(flight, elevation)
    assert make_line(flight).bounds[2] > 250
    assert heights.min() >= 55 and heights.max() <= 120


@pytest.mark.parametrize("no_data", [np.nan, -32768.0])
def test_gaps_and_edges_of_elevation_are_avoided_and_reported(tmp_path, caplog, no_data):
    gap = shapely.Point(250, 200).buffer(120)
    elevation = write_elevation(
        tmp_path / "dem.tif",
        lambda x, y: np.where(shapely.contains_xy(gap, x, y), no_data, 800 + x / 10),
        side=20,
        half=500,
    )
    with caplog.at_level(logging.WARNING, "search_envs"):
        plan = make_plan(elevation=elevation, planner="best")
    assert "elevation has no value under" in caplog.text
    for candidate in plan.rank_plans():
        line = make_line(candidate.flights[0])
        assert (read_ground(elevation, sample_line(np.array(line.coords)), order=0) > 700).all()
        assert shapely.box(-530, -530, 530, 530).contains(line)
        assert 60 <= candidate.min_clearance <= 80


def test_elevation_with_kilometre_pixels_is_used(tmp_path):
    elevation = write_elevation(tmp_path / "dem.tif", lambda x, y: 300 + x / 10, side=1000)
    heights = measure_heights(make_plan(elevation=elevation).flights[0], elevation)
    assert heights.min() >= 60 and heights.max() <= 80


def test_elevation_in_feet_is_converted(tmp_path):
    elevation = write_elevation(tmp_path / "dem.tif", lambda x, y: 1000.0, "EPSG:32632+8228")
    assert make_plan(elevation=elevation).flights[0].takeoff_elevation == pytest.approx(304.8)


def test_clearance_is_unknown_without_elevation():
    unknown, flat = make_plan(), make_plan(elevation="flat")
    assert (unknown.min_clearance, flat.min_clearance) == (None, 60)
    assert unknown.pos == flat.pos and flat.min_separation == math.inf
    assert set(flat.altitudes[0]) == {60}


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"drones": 3}, [60, 75, 90]),
        ({"drones": 3, "altitude": 80}, [80, 95, 110]),
        ({"drones": 3, "altitude": [70, 50, 60]}, [70, 50, 60]),
        ({"drones": 9}, list(range(32, 121, 11))),
        ({"drones": 3, "return_to_base": False, "planner": "sector"}, [60, 75, 90]),
    ],
)
def test_drones_are_separated_from_takeoff_to_landing(options, layers):
    plan = make_plan(elevation="flat", **options)
    assert [set(altitudes) for altitudes in plan.altitudes] == [{layer} for layer in layers]
    assert measure_separation(plan.flights, "flat") >= 10 - 1e-9
    assert tuple(plan.routes[np.argmin(layers)][0]) == geo_fixtures.HOME
    assert min(plan.lengths) > 1500


def test_flight_without_return_lands_with_its_reserve():
    (flight,) = make_plan(elevation="flat", return_to_base=False, reserve=0.3).flights
    *_, last_waypoint, touchdown = flight.trajectory
    assert np.hypot(*touchdown[:2]) > 100 and touchdown[2] == 0
    assert touchdown[3] - last_waypoint[3] > 50 / 1.5 + 10 / 0.5
    assert 480 < touchdown[3] <= 490


def test_landing_below_the_pad_is_timed_at_the_final_descent_rate(tmp_path):
    elevation = write_elevation(tmp_path / "dem.tif", lambda x, y: 500 - np.clip(x + y, 0, 100))
    (flight,) = make_plan(elevation=elevation, return_to_base=False).flights
    assert flight.landing_elevation < flight.takeoff_elevation - 60
    assert flight.landing_time - flight.track[-1, 2] > 60 / 0.5 and flight.duration <= 560


@pytest.mark.parametrize(
    ("options", "speed"),
    [({}, 12), ({"autopilot": "px4"}, 12), ({"autopilot": "ardupilot"}, 18)],
)
def test_px4_limits_the_speed(options, speed):
    track = make_plan(speed=18, **options).tracks[0]
    speeds = np.hypot(*np.diff(track[:, :2], axis=0).T) / np.diff(track[:, 2])
    assert 0.75 * speed < speeds.max() <= speed


def test_infinite_acceleration_without_reserve_flies_the_full_range():
    plan = make_plan(acceleration=math.inf, reserve=0, speed=15, planner="best")
    assert 0.995 * 15 * 700 < plan.lengths[0] <= 15 * 700
    assert plan.tracks[0][-1, 2] == pytest.approx(plan.lengths[0] / 15)


@pytest.mark.parametrize("radius", [150, 300])
@pytest.mark.parametrize("acceleration", [None, math.inf])
def test_zone_over_last_known_position_is_flown_around(tmp_path, radius, acceleration):
    zone = shapely.Point(250, 200).buffer(radius)
    no_fly = write_zones(tmp_path / "zones.geojson", [zone])
    plan = make_plan(no_fly=no_fly, planner="best", spread=100, acceleration=acceleration)
    assert plan.pos > 0.4 * math.exp(-(radius**2) / (2 * 100**2))
    assert all(make_line(item.flights[0]).distance(zone) >= 10 for item in plan.rank_plans())


def test_zone_beside_launch_does_not_reduce_clearance_elsewhere(tmp_path):
    near, far = shapely.box(-500, 3, 500, 30), shapely.Point(100, -300).buffer(80)
    plan = make_plan(
        tuple(geo_fixtures.to_degrees([100, -150])),
        no_fly=write_zones(tmp_path / "zones.geojson", [near, far]),
        planner="best",
    )
    for candidate in plan.rank_plans():
        line = make_line(candidate.flights[0])
        assert line.distance(far) >= 10 and line.distance(near) > 1
        assert (line - shapely.Point(0, 0).buffer(50)).distance(near) >= 10


def test_500_triangular_zones_are_planned(tmp_path):
    rng = np.random.default_rng(0)
    centers = (np.stack(np.divmod(np.arange(500), 23), axis=1) - 10.5) * 150
    angles = rng.uniform(0, 7, (500, 1)) + np.arange(3) * 2.1 + rng.normal(0, 0.2, (500, 3))
    zones = shapely.polygons(centers[:, None] + 30 * np.stack([np.cos(angles), np.sin(angles)], -1))
    plan = make_plan(no_fly=write_zones(tmp_path / "zones.geojson", zones))
    assert plan.pos > 0.2
    assert shapely.distance(zones, make_line(plan.flights[0])).min() >= 10


def test_sorties_accumulate_pos_as_one_scored_day(tmp_path):
    plan = make_plan(sorties=3, drones=2, spread=400, rivals=["sector"], swap_time=200)
    assert [(flight.sortie, flight.drone, flight.takeoff_time) for flight in plan.flights] == [
        (sortie, drone, 900 * sortie) for sortie in range(3) for drone in range(2)
    ]
    for candidate in plan.rank_plans():
        expected = [
            score_routes(
                candidate.routes[: 2 * count], LAST_KNOWN, spread=400, sweep_width=60, speed=10
            ).pos
            for count in (1, 2, 3)
        ]
        assert candidate.sortie_pos == pytest.approx(expected, abs=0.01)
    assert (np.diff(plan.sortie_pos) > 0.08).all() and (np.diff(plan.curve, axis=0) >= 0).all()
    assert plan.pos_at(899) == plan.sortie_pos[0] and plan.min_separation >= 10
    plan.write(tmp_path / "next.tif")
    repeated = score_routes(plan.routes, tmp_path / "next.tif", sweep_width=60, speed=10)
    assert repeated.pos < plan.pos / 2


def test_sorties_at_sea_find_what_they_claim_on_held_out_particles(tmp_path):
    prior = geo_fixtures.write_particles(
        tmp_path / "drift.nc", geo_fixtures.simulate_drift(600, seed=0, current=(0.5, 0), width=250)
    )
    plan = make_plan(prior, sorties=2, start=geo_fixtures.START, pod=1, planner="best")
    held_out = geo_fixtures.simulate_drift(3000, seed=1, current=(0.5, 0), width=250)
    is_found, fractions = np.zeros(len(held_out), bool), []
    for track in plan.tracks:
        times = np.arange(track[0, 2], track[-1, 2])
        drone = np.column_stack([np.interp(times, track[:, 2], column) for column in track.T[:2]])
        velocities = (held_out[:, 7] - held_out[:, 6]) / 600
        for time, point in zip(times, drone, strict=True):
            is_found |= np.hypot(*(held_out[:, 6] + time * velocities - point).T) <= 30
        fractions.append(is_found.mean())
    assert fractions[1] > fractions[0] + 0.1
    assert plan.sortie_pos == pytest.approx(fractions, abs=0.05)


def test_sorties_stop_when_nothing_is_left(tmp_path, caplog):
    prior = geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: 1, half=20)
    plan = make_plan(prior, sorties=3, pod=1, sweep_width=200)
    assert plan.sortie_pos == pytest.approx([1]) and "sorties=3 is reduced to 1" in caplog.text


def test_scored_route_takes_as_long_as_the_plan():
    plan = make_plan()
    scored = score_routes(plan.routes, LAST_KNOWN, spread=200, sweep_width=60, speed=10)
    np.testing.assert_allclose(scored.curve, plan.curve, atol=1e-6)
    assert (scored.min_clearance, scored.min_separation, scored.incursions) == (None, None, [])


def test_flown_route_is_checked_against_zones(tmp_path, caplog):
    no_fly = geo_fixtures.write_shapes(
        tmp_path / "zones.geojson",
        (shapely.box(100, -50, 200, 50), {"name": "Range"}),
        (shapely.box(100, 60, 200, 90), {"name": "Mast"}),
    )
    routes = [geo_fixtures.to_degrees([[0, 0], end]) for end in ([0, 400], [400, 0])]
    plan = score_routes(
        routes, LAST_KNOWN, spread=200, sweep_width=60, speed=10, acceleration=math.inf,
        no_fly=no_fly,
    )  # fmt: skip
    assert plan.incursions == [("Range", 1, pytest.approx(10, abs=0.01))]
    assert "route 2 enters the no-fly zone 'Range' at 10 s" in caplog.text


def test_best_gains_15_percent_on_the_island_with_turns_charged():
    function, arguments = resolve_arguments({"effort": 0.2}, "island")
    plan = function(**arguments)
    assert plan.pos > 1.15 * max(rival.pos for rival in plan.rivals.values())
    assert plan.flights[0].duration <= 0.8 * 1800 and len(plan.routes[0]) < 120


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"altitude": 400}, "altitude=400 exceeds max_altitude=120"),
        ({"drones": 3, "altitude": [60, 65, 70]}, "cannot separate the drones"),
        ({"drones": 3, "altitude": 110}, "drones=3 cannot be separated .* max_altitude=132"),
        ({"drones": 12}, "drones=12 cannot be separated"),
        ({"drones": 2, "no_fly": "yard.geojson"}, "cannot be separated on the ground"),
        ({"endurance": 30}, "endurance=30 with reserve=0.2 leaves 24 s"),
        ({"reserve": 20}, "reserve must be"),
        ({"autopilot": "dji"}, "autopilot must be"),
        ({"acceleration": 0}, "acceleration must be"),
        ({"elevation": 250}, 'elevation must be "flat", or a file'),
        ({"elevation": "far.tif"}, "has no value at the launch"),
        ({"elevation": "void.tif"}, "has no value at the launch"),
        ({"sorties": 2, "return_to_base": False}, "sorties=2 needs return_to_base"),
    ],
)
def test_unsafe_options_are_refused_by_name(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    write_zones(tmp_path / "yard.geojson", [shapely.Point(0, 0).buffer(40).exterior.buffer(5)])
    geo_fixtures.write_map(tmp_path / "far.tif", lambda x, y: 5, origin=(47, 9))
    geo_fixtures.write_map(tmp_path / "void.tif", lambda x, y: np.where(x < 50, np.nan, 5))
    with pytest.raises(ValueError, match=cause):
        make_plan(**options)


def test_routes_follow_sea_level_over_a_sea_floor(tmp_path):
    path = write_elevation(tmp_path / "coast.tif", lambda x, y: np.clip(10 - 0.5 * x, -150, 10))
    plan = make_plan(elevation=path)
    flat = make_plan(
        elevation=write_elevation(tmp_path / "sea.tif", lambda x, y: np.clip(10 - 0.5 * x, 0, 10))
    )
    assert plan.pos == pytest.approx(flat.pos, abs=0.01)
    # The launch is 10 m above the sea, and `altitudes` are relative to it.
    assert min(altitudes[1:-1].min() for altitudes in plan.altitudes) >= 49
