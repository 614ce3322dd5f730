"""Extraction of the map from a table: its block of numbers, without labels, totals and notes.

A table with two plausible readings is rejected, because a misread map would go unnoticed. Rows and
columns follow the same rules, so the helpers take an `_Axis`, and a "line" is a row or a column.

For example, this CSV file

    Probability of area
    lat,   11.55, 11.56, 11.57, Total
    55.36, 10%,   5%,    ,      15%
    55.37, 20%,   60%,   5%,    85%

gives the map `[[0.2, 0.6, 0.05], [0.1, 0.05, 0]]`. Titles, notes, blank lines and `# ` comments
around the block are dropped, and text inside it is rejected. An error gives the line and the
remedy.

- **Text** is UTF-8, UTF-16 with a byte-order mark or a Windows code page, with any line ending.
- **Separators** are commas, semicolons, tabs, bars or spaces, or are named by a `sep=` line. Ragged
  rows are rejected.
- **Numbers** may have decimal points or commas, exponents and percent signs. Grouped thousands, an
  ambiguous `1,250` and errors such as `#DIV/0!` are rejected.
- **Labels** are names for the rows, the columns or both, or numbers for both, as pandas writes
  them. A first row or first column alone that is evenly spaced, such as 0, 1, 2, is rejected.
- **Rows** start in the south if their labels are increasing coordinates, or increase under `lat`.
  Row indices start in the north. Labels such as 0, 100, 200 need `y` or `row` in the corner.
- **Columns** start in the east if their labels decrease, as in 11.57, 11.56 or C, B, A.
- **Totals** labelled `Total`, `Sum` or `All` are dropped. An unlabelled last row or column that is
  the sum of the others is rejected.
- **Empty rows and columns** are kept if they are labelled like the others, or if the map has other
  empty cells. Otherwise trailing separators and trailing rows are dropped, and any others are
  rejected, since they could be either spacing or zeros.
- **Lists** are accepted in two cases: a line of `row,column` per cell for `no_fly` and `blocked`;
  and, with the `geo` extra, the centres of a grid's cells under a header such as `lat,lon,weight`.
  A narrow map that resembles a list is rejected: save it as `.npy`.
"""

import re
from dataclasses import dataclass
from itertools import takewhile
from typing import NoReturn

import numpy as np

from search_envs.grid_files import ambiguity_checks, labels
from search_envs.grid_files.table import MISSING_MARKERS, Table
from search_envs.utils.arrays import Array

# Spreadsheet errors and grouped thousands. They count as values, so they are reported, not dropped.
_MALFORMED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|#{3,}|-?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
_POINT_LIST_MESSAGE = "the file lists points, but a map is a grid with a line for each row"
_RELABEL_HINT = "If it is all map, label its rows and columns as pandas does, or save it as .npy"


class PointListError(ValueError):
    """The table's header names a column for each coordinate."""


@dataclass
class _Axis:
    """The rows of a table or, with `cells` transposed, its columns.

    Attributes:
        name: "line" for rows or "column", for error messages.
        cells: The strings of the table, (lines of this axis, lines of the other).
        line_numbers: The number of each line in error messages.
        lines: The sorted indices of the lines that belong to the map.
        labels: The label of every line of the table, or None if the axis has no labels.
    """

    name: str
    cells: Array
    line_numbers: Array
    lines: Array
    labels: Array | None = None

    def raise_ambiguous(self, line: int, alternative: str, remedy: str) -> NoReturn:
        """Raise a `ValueError`: `line` could be `alternative` or data, and `remedy` resolves it."""
        raise ValueError(
            f"{self.name} {self.line_numbers[line]} could be {alternative} or part of the map. "
            f"{remedy}"
        )


