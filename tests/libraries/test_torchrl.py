"""`make_torchrl` against TorchRL's checker and against the other interfaces."""

import copy

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import torch
from env_cases import (
    PARALLEL,
    PETTINGZOO,
    VECTOR,
    get_case,
    get_short_settings,
    make_vec,
    parametrize_all_ids,
)
from gymnasium.error import ResetNeeded
from gymnasium.wrappers.vector import TransformReward
from tensordict import assert_close
from torchrl import collectors
from torchrl.envs import ActionMask, PettingZooWrapper, StepCounter, check_env_specs

from search_envs import make_sb3, make_torchrl

TEAM = "UncertainSearchTeam-v0"
equal = np.testing.assert_equal


def to_numpy(value):
    return value.numpy() if torch.is_tensor(value) else {n: to_numpy(v) for n, v in value.items()}


def get_agent_data(data):
    return data.get("agents", data)


def make_seeded_env(env_id, num_envs=5, **settings):
    torch.manual_seed(0)
    env = make_torchrl(env_id, num_envs, **settings)
    env.set_seed(3)
    return env


@parametrize_all_ids
@pytest.mark.parametrize("observation", ["view", "full"])
def test_torchrl_checker_passes_and_outputs_match_specs(env_id, observation):
    env = make_seeded_env(
        env_id, 3, observation=observation, return_state=True, **get_short_settings(env_id)
    )
    check_env_specs(env, break_when_any_done="both")
    for checkpoint in env.rollout(12, break_when_any_done=False)["next"].unbind(1):
        for key, spec in env.observation_spec.items(True, True):
            assert spec.is_in(checkpoint[key]), key


@pytest.mark.parametrize("env_id", VECTOR)
@pytest.mark.parametrize("limit", [None, 4])
def test_torchrl_env_equals_vector_env(env_id, limit):
    settings = get_short_settings(env_id) | {
        "variants": get_case(env_id, "variants"),
        "max_episode_steps": limit,
    }
    rollout = make_seeded_env(env_id, return_state=True, **settings).rollout(
        25, break_when_any_done=False
    )
    envs = make_vec(env_id, 5, autoreset_mode="Disabled", **settings).unwrapped
    observations, _ = envs.reset(seed=3)
    for step in rollout.unbind(1):
        after = step["next"]
        equal(to_numpy(get_agent_data(step)["observation"]), observations)
        equal(to_numpy(step["state"]), envs.state())
        if envs.task.has_masks:
            equal(to_numpy(get_agent_data(step)["action_mask"]), envs.action_masks())
        observations, rewards, terminated, truncated, infos = envs.step(
            to_numpy(get_agent_data(step)["action"])
        )
        equal(to_numpy(get_agent_data(after)["observation"]), observations)
        equal(to_numpy(get_agent_data(after)["reward"])[..., 0], rewards.astype(np.float32))
        equal(to_numpy(after["terminated"])[:, 0], terminated)
        equal(to_numpy(after["truncated"])[:, 0], truncated)
        equal(to_numpy(after["done"])[:, 0], ended := terminated | truncated)
        for name, column in to_numpy(after["metrics"]).items():
            equal(column[:, 0], np.where(ended, infos.get(name, 0), 0).astype(column.dtype))
        if env_id in PARALLEL:
            equal(to_numpy(after["agents", "info", "finds"])[..., 0], infos["finds"])
        if ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    assert rollout["next", "done"].any(dim=1).all()


def test_turn_based_team_equals_sb3_env():
    pytest.importorskip("stable_baselines3")
    env_id = "ActiveSearchTeam-v0"
    rollout = make_seeded_env(env_id, **get_short_settings(env_id)).rollout(
        20, break_when_any_done=False
    )
    venv = make_sb3(env_id, 5, **get_short_settings(env_id))
    venv.seed(3)
    observations = venv.reset()
    for step in rollout.unbind(1):
        equal(to_numpy(step["observation"]), observations)
        equal(to_numpy(step["turn"]), venv.task.turn)
        observations, rewards, dones, _ = venv.step(to_numpy(step["action"]))
        equal(to_numpy(step["next", "reward"])[:, 0], rewards)
        equal(to_numpy(step["next", "done"])[:, 0], dones)
    assert len(rollout["turn"].unique()) > 1


