"""The base class of the allocation planners, and the `oracle` and `random` references.

A planner scores the cells once per round, and gives the vehicles the best distinct cells. With a
travel cost, `scipy.optimize.linear_sum_assignment` maximises the total score − `travel_weight` ×
that cost. With `propagate`, a rule scores the counts as predicted after the targets' next move.
"""

import functools
import math
from abc import abstractmethod
from typing import ClassVar, override

import numpy as np

from baselines.allocation.matching import match_vehicles, rank_cells
from baselines.planner import Memory, Parameter, Planner, Requirement
from search_envs.allocation.observations import get_action_masks
from search_envs.allocation.settings import AllocationSettings
from search_envs.config.checks import number
from search_envs.utils.arrays import Array, Observation, get_batch_size, index_batch
from search_envs.world.motion import compute_transitions, shift_map
from search_envs.world.random import uniforms

IDLE = -1
"""In a plan, a vehicle that visits no new cell."""
_HAS_TRAVEL_COST = Requirement("a travel_cost", lambda settings: settings.travel_cost > 0)


def declare_travel_weight(default: float) -> dict[str, Parameter]:
    """Return the `tunable` entry of the parameter "travel_weight", with this `default`."""
    description = "the score that is subtracted per unit of the env's travel cost"
    candidates = (0.5, 1, 2, 4, 8, 16)
    return {
        "travel_weight": Parameter(
            default, number(0, 1e6), description, candidates, _HAS_TRAVEL_COST
        )
    }


class Allocator(Planner[AllocationSettings]):
    """Plans a whole round, then returns its cells one step at a time.

    Subclasses implement `score`. The plan gives the vehicles distinct cells that maximise the total
    score less "travel_weight" × the travel cost.
    """

    tunable: ClassVar[dict[str, Parameter]] = declare_travel_weight(1.0)

    @property
    def min_value(self) -> float:
        """A vehicle is `IDLE` rather than take a cell whose value is below this."""
        return -math.inf

    @abstractmethod
    def score(self, observation: Observation, memory: Memory) -> Array:
        """Score every cell.

        Args:
            observation: A batch of full observations.
            memory: The planner's state for that batch.

        Returns:
            (batch, rows, columns); higher is better.
        """

    @override
    def bytes_per_row(self) -> int:
        return 128 * math.prod(self.problem.settings.shape)

    @override
    def remember(self, observation: Observation) -> Memory:
        batch_size = get_batch_size(observation)
        plan = np.zeros((batch_size, self.problem.settings.n_agents), np.int64)
        return {"plan": plan, "turn": np.zeros(batch_size, np.int64)}

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        turn = observation["turn"][:, 0]
        indices = np.arange(len(turn))
        planned: Array = memory["plan"][indices, turn]
        is_masked = (planned != IDLE) & (observation["action_mask"][indices, planned] == 0)
        # Replan also if the caller started mid-round, or took an action other than the planned one.
        stale_indices = np.flatnonzero((turn == 0) | (turn != memory["turn"]) | is_masked)
        if len(stale_indices):
            memory["plan"][stale_indices] = self._plan_round(
                index_batch(observation, stale_indices), index_batch(memory, stale_indices)
            )
            planned = memory["plan"][indices, turn]
        memory["turn"][:] = turn + 1
        if (planned == IDLE).any():
            # An idle vehicle stays if travel has a cost, and otherwise joins the previous vehicle.
            reference_vehicle = np.where(observation["fare"][:, 0] > 0, turn, turn - 1)
            row, column, _ = observation["pose"][indices, reference_vehicle].T
            planned = np.where(
                planned == IDLE, row * self.problem.settings.shape[1] + column, planned
            )
        return planned

    def compute_values(self, scores: Array, observation: Observation) -> Array:
        """Subtract the weighted travel costs from one world's scores.

        Args:
            scores: (cells,).
            observation: That world's full observation, without a batch axis.

        Returns:
            (unassigned vehicles, cells), or (1, cells) if travel is free.
        """
        cost_per_cell = float(observation["fare"][0]) * self.parameters["travel_weight"]
        if cost_per_cell == 0:
            return scores[np.newaxis]
        poses = observation["pose"][observation["turn"][0] :]
        rows, columns = self._cell_coordinates
        return np.asarray(
            scores - cost_per_cell * (abs(rows - poses[:, :1]) + abs(columns - poses[:, 1:2]))
        )

    def refine_plan(self, plan: Array, scores: Array, observation: Observation) -> None:
        """Modify a new plan in place. By default, leave it unchanged.

        Args:
            plan: int64 (batch, vehicles), cell indices or `IDLE`.
            scores: (batch, cells); -inf for masked cells.
            observation: The batch of full observations.
        """

    def predict_occupancy(self, expected: Array) -> Array:
        """Advance `expected` targets (batch, rows, columns) by one step of the believed motion."""
        flows = np.moveaxis(expected, 0, -1)
        arrived = sum(
            shift_map(flows * self._transitions[..., [direction]], direction)
            for direction in range(5)
        )
        return np.moveaxis(np.asarray(arrived), -1, 0)

    def _plan_round(self, observation: Observation, memory: Memory) -> Array:
        turn, free = observation["turn"], observation["action_mask"] > 0
        scores = np.where(free, self.score(observation, memory).reshape(free.shape), -np.inf)
        vehicles = np.arange(self.problem.settings.n_agents)
        ranks = np.maximum(vehicles - turn, 0)
        plan = np.take_along_axis(rank_cells(scores, len(vehicles)), ranks, axis=1)
        plan[(np.take_along_axis(scores, plan, axis=1) < self.min_value) & (vehicles > 0)] = IDLE
        for world_index in np.flatnonzero(observation["fare"] * self.parameters["travel_weight"]):
            values = self.compute_values(scores[world_index], index_batch(observation, world_index))
            cells = match_vehicles(
                np.where(free[world_index], np.maximum(values, self.min_value), -np.inf)
            )
            matched_values = values[np.arange(len(cells)), cells]
            plan[world_index, turn[world_index, 0] :] = np.where(
                matched_values < self.min_value, IDLE, cells
            )
        self.refine_plan(plan, scores, observation)
        return plan

    @functools.cached_property
    def _transitions(self) -> Array:
        return compute_transitions(self.problem.settings)

    @functools.cached_property
    def _cell_coordinates(self) -> Array:
        return np.indices(self.problem.settings.shape).reshape(2, -1)


class Oracle(Allocator):
    """Reads the targets' current cells, but not their next move: an upper reference."""

    sees_truth = True

    @override
    def score(self, observation: Observation, memory: Memory) -> Array:
        shape = self.problem.settings.shape
        return self.predict_occupancy(
            observation["state"][:, : math.prod(shape)].reshape(-1, *shape)
        )


class RandomAllocator(Planner):
    """Chooses uniformly among the unmasked cells."""

    observation = None

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        views = observation["view"] if isinstance(observation, dict) else observation
        cumulative_counts = get_action_masks(views).cumsum(axis=1, dtype=np.int32)
        thresholds = uniforms(memory["key"], 0) * cumulative_counts[:, -1]
        return np.asarray((cumulative_counts > thresholds[:, np.newaxis]).argmax(axis=1))
