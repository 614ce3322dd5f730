"""The motion tables of a generated level, on which targets avoid water and prefer paths.

Each cell has a *preference* from its cover. A target stays with the weight `stay_weight` times its
cell's preference, and moves to each neighbour with the weight of that neighbour's preference.
"""

from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.simd import (
    LANE_COUNT,
    FloatVector,
    allocate_scratch,
    compute_maximum,
    load_vector,
    mask_lanes,
    store_vector,
)
from search_envs.mission.landscape import TARGET_PREFERENCE
from search_envs.mission.settings import MissionSettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import MARGIN, Grid, get_cell, make_grid
from search_envs.world.motion import (
    EAST,
    EXIT_BITS,
    NORMALIZER,
    NORTH,
    SOUTH,
    STAY,
    WEST,
    compute_transitions,
)

_EXIT_BUFFER_SIZE = 4 * LANE_COUNT
_EPSILON = 1e-20
"""The lower bound of a denominator."""


@inlined
def write_preferences(grid: Grid, cover: Array, preferences: Array) -> None:
    """Fill `preferences`, float32 (cells,), from `cover`, int8 (cells,); 0 outside `grid`."""
    for cell in range(len(preferences)):
        preferences[cell] = 0
    for row in range(grid.rows):
        for cell in range(get_cell(grid, row, 0), get_cell(grid, row, grid.columns)):
            preferences[np.uint64(cell)] = TARGET_PREFERENCE[np.uint8(cover[np.uint64(cell)])]


@inlined
def _load_neighbours(grid: Grid, plane: Array, cell: int, left: int) -> tuple[FloatVector, ...]:
    """Load the values north, east, south and west of the block at `cell`, in column `left`."""
    # If the columns fill the stride, no padding separates a row from the next one.
    east = load_vector(plane, cell + 1) * mask_lanes(0, grid.columns - 1 - left)
    west = load_vector(plane, cell - 1) * mask_lanes(1 - left, LANE_COUNT)
    north, south = load_vector(plane, cell - grid.stride), load_vector(plane, cell + grid.stride)
    return north, east, south, west


@inlined
def _compute_move_rates(
    grid: Grid, preferences: Array, stay_weight: float, cell: int, left: int
) -> FloatVector:
    """Return the probability of a move from a block, per unit of the destination's preference."""
    north, east, south, west = _load_neighbours(grid, preferences, cell, left)
    centre = load_vector(preferences, cell)
    is_land = centre / compute_maximum(centre, _EPSILON)
    total_weight = north + east + south + west + centre * min(stay_weight, 1e30)
    return is_land / compute_maximum(total_weight, _EPSILON)


@inlined
def write_exits(grid: Grid, preferences: Array, stay_weight: float, exits: Array) -> None:
    """Compute the table from which targets' moves are sampled.

    Args:
        grid: The grid.
        preferences: float32 (cells,), from `write_preferences`.
        stay_weight: The weight of staying, which may be infinite.
        exits: int32 (cells, 4), the output, as `Motion.exits`.
    """
    buffer = allocate_scratch(_EXIT_BUFFER_SIZE)
    for row in range(grid.rows):
        for left in range(0, grid.columns, LANE_COUNT):
            cell, cumulative = get_cell(grid, row, left), mask_lanes(0, 0)
            scale = _compute_move_rates(grid, preferences, stay_weight, cell, left) * 2.0**EXIT_BITS
            neighbours = _load_neighbours(grid, preferences, cell, left)
            for direction in range(4):
                cumulative += neighbours[direction] * scale
                store_vector(buffer, direction * LANE_COUNT, cumulative)
            for lane in range(LANE_COUNT):
                for direction in range(4):
                    threshold = buffer[direction * LANE_COUNT + lane]
                    exits[np.uint64(cell + lane), direction] = np.int32(threshold)


@inlined
def write_inflow(
    grid: Grid, preferences: Array, stay_weight: float, rates: Array, inflow: Array
) -> None:
    """Compute the table with which beliefs are propagated.

    Args:
        grid: The grid.
        preferences: float32 (cells,), from `write_preferences`.
        stay_weight: The weight of staying, which may be infinite.
        rates: float32 (cells,), a workspace.
        inflow: float32 (6, rows · stride), the output, as `Inflow.probabilities` with every row.
    """
    for cell in range(len(rates)):
        rates[cell] = 0
    for row in range(grid.rows):
        for left in range(0, grid.columns, LANE_COUNT):
            cell = get_cell(grid, row, left)
            store_vector(
                rates, cell, _compute_move_rates(grid, preferences, stay_weight, cell, left)
            )
    for row in range(grid.rows):
        for left in range(0, grid.columns, LANE_COUNT):
            cell, offset = get_cell(grid, row, left), row * grid.stride + left
            north, east, south, west = _load_neighbours(grid, preferences, cell, left)
            stay = 1 - load_vector(rates, cell) * (north + east + south + west)
            stay = stay * mask_lanes(0, grid.columns - left)
            centre = load_vector(preferences, cell)
            north, east, south, west = _load_neighbours(grid, rates, cell, left)
            store_vector(inflow[NORTH], offset, centre * south)
            store_vector(inflow[EAST], offset, centre * west)
            store_vector(inflow[SOUTH], offset, centre * north)
            store_vector(inflow[WEST], offset, centre * east)
            store_vector(inflow[STAY], offset, stay)
            total = stay + centre * (north + east + south + west)
            store_vector(inflow[NORMALIZER], offset, 1 / compute_maximum(total, _EPSILON))


def compute_believed_transitions(settings: MissionSettings, cover: Array) -> Array:
    """Compute the transition probabilities that the agents assume.

    Args:
        settings: The mission's settings.
        cover: int (n, rows, columns), the `cover` of n full observations. On a user's own area,
            only its shape is used.

    Returns:
        float64 (n, rows, columns, 5): north, east, south, west and staying.
    """
    if not settings.is_generated:
        return np.broadcast_to(compute_transitions(settings), (*cover.shape, STAY + 1))
    grid = make_grid(settings)
    planes = grid.to_planes(cover).astype(np.int8).clip(0, len(TARGET_PREFERENCE) - 1)
    exits = np.zeros((*planes.shape, 4), np.int32)
    _write_all_exits(grid, planes, settings.stay_weight, grid.terrain.copy(), exits)
    cumulative = exits.reshape(len(cover), -1, grid.stride, 4)[:, MARGIN:-MARGIN, : grid.columns]
    return np.asarray(np.diff(cumulative / 2**EXIT_BITS, prepend=0, append=1))


@kernel
def _write_all_exits(
    grid: Grid, cover: Any, stay_weight: float, preferences: Array, exits: Any
) -> None:
    for area in range(len(cover)):
        write_preferences(grid, cover[area], preferences)
        write_exits(grid, preferences, stay_weight, exits[area])
