"""The reward of Thompson sampling in closed form, for rectangles and for a camera's wedges.

The reward of a region is minus the expected squared error of the posterior mean after measuring
it, if the sampled map β* is true. Let the posterior be N(m, Σ) and d = m − β*. For a rectangle with
design row x, u = xᵀd and s = 1 + xᵀΣx:

    r(x) = −‖d‖² + 2u·xᵀΣd / s − (1 + u²)·xᵀΣ²x / s².

For a wedge with cells J, noise covariance Λ and K = Σ[:, J] (Σ[J, J] + Λ)⁻¹:

    r(J) = −‖d − K d[J]‖² − tr(KΛKᵀ).

A gain is r + ‖d‖², which has the same maximiser.
"""

import math
from typing import NamedTuple

import numpy as np

from baselines.methods.gaussian import Gaussian
from baselines.recovery.base import TIE_TOLERANCE
from search_envs.compiled.compiling import inlined, kernel
from search_envs.recovery.regions import DEPTH_PRECISIONS, Views
from search_envs.utils.arrays import Array


class _SummedAreaTables(NamedTuple):
    """Tables of shape (rows + 1, columns + 1, k). An entry sums the cells above and to its left.

    Attributes:
        error: The table of d.
        projected_error: The table of Σd.
        factor: The table of `Gaussian.factor`.
        partner: The table of the partner from `Gaussian.factor_square`.
        blocks: `Gaussian.blocks` in the four-axis form of `_tabulate_blocks`.
        squared_blocks: The same for the squared blocks.
    """

    error: Array
    projected_error: Array
    factor: Array
    partner: Array
    blocks: Array
    squared_blocks: Array


def find_best_rectangle(shape: tuple[int, int], posterior: Gaussian, sample: Array) -> int:
    """Maximise the gain over all rectangles.

    Args:
        shape: The grid's (rows, columns).
        posterior: N(m, Σ).
        sample: float64 (cells,), β*.

    Returns:
        The best region's index; the lowest among ties.
    """
    error, (squared_blocks, partner) = posterior.mean - sample, posterior.factor_square()
    per_cell = (error, posterior.multiply_covariance(error), posterior.factor, partner)
    tables = _SummedAreaTables(
        *(_make_summed_area_table(shape, values) for values in per_cell),
        *(_make_block_table(shape, blocks) for blocks in (posterior.blocks, squared_blocks)),
    )
    return _search_rectangles(tables, posterior.sign, np.empty((2, shape[1] + 1)))


def compute_wedge_gains(views: Views, posterior: Gaussian, sample: Array) -> Array:
    """Compute the gain of every camera pose.

    Args:
        views: The poses.
        posterior: N(m, Σ).
        sample: float64 (cells,), β*.

    Returns:
        float64 (regions,).
    """
    error = posterior.mean - sample
    if posterior.is_independent:
        variances = posterior.compute_variances()
        shrinkage = 1 / (1 + DEPTH_PRECISIONS * variances)
        noise = DEPTH_PRECISIONS * (variances * shrinkage) ** 2
        return views.sum_regions(error**2 * (1 - shrinkage**2) - noise)
    # Scale each tap to unit noise variance, and taps outside the grid to 0.
    cells, roots = views.cells, np.sqrt(views.precisions)
    pairs, scales = (cells[:, :, None], cells[:, None]), roots[:, :, None] * roots[:, None]
    factor, (squared_blocks, partner) = posterior.factor, posterior.factor_square()
    covariance = (
        _build_dense_matrix(posterior.blocks, posterior.sign * factor, factor)[pairs] * scales
    )
    square = _build_dense_matrix(squared_blocks, factor, partner)[pairs] * scales
    inverse = np.linalg.inv(covariance + np.eye(views.tap_count))
    step = inverse @ (error[cells] * roots)[..., None]
    correction = 2 * (posterior.multiply_covariance(error)[cells] * roots * step[..., 0]).sum(
        axis=1
    )
    overshoot = (square * (step * step.mT + inverse @ inverse)).sum(axis=(1, 2))
    return np.asarray(correction - overshoot)


def _build_dense_matrix(blocks: Array, left: Array, right: Array) -> Array:
    """Return block_diag(`blocks`) + `left` @ `right`ᵀ, zero-padded to the size of the blocks."""
    count, length, _ = blocks.shape
    matrix, block_indices = np.zeros((count * length, count * length)), np.arange(count)
    np.matmul(left, right.T, out=matrix[: len(left), : len(left)])
    matrix.reshape(count, length, count, length)[block_indices, :, block_indices] += blocks
    return matrix


def _make_summed_area_table(shape: tuple[int, int], values: Array) -> Array:
    table = np.zeros((shape[0] + 1, shape[1] + 1, math.prod(values.shape[1:])))
    table[1:, 1:] = values.reshape(table[1:, 1:].shape)
    _accumulate_table(table)
    return table


