"""The filter's initial belief, from the settings and the first observation's Beta counts.

The env adds each field report's readings to the counts, convolved with `REPORT_WEIGHTS`. At launch
the separate reports are recovered by deconvolution, and each starts a track.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from baselines.flight.base import UNIFORM_PRIOR_STRENGTH, compute_prior_ratios
from baselines.flight.bayes.sensor_model import compute_clipped_rates
from baselines.flight.bayes.tracks import PATCH_RADIUS, PATCH_SIDE, Belief
from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.flight.settings import FlightSettings
from search_envs.utils.arrays import Array
from search_envs.world.motion import STAY, compute_transitions
from search_envs.world.priors import (
    REPORT_WEIGHTS,
    SEEN_IF_FALSE,
    SEEN_IF_TRUE,
    compute_prior_counts,
)
from search_envs.world.sensors import MISS, SEEN

_KERNEL_RADIUS = len(REPORT_WEIGHTS) // 2
_MAX_SWEEPS, _CONVERGENCE_TOLERANCE = 1000, 3e-4
_RESIDUAL_TOLERANCE = 0.5
"""Relative. Where many reports overlap, some of their readings are recovered one cell off."""


class Reports(NamedTuple):
    """The field reports of one episode.

    Attributes:
        centers: Int64 (reports, 2): rows and columns.
        detections: Float64 (reports,): the number of a report's readings that were positive.
        misses: Float64 (reports,): the number that were negative.
    """

    centers: Array
    detections: Array
    misses: Array


def recover_reports(evidence: Array, is_open: Array) -> Reports | None:
    """Deconvolve counts into reports.

    Args:
        evidence: Float64 (2, rows, columns): the counts a and b, less those of the prior map.
        is_open: Bool (rows, columns): the cells that are not blocked.

    Returns:
        The reports, or None if no set of reports explains `evidence`.
    """
    readings = np.array([_deconvolve_counts(counts, is_open) for counts in evidence])
    explained = ndimage.convolve(readings, REPORT_WEIGHTS[np.newaxis], mode="constant") * is_open
    if (np.abs(evidence - explained) > _RESIDUAL_TOLERANCE * (1 + explained)).any():
        return None
    has_report = readings.any(axis=0)
    return Reports(np.argwhere(has_report), *readings[:, has_report])


@allocating_kernel
def _deconvolve_counts(counts: Array, is_open: Array) -> Array:
    """Return the readings per cell: non-negative least squares by coordinate descent, rounded."""
    residual, readings = counts.copy(), np.zeros(counts.shape)
    # From Python 3.12 on, Numba cannot compile `*cell` in a comprehension.
    candidates = [
        cell
        for cell in np.ndindex(counts.shape)
        if _is_candidate(counts, is_open, cell[0], cell[1])
    ]
    last_changed = np.zeros(counts.shape, np.int32)  # the last sweep that changed a cell nearby
    for sweep in range(1, _MAX_SWEEPS):
        has_converged = True
        for row, column in candidates:
            if last_changed[row, column] < sweep - 1:
                continue
            change = _solve_coordinate(residual, is_open, row, column)
            change = max(change, -float(readings[row, column]))
            if abs(change) > _CONVERGENCE_TOLERANCE:
                readings[row, column] += change
                has_converged = False
                rows, columns = _get_ranges(is_open, row, column, 2 * _KERNEL_RADIUS)
                for near_row in rows:
                    for near_column in columns:
                        last_changed[near_row, near_column] = sweep
                rows, columns = _get_ranges(is_open, row, column, _KERNEL_RADIUS)
                for near_row in rows:
                    for near_column in columns:
                        weight = _get_weight(is_open, row, column, near_row, near_column)
                        residual[near_row, near_column] -= change * weight
        if has_converged:
            break
    return np.rint(readings)


@inlined
def _get_ranges(is_open: Array, row: int, column: int, radius: int) -> tuple[range, range]:
    """Return the grid's rows and columns within `radius` of a cell."""
    return (
        range(max(row - radius, 0), min(row + radius + 1, is_open.shape[0])),
        range(max(column - radius, 0), min(column + radius + 1, is_open.shape[1])),
    )


@inlined
def _get_weight(is_open: Array, row: int, column: int, near_row: int, near_column: int) -> float:
    weight = REPORT_WEIGHTS[near_row - row + _KERNEL_RADIUS, near_column - column + _KERNEL_RADIUS]
    return float(weight * is_open[near_row, near_column])


