"""The Markov chain of target motion, and the lookup tables that kernels read it from."""

import math
from typing import NamedTuple

import numpy as np

from search_envs.compiled.simd import LANE_COUNT, allocate_aligned
from search_envs.config.area import AreaSettings
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world.grid import Grid

NORTH, EAST, SOUTH, WEST, STAY = range(5)
"""Indices along a direction axis."""
NORMALIZER = 5
"""The index, in `Inflow.probabilities`, of the reciprocal of the sum over the five directions."""
SOJOURNS_PER_HALF_LIFE = 10
EXIT_BITS = 30
"""`Motion.exits` holds fixed-point probabilities with this many fractional bits."""

INFLOW_ROW = np.dtype(
    [("offset", np.int64), ("uniform_start", np.int64), ("uniform_stop", np.int64)]
)
"""A grid row's offset in `Inflow.probabilities`, and a range of columns with equal probabilities.

The range is 0:0 if there is none. Its probabilities stay in registers; omitting this adds 20% to
a step on a 660×660 grid.
"""
MIN_UNIFORM_RUN = 4 * LANE_COUNT
"""The minimum length of such a range."""


class Inflow(NamedTuple):
    """The believed transition probabilities, indexed by the destination cell.

    A row that equals the row above is not stored again, so that large grids fit the CPU cache.

    Attributes:
        probabilities: float32 (6, stored rows · stride). For each direction, the probability of
            arriving by a step that way; at NORMALIZER, 1 over their sum, or 0 if the sum is 0.
        rows: INFLOW_ROW (rows,).
    """

    probabilities: Array
    rows: Array


class Motion(NamedTuple):
    """How targets move, and how a belief follows them.

    Attributes:
        exits: int32 (cells, 4). The true cumulative probability of moving north, east, south and
            west, times 2**EXIT_BITS.
        strides: int64 (5,), the change of the cell index for each direction.
        inflow: The believed transition probabilities.
        retention: The fraction of the evidence that remains after a prediction step.
        is_static: Whether a prediction step leaves the belief unchanged.
        is_anchored: Whether the belief decays toward the propagated prior instead of Beta(1, 1).
    """

    exits: Array
    strides: Array
    inflow: Inflow
    retention: float
    is_static: bool
    is_anchored: bool


def shift_map(maps: Array, direction: int) -> Array:
    """Return `maps` (rows, columns, ...) moved one cell in `direction`, and filled with zeros."""
    rows, columns = maps.shape[:2]
    padded = np.zeros((rows + 2, columns + 2, *maps.shape[2:]), maps.dtype)  # `np.pad` is slower
    padded[1:-1, 1:-1] = maps
    row, column = 1 - STEP_OFFSETS[direction]
    return padded[row : row + rows, column : column + columns]


def compute_transitions(settings: AreaSettings) -> Array:
    """Return a target's transition probabilities.

    Args:
        settings: The area. Pass `settings.apply_truth()` for the true motion.

    Returns:
        float64 (rows, columns, 5): north, east, south, west and staying. They sum to 1.
    """
    is_open = settings.open_cells
    is_allowed = np.stack(
        [shift_map(is_open, (direction + 2) % 4) & is_open for direction in range(4)], axis=-1
    )
    weights = _get_walk_weights(settings).copy()
    weights[..., :STAY] *= is_allowed
    weights[..., STAY] += weights.sum(axis=-1) == 0
    transitions: Array = weights / weights.sum(axis=-1, keepdims=True)
    drift = _compute_drift_probabilities(settings)
    transitions *= np.maximum(1 - drift.sum(axis=-1, keepdims=True), 0)
    transitions[..., :STAY] += drift * is_allowed
    transitions[..., STAY] += (drift * ~is_allowed).sum(axis=-1)
    return transitions


def _get_walk_weights(settings: AreaSettings) -> Array:
    """Return the random walk's unnormalised weights (rows, columns, 5), ignoring obstacles."""
    if settings.motion_weights is not None:
        return np.asarray(settings.motion_weights / settings.motion_weights.max())
    weights = (
        [0, 0, 0, 0, 1] if settings.stay_weight == math.inf else [1] * 4 + [settings.stay_weight]
    )
    return np.broadcast_to(np.array(weights, float), (*settings.shape, 5))


def _compute_drift_probabilities(settings: AreaSettings) -> Array:
    """Return the probability (rows, columns, 4) that `drift` moves a target in each direction."""
    drift = np.broadcast_to(
        (0, 0) if settings.drift is None else settings.drift, (*settings.shape, 2)
    )
    return np.asarray(np.maximum(drift @ STEP_OFFSETS[:STAY].T, 0), float)


