"""The ground's elevation around the launch, and the gaps in which it is unknown.

The ground is the bilinear interpolation between the centers of an elevation raster's pixels.

`elevation` is a GeoTIFF or an ESRI grid in metres, in any CRS; a vertical CRS in feet is converted.
Pixels under 5 m are merged, and the maximum within about 10 m is used. A raster that falls below
−20 m is assumed to hold the sea floor, and routes follow sea level over it, unless the launch is
also that low. Over lakes, and for a launch from a boat, the raster must hold the water's surface.

Along every leg, the height above the ground is between `altitude` and `altitude` + 20 m, and at
most `max_altitude`. A drone flies lower only within 10 m of `max_altitude` or to pass below another
drone, and never by more than 20 m or half of its altitude. Terrain-following waypoints count toward
`max_waypoints`, and the route is shortened if they do not fit.

The gaps are no-data pixels, values outside −500 to 9,000 m, everything beyond the raster's edge,
and merged pixels that differ by over half of `max_altitude`. Routes avoid them like no-fly zones,
and a warning gives the probability that they hold. A launch in a gap is rejected.
"""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio import features
from scipy import ndimage

from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.config.checks import raise_invalid_value
from search_envs.geo.frame import Frame
from search_envs.geo.maps import read_layer
from search_envs.geo.raster import DRIVERS, Raster
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

FLAT = "flat"
"""The value of `elevation` for ground that is level with the launch."""

_MIN_ELEVATION, _MAX_ELEVATION = -500.0, 9_000.0  # other values are undeclared no-data codes
_MIN_CELL_SIDE = 5.0  # metres; smaller pixels are merged
_KNOT_COUNT = 65  # per side of the map from the plane to the raster
_MAX_GAP_CORNER_COUNT = 400
_MAX_PIXEL_OFFSET = 10.0  # metres by which a pixel's own value can lower the ceiling
_SEA_FLOOR_ELEVATION = -20.0


@dataclass(frozen=True, eq=False)
class Terrain:
    """The ground within reach of the launch. The defaults are flat ground at elevation 0.

    Attributes:
        is_known: Whether the user gave `elevation`. Heights are unchecked otherwise.
        cells: The highest and lowest elevation at each cell in metres, float64 of shape
            (rows, columns, 2). They differ only where pixels were merged. Gaps hold high ground.
        knots: The fractional (column, row) in `cells` of a regular grid of points, float64 of
            shape (y, x, 2).
        extent: That grid spans −`extent` to `extent` metres on both axes.
        cell_side: The shorter side of a cell in metres; infinite for flat ground.
        gaps: The polygons in which the elevation is unknown, in metres.
    """

    is_known: bool = False
    cells: Array = field(default_factory=lambda: np.zeros((1, 1, 2)))
    knots: Array = field(default_factory=lambda: np.zeros((2, 2, 2)))
    extent: float = 1.0
    cell_side: float = math.inf
    gaps: shapely.Geometry = field(default_factory=shapely.Polygon)

    @property
    def is_flat(self) -> bool:
        """Whether there is no raster."""
        return self.cell_side == math.inf

    def compute_elevations(self, points: Array) -> Array:
        """Return the elevation at `points`, (..., 2) in metres, as float64 (...); NaN in gaps."""
        points = np.asarray(points, np.float64)
        elevations = self.compute_bounds(points.reshape(-1, 2)).reshape(*points.shape[:-1], 3)
        is_outside = np.abs(points).max(axis=-1) > self.extent
        is_unknown = shapely.intersects_xy(self.gaps, points[..., 0], points[..., 1])
        is_unknown |= is_outside & (not self.is_flat)
        return np.where(is_unknown, np.nan, elevations[..., :2].mean(axis=-1))

    def compute_bounds(self, points: Array) -> Array:
        """Return `interpolate_ground` at `points`, (points, 2), as float64 of shape (points, 3)."""
        return _interpolate_points(
            self.cells, self.knots, self.extent, np.ascontiguousarray(points)
        )

    def simplify_gaps(self) -> shapely.Geometry:
        """Return polygons with few corners that contain `gaps` but not the launch."""
        simplified, tolerance = self.gaps, self.cell_side
        while shapely.get_num_coordinates(simplified) > _MAX_GAP_CORNER_COUNT:
            simplified = self.gaps.buffer(1.1 * tolerance, quad_segs=2).simplify(tolerance)
            if simplified.distance(shapely.Point(0, 0)) < self.cell_side:
                disc = shapely.Point(0, 0).buffer(4 * tolerance, quad_segs=2)
                simplified = (simplified - disc) | self.gaps
            if (tolerance := 2 * tolerance) > 8 * self.cell_side:
                break
        return simplified


