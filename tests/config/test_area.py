import json

import gymnasium as gym
import numpy as np
import pytest

import baselines
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.resolver import resolve_settings
from search_envs.world.motion import compute_transitions

SOLO = "UncertainSearch-v0"
MAP = np.array([[0.0, 1, 2, 0], [4, 0, 0, 1], [0, 0, 8, 0]])
BLIND = {"detection": [0, 0, 0], "false_alarm": [0, 0, 0]}
HOVER = 4


def make_settings(**values):
    return resolve_settings(SOLO, values)


def start_task(world_count, **values):
    task = make_task(SOLO, world_count, {"observation": "full"} | values)
    seed_worlds(task, 0)
    return task, task.reset(task.all_rows)


def get_occupancy(task):
    rows, columns = task.settings.shape
    return task.state(task.all_rows)[:, : rows * columns].reshape(-1, rows, columns)


def run_hover_steps(task, steps):
    for _ in range(steps):
        set_actions(task, np.full(task.num_worlds, HOVER))
        observation = task.step()
    return observation


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_prior_map_on_any_scale_sets_target_distribution_and_counts(scale):
    task, observation = start_task(500, prior_map=MAP * scale, prior_strength=6, n_targets=40)
    fractions = get_occupancy(task).mean(axis=0) / 40
    np.testing.assert_allclose(fractions, MAP / MAP.sum(), atol=0.012)
    assert not fractions[MAP == 0].any()
    mean = MAP / (MAP + MAP.mean())
    np.testing.assert_allclose(observation["counts"][0], [1 + 6 * mean, 7 - 6 * mean], rtol=1e-6)


def test_prior_strength_can_be_a_map():
    strength = np.arange(12).reshape(3, 4)
    _, observation = start_task(1, prior_map=MAP, prior_strength=strength)
    np.testing.assert_allclose(observation["counts"][0].sum(axis=0), 2 + strength, rtol=1e-6)


def test_resampling_preserves_totals_drift_and_closed_cells():
    fine = MAP.repeat(2, 0).repeat(2, 1)
    zone = np.zeros((6, 8))
    zone[5, 7] = 1
    drift = np.broadcast_to((0.1, -0.2), (6, 8, 2))
    settings = make_settings(
        prior_map=fine, no_fly=zone, drift=drift, blocked=[(0, 0)], shape=(3, 4)
    )
    np.testing.assert_allclose(settings.prior_map, 4 * MAP)
    np.testing.assert_allclose(settings.drift, drift[:3, :4])
    assert np.argwhere(settings.no_fly).tolist() == [[2, 3]]
    assert np.argwhere(settings.blocked).tolist() == [[0, 0]]


def test_truth_affects_targets_but_not_belief():
    believed = {"prior_map": MAP, "sensor": BLIND, "starts": [(2, 0, 0)], "stay_weight": np.inf}
    corner = np.zeros((3, 4))
    corner[0, 0] = 1
    task, _ = start_task(4, **believed, truth={"prior_map": corner, "drift": (0, 1)})
    plain, _ = start_task(4, **believed)
    np.testing.assert_array_equal(
        run_hover_steps(task, 2)["counts"], run_hover_steps(plain, 2)["counts"]
    )
    assert np.argwhere(get_occupancy(task).sum(axis=0)).tolist() == [[0, 2]]
    assert task.settings.without_secrets().truth is None


def test_true_sensor_sets_readings_and_believed_sensor_sets_weights():
    always = {"detection": [1, 1, 1], "false_alarm": [1, 1, 1]}
    values = {"prior_map": np.ones((9, 9)), "prior_strength": 0, "starts": [(8, 4, 0)]}
    observation = run_hover_steps(start_task(1, **values, truth={"sensor": always})[0], 1)
    assert observation["readings"].all()
    assert observation["counts"][0, 0, 7, 4] == pytest.approx(1 + 0.9 - 0.02)


def test_true_motion_weights_replace_a_believed_drift():
    weights = np.broadcast_to([0, 0, 0, 0, 1], (3, 4, 5))
    settings = make_settings(shape=(3, 4), drift=(0, 0.5), truth={"motion_weights": weights})
    np.testing.assert_array_equal(compute_transitions(settings.apply_truth()), weights)


