"""Operations on any task or batch of variants: storing actions, seeding, and choosing threads."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from search_envs.compiled.compiling import kernel, specialize_kernel
from search_envs.compiled.threads import count_usable_cores
from search_envs.config.checks import raise_invalid_value
from search_envs.core.seeds import derive_world_seeds
from search_envs.core.task import ActionSpace, Task
from search_envs.core.variants import Simulation, get_partitions, list_tasks
from search_envs.utils.arrays import Array, Indices
from search_envs.world.random import derive_keys

_RESEED_COUNTER = 1
"""Derives the keys of `reseed_worlds` from a seed. Episodes derive theirs with counter 0."""


class ActionReceiver(Protocol):
    """An object with the action attributes of a `Task`."""

    action_space: ActionSpace
    action_limits: Array
    actions: Array


def set_actions(task: ActionReceiver, actions: Any, shape: tuple[int, ...] | None = None) -> None:
    """Validate actions and store them in `task.actions`. Kernels do not check them again.

    Args:
        task: The receiver.
        actions: Integers of shape `shape`.
        shape: Any shape with the size of `task.actions`; by default, its shape.

    Raises:
        ValueError: If `actions` has another shape or dtype, or a value outside the action space.
    """
    stored, array = task.actions, np.asarray(actions)
    if shape is not None:
        stored = stored.reshape(shape)  # a view, as `task.actions` is contiguous
    if array.shape != stored.shape or array.dtype.kind not in "iu":
        expected = f"integers of shape {stored.shape}" if stored.ndim else "one integer"
        raise_invalid_value("action", f"{expected} in {task.action_space}", actions)
    stored[...] = array
    if (index := _compile_action_check()(stored.ravel(), task.action_limits.ravel())) >= 0:
        stored[...] = 0
        raise_invalid_value("action", f"in {task.action_space}", array.flat[index].item())


@kernel
def _find_invalid_action(actions: Array, limits: Array) -> int:
    """Return the index of an action at or above its part's limit, or -1 if there is none."""
    for part in range(len(limits)):
        for index in range(part, len(actions), len(limits)):
            if np.uint64(actions[index]) >= limits[part]:  # a negative action wraps around
                return index
    return -1


@functools.cache
def _compile_action_check() -> Callable[[Array, Array], int]:
    return specialize_kernel(_find_invalid_action, np.zeros(1, np.int64), np.ones(1, np.uint64))


def seed_worlds(task: Simulation, seeds: Any, rows: Indices | None = None) -> None:
    """Restart the episode sequence of some worlds. It takes effect at their next reset.

    Args:
        task: The batch.
        seeds: One integer for the batch, or one per world, shape (n,).
        rows: World indices, shape (n,); by default, all.

    Raises:
        ValueError: If a single seed is invalid.
    """
    rows = task.all_rows if rows is None else rows
    task.streams["seed"][rows] = derive_world_seeds(seeds, rows)
    task.streams["episode"][rows] = 0


def reseed_worlds(task: Simulation, seeds: Any, rows: Indices | None = None) -> None:
    """Keep the state of some worlds, and draw their future random numbers from new seeds.

    Args:
        task: The batch.
        seeds: One integer for the batch, or one per world, shape (n,).
        rows: World indices, shape (n,); by default, all.

    Raises:
        NotImplementedError: If the task has no `rekey`.
    """
    rows = task.all_rows if rows is None else rows
    world_seeds = derive_world_seeds(seeds, rows)
    keys = derive_keys(world_seeds, _RESEED_COUNTER)
    for partition in get_partitions(task, rows):
        partition.task.rekey(partition.rows, keys[partition.batch_indices])
    seed_worlds(task, world_seeds, rows)


def count_useful_threads(task: Task) -> int:
    """Return the number of threads, at least 1, that the batch size of `task` makes faster."""
    byte_count = task.num_worlds * task.bytes_per_world(task.settings)
    return max(min(byte_count // task.bytes_per_thread, count_usable_cores()), 1)


def set_thread_count(task: Simulation, threads: int | None) -> None:
    """Let each step of `task` use `threads` threads or, if None, `count_useful_threads`."""
    for subtask in list_tasks(task):
        subtask.threads = min(threads or count_useful_threads(subtask), subtask.num_worlds)
