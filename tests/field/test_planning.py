"""The planners: feasibility, quality, determinism and invalid input."""

import dataclasses
import math

import geo_fixtures
import numpy as np
import pytest
import shapely

from baselines import plan_search, score_routes
from baselines.field.planners import best
from baselines.field.planners.patterns import PATTERNS, PatternSize
from baselines.field.planners.runner import run_planners
from baselines.field.planners.surrogate import Surrogate, pack_routes
from baselines.field.polylines import compute_length
from baselines.field.visibility_graph import Airspace
from search_envs.geo.shapes import Zone

FLIGHT = {
    "launch": geo_fixtures.HOME,
    "speed": 10,
    "endurance": 400,
    "sweep_width": 66,
    "effort": 0.1,
    "pod": 1,
    "reserve": 0,
    "acceleration": math.inf,
}
SCORING = {"sweep_width": 66, "speed": 10, "pod": 1, "acceleration": math.inf}
ZONES = [
    shapely.box(60, -400, 130, 300) | shapely.box(60, 250, 350, 300),
    shapely.Point(-250, 150).buffer(90),
    shapely.box(-450, -450, -100, -100) - shapely.box(-400, -400, -150, -150),
    shapely.box(-100, 3, 20, 20),
]


@pytest.fixture
def peak_prior(tmp_path):
    return geo_fixtures.write_map(tmp_path / "hill.tif", geo_fixtures.make_peak(100, 50, 250))


def assert_feasible(plan, zones=(), max_length=4000, return_to_base=True, origin=geo_fixtures.HOME):
    for candidate in plan.rank_plans():
        assert tuple(candidate.routes[0][0]) == origin
        for route in candidate.routes:
            assert not return_to_base or tuple(route[-1]) == tuple(route[0])
            assert geo_fixtures.GEOD.line_length(route[:, 1], route[:, 0]) <= max_length
            line = shapely.LineString(geo_fixtures.to_metres(route, origin))
            assert not any(zone.intersects(line) for zone in zones)


@pytest.mark.parametrize(
    ("drones", "return_to_base", "pod"), [(1, True, 1.0), (3, True, 0.5), (2, False, 1.0)]
)
def test_routes_are_feasible_and_best_beats_patterns(
    tmp_path, peak_prior, drones, return_to_base, pod
):
    no_fly = geo_fixtures.write_shapes(tmp_path / "a.geojson", *((zone, {}) for zone in ZONES))
    options = {"drones": drones, "return_to_base": return_to_base, "pod": pod, "max_waypoints": 40}
    plan = plan_search(peak_prior, no_fly=no_fly, **FLIGHT | options)
    assert_feasible(plan, ZONES, return_to_base=return_to_base)
    assert set(plan.rivals) == set(PATTERNS)
    assert all(len(candidate.routes) == drones for candidate in plan.rank_plans())
    assert all(len(route) <= 37 for candidate in plan.rank_plans() for route in candidate.routes)
    assert plan.pos > 1.02 * max(rival.pos for rival in plan.rivals.values())
    rescored = score_routes(plan.routes, peak_prior, **SCORING | {"pod": pod})
    assert rescored.pos == pytest.approx(plan.pos, abs=1e-12)


def test_fit_route_avoids_random_zones(peak_prior):
    base = plan_search(peak_prior, **FLIGHT, planner="sector", max_waypoints=20).search.flight_model
    rng = np.random.default_rng(0)
    for _ in range(25):
        polygons = [
            shapely.make_valid(shapely.Polygon(rng.normal(rng.normal(0, 400, 2), 120, (6, 2))))
            for _ in range(5)
        ]
        zones = [
            Zone("blob", polygon)
            for polygon in polygons
            if polygon.distance(shapely.Point(0, 0)) > 1
        ]
        corner_cost = rng.choice([0.0, 20.0])
        model = dataclasses.replace(base, airspace=Airspace(zones, 2500, corner_cost=corner_cost))
        for _ in range(8):
            route = model.fit_route(rng.normal(0, 400, (12, 2)), 5000)[0]
            assert len(route) <= 17 and not route[[0, -1]].any()
            assert compute_length(route) < 5000.1 + corner_cost  # merged corners make it jump
            assert model.airspace.is_clear(route)