def test_drift_moves_targets_and_belief_equally():
    prior = np.zeros((21, 31))
    prior[10, 10] = 1
    values = {"prior_map": prior, "sensor": BLIND, "starts": [(0, 0, 0)], "n_targets": 40}
    task, _ = start_task(100, **values, drift=(-0.2, 0.5))
    evidence = run_hover_steps(task, 10)["counts"][0, 0] - 1
    for mass in (evidence, get_occupancy(task).sum(axis=0)):
        centre = (np.indices(mass.shape) * mass).sum(axis=(1, 2)) / mass.sum()
        np.testing.assert_allclose(centre, (8, 15), atol=0.1)


def test_vehicles_see_into_no_fly_cells_and_nothing_enters_blocked_ones():
    values = {"shape": (4, 5), "no_fly": [(1, 2)], "blocked": [(1, 1)], "starts": [(2, 2, 0)]}
    task, _ = start_task(200, **values)
    assert run_hover_steps(task, 1)["readings"][0, :3].clip(max=0).tolist() == [-1, 0, 0]
    random, visited, occupancy_sum = np.random.default_rng(0), set(), 0
    for _ in range(20):
        set_actions(task, random.integers(5, size=200))
        visited |= set(map(tuple, task.step()["pose"][:, :2].tolist()))
        occupancy_sum += get_occupancy(task).sum(axis=0)
    assert set(np.ndindex(4, 5)) - visited == {(1, 1), (1, 2)}
    assert np.argwhere(occupancy_sum == 0).tolist() == [[1, 1]]


def test_planners_route_around_no_fly_cells():
    goal, wall = np.zeros((2, 7, 9))
    goal[0, 8], wall[:6, 4] = 1, 1
    area = {"prior_map": goal, "no_fly": wall, "starts": [(0, 0)], "stay_weight": np.inf}
    result = baselines.evaluate("oracle", SOLO, 2, 1, **area, n_targets=1, horizon=20, workers=1)
    assert result.returns.tolist() == [1, 1]


def test_serialized_settings_contain_map_values():
    settings = make_settings(scenario="town", shape=(12, 18), drift=(0, 0.1))
    recorded = json.loads(json.dumps(settings.to_json(), allow_nan=False))
    assert ".csv" not in str(recorded)
    assert make_settings(**recorded).to_json() == recorded


def test_settings_copy_the_users_array():
    user_array = MAP.copy()
    env = gym.make(SOLO, prior_map=user_array)
    user_array[:] = 0
    np.testing.assert_array_equal(env.unwrapped.task.settings.prior_map, MAP)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"prior_map": -MAP}, "prior_map .* negative .* row 0, column 1"),
        ({"prior_map": MAP * np.nan}, "prior_map is all zero"),
        ({"prior_map": MAP * 0}, "prior_map is all zero"),
        ({"prior_map": [[1, 2], [3]]}, "prior_map is ragged"),
        ({"prior_map": np.full((4, 4), 1e308), "shape": (2, 2)}, "prior_map must be at most"),
        ({"prior_map": MAP, "blocked": MAP > 0}, "prior_map is zero in every cell"),
        ({"prior_map": MAP, "no_fly": MAP.T > 3}, "no_fly has shape 4×3"),
        ({"prior_map": MAP, "no_fly": np.zeros((5, 2))}, "no_fly has shape 5×2"),
        ({"prior_map": MAP, "no_fly": MAP}, "no_fly must be 0 or 1"),
        ({"prior_map": MAP, "prior_strength": MAP.T}, "prior_strength has shape 4×3"),
        ({"prior_map": MAP, "truth": {"prior_map": MAP.T}}, "truth: prior_map has shape 4×3"),
        ({"prior_map": MAP, "truth": {"prior_map": -MAP}}, "truth: prior_map .* negative"),
        ({"prior_map": MAP, "blocked": [(3, 0)]}, "blocked .* 3×4 grid"),
        ({"blocked": [(2, 3)], "starts": [(2, 3)]}, "starts .* blocked cell"),
        ({"no_fly": [(2, 3)], "starts": [(2, 3)]}, "starts .* no_fly cell"),
        ({"starts": [(16, 3)]}, "starts .* 16×16 grid"),
        ({"no_fly": np.ones((3, 4))}, "no cell to fly in"),
        ({"prior_strength": 2}, "does nothing"),
        ({"drift": (0.8, 0.8)}, "at most one cell"),
        ({"drift": (0, 0.1), "motion_weights": np.ones((3, 4, 5))}, "mutually exclusive"),
        ({"truth": {"drfit": (0, 0)}}, "Did you mean 'drift'"),
    ],
)
def test_invalid_area_raises_with_cause(values, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(SOLO, **values)
