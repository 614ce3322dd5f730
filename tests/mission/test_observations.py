"""Compare a mission's "map" and "raw" observations with the "full" one."""

import numpy as np
import pytest

import search_envs
from search_envs.mission import view
from search_envs.world import raw

TEAM = "SearchMissionTeam-v0"
SETTINGS = {"shape": (9, 13), "battery": 12, "horizon": 30, "n_targets": 60, "n_agents": 2}


def iterate_observation_pairs(observation_type):
    """Yield each agent's observation of this type and its full one, over a random flight."""
    envs = [
        search_envs.make_team_vec(TEAM, 1, observation=name, **SETTINGS)
        for name in (observation_type, "full")
    ]
    for env in envs:
        env.reset(seed=3)
    for actions in np.random.default_rng(0).integers(7, size=(29, 1, 2)):
        observation, full = (env.step(actions)[0] for env in envs)
        assert observation in envs[0].observation_space
        for agent in range(2):
            yield observation[0, agent], {name: array[0, agent] for name, array in full.items()}


def centre_on_pose(cells, pose, side):
    """Return the map `cells` as a `side`×`side` image centred on `pose`, with its heading up."""
    row, column, heading = pose
    padded = np.pad(cells, side)[row + side // 2 :, column + side // 2 :]
    return np.rot90(padded[: side + 1, : side + 1], heading)[:side, :side]


def test_map_adds_visibility_range_altitude_and_charge():
    for image, full in iterate_observation_pairs("map"):
        fractions, altitude = image / 255, full["altitudes"][full["index"][0]]
        proximity = np.maximum(1 - full["homeward"] / SETTINGS["battery"], 0)
        for channel, expected in [
            (
                view.VISIBILITY_CHANNEL,
                centre_on_pose(full["visibility"], full["pose"], image.shape[1]),
            ),
            (view.RANGE_CHANNEL, centre_on_pose(proximity, full["pose"], image.shape[1])),
            (view.ALTITUDE_CHANNEL, altitude / 2),
            (view.CHARGE_CHANNEL, full["charge"][0] / SETTINGS["battery"]),
        ]:
            np.testing.assert_allclose(fractions[channel], expected, atol=0.6 / 255)


def test_raw_holds_status_visibility_and_readings():
    for observation, full in iterate_observation_pairs("raw"):
        status, visibility, flight_raw = np.split(
            observation, [view.STATUS.stop, view.STATUS.stop + 49]
        )
        readings = full["readings"][full["index"][0]]
        np.testing.assert_array_equal(status, full["view"][view.STATUS])
        np.testing.assert_array_equal(
            flight_raw[raw.TIME_LEFT.stop + raw.FOUND.stop :][:49], readings
        )
        np.testing.assert_array_equal(visibility > 0, readings >= 0)
        if readings[0] >= 0:
            assert visibility[0] == pytest.approx(full["visibility"][tuple(full["pose"][:2])])