def _make_block_table(shape: tuple[int, int], blocks: Array) -> Array:
    rows, columns = shape
    gap_count = min(math.ceil((blocks.shape[1] - 1) / columns) + 1, rows)
    table = np.zeros((gap_count, rows + 1, columns + 1, columns + 1))
    _tabulate_blocks(np.ascontiguousarray(blocks), table)
    return table


@kernel
def _accumulate_table(table: Array) -> None:
    """Replace `table` by its cumulative sums along the first two of its three axes."""
    for row in range(1, table.shape[0]):
        for column in range(1, table.shape[1]):
            for index in range(table.shape[2]):
                table[row, column, index] += table[row, column - 1, index]
        for column in range(1, table.shape[1]):
            for index in range(table.shape[2]):
                table[row, column, index] += table[row - 1, column, index]


@kernel
def _tabulate_blocks(blocks: Array, table: Array) -> None:
    """Sum a symmetric block-diagonal matrix over pairs of cells.

    Entry [gap, r, c, c′] covers the pairs with one cell above row r and left of column c, and the
    other `gap` rows below it and left of column c′. Pairs on different rows count twice.
    """
    rows, columns, length = table.shape[1] - 1, table.shape[2] - 1, blocks.shape[1]
    for cell in range(rows * columns):
        (row, column), (block, index_in_block) = divmod(cell, columns), divmod(cell, length)
        first = cell - index_in_block
        for other in range(max(first, row * columns), min(first + length, rows * columns)):
            gap, other_column = divmod(other - row * columns, columns)
            entry = blocks[block, index_in_block, other - first]
            table[gap, row + 1, column + 1, other_column + 1] = 2 * entry if gap else entry
    for gap in range(len(table)):
        _accumulate_table(table[gap])
        for row in range(1, rows + 1):
            for other_column in range(1, columns + 1):
                for column in range(1, columns + 1):
                    table[gap, row, column, other_column] += table[
                        gap, row, column, other_column - 1
                    ]


@kernel
def _search_rectangles(tables: _SummedAreaTables, sign: float, strips: Array) -> int:
    """Return the best region, by branch and bound. With mask m and area A, the gain is

        2 (m·d)(mᵀΣd) / s − (A + (m·d)²) mᵀΣ²m / s²,  where s = A + mᵀΣm.

    The upper bound max(2 (m·d)(mᵀΣd) / A, 0) is cheap, and prunes most rectangles.
    """
    rows, columns = tables.error.shape[0] - 1, tables.error.shape[1] - 1
    errors, projected_errors = strips[0], strips[1]
    region, best_region, threshold = -1, 0, -math.inf
    for top in range(rows):
        for bottom in range(top + 1, rows + 1):
            for edge in range(columns + 1):
                errors[edge] = tables.error[bottom, edge, 0] - tables.error[top, edge, 0]
                projected_errors[edge] = (
                    tables.projected_error[bottom, edge, 0] - tables.projected_error[top, edge, 0]
                )
            for left in range(columns):
                for right in range(left + 1, columns + 1):
                    region += 1
                    area, error = (bottom - top) * (right - left), errors[right] - errors[left]
                    correction = 2 * error * (projected_errors[right] - projected_errors[left])
                    if max(correction, 0) <= threshold * area:
                        continue
                    variance, square = _compute_quadratic_forms(
                        tables, sign, (top, bottom, left, right)
                    )
                    reading_variance = area + variance
                    gain = (
                        correction / reading_variance
                        - (area + error**2) * square / reading_variance**2
                    )
                    if gain > threshold:
                        best_region, threshold = region, gain + TIE_TOLERANCE * abs(gain)
    return best_region


@inlined
def _compute_quadratic_forms(
    tables: _SummedAreaTables, sign: float, edges: tuple[int, int, int, int]
) -> tuple[float, float]:
    """Return mᵀΣm and mᵀΣ²m for the mask m with `edges` (top, bottom, left, right)."""
    variance, square = (
        _compute_block_form(tables.blocks, edges),
        _compute_block_form(tables.squared_blocks, edges),
    )
    for index in range(tables.factor.shape[2]):
        projection = _sum_rectangle(tables.factor, edges, index)
        variance += sign * projection * projection
        square += projection * _sum_rectangle(tables.partner, edges, index)
    return variance, square


@inlined
def _sum_rectangle(table: Array, edges: tuple[int, int, int, int], index: int) -> float:
    top, bottom, left, right = edges
    lower_sum = table[bottom, right, index] - table[bottom, left, index]
    return float(lower_sum - (table[top, right, index] - table[top, left, index]))


@inlined
def _compute_block_form(table: Array, edges: tuple[int, int, int, int]) -> float:
    (top, bottom, left, right), form = edges, 0.0
    for gap in range(min(len(table), bottom - top)):
        upper_cells = (top, bottom - gap, left, right)
        form += _sum_rectangle(table[gap], upper_cells, right) - _sum_rectangle(
            table[gap], upper_cells, left
        )
    return form
