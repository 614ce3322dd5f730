"""Documented calls that have no example in the manual."""

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest

import baselines
from baselines.scores import SCORES
from search_envs import beta
from search_envs.recovery.regions import Rectangles
from search_envs.relay.actions import encode
from search_envs.world import view
from search_envs.world.actions import Action


def test_sensor_detects_target_given_in_reset_options():
    sensor = {"footprint": "triangle", "detection": (1, 1, 1), "false_alarm": (0, 0, 0)}
    env = gym.make("UncertainSearch-v0", sensor=sensor, stay_weight=float("inf"))
    env.reset(seed=0, options={"agents": [(8, 3, 1)], "targets": [(8, 6)]})
    observation, *_ = env.step(Action.FORWARD)
    assert observation[view.SIGHTINGS].sum() == 2
    assert observation[view.MEAN].reshape(9, 9)[2, 4] > 8 * 0.5**2 - 1.5


def test_scores_and_forecasts_match_their_formulas():
    a, b = [5, 2], [3.1, 1.2]
    np.testing.assert_allclose(
        SCORES["robust"](a, b, {"alpha": 1.0}), beta.mean(a, b) - beta.deviation(a, b)
    )
    np.testing.assert_allclose(beta.forecast_log_mbf(a, b, steps=2), beta.log_mbf([7, 4], b))
    assert (beta.forecast_fall(beta.entropy, a, b, steps=2, rule="expected") > 0).all()


def test_relay_delivers_the_transmitted_symbol():
    env = pettingzoo.make("parallel", "UncertainSearchRelay-v0", observation="full", message_loss=0)
    env.reset(seed=0)
    actions = dict.fromkeys(env.agents, encode(Action.FORWARD))
    observations, *_ = env.step(actions | {"uav_0": encode(Action.FORWARD, symbol=1)})
    assert observations["uav_2"]["symbols"][0] == 1
    assert observations["uav_2"]["sightings"][0].shape == (4, 3)


def test_recovery_observation_names_the_measured_rectangle():
    env = gym.make("ActiveSearch-v0", observation="full")
    env.reset(seed=0)
    rectangles = Rectangles((8, 16))
    observation, *_ = env.step(rectangles.action(rows=(0, 8), columns=(0, 8)))
    mask = rectangles.masks(observation["regions"][0]).reshape(8, 16)
    assert mask[:, :8].all() and not mask[:, 8:].any()

    policy = baselines.make("spats", env)
    _, state = policy.predict(observation)
    assert policy.estimate(observation, state).size == 8 * 16


def test_mission_navigator_takes_the_measured_charge():
    navigator = baselines.Navigator(
        "bayes", "SearchMission-v0", scenario="walker", starts=[(16, 16, 0)]
    )
    pose = navigator.next_move().pose
    navigator.update(pose, dict.fromkeys(navigator.footprint(pose), False), charge=60)
    assert navigator.charge == 60


def test_second_sortie_is_planned_from_a_scored_gpx_file(tmp_path):
    last_known, sensing = (56.004, -19.995), {"sweep_width": 60, "speed": 12}
    options = sensing | {"launch": (56, -20), "endurance": 600, "planner": "spiral", "effort": 0.05}
    first = baselines.plan_search(last_known, spread=300, **options)
    first.write(tmp_path / "first.gpx")
    flown = baselines.score_routes(tmp_path / "first.gpx", last_known, spread=300, **sensing)
    assert flown.pos == pytest.approx(first.pos, abs=0.01)

    flown.write(tmp_path / "remaining.tif")
    second = baselines.plan_search(tmp_path / "remaining.tif", **options)
    assert 0 < (1 - flown.pos) * second.pos < first.pos
