"""Infers the observation type that a policy takes, and checks that an env's spaces fit it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.planner import Planner
from baselines.policies import catalog
from baselines.policies.sb3_models import Sb3Model
from search_envs.adapters.wrappers import Driver

type SampleFactory = Callable[[str], Driver]
"""Returns one world with the given observation type, inside any wrappers."""

_OBSERVATION_TYPES = ("view", "full", "map", "raw")


def infer_observation_type(
    name: str, policy: Any, get_sample: SampleFactory, requested_type: str
) -> str | None:
    """Determine the value of the `observation` setting that a policy requires.

    Args:
        name: The policy's name, for error messages.
        policy: A policy as `catalog.resolve_policy` returns it.
        get_sample: Builds the env with an observation type.
        requested_type: The user's setting. It applies to a policy that declares no space.

    Returns:
        The observation type, or None if the policy accepts any.

    Raises:
        ValueError: If the policy's spaces fit no observation type, or several.
    """
    if catalog.is_trained_agent(policy):
        run = catalog.read_run_metadata(policy)
        return run.observation if run else "view"
    if catalog.is_planner_class(policy):
        observation_type: str | None = policy.observation
        return observation_type
    declaration = policy.problem if isinstance(policy, Planner) else policy
    space = getattr(declaration, "observation_space", None)
    if not isinstance(space, spaces.Space):
        return requested_type
    if isinstance(policy, Planner):
        observation_type = str(policy.problem.settings.observation)
    else:
        observation_type = _match_observation_type(name, space, get_sample, requested_type)
    _require_matching_spaces(name, declaration, get_sample(observation_type))
    return observation_type


def require_unchanged_spaces(name: str, driver: Driver) -> None:
    """Raise `ValueError` if the wrappers of `driver` change what the planner `name` relies on.

    They may add entries to a dict observation.
    """
    task = driver.task
    expected, actual = _get_shapes(task.observation_space), _get_shapes(driver.observation_space)
    if isinstance(expected, dict) and isinstance(actual, dict):
        actual = {key: actual.get(key) for key in expected}
    if expected != actual or task.action_space != driver.action_space:
        raise ValueError(f"{name} cannot play through wrappers that change the env's spaces")


def _match_observation_type(
    name: str, space: spaces.Space[Any], get_sample: SampleFactory, requested_type: str
) -> str:
    """Match by equality, then by bounds and shape. Two types can share a shape, never bounds."""
    candidates: dict[str, spaces.Space[Any]] = {}
    for observation_type, env_space in _iterate_env_spaces(get_sample, requested_type):
        if env_space == space:
            return observation_type
        candidates[observation_type] = env_space
    same_bounds = [key for key in candidates if _get_bounds(candidates[key]) == _get_bounds(space)]
    matches = [
        key
        for key in same_bounds or candidates
        if _get_shapes(candidates[key]) == _get_shapes(space)
    ]
    if len(matches) > 1 and requested_type not in matches:
        raise ValueError(f"{name} fits {' and '.join(matches)}: say which with observation=")
    return (matches or same_bounds or [requested_type])[0]


def _iterate_env_spaces(
    get_sample: SampleFactory, requested_type: str
) -> Iterator[tuple[str, spaces.Space[Any]]]:
    """Yield each available observation type with its space, `requested_type` first."""
    yield requested_type, get_sample(requested_type).observation_space
    for observation_type in _OBSERVATION_TYPES:
        try:
            space = get_sample(observation_type).observation_space
        except Exception:  # the env lacks this type, or a user's wrapper does not accept it
            continue
        yield observation_type, space


def _require_matching_spaces(name: str, declaration: Any, driver: Driver) -> None:
    expected, actual = declaration.observation_space, driver.observation_space
    if _get_shapes(expected) != _get_shapes(actual):
        raise ValueError(
            f"{name} was made for observations of shape {_get_shapes(expected)}, "
            f"not {_get_shapes(actual)}"
        )
    if isinstance(declaration, Sb3Model) and _get_bounds(expected) != _get_bounds(actual):
        raise ValueError(
            f"{name} was trained on {expected}, not on {actual}: name the wrapper that made the "
            "difference in wrappers="
        )
    if getattr(declaration, "action_space", driver.action_space) != driver.action_space:
        raise ValueError(
            f"{name} was made for {declaration.action_space}, not {driver.action_space}"
        )


def _get_shapes(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: subspace.shape for name, subspace in space.items()}
    return space.shape


def _get_bounds(space: spaces.Space[Any]) -> Any:
    """Return the lowest and highest value of a `Box`, or the class of any other space."""
    if isinstance(space, spaces.Box):
        return float(np.min(space.low)), float(np.max(space.high))
    return type(space)
