"""Georeferenced rasters: resampling to a local frame, and GeoTIFF and ESRI grid files."""

import dataclasses
import functools
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from scipy import interpolate, ndimage

from search_envs.config.checks import chance
from search_envs.geo.frame import (
    WGS84,
    Frame,
    Window,
    compute_bounding_box,
    is_same_location,
    transform_points,
    validate_crs,
    validate_position,
)
from search_envs.geo.sidecars import open_dataset, read_auxiliary_data, read_external_mask, read_prj
from search_envs.grid_files.local_files import prefix_errors, read_bytes
from search_envs.grid_files.table import read_text
from search_envs.utils.arrays import Array

MAX_PIXELS = 25_000_000
DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".asc": "AAIGrid"}
NO_CRS_MESSAGE = (
    'it has no CRS: name its coordinate reference system, as in crs="EPSG:4326" for degrees '
    'or crs="EPSG:32632" for UTM zone 32N'
)

_TAG_PREFIX = "UNCERTAIN_SEARCH_"
_VERSION = 2  # Of the tags. Version 1 has only VERSION and CLUES, without the clues' factors.
_KNOT_COUNT = 17  # Per side of a window. A spline through them is accurate to 1 cm.


@dataclass(frozen=True, eq=False)
class Raster:
    """A grid of values with its position on the Earth.

    Attributes:
        values: A float64 array of (rows, columns), with NaN for no data.
        transform: From (column, row) to `crs`; (0, 0) is the outer corner of the first pixel. It is
            the identity if the position is unknown.
        crs: None if unknown. Methods that take a frame then raise `ValueError`.
        clues: The fingerprints of the clues that `values` includes, so that none counts twice.
        unmapped_probability: For a prior, the probability that the subject is not on the map.
            `values` is conditional on the opposite.
        last_known: For a prior, the last known (latitude, longitude) from which it derives.
        drift_state: If `values` is only a picture of a drifting subject, the serialized particles.
    """

    values: Array
    transform: Affine
    crs: CRS | None
    clues: frozenset[str] = frozenset()
    unmapped_probability: float = 0.0
    last_known: tuple[float, float] | None = None
    drift_state: bytes = dataclasses.field(default=b"", repr=False)

    @classmethod
    def of_window(cls, values: Array, window: Window, frame: Frame) -> Raster:
        """Return the raster of `values`, whose row 0 is in the south, on `window` in `frame`."""
        north = window.box[1, 1]
        transform = Affine(window.side, 0, window.west, 0, -window.side, north)
        return cls(values[::-1], transform, frame.crs)

    def replace_values(self, values: Array) -> Raster:
        """Return a raster with the same extent and new `values`, which may have another shape."""
        rows, columns = np.divide(self.values.shape, values.shape)
        transform = self.transform @ Affine.scale(columns, rows)
        return dataclasses.replace(self, values=values, transform=transform)

    def sum_blocks(self, factor: int) -> Raster:
        """Return a coarser raster, with the total of each `factor` × `factor` block of pixels."""
        values = self.values
        for axis in range(2):
            values = np.add.reduceat(values, range(0, values.shape[axis], factor), axis)
        transform = self.transform @ Affine.scale(factor)
        return dataclasses.replace(self, values=values, transform=transform)

    def to_north_up(self) -> Array:
        """Return `values` with north up and west left; raise `ValueError` if it is rotated."""
        east, shear_x, _, shear_y, north = self.transform[:5]
        if shear_x or shear_y:
            raise ValueError("the raster is rotated: give sweep_width and speed to resample it")
        return self.values[:: -1 if north > 0 else 1, :: -1 if east < 0 else 1]

    def to_plane(self, frame: Frame, pixels: Array) -> Array:
        """Convert `pixels`, (..., 2) of fractional column and row, to x and y in `frame`."""
        return transform_points(_apply_transform(self.transform, pixels), self.known_crs, frame.crs)

    def to_pixels(self, frame: Frame, points: Array) -> Array:
        """Convert `points`, (..., 2) of x and y in `frame`, to fractional column and row."""
        coordinates = transform_points(points, frame.crs, self.known_crs)
        if period := self._x_period:  # The raster may cross 180°, or span 0° to 360°.
            centre = _apply_transform(self.transform, np.array(self.values.shape[::-1]) / 2)[0]
            coordinates[..., 0] = (
                (coordinates[..., 0] - centre + period / 2) % period - period / 2 + centre
            )
        return _apply_transform(~self.transform, coordinates)

    def measure_pixel(self, frame: Frame, point: Array) -> Array:
        """Return the [width, height] in metres of the pixel at `point`, (x, y) in `frame`."""
        pixel = self.to_pixels(frame, point)
        corners = self.to_plane(frame, pixel + np.array([[0, 0], [1, 0], [0, 1]]))
        return np.asarray(np.linalg.norm(corners[1:] - corners[0], axis=1))

    def compute_bounding_box(self, frame: Frame) -> Array:
        """Return [[west, south], [east, north]] in `frame` around the positive pixels.

        Raises:
            ValueError: If the raster's coordinates are invalid in its CRS.
        """
        rows, columns = (np.flatnonzero((self.values > 0).any(axis)) for axis in (1, 0))
        edges = (
            np.linspace(indices[0], indices[-1] + 1, _KNOT_COUNT) for indices in (columns, rows)
        )
        corners = self.to_plane(frame, np.stack(np.meshgrid(*edges), axis=-1))
        if not np.isfinite(corners).all():
            raise ValueError(f"its coordinates do not fit its CRS, {self.known_crs.name}")
        return compute_bounding_box(corners)

    def sample_values(self, frame: Frame, points: Array) -> Array:
        """Return the value at `points`, (..., 2) in `frame`, as float64 (...); 0 for no data."""
        return _look_up_pixels(self.values, *np.moveaxis(self.to_pixels(frame, points), -1, 0))

    def resample_means(self, frame: Frame, window: Window) -> Array:
        """Return the mean in each cell of `window` in `frame`, as float64. No data counts as 0."""
        return self._resample(frame, window)[0]

    def resample_totals(self, frame: Frame, window: Window) -> Array:
        """Return the sum in each cell of `window` in `frame`, as float64, splitting pixels."""
        return np.asarray(np.multiply(*self._resample(frame, window)))

    def _resample(self, frame: Frame, window: Window) -> tuple[Array, Array]:
        """Return each cell's mean value and its area in pixels, as arrays of `window.shape`."""
        x, y = (np.linspace(low, high, _KNOT_COUNT) for low, high in window.box.T)
        knots = self.to_pixels(frame, np.stack(np.meshgrid(x, y), axis=-1))
        column, row = (interpolate.RectBivariateSpline(y, x, knots[..., i]) for i in range(2))
        # Take 2×2 samples per cell, after a box blur that makes every pixel contribute.
        step = window.side / 2
        blur = np.ceil(step / self.measure_pixel(frame, window.box.mean(axis=0))[::-1] - 1e-6)
        values = np.nan_to_num(self.values)
        pad = 0
        if blur.max() > 1:
            size = np.minimum(blur // 2 * 2 + 1, 4 * max(values.shape) + 1).astype(int)
            pad = int(size.max()) // 2
            values = ndimage.uniform_filter(np.pad(values, pad), size, mode="constant").clip(0)
        means = np.zeros(window.shape)
        for north, east in np.ndindex(2, 2):
            coordinates = window.y + (north - 0.5) * step, window.x + (east - 0.5) * step
            means += (
                _look_up_pixels(values, column(*coordinates) + pad, row(*coordinates) + pad) / 4
            )
        jacobian = [
            [spline(window.y, window.x, dx=1), spline(window.y, window.x, dy=1)]
            for spline in (column, row)
        ]
        pixels_per_square_metre = np.abs(
            jacobian[0][0] * jacobian[1][1] - jacobian[0][1] * jacobian[1][0]
        )
        return means, pixels_per_square_metre * window.side**2

    @functools.cached_property
    def _x_period(self) -> float:
        """The x distance around the Earth in a geographic or cylindrical CRS, and otherwise 0."""
        x = transform_points(np.array([[0, 0], [1, 0], [1, 45]]), WGS84, self.known_crs)[:, 0]
        is_cylindrical = np.isfinite(x).all() and math.isclose(x[1], x[2], rel_tol=1e-9)
        period = 360 * float(x[1] - x[0]) if is_cylindrical else 0
        return 360 if self.known_crs.is_geographic else period

    @property
    def known_crs(self) -> CRS:
        """`crs`; raises `ValueError` if it is None."""
        if self.crs is None:
            raise ValueError(NO_CRS_MESSAGE)
        return self.crs


def _apply_transform(transform: Affine, points: Array) -> Array:
    matrix = np.reshape(transform[:6], (2, 3))
    return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])


