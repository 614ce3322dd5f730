"""The plot of the learning curves of the algorithms that the leaderboard trains from scratch."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from baselines.benchmark import plots
from baselines.benchmark.estimates import compute_margin
from baselines.benchmark.leaderboard.board import Entries, Entry, select_runs
from baselines.benchmark.leaderboard.learners import list_learners
from baselines.benchmark.leaderboard.plan import EntryKey, get_ranked_key
from search_envs.core.registration import ENVS

_MAX_COLUMNS = 4
_POINT_COUNT = 40
_PLANNERS = ("bayes", "nominal", "lawnmower", "random")


def find_learners_with_curves(entries: Entries) -> dict[str, list[EntryKey]]:
    """Return, by env id, the from-scratch methods in `entries` whose runs all have a curve."""
    keys_by_env: dict[str, list[EntryKey]] = {}
    for key in (get_ranked_key(row) for env_id in ENVS for row in list_learners(env_id)):
        if (runs := select_runs(entries, key)) and all(run.curve for run in runs):
            keys_by_env.setdefault(key.env_id, []).append(key)
    return keys_by_env


def plot_curves(entries: Entries, path: Path) -> None:
    """Write to `path` an image with a panel per env id. `entries` must have at least one curve."""
    keys_by_env = find_learners_with_curves(entries)
    column_count = min(len(keys_by_env), _MAX_COLUMNS)
    row_count = math.ceil(len(keys_by_env) / column_count)
    figure, panels = plots.create_figure(row_count, column_count, size=(3.1, 2.8))
    names = sorted({*_PLANNERS, *(key.policy for keys in keys_by_env.values() for key in keys)})
    colors = dict(zip(names, plots.assign_colors(names), strict=True))
    for axes, (env_id, keys) in zip(panels, keys_by_env.items(), strict=False):
        for key in keys:
            _plot_mean_curve(axes, key.policy, colors[key.policy], select_runs(entries, key))
        for name in _PLANNERS:
            if entry := entries.get(EntryKey(env_id, name)):
                axes.axhline(entry.mean, color=colors[name], linestyle="--", label=name)
        axes.set_title(env_id, fontsize="medium")
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in panels[len(keys_by_env) :]:
        axes.remove()
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    names = sorted(lines)
    figure.legend([lines[name] for name in names], names, loc="outside right center", frameon=False)
    figure.supxlabel("training steps", fontsize="medium")
    figure.supylabel("targets found in training", fontsize="medium")
    plots.save_figure(figure, path)


def _plot_mean_curve(axes: Axes, name: str, color: str, runs: list[Entry]) -> None:
    """Plot the mean over the training seeds, with its 95% interval, where all curves overlap."""
    curves = [np.array(run.curve).T for run in runs]
    start, end = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    steps = np.linspace(start, end, _POINT_COUNT)
    returns = np.array([np.interp(steps, *curve) for curve in curves])
    margin = compute_margin(returns) if len(runs) > 1 else 0
    plots.plot_band(axes, steps, returns.mean(axis=0), margin, name, color=color)
