"""Readers for georeferenced priors, in every supported form, and for their companion rasters.

A prior is one of:

- A GeoTIFF or an ESRI grid (`.asc`), with one band of weights in any CRS and orientation. No-data
  pixels are 0. A raster with a colour palette is an image, and is rejected. Its `.aux.xml` file
  (no-data value, scale, offset, CRS and transform) and `.msk` file are applied. An ESRI grid's CRS
  is in its `.prj` file, as WKT or ArcInfo keywords, or else in `crs`.
- Points in CSV or `.xlsx`, with columns `lat` and `lon`; `x` and `y`, with `crs`; or one column
  named `position`, `coordinates`, `utm`, `mgrs` or `usng`. For `lat` and `lon`, a geographic `crs`
  such as `"EPSG:4277"` gives the datum. Points that fill a grid are its cells. Others are exact,
  unless `spread` smooths them.
- A grid in CSV or `.xlsx`, labelled with its cells' coordinates and with `lat` in the corner, or
  located by `bounds`.
- An array or a `.npy` file, north up, with `bounds=(west, south, east, north)` in degrees or in
  `crs`.
- Shapes: points, or areas over which their `weight` or `poa` is uniform, so that overlaps add.
  Without either property, all ground in the areas is equally probable.
- The last known position, with `spread` as the standard deviation east and north.
- A drift simulation in OpenDrift's `.nc` format, or the `next-prior.tif` of an earlier sortie.

The name of a column or a property determines the meaning of its values:

- `weight` is relative, and is normalised to a total of 1, like a raster. A column may also be named
  `probability`, `prob`, `p`, `w`, `value`, `density` or `likelihood`.
- `poa` and `poc` are absolute: fractions, or percentages if any exceeds 1 or has a `%`. Segments of
  0.3 and 0.2 leave 0.5 outside the map, which no route can find. A total above 98.5% is normalised
  to 1.
- Any other, such as `accuracy_m`, is ignored, unless it is the only numeric column in a list of a
  grid's cells.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS

from search_envs.config.checks import allow_none, make_tuple_validator, number, raise_invalid_value
from search_envs.geo import features, tables
from search_envs.geo.frame import WGS84, Frame, is_same_location, validate_crs, validate_position
from search_envs.geo.particles import Particles, read_particles
from search_envs.geo.prior_rasters import (
    compute_unmapped_probability,
    convert_shapes,
    smooth_points,
)
from search_envs.geo.raster import DRIVERS, Raster, read_raster, require_georeferencing
from search_envs.geo.tables import Points
from search_envs.grid_files.arrays import read_npy, to_map_array
from search_envs.grid_files.local_files import is_position, resolve_local_file
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

SUFFIXES = (*DRIVERS, ".nc", *tables.SUFFIXES, *features.SUFFIXES, ".npy")

_validate_coordinate = number(-1e9, 1e9)
_validate_bounds = allow_none(
    make_tuple_validator(**dict.fromkeys(["west", "south", "east", "north"], _validate_coordinate))
)
_validate_spread = allow_none(number(0, 1e6, above=True))


def read_prior(
    name: str,
    value: Any,
    frame: Frame,
    sweep_width: float,
    *,
    crs: Any = None,
    bounds: Any = None,
    spread: Any = None,
) -> Raster | Particles:
    """Read the prior of a real search.

    Args:
        name: The setting's name.
        value: A file with one of `SUFFIXES`, a north-up array, or a last known position in any
            form that `validate_position` takes.
        frame: The frame in which shapes are rasterized.
        sweep_width: In metres. It sets the resolution for points and shapes.
        crs: The CRS of coordinates that declare none.
        bounds: (west, south, east, north), for a grid without coordinates.
        spread: The standard deviation around a position or each point, in metres.

    Returns:
        The particles of a drift simulation, or otherwise a raster that sums to 1. The raster
        of a drifting subject's posterior has a `drift_state`.

    Raises:
        ValueError: If the prior is invalid or unreadable, or an option is missing or unused.
    """
    crs = allow_none(validate_crs)("crs", crs)
    bounds, spread = _validate_bounds("bounds", bounds), _validate_spread("spread", spread)

    def to_prior(source: Array | Raster | Points, unmapped_probability: float = 0.0) -> Raster:
        if not isinstance(source, Points):
            _reject_unused(spread=spread)
            raster = require_georeferencing(_apply_bounds(source, bounds, crs), crs)
        else:
            _reject_unused(bounds=bounds)
            _check_weights(source.weights)
            source = dataclasses.replace(source, crs=source.crs or crs)
            if spread is None and (grid := source.to_raster()):
                raster = require_georeferencing(grid, None)
            else:
                raster = smooth_points(source, spread, sweep_width)
        unmapped_probability = unmapped_probability or raster.unmapped_probability
        return normalize_raster(
            dataclasses.replace(raster, unmapped_probability=unmapped_probability)
        )

    if is_position(value):
        position = validate_position(name, value)
        _reject_unused(crs=crs)
        if spread is None:
            raise ValueError(f"{name} is a last known position, so it needs a spread in metres")
        raster = to_prior(Points(np.array([position[::-1]]), np.ones(1), WGS84))
        return dataclasses.replace(raster, last_known=position)
    if not is_path(value):
        return to_prior(to_map_array(name, value, missing=0))
    if str(value).lower().endswith(features.SUFFIXES):
        _reject_unused(crs=crs, bounds=bounds)
        shapes = features.read_features(name, value, frame)
        with resolve_local_file(name, value, SUFFIXES):
            return to_prior(*convert_shapes(shapes, frame, sweep_width))
    with resolve_local_file(name, value, SUFFIXES) as path:
        suffix = path.suffix.lower()
        if suffix == ".nc":
            _reject_unused(crs=crs, bounds=bounds, spread=spread)
            return read_particles(path)
        if suffix == ".npy":
            return to_prior(to_map_array("the map", read_npy(path), missing=0))
        if suffix in DRIVERS:
            return to_prior(read_raster(path, allow_palette=False))
        table = tables.read_table(path)
        if not (points := tables.find_points(table)):
            grid = tables.find_grid(table)
            return to_prior(_apply_datum(grid, np.array(grid.transform[2:6:3]), crs))
        unmapped = compute_unmapped_probability(points.weights) if points.is_poa else 0.0
        return to_prior(_apply_datum(points, points.coordinates[0], crs), unmapped)


def _apply_datum[Source: (Points, Raster)](source: Source, point: Array, crs: CRS | None) -> Source:
    """Apply `crs` to a table of latitudes and longitudes, such as `point`, which imply no datum."""
    if crs is None or source.crs is not WGS84:
        return source
    if crs.is_geographic:
        return dataclasses.replace(source, crs=crs)
    if not is_same_location(point, crs.geodetic_crs or WGS84, WGS84):
        raise ValueError(
            f"it has latitudes and longitudes, but crs is the projection {crs.name}: omit crs if "
            "they are on WGS 84, or give the geographic CRS of their datum"
        )
    return source


def read_layer(name: str, value: Any, crs: Any, *, allow_palette: bool = False) -> Raster:
    """Read a raster that accompanies a prior.

    Args:
        name: The setting's name.
        value: The path of a GeoTIFF or an ESRI grid.
        crs: The prior's `crs` option, used if the file declares none.
        allow_palette: As for `read_raster`.

    Returns:
        The raster, with a CRS.

    Raises:
        ValueError: If the file is invalid or has no georeferencing.
    """
    with resolve_local_file(name, value, DRIVERS) as path:
        raster = read_raster(path, allow_palette=allow_palette)
        return require_georeferencing(
            raster, allow_none(validate_crs)("crs", None if raster.crs else crs)
        )


def read_probabilities(name: str, value: Any, crs: Any) -> Raster:
    """Return `read_layer(name, value, crs)`; raise `ValueError` for a pixel outside [0, 1]."""
    if not str(value).lower().endswith(tuple(DRIVERS)):
        raise_invalid_value(
            name, f"a number up to 1, or a file ending in {', '.join(DRIVERS)}", value
        )
    raster = read_layer(name, value, crs)
    if ((raster.values < 0) | (raster.values > 1)).any():
        low, high = np.nanmin(raster.values), np.nanmax(raster.values)
        raise ValueError(f"{name} must be from 0 to 1, but runs from {low:g} to {high:g}")
    return raster


def require_within_reach(reach: float, frame: Frame, prior: Raster | Array) -> None:
    """Check that some part of a prior is near the launch.

    Args:
        reach: The maximum distance in metres.
        frame: The frame whose origin is the launch.
        prior: A raster, or an array of (..., 2): latitude and longitude.

    Raises:
        ValueError: If it is farther, with a hint if latitude and longitude appear swapped.
    """
    distance = _measure_distance(frame, prior)
    if distance <= reach:
        return
    swapped_frame = abs(frame.longitude) <= 90 and Frame(frame.longitude, frame.latitude)
    is_swapped = swapped_frame and _measure_distance(swapped_frame, prior) < min(
        max(reach, 20_000), distance / 2
    )
    hint = ": latitude and longitude are swapped, in the launch or in the map" if is_swapped else ""
    raise ValueError(
        f"the map is out of reach{hint}. It is {distance / 1000:,.1f} km from the launch at "
        f"latitude {frame.latitude:g}, longitude {frame.longitude:g}, and the reach is "
        f"{reach / 1000:,.1f} km"
    )


def _measure_distance(frame: Frame, prior: Raster | Array) -> float:
    """Return the metres from the frame's origin to the nearest positive pixel or position."""
    if not isinstance(prior, Raster):
        return float(np.linalg.norm(frame.to_plane(prior), axis=-1).min())
    launch = np.nan_to_num(prior.to_pixels(frame, np.zeros(2)), posinf=0, neginf=0)
    column_distances = np.abs(np.arange(prior.values.shape[1]) + 0.5 - launch[0])
    column_order = np.argsort(column_distances)
    rows = np.flatnonzero(prior.values.any(axis=1))
    nearest = np.column_stack(
        [column_order[(prior.values > 0)[rows][:, column_order].argmax(axis=1)], rows]
    )
    distance = np.linalg.norm(prior.to_plane(frame, np.clip(launch, nearest, nearest + 1)), axis=1)
    if not np.isfinite(distance).all():
        raise ValueError("the map's coordinates do not fit its CRS")
    return float(distance.min())


