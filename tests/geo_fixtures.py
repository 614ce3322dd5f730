"""Writers for georeferenced test files. They use only third-party libraries, not `search_envs`."""

import json

import numpy as np
import pyproj
import rasterio
import shapely
import xarray
from affine import Affine

HOME = (55.36, 11.56)
START = "2016-02-02T13:00Z"
STATUSES = "active missing_data stranded"
GEOD = pyproj.Geod(ellps="WGS84")


def to_degrees(points, origin=HOME):
    """Convert (..., 2) metres east and north of `origin` to latitude and longitude."""
    x, y = np.moveaxis(np.asarray(points, float), -1, 0)
    start = np.full_like(x, origin[1]), np.full_like(x, origin[0])
    longitude, latitude, _ = GEOD.fwd(*start, np.degrees(np.arctan2(x, y)), np.hypot(x, y))
    return np.stack([latitude, longitude], axis=-1)


def to_metres(positions, origin=HOME):
    """The inverse of `to_degrees`."""
    latitude, longitude = np.moveaxis(np.asarray(positions, float), -1, 0)
    start = np.full_like(latitude, origin[1]), np.full_like(latitude, origin[0])
    bearing, _, distance = GEOD.inv(*start, longitude, latitude)
    bearing = np.radians(bearing)
    return np.stack([distance * np.sin(bearing), distance * np.cos(bearing)], axis=-1)


def write_raster(path, values, transform, crs, **options):
    profile = {
        "height": values.shape[0],
        "width": values.shape[1],
        "count": 1,
        "dtype": values.dtype,
    }
    with rasterio.open(path, "w", transform=transform, crs=crs, **profile, **options) as file:
        file.write(values, 1)
    return path


def write_map(path, weight, half=600, side=20, origin=HOME):
    """Write a square GeoTIFF of `weight(x, y)`, centred on `origin`."""
    x = np.arange(-half, half, side) + side / 2
    values = np.zeros((len(x), len(x))) + weight(*np.meshgrid(x, -x))
    crs = f"+proj=aeqd +lat_0={origin[0]} +lon_0={origin[1]} +datum=WGS84"
    return write_raster(path, values, Affine(side, 0, -half, 0, -side, half), crs)


def make_peak(east, north, width):
    """Return a Gaussian `weight(x, y)` at (`east`, `north`), of standard deviation `width`."""
    return lambda x, y: np.exp(-((x - east) ** 2 + (y - north) ** 2) / (2 * width**2))


def write_shapes(path, *shapes, origin=HOME):
    """Write GeoJSON. Each of `shapes` is (a shapely geometry in metres, its properties)."""
    features = [
        {
            "type": "Feature",
            "properties": properties,
            "geometry": shapely.transform(
                shape, lambda points: to_degrees(points, origin)[:, ::-1]
            ).__geo_interface__,
        }
        for shape, properties in shapes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def simulate_drift(count, seed, current=(0.8, 0.3), width=150):
    """Return (`count`, 13, 2) positions in metres, 10 minutes apart, centred on HOME at START."""
    rng = np.random.default_rng(seed)
    velocities = rng.normal(current, 0.02, (count, 1, 2))
    return rng.normal(0, width, (count, 1, 2)) + velocities * np.arange(-6, 7)[:, None] * 600


def write_particles(path, points, backwards=False, engine="h5netcdf", status=None):
    """Write `points` in OpenDrift's format. `status` indexes `STATUSES`; NaN is a fill value."""
    times = np.datetime64("2016-02-02T12:00") + np.arange(points.shape[1]) * np.timedelta64(
        600, "s"
    )
    latitude, longitude = np.moveaxis(to_degrees(points).astype(np.float32), -1, 0)
    axes = ("trajectory", "time")
    dataset = xarray.Dataset({"lat": (axes, latitude), "lon": (axes, longitude)}, {"time": times})
    if status is not None:
        dataset["status"] = axes, status, {"flag_values": [0, 1, 2], "flag_meanings": STATUSES}
    encoding = {"time": {"units": "seconds since 1970-01-01", "dtype": "float64"}}
    dataset = dataset.isel(time=slice(None, None, -1 if backwards else 1))
    dataset.to_netcdf(path, engine=engine, encoding=encoding)
    return path
