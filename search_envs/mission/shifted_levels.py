"""The shifted test sets. Each replaces one piece of `landscape`'s generator.

The sets are frozen: any change to a constant or a draw here changes published results.
"""

import math

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.mission import landscape
from search_envs.mission.landscape import Clue, Cover, LevelPieces, sample_range
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, FLYABLE, NO_FLY, ROW, Grid, get_cell
from search_envs.world.random import Bits, derive_key, sample_integer, uniform

# The purposes for which subkeys are derived from a level's key. `landscape` uses lower numbers.
_DISPLACEMENT, _CLEARINGS, _ROW_WALLS, _COLUMN_WALLS, _DOORS, _RANDOM_WALK = range(100, 106)

_MIN_DISPLACEMENT, _MAX_DISPLACEMENT = 0.4, 0.5
"""As fractions of the grid's side. On training levels the displacement is at most 0.4."""
_CELLS_PER_CLEARING = 150
_MIN_OPEN_FRACTION = 0.04
_MIN_CLEARING_RADIUS, _MAX_CLEARING_RADIUS = 0.06, 0.1
"""As fractions of `_CLEARING_REFERENCE_SIDE`, or of the side of a smaller grid."""
_CLEARING_REFERENCE_SIDE = 32.0
_SCRUB_RADIUS_FACTOR = 1.25
"""Scrub surrounds a clearing up to this multiple of its radius, which adds less than one cell."""
_ROOM_SIDE = 8
_DOOR_WIDTH = 3
_EXTRA_DOOR_PROBABILITY = 0.3
"""The probability of a door in a wall that the spanning tree does not cross."""


@inlined
def _add_reflected_offset(position: float, offset: float, length: int) -> float:
    """Return `position` + `offset`, or `position` − `offset` if that is outside [0, `length`]."""
    return position + offset if 0 <= position + offset <= length else position - offset


@inlined
def generate_misleading_clues(grid: Grid, key: Bits, error_probability: float) -> tuple[Clue, Clue]:
    """As `landscape.generate_clues`, with the true centre always 0.4 to 0.5 sides away."""
    clue, _ = landscape.generate_clues(grid, key, error_probability)
    key = derive_key(key, _DISPLACEMENT)
    distance = sample_range(key, 0, _MIN_DISPLACEMENT, _MAX_DISPLACEMENT)
    row_step, column_step = landscape.sample_direction(derive_key(key, 1))
    row = _add_reflected_offset(clue.row, grid.rows * distance * row_step, grid.rows)
    column = _add_reflected_offset(clue.column, grid.columns * distance * column_step, grid.columns)
    return clue, Clue(row, column, clue.scale)


@inlined
def _draw_clearing(grid: Grid, key: Bits, cover: Array) -> int:
    """Open a random disc, except its water and paths. Return the number of newly open cells."""
    y, x = landscape.sample_position(grid, key)
    radius = sample_range(key, 0, _MIN_CLEARING_RADIUS, _MAX_CLEARING_RADIUS)
    radius *= min(math.sqrt(grid.rows * grid.columns), _CLEARING_REFERENCE_SIDE)
    open_count = 0
    for row in range(max(int(y - radius) - 1, 0), min(int(y + radius) + 2, grid.rows)):
        for column in range(max(int(x - radius) - 1, 0), min(int(x + radius) + 2, grid.columns)):
            cell, dy, dx = get_cell(grid, row, column), row + 0.5 - y, column + 0.5 - x
            distance = math.sqrt(dy * dy + dx * dx)
            is_wooded = Cover.SCRUB.value <= cover[cell] <= Cover.FOREST.value
            if is_wooded and distance <= _SCRUB_RADIUS_FACTOR * radius:
                cover[cell] = Cover.OPEN.value if distance <= radius else Cover.SCRUB.value
                open_count += distance <= radius
    return open_count


@inlined
def generate_forest_cover(grid: Grid, key: Bits, clue: Clue, cover: Array, workspace: Array) -> int:
    """As `landscape.generate_cover`, with forest on all land but paths and circular clearings."""
    base = landscape.generate_cover(grid, key, clue, cover, workspace)
    for cell in range(len(cover)):
        cover[cell] = max(cover[cell], Cover.FOREST.value)
    key, area = derive_key(key, _CLEARINGS), grid.rows * grid.columns
    clearing_count, open_count = 1 + area // _CELLS_PER_CLEARING, 0
    for index in range(4 * clearing_count):  # The extra ones replace those that lie in a lake.
        if index < clearing_count or open_count < _MIN_OPEN_FRACTION * area:
            open_count += _draw_clearing(grid, derive_key(key, index), cover)
    return base


