"""The allocation planners, and the studies that use them."""

import itertools
import json
import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import baselines
from baselines.allocation import FAMILY
from baselines.allocation.matching import match_within_budget, rank_cells
from baselines.benchmark.studies import forecast, horizon, mbf, motion
from baselines.rollout import Rollout
from search_envs import beta

ENV = "SearchAllocation-v0"
TINY = {"shape": (2, 4), "n_agents": 3, "n_targets": 3, "stay_weight": math.inf, "rounds": 1}
TRAVEL = {"travel_cost": 0.07, "starts": [(0, 0), (1, 3), (0, 2)]}
CHOICES = np.array(list(itertools.permutations(range(8), 3)))


def run_first_round(name, seed, settings, **parameters):
    """Return the initial counts (2, cells), and the cells that the planner assigns."""
    env = gym.make(ENV, observation="full", **settings)
    planner, state, cells = baselines.make(name, env, **parameters), None, []
    observation, _ = env.reset(seed=seed)
    counts = observation["counts"].reshape(2, -1).astype(float)
    for _ in range(settings["n_agents"]):
        action, state = planner.predict(observation, state)
        observation = env.step(action)[0]
        cells.append(int(action))
    return counts, cells


def compute_total_values(scores, choices, settings):
    """Return the total score less the travel cost, for each assignment in `choices`."""
    positions = np.stack(np.divmod(choices, 4), axis=-1)
    flown = abs(positions - settings.get("starts", positions)).sum(axis=(-1, -2))
    return scores[choices].sum(axis=-1) - settings.get("travel_cost", 0) * flown


@pytest.mark.parametrize("settings", [TINY, TINY | TRAVEL])
def test_matching_equals_brute_force(settings):
    for seed in range(10):
        counts, cells = run_first_round("nominal", seed, settings, travel_weight=1)
        means = beta.mean(*counts)
        assert len(set(cells)) == 3
        assert compute_total_values(means, cells, settings) == pytest.approx(
            compute_total_values(means, CHOICES, settings).max()
        )


@pytest.mark.parametrize("settings", [TINY, TINY | TRAVEL])
@pytest.mark.parametrize("measure", ["variance", "entropy"])
def test_budget_equals_brute_force(settings, measure):
    binding_count = 0
    for seed, evidence in itertools.product(range(5), (3, 4, 50)):
        parameters = {"uncertainty": measure, "evidence": evidence, "travel_weight": 1}
        counts, cells = run_first_round("budget", seed, settings, **parameters)
        total_uncertainty = getattr(beta, measure)(*counts)[CHOICES].sum(axis=1)
        within = (
            total_uncertainty
            <= max(3 * getattr(beta, measure)(evidence, evidence), total_uncertainty.min()) + 1e-12
        )
        values = compute_total_values(beta.mean(*counts), CHOICES, settings)
        assert cells in CHOICES[within].tolist()
        assert compute_total_values(beta.mean(*counts), cells, settings) == pytest.approx(
            values[within].max()
        )
        binding_count += values[within].max() < values.max()
    assert binding_count > 5


def test_budget_holds_at_tiny_variances_and_avoids_closed_cells():
    values = np.array([[-np.inf, 0.9, 0.8, 0.7, 0.1]])
    uncertainty = np.array([0, 5, 3, 2, 1]) * 1e-10
    assert match_within_budget(values, uncertainty, 2, 5.5e-10).tolist() == [2, 3]


@pytest.mark.parametrize("count", [1, 7, 40])
def test_ties_go_to_the_lowest_cell(count):
    scores = np.random.default_rng(0).choice([-np.inf, 0, 0.5, 1], (50, 40))
    expected = [sorted(range(40), key=lambda cell: (-row[cell], cell))[:count] for row in scores]
    assert rank_cells(scores, count).tolist() == expected