def test_find_path_returns_shortest_detour():
    airspace = Airspace([Zone("wall", shapely.box(100, -300, 200, 100))], 2000)
    length = compute_length(airspace.find_path(np.zeros(2), np.array([300.0, 0])))
    assert 2 * np.hypot(100, 100) + 100 < length < 2 * np.hypot(115, 115) + 100


def test_patterns_have_standard_geometry():
    def measure_legs(name, stretch=1.0):
        (line,) = PATTERNS[name](PatternSize(10_000, 100, stretch, 1, 500))
        steps = np.diff(line[:, 0] + 1j * line[:, 1])
        return line, np.abs(steps).round(6), np.degrees(np.angle(steps[1:] / steps[:-1])).round(6)

    _, lengths, turns = measure_legs("expanding-square")
    assert (lengths[:5].tolist(), set(turns)) == ([100, 100, 200, 200, 300], {90})
    line, lengths, turns = measure_legs("sector")
    assert (len(set(lengths[:9])), set(turns[:8])) == (1, {0, 120})
    np.testing.assert_allclose(line[[0, 3, 6, 9]], 0, atol=1e-9)
    for name, is_along in (("parallel-track", True), ("creeping-line", False)):
        line, lengths, turns = measure_legs(name, stretch=2)
        assert (set(lengths[1::2]), set(np.abs(turns))) == ({100}, {90})
        assert (lengths[0] > np.ptp(line[:, 1])) == is_along
    for arms in (1, 5):
        spiral = shapely.MultiLineString(
            PATTERNS["spiral"](PatternSize(100_000, 100, 1, arms, 500))
        )
        assert spiral.buffer(50).area == pytest.approx(100 * spiral.length, rel=0.025)


@pytest.mark.parametrize("name", ["parallel-track", "creeping-line"])
def test_lane_patterns_align_with_rotated_strip(tmp_path, name):
    strip = shapely.affinity.rotate(shapely.box(-300, 150, 500, 400), 35)
    prior = geo_fixtures.write_map(
        tmp_path / "a.tif", lambda x, y: shapely.contains_xy(strip, x, y), side=10
    )
    assert plan_search(prior, **FLIGHT | {"endurance": 450, "effort": 1}, planner=name).pos > 0.96


def test_spiral_is_centered_on_peak(tmp_path):
    plan = plan_search(
        geo_fixtures.to_degrees([300, 400]),
        spread=200,
        **FLIGHT | {"endurance": 1000, "effort": 1},
        planner="spiral",
        return_to_base=False,
    )
    assert plan.pos > 0.97 * (1 - np.exp(-9500 * 66 / (2 * np.pi * 200**2)))


def test_best_gains_30_percent_on_two_distant_peaks(tmp_path):
    one, other = geo_fixtures.make_peak(-1200, 300, 130), geo_fixtures.make_peak(1100, -500, 130)
    prior = geo_fixtures.write_map(
        tmp_path / "a.tif", lambda x, y: one(x, y) + other(x, y), half=2000
    )
    for drones, endurance in ((1, 1200), (5, 400)):
        plan = plan_search(prior, **FLIGHT | {"endurance": endurance}, drones=drones)
        assert plan.pos > 1.3 * max(rival.pos for rival in plan.rivals.values())


def test_seed_determines_plan(peak_prior):
    first, repeated, other = (plan_search(peak_prior, **FLIGHT, seed=seed) for seed in (1, 1, 2))
    assert first.routes[0].tolist() == repeated.routes[0].tolist() != other.routes[0].tolist()
    alone = plan_search(peak_prior, **FLIGHT, seed=1, planner="sector")
    assert alone.routes[0].tolist() == first.rivals["sector"].routes[0].tolist()


