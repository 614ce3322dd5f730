"""A preset that a user's task inherits respects that task's reward, view and actions."""

from enum import IntEnum

import numpy as np
import pytest

import search_envs
import train
from baselines.agents.run_directory import LearningCurve, RunMetadata
from search_envs.compiled.compiling import inlined
from search_envs.core.factory import make_task
from search_envs.flight.task import SoloFlight, TeamFlight
from search_envs.mission.task import SoloMission, TeamMission
from search_envs.world import pieces, view

ENV_ID = "Extended-v0"
TINY = {"num_envs": 4, "n_steps": 8, "batch_size": 32}


@inlined
def assign_penalized_reward(world, world_index, rewards):
    pieces.assign_find_rewards(world, world_index, rewards)
    for agent in range(len(rewards)):
        rewards[agent] -= 100


@inlined
def write_longer_view(world, world_index, agent, output):
    view.write_view(world, world_index, agent, output[:-1])
    output[-1] = 1


class PenalizedTeam(TeamFlight):
    rules = TeamFlight.rules._replace(reward=assign_penalized_reward, observation=write_longer_view)
    view_size = view.TEAM_SIZE + 1


pytestmark = pytest.mark.usefixtures("temporary_registry")


def train_task(directory, **hyperparameters):
    options = {"steps": 128, "threads": 1, "horizon": 4, "hyperparameters": TINY | hyperparameters}
    train.train_agent(ENV_ID, output_directory=directory, **options)
    return RunMetadata.read(directory)


@pytest.mark.parametrize("hyperparameters", [{}, {"symmetric": True}])
def test_team_trains_on_its_own_reward_and_longer_view(tmp_path, hyperparameters):
    search_envs.register(ENV_ID, task=PenalizedTeam)
    run = train_task(tmp_path / "run", **hyperparameters)
    assert run.hyperparameters["symmetric"] == bool(hyperparameters)
    assert run.network.features == view.TEAM_SIZE + 1
    assert LearningCurve.from_directory(tmp_path / "run").points[-1].mean_return < -380


@pytest.mark.parametrize("reward", ["team", "finder"])
def test_own_reward_rule_runs_under_each_reward_setting(reward):
    search_envs.register(ENV_ID, task=PenalizedTeam)
    env = search_envs.parallel_env(ENV_ID, reward=reward, shape=(6, 6), n_targets=60)
    env.reset(seed=0)
    all_finds = []
    for _ in range(5):
        rewards = env.step({agent: index % 2 for index, agent in enumerate(env.agents)})[1]
        finds = env.unwrapped.task.world.finds[0].copy()
        expected = finds if reward == "finder" else np.full(4, finds.sum())
        assert list(rewards.values()) == (expected - 100).tolist()
        all_finds.append(finds)
    assert np.ptp(all_finds, axis=1).any()


@pytest.mark.parametrize("parent", [SoloFlight, TeamFlight, SoloMission, TeamMission])
def test_mirror_leaves_appended_values_unchanged(parent):
    search_envs.register(
        ENV_ID, task=type("Longer", (parent,), {"view_size": parent.view_size + 6})
    )
    order, signs, _ = make_task(ENV_ID, 1, {}).get_mirror()
    parent_order, parent_signs, _ = make_task(search_envs.ENVS[ENV_ID].parent, 1, {}).get_mirror()
    values = np.random.default_rng(0).random(parent.view_size + 6)
    expected = np.append(values[parent_order] * parent_signs, values[-6:])
    np.testing.assert_array_equal(values[order] * signs, expected)


def test_added_action_trains_but_has_no_mirror(tmp_path):
    class Longer(SoloFlight):
        action_enum = IntEnum("Action", [*SoloFlight.action_enum.__members__, "WAIT"], start=0)

    search_envs.register(ENV_ID, task=Longer)
    assert train_task(tmp_path / "run").network.outputs == 6
    with pytest.raises(ValueError, match="must override get_mirror"):
        train_task(tmp_path / "other", symmetric=True)


@pytest.mark.parametrize(
    ("parent", "view_size"),
    [
        (SoloFlight, SoloFlight.view_size - 2),
        (TeamFlight, SoloFlight.view_size),
        (SoloMission, SoloMission.view_size - 2),
        (TeamMission, SoloMission.view_size),
        (TeamMission, TeamMission.view_size + 2),
    ],
)
def test_standard_view_rejects_array_of_wrong_length(parent, view_size):
    search_envs.register(ENV_ID, task=type("Resized", (parent,), {"view_size": view_size}))
    with pytest.raises(ValueError, match="view_size \\+ n"):
        search_envs.check_task(ENV_ID)
