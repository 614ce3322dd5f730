"""The `search-train` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import SHORT, TINY, TINY_PPO, read_layer

import baselines
from baselines.agents.run_directory import LearningCurve, RunMetadata
from search_envs.core.factory import make_task
from search_envs.core.resolver import resolve_settings
from train.progress import TrainingProgress


def test_run_directory_is_complete_and_self_contained(run_command):
    Path("map.csv").write_text("2,7,3,1\n4,1,0,1\n5,1,1,1\n")
    Path("area.toml").write_text('prior_map = "map.csv"\nhorizon = 20\n')
    result = run_command(f"{SHORT} --scenario area.toml")
    directory = Path("runs/UncertainSearch-v0-ppo")
    assert result.exit_code == 0 and "Planners: random" in result.output
    names = {"agent.json", "weights.npz", "curve.json", "curve.png", "checkpoint.npz"}
    names.add("tensorboard")
    assert {path.name for path in directory.iterdir()} == names
    assert b"rollout/ep_rew_mean" in next((directory / "tensorboard").iterdir()).read_bytes()
    Path("map.csv").unlink()
    run = RunMetadata.read(directory)
    settings = resolve_settings(run.env_id, run.settings)
    assert (run.steps, settings.horizon, settings.shape) == (512, 8, (3, 4))
    assert len(baselines.evaluate(directory, episodes=3, seed=1, **run.settings).returns) == 3


def test_report_and_progress_show_the_return_of_the_team(run_command):
    env_id, directory = "UncertainSearchTeam-v0", Path("a")
    result = run_command(f"{SHORT} --env {env_id} --set shape=6,6 --out a")
    run = RunMetadata.read(directory)
    agent_return = LearningCurve.from_directory(directory).points[-1].mean_return
    assert run.settings["reward"] == "finder" and agent_return > 0
    progress = TrainingProgress([directory])
    progress.get_renderables()
    for text in (result.output, progress.tasks[0].fields["status"]):
        assert f"return {4 * agent_return:.2f}" in text
    expected = baselines.evaluate("random", env_id, 4, seed=1, horizon=8, shape=(6, 6))
    assert f"Planners: random {expected.estimate()}" in result.output


@pytest.mark.parametrize(
    "options",
    [
        f"{TINY} --algo a2c",
        f"{TINY} --algo DQN --hyper learning_starts=64",
        f"{TINY_PPO} --algo RecurrentPPO",
        f"{TINY_PPO} --env ActiveSearchTeam-v0 --algo MAPPO",
        f"{TINY_PPO} --env SearchAllocation-v0 --algo MAPPO",
        f"{TINY_PPO} --env SearchAllocation-v0",
        f"{TINY_PPO} --env ActiveSearchTeam-v0",
        f"{TINY_PPO} --env UncertainSearchCentral-v0 --hyper teacher=nominal"
        " --hyper imitation_steps=128",
    ],
)
def test_other_algorithms_and_envs_train(run_command, no_report, options):
    result = run_command(f"{options} --out a")
    assert result.exit_code == 0, result.output
    run = RunMetadata.read(Path("a"))
    assert run.steps == 512
    assert np.isfinite(baselines.evaluate("a", run.env_id, episodes=2, seed=1).returns).all()


@pytest.mark.parametrize(
    "options", ["", "--algo RecurrentPPO --hyper teacher=nominal --hyper imitation_steps=128"]
)
def test_raw_readings_train_and_are_recorded(run_command, no_report, options):
    result = run_command(f"{SHORT} --set observation=raw {options} --out a")
    assert result.exit_code == 0, result.output
    run = RunMetadata.read(Path("a"))
    space = make_task(run.env_id, 1, {"observation": "raw"}).observation_space
    assert (run.observation, (run.network.features,)) == ("raw", space.shape)
    assert not run.hyperparameters["symmetric"]


def test_a_seed_fixes_the_result_and_nothing_is_overwritten(run_command, no_report):
    run_command(f"{SHORT} --seeds 2 --workers 1")
    run_command(f"{SHORT} --seed 1")
    first, second = "runs/UncertainSearch-v0-ppo", "runs/UncertainSearch-v0-ppo-2"
    assert "exists already" in run_command(f"{SHORT} --out {second}").output
    assert np.array_equal(read_layer(f"{first}/seed-1"), read_layer(second))
    assert not np.array_equal(read_layer(f"{first}/seed-0"), read_layer(second))
    with pytest.raises(ValueError, match=r"Did you mean .*seed-0"):
        RunMetadata.read(Path(first))


def test_hyper_overrides_config_table_which_overrides_top_level(run_command, no_report):
    text = "gamma = 0.5\nent_coef = 0.1\nvf_coef = 1\n[PPO]\nent_coef = 0.2\n[DQN]\ngamma = 0.1\n"
    Path("mine.toml").write_text(text, encoding="utf-8-sig")
    run_command(f"{SHORT} --config mine.toml --hyper vf_coef=0.3 --out a")
    hyperparameters = json.loads(Path("a/agent.json").read_text())["hyperparameters"]
    assert [hyperparameters[name] for name in ("gamma", "ent_coef", "vf_coef")] == [0.5, 0.2, 0.3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--env UncertainSearch", "Did you mean 'UncertainSearch-v0'"),
        ("--algo SAC", "no algorithm 'SAC'"),
        ("--hyper gama=0.9", "Did you mean 'gamma'"),
        ("--hyper gamma=2", "gamma: Input should be less than or equal to 1"),
        ("--algo DQN --hyper clip_range=0.1", "DQN has no hyperparameter"),
        ("--steps 0", "steps must be"),
        ("--algo DQN --steps 5000", "DQN would learn nothing"),
        ("--algo A2C --hyper num_envs=1 --hyper n_steps=1", "two decisions or more"),
        ("--hyper hidden=[8,0]", "hidden[1]: Input should be greater"),
        ("--hyper gamma=nan", "gamma: Input should be a finite number"),
        ("--env UncertainSearchCentral-v0 --algo MAPPO", "Train it on UncertainSearchTeam-v0"),
        ("--set observation=raw --hyper symmetric=true", 'with observation="view"'),
        ("--set horizon=0", "horizon must be"),
        ("--set observation=full", "leave that setting out"),
        ("--hyper n_steps=1000000", "lower num_envs or n_steps"),
        ("--hyper teacher=oracle", "no teacher 'oracle'"),
        ("--hyper teacher= --hyper imitation_steps=5", "does nothing without a teacher"),
        ("--env UncertainSearchCentral-v0 --algo DQN", "Train it on UncertainSearchTeam-v0"),
        ("--env SearchAllocation-v0 --hyper symmetric=true", "for the flying envs"),
        ("--config absent.toml", "absent.toml: No such file"),
        ("--device abacus", "cannot use the device 'abacus'"),
        ("--resume absent", "not a run directory"),
        ("--resume absent --seed 0", "leave out --seed"),
        ("--resume absent --set horizon=8", "leave out --set"),
        ("--eval-episodes 5", "does nothing without eval_interval"),
        ("--eval-interval 0", "eval_interval must be"),
        ("--seeds 0", "seeds must be"),
        ("--set steps=5", "no setting 'steps'"),
        ("--callback absent:Callback", "No module named 'absent'"),
        ("--callback collections:Counter", "callback must be an SB3 BaseCallback"),
        ("--callback stable_baselines3.common.callbacks:EvalCallback", "argument: 'eval_env'"),
    ],
)
def test_invalid_option_is_reported_and_writes_nothing(run_command, options, message):
    result = run_command(options)
    assert result.exit_code == 1 and message in result.output
    assert not any(Path().iterdir())


def test_the_missing_extra_is_named(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "sb3_contrib", None)
    assert 'needs the "train" extra' in run_command("").output


def test_help_skips_heavy_imports_and_ignores_local_train_py(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit('the wrong train')")
    result = subprocess.run(
        [Path(sys.executable).with_name("search-train"), "--help"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "train.cli" in imported and not imported & {"torch", "numba", "matplotlib"}
