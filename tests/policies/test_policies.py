"""Policies made for an env, and the metrics that compare them."""

import gymnasium as gym
import numpy as np
import pytest

import baselines
import search_envs
from baselines.benchmark.tuning import tune_parameters
from baselines.planner import Parameter, Planner
from search_envs.config.checks import whole

SOLO, TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0"
SMALL = {"shape": (5, 7), "horizon": 12, "n_targets": (1, 4)}


class DelayedRandom(Planner):
    """Flies at random, after hovering for `wait` steps."""

    observation = None
    tunable = {"wait": Parameter(4, whole(0, 12), "steps", (0, 4, 12))}  # noqa: RUF012

    def remember(self, observation):
        return {"steps": np.zeros(len(observation), np.int64)}

    def act(self, observation, memory):
        memory["steps"] += 1
        moves = (memory["key"] % np.uint64(4)).astype(np.int64)
        return np.where(memory["steps"] > self.parameters["wait"], moves, 4)


@pytest.mark.parametrize("name", ["nominal", "oracle"])
def test_team_batch_matches_flattened_batch(name):
    teams = search_envs.make_team_vec(TEAM, 3, n_agents=2, observation="full", **SMALL)
    stacked, flat = baselines.make(name, teams), baselines.make(name, teams)
    observation, _ = teams.reset(seed=1)
    state, flat_state, ended = None, None, np.zeros(3, bool)
    for _ in range(30):
        flat_batch = {key: part.reshape(6, *part.shape[2:]) for key, part in observation.items()}
        actions, state = stacked.predict(observation, state, ended)
        expected, flat_state = flat.predict(flat_batch, flat_state, ended.repeat(2))
        assert actions.tolist() == expected.reshape(3, 2).tolist()
        observation, _, ended, _, _ = teams.step(actions)


def test_planner_instance_is_refused_under_other_settings():
    planner = baselines.make("nominal", gym.make(SOLO, observation="full", **SMALL))
    with pytest.raises(ValueError, match="another stay_weight"):
        baselines.evaluate(planner, SOLO, 2, **SMALL, stay_weight=2)


def test_camera_team_loads_camera_agent():
    def get_architecture(env):
        return baselines.make("ppo", env).network.architecture

    team = search_envs.env("ActiveSearchTeam-v0", sensor="camera")
    assert get_architecture(team) == get_architecture(gym.make("ActiveSearchCamera-v0"))


def test_missing_find_counts_as_one_step_past_horizon():
    result = baselines.evaluate("random", SOLO, 40, 1, **SMALL)
    steps = result.metrics["first_find"]
    assert np.isinf(steps).any()
    assert result.estimate("first_find").mean == np.where(np.isinf(steps), 13, steps).mean()


def test_tuning_minimizes_cost_metric():
    best = tune_parameters(
        f"{__name__}:DelayedRandom", SOLO, SMALL, episodes=400, seed=1, metric="first_find"
    )
    assert best.parameters == {"wait": 0} and best.gain.high < 0


def test_compare_refuses_unrelated_envs():
    first, second = (
        baselines.evaluate("random", env_id, 2) for env_id in (SOLO, "ActiveSearch-v0")
    )
    with pytest.raises(ValueError, match="share no episodes"):
        baselines.compare(first, second)
