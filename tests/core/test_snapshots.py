"""`snapshot`, `restore` and `reseed`, on every id and interface."""

import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from env_cases import (
    PETTINGZOO,
    VECTOR,
    get_case,
    get_short_settings,
    make_vec,
    parametrize_all_ids,
    step_sb3,
)
from gymnasium.error import ResetNeeded
from numpy.testing import assert_equal

import search_envs
from search_envs.checker.scripted_env import ScriptedEnv, is_equal, make_scripted_actions
from search_envs.utils.arrays import index_batch

SOLO = "UncertainSearch-v0"


def run_steps(envs, steps):
    return [envs.step(make_scripted_actions(envs.task, step)) for step in steps]


@parametrize_all_ids
def test_restore_resumes_running_and_ended_episodes(env_id):
    scripted = ScriptedEnv(env_id, observation="full", **get_case(env_id, "twelve_steps"))
    scripted.reset(0)
    scripted.continue_episode(4)
    running = pickle.loads(pickle.dumps(scripted.env.snapshot()))
    expected, ended = scripted.continue_episode(), scripted.env.snapshot()
    for _ in range(2):
        scripted.env.restore(running)
        scripted.step_count, scripted.has_ended = 4, False
        assert_equal(scripted.continue_episode(), expected)
    scripted.reset()
    scripted.env.restore(ended)
    if scripted.api == "aec":
        assert all(scripted.env.terminations.values())
    else:
        with pytest.raises(ResetNeeded):
            scripted.step()


@parametrize_all_ids
def test_reseeding_changes_the_rest_of_the_episode(env_id):
    scripted = ScriptedEnv(env_id, observation="full")
    scripted.reset(0)
    saved, futures = scripted.env.snapshot(), []
    for seed in (None, 1, 2, 1):
        scripted.env.restore(saved)
        scripted.step_count, scripted.has_ended = 0, False
        if seed:
            scripted.env.reseed(seed)
        futures.append(scripted.continue_episode(40))
    assert [is_equal(futures[3], future) for future in futures] == [False, True, False, True]


@pytest.mark.parametrize("env_id", VECTOR)
def test_restore_broadcasts_one_world_and_reseed_separates_them(env_id):
    scripted = ScriptedEnv(env_id, observation="full")
    scripted.reset(0)
    scripted.continue_episode(3)
    saved = scripted.env.snapshot()
    envs = make_vec(env_id, 4, observation="full")
    with pytest.raises(ResetNeeded):
        envs.restore(saved, rows=[0])
    envs.restore(saved)
    envs.reseed([7, 8], rows=[2, 3])
    assert_equal(envs.state(), np.tile(scripted.env.state(), (4, 1)))
    scripted.env.reseed(8)
    history = []
    while scripted.step_count < 30 and not scripted.has_ended:
        scripted.step()
        actions = make_scripted_actions(scripted.task, scripted.step_count).repeat(4, axis=0)
        history.append(envs.step(actions)[0])
        if not scripted.has_ended:
            assert_equal(
                index_batch(history[-1], [3]), scripted.task.observe(scripted.task.all_rows)
            )
    rows = [[index_batch(item, index) for item in history] for index in range(4)]
    assert [is_equal(rows[0], index) for index in rows] == [True, True, False, False]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("env_id", VECTOR)
def test_restore_applies_to_whole_batch_or_selected_worlds(env_id, mixed):
    variants = get_case(env_id, "variants")[:2] if mixed else None
    envs = make_vec(env_id, 4, variants=variants, max_episode_steps=7, **get_short_settings(env_id))
    envs.reset(seed=0)
    run_steps(envs, range(3))
    saved, present = envs.snapshot(), envs.observe()
    expected = run_steps(envs, range(20))
    later = envs.observe()
    envs.restore(saved[[1, 0]], rows=[3, 2])
    assert_equal(envs.observe(), np.concatenate([later[:2], present[:2]]))
    envs.restore(saved)
    assert is_equal(run_steps(envs, range(20)), expected)


@parametrize_all_ids
def test_sb3_restores_its_episode_reports(env_id):
    settings = {**get_short_settings(env_id), "variants": get_case(env_id, "variants")}
    env, other = (search_envs.make_sb3(env_id, 4, **settings) for _ in range(2))
    env.reset()
    observations = step_sb3(env, range(4))[-1][0]
    other.restore(env.snapshot())
    assert_equal(other.observe(), observations)
    for item in (env, other):
        item.reseed(5)
    assert_equal(step_sb3(other, range(20)), step_sb3(env, range(20)))


