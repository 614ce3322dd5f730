"""Ghods et al.'s Figure 2: full recovery against measurements and time, and under message loss."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from baselines.benchmark import plots
from baselines.benchmark.parallel import parallel_map
from baselines.benchmark.studies import write_study
from baselines.benchmark.studies._recovery import LEVELS, CurveSpec, RecoveryCurve, measure_curve
from baselines.benchmark.tables import print_table
from search_envs.config.checks import whole

EPISODES = 200
MAX_EPISODES = 2000
BUDGET = 128
TEAM_SIZES = (1, 2, 4, 8)
LOSSES = (0.0, 0.25, 0.5, 0.75, 1.0)
LOSS_TEAM_SIZE, LOSS_BUDGET = 4, 48
AMPLITUDES = (5, 16)
NO_ANNOUNCEMENTS = "bayes, no announcements"

_IDEAL_SETTINGS = {"budget": BUDGET, "duration_spread": 0, "message_loss": 0}
_CAMERA_SETTINGS = {"n_agents": 1, "sensor": "camera", "speed": "inf"}
_STRIDES = {"spats": 2, "thompson": 4}

CurveKey = tuple[str, str, float]
"""(the experiment, the planner's label, the team's size or the loss or the amplitude)"""


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for recovery.png and recovery.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.

    Raises:
        ValueError: If `episodes` exceeds `MAX_EPISODES`.
    """
    world_count = whole(1, MAX_EPISODES)("episodes", episodes or EPISODES)
    specs = _list_curve_specs()
    measured = parallel_map(
        lambda spec: measure_curve(spec, world_count, seed), specs.values(), workers
    )
    curves = dict(zip(specs, measured, strict=True))
    _print_crossings(curves, "agents", f"Rectangles, equal times, no loss, {world_count} worlds")
    _print_losses(curves)
    _print_crossings(curves, "amplitude", "One camera, no travel")
    results = [
        {"planner": label, experiment: value, "settings": specs[experiment, label, value].settings}
        | curve.to_json()
        for (experiment, label, value), curve in curves.items()
    ]
    write_study(
        output_directory,
        "recovery",
        {"episodes": world_count, "seed": seed, "curves": results},
        _plot_curves(curves, world_count),
    )


def _list_curve_specs() -> dict[CurveKey, CurveSpec]:
    """List the curves, slowest first, so that the workers finish at about the same time."""
    specs: dict[CurveKey, CurveSpec] = {}
    for label in ("spats", "bayes", NO_ANNOUNCEMENTS, "rsi", "thompson", "sweep", "random"):
        planner = label.partition(",")[0]
        teams = {NO_ANNOUNCEMENTS: TEAM_SIZES[1:], "thompson": TEAM_SIZES[:1]}.get(
            label, TEAM_SIZES
        )
        for agents in teams:
            settings = _IDEAL_SETTINGS | {"n_agents": agents, "announce": label != NO_ANNOUNCEMENTS}
            specs["agents", label, agents] = CurveSpec(planner, settings, _STRIDES.get(planner, 1))
    for planner in ("bayes", "spats", "rsi"):
        for loss in LOSSES:
            lossy = {"n_agents": LOSS_TEAM_SIZE, "budget": LOSS_BUDGET, "message_loss": loss}
            specs["loss", planner, loss] = CurveSpec(planner, lossy, LOSS_BUDGET)
    for planner in ("spats", "bayes", "rsi", "sweep", "random"):
        for amplitude in AMPLITUDES:
            camera = _IDEAL_SETTINGS | _CAMERA_SETTINGS | {"amplitude": amplitude}
            specs["amplitude", planner, amplitude] = CurveSpec(planner, camera)
    return specs


def _print_crossings(curves: dict[CurveKey, RecoveryCurve], experiment: str, title: str) -> None:
    levels = [f"{level:.0%}" for level in LEVELS]
    header = ["planner", experiment, *levels, *(f"{level}, common" for level in levels), "ms"]
    rows = [
        [
            label,
            value,
            *(curve.find_crossing(level, common) for common in (False, True) for level in LEVELS),
            f"{1000 * curve.seconds_per_decision:.2f}",
        ]
        for (curve_experiment, label, value), curve in curves.items()
        if curve_experiment == experiment
    ]
    description = (
        "Readings to each recovery rate ± a standard error, and the mean time of a decision"
    )
    print_table(f"{title}. {description}", header, rows)


