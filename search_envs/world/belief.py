"""Prediction and measurement updates of a belief. None of them needs a `World`.

A belief is a Beta(a, b) distribution per cell, stored as `counts`: float32 (2, cells), a plane of
a and a plane of b. The *evidence* is a − 1 and b − 1. With the transition matrix Q, one prediction
step computes

    a − 1  ←  retention · Q(a − 1)
    b − 1  ←  retention · Q(b − 1) / Q·1

Evidence against a target is averaged over the source cells. If it were transported like a, it
would accumulate exactly where a current concentrates the targets.
"""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.prefetch import MAX_PREFETCH_CELLS, prefetch
from search_envs.compiled.simd import LANE_COUNT, FloatVector, load_vector, store_vector
from search_envs.utils.arrays import Array
from search_envs.world.grid import MARGIN, Grid, get_pose_cell
from search_envs.world.motion import (
    EAST,
    MIN_UNIFORM_RUN,
    NORMALIZER,
    NORTH,
    SOUTH,
    STAY,
    WEST,
    Inflow,
    Motion,
)
from search_envs.world.sensors import NO_READING, SEEN

ALPHA, BETA = 0, 1
"""The indices of the planes of a and b in `counts`."""


class _PlaneUpdate(NamedTuple):
    """The arguments of the in-place propagation of one plane.

    Attributes:
        plane: The counts to update.
        stride: The length of a padded row.
        row_buffer: The evidence of the row above, from before it was overwritten.
        retention: The fraction of the evidence that remains.
        is_averaged: Whether to divide by the total inflow probability, as for b.
        anchor: The plane that the counts decay toward. Read only if `is_anchored`.
        anchor_weight: The fraction of the anchor's evidence to add.
        is_anchored: Whether the counts decay toward `anchor` instead of 1.
    """

    plane: Array
    stride: int
    row_buffer: Array
    retention: np.float32
    is_averaged: bool
    anchor: Array
    anchor_weight: np.float32
    is_anchored: bool


@inlined
def _load_inflow(table: Array, offset: int) -> tuple[FloatVector, ...]:
    north, east = load_vector(table[NORTH], offset), load_vector(table[EAST], offset)
    south, west = load_vector(table[SOUTH], offset), load_vector(table[WEST], offset)
    stay, normalizer = load_vector(table[STAY], offset), load_vector(table[NORMALIZER], offset)
    return north, east, south, west, stay, normalizer


@inlined
def _propagate_block(
    update: _PlaneUpdate, probabilities: Any, cell: int, column: int, carry: Any
) -> tuple[FloatVector, ...]:
    """Update `LANE_COUNT` cells from `cell` on, and return the next block's `carry`.

    `carry` is the old evidence (left, above, centre), part of which the last block overwrote.
    """
    plane, stride, retention = update.plane, update.stride, update.retention
    (left, above, centre), (north, east, south, west, stay, normalizer) = carry, probabilities
    if stride != LANE_COUNT:
        above, centre = load_vector(update.row_buffer, column), load_vector(plane, cell) - 1
        store_vector(update.row_buffer, column, centre)
    # Omitting this prefetch adds 11% to a step at num_envs=10000.
    prefetch(plane, cell + min(len(plane), MAX_PREFETCH_CELLS))
    right, below = load_vector(plane, cell + 1) - 1, load_vector(plane, cell + stride) - 1
    arriving = stay * centre + (east * left + west * right) + (south * above + north * below)
    counts = 1 + (retention * normalizer * arriving if update.is_averaged else retention * arriving)
    if update.is_anchored:
        counts += update.anchor_weight * (load_vector(update.anchor, cell) - 1)
    left = load_vector(plane, cell + LANE_COUNT - 1) - 1
    store_vector(plane, cell, counts)
    return left, centre, below