@pytest.mark.parametrize("env_id", PETTINGZOO)
def test_aec_env_restores_mid_cycle(env_id):
    def run_turns(env, count):
        history = []
        for agent in env.agent_iter(count):
            history.append((agent, env.last()))
            ended = any(history[-1][1][2:4])
            env.step(None if ended else env.task.action_limits.astype(int) - 1 - len(history) % 3)
        return history

    env, other = (search_envs.env(env_id, max_cycles=4) for _ in range(2))
    env.reset(seed=0)
    run_turns(env, 5)
    saved = env.snapshot()
    expected = run_turns(env, 99)
    for item in (env, other):
        item.restore(saved)
        assert_equal(run_turns(item, 99), expected)
    batch = search_envs.make_sb3(env_id, 2)
    batch.seed(0)
    batch.reset()
    other.restore(batch.snapshot(rows=0))
    env.reset(seed=0)
    assert_equal(run_turns(other, 99), run_turns(env, 99))


def test_incompatible_snapshot_is_rejected_without_side_effects():
    def make_snapshot(env_id, worlds=1, **settings):
        envs = gym.make_vec(env_id, worlds, **settings)
        envs.reset(seed=0)
        return envs.snapshot()

    envs = gym.make_vec(SOLO, 3, variants=[{}, {"stay_weight": 2}])
    observations, _ = envs.reset(seed=1)
    for saved, rows, message in [
        (make_snapshot("UncertainSearchCentral-v0"), [0], "cannot be restored into"),
        (make_snapshot(SOLO, shape=(40, 40)), [0], "other settings: .*shape"),
        (make_snapshot(SOLO), None, "other settings: stay_weight"),
        (make_snapshot(SOLO, 2), None, "2 worlds does not fit 3 rows"),
        (make_snapshot(SOLO), [3], "rows must be some of the 3 worlds"),
        (make_snapshot(SOLO), [0.5], "rows must be"),
        (make_snapshot(SOLO, 2), [0, 0], "different"),
        (make_snapshot(SOLO).arrays, None, r"what snapshot\(\) returned"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.restore(saved, rows)
        assert_equal(envs.observe(), observations)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda arrays: arrays.pop("level"), "has no array 'level'"),
        (
            lambda arrays: arrays.update(trails=arrays["trails"][:, :64]),
            r"'trails' has shape \(64, 1\) per world; expected \(101, 1\)",
        ),
    ],
)
def test_snapshot_with_other_arrays_is_rejected_without_side_effects(edit, message):
    env = gym.make("SearchMission-v0", horizon=100).unwrapped
    env.reset(seed=0)
    saved = env.snapshot()
    edit(saved.arrays)
    env.reset(seed=1)
    expected = env.snapshot().arrays
    with pytest.raises(ValueError, match=message):
        env.restore(saved)
    assert_equal(env.snapshot().arrays, expected)


def test_targets_from_reset_options_are_restored():
    env, other = (gym.make(SOLO, n_targets=1).unwrapped for _ in range(2))
    env.reset(seed=0, options={"targets": [(1, 1)] * 30})
    other.reset(seed=0)
    other.step(0)
    one_target_snapshot = other.snapshot()
    other.restore(env.snapshot())
    assert_equal([other.step(1), other.state()], [env.step(1), env.state()])
    env.restore(one_target_snapshot)
    assert env.state()[:256].sum() <= 1


@parametrize_all_ids
def test_snapshot_under_wrappers_restores_worlds_and_wrapped_observations(env_id):
    negate = functools.partial(gym.wrappers.vector.TransformObservation, func=np.negative)
    settings = {"wrappers": [negate], **get_short_settings(env_id)}
    env, other = (search_envs.make_sb3(env_id, 3, **settings) for _ in range(2))
    env.reset()
    observations = step_sb3(env, range(2))[-1][0]
    saved = env.snapshot()
    expected = step_sb3(env, range(12))
    for target in (env, other):
        target.restore(saved)
        assert_equal(target.observe(), observations)
        assert_equal(step_sb3(target, range(12)), expected)
