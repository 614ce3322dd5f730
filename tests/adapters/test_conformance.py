"""The libraries' own checkers, and the faults known from other suites, over every id."""

import json
import tracemalloc
import warnings

import gymnasium as gym
import numpy as np
import pytest
from env_cases import (
    GYMNASIUM,
    PARALLEL,
    PETTINGZOO,
    REGISTRATIONS,
    get_case,
    get_short_settings,
    parametrize_all_ids,
    step_sb3,
)
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_equal
from pettingzoo import test as pettingzoo_test
from pettingzoo.utils import parallel_to_aec

import search_envs
from search_envs.checker.checks import check_spaces
from search_envs.checker.scripted_env import (
    EnvFactory,
    ScriptedEnv,
    is_equal,
    make_scripted_actions,
)
from search_envs.config.sensor import Sensor
from search_envs.core.factory import make_task

parametrize_observation_types = pytest.mark.parametrize("observation_type", ["view", "full"])


@parametrize_all_ids
@parametrize_observation_types
def test_every_id_passes_check_task(env_id, observation_type):
    with warnings.catch_warnings(action="error"):
        search_envs.check_task(env_id, observation=observation_type, **get_short_settings(env_id))


@pytest.mark.parametrize(
    ("env_id", "observation_type"),
    [("UncertainSearch-v0", "map"), ("UncertainSearchTeam-v0", "raw")],
)
def test_map_and_raw_observations_pass_check_task(env_id, observation_type):
    """Each id and kind is a compilation of its own, so only two pairs are tested."""
    with warnings.catch_warnings(action="error"):
        search_envs.check_task(env_id, observation=observation_type, **get_short_settings(env_id))


@parametrize_observation_types
@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_gymnasium_checker_passes(env_id, observation_type):
    with warnings.catch_warnings(action="error"):
        check_env(
            gym.make(env_id, observation=observation_type).unwrapped,
            skip_render_check=observation_type == "full",
        )


@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_sb3_checker_passes(env_id):
    from stable_baselines3.common.env_checker import check_env

    with warnings.catch_warnings(action="error"):
        check_env(gym.make(env_id, render_mode="rgb_array"), skip_render_check=False)


@pytest.mark.parametrize("env_id", PETTINGZOO)
def test_pettingzoo_aec_checkers_pass(env_id):
    def make_env(**settings):
        return search_envs.env(env_id, **get_short_settings(env_id), **settings)

    with warnings.catch_warnings(action="error"):
        # It warns about MultiDiscrete, which the rectangle actions use.
        warnings.filterwarnings("ignore", "Action space for each agent probably")
        pettingzoo_test.api_test(search_envs.env(env_id), num_cycles=70)
        pettingzoo_test.seed_test(make_env)
        pettingzoo_test.render_test(make_env)
    pettingzoo_test.api_test(make_env(observation="full"), num_cycles=20)


@pytest.mark.parametrize("env_id", PARALLEL)
def test_pettingzoo_parallel_checkers_pass(env_id):
    with warnings.catch_warnings(action="error"):
        pettingzoo_test.parallel_api_test(search_envs.parallel_env(env_id), num_cycles=70)
        pettingzoo_test.parallel_seed_test(lambda: search_envs.parallel_env(env_id))
        pettingzoo_test.state_test(search_envs.env(env_id), search_envs.parallel_env(env_id))
    pettingzoo_test.max_cycles_test(search_envs)


@parametrize_all_ids
def test_observations_stay_inside_their_space(env_id):
    for settings in [{}, *get_case(env_id, "extreme")]:
        check_spaces(EnvFactory(env_id, {"observation": "full", **settings}))


@parametrize_all_ids
def test_episode_length_equals_max_steps(env_id):
    scripted = ScriptedEnv(env_id, **get_case(env_id, "twelve_steps"))
    with pytest.raises(ResetNeeded, match="has begun"):
        scripted.step()
    *running, last = scripted.run_episode(0)
    assert scripted.has_ended
    assert scripted.step_count == 12 == scripted.task.max_steps
    infos = [r[-1]["uav_0"] if scripted.api == "parallel" else r[-1] for r in (*running, last)]
    assert {"found", "targets", "is_success"} <= set(infos.pop())
    running_names = {"action_mask", "cost", "level"}
    assert all(set(info) <= running_names for info in infos[1:])
    # A team's reset may list the metrics as zeros, which reveal nothing.
    placeholders = [value for name, value in infos[0].items() if name not in running_names]
    assert not (any(placeholders) if scripted.api == "parallel" else placeholders)
    if scripted.api != "aec":
        with pytest.raises(ResetNeeded, match="has ended"):
            scripted.step()


