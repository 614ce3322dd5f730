"""The leaderboard's learners, its score over the open ids, and the metrics that rank an id."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import baselines
from baselines.agents import list_shipped_runs
from baselines.agents.run_directory import (
    CURVE_FILE,
    WEIGHTS_FILE,
    CurvePoint,
    LearningCurve,
    read_arrays,
)
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.leaderboard import learners, page, plan, rankings
from baselines.benchmark.leaderboard.board import Entry, Leaderboard, select_runs
from baselines.cli import app
from baselines.cli.policies import PolicyChoice
from search_envs.core.registration import ENVS

SOLO = "UncertainSearch-v0"


def make_entries(figures):
    """Return entries from a dict that maps (env id, policy) to each metric's mean."""
    result = baselines.evaluate("random", SOLO, 1)
    entries = {}
    for key, means in figures.items():
        entry = entries[plan.EntryKey(*key)] = Entry.from_result(plan.EntryKey(*key), result)
        entry.estimates = {name: Estimate(mean, 0.5) for name, mean in means.items()}
        entry.early_mean = means["return"]
    return entries


def test_overall_score_is_mean_return_normalized_from_random_to_bayes():
    open_ids, figures = list(filter(plan.is_unsaturated, ENVS)), {}
    for index, env_id in enumerate([SOLO, *open_ids]):
        learner = next(row.name for row in learners.list_learners(env_id) if "(" not in row.name)
        means = {"random": 2, "bayes": 12, learner: 2 + index}
        means |= {"mine": 20} if index > 1 else {}
        figures |= {(env_id, name): {"return": mean} for name, mean in means.items()}
    header, rows = rankings.build_overall_table(make_entries(figures))
    assert header[2:] == open_ids and len(open_ids) == 5
    assert [row[0] for row in rows] == ["bayes", "PPO or IPPO", "random"]
    assert rows[1][1:] == ["30 ± 2", "10", "20", "30", "40", "50"]


def test_a_row_without_a_score_is_ranked_by_its_mean():
    means = {"random": 1, "nominal": 4, "mine": 6, "oracle": 8}
    entries = make_entries({(SOLO, name): {"return": mean} for name, mean in means.items()})
    entries[plan.EntryKey(SOLO, "mine")].episodes = 300
    assert [row[0] for row in rankings.build_ranking(SOLO, entries)[1]] == list(means)[::-1]


def test_entry_of_removed_agent_is_dropped(tmp_path):
    board, shipped = Leaderboard(tmp_path / "board.json"), len(list_shipped_runs(SOLO))
    board.entries = make_entries({(SOLO, "random"): {"return": 1}})
    (old,) = board.entries.values()
    board.entries |= {plan.EntryKey(SOLO, "ppo", index=n): old for n in range(shipped + 2)}
    board.record_result(plan.EntryKey(SOLO, "ppo"), baselines.evaluate("ppo", SOLO, 1))
    assert len(select_runs(board.entries, plan.EntryKey(SOLO, "ppo"))) == shipped


def test_a_learned_row_names_the_settings_that_it_trained_on(tmp_path):
    directory = shutil.copytree(list_shipped_runs(SOLO)[0], tmp_path / "run")
    metadata_file = directory / "agent.json"
    metadata_file.write_text(metadata_file.read_text().replace('"horizon": 64', '"horizon": 9'))
    entry = Entry.from_result(plan.EntryKey(SOLO, "mine"), baselines.evaluate(directory, SOLO, 1))
    assert entry.training.endswith("24M steps with horizon=9")


def test_saturated_id_is_ranked_by_family_metric():
    env_id = "ActiveSearch-v0"
    figures = {"slow": (4.8, 40), "quick": (4.7, 20)}
    entries = make_entries(
        {(env_id, name): {"return": r, "first_recovery": n} for name, (r, n) in figures.items()}
    )
    header, rows = rankings.build_ranking(env_id, entries)
    assert header[1] == "readings to recovery" and [row[0] for row in rows] == ["quick", "slow"]


