"""The prior of a subject that does not move: a raster.

A raster's pixel is divided into *subpixels*, which hold one sample each. Rectangular *blocks* of
subpixels are the groups of the `ParticleSet`. Pairs of indices or sizes are (column, row).
"""

import dataclasses
import math
from typing import override

import numpy as np

from baselines.field.polylines import compute_length, resample_line
from baselines.field.scoring import POSTERIOR_PIXELS_PER_SWEEP, Layers, ParticleSet, Prior
from search_envs.geo.clues import Clue, apply_clues
from search_envs.geo.frame import Frame, Window
from search_envs.geo.maps import normalize_raster
from search_envs.geo.raster import MAX_PIXELS, Raster
from search_envs.utils.arrays import Array

_SAMPLES_PER_SWEEP = 16  # across one sweep width
_MAX_SAMPLE_COUNT = 1_000_000  # very long tracks get fewer samples per sweep width


class StaticPrior(Prior):
    """A raster of probabilities.

    Args:
        raster: Probabilities that sum to 1. Pixels much smaller than a sample are merged.
        frame: The local plane.
        sweep_width: In metres.
        clues: The clues to apply, unless `raster` already records them.

    Raises:
        ValueError: If the raster or the clues leave no probability on the map.
    """

    layer_count = 1

    def __init__(self, raster: Raster, frame: Frame, sweep_width: float, clues: list[Clue]) -> None:
        if raster.unmapped_probability == 1:
            raise ValueError("earlier sorties have ruled out the whole map; expected a new prior")
        self.frame, self.sweep_width, self.last_known = frame, sweep_width, raster.last_known
        side = raster.measure_pixel(frame, np.clip(0, *raster.compute_bounding_box(frame))).max()
        if (block_side := int(sweep_width / _SAMPLES_PER_SWEEP / side)) > 1:
            raster = raster.sum_blocks(block_side)
        self.raster = apply_clues(raster, clues, frame)
        self.unmapped_probability = self.raster.unmapped_probability
        self.box = self.raster.compute_bounding_box(frame)
        self._pixel_size = self.raster.measure_pixel(frame, np.clip(0, *self.box))

    @override
    def compute_layers(self, window: Window) -> Layers:
        masses = self.raster.resample_totals(self.frame, window) * (1 - self.unmapped_probability)
        return Layers(masses[None], np.zeros((1, 2, 2)))

    @override
    def sample_particles(self, tracks: list[Array]) -> ParticleSet:
        """Return one random point per subpixel. A regular grid would favor some headings."""
        divisions, values = self._compute_divisions(tracks)[1], self.raster.values
        corners, members = self._find_blocks(tracks, divisions)
        pixels = (corners[:, None] + members) // divisions
        weights = np.zeros(pixels.shape[:2])
        on_map = (pixels < values.shape[::-1]).all(axis=2)
        weights[on_map] = values[pixels[on_map, 1], pixels[on_map, 0]] / divisions.prod()
        block_size = members[-1] + 1
        middles = (corners + block_size / 2) / divisions
        # Each block's center, and the points one subpixel from it along both of the raster's axes.
        centers, *neighbors = (
            self.raster.to_plane(self.frame, middles + step / divisions)
            for step in np.eye(3, 2, -1)
        )
        subpixel_offsets = members - block_size / 2 + np.random.default_rng(0).random(pixels.shape)
        offsets = subpixel_offsets @ (np.stack(neighbors, axis=1) - centers[:, None])
        weights *= 1 - self.unmapped_probability
        valid_spans = np.tile([-np.inf, np.inf], (len(centers), 1))
        return ParticleSet(np.zeros(1), centers[:, None], offsets, weights, valid_spans)

    @override
    def compute_posterior(self, tracks: list[Array], detected: Array) -> Raster:
        factors, divisions = self._compute_divisions(tracks)
        values = self.raster.values.repeat(factors[1], 0).repeat(factors[0], 1) / factors.prod()
        values *= 1 - self.unmapped_probability
        corners, members = self._find_blocks(tracks, divisions)
        columns, rows = ((corners[:, None] + members) // (divisions // factors))[detected > 0].T
        np.subtract.at(values, (rows, columns), detected[detected > 0])
        values[values < 1e-12 * values.max()] = 0  # rounding residue in fully searched pixels
        if (remainder := float(values.sum())) < 1e-10:
            return dataclasses.replace(self.raster, unmapped_probability=1.0)
        unmapped = self.unmapped_probability / (self.unmapped_probability + remainder)
        posterior = normalize_raster(self.raster.replace_values(values))
        return dataclasses.replace(posterior, unmapped_probability=unmapped)

    @override
    def condition_on_miss(self, tracks: list[Array], detected: Array, delay: float) -> Prior:
        posterior = self.compute_posterior(tracks, detected)
        return StaticPrior(posterior, self.frame, self.sweep_width, [])

    def _compute_divisions(self, tracks: list[Array]) -> tuple[Array, Array]:
        """Return the posterior's pixels per pixel, and the subpixels per pixel, on each axis."""
        length_in_sweeps = sum(map(compute_length, tracks)) / self.sweep_width + 1
        samples_per_sweep = min(_SAMPLES_PER_SWEEP, math.sqrt(_MAX_SAMPLE_COUNT / length_in_sweeps))
        size_in_sweeps = self._pixel_size / self.sweep_width
        max_factor = max(1, math.isqrt(MAX_PIXELS // self.raster.values.size))
        pixels_per_sweep = min(POSTERIOR_PIXELS_PER_SWEEP, samples_per_sweep)
        factors = np.minimum(np.ceil(size_in_sweeps * pixels_per_sweep), max_factor)
        divisions = factors * np.ceil(size_in_sweeps * samples_per_sweep / factors)
        return factors.astype(int), divisions.astype(int)

    def _find_blocks(self, tracks: list[Array], divisions: Array) -> tuple[Array, Array]:
        """Return the first subpixel of each block near `tracks`, and the offsets within a block."""
        step = self.sweep_width / 8
        reach = (self.sweep_width / 2 + step) * divisions / self._pixel_size
        block_size = np.ceil(reach / 2).astype(int)
        block_counts = -(-divisions * self.raster.values.shape[::-1] // block_size)
        points = np.concatenate([resample_line(track[:, :2], step) for track in tracks])
        crossed = self.raster.to_pixels(self.frame, points) * divisions // block_size
        crossed = np.unique(crossed[np.isfinite(crossed).all(axis=1)].astype(int), axis=0)
        nearby = (crossed[:, None] + np.array(list(np.ndindex(5, 5))) - 2).reshape(-1, 2)
        nearby = nearby[((nearby >= 0) & (nearby < block_counts)).all(axis=1)]
        flat_indices = np.unique(nearby[:, 0] * block_counts[1] + nearby[:, 1])
        corners = np.column_stack(np.divmod(flat_indices, block_counts[1])) * block_size
        return corners, np.array(list(np.ndindex(*block_size)))
