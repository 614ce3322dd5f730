"""`baselines.Navigator` on the flying envs."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.rollout import Rollout
from search_envs.flight.task import SoloFlight
from search_envs.render.frame import draw
from search_envs.world.pieces import do_nothing

SOLO, CENTRAL = "UncertainSearch-v0", "UncertainSearchCentral-v0"
MIXED = [{}, {"footprint": "square", "detection": [0.9], "false_alarm": [0.1]}, {}]


def make_navigator(policy="nominal", **settings):
    settings = {"shape": (5, 8), "starts": [(2, 2, 1)], "stay_weight": np.inf} | settings
    return baselines.Navigator(policy, **settings)


@pytest.mark.parametrize("policy", ["nominal", "lawnmower", "bayes"])
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (SOLO, {"shape": (9, 14)}),
        (SOLO, {"scenario": "maritime", "starts": [(15, 13, 0)]}),
        (CENTRAL, {"scenario": "town", "starts": [(14, 13, 0)], "n_agents": 3, "sensor": MIXED}),
    ],
)
def test_navigator_reproduces_env_episode(policy, env_id, settings):
    settings = settings | {"horizon": 24}
    env = gym.make(env_id, observation="full", **settings)
    rollout = Rollout.of(policy, env_id, range(1), 5, **settings)
    seed = baselines.episode_seed(5, 0)
    observation, _ = env.reset(seed=seed)
    if "scenario" not in settings:
        settings |= {"counts": observation["counts"], "starts": [observation["pose"]]}
    navigator = baselines.Navigator(policy, env_id, seed=seed, **settings)
    done = False
    while not done:
        for name, part in navigator.observation.items():
            np.testing.assert_array_equal(part, observation[name], name)
        rollout.step()
        moves = navigator.next_move()
        actions, poses = moves if env_id == SOLO else zip(*moves, strict=True)
        np.testing.assert_array_equal(actions, rollout.task.actions[0])
        observation, _, done, _, _ = env.step(np.array(actions))
        np.testing.assert_array_equal(poses, observation["pose"])
        navigator.update(observation["pose"], observation["readings"], observation["finds"])
    np.testing.assert_array_equal(navigator.counts, observation["counts"])


def test_readings_by_cell_add_sensor_weights():
    navigator = make_navigator()
    assert navigator.footprint((0, 6, 1)) == [(0, 7), (1, 7)]
    navigator.update((2, 3, 1), {(2, 4): True, (0, 5): False}, finds=1)
    expected = np.ones((2, 5, 8))
    expected[0, 2, 4] += 0.9 - 0.02
    expected[1, 0, 5] += 0.8 - 0.05
    expected[1, 2, 3] += 1
    np.testing.assert_allclose(navigator.counts, expected, rtol=1e-6)
    assert navigator.route.tolist() == [[[2, 2, 1]], [[2, 3, 1]]]
    assert navigator.scene().finds.tolist() == [[2, 3]]
    assert draw(navigator.scene()).std() > 0


def test_navigator_uses_task_rules(monkeypatch):
    monkeypatch.setattr(SoloFlight, "rules", SoloFlight.rules._replace(belief=do_nothing))
    navigator = make_navigator()
    navigator.update((2, 3, 1), {(2, 4): True})
    assert (navigator.counts == 1).all()


def test_next_move_is_stable_until_update():
    navigator = make_navigator("random")
    assert len({navigator.next_move() for _ in range(20)}) == 1


def test_function_policy_is_accepted():
    assert make_navigator(lambda view: 1).next_move() == (1, (3, 2, 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((5, 0, 0),), "inside the 5×8 grid"),
        (((4, 4, 0),), "no_fly"),
        (((2, 3),), "row, column, heading"),
        (((2, 3, 1), {(2, 2): True}), "outside the pose's footprint"),
        (((2, 3, 1), {(2, 4): 0.7}), "from 0 to 1"),
        (((2, 3, 1), [0, 1]), "15 readings"),
        (((2, 3, 1), [2] * 15), "from -1 to 1"),
        (((0, 0, 0), [1] * 15), "off the grid"),
        (((2, 3, 1), None, -1), "finds"),
    ],
)
def test_invalid_update_changes_nothing(arguments, cause):
    navigator = make_navigator(no_fly=[(4, 4)])
    before = navigator.observation
    with pytest.raises(ValueError, match=cause):
        navigator.update(*arguments)
    np.testing.assert_equal(navigator.observation, before)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"policy": "oracle"}, "true state"),
        ({"env_id": "SearchAllocation-v0"}, "env_id"),
        ({"starts": None}, "starts"),
        ({"starts": [(1, 1)]}, "heading"),
        ({"n_targets": 3}, "does nothing"),
        ({"counts": np.ones((2, 8, 5))}, "shape of counts"),
        ({"counts": np.zeros((2, 5, 8))}, "from 1"),
    ],
)
def test_invalid_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        make_navigator(**settings)


def test_next_move_raises_after_horizon():
    navigator = make_navigator(horizon=1)
    navigator.update(navigator.next_move().pose)
    with pytest.raises(ValueError, match="raise horizon"):
        navigator.next_move()


def test_policy_observes_steps_without_next_move():
    navigator = make_navigator("bayes", shape=(9, 9), starts=[(4, 4, 1)])
    for _ in range(3):
        navigator.update((4, 4, 1), {(4, 6): True})
    navigator.update((4, 4, 3))
    assert navigator.next_move().pose == (4, 5, 1)


class LoggingNavigator(baselines.Navigator):
    update_count = 0

    def update(self, *arguments, **keywords):
        self.update_count += 1
        super().update(*arguments, **keywords)


def test_subclass_gains_family_members_and_can_be_copied():
    settings = {"prior_map": np.ones((8, 9)), "starts": [(2, 2, 1)], "battery": 9}
    navigator = LoggingNavigator("nominal", "SearchMission-v0", **settings)
    navigator.update(navigator.next_move().pose, charge=5)
    for clone in (copy.deepcopy(navigator), pickle.loads(pickle.dumps(navigator))):
        assert isinstance(clone, LoggingNavigator)
        assert (clone.update_count, clone.charge) == (1, navigator.charge)
        clone.update(clone.next_move().pose)
        assert (len(clone.route), len(navigator.route)) == (3, 2)
