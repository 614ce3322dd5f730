"""Procedural generation of a level from its key: vegetation, water, paths, no-fly zones and a base.

Positions are continuous (row, column) pairs. The code uses only arithmetic and square roots, which
IEEE 754 rounds exactly, so a level is identical on every processor.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined, subroutine
from search_envs.utils.arrays import Array
from search_envs.world.grid import CLOSED, COLUMN, FLYABLE, NO_FLY, ROW, Grid, get_cell
from search_envs.world.random import (
    Bits,
    derive_key,
    sample_integer,
    sample_uniform_float32,
    uniform,
)

type _Vector = tuple[float, float]


class Cover(IntEnum):
    """The land cover of a cell: `OPEN`, `SCRUB`, `FOREST`, `WATER` or `PATH`."""

    OPEN = 0
    SCRUB = 1
    FOREST = 2
    WATER = 3
    PATH = 4


VISIBILITY = np.array([1.0, 0.5, 0.1, 1.0, 1.0], np.float32)
"""By `Cover`: the factor on the detection probability."""
TARGET_PREFERENCE = np.array([1.0, 1.0, 1.0, 0.0, 1.5], np.float32)
"""By `Cover`: the relative weight with which targets start in a cell, and move to it."""

# The purposes for which subkeys are derived from a level's key.
_VEGETATION, _LAKES, _RIVER, _PATHS, _ZONES, _CLUE = range(6)
_SCRUB_THRESHOLD, _FOREST_THRESHOLD, _LAKE_THRESHOLD = 0.44, 0.54, 0.8
_RIVER_PROBABILITY = 0.6
_MAX_TURN = 0.5
"""The tangent of the largest angle by which a path or river turns in one step."""


class Clue(NamedTuple):
    """A last known position. The target density at distance d is (1 + d²/scale²)^−1.5.

    Attributes:
        row: The row of the centre.
        column: The column of the centre.
        scale: The distance scale, in cells.
    """

    row: float
    column: float
    scale: float


@inlined
def sample_range(key: Bits, counter: int, low: float, high: float) -> float:
    """Return the uniform value in [`low`, `high`) that `key` and `counter` determine."""
    return low + (high - low) * uniform(key, counter)


@inlined
def sample_direction(key: Bits) -> _Vector:
    """Return a unit vector, from the counters 0 and 1 of `key`."""
    row_step, column_step = sample_range(key, 0, -1, 1), sample_range(key, 1, -1, 1)
    length = math.sqrt(row_step * row_step + column_step * column_step) + 1e-9
    return row_step / length, column_step / length


@inlined
def sample_position(grid: Grid, key: Bits) -> _Vector:
    """Return a uniform position in `grid`, from the counters 3 and 4 of `key`."""
    return grid.rows * uniform(key, 3), grid.columns * uniform(key, 4)


@inlined
def _add_value_noise(grid: Grid, key: Bits, spacing: int, weight: float, plane: Array) -> None:
    """Add `weight` times the bilinear interpolation of uniform values on a lattice to `plane`."""
    step, scale = np.float32(1 / spacing), np.float32(weight)
    for top in range(0, grid.rows, spacing):
        upper_key, lower_key = derive_key(key, top), derive_key(key, top + spacing)
        for left in range(0, grid.columns, spacing):
            north_west = sample_uniform_float32(upper_key, left)
            north_east = sample_uniform_float32(upper_key, left + spacing)
            south_west = sample_uniform_float32(lower_key, left)
            south_east = sample_uniform_float32(lower_key, left + spacing)
            for row_offset in range(min(spacing, grid.rows - top)):
                west = north_west + (south_west - north_west) * (np.float32(row_offset) * step)
                east = north_east + (south_east - north_east) * (np.float32(row_offset) * step)
                start = np.uint64(get_cell(grid, top + row_offset, left))
                for column_offset in range(spacing):  # The stride is a multiple of `spacing`.
                    value = west + (east - west) * (np.float32(column_offset) * step)
                    plane[start + np.uint64(column_offset)] += scale * value


@subroutine
def _generate_vegetation_and_lakes(grid: Grid, key: Bits, cover: Array, workspace: Array) -> None:
    vegetation, moisture = workspace[0], workspace[1]
    for cell in range(len(cover)):
        vegetation[cell] = moisture[cell] = 0
    _add_value_noise(grid, derive_key(derive_key(key, _VEGETATION), 0), 8, 0.65, vegetation)
    _add_value_noise(grid, derive_key(derive_key(key, _VEGETATION), 1), 4, 0.35, vegetation)
    _add_value_noise(grid, derive_key(key, _LAKES), 8, 1.0, moisture)
    for cell in range(len(cover)):
        land = int(vegetation[cell] > _SCRUB_THRESHOLD) + int(vegetation[cell] > _FOREST_THRESHOLD)
        cover[cell] = Cover.WATER.value if moisture[cell] > _LAKE_THRESHOLD else land


@inlined
def _draw_random_walk(
    grid: Grid, key: Bits, start: _Vector, direction: _Vector, length: int, value: int, cover: Array
) -> _Vector:
    """Set a 4-connected curve of `cover` to `value`, up to the grid's edge. Return its end."""
    (row, column), (row_step, column_step) = start, direction
    cover[get_cell(grid, int(row), int(column))] = value
    for step in range(length):
        turn = sample_range(key, step, -_MAX_TURN, _MAX_TURN)
        normalizer = 1 / math.sqrt(1 + turn * turn)
        row_step, column_step = (
            (row_step - turn * column_step) * normalizer,
            (column_step + turn * row_step) * normalizer,
        )
        if not (0 <= row + row_step < grid.rows and 0 <= column + column_step < grid.columns):
            break
        row += row_step
        cover[get_cell(grid, int(row), int(column))] = value
        column += column_step
        cover[get_cell(grid, int(row), int(column))] = value
    return row, column


