"""The data of an evaluation and its statistics, which the tables read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, override

import numpy as np

from baselines.benchmark import seeds
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.pairing import EpisodeFingerprint, find_episode_mismatch
from baselines.episodes.step_metrics import (
    LOSS_METRICS,
    PENALIZED_RETURN,
    TIME_TO_EVENT_METRICS,
)
from search_envs.config.checks import require_known_names
from search_envs.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ResultRecord:
    """One policy's evaluation on one env. With several training seeds, arrays average the `runs`.

    A `metric` argument is "return", a key of `metrics`, or "penalized_return": the return less
    `loss_penalty` for each vehicle in the metrics `lost` and `stranded`. That is the default, and
    it equals the return unless a mission loses a vehicle.

    Attributes:
        policy: The policy's name.
        parameters: The planner's parameters; for a mixed team, those of each policy by name.
        sees_truth: Whether a policy was given the true state.
        env_id: The registered id.
        settings: Every setting, maps included: `evaluate(policy, env_id, **settings)` plays the
            same episodes.
        seed: The benchmark seed.
        returns: The sum of the env's own rewards, float64 of shape (episodes,).
        metrics: Arrays of shape (episodes,), by name. "level" is an identifier.
        curve: "steps", and the "mean" and "margin" of the return so far at each; shape (points,).
        seconds_per_decision: The policy's CPU time divided by its decisions.
        wrappers: The names of the wrappers that the policy played through, innermost first.
        unfinished: For a run whose training did not end, its progress: "4,096 of 100,000 steps".
        runs: One result per training seed, if there are several.
        loss_penalty: The price of a lost vehicle. On a mission it is the maximum of `n_targets`,
            so no finds make up for a loss. Elsewhere it is 0.
        fingerprint: The evidence by which `compare` pairs episodes.
    """

    policy: str
    parameters: dict[str, Any]
    sees_truth: bool
    env_id: str
    settings: dict[str, Any] = field(repr=False)
    seed: int
    returns: Array = field(repr=False)
    metrics: dict[str, Array] = field(repr=False)
    curve: dict[str, Array] = field(repr=False)
    seconds_per_decision: float
    wrappers: tuple[str, ...] = ()
    unfinished: str = ""
    runs: tuple[Self, ...] = field(default=(), repr=False)
    loss_penalty: float = 0.0
    fingerprint: EpisodeFingerprint = field(default_factory=EpisodeFingerprint, repr=False)

    @property
    def label(self) -> str:
        """The policy's name in tables and plots."""
        return format_label(self.policy, self.sees_truth, self.unfinished, self.wrappers)

    @property
    def counts_finds(self) -> bool:
        """Whether the return is the number of targets found."""
        return "found" in self.metrics and np.array_equal(self.returns, self.metrics["found"])

    @override
    def __str__(self) -> str:
        text = (
            f"{self.label} on {self.env_id}, {len(self.returns):,} episodes: "
            f"{'found' if self.counts_finds else 'return'} {self.estimate('return')}"
        )
        if not self.loss_penalty:
            return text
        penalized = seeds.estimate_mean(self.get_values_by_run())
        return f"{text}, penalized {penalized} at {self.loss_penalty:g} per lost vehicle"

    def get_values(self, metric: str = PENALIZED_RETURN) -> Array:
        """Return a metric's value in each episode.

        Args:
            metric: "penalized_return", "return" or a key of `metrics`.

        Returns:
            float64 of shape (episodes,). An event that never happened counts as one step past the
            horizon, so that a mean exists.

        Raises:
            ValueError: If `metric` is unknown.
        """
        if self.runs:
            return np.asarray(self.get_values_by_run(metric).mean(axis=0))
        loss_names = self.metrics.keys() & LOSS_METRICS if self.loss_penalty else ()
        penalties = self.loss_penalty * sum(self.metrics[name] for name in loss_names)
        columns = self.metrics | {
            "return": self.returns,
            PENALIZED_RETURN: self.returns - penalties,
        }
        require_known_names([metric], columns, "metric", self.env_id)
        if metric in TIME_TO_EVENT_METRICS:
            # Not the episode's own length, or losing the vehicle early would improve the metric.
            horizon = np.maximum(columns["length"], self.curve["steps"][-1])
            return np.asarray(np.minimum(columns[metric], horizon + 1.0))
        return columns[metric].astype(np.float64)

    def get_values_by_run(self, metric: str = PENALIZED_RETURN) -> Array:
        """Return `get_values(metric)` per run, shape (runs, episodes). A planner is one run."""
        return np.array([run.get_values(metric) for run in self.runs or [self]])

    def estimate(self, metric: str = PENALIZED_RETURN) -> Estimate:
        """Return the mean of `metric`, with an interval over episodes and training seeds."""
        estimate = seeds.estimate_mean(self.get_values_by_run(metric))
        if metric == PENALIZED_RETURN and self.loss_penalty:
            return estimate.attach_unpenalized(self.estimate("return"))
        return estimate

    def interquartile_mean(self, metric: str = PENALIZED_RETURN) -> seeds.Interval:
        """Return the interquartile mean of the runs' means of `metric`, with its interval."""
        return seeds.estimate_interquartile_mean(self.get_values_by_run(metric))


def format_label(
    policy: str, sees_truth: bool = False, unfinished: str = "", wrappers: Sequence[str] = ()
) -> str:
    """Return `policy`, followed by any notes on `sees_truth`, `unfinished` and `wrappers`."""
    notes = {
        "ceiling": sees_truth,
        f"unfinished: {unfinished}": unfinished,
        f"through {', '.join(wrappers)}": wrappers,
    }
    suffix = "; ".join(note for note, applies in notes.items() if applies)
    return f"{policy} ({suffix})" if suffix else policy


def compare(first: ResultRecord, second: ResultRecord, metric: str = PENALIZED_RETURN) -> Estimate:
    """Estimate the mean difference of two results, paired over the episodes that both played.

    A subclass of a built-in task is paired with its parent if it keeps `rules.motion`, and every
    episode starts with the same targets and poses. The settings that it adds are ignored.

    Args:
        first: The minuend.
        second: The subtrahend.
        metric: As for `Result.get_values`. By default the return less the loss penalty; if that
            changes the difference, the estimate's text shows both.

    Returns:
        The estimate; a `seeds.Comparison` if either result has several training seeds.

    Raises:
        ValueError: If `metric` is unknown, or the results differ in their seed, area, levels,
            targets, vehicles, launch or length.
    """
    if reason := find_episode_mismatch(first, second):
        raise ValueError(
            f"{first.policy} on {first.env_id} and {second.policy} on {second.env_id} share no "
            f"episodes to pair: {reason}"
        )
    episode_count = min(len(first.returns), len(second.returns))

    def get_paired_values(name: str) -> list[Array]:
        return [result.get_values_by_run(name)[:, :episode_count] for result in (first, second)]

    subtract = seeds.compare_methods if first.runs or second.runs else seeds.estimate_difference
    difference = subtract(*get_paired_values(metric))
    if metric != PENALIZED_RETURN:
        return difference
    return difference.attach_unpenalized(seeds.estimate_difference(*get_paired_values("return")))
