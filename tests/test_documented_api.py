"""Uses of the public API that the reference describes, and that no page has an example of."""

import gymnasium as gym
import numpy as np
import pettingzoo
from gymnasium.wrappers.vector import NormalizeReward, RecordEpisodeStatistics

import baselines
import search_envs
from baselines.rollout import Rollout
from search_envs.adapters.wrapper_statistics import (
    freeze_wrapper_statistics,
    get_wrapper_statistics,
    set_wrapper_statistics,
)

SOLO, TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0"


def test_list_of_seeds_gives_every_world_the_episode_of_a_single_env():
    observations, _ = gym.make_vec(SOLO, num_envs=3).reset(seed=[7, 8, 9])
    expected = [gym.make(SOLO).reset(seed=seed)[0] for seed in (7, 8, 9)]
    np.testing.assert_array_equal(observations, expected)


def test_snapshot_of_one_world_is_restored_to_selected_worlds():
    envs = gym.make_vec(SOLO, num_envs=4).unwrapped
    observations, _ = envs.reset(seed=0)
    envs.restore(envs.snapshot(rows=[3]), rows=[0, 1])
    np.testing.assert_array_equal(envs.observe(), observations[[3, 3, 2, 3]])


def test_restored_single_env_repeats_its_step():
    env = gym.make(SOLO).unwrapped
    env.reset(seed=0)
    saved = env.snapshot()
    expected = env.step(1)[0]
    env.restore(saved)
    np.testing.assert_array_equal(env.step(1)[0], expected)


def test_aec_and_parallel_envs_start_the_same_episode():
    aec_env = pettingzoo.make("aec", TEAM)
    aec_env.reset(seed=0)
    observations, _ = search_envs.parallel_env().reset(seed=0)
    np.testing.assert_array_equal(aec_env.observe("uav_1"), observations["uav_1"])


def test_wrapper_statistics_transfer_to_another_env_and_stay_frozen():
    source = search_envs.make_team_vec(
        num_envs=8, wrappers=[RecordEpisodeStatistics, NormalizeReward]
    )
    source.reset(seed=0)
    source.step(source.action_space.sample())
    expected = get_wrapper_statistics(source.wrappers)
    assert expected["NormalizeReward.0.return_rms.count"] > 1

    target = search_envs.make_team_vec(num_envs=2, wrappers=[NormalizeReward])
    set_wrapper_statistics(target.wrappers, expected)
    freeze_wrapper_statistics(target.wrappers)
    target.reset(seed=1)
    target.step(target.action_space.sample())
    np.testing.assert_equal(get_wrapper_statistics(target.wrappers), expected)


def test_rollout_ends_with_the_returns_of_evaluate():
    rollout = Rollout.of("random", TEAM, range(10), seed=1, horizon=8)
    returns_by_step = [rollout.returns() for _ in rollout]
    result = baselines.evaluate("random", TEAM, episodes=10, seed=1, horizon=8)
    np.testing.assert_array_equal(returns_by_step[-1], result.returns)


def test_planner_without_state_detects_every_new_episode():
    env = gym.make(SOLO, observation="full", horizon=12)
    policy = baselines.make("lawnmower", env)
    episodes = []
    for _ in range(2):
        observation, _ = env.reset(seed=0)
        actions, terminated = [], False
        while not terminated:
            actions.append(int(policy.predict(observation)[0]))
            observation, _, terminated, _, _ = env.step(actions[-1])
        episodes.append(actions)
    assert episodes[0] == episodes[1]
