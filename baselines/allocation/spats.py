"""SPATS for allocation: Thompson sampling under a sparse prior that is learnt from the counts."""

from typing import override

from baselines.allocation.allocator import Allocator
from baselines.methods.sparse import sample_independent_cells
from baselines.planner import Memory, Parameter
from search_envs.config.checks import number
from search_envs.utils.arrays import Array, Observation


class Spats(Allocator):
    """Scores cells by a posterior sample under a sparse prior, which EM fits to the counts.

    A cell's counts (a, b) are treated as a − 1 readings of 1 and b − 1 readings of 0. The reward is
    for finds and not for the estimate, so vehicles go where the sample is highest.
    """

    tunable = Allocator.tunable | {
        "noise": Parameter(
            0.2, number(1e-6, 1e6), "a reading's standard deviation", (0.02, 0.05, 0.1, 0.2, 0.5)
        )
    }

    @override
    def score(self, observation: Observation, memory: Memory) -> Array:

        evidence = (observation["counts"] - 1) / self.parameters["noise"] ** 2
        _, _, sample = sample_independent_cells(evidence.sum(axis=1), evidence[:, 0], memory["key"])
        return self.predict_occupancy(sample)