@parametrize_all_ids
def test_frames_change_during_episode(env_id):
    scripted = ScriptedEnv(env_id, render_mode="rgb_array")
    scripted.reset(0)
    first = scripted.env.render()
    scripted.continue_episode(12)
    assert first.shape == scripted.env.render().shape
    assert not np.array_equal(first, scripted.env.render())


def run_aec_episode(env, seed):
    env.reset(seed=seed)
    env.action_space("uav_0").seed(0)
    history = []
    for agent in env.agent_iter():
        history.append((agent, env.last()))
        env.step(None if any(history[-1][1][2:4]) else env.action_space("uav_0").sample())
    return history


@pytest.mark.parametrize("max_cycles", [None, 4])
@pytest.mark.parametrize("env_id", PARALLEL)
def test_aec_env_equals_parallel_to_aec(env_id, max_cycles):
    settings = {**get_short_settings(env_id), "n_targets": 30, "max_cycles": max_cycles}
    converted = parallel_to_aec(search_envs.parallel_env(env_id, **settings))
    assert_equal(
        run_aec_episode(search_envs.env(env_id, **settings), 1), run_aec_episode(converted, 1)
    )


@pytest.mark.parametrize("env_id", PETTINGZOO)
def test_aec_env_rejects_invalid_action_on_submission(env_id):
    env, reference = (search_envs.env(env_id, **get_short_settings(env_id)) for _ in range(2))
    for item in (env, reference):
        item.reset(seed=0)
    for agent in env.agent_iter():
        assert_equal(env.last(), reference.last())
        action = None if env.last()[2] else env.action_space(agent).sample()
        for invalid_action in (
            () if action is None else (action + 99, action - 99, action * 1.0, None)
        ):
            with pytest.raises(ValueError, match="action"):
                env.step(invalid_action)
        env.step(action)
        reference.step(action)
    with pytest.raises(ResetNeeded, match="has ended"):
        env.step(None)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_max_episode_steps_truncates_as_time_limit_does(env_id, mode):
    settings = {"max_episode_steps": 4, **get_short_settings(env_id)}
    native = gym.make_vec(env_id, 4, autoreset_mode=mode, **settings)
    reference = gym.make_vec(env_id, 4, "sync", {"autoreset_mode": mode}, **settings)
    assert_equal(native.reset(seed=[9, 2, 3, 3]), reference.reset(seed=[9, 2, 3, 3]))
    truncations = 0
    for step in range(20):
        actions = make_scripted_actions(native.task, step)
        result = native.step(actions)
        assert_equal(result[:4], reference.step(actions)[:4])
        truncations += result[3].sum()
        if mode is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            with pytest.raises(ResetNeeded):
                native.step(actions)
            assert_equal(*(env.reset(options={"reset_mask": ended}) for env in (native, reference)))
    assert truncations >= 8
    assert_equal(native.reset(seed=[9, None, 3, 3]), reference.reset(seed=[9, None, 3, 3]))


@parametrize_all_ids
def test_max_episode_steps_truncates_in_sb3(env_id):
    env = search_envs.make_sb3(env_id, 2, max_episode_steps=4)
    env.seed(0)
    env.reset()
    results = step_sb3(env, range(8))
    assert [dones.sum() for _, _, dones, _ in results] == [0, 0, 0, env.num_envs] * 2
    assert all(info["TimeLimit.truncated"] for info in results[-1][3])
    assert all(info["episode"]["l"] == 4 for info in results[-1][3])


@parametrize_all_ids
def test_sb3_accepts_options_per_sub_env(env_id):
    env = search_envs.make_sb3(env_id, 3, **get_short_settings(env_id))
    team = env.num_envs // 3
    options = [{}, {}, {}]
    if REGISTRATIONS[env_id].family in ("flight", "allocation"):
        options = [{"targets": [(0, 1)] * 5}, {}, {"targets": [(2, 4)]}]
    seeds = env.seed(1)[::team]
    env.set_options([world_options for world_options in options for _ in range(team)])
    env.reset()
    states = env.state()
    for seed, world_options, state in zip(seeds, options, states, strict=True):
        single = ScriptedEnv(env_id, **get_short_settings(env_id)).env
        single.reset(seed=seed, options=world_options)
        assert_equal(state, single.state())
    with pytest.raises(ValueError, match=f"a list of {env.num_envs}"):
        env.set_options([{}])
    if options[0]:
        env.set_options([{}] * 2 * team + [{"targets": [(9, 9)]}] * team)
        with pytest.raises(ValueError, match="inside the"):
            env.reset()
        assert_equal(env.state(), states)