def test_second_sortie_gains_as_much_as_doubled_endurance(tmp_path, peak_prior):
    flight = FLIGHT | {"return_to_base": False}
    first, long = (
        plan_search(peak_prior, **flight),
        plan_search(peak_prior, **flight | {"endurance": 800}),
    )
    first.write(tmp_path / "next.tif")
    gain = (1 - first.pos) * plan_search(tmp_path / "next.tif", **flight).pos
    assert gain > 0.9 * (long.pos - first.pos)


def test_plans_follow_the_drift(tmp_path):
    seen, unseen = (
        geo_fixtures.simulate_drift(400, seed=0),
        geo_fixtures.simulate_drift(4000, seed=1),
    )
    files = {"seen": seen, "unseen": unseen, "frozen": seen[:, [6] * 13]}
    for name, particles in files.items():
        geo_fixtures.write_particles(tmp_path / f"{name}.nc", particles)
    flight = FLIGHT | {"endurance": 700, "sweep_width": 25, "start": geo_fixtures.START}
    plan = plan_search(tmp_path / "seen.nc", **flight)
    assert_feasible(plan, max_length=7000)
    static_plan = plan_search(tmp_path / "frozen.nc", **flight, planner="spiral")
    best, static_pos, *patterns = (
        score_routes(
            candidate.routes,
            tmp_path / "unseen.nc",
            **SCORING | {"sweep_width": 25},
            start=geo_fixtures.START,
        ).pos
        for candidate in (plan, static_plan, *plan.rivals.values())
    )
    assert best >= max(patterns) - 0.005
    assert max(patterns) > 1.1 * static_pos
    plan.write(tmp_path / "next.tif")
    later = flight | {"start": "2016-02-02T13:20Z", "planner": "sector"}
    assert plan_search(tmp_path / "next.tif", **later).pos > 0


@pytest.mark.parametrize("drones", [1, 2])
def test_policies_run_as_planners(tmp_path, peak_prior, drones):
    no_fly = geo_fixtures.write_shapes(tmp_path / "a.geojson", (ZONES[1], {}))
    rivals = [
        "random",
        "nominal",
        "lawnmower",
        "ppo",
        f"bayes@SearchMission{'Team' * (drones > 1)}-v0",
    ]
    plan = plan_search(
        peak_prior, **FLIGHT, no_fly=no_fly, drones=drones, planner="bayes", rivals=rivals
    )
    assert_feasible(plan, ZONES[1:2])
    assert list(plan.rivals) == rivals
    assert (
        min(plan.pos, *(plan.rivals[name].pos for name in rivals[-2:]))
        > 1.3 * plan.rivals["random"].pos
    )


@pytest.mark.parametrize("origin", [(-41.3, -72.9), (70.0, 25.0), (-16.8, 179.999)])
def test_pos_is_independent_of_origin(tmp_path, peak_prior, origin):
    translated_prior = geo_fixtures.write_map(
        tmp_path / "there.tif", geo_fixtures.make_peak(100, 50, 250), origin=origin
    )
    plan = plan_search(translated_prior, **FLIGHT | {"launch": origin}, planner="creeping-line")
    assert_feasible(plan, origin=origin)
    translated_route = geo_fixtures.to_degrees(geo_fixtures.to_metres(plan.routes[0], origin))
    assert score_routes(translated_route, peak_prior, **SCORING).pos == pytest.approx(
        plan.pos, 1e-3
    )


def test_surrogate_matches_scorer_and_finite_differences(peak_prior):
    plan = plan_search(peak_prior, **FLIGHT | {"pod": 0.7}, planner="sector")
    surrogate = Surrogate(plan.search.scorer, plan.search.flight_model, 8)
    assert surrogate.estimate_pos([plan.tracks[0][:, :2]]) == pytest.approx(plan.pos, rel=0.005)
    points, is_first = pack_routes([np.random.default_rng(0).normal(0, 250, (8, 2))])
    gradient = surrogate.compute_gradient(points, is_first)
    perturbations = np.eye(points.size).reshape(-1, *points.shape) * 0.05
    slopes = [
        (surrogate.estimate_pos([points + v]) - surrogate.estimate_pos([points - v])) / 0.1
        for v in perturbations
    ]
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=0.03 * np.abs(gradient).max())


