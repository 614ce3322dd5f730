"""The part of `baselines.Navigator` that a family extends: a belief driven by real readings."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import kernel
from search_envs.config.area import MAX_TARGETS, validate_cell, validate_pose
from search_envs.config.checks import (
    is_sequence,
    make_sequence_validator,
    raise_invalid_value,
    whole,
)
from search_envs.config.maps.reading import read_map
from search_envs.core.belief_task import MAX_COUNT
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.flight.task import Flight
from search_envs.render.scene import Scene
from search_envs.utils.arrays import Array, Observation, index_batch
from search_envs.world.actions import apply_move, set_pose
from search_envs.world.grid import Grid
from search_envs.world.pieces import do_nothing
from search_envs.world.rules import Rules, compose_advance
from search_envs.world.sensors import MISS, NO_READING, SEEN
from search_envs.world.state import World

type Pose = tuple[int, ...]
"""Row, column and heading, and on a mission the altitude."""


class Move(NamedTuple):
    """A policy's decision for one vehicle.

    Attributes:
        action: The env's action.
        pose: The pose that the action leads to.
    """

    action: int
    pose: Pose


class BaseNavigator:
    """Keeps one world's belief up to date from reported poses and readings.

    With one vehicle, a pose, readings, finds and a move are that vehicle's. Under a central
    controller each is a list with an entry per vehicle.

    Attributes:
        settings: The env's settings.
    """

    def __init__(
        self, task: Flight, select_actions: Callable[[], Any], seed: int, counts: Any
    ) -> None:
        """Reset the task and set the initial belief.

        Args:
            task: A task with one world.
            select_actions: Returns the policy's actions for the task's current observation.
            seed: Seeds the task, and thereby the policy.
            counts: The initial Beta counts, shape (2, rows, columns); None for the prior's.

        Raises:
            ValueError: If `settings.starts` lacks a heading, or `counts` is invalid.
        """
        self._task, self._select_actions = task, select_actions
        self.settings: Any = task.settings
        self._is_solo = not task.action_space.shape
        if not all(len(start) == 3 for start in self.settings.starts or [()]):
            raise_invalid_value("starts", "a list of (row, column, heading)", self.settings.starts)
        seed_worlds(task, seed)
        task.reset(task.all_rows)
        self._initialize_belief(counts)
        self._route = [task.world.poses[0].copy()]
        self._finds: list[Pose] = []
        self._moves: list[Move] | None = None

    @property
    def counts(self) -> Array:
        """The belief: the Beta counts a and b, floats of shape (2, rows, columns)."""
        counts: Array = self._task.get_counts(self._task.all_rows)[0, 0]
        return counts

    @property
    def route(self) -> Array:
        """The poses so far, integers of shape (steps, vehicles, 3), as `write_routes` takes."""
        return np.array(self._route)

    @property
    def observation(self) -> Observation:
        """The policy's current observation."""
        return index_batch(self._task.observe(self._task.all_rows), 0)

    @property
    def steps_left(self) -> int:
        """The number of steps that remain of `horizon`."""
        return int(self.settings.horizon) + 1 - len(self._route)

    def next_move(self) -> Any:
        """Return the policy's `Move`, which stays the same until the next `update`.

        Raises:
            ValueError: If no steps are left.
        """
        self._require_steps_left()
        if self._moves is None:
            task = self._task
            set_actions(task, self._select_actions())
            actions, poses = task.actions.ravel(), task.world.poses[0].copy()
            _apply_moves(task.world.grid, poses, actions)
            self._moves = list(map(Move, actions.tolist(), map(tuple, poses.tolist()), strict=True))
        return self._moves[0] if self._is_solo else list(self._moves)

    def footprint(self, pose: Pose, vehicle: int = 0) -> list[tuple[int, int]]:
        """List the cells that a vehicle's sensor covers.

        Args:
            pose: A pose in a flyable cell.
            vehicle: The vehicle's index.

        Returns:
            The (row, column) of each cell that is on the grid and not blocked.

        Raises:
            ValueError: If `pose` or `vehicle` is invalid.
        """
        vehicle = whole(0, self.settings.n_agents - 1)("vehicle", vehicle)
        return list(self._get_tap_indices(self._validate_pose("pose", pose), vehicle))

    def update(self, pose: Any, readings: Any = None, finds: Any = None) -> None:
        """Take one step with what really happened.

        Args:
            pose: Where the vehicle is: any flyable cell, whatever `next_move` returned.
            readings: Whether a target was seen, by cell of the footprint; omitted cells were not
                read. An env's `readings` array is accepted too.
            finds: The number of targets found at `pose`.

        Raises:
            ValueError: If an argument is invalid or no steps are left. Nothing changes then.
        """
        self._require_steps_left()
        poses = [self._validate_pose(*item) for item in self._split_by_vehicle("pose", pose)]
        tap_readings = [
            self._validate_readings(name, value, self._get_tap_indices(poses[vehicle], vehicle))
            for vehicle, (name, value) in enumerate(self._split_by_vehicle("readings", readings))
        ]
        find_counts = [
            self._validate_finds(*item) for item in self._split_by_vehicle("finds", finds)
        ]
        self.next_move()  # a stateful policy must observe every step
        self._apply_step(poses, tap_readings, find_counts)

    def scene(self) -> Scene:
        """Return the belief, the vehicles and their finds, for `search_envs.render`."""
        return dataclasses.replace(
            self._task.scene(0),
            status=f"step {len(self._route) - 1} of {self.settings.horizon}",
            targets=np.empty((0, 2), np.int64),
            finds=np.array(self._finds, np.int64).reshape(-1, 3)[:, :2],
        )

    def _initialize_belief(self, counts: Any) -> None:
        if counts is not None:
            world = self._task.world
            world.grid.to_maps(world.counts)[0, 0] = self._validate_counts(counts)

    def _apply_step(self, poses: list[Pose], readings: list[Array], finds: list[int]) -> None:
        """Advance the world with validated arguments, each with an entry per vehicle."""
        world = self._task.world
        world.heard[0] = poses
        world.readings[0], world.finds[0] = readings, finds
        _compose_step(self._task.effective_rules)(world)
        self._route.append(world.poses[0].copy())
        self._finds += [pose for pose, count in zip(poses, finds, strict=True) if count]
        self._moves = None

    def _require_steps_left(self) -> None:
        if not self.steps_left:
            raise ValueError(f"all {self.settings.horizon} steps are spent: raise horizon")

    def _split_by_vehicle(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """Return each vehicle's part of an argument, with its name for error messages."""
        count = self.settings.n_agents
        if self._is_solo or value is None:
            return [(name, value)] * count
        return list(make_sequence_validator(lambda *item: item, count, count)(name, value))

    def _validate_pose(self, name: str, value: Any) -> Pose:
        pose: Pose = validate_pose(name, value)
        self.settings.require_cell(name, pose, flyable=True)
        return pose

    def _get_tap_indices(self, pose: Pose, vehicle: int) -> dict[tuple[int, int], int]:
        """Map each cell of the footprint to its index in the `readings` array."""
        cells = self.settings.sensors[vehicle].taps(pose[2])[:, :2] + pose[:2]
        (row_count, column_count), blocked = self.settings.shape, self.settings.blocked
        return {
            (row, column): tap_index
            for tap_index, (row, column) in enumerate(cells.tolist())
            if 0 <= row < row_count and 0 <= column < column_count
            if blocked is None or not blocked[row, column]
        }

    def _validate_readings(
        self, name: str, value: Any, tap_indices: dict[tuple[int, int], int]
    ) -> Array:
        """Return `NO_READING`, `MISS` or `SEEN` for each tap of the sensor, shape (taps,)."""
        readings = np.full(self._task.world.readings.shape[2], NO_READING)
        if isinstance(value, Mapping):
            for cell, reading in value.items():
                if validate_cell(f"a cell of {name}", cell) not in tap_indices:
                    raise ValueError(f"{name} has {cell}, which is outside the pose's footprint")
                readings[tap_indices[cell]] = _validate_reading(f"{name}[{cell}]", reading, MISS)
        elif value is not None:
            tap_count, visible_taps = len(readings), list(tap_indices.values())
            if not (is_sequence(value) and len(value) == tap_count):
                expected = f"a dict from cells to True or False, or {tap_count} readings"
                raise_invalid_value(name, expected, value)
            values = np.array([_validate_reading(name, reading, NO_READING) for reading in value])
            if (np.delete(values, visible_taps) == SEEN).any():
                raise ValueError(f"{name} has a detection off the grid or in a blocked cell")
            readings[visible_taps] = values[visible_taps]
        return readings

    @staticmethod
    def _validate_finds(name: str, value: Any) -> int:
        if is_sequence(value) and len(value) == 1:  # as in the solo env's observation
            value = value[0]
        return 0 if value is None else int(whole(0, MAX_TARGETS)(name, value))

    def _validate_counts(self, value: Any) -> Array:
        counts = make_sequence_validator(read_map, 2, 2)("counts", value)
        shapes = [array.shape for array in counts]
        if set(shapes) != {self.settings.shape}:
            raise_invalid_value("the shape of counts", str((2, *self.settings.shape)), shapes)
        if not all(array.min() >= 1 and array.max() < MAX_COUNT / 2 for array in counts):
            raise ValueError(
                f"counts must be from 1 to {MAX_COUNT / 2:g} in every cell, "
                f"not from {np.min(counts):g} to {np.max(counts):g}"
            )
        return np.where(self.settings.open_cells, counts, 1)


def _validate_reading(name: str, reading: Any, minimum: int) -> Any:
    """Return an integer from `minimum` to `SEEN`. Booleans count as `MISS` and `SEEN`."""
    is_bool = isinstance(reading, bool | np.bool_)
    return whole(minimum, SEEN)(name, int(reading) if is_bool else reading)


@kernel
def _apply_moves(grid: Grid, poses: Array, actions: Array) -> None:
    for agent in range(len(poses)):
        apply_move(grid, poses[agent], actions[agent])


@functools.cache
def _compose_step(rules: Rules) -> Callable[[World], None]:
    """Return the task's step kernel without simulated target motion, finding and sensing."""
    advance = compose_advance(
        rules._replace(motion=do_nothing, finding=do_nothing, sensing=do_nothing)
    )

    @kernel
    def apply_step(world: World) -> None:
        """Move the vehicles to `world.heard`, and apply `world.readings` and `world.finds`."""
        for agent in range(world.poses.shape[1]):
            row, column, heading = world.heard[0, 0, agent]
            world.moves[0, agent] = set_pose(world.poses[0, agent], row, column, heading)
        advance(world, 0)

    return apply_step
