"""`examples/gusts.py`, and the hook `get_max_drain` through which it keeps the vehicles safe."""

import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from env_cases import unregister_user_envs

import baselines
import search_envs
from baselines.mission import FAMILY
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.mission import view
from search_envs.mission.actions import MissionAction
from search_envs.mission.settings import MissionSettings
from search_envs.mission.task import SoloMission

EXAMPLE = Path(__file__).parents[2] / "examples" / "gusts.py"
SOLO, TEAM = "GustyMission-v0", "GustyMissionTeam-v0"
OFFSETS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


@pytest.fixture(scope="module", autouse=True)
def example():
    yield SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    unregister_user_envs()


def test_example_has_fewer_than_60_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 60


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_example_passes_check_task(env_id):
    search_envs.check_task(env_id, horizon=12, battery=9)


def make_game_solver(flyable, base, drain, interval):
    """Return whether some policy lands after an action, whatever gusts follow, by minimax."""

    @functools.cache
    def is_safe(row, column, heading, altitude, charge, cooldown, action):
        if action < 4:
            heading = (heading + action) % 4
            ahead = row + OFFSETS[heading][0], column + OFFSETS[heading][1]
            row, column = ahead if ahead in flyable else (row, column)
        next_altitude = min(max(altitude + (action == 5) - (action == 6), 0), 2)
        charge -= 3 if next_altitude > altitude else 1
        if ((row, column), next_altitude) == (base, 0):
            return True
        outcomes = [(charge, max(cooldown - 1, 0)), (charge - drain, interval - 1)]
        return all(
            outcome[0] > 0
            and any(is_safe(row, column, heading, next_altitude, *outcome, a) for a in range(7))
            for outcome in outcomes[: 1 if cooldown else 2]
        )

    return is_safe


def step_states(task, transitions):
    """Step (row, column, heading, altitude, charge, cooldown, action, has_gust) in the env."""
    for start in range(0, len(transitions), task.num_worlds):
        chunk = np.array(transitions[start : start + task.num_worlds])
        count, aircraft = len(chunk), task.mission.aircraft[:, 0]
        task.world.poses[:count, 0], task.actions[:count] = chunk[:, :3], chunk[:, 6]
        aircraft["altitude"][:count], aircraft["charge"][:count] = chunk[:, 3], chunk[:, 4]
        task.world.episodes["step"], task.done[:] = 0, task.all_rows >= count
        task.world.extras[0][:count] = 1 - chunk[:, 7]  # The gust's probability is 1.
        task.step()
        assert not aircraft["lost"].any()
        cooldowns = np.where(chunk[:, 7], task.settings.gust_interval, chunk[:, 5].clip(1)) - 1
        columns = [*task.world.poses[:, 0].T, aircraft["altitude"], aircraft["charge"], cooldowns]
        states = zip(*(column[:count].tolist() for column in columns), strict=True)
        yield from zip(states, task.action_masks(task.all_rows[:count]).tolist(), strict=True)


@pytest.mark.parametrize(("drain", "interval"), [(0, 1), (1, 1), (3, 4), (5, 100)])
def test_mask_is_safe_under_every_gust_sequence_and_masks_no_safe_action(drain, interval):
    no_fly = np.ones((3, 17), np.bool_)
    no_fly[:, :5], no_fly[:2, 1] = False, True  # The base is behind a wall.
    settings = {"no_fly": no_fly, "visibility": np.zeros((3, 17)), "starts": [(0, 0, 2)]}
    settings |= {"battery": 16, "gust_drain": drain, "gust_interval": interval}
    task = make_task(SOLO, 1024, settings | {"gust_probability": 1})
    task.reset(task.all_rows)
    flyable = set(map(tuple, np.argwhere(~no_fly).tolist()))
    is_safe = make_game_solver(flyable, (0, 0), drain, interval)

    masks = frontier = {(0, 0, 2, 0, 16, 0): task.action_masks(task.all_rows)[0].tolist()}
    while frontier:
        transitions = [
            (*state, action, has_gust)
            for state, mask in frontier.items()
            for action in np.flatnonzero(mask)
            for has_gust in range(1 if state[5] else 2)
        ]
        # A cooldown of 16 steps outlasts any flight, and the next flight may meet a gust at once.
        reached = {
            (*state[:5], 0 if state[4] == 16 else min(state[5], 16)): mask
            for state, mask in step_states(task, transitions)
        }
        frontier = {state: mask for state, mask in reached.items() if state not in masks}
        masks = masks | frontier
    assert len(masks) > 300
    for state, mask in masks.items():
        if state[5] == 0:
            assert mask == [is_safe(*state, action) for action in range(7)], state