@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_spec_with_arrays_serializes_to_json(env_id, tmp_path):
    settings = {"shape": np.array([8, 9]), "n_targets": np.int64(2)}
    if REGISTRATIONS[env_id].family != "recovery":
        np.save(tmp_path / "closed.npy", np.eye(8, 9, 7))
        prior = np.arange(72.0).reshape(8, 9)
        settings |= {"prior_map": prior, "truth": {"prior_map": prior[::-1]}}
        settings |= {"no_fly": tmp_path / "closed.npy", "blocked": prior == 40}
    if REGISTRATIONS[env_id].family == "flight":
        settings["sensor"] = Sensor()
    env = gym.make(env_id, **settings)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert is_equal(env.reset(seed=0), rebuilt.reset(seed=0))
    assert_equal(env.unwrapped.state(), rebuilt.unwrapped.state())
    batch = gym.make_vec(env_id, 2, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
    assert json.loads(batch.spec.to_json())["kwargs"]["shape"] == [8, 9]


WIDE_SENSOR = {"footprint": "square", "detection": (0.9,) * 9, "false_alarm": (0.1,) * 9}


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        *(
            (env_id, {"observation": observation_type})
            for env_id in REGISTRATIONS
            for observation_type in ("view", "full")
        ),
        ("UncertainSearch-v0", {"observation": "map", "shape": (3, 5)}),
        ("UncertainSearchTeam-v0", {"observation": "full", "n_agents": 64, "sensor": WIDE_SENSOR}),
    ],
)
def test_bytes_per_world_is_near_the_measured_peak(env_id, settings):
    def measure_peak(worlds):
        tracemalloc.start()
        task = make_task(env_id, worlds, settings)
        task.reset(task.all_rows)
        task.step()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    task = make_task(env_id, 1, settings)
    task.reset(task.all_rows)
    task.step()  # compile before measuring
    declared_bytes = task.bytes_per_world(task.settings)
    count = 2**23 // declared_bytes + 1
    assert 0.6 < declared_bytes / ((measure_peak(2 * count) - measure_peak(count)) / count) < 1.6


@parametrize_observation_types
@pytest.mark.parametrize("env_id", GYMNASIUM)
def test_sb3_env_equals_monitored_single_envs(env_id, observation_type):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    settings = {"observation": observation_type, **get_short_settings(env_id)}
    native = search_envs.make_sb3(env_id, 3, **settings)
    reference = DummyVecEnv([lambda: Monitor(gym.make(env_id, **settings))] * 3)
    reference._seeds = native.seed(4)
    assert_equal(native.reset(), reference.reset())
    native.action_space.seed(0)
    for _ in range(30):
        actions = np.array([native.action_space.sample() for _ in range(3)])
        *result, infos = native.step(actions)
        *expected, expected_infos = reference.step(actions)
        assert_equal(result, expected)
        for index in np.flatnonzero(result[2]):
            episode, expected_episode = (
                infos[index].pop("episode"),
                expected_infos[index].pop("episode"),
            )
            assert episode["l"] == expected_episode["l"]
            assert episode["r"] == pytest.approx(expected_episode["r"], abs=1e-5)
            expected_infos[index].pop("action_mask", None)
            assert_equal(infos[index], expected_infos[index])


@pytest.mark.parametrize("env_id", PARALLEL)
def test_sb3_env_has_sub_env_per_agent(env_id):
    rows = search_envs.make_sb3(env_id, 3, **get_short_settings(env_id))
    teams = search_envs.make_team_vec(env_id, 3, **get_short_settings(env_id))
    team = teams.n_agents
    returns = np.zeros(3 * team)
    rows.seed(8)
    assert_equal(rows.reset(), teams.reset(seed=8)[0].reshape(3 * team, -1))
    for step in range(20):
        actions = make_scripted_actions(teams.task, step)
        views, rewards, dones, infos = rows.step(actions.reshape(-1, *actions.shape[2:]))
        expected, expected_rewards, ended, _, final = teams.step(actions)
        assert_equal((views, rewards), (expected.reshape(3 * team, -1), expected_rewards.ravel()))
        returns += rewards
        assert_equal(dones, ended.repeat(team))
        for index in np.flatnonzero(dones):
            assert_equal(
                infos[index]["terminal_observation"], final["final_obs"][divmod(index, team)]
            )
            assert infos[index]["found"] == final["final_info"]["found"][index // team]
            assert infos[index]["episode"]["r"] == pytest.approx(returns[index])
        returns[dones] = 0
