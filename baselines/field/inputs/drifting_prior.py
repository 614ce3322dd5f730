"""The prior of a drifting subject: the smoothed particles of a simulation."""

import dataclasses
import math
from datetime import UTC, datetime, timedelta
from typing import override

import numpy as np
from scipy import cluster, ndimage, spatial

from baselines.field.inputs.drift_state import DriftState, encode_drift_state
from baselines.field.scoring import POSTERIOR_PIXELS_PER_SWEEP, Layers, ParticleSet, Prior
from search_envs.geo.clues import Clue, compute_likelihood, select_new_clues
from search_envs.geo.frame import Frame, Window, compute_bounding_box
from search_envs.geo.maps import normalize_raster
from search_envs.geo.particles import Particles
from search_envs.geo.raster import Raster
from search_envs.utils.arrays import Array

_MAX_LAYER_COUNT = 8  # clusters of particles that the planners treat as drifting rigidly
_SHIFT_COUNT = 33  # times at which the displacement of a layer is sampled
_MIN_PARTICLE_COUNT = 10  # to estimate a bandwidth
_FOLD_COUNT = 4  # of the cross-validation that selects a bandwidth


class DriftingPrior(Prior):
    """A normal distribution around each particle.

    A simulation is only a sample: a route fitted to its exact particles would miss the subject.
    The bandwidths are fitted for each sortie, since a cloud grows; the samples keep their weights.

    Args:
        state: The simulation, and the weights of its samples.
        frame: The local plane.
        sweep_width: In metres.
        clues: Those that `state` does not include weight each sample by its position at `start`.
        start: The time of the launch, as `validate_start` returns it.
        duration: The length of the sortie in seconds.

    Raises:
        ValueError: If the clues leave no probability.
    """

    def __init__(
        self,
        state: DriftState,
        frame: Frame,
        sweep_width: float,
        clues: list[Clue],
        start: datetime,
        duration: float,
    ) -> None:
        self.frame, self.sweep_width = frame, sweep_width
        self._start, self._duration, particles = start, duration, state.particles
        times = particles.times - start.timestamp()
        first, last = np.searchsorted(times, 0, "right") - 1, np.searchsorted(times, duration)
        self._times = times[first : last + 1]
        self._centers = _project_particles(particles, frame, slice(first, last + 1))
        self._bandwidths, shifts = _fit_kernels(
            self._interpolate_centers(duration / 2),
            self._interpolate_centers(duration),
            sweep_width,
        )
        self._centers += shifts[:, None]
        offsets = state.deviates * self._bandwidths[:, None, None]
        spans = particles.valid_spans - start.timestamp()
        ends = np.array([self._interpolate_centers(0), self._interpolate_centers(duration)])

        weights, clues = state.weights.copy(), select_new_clues(clues, state.clues)
        is_present = (spans[:, 0] <= 0) & (spans[:, 1] >= 0)
        weights[is_present] *= compute_likelihood(clues, (ends[0, :, None] + offsets)[is_present])
        # The fraction of the sortie during which each particle is in the simulation.
        presence = np.diff(spans.clip(0, duration))[:, 0] / duration if duration else is_present
        if not (weights[presence > 0]).any():
            raise ValueError("the clues or earlier sorties give every particle a probability of 0")
        weights /= weights.sum()
        self._samples = ParticleSet(self._times, self._centers, offsets, weights, spans)
        self._state = DriftState(
            Particles(
                particles.times[first:], particles.positions[:, first:], particles.valid_spans
            ),
            state.deviates,
            weights,
            state.clues | {clue.fingerprint for clue in clues},
            state.searched_until,
        )
        self._presence, self._weights = presence, weights.sum(axis=1) * presence
        self.unmapped_probability = float(weights[presence == 0].sum())
        self.box = compute_bounding_box(ends[:, presence > 0], 3 * self._bandwidths.max())
        self._clusters = _group_by_displacement(ends[1] - ends[0], self._weights, sweep_width)
        self.layer_count = len(self._clusters)

    @override
    def compute_layers(self, window: Window) -> Layers:
        middle = self._interpolate_centers(self._duration / 2)
        times = np.linspace(0, self._duration, _SHIFT_COUNT)
        displacements = np.array([self._interpolate_centers(time) - middle for time in times])
        masses = [
            self._rasterize_kernels(window, middle, indices)
            * self._compute_weight_ratio(window, middle, indices)
            for indices in self._clusters
        ]
        shifts = [
            np.average(displacements[:, indices], 1, self._weights[indices])
            for indices in self._clusters
        ]
        return Layers(np.array(masses), np.array(shifts))

    @override
    def sample_particles(self, tracks: list[Array]) -> ParticleSet:
        return self._samples

    @override
    def compute_posterior(self, tracks: list[Array], detected: Array) -> Raster:
        state, end = (
            self._subtract_detected(tracks, detected),
            max(track[-1, 2] for track in tracks),
        )
        is_shown = self._samples.valid_spans[:, 1] >= end
        if not state.weights[is_shown].any():
            is_shown[:] = True
        points = (self._interpolate_centers(end)[:, None] + self._samples.offsets)[is_shown]
        box = compute_bounding_box(points, self.sweep_width)
        side = max(self.sweep_width / POSTERIOR_PIXELS_PER_SWEEP, np.ptp(box, axis=0).max() / 2000)
        window = Window.from_box(box, side)
        totals = window.sum_weights(points, state.weights[is_shown])
        values = ndimage.gaussian_filter(totals, self.sweep_width / 3 / side)
        picture = normalize_raster(Raster.of_window(values, window, self.frame))
        return dataclasses.replace(
            picture, clues=state.clues, drift_state=encode_drift_state(state)
        )

    @override
    def condition_on_miss(self, tracks: list[Array], detected: Array, delay: float) -> Prior:
        state = self._subtract_detected(tracks, detected)
        start = validate_start(
            state.particles, self._start + timedelta(seconds=delay), self._duration
        )
        return DriftingPrior(state, self.frame, self.sweep_width, [], start, self._duration)

    def _subtract_detected(self, tracks: list[Array], detected: Array) -> DriftState:
        weights = (self._state.weights - detected).clip(0)
        end = self._start.timestamp() + max(track[-1, 2] for track in tracks)
        return self._state._replace(
            weights=weights / weights.sum(), searched_until=max(end, self._state.searched_until)
        )

    def _compute_weight_ratio(
        self, window: Window, centers: Array, indices: Array
    ) -> Array | float:
        """Return the local mean weight of the samples of `indices`, relative to their particles'.

        It is the factor by which clues and earlier sorties change the normal distributions.
        """
        weights = self._samples.weights[indices] * self._presence[indices, None]
        if (weights == weights[:, :1]).all():
            return 1.0
        points = centers[indices, None] + self._samples.offsets[indices]
        uniform = np.broadcast_to(weights.mean(axis=1, keepdims=True), weights.shape)
        actual, expected = (
            ndimage.gaussian_filter(
                window.sum_weights(points, values), self.sweep_width / 10 / window.side
            )
            for values in (weights, uniform)
        )
        return np.asarray(np.divide(actual, expected, np.ones(window.shape), where=expected > 0))

    def _interpolate_centers(self, seconds: float) -> Array:
        """Return each particle's point at `seconds` after the launch, shape (particles, 2)."""
        index = np.interp(seconds, self._times, np.arange(len(self._times)))
        before, after = self._centers[:, math.floor(index)], self._centers[:, math.ceil(index)]
        return np.asarray(before + index % 1 * (after - before))

    def _rasterize_kernels(self, window: Window, centers: Array, indices: Array) -> Array:
        """Sum the particles `indices` on `window`, each as an outer product of two 1-D normals."""
        density = np.zeros(window.shape)
        for chunk in np.array_split(indices, len(indices) // 2000 + 1):
            bandwidths = np.maximum(self._bandwidths[chunk, None], window.side)
            x, y = (
                np.exp(-0.5 * np.minimum(((axis - means[:, None]) / bandwidths) ** 2, 60))
                / bandwidths
                for axis, means in zip((window.x, window.y), centers[chunk].T, strict=True)
            )
            density += (y.T * self._weights[chunk]) @ x
        return density * window.side**2 / math.tau


def _project_particles(particles: Particles, frame: Frame, steps: slice) -> Array:
    """Return the points at the time indices `steps`, shape (particles, times, 2).

    A particle that left the simulation keeps its last velocity. It cannot be detected, but it
    would distort the bandwidths and the layers if it stopped on the model's edge.
    """
    points, times = frame.to_plane(particles.positions[:, steps]), particles.times
    for limits, inward in zip(particles.valid_spans.T, (1, -1), strict=True):
        lost = np.flatnonzero(np.isfinite(limits))
        edge = np.searchsorted(times, limits[lost]).clip(0, len(times) - 1)
        inner = (edge + inward).clip(0, len(times) - 1)
        outer_points, inner_points = (
            frame.to_plane(particles.positions[lost, i]) for i in (edge, inner)
        )
        velocities = (outer_points - inner_points) / np.abs(times[edge] - times[inner]).clip(1)[
            :, None
        ]
        overruns = (inward * (times[edge, None] - times[steps])).clip(0)
        points[lost] += velocities[:, None] * overruns[..., None]
    return points


def validate_start(particles: Particles, start: datetime | None, duration: float) -> datetime:
    """Check that a simulation covers a sortie.

    Args:
        particles: The simulation.
        start: The time of the launch.
        duration: The length of the sortie in seconds.

    Returns:
        `start`.

    Raises:
        ValueError: If `start` is None, the sortie starts or ends outside the simulation, or no
            particle is in the simulation during the sortie.
    """
    first, last = (datetime.fromtimestamp(time, UTC) for time in particles.times[[0, -1]])
    span = f"the simulation, which runs from {first:%Y-%m-%dT%H:%MZ} to {last:%Y-%m-%dT%H:%MZ}"
    if start is None:
        raise ValueError(f"a drifting prior needs a start time within {span}")
    if not first <= start <= last:
        raise ValueError(
            f"the start time {start.astimezone(UTC):%Y-%m-%dT%H:%MZ} is outside {span}"
        )
    if (overrun := duration - (last - start).total_seconds()) > 0:
        raise ValueError(f"from that start time, the sortie ends {overrun:,.0f} s after {span}")
    entries, exits = (particles.valid_spans - start.timestamp()).T
    if not ((entries < duration) & (exits > 0)).any():
        raise ValueError(
            f"at the start time {start.astimezone(UTC):%Y-%m-%dT%H:%MZ}, every particle has left "
            "the simulation without stranding: run it again with data for a larger area or period"
        )
    return start


def _group_by_displacement(displacements: Array, weights: Array, sweep_width: float) -> list[Array]:
    """Cluster the particles of positive weight by k-means, and return each cluster's indices."""
    indices = np.flatnonzero(weights)
    displacements = displacements[indices]
    if np.ptp(displacements, axis=0).max() < sweep_width / 4:
        return [indices]
    bins = np.unique((displacements - displacements[0]).round() / sweep_width // 1, axis=0)
    centroids = cluster.vq.kmeans(displacements, min(_MAX_LAYER_COUNT, len(bins)), iter=3, rng=0)[0]
    labels = cluster.vq.vq(displacements, centroids)[0]
    return [indices[labels == label] for label in np.unique(labels)]


def _fit_kernels(middle: Array, end: Array, sweep_width: float) -> tuple[Array, Array]:
    """Return each particle's bandwidth and mean shift, from its points at mid-sortie and the end.

    Stranded particles lie along a shore, so they are fitted separately.
    """
    stranded = (middle == end).all(axis=1)
    is_mixed = _MIN_PARTICLE_COUNT <= stranded.sum() <= len(middle) - _MIN_PARTICLE_COUNT
    bandwidths, shifts = np.empty(len(middle)), np.empty_like(middle)
    for subset in (stranded, ~stranded) if is_mixed else (slice(None),):
        bandwidths[subset], shifts[subset] = _fit_bandwidth(middle[subset], sweep_width)
    return bandwidths, shifts


def _fit_bandwidth(points: Array, sweep_width: float) -> tuple[float, Array]:
    """Return a bandwidth, and a shift per point that offsets the variance which smoothing adds.

    Together they maximize the likelihood of held-out points, in a sample of at most 1,000.
    """
    sample = points[:: -(-len(points) // 1000)]
    if len(sample) < _MIN_PARTICLE_COUNT:
        return sweep_width / 6, np.zeros_like(points)
    max_bandwidth = max(math.sqrt(sample.var(axis=0).mean()), sweep_width)
    folds = np.random.default_rng(0).permutation(len(sample)) % _FOLD_COUNT

    def compute_log_likelihood(bandwidth: float) -> float:
        densities = []
        for fold in range(_FOLD_COUNT):
            held_out, kept = sample[folds == fold], sample[folds != fold]
            shifted = kept + _compute_mean_shift(kept, kept, bandwidth)
            densities.append(
                _evaluate_kernel(held_out, shifted, bandwidth).mean(axis=1) / bandwidth**2
            )
        min_density = 0.01 / len(sample) / max_bandwidth**2  # bounds the influence of outliers
        return float(np.log(np.concatenate(densities) + min_density).sum())

    bandwidth = max(np.geomspace(sweep_width / 6, max_bandwidth, 16), key=compute_log_likelihood)
    scale = (len(sample) / len(points)) ** (1 / 6)  # in 2-D the optimal bandwidth is ∝ n^(-1/6)
    chunks = np.array_split(points, len(points) // 2000 + 1)
    shifts = np.concatenate([_compute_mean_shift(chunk, sample, bandwidth) for chunk in chunks])
    return bandwidth * scale, shifts * scale**2


def _compute_mean_shift(points: Array, sample: Array, bandwidth: float) -> Array:
    """Return the vector from each of `points` to the kernel-weighted mean of `sample`."""
    weights = _evaluate_kernel(points, sample, bandwidth)
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray((weights @ sample - totals * points) / (totals + 1e-9))


def _evaluate_kernel(points: Array, others: Array, bandwidth: float) -> Array:
    """Return the unnormalized Gaussian kernel of each pair, shape (len(points), len(others))."""
    squared = spatial.distance.cdist(points, others, "sqeuclidean") / bandwidth**2
    return np.asarray(np.exp(-0.5 * np.minimum(squared, 100)))  # exp is slow where it underflows
