"""`search-bench tune`: searches for planners' best parameters, and writes them to a JSON file."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from baselines.cli import common

_DEFAULT_OUTPUT_FILE = Path("tuned.json")


def tune_planners(
    env: common.Env = common.DEFAULT_ENV,
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="A planner or module:Class. Repeatable. By default all.",
        ),
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes for each finalist.")] = 400,
    seed: Annotated[int, typer.Option(help="Any but 0, which is for reported results.")] = 1,
    metric: Annotated[
        str | None,
        typer.Option(
            help="The metric to improve: by default the return, less any loss penalty. Costs such "
            "as first_find, flown and lost are minimized."
        ),
    ] = None,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    wrappers: common.Wrappers = None,
    out: Annotated[
        Path | None, typer.Option(help="The JSON file to write. By default tuned.json.")
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Change these planners in an existing --out file.")
    ] = False,
    workers: common.Workers = None,
    ray: common.Ray = None,
) -> None:
    """Find each planner's best parameters for an env and its settings.

    Tuning changes one parameter at a time among the candidates that the planner lists, until none
    changes or three passes are complete. Every candidate plays a quarter of --episodes. The best
    two play them all, if they are within a standard error of the current value. The printed score
    comes from the episodes that chose the winner, so it is biased upward: report that of `run`.

    The file (format version 1) holds the env id, the settings, each planner's parameters and how
    they were chosen. --tuned refuses a file for other settings, one with none of the chosen
    policies, and one that names an unknown planner. It reports each policy that the file leaves at
    its defaults.
    """
    from baselines.benchmark import tuning
    from baselines.cli.policies import read_tuned_file
    from baselines.episodes.step_metrics import PENALIZED_RETURN
    from baselines.families.family import get_family
    from baselines.policies import catalog
    from baselines.storage import output_paths as outputs
    from baselines.storage.tuned_file import TunedFile
    from search_envs.config.settings import to_json
    from search_envs.core.resolver import parse_stored_settings

    options = common.EnvOptions.from_arguments(env, assignments, scenario, wrappers)
    env, settings = options.env_id, options.resolve_settings()
    metric = metric or (
        PENALIZED_RETURN if get_family(env).get_loss_penalty(settings) else "return"
    )
    names = policies or tuning.list_tunable_planners(env, settings)
    for name in names:
        catalog.resolve_policy(name, env)
    if not names:
        raise ValueError(f"{env} has no planner with parameters to tune: name one with --policy")
    with contextlib.ExitStack() as stack:
        if update:
            out = out or _DEFAULT_OUTPUT_FILE
            stack.enter_context(outputs.lock_path(out))
        else:
            out = stack.enter_context(outputs.reserve_output_path(out, _DEFAULT_OUTPUT_FILE))
        file = TunedFile(env_id=env, settings=settings.to_json(), parameters={})
        if out.exists():
            file = read_tuned_file(out, options)
            # A team's file also applies to a single vehicle, but must not be updated for one.
            if file.env_id != env or settings.list_differences(
                parse_stored_settings(env, file.settings)
            ):
                raise ValueError(f"{out} was tuned for another env or team: choose another --out")
        for name in names:
            with common.show_progress(f"tuning {name}", None):
                best = tuning.tune_parameters(
                    name,
                    env,
                    options.overrides,
                    episodes=episodes,
                    seed=seed,
                    metric=metric,
                    wrappers=options.wrappers,
                    workers=workers,
                    ray=ray,
                )
            file.parameters[name] = best.parameters
            file.trials[name] = {"seed": seed, "episodes": episodes, metric: to_json(best.score)}
            if options.wrappers:
                file.trials[name]["wrappers"] = options.wrappers
            file.write(out, indent=1)
            values = ", ".join(f"{key}={value!r}" for key, value in best.parameters.items())
            common.print_message(
                f"{name}({values}): {metric} {best.score}, change {best.gain:+.2f}"
            )
    common.print_message(f"Wrote {out}. Pass it to run or watch with --tuned.")
