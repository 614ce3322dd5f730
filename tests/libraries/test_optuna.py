"""The Optuna example scores its trials as the benchmark does, and pruning stops training."""

from pathlib import Path

import optuna

import baselines
from baselines.agents.run_directory import RunMetadata


def test_sweep_scores_and_prunes_trials(load_example, monkeypatch):
    monkeypatch.setattr("train.report.report_runs", lambda runs, print_outcome: None)
    monkeypatch.setattr(optuna.Trial, "should_prune", lambda trial: trial.number == 1)
    study = load_example("optuna_sweep").run_sweep(
        "UncertainSearch-v0", 2, 65_536, 20, Path("sweep"), horizon=16
    )
    complete, pruned = study.trials
    run = RunMetadata.read(Path("sweep/trial-0"))
    assert run.finished and complete.params.items() <= run.hyperparameters.items()
    result = baselines.evaluate("sweep/trial-0", episodes=20, seed=1, horizon=16)
    assert study.best_value == result.returns.mean()
    assert pruned.state == optuna.trial.TrialState.PRUNED and len(pruned.intermediate_values) == 1
    assert not RunMetadata.read(Path("sweep/trial-1")).finished
