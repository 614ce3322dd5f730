"""The `observation="view"` vector: features of each action choice, then a summary. All in [0, 1].

The features are sums of uncertainty: min(p, 1 − p) for a cell with probability p of holding a
target. It is multiplied by ¼ in each region that a teammate has announced.

With rectangles, each span of rows and then each span of columns has three features. For a
rectangle with area A and total uncertainty d:

- `SPLIT`: the maximum of d (1 − d) / (1 + 4A / amplitude²) over the rectangles with this span,
  divided by the maximum over all. It peaks for a small rectangle with d = ½.
- `DENSITY`: the same for d² / A.
- `LENGTH`: the span's length / the grid's side.

With a camera, each pose has the uncertainty in view at each depth, divided by the maximum of all
these, and `TRAVEL`: t / (1 + t) for travel time t.

The summary is `TIME_LEFT`, the fraction of the budget left; `DOUBT`, d / (1 + d) for the whole
grid; and `BEST`, 2 √(maximum split) or √(maximum uncertainty in view / `DEPTH`).
"""

import math
from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.simd import (
    LANE_COUNT,
    allocate_scratch,
    compute_maximum,
    load_vector,
    mask_lanes,
    reduce_max,
    store_vector,
)
from search_envs.recovery.regions import DEPTH, TAP_DEPTHS, WEDGE, RegionTables
from search_envs.recovery.state import NO_INDEX, Parameters, Workspace, Worlds
from search_envs.recovery.timeline import (
    compute_time_left,
    compute_travel_time,
    get_announced_region,
)
from search_envs.recovery.vectors import fill_vector
from search_envs.utils.arrays import Array

SPLIT, DENSITY, LENGTH = range(3)
SPAN_FEATURES = 3
TRAVEL = DEPTH
POSE_FEATURES = DEPTH + 1
ACTION_FEATURES = {"rectangle": SPAN_FEATURES, "camera": POSE_FEATURES}
TIME_LEFT, DOUBT, BEST = range(-3, 0)
SUMMARY_SIZE = 3

_ANNOUNCED_FACTOR = 0.25
_MIN_DIVISOR = 1e-6
_WEDGE_SUMS_SIZE = 4 * DEPTH * LANE_COUNT
_ROW_SUMS, _WIDTHS, _BEST_SPLITS, _BEST_DENSITIES = range(-4, 0)  # the last rows of `sums`


@kernel
def write_view(
    worlds: Worlds, workspace: Workspace, world_index: int, agent: int, view: Array
) -> None:
    """Write one agent's view.

    Args:
        worlds: The batch.
        workspace: This thread's scratch arrays.
        world_index: The world.
        agent: The observing agent.
        view: float32 (view size,), overwritten.
    """
    parameters, team = worlds.parameters, worlds.team
    uncertainty = _write_uncertainties(
        parameters, worlds.beliefs.probabilities[world_index, agent], workspace.uncertainties
    )
    for sender in range(team.agents.shape[1]):
        region = get_announced_region(team, world_index, agent, sender)
        if region != NO_INDEX:
            _discount_region(parameters, worlds.tables, region, workspace.uncertainties)
    if parameters.is_camera:
        view[BEST] = _write_pose_features(
            parameters, workspace.uncertainties, team.agents[world_index, agent].cell, view
        )
    else:
        _sum_column_spans(parameters, workspace.uncertainties, workspace.sums)
        view[BEST] = _write_span_features(parameters, worlds.tables, workspace.sums, view)
    view[TIME_LEFT] = compute_time_left(team, world_index)
    view[DOUBT] = uncertainty / (1 + uncertainty)


@inlined
def _write_uncertainties(
    parameters: Parameters, probabilities: Array, uncertainties: Array
) -> float:
    """Write each cell's uncertainty, and return the total."""
    total = 0.0
    for row in range(parameters.rows):
        for column in range(parameters.columns):
            probability = probabilities[np.uint64(row * parameters.columns + column)]
            uncertainty = min(probability, np.float32(1) - probability)
            uncertainties[np.uint64(row + DEPTH), np.uint64(column + DEPTH)] = uncertainty
            total += uncertainty
    return total


