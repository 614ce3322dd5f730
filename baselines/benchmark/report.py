"""A benchmark's terminal table and CSV file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from baselines.benchmark import seeds
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.result_record import ResultRecord, compare, format_label
from baselines.benchmark.tables import Table, escape_control_characters, print_table
from baselines.episodes.step_metrics import LOSS_METRICS, PENALIZED_RETURN
from search_envs.utils import files
from search_envs.utils.arrays import Array

CSV_VERSION = 1
RATE_HEADINGS = {"recovered": "recovered", "recovered_common": "by common estimate"}
"""The column heading of each boolean metric that tables show where an env has it."""
MEAN_HEADINGS = {
    "rounds_to_find": "rounds to a find",
    "first_recovery": "readings to recovery",
    "lost": "lost",
    "stranded": "stranded",
}
"""Likewise for the metrics that are shown as means."""
PENALIZED_HEADING = "penalized"


def format_duration(seconds: float) -> str:
    """Return `seconds` with two or three digits, in µs, ms or s."""
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    value = seconds * scale
    return f"{value:.{1 if value < 10 else 0}f} {unit}"


def format_rate(fraction: float, episodes: int) -> str:
    """Return `fraction` of `episodes` as a percentage with its 95% Wilson interval."""
    weight = NormalDist().inv_cdf(0.975) ** 2 / episodes
    center = fraction + weight / 2
    radius = math.sqrt(weight * (fraction * (1 - fraction) + weight / 4))
    low, high = (round(100 * (center + offset) / (1 + weight)) for offset in (-radius, radius))
    return f"{fraction:.0%} ({low}–{high})"


def format_rate_over_runs(runs: Sequence[Estimate], episodes: int) -> str:
    """Return the rate of `runs` of `episodes` each; for several, the interval covers the seeds."""
    if len(runs) == 1:
        return format_rate(runs[0].mean, episodes)
    rate = seeds.combine_run_estimates(runs)
    return f"{rate.mean:.0%} ({100 * max(rate.low, 0):.0f}–{100 * min(rate.high, 1):.0f})"


def describe_penalty(loss_penalty: float, return_heading: str = "found") -> str:
    """Return the formula of the penalized column, from `loss_penalty` and `return_heading`."""
    losses = " + ".join(LOSS_METRICS)
    return f"{PENALIZED_HEADING} = {return_heading} − {loss_penalty:g} × ({losses})"


def print_results(results: Sequence[ResultRecord]) -> None:
    """Print the tables of `build_tables(results)`."""
    for table in build_tables(results):
        print_table(*table)


def build_tables(results: Sequence[ResultRecord]) -> list[Table]:
    """Tabulate results by decreasing penalized return.

    Args:
        results: Results on the same episodes. One that sees the truth is never called the best.

    Returns:
        The table of means, then that of training seeds if a result has several.
    """
    ranked = sorted(results, key=lambda result: -result.get_values().mean())
    best = next((result for result in ranked if not result.sees_truth), None)
    first, reference = results[0], best if len(results) > 1 else None
    return_heading = "found" if all(result.counts_finds for result in results) else "return"
    rows = [_format_row(result, reference, return_heading) for result in ranked]
    # A result of an earlier release may lack a metric.
    header = list(dict.fromkeys(name for row in sorted(rows, key=len)[::-1] for name in row))
    title = f"{first.env_id}: {len(first.returns):,} episodes of seed {first.seed}, 95% intervals"
    if first.loss_penalty:
        title += f"; ranked by {describe_penalty(first.loss_penalty, return_heading)}"
    tables = [(title, header, [[row.get(name, "") for name in header] for row in rows])]
    if any(result.runs for result in results):
        tables.append(_build_seed_table(ranked))
    return tables


def _build_seed_table(ranked: Sequence[ResultRecord]) -> Table:
    methods = [result for result in ranked if result.runs]
    rows = [
        [result.label, str(len(result.runs) or ""), str(result.interquartile_mean())]
        + ["" if result is other else str(estimate_improvement(other, result)) for other in methods]
        for result in ranked
    ]
    header = ["policy", "seeds", "interquartile mean"]
    header += [
        f"chance that {escape_control_characters(method.policy)} is better" for method in methods
    ]
    return "Over training seeds and episodes, with 95% bootstrap intervals", header, rows


def estimate_improvement(first: ResultRecord, second: ResultRecord) -> seeds.Interval:
    """Return the probability that a run of `first` has a higher return than one of `second`."""
    return seeds.estimate_probability_of_improvement(
        first.get_values_by_run(), second.get_values_by_run()
    )


def _format_row(
    result: ResultRecord, best: ResultRecord | None, return_heading: str
) -> dict[str, str]:
    """Return the table's cells for `result`, by column heading."""
    runs = result.runs or (result,)
    row = {"policy": result.label, return_heading: str(result.estimate("return"))}
    if result.loss_penalty:
        row[PENALIZED_HEADING] = str(replace(result.estimate(), unpenalized=None))
    row["worst"] = f"{result.get_values_by_run().min():.3g}"
    if "first_find" in result.metrics:
        steps = np.concatenate([run.metrics["first_find"] for run in runs])
        row["first find"] = _format_first_find(steps)
    for name, heading in MEAN_HEADINGS.items():
        if name in result.metrics:
            row[heading] = str(result.estimate(name))
    if best is not None:
        difference = replace(compare(result, best), unpenalized=None)
        row["vs best"] = "best" if result is best else f"{difference:+.2f}"
    for name, heading in RATE_HEADINGS.items():
        if name in result.metrics:
            estimates = [run.estimate(name) for run in runs]
            row[heading] = format_rate_over_runs(estimates, len(result.returns))
    return row | {"per decision": format_duration(result.seconds_per_decision)}


def write_csv(path: Path, results: Sequence[ResultRecord]) -> None:
    """Write `results` to `path`, a line per run and episode. An infinite value is left empty."""
    first = results[0]
    names = ["return", *([PENALIZED_RETURN] if first.loss_penalty else []), *first.metrics]

    def generate_lines() -> Iterator[list[object]]:
        yield ["policy", "seed", "episode", *names, "version"]
        for run in (run for result in results for run in result.runs or [result]):
            label = format_label(run.policy, unfinished=run.unfinished, wrappers=run.wrappers)
            label = _escape_spreadsheet_formula(label)
            arrays = run.metrics | {"return": run.returns, PENALIZED_RETURN: run.get_values()}
            columns = [arrays[name].tolist() for name in names]
            for episode, values in enumerate(zip(*columns, strict=True)):
                yield [label, run.seed, episode, *map(_format_csv_cell, values), CSV_VERSION]

    files.write_csv(path, generate_lines())


def _format_csv_cell(value: float) -> str:
    if isinstance(value, int):  # a level number can have 16 digits
        return f"{value:d}"
    return f"{value:.12g}" if math.isfinite(value) else ""


def _format_first_find(steps: Array) -> str:
    """Return the median of `steps` if it is finite; otherwise the number of finite steps."""
    if math.isfinite(median := np.median(steps)):
        return f"step {median:g}"
    find_count = np.isfinite(steps).sum()
    return f"in {find_count:,} of {len(steps):,}" if find_count else "never"


def _escape_spreadsheet_formula(text: str) -> str:
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + escape_control_characters(text)
