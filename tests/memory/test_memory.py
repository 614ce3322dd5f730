"""The env without a belief, the belief that planners keep on it, and the value of memory."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_equal

import baselines
from baselines.families.family import get_family
from baselines.methods.observations import decode_team
from search_envs.core.resolver import resolve_settings
from search_envs.world import raw

MEMORY, SOLO = "UncertainSearchMemory-v0", "UncertainSearch-v0"
SMALL = {"shape": (9, 14), "horizon": 40, "n_targets": 12, "stay_weight": 6}
MAPPED = SMALL | {"prior_map": np.arange(126.0).reshape(9, 14), "drift": (0.1, -0.2)}


def get_solo_settings(settings):
    """Settings under which the solo env runs the same episodes."""
    same = resolve_settings(MEMORY, settings).to_json()
    return same | {"report_chance": 0, "false_reports": 0, "observation": "full"}


def test_view_holds_only_current_step():
    env = gym.make(MEMORY, observation="full", **SMALL)
    observation, _ = env.reset(seed=0)
    flyable, pose, rng = (
        set(reference.list_cells((9, 14))),
        tuple(observation["pose"]),
        np.random.default_rng(0),
    )
    assert set(observation) == {"view", "pose", "readings", "finds", "time_left"}
    for step in range(1, 41):
        before, action = pose, rng.integers(5)
        observation, reward, *_ = env.step(action)
        pose = reference.apply_move(pose, action, flyable)
        parts = [
            np.eye(5)[4 if pose == before else action],
            [1 - step / 40, 1, (pose[0] + 0.5) / 9, (pose[1] + 0.5) / 14],
            np.eye(4)[pose[2]],
            [reward > 0],
            observation["readings"],
            np.eye(32)[int(32 * pose[0] / 9)],
            np.eye(32)[int(32 * pose[1] / 14)],
        ]
        assert_allclose(observation["view"], np.concatenate(parts), atol=1e-6)
        inside = [cell in flyable for cell, _ in reference.list_footprint(pose, "triangle", 5)]
        assert_equal(observation["readings"] >= 0, inside)
    assert observation["view"][raw.TIME_LEFT] == 0


@pytest.mark.parametrize(
    "settings", [{"observation": "map"}, {"half_life": 5}, {"report_chance": 0.5}]
)
def test_belief_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        gym.make(MEMORY, **settings)


@pytest.mark.parametrize("settings", [SMALL, MAPPED], ids=["flat", "mapped"])
@pytest.mark.parametrize("name", ["nominal", "forecast-robust", "spats", "bayes"])
def test_planner_matches_solo_env_with_belief(name, settings):
    env, solo = (
        gym.make(MEMORY, observation="full", **settings),
        gym.make(SOLO, **get_solo_settings(settings)),
    )
    planner = baselines.make(name, env)
    shared = {key: value for key, value in planner.parameters.items() if key != "window"}
    solo_planner = baselines.make(name, solo, **shared)
    (observation, _), (full, _), state, done = env.reset(seed=3), solo.reset(seed=3), None, False
    while not done:
        action, state = planner.predict(observation, state)
        assert action == solo_planner.predict(full)[0]
        if name != "bayes":
            assert_equal(planner.grid.to_maps(state["planes"][0, 0]), full["counts"])
        (observation, _, done, *_), (full, *_) = env.step(action), solo.step(action)


def test_window_excludes_exactly_earlier_steps():
    env = gym.make(MEMORY, observation="full", **SMALL)
    first, second = (baselines.make("bayes", env, window=8) for _ in range(2))
    history = [env.reset(seed=0)[0]]
    for action in np.random.default_rng(0).integers(4, size=20):
        history.append(env.step(action)[0])

    def run_filter(planner, altered):
        batches = [
            {name: array[np.newaxis].copy() for name, array in value.items()} for value in history
        ]
        if altered:
            batches[altered]["readings"][batches[altered]["readings"] == 0] = 1
        memory = planner.create_memory(batches[0], np.arange(1))
        return [
            planner.update_belief(value, decode_team(value, planner.settings), memory)
            for value in batches
        ][-1]

    plain = run_filter(first, None)
    assert_equal(run_filter(second, -9), plain)
    assert not np.allclose(run_filter(second, -8), plain)


def test_window_of_episode_length_changes_nothing():
    unlimited, windowed = (
        baselines.evaluate(
            "bayes", MEMORY, 8, 1, parameters={"window": value}, **SMALL | {"horizon": 12}
        )
        for value in (None, 12)
    )
    assert_equal(unlimited.curve, windowed.curve)


def test_eight_step_window_lowers_return():
    unlimited, windowed = (
        baselines.evaluate("bayes", MEMORY, 40, 1, parameters={"window": value}, workers=1)
        for value in (None, 8)
    )
    assert windowed.returns.mean() < 0.8 * unlimited.returns.mean()


def test_derived_planner_classes_pickle_by_name():
    for env_id in (MEMORY, "UncertainSearchRelay-v0"):
        for planner_class in get_family(env_id).planners.values():
            assert pickle.loads(pickle.dumps(planner_class)) is planner_class


def test_imagine_rejects_env_without_belief():
    env = gym.make(MEMORY, observation="full", **SMALL)
    planner = baselines.make("bayes", env)
    _, state = planner.predict(env.reset(seed=0)[0])
    assert planner.occupancy(state).shape == SMALL["shape"]
    with pytest.raises(ValueError, match="cannot be imagined"):
        baselines.imagine(planner, state)
