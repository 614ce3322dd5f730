"""Bertuccelli and How's open question: how far ahead does forecasting pay?"""

from pathlib import Path
from typing import Any

from baselines.benchmark import plots
from baselines.benchmark.studies import write_study
from baselines.benchmark.studies._allocation import (
    SINGLE_ROUND,
    PairedComparison,
    RuleEvaluator,
    make_survey_settings,
    plot_estimates,
)
from baselines.benchmark.studies.forecast import PAPER
from baselines.benchmark.tables import print_table
from search_envs.beta import FORECAST_RULES

EPISODES = 1000
STEPS = (1, 2, 4, 8, 16)
CONDITIONS: dict[str, dict[str, Any]] = {
    "one shot, noisy counts": SINGLE_ROUND,
    "one shot, 1–30 fairly weighed looks": make_survey_settings((1, 30), overconfident=False),
    "replanning (the default)": {},
}


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for horizon.png and horizon.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """
    evaluator = RuleEvaluator(episodes or EPISODES, seed, workers)
    published = [first[0] - second[0] for first, second in PAPER.values()]
    paper_summary = (
        f"The paper has leads of {min(published):+.1f} to {max(published):+.1f} at T = 1"
    )
    comparisons = {name: _compare_horizons(evaluator, name, paper_summary) for name in CONDITIONS}

    figure, panels = plots.create_figure(1, len(comparisons), size=(4.2, 3.6), sharey=True)
    for axes, (name, by_rule) in zip(panels, comparisons.items(), strict=True):
        axes.axhline(0, color="#555555", linewidth=0.8)
        for rule, by_steps in by_rule.items():
            plot_estimates(axes, STEPS, [comparison.lead for comparison in by_steps.values()], rule)
        axes.set_xscale("log", base=2)
        axes.set_xticks(STEPS, map(str, STEPS))
        axes.set(title=name, xlabel="forecast looks, T")
    panels[0].set_ylabel("more targets found than by mbf")
    panels[0].legend(frameon=False, loc="lower left")
    write_study(
        output_directory,
        "horizon",
        {"episodes": evaluator.episodes, "seed": seed, "conditions": comparisons},
        figure,
    )


def _compare_horizons(
    evaluator: RuleEvaluator, name: str, paper_summary: str
) -> dict[str, dict[int, PairedComparison]]:
    settings = CONDITIONS[name]
    baseline = evaluator("mbf", settings)
    comparisons = {
        rule: {
            t: PairedComparison.from_results(
                evaluator("forecast-mbf", settings, steps=t, rule=rule), baseline
            )
            for t in STEPS
        }
        for rule in FORECAST_RULES
    }
    header, rows = ["T"], [[str(t)] for t in (0, *STEPS)]
    for rule, by_steps in comparisons.items():
        header += [rule, "lead"]
        rows[0] += [str(by_steps[STEPS[0]].holder), ""]
        for row, comparison in zip(rows[1:], by_steps.values(), strict=True):
            row += [str(comparison.challenger), f"{comparison.lead:+.2f}"]
    print_table(
        f"{name}, {evaluator.episodes:,} episodes. Found: mean ± 95% (deviation, worst). "
        f"{paper_summary}",
        header,
        rows,
    )
    return comparisons
