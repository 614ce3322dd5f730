"""The distribution of a drifting subject between sorties, and its serialized form.

`next-prior.tif` is the distribution of the subject's location, given that nothing was found. It is
a GeoTIFF whose pixels sum to 1, and a POS that is computed on it is conditional on that result.

- The map is on the prior's grid, with pixels divided or merged to suit the sweep width. The limit
  of 25 million pixels can leave those of a very large raster wider than a sweep. The searched
  ground is then averaged over each pixel.
- Tags hold the probability outside the map, the last known position and the clues. Giving a clue
  again has no effect. The same shape with another `factor` or `radius` is a new clue, and
  multiplies the map again.
- With drift, the pixels show the end of the sortie, and the weighted particles follow the image in
  the same file. So the subject and the searched water keep drifting, and the next search needs its
  own `start`. A GIS that saves the file drops the particles, and the result is rejected: give
  changes as `clues`.

The tags have format version 2, and the particles are NumPy arrays that are never unpickled. A file
of version 1, from release 0.2.0, opens as a static map. If it came from a drift simulation, it is
valid only for the end of its sortie: score that sortie again with `--flown` on the simulation to
get a file that drifts. Version 1 stores no factors, so a clue whose shape it includes is applied
only if it is a polygon with a `factor` of 0.
"""

import io
import math
import zipfile
from typing import NamedTuple

import numpy as np

from search_envs.geo.particles import Particles
from search_envs.utils.arrays import Array

_VERSION = 1
_SAMPLE_COUNT = 200_000  # over all particles
_ARRAY_NAMES = ("times", "positions", "valid_spans", "deviates", "weights")


class DriftState(NamedTuple):
    """Weighted samples around the particles of a simulation. It depends on no frame or sortie.

    Attributes:
        particles: The simulation.
        deviates: Each sample's offset east and north of its particle, in bandwidths: float64 of
            shape (particles, members, 2).
        weights: Each sample's probability, float64 of shape (particles, members). They sum to 1.
        clues: The fingerprints of the clues that `weights` includes.
        searched_until: The Unix time at which the last sortie that `weights` includes ended.
    """

    particles: Particles
    deviates: Array
    weights: Array
    clues: frozenset[str] = frozenset()
    searched_until: float = -math.inf


def make_drift_state(particles: Particles) -> DriftState:
    """Return the state before any search: equal samples of a normal around each of `particles`."""
    count = len(particles.positions)
    shape = count, max(1, _SAMPLE_COUNT // count)
    deviates = np.random.default_rng(0).standard_normal((*shape, 2))
    return DriftState(particles, deviates, np.full(shape, 1 / count / shape[1]))


def encode_drift_state(state: DriftState) -> bytes:
    """Return `state`, except its clues, as a NumPy `.npz` archive of numeric arrays."""
    np.savez(
        buffer := io.BytesIO(),
        allow_pickle=False,
        version=_VERSION,
        searched_until=state.searched_until,
        times=state.particles.times,
        positions=state.particles.positions,
        valid_spans=state.particles.valid_spans,
        deviates=state.deviates.astype(np.float32),
        weights=state.weights.astype(np.float32),
    )
    return buffer.getvalue()


def decode_drift_state(content: bytes, clues: frozenset[str]) -> DriftState:
    """Read the result of `encode_drift_state`.

    Args:
        content: The archive.
        clues: The fingerprints of the clues that it includes.

    Returns:
        The state.

    Raises:
        ValueError: If the archive is damaged, or of another version.
    """
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            if (version := archive["version"].tolist()) != _VERSION:
                raise ValueError(f"they have format version {version!r}; expected {_VERSION}")
            searched_until = float(archive["searched_until"].item())
            times, positions, spans, deviates, weights = (
                archive[name].astype(np.float64) for name in _ARRAY_NAMES
            )
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"its particles cannot be read: {error}") from None
    if not (
        times.ndim == 1
        and weights.ndim == 2
        and positions.shape == (len(weights), len(times), 2)
        and spans.shape == (len(weights), 2)
        and deviates.shape == (*weights.shape, 2)
        and all(
            array.size and np.isfinite(array).all()
            for array in (times, positions, deviates, weights)
        )
        and (np.diff(times) > 0).all()
        and weights.min() >= 0 < weights.max()
    ):
        raise ValueError("its particles cannot be read: their arrays are inconsistent")
    particles = Particles(times, positions, spans)
    return DriftState(particles, deviates, weights / weights.sum(), clues, searched_until)
