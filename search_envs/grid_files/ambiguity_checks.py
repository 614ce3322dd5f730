"""Heuristics that detect a block of numbers that may not be a map, so that it can be rejected.

A `block` is a float64 array of (rows, columns), with NaN for missing values.
"""

from itertools import pairwise

import numpy as np

from search_envs.grid_files import labels
from search_envs.utils.arrays import Array

_MIN_PATTERN_LENGTH = 6  # Shorter runs of numbers often match a pattern by coincidence.
_MAX_POINT_LIST_COLUMNS = 8


def is_point_list_header(header: Array) -> bool:
    """Return whether the strings in `header` name a column per coordinate, as `lat,lon,poa` do."""
    names = [labels.extract_words(label) for label in header]
    northings = [name for name in names if name & (labels.NORTHING_NAMES | {"row"})]
    eastings = [name for name in names if name & (labels.EASTING_NAMES | {"col", "column"})]
    if len(names) == 3 and names[:2] in ([{"r"}, {"c"}], [{"i"}, {"j"}]):
        return names[2] != {"k"}
    is_alphabet = set("uvwx") <= labels.extract_words(*header)  # A spreadsheet's A, B, C…
    has_coordinates = 0 < len(northings) < 3 and len(eastings) == 1 and eastings != northings
    return has_coordinates and not is_alphabet


def can_be_point_list(block: Array) -> bool:
    """Return whether two adjacent columns of `block` could be coordinates, and the rest values."""
    row_count, column_count = block.shape
    if row_count < 2 or column_count > _MAX_POINT_LIST_COLUMNS:
        return False
    return any(
        _can_be_coordinates(block[:, pair], np.nan_to_num(np.delete(block, pair, axis=1)))
        for pair in pairwise(range(column_count))
    )


def _can_be_coordinates(points: Array, values: Array) -> bool:
    """Return whether `points`, (n, 2), could be the coordinates of `values`, (n, k)."""
    count, distinct_count = len(points), len(np.unique(points, axis=0))
    if not np.isfinite(points).all() or distinct_count < 0.9 * count:
        return False
    is_integral, has_one_value = not (points % 1).any(), values.shape[1] == 1
    centre, extent = points.mean(axis=0), np.ptp(points, axis=0)
    # In degrees or projected metres, each column varies little compared with its mean, and
    # compared with the difference between the two means.
    if min(*np.abs(centre), np.ptp(centre)) > 10 * extent.max() and np.abs(centre).max() > 1:
        return count > 2 or not is_integral
    if count < _MIN_PATTERN_LENGTH:
        return count > 2 and is_integral and has_one_value and bool((values % 1).all())
    has_repeats = all(1 < len(np.unique(column)) <= count / 2 for column in points.T)
    is_sorted = any((steps >= 0).all() or (steps <= 0).all() for steps in np.diff(points.T))
    if has_repeats and is_sorted:  # A grid with one line per cell.
        return values.shape[1] in (1, 2, 3)
    is_cell_list = is_integral and distinct_count == count > _MIN_PATTERN_LENGTH
    return has_one_value and (is_cell_list or 0 < 10 * values.max() < np.median(np.abs(points)))


def can_start_with_labels(block: Array) -> bool:
    """Return whether the first row of `block` has a pattern of labels that the second lacks."""
    if min(block.shape) < 2:
        return False
    first, second = block[:2]
    has_empty_corner = len(first) > 3 and np.isnan(first[0])
    if labels.is_index_sequence(first[1:] if has_empty_corner else first):
        return not (labels.is_evenly_spaced(second) and not (second % 1).any())
    finite = first[np.isfinite(first)]
    if (
        len(finite) > 2
        and labels.get_direction(finite)
        and np.abs(finite).min() > 10 * np.nanmax(block[1:], initial=0) > 0
    ):
        return True  # Monotonic coordinates, at any spacing, over 10 times the largest weight.
    inner = slice(1, -1) if len(first) >= _MIN_PATTERN_LENGTH + 2 else slice(None)  # No corners.
    return (
        len(first) >= _MIN_PATTERN_LENGTH
        and labels.is_evenly_spaced(first[inner])
        and not labels.is_evenly_spaced(second[inner], tolerance=0.1)
    )


def can_end_with_totals(block: Array) -> bool:
    """Return whether the last row of `block` holds its column sums or grand total, within 2%."""
    is_filled = np.isfinite(block[-1])
    terms, totals = np.nan_to_num(block[:-1], posinf=0, neginf=0), block[-1, is_filled]
    if len(totals) == 1 < len(is_filled) and np.count_nonzero(terms) >= _MIN_PATTERN_LENGTH:
        return bool(np.isclose(terms.sum(), totals[0], rtol=0.02, atol=0))
    terms = terms[:, is_filled]
    if (np.count_nonzero(terms, axis=0) > 1).sum() < 2:
        return False
    return bool(np.abs(terms.sum(axis=0) - totals).sum() < 0.02 * np.abs(totals).sum())
