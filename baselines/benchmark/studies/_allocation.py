"""Settings, statistics and plots for the studies of Bertuccelli and How's paper.

The field names of `FindStatistics` and `PairedComparison` are keys in the studies' JSON files.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from matplotlib.axes import Axes

from baselines.benchmark import plots
from baselines.benchmark.evaluation import evaluate
from baselines.benchmark.results import Estimate, Result, compare

SINGLE_ROUND = {"rounds": 1, "stay_weight": math.inf}

PAPER_PARAMETERS: dict[str, dict[str, Any]] = {
    "nominal": {"propagate": False},
    "worst-case": {"propagate": False, "credibility": 0.9},
    "robust": {"propagate": False, "alpha": 3},
    "budget": {"propagate": False, "uncertainty": "variance", "evidence": 4},
    "mbf": {"propagate": False},
    "forecast-mbf": {"propagate": False, "steps": 1, "rule": "sequence"},
    "forecast-robust": {"propagate": True, "alpha": 3, "steps": 1, "rule": "sequence"},
}
"""The paper's parameters where it gives any, in place of the tuned ones."""


def make_sensor_settings(*, overconfident: bool) -> dict[str, Any]:
    """Configure a sensor whose readings are correct with probability 0.6.

    Args:
        overconfident: Whether the belief weights them as perfect readings, as in the paper.

    Returns:
        Settings of SearchAllocation-v0.
    """
    noisy = {"footprint": "square", "detection": [0.6], "false_alarm": [0.4]}
    perfect = noisy | {"detection": [1], "false_alarm": [0]}
    return {"sensor": perfect, "truth": {"sensor": noisy}} if overconfident else {"sensor": noisy}


def make_survey_settings(looks: int | tuple[int, int], *, overconfident: bool) -> dict[str, Any]:
    """Configure a single round on a 10×10 grid whose only prior is a survey.

    Args:
        looks: The number of readings per cell, or a range.
        overconfident: See `make_sensor_settings`.

    Returns:
        Settings of SearchAllocation-v0.
    """
    uniform_prior = {"prior_map": [[1]], "prior_strength": 0, "shape": (10, 10)}
    return (
        SINGLE_ROUND
        | uniform_prior
        | make_sensor_settings(overconfident=overconfident)
        | {"survey_looks": looks}
    )


@dataclass(frozen=True)
class RuleEvaluator:
    """Evaluates allocation planners on the same episodes.

    Attributes:
        episodes: The number of episodes.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """

    episodes: int
    seed: int
    workers: int | None

    def __call__(self, name: str, settings: Mapping[str, Any], **parameters: Any) -> Result:
        """Evaluate the planner `name` under `settings`; `parameters` override the paper's."""
        return evaluate(
            name,
            "SearchAllocation-v0",
            self.episodes,
            self.seed,
            parameters=PAPER_PARAMETERS.get(name, {}) | parameters,
            workers=self.workers,
            **settings,
        )


@dataclass(frozen=True)
class FindStatistics:
    """The paper's statistics of the number of targets found (Eq. 16).

    Attributes:
        mean: The mean, with its confidence interval.
        deviation: The sample standard deviation.
        worst: The minimum.
    """

    mean: Estimate
    deviation: float
    worst: int

    @classmethod
    def from_result(cls, result: Result) -> FindStatistics:
        """Return the statistics of the metric "found" in `result`."""
        found = result.get_values("found")
        deviation = float(found.std(ddof=1)) if len(found) > 1 else 0.0
        return cls(Estimate.from_samples(found), deviation, int(found.min()))

    @override
    def __str__(self) -> str:
        return f"{self.mean} ({self.deviation:.1f}, {self.worst})"


@dataclass(frozen=True)
class PairedComparison:
    """Two planners evaluated on the same episodes.

    Attributes:
        challenger: The statistics of the candidate.
        holder: The statistics of the baseline.
        lead: The paired difference in return, candidate − baseline.
    """

    challenger: FindStatistics
    holder: FindStatistics
    lead: Estimate

    @classmethod
    def from_results(cls, candidate: Result, baseline: Result) -> PairedComparison:
        """Return the comparison of `candidate` with `baseline`."""
        return cls(
            FindStatistics.from_result(candidate),
            FindStatistics.from_result(baseline),
            compare(candidate, baseline),
        )


PaperStatistics = tuple[float, float, int]
"""The mean, standard deviation and minimum that the paper reports."""


def format_comparison_header(candidate: str, baseline: str) -> list[str]:
    """Return the headers of `format_comparison_row`, for planners `candidate` and `baseline`."""
    return [candidate, baseline, "lead", f"paper: {candidate}", f"paper: {baseline}", "paper: lead"]


def format_comparison_row(
    comparison: PairedComparison, paper: tuple[PaperStatistics, PaperStatistics]
) -> list[str]:
    """Return table cells for `comparison`, then for `paper`, its (candidate, baseline) figures."""
    published = [f"{mean} ({deviation}, {worst})" for mean, deviation, worst in paper]
    lead = paper[0][0] - paper[1][0]
    return [
        str(comparison.challenger),
        str(comparison.holder),
        f"{comparison.lead:+.2f}",
        *published,
        f"{lead:+.1f}",
    ]


def plot_estimates(
    axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], label: str, **style: Any
) -> None:
    """Plot means with their confidence band.

    Args:
        axes: The axes to draw on.
        x: The horizontal coordinates.
        estimates: One per coordinate.
        label: The legend entry.
        **style: Matplotlib line properties.
    """
    means, margins = np.array([(estimate.mean, estimate.margin) for estimate in estimates]).T
    plots.plot_band(axes, x, means, margins, label, marker="o", markersize=4, **style)


def plot_leads(
    axes: Axes,
    comparisons: Mapping[str, Mapping[int, PairedComparison]],
    paper: Mapping[int, tuple[PaperStatistics, PaperStatistics]],
    title: str,
) -> None:
    """Plot paired differences against the number of vehicles, with the paper's.

    Args:
        axes: The axes to draw on.
        comparisons: By legend entry, one comparison per key of `paper`.
        paper: By number of vehicles, the paper's (candidate, baseline) figures.
        title: The title of the axes.
    """
    axes.axhline(0, color="#555555", linewidth=0.8)
    axes.plot(
        list(paper),
        [first[0] - second[0] for first, second in paper.values()],
        "s--",
        color="#222222",
        label="the paper",
    )
    for label, by_vehicles in comparisons.items():
        plot_estimates(axes, list(paper), [by_vehicles[count].lead for count in paper], label)
    axes.set(title=title, xlabel="vehicles", ylabel="more targets found", xticks=list(paper))
    axes.legend(frameon=False)