def test_collector_equals_single_env():
    env_id = "UncertainSearch-v0"
    collector = collectors.Collector(
        make_seeded_env(env_id, **get_short_settings(env_id)), frames_per_batch=150
    )
    first = next(iter(collector))[0]
    env = gym.make(env_id, **get_short_settings(env_id))
    observation, _ = env.reset(seed=3)
    for step in first.unbind(0):
        equal(to_numpy(step["observation"]), observation)
        observation, reward, ended, *_ = env.step(step["action"].item())
        assert (reward, ended) == (step["next", "reward"].item(), step["next", "done"].item())
        if ended:
            observation, _ = env.reset()


def test_mask_transform_samples_only_allowed_actions():
    env_id = "SearchAllocation-v0"
    rollout = (
        make_seeded_env(env_id, **get_short_settings(env_id))
        .append_transform(ActionMask())
        .rollout(9)
    )
    assert not rollout["action_mask"].all()
    assert rollout["action_mask"].gather(-1, rollout["action"].unsqueeze(-1)).all()


def test_ended_worlds_stay_done_with_zero_reward():
    env = make_seeded_env(TEAM, 2, n_targets=50, variants=[{"horizon": 2}, {"horizon": 5}])
    rollout = env.append_transform(StepCounter()).rollout(99, break_when_all_done=True)["next"]
    assert rollout["done"][..., 0].tolist() == [[False] + [True] * 4, [False] * 4 + [True]]
    assert not rollout["agents", "reward"][0, 2:].any()


def test_lost_vehicle_cost_is_reported_once():
    env = make_seeded_env("SearchMission-v0", 2, battery=3)
    state, costs = env.reset(), []
    for _ in range(3):
        state["action"] = torch.tensor([5, 4])
        costs.append(env.step(state.copy())["next", "info", "cost"].ravel().tolist())
    assert costs == [[1, 0], [0, 0], [0, 0]]


def test_truncated_world_never_becomes_terminated():
    env = make_seeded_env(TEAM, 2, max_episode_steps=1)
    first = env.reset()
    for _ in range(2):
        after = env.rand_step(first.copy())["next"]
        assert after["truncated"].all() and not after["terminated"].any()


def test_partial_step_leaves_other_worlds_unchanged():
    env, reference = (make_seeded_env(TEAM, 2, return_state=True) for _ in range(2))
    first = env.rand_action(env.reset())
    reference.reset()
    expected = reference.step(first.copy())["next"]
    after = env.step(first.copy().set("_step", torch.tensor([True, False])))["next"]
    assert_close(after[0], expected[0])
    equal(to_numpy(after["state"][1]), to_numpy(first["state"][1]))
    assert_close(env.step(first.copy())["next"][1], expected[1])


def test_outputs_are_not_reused_and_copies_and_snapshots_continue():
    env = make_seeded_env(TEAM, return_state=True)
    first = env.rand_action(env.reset())
    original, clone, saved = first.clone(), copy.deepcopy(env), env.worlds.snapshot()
    after = env.step(first.copy())["next"]
    expected = after.clone()
    env.rollout(70, break_when_any_done=False)
    assert_close(first, original)
    assert_close(after, expected)
    assert_close(clone.step(first.copy())["next"], expected)
    env.worlds.restore(saved)
    assert_close(env.observe(), original.exclude(env.action_key))
    assert_close(env.step(first.copy())["next"], expected)


