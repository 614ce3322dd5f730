"""Cases that default episodes lack: second sorties, distant peaks and cells of prior 0."""

import numpy as np
import pytest

import baselines
from baselines.benchmark.leaderboard import plan
from baselines.flight.transit import Transit
from baselines.rollout import Rollout

SOLO, CENTRAL = "UncertainSearch-v0", "UncertainSearchCentral-v0"
TEAM, HARD = "UncertainSearchTeam-v0", "UncertainSearchTeamHard-v0"
RULES = ["nominal", "robust", "worst-case", "mbf", "forecast-mbf", "forecast-robust"]
BELIEF_PLANNERS = [*RULES, "spats", "bayes", "pomcp"]
UNINFORMATIVE_SENSOR = {"detection": [0.5], "false_alarm": [0.5]}


def make_gaussian(side, center, deviation):
    offsets = np.indices((side, side)) - np.reshape(center, (2, 1, 1))
    weights = np.exp(-(offsets**2).sum(axis=0) / (2 * deviation**2))
    return weights / weights.sum()


def run_sortie(name, steps, env_id=SOLO, **settings):
    """Follow the planner with only negative readings. Return the counts and the visited cells."""
    settings = {"stay_weight": np.inf} | settings
    if name == "pomcp":
        settings["parameters"] = {"particles": 4, "rounds": 1, "depth": 3}
    navigator = baselines.Navigator(name, env_id, horizon=steps, **settings)
    for _ in range(steps):
        moves = navigator.next_move()
        poses = [moves.pose] if env_id == SOLO else [move.pose for move in moves]
        empty = [dict.fromkeys(navigator.footprint(pose), False) for pose in poses]
        navigator.update(*((poses[0], empty[0]) if env_id == SOLO else (poses, empty)))
    return navigator.counts, list(map(tuple, navigator.route[1:, :, :2].reshape(-1, 2).tolist()))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sensor": UNINFORMATIVE_SENSOR},
        {"stay_weight": 10},
        {"prior_map": None, "shape": (30, 30)},
    ],
)
@pytest.mark.parametrize(("env_id", "steps"), [(SOLO, 60), (CENTRAL, 15)])
def test_second_sortie_avoids_searched_cells(env_id, steps, settings):
    settings = {"prior_map": make_gaussian(30, (15, 15), 5), "starts": [(15, 15, 0)]} | settings
    counts, first = run_sortie("bayes", steps, env_id, **settings)
    _, second = run_sortie("bayes", steps, env_id, counts=counts, **settings)
    assert len(set(first) & set(second)) <= 15  # it must cross the searched region to leave it


@pytest.mark.parametrize("elsewhere", [1, 0])
def test_evidence_in_counts_overrides_prior_map(elsewhere):
    prior = make_gaussian(30, (15, 15), 5)
    prior[:8] *= elsewhere
    settings = {"prior_map": prior, "starts": [(15, 15, 0)]}
    counts, _ = run_sortie("bayes", 60, **settings)
    counts[0, 4, 26] += 50
    assert (4, 26) in run_sortie("bayes", 60, counts=counts, **settings)[1]


@pytest.mark.parametrize("name", BELIEF_PLANNERS)
def test_distant_peak_is_reached_with_default_parameters(name):
    prior = 0.2 * make_gaussian(60, (10, 10), 4) + 0.8 * make_gaussian(60, (45, 45), 2)
    _, cells = run_sortie(name, 300, prior_map=prior, starts=[(10, 10, 1)])
    # Only the cells flown over count here, and a filter skips more of those that it has seen empty.
    assert sum(prior[cell] for cell in set(cells)) > (0.4 if name in ("bayes", "pomcp") else 0.5)


@pytest.mark.parametrize("env_id", [SOLO, TEAM, HARD, CENTRAL])
@pytest.mark.parametrize("name", ["nominal", "spats", "bayes"])
def test_targets_at_far_end_of_strip_are_found(name, env_id):
    prior = np.zeros((5, 400))
    prior[:, :5], prior[:, -5:] = 1, 4
    settings = {"prior_map": prior, "starts": [(2, 2)], "stay_weight": np.inf, "n_targets": 20}
    result = baselines.evaluate(name, env_id, 1, seed=1, workers=1, horizon=600, **settings)
    assert result.metrics["found"][0] >= 14


@pytest.mark.parametrize("name", BELIEF_PLANNERS)
def test_searched_region_is_left_without_prior_map(name):
    counts = np.ones((2, 3, 80))
    counts[1, :, :50] = 9
    _, cells = run_sortie(name, 75, shape=(3, 80), counts=counts, starts=[(1, 0, 3)])
    assert max(column for _, column in cells) >= 50


def test_transit_routes_around_wall():
    wall, prior = np.zeros((2, 40, 12))
    wall[:39, 5], prior[:4, 6:] = 1, 1
    _, cells = run_sortie("nominal", 100, prior_map=prior, blocked=wall > 0, starts=[(0, 4, 0)])
    assert any(prior[cell] for cell in cells)


@pytest.mark.parametrize("env_id", [SOLO, CENTRAL])
def test_bayes_stays_within_prior_support(env_id):
    box = np.pad(np.ones((10, 10)), 15)
    _, cells = run_sortie("bayes", 200, env_id, prior_map=box, starts=[(15, 15, 1)])
    assert np.mean([box[cell] for cell in cells]) > 0.9


def test_bayes_follows_detections_outside_prior_support():
    box, true_prior = np.zeros((2, 9, 12))
    box[3:6, :6] = true_prior[4, 7] = 1
    settings = {"prior_map": box, "truth": {"prior_map": true_prior}, "stay_weight": np.inf}
    rollout = Rollout.of("bayes", SOLO, range(8), 1, starts=[(4, 0, 1)], n_targets=1, **settings)
    list(rollout)
    assert rollout.returns().mean() > 0.8


def test_transits_do_not_lower_team_return_under_wrong_prior(monkeypatch):
    settings = plan.EntryKey(TEAM, "nominal", "wrong prior").get_overrides()
    with_transits = baselines.evaluate("nominal", TEAM, 40, 2, workers=1, **settings)
    monkeypatch.setattr(Transit, "replace_actions", lambda *_: None)
    without_transits = baselines.evaluate("nominal", TEAM, 40, 2, workers=1, **settings)
    assert baselines.compare(with_transits, without_transits).mean > -0.3
