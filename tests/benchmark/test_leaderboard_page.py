"""The leaderboard's declared rows, its tables of variants, and what it says about training."""

import dataclasses
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import baselines
from baselines.agents import list_shipped_runs
from baselines.agents.run_directory import Origin, RunMetadata
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.leaderboard import learners, page, plan, rankings, training, variants
from baselines.benchmark.leaderboard.board import Entry, Leaderboard
from baselines.cli import app
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

MISSION, RELAY, RECOVERY = "SearchMission-v0", "UncertainSearchRelay-v0", "ActiveSearch-v0"


def make_entry(env_id, policy, values, variant="", index=0, metric="return", **fields):
    values = np.asarray(values, float) * np.ones(np.size(values) if np.ndim(values) else 5)
    estimate = Estimate.from_samples(values)
    return Entry(
        contest=plan.EntryKey(env_id, policy, variant, index),
        episodes=len(values),
        estimates={"return": estimate, metric: estimate},
        early_mean=estimate.mean,
        counts_finds=True,
        sees_truth=policy == "oracle",
        seconds_per_decision=1e-6,
        parameters={},
        machine="any",
        episode_values=" ".join(map(str, values)),
        **fields,
    )


def map_entries_by_key(entries):
    return {entry.key: entry for entry in entries}


def get_column(table, heading):
    header, rows = table
    return {row[0]: row[header.index(heading)] for row in rows}


@pytest.mark.parametrize(
    ("env_id", "metric", "sign"), [(RELAY, "return", 1), (RECOVERY, "first_recovery", -1)]
)
def test_only_a_significant_paired_lead_over_bayes_is_marked(env_id, metric, sign):
    generator = np.random.default_rng(0)
    bayes, noise = generator.normal(50, 9, 80), generator.normal(0, 0.5, 40)
    leads = {"better": 0.5, "level": 0.01 - noise.mean(), "worse": -0.5, "oracle": 5}
    values = {name: bayes[:40] + sign * (lead + noise) for name, lead in leads.items()}
    entries = [make_entry(env_id, name, item, metric=metric) for name, item in values.items()]
    entries.append(make_entry(env_id, "bayes", bayes, metric=metric))
    for index, lead in enumerate([0.5, 3]):  # two training seeds that disagree
        entries.append(make_entry(env_id, "ppo", bayes + sign * lead, "", index, metric))
    marks = get_column(
        rankings.build_ranking(env_id, map_entries_by_key(entries)), "better than bayes"
    )
    low, high = stats.ttest_rel(values["better"], bayes[:40]).confidence_interval()
    assert marks.pop("better") == f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}"
    assert not any(marks.values())


def test_slower_policy_is_not_marked_when_an_old_entry_lacks_the_ranking_metric():
    entries = [
        make_entry(RECOVERY, "bayes", 20, metric="first_recovery"),
        make_entry(RECOVERY, "slower", 40, metric="first_recovery"),
        make_entry(RECOVERY, "old", 4).model_copy(update={"episode_values": ""}),
    ]
    header, _ = rankings.build_ranking(RECOVERY, map_entries_by_key(entries))
    assert header[1] == "found" and "better than bayes" not in header


def test_shifted_costs_and_training_level_scores():
    finds = {
        "": {"random": 1, "bayes": 6, "PPO (1 level)": 3},
        "levels=test-forest": {"random": 0.5, "bayes": 5, "PPO (1 level)": 1},
        "levels=test-misleading": {"bayes": 6.5},
        "levels=1": {"random": 2, "bayes": 10, "PPO (1 level)": 12},
    }
    entries = map_entries_by_key(
        make_entry(MISSION, name, mean, variant)
        for variant, means in finds.items()
        for name, mean in means.items()
    )
    _, rows = rankings.build_shifted_table(MISSION, entries)
    assert [[cell.split(" ±")[0] for cell in row] for row in rows] == [
        ["bayes", "6.00", "5.00", "20", "", "", "6.50", "-10"],
        ["PPO (1 level)", "3.00", "1.00", "40", "", "", "", ""],
        ["random", "1.00", "0.50", "10", "", "", "", ""],
    ]
    _, (row,) = rankings.build_training_levels_table(MISSION, entries)
    assert [cell.split(" ±")[0] for cell in row[1:]] == ["1", "12.00", "125", "3.00", "40"]