@inlined
def _is_candidate(counts: Array, is_open: Array, row: int, column: int) -> bool:
    """Return whether one reading centered here would change `counts` without exceeding them."""
    rows, columns = _get_ranges(is_open, row, column, _KERNEL_RADIUS)
    has_effect = False
    for near_row in rows:
        for near_column in columns:
            weight = _get_weight(is_open, row, column, near_row, near_column)
            if counts[near_row, near_column] < 0.99 * weight:
                return False
            has_effect |= weight > 0
    return has_effect


@inlined
def _solve_coordinate(residual: Array, is_open: Array, row: int, column: int) -> float:
    """Return the change in one cell's readings that minimizes the squared `residual`."""
    rows, columns = _get_ranges(is_open, row, column, _KERNEL_RADIUS)
    dot_product = squared_norm = 0.0
    for near_row in rows:
        for near_column in columns:
            weight = _get_weight(is_open, row, column, near_row, near_column)
            dot_product += weight * residual[near_row, near_column]
            squared_norm += weight * weight
    return dot_product / squared_norm


_TRACKS_PER_VEHICLE, _MAX_TRACKS = 24, 256
_VISITED_FACTOR = 0.01
"""Multiplies the odds of a cell whose counts show a visit."""
_EPSILON = 1e-5
"""The rounding error of float32 counts."""
_DIFFUSED_WEIGHT = 0.3
"""The fraction of their weight that readings keep once they have diffused with moving targets."""
_COUNT_PRIOR_SHAPE = 8.0
"""The shape of the Gamma prior on the number of targets: its weight, in reports."""