def _print_losses(curves: dict[CurveKey, RecoveryCurve]) -> None:
    rows = [
        [label, *(f"{rate:.2f} ± {error:.2f}" for rate, error in zip(*final_rates, strict=True))]
        for label, final_rates in _get_final_rates(curves).items()
    ]
    title = (
        f"Recovery rate of {LOSS_TEAM_SIZE} agents with random times after {LOSS_BUDGET} readings"
    )
    print_table(title, ["messages lost", *(f"{loss:.0%}" for loss in LOSSES)], rows)


def _get_final_rates(
    curves: dict[CurveKey, RecoveryCurve],
) -> dict[str, tuple[list[float], list[float]]]:
    """Each planner's final rates, and their standard errors."""
    final_rates: dict[str, tuple[list[float], list[float]]] = {}
    for (curve_experiment, label, _), curve in curves.items():
        if curve_experiment == "loss":
            rates, errors = final_rates.setdefault(label, ([], []))
            rates.append(curve.rates[-1])
            errors.append(curve.errors[-1])
    return final_rates


def _plot_curves(curves: dict[CurveKey, RecoveryCurve], world_count: int) -> Figure:
    figure, panels = plots.create_figure(3, 4, size=(3.3, 2.9), sharey=True)
    by_team, by_planner, (loss, *cameras, legend_axes) = panels[:4], panels[4:8], panels[8:]
    for axes, agents in zip(by_team, TEAM_SIZES, strict=True):
        _plot_against_readings(axes, curves, "agents", agents)
        axes.set_title(f"{agents} agent{'s' * (agents > 1)}")
    for axes, label in zip(by_planner, ("spats", "rsi", "bayes", NO_ANNOUNCEMENTS), strict=True):
        _plot_against_time(axes, curves, label)
    for label, final_rates in _get_final_rates(curves).items():
        plots.plot_band(loss, 100 * np.array(LOSSES), *final_rates, label, marker="o", markersize=4)
    loss.set(
        title=f"{LOSS_TEAM_SIZE} agents, {LOSS_BUDGET} measurements", xlabel="messages lost, %"
    )
    for axes, amplitude in zip(cameras, AMPLITUDES, strict=True):
        _plot_against_readings(axes, curves, "amplitude", amplitude)
        axes.set_title(f"one camera, amplitude {amplitude}")
    lines = {line.get_label(): line for axes in by_team for line in axes.lines}
    legend_axes.legend(handles=lines.values(), loc="center", frameon=False, title="planner")
    legend_axes.set_axis_off()
    for axes in panels[::4]:
        axes.set(ylabel="full-recovery rate", ylim=(-0.02, 1.02))
    figure.suptitle(f"Five targets on 8 × 16 cells: {world_count} worlds, ± one standard error")
    return figure


def _plot_against_readings(
    axes: Axes, curves: dict[CurveKey, RecoveryCurve], experiment: str, value: float
) -> None:
    for (curve_experiment, label, curve_value), curve in curves.items():
        if (curve_experiment, curve_value) == (experiment, value):
            style: dict[str, Any] = {"color": plots.choose_color("bayes"), "linestyle": "--"}
            style = style if label == NO_ANNOUNCEMENTS else {}
            plots.plot_band(axes, curve.readings, curve.rates, curve.errors, label, **style)
    axes.set(xlabel="measurements", xlim=(0, BUDGET), xticks=range(0, BUDGET + 1, 32))


def _plot_against_time(axes: Axes, curves: dict[CurveKey, RecoveryCurve], label: str) -> None:
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.8, len(TEAM_SIZES)))
    for agents, shade in zip(TEAM_SIZES, shades, strict=True):
        # Announcements have no effect on a single agent, so that curve is measured once.
        curve = curves.get(("agents", label, agents)) or curves["agents", "bayes", agents]
        is_round_end = curve.readings % agents == 0
        times, rates, errors = np.array([curve.times, curve.rates, curve.errors])[:, is_round_end]
        plots.plot_band(axes, times, rates, errors, str(agents), color=shade)
    axes.set(title=label, xlabel="time, in measurements' durations", xlim=(0, 64))
    axes.legend(title="agents", frameon=False, loc="lower right")
