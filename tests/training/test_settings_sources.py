"""How `search-train` combines presets, scenarios, variants, curricula and hyperparameters."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tiny_runs import SHORT, TINY_PPO, read_layer

from baselines.agents.run_directory import RunMetadata, Stage
from train.run_setup import make_run_metadata
from train.user_code import UserCode

WEST = np.array([[9, 3, 1, 1], [7, 2, 1, 1], [8, 4, 1, 1]])
EAST = WEST[:, ::-1]


def write_scenario(path, prior_map, extra=""):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path.with_suffix(".csv"), prior_map, "%d", ",")
    path.write_text(f'prior_map = "{path.stem}.csv"\n{extra}')


def assert_same_map(settings, expected):
    prior_map = np.array(settings["prior_map"])
    np.testing.assert_allclose(prior_map / prior_map.sum(), expected / expected.sum(), rtol=1e-6)


def test_variant_scenario_replaces_common_scenario(run_command, no_report):
    write_scenario("west.toml", WEST, "stay_weight = 3")
    write_scenario("east.toml", EAST)
    variants = "--variant scenario=east.toml --variant report_chance=0.5"
    result = run_command(f"{SHORT} --scenario west.toml {variants} --out a")
    assert result.exit_code == 0, result.output
    east, west = RunMetadata.read(Path("a")).all_variants
    assert_same_map(east, EAST)
    assert_same_map(west, WEST)
    assert (east["stay_weight"], west["stay_weight"]) == (10, 3)
    assert east["horizon"] == west["horizon"] == 8


@pytest.mark.parametrize("name", ["east.toml", "east.cfg"])
def test_curriculum_paths_are_relative_to_its_file(run_command, no_report, name):
    write_scenario("west.toml", WEST)
    write_scenario(name, WEST)  # must not be read
    write_scenario(f"plan/{name}", EAST)
    variants = f'[{{ scenario = "{name}" }}, {{ prior_map = "east.csv" }}, {{}}]'
    Path("plan/stages.toml").write_text(f"[[stage]]\nvariants = {variants}")
    result = run_command(f"{SHORT} --scenario west.toml --curriculum plan/stages.toml --out a")
    assert result.exit_code == 0, result.output
    stored = RunMetadata.read(Path("a")).all_variants
    for variant, expected in zip(stored, [EAST, EAST, WEST], strict=True):
        assert_same_map(variant, expected)


def test_scenario_overrides_preset_also_in_variant(tmp_path):
    (tmp_path / "team.toml").write_text('reward = "team"')
    scenario, env = {"scenario": tmp_path / "team.toml"}, UserCode("UncertainSearchTeam-v0")
    assert make_run_metadata(env).settings["reward"] == "finder"
    assert make_run_metadata(env, settings=scenario).settings["reward"] == "team"
    run = make_run_metadata(env, curriculum=(Stage(variants=(scenario,)),))
    assert [variant["reward"] for variant in run.all_variants] == ["team"]


def test_variant_accepts_scenario_in_real_units():
    pytest.importorskip("rasterio")
    run = make_run_metadata(
        UserCode("SearchMission-v0"),
        curriculum=(Stage(variants=({"scenario": "island"},)),),
        hyperparameter_overrides={"num_envs": 2},
    )
    expected = gym.make("SearchMission-v0", scenario="island").unwrapped.task.settings
    assert run.all_variants == [expected.to_json()]


def test_single_width_means_one_hidden_layer(run_command, no_report):
    Path("config.toml").write_text("critic_hidden = 7")
    options = TINY_PPO.replace("hidden=[8]", "hidden=32")
    result = run_command(f"{options} --config config.toml --out a")
    assert result.exit_code == 0, result.output
    assert read_layer("a", "layers.1.weight").shape == (5, 32)
    assert RunMetadata.read(Path("a")).hyperparameters["critic_hidden"] == [7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('teacher = "helper:fly"', "no teacher 'helper:fly'"),
        ('teacher = "runs/other"', "no teacher 'runs/other'"),
        ('[settings]\nprior_map = "map.csv"', "no hyperparameter 'settings'"),
    ],
)
def test_config_file_cannot_name_code_or_paths(run_command, text, message):
    Path("helper.py").write_text("open('imported', 'w')")
    Path("config.toml").write_text(text)
    result = run_command("--config config.toml")
    assert result.exit_code == 1 and message in result.output
    assert not Path("imported").exists()
