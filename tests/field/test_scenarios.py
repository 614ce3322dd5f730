"""Scenarios in `search-plan`: env settings, overrides, relative paths, and no imports."""

import math
import shutil
import sys
from pathlib import Path

import geo_fixtures
import pytest
from typer.testing import CliRunner

import baselines
from baselines import plan_search, score_routes
from baselines.field.cli import app

FLIGHT = {"launch": [55.36, 11.56], "speed": 10, "endurance": 400, "sweep_width": 66, "effort": 0.1}
POSITION = [55.361, 11.562]
LAST_KNOWN = f"prior_map = {POSITION}\nspread = 150"
RUN_DIRECTORY = Path(baselines.__file__).parent / "agents" / "shipped" / "solo" / "seed-0"


@pytest.fixture(autouse=True)
def scenario_directory(tmp_path, monkeypatch):
    """A directory for the scenario's files, which is not the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "search").mkdir()
    return tmp_path / "search"


def run_scenario(text, *arguments, prior=LAST_KNOWN, planner="planner = 'sector'", out="a.gpx"):
    lines = [*(f"{name} = {value}" for name, value in FLIGHT.items()), prior, planner, text]
    Path("search/scenario.toml").write_text("\n".join(lines))
    arguments = [*map(str, arguments), "--scenario", "search/scenario.toml", "--out", out]
    return CliRunner().invoke(app, arguments)


def make_plan(prior=POSITION, **options):
    spread = {"spread": 150} if prior is POSITION else {}
    return plan_search(prior, **FLIGHT | spread | {"planner": "sector"} | options)


def assert_wrote_plan(result, expected_plan):
    assert result.exit_code == 0, result.output
    assert f"POS {expected_plan.pos:.2%}" in result.output
    expected = expected_plan.write("expected.gpx")[0].read_text()
    assert Path("a.gpx").read_text() == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("duration = 300", {"endurance": 300}),
        ("duration = 900\nrecharge = true\nsorties = 2", {"sorties": 2}),
        ("acceleration = inf\nelevation = 'flat'", {"acceleration": math.inf, "elevation": "flat"}),
        ("duration = 900\nrecharge = false", {}),
        ("n_agents = 2", {"drones": 2}),
        ("target_speed = 0\ncurrent = [0.0, 0]\nstay_weight = inf", {}),
        ("n_targets = 3\nprior_strength = 2\n[truth]\nstay_weight = 4", {}),
    ],
)
def test_supported_env_setting_gives_plan_of_equivalent_options(text, options):
    assert_wrote_plan(run_scenario(text), make_plan(**options))


@pytest.mark.parametrize(
    "text",
    [
        "duration = 900",
        "duration = 'long'",
        "recharge = true",
        "target_speed = 0.5",
        "stay_weight = 30",
        "current = [0.4, 0]",
        "drift = [0, 0.1]",
        "sensor = {detection = [0.5, 0.3, 0.1]}",
        "horizon = 20",
        "battery = 20",
        "climb_cost = 2",
        "blocked = 'towers.geojson'",
        "n_agents = 2\ndrones = 3",
    ],
)
def test_unsupported_env_setting_is_rejected_by_name(text):
    result = run_scenario(text)
    assert result.exit_code == 1
    assert text.split()[0] in result.output.split("Allowed")[0]
    assert not Path("a.gpx").exists()


def test_scoring_rejects_target_motion_but_ignores_flight_limits():
    plan = make_plan()
    plan.write("flown.gpx")
    assert "current" in run_scenario("current = [1, 0]", "--flown", "flown.gpx").output
    result = run_scenario("duration = 900\nrecharge = true", "--flown", "flown.gpx")
    assert f"flown: POS {plan.pos:.2%}" in result.output


@pytest.mark.parametrize(
    "prior", [LAST_KNOWN, "prior_map = 'points.csv'\ncrs = 'EPSG:32632'\nspread = 90"]
)
def test_prior_argument_replaces_scenario_prior_and_its_georeference(prior):
    make_plan().write("left.tif")
    assert_wrote_plan(run_scenario("", "left.tif", prior=prior), make_plan("left.tif"))


def test_last_known_option_replaces_scenario_grid_and_its_bounds():
    prior = "prior_map = 'grid.npy'\nbounds = [11.5, 55.3, 11.6, 55.4]"
    result = run_scenario("", "--last-known", "55.361,11.562", "--spread", 150, prior=prior)
    assert_wrote_plan(result, make_plan())


def test_flown_track_path_is_relative_to_scenario(scenario_directory):
    plan = make_plan()
    plan.write(scenario_directory / "flown.gpx")
    make_plan(endurance=200).write("flown.gpx")
    assert f"flown: POS {plan.pos:.2%}" in run_scenario("routes = ['flown.gpx']").output


def test_scenario_start_applies_to_track_without_timestamps(scenario_directory):
    particles = geo_fixtures.simulate_drift(50, seed=0)
    prior = geo_fixtures.write_particles(scenario_directory / "drift.nc", particles)
    make_plan().write("flown.gpx")
    expected = score_routes("flown.gpx", prior, sweep_width=66, speed=10, start=geo_fixtures.START)
    result = run_scenario(
        f"start = '{geo_fixtures.START}'", "--flown", "flown.gpx", prior="prior_map = 'drift.nc'"
    )
    assert f"flown: POS {expected.pos:.2%}" in result.output


@pytest.mark.parametrize("name", ["runs/spiral", "agent", "agent@UncertainSearch-v0"])
def test_run_directory_is_relative_to_scenario(scenario_directory, name):
    shutil.copytree(RUN_DIRECTORY, scenario_directory / name.partition("@")[0])
    result = run_scenario("", planner=f"planner = '{name}'")
    assert f"POS {make_plan(planner=str(RUN_DIRECTORY)).pos:.2%}" in result.output


def test_scenario_does_not_find_run_in_working_directory():
    shutil.copytree(RUN_DIRECTORY, "agent")
    assert "has no planner 'agent'" in run_scenario("rivals = ['agent']").output


@pytest.mark.parametrize("key", ["planner", "rivals"])
@pytest.mark.parametrize(
    "value",
    [
        "'third_party.helper:fly'",
        "['third_party.helper:fly']",
        "[['third_party.helper:fly']]",
        "{uav_0 = 'third_party.helper:fly'}",
        "'third_party.helper:fly@UncertainSearch-v0'",
        "'./third_party.helper:fly@UncertainSearch-v0'",
        "'bayes@third_party.helper:UncertainSearch-v0'",
    ],
)
def test_scenario_never_imports_module(tmp_path, monkeypatch, key, value):
    (tmp_path / "third_party").mkdir()
    (tmp_path / "third_party" / "helper.py").write_text("def fly(observation): return 0")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_scenario("", planner=f"{key} = {value}").exit_code == 1
    assert "third_party" not in sys.modules


def test_two_lambdas_keep_separate_plans():
    policies = [lambda observation, action=action: action for action in (0, 1)]
    plan = make_plan(planner=policies[0], rivals=policies[1:])
    first, second = (make_plan(planner=policy).routes[0].tolist() for policy in policies)
    assert plan.routes[0].tolist() == first != second
    assert plan.rivals["<lambda> (2)"].routes[0].tolist() == second


@pytest.mark.parametrize("name", ["spiral", "best", "random"])
def test_run_directory_named_like_built_in_planner_is_used(name):
    path = Path(shutil.copytree(RUN_DIRECTORY, f"runs/{name}"))
    plan = make_plan(planner=path, rivals=["spiral", "random"])
    assert (plan.planner, set(plan.rivals)) == (f"{name} (2)", {"spiral", "random"})
    assert plan.routes[0].tolist() == make_plan(planner=str(RUN_DIRECTORY)).routes[0].tolist()
    assert plan.rivals["spiral"].pos == make_plan(planner="spiral").pos
