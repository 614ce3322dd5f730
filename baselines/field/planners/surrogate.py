"""A fast, differentiable estimate of the probability of success (POS), for the planners.

Each leg adds its swath to a grid of pass counts, with edges antialiased over one pixel. So two
swaths that just touch add up to one pass, and no heading is favored.

*Packed* routes are two arrays: `points`, float64 of shape (points, 2), holds all routes end to end,
and `is_first`, bool of shape (points,), marks the first point of each.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from baselines.field.flight_model import FlightModel
from baselines.field.scoring import Scorer, interpolate_center
from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.handles import Handle
from search_envs.geo.frame import Window, compute_bounding_box
from search_envs.utils.arrays import Array

_MAX_PIXEL_COUNT = 6_000_000  # over all layers
_OVERVIEW_SIDE = 400  # pixels along the grid from which a large prior is cropped
_CROP_AREA_FACTOR = 10  # the crop holds this many times the area that the drones can sweep
_NO_GRADIENT = np.empty((0, 2))


class PixelGrid(NamedTuple):
    """The inputs of the kernel. Lengths are in pixels.

    Attributes:
        masses: `Layers.masses`, float32 of shape (layers, rows, columns).
        shifts: `Layers.shifts`, float64 of shape (layers, times, 2).
        miss_probabilities: 1 − POD, float32 of shape (rows, columns).
        pass_counts: A scratch buffer that is zero between calls, float32 of shape (rows, columns).
        radius: Half of the sweep width.
        sortie_cost: `FlightModel.sortie_cost`.
    """

    masses: Array
    shifts: Array
    miss_probabilities: Array
    pass_counts: Array
    radius: float
    sortie_cost: float


class Surrogate:
    """The prior and the probability of detection on a grid over the reachable area.

    Args:
        scorer: The exact scorer to approximate.
        model: The drones.
        pixels_per_sweep: The resolution, which is reduced if the grid would be too large.

    Attributes:
        window: The extent and the pixel size.
        grid: The arrays that the kernel reads.
        gains: The probability that a first pass over each pixel detects, with the prior as it is
            at mid-sortie, float64 of shape (rows, columns).
        drift: The prior's mean displacement from there in metres, at evenly spaced times over the
            sortie, float64 of shape (times, 2).
    """

    def __init__(self, scorer: Scorer, model: FlightModel, pixels_per_sweep: int) -> None:
        prior = scorer.prior
        reach = model.max_length / (1 + model.return_to_base) + model.sweep_width
        box, side = np.clip(prior.box, -reach, reach), model.sweep_width / pixels_per_sweep
        max_pixel_count = _MAX_PIXEL_COUNT / prior.layer_count
        if np.ptp(box, axis=0).prod() > max_pixel_count * side**2:
            box = _crop_box(scorer, model, box, reach)
        side = max(side, math.sqrt(np.ptp(box, axis=0).prod() / max_pixel_count))
        self.window = window = Window.from_box(box, side)
        masses, shifts = prior.compute_layers(window)
        pod = scorer.compute_pod_grid(window)
        self.gains: Array = masses.sum(axis=0) * pod
        self.drift: Array = np.average(shifts, 0, masses.sum(axis=(1, 2)) + 1e-30)
        self.grid = PixelGrid(
            masses.astype(np.float32),
            shifts / window.side,
            (1 - pod).astype(np.float32),
            np.zeros(window.shape, np.float32),
            model.sweep_width / 2 / window.side,
            model.sortie_cost / window.side,
        )
        self._grid_handle: Any = Handle(self.grid)
        self._model, self._is_drifting = model, bool(shifts.any())
        self._origin = np.array([window.x[0], window.y[0]])
        self._smoothed_gains: dict[float, Array] = {}

    def smooth_gains(self, sigma: float) -> Array:
        """Return `gains` after a Gaussian filter of `sigma` pixels. The result is cached."""
        if sigma not in self._smoothed_gains:
            self._smoothed_gains[sigma] = ndimage.gaussian_filter(
                self.gains, sigma, mode="constant"
            )
        return self._smoothed_gains[sigma]

    def estimate_pos(self, routes: list[Array]) -> float:
        """Return the approximate POS of `routes`, each float64 of shape (points, 2) in metres."""
        return self._evaluate_points(*pack_routes(routes), _NO_GRADIENT)

    def compute_gradient(self, points: Array, is_first: Array) -> Array:
        """Return d(POS)/d(`points`) per metre, shape (points, 2), for packed `points, is_first`."""
        gradient = np.zeros_like(points)
        self._evaluate_points(points, is_first, gradient)
        return gradient / self.window.side

    def _evaluate_points(self, points: Array, is_first: Array, gradient: Array) -> float:
        delays, side = np.zeros(len(points)), self.window.side
        if self._is_drifting:
            routes = unpack_routes(points, is_first)
            delays = np.concatenate([*map(self._model.estimate_delays, routes)]) / side
        pixels = (points - self._origin) / side
        return _evaluate_routes(
            self._grid_handle, pixels, is_first, delays, np.empty_like(pixels), gradient
        )


def pack_routes(routes: list[Array]) -> tuple[Array, Array]:
    """Return `routes` in packed form, as `points` and `is_first`."""
    return np.concatenate(routes), np.concatenate([np.arange(len(route)) == 0 for route in routes])


def unpack_routes(points: Array, is_first: Array) -> list[Array]:
    """Return views of the routes that are packed in `points` and `is_first`."""
    return np.split(points, np.flatnonzero(is_first)[1:])


def _crop_box(scorer: Scorer, model: FlightModel, box: Array, reach: float) -> Array:
    """Return the bounding box of the pixels of `box` with the highest distance-discounted gain."""
    window = Window.from_box(box, np.ptp(box, axis=0).max() / _OVERVIEW_SIDE)
    centers = window.centres()
    gains = scorer.prior.compute_layers(window).masses.sum(axis=0) * scorer.compute_pod_grid(window)
    priorities = (gains * (1 - np.linalg.norm(centers, axis=2) / reach)).ravel()
    pixel_count = (
        _CROP_AREA_FACTOR
        * model.drone_count
        * model.max_length
        * model.sweep_width
        / window.side**2
    )
    best = np.argsort(-priorities)[: min(math.ceil(pixel_count), np.count_nonzero(priorities > 0))]
    return compute_bounding_box(centers.reshape(-1, 2)[best], 2 * window.side) if len(best) else box


class _Leg(NamedTuple):
    """A segment from (x, y) to (x + dx, y + dy), in pixels.

    Attributes:
        start_overlap: 1 if the previous leg already covers the disc around the start, else 0.
    """

    x: float
    y: float
    dx: float
    dy: float
    length: float
    start_overlap: float


@kernel
def _evaluate_routes(
    grid: PixelGrid, points: Array, is_first: Array, delays: Array, relative: Array, gradient: Array
) -> float:
    """Return the POS of packed routes in pixels, and add to `gradient` unless it is empty.

    `delays` holds `FlightModel.estimate_delays` for each point, in pixels. `relative` is a scratch
    buffer with the shape of `points`.
    """
    pos = 0.0
    for layer in range(len(grid.masses)):
        _subtract_shifts(grid, layer, points, is_first, delays, relative)
        for end in range(len(points)):
            if not is_first[end]:
                _add_passes(grid, _get_leg(relative, is_first, end))
        for end in range(len(gradient)):
            if not is_first[end]:
                _add_gradient(grid, layer, _get_leg(relative, is_first, end), gradient, end)
        for end in range(len(points)):
            if not is_first[end]:
                pos += _collect_detections(grid, layer, _get_leg(relative, is_first, end))
    return pos


@inlined
def _subtract_shifts(
    grid: PixelGrid, layer: int, points: Array, is_first: Array, delays: Array, relative: Array
) -> None:
    """Set `relative` to `points` in the frame that moves with `layer`, as a drone passes each."""
    last, distance = grid.shifts.shape[1] - 1, 0.0
    for point in range(len(points)):
        distance = 0.0 if is_first[point] else distance + _get_leg(points, is_first, point).length
        time_index = min(max((distance + delays[point]) * (last / grid.sortie_cost), 0.0), last)
        x, y = interpolate_center(grid.shifts, layer, time_index)
        relative[point, 0], relative[point, 1] = points[point, 0] - x, points[point, 1] - y


@inlined
def _get_leg(points: Array, is_first: Array, end: int) -> _Leg:
    x, y = points[end - 1, 0], points[end - 1, 1]
    dx, dy = points[end, 0] - x, points[end, 1] - y
    return _Leg(
        x, y, dx, dy, math.sqrt(dx * dx + dy * dy) + 1e-9, 0.0 if is_first[end - 1] else 1.0
    )


@inlined
def _get_rows(grid: PixelGrid, leg: _Leg) -> range:
    """Return the rows that the swath of `leg` can touch."""
    reach = grid.radius + 0.5
    low, high = leg.y + min(leg.dy, 0) - reach, leg.y + max(leg.dy, 0) + reach
    return range(max(math.ceil(low), 0), min(math.ceil(high), grid.pass_counts.shape[0]))


@inlined
def _get_columns(grid: PixelGrid, leg: _Leg, row: int) -> range:
    """Return the columns of `row` in both the swath's bounding box and its infinite extension."""
    reach = grid.radius + 0.5
    low, high = leg.x + min(leg.dx, 0) - reach, leg.x + max(leg.dx, 0) + reach
    if abs(leg.dy) > 1e-6:
        middle, half = leg.x + (row - leg.y) * leg.dx / leg.dy, reach * leg.length / abs(leg.dy)
        low, high = max(low, middle - half), min(high, middle + half)
    return range(max(math.ceil(low), 0), min(math.ceil(high), grid.pass_counts.shape[1]))


