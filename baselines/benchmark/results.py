"""The result of an evaluation, and the file `results.json`."""

import dataclasses
import importlib.metadata
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from baselines.benchmark import html_fragments, report
from baselines.benchmark.estimates import Estimate as Estimate
from baselines.benchmark.estimates import StoredEstimate, compute_margin
from baselines.benchmark.pairing import EpisodeFingerprint, find_episode_mismatch
from baselines.benchmark.result_record import ResultRecord
from baselines.benchmark.result_record import compare as compare
from baselines.episodes.step_metrics import (
    IDENTIFIER_METRICS,
    LOSS_METRICS,
    TIME_TO_EVENT_METRICS,
)
from baselines.families.family import get_family
from baselines.storage.json_files import Document, Record, parse_file_settings
from search_envs.config.settings import to_json
from search_envs.core.registration import ENVS
from search_envs.utils.arrays import Array

RESULTS_FILE = "results.json"
MINIMIZED_METRICS = (
    *TIME_TO_EVENT_METRICS,
    *LOSS_METRICS,
    *("rounds_to_find", "length", "flown", "error", "elapsed"),
)
"""The metrics for which a lower value is better."""
_UNSTORABLE_KEYWORDS = ("scenario", "wrappers", "ray")
"""Keywords of `evaluate` that name a file, code or a host, so stored settings may not hold them."""


@dataclass(frozen=True, eq=False)
class Result(ResultRecord):
    """A `ResultRecord` that a notebook shows as the table of `search-bench run`."""

    @classmethod
    def of_seeds(cls, policy: str, runs: Sequence[Result]) -> Result:
        """Combine the results of one method's training seeds.

        Args:
            policy: The method's name.
            runs: One result per training seed, all on the same episodes.

        Returns:
            The method's result. For a single run, that run under the name `policy`.

        Raises:
            ValueError: If `runs` is empty or nested, or its results differ in their episodes.
        """
        if not runs or any(run.runs for run in runs):
            raise ValueError(f"{policy} needs one result for each training seed")
        first = runs[0]
        for run in runs:
            for name in ("env_id", "settings", "seed", "wrappers"):
                if getattr(run, name) != getattr(first, name):
                    raise ValueError(f"{run.policy} and {first.policy} differ in {name}")
            if len(run.returns) != len(first.returns):
                raise ValueError(
                    f"{run.policy} and {first.policy} differ in their episodes: "
                    f"{len(run.returns)} and {len(first.returns)}"
                )
            if reason := find_episode_mismatch(run, first):
                raise ValueError(
                    f"{run.policy} and {first.policy} differ in their episodes: {reason}"
                )
        if len(runs) == 1:
            return dataclasses.replace(first, policy=policy)
        means, margins = (np.array([run.curve[key] for run in runs]) for key in ("mean", "margin"))
        margin = np.hypot(margins.mean(axis=0), compute_margin(means))
        return dataclasses.replace(
            first,
            policy=policy,
            sees_truth=any(run.sees_truth for run in runs),
            returns=np.mean([run.returns for run in runs], axis=0),
            metrics={
                name: values
                if name in IDENTIFIER_METRICS
                else np.mean([run.metrics[name] for run in runs], axis=0)
                for name, values in first.metrics.items()
            },
            curve=first.curve | {"mean": means.mean(axis=0), "margin": margin},
            seconds_per_decision=float(np.mean([run.seconds_per_decision for run in runs])),
            unfinished=summarize_unfinished([run.unfinished for run in runs]),
            runs=tuple(runs),
        )

    def _repr_html_(self) -> str:
        tables = report.build_tables([self])
        return html_fragments.join_fragments(
            html_fragments.format_table(*table) for table in tables
        )


def summarize_unfinished(notes: Sequence[str]) -> str:
    """Return a method's `Result.unfinished` from `notes`, those of its runs: "1 of 5 runs"."""
    unfinished_count = sum(map(bool, notes))
    if len(notes) == 1 or not unfinished_count:
        return notes[0]
    return f"{unfinished_count} of {len(notes)} runs"