@inlined
def _draw_curve_through(grid: Grid, key: Bits, point: _Vector, value: int, cover: Array) -> None:
    """Draw two random walks from `point`, in opposite directions."""
    forward, length = sample_direction(derive_key(key, 0)), 2 * (grid.rows + grid.columns)
    backward = -forward[ROW], -forward[COLUMN]
    _draw_random_walk(grid, derive_key(key, 1), point, forward, length, value, cover)
    _draw_random_walk(grid, derive_key(key, 2), point, backward, length, value, cover)


@inlined
def generate_clues(grid: Grid, key: Bits, error_probability: float) -> tuple[Clue, Clue]:
    """Sample a level's last known position.

    Args:
        grid: The grid.
        key: The level's key.
        error_probability: The probability that the targets' true centre is displaced from it.

    Returns:
        The clue that the agents receive, and the one from which targets are sampled.
    """
    key, side = derive_key(key, _CLUE), math.sqrt(grid.rows * grid.columns)
    row = grid.rows * sample_range(key, 0, 0.3, 0.7)
    column = grid.columns * sample_range(key, 1, 0.3, 0.7)
    scale = side * sample_range(key, 2, 0.25, 0.35)
    error = side * sample_range(key, 3, 0.25, 0.4) * (uniform(key, 4) < error_probability)
    row_step, column_step = sample_direction(derive_key(key, 5))
    true_row = min(max(row + error * row_step, 0.5), grid.rows - 0.5)
    true_column = min(max(column + error * column_step, 0.5), grid.columns - 0.5)
    return Clue(row, column, scale), Clue(true_row, true_column, scale)


@inlined
def compute_clue_weight(clue: Clue, row: int, column: int) -> np.float32:
    """Return the unnormalised target density of `clue` at the centre of cell (`row`, `column`)."""
    inverse_scale = np.float32(1 / clue.scale)
    row_offset = (np.float32(row) - np.float32(clue.row - 0.5)) * inverse_scale
    column_offset = (np.float32(column) - np.float32(clue.column - 0.5)) * inverse_scale
    base = np.float32(1) + row_offset * row_offset + column_offset * column_offset
    return np.float32(np.float32(1) / (base * np.sqrt(base)))


@subroutine
def generate_cover(grid: Grid, key: Bits, clue: Clue, cover: Array, workspace: Array) -> int:
    """Generate a level's vegetation, water and paths.

    Args:
        grid: The grid.
        key: The level's key.
        clue: The last known position, through which one path runs.
        cover: int8 (cells,), the output: a `Cover` per cell.
        workspace: float32 (2, cells).

    Returns:
        The cell of the base, at the end of another path from the clue.
    """
    _generate_vegetation_and_lakes(grid, key, cover, workspace)
    river_key, paths_key = derive_key(key, _RIVER), derive_key(key, _PATHS)
    centre, path = (clue.row, clue.column), Cover.PATH.value
    if uniform(river_key, 5) < _RIVER_PROBABILITY:
        point = sample_position(grid, river_key)
        _draw_curve_through(grid, river_key, point, Cover.WATER.value, cover)
    for index in range(2):
        path_key = derive_key(paths_key, index)
        point = sample_position(grid, path_key) if index else centre
        _draw_curve_through(grid, path_key, point, path, cover)
    length = int(math.sqrt(grid.rows * grid.columns) * sample_range(paths_key, 2, 0.25, 0.45))
    direction, path_key = sample_direction(derive_key(paths_key, 3)), derive_key(paths_key, 4)
    row, column = _draw_random_walk(grid, path_key, centre, direction, length, path, cover)
    return get_cell(grid, int(row), int(column))


@inlined
def clear_terrain(grid: Grid) -> None:
    """Make every cell of `grid` flyable, and close the padding of its rows."""
    for row in range(grid.rows):
        for column in range(grid.stride):
            grid.terrain[get_cell(grid, row, column)] = FLYABLE if column < grid.columns else CLOSED


@subroutine
def generate_terrain(grid: Grid, key: Bits, poses: Array, workspace: Array) -> None:
    """Generate a level's one or two circular no-fly zones.

    Args:
        grid: The level's grid, whose `terrain` is overwritten.
        key: The level's key.
        poses: int64 (vehicles, 3). A zone within two cells of a vehicle is omitted.
        workspace: float32 (2, cells), for the pieces that replace this one.
    """
    clear_terrain(grid)
    key, side = derive_key(key, _ZONES), math.sqrt(grid.rows * grid.columns)
    for index in range(1 + sample_integer(key, 0, 2)):
        zone_key = derive_key(key, 1 + index)
        y, x = sample_position(grid, zone_key)
        radius, is_clear = side * sample_range(zone_key, 0, 0.07, 0.13), True
        for pose in poses:
            is_clear &= (pose[ROW] - y) ** 2 + (pose[COLUMN] - x) ** 2 > (radius + 2) ** 2
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, grid.rows)):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, grid.columns)):
                if is_clear and (row - y) ** 2 + (column - x) ** 2 <= radius * radius:
                    grid.terrain[get_cell(grid, row, column)] = NO_FLY


class LevelPieces(NamedTuple):
    """The pieces that generate a level from its key, in order.

    Attributes:
        clues: Samples the believed and the true last known position.
        cover: Writes the land cover, and returns the base.
        terrain: Writes the no-fly cells.
    """

    clues: Callable[..., tuple[Clue, Clue]] = generate_clues
    cover: Callable[..., int] = generate_cover
    terrain: Callable[..., None] = generate_terrain
