"""Compare the mission's rules with a reference implementation and the documented rates."""

import math

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from scipy import stats
from scipy.sparse import csgraph

from search_envs import make_sb3, make_team_vec
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.mission import view
from search_envs.mission.actions import MissionAction

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
STEPS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
RADIUS, DETECTION, FALSE_ALARM = (0, 1, 3), (0.9, 0.7, 0.35), (0.0, 0.01, 0.01)
STATIC_TARGETS = {"stay_weight": math.inf, "observation": "full"}


class ReferenceVehicle:
    """One vehicle's pose, altitude and battery."""

    def __init__(self, flyable, pose, battery, recharge=True):
        self.flyable, self.base = flyable, tuple(pose[:2])
        self.battery, self.recharge = battery, recharge
        self.state = (*pose, 0, battery)
        cells = np.argwhere(flyable)
        is_adjacent = np.abs(cells[:, None] - cells).sum(axis=2) == 1
        steps = csgraph.shortest_path(is_adjacent, indices=cells.tolist().index(list(self.base)))
        self.base_distances = dict(zip(map(tuple, cells.tolist()), steps, strict=True))

    def predict_state(self, action):
        row, column, heading, altitude, charge = self.state
        if action < 4:
            heading = (heading + action) % 4
            ahead = (row + STEPS[heading][0], column + STEPS[heading][1])
            row, column = ahead if ahead in self.base_distances else (row, column)
        next_altitude = min(
            max(altitude + (action == MissionAction.CLIMB) - (action == MissionAction.DESCEND), 0),
            2,
        )
        return row, column, heading, next_altitude, charge - (3 if next_altitude > altitude else 1)

    def compute_mask(self):
        next_states = [self.predict_state(action) for action in MissionAction]
        safe = [
            charge >= self.base_distances[row, column] + altitude
            for row, column, _, altitude, charge in next_states
        ]
        return safe if any(safe) else [True] * len(MissionAction)

    def step(self, action):
        """Apply `action`, and return whether the vehicle is lost."""
        *pose, altitude, charge = self.predict_state(action)
        landed = tuple(pose[:2]) == self.base and altitude == 0
        self.state = (*pose, altitude, self.battery if landed and self.recharge else max(charge, 0))
        return not landed and charge <= 0


@pytest.mark.parametrize("recharge", [True, False])
@pytest.mark.parametrize("masked", [True, False])
def test_pose_battery_and_mask_match_reference(masked, recharge):
    env = gym.make(SOLO, shape=(11, 16), battery=17, recharge=recharge, observation="full")
    rng, lost = np.random.default_rng(0), 0
    for seed in range(25):
        observation, info = env.reset(seed=seed)
        vehicle, terminated = (
            ReferenceVehicle(
                observation["terrain"] == 1, observation["pose"].tolist(), 17, recharge
            ),
            False,
        )
        while not terminated:
            assert info["action_mask"].tolist() == vehicle.compute_mask()
            action = int((rng.random(7) + masked * info["action_mask"]).argmax())
            observation, _, terminated, _, info = env.step(action)
            assert info["cost"] == vehicle.step(action)
            assert (
                *observation["pose"],
                observation["altitudes"][0],
                observation["charge"][0],
            ) == vehicle.state
            assert terminated or vehicle.state[-1] > 0
        assert info["lost"] == info["cost"]
        lost += info["lost"]
    assert lost == 0 if masked else lost > 15


def make_hovering_task(altitude, visibility, targets, world_count=4000, **settings):
    """Fly from a base at (4, 3) to `altitude` over (4, 4). Return the task and observation."""
    task = make_task(SOLO, world_count, {"visibility": visibility, **STATIC_TARGETS, **settings})
    seed_worlds(task, 3)
    task.reset(task.all_rows, {"agents": [(4, 3, 1)], "targets": [*targets, (8, 10)]})
    for action in [MissionAction.CLIMB] * altitude + [MissionAction.FORWARD]:
        task.actions[:] = action
        observation = task.step()
    return task, observation


def assert_frequency(outcomes, probability):
    assert stats.binomtest(int(outcomes.sum()), outcomes.size, probability).pvalue > 1e-4