@inlined
def _count_rooms(length: int) -> int:
    return max(length // _ROOM_SIDE, 2)


@inlined
def _sample_wall(key: Bits, index: int, length: int) -> int:
    """Return the coordinate of the wall before room `index`: −1 or `length` at the grid's edges."""
    room_count = _count_rooms(length)
    if index == 0 or index == room_count:
        return length if index else -1
    return int(index * length // room_count - 1 + sample_integer(key, index, 3))


@inlined
def _fill_terrain(
    grid: Grid, top: int, bottom: int, left: int, right: int, terrain_value: float
) -> None:
    """Set the rows [`top`, `bottom`) and columns [`left`, `right`), clipped to the grid."""
    for row in range(max(top, 0), min(bottom, grid.rows)):
        for column in range(max(left, 0), min(right, grid.columns)):
            grid.terrain[get_cell(grid, row, column)] = terrain_value


@inlined
def _open_door(grid: Grid, key: Bits, room_row: int, room_column: int, axis: int) -> None:
    """Open a room's north wall if `axis` is ROW, and else its west wall."""
    row_key, column_key = derive_key(key, _ROW_WALLS), derive_key(key, _COLUMN_WALLS)
    top = _sample_wall(row_key, room_row, grid.rows)
    left = _sample_wall(column_key, room_column, grid.columns)
    if axis == ROW:
        length = _sample_wall(column_key, room_column + 1, grid.columns) - left - 1
    else:
        length = _sample_wall(row_key, room_row + 1, grid.rows) - top - 1
    width = min(_DOOR_WIDTH, (length + 1) // 2)
    door_key = _derive_door_key(key, room_row, room_column, axis)
    start = 1 + sample_integer(door_key, 0, length - width + 1)
    if axis == ROW:
        _fill_terrain(grid, top, top + 1, left + start, left + start + width, FLYABLE)
    else:
        _fill_terrain(grid, top + start, top + start + width, left, left + 1, FLYABLE)


@inlined
def _derive_door_key(key: Bits, room_row: int, room_column: int, axis: int) -> Bits:
    return derive_key(derive_key(derive_key(key, _DOORS), room_row), 2 * room_column + axis)


@inlined
def _open_spanning_tree(grid: Grid, key: Bits, is_visited: Array) -> None:
    """Connect all rooms by a uniform spanning tree, with the Aldous–Broder random walk."""
    row_count, column_count = _count_rooms(grid.rows), _count_rooms(grid.columns)
    for room in range(row_count * column_count):
        is_visited[room] = room == 0
    walk_key, unvisited_count = derive_key(key, _RANDOM_WALK), row_count * column_count - 1
    row = column = step = 0
    while unvisited_count:
        direction, step = sample_integer(walk_key, step, 4), step + 1
        axis, change = direction // 2, 2 * (direction % 2) - 1
        next_row = min(max(row + change * (axis == ROW), 0), row_count - 1)
        next_column = min(max(column + change * (axis == COLUMN), 0), column_count - 1)
        if not is_visited[next_row * column_count + next_column]:
            is_visited[next_row * column_count + next_column] = np.float32(1)
            unvisited_count -= 1
            _open_door(grid, key, max(row, next_row), max(column, next_column), axis)
        row, column = next_row, next_column


@inlined
def generate_maze_terrain(grid: Grid, key: Bits, poses: Array, workspace: Array) -> None:
    """As `landscape.generate_terrain`, with no-fly walls between rooms in place of the zones.

    Doors connect all rooms, and some add loops. There is no wall next to a vehicle.
    """
    landscape.clear_terrain(grid)
    row_count, column_count = _count_rooms(grid.rows), _count_rooms(grid.columns)
    for index in range(1, row_count):
        row = _sample_wall(derive_key(key, _ROW_WALLS), index, grid.rows)
        _fill_terrain(grid, row, row + 1, 0, grid.columns, NO_FLY)
    for index in range(1, column_count):
        column = _sample_wall(derive_key(key, _COLUMN_WALLS), index, grid.columns)
        _fill_terrain(grid, 0, grid.rows, column, column + 1, NO_FLY)
    _open_spanning_tree(grid, key, workspace[0])
    for room_row in range(row_count):
        for room_column in range(column_count):
            for axis in range(2):
                is_interior = (room_row if axis == ROW else room_column) > 0
                door_key = _derive_door_key(key, room_row, room_column, axis)
                if is_interior and uniform(door_key, 1) < _EXTRA_DOOR_PROBABILITY:
                    _open_door(grid, key, room_row, room_column, axis)
    for pose in poses:
        row, column = pose[ROW], pose[COLUMN]
        _fill_terrain(grid, row - 1, row + 2, column - 1, column + 2, FLYABLE)


SHIFTED_PIECES = {
    "test-forest": LevelPieces(cover=generate_forest_cover),
    "test-obstacles": LevelPieces(terrain=generate_maze_terrain),
    "test-misleading": LevelPieces(clues=generate_misleading_clues),
}
"""By the value of the setting `levels`. Other values use the default pieces."""
