"""The flying planners on the relay env: they control the rescuers."""

import dataclasses
from typing import Any, ClassVar, override

import numpy as np

from baselines.flight import lawnmower, oracle, scoring, spats
from baselines.flight.base import DelegatingPlanner
from baselines.methods.observations import TeamState
from baselines.planner import Memory, Parameter, Problem, Requirement
from baselines.relay.coordination import (
    COORDINATION_PARAMETERS,
    Coordinator,
    select_rescuers,
    select_scouts,
)
from search_envs.relay.settings import RelaySettings
from search_envs.utils.arrays import Array, Observation, assign_batch, index_batch
from search_envs.world.actions import Action

_UNEXPLORED_INTENSITY = np.float32(0.02)
"""A scout expects this × exp(−2 (a + b − 2)) undetected targets in a cell."""
_DETECTION_THRESHOLD = 0.3
"""A rescuer does not return to its scout while a − b exceeds this in some cell."""


def _restrict_to_rescuers(parameter: Parameter) -> Parameter:
    """Return `parameter` with its requirement evaluated on a team of the rescuers alone."""
    if (need := parameter.need) is None:
        return parameter
    restricted = Requirement(
        f"{need.description}, among the rescuers",
        lambda settings: need.is_met(settings.copy_without_scouts()),
    )
    return dataclasses.replace(parameter, need=restricted)


class RescuerPlanner(DelegatingPlanner):
    """The delegate controls the rescuers as a team of their own. Scouts hover; none transmits."""

    settings: RelaySettings

    @classmethod
    @override
    def derive_parameters(cls, tunable: dict[str, Parameter]) -> dict[str, Parameter]:
        return {name: _restrict_to_rescuers(value) for name, value in tunable.items()} | cls.tunable

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        subproblem = dataclasses.replace(problem, settings=self.settings.copy_without_scouts())
        values = {name: self.parameters[name] for name in self.delegate_class.tunable}
        self.delegate = self.delegate_class(subproblem, seed, **values)

    @override
    def bytes_per_row(self) -> int:
        return self.delegate.bytes_per_row() + 16 * self.cell_count

    @override
    def remember(self, observation: Observation) -> Memory:
        """A scout gets the first rescuer's state, and never uses it."""
        first = self.settings.n_scouts
        rescuers = {name: observation[name][:, first:] for name in ("team_poses", "team_ages")}
        index = np.maximum(observation["index"] - first, 0)
        return self.delegate.remember(observation | rescuers | {"index": index})

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        actions = self._plan_agent_actions(observation, team, memory)
        return actions[:, np.newaxis].repeat(self.settings.n_agents, axis=1)

    def _plan_agent_actions(
        self, observation: Observation, team: TeamState, memory: Memory
    ) -> Array:
        """Return each observation's own action, int64 (batch,)."""
        moves = np.full(len(team.agent_index), Action.HOVER)
        indices, rescuers = select_rescuers(team, self.settings)
        if len(indices):
            selected = {name: observation[name][indices] for name in ("counts", "time_left")}
            if self.sees_truth:
                scout_poses = np.s_[self.cell_count : self.cell_count + 3 * self.settings.n_scouts]
                selected["state"] = np.delete(observation["state"][indices], scout_poses, axis=1)
            state = index_batch(memory, indices)
            actions = self.delegate.plan_actions(selected, rescuers, state)
            moves[indices] = rescuers.select_actions(actions)
            assign_batch(memory, indices, state)
        return moves


class CoordinatedPlanner(RescuerPlanner):
    """In addition, each scout senses the least explored cells near its rescuer, and transmits."""

    tunable: ClassVar = COORDINATION_PARAMETERS

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.coordinator = Coordinator(self.settings, self.graph, self.parameters)

    @override
    def _plan_agent_actions(
        self, observation: Observation, team: TeamState, memory: Memory
    ) -> Array:
        counts, (indices, _) = observation["counts"], select_scouts(team, self.settings)
        a, b = counts[indices].reshape(len(indices), 2, self.cell_count).swapaxes(0, 1)
        is_open = self.settings.open_cells.ravel()
        undetected = _UNEXPLORED_INTENSITY * np.exp(-2 * (a + b - 2)) * is_open
        has_detection = (counts[:, 0] - counts[:, 1]).max(axis=(1, 2)) > _DETECTION_THRESHOLD
        moves = super()._plan_agent_actions(observation, team, memory)
        return self.coordinator.compose_actions(team, moves, has_detection, undetected)


UNCOORDINATED = RescuerPlanner.derive_planners(
    {"lawnmower": lawnmower.Lawnmower, "oracle": oracle.Oracle}
)
COORDINATED = CoordinatedPlanner.derive_planners(scoring.RULES | {"spats": spats.Spats})
