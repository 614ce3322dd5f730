"""The penalty for lost vehicles: no way of abandoning one improves a rank."""

import csv
import dataclasses
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

import baselines
from baselines.benchmark import report
from baselines.benchmark.leaderboard import plan, rankings
from baselines.benchmark.leaderboard.board import Entry
from baselines.benchmark.results import save_results
from baselines.cli import app
from baselines.methods.observations import decode_steps_left
from baselines.mission.bayes import Bayes
from baselines.planner import Parameter
from baselines.policies.catalog import load_tuned_parameters
from search_envs.config.checks import whole
from search_envs.mission.actions import MissionAction

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
SHORT = {"levels": "test", "shape": (16, 16), "battery": 12, "horizon": 11}


class Abandoning(Bayes):
    """`bayes`, told that its battery is full once the charge exceeds the steps left by `margin`."""

    tunable: ClassVar = {
        **{name: dataclasses.replace(item, candidates=()) for name, item in Bayes.tunable.items()},
        "margin": Parameter(0, whole(-99, 99), "the spare charge", (-2, 0, 99)),
    }

    def act(self, observation, memory):
        steps_left = decode_steps_left(observation, self.settings.horizon)[:, np.newaxis]
        is_abandoned = observation["charge"] >= steps_left + self.parameters["margin"]
        charge = np.where(is_abandoned, self.settings.battery, observation["charge"])
        mask = observation["action_mask"] | is_abandoned
        return super().act(observation | {"charge": charge, "action_mask": mask}, memory)


def evaluate_abandoning(env_id, episodes, margin=0, **settings):
    parameters = load_tuned_parameters(env_id)["bayes"] | {"margin": margin}
    return baselines.evaluate(
        Abandoning, env_id, episodes, parameters=parameters, workers=1, **settings
    )


@pytest.fixture(scope="module")
def results():
    """Return the results of the abandoning policy and of `bayes`, on the same episodes."""
    return (
        evaluate_abandoning(SOLO, 200, -1, **SHORT),
        baselines.evaluate("bayes", SOLO, 200, workers=1, **SHORT),
    )


def test_abandoning_policy_finds_more_but_ranks_below_bayes(results):
    abandoning, bayes = results
    assert baselines.compare(abandoning, bayes, "return").low > 0
    assert baselines.compare(abandoning, bayes).high < 0
    keys = [plan.EntryKey(SOLO, result.policy) for result in results]
    entries = dict(zip(keys, map(Entry.from_result, keys, results, strict=True), strict=True))
    for header, rows in (
        report.build_tables(results)[0][1:],
        rankings.build_ranking(SOLO, entries),
    ):
        assert [row[0] for row in rows] == ["bayes", "Abandoning"]
        cells = dict(zip(header, rows[1], strict=True))
        assert cells["found"].startswith(f"{abandoning.returns.mean():.2f} ±")
        assert cells["penalized"].startswith(f"{abandoning.estimate().mean:.2f} ±")
        assert "better than bayes" not in header


def test_text_and_files_show_both_figures(results, tmp_path):
    abandoning, bayes = results
    expected = abandoning.returns - 20 * (
        abandoning.metrics["lost"] + abandoning.metrics["stranded"]
    )
    for text in (str(abandoning), str(abandoning.estimate())):
        assert f"{expected.mean():.2f} ±" in text and f"{abandoning.returns.mean():.2f} ±" in text
    text = f"{baselines.compare(abandoning, bayes):+.2f}"
    assert text.startswith(f"{np.mean(expected - bayes.returns):+.2f} ±")
    assert f"({np.mean(abandoning.returns - bayes.returns):+.2f} ±" in text
    assert str(bayes.estimate()) == str(bayes.estimate("return"))

    save_results(tmp_path / "results.json", [abandoning])
    report.write_csv(tmp_path / "results.csv", baselines.load_results(tmp_path))
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [float(row["penalized_return"]) for row in rows] == expected.tolist()


@pytest.mark.parametrize("old_index", [0, 1])
def test_result_without_a_metric_keeps_its_cells_under_their_headings(results, old_index):
    _, expected_header, expected_rows = report.build_tables(results)[0]
    old = results[old_index]
    metrics = {name: values for name, values in old.metrics.items() if name != "first_find"}
    old = dataclasses.replace(old, metrics=metrics)
    _, header, rows = baselines.summarize_results([old, results[1 - old_index]]).tables[0]
    expected_rows[1 - old_index][expected_header.index("first find")] = ""
    assert (header, rows) == (expected_header, expected_rows)


def test_return_that_is_not_a_count_of_finds_is_not_headed_found(results):
    abandoning, bayes = results
    shaped = dataclasses.replace(abandoning, returns=abandoning.returns + 0.5)
    title, header, _ = report.build_tables([shaped, bayes])[0]
    assert header[1] == "return" and "found" not in [*header, *title.split()]


@pytest.mark.parametrize(("env_id", "price"), [(SOLO, 20), (TEAM, 32)])
def test_episode_with_a_loss_never_outscores_one_without(env_id, price):
    result = evaluate_abandoning(env_id, 40, -1, **SHORT)
    has_loss = result.metrics["lost"] + result.metrics["stranded"] > 0
    assert result.loss_penalty == price >= result.metrics["targets"].max()
    assert result.get_values()[has_loss].max() <= 0 and has_loss.any()
    np.testing.assert_array_equal(result.get_values()[~has_loss], result.returns[~has_loss])


def test_stranded_counts_vehicles_that_cannot_return():
    settings = SHORT | {"battery": 8, "horizon": 5}
    result = baselines.evaluate(lambda _: MissionAction.FORWARD, SOLO, 30, 1, **settings)
    env, expected = gym.make(SOLO, observation="full", **settings), []
    for episode in range(30):
        env.reset(seed=baselines.episode_seed(1, episode), options={"level": episode})
        for _ in range(5):
            observation = env.step(MissionAction.FORWARD)[0]
        expected.append(observation["homeward"][tuple(observation["pose"][:2])] > 8 - 5)
    assert result.metrics["stranded"].tolist() == expected and 0 < sum(expected) < 30
    assert not result.metrics["lost"].any()


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
@pytest.mark.parametrize("recharge", [True, False])
def test_following_the_mask_incurs_no_penalty(env_id, recharge):
    result = baselines.evaluate(
        "random", env_id, 100, 1, recharge=recharge, **SHORT | {"horizon": 30}
    )
    np.testing.assert_array_equal(result.get_values(), result.returns)


def test_tune_rejects_parameters_that_abandon_the_vehicle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = f"tune --env {SOLO} --policy {__name__}:Abandoning --episodes 40 --workers 1"
    output = CliRunner().invoke(app, f"{command} --set battery=12 --set horizon=11".split()).output
    assert "margin=99): penalized_return" in output and "before the loss penalty" in output
    assert Path("tuned.json").exists()
