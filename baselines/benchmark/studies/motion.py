"""Bertuccelli and How's Figure 4: forecast-robust against nominal, with moving targets."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from baselines.benchmark import plots
from baselines.benchmark.results import Estimate, Result, compare
from baselines.benchmark.studies import write_study
from baselines.benchmark.studies._allocation import (
    FindStatistics,
    RuleEvaluator,
    make_survey_settings,
    plot_estimates,
)
from baselines.benchmark.tables import print_table

EPISODES = 1000  # the paper has 200
TARGETS = (3, 10, 20, 30, 40)
STAY_WEIGHTS = (3, 10, 20)
PAPER = {20: 11, 40: 10}
"""The percentage gains that its text gives, for no stated λ."""
GAINS = {
    "gain": "gain over nominal",
    "gain_over_stale": "over unpropagated nominal",
    "gain_if_uneven": "from 1–30 looks per cell",
}


@dataclass(frozen=True)
class Point:
    """One configuration's results. The field names are keys in the study's JSON file.

    Attributes:
        targets: The number of targets, and of vehicles.
        stay_weight: The paper's λ.
        robust: The statistics of forecast-robust.
        nominal: The statistics of nominal on the propagated counts.
        gain: forecast-robust's gain over that, in percent.
        gain_over_stale: Its gain over nominal on the counts from before the move.
        gain_if_uneven: `gain` with a prior of 1 to 30 readings per cell instead of noisy counts.
    """

    targets: int
    stay_weight: int
    robust: FindStatistics
    nominal: FindStatistics
    gain: Estimate
    gain_over_stale: Estimate
    gain_if_uneven: Estimate


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for motion.png and motion.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """
    evaluator = RuleEvaluator(episodes or EPISODES, seed, workers)
    points = [_measure_point(evaluator, *pair) for pair in itertools.product(TARGETS, STAY_WEIGHTS)]
    print_table(
        f"Figure 4: 100 cells, a vehicle per target, α = 3, {evaluator.episodes:,} episodes. "
        "Found: mean ± 95% (deviation, worst). Gains in percent",
        ["targets", "λ", "forecast-robust", "nominal", *GAINS.values(), "paper"],
        map(_format_row, points),
    )
    content = {"episodes": evaluator.episodes, "seed": seed, "points": points, "paper": PAPER}
    write_study(output_directory, "motion", content, _plot_gains(points))


def _measure_point(evaluator: RuleEvaluator, targets: int, stay_weight: int) -> Point:
    settings = {"rounds": 1, "n_targets": targets, "n_agents": targets, "stay_weight": stay_weight}
    robust, stale = evaluator("forecast-robust", settings), evaluator("nominal", settings)
    nominal = evaluator("nominal", settings, propagate=True)
    uneven = make_survey_settings((1, 30), overconfident=True) | settings
    return Point(
        targets,
        stay_weight,
        FindStatistics.from_result(robust),
        FindStatistics.from_result(nominal),
        gain=_compute_percent_gain(robust, nominal),
        gain_over_stale=_compute_percent_gain(robust, stale),
        gain_if_uneven=_compute_percent_gain(
            evaluator("forecast-robust", uneven), evaluator("nominal", uneven, propagate=True)
        ),
    )


def _compute_percent_gain(candidate: Result, baseline: Result) -> Estimate:
    """Return the paired difference as a percentage of `baseline`'s mean."""
    lead, unit = compare(candidate, baseline), (baseline.estimate().mean or 1) / 100
    return Estimate(lead.mean / unit, lead.margin / unit)


def _format_row(point: Point) -> list[object]:
    gains = [f"{getattr(point, field):+.1f}" for field in GAINS]
    published = f"+{PAPER[point.targets]}" if point.targets in PAPER else ""
    return [point.targets, point.stay_weight, point.robust, point.nominal, *gains, published]


def _plot_gains(points: list[Point]) -> Figure:
    figure, panels = plots.create_figure(1, len(GAINS), size=(4.2, 3.6), sharey=True)
    for axes, (field, title) in zip(panels, GAINS.items(), strict=True):
        axes.axhline(0, color="#555555", linewidth=0.8)
        axes.plot(list(PAPER), list(PAPER.values()), "s", color="#222222", label="the paper")
        for weight in STAY_WEIGHTS:
            gains = [getattr(point, field) for point in points if point.stay_weight == weight]
            plot_estimates(axes, TARGETS, gains, f"λ = {weight}")
        axes.set(title=title, xlabel="targets", xticks=TARGETS)
    panels[0].set_ylabel("forecast-robust's gain, %")
    panels[0].legend(frameon=False, loc="lower right")
    return figure
