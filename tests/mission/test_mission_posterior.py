"""`occupancy` and `imagine` on the missions, against the true targets and the real env."""

import gymnasium as gym
import numpy as np
import pytest
from posterior_cases import get_true_counts, run_bayes

import baselines
import search_envs
from search_envs.mission.landscape import Cover
from search_envs.utils.arrays import index_batch

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
USER_AREA = {"prior_map": np.arange(1.0, 145).reshape(12, 12), "blocked": [(5, 5)]}
BLIND_CAMERA = {"detection": (0, 0, 0), "false_alarm": (0, 0, 0)}


def make_envs(env_id, world_count, **settings):
    make = search_envs.make_team_vec if env_id == TEAM else gym.make_vec
    return make(env_id, world_count, observation="full", **settings)


@pytest.mark.parametrize(("env_id", "world_count", "agents"), [(SOLO, 150, 1), (TEAM, 60, 3)])
def test_occupancy_is_calibrated(env_id, world_count, agents):
    envs = make_envs(env_id, world_count, n_targets=18, wrong_priors=0)
    planner, state, _ = run_bayes(envs, 30, targets=18 / agents, trust=1)
    occupancy = planner.occupancy(state).reshape(world_count, agents, *envs.task.settings.shape)
    true_counts = np.broadcast_to(get_true_counts(envs)[:, np.newaxis], occupancy.shape)
    for low, high in [(0, 0.02), (0.02, 0.1), (0.1, 1.1)]:
        in_bin = (low <= occupancy) & (occupancy < high)
        assert true_counts[in_bin].mean() == pytest.approx(occupancy[in_bin].mean(), rel=0.25)


@pytest.mark.parametrize("target_count", [0.01, 16])
def test_sampled_targets_match_occupancy_and_are_nonempty(target_count):
    planner, state, _ = run_bayes(make_envs(SOLO, 1, shape=(8, 9)), 6, targets=target_count)
    samples = get_true_counts(baselines.imagine(planner, state, 4000))
    expected = planner.occupancy(state)[0]
    assert samples.sum(axis=(1, 2)).min() >= 1
    assert (np.abs(samples.mean(axis=0) - expected) <= 5 * np.sqrt(expected / 4000) + 3e-4).all()


@pytest.mark.parametrize("settings", [{}, USER_AREA], ids=["levels", "user area"])
def test_imagined_worlds_match_real_env_until_horizon(settings):
    """With a blind camera the targets affect no observation, so the two must stay equal."""
    envs = make_envs(SOLO, 2, sensor=BLIND_CAMERA, horizon=30, stay_weight=20, **settings)
    planner, (observation, _) = baselines.make("bayes", envs), envs.reset(seed=4)
    actions = np.random.default_rng(0).integers(7, size=(30, 2))
    for action in actions[:11]:
        planner.predict(observation)
        observation, *_ = envs.step(action)
    worlds = baselines.imagine(planner, planner.predict(observation)[1], 3)
    np.testing.assert_equal(index_batch(worlds.observe(), [2, 5]), observation)
    for action in actions[11:]:
        real, imagined = envs.step(action), worlds.step(action.repeat(3))
        np.testing.assert_equal(index_batch(imagined[0], [2, 5]), real[0])
        np.testing.assert_equal(imagined[2][[2, 5]], real[2])
    assert real[2].all()


def test_imagined_team_has_agents_state_and_targets_on_land():
    planner, state, observation = run_bayes(make_envs(TEAM, 1), 20)
    worlds = baselines.imagine(planner, state, 2)
    imagined = worlds.observe()
    for agent in range(3):
        for name in ("pose", "counts", "charge", "action_mask", "terrain", "visibility", "prior"):
            np.testing.assert_equal(imagined[name][2 * agent, agent], observation[name][0, agent])
    for _ in range(20):
        worlds.step(np.full((6, 3), 4))
    assert not get_true_counts(worlds)[:, observation["cover"][0, 0] == Cover.WATER].any()
