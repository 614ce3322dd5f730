"""The base of a task that is written in plain NumPy."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, override

import numpy as np

from search_envs.config.settings import Settings
from search_envs.core.task import Task
from search_envs.utils.arrays import Array, Indices, Observation, map_batches
from search_envs.world.random import derive_keys, uniforms


class NumpyTask[S: Settings = Any](Task[S]):
    """A task that implements `begin`, `advance`, `observe` and `max_steps`.

    Keep the state in array attributes of shape (worlds, ...), and draw random numbers from
    `uniform`, `integers` and `normal`. Seeds, copies, snapshots and variants then work. The
    arguments are those of `Task`.

    Attributes:
        steps: The number of steps in each world's episode, including the one in progress, int64
            (worlds,).
    """

    def __init__(self, env_id: str, settings: S, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        self.steps = np.zeros(self.num_worlds, np.int64)
        self._draws = np.zeros(self.num_worlds, [("key", np.uint64), ("count", np.uint64)])

    @abstractmethod
    def begin(self, rows: Indices) -> None:
        """Initialise new episodes in the worlds `rows`. Reset options arrive as keywords."""

    @abstractmethod
    def advance(self, rows: Indices, actions: Array) -> tuple[Any, Any]:
        """Take one step in some worlds.

        Args:
            rows: The indices of the running worlds, shape (n,).
            actions: Their actions, int64 (n, [agents], [parts]).

        Returns:
            The rewards, (n, [agents]), and whether each episode ends before `max_steps`, (n,).
            Either may be a scalar.
        """

    @override
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        streams = self.streams[rows]
        self.rekey(rows, derive_keys(derive_keys(streams["seed"], 0), streams["episode"]))
        self.streams["episode"][rows] += 1
        self.steps[rows], self.done[rows] = 0, False
        self.begin(rows, **(options or {}))
        return map_batches(np.array, self.observe(rows))

    @override
    def step(self) -> Observation:
        rows = np.flatnonzero(~self.done)
        self.rewards[...] = 0
        if len(rows):
            self.steps[rows] += 1
            self.rewards[rows], ended = self.advance(rows, self.actions[rows])
            self.done[rows] = np.logical_or(ended, self.steps[rows] >= self.max_steps)
        return map_batches(np.array, self.observe(self.all_rows))

    @override
    def rekey(self, rows: Indices, keys: Array) -> None:
        self._draws["key"][rows], self._draws["count"][rows] = keys, 0

    def uniform(self, rows: Indices, *shape: int) -> Array:
        """Return float64 (n, *shape) from [0, 1), from the own sequence of each world in `rows`."""
        draws, size = self._draws[rows], math.prod(shape)
        self._draws["count"][rows] += size
        counters = draws["count"][:, np.newaxis] + np.arange(size, dtype=np.uint64)
        return uniforms(draws["key"][:, np.newaxis], counters).reshape(len(draws), *shape)

    def integers(self, rows: Indices, limit: Any, *shape: int) -> Array:
        """Return int64 (n, *shape) from 0 to `limit` - 1 for `rows`; `limit` may broadcast."""
        return np.asarray(self.uniform(rows, *shape) * limit).astype(np.int64)

    def normal(self, rows: Indices, *shape: int) -> Array:
        """Return standard normal float64 (n, *shape) for `rows`, by the Box–Muller transform."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(rows, *shape)))
        return np.asarray(radius * np.cos(2 * np.pi * self.uniform(rows, *shape)))
