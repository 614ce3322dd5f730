"""A batch of worlds stepped inside a jitted `jax.lax.scan`, and REINFORCE around it.

python examples/jax_scan.py

The worlds stay on the host, and each step reaches them through an ordered `io_callback`. So they
cannot be put under `vmap` or `grad`: batch them with `num_envs`, and differentiate afterwards.
"""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

import search_envs  # noqa: F401


def traceable_step(envs):
    """`envs.step` for jitted code: actions in; observations, rewards and endings out."""
    space, batch_shape = envs.observation_space, (envs.num_envs,)
    types = [(space.shape, space.dtype), (batch_shape, np.float32), (batch_shape, np.bool_)]
    outputs = tuple(jax.ShapeDtypeStruct(*spec) for spec in types)

    def step_on_host(actions):
        observations, rewards, terminated, truncated, _ = envs.step(np.asarray(actions))
        return observations, rewards.astype(np.float32), terminated | truncated

    return lambda actions: io_callback(step_on_host, outputs, actions, ordered=True)


def rollout(step, weights, observations, key, length):
    """Return the last observations, and what happened, indexed [step, world]."""

    def take_step(observations, key):
        actions = jax.random.categorical(key, observations @ weights)
        next_observations, rewards, dones = step(actions)
        return next_observations, (observations, actions, rewards, dones)

    return jax.lax.scan(take_step, observations, jax.random.split(key, length))


def reinforce_loss(weights, observations, actions, rewards, dones, gamma=0.8):
    def add_discounted(later_return, step):
        reward, done = step
        return (reward + gamma * later_return * ~done,) * 2

    _, returns = jax.lax.scan(
        add_discounted, jnp.zeros_like(rewards[0]), (rewards, dones), reverse=True
    )
    advantages = returns - returns.mean(axis=1, keepdims=True)
    log_probabilities = jax.nn.log_softmax(observations @ weights)
    action_log_probabilities = jnp.take_along_axis(log_probabilities, actions[..., None], axis=-1)[
        ..., 0
    ]
    return -(action_log_probabilities * advantages).mean()


def train(updates=100, num_envs=256, length=64, step_size=0.5, seed=0):
    """A linear policy. Returns the reward per world in each update's `length` steps."""
    envs = gym.make_vec("UncertainSearch-v0", num_envs, autoreset_mode="SameStep")
    step = traceable_step(envs)

    def update_weights(carry, key):
        weights, observations = carry
        observations, trajectory = rollout(step, weights, observations, key, length)
        gradient = jax.grad(reinforce_loss)(weights, *trajectory)
        weights -= step_size * gradient / (jnp.linalg.norm(gradient) + 1e-8)
        return (weights, observations), trajectory[2].sum(axis=0).mean()

    @jax.jit
    def run_updates(observations, key):
        weights = jnp.zeros((observations.shape[1], envs.single_action_space.n))
        return jax.lax.scan(
            update_weights, (weights, observations), jax.random.split(key, updates)
        )[1]

    return np.asarray(run_updates(envs.reset(seed=seed)[0], jax.random.key(seed)))


if __name__ == "__main__":
    print("Targets found per episode, at every tenth update:", train()[::10].round(2))
