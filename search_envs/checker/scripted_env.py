"""Running any id through its own API with deterministic actions, and comparing the results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from search_envs.core.registry import get_registration
from search_envs.core.task import Task
from search_envs.core.variants import Simulation
from search_envs.utils.arrays import Array

MAX_CHECKED_STEPS = 1000
"""Longer episodes are checked only up to this step."""


class CheckFailure(Exception):
    """A violated rule. The message tells the task's author how to fix it."""


@dataclass(frozen=True)
class EnvFactory:
    """The id under test and its settings.

    Attributes:
        env_id: A registered id.
        settings: Values of its settings, by name.
    """

    env_id: str
    settings: Mapping[str, Any]

    def make_env(self, **options: Any) -> ScriptedEnv:
        """Return a new env, with `options` such as `render_mode` added to the settings."""
        return ScriptedEnv(self.env_id, **self.settings, **options)


class ScriptedEnv:
    """A single env of any API, stepped with actions that depend only on the step number.

    A result is what the API's `reset` or `step` returns or, for an AEC env, its `last()`.

    Args:
        env_id: A registered id.
        settings: Values of its settings, by name.

    Attributes:
        api: The id's API.
        env: The unwrapped Gymnasium or PettingZoo env.
        step_count: The number of steps in the current episode.
        has_ended: Whether the current episode has ended.
    """

    def __init__(self, env_id: str, **settings: Any) -> None:
        self.api = get_registration(env_id).api
        self.env: Any
        if self.api == "gymnasium":
            self.env = gymnasium.make(env_id, **settings).unwrapped
        else:
            self.env = pettingzoo.make(self.api, env_id, **settings)
        self.step_count, self.has_ended = 0, False

    @property
    def task(self) -> Task:
        """The env's task."""
        task: Task = self.env.task
        return task

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode from `seed`, and return the result."""
        self.step_count, self.has_ended = 0, False
        result = self.env.reset(seed=seed)
        return self.env.last() if self.api == "aec" else result

    def step(self) -> Any:
        """Take the next scripted action, and return the result."""
        self.step_count += 1
        action = make_scripted_actions(self.task, self.step_count)[0]
        if self.api == "parallel":
            result = self.env.step(dict(zip(self.env.possible_agents, action, strict=True)))
            self.has_ended = not self.env.agents
            return result
        result = self.env.step(action)
        result = self.env.last() if self.api == "aec" else result
        self.has_ended = result[2]
        return result

    def continue_episode(self, last_step: int = MAX_CHECKED_STEPS) -> list[Any]:
        """Step until the episode ends or reaches `last_step`, and return the results."""
        results = []
        while not self.has_ended and self.step_count < min(last_step, self.task.max_steps):
            results.append(self.step())
        return results

    def run_episode(self, seed: int | None = None) -> list[Any]:
        """Run an episode from `seed`, and return the results of its reset and of each step."""
        return [self.reset(seed), *self.continue_episode()]

    def run_partial_episode(self, seed: int) -> None:
        """Run up to five steps of the episode of `seed`, and stop before its last step."""
        length = len(self.run_episode(seed)) - 1
        self.reset(seed)
        self.continue_episode(min(length // 2, 5))

    def list_observations(self, result: Any) -> list[Any]:
        """Return the observation of each agent in `result`."""
        return list(result[0].values()) if self.api == "parallel" else [result[0]]


def make_scripted_actions(task: Simulation, step: int) -> Array:
    """Return valid actions with the shape of `task.actions`, drawn with the seed `step`."""
    limits = task.action_limits.astype(np.int64)
    return np.random.default_rng(step).integers(limits, size=task.actions.shape)


def is_equal(first: Any, second: Any) -> bool:
    """Return whether `first` and `second`, nested dicts, sequences and arrays, are equal."""
    if isinstance(first, dict):
        has_same_keys = isinstance(second, dict) and first.keys() == second.keys()
        return has_same_keys and all(is_equal(first[name], second[name]) for name in first)
    if isinstance(first, list | tuple) or (isinstance(first, np.ndarray) and first.dtype == object):
        return len(first) == len(second) and all(map(is_equal, first, second, strict=True))
    return first is second or np.array_equal(first, second, equal_nan=True)


def require(condition: Any, message: str) -> None:
    """Raise `CheckFailure(message)` unless `condition` is true."""
    if not condition:
        raise CheckFailure(message)