def save_results(path: Path, results: Sequence[Result]) -> None:
    """Write `results`, which must share an env, its settings and a seed, to the file `path`."""
    first = results[0]
    _ResultsFile(
        release=importlib.metadata.version("uncertain-search"),
        env_id=first.env_id,
        settings=first.settings,
        seed=first.seed,
        policies=[_PolicyRecord.from_result(result) for result in results],
    ).write(path)


def load_results(path: str | os.PathLike[str]) -> list[Result]:
    """Read stored results. Nothing that the file names is imported or opened.

    Args:
        path: A `results.json`, or the directory that holds one.

    Returns:
        One result per policy.

    Raises:
        ValueError: If an entry is invalid, or a setting is a path. The settings of a user's task
            are validated only if it is registered.
    """
    path = Path(path, RESULTS_FILE) if Path(path).is_dir() else Path(path)
    file = _ResultsFile.read(path)
    loss_penalty = 0.0
    if file.env_id in ENVS:
        settings = parse_file_settings(path, file.env_id, file.settings)
        loss_penalty = get_family(file.env_id).get_loss_penalty(settings)
    elif names := sorted(file.settings.keys() & _UNSTORABLE_KEYWORDS):
        raise ValueError(f"{path} is damaged: settings.{names[0]} is not a setting")
    return [policy.to_result(file, loss_penalty) for policy in file.policies]


def _parse_column(values: Any) -> Array:
    if isinstance(values, list):
        values = np.array([math.inf if value == "inf" else value for value in values])
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1 and len(values)
    if not (is_vector and values.dtype.kind in "biuf"):
        raise ValueError("it must be a list of numbers")
    return np.asarray(values)


type _Column = Annotated[
    Any, PlainValidator(_parse_column), PlainSerializer(lambda array: to_json(array.tolist()))
]


class _PolicyRecord(Record):
    """A `Result` without what the file's results share. `summary` is written only for readers."""

    policy: str
    summary: StoredEstimate | None = Field(None, alias="return")
    parameters: dict[str, Any]
    sees_truth: bool
    wrappers: tuple[str, ...] = ()
    unfinished: str = ""
    returns: _Column
    metrics: dict[str, _Column]
    curve: dict[str, _Column]
    seconds_per_decision: float
    runs: tuple[_PolicyRecord, ...] = ()
    loss_penalty: float | None = Field(None, ge=0, allow_inf_nan=False)
    fingerprint: EpisodeFingerprint = Field(default_factory=EpisodeFingerprint)

    @classmethod
    def from_result(cls, result: Result) -> _PolicyRecord:
        """Return the record of `result`."""
        fields = {name: value for name, value in vars(result).items() if name in cls.model_fields}
        runs = [cls.from_result(run) for run in result.runs]
        return cls.model_validate(fields | {"return": result.estimate("return"), "runs": runs})

    def to_result(self, file: _ResultsFile, default_penalty: float) -> Result:
        """Return the result in `file`, with `default_penalty` if it stores no `loss_penalty`."""
        fields = {name: value for name, value in self if name != "summary"}
        fields["runs"] = tuple(run.to_result(file, default_penalty) for run in self.runs)
        fields["loss_penalty"] = default_penalty if self.loss_penalty is None else self.loss_penalty
        return Result(env_id=file.env_id, settings=file.settings, seed=file.seed, **fields)

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        for name, values in self.metrics.items():
            if len(values) != len(self.returns):
                raise ValueError(
                    f"metrics.{name} has {len(values)} episodes, and returns {len(self.returns)}"
                )
        if any(len(run.returns) != len(self.returns) for run in self.runs):
            raise ValueError(f"each of its runs must have {len(self.returns)} episodes")
        if self.metrics.keys() & TIME_TO_EVENT_METRICS and "length" not in self.metrics:
            raise ValueError("it has no entry metrics.length")
        lengths = {len(values) for values in self.curve.values()}
        if self.curve.keys() != {"steps", "mean", "margin"} or len(lengths) > 1:
            raise ValueError("curve must hold steps, mean and margin, all of one length")
        return self


class _ResultsFile(Document):
    """The content of `results.json`. Version 2 adds `loss_penalty` and `fingerprint`."""

    FORMAT = "benchmark results"
    VERSION = 2

    release: str
    env_id: str
    settings: dict[str, Any]
    seed: int
    policies: list[_PolicyRecord] = Field(min_length=1)
