"""Replacing pieces of the flying step."""

import os
import runpy
import subprocess
import sys
from enum import IntEnum
from operator import attrgetter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import search_envs
from baselines import evaluate
from search_envs.compiled.compiling import inlined
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.core.snapshots import restore_snapshot, take_snapshot
from search_envs.flight.kernels import AXIS_NAMES
from search_envs.flight.task import SoloFlight, TeamFlight
from search_envs.world.actions import Action
from search_envs.world.pieces import fly_vehicles

EXAMPLE = Path(__file__).parents[2] / "examples" / "fleeing_targets.py"

pytestmark = pytest.mark.usefixtures("temporary_registry")


def test_fleeing_targets_example_moves_targets_away(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    default_score, fleeing_score = (
        float(line.split()[1]) for line in capsys.readouterr().out.splitlines()
    )
    assert fleeing_score < default_score

    task = make_task("FleeingTargets-v0", 2000, {"stay_weight": "inf"})
    seed_worlds(task, 0)
    task.reset(task.all_rows, {"agents": [(5, 5, 0)], "targets": [(5, 7), (9, 5)]})
    task.actions[:] = Action.HOVER
    task.step()
    targets = task.state(task.all_rows)[:, :256].reshape(-1, 16, 16).sum(axis=0)
    assert targets[9, 5] == targets[5, 7] + targets[5, 8] == 2000
    assert stats.binomtest(int(targets[5, 8]), 2000, 0.5).pvalue > 1e-3


Signal = IntEnum("Signal", [*Action.__members__, "FLARE"], start=0)


@inlined
def fly_or_flare(world, world_index, actions):
    fly_vehicles(world, world_index, actions)
    world.extras[0][world_index] += actions[0] == Signal.FLARE


@inlined
def assign_flare_reward(world, world_index, rewards):
    rewards[0] = world.extras[0][world_index]


class Flares(SoloFlight):
    action_enum = Signal
    rules = SoloFlight.rules._replace(flight=fly_or_flare, reward=assign_flare_reward)

    def make_extras(self):
        return (np.zeros(self.num_worlds),)


def test_added_action_hovers_and_extras_are_restored_from_snapshot():
    search_envs.register("Flares-v0", task=Flares)
    env = gym.make("Flares-v0", observation="full")
    before, _ = env.reset(seed=0)
    saved = env.unwrapped.snapshot()
    for _ in range(2):
        steps = [env.step(Signal.FLARE.value) for _ in range(3)]
        assert [step[1] for step in steps] == [1, 2, 3]
        assert all((step[0]["pose"] == before["pose"]).all() for step in steps)
        env.unwrapped.restore(saved)


@inlined
def assign_accumulated_reward(world, world_index, rewards):
    increment, (totals,), _ = world.extras
    totals[world_index] += increment
    for agent in range(len(rewards)):
        rewards[agent] = totals[world_index]


@inlined
def skip_observation(world, world_index, agent, view):
    """The standard views take most of the compilation time, and do not affect the rewards."""


def make_task_with_extras(env_id):
    """Return 2 worlds whose extras are a number, a nested per-world array and a table of 2."""
    standard = make_task(env_id, 1, {})

    class Accumulating(type(standard)):
        rules = standard.rules._replace(
            reward=assign_accumulated_reward, observation=skip_observation
        )

        def make_extras(self):
            return 0.5, (np.zeros(self.num_worlds),), np.arange(2)

    return Accumulating(env_id, standard.settings, 2)


FLYING_IDS = [
    env_id
    for env_id, registration in search_envs.ENVS.items()
    if registration.family in ("flight", "mission", "memory", "relay")
]


@pytest.mark.parametrize("env_id", FLYING_IDS)
def test_snapshots_add_exactly_the_per_world_extras(env_id):
    task = make_task_with_extras(env_id)
    arrays, standard_arrays = task.world_arrays(), make_task(env_id, 2, {}).world_arrays()
    (extra_name,) = arrays.keys() - standard_arrays.keys()
    assert arrays[extra_name] is task.world.extras[1][0]
    assert standard_arrays.keys() < arrays.keys()


@pytest.mark.parametrize(
    "env_id",
    [
        "SearchMission-v0",
        "SearchMissionTeam-v0",
        "UncertainSearchMemory-v0",
        "UncertainSearchRelay-v0",
    ],
)
def test_extras_reach_step_functions_and_are_restored(env_id):
    task = make_task_with_extras(env_id)
    seed_worlds(task, 0)
    task.reset(task.all_rows)
    task.actions[:] = Action.HOVER
    task.step()
    saved = take_snapshot(task, task.all_rows)
    for _ in range(2):
        for expected_reward in (1.0, 1.5):
            task.step()
            assert (task.rewards == expected_reward).all()
        restore_snapshot(task, saved, task.all_rows)


@pytest.mark.parametrize("env_id", FLYING_IDS)
def test_every_axis_path_names_a_field_of_that_rank(env_id):
    batch = make_task(env_id, 1, {})._make_batch()
    for path, axis_names in AXIS_NAMES.items():
        assert len(axis_names.split()) == max(np.ndim(attrgetter(path)(batch)), 1), path


STEP_COST = 1.0


@inlined
def assign_step_cost(world, world_index, rewards):
    for agent in range(len(rewards)):
        rewards[agent] = -STEP_COST


class CostlyTeam(TeamFlight):
    rules = TeamFlight.rules._replace(reward=assign_step_cost)


def test_evaluate_sums_task_rewards_with_current_value_of_global(monkeypatch):
    for cost in (1.0, 3.0):
        monkeypatch.setitem(globals(), "STEP_COST", cost)
        search_envs.register("Mine-v0", task=CostlyTeam)
        result = evaluate("random", "Mine-v0", 4, workers=1, horizon=5, n_targets=40)
        assert result.metrics["found"].any()
        assert result.returns.tolist() == [-5 * cost] * 4


MAIN_SCRIPT = """
import baselines, search_envs
from search_envs.compiled.compiling import inlined
from search_envs.flight.task import SoloFlight

@inlined
def assign_step_cost(world, world_index, rewards):
    rewards[0] = -2.0

class CostlyFlight(SoloFlight):
    rules = SoloFlight.rules._replace(reward=assign_step_cost)

search_envs.register("Costly-v0", task=CostlyFlight)
result = baselines.evaluate(lambda view: 0, "Costly-v0", 20, workers=2, horizon=3, n_targets=99)
assert result.returns.tolist() == [-6.0] * 20, result.returns
"""


def test_step_function_defined_in_main_compiles_in_workers(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", MAIN_SCRIPT], check=True, env=environment)
