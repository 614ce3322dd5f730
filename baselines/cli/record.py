"""`search-bench record`: writes policies' episodes as Minari data sets."""

from typing import Annotated

import typer

from baselines.cli import common


def record_datasets(
    env: common.Env = common.DEFAULT_ENV,
    policies: common.Policies = None,
    episodes: Annotated[int, typer.Option(help="The number of episodes per policy.")] = 1000,
    seed: Annotated[
        int, typer.Option(help="Seed 0 has the reported episodes, which nothing should train on.")
    ] = 2,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    wrappers: common.Wrappers = None,
    networks: common.Networks = None,
    tuned: common.Tuned = None,
    dataset: Annotated[
        str | None,
        typer.Option(metavar="ID", help="By default uncertain-search/ENV/POLICY-v0, or -v1…"),
    ] = None,
) -> None:
    """Write the episodes of each policy (by default bayes) as a local Minari data set.

    It goes to the directory that MINARI_DATASETS_PATH names, or else to ~/.minari/datasets.
    Nothing is uploaded or overwritten, and an interrupted recording leaves no data set. A recording
    is refused at once if its longest possible episode exceeds 1 GiB, or if that many such episodes
    exceed the free disk space.

    The observations have the env's default type, or the one in `--set observation=TYPE`, whichever
    type the policy acts on. So a planner that reads the full belief can teach a learner that sees
    the view. Wrappers serve the policy alone: the data set holds the bare env and the actions that
    reached it.

    An episode's metadata has its `seed` and its final metrics, and `infos` has the action masks.
    On a finite level set it also has `options`, which `reset` needs beside the seed to replay it.
    `recover_environment()` needs no map file. For a task of your own, import its module first.

    Minari supports only single agents, so a team is recovered as one Gymnasium env. A simultaneous
    team has a row of observations and actions per agent, the agents' mean reward, and each agent's
    `rewards` in `infos`. A turn-based team has the acting agent's observation and action, the
    team's reward, and `turn` in `infos`.
    """
    from baselines.benchmark import recording
    from baselines.cli.policies import parse_policy_options

    options = common.EnvOptions.from_arguments(env, assignments, scenario, wrappers, networks)
    choices = parse_policy_options(policies, options, tuned)
    if dataset is not None and len(choices) > 1:
        raise ValueError("--dataset names one data set, so it takes one --policy")
    assignments_by_label = {
        choice.label: [run.make_assignment(options) for run in choice.split_seeds(options.env_id)]
        for choice in choices
    }
    for label, runs in assignments_by_label.items():
        with common.show_progress(label, episodes * len(runs)) as advance:
            written = recording.record_dataset(
                runs, options.resolve_settings(), episodes, seed, label, dataset, advance
            )
        common.print_message(
            f"Wrote {written.id}: {written.total_episodes:,} episodes and "
            f"{written.total_steps:,} steps, in {written.storage.data_path.parent}"
        )
