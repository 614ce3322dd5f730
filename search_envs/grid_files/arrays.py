"""Validation of map arrays, and the `.npy` reader."""

import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from search_envs.utils.arrays import Array

MAX_SIDE = 2048
"""The maximum number of rows, and of columns, in a map."""
MAX_TABLE_SIDE = MAX_SIDE + 64
"""The same limit for a table, which may also hold titles, labels and totals."""


def to_map_array(
    name: str, value: Any, layers: int | None = None, *, missing: float | None = None
) -> Array:
    """Validate an array-like map and copy it.

    Args:
        name: The setting's name, for error messages.
        value: An array, a masked array or nested lists of real numbers.
        layers: The required length of the third axis, or None for a map with two axes.
        missing: The value for NaN and masked cells, or None to reject them.

    Returns:
        A new, finite, C-contiguous float64 array of (rows, columns) or (rows, columns, layers).

    Raises:
        ValueError: If `value` has another type or shape, an infinity, or a rejected missing cell.
    """
    if not (isinstance(value, Sequence) or hasattr(value, "__array__")):
        raise ValueError(
            f"{name} must be an array, or the path of a file, not {reprlib.repr(value)}"
        )
    try:
        source = value if np.ma.isMaskedArray(value) else np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} is ragged: its rows must all have the same length") from None
    _require_map_shape(name, source, layers)
    array = np.array(source, np.float64, order="C")
    is_missing = np.isnan(array) | np.ma.getmask(source)
    if missing is not None:
        array[is_missing] = missing
    elif is_missing.any():
        row, column = np.argwhere(is_missing)[0][:2]
        raise ValueError(
            f"{name} needs a value in every cell, but row {row}, column {column} "
            "is empty, NaN or masked"
        )
    reject_cells(name, np.isinf(array), array, "finite")
    return array


def reject_cells(name: str, is_invalid: Array, values: Array, expected: str) -> None:
    """Report the first invalid cell of a map, if there is one.

    Args:
        name: The setting's name.
        is_invalid: A bool array of (rows, columns) or (rows, columns, layers).
        values: The map.
        expected: A description of the valid values.

    Raises:
        ValueError: With the cell's row, column and value.
    """
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0])
        raise ValueError(
            f"{name} must be {expected}, but row {index[0]}, column {index[1]} has {values[index]}"
        )


def read_npy(path: Path) -> Array:
    """Memory-map a `.npy` file. This reads only the header, and cannot unpickle.

    Args:
        path: A file that `numpy.save` wrote.

    Returns:
        A read-only array with the file's shape and dtype.

    Raises:
        ValueError: If the file is truncated, has another format or holds Python objects.
    """
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(
            f"not a complete array of numbers from numpy.save; pickles are never loaded ({error})"
        ) from None


def _require_map_shape(name: str, array: Array, layers: int | None) -> None:
    """Check the dtype and the shape, before a possibly huge `array` is copied."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold only real numbers, not values of type {array.dtype}")
    if array.ndim < 2 or array.shape[2:] != ((layers,) if layers else ()):
        expected = (
            f"(rows, columns, {layers}), or be {layers} files" if layers else "(rows, columns)"
        )
        raise ValueError(f"{name} must have the shape {expected}, not {array.shape}")
    if not all(1 <= side <= MAX_SIDE for side in array.shape[:2]):
        raise ValueError(
            f"{name} must have 1 to {MAX_SIDE:,} rows and columns, not {array.shape[:2]}"
        )
