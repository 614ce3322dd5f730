"""A Gaussian over cells whose covariance is block-diagonal plus low-rank.

No operation forms the dense covariance, so costs are linear in the number of cells.
"""

import math
from dataclasses import dataclass

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array


@dataclass(frozen=True)
class Gaussian:
    """N(mean, Σ), with Σ = block_diag(blocks) + sign × factor @ factorᵀ.

    In a posterior, `blocks` is the prior's covariance and each reading is one column of `factor`.

    Attributes:
        mean: float64 (cells,).
        blocks: float64 (blocks, length, length), over consecutive cells. The last block may extend
            past the last cell.
        factor: float64 (cells, rank).
        sign: +1 or −1.
    """

    mean: Array
    blocks: Array
    factor: Array
    sign: float = -1.0

    @classmethod
    def from_variances(cls, mean: Array, variances: Array) -> Gaussian:
        """Return independent cells with this `mean` and these `variances`, both (cells,)."""
        return cls(mean, variances.reshape(-1, 1, 1), np.empty((len(mean), 0)))

    @property
    def is_independent(self) -> bool:
        """Whether Σ is stored as a diagonal."""
        return self.blocks.shape[1] == 1 and not self.factor.size

    def compute_variances(self) -> Array:
        """Return the diagonal of Σ, (cells,)."""
        diagonal = self.blocks.diagonal(axis1=1, axis2=2).ravel()[: len(self.mean)]
        return np.asarray(diagonal + self.sign * np.vecdot(self.factor, self.factor))

    def multiply_covariance(self, vector: Array) -> Array:
        """Return Σ @ `vector`, (cells,)."""
        blockwise = multiply_blocks(self.blocks, vector[:, np.newaxis])[:, 0]
        return np.asarray(blockwise + self.sign * (self.factor @ (vector @ self.factor)))

    def factor_square(self) -> tuple[Array, Array]:
        """Represent Σ² in the same compact form.

        Returns:
            (squared_blocks, partner), shaped like `blocks` and `factor`, such that
            block_diag(squared_blocks) + factor @ partnerᵀ has the same quadratic forms as Σ².
        """
        block_count, length, _ = self.blocks.shape
        is_cell = (np.arange(block_count * length) < len(self.mean)).reshape(block_count, length, 1)
        partner = 2 * self.sign * multiply_blocks(self.blocks, self.factor)
        partner += self.factor @ (self.factor.T @ self.factor)
        return self.blocks @ (is_cell * self.blocks), partner

    def sample(self, normals: Array) -> Array:
        """Return mean + L @ `normals`, for standard normal variates (cells,) and Σ = L Lᵀ."""
        jitter = 1e-9 * (self.compute_variances() + self.mean**2).max()
        roots = np.linalg.cholesky(self.blocks + jitter * np.eye(self.blocks.shape[1]))
        rank, draws = self.factor.shape[1], np.array(normals, np.float64)
        factor, workspace = np.array(self.factor, order="C"), np.eye(rank + 2, rank)
        _solve_lower_blocks(roots, factor)
        _multiply_by_cholesky(factor, self.sign, draws, workspace)
        return np.asarray(self.mean + multiply_blocks(roots, draws[:, np.newaxis])[:, 0])


def multiply_blocks(blocks: Array, matrix: Array) -> Array:
    """Multiply by a block-diagonal matrix.

    Args:
        blocks: (blocks, length, length). Rows and columns past the last cell are ignored.
        matrix: (cells, width).

    Returns:
        block_diag(`blocks`) @ `matrix`, (cells, width).
    """
    (block_count, length, _), (cells, width) = blocks.shape, matrix.shape
    if length == 1:
        return np.multiply(blocks[:, 0], matrix, order="C")
    padded = np.zeros((block_count * length, width))
    padded[:cells] = matrix
    return np.asarray(
        (blocks @ padded.reshape(block_count, length, width)).reshape(padded.shape)[:cells]
    )


@kernel
def _solve_lower_blocks(roots: Array, factor: Array) -> None:
    """Overwrite `factor` with block_diag(`roots`)⁻¹ @ `factor`, by forward substitution."""
    for cell in range(len(factor)):
        block, index_in_block = divmod(cell, roots.shape[1])
        for earlier in range(index_in_block):
            add_multiple(
                factor[cell],
                factor[cell - index_in_block + earlier],
                -roots[block, index_in_block, earlier],
            )
        scale = 1 / roots[block, index_in_block, index_in_block]
        for column in range(factor.shape[1]):
            factor[cell, column] *= scale


@kernel
def _multiply_by_cholesky(factor: Array, sign: float, draws: Array, workspace: Array) -> None:
    """Multiply `draws` in place by the Cholesky factor of I + sign × factor @ factorᵀ.

    Conditional on the earlier cells, the rest have covariance I + sign × factor @ core @ factorᵀ
    and mean factor @ shift. `workspace` must be `np.eye(rank + 2, rank)` on entry.
    """
    core, shift, gain = workspace[:-2], workspace[-2], workspace[-1]
    for cell in range(len(draws)):
        factor_row, variance, mean = factor[cell], 1.0, 0.0
        for column in range(len(factor_row)):
            gain[column] = 0
        for column in range(len(factor_row)):
            add_multiple(gain, core[column], sign * factor_row[column])
        for column in range(len(factor_row)):
            variance += factor_row[column] * gain[column]
            mean += factor_row[column] * shift[column]
        deviation = math.sqrt(variance)
        add_multiple(shift, gain, draws[cell] / deviation)
        scale = -sign / variance
        for column in range(len(factor_row)):
            add_multiple(core[column], gain, scale * gain[column])
        draws[cell] = mean + deviation * draws[cell]


@inlined
def add_multiple(totals: Array, values: Array, factor: float) -> None:
    """Add `factor * values` to `totals` in place. `values` is at least as long as `totals`."""
    for index in range(len(totals)):
        totals[index] += factor * values[index]
