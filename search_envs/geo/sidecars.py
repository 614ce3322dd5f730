"""The files beside a raster that change its meaning: `.prj`, `.aux.xml` and `.msk`.

GDAL never receives a path, since it would follow references in such files to others.
"""

import contextlib
import secrets
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine

from search_envs.geo.xml_files import parse_xml
from search_envs.grid_files.local_files import prefix_errors, read_bytes
from search_envs.grid_files.table import read_text
from search_envs.utils.arrays import Array

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class AuxiliaryData(NamedTuple):
    """The values of an `.aux.xml` file, which override the raster's own. None means absent.

    Attributes:
        nodata: The pixel value that denotes no data.
        scale: The factor on pixel values.
        offset: The term added after `scale`.
        transform: From (column, row) to the CRS.
        crs: The definition of the CRS.
        has_palette: Whether pixel values are indices of colours.
    """

    nodata: float | None = None
    scale: float | None = None
    offset: float | None = None
    transform: Affine | None = None
    crs: str | None = None
    has_palette: bool = False


@contextlib.contextmanager
def open_dataset(content: bytes, driver: str, prj: str = "") -> Iterator[rasterio.DatasetReader]:
    """Open a raster in a new directory of GDAL's in-memory file system.

    Args:
        content: The bytes of the file.
        driver: "GTiff" or "AAIGrid".
        prj: The text of a `.prj` file to put beside it, or "".

    Yields:
        The dataset.

    Raises:
        rasterio.errors.RasterioError: If `content` is not a file of that driver.
    """
    options = {"DATATYPE": "Float64"} if driver == "AAIGrid" else {}
    directory = secrets.token_hex(16)
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.MemoryFile(prj.encode(), directory, "map.prj")
        if prj
        else contextlib.nullcontext(),
        rasterio.MemoryFile(content or b" ", directory, "map.raster") as memory,
        memory.open(driver=driver, **options) as dataset,
    ):
        yield dataset


def read_prj(path: Path) -> str:
    """Return the text of the `.prj` file that has the stem of `path`, or ""."""
    candidates = (path.with_suffix(suffix) for suffix in (".prj", ".PRJ"))
    return next((read_text(file).strip() for file in candidates if file.is_file()), "")


def read_auxiliary_data(path: Path) -> AuxiliaryData:
    """Read the `.aux.xml` file of a raster, if it has one.

    Args:
        path: The raster.

    Returns:
        The values for its first band.

    Raises:
        ValueError: If the `.aux.xml` file is unreadable or invalid.
    """
    file = path.with_name(f"{path.name}.aux.xml")
    if not file.is_file():
        return AuxiliaryData()
    with prefix_errors(repr(file.name)):
        document = parse_xml(read_bytes(file), "PAMDataset")
        nodata, scale, offset = (
            float(text) if (text := document.findtext(f"PAMRasterBand/{tag}")) else None
            for tag in ("NoDataValue", "Scale", "Offset")
        )
        transform = None
        if text := document.findtext("GeoTransform"):
            if len(numbers := text.split(",")) != 6:
                raise ValueError(f"GeoTransform must be 6 numbers, not {text!r}")
            transform = Affine.from_gdal(*map(float, numbers))
    has_palette = document.find("PAMRasterBand/ColorTable") is not None
    return AuxiliaryData(nodata, scale, offset, transform, document.findtext("SRS"), has_palette)


def read_external_mask(path: Path, shape: tuple[int, ...]) -> Array | None:
    """Read the `.msk` file of a raster.

    Args:
        path: The raster.
        shape: Its (rows, columns).

    Returns:
        A bool array of `shape` that is True for no data; or None unless that file is a TIFF.

    Raises:
        ValueError: If the mask has another shape.
        rasterio.errors.RasterioError: If it is damaged.
    """
    file = path.with_name(f"{path.name}.msk")
    content = read_bytes(file, allow_empty=True) if file.is_file() else b""
    if not content.startswith(_TIFF_SIGNATURES):
        return None
    with open_dataset(content, "GTiff") as dataset:
        if dataset.shape != shape:
            raise ValueError(f"{file.name!r} has the shape {dataset.shape}; expected {shape}")
        return np.asarray(dataset.read(1) == 0)
