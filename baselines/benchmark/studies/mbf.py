"""Bertuccelli and How's Table 1: the MBF against nominal, and when robust rules do pay."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from baselines.benchmark import plots
from baselines.benchmark.results import Estimate, compare
from baselines.benchmark.studies import write_study
from baselines.benchmark.studies._allocation import (
    SINGLE_ROUND,
    FindStatistics,
    PairedComparison,
    RuleEvaluator,
    format_comparison_header,
    format_comparison_row,
    make_survey_settings,
    plot_leads,
)
from baselines.benchmark.tables import print_table

EPISODES = 2000  # the paper has 500
PAPER = {
    12: ((8.8, 1.5, 7), (7.8, 1.6, 5)),
    14: ((11.0, 1.3, 9), (9.1, 1.4, 7)),
    16: ((12.9, 1.0, 11), (10.8, 1.8, 8)),
    18: ((14.1, 1.3, 12), (12.6, 1.3, 10)),
    20: ((14.5, 1.0, 11), (13.9, 0.9, 11)),
}
"""By number of vehicles, the paper's statistics of (mbf, nominal)."""
AREA = {"shape": (5, 5), "n_targets": 16}
PRIORS = {
    "noisy counts": SINGLE_ROUND,
    "1–30 looks": make_survey_settings((1, 30), overconfident=True),
}

CONDITIONS: dict[str, dict[str, Any]] = {
    "noisy counts": SINGLE_ROUND,
    "15 looks": make_survey_settings(15, overconfident=True),
    "1–30 looks": make_survey_settings((1, 30), overconfident=True),
    "1–30 looks, fairly weighed": make_survey_settings((1, 30), overconfident=False),
    "1–30 looks, 60 vehicles": make_survey_settings((1, 30), overconfident=True) | {"n_agents": 60},
    "replanning (the default)": {},
    "conflicting reports (town)": {"scenario": "town"},
}
RULES = ("worst-case", "robust", "budget", "mbf", "forecast-mbf", "forecast-robust", "bayes")
CONDITIONS_DIVISOR = 4
"""The table of conditions divides the number of episodes by this."""
BUDGET_DIVISOR = 4
"""`budget` solves an integer program per round, so its episodes are divided again by this."""


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for mbf.png and mbf.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """
    evaluator = RuleEvaluator(episodes or EPISODES, seed, workers)
    table = {name: _reproduce_table_one(evaluator, name) for name in PRIORS}
    reduced_episodes = -(-evaluator.episodes // CONDITIONS_DIVISOR)
    nominal, leads = _compare_conditions(RuleEvaluator(reduced_episodes, seed, workers))

    figure, (left, right) = plots.create_figure(1, 2, size=(6.0, 4.6), width_ratios=(2, 3))
    plot_leads(
        left,
        table,
        PAPER,
        "Table 1: mbf's lead over nominal",
    )

    _plot_conditions(right, leads)
    content = {
        "episodes": evaluator.episodes,
        "seed": seed,
        "table_1": table,
        "paper": PAPER,
        "nominal": nominal,
        "leads": leads,
    }
    write_study(output_directory, "mbf", content, figure)


def _reproduce_table_one(evaluator: RuleEvaluator, name: str) -> dict[int, PairedComparison]:
    comparisons = {}
    for vehicles in PAPER:
        settings = PRIORS[name] | AREA | {"n_agents": vehicles}
        comparisons[vehicles] = PairedComparison.from_results(
            evaluator("mbf", settings), evaluator("nominal", settings)
        )
    print_table(
        f"Table 1, {name}: 25 cells, 16 targets, {evaluator.episodes:,} episodes. "
        "Found: mean ± 95% (deviation, worst)",
        ["vehicles", *format_comparison_header("mbf", "nominal"), "blind"],
        [
            [n, *format_comparison_row(comparison, PAPER[n]), f"{n * 16 / 25:.2f}"]
            for n, comparison in comparisons.items()
        ],
    )
    return comparisons


def _compare_conditions(
    evaluator: RuleEvaluator,
) -> tuple[dict[str, FindStatistics], dict[str, dict[str, Estimate]]]:
    budget_evaluator = RuleEvaluator(
        -(-evaluator.episodes // BUDGET_DIVISOR), evaluator.seed, evaluator.workers
    )
    nominal, leads = {}, {}
    for name, settings in CONDITIONS.items():
        baseline = evaluator("nominal", settings)
        nominal[name] = FindStatistics.from_result(baseline)
        leads[name] = {
            rule: compare(
                (budget_evaluator if rule == "budget" else evaluator)(rule, settings), baseline
            )
            for rule in RULES
        }
    print_table(
        f"Each rule's lead over nominal: 10 vehicles, and 100 cells and 20 targets but in town; "
        f"{evaluator.episodes:,} episodes ({budget_evaluator.episodes:,} for budget)",
        ["condition", "nominal", *RULES],
        [[name, nominal[name], *(f"{x:+.2f}" for x in leads[name].values())] for name in leads],
    )
    return nominal, leads


def _plot_conditions(axes: Axes, leads: dict[str, dict[str, Estimate]]) -> None:
    for offset, rule in zip(np.linspace(-0.3, 0.3, len(RULES)), RULES, strict=True):
        means, margins = np.array([(row[rule].mean, row[rule].margin) for row in leads.values()]).T
        positions, color = np.arange(len(leads)) + offset, plots.choose_color(rule)
        axes.errorbar(
            means, positions, xerr=margins, fmt="o", markersize=4, color=color, label=rule
        )
    axes.axvline(0, color="#555555", linewidth=0.8)
    axes.set_yticks(range(len(leads)), list(leads))
    axes.invert_yaxis()
    axes.set(title="Each rule's lead over nominal", xlabel="more targets found")
    axes.legend(frameon=False, loc="upper left")
