"""The regions that each sensor can measure, and the actions that select them.

Regions are indexed from 0, and cells in row-major order. A tap is one scalar reading of a
measurement. A precision is 1 / the variance of a reading's noise.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
from gymnasium import spaces

from search_envs.config.checks import make_tuple_validator, whole
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.recovery.settings import RecoverySettings
from search_envs.render.scene import Vehicle
from search_envs.utils.arrays import Array

DEPTH = 3
"""How many cells ahead a camera sees."""
_FORWARD_OFFSETS, _LATERAL_OFFSETS = np.transpose(
    [(d, side) for d in range(1, DEPTH + 1) for side in range(-d, d)]
)
_FORWARD = STEP_OFFSETS[:4]
_RIGHT = np.roll(_FORWARD, -1, axis=0)

WEDGE = _FORWARD[:, None] * _FORWARD_OFFSETS[:, None] + _RIGHT[:, None] * _LATERAL_OFFSETS[:, None]
"""int64 (heading, tap, 2): the (row, column) offset from a camera to each cell that it reads."""
TAP_DEPTHS = np.ascontiguousarray(_FORWARD_OFFSETS)
"""int64 (taps,): each tap's distance ahead, which is also its noise's standard deviation."""
DEPTH_PRECISIONS = 1 / np.arange(1, DEPTH + 1)[:, np.newaxis] ** 2
"""float64 (`DEPTH`, 1): the precision at each depth."""
_TRAIL_LENGTH = 8
_EMPTY_SHAPE = (0, 0)


class RegionTables(NamedTuple):
    """The regions as arrays for kernels, shared by all worlds. The unused sensor's are empty.

    Attributes:
        row_spans: See `Rectangles`.
        column_spans: See `Rectangles`.
        wedge_cells: `Views.cells`.
    """

    row_spans: Array
    column_spans: Array
    wedge_cells: Array


class Regions(ABC):
    """All regions that one sensor type can measure on a grid.

    Attributes:
        tap_count: The number of readings in one measurement.
        shape: The grid's (rows, columns).
        action_space: The space of the actions that select a region.
    """

    tap_count: ClassVar[int]
    shape: tuple[int, int]
    action_space: spaces.Discrete[Any] | spaces.MultiDiscrete

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of regions."""

    @abstractmethod
    def to_actions(self, regions: Array) -> Array:
        """Return the int64 actions, (...) or (..., 2), that measure the indices `regions` (...)."""

    @abstractmethod
    def masks(self, regions: Any) -> Array:
        """Return (..., cells) masks of the indices `regions` (...): 1 inside and 0 outside."""

    @abstractmethod
    def find_containing(self, cell: int) -> Array:
        """Return bool (regions,): whether each region contains the cell with index `cell`."""

    @abstractmethod
    def compute_distances(self, cell: int) -> Array | float:
        """Return the distance in cells from `cell` to each region: (regions,), or 0 for all."""

    @abstractmethod
    def compute_gains(self, gain: Callable[[Array, Array], Array], values: Array) -> Array:
        """Sum a function of each reading over each region.

        Args:
            gain: An elementwise function of (the sum of `values` over a reading's cells, that
                reading's precision on the scale of one cell's signal).
            values: (cells,), a value per cell.

        Returns:
            float64 (regions,).
        """

    @abstractmethod
    def build_design(self, regions: Array, readings: Array) -> tuple[Array, Array]:
        """Express measurements as a linear regression with unit noise variance.

        Args:
            regions: int64 (measurements,), region indices.
            readings: float64 (measurements, `tap_count`).

        Returns:
            The design matrix, float64 (n, cells), and its targets (n,). k readings y with the same
            design row x are merged into the row √k·x with the target Σy / √k.
        """

    @abstractmethod
    def get_tables(self) -> RegionTables:
        """Return the arrays that kernels read."""

    def make_vehicle(self, regions: Array) -> Vehicle:
        """Return the drawing of an agent that has started `regions` (n,), in that order."""
        latest = self.masks(regions[-1:]).sum(axis=0).reshape(self.shape)
        return Vehicle(None, footprint=np.argwhere(latest))


