"""Seeds and copies, on every id and interface."""

import copy
import functools
import io

import gymnasium as gym
import joblib
import numpy as np
import pytest
from env_cases import (
    GYMNASIUM,
    VECTOR,
    get_case,
    get_short_settings,
    make_vec,
    parametrize_all_ids,
    step_sb3,
)
from numpy.testing import assert_equal

import search_envs
from baselines.rollout import MAX_EPISODES, episode_seed
from search_envs.checker.scripted_env import ScriptedEnv, is_equal
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.utils.arrays import list_arrays


def count_distinct(states):
    return len({state.tobytes() for state in states})


def get_dense_settings(env_id):
    """So many targets that two episodes are never alike by chance."""
    return {"n_targets": 12} if "Active" in env_id else {}


@parametrize_all_ids
def test_different_seeds_give_distinct_episodes_in_sb3(env_id):
    env, states = search_envs.make_sb3(env_id, 16, **get_dense_settings(env_id)), []
    for seed in range(1, 6):
        seeds = env.seed(seed)
        for _ in range(2):
            env.reset()
            states.extend(env.state())
    assert count_distinct(states) == 160
    single = ScriptedEnv(env_id, **get_dense_settings(env_id))
    for seed, state in [(5, states[-32]), (seeds[-1], states[-17])]:
        single.reset(seed)
        assert_equal(single.env.state(), state)


@pytest.mark.parametrize("env_id", VECTOR)
def test_different_seeds_give_distinct_episodes_in_vector_env(env_id):
    def get_initial_states(size, seed):
        envs = make_vec(env_id, size, **get_dense_settings(env_id))
        envs.reset(seed=seed)
        return envs.state()

    assert (
        count_distinct([state for seed in range(1, 6) for state in get_initial_states(16, seed)])
        == 80
    )
    assert_equal(get_initial_states(3, 1), get_initial_states(16, 1)[:3])
    single = ScriptedEnv(env_id, **get_dense_settings(env_id))
    for seed, state in [
        (4, get_initial_states(3, 4)[0]),
        *zip([4, 5, 6], get_initial_states(3, [4, 5, 6]), strict=True),
    ]:
        single.reset(seed)
        assert_equal(single.env.state(), state)


def test_derived_seeds_exceed_benchmark_seeds():
    task = make_task("UncertainSearch-v0", 500, {})
    for seed in (0, 1, episode_seed(0, 0) - 1, 2**64 - 1):
        seed_worlds(task, seed)
        assert task.streams["seed"][0] == seed
        assert task.streams["seed"][1:].min() > episode_seed(2**32 - 1, MAX_EPISODES - 1)


@parametrize_all_ids
def test_copies_of_unseeded_env_differ(env_id):
    envs = [
        ScriptedEnv(env_id, **get_dense_settings(env_id)).env,
        search_envs.make_sb3(env_id, 2, **get_dense_settings(env_id)),
    ]
    envs += [make_vec(env_id, 2, **get_dense_settings(env_id))] if env_id in VECTOR else []
    for env in envs:
        copies = [env, *(copy.deepcopy(env) for _ in range(3))]
        for item in copies:
            item.reset()
        assert count_distinct(item.state() for item in copies) == 4


@parametrize_all_ids
def test_copy_continues_unseeded_episode(env_id):
    scripted = ScriptedEnv(env_id, **get_short_settings(env_id))
    scripted.reset()
    assert_equal(copy.deepcopy(scripted).continue_episode(), scripted.continue_episode())


@pytest.mark.parametrize("make", [gym.make, lambda env_id: gym.make_vec(env_id, 2)])
@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_np_random_works_as_in_gymnasium(env_id, make):
    def reset_and_get_state(env, **seed):
        env.reset(**seed)
        return env.unwrapped.state()

    env, other = make(env_id), make(env_id)
    assert_equal(reset_and_get_state(env), reset_and_get_state(other, seed=env.np_random_seed))
    assert other.np_random_seed == env.np_random_seed
    env.reset(seed=3)
    assert (env.np_random_seed, env.np_random.random()) == (3, np.random.default_rng(3).random())
    env.np_random, other.np_random = np.random.default_rng(1), np.random.default_rng(1)
    assert env.np_random_seed == -1
    assert_equal(first := reset_and_get_state(env), reset_and_get_state(other))
    env.np_random = np.random.default_rng(2)
    assert not is_equal(reset_and_get_state(env), first)


@parametrize_all_ids
@pytest.mark.parametrize("mmap_mode", [None, "r", "r+"])
def test_env_round_trips_through_joblib(env_id, mmap_mode, tmp_path):
    scripted = ScriptedEnv(env_id, observation="full", **get_short_settings(env_id))
    scripted.run_partial_episode(0)
    joblib.dump(scripted, tmp_path / "env")
    clone = joblib.load(tmp_path / "env", mmap_mode)
    arrays = list_arrays(clone.task.world_arrays())
    assert all(type(array) is np.ndarray and array.flags.writeable for array in arrays)
    assert_equal(
        [clone.continue_episode(), clone.run_episode()],
        [scripted.continue_episode(), scripted.run_episode()],
    )
    assert clone.has_ended


@parametrize_all_ids
def test_wrapped_variant_batch_round_trips_through_joblib(env_id):
    wrappers, variants = [gym.wrappers.vector.NormalizeReward], get_case(env_id, "variants")
    env = search_envs.make_sb3(
        env_id, 4, wrappers=wrappers, variants=variants, **get_short_settings(env_id)
    )
    env.reset()
    step_sb3(env, range(3))
    joblib.dump(env, file := io.BytesIO())
    file.seek(0)
    assert_equal(step_sb3(joblib.load(file), range(20)), step_sb3(env, range(20)))


def test_large_env_runs_in_joblib_worker():
    scripted = ScriptedEnv("UncertainSearch-v0", prior_map=np.ones((400, 400)), horizon=4)
    scripted.reset(0)
    (rollout,) = joblib.Parallel(2)([joblib.delayed(ScriptedEnv.continue_episode)(scripted)])
    assert_equal(rollout, scripted.continue_episode())


def test_copied_beliefs_are_cache_line_aligned():
    task = make_task("UncertainSearch-v0", 3, {})
    copies = [copy.deepcopy(task) for _ in range(8)]
    assert {item.world.counts.ctypes.data % 64 for item in copies} == {0}


def test_batch_loaded_as_read_only_memory_map_continues(tmp_path):
    negate = functools.partial(gym.wrappers.vector.TransformObservation, func=np.negative)
    env = search_envs.make_sb3("UncertainSearch-v0", 2, wrappers=[negate], horizon=3)
    env.reset()
    joblib.dump(env, tmp_path / "env")
    assert_equal(step_sb3(joblib.load(tmp_path / "env", "r"), range(7)), step_sb3(env, range(7)))
