"""Georeferenced CSV files and workbooks: lists of weighted points, and grids with coordinates."""

import io
import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS

from search_envs.geo.coordinates import parse_angle
from search_envs.geo.frame import WGS84, validate_position
from search_envs.geo.raster import Raster
from search_envs.grid_files import labels
from search_envs.grid_files.arrays import MAX_SIDE, MAX_TABLE_SIDE
from search_envs.grid_files.block import find_map
from search_envs.grid_files.local_files import prefix_errors, read_bytes
from search_envs.grid_files.table import Table, read_csv
from search_envs.utils.arrays import Array

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_POINTS = 1_000_000

POA_NAMES = frozenset({"poa", "poc"})
"""Names of a probability of area or of containment, which is absolute and not a relative weight."""

_LOGGER = logging.getLogger("search_envs")
_WEIGHT_NAMES = POA_NAMES | {"weight", "weights", "probability", "prob"}
_BARE_WEIGHT_NAMES = frozenset(
    {"p", "w", "value", "density", "likelihood"}
)  # only as a whole label
_POSITION_NAMES = frozenset({"position", "coordinates", "mgrs", "usng", "utm"})
_LATITUDE_NAMES = frozenset({"lat", "latitude"})


@dataclass(frozen=True, eq=False)
class Points:
    """Weighted points.

    Attributes:
        coordinates: A float64 array of (points, 2): x and y. In degrees, x is the longitude.
        weights: A float64 array of (points,).
        crs: None if the file does not imply one.
        is_poa: Whether the weights' column has one of `POA_NAMES`.
    """

    coordinates: Array
    weights: Array
    crs: CRS | None
    is_poa: bool = False

    def to_raster(self) -> Raster | None:
        """Return the grid whose cell centres the points are, or None if they form no grid."""
        axes = [_fit_lattice(axis) for axis in self.coordinates.T]
        if axes[0] is None or axes[1] is None:
            return None
        (west, width, columns), (south, height, rows) = axes[0], axes[1]
        values = np.zeros((rows.max() + 1, columns.max() + 1))
        # A few points always fit some lattice, so require that they fill enough of it.
        if len(self.weights) < max(0.1 * values.size, 2 * max(values.shape), 6):
            return None
        np.add.at(values, (rows, columns), self.weights)
        transform = Affine(width, 0, west - width / 2, 0, height, south - height / 2)
        return Raster(values, transform, self.crs)


