"""Access to the data files that settings name, which must be local.

Readers pass a file's bytes to libraries, never its name, so a library cannot follow a URL, a GDAL
virtual path or a sidecar file.

So a GDAL virtual raster, a KML `NetworkLink` out of its archive, an XML entity, an HDF5 link, and a
CRS that names a grid or an init file are rejected. The only sidecars are a raster's `.aux.xml` and
`.msk` files and an ESRI grid's `.prj` file, in the same directory. The `geo` readers disable PROJ's
network access for the process.

A file has at most 512 MiB, and a text file 128 MiB. A raster has at most 25 million pixels, a drift
simulation 25 million positions, and a list of points 1 million lines.
"""

import contextlib
import os
import re
import reprlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from search_envs.utils.files import ALLOW_PATHS, is_path

MAX_BYTES = 512 * 2**20

# The start of a coordinate, and no file suffix: one has a letter, and then another character.
_POSITION_TEXT = re.compile(r"(?!.*\.[a-z]\w+$)[\s(\[]*([NSEW]\s*)?[-+−]?\d.*", re.IGNORECASE)


def is_position(value: Any) -> bool:
    """Return whether `value`, which may also be a map or a path, is meant as a position."""
    if isinstance(value, str):
        return bool(_POSITION_TEXT.fullmatch(value))
    if isinstance(value, np.ndarray):
        return bool(value.shape == (2,))
    return isinstance(value, Sequence) and len(value) == 2 and np.isscalar(value[0])


@contextlib.contextmanager
def prefix_errors(label: str) -> Iterator[None]:
    """Re-raise an `OSError` or `ValueError` as a `ValueError` that starts with `label`."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{label} cannot be read: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None


@contextlib.contextmanager
def resolve_local_file(name: str, value: Any, suffixes: Collection[str]) -> Iterator[Path]:
    """Validate a setting's path, and add the setting and the path to errors in the `with` block.

    Args:
        name: The setting's name.
        value: The setting's value.
        suffixes: The accepted suffixes, in lower case with the dot.

    Yields:
        The path, with `~` expanded.

    Raises:
        ValueError: If `value` is a URL or not a path with one of `suffixes`, if `ALLOW_PATHS` is
            false, or if the block raises `OSError` or `ValueError`.
    """
    if not ALLOW_PATHS.get():
        raise ValueError(
            f"{name} must be an array in a stored file, which cannot hold paths, not {value!r}"
        )
    if not (is_path(value) and Path(value).suffix.lower() in suffixes):
        actual = repr(os.fspath(value)) if is_path(value) else reprlib.repr(value)
        raise ValueError(f"{name} must be a file ending in {' or '.join(suffixes)}, not {actual}")
    label = f"{name} ({os.fspath(value)!r})"
    if "://" in os.fspath(value):
        raise ValueError(f"{label} is a URL, but only local files are read: download it first")
    with prefix_errors(label):
        yield Path(value).expanduser()


def read_bytes(path: Path, max_bytes: int = MAX_BYTES, *, allow_empty: bool = False) -> bytes:
    """Read a file of limited size.

    Args:
        path: The file.
        max_bytes: The size limit.
        allow_empty: Whether a file of 0 bytes is valid.

    Returns:
        The content.

    Raises:
        ValueError: If the file is too large or empty.
        OSError: If it cannot be read.
    """
    if path.stat().st_size > max_bytes:
        raise ValueError(f"the file is larger than the limit of {max_bytes // 2**20} MiB")
    if not ((content := path.read_bytes()) or allow_empty):
        raise ValueError("the file is empty")
    return content
