"""Evaluation during training: its episodes, its record, and the best agent so far."""

import math
from pathlib import Path
from typing import Self

import numpy as np

import baselines
from baselines.agents.run_directory import RunMetadata
from baselines.benchmark.sampling import preserve_random_state
from baselines.episodes.step_metrics import IDENTIFIER_METRICS, PENALIZED_RETURN
from baselines.storage.json_files import Document, Record
from search_envs.utils.arrays import Array
from train.user_code import UserCode, import_object

EVALUATIONS_FILE = "evaluations.json"
BEST_DIRECTORY = "best"
EVALUATION_SEED = 2**32 - 1
"""The last benchmark seed. Results are reported on seed 0, and parameters are tuned on seed 1."""


class Evaluation(Record):
    """The outcome of one evaluation.

    Attributes:
        steps: The training steps of the evaluated weights.
        mean_return: The mean of the env's own returns, as `baselines.evaluate` reports them.
        metrics: The mean of each task metric by name, and on a mission of "penalized_return".
    """

    steps: int
    mean_return: float
    metrics: dict[str, float]

    @property
    def penalized_return(self) -> float:
        """`mean_return` less the penalty for lost vehicles, if the env has one."""
        return self.metrics.get(PENALIZED_RETURN, self.mean_return)


class EvaluationLog(Document):
    """The content of `evaluations.json`: `evaluations`, in order of steps."""

    FORMAT = "training evaluations"

    evaluations: list[Evaluation]

    @classmethod
    def from_directory(cls, run_directory: Path) -> Self:
        """Return the log in `run_directory`, which is empty until the first evaluation."""
        path = run_directory / EVALUATIONS_FILE
        return cls.read(path) if path.exists() else cls(evaluations=[])

    @property
    def best(self) -> Evaluation | None:
        """The first evaluation with the highest penalized return, if there is any."""
        return max(self.evaluations, key=lambda item: item.penalized_return, default=None)

    def is_due(self, run: RunMetadata) -> bool:
        """Return whether the weights at `run.steps` have yet to be evaluated.

        That applies after each multiple of `run.eval_interval`, at the end, and to the weights of
        `run.origin`.
        """
        if not run.eval_interval:
            return False
        if not self.evaluations and run.origin:
            return True
        last_steps = self.evaluations[-1].steps if self.evaluations else 0
        is_new_interval = run.steps // run.eval_interval > last_steps // run.eval_interval
        return is_new_interval or (run.finished and run.steps > last_steps)


def evaluate_run(run_directory: Path, run: RunMetadata, user_code: UserCode) -> Evaluation:
    """Evaluate the stored agent of a run, on the same episodes every time.

    Args:
        run_directory: Contains the weights.
        run: Its metadata. With a curriculum, the episodes are split among the last stage's
            variants, so that all evaluations are comparable.
        user_code: The run's wrappers and network.

    Returns:
        The evaluation. The global random generators are unchanged, and so is training.
    """
    variants = run.curriculum[-1].variants if run.curriculum else (run.settings,)
    with preserve_random_state():
        results = [
            baselines.evaluate(
                run_directory,
                run.env_id,
                math.ceil(run.eval_episodes / len(variants)),
                EVALUATION_SEED,
                wrappers=user_code.wrappers,
                network=import_object(user_code.network),
                workers=1,
                **settings,
            )
            for settings in variants
        ]
    columns = {
        name: np.concatenate([result.get_values(name) for result in results])
        for name in results[0].metrics
        if all(name in result.metrics for result in results)
    }
    if any(result.loss_penalty for result in results):
        columns[PENALIZED_RETURN] = np.concatenate([result.get_values() for result in results])
    mean_return = float(np.mean([result.returns for result in results]))
    return Evaluation(
        steps=run.steps, mean_return=mean_return, metrics=compute_metric_means(columns)
    )


def compute_metric_means(columns: dict[str, Array]) -> dict[str, float]:
    """Return the mean of the finite values of each metric in `columns`, except identifiers."""
    finite = {name: values[np.isfinite(values)] for name, values in columns.items()}
    return {
        name: float(values.mean())
        for name, values in finite.items()
        if len(values) and name not in IDENTIFIER_METRICS
    }
