"""The results that the README and the manual report: the leaderboard and the allocation studies."""

import json
import re
import statistics
from pathlib import Path

import pytest

from baselines.benchmark.leaderboard import page
from baselines.benchmark.leaderboard.board import Leaderboard
from baselines.benchmark.studies import forecast, horizon, mbf, motion

ROOT = Path(__file__).parents[2]
LEADERBOARD_PATH = ROOT / "docs/leaderboard.json"


def test_leaderboard_page_matches_stored_results():
    assert (ROOT / "docs/leaderboard.md").read_text("utf-8") == page.render_page(
        Leaderboard(LEADERBOARD_PATH).entries
    )


def test_readme_reports_means_over_training_seeds():
    readme, entries = (
        (ROOT / "README.md").read_text("utf-8"),
        json.loads(LEADERBOARD_PATH.read_text()),
    )
    assert page.update_readme(readme, Leaderboard(LEADERBOARD_PATH).entries) == readme
    header, _, *rows = re.search(r"\| targets found.*?\n\n", readme, re.S)[0].strip().splitlines()
    headings = header.replace("|", " ").split()[2:]
    assert headings[:3] == ["UncertainSearch-v0", "SearchMission-v0", "penalized"]
    expected_policies = {"lawnmower", "nominal", "robust", "forecast-mbf", "spats", "PPO"}
    assert expected_policies <= {row.split()[1] for row in rows}
    for policy, row in ((row.split()[1], row) for row in rows):
        names = [policy, "IPPO"] if policy == "PPO" else [policy]
        for heading, cell in zip(headings, row.split("|")[2:-1], strict=True):
            is_penalized = heading == "penalized"
            env_id = headings[1] if is_penalized else heading
            means = [
                entry["estimates"]["penalized_return" if is_penalized else "return"]["mean"]
                for entry in entries["entries"]
                if list(entry["contest"].values())[:3] in ([env_id, name, ""] for name in names)
            ]
            assert float(cell.split()[0]) == pytest.approx(statistics.mean(means), abs=0.00501)


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    """Runs a study on a part of its grid, and returns what it wrote."""

    def run_study(study, episodes, **grid):
        for name, value in grid.items():
            monkeypatch.setattr(study, name, value)
        study.run_study(tmp_path, episodes=episodes, seed=1, workers=1)
        return json.loads(next(tmp_path.glob("*.json")).read_text())

    return run_study


def select_keys(table, *keys):
    return {key: table[key] for key in keys}


def get_interval(estimate):
    return estimate["mean"] - estimate["margin"], estimate["mean"] + estimate["margin"]


def test_mbf_lead_is_small_unless_counts_are_uneven(run_study):
    conditions = select_keys(mbf.CONDITIONS, "15 looks", "1–30 looks", "1–30 looks, 60 vehicles")
    grid = {
        "PAPER": select_keys(mbf.PAPER, 16),
        "CONDITIONS": conditions,
        "RULES": ("robust", "mbf"),
    }
    results = run_study(mbf, 400, **grid)
    comparison = results["table_1"]["noisy counts"]["16"]
    assert comparison["holder"]["mean"]["mean"] == pytest.approx(12.19, abs=0.2)
    assert 0 < get_interval(comparison["lead"])[1] < 0.2  # the paper has 2.1
    equal, uneven, many_vehicles = results["leads"].values()
    assert abs(equal["mbf"]["mean"]) < 0.1 and get_interval(uneven["mbf"])[0] > 0.7
    assert get_interval(many_vehicles["robust"])[1] < -1 and many_vehicles["mbf"]["mean"] > 0


def test_forecast_does_not_improve_mbf(run_study):
    comparison = run_study(forecast, 400, PAPER=select_keys(forecast.PAPER, 20))["table_3"][
        "T = 1"
    ]["20"]
    assert comparison["holder"]["mean"]["mean"] == pytest.approx(14.9, abs=0.25)
    assert max(map(abs, get_interval(comparison["lead"]))) < 0.1  # the paper has 2.2


def test_robust_forecasts_find_fewer_moving_targets(run_study):
    (point,) = run_study(motion, 400, TARGETS=(40,), STAY_WEIGHTS=(10,))["points"]
    for gain in ("gain", "gain_over_stale"):
        assert (
            -4 < get_interval(point[gain])[0] < get_interval(point[gain])[1] < 0
        )  # the paper has +10%


def test_long_forecast_reduces_finds_least_under_expected_rule(run_study):
    name = "one shot, 1–30 fairly weighed looks"
    results = run_study(
        horizon, 300, STEPS=(1, 16), CONDITIONS=select_keys(horizon.CONDITIONS, name)
    )
    leads = {
        rule: entry["16"]["lead"]["mean"] for rule, entry in results["conditions"][name].items()
    }
    assert leads == pytest.approx({"sequence": -1.24, "count": -1.42, "expected": -0.24}, abs=0.3)
