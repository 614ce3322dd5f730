"""Precedence of defaults, scenarios, overrides and variants, and what a data file may not do."""

from pathlib import Path

import numpy as np
import pytest

from search_envs.config.scenario import read_scenario
from search_envs.core.built_in_ids import BUILT_IN_ENVS
from search_envs.core.resolver import (
    merge_settings,
    parse_stored_settings,
    resolve_settings,
    resolve_variants,
)

SOLO = "UncertainSearch-v0"


@pytest.fixture
def write_scenario(tmp_path):
    def write_file(name, text):
        path = tmp_path / "scenarios" / f"{name}.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return str(path)

    return write_file


def test_precedence_is_defaults_then_scenario_then_layers(write_scenario):
    scenario = write_scenario("a", "horizon = 20\nstay_weight = 2\nhalf_life = 7")
    defaults = {"horizon": 10, "stay_weight": 1, "half_life": 6, "n_targets": 3}
    layers = [{"stay_weight": 3, "half_life": 8}, {"scenario": scenario, "half_life": 9}]
    settings = resolve_settings(SOLO, *layers, defaults=defaults)
    actual = (settings.n_targets, settings.horizon, settings.stay_weight, settings.half_life)
    assert actual == ((3, 3), 20, 3, 9)


def test_variant_scenario_replaces_common_scenario(write_scenario):
    west = write_scenario("west", "prior_map = [[1, 0]]\nhorizon = 5")
    east = write_scenario("east", "prior_map = [[0, 1]]")
    variants = resolve_variants(SOLO, {"scenario": west}, [{}, {"scenario": east}])
    assert [variant.prior_map.argmax() for variant in variants] == [0, 1]
    assert [variant.horizon for variant in variants] == [5, resolve_settings(SOLO).horizon]


def test_variant_in_real_units_equals_single_settings():
    (variant,) = resolve_variants("SearchMission-v0", {}, [{"scenario": "island"}])
    single = resolve_settings("SearchMission-v0", {"scenario": "island"})
    assert variant.to_json() == single.to_json()


def test_override_in_steps_replaces_scenario_value_in_seconds():
    assert resolve_settings(SOLO, {"scenario": "island", "horizon": 7}).horizon == 7
    with pytest.raises(ValueError, match="endurance sets horizon"):
        resolve_settings(SOLO, {"scenario": "island", "horizon": 7, "endurance": 600})


def test_env_ignores_plan_options_only_in_scenarios(write_scenario):
    text = (
        'horizon = 9\naltitude = 80\nmax_waypoints = 50\nstart = "2026-01-01"\nplanner = "spiral"'
    )
    scenario = write_scenario("a", text)
    assert merge_settings(SOLO, {"scenario": scenario}) == {"horizon": 9}
    assert merge_settings(None, {"scenario": scenario})["altitude"] == 80
    with pytest.raises(ValueError, match="no setting 'altitude'"):
        resolve_settings(SOLO, {"altitude": 80})


def test_new_prior_replaces_last_known_position(write_scenario):
    scenario = write_scenario("a", "prior_map = [47.0, 9.0]\nspread = 300\nspeed = 12")
    merged = merge_settings(None, {"scenario": scenario, "prior": "left.tif"})
    assert merged == {"prior": "left.tif", "speed": 12}
    assert merge_settings(None, {"scenario": scenario, "prior": (48.0, 9.0)})["spread"] == 300


def test_georeferenced_prior_replaces_crs_and_bounds(write_scenario):
    scenario = write_scenario("a", 'prior_map = "a.csv"\ncrs = "EPSG:32632"\nbounds = [0, 0, 9, 9]')
    assert merge_settings(None, {"scenario": scenario, "prior": "b.tif"}) == {"prior": "b.tif"}
    assert {"crs", "bounds"} < merge_settings(None, {"scenario": scenario, "prior": "b.csv"}).keys()


def test_bare_planner_name_is_a_path_only_beside_a_run_directory(write_scenario):
    path = Path(write_scenario("a", 'rivals = ["best", "mine@SearchMission-v0"]'))
    for name in ("best", "mine"):
        path.with_name(name).mkdir()
    (path.with_name("mine") / "agent.json").touch()
    assert read_scenario(path)["rivals"] == ["best", path.with_name("mine@SearchMission-v0")]


def test_paths_are_relative_to_the_file(write_scenario):
    text = """
    routes = ["log.gpx"]
    rivals = ["runs/a", "spiral"]
    [[stage]]
    variants = [{scenario = "east.toml"}, {scenario = "town"}]
    """
    path = Path(write_scenario("a", text))
    values = read_scenario(path)
    assert values["routes"] == [str(path.with_name("log.gpx"))]
    assert values["rivals"] == [path.parent / "runs/a", "spiral"]
    scenarios = [variant["scenario"] for variant in values["stage"][0]["variants"]]
    assert scenarios == [str(path.with_name("east.toml")), "town"]


@pytest.mark.parametrize("line", ['rivals = ["theirs.helper:fly"]', 'planner = "helper:fly"'])
def test_scenario_cannot_name_code(write_scenario, line):
    with pytest.raises(ValueError, match="cannot name Python code"):
        read_scenario(write_scenario("a", line))


@pytest.mark.parametrize(
    "make_values",
    [
        lambda path: {"prior_map": path},
        lambda path: {"drift": [path, path]},
        lambda path: {"truth": {"prior_map": path}},
        lambda path: {"no_fly": path},
    ],
)
def test_stored_settings_reject_paths(tmp_path, make_values):
    path = tmp_path / "map.npy"
    np.save(path, np.eye(3) / 4 if "no_fly" not in make_values("") else np.eye(3))
    values = make_values(str(path))
    with pytest.raises(ValueError, match="cannot hold paths"):
        parse_stored_settings(SOLO, values)
    assert resolve_settings(SOLO, values).shape == (3, 3)


def test_stored_settings_reject_scenarios():
    with pytest.raises(ValueError, match="no setting 'scenario'"):
        parse_stored_settings(SOLO, {"scenario": "town"})


@pytest.mark.parametrize("env_id", [env.id for env in BUILT_IN_ENVS])
def test_stored_settings_round_trip(env_id):
    values = resolve_settings(env_id).to_json()
    assert parse_stored_settings(env_id, values).to_json() == values
