"""Bertuccelli and How's Table 3: the MBF with and without a forecast look."""

from pathlib import Path

from baselines.benchmark import plots
from baselines.benchmark.studies import write_study
from baselines.benchmark.studies._allocation import (
    SINGLE_ROUND,
    PairedComparison,
    RuleEvaluator,
    format_comparison_header,
    format_comparison_row,
    make_sensor_settings,
    plot_leads,
)
from baselines.benchmark.tables import print_table

EPISODES = 2000  # the paper has 300
PAPER = {
    12: ((7.5, 2.7, 4), (9.9, 3.3, 5)),
    14: ((9.1, 3.3, 4), (9.9, 3.8, 6)),
    16: ((10.6, 3.5, 6), (10.3, 3.6, 7)),
    18: ((12.8, 4.0, 9), (11.1, 2.8, 9)),
    20: ((14.7, 3.5, 11), (12.5, 2.8, 10)),
    22: ((16.4, 2.4, 13), (14.3, 3.9, 11)),
    24: ((17.6, 1.5, 14), (15.9, 2.3, 12)),
}
"""By number of vehicles, the paper's statistics of (forecast-mbf, mbf)."""
# The paper gives neither the grid nor the number of targets, which is at least 18.
AREA = {"shape": (6, 6), "n_targets": 20}
SETTINGS = SINGLE_ROUND | AREA | make_sensor_settings(overconfident=True) | {"survey_looks": 2}


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for forecast.png and forecast.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """
    evaluator = RuleEvaluator(episodes or EPISODES, seed, workers)
    one_step, two_steps = {}, {}
    for vehicles in PAPER:
        settings = SETTINGS | {"n_agents": vehicles}
        baseline = evaluator("mbf", settings)
        one_step[vehicles] = PairedComparison.from_results(
            evaluator("forecast-mbf", settings), baseline
        )
        two_steps[vehicles] = PairedComparison.from_results(
            evaluator("forecast-mbf", settings, steps=2), baseline
        )
    print_table(
        f"Table 3: 36 cells, 20 targets, two looks per cell, {evaluator.episodes:,} episodes. "
        "Found: mean ± 95% (deviation, worst)",
        ["vehicles", *format_comparison_header("forecast", "mbf"), "lead at T = 2"],
        [
            [n, *format_comparison_row(one_step[n], PAPER[n]), f"{two_steps[n].lead:+.2f}"]
            for n in PAPER
        ],
    )

    comparisons = {"T = 1": one_step, "T = 2": two_steps}
    figure, (axes,) = plots.create_figure(size=(6.0, 4.0))
    plot_leads(axes, comparisons, PAPER, "Table 3: forecast-mbf's lead over mbf")
    content = {"episodes": evaluator.episodes, "seed": seed, "table_3": comparisons, "paper": PAPER}
    write_study(output_directory, "forecast", content, figure)