def find_map(table: Table, allow_cell_list: bool = False) -> Array:
    """Extract the map from a table.

    Args:
        table: The cells of a file.
        allow_cell_list: Whether two columns of integers are returned unchanged, as (row, column).

    Returns:
        A float64 array of (rows, columns), with north at the top and NaN for missing values.

    Raises:
        PointListError: If the header names coordinate columns.
        ValueError: If the table has no map, a ragged or malformed one, or is ambiguous.
    """
    cells, numbers = table.cells, table.numbers
    is_value = ~np.isnan(numbers)
    if not is_value.any():
        raise ValueError("the file holds no numbers")
    texts = cells[~is_value]
    missing = {cell for cell in set(texts) if cell.lower() in MISSING_MARKERS}
    malformed = set(filter(_MALFORMED_NUMBER.fullmatch, set(texts)))
    is_readable = is_value.copy()
    is_readable[~is_value] = [not cell or cell in missing for cell in texts]
    is_value[~is_value] = [cell in missing or cell in malformed for cell in texts]

    rows = _Axis("line", cells, np.array(table.line_numbers), np.flatnonzero(is_value.any(axis=1)))
    columns = _Axis(
        "column", cells.T, np.arange(cells.shape[1]) + 1, np.flatnonzero(is_value.any(axis=0))
    )
    _require_rectangle(table, rows.lines, columns.lines[-1])
    corner = _extract_labels(rows, columns, numbers)
    has_gaps = bool((cells[np.ix_(rows.lines, columns.lines)] == "").any())
    # A note may have fewer or more cells than the map's rows.
    lengths = np.array([len(row) for row in table.rows])
    columns.cells = columns.cells[: lengths[rows.lines].min()]
    if rows.labels is not None:
        rows.labels = np.where(lengths > columns.lines[-1], rows.labels, "")
    rows.lines, columns.lines = (
        _find_map_lines(rows, columns, has_gaps),
        _find_map_lines(columns, rows, has_gaps),
    )

    block_index = np.ix_(rows.lines, columns.lines)
    block: Array = numbers[block_index]
    header = np.empty(0) if columns.labels is None else columns.labels[columns.lines]
    is_cell_list = allow_cell_list and _is_cell_list(header, block)
    if not is_cell_list and ambiguity_checks.is_point_list_header(header):
        raise PointListError(_POINT_LIST_MESSAGE)
    if not is_cell_list and ambiguity_checks.can_be_point_list(block):
        raise ValueError(f"{_POINT_LIST_MESSAGE}. If it is a narrow map, save it as .npy")
    if not is_readable[block_index].all():
        row, column = np.argwhere(~is_readable[block_index])[0]
        raise ValueError(
            f"{table.describe_cell(rows.lines[row], columns.lines[column])}, "
            "but every cell of the map must be a plain number, such as 0 or 0.25"
        )
    if is_cell_list:
        return block
    for line, name in list(zip(columns.lines, map(str, header), strict=False))[1:]:
        if labels.is_index_name(name):
            columns.raise_ambiguous(line, "the rows' labels", "Move it to the front, or delete it")
    block = _drop_totals(columns, _drop_totals(rows, block).T).T
    _check_first_line(rows, columns, block)
    _check_first_line(columns, rows, block.T)
    if rows.labels is not None and labels.is_south_first(rows.labels[rows.lines], corner):
        block = block[::-1]
    if columns.labels is not None and labels.is_east_first(columns.labels[columns.lines]):
        block = block[:, ::-1]
    return block


def _require_rectangle(table: Table, rows: Array, last_column: int) -> None:
    """Check that each of `rows` has a cell at index `last_column`."""
    line_by_length = {len(table.rows[row]): table.line_numbers[row] for row in rows}
    shortest, longest = min(line_by_length), max(line_by_length)
    if shortest <= last_column:
        raise ValueError(
            f"the map is ragged: line {line_by_length[shortest]} has {shortest} values, "
            f"but line {line_by_length[longest]} has {longest}"
        )


def _extract_labels(rows: _Axis, columns: _Axis, numbers: Array) -> str:
    """Set both axes' `labels`, remove labels and labelled totals from `lines`; return the corner.

    `top` is the index of the header row, and `left` that of the label column.
    """
    top, left = _find_text_labels(rows, columns), _find_text_labels(columns, rows)
    # Numeric labels are inside the block of numbers. They are recognized by their corner.
    row = rows.lines[0] if top is None else top
    column = columns.lines[0] if left is None else left
    corner: str = rows.cells[row, column]
    x_labels = _get_numeric_labels(columns, numbers.T, row, column)
    y_labels = _get_numeric_labels(rows, numbers, column, row)
    header = rows.cells[row][columns.lines]
    is_point_list = top is not None and ambiguity_checks.is_point_list_header(header)
    if top is None and left is None:
        has_corner = np.isnan(numbers[row, column]) and corner.lower() not in MISSING_MARKERS
        if has_corner and _is_axis(x_labels) and _is_axis(y_labels):
            second_row = numbers[rows.lines[1], columns.lines[1:]]
            if not corner and _can_be_weights(x_labels, y_labels, second_row):
                rows.raise_ambiguous(
                    row, "a header row", "If it is, write row or y in the empty corner"
                )
            top, left = row, column
    elif not is_point_list and (not corner or labels.is_row_axis_name(corner)):
        top = row if top is not None or _is_axis(x_labels) else None
        left = column if left is not None or _is_axis(y_labels) else None
    for axis, excluded_line, label_index in ((rows, top, left), (columns, left, top)):
        axis.lines = axis.lines[axis.lines != excluded_line]
        if label_index is not None:
            axis.labels = names = axis.cells[:, label_index]
            axis.lines = axis.lines[[not labels.is_total(name) for name in names[axis.lines]]]
        if not len(axis.lines):
            raise ValueError("the file holds labels or totals, but no map")
    return "" if top is None else corner


def _find_text_labels(axis: _Axis, other: _Axis) -> int | None:
    """Return the last line of `axis` before the numbers that names every line of `other`."""
    for line in reversed(range(axis.lines[0])):
        names = axis.cells[line, other.lines]
        if labels.has_unique_names(names) or (
            len(names) > 2 and labels.has_unique_names(names[1:])
        ):
            return line
    return None


def _get_numeric_labels(axis: _Axis, numbers: Array, label_index: int, excluded_line: int) -> Array:
    """Return the number at `label_index` in each line, except `excluded_line` and totals."""
    lines = [
        line
        for line in axis.lines
        if line != excluded_line and not labels.is_total(axis.cells[line, label_index])
    ]
    return numbers[lines, label_index]