def test_view_reserve_allows_for_worst_case_gusts():
    area = {"visibility": np.zeros((3, 17)), "starts": [(0, 0, 1)], "battery": 20}
    env = gym.make(SOLO, gust_probability=0, gust_drain=3, gust_interval=8, **area)
    env.reset(seed=0)
    observation = [env.step(MissionAction.FORWARD)[0] for _ in range(4)][-1]
    # A charge of 16 lasts 10 steps with two gusts, and the base is 4 steps away.
    assert observation[view.RESERVE] == pytest.approx((10 - 4) / 20)


@pytest.mark.parametrize("name", [*FAMILY.planners, "ppo"])
@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_no_policy_loses_a_vehicle_in_strong_gusts(name, env_id):
    gusts = {"gust_drain": 5, "gust_interval": 4, "gust_probability": 0.5}
    result = baselines.evaluate(name, env_id, 4, 1, workers=1, horizon=60, battery=40, **gusts)
    assert not result.metrics["lost"].any()


def test_bayes_keeps_its_finds_with_hook_and_loses_vehicles_without(example, monkeypatch):
    def evaluate_bayes(env_id):
        return baselines.evaluate("bayes", env_id, 40, 7, workers=1)

    results = evaluate_bayes("SearchMission-v0"), evaluate_bayes(SOLO)
    assert baselines.compare(*results).mean > 0  # It raises unless they share their episodes.
    calm, declared = (result.metrics for result in results)
    monkeypatch.delattr(example.GustSettings, "get_max_drain")
    undeclared = evaluate_bayes(SOLO).metrics
    assert declared["found"].sum() > 0.8 * calm["found"].sum()
    assert declared["lost"].sum() == 0 and undeclared["lost"].sum() > 10


def test_gusts_do_not_depend_on_policy():
    def record_gusts(action):
        task = make_task(SOLO, 50, {"battery": 200})
        seed_worlds(task, 3)
        task.reset(task.all_rows)
        task.actions[:] = action
        return np.array([(task.step(), task.world.extras[0].copy())[1] for _ in range(30)])

    calm_until = record_gusts(MissionAction.HOVER)
    np.testing.assert_equal(calm_until, record_gusts(MissionAction.CLIMB))
    assert len(np.unique(calm_until[-1])) > 5


def test_subclass_reports_its_own_metric(example):
    class Measured(example.GustyMission):
        def metrics(self, rows):
            return super().metrics(rows) | {"calm_until": self.world.extras[0][rows]}

    search_envs.register("Measured-v0", task=Measured, settings=example.GustSettings)
    result = baselines.evaluate(
        "random", "Measured-v0", 2, 1, workers=1, horizon=20, gust_probability=1
    )
    assert result.metrics["calm_until"].tolist() == [24, 24]  # Gusts in steps 0, 8 and 16.


def test_navigator_returns_to_base_under_worst_case_gusts():
    area = {"visibility": np.ones((3, 17)), "starts": [(1, 0, 1)], "battery": 24, "horizon": 50}
    navigator = baselines.Navigator(
        "nominal", SOLO, parameters={"altitude": 0}, gust_drain=3, **area
    )
    last_gust = -8
    for step in range(50):
        pose = navigator.next_move().pose
        # Gusts are worst on the way home.
        has_gust = pose[1] < navigator.route[-1, 0, 1] and step >= last_gust + 8
        last_gust = step if has_gust else last_gust
        charge = 24 if pose[:2] == (1, 0) else navigator.charge - 1 - 3 * has_gust
        assert charge > 0
        navigator.update(pose, dict.fromkeys(navigator.footprint(pose), False), charge=charge)
    assert last_gust > 0 and navigator.route[:, 0, 1].max() >= 4


@pytest.mark.parametrize(
    ("get_max_drain", "message"),
    [
        (lambda _, count: -1, r"get_max_drain\(1\).* -1"),
        (lambda _, count: 0.5 * count, r"get_max_drain\(1\).* 0.5"),
        (lambda _, count: 4 if count == 1 else 0, r"get_max_drain\(2\).*cannot decrease"),
    ],
)
def test_invalid_max_drain_raises(get_max_drain, message):
    settings = type("Invalid", (MissionSettings,), {"get_max_drain": get_max_drain})
    with pytest.raises(ValueError, match=message):
        SoloMission("Invalid-v0", settings(), 1)
