"""The `"view"` observation: a belief centred on one vehicle and rotated so that its heading is up.

It is a float32 vector whose length depends on neither the grid nor the team size. The slices MEAN
to RANK name its parts. The *window* is the 9×9 block of cells around the vehicle. The rest of the
grid is summarised in 16 *zones*: 8 directions, clockwise from ahead, in a near and a far band.

Both windows list the row furthest ahead first. They are 0 outside the grid and in blocked cells,
and together they determine a and b. The slices, with their sizes, are:

- `MEAN` (9×9): 8·mean² − 1.5.
- `SUPPORT` (9×9): 3.25 − 3/a, negated in no-fly cells.
- `SURROUNDINGS` (2×8): s / (s + 2), where s sums max(2·mean − 1, 0) over a zone. The near band is 5
  to 8 cells away.
- `SIGHTINGS` (3×7): for the cells ahead, twice the weight of a positive reading of this step.
- `FOUND` (1): 2 if the vehicle found a target in this step.
- `LAST_MOVE` (5): 2 for the last action; hover if the pose did not change.
- `TIME_LEFT` (1): the remaining fraction of the horizon.

A team's view continues with the teammates' last received poses:

- `TEAMMATES` (3×5): for each of the three nearest, 1 / (1 + the message's age); d / (|d| + 4) for
  its offset d ahead and to the right; and its heading's components ahead and to the right.
- `CROWDING` (8): n / (n + 1) for the n teammates in each direction.
- `RANK` (1): n / (n + 1) for the n teammates in the same cell with a lower index.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import (
    LANE_COUNT,
    FloatVector,
    allocate_scratch,
    compute_maximum,
    load_vector,
    mask_lanes,
    store_vector,
    sum_rows,
)
from search_envs.compiled.simd_window import WINDOW_SIDE, load_window, mask_columns, store_rotated
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import COLUMN, HEADING, ROW, Grid, get_cell, to_body_frame
from search_envs.world.sensors import AHEAD_COLUMNS, AHEAD_ROWS, MISS
from search_envs.world.state import Knowledge, World, get_knowledge

RADIUS = WINDOW_SIDE // 2
WINDOW_SIZE = WINDOW_SIDE * WINDOW_SIDE
NEAR_BAND = 8
"""The near band extends from the window's edge to this Chebyshev distance from the vehicle."""
NEAREST, PER_TEAMMATE = 3, 5
"""TEAMMATES describes the `NEAREST` closest teammates, with `PER_TEAMMATE` values each."""
DIRECTIONS = 8


