"""The probability of success (POS) of any tracks over time, and the interface of a prior.

The footprint is a disc whose diameter is the sweep width. Each entry of a sample into it is one
*pass*, so a metre of flight covers the same area on a straight leg, in a turn and at a crossing.

Every `tracks` argument holds, for each drone, rows of (x, y, seconds) in the prior's frame: float64
of shape (points, 3). Seconds count from the sortie's start and never decrease, and a drone moves
uniformly between rows. Further columns are ignored.

A pass detects the subject with probability `pod`, which is 0 where its raster has no data. A
waypoint or a hover adds no pass. The sum runs over random samples in the plane, at least 16 across
a sweep, or fewer on very long routes, so no flight direction is favoured. The plane is an azimuthal
equidistant projection around the launch. Routes are first rounded to the seven decimals of the
mission files. All routes of a sortie may be at most 50,000 sweep widths long.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from search_envs.compiled.compiling import allocating_kernel, inlined, kernel
from search_envs.geo.frame import Frame, Window
from search_envs.geo.raster import Raster
from search_envs.geo.shapes import rasterize_area
from search_envs.utils.arrays import Array

POSTERIOR_PIXELS_PER_SWEEP = 6
"""The resolution of a posterior raster, in pixels per sweep width."""

_CURVE_POINT_COUNT = 601


class ParticleSet(NamedTuple):
    """Weighted samples of the subject's location, in groups that move rigidly. All are float64.

    Attributes:
        times: Increasing seconds from the start, shape (times,). With one time, nothing moves.
        centers: The point of each group at each time, shape (groups, times, 2).
        offsets: Each sample's offset from its group's center, shape (groups, members, 2).
        weights: Each sample's probability, shape (groups, members).
        valid_spans: The first and last second at which a group is detectable, shape (groups, 2).
    """

    times: Array
    centers: Array
    offsets: Array
    weights: Array
    valid_spans: Array


class SensorPasses(NamedTuple):
    """Passes in chronological order.

    Attributes:
        sample_indices: Indices into the flattened `ParticleSet.weights`, intp of shape (passes,).
        times: Seconds from the start, float64 of shape (passes,).
        points: Where the sample was at that time, float64 of shape (passes, 2).
    """

    sample_indices: Array
    times: Array
    points: Array


def find_passes(particles: ParticleSet, tracks: list[Array], radius: float) -> SensorPasses:
    """Find every pass over a sample of positive weight.

    Args:
        particles: The samples.
        tracks: For each drone, rows of (x, y, seconds), float64 of shape (points, 3).
        radius: The radius of the footprint in metres.

    Returns:
        The passes of all drones.
    """
    track_legs = [_split_legs(track[:, :3], particles.times) for track in tracks]
    legs = np.concatenate(track_legs)
    is_first = np.concatenate([np.arange(len(part)) == 0 for part in track_legs])
    time_indices = np.interp(legs[..., 2], particles.times, np.arange(len(particles.times)))
    passes = _list_passes(particles, legs, time_indices, is_first, radius)
    first, last = particles.valid_spans[
        passes[:, 0].astype(np.intp) // particles.weights.shape[1]
    ].T
    passes = passes[(first <= passes[:, 1]) & (passes[:, 1] <= last)]
    passes = passes[np.argsort(passes[:, 1], kind="stable")]
    return SensorPasses(passes[:, 0].astype(np.intp), passes[:, 1], passes[:, 2:])


def _split_legs(track: Array, times: Array) -> Array:
    """Return both ends of each leg, (legs, 2, 3), split at `times` so that the drift is linear."""
    split_times = times[(times > track[0, 2]) & (times < track[-1, 2])]
    points = np.column_stack([np.interp(split_times, track[:, 2], column) for column in track.T])
    track = np.insert(track, np.searchsorted(track[:, 2], split_times), points, axis=0)
    track = np.concatenate([track[:1], track])  # so that a track of one point has a leg
    return np.stack([track[:-1], track[1:]], axis=1)


@allocating_kernel
def _list_passes(
    particles: ParticleSet, legs: Array, time_indices: Array, is_first: Array, radius: float
) -> Array:
    """Return unsorted rows of (sample index, seconds, x, y).

    `time_indices` holds a fractional index into `particles.times` for both ends of each leg, and
    `is_first` marks the first leg of each track.
    """
    group_count, member_count = particles.weights.shape
    passes, count = np.empty((4096 + member_count, 4)), 0
    for group in range(group_count):
        offsets, weights = particles.offsets[group], particles.weights[group]
        max_squared_offset = 0.0
        for member in range(member_count):
            max_squared_offset = max(
                max_squared_offset, offsets[member, 0] ** 2 + offsets[member, 1] ** 2
            )
        reach = radius + math.sqrt(max_squared_offset)
        for leg in range(len(legs)):
            from_x, from_y = interpolate_center(particles.centers, group, time_indices[leg, 0])
            to_x, to_y = interpolate_center(particles.centers, group, time_indices[leg, 1])
            # The leg, relative to the group's moving center.
            x0, y0 = legs[leg, 0, 0] - from_x, legs[leg, 0, 1] - from_y
            x1, y1 = legs[leg, 1, 0] - to_x, legs[leg, 1, 1] - to_y
            if max(min(x0, x1), -max(x0, x1), min(y0, y1), -max(y0, y1)) > reach:
                continue
            if count + member_count > len(passes):
                passes = np.concatenate((passes, np.empty_like(passes)))
            start, duration = legs[leg, 0, 2], legs[leg, 1, 2] - legs[leg, 0, 2]
            for member in range(member_count):
                x, y = offsets[member, 0], offsets[member, 1]
                fraction = _find_entry(x0 - x, y0 - y, x1 - x, y1 - y, radius, is_first[leg])
                if fraction >= 0 and weights[member] > 0:
                    passes[count, 0] = group * member_count + member
                    passes[count, 1] = start + fraction * duration
                    passes[count, 2] = x + from_x + fraction * (to_x - from_x)
                    passes[count, 3] = y + from_y + fraction * (to_y - from_y)
                    count += 1
    return passes[:count]


@inlined
def interpolate_center(centers: Array, group: int, time_index: float) -> tuple[float, float]:
    """Return `centers[group]`, shape (times, 2), at a fractional `time_index` within its range."""
    before = int(time_index)
    after, fraction = min(before + 1, centers.shape[1] - 1), time_index - before
    x, y = centers[group, before, 0], centers[group, before, 1]
    return x + fraction * (centers[group, after, 0] - x), y + fraction * (
        centers[group, after, 1] - y
    )


@inlined
def _find_entry(x0: float, y0: float, x1: float, y1: float, radius: float, is_first: bool) -> float:
    """Return the fraction of a leg at which it enters the disc around the origin, or -1.

    A leg that starts inside the disc enters it only if it is the first of its track.
    """
    excess = x0 * x0 + y0 * y0 - radius * radius
    if excess <= 0:
        return 0.0 if is_first else -1.0
    dx, dy = x1 - x0, y1 - y0
    squared_length, approach = dx * dx + dy * dy, -(x0 * dx + y0 * dy)
    discriminant = approach * approach - squared_length * excess
    if approach <= 0 or discriminant < 0:
        return -1.0
    fraction = (approach - math.sqrt(discriminant)) / squared_length
    return fraction if fraction <= 1 else -1.0


@kernel
def apply_passes(weights: Array, sample_indices: Array, pod: Array, detected: Array) -> None:
    """Subtract from each sample the probability that its passes detect, in order.

    Args:
        weights: The samples' probabilities, float64 of shape (samples,). Updated in place.
        sample_indices: The sample of each pass, intp of shape (passes,).
        pod: The probability of detection of each pass, float64 of shape (passes,).
        detected: The output: the probability that each pass is the first to detect the subject.
    """
    for index in range(len(sample_indices)):
        detected[index] = weights[sample_indices[index]] * pod[index]
        weights[sample_indices[index]] -= detected[index]


class Layers(NamedTuple):
    """A prior as a sum of grids that each drift rigidly.

    Attributes:
        masses: Probabilities at the sortie's midpoint, float64 of shape (layers, rows, columns).
        shifts: Displacements from there in metres, at evenly spaced times from the start to the
            end of the sortie, float64 of shape (layers, times, 2).
    """

    masses: Array
    shifts: Array


class Prior(ABC):
    """The distribution of the subject's location during a sortie.

    Attributes:
        frame: The local plane, centered on the launch.
        sweep_width: In metres. It sets the resolution of samples and posteriors.
        box: The lower and upper corners of the distribution's bounding box, shape (2, 2).
        layer_count: The number of layers that `compute_layers` returns.
        unmapped_probability: The probability that no route of this sortie can find: that of the
            rest of the world, or of particles that left their simulation.
        last_known: The last known (latitude, longitude) from which the prior derives, or None.
    """

    frame: Frame
    sweep_width: float
    box: Array
    layer_count: int
    unmapped_probability: float
    last_known: tuple[float, float] | None = None

    @abstractmethod
    def compute_layers(self, window: Window) -> Layers:
        """Return the prior on the cells of `window`, for the planners and the briefing."""

    @abstractmethod
    def sample_particles(self, tracks: list[Array]) -> ParticleSet:
        """Return deterministic samples that cover at least the footprints of `tracks`."""

    @abstractmethod
    def compute_posterior(self, tracks: list[Array], detected: Array) -> Raster:
        """Compute the distribution given no detection, in the form that `read_prior` returns.

        Args:
            tracks: The tracks that were flown.
            detected: The probability to subtract from each of `sample_particles(tracks)`, float64
                of shape (groups, members). Its total is less than 1.

        Returns:
            A raster that sums to 1.
        """

    @abstractmethod
    def condition_on_miss(self, tracks: list[Array], detected: Array, delay: float) -> Prior:
        """Return that posterior as the prior of a sortie that starts `delay` seconds later."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores the tracks of one search.

    Attributes:
        prior: The distribution of the subject's location.
        pod: The probability that one pass detects a subject: a constant or a raster.
        area: The polygons outside which nothing is detected, or None.
    """

    prior: Prior
    pod: float | Raster
    area: shapely.Geometry | None = None

    def compute_curve(self, tracks: list[Array]) -> Array:
        """Return rows of (seconds, POS), shape (601, 2), evenly spaced to the end of `tracks`."""
        passes, detected = self._detect_samples(self.prior.sample_particles(tracks), tracks)
        times = np.linspace(0, max(track[-1, 2] for track in tracks), _CURVE_POINT_COUNT)
        pass_counts = np.searchsorted(passes.times, times, "right")
        pass_counts[-1] = len(detected)
        return np.column_stack([times, np.append(0, detected.cumsum())[pass_counts].clip(0, 1)])

    def compute_posterior(self, tracks: list[Array]) -> Raster:
        """Compute the distribution of the subject's location, given no detection.

        Args:
            tracks: The tracks that were flown.

        Returns:
            A raster that sums to 1. For a drifting subject it shows the end of `tracks`, and its
            `drift_state` continues the drift.

        Raises:
            ValueError: If the POS of `tracks` is 1.
        """
        return self.prior.compute_posterior(tracks, self._sum_detections(tracks))

    def condition_on_miss(self, tracks: list[Array], delay: float) -> Scorer:
        """Make the scorer of the next sortie, given that this one detected nothing.

        Args:
            tracks: The tracks that were flown.
            delay: The seconds from this sortie's start to that of the next, which lasts as long.

        Returns:
            A scorer whose POS is conditional on the miss.

        Raises:
            ValueError: If `tracks` leave nothing to find, or a drift simulation ends too early.
        """
        prior = self.prior.condition_on_miss(tracks, self._sum_detections(tracks), delay)
        return dataclasses.replace(self, prior=prior)

    def compute_pod_grid(self, window: Window) -> Array:
        """Return the probability of detection in each cell of `window`, shape (rows, columns)."""
        if isinstance(self.pod, Raster):
            pod = self.pod.resample_means(self.prior.frame, window)
        else:
            pod = np.full(window.shape, self.pod)
        return pod if self.area is None else pod * rasterize_area(self.area, window)

    def _sum_detections(self, tracks: list[Array]) -> Array:
        """Return the probability detected at each sample, shape (groups, members)."""
        particles = self.prior.sample_particles(tracks)
        passes, detected = self._detect_samples(particles, tracks)
        if detected.sum() > 1 - 1e-9:
            raise ValueError("the sortie's POS is 1, so there is no posterior map")
        totals = np.bincount(passes.sample_indices, detected, particles.weights.size)
        return totals.reshape(particles.weights.shape)

    def _detect_samples(
        self, particles: ParticleSet, tracks: list[Array]
    ) -> tuple[SensorPasses, Array]:
        """Return the passes, and the probability that each is the first to detect the subject."""
        passes = find_passes(particles, tracks, self.prior.sweep_width / 2)
        if isinstance(self.pod, Raster):
            pod = self.pod.sample_values(self.prior.frame, passes.points)
        else:
            pod = np.full(len(passes.times), self.pod)
        if self.area is not None:
            pod *= shapely.contains_xy(self.area, passes.points)
        detected = np.empty(len(pod))
        apply_passes(particles.weights.flatten(), passes.sample_indices, pod, detected)
        return passes, detected