@inlined
def _discount_region(
    parameters: Parameters, tables: RegionTables, region: int, uncertainties: Array
) -> None:
    if parameters.is_camera:
        for cell in tables.wedge_cells[region]:
            if cell >= 0:
                row, column = divmod(cell, parameters.columns)
                uncertainties[row + DEPTH, column + DEPTH] *= _ANNOUNCED_FACTOR
    else:
        row_span, column_span = divmod(region, len(tables.column_spans))
        for row in range(tables.row_spans[row_span, 0], tables.row_spans[row_span, 1]):
            for column in range(
                tables.column_spans[column_span, 0], tables.column_spans[column_span, 1]
            ):
                uncertainties[np.uint64(row + DEPTH), np.uint64(column + DEPTH)] *= np.float32(
                    _ANNOUNCED_FACTOR
                )


@inlined
def _write_pose_features(
    parameters: Parameters, uncertainties: Array, camera_cell: int, view: Array
) -> float:
    """Write the features of every camera pose, and return `BEST`."""
    camera_row, camera_column = divmod(camera_cell, parameters.columns)
    wedge_sums = allocate_scratch(_WEDGE_SUMS_SIZE)
    for row in range(parameters.rows):
        for first_column in range(0, parameters.columns, LANE_COUNT):
            fill_vector(wedge_sums, 0.0)
            for heading in range(4):
                for tap in range(len(TAP_DEPTHS)):
                    row_offset, column_offset = (
                        DEPTH + WEDGE[heading, tap, 0],
                        DEPTH + WEDGE[heading, tap, 1],
                    )
                    offset = (heading * DEPTH + TAP_DEPTHS[tap] - 1) * LANE_COUNT
                    store_vector(
                        wedge_sums,
                        offset,
                        load_vector(wedge_sums, offset)
                        + load_vector(
                            uncertainties[row + row_offset], first_column + column_offset
                        ),
                    )
            for lane in range(min(LANE_COUNT, parameters.columns - first_column)):
                travel_time = compute_travel_time(
                    parameters, row - camera_row, first_column + lane - camera_column
                )
                for heading in range(4):
                    offset = (
                        4 * (row * parameters.columns + first_column + lane) + heading
                    ) * POSE_FEATURES
                    for depth in range(DEPTH):
                        view[np.uint64(offset + depth)] = wedge_sums[
                            (heading * DEPTH + depth) * LANE_COUNT + lane
                        ]
                    view[np.uint64(offset + TRAVEL)] = travel_time / (1 + travel_time)
    return _normalize_uncertainties(view, len(view) - SUMMARY_SIZE)


@inlined
def _normalize_uncertainties(view: Array, size: int) -> float:
    """Divide the features other than `TRAVEL` by their maximum, and return `BEST`.

    The 4 headings × `POSE_FEATURES` features of one cell fill exactly one SIMD vector.
    """
    is_uncertainty = allocate_scratch(LANE_COUNT)
    for lane in range(LANE_COUNT):
        is_uncertainty[lane] = lane % POSE_FEATURES != TRAVEL
    mask, maxima = load_vector(is_uncertainty, 0), compute_maximum(_MIN_DIVISOR, _MIN_DIVISOR)
    for offset in range(0, size, LANE_COUNT):
        maxima = compute_maximum(maxima, load_vector(view, offset) * mask)
    best = reduce_max(maxima)
    divisors = mask * best + (1 - mask)
    for offset in range(0, size, LANE_COUNT):
        store_vector(view, offset, load_vector(view, offset) / divisors)
    return math.sqrt(best / DEPTH)


