"""A particle filter over maps, for readings of rectangles."""

import math

import numpy as np

from search_envs.compiled.compiling import kernel
from search_envs.compiled.simd import allocate_aligned, round_up_to_lanes
from search_envs.recovery.gibbs import (
    EMPTY,
    MAX_UNTEMPERED_AMPLITUDE,
    SLOT,
    SLOT_COUNT,
    Statistics,
    add_reading,
    clear_statistics,
    make_scratch,
    run_gibbs_sweep,
    write_design_row,
)
from search_envs.recovery.regions import Rectangles
from search_envs.utils.arrays import Array
from search_envs.world.random import Bits, derive_keys, uniform


def make_empty_particles(*shape: int) -> Array:
    """Return particles without targets: a `SLOT` array of shape (*`shape`, `SLOT_COUNT`)."""
    particles = np.zeros((*shape, SLOT_COUNT), SLOT)
    particles["cell"] = EMPTY
    return particles


class ParticleFilter:
    """Updates one agent's particles at a time. The caller owns them.

    Each particle is a chain of `search_envs.recovery.gibbs`. For each new reading, the particles
    are weighted by its likelihood, resampled systematically, and moved by one Gibbs sweep.

    Args:
        rectangles: The grid's regions.
        amplitude: A target's mean signal.
        expected_targets: The prior's mean number of targets.
    """

    def __init__(self, rectangles: Rectangles, amplitude: float, expected_targets: float) -> None:
        self._cell_count = math.prod(rectangles.shape)
        self._spans = (rectangles.row_spans, rectangles.column_spans)
        self._scale = min(MAX_UNTEMPERED_AMPLITUDE / amplitude, 1.0)
        self._prior = (self._scale * amplitude, expected_targets)

    def update_particles(
        self, particles: Array, regions: Array, readings: Array, is_new: Array, key: Bits
    ) -> Array:
        """Condition particles on new readings.

        Args:
            particles: `SLOT` (particles, `SLOT_COUNT`), from the posterior given the old readings.
                Modified in place.
            regions: int64 (n,), the regions of all readings, old and new.
            readings: float64 (n,), their values.
            is_new: bool (n,), the readings that have not been applied.
            key: A random key.

        Returns:
            float32 (cells,), each cell's probability of a target.
        """
        cell_count, scratch = self._cell_count, make_scratch(self._cell_count)
        width = round_up_to_lanes(cell_count)
        statistics = Statistics(
            allocate_aligned((cell_count, width), 0), allocate_aligned((3, width), 0)
        )
        probabilities, new_indices = allocate_aligned((width,), 0), np.flatnonzero(is_new)
        keys = derive_keys(key, np.arange(len(new_indices) + 2))
        buffers = np.empty_like(particles), np.empty(len(particles))
        readings = self._scale * readings
        clear_statistics(statistics, *self._prior)
        _add_readings(
            statistics, scratch.design_row, regions[~is_new], readings[~is_new], *self._spans
        )
        if is_new.all():  # the particles may still be empty: draw them from the prior
            run_gibbs_sweep(particles, statistics, scratch.residual, keys[-2], probabilities)
        for index, reading_key in zip(new_indices, keys, strict=False):
            _add_readings(
                statistics, scratch.design_row, regions[[index]], readings[[index]], *self._spans
            )
            _resample_particles(
                particles, scratch.design_row, readings[index], reading_key, *buffers
            )
            run_gibbs_sweep(particles, statistics, scratch.residual, reading_key, probabilities)
        run_gibbs_sweep(particles, statistics, scratch.residual, keys[-1], probabilities)
        return probabilities[:cell_count]

    def compute_covariance(self, particles: Array) -> Array:
        """Return the covariance (cells, cells) of the cells' occupancy over `particles`."""
        # `EMPTY` is -1, so empty slots index the extra column.
        occupied = np.zeros((len(particles), self._cell_count + 1), np.float32)
        np.put_along_axis(occupied, particles["cell"], 1, axis=1)
        occupied = occupied[:, :-1]
        mean = occupied.mean(axis=0, dtype=np.float64)
        return np.asarray(
            (occupied.T @ occupied) / np.float64(len(particles)) - np.outer(mean, mean)
        )


@kernel
def _resample_particles(
    particles: Array,
    design_row: Array,
    reading: float,
    key: Bits,
    previous: Array,
    cumulative_weights: Array,
) -> None:
    """Resample `particles` systematically by the likelihood of `reading`.

    `previous` (like `particles`) and `cumulative_weights` (particles,) are scratch arrays.
    """
    count, min_loss, total_weight = len(particles), math.inf, 0.0
    for particle in range(count):
        residual = reading
        for index in range(SLOT_COUNT):
            slot = previous[particle, index] = particles[particle, index]
            residual -= 0 if slot.cell == EMPTY else design_row[slot.cell] * slot.amplitude
        cumulative_weights[particle] = residual * residual / 2
        min_loss = min(min_loss, cumulative_weights[particle])
    for particle in range(count):
        cumulative_weights[particle] = total_weight = total_weight + math.exp(
            min_loss - cumulative_weights[particle]
        )
    parent, shift = 0, uniform(key, count)  # a sweep uses the counters below `count`
    for particle in range(count):
        while (
            parent < count - 1
            and cumulative_weights[parent] < (particle + shift) * total_weight / count
        ):
            parent += 1
        for index in range(SLOT_COUNT):
            particles[particle, index] = previous[parent, index]


@kernel
def _add_readings(
    statistics: Statistics,
    design_row: Array,
    regions: Array,
    readings: Array,
    row_spans: Array,
    column_spans: Array,
) -> None:
    """Add `readings` to `statistics`, leaving the last region's row in `design_row`."""
    for index in range(len(regions)):
        write_design_row(design_row, regions[index], row_spans, column_spans)
        add_reading(statistics, design_row, readings[index], 1.0)
