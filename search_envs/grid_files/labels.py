"""Interpretation of a table's row and column labels: totals, series and axis direction.

Arrays of labels are object arrays of strings with one axis. The corner is the text of the cell in
which the header row and the label column intersect.
"""

import re

import numpy as np

from search_envs.utils.arrays import Array

NORTHING_NAMES = frozenset({"y", "lat", "latitude", "northing"})
EASTING_NAMES = frozenset({"x", "lon", "lng", "long", "longitude", "easting"})
INDEX_NAMES = frozenset({"row", "rows", "id", "index", "unnamed"})
ROUNDING_TOLERANCE = 0.35
"""The relative difference that rounding can cause between the steps of a coordinate axis."""

_TOTAL = re.compile(
    r"((grand|row|col|column) )?(totals?|sums?|all|mean|average|summe|gesamt|somme|suma|totale):?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)\W*([SW]$)?")
_MAX_ROW_NUMBER = 100_000  # Larger labels are northings in metres.


def extract_words(*labels: str) -> set[str]:
    """Return the runs of letters in `labels`, in lower case."""
    return set(re.findall("[a-z]+", " ".join(labels).lower()))


def is_row_axis_name(corner: str) -> bool:
    """Return whether `corner` names the row labels, as "lat" does, but not "row 1"."""
    words = extract_words(corner)
    return "unnamed" in words or bool(
        words & (NORTHING_NAMES | INDEX_NAMES) and not _NUMBER.search(corner)
    )


def is_index_name(label: str) -> bool:
    """Return whether `label` heads a column of row labels. "y" does not: it may follow "x"."""
    return label.lower() in (NORTHING_NAMES | INDEX_NAMES) - {"y"}


def is_total(label: str) -> bool:
    """Return whether `label` names an aggregate, such as "Total" or "Row sum"."""
    return bool(_TOTAL.fullmatch(label))


def has_unique_names(cells: Array) -> bool:
    """Return whether `cells` are all non-empty and distinct."""
    return all(cells) and len(set(cells)) == len(cells)


def is_same_series(label: str, other: str) -> bool:
    """Return whether `label` and `other` follow one pattern, as r7 and r8, or G and H, do."""
    first, second = (re.sub(r"[-\d.,]+|^[A-Z]{1,2}$|^[a-z]$", "0", text) for text in (label, other))
    return first == second


def get_direction(values: Array) -> int:
    """Return 1 if `values` strictly increase, -1 if they strictly decrease, and otherwise 0."""
    steps = np.diff(values)
    return 1 if (steps > 0).all() else -1 if (steps < 0).all() else 0


def is_evenly_spaced(values: Array, tolerance: float = 0.02) -> bool:
    """Return whether `values` are monotonic, with steps equal within a relative `tolerance`."""
    if not np.isfinite(values).all() or not get_direction(values):
        return False
    steps = np.diff(values)
    return len(steps) == 0 or bool(np.allclose(steps, steps.mean(), rtol=tolerance, atol=0))


def is_index_sequence(values: Array) -> bool:
    """Return whether `values` are 0, 1, 2… or 1, 2, 3…"""
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_east_first(labels: Array) -> bool:
    """Return whether the column `labels` decrease, so that the first column is the easternmost."""
    return get_direction(_parse_positions(labels)) < 0


def is_south_first(labels: Array, corner: str) -> bool:
    """Decide whether the first row is the southernmost.

    Increasing coordinates start in the south; increasing row numbers start in the north.

    Args:
        labels: The row labels.
        corner: The text above them.

    Returns:
        Whether the rows must be reversed to put north at the top.

    Raises:
        ValueError: If the rows are labelled with eastings, or the labels could be either type.
    """
    positions = _parse_positions(labels)
    words, direction = extract_words(corner), get_direction(positions)
    if words and words <= EASTING_NAMES and not is_index_sequence(positions) and direction:
        raise ValueError(f"the rows are labelled {corner!r}, but must run from north to south")
    if len(labels) < 2 or direction <= 0 or words & INDEX_NAMES:
        return False
    if is_index_sequence(positions):
        return bool(words & (NORTHING_NAMES - {"y"}))
    if words & NORTHING_NAMES or (positions % 1).any() or positions[0] > _MAX_ROW_NUMBER:
        return True
    if extract_words(*labels) - {"n", "s"}:  # Names such as r10, r11.
        return False
    raise ValueError(
        f"the row labels ({', '.join(labels[:3])}…) could count from the north or be coordinates "
        "that rise to the north: write row or y in the corner above them"
    )


def _parse_positions(labels: Array) -> Array:
    """Return each label's position on its axis; all NaN unless the labels form one series."""
    positions = np.array([_parse_position(label) for label in labels], np.float64)
    is_series = all(is_same_series(label, labels[0]) for label in labels)
    return positions if is_series else positions * np.nan


def _parse_position(label: str) -> float:
    """Return the number in a label such as c3 or 11.55°W, a letter's alphabet index, or NaN."""
    if len(matches := _NUMBER.findall(label)) == 1:
        number, south_or_west = matches[0]
        return float(number.replace(",", ".")) * (-1 if south_or_west else 1)
    return ord(label.lower()) - ord("a") if len(label) == 1 else np.nan
