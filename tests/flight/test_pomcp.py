"""The tree against a problem with a known answer, and the planner against its own rollouts."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.flight.pomcp.tree import SearchTrees, get_move_masks, select_rollout_moves

SOLO = "UncertainSearch-v0"


def test_tree_learns_observation_dependent_policy():
    """Move 0 pays 0.6. Move 1 pays nothing, but shows which second move pays 1."""
    rng, size = np.random.default_rng(0), 16
    trees = SearchTrees(1, 400 * size, exploration=0.3, preference=0.0)
    roots, is_open = np.zeros(size, int), np.ones((size, 4), bool)
    for _ in range(400):
        first, hidden_move = np.arange(size) % 4, rng.integers(4, size=size)
        nodes = trees.expand_children(roots, first, np.where(first == 1, hidden_move, 0))
        second = trees.select_moves(nodes, roots, is_open)
        returns = np.where(first == 0, 0.6, second == hidden_move)
        trees.record_returns(nodes, second, returns)
        trees.record_returns(roots, first, returns)
    np.testing.assert_allclose(
        trees.return_sums[0] / trees.visits[0], [0.6, 1, 0.25, 0.25], atol=0.06
    )
    assert trees.select_root_moves(roots[:1], is_open[:1]) == [1]


def test_move_masks_match_env():
    no_fly = np.random.default_rng(1).random((5, 7)) < 0.25
    envs = gym.make_vec(SOLO, 64, shape=(5, 7), no_fly=no_fly, observation="full")
    before, _ = envs.reset(seed=1)
    moves = np.arange(64) % 4
    moved = (envs.step(moves)[0]["pose"] != before["pose"])[:, :2].any(axis=1)
    assert np.array_equal(get_move_masks(before["view"])[np.arange(64), moves], moved)


def test_search_finds_target_outside_rollout_window():
    """The only possible cell is behind the vehicle, just beyond the view's window."""
    prior = np.zeros((1, 30))
    prior[0, 9] = 1
    settings = {"prior_map": prior, "starts": [(0, 14, 1)], "stay_weight": np.inf, "n_targets": 1}
    env = gym.make(SOLO, observation="full", **settings)
    observation, _ = env.reset(seed=0)
    planner = baselines.make("pomcp", env)
    planner.transit = planner.transit._replace(max_odds=1e-9)  # disables transits
    assert select_rollout_moves(observation["view"][np.newaxis]) == [0]
    assert planner.predict(observation)[0] == 2


def test_copy_acts_identically_across_episode_end():
    envs = gym.make_vec(SOLO, 3, horizon=4, observation="full")
    planner, (observation, _) = baselines.make("pomcp", envs), envs.reset(seed=1)
    for _ in range(7):
        other = copy.deepcopy(planner)
        actions, _ = planner.predict(observation)
        assert np.array_equal(actions, other.predict(observation)[0])
        observation, *_ = envs.step(actions)


def test_pomcp_rejects_several_vehicles():
    with pytest.raises(ValueError, match="does not suit"):
        baselines.make("pomcp", gym.make("UncertainSearchCentral-v0", observation="full"))
