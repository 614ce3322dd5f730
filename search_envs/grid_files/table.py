"""Parsing of CSV text into a table of cells and their numbers. `block` finds the map in it."""

import csv
import io
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import webencodings

from search_envs.grid_files.local_files import read_bytes
from search_envs.utils.arrays import Array

MAX_TEXT_BYTES = 128 * 2**20
MISSING_MARKERS = frozenset({"nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "nodata"})
"""Cell texts, in lower case, that denote a missing value."""

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPACE_SEPARATED_NUMBERS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")


@dataclass(frozen=True)
class Table:
    """The cells of a CSV file or a worksheet.

    Attributes:
        rows: The text of each cell, without surrounding spaces. Rows may differ in length.
        line_numbers: Each row's line in the file, counted from 1.
        separator: The character between the cells in the file.
    """

    rows: list[list[str]]
    line_numbers: Sequence[int]
    separator: str = ","

    @cached_property
    def cells(self) -> Array:
        """An object array of strings, (rows, columns). Short rows are padded with ""."""
        cells = np.full((len(self.rows), max(map(len, self.rows), default=0)), "", object)
        for index, row in enumerate(self.rows):
            cells[index, : len(row)] = row
        return cells

    @cached_property
    def numbers(self) -> Array:
        """The float64 value of each of `cells`, or NaN. `0,5` and `50%` are both 0.5.

        Raises:
            ValueError: If the decimal mark is ambiguous.
        """
        numbers = np.full(self.cells.shape, np.nan)
        for index, row in enumerate(self.rows):
            try:
                numbers[index, : len(row)] = row
            except ValueError:
                numbers[index, : len(row)] = list(map(_parse_number, row))
        self._check_decimal_mark(np.isfinite(numbers))
        return numbers

    def describe_cell(self, row: int, column: int) -> str:
        """Return the file position and the text of the cell at `row` and `column`, for errors."""
        cell = self.cells[row, column]
        content = f"holds {reprlib.repr(cell)}" if cell else "is empty"
        return f"line {self.line_numbers[row]}, column {column + 1} {content}"

    def _check_decimal_mark(self, is_number: Array) -> None:
        """Reject mixed decimal marks, and a mark that could be a thousands separator."""
        texts = self.cells[is_number].tolist()
        joined = "".join(texts)

        def describe_first(mark: str) -> str:
            index = next(index for index, cell in enumerate(texts) if mark in cell)
            return self.describe_cell(*np.argwhere(is_number)[index])

        if "," in joined and "." in joined:
            raise ValueError(
                f"{describe_first(',')} and {describe_first('.')}: "
                "use one decimal mark, and do not group thousands"
            )
        mark = "," if "," in joined else "."
        # Locales that separate cells with semicolons group thousands with a point.
        may_group = mark == "," or (self.separator == ";" and 0 < joined.count(".") < len(texts))
        if may_group and all(_THOUSANDS.fullmatch(cell) for cell in texts if mark in cell):
            raise ValueError(
                f"{describe_first(mark)}, which could be decimals or thousands: save the file with "
                "commas between values, decimal points, and no grouping of thousands"
            )


def read_text(path: Path, errors: str = "strict") -> str:
    """Read a text file in UTF-8, or in the encoding that its byte-order mark names.

    Args:
        path: The file.
        errors: The decoder's error handler, as for `bytes.decode`.

    Returns:
        The text, with every line ending converted to a line feed.

    Raises:
        ValueError: If the file exceeds `MAX_TEXT_BYTES` or cannot be decoded.
        OSError: If it cannot be read.
    """
    content = read_bytes(path, MAX_TEXT_BYTES, allow_empty=True)
    return re.sub("\r\n?", "\n", webencodings.decode(content, "utf-8", errors)[0])


def read_csv(path: Path, max_rows: int, max_columns: int) -> Table:
    """Read a CSV file, detecting its separator.

    Args:
        path: The file.
        max_rows: The limit on the number of lines.
        max_columns: The limit on the number of cells in a line.

    Returns:
        The table, without blank lines and `# ` comments.

    Raises:
        ValueError: If the file is empty, binary, over a limit or not valid CSV.
        OSError: If it cannot be read.
    """
    # Digits are the same in every code page, so replacement can only affect a label's letters.
    text = read_text(path, errors="replace")
    if "\0" in text:
        raise ValueError("the file is not text: save it again as CSV in UTF-8")
    content_lines = (
        (number, line)
        for number, line in enumerate(io.StringIO(text), 1)
        if line.strip(" \n") and not line.startswith("# ")
    )
    lines = dict(islice(content_lines, max_rows + 1))
    if not lines:
        raise ValueError("the file is empty")
    if len(lines) > max_rows:
        raise ValueError(f"the file has more lines than the limit of {max_rows:,}")
    line_numbers = list(lines)
    if declaration := re.match(r'"?sep=(.)', lines[line_numbers[0]]):
        separator = declaration[1]
        del line_numbers[0]
    else:
        separator = _detect_separator([lines[number] for number in line_numbers[:99]])
    texts = (
        lines[number].strip() if separator == " " else lines[number] for number in line_numbers
    )
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    rows, row_line_numbers = [], []
    try:
        for row in reader:
            line = line_numbers[reader.line_num - 1]
            if len(row) > max_columns:
                raise ValueError(f"line {line} has more values than the limit of {max_columns:,}")
            if len(row) > 1 or lines[line].strip():
                rows.append(list(map(str.strip, row)))
                row_line_numbers.append(line)
    except csv.Error as error:
        line = line_numbers[reader.line_num - 1]
        raise ValueError(f"line {line} is not valid CSV: {error}") from None
    return Table(rows, row_line_numbers, separator)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator of most lines with digits. Later lines win ties: titles come first."""
    separators = [
        " "
        if _SPACE_SEPARATED_NUMBERS.fullmatch(line.strip())
        else next((mark for mark in ";\t|," if mark in line), " ")
        for line in reversed(lines)
        if re.search(r"\d", line)
    ]
    return mode(separators or ",")


def parse_typed_number(text: str) -> float:
    """Parse `text` as a cell of a table; return NaN if it is invalid, or ambiguous like 1,500."""
    text = text.strip()
    return np.nan if "," in text and _THOUSANDS.fullmatch(text) else _parse_number(text)


@lru_cache(4096)
def _parse_number(cell: str) -> float:
    """Parse a number that may have a decimal comma or a percent sign; return NaN on failure."""
    try:
        value = float(cell.removesuffix("%").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan
    return value / 100 if cell.endswith("%") else value
