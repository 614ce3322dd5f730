"""`map_radius`: the cropped map equals the centre of the whole one."""

import gymnasium as gym
import numpy as np
import pytest

import search_envs  # noqa: F401
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds


@pytest.mark.parametrize("radius", [1, 5, 30])
@pytest.mark.parametrize(
    "env_id",
    [
        "UncertainSearch-v0",
        "UncertainSearchCentral-v0",
        "UncertainSearchTeam-v0",
        "SearchMission-v0",
    ],
)
def test_crop_equals_centre_of_whole_map(env_id, radius):
    whole, cropped = (
        make_task(env_id, 6, {"observation": "map", "map_radius": value})
        for value in (None, radius)
    )
    random = np.random.default_rng(0)
    for task in (whole, cropped):
        seed_worlds(task, 2)
    images, crops = (task.reset(task.all_rows) for task in (whole, cropped))
    assert crops.shape[-3:] == cropped.observation_space.shape
    assert crops.shape[-2:] == (2 * radius + 1,) * 2
    for _ in range(12):
        center = images.shape[-1] // 2
        reach = min(radius, center - 1)
        expected, actual = (
            array[..., middle - reach : middle + reach + 1, middle - reach : middle + reach + 1]
            for array, middle in ((images, center), (crops, radius))
        )
        np.testing.assert_array_equal(actual, expected)
        whole.actions[...] = cropped.actions[...] = random.integers(4, size=whole.actions.shape)
        images, crops = whole.step(), cropped.step()


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("UncertainSearch-v0", {"map_radius": 3}, 'expected observation="map"'),
        ("SearchMission-v0", {"map_radius": 3, "observation": "raw"}, "has no effect"),
        ("UncertainSearch-v0", {"map_radius": 0, "observation": "map"}, "map_radius must be"),
        ("UncertainSearchMemory-v0", {"map_radius": 3}, "no setting 'map_radius'"),
    ],
)
def test_invalid_radius_is_rejected(env_id, settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **settings)


def test_crops_of_different_grids_share_a_batch():
    variants = [{"shape": (8, 8)}, {"shape": (40, 40)}]
    envs = gym.make_vec("UncertainSearch-v0", 4, observation="map", map_radius=4, variants=variants)
    assert envs.reset(seed=0)[0].shape == (4, 6, 9, 9)
