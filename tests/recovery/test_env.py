"""The ActiveSearch environments with one agent, against direct computations."""

import itertools
from operator import attrgetter
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.recovery import state
from search_envs.recovery.regions import Rectangles, Views
from search_envs.recovery.settings import RecoverySettings

RECTANGLES, CAMERA, TEAM = "ActiveSearch-v0", "ActiveSearchCamera-v0", "ActiveSearchTeam-v0"


def make_reset_task(env_id, worlds=1, **settings):
    task = make_task(env_id, worlds, {"observation": "full"} | settings)
    seed_worlds(task, 3)
    return task, task.reset(task.all_rows)


def run_random_steps(task, steps, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        set_actions(task, rng.integers(task.action_limits, size=task.actions.shape))
        observation = task.step()
    return observation


def list_spans(side):
    return list(itertools.combinations(range(side + 1), 2))


def test_rectangle_actions_masks_and_sums_match_enumeration():
    rectangles, values = Rectangles((3, 5)), np.random.default_rng(0).random(15)
    matrix = np.random.default_rng(1).random((15, 15))
    sums, forms = rectangles.sum_regions(values), rectangles.compute_quadratic_forms(matrix)
    for region, (rows, columns) in enumerate(itertools.product(list_spans(3), list_spans(5))):
        mask = np.zeros((3, 5))
        mask[slice(*rows), slice(*columns)] = 1
        mask = mask.ravel()
        assert (rectangles.action(rows, columns) == rectangles.to_actions(region)).all()
        assert (rectangles.masks(region) == mask).all()
        assert rectangles.find_containing(7)[region] == mask[7]
        assert (sums[region], forms[region]) == pytest.approx((mask @ values, mask @ matrix @ mask))
    assert len(Rectangles((8, 16))) == 4896
    with pytest.raises(ValueError, match="stop in rows"):
        rectangles.action((2, 2), (0, 1))


def test_camera_wedge_is_clipped_to_grid():
    views = Views((4, 7))
    north = ["######.", ".####..", "..##...", "......."]
    east = ["....###", ".....##", "......#", "......."]
    for pose, expected_rows in [((3, 3, 0), north), ((0, 3, 1), east)]:
        mask = views.masks(views.action(*pose)).reshape(4, 7)
        assert ["".join(".#"[value] for value in row) for row in mask] == expected_rows
    assert (Views((8, 16)).cells.max(axis=1) >= 0).sum() == 464


def test_constant_axis_paths_match_state_fields():
    """`Handle` ignores an unknown path, which would only make the step slower."""
    settings = RecoverySettings()
    worlds = state.make_worlds(settings, Rectangles(settings.shape), 1)
    fields = SimpleNamespace(**worlds._asdict(), **state.make_workspace(settings)._asdict())
    for path, axes in state._AXES.items():
        assert max(np.ndim(attrgetter(path)(fields)), 1) == len(axes.split())


def test_targets_are_distinct_and_uniform():
    task, _ = make_reset_task(RECTANGLES, 4000, shape=(2, 5), n_targets=(2, 4))
    maps = task.state(task.all_rows)
    assert stats.chisquare(np.bincount((maps != 0).sum(axis=1), minlength=5)[2:]).pvalue > 1e-3
    assert stats.chisquare((maps != 0).sum(axis=0)).pvalue > 1e-3
    assert stats.kstest(maps[maps != 0], stats.norm(16, 2).cdf).pvalue > 1e-3


def test_rectangle_reading_is_scaled_sum_with_unit_noise():
    task, _ = make_reset_task(RECTANGLES, 100, shape=(5, 7), budget=20)
    observation = run_random_steps(task, 20)
    masks = task.regions.masks(observation["regions"])
    sums = np.einsum("wtc,wc->wt", masks, task.state(task.all_rows))
    noise = observation["readings"][..., 0] - sums / np.sqrt(masks.sum(axis=-1))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


def test_camera_noise_scales_with_depth_and_estimate_is_exact():
    task, _ = make_reset_task(CAMERA, 40, shape=(5, 7), budget=20)
    observation, maps = run_random_steps(task, 20), task.state(task.all_rows)
    cells, depths = task.regions.cells[observation["regions"]], np.repeat([1, 2, 3], [2, 4, 6])
    noise = (observation["readings"] - maps[np.arange(40)[:, None, None], cells]) / depths
    assert stats.kstest(noise[cells >= 0], "norm").pvalue > 1e-3
    assert not observation["readings"][cells < 0].any()
    for cell in np.unique(cells[0][cells[0] >= 0]):
        values = observation["readings"][0][cells[0] == cell]
        noise_covariance = np.diag(np.broadcast_to(depths, cells[0].shape)[cells[0] == cell] ** 2.0)
        occupied = (
            4 / 35 * stats.multivariate_normal.pdf(values - 5, cov=noise_covariance + (5 / 8) ** 2)
        )
        empty = 31 / 35 * stats.multivariate_normal.pdf(values, cov=noise_covariance)
        assert observation["estimate"][0, cell] == pytest.approx(
            occupied / (occupied + empty), abs=1e-5
        )


@pytest.mark.parametrize("env_id", [RECTANGLES, CAMERA])
def test_reward_is_error_decrease_minus_travel_cost(env_id):
    task, observation = make_reset_task(env_id, 5, budget=12)
    truth, position, elapsed = task.state(task.all_rows) != 0, np.zeros((5, 2)), 0
    for step in range(12):
        before = ((observation["estimate"] - truth) ** 2).sum(axis=1)
        observation = run_random_steps(task, 1, step)
        previous_position, position = position, np.transpose(np.divmod(task.actions // 4, 16))
        travel = np.hypot(*(position - previous_position).T) / 8 if env_id == CAMERA else 0
        decrease = before - ((observation["estimate"] - truth) ** 2).sum(axis=1)
        assert task.rewards == pytest.approx(decrease - 0.02 * travel, abs=1e-5)
        elapsed += 1 + travel
        position = position if env_id == CAMERA else previous_position
    assert task.metrics(task.all_rows)["elapsed"] == pytest.approx(elapsed)


def test_observations_are_independent_of_unmeasured_cells():
    (first, _), (second, _) = make_reset_task(RECTANGLES), make_reset_task(RECTANGLES)
    second.worlds.maps[0, 64:] = 16 * (np.arange(64) % 7 == 0)
    for column in range(12):
        for task in (first, second):
            set_actions(task, [task.regions.action((0, 4), (column, column + 4))])
        np.testing.assert_equal(first.step(), second.step())


def compute_uncertainties(observation, regions):
    probabilities = observation["estimate"][0].astype(float)
    announcement_counts = regions.masks(
        observation["announced"][0][observation["announced"][0] >= 0]
    ).sum(axis=0)
    assert announcement_counts.any()
    return np.minimum(probabilities, 1 - probabilities) * 0.25**announcement_counts


@pytest.mark.parametrize("shape", [(3, 7), (6, 19)])
def test_rectangle_view_matches_brute_force(shape):
    task, _ = make_reset_task(TEAM, shape=shape, n_targets=2)
    observation, rectangles = run_random_steps(task, 12), task.regions
    uncertainty = rectangles.sum_regions(compute_uncertainties(observation, rectangles))
    expected = []
    for score in (
        uncertainty * (1 - uncertainty) / (1 + rectangles.areas / 64),
        uncertainty**2 / rectangles.areas,
    ):
        table = score.clip(0).reshape(task.action_space.nvec) / score.max()
        expected.append(np.append(table.max(axis=1), table.max(axis=0)))
    expected.append([(stop - start) / side for side in shape for start, stop in list_spans(side)])
    assert observation["view"][0, :-3] == pytest.approx(np.ravel(expected, "F"), abs=1e-4)


@pytest.mark.parametrize("shape", [(3, 7), (6, 19)])
def test_camera_view_matches_brute_force(shape):
    task, _ = make_reset_task(TEAM, shape=shape, sensor="camera")
    observation, views = run_random_steps(task, 12), task.regions
    seen = np.add.reduceat(
        np.append(compute_uncertainties(observation, views), 0)[views.cells], [0, 2, 6], axis=1
    )
    times = views.compute_distances(observation["cell"][0, 0]) / 8
    expected = np.column_stack([seen / seen.max(), times / (1 + times)])
    assert observation["view"][0, :-3] == pytest.approx(expected.ravel(), abs=1e-5)


def test_recovery_follows_the_half_max_rule():
    task, _ = make_reset_task(RECTANGLES, 3, shape=(1, 4), n_targets=1)
    task.worlds.maps[:] = [16, 0, 16, 0]
    estimates = [[16, 8.4, 8.6, -3], [16, 8.6, 16, 0], [16, 0, 8.4, 0]]
    assert task.is_recovered(task.all_rows, estimates).tolist() == [True, False, False]
    with pytest.raises(ValueError, match=r"estimates\.shape"):
        task.is_recovered(task.all_rows, np.zeros((3, 1)))


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        (RECTANGLES, {"shape": (60, 60)}, "2,500 cells"),
        (RECTANGLES, {"shape": (2, 2)}, "n_targets"),
        (RECTANGLES, {"speed": 3}, "no setting 'speed'"),
        (CAMERA, {"n_agents": 2}, "no setting 'n_agents'"),
        (CAMERA, {"speed": "inf", "travel_cost": 1}, "travel_cost"),
        (TEAM, {"travel_cost": 1}, 'needs sensor="camera"'),
        (TEAM, {"message_loss": 2}, "message_loss"),
    ],
)
def test_invalid_setting_error_names_the_setting(env_id, settings, message):
    with pytest.raises(ValueError, match=message):
        make_task(env_id, 1, settings)


def test_invalid_action_raises():
    env = gym.make(RECTANGLES)
    env.reset(seed=0)
    for action in ([36, 0], [0, -1], 5):
        with pytest.raises(ValueError, match="action"):
            env.step(action)
