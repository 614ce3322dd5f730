import gymnasium as gym
import jax
import numpy as np


def test_jitted_scan_equals_python_loop(load_example):
    scan = load_example("jax_scan")
    inside, reference = (
        gym.make_vec("UncertainSearch-v0", 8, autoreset_mode="SameStep", horizon=9) for _ in "ab"
    )
    step, weights = scan.traceable_step(inside), np.zeros((inside.observation_space.shape[1], 5))
    play = jax.jit(lambda first: scan.rollout(step, weights, first, jax.random.key(0), 30))
    last, trajectory = jax.device_get(play(inside.reset(seed=1)[0]))
    observations, _ = reference.reset(seed=1)
    for history, actions, expected_rewards, done in zip(*trajectory, strict=True):
        np.testing.assert_equal(history, observations)
        observations, rewards, terminated, *_ = reference.step(actions)
        np.testing.assert_equal((expected_rewards, done), (rewards, terminated))
    np.testing.assert_equal(last, observations)
    assert trajectory[3].sum() >= 24


def test_example_improves_return(load_example):
    found = load_example("jax_scan").train(updates=15)
    assert found[-3:].mean() > 1.2 * found[0]
