"""The `bayes` planner: measure the region with the highest expected information gain."""

import functools
from typing import Any, ClassVar, override

import numpy as np

from baselines.planner import Memory, Parameter, Requirement
from baselines.recovery.base import (
    TRAVEL_DISCOUNT,
    EstimatingPlanner,
    get_pending_regions,
    get_received_readings,
    make_generator,
)
from baselines.recovery.particles import ParticleFilter, make_empty_particles
from search_envs.config.checks import number, whole
from search_envs.recovery.gibbs import MAX_UNTEMPERED_AMPLITUDE
from search_envs.recovery.regions import DEPTH_PRECISIONS, Rectangles, Views
from search_envs.recovery.settings import RecoverySettings
from search_envs.utils.arrays import Array, Observation, get_batch_size

_VARIANCE_FLOOR = 1e-5
"""Variance added to every cell, so that one on which all particles agree keeps a positive gain."""
_CONVERGED_VARIANCE = 0.1
"""The total variance below which the map counts as known."""
_GAIN_TOLERANCE, _ANCHORED_GAIN_TOLERANCE = 0.02, 0.1
"""The choice is uniform among the regions whose gain is within this fraction of the maximum."""
_RECTANGLES = Requirement("a sensor of rectangles", lambda settings: settings.sensor == "rectangle")


class Bayes(EstimatingPlanner):
    """Maximises the information gain under the posterior over maps.

    For rectangles the posterior is a particle filter. For a camera it is the env's estimate, which
    is exact. Regions that teammates have announced are treated as already measured.
    """

    tunable: ClassVar[dict[str, Parameter]] = {
        "haste": TRAVEL_DISCOUNT,
        "particles": Parameter(
            256, whole(2, 100_000), "the number of sampled maps", need=_RECTANGLES
        ),
        "expected_targets": Parameter(
            5.0, number(0.1, 24), "the prior's mean number of targets", need=_RECTANGLES
        ),
    }

    @functools.cached_property
    def _model(self) -> _RectangleModel | _CameraModel:
        if self.settings.sensor == "camera":
            return _CameraModel(self.settings)
        return _RectangleModel(self.settings, self.parameters)

    @override
    def bytes_per_row(self) -> int:
        return self._model.bytes_per_row

    @override
    def remember(self, observation: Observation) -> Memory:
        return self._model.make_memory(get_batch_size(observation))

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        probabilities, pending_regions = (
            self._model.update_probabilities(observation, memory),
            get_pending_regions(observation),
        )
        variances, cell = probabilities * (1 - probabilities) + 1e-12, observation["cell"][0]
        rng = make_generator(memory)
        correction = self._model.find_correction(probabilities, variances, observation["estimate"])
        if correction is not None:
            return correction
        gains = self.discount_by_travel(
            self._model.compute_gains(variances, pending_regions, memory), cell
        )
        gains -= (self.settings.travel_cost or 0) * self.compute_travel_times(cell)
        tolerance = _GAIN_TOLERANCE
        if 2 * len(pending_regions) < self.settings.n_agents - 1:
            # Most teammates' regions are unknown. To avoid duplicating them, require a random cell.
            anchor = rng.choice(len(variances), p=variances / variances.sum())
            gains = np.where(self.regions.find_containing(anchor), gains, -np.inf)
            tolerance = _ANCHORED_GAIN_TOLERANCE
        return int(rng.choice(np.flatnonzero(gains >= gains.max() - tolerance * abs(gains.max()))))

    @override
    def estimate_map(self, observation: Observation, memory: Memory) -> Array:
        return np.asarray(
            self.settings.amplitude * self._model.update_probabilities(observation, memory)
        )


