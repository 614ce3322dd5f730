"""Worlds with different settings in one batch."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from env_cases import VECTOR, get_case, get_short_settings, make_vec, parametrize_all_ids
from numpy.testing import assert_equal

import search_envs
from search_envs.checker.scripted_env import ScriptedEnv, make_scripted_actions
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.flight.task import SoloFlight
from search_envs.utils.arrays import index_batch

SOLO = "UncertainSearch-v0"


class Reference:
    """A task of one world, which is rebuilt with the current `settings` at each reset."""

    def __init__(self, env_id, seed, settings):
        self.env_id, self.settings = env_id, settings
        self.task = make_task(env_id, 1, settings)
        seed_worlds(self.task, seed)

    def reset(self):
        old, self.task = self.task, make_task(self.env_id, 1, self.settings)
        self.task.streams[:] = old.streams
        return self.task.reset(self.task.all_rows)


@parametrize_all_ids
@pytest.mark.parametrize("starts_with_variants", [True, False])
def test_each_world_follows_its_variant_through_set_variants(env_id, starts_with_variants):
    common, variants = get_short_settings(env_id), get_case(env_id, "variants")
    first = variants if starts_with_variants else None
    env = search_envs.make_sb3(env_id, 5, variants=first, **common)
    team = env.num_envs // 5
    singles = [
        Reference(env_id, seed, common | (first[index % 3] if first else {}))
        for index, seed in enumerate(env.seed(3)[::team])
    ]
    expected, observations = [single.reset() for single in singles], env.reset()
    changes = {3: variants[::-1], 4: variants[1:], 20: [{}]}
    for step in range(40):
        assert_equal(observations, np.concatenate(expected).reshape(observations.shape))
        if step in changes:
            env.set_variants(changes[step])
            for index, single in enumerate(singles):
                single.settings = common | changes[step][index % len(changes[step])]
        actions = make_scripted_actions(env.task, step)
        observations, rewards, dones, infos = env.step(actions.reshape(-1, *env.action_space.shape))
        for index, single in enumerate(singles):
            task = single.task
            set_actions(task, actions[[index]])
            expected[index] = task.step()
            assert_equal(rewards.reshape(5, -1)[index], task.rewards.astype(np.float32).ravel())
            assert dones[index * team] == task.done[0]
            if task.done[0]:
                assert infos[index * team]["targets"] == task.metrics(task.all_rows)["targets"]
                expected[index] = single.reset()
            state = single.task.state(task.all_rows)[0]
            assert_equal(env.state()[index, : len(state)], state)
            assert env.state()[index] in env.task.state_space
            if task.turn is not None:
                assert env.task.turn[index] == single.task.turn[0]
    assert len(env.task.tasks) == 1


@pytest.mark.parametrize("observation_type", ["view", "full"])
@pytest.mark.parametrize("env_id", VECTOR)
def test_vector_env_with_variants_equals_separate_envs(env_id, observation_type):
    common = {
        "observation": observation_type,
        "autoreset_mode": "NextStep",
        **get_short_settings(env_id),
    }
    variants = [{"n_targets": 1}, {"n_targets": 4}]
    mixed = make_vec(env_id, 3, variants=variants, threads=2, **common)
    singles = [make_vec(env_id, 1, **common | variants[index % 2]) for index in range(3)]
    mixed.reset(seed=[0, 1, 2])
    for seed, single in enumerate(singles):
        single.reset(seed=seed)
    for step in range(25):
        actions = make_scripted_actions(mixed.task, step)
        result = mixed.step(actions)
        for index, single in enumerate(singles):
            *expected, infos = single.step(actions[[index]])
            assert_equal([index_batch(item, [index]) for item in result[:4]], expected)
            assert_equal({name: result[4][name][[index]] for name in infos}, infos)


def test_scenario_variants_render_like_single_envs():
    variants = [{"scenario": "town"}, {"scenario": "walker"}]
    envs = gym.make_vec(SOLO, 2, variants=variants, render_mode="ansi")
    envs.reset(seed=[0, 0])
    for variant, text in zip(variants, envs.render(), strict=True):
        single = gym.make(SOLO, render_mode="ansi", **variant)
        single.reset(seed=0)
        assert text == single.render()


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ([{}, {"observation": "raw"}], r"observation_space of variants\[1\]"),
        ([{}, {"stay_wieght": 2}], r"variants\[1\].*Did you mean 'stay_weight'"),
        ([{}] * 3, "3 variants need 3 worlds"),
        ([], "a list of dicts"),
        ({"shape": (4, 4)}, "a list of dicts"),
        (["town"], r"variants\[0\] must be a dict"),
    ],
)
def test_invalid_variants_are_rejected_without_side_effects(variants, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec(SOLO, 2, variants=variants)
    envs, reference = (gym.make_vec(SOLO, 2, variants=[{}, {"horizon": 3}]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        envs.set_variants(variants)
    assert_equal(envs.reset(seed=0), reference.reset(seed=0))


def test_variants_with_different_team_sizes_are_rejected():
    with pytest.raises(ValueError, match="team_size"):
        search_envs.make_team_vec(num_envs=2, variants=[{"n_agents": 2}, {"n_agents": 3}])


def test_option_rejected_by_one_variant_changes_no_world():
    envs = gym.make_vec(SOLO, 2, variants=[{}, {"shape": (4, 4)}])
    observations, _ = envs.reset(seed=0)
    with pytest.raises(ValueError, match="inside the 4×4 grid"):
        envs.reset(seed=1, options={"targets": [(9, 9)]})
    assert_equal(envs.observe(), observations)


@pytest.mark.parametrize("interface", ["make_vec", "make_team_vec", "make_sb3", "make_torchrl"])
@pytest.mark.parametrize("is_common", [True, False])
def test_variants_combine_with_scenario_in_real_units(interface, is_common):
    env_id = "UncertainSearchTeam-v0" if interface == "make_team_vec" else SOLO
    scenario = {"scenario": "island"}
    common = scenario if is_common else {}
    variants = [{"endurance": seconds} | ({} if is_common else scenario) for seconds in (20, 40)]
    make_env = getattr(gym if interface == "make_vec" else search_envs, interface)
    env = make_env(env_id, 2, variants=variants, **common)
    batch = env.worlds if interface == "make_torchrl" else env
    for current in (variants, variants[::-1]):
        if interface == "make_torchrl":
            env.set_seed(5)
            env.reset()
        elif interface == "make_sb3":
            env.seed(5)
            env.reset()
        else:
            env.reset(seed=5)
        single = ScriptedEnv(env_id, **common | current[0])
        single.reset(5)
        assert_equal(batch.state()[0], single.env.state())
        assert batch.task.settings.horizon == single.task.settings.horizon
        batch.set_variants(variants[::-1])


def test_sb3_env_method_forwards_set_variants():
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(search_envs.make_sb3(SOLO, 2, n_targets=50))
    assert env.env_method("set_variants", [{"horizon": 1}, {"horizon": 2}]) == [None, None]
    env.reset()
    assert env.step(np.zeros(2, int))[2].tolist() == [True, False]
    with pytest.raises(ValueError, match="indices must be None"):
        env.env_method("set_variants", [{}], indices=0)


def test_state_space_follows_set_variants_to_larger_grid():
    teams = search_envs.make_team_vec(num_envs=2, shape=(3, 5))
    teams.reset(seed=0)
    teams.set_variants([{"shape": (4, 6)}])
    for _ in range(2):
        assert teams.single_state_space.shape == (4 * 6 + 3 * teams.n_agents + 1,)
        assert all(state in teams.single_state_space for state in teams.state())
        teams.reset()


def test_spec_follows_set_variants():
    envs = gym.make_vec(SOLO, 2)
    envs.set_variants([{"shape": (4, 6)}])
    assert gym.make_vec(envs.spec).task.settings.shape == (4, 6)


def test_overridden_step_is_used_by_every_variant(monkeypatch):
    step = SoloFlight.step
    reference = gym.make_vec(SOLO, 3, variants=[{}, {}, {}])
    reference.reset(seed=0)
    envs = copy.deepcopy(reference)
    expected = reference.step([1, 2, 3])[0]
    monkeypatch.setattr(SoloFlight, "step", lambda self: -step(self))
    assert_equal(envs.step([1, 2, 3])[0], -expected)


@pytest.mark.parametrize(
    "convert",
    [lambda view: view[:, :-1], lambda view: view.astype(np.float64)],
    ids=["shape", "dtype"],
)
def test_overridden_step_may_change_the_observation_format(monkeypatch, convert):
    step = SoloFlight.step
    reference = gym.make_vec(SOLO, 4, variants=[{}, {}])
    reference.reset(seed=0)
    envs = copy.deepcopy(reference)
    expected = [convert(reference.step([1, 2, 3, 0])[0]) for _ in range(3)]
    monkeypatch.setattr(SoloFlight, "step", lambda self: convert(step(self)))
    assert_equal([envs.step([1, 2, 3, 0])[0] for _ in range(3)], expected)
