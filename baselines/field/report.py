"""The report that `search-plan` prints, and that a notebook shows."""

from baselines.benchmark import html_fragments
from baselines.benchmark.tables import Table, print_table
from baselines.cli.common import print_message
from baselines.field.export import notes
from baselines.field.export.missions import list_missions
from baselines.field.flight_model import LIMITATIONS
from baselines.field.records import PlanRecord


def print_report(plan: PlanRecord, cpu_seconds: float) -> None:
    """Print each planner's POS, each flight, the autopilot's settings and the warnings.

    Args:
        plan: The plan.
        cpu_seconds: The processor time that it took.
    """
    for table in _build_tables(plan):
        print_table(*table)
    print_message(f"{_format_headline(plan)}, in {cpu_seconds:.1f} s of processor time")
    for line in _list_notes(plan):
        print_message(line)


def format_html_report(plan: PlanRecord) -> str:
    """Return the report of `plan` and its briefing as HTML, for a notebook."""
    from baselines.benchmark.plots import encode_png  # Matplotlib is slow to import
    from baselines.field.briefing.page import create_briefing

    briefing = encode_png(create_briefing(plan))
    return html_fragments.join_fragments(
        [
            *(html_fragments.format_table(*table) for table in _build_tables(plan)),
            *map(html_fragments.format_paragraph, [_format_headline(plan), *_list_notes(plan)]),
            html_fragments.format_image(briefing, "image/png", "The plan's briefing"),
        ]
    )


def _format_headline(plan: PlanRecord) -> str:
    return f"{plan.planner}: POS {plan.pos:.2%}"


def _list_notes(plan: PlanRecord) -> list[str]:
    lines = []
    if len(plan.sortie_pos) > 1:
        values = ", ".join(f"{pos:.1%}" for pos in plan.sortie_pos)
        lines.append(f"Cumulative POS after each sortie: {values}")
    if plan.flights and plan.flights[-1].drone > 0:
        lines.append(f"The drones stay at least {plan.min_separation:.0f} m apart.")
    if not plan.flights and plan.search.zones and not plan.incursions:
        lines.append("No route entered a no-fly zone.")
    lines += [f"Set on {line}" for line in notes.list_settings(plan)]
    return lines + notes.list_warnings(plan) + [LIMITATIONS] * bool(plan.flights)


def _build_tables(plan: PlanRecord) -> list[Table]:
    return [_build_planner_table(plan), *([_build_flight_table(plan)] if plan.flights else [])]


def _build_planner_table(plan: PlanRecord) -> Table:
    """Tabulate each planner's POS at the end of each quarter of the plan's duration."""
    minutes = [plan.max_minutes * quarter / 4 for quarter in range(1, 5)]
    rows = [
        [
            candidate.planner,
            *(f"{candidate.pos_at(60 * minute):.1%}" for minute in minutes),
            f"{sum(candidate.lengths) / 1000:.1f}",
            str(max(map(len, candidate.routes))),
        ]
        for candidate in plan.rank_plans()
    ]
    header = ["planner", *(f"{minute:.3g} min" for minute in minutes), "km", "points"]
    return "Probability of success", header, rows


def _build_flight_table(plan: PlanRecord) -> Table:
    rows = [
        [
            mission.name,
            notes.format_position(mission.flight.positions[0].tolist()),
            notes.format_time(plan, mission.flight.takeoff_time),
            f"{mission.flight.duration / 60:.1f}",
            notes.format_heights([mission]),
            f"{mission.failsafe.altitude} m" if mission.model.terrain.is_known else "unknown",
        ]
        for mission in list_missions(plan)
    ]
    header = ["flight", "pad", "take-off", "minutes", "above ground", "return altitude"]
    return "Flights", header, rows
