"""The planners that need Beta counts, on an env that does not keep them.

They compute the counts themselves, with the pieces of the flying envs' step.
"""

from typing import Any, override

import numpy as np

from baselines.flight import spats
from baselines.flight.base import DelegatingPlanner, require_state_shape
from baselines.flight.scoring import RULES, travel_cost
from baselines.methods.observations import TeamState
from baselines.planner import Memory, Parameter, Problem
from search_envs.compiled.compiling import kernel
from search_envs.utils.arrays import Array, Observation, get_batch_size
from search_envs.world.belief import apply_step_readings, predict_beliefs
from search_envs.world.grid import Grid, make_grid
from search_envs.world.motion import Motion, make_motion
from search_envs.world.priors import compute_prior_counts
from search_envs.world.sensors import Sensors, make_sensors, write_footprint


class CountingPlanner(DelegatingPlanner):
    """Keeps Beta counts in its state, and adds them to the delegate's observation.

    Attributes:
        initial_planes: Float32 (1 or 2, 2, plane size): the counts at launch, then their anchor if
            the evidence decays toward a prior map. `state["planes"]` holds them per observation.
    """

    @classmethod
    @override
    def derive_parameters(cls, tunable: dict[str, Parameter]) -> dict[str, Parameter]:
        cost = tunable["travel_cost"]  # halved: a step is a smaller part of a longer episode
        return tunable | travel_cost(cost.default / 2, *(value / 2 for value in cost.candidates))

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.delegate = self.delegate_class(problem, seed, **self.parameters)
        self.grid = make_grid(self.settings)
        self.motion, self.sensors = (
            make_motion(self.settings, self.grid),
            make_sensors(self.settings),
        )
        counts = self.grid.to_planes(compute_prior_counts(self.settings), padding=1)
        self.initial_planes = np.tile(counts, (1 + self.motion.is_anchored, 1, 1))

    @override
    def bytes_per_row(self) -> int:
        return self.delegate.bytes_per_row() + 2 * self.initial_planes[:1].nbytes

    @override
    def remember(self, observation: Observation) -> Memory:
        return {"planes": np.tile(self.initial_planes, (get_batch_size(observation), 1, 1, 1))}

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        require_state_shape(memory, "planes", self.initial_planes.shape)
        readings = observation["readings"].reshape(len(team.poses), 1, -1)
        _update_batch(
            self.grid,
            self.motion,
            self.sensors,
            np.flatnonzero(team.steps_left < self.settings.horizon),  # no readings at launch
            memory["planes"],
            team,
            readings,
            np.ones((2, self.grid.stride), np.float32),
            np.empty(readings.shape[1:], np.uint32),
        )
        counts = self.grid.to_maps(memory["planes"][:, 0])
        return self.delegate.plan_actions(observation | {"counts": counts}, team, memory)


PLANNERS = CountingPlanner.derive_planners(RULES | {"spats": spats.Spats})


@kernel
def _update_batch(
    grid: Grid,
    motion: Motion,
    sensors: Sensors,
    indices: Array,
    planes: Array,
    team: TeamState,
    readings: Array,
    row_buffer: Array,
    footprints: Array,
) -> None:
    """Apply the prediction and the readings to the `planes` at `indices`."""
    for index in indices:
        counts, poses, ages = planes[index, :1], team.poses[index], team.ages[index]
        predict_beliefs(grid, motion, motion.inflow, counts, planes[index, -1], row_buffer)
        write_footprint(grid, sensors.offsets[0], poses[0], footprints[0])
        apply_step_readings(
            grid, sensors.weights, footprints, readings[index], poses, ages, counts[0]
        )
