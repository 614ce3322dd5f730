"""SearchAllocation-v0, against direct computations."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from search_envs.allocation import observations as layout
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds

ENV = "SearchAllocation-v0"
SMALL = {"shape": (3, 4), "n_agents": 2, "n_targets": 3, "stay_weight": math.inf}
PERFECT = {"footprint": "square", "detection": [1], "false_alarm": [0]}
FLAT = {"prior_map": np.ones((3, 4)), "prior_strength": 0}


def make_env_with_targets(targets, **settings):
    env = gym.make(ENV, observation="full", **(SMALL | settings))
    observation, _ = env.reset(seed=0, options={"targets": targets})
    return env, observation


def reset_batch(world_count, **settings):
    """The first observations and the targets per cell of many episodes."""
    task = make_task(ENV, world_count, SMALL | {"observation": "full"} | settings)
    seed_worlds(task, 5)
    observation = task.reset(task.all_rows)
    cells = math.prod(task.settings.shape)
    return observation, task.state(task.all_rows)[:, :cells].reshape(-1, *task.settings.shape)


def test_finds_are_rewarded_at_last_assignment_of_round():
    env, _ = make_env_with_targets([(0, 1), (2, 3), (1, 0)], rounds=2)
    steps = [env.step(action) for action in (1, 11, 5, 6)]
    assert [step[1] for step in steps] == [0, 2, 0, 0]
    assert [step[2] for step in steps] == [False, False, False, True]
    assert [step[0]["time_left"].item() for step in steps] == [1, 0.5, 0.5, 0]
    final = steps[-1][4]
    assert (final["found"], final["targets"], final["is_success"]) == (2, 3, False)


def test_duplicate_assignment_finds_target_once():
    env, _ = make_env_with_targets([(0, 1), (2, 3)])
    mask = env.step(1)[4]["action_mask"]
    assert np.flatnonzero(mask == 0).tolist() == [1]
    _, reward, _, _, info = env.step(1)
    assert reward == 1
    assert info["action_mask"].all()


def test_assignment_to_closed_cell_keeps_pose_at_no_cost():
    closed = {"no_fly": [(0, 1)], "blocked": [(2, 2)], "starts": [(1, 1)], "travel_cost": 0.5}
    env, observation = make_env_with_targets([(0, 1)], **closed)
    assert np.flatnonzero(observation["action_mask"] == 0).tolist() == [1, 10]
    assert env.step(1)[1] == 0
    observation, reward, *_ = env.step(10)
    assert reward == 0
    assert observation["pose"][:, :2].tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(("starts", "first_round"), [(None, [0, 0]), ([(0, 0), (2, 0)], [3, 1])])
def test_travel_cost_uses_manhattan_distance(starts, first_round):
    env, _ = make_env_with_targets([(1, 1)], rounds=2, travel_cost=0.25, starts=starts)
    steps = [env.step(action) for action in (3, 9, 8, 9)]
    flown = [*first_round, 5, 0]
    assert [step[1] for step in steps] == [-0.25 * cells for cells in flown]
    assert steps[-1][4]["flown"] == sum(flown)


def test_vehicles_read_footprint_and_clear_visited_cell():
    env, _ = make_env_with_targets([(0, 1), (2, 3)], n_agents=1, sensor=PERFECT, **FLAT)
    a, b = env.step(4)[0]["counts"]
    assert a.tolist() == [[1, 2, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]]
    assert b.tolist() == [[2, 1, 1, 1], [2, 2, 1, 1], [2, 2, 1, 1]]


def test_view_matches_documented_formulas():
    env, _ = make_env_with_targets(
        [(0, 0)], n_agents=3, starts=[(2, 3)], travel_cost=0.3, blocked=[(2, 0)]
    )
    observation = env.step(1)[0]
    features = observation["view"][: -layout.SUMMARY_SIZE].reshape(3, 4, layout.FEATURE_COUNT)
    a, b = observation["counts"]
    is_open = np.arange(12).reshape(3, 4) != 8
    mean = is_open * (2 * a / (a + b) - 1)
    padded = np.pad(mean, 1)
    rows, columns = np.indices((3, 4))
    expected = [
        mean,
        is_open * 2 / (a + b),
        (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4,
        is_open & (rows * 4 + columns != 1),
        np.outer([3, 2, 1], [2, 3, 2, 1]) / 9,
        np.minimum(0.3 * (2 - rows + 3 - columns), 1),
    ]
    np.testing.assert_allclose(features, np.stack(expected, axis=-1), atol=1e-6)
    np.testing.assert_allclose(observation["view"][-2:], [1, 2 / 3])


@pytest.mark.parametrize("weights", [[1, 2, 3, 0], [1e12, 1, 3, 1e-30]])
def test_targets_are_drawn_without_replacement(weights):
    _, occupancy = reset_batch(20_000, shape=(1, 4), prior_map=[weights], n_targets=2)
    assert occupancy.max() == 1
    exact = np.zeros(4)
    for first, second in itertools.permutations(range(4), 2):
        remaining_weight = sum(weights[:first] + weights[first + 1 :])
        exact[[first, second]] += weights[first] / sum(weights) * weights[second] / remaining_weight
    np.testing.assert_allclose(occupancy.mean(axis=0)[0], exact, atol=0.012)


def test_the_prior_is_clipped_normal_counts():
    observation, occupancy = reset_batch(4000)
    for occupied, typical in ((0, (3, 5)), (1, (4, 3))):
        for component, centre in enumerate(typical):
            counts = observation["counts"][:, component][occupancy == occupied]
            assert (counts.min(), counts.max()) == (1, 5)
            thresholds = np.array([1, 2.5, 4, 4.999])
            fractions = (counts[:, None] <= thresholds).mean(axis=0)
            np.testing.assert_allclose(fractions, stats.norm.cdf(thresholds, centre, 2), atol=0.015)


def test_prior_map_replaces_noisy_counts_unless_prior_noise_is_set():
    flat = {"prior_map": np.ones((3, 4))}
    assert (reset_batch(3, **flat)[0]["counts"] == 3).all()
    both = reset_batch(3, **flat, prior_noise=0)
    assert (both[0]["counts"][:, 0] == np.where(both[1], 6, 5)).all()


def test_survey_samples_true_sensor_and_weights_by_believed_sensor():
    believed = PERFECT | {"detection": [0.9], "false_alarm": [0.4]}
    truth = {"sensor": {"detection": [0.6], "false_alarm": [0.1]}}
    observation, occupancy = reset_batch(
        3000, survey_looks=(2, 6), sensor=believed, truth=truth, **FLAT
    )
    survey = observation["survey"]
    looks = survey.sum(axis=1)
    assert np.unique(looks).tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(observation["counts"], 1 + 0.5 * survey)
    for occupied, rate in ((0, 0.1), (1, 0.6)):
        cells = occupancy == occupied
        assert survey[:, 0][cells].sum() / looks[cells].sum() == pytest.approx(rate, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_agents": 13}, "n_agents is 13, but there are only 12 cells"),
        ({"n_targets": (1, 12), "blocked": [(0, 0)]}, "n_targets is 12, but there are only 11"),
        ({"starts": [(0, 0)]}, "starts has no effect"),
        ({"travel_cost": 0.1, "rounds": 1}, "travel_cost=0.1 has no effect"),
        ({"survey_looks": -1}, "survey_looks must be"),
        ({"prior_noise": math.inf}, "prior_noise must be"),
        ({"horizon": 5}, "no setting 'horizon'"),
    ],
)
def test_invalid_or_ineffective_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV, **(SMALL | settings))


def test_scene_shows_only_assigned_vehicles():
    env, _ = make_env_with_targets([(0, 0)])
    task = env.unwrapped.task
    assert task.scene(0).vehicles == []
    env.step(5)
    assert [(vehicle.cell, len(vehicle.footprint)) for vehicle in task.scene(0).vehicles] == [
        ((1, 1), 0)
    ]
    env.step(11)
    assert [len(vehicle.footprint) for vehicle in task.scene(0).vehicles] == [8, 3]