def test_the_ranking_metrics_agree_with_a_plain_loop_and_with_shorter_episodes():
    full_result = baselines.evaluate("nominal", "SearchAllocation-v0", 20, seed=1)
    env = gym.make("SearchAllocation-v0", observation="full")
    policy = baselines.make("nominal", env)
    for episode in range(5):
        observation, _ = env.reset(seed=baselines.episode_seed(1, episode))
        rounds, done, step = [], False, 0
        while not done:
            observation, reward, done, _, info = env.step(policy.predict(observation)[0])
            step += 1
            rounds += [step / full_result.settings["n_agents"]] * int(reward)
        rounds += [full_result.settings["rounds"] + 1] * (info["targets"] - info["found"])
        assert full_result.metrics["rounds_to_find"][episode] == pytest.approx(np.mean(rounds))

    small = {"shape": (3, 4), "n_targets": 2, "seed": 1, "episodes": 12}
    truncated = [
        baselines.evaluate("sweep", "ActiveSearch-v0", budget=n, **small) for n in range(1, 11)
    ]
    right = np.array([result.metrics["recovered_common"] for result in truncated])
    expected = np.where(right.any(axis=0), right.argmax(axis=0) + 1, np.inf)
    assert truncated[-1].metrics["first_recovery"].tolist() == expected.tolist()
    assert np.isfinite(expected).any() and np.isinf(expected).any()
    assert truncated[-1].estimate("first_recovery").mean == pytest.approx(
        expected.clip(0, 11).mean()
    )


def test_learner_entries_persist_after_runs_are_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "list_reference_keys", lambda _: [plan.EntryKey(SOLO, "random")])
    command = f"leaderboard --env {SOLO} --episodes 4 --out board.md".split()
    failure = CliRunner().invoke(app, [*command, "--policy", "PPO"])
    assert failure.exit_code == 1 and "train them first" in failure.output
    for seed, shipped in enumerate(list_shipped_runs(SOLO)[:2]):
        directory = shutil.copytree(shipped, Path("runs/leaderboard", SOLO, "PPO", f"seed-{seed}"))
        metadata_file = directory / "agent.json"
        metadata_file.write_text(
            metadata_file.read_text().replace('"teacher": "bayes"', '"teacher": ""')
        )
        points = [CurvePoint(steps=n, seconds=n, mean_return=n / 10 + seed) for n in range(1, 41)]
        LearningCurve(points=points).write(directory / CURVE_FILE)
    assert CliRunner().invoke(app, command).exit_code == 0
    runs = select_runs(Leaderboard(Path("board.json")).entries, plan.EntryKey(SOLO, "PPO"))
    assert [run.curve[0][1] for run in runs] == [0.15, 1.15]
    assert (
        runs[1].mean == baselines.evaluate("ppo", SOLO, 4, parameters={"index": 1}).returns.mean()
    )

    def read_row():
        return next(line for line in Path("board.md").read_text().splitlines() if "| PPO" in line)

    before = read_row()
    shutil.rmtree("runs")
    assert "left unchanged" in CliRunner().invoke(app, command).output
    assert read_row() == before and "(2) | RecurrentPPO from scratch, 24M steps" in before
    assert "(board.png)" in Path("board.md").read_text() and Image.open("board.png").width > 300


@pytest.mark.parametrize("is_identical", [True, False])
def test_runs_that_also_ship_are_evaluated_once_and_disclosed(tmp_path, monkeypatch, is_identical):
    monkeypatch.chdir(tmp_path)
    shipped_keys = [plan.EntryKey(SOLO, "ppo", index=index) for index in range(3)]
    monkeypatch.setattr(plan, "list_reference_keys", lambda _: shipped_keys)
    runs_directory = Path("runs/leaderboard", SOLO, "PPO")
    for seed, source in enumerate(reversed(list_shipped_runs(SOLO))):
        path = shutil.copytree(source, runs_directory / f"seed-{seed}") / WEIGHTS_FILE
        weights = read_arrays(path)
        if seed == 2 and not is_identical:
            next(iter(weights.values())).flat[0] += 1
        np.savez_compressed(path, **weights)
    evaluated_labels, evaluate_choice = [], PolicyChoice.evaluate

    def record_evaluation(choice, *arguments):
        evaluated_labels.append(choice.label)
        return evaluate_choice(choice, *arguments)

    monkeypatch.setattr(PolicyChoice, "evaluate", record_evaluation)
    command = f"leaderboard --env {SOLO} --episodes 4 --out board.md".split()
    assert CliRunner().invoke(app, command).exit_code == 0
    assert evaluated_labels == ["ppo"] * 3 + [str(runs_directory)] * (not is_identical)

    entries = Leaderboard(Path("board.json")).entries
    runs = select_runs(entries, plan.EntryKey(SOLO, "PPO"))
    expected = baselines.evaluate(runs_directory, SOLO, 4).get_values_by_run()
    assert [run.parse_episode_values().tolist() for run in runs] == expected.tolist()
    assert not any(run.parameters for run in runs)
    sentence = "`ppo` and `PPO` are the same training runs."
    assert (sentence in Path("board.md").read_text("utf-8")) == is_identical
    summary = page.update_readme("".join(page.README_MARKERS), entries)
    assert (f"On {SOLO}, `ppo` and the from-scratch row" in summary) == is_identical
