"""Coordinate reference systems (CRS), a local plane in metres, and grids of cells in it."""

import functools
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyproj
from pyproj import CRS

from search_envs.config.checks import is_sequence, make_tuple_validator, number, raise_invalid_value
from search_envs.geo.coordinates import parse_position
from search_envs.grid_files.local_files import prefix_errors
from search_envs.utils.arrays import Array

WGS84 = CRS.from_epsg(4326)

_validate_degrees = make_tuple_validator(latitude=number(-90, 90), longitude=number(-180, 360))
# PROJ opens the file that an init, grid or model parameter names, in a PROJ string, a dict or WKT.
# A name without a slash, such as "epsg:4326" or "@null", refers to PROJ's own data.
_CRS_FILE_REFERENCE = re.compile(
    r"""( (init|grids?|file|model) ['"]? \s*[=:]\s* ( ['"]+ [^'"]* | [^\s'"]* )
        | (PARAMETERFILE \s*[\[(]\s* "[^"]* | PROJ4_GRIDS) "\s*,\s*" [^"]*
        ) [/\\]""",
    re.IGNORECASE | re.VERBOSE,
)


def validate_position(name: str, value: Any) -> tuple[float, float]:
    """Validate a geographic position.

    Args:
        name: The setting's name.
        value: (latitude, longitude) in degrees, where the longitude may be from -180 to 360; or
            text in decimal degrees, degrees and minutes, degrees, minutes and seconds, UTM or MGRS.

    Returns:
        (latitude, longitude), with the longitude from -180 to 180.

    Raises:
        ValueError: If `value` is not such a position.
    """
    if is_sequence(value) and len(value) == 2 and all(isinstance(item, str) for item in value):
        value = "; ".join(value)
    if isinstance(value, str):
        with prefix_errors(f"{name} ({value!r})"):
            value = parse_position(value)
    try:
        latitude, longitude = _validate_degrees(name, value)
    except ValueError as error:
        is_pair = is_sequence(value) and len(value) == 2 and all(isinstance(x, Real) for x in value)
        is_swapped = is_pair and abs(value[1]) <= 90 and -180 <= value[0] <= 360
        hint = ". Are latitude and longitude swapped?" if is_swapped else ""
        raise ValueError(f"{error}{hint}") from None
    return latitude, longitude - 360 * (longitude > 180)


def validate_crs(name: str, value: Any) -> CRS:
    """Parse a CRS from a setting or a data file.

    Args:
        name: The label in error messages.
        value: Anything that `pyproj.CRS.from_user_input` accepts.

    Returns:
        A geographic or projected CRS.

    Raises:
        ValueError: If `value` is not such a CRS, or names a file by its path or URL.
    """
    _reject_file_reference(name, str(value))
    try:
        crs = CRS.from_user_input(value)
    except pyproj.exceptions.CRSError:
        raise_invalid_value(name, 'a coordinate reference system, such as "EPSG:32632"', value)
    _reject_file_reference(name, crs.to_wkt())  # PROJJSON has more ways to spell one.
    if not (crs.is_geographic or crs.is_projected):
        raise_invalid_value(name, "a geographic or projected CRS", crs.name)
    return crs


def _reject_file_reference(name: str, definition: str) -> None:
    if _CRS_FILE_REFERENCE.search(definition):
        raise_invalid_value(name, "a CRS definition that names no other file", definition)


def transform_points(points: Array, source: CRS, target: CRS) -> Array:
    """Convert points to another CRS.

    Args:
        points: An array of (..., 2): x and y. In degrees, x is the longitude.
        source: The CRS of `points`.
        target: The CRS of the result.

    Returns:
        A float64 array of the same shape, with inf for a point that cannot be converted.

    Raises:
        ValueError: If PROJ has no transformation between the two.
    """
    points = np.asarray(points, np.float64)
    if source is target:
        return points
    # A CRS may name a grid by URL, which PROJ would fetch if its network were on.
    pyproj.network.set_network_enabled(False)  # type: ignore[attr-defined]
    x, y = _get_transformer(source.srs, target.srs).transform(points[..., 0], points[..., 1])
    return np.stack([x, y], axis=-1)


