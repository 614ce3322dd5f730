"""The relay's planners: packet decoding, the transmission schedule, and the value of the radio."""

import math

import numpy as np
import pettingzoo
import pytest
import reference
from numpy.testing import assert_allclose, assert_equal

import baselines
from baselines.flight.bayes.sensor_model import SensorModel
from baselines.flight.bayes.tracks import PATCH_RADIUS, PATCH_SIDE, Belief
from baselines.methods.observations import TeamState
from baselines.methods.occupancy_filter import TransitionModel
from baselines.policies.catalog import list_planners
from baselines.relay.bayes import DelayedSightings, apply_delayed_sightings, infer_readings
from baselines.relay.coordination import Protocol, assign_partners
from baselines.rollout import Rollout
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.resolver import resolve_settings
from search_envs.relay.actions import MOVE_COUNT
from search_envs.utils.arrays import merge_leading_axes
from search_envs.world.sensors import NO_READING

RELAY = "UncertainSearchRelay-v0"
SMALL = {"shape": (9, 13), "horizon": 24, "n_targets": 8, "radio_range": 4}


def test_inferred_readings_match_sender():
    task = make_task(RELAY, 20, SMALL | {"observation": "full", "n_targets": 7})
    sensors, rng = SensorModel.from_sensors(task.settings.sensors), np.random.default_rng(0)
    seed_worlds(task, 0)
    task.reset(task.all_rows)
    complete = truncated = 0
    for _ in range(12):
        set_actions(task, rng.integers(8, size=(20, 4)))
        observation = merge_leading_axes(task.step())
        team = TeamState(
            observation["team_poses"],
            observation["team_ages"],
            observation["index"][:, 0],
            np.ones(80, int),
        )
        inferred = np.full((80, 4, 80), NO_READING, np.int8)
        infer_readings(sensors, team, observation["sightings"], inferred)
        assert (inferred[observation["symbols"] < 0] == NO_READING).all()
        for row, sender in np.argwhere(observation["symbols"] >= 0):
            true, estimate = task.world.readings[row // 4, sender], inferred[row, sender]
            known = (estimate != NO_READING) & (true != NO_READING)
            assert_equal(estimate[known], true[known])
            is_complete = (true == 1).sum() < 4
            assert known.sum() == ((true != NO_READING).sum() if is_complete else 4)
            complete, truncated = complete + is_complete, truncated + (not is_complete)
    assert min(complete, truncated) > 10


def test_delayed_sighting_follows_bayes_rule():
    """One track, the background and clutter may explain it. The grid's edges are out of reach."""
    shape, cell, age, clutter = (13, 15), 6 * 15 + 7, 3, 0.01
    rng, window = np.random.default_rng(0), np.s_[2:11, 3:12]
    background = rng.uniform(0.01, 0.05, shape)
    track = np.zeros(shape)
    track[window] = 0.6 * rng.dirichlet(np.ones(PATCH_SIDE**2)).reshape(PATCH_SIDE, PATCH_SIDE)
    belief = Belief(
        background.reshape(1, -1).astype(np.float32),
        np.array([[track[window], 0 * track[window]]], np.float32),
        np.array([[(2 + PATCH_RADIUS, 3 + PATCH_RADIUS)] * 2]),
        np.array([[0.6, 0]], np.float32),
    )
    motion = TransitionModel.from_settings(
        resolve_settings(RELAY, {"shape": shape, "stay_weight": 3})
    )
    delayed = DelayedSightings(*(np.array([value]) for value in (0, cell, age, clutter)))
    apply_delayed_sightings(belief, motion, delayed, np.empty((2, 13 * 15), np.float32))

    q = np.linalg.matrix_power(reference.make_transition_matrix(shape, 3), age)
    moved = q[:, cell].reshape(shape)
    by_track, by_background = track * moved, background * moved
    total = by_track.sum() + by_background.sum() + clutter
    expected = (by_track + track * (by_background.sum() + clutter)) / total
    assert_allclose(belief.patches[0], [expected[window], by_background[window] / total], rtol=1e-4)
    assert_allclose(belief.existence[0], belief.patches[0].sum(axis=(1, 2)), rtol=1e-5)


@pytest.mark.parametrize(("n_agents", "n_scouts"), [(4, 2), (5, 1), (7, 4)])
@pytest.mark.parametrize("period", [2, 3])
def test_agents_in_range_use_disjoint_slots(n_agents, n_scouts, period):
    settings = resolve_settings(RELAY, {"n_agents": n_agents, "n_scouts": n_scouts})
    agent_indices, ages = np.arange(n_agents), np.ones((n_agents, n_agents), int)
    schedule = np.array(
        [
            Protocol("slotted", period, 4).should_transmit(
                settings,
                TeamState(None, ages, agent_indices, np.full(n_agents, steps_left)),
                assign_partners(settings),
            )
            for steps_left in range(96, 60, -1)
        ]
    )
    assert (schedule.sum(axis=1) == 1).all()
    assert schedule.any(axis=0).all()


def test_separated_pairs_reuse_slots():
    settings, agent_indices = resolve_settings(RELAY, {}), np.arange(4)
    ages = np.where(agent_indices % 2 == agent_indices[:, np.newaxis] % 2, 1, 50)
    for steps_left, expected in ((96, [0, 0, 1, 1]), (95, [1, 1, 0, 0])):
        team = TeamState(None, ages, agent_indices, np.full(4, steps_left))
        sends = Protocol("slotted", 2, 4).should_transmit(settings, team, assign_partners(settings))
        assert_equal(sends, expected)


@pytest.mark.parametrize("name", ["nominal", "spats", "bayes", "lawnmower"])
def test_action_is_independent_of_batch(name):
    """So `evaluate`, which batches them, gives no agent what another has seen."""
    rollout = Rollout.of(name, RELAY, range(1), 1, **SMALL)
    planner, memories = rollout.assignment.planners[0], {}
    while not rollout.task.done.all():
        observation = rollout.observation
        rollout.step()
        for agent in range(4):
            single = {key: array[:, agent] for key, array in observation.items()}
            if agent not in memories:
                memories[agent] = planner.create_memory(single, np.arange(1))
                planner.select_actions(single, memories[agent])
                memories[agent]["key"] = rollout.actors[0].memory["key"][[agent]]
            else:
                assert (
                    planner.select_actions(single, memories[agent])
                    == rollout.task.actions[0, agent]
                )


@pytest.mark.parametrize("name", list_planners(RELAY))
def test_planner_handles_edge_case_teams_and_maps(name):
    wall = np.zeros((9, 13), bool)
    wall[2:, 6] = True
    for settings in (
        {"n_agents": 2, "packet_size": 0, "symbols": 1, "radio_range": 0},
        {"n_agents": 5, "n_scouts": 4, "no_fly": wall, "collisions": False, "drift": (0.2, 0)},
        {"n_agents": 5, "n_scouts": 1, "prior_map": 1.0 + wall, "launch": "scattered"},
        {"shape": (1, 1)},
    ):
        result = baselines.evaluate(name, RELAY, 4, seed=1, workers=1, **SMALL | settings)
        assert result.returns.sum() > 0


def test_oracle_and_lawnmower_move_only_rescuers():
    env = pettingzoo.make("parallel", RELAY, observation="full", **SMALL)
    observation, _ = env.reset(seed=0)
    for name in ("oracle", "lawnmower"):
        planner = baselines.make(name, env)
        actions = np.array([planner.predict(observation[agent])[0] for agent in env.agents])
        assert_equal(actions == MOVE_COUNT - 1, [True, True, False, False])


def test_return_depends_on_radio_and_protocol():
    def compute_mean_return(parameters=None, **settings):
        result = baselines.evaluate("bayes", RELAY, 24, 1, parameters=parameters, **settings)
        return result.returns.mean()

    default = compute_mean_return()
    assert compute_mean_return({"vigil": 0}, message_loss=1) < 0.6 * default
    assert (
        compute_mean_return(radio_range=math.inf, message_loss=0, collisions=False) > 1.15 * default
    )
    assert (
        compute_mean_return({"protocol": "always"})
        < compute_mean_return({"protocol": "scouts"})
        < default
    )
