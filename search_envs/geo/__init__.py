"""Readers for georeferenced files, and a local frame in metres. Needs the `geo` extra."""

from importlib.util import find_spec

_LIBRARIES = (
    *("defusedxml", "h5netcdf", "h5py", "openpyxl", "pygeodesy"),
    *("pyproj", "rasterio", "shapely", "xarray"),
)

if not all(map(find_spec, _LIBRARIES)):
    raise ModuleNotFoundError(
        'real units and georeferenced files need the "geo" extra: '
        'in the checkout, run pip install ".[geo]"'
    )
