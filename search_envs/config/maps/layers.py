"""Validators for the settings that hold a value per cell, and their resampling to the grid.

Each validator takes the setting's `name` and a `value` that `read_map` accepts. It returns a
float64 array of (rows, columns), unless stated otherwise, or raises `ValueError`.

The settings are:

- `prior_map`: non-negative weights on any scale. Resampling divides a cell's weight among the cells
  that it overlaps, and preserves the total.
- `prior_strength`: a number, 4 by default, or a map.
- `no_fly`, `blocked`: a map of 0 and 1, or a list of (row, column). A resampled cell is marked if
  any part of it was. Blocked cells give no readings.
- `drift`: (south, east) in cells per step, or a map with those two layers. A target moves one cell
  south with probability `south` and east with probability `east`, and otherwise by `stay_weight`.
  Negative values mean north and west, and |south| + |east| is at most 1. A target that drifts
  against an edge or a blocked cell stays.
- `motion_weights`: a map with five layers (north, east, south, west, stay), which replaces
  `stay_weight` and `drift`.

`prior_strength`, `drift` and `motion_weights` are resampled by their mean over the cell. A map
other than a prior must have the shape of the grid or the original shape of `prior_map`. `starts`,
lists of cells, sensor ranges and `radio_range` are not converted: they count cells of the new grid.

In `truth`, `sensor` replaces only the rates, and keeps the footprint and the range. `stay_weight`
or `drift` there disables the believed `motion_weights`, and `motion_weights` overrides both.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from search_envs.config.checks import is_sequence, make_tuple_validator, number, raise_invalid_value
from search_envs.config.maps.reading import read_map, resample_map
from search_envs.grid_files.arrays import reject_cells
from search_envs.utils.arrays import Array

MAX_STRENGTH = 1e6
MAX_WEIGHT = 1e300  # Keeps a map's total finite.


def validate_weights(name: str, value: Any, layers: int | None = None) -> Array:
    """Return `value` as weights of at least 0, not all 0, with a third axis of `layers` if set."""
    # A missing prior weight means 0. Motion weights have no such default.
    weights = read_map(name, value, layers, missing=None if layers else 0)
    reject_cells(name, weights < 0, weights, "free of negative weights")
    reject_cells(name, weights > MAX_WEIGHT, weights, f"at most {MAX_WEIGHT:g}")
    if not weights.any():
        raise ValueError(f"{name} is all zero: at least one weight must be positive")
    return weights


def validate_motion_weights(name: str, value: Any) -> Array:
    """Return `value` as (rows, columns, 5): the weights of north, east, south, west and stay."""
    return validate_weights(name, value, layers=5)


def validate_strength(name: str, value: Any) -> float | Array:
    """Return `value` as a float or a map, from 0 to `MAX_STRENGTH`."""
    if isinstance(value, int | float | np.number):
        return float(number(0, MAX_STRENGTH)(name, value))
    return _read_bounded_map(name, value, MAX_STRENGTH)


def validate_fractions(name: str, value: Any) -> Array:
    """Return `value` as a map of numbers from 0 to 1."""
    return _read_bounded_map(name, value, 1)


def _read_bounded_map(name: str, value: Any, maximum: float) -> Array:
    array = read_map(name, value)
    reject_cells(name, (array < 0) | (array > maximum), array, f"from 0 to {maximum:g}")
    return array


def validate_drift(name: str, value: Any) -> tuple[float, float] | Array:
    """Return `value` as (south, east) in cells per step, or as a map of (rows, columns, 2)."""
    expected = "at most one cell per step (|rows| + |columns| <= 1)"
    if is_sequence(value) and all(isinstance(part, int | float | np.number) for part in value):
        rows, columns = make_tuple_validator(rows=number(-1, 1), columns=number(-1, 1))(name, value)
        if abs(rows) + abs(columns) > 1 + 1e-9:
            raise_invalid_value(name, expected, value)
        return rows, columns
    drift = read_map(name, value, layers=2)
    reject_cells(name, np.abs(drift).sum(axis=2) > 1 + 1e-9, drift, expected)
    return drift


def validate_cells(name: str, value: Any) -> Array | None:
    """Return `value` as a map or an (n, 2) cell list, for `MapFitter.fit_mask`; None if empty."""
    if is_sequence(value) and len(value) == 0:
        return None
    return read_map(name, value, allow_cell_list=True)


def is_cell_list(array: Array, *map_shapes: tuple[int, ...]) -> bool:
    """Return whether `array` lists (row, column) pairs. It does not if it has a `map_shapes`."""
    if array.ndim != 2 or array.shape[1] != 2 or array.shape in map_shapes:
        return False
    # Only 0 and 1, with repeated rows, indicates a two-column map of the wrong shape.
    return bool(array.max() > 1 or len(np.unique(array, axis=0)) == len(array))


@dataclass(frozen=True)
class MapFitter:
    """Resamples maps to the grid.

    Each method takes a setting's `name` and its float64 `array`, and raises `ValueError` if the
    array has neither of the two shapes.

    Attributes:
        shape: The grid's (rows, columns).
        source_shape: The shape of `prior_map` before resampling.
    """

    shape: tuple[int, int]
    source_shape: tuple[int, ...]

    def fit_totals(self, name: str, array: Array) -> Array:
        """Return `array` on the grid, with the same total."""
        if array.shape[:2] not in (self.shape, self.source_shape):
            sizes = {f"{rows}×{columns}" for rows, columns in (self.shape, self.source_shape)}
            raise ValueError(
                f"{name} has shape {array.shape[0]}×{array.shape[1]}, which does not match "
                f"the grid or prior_map ({' or '.join(sorted(sizes))})"
            )
        return array if array.shape[:2] == self.shape else resample_map(array, self.shape)

    def fit_means(self, name: str, array: Array) -> Array:
        """Return the mean of `array` over each cell of the grid."""
        cell_ratio = self.shape[0] * self.shape[1] / (array.shape[0] * array.shape[1])
        return np.asarray(self.fit_totals(name, array) * cell_ratio)

    def fit_mask(self, name: str, array: Array) -> Array:
        """Return a bool mask of the cells that `array` lists, or that overlap any 1 in it."""
        if not is_cell_list(array, self.shape, self.source_shape):
            reject_cells(name, (array != 0) & (array != 1), array, "0 or 1 in every cell")
            return self.fit_means(name, array) > 1e-9
        is_invalid = ((array < 0) | (array >= self.shape) | (array % 1 != 0)).any(axis=1)
        if is_invalid.any():
            expected = f"cells of the {self.shape[0]}×{self.shape[1]} grid"
            raise_invalid_value(name, expected, tuple(array[is_invalid][0].tolist()))
        mask = np.zeros(self.shape, np.bool_)
        mask[tuple(array.astype(np.intp).T)] = True
        return mask
