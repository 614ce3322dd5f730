"""Sparse Bayesian learning: the posterior that SPATS samples.

The readings are y = Xβ + N(0, I), for the design matrix X and the signal β, so divide each row by
its noise's standard deviation first. Under the prior β ~ N(0, Σ₀), the posterior is N(m, Σ) with

    K = Σ₀Xᵀ (I + XΣ₀Xᵀ)⁻¹,    m = Ky,    Σ = Σ₀ − KXΣ₀.

Expectation maximisation (EM) fits Σ₀ = diag(γ) ⊗ B, for G blocks of L consecutive cells, which
drives most scales γ toward 0. With S_g = Σ_gg + m_g m_gᵀ for block g, one round is

    γ_g ← tr(B⁻¹S_g) / L,    then    B ← (1/G) ∑_g S_g / γ_g.

For L = 1 this is γⱼ ← Σⱼⱼ + mⱼ².
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import ndtri

from baselines.methods.gaussian import Gaussian, add_multiple, multiply_blocks
from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array
from search_envs.world.random import derive_keys, uniforms

EM_ROUNDS = 30
_ROW_ALIGNMENT = 16
"""Workspace rows are padded to a multiple of this, so vectorised loops have no scalar remainder."""
_START_STREAM, _SAMPLE_STREAM = range(2)


class _SparseColumns(NamedTuple):
    """The distinct columns of a design matrix, in compressed sparse column form.

    Attributes:
        cell_columns: uint64 (cells,), the index of each cell's distinct column.
        starts: int64 (columns + 1,). Column c's non-zeros are `starts[c]:starts[c + 1]`.
        rows: uint64 (non-zeros,), their rows.
        values: float64 (non-zeros,), their values.
    """

    cell_columns: Array
    starts: Array
    rows: Array
    values: Array


def compute_posterior(prior: Array, design: Array, readings: Array) -> Gaussian:
    """Condition a zero-mean prior on readings.

    Args:
        prior: float64 (blocks, length, length), the diagonal blocks of Σ₀.
        design: float64 (readings, cells).
        readings: float64 (readings,).

    Returns:
        N(m, Σ).
    """
    cross_covariance = multiply_blocks(prior, design.T)
    whitener = _compute_whitener(design @ cross_covariance)
    factor = cross_covariance @ whitener
    return Gaussian(factor @ (readings @ whitener), prior, factor)


def fit_variances(design: Array, readings: Array, initial: Array) -> Array:
    """Fit a diagonal Σ₀ by `EM_ROUNDS` rounds of EM.

    Args:
        design: float64 (readings, cells).
        readings: (readings,).
        initial: (cells,), the initial variances.

    Returns:
        float64 (cells,), each cell's prior variance.
    """
    variances, reading_count, columns = (
        initial.astype(np.float64),
        len(design),
        _compress_columns(design),
    )
    workspace = np.zeros(
        (2 * reading_count + 2, -(-reading_count // _ROW_ALIGNMENT) * _ROW_ALIGNMENT)
    )
    per_column = np.empty(len(columns.starts) - 1)
    readings = np.ascontiguousarray(readings, np.float64)
    _run_variance_em(variances, columns, readings, workspace, per_column)
    return variances


def _compress_columns(design: Array) -> _SparseColumns:
    """Merge equal columns. Cells in the same rectangles have one, so EM processes it once."""
    fingerprints = np.cos(np.arange(len(design))) @ design
    _, first_indices, cell_columns = np.unique(fingerprints, return_index=True, return_inverse=True)
    distinct = design.T[first_indices]
    columns, rows = distinct.nonzero()
    starts = columns.searchsorted(np.arange(len(first_indices) + 1))
    return _SparseColumns(
        cell_columns.astype(np.uint64), starts, rows.astype(np.uint64), distinct[columns, rows]
    )


def fit_blocks(design: Array, readings: Array, initial: Array, length: int) -> Array:
    """Fit a block-diagonal Σ₀ by `EM_ROUNDS` rounds of EM, starting from B = I.

    A short last block is padded with unobserved cells. B (`shape`) becomes nearly singular, so no
    step inverts it.

    Args:
        design: float64 (readings, cells).
        readings: float64 (readings,).
        initial: (blocks,), the initial scales γ.
        length: L, the number of cells in a block.

    Returns:
        float64 (blocks, length, length), the blocks γ_g B.
    """
    (reading_count, cell_count), block_count = design.shape, len(initial)
    padded = np.zeros((reading_count, block_count * length))
    padded[:, :cell_count] = design
    scales, shape = initial, np.eye(length)
    # With Z = mix @ design, a block's second moment is
    # scale · shape + scale² · shape @ Zᵀ @ diag(signs) @ Z @ shape.
    mix, signs = np.empty((reading_count + 1, reading_count)), np.append(-np.ones(reading_count), 1)
    for _ in range(EM_ROUNDS):
        shaped = (padded.reshape(-1, length) @ shape).reshape(padded.shape)
        whitener = _compute_whitener((shaped * scales.repeat(length)) @ padded.T)
        mix[:-1], mix[-1] = whitener.T, whitener @ (readings @ whitener)
        mixed = (mix @ shaped).reshape(reading_count + 1, block_count, length)
        traces = signs @ np.vecdot(mixed, (mix @ padded).reshape(mixed.shape))
        growth = 1 + scales * traces / length
        weighted = mixed * (signs[:, np.newaxis] * (scales / growth))[..., np.newaxis]
        shape = (1 / growth).sum() * shape + weighted.reshape(-1, length).T @ mixed.reshape(
            -1, length
        )
        shape = (shape + shape.T) / (2 * block_count)
        scales = scales * growth
    return np.asarray(scales[:, np.newaxis, np.newaxis] * shape)


def fit_independent_cells(
    precision: Array, weighted_sum: Array, prior: Array
) -> tuple[Array, Array]:
    """Run EM and compute the posterior when each reading covers a single cell.

    Args:
        precision: Per cell, the sum of 1 / noise variance over its readings. Any shape.
        weighted_sum: Per cell, the sum of reading / noise variance.
        prior: Per cell, the initial prior variance.

    Returns:
        The posterior mean and variance, with the broadcast shape.
    """
    for _ in range(EM_ROUNDS + 1):
        variance = prior / (1 + prior * precision)
        mean = variance * weighted_sum
        prior = variance + mean**2
    return mean, variance


def sample_independent_cells(
    precision: Array, weighted_sum: Array, keys: Array, dtype: DTypeLike = np.float64
) -> tuple[Array, Array, Array]:
    """Run `fit_independent_cells` from uniform initial variances, and sample its posterior.

    Args:
        precision: (batch, rows, columns); see `fit_independent_cells`.
        weighted_sum: (batch, rows, columns).
        keys: uint64 (batch,), random keys.
        dtype: The dtype of the initial variances.

    Returns:
        The posterior mean, its variance, and a sample clipped at 0; each (batch, rows, columns).
    """
    cells = np.arange(math.prod(weighted_sum.shape[1:])).reshape(weighted_sum.shape[1:])
    keys = keys[:, np.newaxis, np.newaxis]
    initial = uniforms(derive_keys(keys, _START_STREAM), cells).astype(dtype, copy=False)
    mean, variance = fit_independent_cells(precision, weighted_sum, initial)
    normals = ndtri(uniforms(derive_keys(keys, _SAMPLE_STREAM), cells).clip(1e-16))
    return mean, variance, np.maximum(mean + np.sqrt(variance) * normals, 0)


def _compute_whitener(gram: Array) -> Array:
    """L⁻ᵀ, where L Lᵀ = I + gram. Overwrites `gram`."""
    whitener = np.zeros(gram.shape)
    _invert_factor(gram, whitener)
    return whitener


@kernel
def _invert_factor(gram: Array, whitener: Array) -> None:
    """Write the upper triangle of L⁻ᵀ, by Gaussian elimination of I + gram in place."""
    for pivot in range(len(gram)):
        diagonal, gram[pivot, pivot] = gram[pivot, pivot] + 1, 1
        inverse = 1 / diagonal
        for row in range(pivot + 1, len(gram)):
            factor, gram[row, pivot] = gram[row, pivot] * inverse, 0
            if factor:
                add_multiple(gram[row], gram[pivot], -factor)
        scale = math.sqrt(inverse)
        for row in range(pivot + 1):
            whitener[row, pivot] = gram[pivot, row] * scale


@kernel
def _run_variance_em(
    variances: Array, columns: _SparseColumns, readings: Array, workspace: Array, per_column: Array
) -> None:
    """Update `variances` in place. These sparse loops are faster than BLAS at this size.

    BLAS's threads also stall on such small matrices.
    """
    reading_count = len(readings)
    gram, whitener = workspace[:reading_count], workspace[reading_count:-2]
    whitened_column, whitened_readings = workspace[-2], workspace[-1]
    for _ in range(EM_ROUNDS):
        _fill_zeros(per_column)
        for cell, variance in enumerate(variances):
            per_column[columns.cell_columns[cell]] += variance
        _write_gram(per_column, columns, gram)
        _invert_factor(gram, whitener)
        _fill_zeros(whitened_readings)
        for row, reading in enumerate(readings):
            add_multiple(whitened_readings, whitener[row], reading)
        for column in range(len(per_column)):
            _fill_zeros(whitened_column)
            for entry in range(columns.starts[column], columns.starts[column + 1]):
                add_multiple(whitened_column, whitener[columns.rows[entry]], columns.values[entry])
            explained = correlation = 0.0
            for row in range(reading_count):
                explained += whitened_column[row] * whitened_column[row]
                correlation += whitened_column[row] * whitened_readings[row]
            per_column[column] = correlation**2 - explained
        for cell, variance in enumerate(variances):
            variances[cell] = max(
                variance + variance**2 * per_column[columns.cell_columns[cell]], 0
            )


@inlined
def _write_gram(variances: Array, columns: _SparseColumns, gram: Array) -> None:
    """design @ diag(variances) @ designᵀ, given the total variance of each distinct column."""
    for row in range(len(gram)):
        _fill_zeros(gram[row])
    for column, variance in enumerate(variances):
        entries = slice(columns.starts[column], columns.starts[column + 1])
        rows, values = columns.rows[entries], columns.values[entries]
        for first in range(len(rows)):
            target, weight = gram[rows[first]], variance * values[first]
            for second in range(first + 1):
                target[rows[second]] += weight * values[second]
    for row in range(len(gram)):
        for column in range(row):
            gram[column, row] = gram[row, column]


@inlined
def _fill_zeros(values: Array) -> None:
    for index in range(len(values)):
        values[index] = 0