def _look_up_pixels(values: Array, columns: Array, rows: Array) -> Array:
    """Return `values` at fractional `columns` and `rows`, with 0 outside and for NaN."""
    is_inside = (
        (rows >= 0) & (rows < values.shape[0]) & (columns >= 0) & (columns < values.shape[1])
    )
    samples = np.zeros(is_inside.shape)
    samples[is_inside] = values[rows[is_inside].astype(np.intp), columns[is_inside].astype(np.intp)]
    return np.nan_to_num(samples, copy=False)


def require_georeferencing(raster: Raster, crs: CRS | None) -> Raster:
    """Complete and check a raster's georeferencing.

    Args:
        raster: A raster that may lack a CRS.
        crs: The user's `crs` option, or None.

    Returns:
        The raster with its own CRS, or else `crs`.

    Raises:
        ValueError: If the two conflict or both are None, or the position is missing or impossible.
    """
    centre = _apply_transform(raster.transform, np.array(raster.values.shape[::-1]) / 2)
    if (
        crs
        and raster.crs
        and not (crs.equals(raster.crs, True) or is_same_location(centre, crs, raster.crs))
    ):
        raise ValueError(f"it has a CRS of its own, {raster.crs.name}: omit crs")
    raster = dataclasses.replace(raster, crs=raster.crs or crs)
    crs = raster.known_crs
    if raster.transform.is_identity or raster.transform.is_degenerate:
        raise ValueError("it has a CRS but no position: export it again with its georeferencing")
    if crs.is_geographic and abs(centre[1]) > 90:
        hint = "latitude and longitude are swapped" if abs(centre[0]) <= 90 else "its CRS is wrong"
        raise ValueError(f"it lies at latitude {centre[1]:g}, so {hint}")
    return raster


