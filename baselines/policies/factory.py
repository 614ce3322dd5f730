"""`baselines.make`: builds a policy for an env that the user has made and steps."""

import dataclasses
import os
import weakref
from collections.abc import Iterator
from typing import Any, override

import numpy as np

from baselines.agents.agent import Agent
from baselines.agents.custom_network import Networks
from baselines.families.family import make_problem
from baselines.planner import Planner
from baselines.policies import catalog
from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.adapters.wrapper_statistics import (
    freeze_wrapper_statistics,
    set_wrapper_statistics,
)
from search_envs.config.checks import raise_invalid_value
from search_envs.core.task import Task
from search_envs.core.variants import VariantBatch


def make(
    name: str | os.PathLike[str],
    env: Any,
    seed: int = 0,
    *,
    network: Networks = None,
    **parameters: Any,
) -> Planner:
    """Build a planner or load a trained agent, ready to `predict` on an env.

    If a run stored the statistics of its wrappers, they are loaded into the wrappers of `env`,
    which are then frozen.

    Args:
        name: A planner's name, with or without parameters ("robust(alpha=2)"), "ppo", a run
            directory, "module:Class" or a `Planner` class.
        env: Any env of this package: single, vector or team, wrapped or not.
        seed: Fixes the policy's random draws.
        network: As for `baselines.evaluate`.
        parameters: The planner's parameters. Omitted ones take the values that were tuned for the
            env's default settings.

    Returns:
        The policy.

    Raises:
        ValueError: If an argument is invalid, or the policy does not fit the env's settings,
            variants or wrappers.
    """
    tasks, base_env = _list_tasks(env), getattr(env, "unwrapped", env)
    outer_wrappers = list(_iterate_outer_wrappers(env))
    wrappers = [*getattr(base_env, "wrappers", ()), *reversed(outer_wrappers)]
    wrapper_names = tuple(format_wrapper_name(type(wrapper)) for wrapper in wrappers)
    problem = make_problem(tasks[0], wrapper_names, getattr(base_env, "driver", None))
    run = catalog.read_run_metadata(catalog.resolve_policy(name, problem.env_id))
    if run and run.wrappers and outer_wrappers and hasattr(env, "single_observation_space"):
        problem = dataclasses.replace(  # the run's wrappers may have changed the spaces
            problem,
            observation_space=env.single_observation_space,
            action_space=env.single_action_space,
        )
    planner = catalog.build_planner(name, problem, seed, parameters, network)
    _require_compatible_tasks(planner, tasks)
    if isinstance(planner, Agent) and planner.wrapper_statistics:
        set_wrapper_statistics(wrappers, planner.wrapper_statistics)
        freeze_wrapper_statistics(wrappers)
    if planner.sees_truth:
        planner.read_state = lambda: np.concatenate(
            [task.state(task.all_rows) for task in _list_tasks(env)]
        )
    if hasattr(base_env, "set_variants"):
        planner.validate_env = _VariantsValidator(base_env)
    return planner


def _require_compatible_tasks(planner: Planner, tasks: list[Any]) -> None:
    for task in tasks:
        for settings in getattr(task, "variants", ()) or [task.settings]:
            planner.require_compatible_settings(settings.without_secrets())


class _VariantsValidator:
    """Validates an env's variants again after `set_variants`. A copy is detached from the env."""

    def __init__(self, env: Any = None) -> None:
        self._env = None if env is None else weakref.ref(env)
        self._variants = None if env is None else getattr(env.task, "variants", ())

    def __call__(self, planner: Planner) -> None:
        env = None if self._env is None else self._env()
        if env is not None and getattr(env.task, "variants", ()) is not self._variants:
            _require_compatible_tasks(planner, [env.task])
            self._variants = getattr(env.task, "variants", ())

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return _VariantsValidator, ()


def _list_tasks(env: Any) -> list[Any]:
    """Return the `Task` or `VariantBatch` of `env`, or that of each of its sub-envs."""
    base_env = getattr(env, "unwrapped", env)
    if isinstance(getattr(base_env, "task", None), Task | VariantBatch):
        return [base_env.task]
    if hasattr(base_env, "envs"):  # DummyVecEnv, SyncVectorEnv
        return [task for sub_env in base_env.envs for task in _list_tasks(sub_env)]
    if not hasattr(base_env, "get_attr"):
        raise_invalid_value("env", "an environment of this suite, such as gym.make returns", env)
    return list(base_env.get_attr("task"))  # copies, from envs in other processes


def _iterate_outer_wrappers(env: Any) -> Iterator[Any]:
    """Yield the Gymnasium, PettingZoo and SB3 wrappers around an env, outermost first."""
    while (inner_env := vars(env).get("env", vars(env).get("venv"))) is not None:
        yield env
        env = inner_env
