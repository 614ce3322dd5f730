"""The benchmark's plots and their shared style. No pyplot is used, so no display is needed."""

import colorsys
import io
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from baselines.benchmark.report import estimate_improvement
from baselines.benchmark.results import Result
from baselines.benchmark.seeds import Interval
from baselines.benchmark.tables import escape_control_characters
from search_envs.utils.files import open_atomic_path

_POLICY_COLORS = {
    "random": "#999999",
    "oracle": "#222222",
    "lawnmower": "#8c6d31",
    "sweep": "#8c6d31",
    "nominal": "#0072b2",
    "robust": "#e69f00",
    "mbf": "#56b4e9",
    "forecast-mbf": "#009e73",
    "forecast-robust": "#cc79a7",
    "worst-case": "#a6a626",
    "budget": "#17555e",
    "thompson": "#e69f00",
    "rsi": "#009e73",
    "spats": "#7b4fb5",
    "bayes": "#d55e00",
    "pomcp": "#1b3f8b",
    "ppo": "#d6204b",
    "PPO": "#7a0c2e",
    "IPPO": "#3d2c8d",
    "MAPPO": "#00a5a8",
    "RecurrentPPO": "#6b8e23",
}
_FALLBACK_COLORS = ("#d6204b", "#3d2c8d", "#00a5a8", "#7a0c2e", "#6b8e23", "#ff7f9e")


def choose_color(name: str, used: Collection[object] = ()) -> str:
    """Return the policy `name`'s fixed color, or else a fallback, as hex and not in `used`."""
    # Steps of the golden ratio keep any number of hues far apart.
    hues = (to_hex(colorsys.hsv_to_rgb(0.618034 * n % 1, 0.6, 0.7)) for n in itertools.count(1))
    fixed = [_POLICY_COLORS[name]] if name in _POLICY_COLORS else []
    return next(
        color for color in itertools.chain(fixed, _FALLBACK_COLORS, hues) if color not in used
    )


def assign_colors(names: Sequence[str]) -> list[str]:
    """Return a distinct color for each of `names`. Policies with a fixed color get it first."""
    colors: dict[int, str] = {}
    for index in sorted(range(len(names)), key=lambda index: names[index] not in _POLICY_COLORS):
        colors[index] = choose_color(names[index], colors.values())
    return [colors[index] for index in range(len(names))]


def create_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.0, 3.8), **options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of panels in the shared style.

    Args:
        rows: The number of rows of panels.
        columns: The number of columns.
        size: The width and height of one panel, in inches.
        options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its axes in row-major order.
    """
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes: list[Axes] = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e6e6e6", linewidth=0.8)
        panel.set_axisbelow(True)
    return figure, axes


def plot_band(axes: Axes, x: Any, mean: Any, margin: Any, label: str, **style: Any) -> None:
    """Plot a line with a confidence band.

    Args:
        axes: Where to plot.
        x: The abscissas, shape (points,).
        mean: The line's values, shape (points,).
        margin: The band's half-width, shape (points,).
        label: The legend entry. A policy's name selects its color.
        style: Passed to `Axes.plot`. It may override the color.
    """
    used = [to_hex(line.get_color()) for line in axes.lines]
    default: dict[str, Any] = {"color": choose_color(label, used), "linewidth": 1.8}
    (line,) = axes.plot(x, mean, label=label, **(default | style))
    low, high = np.subtract(mean, margin), np.add(mean, margin)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically, in the format of its suffix."""
    # Publishers refuse a PDF with Matplotlib's default Type 3 fonts.
    with open_atomic_path(path) as temporary_path, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, dpi=130)


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file's content, at a screen's resolution."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return content.getvalue()


def plot_progress(results: Sequence[Result], path: Path) -> None:
    """Plot the return of each of `results` against time, and write the figure to `path`."""
    save_figure(create_progress_figure(results), path)


def create_progress_figure(results: Sequence[Result]) -> Figure:
    """Return the plot of the return of each of `results` against time."""
    figure, (axes,) = create_figure(size=(7.5, 4.2))
    colors = dict(zip(results, assign_colors([result.policy for result in results]), strict=True))
    ranked = sorted(results, key=lambda result: -result.get_values().mean())
    for result in ranked:
        line_style = "--" if result.sees_truth else "-"
        curve = result.curve["steps"], result.curve["mean"], result.curve["margin"]
        plot_band(axes, *curve, result.policy, color=colors[result], linestyle=line_style)
    first = results[0]
    axes.set(
        title=f"{first.env_id}: mean of {len(first.returns):,} episodes, 95% intervals",
        xlabel="step",
        ylabel="targets found" if first.counts_finds else "reward so far",
        xlim=(0, first.curve["steps"][-1]),
    )
    labels = list(map(_format_legend_label, ranked))
    legend = figure.legend(axes.lines, labels, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_seeds(results: Sequence[Result], path: Path) -> None:
    """Plot the statistics of `results` over training seeds, and write the figure to `path`.

    The left panel has the interquartile means and each run's score. The right has the probability
    that the best trained method improves on each other policy.
    """
    colors = dict(zip(results, assign_colors([result.policy for result in results]), strict=True))
    interquartile_means = {result: result.interquartile_mean() for result in results}
    ranked = sorted(results, key=lambda result: -interquartile_means[result].value)
    best = next((result for result in ranked if result.runs), ranked[0])
    figure, (left, right) = create_figure(
        columns=2, size=(4.0, 1.0 + 0.4 * len(ranked)), sharey=True
    )
    for row, result in enumerate(ranked):
        _plot_interval(left, row, interquartile_means[result], colors[result])
        scores = [run.get_values().mean() for run in result.runs]
        left.plot(scores, [row + 0.33] * len(scores), "o", color=colors[result], markersize=3)
        if result is not best:
            _plot_interval(right, row, estimate_improvement(best, result), colors[result])
    left.set_yticks(
        range(len(ranked)),
        [escape_control_characters(result.label) for result in ranked],
        parse_math=False,
    )
    unit = "targets found" if best.counts_finds else "return"
    if any(result.estimate().unpenalized for result in results):
        unit = "penalized return"
    left.set(xlabel=f"interquartile mean of {unit}", ylim=(len(ranked) - 0.4, -0.6))
    right.axvline(0.5, color="#555555", linewidth=0.8)
    right.set_xlim(-0.03, 1.03)
    right.set_xlabel(
        f"chance that {escape_control_characters(best.policy)} is better", parse_math=False
    )
    right.tick_params(left=False)
    title = f"{best.env_id}: 95% bootstrap intervals, and a dot per training seed"
    figure.suptitle(title, fontsize="medium")
    save_figure(figure, path)


def _format_legend_label(result: Result) -> str:
    """Return the label of `result`, with its penalized mean if it lost a vehicle."""
    estimate, label = result.estimate(), escape_control_characters(result.label)
    return f"{label}: {estimate.mean:.2f} penalized" if estimate.unpenalized else label


def _plot_interval(axes: Axes, row: int, interval: Interval, color: str) -> None:
    axes.barh(row, interval.high - interval.low, 0.44, interval.low, color=color, alpha=0.6)
    axes.vlines(interval.value, row - 0.22, row + 0.22, color="#222222", linewidth=1.5)
    axes.use_sticky_edges = False