def _is_axis(values: Array) -> bool:
    return len(values) > 0 and labels.is_evenly_spaced(values, labels.ROUNDING_TOLERANCE)


def _can_be_weights(x_labels: Array, y_labels: Array, second_row: Array) -> bool:
    """Return whether axes with an empty corner could be the edges of a map that is 0 there."""
    is_gradient = all(_is_axis(np.append(0, values)) for values in (x_labels, y_labels))
    if labels.is_index_sequence(x_labels) and labels.is_index_sequence(y_labels):
        return is_gradient and len(second_row) > 1 and labels.is_evenly_spaced(second_row)
    max_label = max(np.abs(x_labels).max(), np.abs(y_labels).max())
    return (
        is_gradient
        or max_label <= np.nan_to_num(second_row).max()
        or max(len(x_labels), len(y_labels)) < 2
    )


def _find_map_lines(axis: _Axis, other: _Axis, has_gaps: bool) -> Array:
    """Return `axis.lines` and the lines without numbers that also belong to the map.

    `has_gaps` is whether the block has empty cells, which shows that its author left zeros empty.
    """
    first, last = axis.lines[[0, -1]]
    between = np.setdiff1d(np.arange(first, last), axis.lines)
    if axis.labels is not None:
        between = between[[bool(n) and not labels.is_total(n) for n in axis.labels[between]]]
    elif not has_gaps:
        for line in between:
            if not any(axis.cells[line, other.lines]):
                _reject_empty_line(axis, line)
    before = _find_edge_lines(axis, other, range(first - 1, -1, -1), has_gaps)
    after = _find_edge_lines(axis, other, range(last + 1, len(axis.cells)), has_gaps)
    return np.sort(np.concatenate([before, axis.lines, between, after])).astype(np.intp)


def _find_edge_lines(axis: _Axis, other: _Axis, outward: range, has_gaps: bool) -> list[int]:
    """Return the lines of `outward`, which leads away from the numbers, that belong to the map."""
    if not outward:
        return []
    empty = list(takewhile(lambda line: not any(axis.cells[line, other.lines]), outward))
    nearest = axis.cells[outward[0], other.lines]
    if len(nearest) > 1 and nearest[0] and len(set(nearest)) == 1:
        empty = [outward[0]]  # One repeated word, such as "land", is data and not a label.
        if axis.labels is None:
            return empty
    if axis.labels is not None:
        names, edge_name = axis.labels, axis.labels[outward[0] - outward.step]
        kept = list(takewhile(lambda line: labels.is_same_series(names[line], edge_name), empty))
        if len(kept) < len(empty):
            line = empty[len(kept)]
            is_empty = not any(axis.cells[line, other.lines])
            if is_empty and names[line] and not labels.is_total(names[line]):
                _reject_empty_line(axis, line)
        return kept
    empty = list(takewhile(lambda line: not any(axis.cells[line]), empty))
    if not empty:
        return []
    if outward[len(empty) :] and (other.labels is None or outward.step > 0):
        # A title or a note follows the empty lines.
        return _reject_empty_line(axis, empty[0]) if has_gaps else []
    if has_gaps:
        return empty
    # Some programs end every row with a separator, and spreadsheets export unused rows.
    is_padding = outward.step > 0 and (axis.name == "column" or len(empty) > 1)
    return [] if is_padding else _reject_empty_line(axis, empty[0])


def _reject_empty_line(axis: _Axis, line: int) -> NoReturn:
    axis.raise_ambiguous(line, "spacing", "It has no values: delete it, or fill it with 0")


def _is_cell_list(header: Array, block: Array) -> bool:
    """Return whether `block` has two integer columns, and `header` implies no other order."""
    is_named = ambiguity_checks.is_point_list_header(header)
    is_row_first = not is_named or "row" in labels.extract_words(header[0])
    return block.shape[1] == 2 and is_row_first and bool((block == block.round()).all())


def _check_first_line(axis: _Axis, other: _Axis, block: Array) -> None:
    """Reject a first line of `axis` that could be the labels that `other` lacks."""
    if other.labels is None and ambiguity_checks.can_start_with_labels(block):
        alternative = "a header row" if axis.name == "line" else "an index column"
        axis.raise_ambiguous(
            axis.lines[0], alternative, f"Delete it if it is labels. {_RELABEL_HINT}"
        )


def _drop_totals(axis: _Axis, block: Array) -> Array:
    """Drop a last line of sums if one of its cells says "Total"; reject it otherwise."""
    is_series = axis.labels is not None and labels.is_same_series(*axis.labels[axis.lines[[0, -1]]])
    if is_series or not ambiguity_checks.can_end_with_totals(block):
        return block
    if not any(map(labels.is_total, axis.cells[axis.lines[-1]])):
        axis.raise_ambiguous(
            axis.lines[-1], "totals", f"Delete it or label it Total. {_RELABEL_HINT}"
        )
    axis.lines = axis.lines[:-1]
    return block[:-1]