def read_raster(path: Path, max_side: int = MAX_PIXELS, *, allow_palette: bool = True) -> Raster:
    """Read a single-band raster, with its `.aux.xml` and `.msk` files.

    Args:
        path: A GeoTIFF, or an ESRI grid, whose CRS is in the `.prj` file of the same name.
        max_side: The limit on the number of rows and of columns.
        allow_palette: Whether pixels may be indices of colours, as they are in many masks.

    Returns:
        The raster, with its scale and offset applied. It may lack a CRS.

    Raises:
        ValueError: If the file is damaged or too large, or has several bands or an invalid CRS.
        OSError: If it cannot be read.
    """
    driver = DRIVERS[path.suffix.lower()]
    is_text = driver == "AAIGrid"
    content = read_text(path).encode() if is_text else read_bytes(path)
    auxiliary, prj = read_auxiliary_data(path), read_prj(path) if is_text else ""
    is_arcinfo = prj.lower().startswith("projection")  # Keywords, which PROJ does not read.
    try:
        with open_dataset(content, driver, prj if is_arcinfo else "") as dataset:
            _check_dimensions(dataset, max_side)
            has_palette = auxiliary.has_palette or dataset.colorinterp[0].name == "palette"
            if has_palette and not allow_palette:
                raise ValueError(
                    "it has a colour palette, so its pixels are indices of colours: "
                    "export the values, not a picture"
                )
            pixels = dataset.read(1, masked=True)
            values = pixels.astype(np.float64).filled(np.nan)
            if auxiliary.nodata is not None:  # The text of a float32 may be rounded.
                tolerance = 1e-6 if pixels.dtype.kind == "f" else 0
                values[np.isclose(values, auxiliary.nodata, tolerance, 0)] = np.nan
            if (mask := read_external_mask(path, values.shape)) is not None:
                values[mask] = np.nan
            values *= auxiliary.scale or dataset.scales[0]
            values += dataset.offsets[0] if auxiliary.offset is None else auxiliary.offset
            transform, tags = auxiliary.transform or dataset.transform, dataset.tags()
            wkt = dataset.crs and dataset.crs.to_wkt()
    except rasterio.errors.RasterioError:
        raise ValueError(f"it is not a complete {'ESRI grid' if is_text else 'GeoTIFF'}") from None
    if is_arcinfo and wkt and wkt.startswith(("LOCAL_CS", "ENGCRS")):
        wkt = None  # GDAL does not know the projection, so the `crs` option must name it.
    wkt = auxiliary.crs or (wkt if is_arcinfo else wkt or prj)
    raster = Raster(values, transform, validate_crs("its CRS", wkt) if wkt else None)
    return _apply_tags(raster, tags, content)


