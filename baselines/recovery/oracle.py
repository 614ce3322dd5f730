"""The `oracle` planner: an upper reference, limited only by the env's common estimate."""

from typing import override

import numpy as np

from baselines.planner import Memory
from baselines.recovery.base import RegionPlanner, get_pending_regions
from search_envs.recovery.regions import Rectangles
from search_envs.utils.arrays import Array, Observation


class Oracle(RegionPlanner):
    """Reads the true map, and measures where the common estimate is most wrong."""

    sees_truth = True

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        cell, occupied = observation["cell"][0], observation["state"] != 0
        errors = np.abs(observation["estimate"] - occupied)
        errors = errors * ~self.regions.masks(get_pending_regions(observation)).any(axis=0)
        gains = self._compute_gains(errors, occupied)
        costs = (self.settings.travel_cost or 0) * self.compute_travel_times(cell)
        return self.select_best_region(gains - costs, cell)

    def _compute_gains(self, errors: Array, occupied: Array) -> Array:
        """Return the approximate error that measuring each region would remove."""
        regions = self.regions
        if not isinstance(regions, Rectangles):
            return regions.compute_gains(
                lambda error, precision: error * self._compute_error_reduction(precision), errors**2
            )
        # Only a single cell, or a rectangle without targets, gives an unambiguous reading.
        is_unambiguous = (regions.areas == 1) | (regions.sum_regions(occupied) < 0.5)
        return np.asarray(
            is_unambiguous
            * regions.sum_regions(errors)
            * self._compute_error_reduction(1 / regions.areas)
        )

    def _compute_error_reduction(self, precisions: Array) -> Array:
        """Return the approximate fraction of a cell's error that a reading removes."""
        return np.asarray(-np.expm1(-(self.settings.amplitude**2) / 8 * precisions))
