"""Properties of every flying planner, on the solo, team and central envs."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.flight import PLANNERS
from baselines.rollout import Rollout
from search_envs.utils.arrays import index_batch, merge_leading_axes

SOLO, CENTRAL = "UncertainSearch-v0", "UncertainSearchCentral-v0"
TEAM, HARD = "UncertainSearchTeam-v0", "UncertainSearchTeamHard-v0"
SMALL = {"shape": (9, 13), "horizon": 12, "n_targets": 20, "observation": "full"}
TEAM_PLANNERS = [name for name in PLANNERS if name != "pomcp"]
ROUTING_PLANNERS = [name for name in TEAM_PLANNERS if name != "random"]
OBSERVING_PLANNERS = [name for name in ROUTING_PLANNERS if name != "oracle"]
BELIEF_PLANNERS = [name for name in OBSERVING_PLANNERS if name != "lawnmower"]
PERFECT = {"detection": (1.0, 1.0), "false_alarm": (0.0, 0.0)}


def record_poses(name, env_id, episodes, **settings):
    rollout = Rollout.of(name, env_id, episodes, seed=1, **settings)
    return np.array([rollout.task.world.poses.copy() for _ in rollout])


@pytest.mark.parametrize(
    ("name", "env_id"), [*itertools.product(TEAM_PLANNERS, [SOLO, CENTRAL, HARD]), ("pomcp", SOLO)]
)
def test_action_is_independent_of_batch(name, env_id):
    batched = record_poses(name, env_id, range(4), **SMALL)
    single = record_poses(name, env_id, range(2, 3), **SMALL)
    assert np.array_equal(batched[: len(single), 2], single[:, 0])


@pytest.mark.parametrize("name", OBSERVING_PLANNERS)
def test_undelivered_messages_do_not_affect_actions(name):
    """An agent that receives no messages takes the same path, whatever its teammate does."""
    settings = SMALL | {"shape": (6, 60), "n_agents": 2, "starts": [(3, 0), (3, 59)]}

    def record_first_agent(teammate, **radio):
        return record_poses([name, teammate], TEAM, range(6), **settings | radio)[:, :, 0]

    for radio in ({"message_loss": 1.0}, {"message_loss": 0.0, "radio_range": 20}):
        paths = [record_first_agent(teammate, **radio) for teammate in ("random", "oracle")]
        assert np.array_equal(*paths)


@pytest.mark.parametrize("name", ["nominal", "bayes"])
def test_only_delivered_messages_affect_actions(name):
    def record_path(teammate_action, loss):
        team = [name, lambda view: teammate_action]
        settings = {"n_agents": 2, "horizon": 8, "message_loss": loss, "starts": [(9, 9), (9, 14)]}
        # With its only target far away, nothing but the radio couples the two agents.
        settings["truth"] = {"prior_map": np.pad([[1.0]], (31, 0))}
        return record_poses(team, TEAM, range(12), **settings)[:, :, 0]

    assert np.array_equal(record_path(0, loss=1.0), record_path(4, loss=1.0))
    assert not np.array_equal(record_path(0, loss=0.0), record_path(4, loss=0.0))


@pytest.mark.parametrize("name", [name for name in ROUTING_PLANNERS if name != "spats"])
def test_team_with_perfect_radio_matches_controller(name):
    options = SMALL | {
        "parameters": {key: parameter.default for key, parameter in PLANNERS[name].tunable.items()}
    }
    team = record_poses(name, TEAM, range(4), message_loss=0.0, **options)
    assert np.array_equal(team, record_poses(name, CENTRAL, range(4), **options))


@pytest.mark.parametrize("closed", ["no_fly", "blocked"])
@pytest.mark.parametrize("name", [*ROUTING_PLANNERS, "pomcp"])
def test_planner_routes_around_wall(name, closed):
    wall, target = np.zeros((2, 5, 8))
    wall[:4, 2], target[0, 3] = 1, 1
    settings = {closed: wall > 0, "prior_map": target, "starts": [(0, 1, 1)], "sensor": PERFECT}
    settings |= {"n_targets": 1, "stay_weight": np.inf, "horizon": 60, "prior_strength": 20}
    parameters = {"spacing": 1} if name == "lawnmower" else {}
    rollout = Rollout.of(name, SOLO, range(1), seed=1, parameters=parameters, **settings)
    positions = np.array([rollout.task.world.poses[0, 0, :2].copy() for _ in rollout])
    assert rollout.returns()[0] == 1
    assert (np.abs(np.diff(positions, axis=0)).sum(axis=1) == 1).all(), "a move was blocked"


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": (1, 1)},
        {"shape": (1, 7), "n_agents": 9},
        {"shape": (5, 2), "n_agents": 1, "horizon": 1},
        {"shape": (4, 4), "no_fly": np.indices((4, 4)).sum(axis=0) % 2 == 1},
        {"shape": (7, 5), "sensor": {"detection": (0.5,), "false_alarm": (0.5,)}},
        {"shape": (7, 5), "drift": (1.0, 0.0), "report_chance": 1.0, "false_reports": 0},
        {"shape": (7, 5), "sensor": PERFECT, "truth": {"sensor": {"false_alarm": (0.5, 0.5)}}},
        {"shape": (40, 23), "launch": "scattered"},
    ],
)
@pytest.mark.parametrize("env_id", [TEAM, CENTRAL])
def test_edge_case_settings_give_legal_actions_and_finite_state(env_id, settings):
    for name in ROUTING_PLANNERS:
        rollout = Rollout.of(name, env_id, range(2), seed=1, **{"horizon": 5} | settings)
        with np.errstate(all="raise", under="ignore"):
            assert list(rollout)[-1] >= 1  # the task refuses an illegal action
        assert all(np.isfinite(field).all() for field in rollout.actors[0].memory.values())


@pytest.mark.parametrize("name", ["nominal", "forecast-robust"])
def test_scoring_reachable_region_matches_full_grid(name):
    settings = {"shape": (30, 50), "n_targets": 60, "observation": "full"}
    envs = [gym.make_vec(SOLO, 20, horizon=horizon, **settings) for horizon in (8, 32)]
    observation, _ = envs[0].reset(seed=5)
    actions, _ = baselines.make(name, envs[0]).predict(observation)
    observation["time_left"] /= 4
    assert np.array_equal(actions, baselines.make(name, envs[1]).predict(observation)[0])


def test_planner_returns_have_expected_order():
    found = {
        name: baselines.evaluate(name, SOLO, 100, seed=1, workers=1).returns.mean()
        for name in TEAM_PLANNERS
    }
    rules = [found[name] for name in BELIEF_PLANNERS if name != "bayes"]
    assert found["random"] < found["lawnmower"] < 3.5 * found["random"] < min(rules)
    assert 1.1 * max(rules) < found["bayes"] < found["oracle"]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("team_poses", 13, "a pose"), ("team_poses", -1, "a pose"), ("index", 4, "index")],
)
def test_out_of_range_observation_is_rejected(field, value, message):
    rollout = Rollout.of("bayes", TEAM, range(1), seed=1, **SMALL)
    observation = copy.deepcopy(index_batch(merge_leading_axes(rollout.observation), 0))
    observation[field][...] = value
    with pytest.raises(ValueError, match=message):
        rollout.actors[0].policy.predict(observation)


@pytest.mark.parametrize("name", ["bayes", "lawnmower"])
def test_state_from_other_settings_is_rejected(name):
    env, other = gym.make(CENTRAL, **SMALL), gym.make(SOLO, observation="full")
    _, state = baselines.make(name, other).predict(other.reset(seed=0)[0])
    with pytest.raises(ValueError, match="another planner"):
        baselines.make(name, env).predict(env.reset(seed=0)[0], state)
