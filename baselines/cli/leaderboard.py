"""`search-bench leaderboard`: evaluates the leaderboard's entries, and writes its page."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baselines.benchmark.tables import print_table
from baselines.cli import common

if TYPE_CHECKING:
    from baselines.benchmark.leaderboard.plan import EntryKey
    from baselines.benchmark.results import Result

_DEFAULT_PAGE = Path("docs/leaderboard.md")
_README_FILE = Path("README.md")


def build_leaderboard(
    envs: common.Envs = None,
    policies: Annotated[
        list[str] | None,
        typer.Option("--policy", metavar="NAME", help="Only this policy. Repeatable."),
    ] = None,
    added: Annotated[
        list[str] | None,
        typer.Option(
            "--add",
            metavar="POLICY",
            help="Enter your own run directory or module:attribute on the envs that it fits, "
            "and keep the existing entries. Repeatable.",
        ),
    ] = None,
    wrappers: common.Wrappers = None,
    networks: common.Networks = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Measure only what is missing or was interrupted.")
    ] = False,
    episodes: Annotated[
        int, typer.Option(help="The number of episodes. A slow planner plays a fifth as many.")
    ] = 1000,
    out: Annotated[
        Path, typer.Option(help="The page. Its figures and curves go beside it, as .json and .png.")
    ] = _DEFAULT_PAGE,
    runs: Annotated[
        Path, typer.Option(metavar="DIR", help="Holds ID/NAME, the seeds of each from-scratch row.")
    ] = Path("runs/leaderboard"),
    workers: common.Workers = None,
    ray: common.Ray = None,
) -> None:
    """Measure every policy on every env, and write the leaderboard page.

    The page gives the command that trains each from-scratch row. A row whose runs are not in
    --runs keeps its stored figures. Every figure is saved as soon as it is measured.
    """
    from baselines.benchmark.evaluation import validate_episode_count
    from baselines.benchmark.leaderboard import curves, page, plan, rankings, shared_runs
    from baselines.benchmark.leaderboard.board import Leaderboard
    from baselines.cli.policies import PolicyChoice
    from baselines.policies.catalog import SHIPPED_AGENT_NAME
    from baselines.storage.output_paths import lock_path
    from search_envs.config.checks import require_known_names
    from search_envs.core.registration import ENVS
    from search_envs.core.registry import resolve_env_id
    from search_envs.utils.files import write_atomically

    validate_episode_count("episodes", episodes)
    wrapper_names, network_names = tuple(wrappers or ()), tuple(networks or ())
    if (wrapper_names or network_names) and not added:
        raise ValueError(
            f"{'--wrapper' if wrapper_names else '--network'} is for the policies that you --add"
        )
    if out.suffix != ".md":
        raise ValueError(f"--out must name a .md file, not {out}")
    if out.exists() and not out.read_bytes().startswith(page.GENERATED_MARKER.encode()):
        raise ValueError(f"{out} is not a leaderboard page: choose another --out, or remove it")
    envs = list(dict.fromkeys(map(resolve_env_id, envs or list(ENVS))))
    keys = [key for env_id in envs for key in plan.list_reference_keys(env_id)]
    learners = {key: row for env_id in envs for key, row in plan.map_learner_keys(env_id).items()}
    run_directories = {key: learner.get_directory(runs) for key, learner in learners.items()}
    keys += run_directories
    if policies:
        names = dict.fromkeys(key.policy for key in keys)
        require_known_names(policies, names, "policy", "The leaderboard")
        keys = [key for key in keys if key.policy in policies]
    if untrained := [
        key for key in keys if key in run_directories and not run_directories[key].is_dir()
    ]:
        if policies and untrained == keys:
            raise ValueError(
                f"there are no runs in {run_directories[untrained[0]]}: train them first, with "
                f"{learners[untrained[0]].format_command(runs)}"
            )
        row_count = len({learners[key] for key in untrained})
        common.print_message(f"Not in {runs}, so left unchanged: {row_count} from-scratch rows")
        keys = [key for key in keys if key not in untrained]
    user_keys = [
        dataclasses.replace(key, variant=variant)
        for text in added or []
        for key in _find_supported_envs(text, envs, wrapper_names, network_names)
        for variant in ["", *plan.list_shifted_variants(key.env_id)]
    ]
    with lock_path(out):
        board = Leaderboard(out.with_suffix(".json"))
        if not resume:
            board.mark_stale(user_keys or keys)
        pending = [key for key in dict.fromkeys(user_keys + keys) if not board.is_current(key)]
        shipped_results: dict[EntryKey, Result] = {}
        for number, key in enumerate(pending, 1):
            text = key.policy if key in user_keys else run_directories.get(key, key.policy)
            choice, count = PolicyChoice.from_text(str(text)), key.count_episodes(episodes)
            if key.index:
                choice.parameters["index"] = key.index
            title = f"{number}/{len(pending)} {key}"
            key_wrappers = wrapper_names if key in user_keys else ()
            options = common.EnvOptions(
                key.env_id, key.get_overrides(), key_wrappers, network_names
            )
            result = None
            if key in run_directories and key not in user_keys:
                result = shared_runs.reuse_shipped_results(key, Path(text), shipped_results)
            result = result or choice.evaluate(title, options, count, plan.SEED, workers, ray)
            if key.policy == SHIPPED_AGENT_NAME and key not in user_keys:
                shipped_results[key] = result
            board.record_result(key, result)
            common.print_message(f"{title}: {result.estimate()}")
        image = out.with_suffix(".png")
        if curves.find_learners_with_curves(board.entries):
            curves.plot_curves(board.entries, image)
        write_atomically(out, page.render_page(board.entries, image.name).encode())
    if out == _DEFAULT_PAGE and _README_FILE.exists():
        readme = _README_FILE.read_bytes().decode(errors="surrogateescape")
        if (updated_readme := page.update_readme(readme, board.entries)) != readme:
            write_atomically(_README_FILE, updated_readme.encode(errors="surrogateescape"))
            common.print_message(f"Updated the table in {_README_FILE}")
    for env_id in dict.fromkeys(key.env_id for key in user_keys):
        print_table(env_id, *rankings.build_ranking(env_id, board.entries))
    common.print_message(f"Wrote {out}")


def _find_supported_envs(
    text: str, envs: list[str], wrappers: tuple[str, ...], networks: tuple[str, ...]
) -> list[EntryKey]:
    """Return a key for each of `envs` on which the policy `text` completes a trial episode."""
    from baselines.benchmark.evaluation import evaluate_assignment
    from baselines.benchmark.leaderboard.plan import EntryKey
    from baselines.cli.policies import PolicyChoice

    choice, keys, errors = PolicyChoice.from_text(text), [], {}
    for env_id in envs:
        try:
            options = common.EnvOptions(env_id, {}, wrappers, networks)
            assignment = choice.split_seeds(env_id)[0].make_assignment(options)
            evaluate_assignment(assignment, 1, seed=1, workers=1)
        except Exception as error:  # user code may raise anything on an env it does not support
            errors[env_id] = error
        else:
            keys.append(EntryKey(env_id, text))
    if not keys:
        raise errors[envs[0]]
    for env_id, failure in errors.items():
        common.print_message(f"{text} does not fit {env_id}: {failure}")
    return keys
