"""`search-bench run`: compares policies, and writes the results as JSON, CSV and plots."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baselines.cli import common

if TYPE_CHECKING:
    from baselines.benchmark.results import Result
    from baselines.cli.policies import PolicyChoice


def run_benchmark(
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help=f"An id or module:ID. By default {common.DEFAULT_ENV}."),
    ] = None,
    policies: common.Policies = None,
    episodes: Annotated[
        int | None, typer.Option(help="The number of episodes. By default 1,000.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The benchmark seed. By default 0, the reported episodes.")
    ] = None,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    wrappers: common.Wrappers = None,
    networks: common.Networks = None,
    tuned: common.Tuned = None,
    rerun: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Repeat a results.json. The episodes and the seed may change, and the settings "
            "may not.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default results/ID.")
    ] = None,
    workers: common.Workers = None,
    ray: common.Ray = None,
) -> None:
    """Compare policies on the same episodes: by default the env's standard planners."""
    from baselines.benchmark.results import load_results, save_results
    from baselines.cli.policies import parse_policy_options
    from baselines.families.family import get_family
    from baselines.policies import catalog
    from baselines.storage import output_paths as outputs

    previous = [] if rerun is None else load_results(rerun)
    if previous:
        # Stored settings include derived values, which an override would leave outdated.
        if assignments or scenario or (tuned and not policies):
            raise ValueError(
                "--rerun uses the stored settings and parameters: "
                "leave out --set, --scenario and --tuned"
            )
        options = _restore_env_options(previous[0], env, tuple(wrappers or ()))
        options = dataclasses.replace(options, networks=tuple(networks or ()))
        level_count = get_family(options.env_id).count_levels(options.resolve_settings())
        if level_count > max(previous[0].fingerprint.level_count, 1):
            common.print_message(
                f"{rerun} drew its levels at random. This run plays each level once, so its "
                "episodes differ."
            )
    else:
        options = common.EnvOptions.from_arguments(
            env or common.DEFAULT_ENV, assignments, scenario, wrappers, networks
        )
    if episodes is None:
        episodes = len(previous[0].returns) if previous else 1000
    if seed is None:
        seed = previous[0].seed if previous else 0
    if previous and not policies:
        choices = _restore_policy_choices(previous, options.env_id)
    else:
        names = policies or catalog.list_default_planners(
            options.env_id, options.resolve_settings()
        )
        choices = parse_policy_options(names, options, tuned)
    # Validate all policies first. On large maps, their assignments are too large to keep.
    for choice in choices:
        for run in choice.split_seeds(options.env_id):
            run.make_assignment(options)

    results: list[Result] = []
    with outputs.reserve_output_path(
        out, Path("results", options.env_id), _list_output_files
    ) as out:
        try:
            for number, choice in enumerate(choices, 1):
                title = f"{number}/{len(choices)} {choice.label}"
                results.append(choice.evaluate(title, options, episodes, seed, workers, ray))
                save_results(_list_output_files(out)[0], results)
        finally:
            if results:
                _write_report(results, out)


def _list_output_files(directory: Path) -> list[Path]:
    """Return the paths of the JSON file, the CSV file, the progress plot and the seeds plot."""
    from baselines.benchmark.results import RESULTS_FILE

    json_path = directory / RESULTS_FILE
    return [
        json_path,
        json_path.with_suffix(".csv"),
        json_path.with_suffix(".png"),
        directory / "seeds.pdf",
    ]


def _restore_env_options(
    previous: Result, env: str | None, wrappers: tuple[str, ...]
) -> common.EnvOptions:
    """Return the env of a stored result. Only the user's `env` and `wrappers` are imported."""
    from search_envs.core.registration import ENVS
    from search_envs.core.registry import resolve_env_id
    from search_envs.core.resolver import parse_stored_settings

    if env is None and previous.env_id not in ENVS:
        raise ValueError(
            f"these results are of {previous.env_id}, a custom task: name it with --env MODULE:ID"
        )
    if wrappers != previous.wrappers:
        raise ValueError(
            f"these results were evaluated through {', '.join(previous.wrappers) or 'no wrapper'}: "
            "name the same with --wrapper"
        )
    env_id = previous.env_id if env is None else resolve_env_id(env)
    parse_stored_settings(env_id, previous.settings)  # rejects paths and scenarios
    return common.EnvOptions(env_id, previous.settings, wrappers)


def _restore_policy_choices(previous: list[Result], env_id: str) -> list[PolicyChoice]:
    """Return the built-in policies among stored results. Any other name could be code or a path."""
    from baselines.cli.policies import PolicyChoice
    from baselines.policies import catalog

    choices = []
    for result in previous:
        name = result.policy.partition("(")[0]
        if name == catalog.SHIPPED_AGENT_NAME or name in catalog.list_planners(env_id):
            choices.append(PolicyChoice(result.policy, name, stored_parameters=result.parameters))
        else:
            common.print_message(f"Skipping {result.policy}: name it with --policy to run it.")
    if not choices:
        raise ValueError("the results hold no built-in policy: name the policies with --policy")
    return choices


def _write_report(results: list[Result], directory: Path) -> None:
    from baselines.benchmark import report

    json_path, csv_path, progress_plot, seeds_plot = _list_output_files(directory)
    report.write_csv(csv_path, results)
    report.print_results(results)
    from baselines.benchmark import plots  # after the table, since Matplotlib loads slowly

    plots.plot_progress(results, progress_plot)
    common.print_message(f"Wrote {json_path}, and .csv and .png beside it.")
    if any(result.runs for result in results):
        plots.plot_seeds(results, seeds_plot)
        common.print_message(f"Wrote {seeds_plot}")
