"""Shortest paths, the matching and the lawnmower's lanes, against brute force."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

import baselines
from baselines.flight.matching import Matching
from baselines.methods.grid_graph import GridGraph
from baselines.methods.observations import ALL_VEHICLES, TeamState
from baselines.rollout import Rollout
from search_envs.config.sensor import STEP_OFFSETS

FORWARD, RIGHT, BACK, LEFT, HOVER = range(5)


def select_actions(
    flyable, poses, scores, cost, *, max_steps=99, agent_index=ALL_VEHICLES, ages=None, **penalties
):
    ages = np.array([ages or [0] * len(poses)])
    team = TeamState(np.array([poses]), ages, np.array([agent_index]), np.array([max_steps]))
    scores = np.array(scores, float).reshape(1, -1, flyable.size)
    return (
        Matching(cost, 2, **penalties)
        .assign_goals(GridGraph.from_mask(flyable), team, scores)[1][0]
        .tolist()
    )


def compute_distances(flyable):
    positions = np.indices(flyable.shape).reshape(2, -1).T
    is_adjacent = np.abs(positions[:, np.newaxis] - positions).sum(axis=-1) == 1
    return shortest_path(is_adjacent & flyable.ravel() & flyable.reshape(-1, 1), unweighted=True)


@pytest.mark.parametrize("seed", range(60))
def test_move_is_on_shortest_path_to_best_cell(seed):
    rng = np.random.default_rng(seed)
    flyable, scores = rng.random((6, 9)) > 0.25, rng.random(54) ** 6
    start, heading = rng.choice(np.flatnonzero(flyable)), rng.integers(4)
    cost, max_steps = rng.choice([1e-3, 0.03, 0.2]), rng.choice([3, 99])
    (action,) = select_actions(
        flyable, [(*divmod(start, 9), heading)], scores, cost, max_steps=max_steps
    )

    distances = compute_distances(flyable)
    allowed = (distances[start] > 0) & (distances[start] <= max_steps)
    assert (action == HOVER) == (not allowed.any())
    if action != HOVER:
        goal = np.where(allowed, scores - cost * distances[start], -np.inf).argmax()
        first_cells = np.flatnonzero(
            (distances[start] == 1) & (distances[goal] == distances[start, goal] - 1)
        )
        assert (
            start + STEP_OFFSETS[(heading + action) % 4] @ (9, 1)
            == first_cells[scores[first_cells].argmax()]
        )


def test_score_can_depend_on_arrival_heading():
    for arrival, action in ((0, RIGHT), (1, FORWARD)):  # the goal is one up and one to the right
        scores = np.zeros((4, 3, 3))
        scores[arrival, 0, 2] = 1
        assert select_actions(np.ones((3, 3), bool), [(1, 1, 0)], scores, 0.1) == [action]


@pytest.mark.parametrize("seed", range(20))
def test_lazy_matching_equals_exhaustive_greedy_matching(seed):
    rng, flyable = np.random.default_rng(seed), np.ones((6, 9), bool)
    poses = np.column_stack([rng.integers(2, size=(12, 2)), rng.integers(2, size=12)])
    scores, distances = rng.random(54), compute_distances(flyable)
    team = TeamState(
        poses[np.newaxis], np.zeros((1, 12), int), np.array([ALL_VEHICLES]), np.array([99])
    )
    matching = Matching(0.03, 2, spacing=2, proximity_penalty=0.3)
    goals, _ = matching.assign_goals(
        GridGraph.from_mask(flyable), team, scores.reshape(1, 1, -1).copy()
    )
    steps = distances[poses[:, :2] @ (9, 1)]
    costs = np.where(steps > 0, 0.03 * steps, np.inf)
    for _ in poses:
        vehicle, goal = divmod((scores - costs).argmax(), 54)
        assert goals[0, vehicle] == goal
        scores -= 0.3 * np.maximum(3 - distances[goal], 0) / 2
        scores[goal], costs[vehicle] = -1e9, np.inf


LANE = np.ones((1, 9), bool)
PEAKS = [0.7, 0, 0, 0, 0, 0, 0.9, 1, 0]
EASTWARD = [(0, 3, 1), (0, 4, 1)]


def test_spacing_diverts_farther_vehicle():
    assert select_actions(LANE, EASTWARD, PEAKS, 0.05) == [FORWARD, FORWARD]
    assert select_actions(LANE, EASTWARD, PEAKS, 0.05, spacing=2, proximity_penalty=0.3) == [
        BACK,
        FORWARD,
    ]


@pytest.mark.parametrize(("age", "action"), [(0, BACK), (2, BACK), (3, FORWARD)])
def test_teammate_is_ignored_beyond_max_age(age, action):
    actions = select_actions(
        LANE, EASTWARD, PEAKS, 0.05, agent_index=0, ages=[0, age], spacing=2, proximity_penalty=0.3
    )
    assert actions[0] == action


@pytest.mark.parametrize("shape", [(6, 8), (8, 6)])
def test_lawnmowers_partition_and_cover_area(shape):
    no_fly = np.zeros(shape, bool)
    no_fly[2:4, 3] = True
    settings = {"shape": shape, "no_fly": no_fly, "n_agents": 3, "horizon": 60, "n_targets": 500}
    rollout = Rollout.of(
        "lawnmower", "UncertainSearchTeam-v0", range(1), 1, parameters={"spacing": 1}, **settings
    )
    cells = np.array([rollout.task.world.poses[0, :, :2] @ (shape[1], 1) for _ in rollout])
    visited = [set(path) for path in cells[12:].T.tolist()]  # once they have reached their parts
    assert set.union(*visited) == set(np.flatnonzero(~no_fly).tolist())
    assert max(map(len, visited)) < 46 / 2  # a third, and the flight back to its beginning


def test_oracle_takes_shortest_path_and_waits_beside_no_fly_cell():
    env = gym.make(
        "UncertainSearch-v0", shape=(5, 9), no_fly=[(0, 8)], stay_weight=1e9, observation="full"
    )
    oracle = baselines.make("oracle", env)
    observation, _ = env.reset(seed=0, options={"agents": [(0, 0, 0)], "targets": [(4, 2), (0, 8)]})
    rewards = []
    for _ in range(30):
        observation, reward, *_ = env.step(oracle.predict(observation)[0])
        rewards.append(reward)
    assert np.flatnonzero(rewards).tolist() == [5]
    assert np.abs(observation["pose"][:2] - (0, 8)).sum() <= 2


@pytest.mark.parametrize("start", [(0, 0, 1), (7, 0, 1), (7, 9, 3), (6, 8, 0)])
def test_lawnmower_covers_half_area_without_revisit(start):
    settings = {"shape": (8, 10), "starts": [start], "horizon": 40, "n_targets": 500}
    rollout = Rollout.of(
        "lawnmower", "UncertainSearch-v0", range(1), 1, parameters={"spacing": 1}, **settings
    )
    assert len({tuple(rollout.task.world.poses[0, 0, :2]) for _ in rollout}) == 41
