"""The filter against exact posteriors and the simulator; the beam against every path."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

import baselines
from baselines.flight.bayes.prior import recover_reports
from baselines.flight.bayes.tracks import PATCH_RADIUS
from baselines.methods.observations import decode_team
from search_envs.config.sensor import STEP_OFFSETS, Sensor
from search_envs.world.motion import compute_transitions
from search_envs.world.priors import REPORT_WEIGHTS

SOLO = "UncertainSearch-v0"


def run_filter_step(planner, observation, memory):
    return planner.update_belief(observation, decode_team(observation, planner.settings), memory)


def make_planner(envs, seed=0, options=None, **parameters):
    planner = baselines.make("bayes", envs, **parameters)
    observation, _ = envs.reset(seed=seed, options=options)
    return planner, observation, planner.create_memory(observation, np.arange(envs.num_envs))


def set_track(memory, track, center, probabilities):
    """Give a track `probabilities` on the 3×3 cells around `center`."""
    memory["patches"][
        0, track, PATCH_RADIUS - 1 : PATCH_RADIUS + 2, PATCH_RADIUS - 1 : PATCH_RADIUS + 2
    ] = probabilities
    memory["centers"][0, track], memory["existence"][0, track] = center, np.sum(probabilities)


@pytest.mark.parametrize("seed", range(20))
def test_reports_are_recovered_by_deconvolution(seed):
    rng = np.random.default_rng(seed)
    readings = np.zeros((2, 11, 17))
    for _ in range(8):
        readings[:, rng.integers(11), rng.integers(17)] += rng.multinomial(
            rng.integers(1, 6), [0.6, 0.4]
        )
    is_open = rng.random((11, 17)) > 0.1 * (seed % 2)
    blurred = ndimage.convolve(readings, REPORT_WEIGHTS[np.newaxis], mode="constant") * is_open
    centers, seen, missed = recover_reports((1 + blurred).astype(np.float32) - np.ones(1), is_open)
    assert np.array_equal(centers, np.argwhere(readings.any(axis=0)))
    assert np.array_equal([seen, missed], readings[:, *centers.T])


@pytest.mark.parametrize("finds", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_update_matches_exact_posterior_of_two_tracks(seed, finds):
    """They share one cell, so belief propagation is exact."""
    rng, shape = np.random.default_rng(seed), (6, 8)
    envs = gym.make_vec(SOLO, 1, shape=shape, stay_weight=np.inf, observation="full")
    planner, observation, memory = make_planner(envs)
    memory["background"][:] = memory["existence"][:] = memory["patches"][:] = 0
    priors = np.zeros((2, *shape))
    for track, (row, column) in enumerate([(3, 2), (1, 4)]):
        probabilities = 0.9 * rng.dirichlet(np.full(9, 9.0)).reshape(3, 3)
        priors[track, row - 1 : row + 2, column - 1 : column + 2] = probabilities
        set_track(memory, track, (row, column), probabilities)
    position = (2, 3) if seed % 2 else (4, 3)
    readings = (rng.random(15) < 0.3).astype(np.int8)
    observation |= {"pose": np.array([(*position, 0)]), "readings": readings[np.newaxis]}
    observation |= {"finds": np.array([[finds]]), "time_left": np.full((1, 1), 0.5, np.float32)}

    sensor, posterior, total = Sensor(), np.zeros(shape), 0.0
    options = [[(None, 0.1), *np.ndenumerate(prior)] for prior in priors]
    for (first, one), (second, other) in itertools.product(*options):
        weight = one * other * ([first, second].count(position) == finds)
        for (row_offset, column_offset, distance), seen in zip(
            sensor.taps(0), readings, strict=True
        ):
            occupied = (position[0] + row_offset, position[1] + column_offset) in (first, second)
            rate = (sensor.detection if occupied else sensor.false_alarm)[distance - 1]
            weight *= rate if seen else 1 - rate
        total += weight
        for cell in (first, second):
            if cell not in (None, position):
                posterior[cell] += weight
    actual = run_filter_step(planner, observation, memory).reshape(shape)
    assert np.allclose(actual, posterior / total, atol=1e-5)


def test_prediction_matches_transition_matrix():
    blocked = np.zeros((7, 21), bool)
    blocked[2:5, 9] = True
    settings = {"shape": (7, 21), "drift": (0.1, 0.6), "blocked": blocked, "observation": "full"}
    envs = gym.make_vec(SOLO, 1, **settings)
    planner, observation, memory = make_planner(envs, seed=3)
    probabilities = compute_transitions(planner.settings)
    exact = run_filter_step(planner, observation, memory).reshape(7, 21).astype(float)
    team = decode_team(observation | {"time_left": np.full((1, 1), 0.5)}, planner.settings)
    for _ in range(20):
        actual = planner.update_belief(observation, team._replace(ages=team.ages + 1), memory)
        flows = [
            np.roll(exact * probabilities[..., direction], STEP_OFFSETS[direction], (0, 1))
            for direction in range(5)
        ]
        exact = sum(flows)
    assert np.allclose(actual.reshape(7, 21), exact, atol=1e-5)


def test_filter_is_calibrated_on_simulator():
    envs = gym.make_vec(SOLO, 300, n_targets=(3, 15), observation="full")
    planner, observation, memory = make_planner(envs, seed=11)
    forecasts, truths, running = [], [], np.ones(300, bool)
    for _ in range(20):
        forecasts.append(run_filter_step(planner, observation, memory))
        actions = planner.lookahead.plan_actions(
            planner.graph,
            planner.sensors,
            decode_team(observation, planner.settings),
            forecasts[-1].copy(),
        )
        observation, rewards, ended, *_ = envs.step(actions[:, 0])
        truth = envs.unwrapped.task.state(np.arange(300))[:, :256]
        truth[np.arange(300), observation["pose"][:, :2] @ (16, 1)] += rewards
        truths.append(truth[running])
        forecasts[-1] = forecasts[-1][running]
        running &= ~ended
    forecast, truth = np.concatenate(forecasts), np.concatenate(truths)
    for low, high in itertools.pairwise([0, 0.01, 0.05, 0.15, 0.4, 2]):
        in_bin = (low <= forecast) & (forecast < high)
        assert truth[in_bin].mean() == pytest.approx(forecast[in_bin].mean(), rel=0.12)


@pytest.mark.parametrize("seed", range(10))
def test_wide_beam_matches_exhaustive_search(seed):
    rng, shape, discount, view_weight = np.random.default_rng(seed), (5, 7), 0.8, 0.5
    no_fly = rng.random(shape) < 0.15
    no_fly[2, 3] = no_fly[2, 4] = False
    envs = gym.make_vec(SOLO, 1, shape=shape, no_fly=no_fly, starts=[(2, 3)], observation="full")
    parameters = {"discount": discount, "curiosity": view_weight, "ambition": 1e-6}
    planner, observation, _ = make_planner(envs, seed, depth=3, width=64, **parameters)
    probabilities = (rng.random(shape) ** 5).astype(np.float32)
    view_rewards = probabilities * (1 - probabilities) / (1 + 2 * probabilities)
    sensor, heading = Sensor(), observation["pose"][0, 2]

    def is_on_grid(cell):
        return 0 <= cell[0] < shape[0] and 0 <= cell[1] < shape[1]

    def compute_return(headings):
        position, total, remaining = (2, 3), 0.0, np.ones(shape)
        for step, direction in enumerate(headings):
            position = tuple(position + STEP_OFFSETS[direction])
            if not is_on_grid(position) or no_fly[position]:
                return -np.inf
            reward, remaining[position] = probabilities[position] * (remaining[position] > 0), 0
            for row_offset, column_offset, distance in sensor.taps(direction):
                if is_on_grid(cell := (position[0] + row_offset, position[1] + column_offset)):
                    reduction = (
                        sensor.detection[distance - 1] - sensor.false_alarm[distance - 1]
                    ) ** 2
                    reward += view_weight * reduction * remaining[cell] * view_rewards[cell]
                    remaining[cell] *= 1 - reduction
            total += discount**step * reward
        return total

    best = [
        max(compute_return((direction, *rest)) for rest in np.ndindex(4, 4))
        for direction in range(4)
    ]
    team = decode_team(observation, planner.settings)
    action = planner.lookahead.plan_actions(
        planner.graph, planner.sensors, team, probabilities.reshape(1, -1).copy()
    )
    assert best[(heading + action[0, 0]) % 4] == pytest.approx(max(best), abs=0.005)


def test_bayes_crosses_empty_area_to_prior_peak():
    prior = np.zeros((9, 60))
    prior[3:6, 45:48] = 1
    settings = {"prior_map": prior, "starts": [(4, 15)], "n_targets": 3, "stay_weight": 100.0}
    assert baselines.evaluate("bayes", SOLO, 8, seed=1, workers=1, **settings).returns.mean() > 2.5