@pytest.mark.parametrize("altitude", [1, 2])
def test_readings_follow_documented_probabilities(altitude):
    visibility = np.ones((9, 11))
    visibility[4, 5], visibility[3, 4] = 0.5, 0.25
    task, observation = make_hovering_task(altitude, visibility, [(4, 4), (4, 5), (3, 4), (3, 4)])
    taps = task.settings.sensor.taps(1)
    assert ((observation["readings"] >= 0) == (taps[:, 2] <= RADIUS[altitude])).all()
    target_visibilities = {(0, 0): [1], (0, 1): [0.5], (-1, 0): [0.25, 0.25], (1, 1): []}
    for offset, visibilities in target_visibilities.items():
        miss_probability = math.prod(1 - DETECTION[altitude] * factor for factor in visibilities)
        tap = taps[:, :2].tolist().index(list(offset))
        assert_frequency(
            observation["readings"][:, tap], 1 - (1 - FALSE_ALARM[altitude]) * miss_probability
        )
    assert not task.metrics(task.all_rows)["found"].any()


@pytest.mark.parametrize(
    ("truth", "rate"), [(None, 0.9), ({"sensor": {"detection": (0.6, 0.5, 0.3)}}, 0.6)]
)
def test_low_readings_find_target_independently(truth, rate):
    task, _ = make_hovering_task(0, np.full((9, 11), 0.5), [(4, 4), (4, 5)], truth=truth)
    first = task.rewards == 1
    assert_frequency(first, rate / 2)
    task.actions[:] = MissionAction.HOVER
    task.step()
    assert_frequency(task.rewards[~first], rate / 2)
    assert not task.rewards[first].any()


def test_launch_cell_is_read_at_reset_and_rewarded_in_first_step():
    task, _ = make_hovering_task(0, np.full((9, 11), 0.5), [(4, 3)])
    assert_frequency(task.rewards, 0.45)
    assert (task.rewards == task.metrics(task.all_rows)["found"]).all()


def test_belief_equals_exact_log_odds_for_static_targets():
    rng = np.random.default_rng(1)
    prior, visibility = rng.random((9, 20)) + 0.05, rng.integers(0, 65, (9, 20)) / 64
    env = gym.make(SOLO, prior_map=prior, visibility=visibility, n_targets=30, **STATIC_TARGETS)
    (observation, info), odds = env.reset(seed=0), np.log(prior / prior.mean())
    for _ in range(100):
        altitude, (*position, heading) = observation["altitudes"][0], observation["pose"]
        cells = env.unwrapped.task.settings.sensor.taps(heading)[:, :2] + position
        for cell, reading in zip(map(tuple, cells), observation["readings"], strict=True):
            if reading >= 0:
                miss, alarm = 1 - DETECTION[altitude] * visibility[cell], FALSE_ALARM[altitude]
                if reading and altitude == 0:
                    odds[cell] = np.nan  # A find resets the cell's evidence.
                else:
                    odds[cell] += np.log((1 - (1 - alarm) * miss) / alarm if reading else miss)
        known = ~np.isnan(odds)
        np.testing.assert_allclose(
            np.subtract(*observation["counts"])[known], odds[known], atol=2e-3
        )
        observation, *_, info = env.step(int((rng.random(7) + info["action_mask"]).argmax()))


def test_view_is_belief_rotated_to_heading():
    env, rng = gym.make(SOLO, shape=(13, 32), observation="full"), np.random.default_rng(2)
    observation, info = env.reset(seed=5)
    for _ in range(80):
        observation, *_, info = env.step(int((rng.random(7) + info["action_mask"]).argmax()))
        (row, column, heading), odds = (
            observation["pose"],
            np.subtract(*observation["counts"]).clip(max=8),
        )
        yields = np.maximum(1 + odds / 16, 0.25) ** 16 * observation["visibility"]
        windows = [
            (view.ODDS, (odds / 2).clip(-2)),
            (view.PROMISE, 4 * yields / (yields + 16)),
            (view.GROUND, np.where(observation["terrain"] == 1, observation["visibility"], -1)),
        ]
        for view_slice, values in windows:
            window = np.rot90(np.pad(values, 4)[row : row + 9, column : column + 9], heading)
            np.testing.assert_allclose(observation["view"][view_slice], window.ravel(), atol=1e-4)
        beyond = np.abs(np.indices(odds.shape).T - (row, column)).max(axis=-1).T > 4
        for view_slice, values in ((view.SURROUNDINGS, yields), (view.LEADS, (yields - 8).clip(0))):
            encoded = observation["view"][view_slice].astype(float)
            assert (32 * encoded / (2 - encoded)).sum() == pytest.approx(
                values[beyond].sum(), 1e-3, 1e-3
            )
        assert (view.decode_action_masks(observation["view"][None]) == info["action_mask"]).all()


