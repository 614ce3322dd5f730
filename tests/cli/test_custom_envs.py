"""`search-bench` on a user's own task and wrappers, and on a run that did not finish."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from env_cases import unregister_user_envs
from PIL import Image
from typer.testing import CliRunner

import baselines
from baselines.agents import list_shipped_runs
from baselines.cli import app

MODULE = """
from dataclasses import dataclass
import gymnasium as gym
import numpy as np
import search_envs
from baselines.planner import Parameter, Planner
from search_envs.config.checks import whole
from search_envs.config.settings import Settings, setting
from search_envs.core.numpy_task import NumpyTask

@dataclass(frozen=True, kw_only=True, eq=False)
class DoorSettings(Settings):
    tries: int = setting(4, whole(1, 9), "knocks in an episode")

class Doors(NumpyTask):
    '''Door 2 pays.'''
    observation_space = gym.spaces.Box(0, 9, (1,))
    max_steps = property(lambda self: self.settings.tries)

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.declare_actions(gym.spaces.Discrete(3))

    def begin(self, rows):
        pass

    def advance(self, rows, actions):
        return actions == 2, False

    def observe(self, rows):
        return self.steps[rows, None].astype(np.float32)

class Knock(Planner):
    observation = None
    tunable = {"door": Parameter(0, whole(0, 2), "", (0, 1, 2))}

    def act(self, observation, memory):
        return np.full(len(observation), self.parameters["door"])

class Shifted(gym.vector.VectorActionWrapper):
    def actions(self, actions):
        return (actions + 1) % 3

search_envs.register("Doors-v0", task=Doors, settings=DoorSettings)
"""
ENV = "--env doors:Doors-v0"


def unload_user_code():
    """Remove the user's module and its env, as in a new process."""
    sys.modules.pop("doors", None)
    unregister_user_envs()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("doors.py").write_text(MODULE)
    yield
    unload_user_code()


def run_bench(command, status=0):
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == status, result.output
    return result.output


def test_custom_task_is_listed_watched_timed_and_ranked():
    assert "knocks in an episode" in run_bench(f"list {ENV}")
    assert "Doors-v0" in run_bench("list")
    run_bench(f"watch {ENV}")
    assert Image.open("episode.gif").n_frames == 5
    assert run_bench(f"speed headline sizes planners {ENV} --seconds 0.001").count("Doors-v0") >= 6
    run_bench(f"leaderboard {ENV} --episodes 5 --out a.md --add doors:Knock(door=2)")
    unload_user_code()
    run_bench("leaderboard --env UncertainSearch-v0 --policy lawnmower --episodes 1 --out a.md")
    assert "| doors:Knock(door=2) | 4.00 ± 0.00 |" in Path("a.md").read_text("utf-8")


def test_tune_run_and_the_leaderboard_play_through_a_wrapper():
    problem = f"{ENV} --set tries=3 --policy doors:Knock --episodes 4 --wrapper doors:Shifted"
    run_bench(f"tune {problem}")
    assert "through doors:Shifted" in run_bench(f"run {problem} --tuned tuned.json")
    (result,) = baselines.load_results("results/Doors-v0")
    assert (result.parameters, result.returns.tolist()) == ({"door": 1}, [3] * 4)
    added = "--add doors:Knock(door=1) --wrapper doors:Shifted"
    run_bench(f"leaderboard {ENV} --episodes 4 --out a.md {added}")
    page = Path("a.md").read_text("utf-8")
    assert "(through doors:Shifted) | 4.00 ±" in page and "| random |" in page


def test_a_rerun_imports_only_what_the_user_names():
    run_bench(f"run {ENV} --episodes 9 --wrapper doors:Shifted --out first")
    unload_user_code()
    (first,) = baselines.load_results("first")
    assert "name it with --env" in run_bench("run --rerun first", status=1)
    path = Path("first/results.json")
    path.with_stem("edited").write_text(path.read_text().replace('"Doors-v0"', '"doors:Doors-v0"'))
    assert "name it with --env" in run_bench("run --rerun first/edited.json", status=1)
    assert "name the same with --wrapper" in run_bench(f"run --rerun first {ENV}", status=1)
    assert "doors" not in sys.modules
    run_bench(f"run --rerun first {ENV} --wrapper doors:Shifted --out again")
    assert baselines.load_results("again")[0].returns.tolist() == first.returns.tolist()


def test_an_unfinished_run_is_labelled_everywhere():
    shutil.copytree(list_shipped_runs("SearchAllocation-v0")[0], "mine")
    path = Path("mine/agent.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"steps": 1000}))
    problem = "--env SearchAllocation-v0 --episodes 2"
    table = run_bench(f"run {problem} --policy mine --out out")
    run_bench(f"leaderboard {problem} --policy random --add mine --out a.md")
    written = [Path(name).read_text("utf-8") for name in ("out/results.csv", "a.md")]
    for text in (table, *written, baselines.load_results("out")[0].label):
        assert "mine (unfinished: 1,000 of 700,000 steps)" in text
