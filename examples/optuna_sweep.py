"""Tune PPO's hyperparameters with Optuna, and stop unpromising trials early.

pip install optuna
python examples/optuna_sweep.py --trials 20 --steps 2000000
"""

import argparse
from pathlib import Path

import optuna
from stable_baselines3.common.callbacks import BaseCallback

import baselines
import train

EVALUATION_COUNT = 4
TUNING_SEED = 1  # benchmark seed 0 is for reported results


class PruningCallback(BaseCallback):
    """Reports each evaluation to `trial`, and stops training if Optuna prunes the trial."""

    def __init__(self, trial: optuna.Trial) -> None:
        super().__init__()
        self.trial = trial
        self.reported_count = 0
        self.is_pruned = False

    def _on_step(self) -> bool:
        for evaluation in self.locals["evaluations"][self.reported_count :]:
            self.trial.report(evaluation.mean_return, self.reported_count)
            self.reported_count += 1
            self.is_pruned = self.trial.should_prune()
        return not self.is_pruned


def run_sweep(
    env_id: str, trial_count: int, steps: int, episodes: int, output_directory: Path, **settings
) -> optuna.Study:
    """Train an agent per trial in `output_directory`, and score it on `episodes` episodes."""

    def score_trial(trial: optuna.Trial) -> float:
        pruning = PruningCallback(trial)
        run_directory = train.train_agent(
            env_id,
            output_directory=output_directory / f"trial-{trial.number}",
            steps=steps,
            hyperparameters={
                "muon_rate": trial.suggest_float("muon_rate", 0.002, 0.05, log=True),
                "ent_coef": trial.suggest_float("ent_coef", 0.001, 0.05, log=True),
                "gamma": trial.suggest_float("gamma", 0.9, 0.99),
            },
            eval_interval=steps // EVALUATION_COUNT,
            eval_episodes=episodes,
            callbacks=[pruning],
            progress=False,
            **settings,
        )
        if pruning.is_pruned:
            raise optuna.TrialPruned
        result = baselines.evaluate(run_directory, env_id, episodes, TUNING_SEED, **settings)
        return float(result.returns.mean())

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(score_trial, trial_count)
    return study


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="UncertainSearch-v0")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/sweep"))
    options = parser.parse_args()
    best = run_sweep(
        options.env, options.trials, options.steps, options.episodes, options.out
    ).best_trial
    print(f"{options.out / f'trial-{best.number}'}: return {best.value:.2f} with {best.params}")
