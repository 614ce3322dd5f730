"""`oracle`: a practical upper reference that reads the true state.

It assigns vehicles to targets with `spacing` and `detour`, as a controller does, and waits beside a
target that is in a no-fly cell. It neither knows the targets' future moves nor plans a tour, so its
result is not a proven bound.
"""

from typing import Any, ClassVar, override

import numpy as np
from scipy import ndimage

from baselines.flight.base import FlightPlanner
from baselines.flight.matching import Matching
from baselines.flight.scoring import SHARING
from baselines.methods.observations import ALL_VEHICLES, TeamState
from baselines.planner import Memory, Problem
from search_envs.utils.arrays import Array, Observation

_UNREACHABLE_TARGET_SCORE = 0.5
"""The score of the flyable cell nearest to a target in a no-fly cell. A target's cell scores 1."""


class Oracle(FlightPlanner):
    """Chase the nearest targets, one vehicle each. It does not know where they will move."""

    sees_truth = True
    tunable: ClassVar = SHARING

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        closed = ~self.settings.flyable_cells
        nearest = ndimage.distance_transform_edt(
            closed, return_distances=False, return_indices=True
        )
        self.nearest_flyable = np.ravel_multi_index(nearest, closed.shape).ravel()

    @override
    def bytes_per_row(self) -> int:
        return 24 * self.cell_count

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        # The agents of a world see the same state, so one assignment serves them all.
        state, cell_count = observation["state"], self.cell_count
        is_new = np.append(True, (state[1:] != state[:-1]).any(axis=1))
        state = state[is_new]
        normalized_poses = state[:, cell_count:-1].reshape(len(state), -1, 3)
        poses = np.rint(normalized_poses * (*self.settings.shape, 4)).astype(np.int64)
        ages = np.zeros(poses.shape[:2], np.int64)
        team = TeamState(poses, ages, np.full(len(state), ALL_VEHICLES), team.steps_left[is_new])

        scores = np.zeros((len(state), 1, cell_count))
        indices, cells = np.divmod(np.flatnonzero(state[:, :cell_count] > 0), cell_count)
        scores[indices, 0, self.nearest_flyable[cells]] = _UNREACHABLE_TARGET_SCORE
        scores[indices, 0, cells] = 1
        cost = _UNREACHABLE_TARGET_SCORE / cell_count  # no path costs more than a target scores
        matching = Matching(cost, 0, self.parameters["spacing"], self.parameters["detour"] * cost)
        return np.asarray(matching.assign_goals(self.graph, team, scores)[1][is_new.cumsum() - 1])
