"""`evaluate(deterministic=False)` samples, reproducibly and whatever the workers."""

import random

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO

import baselines
import search_envs
from baselines.agents import load_shipped_agent
from baselines.families.family import make_problem
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds

ENV_ID = "UncertainSearch-v0"


def compute_returns(policy, **options):
    options = {"episodes": 48, "seed": 1, "workers": 1, "horizon": 24} | options
    return baselines.evaluate(policy, ENV_ID, **options).returns.tolist()


def make_policy(name):
    class RandomWalk:
        def predict(self, observation, deterministic=True):
            actions = np.random.randint(5, size=len(observation))  # noqa: NPY002
            return (actions + random.randrange(5)) % 5 * (not deterministic), None

    env = search_envs.make_sb3(ENV_ID, 2)
    if name == "DQN":
        model = DQN("MlpPolicy", env, buffer_size=10, seed=0)
        model.exploration_rate = 0.5
        return model
    return {"PPO": lambda: PPO("MlpPolicy", env, seed=0), "object": RandomWalk}.get(
        name, lambda: name
    )()


@pytest.mark.parametrize("name", ["PPO", "DQN", "object", "ppo"])
def test_sampling_is_seeded_and_independent_of_workers(name):
    policy = make_policy(name)
    greedy = compute_returns(policy)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
    sampled = compute_returns(policy, deterministic=False)
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        torch.get_rng_state().tolist(),
    )
    random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
    assert greedy != sampled == compute_returns(policy, deterministic=False)
    assert sampled == compute_returns(policy, deterministic=False, workers=2)
    assert compute_returns(policy, deterministic=True) == greedy


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_stochastic_agent_draws_from_its_training_distribution(algorithm):
    task = make_task(ENV_ID, 1, {})
    seed_worlds(task, 5)
    agent = load_shipped_agent(make_problem(task))
    if algorithm == "DQN":
        changes = {"algorithm": "DQN", "hyperparameters": {"exploration_final_eps": 0.25}}
        agent.run = agent.run.model_copy(update=changes)
    views = task.reset(task.all_rows).repeat(4000, axis=0)
    scores = agent.compute_scores(views[:1], agent.remember(views[:1]))[0]
    expected = np.exp(scores) / np.exp(scores).sum()
    if algorithm == "DQN":
        expected = 0.05 + 0.75 * (scores == scores.max())
    actions = agent.make_stochastic().predict(views)[0]
    np.testing.assert_allclose(np.bincount(actions, minlength=5) / 4000, expected, atol=0.03)
    assert not agent.sample


def test_planner_is_unchanged_and_function_is_refused():
    assert compute_returns("random", deterministic=False) == compute_returns("random")
    with pytest.raises(ValueError, match="needs a policy whose predict takes it"):
        compute_returns(lambda observation: 0, deterministic=False)
    with pytest.raises(ValueError, match="deterministic must be"):
        compute_returns("random", deterministic="no")
