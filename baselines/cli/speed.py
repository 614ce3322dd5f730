"""`search-bench speed`: runs the speed benchmark, and prints a table per part."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from baselines.benchmark.tables import print_table
from baselines.cli import common

PARTS = ("headline", "options", "interfaces", "sizes", "cores", "planners", "decisions", "start")


def measure_speed(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PART", help=f"Any of {', '.join(PARTS)}; or all. By default the headline."
        ),
    ] = None,
    envs: common.Envs = None,
    peers: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PYTHON",
            exists=True,
            dir_okay=False,
            help="Also time PufferLib's Snake, DSSE, MiniGrid, EnvPool and Jumanji, as installed "
            "for this Python. Repeat it for several.",
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.001, max=600, help="Per row.")] = 1.0,
) -> None:
    """Time the envs on one core, with random actions and resets, against CartPole-v1."""
    from baselines.benchmark.speed import cases, measure, waits
    from search_envs.config.checks import require_known_names
    from search_envs.core.registration import ENVS
    from search_envs.core.registry import resolve_env_id

    parts = parts or ["headline"]
    require_known_names(parts, [*PARTS, "all"], "part", "search-bench speed")
    env_ids = list(dict.fromkeys(map(resolve_env_id, envs or list(ENVS))))
    headline, large_batches = cases.HEADLINE, cases.LARGE_BATCHES
    if envs:
        headline = [case for env_id in env_ids for case in cases.list_step_cases(env_id)]
        large_batches = [
            replace(case, world_count=1000) for case in headline if case.interface == "vector"
        ]
    typer.echo(f"{measure.describe_machine()}\n")
    tables = {
        "headline": (measure.ENV_COLUMNS, measure.measure_envs(headline, seconds)),
        "options": (
            measure.ENV_COLUMNS,
            measure.measure_envs(cases.list_option_cases(), seconds),
        ),
        "interfaces": (
            measure.ENV_COLUMNS,
            measure.measure_envs(cases.list_interface_cases(env_ids), seconds),
        ),
        "sizes": (
            measure.ENV_COLUMNS,
            measure.measure_envs(cases.list_size_cases(env_ids), seconds),
        ),
        "cores": (measure.CORE_COLUMNS, measure.measure_thread_scaling(large_batches, seconds)),
        "planners": (measure.PLANNER_COLUMNS, measure.measure_planners(env_ids)),
        "decisions": (measure.DECISION_COLUMNS, measure.measure_decisions()),
        "start": (waits.COLUMNS, waits.measure_waits(env_ids, () if envs else waits.COMMANDS)),
        "peers": (measure.PEER_COLUMNS, measure.measure_peers(peers or [], seconds)),
    }
    for part in [*(PARTS if "all" in parts else dict.fromkeys(parts)), "peers"]:
        columns, row_iterator = tables[part]
        rows = []
        with common.show_progress(part, None) as advance:
            for row in row_iterator:
                rows.append(row)
                advance(1)
        print_table(part.capitalize(), columns, rows)
