"""Statistics over the training seeds of one method.

They follow Agarwal, Schwarzer, Castro, Courville and Bellemare, "Deep Reinforcement Learning at
the Edge of the Statistical Precipice". A run's score is its mean over the episodes. Every array
argument is float64 of shape (runs, episodes), and a planner counts as one run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from baselines.benchmark.estimates import Estimate, compute_margin
from baselines.benchmark.html_fragments import format_paragraph
from search_envs.utils.arrays import Array

_RESAMPLE_COUNT = 2000
_MAX_DRAWS_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Interval:
    """A statistic, with its 95% percentile bootstrap interval over runs and episodes.

    Attributes:
        value: The statistic of the observed data.
        low: The 2.5th percentile over the resamples.
        high: The 97.5th percentile.
    """

    value: float
    low: float
    high: float

    @override
    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    @override
    def __str__(self) -> str:
        return format(self)


@dataclass(frozen=True)
class Comparison(Estimate):
    """The difference of two methods' means, where either has several training seeds.

    Attributes:
        interquartile_mean: The first method's minus the second's.
        probability_of_improvement: The probability that a run of the first method scores more than
            a run of the second. Ties count half.
    """

    interquartile_mean: Interval
    probability_of_improvement: Interval

    @override
    def _repr_html_(self) -> str:
        return super()._repr_html_() + format_paragraph(
            f"Difference of interquartile means: {self.interquartile_mean}. "
            f"Probability of improvement: {self.probability_of_improvement}."
        )


def estimate_mean(values: Array) -> Estimate:
    """Return the mean of `values`, with a margin that covers both episodes and runs."""
    return _add_run_margins(Estimate.from_samples(values.mean(axis=0)), values)


def combine_run_estimates(runs: Sequence[Estimate]) -> Estimate:
    """Return `estimate_mean` from the estimates of the `runs` alone. The margin is no smaller."""
    means, margins = np.array([(run.mean, run.margin) for run in runs]).T
    over_episodes = Estimate(float(means.mean()), float(margins.mean()))
    return _add_run_margins(over_episodes, means[:, np.newaxis])


def estimate_interquartile_mean(values: Array) -> Interval:
    """Return the interquartile mean of the runs' scores in `values`."""
    return _run_bootstrap(_compute_interquartile_means, values)


def estimate_probability_of_improvement(first: Array, second: Array) -> Interval:
    """Return the probability that a run of `first` beats a run of `second`. Ties count half."""
    return _run_bootstrap(_compute_win_rates, first, second)


def estimate_difference(first: Array, second: Array) -> Estimate:
    """Return `first` minus `second`, with episodes paired and runs independent."""
    over_episodes = Estimate.from_samples(first.mean(axis=0) - second.mean(axis=0))
    return _add_run_margins(over_episodes, first, second)


def compare_methods(first: Array, second: Array) -> Comparison:
    """Return `estimate_difference(first, second)` with the statistics over runs."""

    def subtract_interquartile_means(first_scores: Array, second_scores: Array) -> Array:
        first_means = _compute_interquartile_means(first_scores)
        return first_means - _compute_interquartile_means(second_scores)

    difference = estimate_difference(first, second)
    return Comparison(
        difference.mean,
        difference.margin,
        _run_bootstrap(subtract_interquartile_means, first, second),
        estimate_probability_of_improvement(first, second),
    )


def _add_run_margins(over_episodes: Estimate, *methods: Array) -> Estimate:
    """Add in quadrature each method's Student margin over runs, which holds even for few runs."""
    margins = [float(compute_margin(values.mean(axis=1))) for values in methods if len(values) > 1]
    return Estimate(over_episodes.mean, math.hypot(over_episodes.margin, *margins))


def _compute_interquartile_means(scores: Array) -> Array:
    """Average `scores`, shape (resamples, runs), without the `runs // 4` lowest and highest."""
    run_count = scores.shape[1]
    return np.asarray(np.sort(scores)[:, run_count // 4 : run_count - run_count // 4].mean(axis=1))


def _compute_win_rates(first: Array, second: Array) -> Array:
    # Rounded, so that floating-point error breaks no tie.
    differences = (first[:, :, np.newaxis] - second[:, np.newaxis]).round(9)
    return np.asarray((np.sign(differences).mean(axis=(1, 2)) + 1) / 2)


def _run_bootstrap(statistic: Callable[..., Array], *methods: Array) -> Interval:
    """Resample the episodes, identically for all runs, and each method's runs, with a fixed seed.

    `statistic` maps each method's scores, shape (resamples, runs), to shape (resamples,).
    """
    generator, episode_count = np.random.default_rng(0), methods[0].shape[1]
    chunk_size = max(1, min(_RESAMPLE_COUNT, _MAX_DRAWS_PER_CHUNK // episode_count))
    statistics = []
    for _ in range(math.ceil(_RESAMPLE_COUNT / chunk_size)):
        resamples = generator.integers(episode_count, size=(chunk_size, episode_count))
        counts = np.array(
            [np.bincount(episodes, minlength=episode_count) for episodes in resamples], np.float64
        )
        scores = [counts @ values.T / episode_count for values in methods]
        run_indices = [
            generator.integers(len(values), size=(chunk_size, len(values))) for values in methods
        ]
        statistics.append(statistic(*map(np.take_along_axis, scores, run_indices, strict=True)))
    low, high = np.quantile(np.concatenate(statistics), [0.025, 0.975])
    (value,) = statistic(*(values.mean(axis=1)[np.newaxis] for values in methods))
    return Interval(float(value), float(low), float(high))