class Rectangles(Regions):
    """Every axis-aligned rectangle of a grid.

    An action is (row span index, column span index), and its region index is
    row span index × len(`column_spans`) + column span index.

    Args:
        shape: The grid's (rows, columns).

    Attributes:
        row_spans: int64 (spans, 2), every (start, stop) slice of the rows, in lexical order.
        column_spans: The same for columns.
        row_masks: float64 (spans, rows), 1 inside each span.
        column_masks: The same for columns.
        areas: float64 (regions,), each rectangle's cell count.
    """

    tap_count = 1

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.row_spans, self.column_spans = (_list_spans(side) for side in shape)
        self.row_masks, self.column_masks = (_make_span_masks(side) for side in shape)
        self.areas: Array = self.sum_regions(np.ones(shape))
        self.action_space = spaces.MultiDiscrete([len(self.row_spans), len(self.column_spans)])

    @override
    def __len__(self) -> int:
        return len(self.areas)

    def action(self, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
        """Find the action that measures `grid[rows[0]:rows[1], columns[0]:columns[1]]`.

        Args:
            rows: (start, stop).
            columns: (start, stop).

        Returns:
            int64 (2,), the indices of the two spans.

        Raises:
            ValueError: If a span is empty or extends beyond the grid.
        """
        return np.array(
            [_find_span("rows", rows, self.shape[0]), _find_span("columns", columns, self.shape[1])]
        )

    @override
    def to_actions(self, regions: Array) -> Array:
        return np.stack(np.divmod(regions, len(self.column_spans)), axis=-1)

    def get_single_cell_regions(self, cells: Array | np.intp) -> Array:
        """Return the index of the 1×1 rectangle on each of the cell indices `cells`."""
        return np.asarray(np.flatnonzero(self.areas == 1)[cells])

    @override
    def masks(self, regions: Any) -> Array:
        rows, columns = np.divmod(regions, len(self.column_spans))
        grids = self.row_masks[rows][..., :, None] * self.column_masks[columns][..., None, :]
        return np.asarray(grids.reshape(*np.shape(regions), math.prod(self.shape)))

    @override
    def find_containing(self, cell: int) -> Array:
        row, column = divmod(cell, self.shape[1])
        return np.outer(self.row_masks[:, row], self.column_masks[:, column]).ravel() > 0

    def sum_regions(self, values: Array) -> Array:
        """Return the sum of `values` (cells,) over each rectangle, as (regions,)."""
        return np.ravel(self.row_masks @ values.reshape(self.shape) @ self.column_masks.T)

    @override
    def compute_distances(self, cell: int) -> float:
        return 0.0

    @override
    def compute_gains(self, gain: Callable[[Array, Array], Array], values: Array) -> Array:
        return gain(self.sum_regions(values), 1 / self.areas)

    @override
    def build_design(self, regions: Array, readings: Array) -> tuple[Array, Array]:
        distinct, inverse, repeats = np.unique(regions, return_inverse=True, return_counts=True)
        scales = np.sqrt(repeats / self.areas[distinct])
        sums = np.bincount(inverse, readings[:, 0], len(distinct))
        return self.masks(distinct) * scales[:, np.newaxis], sums / np.sqrt(repeats)

    @override
    def get_tables(self) -> RegionTables:
        return RegionTables(self.row_spans, self.column_spans, np.zeros(_EMPTY_SHAPE, np.int64))

    def compute_quadratic_forms(self, matrix: Array) -> Array:
        """Evaluate mᵀ `matrix` m for the mask m of every rectangle.

        Each m is the Kronecker product of a row mask and a column mask, so this takes two matrix
        products.

        Args:
            matrix: (cells, cells).

        Returns:
            float64 (regions,).
        """
        rows, columns = self.shape
        by_pairs = matrix.reshape(rows, columns, rows, columns).swapaxes(1, 2).reshape(rows**2, -1)
        return np.ravel(self._pair_masks[0] @ by_pairs @ self._pair_masks[1].T)

    @functools.cached_property
    def _pair_masks(self) -> list[Array]:
        sides = (self.row_masks, self.column_masks)
        return [np.einsum("si,sj->sij", masks, masks).reshape(len(masks), -1) for masks in sides]


class Views(Regions):
    """Every pose of a camera, and the wedge of cells that it reads.

    A pose's action and region index are both 4 × cell + heading.

    Args:
        shape: The grid's (rows, columns).

    Attributes:
        positions: int64 (regions, 2), the camera's (row, column).
        cells: int64 (regions, taps), the cell that each tap reads; -1 outside the grid.
        precisions: float64 (regions, taps), each tap's precision; 0 outside the grid.
    """

    tap_count = len(TAP_DEPTHS)

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.positions = np.indices(shape).reshape(2, -1).T.repeat(4, axis=0)

        coordinates = self.positions[:, None] + np.tile(WEDGE, (math.prod(shape), 1, 1))
        inside = ((coordinates >= 0) & (coordinates < shape)).all(axis=-1)
        self.cells: Array = np.where(inside, coordinates @ (shape[1], 1), -1)

        self.precisions: Array = inside / TAP_DEPTHS**2

        self.action_space = spaces.Discrete(len(self))

    @override
    def __len__(self) -> int:
        return len(self.cells)

    def action(self, row: int, column: int, heading: int) -> int:
        """Find the action that measures from a pose.

        Args:
            row: The camera's row.
            column: The camera's column.
            heading: 0 to 3, for north, east, south and west.

        Returns:
            4 × cell + heading.

        Raises:
            ValueError: If an argument is out of range.
        """
        rows, columns = self.shape
        validate_pose = make_tuple_validator(
            row=whole(0, rows - 1), column=whole(0, columns - 1), heading=whole(0, 3)
        )
        return int(
            np.ravel_multi_index(validate_pose("pose", (row, column, heading)), (*self.shape, 4))
        )

    @override
    def to_actions(self, regions: Array) -> Array:
        return regions

    def sum_precisions(self, regions: Array, values: Any = 1.0) -> Array:
        """Sum precision × value per cell, over the taps of some measurements.

        Args:
            regions: int64 (measurements,), region indices.
            values: A scalar, or (measurements, taps).

        Returns:
            float64 (cells,).
        """
        weights = (self.precisions[regions] * values).ravel()
        return np.bincount(self.cells[regions].ravel() + 1, weights, len(self) // 4 + 1)[1:]

    @override
    def masks(self, regions: Any) -> Array:
        return np.asarray((self.cells[regions][..., None] == np.arange(len(self) // 4)).sum(-2))

    @override
    def find_containing(self, cell: int) -> Array:
        return np.asarray((self.cells == cell).any(axis=1))

    def sum_regions(self, values: Array) -> Array:
        """Return the sum of `values` (`DEPTH`, cells) over each wedge's taps, as (regions,)."""
        return np.asarray(np.where(self.cells >= 0, values[TAP_DEPTHS - 1, self.cells], 0).sum(1))

    @override
    def compute_distances(self, cell: int) -> Array:
        return np.asarray(np.hypot(*(self.positions - self.positions[4 * cell]).T))

    @override
    def compute_gains(self, gain: Callable[[Array, Array], Array], values: Array) -> Array:
        return self.sum_regions(gain(values, DEPTH_PRECISIONS))

    @override
    def build_design(self, regions: Array, readings: Array) -> tuple[Array, Array]:
        precision = self.sum_precisions(regions)
        cells = np.flatnonzero(precision)
        design, roots = np.zeros((len(cells), len(precision))), np.sqrt(precision[cells])
        design[np.arange(len(cells)), cells] = roots
        return design, self.sum_precisions(regions, readings)[cells] / roots

    @override
    def get_tables(self) -> RegionTables:
        return RegionTables(
            np.zeros(_EMPTY_SHAPE, np.int64), np.zeros(_EMPTY_SHAPE, np.int64), self.cells
        )

    @override
    def make_vehicle(self, regions: Array) -> Vehicle:
        poses = np.append(0, regions)[-_TRAIL_LENGTH:]
        row, column = self.positions[poses[-1]].tolist()
        footprint = super().make_vehicle(regions).footprint
        return Vehicle((row, column), int(poses[-1] % 4), self.positions[poses], footprint)


def make_regions(settings: RecoverySettings) -> Regions:
    """Return the regions of `settings.sensor` on a grid of `settings.shape`."""
    return Views(settings.shape) if settings.sensor == "camera" else Rectangles(settings.shape)


def _list_spans(side: int) -> Array:
    """Return every (start, stop) slice of `side` elements, in lexical order."""
    return np.ascontiguousarray(np.transpose(np.triu_indices(side + 1, 1)))


def _make_span_masks(side: int) -> Array:
    starts, stops = _list_spans(side).T[..., None]
    return np.asarray((starts <= np.arange(side)) & (np.arange(side) < stops), np.float64)


def _find_span(name: str, bounds: tuple[int, int], side: int) -> int:
    start, stop = make_tuple_validator(start=whole(0, side - 1), stop=whole(1, side))(name, bounds)
    whole(start + 1, side)(f"stop in {name}", stop)
    return int(_list_spans(side).tolist().index([start, stop]))
