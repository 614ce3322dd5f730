"""The team env: its radio, rewards, interfaces and input validation."""

import math

import gymnasium as gym
import numpy as np
import pytest

import search_envs

ACTIONS = np.random.default_rng(0).choice([0, 0, 0, 1, 2, 3, 4], (30, 4))
SMALL = {"shape": (9, 14), "observation": "full"}


def to_action_dict(actions):
    return {f"uav_{index}": action for index, action in enumerate(actions)}


def test_lossless_team_has_central_belief():
    team = search_envs.parallel_env(message_loss=0, **SMALL)
    central = gym.make("UncertainSearchCentral-v0", **SMALL)
    team.reset(seed=1)
    central.reset(seed=1)
    for actions in ACTIONS:
        observations, rewards, *_ = team.step(to_action_dict(actions))
        expected, reward, *_ = central.step(actions)
        assert set(rewards.values()) == {reward}
        for observation in observations.values():
            np.testing.assert_array_equal(observation["counts"], expected["counts"])
        views = np.concatenate([observation["view"] for observation in observations.values()])
        np.testing.assert_array_equal(views, expected["view"])


def test_agent_without_messages_has_solo_belief():
    perfect = {"detection": (1, 1), "false_alarm": (0, 0)}
    targets = [(0, 1), (2, 2), (4, 0), (8, 13)]
    common = {"stay_weight": math.inf, "sensor": perfect, **SMALL}
    team = search_envs.parallel_env(message_loss=1, n_agents=2, **common)
    solo = gym.make("UncertainSearch-v0", **common)
    team.reset(seed=1, options={"agents": [(1, 1, 1), (7, 9, 3)], "targets": targets})
    solo.reset(seed=1, options={"agents": [(1, 1, 1)], "targets": targets})
    for step, action in enumerate([0, 1, 0, 0, 1, 0, 0], 1):
        observation = team.step({"uav_0": action, "uav_1": step % 2})[0]["uav_0"]
        np.testing.assert_array_equal(observation["counts"], solo.step(action)[0]["counts"])
        assert (observation["readings"][1] == -1).all()
        assert (list(observation["team_poses"][1]), observation["team_ages"][1]) == (
            [7, 9, 3],
            step,
        )


@pytest.mark.parametrize(
    ("reward", "expected_rewards"), [("team", [2, 2, 2]), ("finder", [0, 2, 0])]
)
def test_reward_setting_selects_rewarded_agents(reward, expected_rewards):
    teams = search_envs.make_team_vec(n_agents=3, stay_weight=math.inf, reward=reward)
    poses = [(5, 5, 0), (1, 0, 0), (0, 1, 3)]
    teams.reset(options={"agents": poses, "targets": [(0, 0), (0, 0), (9, 9)]})
    _, rewards, _, _, infos = teams.step(np.zeros((1, 3), int))
    assert rewards.tolist() == [expected_rewards]
    assert infos["finds"].tolist() == [[0, 2, 0]]


def test_team_vec_matches_pettingzoo_episodes():
    teams = search_envs.make_team_vec(num_envs=3, horizon=5)
    env = search_envs.parallel_env(horizon=5)
    teams.reset(seed=[10, 11, 12])
    env.reset(seed=12)
    for actions in ACTIONS[:12]:
        views, rewards, done, _, infos = teams.step(np.tile(actions, (3, 1)))
        expected, expected_rewards, terminated, _, final = env.step(to_action_dict(actions))
        assert (list(rewards[2]), done[2]) == (list(expected_rewards.values()), terminated["uav_0"])
        if done[2]:
            np.testing.assert_array_equal(infos["final_obs"][2], list(expected.values()))
            np.testing.assert_array_equal(infos["final_state"][2], env.state())
            assert infos["final_info"]["found"][2] == final["uav_3"]["found"]
            expected, _ = env.reset()
        assert views in teams.observation_space
        np.testing.assert_array_equal(views[2], list(expected.values()))
        np.testing.assert_array_equal(teams.state()[2], env.state())


def test_max_cycles_truncates_episode():
    env = search_envs.parallel_env(max_cycles=2)
    env.reset(seed=0)
    assert not any(env.step(to_action_dict(ACTIONS[0]))[3].values())
    _, _, terminated, truncated, _ = env.step(to_action_dict(ACTIONS[1]))
    assert all(truncated.values())
    assert not any(terminated.values())
    assert env.agents == []


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (to_action_dict([0, 0, 0]), "an action for each"),
        (to_action_dict([0, 0, 0, 0, 0]), "no agent 'uav_4'"),
        (to_action_dict([0, 0, 0, 5]), r"Discrete\(5\), not 5"),
        (to_action_dict([0, 0, 0, 1.0]), "integers"),
        ([0, 0, 0, 0], "a dict"),
    ],
)
def test_invalid_actions_raise(actions, message):
    env = search_envs.parallel_env()
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(actions)


def test_rejected_reset_leaves_seeds_unchanged():
    teams, control = (search_envs.make_team_vec(num_envs=2) for _ in range(2))
    teams.reset(seed=1), control.reset(seed=1)
    for options in ({"nope": 1}, {"targets": [(99, 99)]}):
        with pytest.raises(ValueError, match=next(iter(options))):
            teams.reset(seed=[5, 6], options=options)
    np.testing.assert_array_equal(teams.reset()[0], control.reset()[0])
    assert all(state in teams.single_state_space for state in teams.state())
