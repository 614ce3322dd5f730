"""A wrapper's running statistics are stored with the run, restored, and frozen in evaluation."""

import dataclasses
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tiny_runs import SHORT

import baselines
from baselines.agents import load_agent
from baselines.agents.run_directory import (
    RunMetadata,
    pop_wrapper_statistics,
    read_arrays,
    write_arrays,
)
from baselines.families.family import make_problem

WRAPPERS = [f"gymnasium.wrappers.vector:Normalize{name}" for name in ("Observation", "Reward")]
WRAPPER_OPTIONS = " ".join(f"--wrapper {name}" for name in WRAPPERS)

pytestmark = pytest.mark.usefixtures("no_report")


def read_statistic(path, suffix):
    (array,) = (array for name, array in read_arrays(Path(path)).items() if name.endswith(suffix))
    return array


def read_versions(directory):
    metadata = json.loads(Path(directory, "agent.json").read_text())
    return metadata["version"], read_arrays(Path(directory, "checkpoint.npz"))["version"]


def test_statistics_continue_after_resume(run_command, run_interrupted):
    run_interrupted(f"{SHORT} {WRAPPER_OPTIONS} --out a", 384)
    assert read_versions("a") == (2, 2)
    names = ("obs_rms.count", "return_rms.count")
    counts = [read_statistic("a/checkpoint.npz", name) for name in names]
    assert counts == [read_statistic("a/weights.npz", name) for name in names]
    result = run_command(f"--resume a {WRAPPER_OPTIONS}")
    assert result.exit_code == 0, result.output
    assert counts[1] == pytest.approx(392, abs=0.01)  # one sample per step
    assert read_statistic("a/weights.npz", names[1]) == pytest.approx(392 + 128, abs=0.01)
    assert read_statistic("a/weights.npz", names[0]) >= counts[0] + 128


def test_evaluation_uses_frozen_statistics(run_command):
    result = run_command(f"{SHORT} {WRAPPER_OPTIONS} --out a")
    assert result.exit_code == 0, result.output
    mean, variance = (read_statistic("a/weights.npz", f"obs_rms.{key}") for key in ("mean", "var"))
    env, expected = gym.make("UncertainSearch-v0"), []
    problem = dataclasses.replace(make_problem(env.unwrapped.task), wrappers=tuple(WRAPPERS))
    agent = load_agent("a", problem)
    for episode in range(12):
        (view, _), rewards, done = env.reset(seed=baselines.episode_seed(1, episode)), [], False
        while not done:
            views = ((view - mean) / np.sqrt(variance + 1e-8)).astype(np.float32)[np.newaxis]
            action = agent.compute_scores(views, agent.remember(views)).argmax()
            view, reward, done, _, _ = env.step(action)
            rewards.append(reward)
        expected.append(sum(rewards))
    assert any(expected)
    for count in (12, 3):
        returns = baselines.evaluate("a", episodes=count, seed=1, wrappers=WRAPPERS).returns
        assert returns.tolist() == expected[:count]


def test_checkpoint_without_statistics_is_written_as_version_1(run_interrupted):
    run_interrupted(f"{SHORT} --out a", 128)
    assert read_versions("a") == (2, 1)
    assert "has_wrapper_statistics" not in Path("a/agent.json").read_text()


def test_version_1_run_under_wrapper_migrates_on_resume(run_command, run_interrupted):
    run_interrupted(f"{SHORT} {WRAPPER_OPTIONS} --out a", 384)
    for path in (Path("a/checkpoint.npz"), Path("a/weights.npz")):
        arrays = read_arrays(path)
        assert pop_wrapper_statistics(arrays)
        write_arrays(path, arrays | ({"version": np.array(1)} if "version" in arrays else {}))
    with pytest.raises(ValueError, match="lacks the wrapper statistics"):
        baselines.evaluate("a", episodes=1, wrappers=WRAPPERS)
    metadata = json.loads(Path("a/agent.json").read_text()) | {"version": 1}
    del metadata["has_wrapper_statistics"]
    Path("a/agent.json").write_text(json.dumps(metadata))

    assert len(baselines.evaluate("a", episodes=1, wrappers=WRAPPERS).returns) == 1
    assert run_command(f"--resume a {WRAPPER_OPTIONS}").exit_code == 0
    assert RunMetadata.read(Path("a")).has_wrapper_statistics
    assert read_statistic("a/weights.npz", "return_rms.count") == pytest.approx(128, abs=0.01)
