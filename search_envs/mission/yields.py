"""The *yield* of each cell: about exp(a − b) × visibility.

It is the expected number of finds from one reading of the cell, relative to an average cell of
open ground. It is cached, because the view sums it over the whole grid in every step, while a step
changes only a few cells.
"""

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import (
    LANE_COUNT,
    FloatVector,
    compute_maximum,
    load_vector,
    store_vector,
)
from search_envs.mission.camera import MAX_LOG_ODDS
from search_envs.mission.state import MissionWorld
from search_envs.utils.arrays import Array
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import COLUMN, ROW, get_cell
from search_envs.world.state import get_area_index, get_grid


@inlined
def compute_log_odds(a: FloatVector, b: FloatVector) -> FloatVector:
    """Return min(`a` − `b`, MAX_LOG_ODDS), elementwise."""
    return 0 - compute_maximum(b - a, -MAX_LOG_ODDS)


@inlined
def _update_block(world: MissionWorld, world_index: int, belief: int, cell: int) -> None:
    """Recompute `LANE_COUNT` yields from `cell` on.

    (1 + x/16)¹⁶ approximates exp(x): it is faster, and rounds identically on every processor.
    """
    counts = world.counts[world_index, belief]
    log_odds = compute_log_odds(load_vector(counts[ALPHA], cell), load_vector(counts[BETA], cell))
    power = compute_maximum(1 + log_odds * (1 / 16), 0.25)
    for _ in range(4):
        power = power * power
    visibility = load_vector(world.family.maps.visibility[get_area_index(world, world_index)], cell)
    store_vector(world.family.yields[world_index, belief], cell, power * visibility)


@inlined
def update_all_yields(world: MissionWorld, world_index: int) -> None:
    """Recompute every yield of every belief of `world` at `world_index`."""
    grid = get_grid(world, world_index)
    for belief in range(world.counts.shape[1]):
        for cell in range(get_cell(grid, 0, 0), get_cell(grid, grid.rows, 0), LANE_COUNT):
            _update_block(world, world_index, belief, cell)


@inlined
def update_nearby_yields(
    world: MissionWorld, world_index: int, belief: int, pose: Array, radius: int
) -> None:
    """Recompute the yields under one footprint.

    Args:
        world: The batch.
        world_index: The world in the batch.
        belief: The index of the belief that changed.
        pose: int64 (3,), the centre of the footprint.
        radius: Its radius in cells.
    """
    grid = get_grid(world, world_index)
    left = max(pose[COLUMN] - radius, 0) & -LANE_COUNT
    right = min(pose[COLUMN] + radius + 1, grid.columns)
    for row in range(max(pose[ROW] - radius, 0), min(pose[ROW] + radius + 1, grid.rows)):
        for block in range(np.uint64(right - left + LANE_COUNT - 1) // np.uint64(LANE_COUNT)):
            column = left + int(np.int64(block)) * LANE_COUNT
            _update_block(world, world_index, belief, get_cell(grid, row, column))
