"""Seeded random combinations of batch features, compared with one single env per world."""

import copy
import functools
import pickle
import random
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest
from env_cases import GYMNASIUM, REGISTRATIONS, VECTOR, get_case, get_short_settings
from gymnasium.vector import VectorActionWrapper
from gymnasium.wrappers import vector
from numpy.testing import assert_allclose, assert_equal

import baselines
import search_envs
from search_envs.adapters.single import SearchEnv
from search_envs.adapters.team_single import TeamEnv
from search_envs.adapters.vector import SearchVectorEnv, TeamVectorEnv
from search_envs.checker.scripted_env import make_scripted_actions
from search_envs.core.seeds import derive_world_seeds

STEP_COUNT = 30
SCENARIO_IDS = ("UncertainSearch-v0", "UncertainSearchTeam-v0")


class HalveActions(VectorActionWrapper):
    def actions(self, actions):
        return actions // 2


WRAPPERS = {
    "negate": functools.partial(vector.TransformObservation, func=np.negative),
    "increment": functools.partial(vector.TransformReward, func=lambda rewards: rewards + 1),
    "halve": HalveActions,
    "record": vector.RecordEpisodeStatistics,
}


@dataclass
class Combination:
    """`interface` is "sb3", "torchrl", or the autoreset mode of a Gymnasium vector env."""

    env_id: str
    interface: str
    world_count: int
    settings: dict
    variants: list | None
    later_variants: list
    wrapper_names: list
    time_limit: int | None
    threads: int


def sample_combination(generator, env_id):
    modes = ["NextStep", "SameStep", "Disabled"] if env_id in VECTOR else []
    settings, variants = get_short_settings(env_id), get_case(env_id, "variants")
    if env_id in SCENARIO_IDS and generator.random() < 0.5:
        settings = {"scenario": "walker", "horizon": 7}
        variants = [{"horizon": 4}, {"scenario": "town"}, {}]
    return Combination(
        env_id,
        interface=generator.choice([*modes, "sb3", "torchrl"]),
        world_count=generator.randint(3, 5),
        settings=settings,
        variants=generator.choice([None, variants, variants[:2]]),
        later_variants=generator.sample(variants, generator.randint(1, 3)),
        wrapper_names=generator.sample(list(WRAPPERS), generator.choice([0, 0, 1, 2, 4])),
        time_limit=generator.choice([None, 3, 6]),
        threads=generator.randint(1, 2),
    )


class ReferenceWorld:
    """A single env, with the wrappers and the time limit applied by hand."""

    def __init__(self, combination, seed):
        self.combination, self.seed = combination, int(seed)
        self.variant, self.episode_count = {}, 0

    def reset(self):
        """Start the next episode in a new env, which has the current `variant`."""
        env_id = self.combination.env_id
        env_class = SearchEnv if env_id in GYMNASIUM else TeamEnv
        self.env = env_class(env_id, **self.combination.settings | self.variant)
        for episode in range(self.episode_count + 1):
            observation, _ = self.env.reset(seed=None if episode else self.seed)
        self.episode_count += 1
        self.length, self.has_ended = 0, False
        return self.transform_observation(observation)

    def step(self, action):
        names = self.combination.wrapper_names
        action = action // 2 if "halve" in names else action
        observation, reward, terminated, _, info = self.env.step(action)
        self.length += 1
        self.has_ended = terminated or self.length == self.combination.time_limit
        reward = info.get("rewards", reward) + ("increment" in names)
        return self.transform_observation(observation), reward, terminated

    def transform_observation(self, observation):
        return -observation if "negate" in self.combination.wrapper_names else observation


class Client:
    """Drives one interface. `step` returns arrays by world, after any resets that it implies."""

    def __init__(self, combination, seed):
        self.interface = interface = combination.interface
        vector_class = SearchVectorEnv if combination.env_id in GYMNASIUM else TeamVectorEnv
        make_env = {"sb3": search_envs.make_sb3, "torchrl": search_envs.make_torchrl}.get(
            interface, functools.partial(vector_class, autoreset_mode=interface)
        )
        self.env = env = make_env(
            combination.env_id,
            combination.world_count,
            variants=combination.variants,
            wrappers=[WRAPPERS[name] for name in combination.wrapper_names],
            max_episode_steps=combination.time_limit,
            threads=combination.threads,
            **combination.settings,
        )
        if interface in ("sb3", "torchrl"):
            env.seed(seed) if interface == "sb3" else env.set_seed(seed)
            env.reset()
        else:
            env.reset(seed=seed)

    @property
    def batch(self):
        return self.env.worlds if self.interface == "torchrl" else self.env

    def step(self, actions):
        """Return the observations, the rewards, and which worlds ended and terminated."""
        return getattr(self, f"step_{self.interface}", self.step_vector)(actions)

    def step_vector(self, actions):
        observations, rewards, terminated, truncated, _ = self.env.step(actions)
        ended = terminated | truncated
        if self.interface == "Disabled" and ended.any():
            observations, _ = self.env.reset(options={"reset_mask": ended})
        return observations, rewards, ended, terminated

    def step_sb3(self, actions):
        env, shape = self.env, self.env.task.rewards.shape
        observations, rewards, dones, infos = env.step(actions.reshape(-1, *env.action_space.shape))
        terminated = dones & [not info.get("TimeLimit.truncated") for info in infos]
        flags = (flag.reshape(shape[0], -1)[:, 0] for flag in (dones, terminated))
        return observations.reshape(*shape, -1), rewards.reshape(shape), *flags

    def step_torchrl(self, actions):
        import torch

        env = self.env
        data = env.observe().set(env.action_key, torch.from_numpy(actions))
        data, following = env.step_and_maybe_reset(data)
        keys = (env.reward_key, "done", "terminated")
        observations = following.get("agents", following)["observation"].numpy()
        return observations, *(data["next"][key].numpy()[..., 0] for key in keys)


