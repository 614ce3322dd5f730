"""The `search-train` command. It parses the options, and calls `train.train_agent`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import train
from baselines.cli import common

app = typer.Typer(add_completion=False, rich_markup_mode=None)

_OPENMP_DEFAULTS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}
"""Limits spin-waiting: on a busy machine, a spinning thread delays the thread that it waits for."""


@app.command()
@common.report_errors
def main(
    env: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="An env's id, or module:ID for a task of your own. By default that of the run in "
            f"--resume or --init-from, or else {common.DEFAULT_ENV}.",
        ),
    ] = None,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    wrappers: common.Wrappers = None,
    network: common.Network = None,
    variants: Annotated[
        list[str] | None,
        typer.Option(
            "--variant",
            metavar="SETTINGS",
            help='Settings for some of the worlds, such as "shape=12,12 horizon=32". Repeatable.',
        ),
    ] = None,
    curriculum_file: Annotated[
        Path | None,
        typer.Option("--curriculum", metavar="FILE", help="A TOML file of variants by steps."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new or empty directory. By default one in runs/."),
    ] = None,
    algo: Annotated[
        str | None,
        typer.Option(help="PPO (the default; or IPPO), A2C, DQN, RecurrentPPO or MAPPO."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Decisions to learn from. By default as the preset says.")
    ] = None,
    hyper: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A hyperparameter, such as gamma=0.9. Repeatable."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of hyperparameters.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The first training seed. By default 0.")] = None,
    seeds: Annotated[
        int | None, typer.Option(help="How many seeds to train, each in DIR/seed-N.")
    ] = None,
    init_from: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help='Fine-tune ppo, "ppo(index=1)" or a run directory.'),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Finish a run, or extend it to a larger --steps."),
    ] = None,
    eval_interval: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="Evaluate this often, and keep the best in DIR/best."),
    ] = None,
    eval_episodes: Annotated[
        int | None, typer.Option(help="The episodes of each evaluation. By default 500.")
    ] = None,
    callbacks: Annotated[
        list[str] | None,
        typer.Option("--callback", metavar="MODULE:CLASS", help="An SB3 callback. Repeatable."),
    ] = None,
    device: Annotated[str, typer.Option(help="A torch device. cuda is untested.")] = "cpu",
    threads: Annotated[
        int | None,
        typer.Option(help="torch threads per seed. By default all cores for one seed, else 1."),
    ] = None,
    workers: common.Workers = None,
    ray: common.Ray = None,
) -> None:
    """Train an agent, and write a run directory that search-bench takes as a policy."""
    if not os.environ.keys() & _OPENMP_DEFAULTS:
        os.environ.update(_OPENMP_DEFAULTS)  # torch reads them as it is imported
    train.train_agent(
        env,
        output_directory=out,
        steps=steps,
        algorithm=algo,
        hyperparameters=common.parse_assignments(hyper, "--hyper"),
        config=config,
        seed=seed,
        seeds=seeds,
        variants=list(map(_parse_variant, variants or ())),
        curriculum=curriculum_file,
        wrappers=wrappers or (),
        network=network,
        init_from=init_from,
        resume=resume,
        eval_interval=eval_interval,
        eval_episodes=eval_episodes,
        callbacks=callbacks or (),
        device=device,
        threads=threads,
        workers=workers,
        ray=ray,
        command=shlex.join(["search-train", *sys.argv[1:]]),
        settings=common.parse_settings(assignments, scenario),
    )


def _parse_variant(text: str) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. They are split before each KEY=, so a value may contain spaces."""
    pairs = re.split(r"\s+(?=[\w.]+=)", text.strip())
    return common.parse_assignments(filter(None, pairs), "--variant")