@inlined
def _sum_column_spans(parameters: Parameters, uncertainties: Array, sums: Array) -> None:
    """Set `sums[r]` to the uncertainty within each span of columns, over the rows before r.

    Spans are ordered by width and then by start, so that spans of one width are contiguous.
    """
    row_sums = sums[_ROW_SUMS]
    for row in range(parameters.rows):
        for start in range(0, parameters.columns, LANE_COUNT):
            store_vector(row_sums, start, 0)
        for width in range(1, parameters.columns + 1):
            start_count = parameters.columns - width + 1
            for start in range(0, start_count, LANE_COUNT):
                uncertainty = load_vector(row_sums, start) + load_vector(
                    uncertainties[row + DEPTH], DEPTH + start + width - 1
                )
                store_vector(row_sums, start, uncertainty)
                offset = _get_span_index(parameters, start, width)
                store_vector(
                    sums[row + 1],
                    offset,
                    (load_vector(sums[row], offset) + uncertainty)
                    * mask_lanes(0, start_count - start),
                )


@inlined
def _get_span_index(parameters: Parameters, start: int, width: int) -> int:
    """Return a column span's index in the order of `_sum_column_spans`."""
    return ((width - 1) * (2 * parameters.columns + 2 - width) >> 1) + start


@inlined
def _write_span_features(
    parameters: Parameters, tables: RegionTables, sums: Array, view: Array
) -> float:
    """Write the features of every span of rows and of columns, and return `BEST`."""
    row_spans, column_spans = tables.row_spans, tables.column_spans
    widths, splits, densities = sums[_WIDTHS], sums[_BEST_SPLITS], sums[_BEST_DENSITIES]
    fill_vector(widths, 1.0)
    fill_vector(splits, 0.0)
    fill_vector(densities, 0.0)
    for width in range(1, parameters.columns + 1):
        for start in range(parameters.columns - width + 1):
            widths[np.uint64(_get_span_index(parameters, start, width))] = width
    noise_per_cell = np.float32(4 / parameters.amplitude**2)
    for span in range(len(row_spans)):
        start, stop = row_spans[span, 0], row_spans[span, 1]
        best_split = best_density = compute_maximum(0, 0)
        for offset in range(0, len(column_spans), LANE_COUNT):
            uncertainty = load_vector(sums[stop], offset) - load_vector(sums[start], offset)
            area = load_vector(widths, offset) * (stop - start)
            split = uncertainty * (1 - uncertainty) / (1 + noise_per_cell * area)
            density = uncertainty * uncertainty / area
            best_split, best_density = (
                compute_maximum(best_split, split),
                compute_maximum(best_density, density),
            )
            # Without the + 0, LLVM emits masked stores, which are very slow on AMD processors.
            store_vector(splits, offset, compute_maximum(load_vector(splits, offset), split) + 0)
            store_vector(
                densities, offset, compute_maximum(load_vector(densities, offset), density) + 0
            )
        height = (stop - start) / parameters.rows
        _write_span(view, span, reduce_max(best_split), reduce_max(best_density), height)
    for span in range(len(column_spans)):
        start, stop = column_spans[span, 0], column_spans[span, 1]
        index = np.uint64(_get_span_index(parameters, start, stop - start))
        length = widths[index] / np.float32(parameters.columns)
        _write_span(view, len(row_spans) + span, splits[index], densities[index], length)
    max_split, max_density = _find_maximum(splits), _find_maximum(densities)
    for offset in range(0, len(view) - SUMMARY_SIZE, SPAN_FEATURES):
        view[np.uint64(offset + SPLIT)] /= max_split
        view[np.uint64(offset + DENSITY)] /= max_density
    return 2 * math.sqrt(max_split)


@inlined
def _write_span(view: Array, span: int, split: float, density: float, length: float) -> None:
    view[np.uint64(span * SPAN_FEATURES + SPLIT)] = split
    view[np.uint64(span * SPAN_FEATURES + DENSITY)] = density
    view[np.uint64(span * SPAN_FEATURES + LENGTH)] = length


@inlined
def _find_maximum(values: Array) -> Any:
    maxima = compute_maximum(_MIN_DIVISOR, _MIN_DIVISOR)
    for offset in range(0, len(values), LANE_COUNT):
        maxima = compute_maximum(maxima, load_vector(values, offset))
    return reduce_max(maxima)