class Prior:
    """Converts Beta counts to initial beliefs.

    Args:
        settings: The env's public settings.
        target_count: The expected number of targets before any report.

    Attributes:
        track_count: The capacity of a belief.
        map_counts: (2, rows, columns): the counts that the prior map alone gives.
        distribution: Float64 (rows, columns): the probability of a target's first cell.
    """

    def __init__(self, settings: FlightSettings, target_count: float) -> None:
        self.settings, self.target_count = settings, target_count
        self.track_count = min(_TRACKS_PER_VEHICLE * settings.n_agents, _MAX_TRACKS)
        self.map_counts = compute_prior_counts(settings)
        self.is_open, self.ratios = settings.open_cells, compute_prior_ratios(settings)
        self.strength = np.asarray(0.0 if settings.prior_map is None else settings.prior_strength)
        weights = self._add_uniform_prior(self.ratios)
        self.total_weight = weights.sum()
        self.distribution = weights / self.total_weight
        self.targets_move = bool(compute_transitions(settings)[..., :STAY].any())
        weight = _DIFFUSED_WEIGHT if self.targets_move else 1
        self.log_ratios = _compute_log_ratios(settings) * weight

    def make_beliefs(self, counts: Array, positions: Array, at_launch: Array) -> Belief:
        """Build a batch of beliefs.

        Args:
            counts: Float32 (batch, 2, rows, columns): the Beta parameters a and b.
            positions: Int64 (batch, vehicles, 2). The reports nearest to these get the tracks.
            at_launch: Bool (batch,). Only these counts are decomposed into reports. The others,
                and those that reports cannot explain, are treated as readings and visits.

        Returns:
            The beliefs.
        """
        batch_size = len(counts)
        beliefs = Belief(
            np.empty((batch_size, self.distribution.size), np.float32),
            np.zeros((batch_size, self.track_count, PATCH_SIDE, PATCH_SIDE), np.float32),
            np.zeros((batch_size, self.track_count, 2), np.int64),
            np.zeros((batch_size, self.track_count), np.float32),
        )
        reports = None
        for index in range(batch_size):
            belief = Belief(*(array[index] for array in beliefs))
            # The agents of a team often start with equal counts, and deconvolution is slow.
            if at_launch.any() and not (index and np.array_equal(counts[index], counts[index - 1])):
                reports = self._recover_reports(counts[index] - self.map_counts)
            if at_launch[index] and reports is not None:
                self._apply_reports(belief, reports, positions[index])
            else:
                belief.background[:] = self._estimate_occupancy(*counts[index]).ravel()
        return beliefs

    def _add_uniform_prior(self, ratios: Array) -> Array:
        """Mix a uniform map into `ratios`, except where the prior map is 0."""
        is_possible = self.is_open & ((ratios > 0) | (self.strength == 0))
        weights = is_possible * (self.strength * ratios + UNIFORM_PRIOR_STRENGTH)
        return np.asarray(weights / (self.strength + UNIFORM_PRIOR_STRENGTH))

    def _estimate_target_count(self, detections: float, exposure: float) -> float:
        """Return the Gamma–Poisson posterior mean; `exposure` is P(a target is detected)."""
        shape = _COUNT_PRIOR_SHAPE
        return (shape + detections) / (shape / self.target_count + exposure)

    def _recover_reports(self, evidence: Array) -> Reports | None:
        """Return None if reports cannot explain `evidence`, or the settings allow none."""
        reports = recover_reports(evidence, self.is_open)
        has_reports = self.settings.report_chance > 0 or self.settings.false_reports > 0
        return reports if reports is None or has_reports or not len(reports.centers) else None

    def _estimate_occupancy(self, a: Array, b: Array) -> Array:
        """Return the targets per cell from counts with readings and visits, as after a sortie.

        The readings are unknown, so the excess of the counts over the map's replaces them.
        """
        map_a, map_b = self.map_counts
        # The map's evidence moves with the targets, and a visit erases it.
        detections = np.maximum(a - (1 + self.strength if self.targets_move else map_a), 0)
        misses = np.maximum(b - map_b, 0)
        ratios = (a - detections - 1) / np.maximum(b - misses - 1, _EPSILON)
        ratios = ratios.clip(0, self.ratios.max()) + _EPSILON * (self.ratios + detections)
        weights = self._add_uniform_prior(ratios)
        weights[(a == 1) & (misses > 1 - _EPSILON)] *= _VISITED_FACTOR
        remaining = weights / self.total_weight * np.exp(self.log_ratios[MISS] * misses)
        count = self._estimate_target_count(detections=0, exposure=max(1 - remaining.sum(), 0))
        odds = count * np.maximum(remaining, 1e-30 * (detections > 0))
        odds *= np.exp(np.minimum(self.log_ratios[SEEN] * detections, 100))
        return np.asarray(odds / (1 + odds))

    def _apply_reports(self, belief: Belief, reports: Reports, positions: Array) -> None:
        """Fill `belief` with a track per report, nearest to `positions` first, and a background."""
        delivery_rate = 1 - self.settings.report_loss
        report_rate = delivery_rate * self.settings.report_chance
        false_count = delivery_rate * self.settings.false_reports
        centers, detections, misses = reports
        count = self._estimate_target_count(max(len(centers) - false_count, 0), report_rate)
        background = np.pad(count * (1 - report_rate) * self.distribution, 1)

        distances = np.abs(centers[:, np.newaxis] - positions).sum(axis=-1).min(axis=-1)
        order = distances.argsort(kind="stable")
        centers, detections, misses = centers[order], detections[order], misses[order]
        span = np.arange(3)
        blocks = centers[:, :1, np.newaxis] + span[:, np.newaxis], centers[:, 1:, np.newaxis] + span
        # The rates of such a report: from a target in each cell of its 3×3 block, and from clutter.
        rates = count * report_rate * np.pad(self.distribution, 1)[blocks]
        rates *= self._compute_offset_probabilities(centers)
        rates *= (SEEN_IF_TRUE**detections * (1 - SEEN_IF_TRUE) ** misses).reshape(-1, 1, 1)
        clutter = false_count / self.is_open.sum() * SEEN_IF_FALSE**detections
        clutter *= (1 - SEEN_IF_FALSE) ** misses
        patches = rates / np.maximum(rates.sum(axis=(1, 2)) + clutter, 1e-300).reshape(-1, 1, 1)

        kept, inner = min(len(centers), self.track_count), slice(PATCH_RADIUS - 1, PATCH_RADIUS + 2)
        belief.patches[:kept, inner, inner] = patches[:kept]
        belief.centers[:kept], belief.existence[:kept] = centers[:kept], patches[:kept].sum((1, 2))
        np.add.at(background, tuple(index[kept:] for index in blocks), patches[kept:])
        belief.background[:] = background[1:-1, 1:-1].ravel()

    def _compute_offset_probabilities(self, centers: Array) -> Array:
        """Return (reports, 3, 3): P(a target in that cell is reported at the center)."""
        weights = np.ones((len(centers), 2, 3))
        # A report that would lie off the grid is clipped to its edge.
        weights[..., 1] += (centers == 0) * 1 + (centers == np.subtract(self.settings.shape, 1))
        return np.asarray(weights[:, 0, :, np.newaxis] * weights[:, 1, np.newaxis] / 9)


def _compute_log_ratios(settings: FlightSettings) -> Array:
    """Return the mean log likelihood ratio per unit count of misses and of detections."""
    rates = [compute_clipped_rates(sensor) for sensor in settings.sensors]
    false_alarm, detection = np.hstack(rates)
    log_ratios = np.log([(1 - detection) / (1 - false_alarm), detection / false_alarm])
    # An uninformative sensor gives no counts, so any counts are weighted as a very weak sensor's.
    min_contrast = 1e-3
    total = log_ratios.sum(axis=1) + min_contrast * np.array([-2, 2])
    return np.asarray(total / ((detection - false_alarm).sum() + min_contrast))