def test_row_under_other_settings_is_ranked_apart():
    name = "PPO (packet_size=0)"
    entries = [make_entry(RELAY, "bayes", 14), make_entry(RELAY, "bayes", 9, "packet_size=0")]
    entries.append(make_entry(RELAY, name, 10, "packet_size=0"))
    default, ablation = page.render_page(map_entries_by_key(entries)).split("With `packet_size=0`:")
    assert "| IPPO" not in default and "| bayes | 14.00" in default
    assert "| 10.00 ± 0.00 | +1.00 ± 0.00 |" in ablation and "| bayes | 9.00" in ablation


def test_description_names_features_origin_and_checkpoint():
    run = RunMetadata.read(list_shipped_runs("SearchAllocation-v0")[0])

    def describe_run(hyperparameters, **changes):
        changes["hyperparameters"] = {"steps": 2_000_000} | hyperparameters
        return training.describe_training(run.model_copy(update=changes), run.env_id)

    assert describe_run({"odometry_map": False}) == "PPO from scratch, 2M steps"
    assert describe_run({"odometry_map": True, "team_critic": True}) == (
        "PPO from scratch, 2M steps with an odometry map, a team critic"
    )
    origin = Origin(agent="runs/first", env_id=RELAY, steps=5_000_000)
    assert describe_run({}, origin=origin, is_snapshot=True, steps=1_500_000) == (
        f"starts from runs/first (5M steps on {RELAY}), then PPO, a checkpoint at 1.5M of 2M steps"
    )


def test_page_keeps_a_stored_command_as_text():
    fields = {"training": "PPO", "command": "search-train\n```\n<b>"}
    entries = map_entries_by_key([make_entry(MISSION, "ppo", 7, **fields)])
    block = f"```console\n# {MISSION}: PPO\n$ search-train\\n```\\n<b>\n```"
    assert block in page.render_page(entries)


def test_every_planned_evaluation_is_unique_valid_and_has_its_references():
    directories = [learner.get_directory() for learner in learners.LEARNERS]
    assert len(set(directories)) == len(directories)
    for env_id in ENVS:
        keys = [*plan.list_reference_keys(env_id), *plan.map_learner_keys(env_id)]
        assert len(set(keys)) == len(keys)
        for variant in {key.variant for key in keys}:
            resolve_settings(env_id, variants.get_overrides(env_id, variant))
            assert {plan.EntryKey(env_id, name, variant) for name in ("random", "bayes")} <= {*keys}
        assert learners.list_learners(env_id) or not plan.is_unsaturated(env_id)


def test_printed_command_trains_a_row_that_the_leaderboard_evaluates(tmp_path, monkeypatch):
    train_app = pytest.importorskip("train.cli").app
    monkeypatch.chdir(tmp_path)
    (declared,) = (row for row in learners.LEARNERS if row.name == "PPO (1 level)")
    options = "--steps 256 --set levels=1 --set horizon=4 --hyper num_envs=8 --hyper batch_size=64"
    learner = dataclasses.replace(declared, options=options, seed_count=1)
    monkeypatch.setattr(learners, "LEARNERS", (learner,))
    command = ["leaderboard", "--env", MISSION, "--episodes", "2", "--out", "board.md"]
    message = CliRunner().invoke(app, [*command, "--policy", learner.name]).output
    printed = message.partition("train them first, with ")[2].strip()
    assert CliRunner().invoke(train_app, shlex.split(printed)[1:]).exit_code == 0

    command += ["--policy", learner.name]
    assert CliRunner().invoke(app, [*command, "--policy", "random"]).exit_code == 0
    entries, text = Leaderboard(Path("board.json")).entries, Path("board.md").read_text("utf-8")
    assert f"$ {printed}\n" in text and "## Shifted test sets" in text and "(board.png)" in text
    for levels in ("test-forest", 1):
        expected = baselines.evaluate(learner.get_directory(), MISSION, 2, levels=levels)
        entry = entries[plan.EntryKey(MISSION, learner.name, f"levels={levels}")]
        assert entry.mean == expected.returns.mean() and "levels=1" in entry.training

    # A run that is not the declared one is listed with its own command.
    shutil.copytree(learner.get_directory(), "other" / learner.get_directory(Path()))
    path = "other" / learner.get_directory(Path()) / "seed-0/agent.json"
    metadata = json.loads(path.read_text()) | {"command": "search-train --set levels=2"}
    metadata["settings"]["levels"] = 2
    path.write_text(json.dumps(metadata))
    assert CliRunner().invoke(app, [*command, "--runs", "other"]).exit_code == 0
    assert "$ search-train --set levels=2\n" in Path("board.md").read_text("utf-8")