def normalize_raster(raster: Raster) -> Raster:
    """Return `raster` scaled to a total of 1, with 0 in place of NaN.

    Raises:
        ValueError: If a value is negative or infinite, or none is positive.
    """
    values = np.where(np.isnan(raster.values), 0, raster.values)
    _check_weights(values)
    values /= values.max()
    return raster.replace_values(values / values.sum())


def _check_weights(weights: Array) -> None:
    if weights.min() < 0 or weights.max() == math.inf:
        invalid_weight = weights.min() if weights.min() < 0 else math.inf
        raise ValueError(
            f"it holds {invalid_weight:g}, which is not a probability. "
            "If that means no data, mark it as such"
        )
    if not weights.any():
        raise ValueError("it is all zero or no data: at least one weight must be positive")


def _reject_unused(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} does nothing with this type of prior: omit it")


def _apply_bounds(
    grid: Array | Raster, bounds: tuple[float, ...] | None, crs: CRS | None
) -> Raster:
    """Georeference a north-up grid that has no transform by the `bounds` of its outer edges."""
    raster = grid if isinstance(grid, Raster) else Raster(grid, Affine.identity(), None)
    if not raster.transform.is_identity:
        _reject_unused(bounds=bounds)
        return raster
    if bounds is None:
        raise ValueError(
            "the map has no CRS and no coordinates: give bounds (west, south, east, north) "
            "in degrees, or with a crs"
        )
    west, south, east, north = bounds
    crs = raster.crs or crs or WGS84
    east += 360 * (crs.is_geographic and east < 0 < west)
    if west >= east or south >= north:
        raise ValueError(f"bounds must be (west, south, east, north) in that order, not {bounds}")
    rows, columns = raster.values.shape
    transform = Affine((east - west) / columns, 0, west, 0, (south - north) / rows, north)
    return dataclasses.replace(raster, transform=transform, crs=crs)
