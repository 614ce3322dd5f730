"""Gibbs sampling of sparse maps, given readings of rectangles.

A reading is y = x·β + N(0, 1), where β holds each cell's signal and the design row x is the
rectangle's mask / √area. A chain has `SLOT_COUNT` slots. Each is empty, or holds a target with its
own cell and an amplitude from N(μ, τ²), so the number of targets is inferred with their cells.

To resample a slot, remove its target and let e be the residual of the readings. With design
matrix X, N cells and a prior probability ρ that a slot is occupied, each free cell j has

    vⱼ = 1 / (‖Xⱼ‖² + 1/τ²),    aⱼ = vⱼ (Xⱼ·e + μ/τ²),
    wⱼ = ρ / ((1 − ρ) N) · √(vⱼ/τ²) · exp(aⱼ² / (2vⱼ) − μ² / (2τ²)).

The slot takes cell j with weight wⱼ and an amplitude from N(aⱼ, vⱼ), or is empty with weight 1.

The common estimate runs a few chains, and the `bayes` planner many. Arrays over cells are
float32, and `width` below is the cell count rounded up to a multiple of `LANE_COUNT`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.simd import (
    LANE_COUNT,
    allocate_aligned,
    compute_maximum,
    load_vector,
    reduce_max,
    reduce_sum,
    round_up_to_lanes,
    store_vector,
)
from search_envs.recovery.settings import AMPLITUDE_SPREAD
from search_envs.recovery.vectors import add_multiple, approximate_exp, fill_vector
from search_envs.utils.arrays import Array
from search_envs.world.random import Bits, derive_key, sample_normal, uniform

SLOT_COUNT = 32
MAX_DEVIATES = 2 * SLOT_COUNT
"""The maximum number of normal deviates that one sweep draws for one chain."""
EMPTY = -1
SLOT = np.dtype([("cell", np.int32), ("amplitude", np.float32)])

MAX_UNTEMPERED_AMPLITUDE = 16.0
"""Above this amplitude the likelihood is tempered, by scaling the assumed noise with the
amplitude. Otherwise very precise readings leave the chains in wrong local modes.
"""

WEIGHTED_MEAN, OFFSET, HALF_VARIANCE = range(3)
"""The rows of `Statistics.terms`: aⱼ / vⱼ, the offset, and vⱼ / 2, for a chain without targets.
log wⱼ = offset + vⱼ × (aⱼ / vⱼ)² / 2.
"""
_BIRTHS, _MOVES = 2, 3  # rows of `Scratch.residual`
_EXCLUDED = -1e30  # the log weight of padding and of occupied cells


class Statistics(NamedTuple):
    """The sufficient statistics of the readings.

    Attributes:
        gram: float32 (cells, width), the sum over readings of precision × x xᵀ.
        terms: float32 (3, width), with rows `WEIGHTED_MEAN`, `OFFSET` and `HALF_VARIANCE`.
    """

    gram: Array
    terms: Array


class Scratch(NamedTuple):
    """The sampler's temporary arrays.

    Attributes:
        design_row: float32 (width,), one rectangle's x.
        residual: float32 (4, width). `WEIGHTED_MEAN` and `OFFSET` given one chain's targets, then
            the distribution over cells of an empty slot (`_BIRTHS`) and an occupied one (`_MOVES`).
    """

    design_row: Array
    residual: Array


def make_scratch(cell_count: int) -> Scratch:
    """Return zeroed scratch arrays for a grid of `cell_count` cells."""
    return Scratch(
        allocate_aligned((round_up_to_lanes(cell_count),), 0),
        allocate_aligned((_MOVES + 1, round_up_to_lanes(cell_count)), 0),
    )


@inlined
def write_design_row(design_row: Array, region: int, row_spans: Array, column_spans: Array) -> None:
    """Write a rectangle's design row: 1 / √area inside it, and 0 outside.

    Args:
        design_row: float32 (width,), overwritten.
        region: The rectangle's index.
        row_spans: int64 (spans, 2), the (start, stop) of each span of rows.
        column_spans: The same for columns.
    """
    rows, columns = row_spans[region // len(column_spans)], column_spans[region % len(column_spans)]
    scale = 1 / math.sqrt((rows[1] - rows[0]) * (columns[1] - columns[0]))
    fill_vector(design_row, 0.0)
    for row in range(rows[0], rows[1]):
        for column in range(columns[0], columns[1]):
            design_row[row * column_spans[-1, 1] + column] = scale


@inlined
def clear_chains(chains: Array) -> None:
    """Empty every slot of `chains`, a `SLOT` array of shape (chains, `SLOT_COUNT`)."""
    for chain in range(len(chains)):
        for slot in chains[chain]:
            slot.cell = EMPTY


@kernel
def clear_statistics(statistics: Statistics, amplitude: float, expected_targets: float) -> None:
    """Reset the statistics to the prior.

    Args:
        statistics: Overwritten.
        amplitude: μ, a target's mean signal.
        expected_targets: The prior's mean number of targets, ρ × `SLOT_COUNT`.
    """
    gram, terms = statistics
    cell_count, width = gram.shape
    variance = (AMPLITUDE_SPREAD * amplitude) ** 2
    log_odds = math.log(expected_targets / (SLOT_COUNT - expected_targets) / cell_count)
    for cell in range(width):
        terms[WEIGHTED_MEAN, cell] = amplitude / variance
        terms[OFFSET, cell] = (
            log_odds - 0.5 / AMPLITUDE_SPREAD**2 if cell < cell_count else _EXCLUDED
        )
        terms[HALF_VARIANCE, cell] = variance / 2
    for cell in range(cell_count):
        fill_vector(gram[cell], 0.0)


@inlined
def add_reading(
    statistics: Statistics, design_row: Array, reading: float, precision: float
) -> None:
    """Add one reading to the statistics.

    Args:
        statistics: Modified in place.
        design_row: float32 (width,), the reading's x.
        reading: The measured value.
        precision: 1 / the assumed variance of its noise.
    """
    gram, terms = statistics
    start, stop = 0, len(design_row)
    while start < stop and not reduce_max(load_vector(design_row, start)):
        start += LANE_COUNT
    while start < stop and not reduce_max(load_vector(design_row, stop - LANE_COUNT)):
        stop -= LANE_COUNT
    for cell in range(start, stop):
        if design_row[cell]:
            weight = precision * design_row[cell]
            add_multiple(gram[cell][start:stop], design_row[start:stop], weight)
            shrinkage = 1 + 2 * terms[HALF_VARIANCE, cell] * weight * design_row[cell]
            terms[WEIGHTED_MEAN, cell] += weight * reading
            terms[OFFSET, cell] -= 0.5 * math.log(shrinkage)
            terms[HALF_VARIANCE, cell] /= shrinkage


class _RandomSource(NamedTuple):
    """The random numbers of one pass over one chain.

    Attributes:
        key: The pass's random key.
        cached_deviates: See `sweep_chains`.
        cache_offset: The index of this chain's first deviate in `cached_deviates`.
    """

    key: Bits
    cached_deviates: Any
    cache_offset: int


@inlined
def _sample_normal(key: Bits, index: int, cached_deviates: Any, cache_offset: int) -> float:
    if cached_deviates is None:
        return sample_normal(key, index)
    if math.isnan(cached_deviates[cache_offset + index]):
        cached_deviates[cache_offset + index] = sample_normal(key, index)
    return float(cached_deviates[cache_offset + index])


@kernel
def run_gibbs_sweep(
    chains: Array, statistics: Statistics, residual: Array, key: Bits, probabilities: Array
) -> None:
    """Call `sweep_chains` from Python, with the same arguments and no `cached_deviates`."""
    sweep_chains(chains, statistics, residual, key, probabilities, None)


@inlined
def sweep_chains(
    chains: Array,
    statistics: Statistics,
    residual: Array,
    key: Bits,
    probabilities: Array,
    cached_deviates: Any,
) -> None:
    """Resample every slot of every chain, and estimate each cell's probability of a target.

    The estimate is Rao–Blackwellised: it averages the conditional distributions that the slots
    were sampled from, which has far less variance than counting the samples.

    Args:
        chains: `SLOT` (chains, `SLOT_COUNT`), modified in place.
        statistics: The statistics of the readings.
        residual: `Scratch.residual`, overwritten.
        key: The sweep's random key.
        probabilities: float32 (width,), overwritten with the estimate.
        cached_deviates: None, or float64 (chains × `MAX_DEVIATES`,): the normal deviates of earlier
            sweeps with this `key`. NaN entries are computed and stored when first used.
    """
    fill_vector(probabilities, 0.0)
    for chain in range(len(chains)):
        chain_key, slots, cache_offset = derive_key(key, chain), chains[chain], chain * MAX_DEVIATES
        _resample_amplitudes(
            slots,
            statistics,
            residual,
            _RandomSource(derive_key(chain_key, 0), cached_deviates, cache_offset),
        )
        source = _RandomSource(derive_key(chain_key, 1), cached_deviates, cache_offset)
        _resample_cells(slots, statistics, residual, source, probabilities)
    for offset in range(0, len(probabilities), LANE_COUNT):
        negated_mean = load_vector(probabilities, offset) / -len(chains)
        store_vector(probabilities, offset, 0 - compute_maximum(negated_mean, -1))  # min(mean, 1)


@inlined
def _resample_amplitudes(
    slots: Array, statistics: Statistics, residual: Array, source: _RandomSource
) -> None:
    """Initialise `residual` for a chain's `slots`, then resample each target's amplitude."""
    for row in (WEIGHTED_MEAN, OFFSET):
        for offset in range(0, residual.shape[1], LANE_COUNT):
            store_vector(residual[row], offset, load_vector(statistics.terms[row], offset))
    for slot in slots:
        if slot.cell != EMPTY:
            _add_target(slot, statistics, residual)
    for index, slot in enumerate(slots):
        if slot.cell != EMPTY:
            _remove_target(slot, statistics, residual)
            deviate = _sample_normal(source.key, index, source.cached_deviates, source.cache_offset)
            _sample_amplitude(slot, statistics, residual, deviate)
            _add_target(slot, statistics, residual)


@inlined
def _resample_cells(
    slots: Array,
    statistics: Statistics,
    residual: Array,
    source: _RandomSource,
    probabilities: Array,
) -> None:
    """Resample each slot's cell, and add its conditional distribution to `probabilities`.

    All empty slots have the same distribution, so it is reused until the chain changes.
    """
    births, moves = residual[_BIRTHS], residual[_MOVES]
    key, birth_probability, reuse_count = source.key, 0.0, 0
    for index, slot in enumerate(slots):
        if slot.cell == EMPTY:
            if not reuse_count:
                birth_probability = _write_slot_distribution(statistics, residual, births)
            reuse_count += 1
            cell = _sample_cell(births, birth_probability, uniform(key, index))
        else:
            _remove_target(slot, statistics, residual)
            cell = _sample_cell(
                moves, _write_slot_distribution(statistics, residual, moves), uniform(key, index)
            )
            add_multiple(probabilities, moves, 1)
        if cell != slot.cell:
            add_multiple(probabilities, births, reuse_count)
            slot.cell, reuse_count = cell, 0
            if cell != EMPTY:
                deviate = _sample_normal(
                    key, SLOT_COUNT + index, source.cached_deviates, source.cache_offset
                )
                _sample_amplitude(slot, statistics, residual, deviate)
        if cell != EMPTY:
            _add_target(slot, statistics, residual)
    add_multiple(probabilities, births, reuse_count)


@inlined
def _add_target(slot: Any, statistics: Statistics, residual: Array) -> None:
    add_multiple(residual[WEIGHTED_MEAN], statistics.gram[slot.cell], -slot.amplitude)
    residual[OFFSET, slot.cell] = _EXCLUDED


@inlined
def _remove_target(slot: Any, statistics: Statistics, residual: Array) -> None:
    add_multiple(residual[WEIGHTED_MEAN], statistics.gram[slot.cell], slot.amplitude)
    residual[OFFSET, slot.cell] = statistics.terms[OFFSET, slot.cell]


@inlined
def _sample_amplitude(slot: Any, statistics: Statistics, residual: Array, deviate: float) -> None:
    variance = 2 * statistics.terms[HALF_VARIANCE, slot.cell]
    slot.amplitude = variance * residual[WEIGHTED_MEAN, slot.cell] + math.sqrt(variance) * deviate


@inlined
def _write_slot_distribution(statistics: Statistics, residual: Array, weights: Array) -> float:
    """Write a slot's probability of each cell to `weights`. Return their sum, P(occupied)."""
    half_variances = statistics.terms[HALF_VARIANCE]
    maxima = sums = compute_maximum(0, 0)
    for offset in range(0, len(weights), LANE_COUNT):
        weighted_means = load_vector(residual[WEIGHTED_MEAN], offset)
        log_odds = (
            load_vector(residual[OFFSET], offset)
            + load_vector(half_variances, offset) * weighted_means * weighted_means
        )
        store_vector(weights, offset, log_odds)
        maxima = compute_maximum(maxima, log_odds)
    max_log_odds = reduce_max(maxima)
    for offset in range(0, len(weights), LANE_COUNT):
        odds = approximate_exp(load_vector(weights, offset) - max_log_odds)
        store_vector(weights, offset, odds)
        sums += odds
    scale = 1 / (reduce_sum(sums) + (math.exp(-max_log_odds) if max_log_odds < 20 else 0))
    for offset in range(0, len(weights), LANE_COUNT):
        store_vector(weights, offset, load_vector(weights, offset) * scale)
    return float(reduce_sum(sums) * scale)


@inlined
def _sample_cell(weights: Array, total_weight: float, remainder: float) -> int:
    """Return the cell that the uniform variate `remainder` selects from `weights`, or `EMPTY`."""
    if remainder < total_weight:
        for offset in range(0, len(weights), LANE_COUNT):
            block_weight = reduce_sum(load_vector(weights, offset))
            if remainder < block_weight:
                for cell in range(offset, offset + LANE_COUNT):
                    remainder -= weights[cell]
                    if remainder < 0:
                        return cell
                break
            remainder -= block_weight
    return EMPTY
