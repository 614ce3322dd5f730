"""Compare the world's sampled frequencies with exact probabilities on small grids."""

import math

import gymnasium as gym
import numpy as np
import pytest
import reference

import search_envs

WORLD_COUNT = 20_000


def assert_frequency(observed, probability, trials=WORLD_COUNT):
    probability = np.asarray(probability)
    assert np.all(
        np.abs(observed - probability)
        <= 4.5 * np.sqrt(probability * (1 - probability) / trials) + 1e-9
    )


def make_envs(**settings):
    return gym.make_vec("UncertainSearch-v0", WORLD_COUNT, observation="full", **settings)


def get_occupancy(envs):
    return envs.state()[:, : math.prod(envs.task.settings.shape)]


@pytest.mark.parametrize(
    "motion", [{}, {"stay_weight": 0.5, "blocked": [(1, 1)]}, {"drift": (-0.2, 0.3)}]
)
def test_target_follows_transition_matrix_until_found(motion):
    envs = make_envs(shape=(3, 4), autoreset_mode="NextStep", **motion)
    envs.reset(seed=0, options={"agents": [(0, 3, 0)], "targets": [(1, 2)]})
    q, probabilities = reference.make_transition_matrix((3, 4), **motion), np.eye(12)[6]
    running = np.ones(WORLD_COUNT, bool)
    for _ in range(6):
        _, rewards, terminated, _, _ = envs.step(np.full(WORLD_COUNT, 4))
        probabilities = q @ probabilities
        assert_frequency((rewards * running).mean(), probabilities[3])
        probabilities[3] = 0
        running &= ~terminated
        assert_frequency((get_occupancy(envs) * running[:, None]).mean(axis=0), probabilities)


@pytest.mark.parametrize("truth", [None, {"detection": (0.5, 0.4, 0.3)}])
def test_readings_follow_true_rates(truth):
    envs = make_envs(shape=(4, 7), stay_weight=math.inf, truth=truth and {"sensor": truth})
    targets = [(2, 3), (1, 1), (0, 6), (0, 6)]
    envs.reset(seed=0, options={"agents": [(3, 3, 0)], "targets": targets})
    readings = envs.step(np.full(WORLD_COUNT, 4))[0]["readings"]
    detection = truth["detection"] if truth else (0.9, 0.8, 0.7)
    expected = [
        (detection if cell in targets else (0.02, 0.05, 0.10))[distance - 1]
        for cell, distance in reference.list_footprint((3, 3, 0), "triangle", 3)
    ]
    assert_frequency(readings.mean(axis=0), expected)
    assert np.abs(np.corrcoef(readings.T) - np.eye(15)).max() < 0.035


def test_targets_start_by_true_prior_in_reachable_cells():
    weights = np.array([[1.0, 2, 9, 9], [0, 5, 9, 9]])
    obstacles = {"blocked": [(0, 2), (1, 2)], "no_fly": [(0, 0)], "starts": [(1, 0)]}
    envs = make_envs(shape=(2, 4), n_targets=1, truth={"prior_map": weights}, **obstacles)
    envs.reset(seed=0)
    assert_frequency(get_occupancy(envs).mean(axis=0), np.array([1, 2, 0, 0, 0, 5, 0, 0]) / 8)


def test_static_targets_never_start_in_no_fly_cells():
    envs = make_envs(shape=(1, 3), n_targets=1, no_fly=[(0, 0)], stay_weight=math.inf)
    envs.reset(seed=0)
    assert_frequency(get_occupancy(envs).mean(axis=0), [0, 0.5, 0.5])


def test_target_count_and_launch_pose_are_uniform():
    envs = make_envs(shape=(2, 3), n_targets=(2, 5))
    poses = envs.reset(seed=0)[0]["pose"]
    counts = np.bincount(get_occupancy(envs).sum(axis=1).astype(int))
    assert_frequency(counts / WORLD_COUNT, [0, 0, 0.25, 0.25, 0.25, 0.25])
    assert_frequency(np.bincount(poses @ (12, 4, 1)) / WORLD_COUNT, np.full(24, 1 / 24))


def test_reports_give_expected_mean_counts():
    envs = make_envs(shape=(7, 8), false_reports=2)
    counts = envs.reset(seed=0, options={"targets": [(3, 3)]})[0]["counts"].mean(axis=0) - 1

    def compute_mean_patch(centres):
        offsets = np.array(reference.list_cells((7, 8)))[:, None] - centres
        weights = np.exp(-(offsets**2).sum(axis=2) / 3) * (np.abs(offsets).max(axis=2) <= 2)
        return weights.mean(axis=1).reshape(7, 8)

    true_weights = 0.6 * 3 * compute_mean_patch(np.array(reference.list_cells((3, 3))) + 2)
    false_weights = 2 * 3 * compute_mean_patch(np.array(reference.list_cells((7, 8))))
    np.testing.assert_allclose(counts[0], 0.8 * true_weights + 0.45 * false_weights, atol=0.03)
    np.testing.assert_allclose(counts[1], 0.2 * true_weights + 0.55 * false_weights, atol=0.03)


def test_messages_are_lost_independently_and_always_out_of_range():
    teams = search_envs.make_team_vec(
        num_envs=WORLD_COUNT, shape=(4, 9), n_agents=3, radio_range=5, observation="full"
    )
    teams.reset(seed=0, options={"agents": [(0, 0, 0), (3, 4, 0), (3, 8, 0)]})
    arrived = teams.step(np.full((WORLD_COUNT, 3), 4))[0]["team_ages"] == 0
    assert_frequency(arrived.mean(axis=0), [[1, 0.8, 0], [0.8, 1, 0.8], [0, 0.8, 1]])
    assert_frequency((arrived[:, 0, 1] & arrived[:, 2, 1]).mean(), 0.64)


def test_agents_receive_reports_independently():
    settings = {"shape": (5, 6), "report_chance": 0, "false_reports": 1, "observation": "full"}
    teams = search_envs.make_team_vec(num_envs=WORLD_COUNT, n_agents=2, report_loss=0.3, **settings)
    counts = teams.reset(seed=0)[0]["counts"]
    is_received = (counts > 1).any(axis=(2, 3, 4))
    assert_frequency(is_received.mean(axis=0), 0.7)
    assert_frequency(is_received.all(axis=1).mean(), 0.49)
    central = gym.make_vec("UncertainSearchCentral-v0", WORLD_COUNT, n_agents=2, **settings)
    central_counts = central.reset(seed=0)[0]["counts"]
    np.testing.assert_array_equal(counts[is_received[:, 1], 1], central_counts[is_received[:, 1]])


def test_target_paths_are_independent_of_policy():
    paths = []
    for action in (0, 4):
        env = gym.make("UncertainSearch-v0", n_targets=40, shape=(6, 9), horizon=12)
        env.reset(seed=7)
        for _ in range(12):
            env.step(action)
        _, _, _, at_large = env.unwrapped.task.world.episodes[0].tolist()
        paths.append({name: cell for cell, name in env.unwrapped.task.world.targets[0, :at_large]})
    common_ids = paths[0].keys() & paths[1].keys()
    assert paths[0].keys() != paths[1].keys()
    assert len(common_ids) > 20
    assert all(paths[0][name] == paths[1][name] for name in common_ids)
