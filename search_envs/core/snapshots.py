"""Saving worlds, and restoring them after checking that they fit."""

import copy
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from search_envs.config.checks import raise_invalid_value
from search_envs.core.task import Task
from search_envs.core.variants import Simulation, VariantBatch, get_partitions
from search_envs.utils.arrays import Array, Indices, index_batch

type Fingerprints = dict[str, bytes]
"""A hash of each setting's value, by name."""

_MISMATCH_CAUSE = "it was edited, or taken with another version of the task"
_fingerprint_cache: WeakKeyDictionary[Task, Fingerprints] = WeakKeyDictionary()


class SnapshotGroup(NamedTuple):
    """Saved worlds that have the same settings.

    Attributes:
        fingerprints: The hashes of those settings.
        batch_indices: The worlds' positions in the snapshot.
        arrays: The result of `copy_state`.
    """

    fingerprints: Fingerprints
    batch_indices: Indices | slice
    arrays: dict[str, Array]


@dataclass(slots=True, eq=False, repr=False)
class Snapshot:
    """Saved worlds, with their true state and random keys. `saved[rows]` selects some of them.

    A pickled snapshot, like a pickled env, loads only in the release that wrote it.

    Attributes:
        env_id: The id of the env.
        size: The number of worlds.
        groups: The worlds, grouped by variant.
        progress: The interface's counters of each episode, such as "steps", shape (size, ...).
        aec_state: For an AEC env, the selected agent and the rewards not yet delivered.
    """

    env_id: str
    size: int
    groups: list[SnapshotGroup]
    progress: dict[str, Array] = field(default_factory=dict)
    aec_state: dict[str, Any] | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        """Copies of `Task.world_arrays`, `done` and `streams`. Edit them to make new worlds.

        Kernels do not check the values: a cell outside the grid can crash the process.

        Raises:
            ValueError: If the worlds belong to several variants.
        """
        if len(self.groups) > 1:
            raise ValueError("these worlds are of several variants: select some with saved[rows]")
        return self.groups[0].arrays

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: Any) -> Snapshot:
        selected, groups = np.atleast_1d(np.arange(self.size)[rows]), []
        for group in self.groups:
            group_indices = np.full(self.size, -1)
            group_indices[group.batch_indices] = np.arange(len(group.arrays["done"]))
            if len(batch_indices := np.flatnonzero(group_indices[selected] >= 0)):
                arrays = index_batch(group.arrays, group_indices[selected[batch_indices]])
                groups.append(SnapshotGroup(group.fingerprints, batch_indices, arrays))
        progress = index_batch(self.progress, selected)
        return Snapshot(self.env_id, len(selected), groups, progress, self.aec_state)


def copy_state(task: Task, rows: Indices) -> dict[str, Array]:
    """Return deep copies of `task`'s `world_arrays`, `done` and `streams` for the worlds `rows`."""
    is_full_batch, arrays = rows is task.all_rows, {}
    for name, array in _get_state_arrays(task).items():
        saved = array.copy() if is_full_batch else array.take(rows, axis=0)
        arrays[name] = copy.deepcopy(saved) if saved.dtype.hasobject else saved
    return arrays


def _pair_arrays(task: Task, arrays: Mapping[str, Array]) -> list[tuple[Array, Array]]:
    """Return each state array of `task` with its saved value, after checking their shapes."""
    arrays, pairs = task.prepare_restore(arrays), []
    for name, array in _get_state_arrays(task).items():
        if (saved := arrays.get(name)) is None:
            raise ValueError(f"the snapshot has no array {name!r}: {_MISMATCH_CAUSE}")
        shape = saved.shape if type(saved) is np.ndarray else np.shape(saved)
        if shape != array.shape and shape[1:] != array.shape[1:]:
            raise ValueError(
                f"the snapshot's array {name!r} has shape {shape[1:]} per world; expected "
                f"{array.shape[1:]}: {_MISMATCH_CAUSE}"
            )
        pairs.append((array, saved))
    return pairs


def _write_arrays(task: Task, pairs: list[tuple[Array, Array]], rows: Indices) -> None:
    """Write the `pairs` of `_pair_arrays` into the worlds `rows`. One saved world is repeated."""
    index = ... if rows is task.all_rows else rows
    for array, saved in pairs:
        array[index] = saved
        if array.dtype.hasobject:  # no world may share objects with the snapshot or another world
            for row in rows:
                array[row : row + 1] = copy.deepcopy(array[row : row + 1])


def take_snapshot(simulation: Simulation, rows: Indices) -> Snapshot:
    """Return a snapshot of the worlds `rows` of `simulation`, with empty `progress`."""
    groups = [
        SnapshotGroup(_get_fingerprints(task), batch_indices, copy_state(task, task_rows))
        for task, task_rows, batch_indices in get_partitions(simulation, rows)
    ]
    return Snapshot(simulation.env_id, len(rows), groups)


def restore_snapshot(simulation: Simulation, saved: Snapshot, rows: Indices) -> None:
    """Restore saved worlds.

    Args:
        simulation: The destination.
        saved: A snapshot of n worlds or of one, which is then repeated.
        rows: Distinct world indices, shape (n,).

    Raises:
        ValueError: If the snapshot's id, size, settings or arrays do not fit. Nothing changes.
    """
    if not isinstance(saved, Snapshot):
        raise_invalid_value("saved", "what snapshot() returned", saved)
    if saved.env_id != (env_id := simulation.env_id):
        raise ValueError(f"a snapshot of {saved.env_id} cannot be restored into {env_id}")
    if saved.size not in (1, len(rows)):
        raise ValueError(f"a snapshot of {saved.size} worlds does not fit {len(rows)} rows")
    writes = []
    for fingerprints, group_indices, arrays in saved.groups:
        group_rows = rows if len(saved.groups) == 1 else rows[group_indices]
        partitions = get_partitions(simulation, group_rows)
        needs_split = saved.size > 1 and len(partitions) > 1
        for task, task_rows, batch_indices in partitions:
            _require_same_settings(_get_fingerprints(task), fingerprints)
            task_arrays = index_batch(arrays, batch_indices) if needs_split else arrays
            writes.append((task, _pair_arrays(task, task_arrays), task_rows))
    for write in writes:
        _write_arrays(*write)
    if isinstance(simulation, VariantBatch):
        simulation.sync_partitions(rows)


def _get_state_arrays(task: Task) -> dict[str, Array]:
    return task.world_arrays() | {"done": task.done, "streams": task.streams}


def _get_fingerprints(task: Task) -> Fingerprints:
    if task not in _fingerprint_cache:
        _fingerprint_cache[task] = {
            name: hashlib.sha256(json.dumps(value, default=repr, sort_keys=True).encode()).digest()
            for name, value in task.settings.to_json().items()
        }
    return _fingerprint_cache[task]


def _require_same_settings(current: Fingerprints, saved: Fingerprints) -> None:
    if current != saved:
        names = ", ".join(name for name in current | saved if current.get(name) != saved.get(name))
        raise ValueError(f"the snapshot is of a world with other settings: {names}")
