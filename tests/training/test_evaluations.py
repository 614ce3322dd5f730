"""Evaluation during training, the best agent, and task metrics in TensorBoard."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers.vector import NormalizeObservation
from stable_baselines3.common.callbacks import BaseCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import SHORT, read_layer

import baselines
from baselines.agents.run_directory import RunMetadata
from train import session
from train.evaluations import EVALUATION_SEED, Evaluation, EvaluationLog
from train.report import report_runs

OPTIONS = {"eval_interval": 100, "eval_episodes": 6}


def read_evaluations(directory="a"):
    return EvaluationLog.from_directory(Path(directory)).evaluations


def read_scalars(tag):
    events = EventAccumulator("a/tensorboard").Reload().Scalars(tag)
    return {event.step: event.value for event in events}


def test_evaluation_matches_the_benchmark_and_does_not_change_training(train_tiny):
    wrappers = [NormalizeObservation]
    train_tiny(wrappers=wrappers, **OPTIONS)
    plain = train_tiny(wrappers=wrappers, output_directory="plain")
    assert np.array_equal(read_layer("a"), read_layer(plain))
    evaluations = read_evaluations()
    assert [item.steps for item in evaluations] == [128, 256, 320, 448, 512]
    returns = {item.steps: item.mean_return for item in evaluations}
    assert read_scalars("eval/mean_reward") == pytest.approx(returns)
    assert read_scalars("eval/found") == pytest.approx(returns)
    for directory, expected in (("a", returns[512]), ("a/best", max(returns.values()))):
        result = baselines.evaluate(
            directory, episodes=6, seed=EVALUATION_SEED, wrappers=wrappers, horizon=8
        )
        assert result.returns.mean() == expected and not result.unfinished


@pytest.mark.parametrize("interrupted_steps", [256, 512])
def test_best_agent_survives_an_interrupted_evaluation(train_tiny, monkeypatch, interrupted_steps):
    returns, interruptions = {128: 1.0, 256: 3.0, 320: 2.0, 448: 3.0, 512: 0.0}, [interrupted_steps]

    def evaluate_by_table(directory, run, user_code):
        if run.steps in interruptions:
            interruptions.clear()
            raise KeyboardInterrupt
        shutil.copytree(directory, f"at-{run.steps}")
        return Evaluation(steps=run.steps, mean_return=returns[run.steps], metrics={})

    monkeypatch.setattr(session, "evaluate_run", evaluate_by_table)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(**OPTIONS)
    train_tiny(resume="a")
    assert [item.steps for item in read_evaluations()] == list(returns)
    assert RunMetadata.read(Path("a/best")).steps == 256
    assert np.array_equal(read_layer("a/best"), read_layer("at-256"))
    with pytest.raises(ValueError, match="is a snapshot"):
        train_tiny(resume="a/best", steps=1024)


def test_best_agent_on_a_mission_has_the_highest_penalized_return(train_tiny, monkeypatch, capsys):
    evaluate, losses = baselines.evaluate, iter([0, 1])

    def evaluate_with_losses(*arguments, **options):
        result, loss_count = evaluate(*arguments, **options), next(losses)
        result.returns[:], result.metrics["lost"][:] = 1 + loss_count, loss_count
        return result

    monkeypatch.setattr(baselines, "evaluate", evaluate_with_losses)
    train_tiny("SearchMission-v0", eval_interval=256, eval_episodes=2)
    figures = [(item.mean_return, item.penalized_return) for item in read_evaluations()]
    assert figures == [(1, 1), (2, -18)] and RunMetadata.read(Path("a/best")).steps == 256
    monkeypatch.setattr("train.report.evaluate_reference_planners", lambda _: {})
    report_runs({Path("a"): RunMetadata.read(Path("a"))}, print_outcome=True)
    assert "evaluation return 1.00, penalized 1.00, at 256 steps" in capsys.readouterr().out


def test_variants_partition_the_episodes_and_callbacks_see_evaluations(train_tiny):
    class StopAfterEvaluation(BaseCallback):
        def _on_step(self):
            return not self.locals["evaluations"]

    variants = [{"horizon": 2}, {"horizon": 4}]
    train_tiny(variants=variants, callbacks=[StopAfterEvaluation], **OPTIONS)
    (evaluation,) = read_evaluations()
    assert evaluation.metrics["length"] == 3 and RunMetadata.read(Path("a")).steps == 128


def test_task_metrics_reach_tensorboard(train_tiny):
    episodes = []

    class RecordEpisodes(BaseCallback):
        def _on_step(self):
            episodes.extend(info for info in self.locals["infos"] if "episode" in info)
            return True

    train_tiny("SearchMission-v0", {"n_steps": 64}, callbacks=[RecordEpisodes])
    for name in ("found", "lost"):
        expected = np.mean([info[name] for info in episodes])
        assert read_scalars(f"rollout/{name}") == {512: pytest.approx(expected)}


def test_command_reports_the_best_agent_of_each_seed(run_command):
    result = run_command(
        f"{SHORT} --seeds 2 --workers 1 --eval-interval 256 --eval-episodes 2 --out a"
    )
    assert result.exit_code == 0 and result.output.count("best: evaluation return") == 2
    assert len(baselines.evaluate("a", episodes=2).runs) == 2