def is_same_location(point: Array, first: CRS, second: CRS) -> bool:
    """Return whether `point`, (x, y), denotes the same location within 2 m in both CRSs."""
    longitudes, latitudes = np.transpose(
        [transform_points(point, crs, WGS84) for crs in (first, second)]
    )
    return bool(pyproj.Geod(ellps="WGS84").line_length(longitudes, latitudes) < 2)


@functools.lru_cache(32)
def _get_transformer(source: str, target: str) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise ValueError(f"the CRS cannot be converted to degrees: {error}") from None


@dataclass(frozen=True)
class Frame:
    """A plane in metres east (x) and north (y) of an origin.

    The projection is azimuthal equidistant: within 50 km of the origin, lengths have a relative
    error of at most 1e-5.

    Attributes:
        latitude: Of the origin, in degrees.
        longitude: Of the origin, in degrees.
    """

    latitude: float
    longitude: float

    @functools.cached_property
    def crs(self) -> CRS:
        """The projection."""
        origin = f"+lat_0={float(self.latitude)!r} +lon_0={float(self.longitude)!r}"
        return CRS(f"+proj=aeqd {origin} +datum=WGS84 +units=m")

    def to_plane(self, positions: Any) -> Array:
        """Convert `positions`, (..., 2) of latitude and longitude, to float64 x and y."""
        return transform_points(np.asarray(positions)[..., ::-1], WGS84, self.crs)

    def to_degrees(self, points: Any) -> Array:
        """Convert `points`, (..., 2) of x and y, to float64 latitude and longitude."""
        return np.ascontiguousarray(transform_points(points, self.crs, WGS84)[..., ::-1])


@dataclass(frozen=True)
class Window:
    """A grid of square cells in a frame. Row 0 is in the south, so rows increase with y.

    Attributes:
        west: The x of the western edge, in metres.
        south: The y of the southern edge.
        side: A cell's side.
        rows: The number of rows.
        columns: The number of columns.
    """

    west: float
    south: float
    side: float
    rows: int
    columns: int

    @classmethod
    def from_box(cls, box: Array, side: float) -> Window:
        """Make the smallest window that covers a box, with cell centres at multiples of `side`.

        Args:
            box: [[west, south], [east, north]] in metres.
            side: A cell's side in metres.

        Returns:
            The window.
        """
        low, high = np.floor(np.asarray(box) / side + 0.5)
        columns, rows = (high - low + 1).astype(int).tolist()
        west, south = ((low - 0.5) * side).tolist()
        return cls(west, south, side, rows, columns)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return self.rows, self.columns

    @property
    def x(self) -> Array:
        """The x of each column's centre, as float64."""
        return self.west + (np.arange(self.columns) + 0.5) * self.side

    @property
    def y(self) -> Array:
        """The y of each row's centre, as float64."""
        return self.south + (np.arange(self.rows) + 0.5) * self.side

    @property
    def box(self) -> Array:
        """The outer edges, as [[west, south], [east, north]]."""
        corner = np.array([self.west, self.south])
        return np.array([corner, corner + self.side * np.array([self.columns, self.rows])])

    def centres(self) -> Array:
        """Return the x and y of each cell's centre, as float64 (rows, columns, 2)."""
        return np.stack(np.meshgrid(self.x, self.y), axis=-1)

    def find_cells(self, points: Array) -> Array:
        """Return the intp (row, column) of `points`, (..., 2) of x and y. It is not clipped."""
        return np.asarray(np.floor((points - self.box[0]) / self.side).astype(np.intp))[..., ::-1]

    def sum_weights(self, points: Array, weights: Array) -> Array:
        """Add up the weights of the points in each cell, ignoring points outside the window.

        Args:
            points: An array of (..., 2): x and y.
            weights: An array of (...).

        Returns:
            A float64 array of (rows, columns).
        """
        rows, columns = self.find_cells(points.reshape(-1, 2)).T
        is_inside = (rows >= 0) & (rows < self.rows) & (columns >= 0) & (columns < self.columns)
        cells = (rows * self.columns + columns)[is_inside]
        totals = np.bincount(cells, weights.ravel()[is_inside], self.rows * self.columns)
        return totals.reshape(self.shape).astype(np.float64)


def compute_bounding_box(points: Array, margin: float = 0.0) -> Array:
    """Return [[west, south], [east, north]] around `points`, (..., 2), widened by `margin`."""
    points = points.reshape(-1, 2)
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
