"""The base of all tasks on a `World`: their spaces, reset options, state, metrics and scenes."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, override

import numpy as np
from gymnasium import spaces

from search_envs.compiled.handles import Handle
from search_envs.config.area import MAX_TARGETS, AreaSettings, validate_cell, validate_pose
from search_envs.config.checks import make_sequence_validator
from search_envs.core.inference import infer_world_arrays
from search_envs.core.pickling import clear_cached_properties
from search_envs.core.task import Task
from search_envs.render.scene import Scene, Vehicle, make_empty_cells
from search_envs.utils.arrays import Array, Indices, list_arrays
from search_envs.world.reset import StartConfig
from search_envs.world.sensors import NO_READING, SEEN
from search_envs.world.state import EPISODE_FIELDS, TARGET, World

MAX_COUNT = 1e15
"""An upper bound on a belief's a and b, which no valid settings can reach."""


class BeliefTask[S: AreaSettings = AreaSettings](Task[S]):
    """A task whose state is a `World`. A subclass's `__init__` sets `world` and `_start`.

    The reset option `agents` gives each vehicle's (row, column, heading), and `targets` gives each
    target's (row, column).

    Args:
        env_id: The registered id.
        settings: The resolved settings.
        num_worlds: The batch size.

    Attributes:
        world: The arrays of the batch.
    """

    reset_options: ClassVar[tuple[str, ...]] = ("agents", "targets")
    world: World
    _start: StartConfig

    def __init__(self, env_id: str, settings: S, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        high = np.ones(math.prod(settings.shape) + 3 * settings.n_agents + 1, np.float32)
        high[: math.prod(settings.shape)] = MAX_TARGETS
        self.state_space = spaces.Box(np.zeros_like(high), high)

    def _make_common_spaces(self, vehicle_axis: tuple[int, ...]) -> dict[str, spaces.Space[Any]]:
        """Return the spaces of the full observation. `vehicle_axis` is (vehicles,) or ()."""
        tap_count = self.world.readings.shape[2]
        return {
            "counts": spaces.Box(1, MAX_COUNT, (2, *self.settings.shape), np.float32),
            "pose": self._make_pose_space(vehicle_axis),
            "readings": spaces.Box(NO_READING, SEEN, (*vehicle_axis, tap_count), np.int8),
            "finds": spaces.Box(0, MAX_TARGETS, vehicle_axis or (1,), np.int64),
            "time_left": spaces.Box(0, 1, (1,), np.float32),
        }

    def _make_pose_space(self, vehicle_axis: tuple[int, ...]) -> spaces.Box:
        rows, columns = self.settings.shape
        # Gymnasium warns if a Box has low == high, as it would on a grid of one row.
        high = np.broadcast_to((max(rows - 1, 1), max(columns - 1, 1), 3), (*vehicle_axis, 3))
        return spaces.Box(0, high, dtype=np.int64)

    def _get_start_handle(self, options: Mapping[str, Any] | None) -> Handle:
        """Validate `options`, and return `_start` with their fixed poses and target cells."""
        if not options:
            return self._default_start_handle
        start, vehicle_count = self._start, self.settings.n_agents
        if "agents" in options:
            validate_poses = make_sequence_validator(validate_pose, vehicle_count, vehicle_count)
            poses = validate_poses("agents", options["agents"])
            for pose in poses:
                self.settings.require_cell("agents", pose, flyable=True)
            start = start._replace(poses=np.array(poses, np.int64))
        if "targets" in options:
            validate_cells = make_sequence_validator(validate_cell, 1, MAX_TARGETS)
            cells = validate_cells("targets", options["targets"])
            for cell in cells:
                self.settings.require_cell("targets", cell, flyable=False)
            start = start._replace(target_cells=self.world.grid.to_cells(np.array(cells, np.int64)))
            self._reserve_target_slots(len(cells))
        return Handle(start)

    @functools.cached_property
    def _default_start_handle(self) -> Handle:
        return Handle(self._start)

    def _reserve_target_slots(self, slot_count: int) -> None:
        if (missing := slot_count - self.world.targets.shape[1]) > 0:
            slots = np.hstack([self.world.targets, np.zeros((self.num_worlds, missing), TARGET)])
            self.world = self.world._replace(targets=slots)
            clear_cached_properties(self)  # The cached handles point to the old array.

    @override
    def world_arrays(self) -> dict[str, Array]:
        """Return the episode arrays of `world`, and those of its `extras` with a world axis."""
        arrays = {name: array for name in EPISODE_FIELDS if len(array := getattr(self.world, name))}
        return arrays | infer_world_arrays(self, _list_extra_arrays)

    @override
    def prepare_restore(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        """Equalise the number of target slots, which the reset option `targets` can increase."""
        self._reserve_target_slots(arrays["targets"].shape[1])
        if missing := self.world.targets.shape[1] - arrays["targets"].shape[1]:
            return {**arrays, "targets": np.pad(arrays["targets"], [(0, 0), (0, missing)], "empty")}
        return arrays

    @override
    def rekey(self, rows: Indices, keys: Array) -> None:
        self.world.episodes["key"][rows] = keys

    def _get_observation_sources(self) -> dict[str, Array]:
        """Return the entries of the full observation that are views of the world's arrays."""
        world = self.world
        return {
            "counts": world.grid.to_maps(world.counts)[:, 0],
            "pose": world.poses,
            "readings": world.readings,
            "finds": world.finds,
            "step": world.episodes["step"][:, np.newaxis],
        }

    @functools.cached_property
    def _observation_sources(self) -> dict[str, Array]:
        return self._get_observation_sources()

    @functools.cached_property
    def _time_left_by_step(self) -> Array:
        return (1 - np.arange(self.world.horizon + 1) / self.world.horizon).astype(np.float32)

    def _gather_full_observation(self, rows: Indices) -> dict[str, Array]:
        """Return a copy of the full observation of the worlds `rows`, without its `view`."""
        sources = self._observation_sources.items()
        if rows is self.all_rows:
            observation = {name: source.copy() for name, source in sources}
        else:
            observation = {name: np.ascontiguousarray(source[rows]) for name, source in sources}
        observation["time_left"] = self._time_left_by_step.take(observation.pop("step"))
        return observation

    def get_counts(self, rows: Indices) -> Array:
        """Return the beliefs of the worlds `rows`: float32 (n, beliefs, 2, *settings.shape)."""
        return np.ascontiguousarray(self.world.grid.to_maps(self.world.counts)[rows])

    @override
    def metrics(self, rows: Indices) -> dict[str, Array]:
        episodes = self.world.episodes
        targets, remaining = episodes["targets"][rows], episodes["at_large"][rows]
        return {"found": targets - remaining, "targets": targets, "is_success": remaining == 0}

    @override
    def state(self, rows: Indices) -> Array:
        """Join the targets per cell, each pose over (rows, columns, 4), and the time left."""
        occupancy = self.world.grid.to_maps(self.world.occupancy)[rows]
        poses = self.world.poses[rows] / (*self.settings.shape, 4)
        time_left = self._time_left_by_step[self.world.episodes["step"][rows]]
        parts = [part.reshape(len(rows), -1) for part in (occupancy, poses, time_left)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @override
    def scene(self, row: int, agent: int = 0) -> Scene:
        scene, (targets, finds) = self._describe_world(row, agent), self._get_target_cells(row)
        status = f"{scene.status} · found {len(finds)} of {len(targets) + len(finds)}"
        return dataclasses.replace(
            scene, status=status, targets=targets, finds=finds, shows_targets=True
        )

    @override
    def make_agent_scene(self, row: int, agent: int = 0) -> Scene:
        scene, (_, finds) = self._describe_world(row, agent), self._get_target_cells(row)
        # A find at the launch is first counted in the reward of step 1.
        find_count = len(finds) if self.world.episodes["step"][row] else 0
        # The order of the slots, and the number of finds in one cell, are not observable.
        return dataclasses.replace(
            scene, status=f"{scene.status} · found {find_count}", finds=np.unique(finds, axis=0)
        )

    def _get_target_cells(self, world_index: int) -> tuple[Array, Array]:
        """Return the cells of the remaining targets and of the finds, each int64 (n, 2)."""
        _, _, total, remaining = self.world.episodes[world_index].tolist()
        cells = self.world.grid.to_coordinates(self.world.targets["cell"][world_index, :total])
        return cells[:remaining], cells[remaining:]

    def _describe_world(self, world_index: int, agent: int) -> Scene:
        """Return the part of both scenes that has no targets and no finds. Families extend it."""
        world, vehicles = self.world, range(self.settings.n_agents)
        step = world.episodes["step"][world_index].item()
        is_decentralized = world.counts.shape[1] > 1
        a, b = world.grid.to_maps(world.counts[world_index, agent if is_decentralized else 0])
        arrived = (
            np.argwhere(world.ages[world_index] == 0).tolist() if is_decentralized and step else []
        )
        return Scene(
            status=f"step {step} of {world.horizon}",
            mean=a / (a + b),
            certainty=1 - 2 / (a + b),
            vehicles=[self._describe_vehicle(world_index, vehicle, step) for vehicle in vehicles],
            targets=make_empty_cells(),
            shows_targets=False,
            links=[(sender, receiver) for receiver, sender in arrived if sender != receiver],
            no_fly=self.settings.no_fly,
            blocked=self.settings.blocked,
            viewer=agent if is_decentralized else None,
        )

    def _describe_vehicle(self, world_index: int, agent: int, step: int) -> Vehicle:
        world = self.world
        row, column, heading = world.poses[world_index, agent].tolist()
        trail_length = world.trails.shape[1]
        trail_indices = np.arange(max(step + 1 - trail_length, 0), step + 1) % trail_length
        footprint = world.grid.to_coordinates(world.footprints[world_index, agent])
        readings = world.readings[world_index, agent]
        return Vehicle(
            cell=(row, column),
            heading=heading,
            trail=world.grid.to_coordinates(world.trails[world_index, trail_indices, agent]),
            footprint=footprint[readings != NO_READING],
            detections=footprint[readings == SEEN],
        )


def _list_extra_arrays(task: BeliefTask[Any]) -> dict[str, Array]:
    """Return every array in the user's `world.extras`, including those in nested tuples."""
    return {f"extra {index}": array for index, array in enumerate(list_arrays(task.world.extras))}
