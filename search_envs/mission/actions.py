"""The actions of a mission, their battery cost, and flight distances."""

from enum import IntEnum
from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.config.checks import whole
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.mission.camera import ALTITUDE_COUNT, LOW
from search_envs.mission.settings import MissionSettings
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, FLYABLE, HEADING, ROW, Grid, cell_or_spare, get_pose_cell

UNREACHABLE = 2**30
"""The distance of a cell to which there is no path."""


class MissionAction(IntEnum):
    """The five moves of `Action`, and a change of altitude by one level in either direction."""

    FORWARD = Action.FORWARD
    RIGHT = Action.RIGHT
    BACK = Action.BACK
    LEFT = Action.LEFT
    HOVER = Action.HOVER
    CLIMB = 5
    DESCEND = 6


def compute_next_altitude(altitude: int, action: int) -> int:
    """Return the altitude that `action` leads to from `altitude`, clipped to the valid range."""
    change = int(action == MissionAction.CLIMB) - int(action == MissionAction.DESCEND)
    return min(max(altitude + change, LOW), ALTITUDE_COUNT - 1)


get_next_altitude = inlined(compute_next_altitude)
"""`compute_next_altitude` for compiled callers."""


@inlined
def get_move_cost(climb_cost: int, distance: int, altitude_change: int) -> int:
    """Return the charge that one step consumes.

    Args:
        climb_cost: The cost per level of ascent. A level of descent costs 1.
        distance: The number of cells flown, which cost 1 each.
        altitude_change: The new altitude minus the old one.

    Returns:
        The sum of those costs, and at least 1.
    """
    vertical_cost = altitude_change * climb_cost if altitude_change > 0 else -altitude_change
    return max(distance + vertical_cost, 1)


def make_endurance_table(settings: MissionSettings) -> Array:
    """Tabulate how long a flight can be if every step costs 1 and the drain is at its worst.

    A drain in the last step does not count, because that step ends at a base.

    Args:
        settings: They give `battery` and `get_max_drain`.

    Returns:
        int64 (battery + 1,): for each charge, the most steps that a flight to a base may take.

    Raises:
        ValueError: If a result of `get_max_drain` is not an integer, is negative, or decreases.
    """
    charges = np.arange(settings.battery + 1)
    if settings.get_max_drain(settings.battery) == 0 == settings.get_max_drain(1):
        return charges
    drains = [0]
    for step_count in range(1, settings.battery):
        name = f"{type(settings).__name__}.get_max_drain({step_count}), which cannot decrease,"
        drains.append(whole(drains[-1], 2**62)(name, settings.get_max_drain(step_count)))
    return np.searchsorted(charges[1:] + drains, charges, side="right")


@inlined
def get_endurance(table: Array, charge: Any) -> int:
    """Look up `charge` in a `table` from `make_endurance_table`; return it as is if negative."""
    return int(min(charge, table[np.uint64(min(max(charge, 0), len(table) - 1))]))


@inlined
def get_next_cell(grid: Grid, pose: Array, action: int) -> Any:
    """Return the cell of `grid`, as a uint64, that `action` leads to from `pose`."""
    heading = (pose[HEADING] + action) & 3
    row, column = (
        pose[ROW] + STEP_OFFSETS[heading, ROW],
        pose[COLUMN] + STEP_OFFSETS[heading, COLUMN],
    )
    next_cell = cell_or_spare(grid, row, column)
    advances = (action < MissionAction.HOVER) & (grid.terrain[next_cell] == FLYABLE)
    return next_cell if advances else get_pose_cell(grid, pose)


@inlined
def compute_distances(
    grid: Grid, distances: Array, queue: Array, source_count: int, max_distance: int
) -> int:
    """Compute flight distances from the nearest of several cells, by breadth-first search.

    Args:
        grid: The grid. Paths use flyable cells only.
        distances: int32 (cells,), the output: the steps of flight, or UNREACHABLE.
        queue: int32 (cells,), which begins with the source cells. On return, it lists the cells
            reached, nearest first.
        source_count: The number of source cells, which may repeat.
        max_distance: More distant cells are left UNREACHABLE.

    Returns:
        The number of cells reached, including the sources.
    """
    for cell in range(len(distances)):
        distances[cell] = UNREACHABLE
    tail = 0
    for index in range(source_count):
        if distances[queue[index]]:
            distances[queue[index]], queue[tail] = 0, queue[index]
            tail += 1
    head, stride = 0, np.int32(grid.stride)
    reciprocal = (1 << 40) // grid.stride + 1  # exact while cell × stride < 2**40
    while head < tail and distances[queue[head]] < max_distance:
        cell = queue[head]
        next_distance = distances[np.uint64(cell)] + 1
        column = cell - stride * ((cell * reciprocal) >> 40)  # `%` is slower
        # If the columns fill the stride, no padding separates a row from the next one.
        east, west = cell + (column + 1 < stride), cell - (column > 0)
        for neighbour in (
            np.uint64(cell - stride),
            np.uint64(east),
            np.uint64(cell + stride),
            np.uint64(west),
        ):
            # Branchless, because a branch here would often be mispredicted.
            old, penalty = distances[neighbour], UNREACHABLE * (grid.terrain[neighbour] < FLYABLE)
            distances[neighbour] = new = min(old, next_distance | penalty)
            queue[np.uint64(tail)] = neighbour
            tail += new < old
        head += 1
    return tail
