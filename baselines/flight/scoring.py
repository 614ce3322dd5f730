"""`ScorePlanner`: score cells from the Beta counts, and fly to the best score less travel cost.

The rules of Bertuccelli and How (see `baselines.scores`) are its built-in subclasses.

At every step the goal is the cell with the highest score − `travel_cost` × the length of the
shortest path, among those that the vehicle can reach in the remaining time. Of several shortest
paths, it takes the one whose next cell scores highest.
"""

import functools
from abc import abstractmethod
from typing import ClassVar, override

import numpy as np

from baselines.flight.base import PATIENCE, TEAMMATES, FlightPlanner
from baselines.flight.matching import Matching
from baselines.flight.transit import Transit
from baselines.methods.observations import ALL_VEHICLES, TeamState
from baselines.methods.propagation import Propagation
from baselines.planner import Memory, Parameter
from baselines.scores import SCORES, Score
from search_envs.config.checks import number, whole
from search_envs.grid_files.arrays import MAX_SIDE
from search_envs.utils.arrays import Array, Observation

SHARING = {
    "spacing": Parameter(
        6,
        whole(0, MAX_SIDE),
        "radius in steps around a teammate's goal within which scores are penalized",
        (3, 6, 9, 13),
        TEAMMATES,
    ),
    "detour": Parameter(
        4.0,
        number(0, 1e4),
        "penalty at distance d from a teammate's goal, in steps of travel: "
        "detour × (spacing + 1 − d) / spacing",
        (2.0, 4.0, 8.0, 14.0),
        TEAMMATES,
    ),
}
"""The parameters that keep the goals of a team's vehicles apart."""


def travel_cost(default: float, *candidates: float) -> dict[str, Parameter]:
    """Declare the parameter `travel_cost`.

    Args:
        default: Its default, on the scale of the planner's scores.
        candidates: The values that tuning tries.

    Returns:
        A dict to merge into a planner's `tunable`.
    """
    description = "cost per step: a goal's value = score − travel_cost × distance"
    return {"travel_cost": Parameter(default, number(0, 1e6), description, candidates)}


class ScorePlanner(FlightPlanner):
    """A planner that does the routing and the teamwork. Subclasses write `score`.

    Their `tunable` holds `travel_cost` and `SHARING`. With `PATIENCE` too, an agent of a team
    avoids the goals that it expects its teammates to take.

    Attributes:
        headings: 4 if a cell's score depends on the arrival heading, else 1.
    """

    headings: ClassVar[int] = 1

    @abstractmethod
    def score(self, counts: Array, keys: Array, agent_indices: Array, /) -> Array:
        """Score the cells of the whole grid or of a rectangle in it. Higher is better.

        Args:
            counts: Float32 (batch, 2, rows, columns): the Beta parameters a and b.
            keys: Uint64 (batch,): a random key per observation.
            agent_indices: Int64 (batch,): the vehicle that each controls, or −1 for all.

        Returns:
            Float64 (batch, `headings`, rows, columns).
        """

    def prepare_counts(self, observation: Observation) -> Array:
        """Return the counts of `observation` to score, float32 (batch, 2, rows, columns)."""
        return np.asarray(observation["counts"])

    @override
    def bytes_per_row(self) -> int:
        return 64 * self.headings * self.cell_count

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        scores = self._score_reachable_cells(self.prepare_counts(observation), team, memory["key"])
        cost, spacing = self.parameters["travel_cost"], self.parameters["spacing"]
        max_age = self.parameters.get("patience", -1)
        matching = Matching(cost, max_age, spacing, self.parameters["detour"] * cost)
        goals, actions = matching.assign_goals(self.graph, team, scores)
        self._transit.replace_actions(self.graph, team, observation["counts"], goals, actions)
        return actions

    @functools.cached_property
    def _transit(self) -> Transit:
        return Transit.from_settings(self.settings)

    def _score_reachable_cells(self, counts: Array, team: TeamState, keys: Array) -> Array:
        """Return (batch, headings, cells). Cells more than `horizon` steps away may be −inf."""
        shape, horizon = self.settings.shape, self.settings.horizon
        if max(shape) <= 2 * horizon + 1:
            scores = self.score(counts, keys, team.agent_index)
        else:
            scores = np.full((len(counts), self.headings, *shape), -np.inf)
            for batch_index, agent_index in enumerate(team.agent_index):
                vehicles = slice(None) if agent_index == ALL_VEHICLES else [agent_index]
                positions = team.poses[batch_index, vehicles, :2]
                top, left = np.maximum(positions.min(axis=0) - horizon, 0)
                bottom, right = positions.max(axis=0) + horizon + 1
                entry = np.s_[batch_index : batch_index + 1]
                region = np.s_[entry, :, top:bottom, left:right]
                scores[region] = self.score(counts[region], keys[entry], team.agent_index[entry])
        return np.ascontiguousarray(scores).reshape(len(counts), self.headings, self.cell_count)


_MEAN_COST = travel_cost(0.04, 0.02, 0.03, 0.04, 0.05, 0.065)
_LOWER_BOUND_COST = travel_cost(0.03, 0.015, 0.022, 0.03, 0.04, 0.05)
_LOG_ODDS_COST = travel_cost(0.25, 0.12, 0.17, 0.25, 0.35, 0.5)


class RuleMixin:
    """Binds a planner class to an entry of `SCORES`.

    A subclass passes the class keywords `rule`, the entry's name, and `cost`, a `travel_cost`
    parameter on the scale of that rule's scores. Their parameters precede those that it inherits.
    """

    rule: ClassVar[Score]
    tunable: ClassVar[dict[str, Parameter]]

    @override
    def __init_subclass__(cls, rule: str = "", cost: dict[str, Parameter] | None = None) -> None:
        if cost is not None:
            cls.rule = SCORES[rule]
            cls.tunable = cost | cls.rule.tunable | cls.tunable


class Rule(RuleMixin, ScorePlanner):
    """A flying planner that scores cells with `rule`."""

    tunable: ClassVar = SHARING | PATIENCE

    @override
    def prepare_counts(self, observation: Observation) -> Array:
        counts = super().prepare_counts(observation)
        return self._propagation(counts) if self.rule.propagated else counts

    @override
    def score(self, counts: Array, keys: Array, agent_indices: Array) -> Array:
        return self.rule(counts[:, :1], counts[:, 1:], self.parameters)

    @functools.cached_property
    def _propagation(self) -> Propagation:
        return Propagation(self.settings)


class Nominal(Rule, rule="nominal", cost=_MEAN_COST):
    """Fly to the highest posterior mean."""


class WorstCase(Rule, rule="worst-case", cost=_LOWER_BOUND_COST):
    """Fly to the highest lower end of a credible interval."""


class Robust(Rule, rule="robust", cost=_LOWER_BOUND_COST):
    """Fly to the highest mean − `alpha` × standard deviation."""


class Mbf(Rule, rule="mbf", cost=_LOG_ODDS_COST):
    """Fly to the highest modified Bayes factor."""


class ForecastMbf(Rule, rule="forecast-mbf", cost=_LOG_ODDS_COST):
    """Fly to the highest modified Bayes factor after pseudomeasurements."""


class ForecastRobust(Rule, rule="forecast-robust", cost=_LOWER_BOUND_COST):
    """Apply `robust` to the belief after one prediction step and pseudomeasurements."""


RULES: dict[str, type[FlightPlanner]] = {
    "nominal": Nominal,
    "worst-case": WorstCase,
    "robust": Robust,
    "mbf": Mbf,
    "forecast-mbf": ForecastMbf,
    "forecast-robust": ForecastRobust,
}
