"""Compare the "map" and "raw" observations with the "full" one."""

import numpy as np

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.world import image, raw

TEAM = "UncertainSearchTeamHard-v0"
SETTINGS = {"shape": (7, 19), "no_fly": [(2, 3)], "blocked": [(5, 11)], "horizon": 25}


def iterate_observation_pairs(observation_type):
    """Yield the settings, and each agent's observation of this type and full one, at each step."""
    tasks = [
        make_task(TEAM, 3, SETTINGS | {"observation": name}) for name in (observation_type, "full")
    ]
    for task in tasks:
        seed_worlds(task, 4)
        task.reset(task.all_rows)
    for actions in np.random.default_rng(0).integers(5, size=(20, 3, 4)):
        for task in tasks:
            task.actions[:] = actions
        observation, full = (task.step() for task in tasks)
        for index in np.ndindex(3, 4):
            yield (
                tasks[1].settings,
                observation[index],
                {name: array[index] for name, array in full.items()},
            )


def test_map_is_belief_centred_on_vehicle_and_rotated_to_heading():
    for settings, observation, full in iterate_observation_pairs("map"):
        (a, b), (row, column, heading), is_open = full["counts"], full["pose"], settings.open_cells
        maps = np.zeros((image.TIME_LEFT, *settings.shape))
        maps[image.MEAN], maps[image.SUPPORT] = is_open * a / (a + b), is_open * (1 - 1 / a)
        maps[image.TERRAIN] = (is_open.astype(float) + settings.flyable_cells) / 2
        for other, (pose, sensor) in enumerate(
            zip(full["team_poses"], settings.sensors, strict=True)
        ):
            if other != full["index"]:
                np.maximum.at(
                    maps[image.TEAMMATES], tuple(pose[:2]), 1 / (1 + full["team_ages"][other])
                )
            taps = np.flatnonzero(full["readings"][other] == 1)
            cells, weights = (
                sensor.taps(pose[2])[taps, :2] + pose[:2],
                np.diff(sensor.compute_tap_rates().T)[taps, 0],
            )
            np.maximum.at(maps[image.SIGHTINGS], tuple(cells.T), weights)
        window = np.pad(maps, [(0, 0), (22, 22), (22, 22)])[:, row : row + 45, column : column + 45]
        expected = np.rot90(window, heading, (1, 2))[:, :44, :44]
        np.testing.assert_allclose(observation[: image.TIME_LEFT], 255 * expected, atol=0.51)
        np.testing.assert_allclose(
            observation[image.TIME_LEFT], 255 * full["time_left"][0], atol=0.51
        )


def test_raw_encodes_only_received_messages():
    for settings, observation, full in iterate_observation_pairs("raw"):
        assert observation[raw.TIME_LEFT] == full["time_left"]
        assert observation[raw.LAST_MOVE].sum() == 1
        records = np.roll(
            observation[raw.TIME_LEFT.stop :].reshape(4, -1), full["index"][0], axis=0
        )
        poses = full["team_poses"]
        expected = [
            1 / (1 + full["team_ages"][:, None]),
            (poses[:, :2] + 0.5) / settings.shape,
            np.eye(4)[poses[:, 2]],
            full["finds"][:, None] > 0,
            full["readings"],
        ]
        np.testing.assert_allclose(records, np.hstack(expected), atol=1e-6)
