"""Reading a map, which has one or more numbers per cell, and resampling it to another grid.

A map has row 0 in the north, column 0 in the west, and at most 2,048 cells on a side. It is an
array, nested lists or the path of a file:

- `.npy`: a numeric array from `numpy.save`. Nothing is unpickled.
- `.csv`, `.tsv`, `.txt`: a table of at most 128 MiB, read by `search_envs.grid_files.block`.
- `.xlsx`, with the `geo` extra: a workbook with the map on one sheet, read like a CSV file.
- `.tif`, `.asc`, with the `geo` extra: a GeoTIFF or an ESRI grid, rotated north up. Without real
  units, a pixel is a cell.

A map with layers is an array of (rows, columns, layers), or a list with one file per layer.

An empty cell, `NaN`, `NA`, `#N/A`, a raster's no-data value and a masked entry are missing values.
In `prior_map` they have weight 0. Every other map rejects them, so that a gap in `no_fly` never
becomes a flyable cell.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from search_envs.config.checks import raise_invalid_value
from search_envs.grid_files.arrays import MAX_SIDE, MAX_TABLE_SIDE, read_npy, to_map_array
from search_envs.grid_files.block import PointListError, find_map
from search_envs.grid_files.local_files import resolve_local_file
from search_envs.grid_files.table import read_csv
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path


def read_map(
    name: str,
    value: Any,
    layers: int | None = None,
    *,
    missing: float | None = None,
    allow_cell_list: bool = False,
) -> Array:
    """Read and validate a map.

    Args:
        name: The setting's name, for error messages.
        value: An array, nested lists or a file's path; with `layers`, also one path per layer.
        layers: The required length of the third axis, or None for a map with two axes.
        missing: The value for empty, NaN and masked cells, or None to reject them.
        allow_cell_list: Whether a file may list (row, column) pairs instead.

    Returns:
        A new, finite float64 array of (rows, columns) or (rows, columns, layers), north up.

    Raises:
        ValueError: If the map is invalid or ambiguous, or its file cannot be read.
    """
    if layers and isinstance(value, list | tuple) and value and all(map(is_path, value)):
        if len(value) != layers:
            expected = f"one map of {layers} layers, or a list of {layers} files"
            raise_invalid_value(name, expected, value)
        maps = [read_map(f"{name}[{index}]", path) for index, path in enumerate(value)]
        shapes = [layer.shape for layer in maps]
        if len(set(shapes)) > 1:
            raise ValueError(f"the files of {name} must have one shape, not {shapes}")
        return np.stack(maps, axis=-1)
    if not is_path(value):
        return to_map_array(name, value, layers, missing=missing)
    with resolve_local_file(name, value, READERS) as path:
        array = READERS[path.suffix.lower()](path, allow_cell_list)
        return to_map_array("the map", array, layers, missing=missing)


def resample_map(array: Array, shape: tuple[int, int]) -> Array:
    """Divide each cell's value among the new cells that it overlaps, in proportion to area.

    Args:
        array: A numeric array of (rows, columns) or (rows, columns, layers).
        shape: The new (rows, columns).

    Returns:
        A float64 array with the same total in each layer.
    """
    resampled = np.asarray(array, np.float64)
    for size in shape:
        resampled = _resample_rows(resampled, size).swapaxes(0, 1)
    return np.ascontiguousarray(resampled)


def _resample_rows(array: Array, size: int) -> Array:
    # In units of 1/size of an old row every edge is an integer, so zeros stay exactly zero.
    old_edges = np.arange(len(array) + 1) * size
    new_edges = np.arange(size + 1) * len(array)
    edges = np.union1d(old_edges, new_edges)
    segments = array[edges[:-1] // size]
    segments *= (np.diff(edges) / size).reshape(-1, *[1] * (array.ndim - 1))
    return np.add.reduceat(segments, np.searchsorted(edges, new_edges[:-1]))


def _read_table_map(path: Path, allow_cell_list: bool) -> Array:
    """Read a CSV file or a workbook. Workbooks and lists of points need the `geo` extra."""
    if path.suffix.lower() == ".xlsx":
        from search_envs.geo.tables import read_table

        table = read_table(path)
    else:
        table = read_csv(path, MAX_TABLE_SIDE, MAX_TABLE_SIDE)
    try:
        return find_map(table, allow_cell_list)
    except PointListError as error:
        try:
            from search_envs.geo.tables import convert_points_to_map
        except ModuleNotFoundError as import_error:
            raise ValueError(f"{error}; {import_error}") from None
        return convert_points_to_map(table)


def _read_raster_map(path: Path, allow_cell_list: bool) -> Array:
    from search_envs.geo.raster import read_raster  # Needs the geo extra.

    return read_raster(path, MAX_SIDE).to_north_up()


READERS: dict[str, Callable[[Path, bool], Array]] = {
    ".npy": lambda path, allow_cell_list: read_npy(path),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), _read_table_map),
    **dict.fromkeys((".asc", ".tif", ".tiff"), _read_raster_map),
}
"""The reader for each suffix. It returns the map with north up, and NaN for missing values."""
