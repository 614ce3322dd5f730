"""The base classes and the shared parameters of the planners that fly cell by cell."""

import math
import sys
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, override

import numpy as np

from baselines.methods.grid_graph import GridGraph
from baselines.methods.observations import TeamState, decode_team
from baselines.planner import Memory, Parameter, Planner, Problem, Requirement
from search_envs.config.area import AreaSettings
from search_envs.config.checks import whole
from search_envs.flight.settings import MAX_HORIZON, FlightSettings, TeamSettings
from search_envs.utils.arrays import Array, Observation

UNIFORM_PRIOR_STRENGTH = 0.25
"""A prior map may be wrong, so planners mix in a uniform map with this `prior_strength`."""

TEAMMATES = Requirement("teammates", lambda settings: settings.n_agents > 1)
RADIO = Requirement(
    "teammates on a radio",
    lambda settings: settings.n_agents > 1 and isinstance(settings, TeamSettings),
)
CONTROLLER = Requirement(
    "a controller of several vehicles",
    lambda settings: settings.n_agents > 1 and not isinstance(settings, TeamSettings),
)

PATIENCE = {
    "patience": Parameter(
        4,
        whole(0, MAX_HORIZON),
        "message timeout in steps: a teammate's last pose is used while its age ≤ patience",
        (0, 1, 4, 12),
        RADIO,
    )
}


def require_state_shape(memory: Memory, name: str, shape: tuple[int, ...]) -> None:
    """Validate an array of a caller's `state` before a kernel indexes it.

    Args:
        memory: The state.
        name: The array's key.
        shape: Its expected shape, without the batch axis.

    Raises:
        ValueError: If the array is missing or has another shape.
    """
    if name not in memory or memory[name].shape[1:] != shape:
        actual = f"has shape {memory[name].shape[1:]}" if name in memory else "is missing"
        raise ValueError(
            f"state[{name!r}] {actual}; expected shape {shape} per observation. "
            "The state comes from another planner or from other settings"
        )


def compute_prior_ratios(settings: AreaSettings) -> Array:
    """Normalize the prior map to a mean of 1 over the open cells.

    Args:
        settings: The area. Without a `prior_map`, the map is uniform.

    Returns:
        Float64 (rows, columns); 0 in blocked cells.
    """
    is_open = settings.open_cells
    weights = is_open * (
        1.0 if settings.prior_map is None else settings.prior_map / settings.prior_map.max()
    )
    return np.asarray(weights / weights[is_open].mean())


class FlightPlanner(Planner[FlightSettings]):
    """A planner for a single UAV, a team's agent or a controller. Subclasses write `plan_actions`.

    Attributes:
        settings: The env's public settings.
        graph: The flyable cells.
        cell_count: Rows × columns.
    """

    def __init__(self, problem: Problem[FlightSettings], seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.settings = problem.settings
        self.graph = GridGraph.from_mask(self.settings.flyable_cells)
        self.cell_count = math.prod(self.settings.shape)

    @abstractmethod
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        """Choose an action for each vehicle that an observation controls.

        Args:
            observation: A batch of `"full"` observations.
            team: The vehicles' state, decoded from `observation`.
            memory: The batch's state. It may be updated in place.

        Returns:
            Int64 (batch, vehicles). The entries of other vehicles are ignored.
        """

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        team = decode_team(observation, self.settings)
        actions = self.plan_actions(observation, team, memory)
        return actions if self.problem.action_space.shape else team.select_actions(actions)


class DelegatingPlanner(FlightPlanner):
    """A planner that translates observations for an instance of `delegate_class`."""

    delegate_class: ClassVar[type[FlightPlanner]]

    @classmethod
    @abstractmethod
    def derive_parameters(cls, tunable: dict[str, Parameter]) -> dict[str, Parameter]:
        """Return the adapted planner's `tunable`, given the delegate's `tunable`."""

    @classmethod
    def derive_planners(
        cls, delegates: Mapping[str, type[FlightPlanner]]
    ) -> dict[str, type[FlightPlanner]]:
        """Create a subclass for each delegate, with its class name and docstring.

        Each is added to the module of `cls`, where `pickle` looks a class up.

        Args:
            delegates: Flying planners by name.

        Returns:
            The subclasses by the same names.
        """
        planners: dict[str, type[FlightPlanner]] = {}
        for name, delegate in delegates.items():
            attributes = {
                "__module__": cls.__module__,
                "__doc__": delegate.__doc__,
                "delegate_class": delegate,
                "sees_truth": delegate.sees_truth,
                "tunable": cls.derive_parameters(delegate.tunable),
            }
            planners[name] = type(delegate.__name__, (cls,), attributes)
            setattr(sys.modules[cls.__module__], delegate.__name__, planners[name])
        return planners
