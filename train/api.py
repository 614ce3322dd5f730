"""`train.train_agent`. It imports torch late, so that most errors are reported quickly."""

import importlib.util
import os
import reprlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines.agents.run_directory import Curriculum, Stage
from baselines.benchmark.evaluation import validate_episode_count
from baselines.benchmark.parallel import validate_worker_count
from baselines.cli.common import DEFAULT_ENV, print_message
from search_envs.config.checks import allow_none, is_sequence, raise_invalid_value, whole
from train import fine_tuning, run_directories, run_setup
from train.curriculum import read_curriculum
from train.hyperparameters import ALGORITHMS
from train.user_code import UserCode
from train.workers import handle_sigterm_as_interrupt

type PathName = str | os.PathLike[str]

_validate_steps = allow_none(whole(1, 10**12))
_DEFAULT_EVAL_EPISODES = 500
_REQUIRED_MODULES = ("torch", "stable_baselines3", "sb3_contrib", "tensorboard")
_STORED_OPTIONS = {
    "output_directory": "--out",
    "algorithm": "--algo",
    "hyperparameters": "--hyper",
    "config": "--config",
    "seed": "--seed",
    "seeds": "--seeds",
    "variants": "--variant",
    "curriculum": "--curriculum",
    "init_from": "--init-from",
    "eval_interval": "--eval-interval",
    "eval_episodes": "--eval-episodes",
    "settings": "--set and --scenario",
}
"""The parameters that a resumed run takes from its directory, with their flags."""
_PARAMETERS_BY_FLAG = {
    "env": "env_id",
    "out": "output_directory",
    "algo": "algorithm",
    "hyper": "hyperparameters",
    "variant": "variants",
    "wrapper": "wrappers",
    "callback": "callbacks",
}


def train_agent(
    env_id: str | None = None,
    *,
    output_directory: PathName | None = None,
    steps: int | None = None,
    algorithm: str | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    config: PathName | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    variants: Sequence[Mapping[str, Any]] | None = None,
    curriculum: PathName | None = None,
    wrappers: Sequence[Any] = (),
    network: str | type | None = None,
    init_from: PathName | None = None,
    resume: PathName | None = None,
    eval_interval: int | None = None,
    eval_episodes: int | None = None,
    callbacks: Sequence[Any] = (),
    device: str = "cpu",
    threads: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    command: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **setting_overrides: Any,
) -> Path:
    """Train an agent, as `search-train` does.

    The caller's torch threads, denormal mode, signal handlers and global random generators are
    restored afterwards. Calls from several threads train one after another.

    On one kind of processor, the seed and the thread count fix the weights, whichever worker trains
    them. Two seeds share no episode, and none meets an episode of the benchmark.

    Args:
        env_id: An id, or "module:id". By default that of the run in `resume` or `init_from`, or
            else "UncertainSearch-v0".
        output_directory: A new or empty directory; by default a new one under `runs/`.
        steps: The decisions to learn from; by default the preset's. With `resume`, a new total.
            Each agent of a team counts, and the number is rounded up to whole rollouts.
        algorithm: "PPO" (the default), "MAPPO", "RecurrentPPO", "A2C" or "DQN".
        hyperparameters: Values by name, which override `config`.
        config: A TOML file of hyperparameters.
        seed: The first training seed; by default 0.
        seeds: The number of seeds. Each of several trains in `seed-N` under `output_directory`.
        variants: Dicts of settings, each for a fraction of the worlds.
        curriculum: A TOML file of variants by steps.
        wrappers: Gymnasium vector wrappers or their "module:Class" names, innermost first.
        network: An SB3 `BaseFeaturesExtractor` subclass, or its "module:Class" name.
        init_from: The agent to fine-tune: "ppo", "ppo(index=1)" or a run directory.
        resume: A directory whose runs continue with their stored options.
        eval_interval: The steps between evaluations. The best agent is kept in `best/`.
        eval_episodes: The episodes of each evaluation; by default 500.
        callbacks: SB3 callbacks, callables that return one, or their "module:Class" names. With
            several seeds, each gets its own copy.
        device: A torch device. "cuda" is untested.
        threads: torch threads per seed. By default all cores for one local seed, else 1.
        workers: The number of processes for several seeds. By default one per core.
        ray: The address of a Ray cluster to train on instead. Its nodes need this package, and
            must see `output_directory` at the same path.
        progress: Whether to print messages, and show a progress bar in a terminal or a notebook.
        command: The command line to record in the run; by default this call.
        settings: The env's settings, including `scenario`.
        setting_overrides: More settings, as keywords.

    Returns:
        The directory, which `baselines.evaluate` takes as a policy. If a callback stopped
        training, the run in it is unfinished and can resume.

    Raises:
        ValueError: If an argument is invalid, the directory is in use, or training diverges.
        OSError: If a file cannot be read or written.
    """
    arguments = dict(locals())
    arguments["settings"] = settings = {**(settings or {}), **setting_overrides}
    _validate_arguments(arguments)
    user_code = UserCode(env_id, tuple(wrappers), network, tuple(callbacks))
    user_code.import_wrappers()  # registers a custom env, which reading a run requires
    if resume is None:
        source = None if init_from is None else fine_tuning.find_source(init_from, env_id, settings)
        default_id = source.run.env_id if source else DEFAULT_ENV
        user_code = UserCode(env_id or default_id, user_code.wrappers, network, user_code.callbacks)
        options: dict[str, Any] = {
            "settings": settings,
            "curriculum": _make_curriculum(variants, curriculum),
            "hyperparameter_overrides": {**(hyperparameters or {})}
            | ({} if steps is None else {"steps": _validate_steps("steps", steps)}),
            "config_file": None if config is None else Path(config),
            "command": command or _format_call(arguments),
        }
        run = (
            fine_tuning.make_run_metadata(source, user_code, algorithm, **options)
            if source
            else run_setup.make_run_metadata(user_code, algorithm or "PPO", **options)
        )
        if eval_interval:
            episodes = int(eval_episodes or _DEFAULT_EVAL_EPISODES)
            changes = {"eval_interval": int(eval_interval), "eval_episodes": episodes}
            run = run.model_copy(update=changes)
        lock = run_directories.create_run_directories(
            run,
            None if output_directory is None else Path(output_directory),
            range(seed or 0, (seed or 0) + (seeds or 1)),
            source.directory if source else None,
        )
    else:
        lock = run_directories.open_run_directories(Path(resume))

    from train import models, runs
    from train.callbacks import validate_callbacks

    models.resolve_device(device)
    validate_callbacks(user_code.callbacks)
    with handle_sigterm_as_interrupt(), lock as (root, directories):
        if resume is not None:
            run_directories.prepare_resume(directories, user_code, _validate_steps("steps", steps))
        resources = runs.Resources(device, threads, workers, ray)
        try:
            is_finished = runs.train_runs(root, directories, user_code, resources, progress)
        except KeyboardInterrupt:
            if progress:
                print_message(_format_resume_hint(root, user_code, bool(command)))
            raise
        if progress and not is_finished:
            print_message(_format_resume_hint(root, user_code, bool(command)))
    return root


