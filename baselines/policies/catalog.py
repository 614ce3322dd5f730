"""Resolves policy names: the planners, their tuned parameters and the trained agents."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from baselines import agents
from baselines.agents.custom_network import Networks
from baselines.agents.run_directory import METADATA_FILE, RunMetadata
from baselines.families.family import get_family, resolve_reference_id
from baselines.planner import Planner, Problem
from baselines.policies.spec import parse_policy
from baselines.storage.tuned_file import TunedFile
from search_envs.config.checks import format_unknown_name, raise_invalid_value, require_known_names
from search_envs.core.resolver import resolve_settings
from search_envs.utils.imports import import_by_name

TUNED_DIRECTORY = Path(__file__).parent.parent / "tuned"
SHIPPED_AGENT_NAME = "ppo"


def list_planners(env_id: str, settings: Any = None) -> dict[str, type[Planner]]:
    """Return the planner classes of `env_id` by name; given `settings`, those that support them."""
    return {
        name: planner_class
        for name, planner_class in get_family(env_id).planners.items()
        if settings is None or planner_class.supports_settings(settings)
    }


def list_default_planners(env_id: str, settings: Any) -> list[str]:
    """Return the names that a benchmark of `env_id` under `settings` runs if it is given none."""
    supported = list_planners(env_id, settings)
    return [name for name in get_family(env_id).default_planners if name in supported]


def list_policy_names(env_id: str, settings: Any) -> list[str]:
    """Return every built-in name that can be evaluated on `env_id` under `settings`."""
    agent_names = [SHIPPED_AGENT_NAME] if agents.list_shipped_runs(env_id) else []
    return [*list_planners(env_id, settings), *agent_names]


def load_tuned_parameters(env_id: str, settings: Any = None) -> dict[str, dict[str, Any]]:
    """Return the shipped parameters for `env_id` and its `settings`, by planner name."""
    reference_id = resolve_reference_id(env_id, settings or resolve_settings(env_id))
    path = TUNED_DIRECTORY / f"{reference_id}.json"
    return TunedFile.read(path).parameters if path.exists() else {}


def resolve_policy(policy: Any, env_id: str) -> Any:
    """Return what a policy string denotes. Never call this with a string from a data file.

    Args:
        policy: A built-in name, a directory or "module:attribute", with or without parameters in
            parentheses. Anything but a string is returned unchanged.
        env_id: The registered id whose planners are meant.

    Returns:
        A planner class, `SHIPPED_AGENT_NAME`, a directory's `Path` or the imported object.

    Raises:
        ValueError: If the name is unknown, cannot be imported, or is both built in and a run
            directory.
    """
    if not isinstance(policy, str):
        return policy
    name, planners = parse_policy(policy)[0], list_planners(env_id)
    if name == SHIPPED_AGENT_NAME or name in planners:
        if Path(name, METADATA_FILE).is_file() or any(Path(name).glob(f"seed-*/{METADATA_FILE}")):
            raise ValueError(
                f"{name!r} names both a built-in policy and a run directory here: write "
                f"'./{name}' for the directory, or rename it to get the built-in policy"
            )
        return planners.get(name, SHIPPED_AGENT_NAME)
    if name and Path(name).is_dir():
        return Path(name)
    if ":" in name:
        return import_user_object(name, "policy")
    raise ValueError(
        format_unknown_name(name, [*planners, SHIPPED_AGENT_NAME], "policy", env_id)
        + " A run directory or module:attribute is accepted too."
    )


def list_seed_directories(policy: Any) -> list[Path]:
    """List the runs in a directory that `search-train --seeds` wrote.

    Args:
        policy: A policy as `resolve_policy` returns it.

    Returns:
        One run directory per training seed, in numeric order; [] for any other policy. Of the
        runs that record the same seed, such as "seed-0" and "seed-0 copy", only the first counts.

    Raises:
        ValueError: If a subdirectory named "seed-*" is not a valid run.
    """
    if not isinstance(policy, os.PathLike) or Path(policy, METADATA_FILE).exists():
        return []
    directories: dict[int, Path] = {}
    for path in sorted(Path(policy).glob("seed-*/"), key=lambda path: (len(path.name), path.name)):
        directories.setdefault(RunMetadata.read(path).seed, path)
    return list(directories.values())


def build_planner(
    policy: Any,
    problem: Problem,
    seed: int,
    parameters: Mapping[str, Any],
    network: Networks = None,
) -> Planner:
    """Instantiate a planner or load a trained agent.

    Args:
        policy: A policy string, a run directory or a `Planner` class.
        problem: The env to plan for.
        seed: Fixes the planner's random draws.
        parameters: They override a name's tuned parameters. Those in a policy string override both.
        network: The user's features extractor classes, for a run directory that needs one.

    Returns:
        The planner.

    Raises:
        ValueError: If `policy` is of another type or does not fit `problem`, or a parameter is
            invalid.
    """
    resolved = resolve_policy(policy, problem.env_id)
    if isinstance(policy, str):
        name, overrides = parse_policy(policy)
        tuned = load_tuned_parameters(problem.env_id, problem.settings).get(name, {})
        tuned = drop_inactive_parameters(resolved, problem.settings, tuned)
        parameters = {**tuned, **parameters, **overrides}
    if is_planner_class(resolved):
        if not resolved.supports_settings(problem.settings):
            raise ValueError(f"{policy} does not suit these settings of {problem.env_id}")
        planner: Planner = resolved(problem, seed, **parameters)
        return planner
    if not is_trained_agent(resolved):
        raise_invalid_value("policy", "a name, a run directory or a Planner class", policy)
    if resolved == SHIPPED_AGENT_NAME:
        require_known_names(parameters, ["index"], "parameter", SHIPPED_AGENT_NAME)
        return agents.load_shipped_agent(problem, seed=seed, **parameters)
    require_known_names(parameters, [], "parameter", "A run directory")
    return agents.load_agent(Path(resolved), problem, seed, network)


def drop_inactive_parameters(
    policy: Any, settings: Any, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Filter stored parameters, which may have been tuned under other settings.

    Args:
        policy: A policy as `resolve_policy` returns it.
        settings: The env's settings.
        parameters: Values by name.

    Returns:
        The items of `parameters` that have an effect under `settings`.
    """
    inactive = policy.get_inactive_parameters(settings) if is_planner_class(policy) else {}
    return {key: value for key, value in parameters.items() if key not in inactive}


