"""The flying `spats`: its score against the Kalman formula, and its behavior."""

import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.flight.spats import add_error_reductions
from baselines.rollout import Rollout
from search_envs.config.sensor import Sensor


@pytest.mark.parametrize("footprint", ["triangle", "square"])
def test_error_reduction_matches_matrix_formula(footprint):
    rng, shape, sensor = np.random.default_rng(0), (4, 6), Sensor(footprint)
    error, variance = rng.normal(size=(1, *shape)), rng.random((1, *shape), np.float32)
    taps, noises = (
        np.array([sensor.taps(heading) for heading in range(4)]),
        np.array([0.1, 0.4, 0.9]),
    )
    scores = np.zeros((1, 4, *shape))
    add_error_reductions(
        np.array([0]), error, variance, taps, noises, 1.0, np.empty((3, *shape)), scores
    )

    covariance, d = np.diag(variance.ravel().astype(float)), error.ravel()
    for heading, row, column in np.ndindex(4, *shape):
        seen = taps[heading] + (row, column, 0)
        seen = seen[((seen[:, :2] >= 0) & (seen[:, :2] < shape)).all(axis=1)]
        cells, noise = seen[:, :2] @ (6, 1), np.diag(noises[seen[:, 2] - 1])
        gain = covariance[:, cells] @ np.linalg.inv(covariance[np.ix_(cells, cells)] + noise)
        remaining_error = np.sum((d - gain @ d[cells]) ** 2) + np.trace(gain @ noise @ gain.T)
        assert scores[0, heading, row, column] == pytest.approx(d @ d - remaining_error, abs=1e-6)


def test_spats_flies_to_likely_target():
    env = gym.make("UncertainSearch-v0", starts=[(8, 8, 0)], observation="full")
    observation, _ = env.reset(seed=0)
    observation["counts"][:] = [[[1]], [[3]]]
    observation["counts"][:, 8, 5] = 4, 1
    assert baselines.make("spats", env).predict(observation)[0] == 3


def test_sampling_separates_teammates_with_equal_beliefs():
    rollout = Rollout.of(
        "spats",
        "UncertainSearchTeam-v0",
        range(20),
        1,
        starts=[(16, 16, 0)],
        report_chance=0,
        false_reports=0,
    )
    for _ in range(4):
        rollout.step()
    assert np.mean([len(np.unique(poses, axis=0)) for poses in rollout.task.world.poses]) > 2
