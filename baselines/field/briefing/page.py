"""The briefing's layout and notes.

Panels have fixed sizes in inches, and the page grows with the notes and the number of drones. So no
map's aspect ratio can move the legend or any text off the page.

- The map shows the prior, contours, zones, routes, pads, clues and the last known position. For a
  flown log, the zones that it entered are red.
- The curves show each planner's POS, cumulative over the sorties.
- The notes give positions, take-off times, autopilot parameters and cautions.
- Each drone's profile shows its altitude, the ground and `max_altitude` against time. Bars mark the
  legs from which a failsafe return is obstructed.
"""

import math
import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from baselines.benchmark.plots import save_figure
from baselines.field.briefing.charts import draw_curves, draw_profile
from baselines.field.briefing.map_panel import draw_map
from baselines.field.briefing.style import TEXT_COLOR, WARNING_COLOR
from baselines.field.export import notes
from baselines.field.export.geodata import list_route_colors
from baselines.field.export.missions import list_missions
from baselines.field.flight_model import LIMITATIONS
from baselines.field.records import PlanRecord

_PAGE_WIDTH, _LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN = 14.0, 0.95, 0.3, 0.65
_MAP_WIDTH, _MAP_HEIGHT, _LEGEND_HEIGHT = 7.2, 6.9, 1.35
_NOTES_LEFT, _NOTES_TOP, _LINE_HEIGHT, _LINE_LENGTH = 9.4, 4.2, 0.17, 68
_PROFILE_PITCH, _PROFILE_HEIGHT, _PROFILE_GAP = 1.55, 1.05, 0.8
_MAX_SINGLE_COLUMN_PROFILES = 4


def draw_briefing(plan: PlanRecord, path: Path) -> None:
    """Draw `plan` and save the figure to `path`, whose suffix selects PNG, PDF or SVG."""
    save_figure(create_briefing(plan), path)


def create_briefing(plan: PlanRecord) -> Figure:
    """Return the briefing of `plan` as a figure."""
    model, lines = plan.search.flight_model, _list_lines(plan)
    profile_count = model.drone_count if model and model.terrain.is_known else 0
    column_count = 1 if profile_count <= _MAX_SINGLE_COLUMN_PROFILES else 2
    profiles_top = max(
        _TOP_MARGIN + _MAP_HEIGHT + _LEGEND_HEIGHT, _NOTES_TOP + len(lines) * _LINE_HEIGHT + 0.3
    )
    row_count = math.ceil(profile_count / column_count)
    figure = Figure(
        (_PAGE_WIDTH, profiles_top + row_count * _PROFILE_PITCH + 0.3 * bool(row_count))
    )
    page_height, inches = figure.get_figheight(), figure.dpi_scale_trans

    def add_axes(left: float, top: float, width: float, height: float) -> Axes:
        bottom = page_height - top - height
        return figure.add_axes(
            (left / _PAGE_WIDTH, bottom / page_height, width / _PAGE_WIDTH, height / page_height)
        )

    sortie_count = len(plan.sortie_pos)
    minutes = max((flight.landing_time for flight in plan.flights), default=plan.curve[-1, 0]) / 60
    title = f"Probability of success {plan.pos:.1%}, in {minutes:.0f} minutes"
    title += f" and {sortie_count} sorties" * (sortie_count > 1)
    figure.suptitle(title, y=1 - 0.15 / page_height, fontsize=15, fontweight="bold")

    map_axes = add_axes(_LEFT_MARGIN, _TOP_MARGIN, _MAP_WIDTH, _MAP_HEIGHT)
    colorbar_axes = add_axes(_LEFT_MARGIN + _MAP_WIDTH + 0.1, _TOP_MARGIN + 3, 0.16, 3.9)
    map_axes.legend(
        handles=draw_map(map_axes, colorbar_axes, plan), loc="upper center",
        bbox_to_anchor=(0.5, -0.04), ncols=4, frameon=False, fontsize=9, columnspacing=1.5,
    )  # fmt: skip
    curves_width = _PAGE_WIDTH - _NOTES_LEFT - _RIGHT_MARGIN
    draw_curves(add_axes(_NOTES_LEFT, _TOP_MARGIN, curves_width, 2.2), plan)
    for index, (line, color, weight) in enumerate(lines):
        figure.text(
            _NOTES_LEFT, page_height - _NOTES_TOP - (index + 0.7) * _LINE_HEIGHT, line,
            transform=inches, color=color, fontweight=weight, fontsize=8.5, parse_math=False,
        )  # fmt: skip

    missions, colors = list_missions(plan), list_route_colors(plan)
    pitch = (_PAGE_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN + _PROFILE_GAP) / column_count
    for drone in range(profile_count):
        row, column = divmod(drone, column_count)
        top = profiles_top + 0.25 + row * _PROFILE_PITCH
        axes = add_axes(_LEFT_MARGIN + column * pitch, top, pitch - _PROFILE_GAP, _PROFILE_HEIGHT)
        draw_profile(axes, missions[drone::profile_count], colors[drone::profile_count])
        axes.set_xlim(0, minutes)
        if row == row_count - 1:
            axes.set_xlabel("minutes (dotted: the height limit)", fontsize=8.5)
    return figure


