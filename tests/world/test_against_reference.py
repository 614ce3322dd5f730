"""Compare the kernels with the reference implementation, step by step."""

import math

import gymnasium as gym
import numpy as np
import pytest
import reference

import search_envs
from search_envs.world import view

WALL = [(1, 2), (2, 2), (3, 2), (3, 3)]
ZONE = [(0, 4), (1, 4), (4, 0)]
SQUARE = {"footprint": "square", "detection": (0.95, 0.6), "false_alarm": (0.0, 0.2)}
MAP = np.random.default_rng(0).random((5, 7)) ** 3

CASES = {
    "default": {"shape": (7, 13)},
    "no row padding": {"shape": (11, 16)},
    "several blocks": {"shape": (12, 35), "stay_weight": 0.5},
    "wide": {
        "shape": (6, 130),
        "blocked": [(2, 20), (4, 100)],
        "drift": (0.1, 0.2),
        "half_life": 9,
    },
    "tall": {"shape": (21, 3), "half_life": 5},
    "one row": {"shape": (1, 17)},
    "static targets": {"shape": (6, 5), "stay_weight": math.inf, "sensor": SQUARE},
    "terrain": {"shape": (5, 7), "blocked": WALL, "no_fly": ZONE, "sensor": SQUARE},
    "drift": {"shape": (5, 7), "blocked": WALL, "drift": (0.1, -0.3), "half_life": 9},
    "maximum drift": {"shape": (4, 6), "drift": (0, 1), "half_life": 9},
    "map": {"shape": (5, 7), "prior_map": MAP, "blocked": WALL},
}


def make_reference_belief(settings, counts):
    stay_weight = settings.get("stay_weight", 10)
    q = reference.make_transition_matrix(
        settings["shape"], stay_weight, settings.get("blocked", ()), settings.get("drift", (0, 0))
    )
    half_life = settings.get("half_life", 10 * (stay_weight + 4) / 4)
    return reference.Belief(counts, q, half_life, counts if "prior_map" in settings else None)


@pytest.mark.parametrize("settings", CASES.values(), ids=CASES)
def test_pose_belief_and_view_match_reference(settings):
    env = gym.make("UncertainSearch-v0", observation="full", n_targets=30, horizon=40, **settings)
    sensor = env.unwrapped.task.settings.sensors[0]
    blocked, no_fly = settings.get("blocked", ()), settings.get("no_fly", ())
    open_cells = set(reference.list_cells(settings["shape"])) - set(blocked)
    observation, _ = env.reset(seed=3)
    belief, pose = (
        make_reference_belief(settings, observation["counts"]),
        tuple(observation["pose"]),
    )
    for step, action in enumerate(np.random.default_rng(1).choice([0, 0, 0, 1, 2, 3, 4], 40), 1):
        observation, _, terminated, _, _ = env.step(action)
        previous_pose, pose = pose, reference.apply_move(pose, action, open_cells - set(no_fly))
        assert tuple(observation["pose"]) == pose
        footprint = reference.list_footprint(pose, sensor.footprint, len(sensor.detection))
        assert list(observation["readings"] >= 0) == [cell in open_cells for cell, _ in footprint]
        belief.update([(pose, sensor, observation["readings"])])
        np.testing.assert_allclose(observation["counts"], belief.counts, rtol=2e-5)
        weights = np.subtract(sensor.detection, sensor.false_alarm)
        pairs = zip(footprint, observation["readings"], strict=True)
        sightings = {
            cell: weights[distance - 1] for (cell, distance), reading in pairs if reading == 1
        }
        latest = (sightings, observation["finds"][0], 4 if pose == previous_pose else action)
        expected = reference.compute_view(
            belief.counts, pose, *latest, 1 - step / 40, no_fly, blocked
        )
        np.testing.assert_allclose(observation["view"], expected, atol=5e-5)
        if terminated:
            break
    assert step > 5


def test_each_belief_matches_reference_for_received_messages():
    settings = {"shape": (9, 18)}
    env = search_envs.parallel_env(
        "UncertainSearchTeamHard-v0", observation="full", n_agents=5, message_loss=0.4, **settings
    )
    sensors, generator = env.task.settings.sensors, np.random.default_rng(2)
    observations, _ = env.reset(seed=4)
    beliefs = {
        name: make_reference_belief(settings, observation["counts"])
        for name, observation in observations.items()
    }
    assert not np.array_equal(beliefs["uav_0"].counts, beliefs["uav_1"].counts)
    for _ in range(25):
        observations, *_ = env.step({name: generator.integers(5) for name in env.agents})
        senders = list(observations.values())
        for name, observation in observations.items():
            arrived = np.flatnonzero(observation["team_ages"] == 0)
            for sender in arrived:
                assert math.dist(senders[sender]["pose"][:2], observation["pose"][:2]) <= 4
            beliefs[name].update(
                [(senders[i]["pose"], sensors[i], senders[i]["readings"][i]) for i in arrived]
            )
            np.testing.assert_allclose(observation["counts"], beliefs[name].counts, rtol=2e-5)


def test_prior_map_sets_initial_counts():
    weights = np.array([[0.0, 1, 3], [4, 2, 99]])
    env = gym.make("UncertainSearch-v0", observation="full", prior_map=weights, blocked=[(1, 2)])
    a, b = env.reset(seed=0)[0]["counts"]
    np.testing.assert_allclose(a, [[1, 1 + 4 / 3, 3.4], [1 + 8 / 3, 3, 1]], rtol=1e-6)
    np.testing.assert_allclose(a + b, [[6, 6, 6], [6, 6, 2]], rtol=1e-6)


def test_view_encodes_teammates_crowding_and_rank():
    env = search_envs.parallel_env(shape=(20, 24), n_agents=5)
    poses = [(10, 10, 1), (10, 14, 1), (8, 10, 2), (10, 10, 0), (19, 1, 3)]
    views, _ = env.reset(seed=0, options={"agents": poses})
    nearest = [[1, 0, 0, 0, -1], [1, 0, -2 / 6, 0, 1], [1, 4 / 8, 0, 1, 0]]
    np.testing.assert_allclose(views["uav_0"][view.TEAMMATES], np.ravel(nearest), atol=1e-6)
    assert list(views["uav_0"][view.CROWDING]) == [0.5, 0, 0, 0.5, 0, 0, 0.5, 0]
    assert (views["uav_0"][view.RANK], views["uav_3"][view.RANK]) == (0, 0.5)


def test_mirrored_world_gives_mirrored_view():
    weights = np.random.default_rng(5).random((14, 23)) ** 4
    poses = [(3, 4, 1), (9, 15, 0), (4, 2, 3), (12, 20, 2)]
    mirrored_poses = [(row, 22 - column, -heading % 4) for row, column, heading in poses]
    original, _ = search_envs.parallel_env(prior_map=weights).reset(options={"agents": poses})
    mirrored, _ = search_envs.parallel_env(prior_map=weights[:, ::-1]).reset(
        options={"agents": mirrored_poses}
    )
    order, signs = view.compute_mirror(view.TEAM_SIZE)
    for name in original:
        np.testing.assert_allclose(original[name][order] * signs, mirrored[name], atol=1e-5)