def compute_exit_probability(settings: AreaSettings) -> float:
    """Return the mean probability under `settings` that an unobstructed target leaves its cell."""
    weights = _get_walk_weights(settings)
    walk = weights[..., :STAY].sum(axis=-1) / np.maximum(weights.sum(axis=-1), 1e-300)
    drift = _compute_drift_probabilities(settings).sum(axis=-1)
    return float((drift + (1 - drift) * walk)[settings.open_cells].mean())


def compute_half_life(settings: AreaSettings) -> float:
    """Return `settings.half_life` in steps or, if it is None, ten mean sojourn times."""
    if settings.half_life is not None:
        return settings.half_life
    exit_probability = compute_exit_probability(settings)
    return SOJOURNS_PER_HALF_LIFE / exit_probability if exit_probability > 0 else math.inf


def scale_transition_odds(transitions: Array, step_count: int) -> Array:
    """Approximate several steps of slow targets by one step.

    Args:
        transitions: float (..., 5), as from `compute_transitions`.
        step_count: The factor on the odds of moving against staying.

    Returns:
        Transition probabilities of the same shape.
    """
    weights = transitions * [*[step_count] * STAY, 1]
    return transitions if step_count == 1 else weights / weights.sum(axis=-1, keepdims=True)


def make_motion(settings: AreaSettings, grid: Grid, belief_period: int = 1) -> Motion:
    """Build the motion tables of an area.

    Args:
        settings: The area. Its `truth` affects `exits` only.
        grid: Its grid.
        belief_period: The belief is propagated once in this many steps.

    Returns:
        The tables.
    """
    believed = compute_transitions(settings)
    actual = compute_transitions(settings.apply_truth()) if settings.truth else believed
    exits = np.zeros((len(grid.terrain), 4), np.int32)
    cumulative = np.moveaxis(actual[..., :STAY].cumsum(axis=-1), -1, 0)
    grid.to_maps(exits.T)[...] = np.rint(cumulative * 2**EXIT_BITS)

    believed = scale_transition_odds(believed, belief_period)
    inflow = settings.open_cells * np.stack(
        [shift_map(believed[..., direction], direction) for direction in range(5)]
    )
    inflow[inflow < 1e-20] = 0  # Otherwise the normalizer could overflow float32.
    total = inflow.sum(axis=0)
    normalizer = np.divide(1, total, out=np.zeros(settings.shape), where=total > 0)
    retention = 0.5 ** (belief_period / compute_half_life(settings))
    return Motion(
        exits,
        STEP_OFFSETS @ (grid.stride, 1),
        _compress_inflow(np.concatenate([inflow, [normalizer]]), grid.stride),
        retention,
        is_static=retention == 1 and not believed[..., :STAY].any(),
        is_anchored=settings.has_prior and retention < 1,
    )


def _compress_inflow(maps: Array, stride: int) -> Inflow:
    """Pad `maps` (6, rows, columns) to `stride`, and drop each row that equals the row above."""
    is_new = np.append(True, (maps[:, 1:] != maps[:, :-1]).any(axis=(0, 2)))
    stored = allocate_aligned((len(maps), int(is_new.sum()), stride), 0)
    stored[..., : maps.shape[2]] = maps[:, is_new]
    rows = np.zeros(stored.shape[1], INFLOW_ROW)
    rows["offset"] = np.arange(len(rows)) * stride
    rows["uniform_start"], rows["uniform_stop"] = _find_uniform_runs(stored)
    return Inflow(stored.reshape(len(maps), -1), rows[is_new.cumsum() - 1])


def _find_uniform_runs(stored: Array) -> tuple[Array, Array]:
    """Return the start and stop column of each row's longest run of constant SIMD blocks."""
    blocks = stored.reshape(*stored.shape[:2], -1, LANE_COUNT)
    is_uniform = (blocks == blocks[..., :1]).all(axis=(0, 3))
    continues_run = is_uniform & (blocks == np.roll(blocks, 1, axis=2)).all(axis=(0, 3))
    block_starts = LANE_COUNT * np.arange(is_uniform.shape[1])
    run_starts = np.maximum.accumulate(np.where(continues_run, 0, block_starts), axis=1)
    lengths = (block_starts + LANE_COUNT - run_starts) * is_uniform
    longest, stops = lengths.max(axis=1), block_starts[lengths.argmax(axis=1)] + LANE_COUNT
    is_long_enough = longest >= MIN_UNIFORM_RUN
    return (stops - longest) * is_long_enough, stops * is_long_enough