def _fit_lattice(values: Array) -> tuple[float, float, Array] | None:
    """Return (origin, step, index of each value) if `values` are on a lattice, or else None."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return None
    gaps = np.diff(distinct)
    step = np.ptp(distinct) / np.round(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).sum()
    steps = (values - distinct[0]) / step
    if steps.max() >= MAX_SIDE or np.abs(steps - steps.round()).max() > 0.2:
        return None
    return distinct[0], step, steps.round().astype(np.intp)


def read_table(path: Path) -> Table:
    """Read a CSV file, or the one visible sheet of an `.xlsx` workbook that holds numbers.

    Args:
        path: A file with one of `SUFFIXES`.

    Returns:
        The cells.

    Raises:
        ValueError: If the file is invalid or too large, or no single sheet holds the numbers.
        OSError: If it cannot be read.
    """
    is_workbook = path.suffix.lower() == ".xlsx"
    return _read_workbook(path) if is_workbook else read_csv(path, MAX_POINTS, MAX_TABLE_SIDE)


def _read_workbook(path: Path) -> Table:
    import openpyxl

    content = read_bytes(path)
    try:
        workbook, formulas = (
            openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=computed, keep_links=False
            )
            for computed in (True, False)
        )
    except zipfile.BadZipFile, KeyError:
        raise ValueError("it is not an .xlsx workbook") from None
    tables = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible" and (rows := _read_rows(sheet, formulas[sheet.title])):
            tables[sheet.title] = Table(rows, range(1, len(rows) + 1))
    filled = [name for name, table in tables.items() if np.isfinite(table.numbers).sum() > 1]
    if len(filled) != 1:
        description = (
            f"the sheets {', '.join(map(repr, filled))} all hold" if filled else "no sheet holds"
        )
        raise ValueError(f"{description} numbers: exactly one visible sheet must hold the map")
    return tables[filled[0]]


def _read_rows(sheet: Any, formulas: Any) -> list[list[str]]:
    """Return the text of `sheet`. `formulas` is the same sheet, loaded without cached results."""
    rows: list[list[str]] = []
    for worksheet in (sheet, formulas):
        worksheet.reset_dimensions()  # Some programs write incorrect dimensions.
    for values, cell_formulas in zip(sheet.values, formulas.values, strict=True):
        if len(rows) >= MAX_POINTS or len(values) > MAX_TABLE_SIDE:
            raise ValueError(f"it has over {MAX_POINTS:,} rows or {MAX_TABLE_SIDE:,} columns")
        pairs = zip(values, cell_formulas, strict=True)
        if any(value is None and formula is not None for value, formula in pairs):
            raise ValueError(
                f"row {len(rows) + 1} has a formula without its result: open and save the workbook"
            )
        rows.append(["" if value is None else str(value).strip() for value in values])
    while rows and not any(rows[-1]):
        rows.pop()
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def find_points(table: Table) -> Points | None:
    """Extract a list of points from a table.

    Args:
        table: The cells of a file.

    Returns:
        The points, or None unless one of the first 20 rows names a column for each coordinate, or
        one column of typed positions.

    Raises:
        ValueError: If the weight column is ambiguous, or a point is invalid.
    """
    for header_row, header in enumerate(table.cells[:20]):
        names = [labels.extract_words(label) for label in header]
        north, east = (
            [index for index, name in enumerate(names) if name & included and not name & excluded]
            for included, excluded in [
                (labels.NORTHING_NAMES, labels.EASTING_NAMES),
                (labels.EASTING_NAMES, labels.NORTHING_NAMES),
            ]
        )
        is_alphabet = len(header) > 4 and all(len(label) == 1 for label in header)
        if len(north) == len(east) == 1 and not is_alphabet:
            crs = WGS84 if names[north[0]] & _LATITUDE_NAMES else None
            return _parse_points(table, header_row, [east[0], north[0]], crs)
    for header_row, header in enumerate(table.cells[:20]):
        columns = [index for index, label in enumerate(header) if label.lower() in _POSITION_NAMES]
        if len(columns) == 1:
            return _parse_points(table, header_row, columns, WGS84)
    return None


def _parse_points(
    table: Table, header_row: int, coordinate_columns: list[int], crs: CRS | None
) -> Points:
    """Parse the rows below the header. `coordinate_columns` holds x and y, or one position."""
    header = table.cells[header_row]
    rows = [
        row
        for row in range(header_row + 1, len(table.rows))
        if any(table.rows[row]) and not labels.is_total(table.rows[row][0])
    ]
    if not rows:
        raise ValueError("the list has a header, but no points")
    width = len(table.rows[header_row])
    for row in rows:
        if any(table.rows[row][width:]):
            raise ValueError(
                f"line {table.line_numbers[row]} has more values than the header's {width}: "
                f"quote any value that contains {table.separator!r}"
            )
    points = Points(
        _parse_coordinates(table, rows, coordinate_columns, crs), np.ones(len(rows)), crs
    )
    words = {
        column: labels.extract_words(label)
        for column, label in enumerate(header)
        if label and column not in coordinate_columns
    }
    columns = [
        column
        for column, names in words.items()
        if names & _WEIGHT_NAMES or (names and names <= _BARE_WEIGHT_NAMES)
    ]
    if not columns:
        columns = [
            column
            for column, names in words.items()
            if not names & (labels.INDEX_NAMES | {"fid", "name"})
            and np.isfinite(table.numbers[rows, column]).any()
        ]
        # A list of a grid's cells is a map, so its one column of numbers holds the values.
        if columns and not points.to_raster():
            _LOGGER.warning(
                'the points have equal weights, since no column is named "weight". Not used: %s',
                ", ".join(repr(header[column]) for column in columns),
            )
            return points
    if len(columns) > 1:
        description = " or ".join(repr(header[column]) for column in columns)
        raise ValueError(f'{description} could hold the weights: keep one, named "weight"')
    if not columns:
        return points
    weights = _parse_numbers(table, rows, columns)[:, 0]
    is_poa = bool(words[columns[0]] & POA_NAMES)
    if is_poa and "%" in header[columns[0]] and "%" not in table.cells[rows[0], columns[0]]:
        weights = weights / 100
    return Points(points.coordinates, weights, crs, is_poa)


def _parse_numbers(table: Table, rows: list[int], columns: list[int]) -> Array:
    block = table.numbers[np.ix_(rows, columns)]
    for row, column in np.argwhere(~np.isfinite(block))[:1]:
        raise ValueError(
            f"{table.describe_cell(rows[row], columns[column])}, but needs a plain number"
        )
    return block


def _parse_coordinates(table: Table, rows: list[int], columns: list[int], crs: CRS | None) -> Array:
    """Return x and y, (rows, 2). Degrees may be typed, and are made continuous across 180°."""
    if crs is not WGS84:
        return _parse_numbers(table, rows, columns)
    if len(columns) == 1:
        positions = [
            validate_position(f"line {table.line_numbers[row]}", table.cells[row, columns[0]])
            for row in rows
        ]
        degrees = np.array(positions)[:, ::-1]
    else:
        degrees = table.numbers[np.ix_(rows, columns)]
        for index, axis in np.argwhere(~np.isfinite(degrees)):
            cell = rows[index], columns[axis]
            with prefix_errors(table.describe_cell(*cell)):
                degrees[index, axis] = parse_angle(table.cells[cell], ("EW", "NS")[axis])
    for index, axis in np.argwhere(np.abs(degrees) > (360, 90))[:1]:
        is_swapped = axis == 1 and abs(degrees[index, 0]) <= 90 and abs(degrees[index, 1]) <= 360
        raise ValueError(
            f"{table.describe_cell(rows[index], columns[axis])}, which is past {(360, 90)[axis]}°"
            + (": are latitude and longitude swapped?" if is_swapped else "")
        )
    degrees[:, 0] = (degrees[:, 0] - degrees[0, 0] + 180) % 360 - 180 + degrees[0, 0]
    return degrees


def convert_points_to_map(table: Table) -> Array:
    """Build the map whose cell centres a table lists.

    Args:
        table: A list of points, with a header.

    Returns:
        A float64 array of (rows, columns), with north up.

    Raises:
        ValueError: If the points are invalid or form no grid, or the direction of y is ambiguous.
    """
    with prefix_errors("the file lists points"):
        points = find_points(table)
    if not (raster := points and points.to_raster()):
        raise ValueError(
            "the file lists points, which are not the cells of a grid with coordinates: "
            "give sweep_width and speed to spread them over cells"
        )
    if raster.crs is None and raster.transform.f < 1 and raster.transform.e == 1:
        raise ValueError("the file lists points whose y could count from the north or the south")
    return raster.to_north_up()


def find_grid(table: Table) -> Raster:
    """Return `find_map(table)` as a raster, georeferenced if its labels are coordinates."""
    values, numbers = find_map(table), table.numbers
    height, width = values.shape
    for header_row, left in np.ndindex(min(20, len(numbers) - height), numbers.shape[1] - width):
        x, y = numbers[header_row, left + 1 :][:width], numbers[header_row + 1 :, left][:height]
        if all(_is_coordinate_axis(axis) for axis in (x, y)):
            cell_width, cell_height = np.ptp(x) / (width - 1), np.ptp(y) / (height - 1)
            transform = Affine(
                cell_width, 0, x.min() - cell_width / 2, 0, -cell_height, y.max() + cell_height / 2
            )
            in_degrees = labels.extract_words(table.rows[header_row][left]) & _LATITUDE_NAMES
            return Raster(values, transform, WGS84 if in_degrees else None)
    return Raster(values, Affine.identity(), None)


def _is_coordinate_axis(values: Array) -> bool:
    return (
        len(values) > 1
        and labels.is_evenly_spaced(values, labels.ROUNDING_TOLERANCE)
        and not labels.is_index_sequence(values)
    )