@inlined
def _propagate_columns(
    update: _PlaneUpdate, table: Array, offset: int, cell: int, start: int, stop: int, carry: Any
) -> Any:
    """Update columns `start:stop` of the row that begins at `cell`, and at `offset` in `table`."""
    for block in range(start // LANE_COUNT, stop // LANE_COUNT):
        column = block * LANE_COUNT
        probabilities = _load_inflow(table, offset + column)
        carry = _propagate_block(update, probabilities, cell + column, column, carry)
    return carry


@inlined
def _propagate_plane(update: _PlaneUpdate, inflow: Inflow) -> None:
    plane, stride, table = update.plane, update.stride, inflow.probabilities
    cell = MARGIN * stride
    left, above = load_vector(plane, cell - 1) - 1, load_vector(plane, 0) - 1
    carry = left, above, load_vector(plane, cell) - 1
    if stride == LANE_COUNT:  # Rows stay in registers. Omitting this case adds 7% to a step.
        for row in inflow.rows:
            carry = _propagate_block(update, _load_inflow(table, row.offset), cell, 0, carry)
            cell += LANE_COUNT
        return
    for row in inflow.rows:
        start = 0
        if stride >= MIN_UNIFORM_RUN and row.uniform_stop > 0:
            carry = _propagate_columns(update, table, row.offset, cell, 0, row.uniform_start, carry)
            run, start = table[:, row.offset + row.uniform_start], row.uniform_stop
            scalars = run[NORTH], run[EAST], run[SOUTH], run[WEST], run[STAY], run[NORMALIZER]
            for block in range(row.uniform_start // LANE_COUNT, start // LANE_COUNT):
                column = block * LANE_COUNT
                carry = _propagate_block(update, scalars, cell + column, column, carry)
        carry = _propagate_columns(update, table, row.offset, cell, start, stride, carry)
        cell += stride


@inlined
def propagate_toward_anchor(
    grid: Grid,
    inflow: Inflow,
    retention: float,
    counts: Array,
    row_buffer: Array,
    anchor: Array,
    is_anchored: bool,
) -> None:
    """Propagate a belief by one step, in place, and optionally decay it toward another belief.

    Args:
        grid: The grid.
        inflow: The transition probabilities.
        retention: The fraction of the evidence that remains.
        counts: float32 (2, cells), the belief.
        row_buffer: float32 (2, stride), a workspace.
        anchor: float32 (2, cells). `1 − retention` times its evidence is added.
        is_anchored: If false, `anchor` is ignored.
    """
    stride, kept, added = grid.stride, np.float32(retention), np.float32(1 - retention)
    alpha = _PlaneUpdate(
        counts[ALPHA], stride, row_buffer[ALPHA], kept, False, anchor[ALPHA], added, is_anchored
    )
    beta = _PlaneUpdate(
        counts[BETA], stride, row_buffer[BETA], kept, True, anchor[BETA], added, is_anchored
    )
    _propagate_plane(alpha, inflow)
    _propagate_plane(beta, inflow)


@inlined
def propagate_counts(
    grid: Grid, inflow: Inflow, retention: float, counts: Array, row_buffer: Array
) -> None:
    """Propagate a belief by one step, in place, and decay it toward Beta(1, 1).

    Args:
        grid: The grid.
        inflow: The transition probabilities.
        retention: The fraction of the evidence that remains.
        counts: float32 (2, cells), the belief.
        row_buffer: float32 (2, stride), a workspace.
    """
    propagate_toward_anchor(grid, inflow, retention, counts, row_buffer, counts, False)


@inlined
def predict_beliefs(
    grid: Grid, motion: Motion, inflow: Inflow, counts: Array, anchor: Array, row_buffer: Array
) -> None:
    """Apply the prediction step to all beliefs of one world, and to their anchor.

    Args:
        grid: The grid.
        motion: The decay rate, and whether there is an anchor.
        inflow: The transition probabilities: `motion.inflow`, or those of the world's own area.
        counts: float32 (beliefs, 2, cells), updated in place.
        anchor: float32 (2, cells), the propagated prior. Accessed only if `motion.is_anchored`.
        row_buffer: float32 (2, stride), a workspace.
    """
    if motion.is_anchored:
        propagate_counts(grid, inflow, 1.0, anchor, row_buffer)
    for belief in range(0 if motion.is_static else len(counts)):
        propagate_toward_anchor(
            grid, inflow, motion.retention, counts[belief], row_buffer, anchor, motion.is_anchored
        )


@inlined
def apply_readings(counts: Array, weights: Array, footprint: Array, readings: Array) -> None:
    """Add one vehicle's readings to a belief: each weight to a if SEEN, and to b if MISS.

    Args:
        counts: float32 (2, cells), updated in place.
        weights: float32 (taps,), the evidence of one reading.
        footprint: uint32 (taps,), the cell of each tap.
        readings: int8 (taps,): SEEN, MISS or NO_READING.
    """
    for tap in range(len(readings)):
        side = np.uint64(readings[tap] != SEEN)
        is_read = min(readings[tap] - NO_READING, 1)  # A comparison would compile to a branch.
        counts[side, footprint[tap]] += weights[tap] * np.float32(is_read)


@inlined
def clear_visited(grid: Grid, counts: Array, poses: Array, ages: Array) -> None:
    """Set a = 1 and add 1 to b, once per cell, where a vehicle is known to be.

    Args:
        grid: The grid.
        counts: float32 (2, cells), updated in place.
        poses: int64 (vehicles, 3).
        ages: int64 (vehicles,), the steps since each pose was received. Only age 0 is applied.
    """
    for agent in range(len(poses)):
        if ages[agent] == 0:
            counts[ALPHA, get_pose_cell(grid, poses[agent])] = 0  # A marker: counts are at least 1.
    for agent in range(len(poses)):
        cell = get_pose_cell(grid, poses[agent])
        if counts[ALPHA, cell] == 0:
            counts[ALPHA, cell] = 1
            counts[BETA, cell] += 1


@inlined
def apply_step_readings(
    grid: Grid,
    weights: Array,
    footprints: Array,
    readings: Array,
    poses: Array,
    ages: Array,
    counts: Array,
) -> None:
    """Apply the measurement step to a belief: the readings received, then the visited cells.

    Args:
        grid: The grid.
        weights: float32 (vehicles, taps), the evidence of one reading.
        footprints: uint32 (vehicles, taps), the cell of each tap.
        readings: int8 (vehicles, taps).
        poses: int64 (vehicles, 3).
        ages: int64 (vehicles,), the steps since each one's last message. Only age 0 is applied.
        counts: float32 (2, cells), updated in place.
    """
    for agent in range(len(ages)):
        if ages[agent] == 0:
            apply_readings(counts, weights[agent], footprints[agent], readings[agent])
    clear_visited(grid, counts, poses, ages)