def _list_lines(plan: PlanRecord) -> list[tuple[str, str, str]]:
    """Return the notes as wrapped lines of (text, color, font weight)."""
    model = plan.search.flight_model
    sections = (
        ("Search", _list_search_facts(plan), TEXT_COLOR),
        ("Flights", _list_flight_facts(plan), TEXT_COLOR),
        ("Set before flight", notes.list_settings(plan), TEXT_COLOR),
        ("Caution", notes.list_warnings(plan) + [LIMITATIONS] * bool(model), WARNING_COLOR),
    )
    lines = []
    for heading, paragraphs, color in sections:
        if paragraphs:
            lines.append((heading, color, "bold"))
            for paragraph in paragraphs:
                # Capitals are about a third wider than the average character.
                length = _LINE_LENGTH / (1 + sum(map(str.isupper, paragraph)) / len(paragraph) / 3)
                wrapped = textwrap.wrap(paragraph, int(length), subsequent_indent="    ")
                lines += [(line, TEXT_COLOR, "normal") for line in wrapped]
            lines.append(("", color, "normal"))
    return lines[:-1]


def _list_search_facts(plan: PlanRecord) -> list[str]:
    search, prior, pod = plan.search, plan.search.scorer.prior, plan.search.scorer.pod
    launch = search.frame.latitude, search.frame.longitude
    facts = [f"Launch: {notes.format_position(launch)} (WGS 84)"]
    if prior.last_known:
        facts.append(f"Last known position: {notes.format_position(prior.last_known)}")
    if search.start:
        facts.append(f"Start: {search.start:%Y-%m-%d %H:%M %Z}")
    detection = f"{pod:.0%}" if isinstance(pod, float) else "by map"
    return [*facts, f"Sweep width {prior.sweep_width:g} m; detection on one pass {detection}"]


def _list_flight_facts(plan: PlanRecord) -> list[str]:
    model = plan.search.flight_model
    if model is None:
        return [f"{len(plan.routes)} scored route(s), {sum(plan.lengths) / 1000:.1f} km"]
    facts = [
        f"Planner {notes.format_name(plan.planner)}; cruise speed {model.speed:g} m/s",
        f"Endurance {model.endurance / 60:.3g} min, with {model.reserve:.0%} in reserve",
    ]
    for sortie in range(len(plan.sortie_pos)):
        indices = [index for index, flight in enumerate(plan.flights) if flight.sortie == sortie]
        flights = [plan.flights[index] for index in indices]
        facts.append(
            f"Sortie {sortie + 1}: take-off at {notes.format_time(plan, flights[0].takeoff_time)}; "
            f"{max(flight.duration for flight in flights) / 60:.1f} min, "
            f"{sum(plan.lengths[index] for index in indices) / 1000:.1f} km"
        )
    if model.drone_count > 1:
        facts.append(
            f"Each drone has its own pad, and stays {plan.min_separation:.0f} m or more from the "
            "others."
        )
    if not model.return_to_base:
        facts += [
            f"Landing of {mission.name}: "
            f"{notes.format_position(mission.flight.positions[-1].tolist())}"
            for mission in list_missions(plan)
        ]
    return facts