def test_mirrored_world_gives_mirrored_view():
    rng = np.random.default_rng(3)
    maps = {"prior_map": rng.random((12, 15)) ** 4, "visibility": rng.random((12, 15))}
    noiseless = {"sensor": {"false_alarm": (0, 0, 0)}, "message_loss": 0, "stay_weight": math.inf}
    poses, actions, views = (
        np.array([(5, 3, 0), (6, 5, 1), (2, 4, 2)]),
        rng.integers(7, size=(4, 3)),
        [],
    )
    for flipped in (False, True):
        settings = {name: array[:, ::-1] if flipped else array for name, array in maps.items()}
        task = make_task(TEAM, 1, settings | noiseless)
        order, signs, mirrored = task.get_mirror()
        start_poses = poses * (1, -1, -1) % (99, 14, 4) if flipped else poses
        task.reset(task.all_rows, {"agents": start_poses, "targets": [(11, 0 if flipped else 14)]})
        for action in actions:
            task.actions[0] = np.array(mirrored)[action] if flipped else action
            observation = task.step()
        views.append(observation)
    np.testing.assert_allclose(views[0][..., order] * signs, views[1], atol=1e-4)


def test_episode_continues_after_one_vehicle_is_lost():
    env = pettingzoo.make("parallel", TEAM, n_agents=2, battery=6, horizon=20, observation="full")
    env.reset(seed=0)
    costs = []
    while env.agents:
        observation, *_, infos = env.step(
            {"uav_0": MissionAction.CLIMB, "uav_1": MissionAction.HOVER}
        )
        costs.append([infos[name]["cost"] for name in ("uav_0", "uav_1")])
    assert costs == [[0, 0], [1, 0]] + [[0, 0]] * 18
    assert infos["uav_1"]["lost"] == 1
    assert (observation["uav_0"]["readings"][0] == -1).all()


def test_lost_vehicle_has_one_action_in_every_interface():
    settings = {"battery": 6, "horizon": 20}
    actions = np.array([MissionAction.CLIMB, MissionAction.HOVER, MissionAction.HOVER])
    parallel, aec = (pettingzoo.make(api, TEAM, **settings) for api in ("parallel", "aec"))
    vector, sb3 = make_team_vec(TEAM, 1, **settings), make_sb3(TEAM, 1, **settings)
    for env in (parallel, aec, vector, sb3):
        env.reset()
    for _ in range(3):  # Two climbs empty the battery.
        views, *_, infos = parallel.step(dict(zip(parallel.agents, actions, strict=True)))
        vector_infos = vector.step(actions[None])[-1]
        sb3.step(actions)
        for action in actions:
            aec.step(action)
    for masks in (
        [info["action_mask"] for info in infos.values()],
        [info["action_mask"] for info in aec.infos.values()],
        vector_infos["action_mask"][0],
        sb3.action_masks(),
        view.decode_action_masks(np.array(list(views.values()))),
    ):
        assert np.flatnonzero(masks[0]).tolist() == [MissionAction.HOVER]
        assert np.all(masks[1]) and np.all(masks[2])


def test_observation_is_independent_of_teammates_without_messages():
    def observe_first_agent(teammate_action):
        task = make_task(TEAM, 1, {"message_loss": 1, "observation": "full"})
        seed_worlds(task, 1)
        task.reset(task.all_rows, {"targets": [(0, 0)]})
        for _ in range(6):
            task.actions[0] = MissionAction.FORWARD, teammate_action, teammate_action
            observation = task.step()
        return {name: array[0, 0] for name, array in observation.items()}

    np.testing.assert_equal(
        observe_first_agent(MissionAction.CLIMB), observe_first_agent(MissionAction.RIGHT)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": "tests"}, "levels must be"),
        ({"levels": 0}, "levels must be"),
        (
            {"levels": "test", "scenario": "town"},
            "levels='test' and prior_map are mutually exclusive",
        ),
        ({"visibility": [[0.5, 2]]}, "visibility must be from 0 to 1"),
        ({"shape": (4, 40)}, "shape of a level"),
        ({"sensor": {"radius": (2, 1, 0)}}, "no smaller at a higher altitude"),
        ({"sensor": {"false_alarm": (0.1, 0.1, 0.1)}}, "0 at the lowest altitude"),
        ({"sensor": {"footprint": "square"}}, "no key 'footprint'"),
        ({"truth": {"sensor": {"radius": (1, 2, 3)}}}, "radius must be the radius of sensor"),
    ],
)
def test_invalid_setting_raises_with_its_name(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(SOLO, **settings)