def assign_variants(references, variants):
    for index, reference in enumerate(references):
        reference.variant = variants[index % len(variants)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("env_id", REGISTRATIONS)
def test_random_feature_combination_equals_single_envs(env_id, seed):
    generator = random.Random(f"{env_id} {seed}")
    combination = sample_combination(generator, env_id)
    print(combination)
    # A snapshot fits only the variants that it was taken with, so it comes before the change.
    snapshot_step, variants_step = sorted(generator.sample(range(STEP_COUNT // 2), 2))
    copy_steps = generator.sample(range(STEP_COUNT), 2)
    client = Client(combination, seed)
    world_seeds = derive_world_seeds(seed, np.arange(combination.world_count))
    references = [ReferenceWorld(combination, world_seed) for world_seed in world_seeds]
    assign_variants(references, combination.variants or [{}])
    expected = np.array([reference.reset() for reference in references])
    assert_equal(client.batch.observe().reshape(expected.shape), expected)
    for step in range(STEP_COUNT):
        actions = make_scripted_actions(client.batch.task, step)
        if step == snapshot_step:
            saved = client.batch.snapshot()
            for _ in range(5):
                client.step(actions)
            client.batch.restore(saved)
        if step == variants_step:
            client.batch.set_variants(combination.later_variants)
            assign_variants(references, combination.later_variants)
        if step in copy_steps:
            is_pickled = step == copy_steps[0]
            client = (
                pickle.loads(cloudpickle.dumps(client)) if is_pickled else copy.deepcopy(client)
            )
        observations, rewards, ended, terminated = client.step(actions)
        for index, reference in enumerate(references):
            if reference.has_ended:
                observation, reward, is_terminal = reference.reset(), 0, False
            else:
                observation, reward, is_terminal = reference.step(actions[index])
            assert (ended[index], terminated[index]) == (reference.has_ended, is_terminal)
            if reference.has_ended and combination.interface != "NextStep":
                observation = reference.reset()
            assert_equal(observations[index], observation)
            assert_allclose(rewards[index], reward, atol=1e-6)
            state = reference.env.state()
            assert_equal(client.batch.state()[index, : len(state)], state)


def choose_action(observation, limits):
    """A deterministic policy that depends on the whole observation."""
    return int(np.cos(np.arange(observation.size)) @ observation * 1000) % limits


@pytest.mark.parametrize("seed", range(4))
def test_random_evaluation_equals_single_envs(seed):
    generator = random.Random(seed)
    combination = sample_combination(generator, generator.choice(list(REGISTRATIONS)))
    combination.wrapper_names = generator.sample(list(WRAPPERS), 2)
    combination.time_limit = None
    print(combination)
    references = [ReferenceWorld(combination, baselines.episode_seed(seed, i)) for i in range(12)]
    observations = [reference.reset() for reference in references]
    task = references[0].env.task
    policy = functools.partial(choose_action, limits=task.action_limits.astype(int))
    result = baselines.evaluate(
        policy,
        combination.env_id,
        len(references),
        seed=seed,
        workers=1 + seed % 2,
        wrappers=[WRAPPERS[name] for name in combination.wrapper_names],
        **combination.settings,
    )
    for index, (reference, observation) in enumerate(zip(references, observations, strict=True)):
        episode_return = 0
        while not reference.has_ended:
            action = (
                np.array(list(map(policy, observation))) if task.team_size else policy(observation)
            )
            observation, reward, _ = reference.step(action)
            episode_return += np.mean(reward) - ("increment" in combination.wrapper_names)
        assert result.returns[index] == pytest.approx(episode_return)
        assert result.metrics["length"][index] == reference.length
