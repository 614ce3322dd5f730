"""The `sweep` planner: cover the grid evenly, ignoring the readings."""

import functools
from typing import override

import numpy as np

from baselines.planner import Memory
from baselines.recovery.base import RegionPlanner
from search_envs.recovery.regions import DEPTH, DEPTH_PRECISIONS, Rectangles, Views
from search_envs.utils.arrays import Array, Observation


class Sweep(RegionPlanner):
    """Follows a fixed sequence of regions, which the agents index by their serial numbers.

    The sequence is the single cells in row-major order or, for a camera, a greedy cover.
    """

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        return int(self._tour[observation["serial"][0] % len(self._tour)])

    @functools.cached_property
    def _tour(self) -> Array:
        if isinstance(self.regions, Rectangles):
            return self.regions.get_single_cell_regions(np.arange(self.settings.cells))
        return self._plan_coverage(Views(self.settings.shape))

    def _plan_coverage(self, views: Views) -> Array:
        """Choose poses greedily, maximising Σ exp(−rate × w) (1 − exp(−rate × tap precision)).

        The sum is over a wedge's cells, and w is the precision that a cell has accumulated.
        """
        agent_count, amplitude = self.settings.n_agents, self.settings.amplitude
        # A cell is misclassified with a probability of about exp(-rate × precision).
        rate = min(amplitude**2 / 8, DEPTH**2)
        precision, cells, tour = np.zeros(self.settings.cells), [0] * agent_count, []
        for serial in range(2 * self.settings.budget):
            error_weights = np.exp(-rate * (precision - precision.min()))
            gains = views.sum_regions(error_weights * -np.expm1(-rate * DEPTH_PRECISIONS))
            tour.append(self.select_best_region(gains, cells[serial % agent_count]))
            cells[serial % agent_count] = tour[-1] // 4
            precision += views.sum_precisions(np.array(tour[-1:]))
        return np.array(tour)