def make_slices(**widths: int) -> list[slice]:
    """Return consecutive slices of the given `widths`, from index 0. The names only document."""
    edges = itertools.accumulate(widths.values(), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


# The scales and curves give likely cells a high contrast, which speeds up learning.
MIN_VALUE, MAX_VALUE = -3.25, 6.5
_SLICES = make_slices(
    mean=WINDOW_SIZE,  # 8·mean² − 1.5, front row first; 0 outside the grid and in blocked cells
    support=WINDOW_SIZE,  # 3.25 − 3/a, negated in no-fly cells; 0 as above
    surroundings=2 * DIRECTIONS,  # s / (s + 2), where s sums max(2·mean − 1, 0) over a zone
    sightings=AHEAD_ROWS * AHEAD_COLUMNS,  # twice the weight of a SEEN reading of this step
    found=1,  # 2 if this vehicle found a target in this step
    last_move=len(Action),  # one-hot times 2; a recurrent policy needs it to track its rotation
    time_left=1,  # the remaining fraction of the horizon
    teammates=NEAREST * PER_TEAMMATE,  # freshness; offset and heading, each as (ahead, right)
    crowding=DIRECTIONS,  # n / (n + 1) for the n teammates in each direction
    rank=1,  # n / (n + 1) for the n in the same cell with a lower index, which breaks symmetry
)
MEAN, SUPPORT, SURROUNDINGS, SIGHTINGS, FOUND, LAST_MOVE, TIME_LEFT = _SLICES[:-3]
TEAMMATES, CROWDING, RANK = _SLICES[-3:]
SOLO_SIZE, TEAM_SIZE = TIME_LEFT.stop, RANK.stop
"""The length of the view without, and with, the last three slices."""

_COMPASS = np.array([[7, 0, 1], [6, 0, 2], [5, 4, 3]])
"""The direction, clockwise from north, at [1 + sign of row offset, 1 + sign of column offset]."""
_BLOCK_SIGN = np.array([0, 0, 1, 2, 2])
_IS_FAR = np.array([1, 0, 0, 0, 1])
_ZONES = _COMPASS[np.ix_(_BLOCK_SIGN, _BLOCK_SIGN)] + 8 * (_IS_FAR[:, np.newaxis] | _IS_FAR)
"""The zone of each of the 5×5 blocks into which the edges of the bands divide the grid."""
_ZONE_BUFFER_SIZE = 2 * DIRECTIONS * LANE_COUNT

MIRRORED_MOVES: list[int] = [Action.FORWARD, Action.LEFT, Action.BACK, Action.RIGHT, Action.HOVER]
"""Each `Action` with left and right swapped."""
WRONG_SIZE_MESSAGE = (
    "the array for the standard view has the wrong length: to append n values, set view_size to "
    "the parent task's view_size + n, and pass output[:-n]"
)


def mirror_slices(order: Array, blocks: list[tuple[slice, int]], compasses: list[slice]) -> None:
    """Swap left and right in parts of a permutation.

    Args:
        order: int (n,), the permutation to update in place.
        blocks: Each slice that holds a row-major block of cells, with the block's width.
        compasses: The slices that hold groups of 8 directions.
    """
    for block, width in blocks:
        order[block] = order[block].reshape(-1, width)[:, ::-1].flatten()
    for compass in compasses:
        order[compass] = order[compass].reshape(-1, DIRECTIONS)[:, -np.arange(DIRECTIONS)].flatten()


def compute_mirror(size: int) -> tuple[Array, Array]:
    """Compute the reflection of the view about the vehicle's heading.

    Args:
        size: SOLO_SIZE or TEAM_SIZE.

    Returns:
        `order`, int64 (size,), and `signs`, float32 (size,), for `view[..., order] * signs`.
    """
    order, signs = np.arange(TEAM_SIZE), np.ones(TEAM_SIZE, np.float32)
    blocks = [(MEAN, WINDOW_SIDE), (SUPPORT, WINDOW_SIDE), (SIGHTINGS, AHEAD_COLUMNS)]
    mirror_slices(order, blocks, [SURROUNDINGS, CROWDING])
    order[LAST_MOVE] = order[LAST_MOVE][MIRRORED_MOVES]
    signs[TEAMMATES] = np.tile([1, 1, -1, 1, -1], NEAREST)
    return order[:size], signs[:size]


@inlined
def load_pose_window(grid: Grid, plane: Array, pose: Array) -> FloatVector:
    """Load the window around a vehicle, unrotated.

    Args:
        grid: The grid.
        plane: float32 (cells,).
        pose: int64 (3,).

    Returns:
        The window as one vector. Rows outside the grid hold the plane's padding. Columns outside
        it hold arbitrary cells: multiply by `mask_window_columns`.
    """
    corner = get_cell(grid, pose[ROW] - RADIUS, pose[COLUMN] - RADIUS)
    return load_window(plane, corner, grid.stride, get_cell(grid, grid.rows, 0))


@inlined
def mask_window_columns(grid: Grid, pose: Array) -> FloatVector:
    """Return a window around `pose` that is 1 in the columns inside `grid`, and 0 in the others."""
    left = pose[COLUMN] - RADIUS
    return mask_columns(-left, grid.columns - left)


@inlined
def _write_windows(grid: Grid, counts: Array, pose: Array, view: Array) -> None:
    a, b = load_pose_window(grid, counts[ALPHA], pose), load_pose_window(grid, counts[BETA], pose)
    terrain = mask_window_columns(grid, pose) * load_pose_window(grid, grid.terrain, pose)
    mean, heading = a / (a + b), pose[HEADING]
    store_rotated(view, MEAN.start, (8 * mean * mean - 1.5) * (terrain * terrain), heading)
    store_rotated(view, SUPPORT.start, (3.25 - 3 / a) * terrain, heading)


def compose_zone_sums(
    load_values: Callable[[Any, int], FloatVector],
) -> Callable[[Grid, Any, Array], FloatVector]:
    """Build a piece that sums a quantity over each zone.

    Args:
        load_values: A piece `(planes, cell)` that returns the quantity of `LANE_COUNT` cells from
            `cell` on. It must be 0 in the padding.

    Returns:
        A piece `(grid, planes, pose)` that returns the 16 sums: the near band, then the far one.
    """

    @inlined
    def sum_columns(grid: Grid, planes: Any, left: int, start: int, stop: int) -> FloatVector:
        sums = mask_lanes(0, 0)
        for row in range(max(start, 0), min(stop, grid.rows)):
            sums += load_values(planes, get_cell(grid, row, left))
        return sums

    @inlined
    def sum_zones(grid: Grid, planes: Any, pose: Array) -> FloatVector:
        zones, row = allocate_scratch(_ZONE_BUFFER_SIZE), pose[ROW]
        for zone in range(2 * DIRECTIONS):
            # The compiler can eliminate an addition to −0.0, but not one to 0.0.
            store_vector(zones, zone * LANE_COUNT, -0.0)
        for block in range(grid.stride // LANE_COUNT):
            left = block * LANE_COUNT
            centre = pose[COLUMN] - left
            column_masks = (
                mask_lanes(0, centre - NEAR_BAND),
                mask_lanes(centre - NEAR_BAND, centre - RADIUS),
                mask_lanes(centre - RADIUS, centre + RADIUS + 1),
                mask_lanes(centre + RADIUS + 1, centre + NEAR_BAND + 1),
                mask_lanes(centre + NEAR_BAND + 1, LANE_COUNT),
            )
            column_sums = (
                sum_columns(grid, planes, left, 0, row - NEAR_BAND),
                sum_columns(grid, planes, left, row - NEAR_BAND, row - RADIUS),
                sum_columns(grid, planes, left, row - RADIUS, row + RADIUS + 1),
                sum_columns(grid, planes, left, row + RADIUS + 1, row + NEAR_BAND + 1),
                sum_columns(grid, planes, left, row + NEAR_BAND + 1, grid.rows),
            )
            for block_row in range(5):
                for block_column in range(5):
                    if block_row != 2 or block_column != 2:  # The central block is the window.
                        offset = _ZONES[block_row, block_column] * LANE_COUNT
                        block_sums = column_sums[block_row] * column_masks[block_column]
                        store_vector(zones, offset, load_vector(zones, offset) + block_sums)
        return sum_rows(zones, 2 * pose[HEADING])

    return sum_zones


@inlined
def _load_excess_mean(counts: Array, cell: int) -> FloatVector:
    """Return max(2·mean − 1, 0)."""
    a, b = load_vector(counts[ALPHA], cell), load_vector(counts[BETA], cell)
    return compute_maximum(a - b, 0) / (a + b)


_sum_excess_means = compose_zone_sums(_load_excess_mean)


@inlined
def _write_sightings(block_indices: Array, weights: Array, readings: Array, view: Array) -> None:
    """Zero SIGHTINGS to LAST_MOVE, and write SIGHTINGS. Taps outside its block overwrite FOUND."""
    store_vector(view, SIGHTINGS.start, 0)
    store_vector(view, TIME_LEFT.start - LANE_COUNT, 0)
    block = view[SIGHTINGS.start :]
    for tap in range(len(readings)):
        block[block_indices[tap]] = weights[tap] * np.float32(2 * max(readings[tap], MISS))


@inlined
def _write_crowding_and_rank(agent: int, heard: Array, view: Array) -> None:
    for other in range(len(heard)):
        ahead, right = to_body_frame(heard[agent], heard[other, ROW], heard[other, COLUMN])
        if ahead == 0 and right == 0:
            view[RANK.start] += other < agent
        else:
            # A direction is diagonal unless one offset is more than twice the other.
            compass_row = 1 - np.sign(ahead) * (2 * abs(ahead) >= abs(right))
            compass_column = 1 + np.sign(right) * (2 * abs(right) >= abs(ahead))
            view[CROWDING.start + _COMPASS[compass_row, compass_column]] += 1
    for index in range(CROWDING.start, TEAM_SIZE):
        view[index] /= view[index] + np.float32(1)


@inlined
def _write_teammates(agent: int, heard: Array, ages: Array, view: Array) -> None:
    """Write TEAMMATES by a selection sort on (Manhattan distance, index)."""
    pose, team_size, previous_key = heard[agent], len(heard), -1
    for slot in range(min(NEAREST, team_size - 1)):
        min_key, nearest = 2**62, 0
        for other in range(team_size):
            ahead, right = to_body_frame(pose, heard[other, ROW], heard[other, COLUMN])
            sort_key = (abs(ahead) + abs(right)) * team_size + other
            if other != agent and previous_key < sort_key < min_key:
                min_key, nearest = sort_key, other
        previous_key, start = min_key, TEAMMATES.start + slot * PER_TEAMMATE
        ahead, right = to_body_frame(pose, heard[nearest, ROW], heard[nearest, COLUMN])
        relative_heading = (heard[nearest, HEADING] - pose[HEADING]) & 3
        view[start] = 1 / (1 + ages[nearest])
        view[start + 1] = ahead / (abs(ahead) + RADIUS)
        view[start + 2] = right / (abs(right) + RADIUS)
        view[start + 3] = -STEP_OFFSETS[relative_heading, ROW]
        view[start + 4] = STEP_OFFSETS[relative_heading, COLUMN]


@inlined
def write_team_features(knowledge: Knowledge, agent: int, view: Array) -> None:
    """Write `view[SOLO_SIZE:TEAM_SIZE]`, float32, for `agent` from its `knowledge`."""
    for index in range(SOLO_SIZE, TEAM_SIZE):
        view[index] = 0
    _write_teammates(agent, knowledge.heard, knowledge.ages, view)
    _write_crowding_and_rank(agent, knowledge.heard, view)


@inlined
def write_solo_view(world: World, world_index: int, agent: int, view: Array) -> None:
    """Write `view[:SOLO_SIZE]`, float32, for `agent` of `world` at `world_index`."""
    if len(view) < SOLO_SIZE:
        raise ValueError(WRONG_SIZE_MESSAGE)
    knowledge, sensors = get_knowledge(world, world_index, agent), world.sensors
    pose, readings = knowledge.heard[agent], world.readings[world_index, agent]
    _write_windows(knowledge.grid, knowledge.counts, pose, view)
    sums = _sum_excess_means(knowledge.grid, knowledge.counts, pose)
    store_vector(view, SURROUNDINGS.start, sums / (sums + 2))
    _write_sightings(sensors.block_indices[agent], sensors.weights[agent], readings, view)
    view[FOUND.start] = 2 * (world.finds[world_index, agent] > 0)
    view[LAST_MOVE.start :][knowledge.move] = 2
    view[TIME_LEFT.start] = knowledge.time_left


@inlined
def write_view(world: World, world_index: int, agent: int, view: Array) -> None:
    """Write the view of one vehicle.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        view: float32 (n,). n is at least TEAM_SIZE, or SOLO_SIZE for a single vehicle.

    Raises:
        ValueError: If `view` is shorter.
    """
    write_solo_view(world, world_index, agent, view)
    if len(view) >= TEAM_SIZE:
        write_team_features(get_knowledge(world, world_index, agent), agent, view)
    elif world.poses.shape[1] > 1:
        raise ValueError(WRONG_SIZE_MESSAGE)
