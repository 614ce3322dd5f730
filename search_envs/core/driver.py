"""`BatchDriver`: steps a batch with validated actions, and applies a time limit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from search_envs.config.settings import Settings
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.pickling import ArrayPickleMixin
from search_envs.core.registry import get_registration
from search_envs.core.variants import Simulation, VariantBatch
from search_envs.utils.arrays import Array, Indices, Observation

type StepResult = tuple[Observation, Array, Array, Array]
"""Observations, rewards float64 (worlds, [agents]), and terminated and truncated bool (worlds,)."""


class BatchDriver(ArrayPickleMixin):
    """Runs the episodes of a batch. A world that has ended stays unchanged until it is reset.

    `search_envs.adapters.wrappers.WrappedDriver` offers the same interface through wrappers.

    Args:
        task: The worlds.
        max_episode_steps: If set, episodes are truncated after this many steps.

    Attributes:
        task: The worlds. `set_variants` may replace it.
        observation_space: That of `task`, as are `action_space`, `has_masks` and `action_features`.
        wrappers: Empty, as is `wrapper_infos`.
    """

    wrappers: tuple[Any, ...] = ()

    def __init__(self, task: Simulation, max_episode_steps: int | None = None) -> None:
        self.task: Any = task
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.has_masks, self.action_features = task.has_masks, task.action_features
        self.wrapper_infos: dict[str, Any] = {}
        self._max_episode_steps = max_episode_steps
        # Lengths are differences, so that a step increments one integer and not an array.
        self._step_count = 0
        self._start_steps = np.zeros(task.num_worlds, np.int64)

    @property
    def task_rewards(self) -> Array:
        """The task's own rewards in the latest `step`, float64 (worlds, [agents]), not copied."""
        return np.asarray(self.task.rewards)

    def seed(self, seeds: Any, rows: Indices) -> None:
        """Seed the worlds `rows` for their next reset; `seeds` is as for `seed_worlds`."""
        seed_worlds(self.task, seeds, rows)

    def reset(
        self, rows: Indices, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> Observation:
        """Start the next episode of some worlds.

        Args:
            rows: World indices in ascending order, shape (n,).
            seed: If set, passed to the method `seed` first.
            options: The task's reset options.

        Returns:
            The observations of those worlds, shape (n, [agents], ...).
        """
        if seed is not None:
            self.seed(seed, rows)
        observations = self.task.reset(rows, options)
        self._start_steps[rows] = self._step_count
        return observations

    def step(self, actions: Any, shape: tuple[int, ...] | None = None) -> StepResult:
        """Step all worlds. Those that terminate or are truncated become `task.done`.

        Args:
            actions: Integers of shape `shape`.
            shape: As for `set_actions`.

        Returns:
            New arrays. The flags of a world that had ended before this step are meaningless.

        Raises:
            ValueError: If an action is invalid. No world is then stepped.
        """
        task = self.task
        set_actions(task, actions, shape)
        observations = task.step()
        self._step_count += 1
        terminated = task.done.copy()
        if self._max_episode_steps is None:
            truncated = np.zeros(task.num_worlds, np.bool_)
        else:
            truncated = self._start_steps <= self._step_count - self._max_episode_steps
            task.done |= truncated
        return observations, task.rewards.copy(), terminated, truncated

    def observe(self) -> Observation:
        """Return the current observations of all worlds."""
        return self.task.observe(self.task.all_rows)

    def action_masks(self, rows: Indices) -> Array:
        """Return the action masks of the worlds `rows`, bool (n, [agents], choices)."""
        return np.asarray(self.task.action_masks(rows))

    def get_episode_lengths(self, rows: Indices) -> Array:
        """Return the number of steps since each of the worlds `rows` was reset, int64 (n,)."""
        return self._step_count - self._start_steps[rows]

    def set_episode_lengths(self, rows: Indices, lengths: Array) -> None:
        """Set the step counts of the worlds `rows` to `lengths`, shape (n,) or (1,)."""
        self._start_steps[rows] = self._step_count - lengths

    def set_variants(self, variants: Sequence[Settings]) -> None:
        """Apply `VariantBatch.set_variants(variants)`, making `task` a `VariantBatch` first."""
        task = self.task
        if isinstance(task, VariantBatch):
            task.set_variants(variants)
        else:
            self.task = VariantBatch(get_registration(task.env_id), variants, task.num_worlds, task)