@inlined
def _project_point(leg: _Leg, x: float, y: float) -> tuple[float, float, float]:
    """Return the fraction of `leg` nearest to (x, y), and the offset of (x, y) from that point.

    (x, y) is relative to the start of the leg.
    """
    fraction = min(max((x * leg.dx + y * leg.dy) * (1 / leg.length**2), 0.0), 1.0)
    return fraction, x - fraction * leg.dx, y - fraction * leg.dy


@inlined
def _compute_coverage(grid: PixelGrid, x: float, y: float) -> float:
    """Return the covered fraction of the pixel at offset (x, y) from a drone."""
    return min(max(grid.radius + 0.5 - math.sqrt(x * x + y * y), 0.0), 2 * grid.radius, 1.0)


@inlined
def _compute_coverage_slope(grid: PixelGrid, x: float, y: float) -> float:
    """Return s such that s × (x, y) is the gradient of the coverage in the drone's position."""
    distance = math.sqrt(x * x + y * y)
    return 1 / distance if abs(grid.radius - 0.5) < distance < grid.radius + 0.5 else 0.0


@inlined
def _compute_miss_probability(miss: float, pass_count: float) -> float:
    """Return `miss` to the power of the integer part of `pass_count`."""
    probability = 1.0
    for _ in range(int(pass_count)):
        probability *= miss
    return probability


