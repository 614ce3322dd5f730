"""The initial belief, from a prior map and from simulated field reports.

A report has a position and one to five yes-or-no readings, which are spread over a 5×5 patch. A
true report lies within one cell of a target. A false report lies in any open cell.
"""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import LANE_COUNT, load_vector, mask_lanes, store_vector
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import MARGIN, Grid, get_cell
from search_envs.world.random import Bits, derive_key, sample_integer, uniform
from search_envs.world.state import PRIOR

MAX_REPORT_READINGS = 5
SEEN_IF_TRUE, SEEN_IF_FALSE = 0.8, 0.45
"""The probability that a reading of a true, or of a false, report is positive."""
_RADIUS = 2
_SQUARED_OFFSETS = np.arange(-_RADIUS, _RADIUS + 1) ** 2
REPORT_WEIGHTS = np.exp(-(_SQUARED_OFFSETS[:, None] + _SQUARED_OFFSETS) / 3).astype(np.float32)
"""float32 (5, 5): a reading's weight exp(−d²/3) at the distance d from the report's position."""
_PADDED_WEIGHTS = np.pad(REPORT_WEIGHTS, [(0, 0), (0, LANE_COUNT - len(REPORT_WEIGHTS))])

# The random counters of one report. Reading i uses _FIRST_READING + i.
_SOURCE, _ROW, _COLUMN, _READING_COUNT, _FIRST_READING = range(5)


class Reports(NamedTuple):
    """The parameters of the field reports.

    Attributes:
        probability: The probability that a target is reported.
        false_count: The number of false reports.
        loss: The probability that an agent misses a report.
        false_cells: int64 (n,), the cells in which a false report can lie.
    """

    probability: float
    false_count: int
    loss: float
    false_cells: Array


def compute_prior_counts(settings: AreaSettings) -> Array:
    """Convert a prior map to Beta counts.

    Args:
        settings: Supplies `prior_map` and `prior_strength`.

    Returns:
        float64 (2, rows, columns). With r the cell's weight over the mean weight, a − 1 and b − 1
        divide `prior_strength` in the ratio r : 1. Without a map, and in blocked cells, both are 0.
    """
    if settings.prior_map is None:
        return np.ones((2, *settings.shape))
    is_open = settings.open_cells
    weights = settings.prior_map / settings.prior_map.max()
    ratio = weights / weights[is_open].mean()
    mean = ratio / (1 + ratio)
    return np.asarray(
        1 + is_open * np.asarray(settings.prior_strength) * np.stack([mean, 1 - mean])
    )


@inlined
def _add_report(grid: Grid, counts: Array, key: Bits, cell: Any, is_true: bool) -> None:
    row, column = cell // grid.stride - MARGIN, cell % grid.stride
    if is_true:
        row = min(max(row + sample_integer(key, _ROW, 3) - 1, 0), grid.rows - 1)
        column = min(max(column + sample_integer(key, _COLUMN, 3) - 1, 0), grid.columns - 1)
    reading_count, seen_count = 1 + sample_integer(key, _READING_COUNT, MAX_REPORT_READINGS), 0
    seen_probability = SEEN_IF_TRUE if is_true else SEEN_IF_FALSE
    for reading in range(reading_count):
        seen_count += uniform(key, _FIRST_READING + reading) < seen_probability
    left, miss_count = column - _RADIUS, reading_count - seen_count
    inside = mask_lanes(-left, grid.columns - left)
    for patch_row in range(max(row - _RADIUS, 0), min(row + _RADIUS + 1, grid.rows)):
        start = get_cell(grid, patch_row, left)
        terrain = load_vector(grid.terrain, start)  # Its square is 1 in open cells, and else 0.
        weights = load_vector(_PADDED_WEIGHTS[patch_row - row + _RADIUS], 0)
        weights = weights * inside * terrain * terrain
        store_vector(counts[ALPHA], start, load_vector(counts[ALPHA], start) + weights * seen_count)
        store_vector(counts[BETA], start, load_vector(counts[BETA], start) + weights * miss_count)


@inlined
def add_reports(
    grid: Grid, reports: Reports, episode: Any, targets: Array, receiver: int, counts: Array
) -> None:
    """Sample an episode's reports, and add those that one agent receives to its belief.

    Args:
        grid: The grid.
        reports: The parameters.
        episode: An EPISODE record. All receivers sample the same reports from its key.
        targets: TARGET (slots,), the episode's targets.
        receiver: The index of the belief, which determines the reports that are lost.
        counts: float32 (2, cells), updated in place.
    """
    content_key = derive_key(derive_key(episode.key, PRIOR), 0)
    loss_key = derive_key(derive_key(episode.key, PRIOR), 1 + receiver)
    for index in range(reports.false_count + episode.targets):
        key, is_true = derive_key(content_key, index), index >= reports.false_count
        if uniform(loss_key, index) < reports.loss:
            continue
        if not is_true:
            cells = reports.false_cells
            cell = np.int64(cells[sample_integer(key, _SOURCE, len(cells))])
        elif uniform(key, _SOURCE) < reports.probability:
            cell = np.int64(targets[index - reports.false_count].cell)
        else:
            continue
        _add_report(grid, counts, key, cell, is_true)
