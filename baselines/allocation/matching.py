"""Assigning distinct cells to vehicles. A value of -inf marks a cell that is not allowed."""

import heapq

import numpy as np
from scipy import optimize, sparse

from search_envs.compiled.compiling import kernel
from search_envs.utils.arrays import Array


def rank_cells(scores: Array, count: int) -> Array:
    """Find the highest-scoring cells.

    Ties go to the lowest index; `np.argpartition` breaks them differently on different processors.

    Args:
        scores: (batch, cells).
        count: The number of cells to return, at most `cells`.

    Returns:
        int64 (batch, `count`), cell indices by descending score.
    """
    best = np.zeros((len(scores), count), np.int64)
    _rank_by_insertion(np.ascontiguousarray(scores, np.float64), best)
    return best


@kernel
def _rank_by_insertion(scores: Array, best: Array) -> None:
    count = best.shape[1]
    for batch_index in range(len(scores)):
        for cell, score in enumerate(scores[batch_index]):
            rank = min(cell, count)
            while rank > 0 and score > scores[batch_index, best[batch_index, rank - 1]]:
                if rank < count:
                    best[batch_index, rank] = best[batch_index, rank - 1]
                rank -= 1
            if rank < count:
                best[batch_index, rank] = cell


def match_vehicles(values: Array) -> Array:
    """Return a distinct cell per vehicle that maximises the sum of `values` (vehicles, cells)."""
    return np.asarray(optimize.linear_sum_assignment(values, maximize=True)[1])


def match_within_budget(values: Array, uncertainty: Array, count: int, budget: float) -> Array:
    """Maximise the total value subject to a limit on total uncertainty (Eq. 10), as a MILP.

    Args:
        values: (`count`, cells), or (1, cells) if all vehicles have the same values.
        uncertainty: (cells,).
        count: The number of vehicles.
        budget: The limit. If it is infeasible, the lowest feasible limit is used.

    Returns:
        int64 (`count`,), a distinct cell per vehicle.
    """
    group_count = len(values)
    allowed = np.sort(uncertainty[np.isfinite(values[0])])
    budget = max(budget, allowed[:count].sum())
    pairs = [
        (group, cell)
        for group in range(group_count)
        for cell in _find_candidate_cells(values[group], uncertainty, count)
    ]
    groups, cells = np.array(pairs).T
    # The solver's tolerance is absolute, so rescale the uncertainties to [0, 1].
    minimum, scale = allowed[0], allowed[-1] - allowed[0] or 1.0
    excess = (uncertainty[cells] - minimum) / scale
    constraints = [
        optimize.LinearConstraint(excess, ub=(budget - count * minimum) / scale + 1e-9),
        optimize.LinearConstraint(
            _make_membership_matrix(groups), count // group_count, count // group_count
        ),
        optimize.LinearConstraint(_make_membership_matrix(cells), ub=1),
    ]
    solution = optimize.milp(
        -values[groups, cells],
        integrality=1,
        bounds=(0, 1),
        constraints=constraints,
        options={"mip_rel_gap": 0},
    )
    return np.asarray(cells[solution.x > 0.5])


def _find_candidate_cells(values: Array, uncertainty: Array, count: int) -> list[int]:
    """Return the cells that fewer than `count` others dominate. An optimum needs no other."""
    candidates: list[int] = []
    lowest = [-np.inf] * count  # a heap of the least uncertainties so far, negated
    for cell in np.argsort(-values, kind="stable")[: np.isfinite(values).sum()].tolist():
        if -uncertainty[cell] > lowest[0]:
            heapq.heapreplace(lowest, -uncertainty[cell])
            candidates.append(cell)
    return candidates


def _make_membership_matrix(labels: Array) -> sparse.csr_array:
    """Return a matrix with a row per distinct label, and 1 for each variable with that label."""
    _, rows = np.unique(labels, return_inverse=True)
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