class _RectangleModel:
    """The posterior given rectangles, whose readings couple the cells."""

    def __init__(self, settings: RecoverySettings, parameters: dict[str, Any]) -> None:
        self._settings, self._particle_count = settings, int(parameters["particles"])
        self._rectangles = Rectangles(settings.shape)
        expected = float(min(parameters["expected_targets"], settings.cells / 2))
        self._filter = ParticleFilter(self._rectangles, settings.amplitude, expected)
        self.bytes_per_row = 512 * self._particle_count

    def make_memory(self, batch_size: int) -> Memory:
        serials = self._settings.n_agents * self._settings.budget + 1
        return {
            "particles": make_empty_particles(batch_size, self._particle_count),
            "is_applied": np.zeros((batch_size, serials), np.bool_),
        }

    def update_probabilities(self, observation: Observation, memory: Memory) -> Array:
        """Apply new readings to the particles, and return each cell's probability of a target."""
        regions, readings = get_received_readings(observation)
        serials = observation["serials"][observation["regions"] >= 0]
        is_new = ~memory["is_applied"][serials]
        memory["is_applied"][serials] = True
        particles, key = memory["particles"], np.uint64(memory["key"])
        return self._filter.update_particles(
            particles, regions, readings[:, 0], is_new, key
        ).astype(float)

    def find_correction(
        self, probabilities: Array, variances: Array, common_estimate: Array
    ) -> int | None:
        """Once the map is known, return the 1×1 region where `common_estimate` is most wrong.

        Little information is left to gain, but the reward depends on that estimate.
        """
        if variances.sum() > _CONVERGED_VARIANCE:
            return None
        return int(
            self._rectangles.get_single_cell_regions(
                np.abs(probabilities - common_estimate).argmax()
            )
        )

    def compute_gains(self, variances: Array, pending_regions: Array, memory: Memory) -> Array:
        """Return each region's information gain, given the readings of `pending_regions`.

        With their masks M and areas A, the occupancy covariance C becomes
        C − CMᵀ (MCMᵀ + diag(A) / amplitude²)⁻¹ MC.
        """
        rectangles, covariance = (
            self._rectangles,
            self._filter.compute_covariance(memory["particles"]),
        )
        power = min(self._settings.amplitude, MAX_UNTEMPERED_AMPLITUDE) ** 2
        if len(pending_regions):  # by Gaussian conditioning
            masks = rectangles.masks(pending_regions)
            cross_covariance = masks @ covariance
            reading_covariance = cross_covariance @ masks.T + np.diag(
                rectangles.areas[pending_regions] / power
            )
            covariance -= cross_covariance.T @ np.linalg.solve(reading_covariance, cross_covariance)
        count_variances = (
            rectangles.compute_quadratic_forms(covariance) + _VARIANCE_FLOOR * rectangles.areas
        )
        return approximate_information(count_variances, power / rectangles.areas)


class _CameraModel:
    """The posterior given a camera's readings: the env's own estimate, which is exact."""

    bytes_per_row = 0

    def __init__(self, settings: RecoverySettings) -> None:
        self._views, self._power = Views(settings.shape), settings.amplitude**2

    def make_memory(self, batch_size: int) -> Memory:
        return {}

    def update_probabilities(self, observation: Observation, memory: Memory) -> Array:
        return np.asarray(observation["estimate"], np.float64)

    def find_correction(
        self, probabilities: Array, variances: Array, common_estimate: Array
    ) -> int | None:
        return None

    def compute_gains(self, variances: Array, pending_regions: Array, memory: Memory) -> Array:
        variances = variances + _VARIANCE_FLOOR
        variances /= 1 + variances * self._power * self._views.sum_precisions(pending_regions)
        return self._views.sum_regions(
            approximate_information(variances, self._power * DEPTH_PRECISIONS)
        )


def approximate_information(variances: Array, power: Array) -> Array:
    """Approximate the information that a reading gives about the number of targets in a region.

    The result is (g⁻⁴ + h⁻⁴)^(−1/4), a soft minimum of two bounds for a count with variance v:

    - g = ½ ln(1 + power × v), the capacity of a Gaussian channel;
    - h, the count's entropy: H₂(½ − √(¼ − v)) if v ≤ ¼, else ln 2 + ½ ln(4v), where H₂ is the
      binary entropy.

    Args:
        variances: v, positive.
        power: One target's squared signal-to-noise ratio. It broadcasts with `variances`.

    Returns:
        The information in nats.
    """
    capacity = 0.5 * np.log1p(power * variances)
    minority_probability = 0.5 - np.sqrt(np.maximum(0.25 - variances, 0))
    entropy = -minority_probability * np.log(minority_probability) - (
        1 - minority_probability
    ) * np.log1p(-minority_probability)
    entropy += 0.5 * np.log(np.maximum(4 * variances, 1))
    return np.asarray(capacity / np.sqrt(np.sqrt(1 + np.square(np.square(capacity / entropy)))))