@pytest.mark.parametrize(
    "options",
    [
        {"endurance": 3},
        {"endurance": 4000},
        {"sweep_width": 2000},
        {"drones": 12, "endurance": 40, "max_altitude": 200},
    ],
)
def test_extreme_options_give_feasible_routes(tmp_path, options):
    prior = geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: 1, half=100)
    plan = plan_search(prior, **FLIGHT | options)
    assert_feasible(plan, max_length=10 * (FLIGHT | options)["endurance"])
    assert plan.pos > (0.08 if options == {"endurance": 3} else 0.9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"launch": geo_fixtures.HOME[::-1]}, "latitude and longitude are swapped"),
        ({"launch": (55.4, 11.56)}, r"out of reach\. It is 3\.9 km"),
        (
            {"launch": tuple(geo_fixtures.to_degrees([90, 0])), "no_fly": "a.geojson"},
            "inside the no-fly zone 'Range'",
        ),
        ({"no_fly": "point.geojson"}, "'Mast' has no area"),
        ({"prior": "a.nc"}, "needs a start time"),
        ({"prior": "a.nc", "start": "2016-02-02T15:00Z"}, "15:00Z is outside the simulation"),
        ({"prior": "a.nc", "start": "2016-02-02T13:55Z"}, "ends 100 s after the simulation"),
        ({"prior": "a.nc", "start": "2016-02-02T13:00"}, "with its zone"),
        ({"pod": 80}, "pod must be"),
        ({"pod": "80%"}, "pod must be a number"),
        ({"spread": 80}, "spread (does nothing|has no effect)"),
        ({"planner": "spirall"}, "Did you mean 'spiral'"),
        ({"planner": "oracle"}, "true state"),
        ({"altitude": [50, 60]}, "altitude must be"),
        ({"sweep_width": 0.5, "endurance": 50_000}, "exceeds the limit"),
    ],
)
def test_invalid_input_error_names_cause(tmp_path, monkeypatch, peak_prior, options, cause):
    monkeypatch.chdir(tmp_path)
    geo_fixtures.write_shapes(tmp_path / "a.geojson", (ZONES[0], {"name": "Range"}))
    geo_fixtures.write_shapes(tmp_path / "point.geojson", (shapely.Point(0, 90), {"name": "Mast"}))
    if "prior" in options:
        geo_fixtures.write_particles(tmp_path / "a.nc", geo_fixtures.simulate_drift(20, seed=0))
    with pytest.raises(ValueError, match=cause):
        plan_search(**{"prior": peak_prior} | FLIGHT | options)


def test_next_sortie_refines_previous_track(tmp_path, monkeypatch):
    """Without annealed tours, only the first sortie's track links the two peaks."""
    one, other = geo_fixtures.make_peak(-900, 300, 100), geo_fixtures.make_peak(800, -500, 100)
    prior = geo_fixtures.write_map(
        tmp_path / "a.tif", lambda x, y: one(x, y) + other(x, y), half=1500
    )
    first = plan_search(prior, **FLIGHT | {"endurance": 1000, "pod": 0.5})
    scorer = first.search.scorer.condition_on_miss(first.tracks, 0)
    search = dataclasses.replace(first.search, scorer=scorer)
    monkeypatch.setattr(best, "_MAX_NODE_COUNT", 0)
    without, with_track = (
        run_planners({"best": "best"}, search, search.flight_model, 0.1, 0, tracks)["best"].pos
        for tracks in ((), first.tracks)
    )
    assert with_track > 1.05 * without
