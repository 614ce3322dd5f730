"""Rewriting a snapshot of a flying task to a given mid-episode state, with given targets."""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import kernel
from search_envs.flight.task import Flight
from search_envs.utils.arrays import Array
from search_envs.world.belief import propagate_counts
from search_envs.world.grid import get_cell
from search_envs.world.pieces import aim_sensors
from search_envs.world.priors import compute_prior_counts
from search_envs.world.reset import add_target
from search_envs.world.state import EPISODE_FIELDS, TARGET, World

NO_TARGET = -1
"""Pads an array of target cells."""


class KnownState(NamedTuple):
    """A batch of n states as one agent knows them, which excludes the targets.

    Attributes:
        step: int (n,), the number of steps taken.
        counts: float32 (n, 2, rows, columns), the belief.
        poses: int64 (n, vehicles, 3), as last received.
        ages: int64 (n, vehicles), the steps since each pose was received.
        moves: int (n, vehicles), each vehicle's latest move.
        readings: int8 (n, vehicles, taps).
        finds: int64 (n, vehicles), the targets found in the latest step.
    """

    step: Array
    counts: Array
    poses: Array
    ages: Array
    moves: Array
    readings: Array
    finds: Array


def inject_states(
    task: Flight, arrays: dict[str, Array], states: KnownState, targets: Array
) -> None:
    """Overwrite the worlds of a snapshot. Their metrics count from the injected step.

    Args:
        task: A task with the snapshot's settings. It is not modified.
        arrays: `Snapshot.arrays`, updated in place. Each state fills an equal number of
            consecutive worlds.
        states: The states. Every agent of a team receives the same belief.
        targets: int (worlds, slots): row-major indices `row * columns + column`, or NO_TARGET.
    """
    arrays["targets"] = np.zeros(targets.shape, TARGET)
    fields: dict[str, Any] = {name: arrays[name] for name in EPISODE_FIELDS if name in arrays}
    world = task.world._replace(**fields)
    grid, worlds_per_state = world.grid, len(targets) // len(states.step)
    world.occupancy[:] = world.episodes["targets"] = world.episodes["at_large"] = 0
    for index, (step, counts, poses, ages, moves, readings, finds) in enumerate(
        zip(*states, strict=True)
    ):
        group = slice(index * worlds_per_state, (index + 1) * worlds_per_state)
        world.episodes["step"][group] = step
        arrays["done"][group] = step >= world.horizon
        world.counts[group] = grid.to_planes(counts, padding=1)
        world.poses[group] = world.heard[group] = poses
        world.trails[group] = grid.to_cells(poses)
        world.ages[group] = ages * (1 - np.eye(*world.ages.shape[1:], dtype=np.int64))
        world.moves[group], world.readings[group], world.finds[group] = moves, readings, finds
        if len(world.anchors):
            world.anchors[group] = grid.to_planes(compute_prior_counts(task.settings), padding=1)
            _propagate_anchor(world, group.start, step)
            world.anchors[group] = world.anchors[group.start]
    _write_targets_and_footprints(world, targets)


@kernel
def _propagate_anchor(world: World, world_index: int, step_count: int) -> None:
    anchor, row_buffer = world.anchors[world_index], world.saved_rows[world_index]
    for _ in range(step_count):
        propagate_counts(world.grid, world.motion.inflow, 1.0, anchor, row_buffer)


@kernel
def _write_targets_and_footprints(world: World, targets: Array) -> None:
    for world_index in range(len(targets)):
        aim_sensors(world, world_index)
        for flat_index in targets[world_index]:
            if flat_index != NO_TARGET:
                row, column = divmod(flat_index, world.grid.columns)
                add_target(world, world_index, get_cell(world.grid, row, column))
