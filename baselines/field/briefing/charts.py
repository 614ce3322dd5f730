"""The briefing's charts against time: cumulative POS, and each drone's height profile."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from baselines.benchmark.plots import assign_colors
from baselines.field.briefing.style import (
    TERRAIN_COLOR,
    TERRAIN_HAZARD_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    ZONE_HAZARD_COLOR,
    make_percent_formatter,
)
from baselines.field.export.missions import Mission
from baselines.field.export.notes import format_heights, format_name, format_position
from baselines.field.polylines import interpolate_points
from baselines.field.records import PlanRecord

_MAX_CURVES, _MAX_LABELLED_SORTIES = 7, 6
_PROFILE_SAMPLE_COUNT = 1500


def draw_curves(axes: Axes, plan: PlanRecord) -> None:
    """Draw the cumulative POS of `plan` and of its best rivals, and mark each sortie's end."""
    plans = [
        candidate
        for rank, candidate in enumerate(plan.rank_plans())
        if rank < _MAX_CURVES or candidate is plan
    ]
    rivals = [candidate.planner for candidate in plans if candidate is not plan]
    palette = dict(zip(rivals, assign_colors(rivals), strict=True))
    lines = [
        axes.plot(
            candidate.curve[:, 0] / 60,
            candidate.curve[:, 1],
            color=TEXT_COLOR if candidate is plan else palette[candidate.planner],
            linewidth=2.4 if candidate is plan else 1.2,
        )[0]
        for candidate in plans
    ]
    labels = [f"{candidate.pos:.1%} {format_name(candidate.planner, 18)}" for candidate in plans]
    legend = axes.legend(
        lines, labels, loc="upper left", bbox_to_anchor=(-0.02, -0.22), ncols=2, frameon=False,
        fontsize=8.5, handlelength=1.2, columnspacing=1,
    )  # fmt: skip
    for text in legend.get_texts():
        text.set_parse_math(False)
    has_sorties = len(plan.sortie_pos) > 1
    if has_sorties:
        for sortie, pos in enumerate(plan.sortie_pos):
            end = max(flight.landing_time for flight in plan.flights if flight.sortie == sortie)
            axes.plot(end / 60, pos, "o", color=TEXT_COLOR, markersize=5)
            if len(plan.sortie_pos) <= _MAX_LABELLED_SORTIES:
                axes.annotate(
                    f"{pos:.1%}", (end / 60, pos), (0, 6), textcoords="offset points", ha="center"
                )
    label = "cumulative POS" if has_sorties else "probability of success"
    axes.margins(y=0.12)
    axes.set(xlabel="minutes", ylabel=label, xlim=(0, None), ylim=(0, None))
    axes.yaxis.set_major_formatter(make_percent_formatter())
    _format_axes(axes)


def draw_profile(axes: Axes, missions: Sequence[Mission], colors: Sequence[str]) -> None:
    """Draw one drone's altitude, the ground below it and the ceiling, against time.

    Args:
        axes: The panel.
        missions: The drone's mission in each sortie. Their terrain is known.
        colors: The color of each mission.
    """
    first, model = missions[0].flight, missions[0].model
    lowest, highest = np.inf, -np.inf
    for mission, color in zip(missions, colors, strict=True):
        trajectory = mission.flight.trajectory
        times = np.linspace(trajectory[0, 3], trajectory[-1, 3], _PROFILE_SAMPLE_COUNT)
        points = interpolate_points(trajectory[:, :2], trajectory[:, 3], times)
        ground = model.terrain.compute_elevations(points)
        ceiling = ground + model.max_altitude
        lowest, highest = min(lowest, ground.min()), max(highest, ceiling.max())
        axes.fill_between(times / 60, ground.min() - 1e4, ground, color="#d9cfbf", linewidth=0)
        axes.plot(times / 60, ground, color=TERRAIN_COLOR, linewidth=0.7)
        axes.plot(times / 60, ceiling, color=WARNING_COLOR, linewidth=0.7, linestyle=":")
        axes.plot(trajectory[:, 3] / 60, trajectory[:, 2], color=color, linewidth=1.3)
        minutes = mission.flight.track[:, 2] / 60
        spans = np.column_stack([minutes[:-1], np.diff(minutes)])
        for mask, hazard_color, bottom in (
            (mission.failsafe.crosses_zone, ZONE_HAZARD_COLOR, 0.0),
            (mission.failsafe.meets_terrain, TERRAIN_HAZARD_COLOR, 0.07),
        ):
            axes.broken_barh(
                spans[mask].tolist(), (bottom, 0.07), color=hazard_color, linewidth=0.3,
                transform=axes.get_xaxis_transform(),
            )  # fmt: skip
    axes.set_ylim(lowest - 0.2 * (highest - lowest), highest + 0.05 * (highest - lowest))
    axes.set_ylabel("height, m" if model.terrain.is_flat else "elevation, m", fontsize=8.5)
    axes.tick_params(labelsize=8.5)
    axes.set_title(
        f"Drone {first.drone + 1}: pad {format_position(first.positions[0].tolist())}; "
        f"{format_heights(missions)} above the ground; "
        f"return altitude {missions[0].failsafe.altitude} m",
        loc="left",
        fontsize=9.5,
        pad=3,
    )
    _format_axes(axes)


def _format_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