def _validate_arguments(arguments: Mapping[str, Any]) -> None:
    """Check those of `train_agent`'s `arguments`, by name, that need no env."""
    if not all(map(importlib.util.find_spec, _REQUIRED_MODULES)):
        raise ValueError(
            'training needs the "train" extra: in the checkout, run pip install ".[train]"'
        )
    for name in arguments["setting_overrides"]:
        if name in _PARAMETERS_BY_FLAG:
            raise ValueError(
                f"train_agent has no parameter {name!r}: use {_PARAMETERS_BY_FLAG[name]}="
            )
        if any(name in schema.model_fields for schema in ALGORITHMS.values()):
            raise ValueError(f"{name} is not a setting: use hyperparameters={{{name!r}: ...}}")
    validators = {
        "seed": whole(0, 2**63 - 1),
        "seeds": whole(1, 1000),
        "threads": whole(1, 1024),
        "workers": validate_worker_count,
        "eval_interval": _validate_steps,
        "eval_episodes": validate_episode_count,
    }
    for name, validator in validators.items():
        allow_none(validator)(name, arguments[name])
    for name in ("wrappers", "callbacks", "variants"):
        if not (is_sequence(arguments[name]) or (name == "variants" and arguments[name] is None)):
            raise_invalid_value(name, "a list", arguments[name])
    for name in ("output_directory", "config", "curriculum", "init_from", "resume"):
        if not isinstance(arguments[name], str | os.PathLike | None):
            raise_invalid_value(name, "a path", arguments[name])
    if arguments["resume"] is not None:
        for name, flag in _STORED_OPTIONS.items():
            if _is_specified(arguments[name]):
                raise ValueError(
                    f"a run resumes with its stored options: leave out {flag} ({name}=)"
                )
    if arguments["eval_episodes"] and not arguments["eval_interval"]:
        raise ValueError("eval_episodes does nothing without eval_interval")


def _is_specified(value: Any) -> bool:
    return bool(value) if isinstance(value, Mapping | list | tuple) else value is not None


def _make_curriculum(
    variants: Sequence[Mapping[str, Any]] | None, curriculum_file: PathName | None
) -> Curriculum:
    if variants and curriculum_file:
        raise ValueError("variants and curriculum are mutually exclusive")
    if curriculum_file:
        return read_curriculum(Path(curriculum_file))
    if not all(isinstance(variant, Mapping) for variant in variants or ()):
        raise_invalid_value("variants", "a list of dicts of settings", variants)
    return (Stage(variants=tuple(map(dict, variants))),) if variants else ()


def _format_call(arguments: Mapping[str, Any]) -> str:
    """Return the call of `train_agent` with `arguments`, in which long values are abbreviated."""
    formatter = reprlib.Repr(maxstring=200, maxother=200, maxdict=50)
    keywords = [
        f"{name}={formatter.repr(value)}"
        for name, value in arguments.items()
        if _is_specified(value) and name not in ("setting_overrides", "progress")
    ]
    return f"train.train_agent({', '.join(keywords)})"


def _format_resume_hint(root: Path, user_code: UserCode, is_command: bool) -> str:
    options = user_code.command_options
    if is_command:
        return f"To continue: search-train --resume {shlex.join([str(root), *options])}"
    reminder = ", and your own code as before" if options else ""
    return f"To continue: train.train_agent(resume={str(root)!r}){reminder}"
