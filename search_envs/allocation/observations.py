"""The allocation view: `FEATURE_COUNT` features per cell in row-major order, then a summary.

For a cell with belief Beta(a, b):

- `MEAN`: (a − b) / (a + b), the mean scaled to [−1, 1]; 0 if the cell is blocked.
- `UNCERTAINTY`: 2 / (a + b); 0 if the cell is blocked.
- `NEIGHBOR_MEAN`: the average `MEAN` of the four neighbours, with 0 outside the grid.
- `FREE`: 1 if the cell is reachable and not assigned in this round.
- `OVERLAP`: the fraction of its 3×3 block that each assigned cell's block covers, summed up to 1.
- `TRAVEL_COST`: the cost of sending the next vehicle there; at most 1.

The summary is `TIME_LEFT` and `VEHICLES_LEFT`, the fractions left of the rounds and of this round's
vehicles. A view is updated in place, since one assignment changes few of its entries.

`observation="full"` is a dict with these keys:

- `view`, and `counts` (2, rows, columns): the belief's a and b.
- `pose` (vehicles, 3): row, column and heading. Assigned vehicles are already on their new cells.
- `readings` (vehicles, footprint cells), `finds` (vehicles,): those of the last round. A reading is
  1 for positive, 0 for negative and −1 for none.
- `time_left` (1,): the remaining fraction of the rounds.
- `turn` (1,): the vehicle that the next action assigns.
- `fare` (1,): the travel cost per cell in this round.
- `action_mask` (cells,).
- `survey` (2, rows, columns), only with `survey_looks`: the positive and the negative readings.
"""

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array, Indices
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, COLUMN, ROW, Grid, get_cell

FEATURE_COUNT = 6
MEAN, UNCERTAINTY, NEIGHBOR_MEAN, FREE, OVERLAP, TRAVEL_COST = range(FEATURE_COUNT)
SUMMARY_SIZE = 2
TIME_LEFT, VEHICLES_LEFT = range(-SUMMARY_SIZE, 0)


@inlined
def _get_feature_offset(grid: Grid, row: int, column: int) -> int:
    return (row * grid.columns + column) * FEATURE_COUNT


@inlined
def write_belief_features(grid: Grid, counts: Array, reachable: Array, view: Array) -> None:
    """Write every cell's features at the start of a round.

    Args:
        grid: The grid.
        counts: float32 (2, padded cells), the belief's a and b.
        reachable: bool (rows, columns).
        view: float32 (view size,), modified in place.
    """
    for row in range(grid.rows):
        for column in range(grid.columns):
            cell, offset = get_cell(grid, row, column), _get_feature_offset(grid, row, column)
            a, b = counts[ALPHA, cell], counts[BETA, cell]
            inverse_total = np.float32(grid.terrain[cell] != CLOSED) / (a + b)
            view[offset + MEAN] = (a - b) * inverse_total
            view[offset + UNCERTAINTY] = inverse_total + inverse_total
            view[offset + FREE] = reachable[row, column]
            view[offset + OVERLAP] = view[offset + TRAVEL_COST] = 0
    row_stride = grid.columns * FEATURE_COUNT
    for row in range(grid.rows):
        for column in range(grid.columns):
            offset = _get_feature_offset(grid, row, column)
            neighbor_sum = view[offset - row_stride + MEAN] if row > 0 else 0
            neighbor_sum += view[offset + row_stride + MEAN] if row < grid.rows - 1 else 0
            neighbor_sum += view[offset - FEATURE_COUNT + MEAN] if column > 0 else 0
            neighbor_sum += view[offset + FEATURE_COUNT + MEAN] if column < grid.columns - 1 else 0
            view[offset + NEIGHBOR_MEAN] = neighbor_sum / 4


@inlined
def mark_assigned(grid: Grid, pose: Array, view: Array) -> None:
    """Clear `FREE` for an assigned cell, and add its `OVERLAP` to the cells near it.

    Args:
        grid: The grid.
        pose: int64 (3,), the assigned vehicle's (row, column, heading).
        view: float32 (view size,), modified in place.
    """
    row, column = pose[ROW], pose[COLUMN]
    view[_get_feature_offset(grid, row, column) + FREE] = 0
    for other_row in range(max(row - 2, 0), min(row + 3, grid.rows)):
        for other_column in range(max(column - 2, 0), min(column + 3, grid.columns)):
            overlap_cells = (3 - abs(other_row - row)) * (3 - abs(other_column - column))
            index = _get_feature_offset(grid, other_row, other_column) + OVERLAP
            view[index] = min(view[index] + overlap_cells * (1 / 9), 1.0)


@inlined
def compute_distance(pose: Array, row: int, column: int) -> int:
    """Return the Manhattan distance in cells from `pose` to (`row`, `column`)."""
    return int(abs(row - pose[ROW]) + abs(column - pose[COLUMN]))


@inlined
def write_travel_costs(grid: Grid, pose: Array, travel_cost: float, view: Array) -> None:
    """Write every cell's `TRAVEL_COST`.

    Args:
        grid: The grid.
        pose: int64 (3,), the next vehicle's (row, column, heading).
        travel_cost: The cost per cell flown.
        view: float32 (view size,), modified in place.
    """
    for row in range(grid.rows):
        for column in range(grid.columns):
            view[_get_feature_offset(grid, row, column) + TRAVEL_COST] = min(
                travel_cost * compute_distance(pose, row, column), 1.0
            )


def get_action_masks(views: Array, indices: Indices | slice = slice(None)) -> Array:
    """Read action masks from views.

    Args:
        views: float32 (batch, view size).
        indices: The batch entries to read; by default all.

    Returns:
        bool (selected entries, cells), true where `FREE` is set.
    """
    return views[indices, FREE:-SUMMARY_SIZE:FEATURE_COUNT] > 0
