"""Inferring which arrays of a user's task have one entry per world."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from search_envs.utils.arrays import Array

_INTERFACE_ARRAYS = frozenset(
    ("all_rows", "done", "streams", "actions", "action_limits", "rewards")
)
_probes: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""For each task, an instance of its class with another batch size."""


def list_array_attributes(task: Any) -> dict[str, Array]:
    """Return the array attributes of `task` by name, except those that `Task` itself defines."""
    return {
        name: value
        for name, value in vars(task).items()
        if isinstance(value, np.ndarray) and name not in _INTERFACE_ARRAYS
    }


def infer_world_arrays(
    task: Any, list_candidates: Callable[[Any], dict[str, Array]]
) -> dict[str, Array]:
    """Select the arrays whose first axis is the world axis.

    A lookup table can have `num_worlds` entries by coincidence, and restoring a snapshot into it
    would corrupt it. It is recognised by keeping its shape in a task of another batch size, which
    is built once, and only if some candidate has that length.

    Args:
        task: A `Task`.
        list_candidates: Returns the candidate arrays of a task of that class, by name.

    Returns:
        The candidates of shape (worlds, ...), not copied.
    """
    length = (task.num_worlds,)
    arrays = {name: a for name, a in list_candidates(task).items() if a.shape[:1] == length}
    if not arrays:
        return arrays
    if task not in _probes:
        _probes[task] = type(task)(task.env_id, task.settings, 2 if task.num_worlds == 1 else 1)
    probe_arrays = list_candidates(_probes[task])
    return {
        name: array
        for name, array in arrays.items()
        if name not in probe_arrays or probe_arrays[name].shape != array.shape
    }