def _apply_tags(raster: Raster, tags: dict[str, str], content: bytes) -> Raster:
    """Return `raster` with the attributes that `geotiff` stored in `tags` and after the image."""
    tags = {key.removeprefix(_TAG_PREFIX): tags[key] for key in tags if key.startswith(_TAG_PREFIX)}
    if (version := tags.get("VERSION", "1")) not in ("1", str(_VERSION)):
        raise ValueError(f"it has format version {version!r}; this release reads up to {_VERSION}")
    with prefix_errors(f"its {_TAG_PREFIX}* tags"):
        unmapped = chance("UNMAPPED", float(tags.get("UNMAPPED", 0)))
        last_known = [float(degrees) for degrees in tags.get("LAST_KNOWN", "").split()]
        size, checksum = map(int, tags.get("DRIFT_STATE", "0 0").split())
        position = validate_position("LAST_KNOWN", last_known) if last_known else None
    drift_state = content[len(content) - size :]
    if size and _compute_checksum(raster.values, drift_state) != checksum:
        raise ValueError(
            "it is a picture of a drifting subject, and was edited or saved again without the "
            "particles: give the original file, with any changes as clues"
        )
    clues = frozenset(tags.get("CLUES", "").split())
    return Raster(
        raster.values, raster.transform, raster.crs, clues, unmapped, position, drift_state
    )


def _compute_checksum(values: Array, drift_state: bytes) -> int:
    return zlib.crc32(drift_state, zlib.crc32(values.astype("<f4").tobytes()))


def _check_dimensions(dataset: rasterio.DatasetReader, max_side: int) -> None:
    size = f"it has {dataset.height:,}×{dataset.width:,} pixels"
    if math.prod(dataset.shape) > MAX_PIXELS:
        raise ValueError(f"{size}, past the limit of {MAX_PIXELS:,}: crop or resample it")
    if max(dataset.shape) > max_side:
        raise ValueError(f"{size}, past the limit of {max_side:,} a side: crop or resample it")
    if dataset.count != 1:
        raise ValueError(
            f"it has {dataset.count} bands, but a map has one: export the values, not a picture"
        )


def geotiff(raster: Raster) -> bytes:
    """Return a float32 GeoTIFF of `raster`: attributes as tags, `drift_state` after the image."""
    checksum = raster.drift_state and _compute_checksum(raster.values, raster.drift_state)
    tags = {
        "VERSION": _VERSION,
        "CLUES": " ".join(sorted(raster.clues)),
        "UNMAPPED": float(raster.unmapped_probability),
        "LAST_KNOWN": " ".join(map(str, raster.last_known or ())),
        "DRIFT_STATE": raster.drift_state and f"{len(raster.drift_state)} {checksum}",
    }
    rows, columns = raster.values.shape
    profile = {"width": columns, "height": rows, "count": 1, "dtype": "float32", "nodata": np.nan}
    georeferencing = {"transform": raster.transform, "crs": raster.crs and raster.crs.to_wkt()}
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff", compress="deflate", **profile, **georeferencing
        ) as dataset:
            dataset.write(raster.values.astype(np.float32), 1)
            dataset.update_tags(**{_TAG_PREFIX + key: tags[key] for key in tags if tags[key]})
        return bytes(memory.read()) + raster.drift_state
