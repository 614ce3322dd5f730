"""`search-bench reproduce`: runs one of the studies in `baselines.benchmark.studies`."""

import importlib
from pathlib import Path
from typing import Annotated

import typer

from baselines.cli import common


def reproduce_study(
    name: Annotated[str, typer.Argument(help="A study, as `search-bench list` names them.")],
    episodes: Annotated[int | None, typer.Option(help="By default the study's own.")] = None,
    seed: Annotated[int, typer.Option(help="The benchmark seed of the episodes.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default results/NAME.")
    ] = None,
    workers: common.Workers = None,
) -> None:
    """Rerun one of the papers' experiments: a table, a plot and a JSON file."""
    from baselines.benchmark import studies
    from baselines.benchmark.evaluation import validate_episode_count
    from baselines.benchmark.parallel import validate_worker_count
    from baselines.rollout import validate_benchmark_seed
    from baselines.storage import output_paths as outputs
    from search_envs.config.checks import allow_none, require_known_names

    require_known_names([name], studies.list_studies(), "study", "search-bench")
    episodes = allow_none(validate_episode_count)("episodes", episodes)
    seed, workers = validate_benchmark_seed("seed", seed), validate_worker_count("workers", workers)
    study = importlib.import_module(f"baselines.benchmark.studies.{name}")
    with outputs.reserve_output_path(
        out, Path("results", name), lambda out: [out / f"{name}.json", out / f"{name}.png"]
    ) as out:
        study.run_study(out, episodes=episodes, seed=seed, workers=workers)
    common.print_message(f"Wrote {out}")
