"""Gymnasium's vector wrappers, around any batch."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from env_cases import (
    GYMNASIUM,
    PARALLEL,
    get_case,
    get_short_settings,
    make_sb3_actions,
    parametrize_all_ids,
    step_sb3,
)
from gymnasium.vector import VectorActionWrapper, VectorWrapper
from gymnasium.wrappers import vector
from numpy.testing import assert_allclose, assert_equal

import search_envs
from baselines import evaluate
from search_envs.adapters.wrapper_statistics import (
    freeze_wrapper_statistics,
    get_wrapper_statistics,
    set_wrapper_statistics,
)
from search_envs.adapters.wrappers import make_driver
from search_envs.checker.scripted_env import make_scripted_actions
from search_envs.core.factory import make_task

SOLO = "UncertainSearch-v0"
TEAM = "UncertainSearchTeam-v0"
negate_observations = functools.partial(vector.TransformObservation, func=np.negative)
increment_rewards = functools.partial(vector.TransformReward, func=lambda rewards: rewards + 1)


class HalveActions(VectorActionWrapper):
    def actions(self, actions):
        return actions // 2


class TruncateAfterThreeSteps(VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = np.zeros(env.num_envs, int)

    def reset(self, *, seed=None, options=None):
        self.steps[(options or {}).get("reset_mask", ...)] = 0
        return super().reset(seed=seed, options=options)

    def step(self, actions):
        *result, _, infos = super().step(actions)
        self.steps += 1
        return *result, self.steps >= 3, infos


@parametrize_all_ids
def test_observation_action_and_reward_wrappers_take_effect_in_sb3(env_id):
    wrapped = search_envs.make_sb3(
        env_id,
        3,
        wrappers=[negate_observations, HalveActions, increment_rewards],
        **get_short_settings(env_id),
    )
    reference = search_envs.make_sb3(env_id, 3, **get_short_settings(env_id))
    assert wrapped.seed(2) == reference.seed(2)
    assert_equal(wrapped.reset(), -reference.reset())
    assert not wrapped.has_attr("action_masks")
    episode_count = 0
    for step in range(30):
        if step == 5:
            wrapped.set_variants(get_case(env_id, "variants"))
            reference.set_variants(get_case(env_id, "variants"))
        actions = make_sb3_actions(reference, step)
        observations, rewards, dones, infos = wrapped.step(actions)
        expected = reference.step(actions // 2)
        assert_equal((-observations, dones), (expected[0], expected[2]))
        assert_allclose(rewards, expected[1] + 1, atol=1e-6)
        for index in np.flatnonzero(dones):
            episode_count += 1
            last = expected[3][index]
            assert_equal(-infos[index]["terminal_observation"], last["terminal_observation"])
            assert infos[index]["found"] == last["found"]
    assert episode_count >= 9


@parametrize_all_ids
def test_wrapper_can_truncate_episodes(env_id):
    wrapped = search_envs.make_sb3(env_id, 3, wrappers=[TruncateAfterThreeSteps])
    limited = search_envs.make_sb3(env_id, 3, max_episode_steps=3)
    for env in (wrapped, limited):
        env.seed(0)
        env.reset()
    assert_equal(step_sb3(wrapped, range(10)), step_sb3(limited, range(10)))


@parametrize_all_ids
def test_ended_wrapped_world_stays_unchanged_with_zero_reward(env_id):
    task = make_task(env_id, 2, {})
    wrappers = [increment_rewards, TruncateAfterThreeSteps, vector.NormalizeObservation]
    driver = make_driver(task, wrappers)
    driver.reset(task.all_rows, seed=0)
    states = []
    for step in range(5):
        _, rewards, *_ = driver.step(make_scripted_actions(task, step))
        states.append(task.state(task.all_rows))
        assert task.done.all() == (step >= 2)
        assert rewards.any() == (step <= 2)
    assert_equal(states[2], states[4])


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("env_id", PARALLEL)
def test_standard_wrappers_work_on_team_arrays(env_id, mode):
    settings = {
        **get_short_settings(env_id),
        "observation": "full",
        "autoreset_mode": mode,
        "n_targets": 20,
    }
    wrappers = [vector.RecordEpisodeStatistics, vector.NormalizeReward, vector.FlattenObservation]
    teams = search_envs.make_team_vec(env_id, 3, wrappers=wrappers, **settings)
    reference = search_envs.make_team_vec(env_id, 3, **settings)
    teams.reset(seed=0)
    reference.reset(seed=0)
    returns, episode_count = np.zeros((3, teams.n_agents)), 0
    for step in range(25):
        actions = make_scripted_actions(reference.task, step)
        observations, rewards, ended, _, infos = teams.step(actions)
        expected, expected_rewards, *_ = reference.step(actions)
        assert observations in teams.observation_space
        last_agent = {name: part[2, -1] for name, part in expected.items()}
        flat = gym.spaces.flatten(reference.single_observation_space, last_agent)
        assert_equal(observations[2, -1], flat)
        assert_equal(np.sign(rewards), np.sign(expected_rewards))
        returns += expected_rewards
        if ended.any():
            assert_allclose(infos["episode"]["r"][ended], returns[ended])
            returns[ended], episode_count = 0, episode_count + ended.sum()
    assert episode_count >= 6


def test_masks_pass_through_reward_wrappers():
    wrapped = search_envs.make_sb3("SearchAllocation-v0", 2, wrappers=[increment_rewards])
    wrapped.reset()
    wrapped.step(np.array([3, 4]))
    assert_equal(np.argwhere(~wrapped.env_method("action_masks")), [[0, 3], [1, 4]])


def test_wrapper_randomness_follows_seed():
    def add_noise(env):
        return vector.TransformReward(
            env,
            lambda expected_rewards: expected_rewards + env.np_random.random(len(expected_rewards)),
        )

    def get_rewards(seed):
        env = search_envs.make_sb3(SOLO, 2, wrappers=[add_noise])
        env.seed(seed)
        env.reset()
        return env.step(np.zeros(2, int))[1].tolist()

    assert get_rewards(1) == get_rewards(1) != get_rewards(2)


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        ([gym.wrappers.FlattenObservation], "gymnasium.wrappers.vector"),
        ([lambda env: None], "what each of wrappers returns"),
        (vector.NormalizeReward, "a list"),
    ],
)
def test_invalid_wrappers_are_rejected_at_construction(wrappers, message):
    with pytest.raises(ValueError, match=message):
        search_envs.make_sb3(SOLO, 2, wrappers=wrappers)


@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_normalize_reward_in_sb3_equals_same_wrapper_outside(env_id):
    settings = {"variants": get_case(env_id, "variants"), **get_short_settings(env_id)}
    inside = search_envs.make_sb3(env_id, 16, wrappers=[vector.NormalizeReward], **settings)
    outside = vector.NormalizeReward(
        gym.make_vec(env_id, 16, autoreset_mode="SameStep", **settings)
    )
    inside.seed(0)
    assert_equal(inside.reset(), outside.reset(seed=0)[0])
    partial_reset_count = 0
    for step in range(40):
        actions = make_sb3_actions(inside, step)
        _, rewards, dones, _ = inside.step(actions)
        assert_allclose(rewards, outside.step(actions)[1], rtol=1e-6)
        partial_reset_count += 0 < dones.sum() < 16
    assert partial_reset_count


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_record_episode_statistics_sees_time_limit_on_team_arrays(mode):
    wrappers = [vector.RecordEpisodeStatistics]
    teams = search_envs.make_team_vec(
        TEAM, 4, wrappers=wrappers, max_episode_steps=10, autoreset_mode=mode, n_targets=99
    )
    teams.reset(seed=0)
    lengths = []
    for step in range(21):
        *_, truncated, infos = teams.step(make_scripted_actions(teams.task, step))
        if truncated.any():
            lengths += infos["episode"]["l"][infos["_episode"]].tolist()
            if mode == "Disabled":
                teams.reset(options={"reset_mask": truncated})
    assert lengths == [10] * 2 * 4 * teams.n_agents


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_normalize_observation_on_team_arrays_counts_each_observation_once(mode):
    settings = {"autoreset_mode": mode, "variants": [{"horizon": 3}, {"horizon": 5}]}
    teams = search_envs.make_team_vec(TEAM, 4, wrappers=[vector.NormalizeObservation], **settings)
    reference = search_envs.make_team_vec(TEAM, 4, **settings)
    teams.reset(seed=0)
    history = [reference.reset(seed=0)[0]]
    for step in range(13):
        actions = make_scripted_actions(teams.task, step)
        observations = teams.step(actions)[0]
        expected, _, ended, _, infos = reference.step(actions)
        history += [expected, infos["final_obs"][ended]] if "final_obs" in infos else [expected]
    samples = np.concatenate(history).reshape(-1, expected.shape[-1])
    statistics = teams.wrappers[0].obs_rms
    assert statistics.count == pytest.approx(len(samples), abs=1e-3)
    assert_allclose(statistics.mean, samples.mean(axis=0), atol=1e-4)
    assert_allclose(statistics.var, samples.var(axis=0), atol=1e-4)
    assert_allclose(
        observations * np.sqrt(statistics.var + 1e-8) + statistics.mean, expected, atol=1e-4
    )


def test_rejected_reset_leaves_wrapper_state_unchanged():
    wrappers = [increment_rewards, vector.NormalizeReward]
    teams, reference = (search_envs.make_team_vec(TEAM, 2, wrappers=wrappers) for _ in range(2))
    actions = make_scripted_actions(teams.task, 0)
    for env in (teams, reference):
        env.reset(seed=0)
        env.step(actions)
    with pytest.raises(ValueError, match="inside the"):
        teams.reset(options={"targets": [(99, 99)]})
    assert_equal(teams.step(actions), reference.step(actions))


def make_normalized_env(*extra_wrappers):
    wrappers = [*extra_wrappers, vector.NormalizeObservation, vector.NormalizeReward]
    env = search_envs.make_sb3(SOLO, 4, wrappers=wrappers, **get_short_settings(SOLO))
    env.seed(0)
    return env


def test_statistics_round_trip_through_npz_and_freeze(tmp_path):
    trained, loaded = make_normalized_env(), make_normalized_env(vector.RecordEpisodeStatistics)
    trained.reset()
    step_sb3(trained, range(20))
    statistics = get_wrapper_statistics(trained.wrappers)
    assert statistics["NormalizeReward.0.return_rms.count"] == pytest.approx(80, abs=1e-3)
    np.savez(tmp_path / "statistics.npz", **statistics)
    with np.load(tmp_path / "statistics.npz", allow_pickle=False) as stored:
        set_wrapper_statistics(loaded.wrappers, stored)
    trained.seed(0)
    for env in (trained, loaded):
        freeze_wrapper_statistics(env.wrappers)
    assert_equal(loaded.reset(), trained.reset())
    assert_equal(step_sb3(loaded, range(20)), step_sb3(trained, range(20)))
    assert_equal(get_wrapper_statistics(loaded.wrappers), statistics)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("NormalizeReward.1.return_rms.var", 1.0, "no statistic"),
        ("NormalizeObservation.0.obs_rms.mean", np.zeros(3), "of shape"),
        ("NormalizeReward.0.return_rms.var", -1.0, "non-negative"),
        ("NormalizeReward.0.return_rms.mean", np.nan, "finite"),
    ],
)
def test_invalid_statistics_are_rejected_without_side_effects(key, value, message):
    wrappers = make_normalized_env().wrappers
    before = get_wrapper_statistics(wrappers)
    with pytest.raises(ValueError, match=message):
        set_wrapper_statistics(wrappers, {"NormalizeReward.0.return_rms.count": 5.0, key: value})
    assert_equal(get_wrapper_statistics(wrappers), before)


@pytest.mark.parametrize(
    ("env_id", "settings"), [(SOLO, {}), (TEAM, {}), (TEAM, {"reward": "finder"})]
)
def test_evaluation_returns_ignore_reward_wrappers_and_action_repeat(env_id, settings):
    class RepeatAction(VectorWrapper):
        def step(self, actions):
            self.env.step(actions)
            return self.env.step(actions)

    wrappers = [increment_rewards, vector.NormalizeReward, RepeatAction]
    result = evaluate("random", env_id, 20, workers=1, wrappers=wrappers, horizon=9, **settings)
    assert result.returns.any()
    assert_equal(result.returns, result.metrics["found"])
