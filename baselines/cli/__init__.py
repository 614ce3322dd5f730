"""The `search-bench` command. Subcommands import heavy modules when run, so help is fast."""

import typer

from baselines.cli.common import report_errors
from baselines.cli.leaderboard import build_leaderboard
from baselines.cli.listing import list_components
from baselines.cli.play import play_episodes
from baselines.cli.record import record_datasets
from baselines.cli.reproduce import reproduce_study
from baselines.cli.run import run_benchmark
from baselines.cli.speed import measure_speed
from baselines.cli.tune import tune_planners
from baselines.cli.watch import watch_episode

app = typer.Typer(
    help="Benchmark, watch, record and tune search policies, or play against them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
)

for name, command in {
    "run": run_benchmark,
    "watch": watch_episode,
    "play": play_episodes,
    "record": record_datasets,
    "tune": tune_planners,
    "reproduce": reproduce_study,
    "leaderboard": build_leaderboard,
    "speed": measure_speed,
    "list": list_components,
}.items():
    app.command(name)(report_errors(command))  # type: ignore[arg-type]  # mixed signatures
