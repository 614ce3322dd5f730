"""The moves of a vehicle, and their effect on its pose."""

from enum import IntEnum

from search_envs.compiled.compiling import inlined
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, FLYABLE, HEADING, ROW, Grid, cell_or_spare


class Action(IntEnum):
    """A move. Values 0 to 3 turn right by that many quarter turns, and then advance one cell."""

    FORWARD = 0
    RIGHT = 1
    BACK = 2
    LEFT = 3
    HOVER = 4


@inlined
def set_pose(pose: Array, row: int, column: int, heading: int) -> int:
    """Overwrite a pose.

    Args:
        pose: The int64 array (3,) to write.
        row: The new row.
        column: The new column.
        heading: The new heading, from 0 to 3.

    Returns:
        The equivalent `Action`: the number of right turns, or HOVER if the pose is unchanged.
    """
    turn = (heading - pose[HEADING]) & 3
    is_unchanged = (row == pose[ROW]) & (column == pose[COLUMN]) & (turn == 0)
    pose[ROW], pose[COLUMN], pose[HEADING] = row, column, heading
    return int(turn + Action.HOVER * is_unchanged)


@inlined
def apply_move(grid: Grid, pose: Array, action: int) -> int:
    """Turn a vehicle, then advance it one cell if that cell is flyable.

    Args:
        grid: The grid.
        pose: The int64 array (3,) to update.
        action: An `Action`. Larger values, which a task may add, act as HOVER.

    Returns:
        The move that was made, as `set_pose` defines it.
    """
    is_move = action < Action.HOVER
    row, column, heading = pose[ROW], pose[COLUMN], (pose[HEADING] + action * is_move) & 3
    row_step, column_step = STEP_OFFSETS[heading, ROW], STEP_OFFSETS[heading, COLUMN]
    next_cell = cell_or_spare(grid, row + row_step, column + column_step)
    advances = is_move & (grid.terrain[next_cell] == FLYABLE)
    return set_pose(pose, row + advances * row_step, column + advances * column_step, heading)