def test_mbf_can_leave_negative_cells_unvisited():
    settings = TINY | {"n_agents": 6}
    for seed in range(10):
        counts, cells = run_first_round("mbf", seed, settings, skip_negative=True)
        scores = beta.log_mbf(*counts)
        assert set(cells) == {scores.argmax(), *np.flatnonzero(scores >= 0)}


def test_idle_vehicles_keep_their_cells_with_travel_cost():
    settings = TINY | TRAVEL | {"prior_noise": 0, "n_targets": 1}
    counts, cells = run_first_round("mbf", 1, settings, skip_negative=True, travel_weight=0.1)
    assert set(cells) - {0, 7, 2} == {beta.log_mbf(*counts).argmax()} - {0, 7, 2}
    assert sum(cell != start for cell, start in zip(cells, (0, 7, 2), strict=True)) <= 1


@pytest.mark.parametrize("name", ["forecast-robust", "bayes", "oracle"])
def test_prediction_follows_drift(name):
    settings = TINY | {"n_agents": 1, "n_targets": 1, "drift": (0, 1), "prior_strength": 50}
    assert run_first_round(name, 0, settings | {"prior_map": [[0, 1, 0, 0], [0] * 4]})[1] == [2]


@pytest.mark.parametrize("name", FAMILY.planners)
def test_planners_choose_unmasked_cells_after_overridden_actions(name):
    area = {"no_fly": [(0, 0), (2, 3)], "blocked": [(1, 1)], "survey_looks": (0, 2)}
    settings = {"shape": (3, 5), "n_agents": 4, "n_targets": 9, "travel_cost": 0.02} | area
    env = gym.make(ENV, observation="full", **settings)
    planner, state, rng = baselines.make(name, env), None, np.random.default_rng(0)
    (observation, info), ended = env.reset(seed=0), False
    while not ended:
        action, state = planner.predict(observation, state if rng.random() < 0.8 else None)
        assert info["action_mask"][action]
        if rng.random() < 0.3:
            action = rng.choice(np.flatnonzero(info["action_mask"]))
        observation, _, ended, _, info = env.step(action)


def test_planners_rank_between_random_and_oracle():
    found = {
        name: baselines.evaluate(name, ENV, 40, 7, workers=1).returns.mean()
        for name in FAMILY.planners
    }
    random_mean, bayes_mean, oracle_mean = (
        found.pop("random"),
        found.pop("bayes"),
        found.pop("oracle"),
    )
    assert 1.8 * random_mean < min(found.values())
    assert max(found.values()) < bayes_mean < oracle_mean


def test_random_finds_the_hypergeometric_mean():
    result = baselines.evaluate("random", ENV, 3000, 1, workers=1, **TINY)
    assert result.returns.mean() == pytest.approx(stats.hypergeom(8, 3, 3).mean(), abs=0.04)


def test_bayes_probabilities_are_calibrated():
    settings = {"survey_looks": (0, 1), "stay_weight": math.inf, "n_agents": 4}
    guess = {"targets": -100 * math.log(0.8)}  # a probability of 0.2 per cell
    rollout = Rollout.of("bayes", ENV, range(400), 1, parameters=guess, **settings)
    for _ in range(9):  # into the third round
        rollout.step()
    probabilities = rollout.actors[0].memory["probabilities"].ravel()
    occupied = rollout.task.state(rollout.task.all_rows)[:, :100].ravel()
    bins = np.digitize(probabilities, [0.02, 0.1, 0.3, 0.6, 0.9])
    for bin_index in range(6):
        assert occupied[bins == bin_index].mean() == pytest.approx(
            probabilities[bins == bin_index].mean(), abs=0.04
        )


@pytest.mark.parametrize("study", [mbf, forecast, motion, horizon])
def test_study_writes_table_plot_and_json(study, tmp_path, capsys):
    study.run_study(tmp_path, episodes=2, seed=1, workers=1)
    name = study.__name__.rpartition(".")[2]
    assert "paper" in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    assert json.loads((tmp_path / f"{name}.json").read_text())["episodes"] == 2
