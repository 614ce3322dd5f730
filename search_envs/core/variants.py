"""Worlds with different settings in one batch."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from search_envs.config.settings import Settings
from search_envs.core.pickling import ArrayPickleMixin, clear_cached_properties
from search_envs.core.registration import EnvRegistration
from search_envs.core.task import Task, expand_world_option, require_memory, validate_world_count
from search_envs.render.scene import Scene
from search_envs.utils.arrays import Array, Indices, Observation, assign_batch, map_batches

type Simulation = Task | VariantBatch
"""What a driver steps."""


class Partition(NamedTuple):
    """A task, and those of some requested worlds that it simulates.

    Attributes:
        task: The task.
        rows: The worlds' indices in `task`.
        batch_indices: Their positions among the requested worlds.
    """

    task: Task
    rows: Indices
    batch_indices: Indices | slice


class _SlotArrays(NamedTuple):
    """The subtasks' arrays, concatenated. Subtasks hold views, so one assignment reaches all."""

    actions: Array
    rewards: Array
    done: Array
    streams: Array


class VariantBatch(ArrayPickleMixin):
    """One subtask per variant, driven through the attributes and methods of a single `Task`.

    The subtasks' worlds, concatenated, are the slots, and each world of the batch runs in one
    slot. After `set_variants`, a world moves to a slot of a new subtask at its next reset, and a
    subtask is dropped once no world uses it. The batch owns `done` and `streams`, and copies them
    to the slots before it calls a subtask. State arrays belong to the subtasks: see
    `get_partitions`.

    Args:
        registration: The record of the id.
        variants: World i has the settings `variants[i % len(variants)]`.
        num_worlds: The batch size.
        running_task: A task of `num_worlds` worlds, whose current episodes continue.

    Attributes:
        variants: The most recently set variants.
        settings: The first of them.
        tasks: The subtasks.
        state_space: Contains the zero-padded states of every variant so far, so it never shrinks.

    Raises:
        ValueError: As `set_variants` does.
    """

    def __init__(
        self,
        registration: EnvRegistration,
        variants: Sequence[Settings],
        num_worlds: int,
        running_task: Task | None = None,
    ) -> None:
        self._registration, self.env_id = registration, registration.id
        self.num_worlds: int = validate_world_count(num_worlds)
        self.all_rows: Indices = np.arange(self.num_worlds)
        self._array_spec: tuple[tuple[int, ...], Any] | None = None
        self.tasks: list[Task] = [running_task] if running_task else []
        new_tasks, slots = self._build_tasks(variants)
        template = running_task or new_tasks[0]
        self.observation_space, self.state_space = template.observation_space, template.state_space
        self.action_space, self.action_limits = template.action_space, template.action_limits
        self.has_masks, self.action_features = template.has_masks, template.action_features
        self.team_size, self.reset_options = template.team_size, template.reset_options
        self.per_world_options = template.per_world_options
        self.episode_info_names = template.episode_info_names
        self._slots = (self.all_rows if running_task else slots).copy()
        self._add_tasks(variants, new_tasks, slots)
        self.actions, self.rewards, self.done, self.streams = (
            array[self._slots] for array in self._slot_arrays
        )

    def set_variants(self, variants: Sequence[Settings]) -> None:
        """Give world i the settings `variants[i % len(variants)]` from its next episode on.

        Raises:
            ValueError: If there are more variants than worlds, their spaces or team sizes differ
                from the batch's, or they exceed the memory limit. The batch is then unchanged.
        """
        self._add_tasks(variants, *self._build_tasks(variants))

    def _build_tasks(self, variants: Sequence[Settings]) -> tuple[list[Task], Indices]:
        """Return a task per variant, and each world's slot among those tasks."""
        count, get_bytes = len(variants), self._registration.task_class.bytes_per_world
        if count > self.num_worlds:
            raise ValueError(f"{count} variants need {count} worlds, not {self.num_worlds}")
        sizes = [len(self.all_rows[index::count]) for index in range(count)]
        pairs = list(zip(variants, sizes, strict=True))
        require_memory(self.num_worlds, sum(get_bytes(settings) * size for settings, size in pairs))
        tasks = [self._registration.make_task(settings, size) for settings, size in pairs]
        for index, task in enumerate(tasks):
            _require_same_spaces(index, task, (self.tasks or tasks)[0])
            # A step observes unused slots too, so each must hold a valid world.
            task.reset(task.all_rows)
            task.done[:] = True
        offsets = np.cumsum([0, *sizes])
        return tasks, offsets[self.all_rows % count] + self.all_rows // count

    def _add_tasks(self, variants: Sequence[Settings], tasks: list[Task], slots: Indices) -> None:
        self.settings, self.variants = variants[0], tuple(variants)
        self._next_slots = slots + sum(task.num_worlds for task in self.tasks)
        self.tasks += tasks
        self.state_space = enclose_boxes([self.state_space, *(t.state_space for t in tasks)])
        self._drop_unused_tasks()

    def _drop_unused_tasks(self) -> None:
        """Drop the subtasks that hold no current or next slot, and renumber the slots."""
        sizes = [task.num_worlds for task in self.tasks]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        is_used = np.isin(np.arange(len(sizes)), owners[np.r_[self._slots, self._next_slots]])
        renumbered = is_used[owners].cumsum() - 1
        self._slots, self._next_slots = renumbered[self._slots], renumbered[self._next_slots]
        self.tasks = [task for task, keep in zip(self.tasks, is_used, strict=True) if keep]
        self._slot_owners = (is_used.cumsum() - 1)[owners[is_used[owners]]]
        self._slot_offsets = np.cumsum([0, *(task.num_worlds for task in self.tasks)])
        clear_cached_properties(self)

    @functools.cached_property
    def _slot_arrays(self) -> _SlotArrays:
        names = _SlotArrays._fields
        arrays = [np.concatenate([getattr(task, name) for task in self.tasks]) for name in names]
        for task, offset in zip(self.tasks, self._slot_offsets, strict=False):
            clear_cached_properties(task)
            views = (array[offset : offset + task.num_worlds] for array in arrays)
            vars(task).update(zip(names, views, strict=True))
        return _SlotArrays(*arrays)

    def get_partitions(self, rows: Indices) -> list[Partition]:
        """Return the subtasks of the worlds `rows`, with their `done` and `streams` up to date."""
        slots, slot_arrays = self._slots[rows], self._slot_arrays
        slot_arrays.done[slots], slot_arrays.streams[slots] = self.done[rows], self.streams[rows]
        return self._partition_slots(slots)

    def sync_partitions(self, rows: Indices) -> None:
        """Read back `done` and `streams` of the worlds `rows`, after their subtasks changed."""
        slots, slot_arrays = self._slots[rows], self._slot_arrays
        self.done[rows], self.streams[rows] = slot_arrays.done[slots], slot_arrays.streams[slots]

    def _partition_slots(self, slots: Indices) -> list[Partition]:
        owners, partitions = self._slot_owners[slots], []
        task_rows = slots - self._slot_offsets[owners]
        for index in sorted(set(owners.tolist())) or [0]:
            batch_indices = (owners == index).nonzero()[0]
            partitions.append(Partition(self.tasks[index], task_rows[batch_indices], batch_indices))
        return partitions

    def _call_subtasks(self, slots: Indices, method: str) -> Any:
        """Call `method(rows)` of each subtask; merge the results in `slots` order."""
        partitions = self._partition_slots(slots)
        results = [getattr(task, method)(rows) for task, rows, _ in partitions]
        return _merge_results(partitions, results)

    def _split_options(self, options: Mapping[str, Any] | None, task: Task) -> Any:
        """Return `options`, with each of `per_world_options` indexed by the worlds of `task`."""
        if not options:
            return options
        task_options = dict(options)
        task_rows = (self._next_slots - self._slot_offsets[self.tasks.index(task)]).tolist()
        for name in options.keys() & self.per_world_options:
            values = expand_world_option(name, options[name], self.num_worlds)
            value_by_row = dict(zip(task_rows, values, strict=True))
            task_options[name] = [value_by_row.get(row) for row in range(task.num_worlds)]
        return task_options

    @property
    def _is_changing(self) -> bool:
        """Whether some world still runs an episode of an earlier variant."""
        return len(self.tasks) > len(self.variants)

    @property
    def turn(self) -> Array | None:
        """See `Task.turn`."""
        turns = [task.turn for task in self.tasks]
        return None if turns[0] is None else _concatenate_and_take(turns, self._slots)

    @property
    def max_steps(self) -> int:
        """The largest `max_steps` of any subtask."""
        return max(task.max_steps for task in self.tasks)

    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        """See `Task.reset`. Each of the worlds `rows` moves to its latest variant."""
        slot_arrays, old_slots, slots = self._slot_arrays, self._slots[rows], self._next_slots[rows]
        slot_arrays.streams[slots] = self.streams[rows]
        partitions = self._partition_slots(slots)
        results = [p.task.reset(p.rows, self._split_options(options, p.task)) for p in partitions]
        observations = _merge_results(partitions, results)
        self.done[rows], self.streams[rows] = slot_arrays.done[slots], slot_arrays.streams[slots]
        if self._is_changing and len(vacated := old_slots[old_slots != slots]):
            slot_arrays.done[vacated] = True
            self._slots[rows] = slots
            if not np.isin(self._slot_owners[vacated], self._slot_owners[self._slots]).all():
                self._drop_unused_tasks()
        return observations

    def step(self) -> Observation:
        """See `Task.step`."""
        slot_arrays, slots = self._slot_arrays, self._slots
        slot_arrays.actions[slots], slot_arrays.done[slots] = self.actions, self.done
        if self._is_changing:
            observations = _concatenate_and_take([task.step() for task in self.tasks], slots)
        else:
            observations = self._step_interleaved()
        self.rewards[...], self.done[:] = slot_arrays.rewards[slots], slot_arrays.done[slots]
        return observations

    def _step_interleaved(self) -> Observation:
        """Step while subtask k simulates the worlds `k::len(tasks)`.

        Without `step_output`, a step of eight variants takes 10% longer.
        """
        stride = len(self.tasks)
        if self._array_spec is None:
            return self._interleave_results([task.step() for task in self.tasks])
        batch = np.empty(*self._array_spec)
        for start, task in enumerate(self.tasks):
            view = batch[start::stride]
            task.step_output = (view, batch, start, stride)
            result, task.step_output = task.step(), None
            if result is not view:
                view[...] = result
        return batch

    def _interleave_results(self, results: list[Observation]) -> Observation:
        """Copy the subtasks' observations into one batch. If that is an array, record its spec."""
        size = self.num_worlds
        batch = map_batches(
            lambda array: np.empty((size, *array.shape[1:]), array.dtype), results[0]
        )
        for start, result in enumerate(results):
            assign_batch(batch, slice(start, None, len(results)), result)
        if type(batch) is not dict:
            self._array_spec = (batch.shape, batch.dtype)
        return batch

    def observe(self, rows: Indices) -> Observation:
        """See `Task.observe`."""
        return self._call_subtasks(self._slots[rows], "observe")

    def metrics(self, rows: Indices) -> dict[str, Array]:
        """See `Task.metrics`."""
        return dict(self._call_subtasks(self._slots[rows], "metrics"))

    def action_masks(self, rows: Indices) -> Array:
        """See `Task.action_masks`."""
        return np.asarray(self._call_subtasks(self._slots[rows], "action_masks"))

    def step_infos(self) -> dict[str, Array]:
        """See `Task.step_infos`."""
        return dict(_concatenate_and_take([t.step_infos() for t in self.tasks], self._slots))

    def get_team_infos(self) -> dict[str, Array]:
        """See `Task.get_team_infos`."""
        return dict(_concatenate_and_take([t.get_team_infos() for t in self.tasks], self._slots))

    def state(self, rows: Indices) -> Array:
        """See `Task.state`. States shorter than `state_space` are padded with zeros."""
        states = np.zeros((len(rows), *self.state_space.shape), np.float32)
        for task, indices, batch_indices in self._partition_slots(self._slots[rows]):
            states[batch_indices, : task.state_space.shape[0]] = task.state(indices)
        return states

    def scene(self, row: int, agent: int = 0) -> Scene:
        """See `Task.scene`."""
        ((task, indices, _),) = self._partition_slots(self._slots[[row]])
        return task.scene(indices.item(), agent)

    def make_agent_scene(self, row: int, agent: int = 0) -> Scene:
        """See `Task.make_agent_scene`."""
        ((task, indices, _),) = self._partition_slots(self._slots[[row]])
        return task.make_agent_scene(indices.item(), agent)


