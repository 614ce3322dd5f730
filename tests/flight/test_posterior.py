"""`occupancy` against the truth, and imagined worlds against the real ones."""

import gymnasium as gym
import numpy as np
import pytest
from posterior_cases import get_true_counts, run_bayes

import baselines
import search_envs
from search_envs.utils.arrays import index_batch

SOLO, CENTRAL = "UncertainSearch-v0", "UncertainSearchCentral-v0"
TEAM, HARD = "UncertainSearchTeam-v0", "UncertainSearchTeamHard-v0"
EDGES = [0, 0.01, 0.03, 0.1, 0.3, np.inf]


def make_envs(env_id, worlds, **settings):
    maker = search_envs.make_team_vec if "Team" in env_id else gym.make_vec
    return maker(env_id, worlds, observation="full", **settings)


@pytest.mark.parametrize(("env_id", "worlds"), [(SOLO, 200), (CENTRAL, 40), (TEAM, 24), (HARD, 24)])
def test_occupancy_is_calibrated(env_id, worlds):
    envs = make_envs(env_id, worlds)
    planner, (observation, _) = baselines.make("bayes", envs), envs.reset(seed=list(range(worlds)))
    state, running, sums = None, np.ones(worlds, bool), np.zeros((2, len(EDGES) - 1))
    for step in range(64):
        action, state = planner.predict(observation, state)
        if step % 3 == 0:
            forecast = planner.occupancy(state).reshape(worlds, -1, *envs.task.settings.shape)
            pair = np.broadcast_arrays(
                forecast[running], get_true_counts(envs)[running, np.newaxis]
            )
            sums += [
                np.histogram(pair[0], EDGES, weights=weights.astype(float))[0] for weights in pair
            ]
        observation, _, ended, *_ = envs.step(action)
        running &= ~ended
    np.testing.assert_allclose(*sums[:, 1:], rtol=0.2)
    # An agent of the hard team cannot know which of the unlikely cells its teammates have cleared.
    np.testing.assert_allclose(*sums[:, 0], rtol=0.4 if env_id == HARD else 0.2)
    np.testing.assert_allclose(*sums.sum(axis=1), rtol=0.1)


def test_occupancy_has_observation_axes_and_excludes_visited_cell():
    settings = {"shape": (7, 11), "stay_weight": 1}
    single = gym.make(SOLO, observation="full", **settings)
    for envs, axes in [
        (single, ()),
        (make_envs(SOLO, 1, **settings), (1,)),
        (make_envs(TEAM, 3, **settings), (3, 4)),
    ]:
        planner, state, observation = run_bayes(envs, 3)
        occupancy = planner.occupancy(state)
        assert occupancy.shape == (*axes, 7, 11)
        row, column, _ = observation["pose"].reshape(-1, 3)[0]
        assert occupancy.reshape(-1, 7, 11)[0, row, column] < 1e-9


@pytest.mark.parametrize("target_count", [0.01, 9])
@pytest.mark.parametrize("env_id", [SOLO, HARD])
def test_sampled_targets_match_occupancy_and_are_nonempty(env_id, target_count):
    envs = make_envs(env_id, 1, shape=(6, 9), blocked=[(2, 2)])
    planner, (observation, _) = (
        baselines.make("bayes", envs, targets=target_count),
        envs.reset(seed=2),
    )
    for _ in range(6):
        action, state = planner.predict(observation)
        observation, *_ = envs.step(action)
    state = index_batch(state, [0])
    samples, expected = (
        get_true_counts(baselines.imagine(planner, state, 4000)),
        planner.occupancy(state)[0],
    )
    assert samples.sum(axis=(1, 2)).min() >= 1
    assert (np.abs(samples.mean(axis=0) - expected) <= 5 * np.sqrt(expected / 4000) + 3e-4).all()


@pytest.mark.parametrize("settings", [{}, {"scenario": "maritime"}])
@pytest.mark.parametrize("env_id", [SOLO, CENTRAL, HARD])
def test_imagined_observation_matches_real_observation(env_id, settings):
    envs = make_envs(env_id, 2, **settings)
    planner, state, observation = run_bayes(envs, 9)
    worlds = baselines.imagine(planner, state, 3)
    imagined, rows = worlds.observe(), len(state["key"])
    assert worlds.num_envs == 3 * rows
    for row in range(rows):
        agent = (row % 4,) if env_id == HARD else ()
        real = index_batch(observation, (row // 4, *agent) if agent else row)
        np.testing.assert_equal(index_batch(imagined, (3 * row + 2, *agent)), real)


def test_imagined_belief_and_horizon_match_real_env():
    blind = {"detection": [0.0], "false_alarm": [0.0]}
    envs = make_envs(SOLO, 1, scenario="maritime", sensor=blind, horizon=12)
    planner, state, _ = run_bayes(envs, 9)
    worlds = baselines.imagine(planner, state, 2)
    for step in range(3):
        real, (imagined, _, ended, *_) = envs.step([4])[0], worlds.step([4, 4])
        np.testing.assert_array_equal(imagined["counts"][1], real["counts"][0])
        assert ended.tolist() == [step == 2] * 2


@pytest.mark.parametrize("env_id", [SOLO, CENTRAL, TEAM, HARD])
def test_imagined_worlds_are_independent_of_true_targets(env_id):
    def simulate_future(hidden, seed):
        envs = make_envs(
            env_id, 1, shape=(8, 40), starts=[(4, 0)], report_chance=0, false_reports=3
        )
        planner, state, _ = run_bayes(envs, 5, options={"targets": hidden})
        worlds = baselines.imagine(planner, state, 8, seed)
        actions = np.zeros(worlds.action_space.shape, int)
        return [(worlds.state(), worlds.step(actions)[0]["readings"]) for _ in range(4)]

    one = simulate_future([(0, 39)], seed=1)
    np.testing.assert_equal(one, simulate_future([(7, 35), (3, 30), (3, 30)], seed=1))
    assert not np.array_equal(one[0][0], simulate_future([(0, 39)], seed=2)[0][0])
    assert len(np.unique(one[-1][1], axis=0)) > 1


def test_refilled_env_matches_new_env():
    envs = make_envs(SOLO, 1)
    planner, state, _ = run_bayes(envs, 2)
    used = baselines.imagine(planner, state, 16)
    for _ in range(70):
        used.step(np.zeros(16, int))
    _, state = planner.predict(envs.step([0])[0], state)
    new = baselines.imagine(planner, state, 16, 5)
    assert baselines.imagine(planner, state, 16, 5, into=used) is used
    for _ in range(20):
        np.testing.assert_equal(used.step(np.ones(16, int)), new.step(np.ones(16, int)))


def test_imagine_rejects_invalid_arguments():
    envs = make_envs(SOLO, 1, horizon=2)
    planner, state, _ = run_bayes(envs, 1)
    for arguments, options, message in [
        ((baselines.make("nominal", envs), state), {}, "no posterior"),
        ((planner, None), {}, "state"),
        ((planner, run_bayes(make_envs(CENTRAL, 1), 0)[1]), {}, "another planner"),
        ((planner, state, 0), {}, "worlds"),
        ((planner, state, 1), {"into": envs}, "into"),
        ((planner, state), {"shape": (3, 3)}, "shape"),
        (run_bayes(envs, 2)[:2], {}, "no steps are left"),
    ]:
        with pytest.raises(ValueError, match=message):
            baselines.imagine(*arguments, **options)
