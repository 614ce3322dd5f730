"""The reader for drift simulations: particle trajectories in OpenDrift's NetCDF format.

The sortie must lie within the simulated period, so `start` is required.

- A particle that is seeded late waits at its initial position.
- A particle whose `status` becomes `stranded` stays there, as does any particle that ends in a file
  without `status`.
- A particle that is deactivated otherwise (`missing_data`, `outside`, `retired`) keeps its
  probability, but no route can find it from then on.

A simulation is only a sample, so a real search treats each particle as a normal distribution. Its
width is the one that best predicts held-out particles, fitted separately for stranded particles.
"""

import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from search_envs.grid_files.local_files import read_bytes
from search_envs.utils.arrays import Array

MAX_POSITIONS = 25_000_000

_LOGGER = logging.getLogger("search_envs")


@dataclass(frozen=True, eq=False)
class Particles:
    """The trajectories of equally probable particles.

    Attributes:
        times: Increasing Unix times in seconds, as float64 (times,).
        positions: Latitude and longitude, as finite float64 (particles, times, 2).
        valid_spans: The first and last Unix time at which each particle's position is known, as
            float64 (particles, 2). They are infinite unless the particle left the model.
    """

    times: Array
    positions: Array
    valid_spans: Array


def read_particles(path: Path) -> Particles:
    """Read a drift simulation.

    Args:
        path: A NetCDF file with `time`, and `lat` and `lon` of (trajectory, time). With a
            `status`, a deactivated particle stays in the model only if it is stranded.

    Returns:
        The particles that have at least one position, with their gaps filled.

    Raises:
        ValueError: If the file has another layout, is too large or links to another file.
        OSError: If it cannot be read.
    """
    import xarray  # Imported on use, because it takes a second.

    content = read_bytes(path)
    if not (is_classic := content.startswith(b"CDF")):
        _require_self_contained(content)
    with xarray.open_dataset(
        io.BytesIO(content), engine="scipy" if is_classic else "h5netcdf"
    ) as dataset:
        if missing := [name for name in ("lat", "lon", "time") if name not in dataset.variables]:
            raise ValueError(f"it has no variable {missing[0]!r}, as OpenDrift's particles do")
        times, degrees = dataset["time"], [dataset["lat"], dataset["lon"]]
        if times.ndim != 1 or any(v.ndim != 2 or times.dims[0] not in v.dims for v in degrees):
            raise ValueError("lat and lon must have the dimensions (trajectory, time)")
        if times.dtype.kind != "M" or np.isnat(times.values).any():
            raise ValueError('time needs units such as "seconds since 1970-01-01"')
        if degrees[0].size > MAX_POSITIONS:
            raise ValueError(
                f"it has {degrees[0].size:,} positions, past the limit of {MAX_POSITIONS:,}"
            )
        positions = np.stack(
            [variable.transpose(..., *times.dims).values for variable in degrees], -1
        )
        seconds = (times.values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        is_known = (np.abs(positions) <= (90, 360)).all(axis=2)
        valid_spans = np.tile([-np.inf, np.inf], (len(positions), 1))
        if "status" in dataset.variables and set(dataset["status"].dims) == set(degrees[0].dims):
            last = is_known.shape[1] - 1 - is_known[:, ::-1].argmax(axis=1)
            status = dataset["status"].transpose(..., *times.dims)
            is_lost = _find_lost_particles(status, last, is_known.any(axis=1))
            valid_spans[is_lost, int(seconds[-1] >= seconds[0])] = seconds[last[is_lost]]
    if not (is_seeded := is_known.any(axis=1)).any():
        raise ValueError("no particle has a position")
    seconds, order = np.unique(seconds, return_index=True)
    positions = _fill_gaps(positions[is_seeded][:, order], is_known[is_seeded][:, order])
    return Particles(seconds, positions.astype(np.float64), valid_spans[is_seeded])


def _find_lost_particles(status: Any, last: Array, is_seeded: Array) -> Array:
    """Return a mask of the particles that were deactivated but not stranded, and log their count.

    `status` is the variable, (trajectory, time), and `last` each particle's last valid time index.
    """
    meanings = str(status.attrs.get("flag_meanings", "active")).split()
    flags = np.atleast_1d(status.attrs.get("flag_values", range(len(meanings)))).tolist()
    names = dict(zip(flags, meanings, strict=False))
    # A particle's final status may follow its last position.
    values = status.values.astype(np.float64)
    final = values.shape[1] - 1 - np.isfinite(values)[:, ::-1].argmax(axis=1)
    reasons = np.array([names.get(flag, f"{flag:g}") for flag in values[range(len(values)), final]])
    is_complete = (reasons == "active") & (last == values.shape[1] - 1)
    is_lost = is_seeded & ~is_complete & (reasons != "stranded")
    if is_lost.any():
        _LOGGER.warning(
            "%d of %d particles leave the simulation without stranding (last status: %s). "
            "No route can find them after that",
            is_lost.sum(),
            is_seeded.sum(),
            ", ".join(map(repr, np.unique(reasons[is_lost]).tolist())),
        )
    return np.asarray(is_lost)


def _fill_gaps(positions: Array, is_known: Array) -> Array:
    """Fill missing positions with the last known one or, for a late particle, its first."""
    steps = np.where(is_known, np.arange(is_known.shape[1]), is_known.argmax(axis=1)[:, None])
    return np.take_along_axis(positions, np.maximum.accumulate(steps, axis=1)[..., None], axis=1)


def _require_self_contained(content: bytes) -> None:
    """Reject links, virtual datasets and external storage, which make HDF5 open other files."""
    try:
        file = h5py.File(io.BytesIO(content))
    except OSError:
        raise ValueError("it is not a complete NetCDF file") from None

    def find_external_link(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        is_external = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
        return name if is_external else None

    with file:
        if name := file.visititems_links(find_external_link):
            raise ValueError(f"{name!r} is a link, and links are not followed")
