"""The memory layout of a grid, and conversions between cells and coordinates.

A *map* is an array of shape (rows, columns). A *plane* stores the same values in one flat array:
each row is padded to a multiple of the SIMD width, and `MARGIN` rows are added above and below, so
that kernels can read a cell's neighbours without bounds tests. A *cell* is an index into a plane.
A *pose* is an int64 array (row, column, heading), with headings 0 to 3 for north to west.
"""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import allocate_aligned, round_up_to_lanes
from search_envs.config.area import AreaSettings
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array

MARGIN = 2
"""The number of padding rows above, and below, the grid."""
ROW, COLUMN, HEADING = range(3)
"""Indices into a pose."""

FLYABLE, NO_FLY, CLOSED = 1.0, -1.0, 0.0
"""Terrain values. Targets can enter a no-fly cell, and nothing can enter a closed one."""


class Grid(NamedTuple):
    """The dimensions and terrain of an area.

    Attributes:
        rows: The number of rows, without padding.
        columns: The number of columns, without padding.
        stride: The length of a padded row.
        terrain: A float32 plane of FLYABLE, NO_FLY or CLOSED. Blocked cells and padding are CLOSED.
    """

    rows: int
    columns: int
    stride: int
    terrain: Array

    def to_planes(self, maps: Array, padding: float = 0.0) -> Array:
        """Copy `maps` (..., rows, columns) to float32 planes (..., cells) padded with `padding`."""
        planes: Array = allocate_aligned((*maps.shape[:-2], len(self.terrain)), padding)
        self.to_maps(planes)[...] = maps
        return planes

    def to_maps(self, planes: Array) -> Array:
        """Return a writable view (..., rows, columns) of `planes` (..., cells)."""
        padded = planes.reshape(*planes.shape[:-1], self.rows + 2 * MARGIN, self.stride)
        return padded[..., MARGIN:-MARGIN, : self.columns]

    def to_cells(self, coordinates: Array) -> Array:
        """Return the cells (...) of integer `coordinates` (..., 2), or of poses (..., 3)."""
        return np.asarray((coordinates[..., ROW] + MARGIN) * self.stride + coordinates[..., COLUMN])

    def to_coordinates(self, cells: Array) -> Array:
        """Return the row and column of `cells` (...), as int64 (..., 2)."""
        row, column = np.divmod(cells.astype(np.int64), self.stride)
        return np.stack([row - MARGIN, column], axis=-1)


def compute_plane_size(shape: tuple[int, int]) -> int:
    """Return the length of a plane for a grid of `shape` (rows, columns)."""
    return (shape[0] + 2 * MARGIN) * round_up_to_lanes(shape[1])


def make_grid(settings: AreaSettings) -> Grid:
    """Return the grid that `shape`, `blocked` and `no_fly` of `settings` describe."""
    grid = Grid(
        *settings.shape,
        round_up_to_lanes(settings.shape[1]),
        allocate_aligned((compute_plane_size(settings.shape),), CLOSED),
    )
    terrain = grid.to_maps(grid.terrain)
    terrain[settings.open_cells] = NO_FLY
    terrain[settings.flyable_cells] = FLYABLE
    return grid


@inlined
def get_cell(grid: Grid, row: int, column: int) -> int:
    """Return the cell of `grid` at `row` and `column`, without a bounds test."""
    return (row + MARGIN) * grid.stride + column


@inlined
def cell_or_spare(grid: Grid, row: int, column: int) -> Any:
    """Return the cell at some coordinates, with a bounds test.

    Args:
        grid: The grid.
        row: The row, which may be out of range.
        column: The column, which may be out of range.

    Returns:
        The cell as a uint64. Outside the grid it is cell 0, a padding cell whose terrain is CLOSED.
    """
    inside = (np.uint32(row) < np.uint32(grid.rows)) & (np.uint32(column) < np.uint32(grid.columns))
    return np.uint64(np.uint32(get_cell(grid, row, column) * inside))


@inlined
def get_pose_cell(grid: Grid, pose: Array) -> Any:
    """Return the cell of `grid` at `pose`, as a uint64: indexing with it needs no sign test."""
    return np.uint64(get_cell(grid, pose[ROW], pose[COLUMN]))


@inlined
def place_of(grid: Grid, cell: int) -> tuple[int, int]:
    """Return the coordinates (row, column) of `cell` in `grid`: the inverse of `get_cell`."""
    row = np.uint32(np.uint32(cell) // np.uint32(grid.stride))  # Unsigned division is faster.
    return int(np.int64(row) - MARGIN), int(np.int64(cell) - np.int64(row) * grid.stride)


@inlined
def to_body_frame(pose: Array, row: int, column: int) -> tuple[int, int]:
    """Return how many cells (`row`, `column`) lies ahead of `pose`, and how many to its right."""
    row_step, column_step = STEP_OFFSETS[pose[HEADING], ROW], STEP_OFFSETS[pose[HEADING], COLUMN]
    row_offset, column_offset = row - pose[ROW], column - pose[COLUMN]
    return (
        row_offset * row_step + column_offset * column_step,
        row_offset * column_step - column_offset * row_step,
    )