@inlined
def _add_passes(grid: PixelGrid, leg: _Leg) -> None:
    for row in _get_rows(grid, leg):
        for column in _get_columns(grid, leg, row):
            x, y = column - leg.x, row - leg.y
            _, dx, dy = _project_point(leg, x, y)
            overlap = leg.start_overlap * _compute_coverage(grid, x, y)
            grid.pass_counts[row, column] += _compute_coverage(grid, dx, dy) - overlap


@inlined
def _add_gradient(grid: PixelGrid, layer: int, leg: _Leg, gradient: Array, end: int) -> None:
    """Add to both ends of `leg` the marginal gain of each pixel on the edge of its swath."""
    for row in _get_rows(grid, leg):
        for column in _get_columns(grid, leg, row):
            miss = grid.miss_probabilities[row, column]
            gain = (1 - miss) * _compute_miss_probability(
                miss, grid.pass_counts[row, column] + 1e-4
            )
            if gain == 0:
                continue
            gain *= grid.masses[layer, row, column]
            x, y = column - leg.x, row - leg.y
            fraction, dx, dy = _project_point(leg, x, y)
            slope = gain * _compute_coverage_slope(grid, dx, dy)
            overlap_slope = leg.start_overlap * (gain * _compute_coverage_slope(grid, x, y))
            gradient[end, 0] += fraction * slope * dx
            gradient[end, 1] += fraction * slope * dy
            gradient[end - 1, 0] += (1 - fraction) * slope * dx - overlap_slope * x
            gradient[end - 1, 1] += (1 - fraction) * slope * dy - overlap_slope * y


@inlined
def _collect_detections(grid: PixelGrid, layer: int, leg: _Leg) -> float:
    """Return the probability detected near `leg`, and zero its pass counts so they count once."""
    detected = 0.0
    for row in _get_rows(grid, leg):
        for column in _get_columns(grid, leg, row):
            count, miss = grid.pass_counts[row, column], grid.miss_probabilities[row, column]
            grid.pass_counts[row, column] = 0
            missed = _compute_miss_probability(miss, count) * (
                1 - (count - int(count)) * (1 - miss)
            )
            detected += grid.masses[layer, row, column] * (1 - missed)
    return detected
