"""The generated levels: their sets, priors and target motion."""

import numpy as np
import pytest
from scipy import stats

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.mission.landscape import Cover
from search_envs.mission.target_motion import compute_believed_transitions

STEPS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def reset_task(world_count, seed=0, **settings):
    task = make_task("SearchMission-v0", world_count, {"observation": "full", **settings})
    seed_worlds(task, seed)
    return task, task.reset(task.all_rows)


def sample_covers(world_count, seed=0, **settings):
    return {
        cover.tobytes()
        for cover in reset_task(world_count, seed, shape=(12, 12), **settings)[1]["cover"]
    }


def get_occupancy(task):
    size = np.prod(task.settings.shape)
    return task.state(task.all_rows)[:, :size].reshape(-1, *task.settings.shape)


def test_test_levels_are_fixed_and_disjoint_from_training_levels():
    test = sample_covers(12_000, levels="test")
    assert len(test) == 1000
    assert sample_covers(500, seed=1, levels="test") <= test
    unlimited, limited = sample_covers(4000), sample_covers(400, levels=16)
    assert (len(unlimited), len(limited)) == (4000, 16)
    assert limited < sample_covers(4000, seed=2, levels=256)
    assert not test & (unlimited | limited)


@pytest.mark.parametrize("shape", [(32, 32), (8, 8), (9, 41)])
def test_every_target_starts_on_land_within_a_round_trip(shape):
    task, observation = reset_task(300, shape=shape, battery=40)
    is_valid_start = (
        (observation["cover"] != Cover.WATER)
        & (observation["terrain"] == 1)
        & (observation["homeward"] <= 20)
    )
    assert not get_occupancy(task)[~is_valid_start].any()
    assert ((observation["prior"] > 0) == is_valid_start).all()
    np.testing.assert_allclose(observation["prior"].mean(axis=(1, 2)), 1, atol=1e-4)
    assert (
        set(np.unique(observation["cover"])) == set(Cover) and (observation["terrain"] == -1).any()
    )


@pytest.mark.parametrize(("wrong_priors", "fits"), [(0, True), (1, False)])
def test_targets_follow_the_prior_unless_it_is_wrong(wrong_priors, fits):
    task, observation = reset_task(
        3000, levels=1, shape=(12, 14), n_targets=20, wrong_priors=wrong_priors
    )
    is_counted = (observation["prior"][0] > 0) & (
        observation["homeward"][0] > 0
    )  # The reset reads the base.
    observed, expected = (
        get_occupancy(task).sum(axis=0, dtype=float)[is_counted],
        observation["prior"][0][is_counted].astype(float),
    )
    assert (
        stats.chisquare(observed, expected * observed.sum() / expected.sum()).pvalue > 1e-3
    ) == fits


@pytest.mark.parametrize("shape", [(10, 16), (9, 21)])
def test_targets_and_belief_move_by_cover_preference(shape):
    settings = {"levels": 1, "shape": shape, "stay_weight": 3, "half_life": "inf", "n_targets": 50}
    task, observation = reset_task(2000, **settings, sensor={"detection": (0, 0, 0)})
    preferences = np.pad(np.array([1, 1, 1, 0, 1.5])[observation["cover"][0]], 1)
    weights = np.stack(
        [np.roll(preferences, np.negative(step), (0, 1)) for step in STEPS] + [3 * preferences], -1
    )[1:-1, 1:-1]
    weights[observation["cover"][0] == Cover.WATER] = 0, 0, 0, 0, 1
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(
        compute_believed_transitions(task.settings, observation["cover"][:1])[0],
        probabilities,
        atol=1e-6,
    )

    def propagate_mass(mass):
        parts = np.pad(mass[..., None] * probabilities, [(1, 1), (1, 1), (0, 0)])
        return sum(
            np.roll(parts[..., direction], step, (0, 1))
            for direction, step in enumerate([*STEPS, (0, 0)])
        )[1:-1, 1:-1]

    before = get_occupancy(task).sum(axis=0, dtype=float)
    task.actions[:] = 4
    after = task.step()
    expected = propagate_mass(before)
    deviation = np.sqrt(expected + 1)
    assert (np.abs(get_occupancy(task).sum(axis=0) - expected) < 5 * deviation).all()
    assert (np.abs(before - expected) > 5 * deviation).any()  # Static targets would fail.
    a, b = observation["counts"][0] - 1
    np.testing.assert_allclose(
        after["counts"][0] - 1,
        [propagate_mass(a), propagate_mass(b) / propagate_mass(np.ones(shape))],
        atol=1e-4,
    )


def test_fixed_base_is_flyable_on_every_level():
    _, observation = reset_task(300, starts=[(3, 29, 2)])
    assert (observation["pose"] == (3, 29, 2)).all()
    assert (observation["homeward"][:, 3, 29] == 0).all() and (
        observation["terrain"][:, 3, 29] == 1
    ).all()