def list_tasks(simulation: Simulation) -> list[Task]:
    """Return the subtasks of `simulation` if it has variants, else a list of itself."""
    return simulation.tasks if isinstance(simulation, VariantBatch) else [simulation]


def get_partitions(simulation: Simulation, rows: Indices) -> list[Partition]:
    """Return the tasks of `simulation` that hold the worlds `rows`: one unless it has variants."""
    if isinstance(simulation, VariantBatch):
        return simulation.get_partitions(rows)
    return [Partition(simulation, rows, slice(None))]


def enclose_boxes(boxes: list[spaces.Box]) -> spaces.Box:
    """Return the smallest box that contains all one-dimensional `boxes`, padded with zeros."""
    size = max(box.shape[0] for box in boxes)
    bounds = np.array([np.pad([b.low, b.high], [(0, 0), (0, size - b.shape[0])]) for b in boxes])
    return spaces.Box(bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0))


def _merge_results(partitions: list[Partition], results: list[Any]) -> Any:
    """Concatenate one result per partition, in the order of the requested worlds."""
    if len(results) == 1:
        return results[0]
    order = np.concatenate([partition.batch_indices for partition in partitions]).argsort()
    return _concatenate_and_take(results, order)


def _concatenate_and_take(batches: list[Observation], indices: Indices) -> Any:
    return map_batches(lambda *arrays: np.concatenate(arrays).take(indices, axis=0), *batches)


def _require_same_spaces(index: int, task: Task, template: Task) -> None:
    for name in ("observation_space", "action_space", "team_size"):
        if (actual := getattr(task, name)) != (expected := getattr(template, name)):
            raise ValueError(
                f"variants must have the same spaces, but the {name} of variants[{index}] is "
                f"{actual}, not {expected}"
            )