def read_terrain(
    elevation: Any, frame: Frame, reach: float, max_relief: float, crs: Any
) -> Terrain:
    """Read the `elevation` option.

    Args:
        elevation: None, `FLAT`, or the path of a raster.
        frame: The local plane, centered on the launch.
        reach: The maximum distance of a drone from the launch, in metres.
        max_relief: A merged cell whose pixels differ by more metres than this is a gap.
        crs: The `crs` option, for a raster that has none.

    Returns:
        The terrain within `reach`.

    Raises:
        ValueError: If the value or the file is invalid, or the launch has no elevation.
    """
    if elevation is None or (isinstance(elevation, str) and elevation.lower() == FLAT):
        return Terrain(is_known=elevation is not None)
    if not (is_path(elevation) and str(elevation).lower().endswith(tuple(DRIVERS))):
        expected = f'"{FLAT}", or a file ending in {", ".join(DRIVERS)}'
        raise_invalid_value("elevation", expected, elevation)
    raster = read_layer("elevation", elevation, crs)
    missing_launch = ValueError(
        f"elevation ({elevation}) has no value at the launch, {frame.latitude}, {frame.longitude}: "
        f"expected a raster that covers it, with {_MIN_ELEVATION:g} to {_MAX_ELEVATION:g} metres"
    )
    column, row = raster.to_pixels(frame, np.zeros(2))
    if not (0 <= row < raster.values.shape[0] and 0 <= column < raster.values.shape[1]):
        raise missing_launch

    extent = 1.1 * reach + 500
    axis = np.linspace(-extent, extent, _KNOT_COUNT)
    knot_points = np.stack(np.meshgrid(axis, axis), axis=-1)
    raster = _crop_raster(raster, raster.to_pixels(frame, knot_points))
    pixel_side = float(raster.measure_pixel(frame, np.zeros(2)).min())
    factor = math.ceil(0.99 * _MIN_CELL_SIDE / pixel_side)
    highest, lowest = _merge_pixels(raster.values, factor)
    is_valid = highest - lowest <= max_relief  # false for NaN
    grid = Raster(highest, raster.transform @ Affine.scale(factor), raster.crs)
    gaps = shapely.box(-extent, -extent, extent, extent) - _trace_cells(grid, is_valid, frame)
    if gaps.distance(shapely.Point(0, 0)) <= 1:
        raise missing_launch
    shapely.prepare(gaps)
    if (min_elevation := lowest[is_valid].min()) < _SEA_FLOOR_ELEVATION:
        column, row = grid.to_pixels(frame, np.zeros(2)).astype(int)
        if highest[row, column] < _SEA_FLOOR_ELEVATION:
            consequence = "So does the launch, so routes follow it as land: check that it is"
        else:
            highest, lowest = np.maximum(highest, 0), np.maximum(lowest, 0)
            consequence = "Routes take it for the sea floor, and follow sea level there"
        logging.getLogger("search_envs").warning(
            "elevation falls to %.0f m within reach. %s.", min_elevation, consequence
        )
    cells = np.stack([_fill_gaps(highest), _fill_gaps(lowest)], axis=-1)
    knots = grid.to_pixels(frame, knot_points) - 0.5
    return Terrain(True, cells, knots, extent, factor * pixel_side, gaps)


def _crop_raster(raster: Raster, pixels: Array) -> Raster:
    """Return the part of `raster` around `pixels`, in metres, with NaN for impossible values."""
    pixels, size = pixels.reshape(-1, 2), raster.values.shape[::-1]
    left, top = np.clip(pixels.min(axis=0) - 2, 0, size).astype(int).tolist()
    right, bottom = np.clip(pixels.max(axis=0) + 3, 0, size).astype(int).tolist()
    units = [
        axis.unit_conversion_factor for axis in raster.known_crs.axis_info if axis.direction == "up"
    ]
    values = raster.values[top:bottom, left:right] * math.prod(units)
    values[(values < _MIN_ELEVATION) | (values > _MAX_ELEVATION)] = np.nan
    return Raster(values, raster.transform @ Affine.translation(left, top), raster.crs)