def is_planner_class(policy: Any) -> bool:
    """Return whether the resolved `policy` is a subclass of `Planner`."""
    return isinstance(policy, type) and issubclass(policy, Planner)


def is_trained_agent(policy: Any) -> bool:
    """Return whether the resolved `policy` is the shipped agent or a run directory."""
    return isinstance(policy, str | os.PathLike)


def read_run_metadata(policy: Any) -> RunMetadata | None:
    """Return the metadata of the resolved `policy` if it is a run directory; otherwise None."""
    return RunMetadata.read(Path(policy)) if isinstance(policy, os.PathLike) else None


def import_user_object(name: str, role: str = "wrapper") -> Any:
    """Import an object that the user named. Never call this with a name from a data file.

    Args:
        name: "module:attribute". The module may be in the working directory.
        role: What the object is, for error messages.

    Returns:
        The object.

    Raises:
        ValueError: If `name` has another form, or the import fails.
    """
    if ":" not in name:
        raise_invalid_value(f"a {role}'s name", "module:attribute", name)
    try:
        imported = import_by_name(name)
    except ValueError as error:
        raise ValueError(f"cannot load the {role} {name!r}: {error.__cause__ or error}") from error
    module = sys.modules[name.partition(":")[0]]
    if Path(getattr(module, "__file__", None) or "").parent == Path.cwd():
        cloudpickle.register_pickle_by_value(module)  # other machines do not have the file
    return imported