def test_wrappers_reset_options_and_rendering_are_forwarded():
    wrappers = [lambda env: TransformReward(env, lambda rewards: rewards + 100)]
    env = make_seeded_env(TEAM, wrappers=wrappers, render_mode="rgb_array")
    assert (env.rollout(2)["next", "agents", "reward"] >= 100).all()
    assert env.render().std() > 0
    with pytest.raises(ValueError, match="reset option"):
        env.reset(options={"colour": 1})


def test_unseeded_worlds_and_envs_differ():
    one, other = (to_numpy(make_torchrl(TEAM, 2, return_state=True).reset()) for _ in range(2))
    assert not np.array_equal(one["state"], other["state"])
    assert not np.array_equal(*one["state"])


def test_errors_name_invalid_input():
    env = make_torchrl(TEAM, 2)
    with pytest.raises(ResetNeeded):
        env.step(env.rand_action())
    with pytest.raises(ValueError, match=r"action must be in Discrete\(5\)"):
        env.step(env.reset().set(env.action_key, torch.full((2, 4), 5)))
    with pytest.raises(ValueError, match="horizn"):
        make_torchrl(TEAM, horizn=3)


@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested")
@pytest.mark.parametrize("max_cycles", [None, 2])
@pytest.mark.parametrize(
    ("api", "env_id"),
    [("parallel", env_id) for env_id in PARALLEL] + [("aec", env_id) for env_id in PETTINGZOO],
)
def test_pettingzoo_wrapper_crosses_episode_ends(api, env_id, max_cycles):
    length = {"horizon": 3} if env_id in PARALLEL else {"n_agents": 2, "budget": 6}
    team = pettingzoo.make(api, env_id, max_cycles=max_cycles, **length)
    env = PettingZooWrapper(team, use_mask=api == "aec", seed=0)
    episode_length = (max_cycles or 3) * (1 if api == "parallel" else len(team.possible_agents))
    outputs = env.rollout(2 * episode_length + 1, break_when_any_done=False)["next"]
    assert outputs["done"].ravel().nonzero().ravel().tolist() == [
        episode_length - 1,
        2 * episode_length - 1,
    ]
    if env_id == "SearchMissionTeam-v0":  # Only the final info reveals the number of targets.
        targets = outputs[next(iter(env.group_map)), "info", "targets"]
        assert torch.equal(targets[:, :1] > 0, outputs["done"])


def test_lost_vehicle_has_one_action_and_ended_world_keeps_its_level():
    env = make_seeded_env("SearchMissionTeam-v0", 1, battery=6, horizon=3)
    data = env.reset()
    level = data["info", "level"].item()
    for _ in range(4):
        data = env.step(data.set(env.action_key, torch.tensor([[5, 4, 4]])))["next"]
    assert data["agents", "action_mask"][0].sum(dim=1).tolist() == [1, 7, 7]
    assert data["info", "level"].item() == level > 0


def test_speed_example_runs(load_example):
    assert load_example("torchrl_speed").share_of_speed(num_envs=2, steps=20, rounds=1) > 0


def test_set_variants_rejects_state_that_exceeds_spec():
    env = make_seeded_env(TEAM, 2, return_state=True, shape=(4, 6), horizon=3)
    with pytest.raises(ValueError, match=r"variants\[0\].*does not fit the spec of 'state'"):
        env.worlds.set_variants([{"shape": (5, 6)}])
    env.worlds.set_variants([{"shape": (3, 5)}])
    check_env_specs(env)
    stateless = make_seeded_env(TEAM, 2, shape=(4, 6), horizon=3)
    stateless.worlds.set_variants([{"shape": (5, 6)}])
    check_env_specs(stateless)


def test_set_variants_rejects_team_that_exceeds_turn_spec():
    env = make_seeded_env("ActiveSearchTeam-v0", 2, n_agents=2)
    with pytest.raises(ValueError, match="spec of 'turn'"):
        env.worlds.set_variants([{"n_agents": 3}])