def _merge_pixels(values: Array, factor: int) -> list[Array]:
    """Return the maximum and the minimum around each block of `factor` × `factor` pixels.

    Each includes the adjacent blocks, so that its interpolation bounds every pixel. NaN propagates.
    """
    if factor == 1:
        return [values, values]
    bounds = []
    for operation in (np.maximum, np.minimum):
        blocks = values
        for _ in range(2):  # once per axis
            blocks = operation.reduceat(blocks, range(0, len(blocks), factor))
            padded = np.concatenate([blocks[:1], blocks, blocks[-1:]])
            blocks = operation(operation(padded[:-2], padded[2:]), blocks).T
        bounds.append(blocks)
    return bounds


def _trace_cells(grid: Raster, is_selected: Array, frame: Frame) -> shapely.Geometry:
    """Return the polygons, in metres, of the cells of `grid` where `is_selected` is true."""
    mask = np.ascontiguousarray(is_selected, np.uint8)
    polygons = [shapely.geometry.shape(shape) for shape, _ in features.shapes(mask, mask)]
    area = shapely.MultiPolygon(polygons).segmentize(max(mask.shape) / 8)
    return shapely.transform(area, lambda pixels: grid.to_plane(frame, pixels)).buffer(0)


def _fill_gaps(values: Array) -> Array:
    """Replace NaN by the highest adjacent value, or else by the highest of all."""
    is_gap = np.isnan(values)
    if not is_gap.any():
        return values
    adjacent = ndimage.maximum_filter(np.where(is_gap, -np.inf, values), 3)
    return np.where(is_gap, np.where(adjacent == -np.inf, adjacent.max(), adjacent), values)


@inlined
def _interpolate_pair(grid: Array, column: float, row: float) -> tuple[float, float]:
    """Interpolate both channels of `grid`, shape (rows, columns, 2). Indices are clamped."""
    column, row = min(max(column, 0.0), grid.shape[1] - 1), min(max(row, 0.0), grid.shape[0] - 1)
    left, top = int(column), int(row)
    right, bottom = min(left + 1, grid.shape[1] - 1), min(top + 1, grid.shape[0] - 1)
    u, v = column - left, row - top
    a, b, c, d = (1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v
    return (
        a * grid[top, left, 0] + b * grid[top, right, 0]
        + c * grid[bottom, left, 0] + d * grid[bottom, right, 0],
        a * grid[top, left, 1] + b * grid[top, right, 1]
        + c * grid[bottom, left, 1] + d * grid[bottom, right, 1],
    )  # fmt: skip


@inlined
def interpolate_ground(
    cells: Array, knots: Array, extent: float, x: float, y: float
) -> tuple[float, float, float]:
    """Compute the bounds of the ground's elevation at a point.

    Args:
        cells: As in `Terrain`, as are `knots` and `extent`.
        x: Metres east of the launch.
        y: Metres north of the launch.

    Returns:
        The upper bound; the lower bound; and the base of `max_altitude`, which is the lower bound
        or the value of the point's own pixel if that is lower, by 10 m at most.
    """
    scale = (len(knots) - 1) / (2 * extent)
    column, row = _interpolate_pair(knots, (x + extent) * scale, (y + extent) * scale)
    high, low = _interpolate_pair(cells, column, row)
    pixel = cells[
        min(max(int(row + 0.5), 0), cells.shape[0] - 1),
        min(max(int(column + 0.5), 0), cells.shape[1] - 1),
        1,
    ]
    return high, low, min(low, max(pixel, low - _MAX_PIXEL_OFFSET))


@allocating_kernel
def _interpolate_points(cells: Array, knots: Array, extent: float, points: Array) -> Array:
    bounds = np.empty((len(points), 3))
    for index in range(len(points)):
        bounds[index, 0], bounds[index, 1], bounds[index, 2] = interpolate_ground(
            cells, knots, extent, points[index, 0], points[index, 1]
        )
    return bounds
