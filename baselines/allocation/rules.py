"""The allocation rules of Bertuccelli and How, "Bayesian Forecasting in Multi-vehicle Search
Operations". `baselines.scores` has their formulas.

`budget` maximises the total mean subject to a total `uncertainty` (variance or entropy) of at most
Γ, with `scipy.optimize.milp`. Γ per vehicle is the uncertainty of Beta(k, k) for k = `evidence`. An
infeasible budget is raised to the smallest feasible one.

With `skip_negative=True`, the two MBF rules leave cells of negative log MBF unvisited, as the paper
does. A spare vehicle then follows the previous one, or stays if travel has a cost. In a round
without travel cost, the first vehicle always flies.
"""

import functools
import math
from typing import ClassVar, override

import numpy as np

from baselines.allocation.allocator import Allocator, declare_travel_weight
from baselines.allocation.matching import match_within_budget
from baselines.methods.propagation import Propagation
from baselines.planner import Memory, Parameter
from baselines.scores import SCORES, Score
from search_envs import beta
from search_envs.config.checks import make_choice_validator, number, validate_bool
from search_envs.utils.arrays import Array, Observation, index_batch

_UNCERTAINTIES = {"variance": beta.variance, "entropy": beta.entropy}

_MBF_PARAMETERS = declare_travel_weight(8.0) | {
    "skip_negative": Parameter(
        False, validate_bool, "leave cells of negative log MBF unvisited, as the paper does"
    )
}
_BUDGET_PARAMETERS = {
    "uncertainty": Parameter(
        "variance",
        make_choice_validator(*_UNCERTAINTIES),
        'the measure that the budget limits: "variance" or "entropy"',
        tuple(_UNCERTAINTIES),
    ),
    "evidence": Parameter(
        2.0,
        number(1, 1e9),
        "k, where the budget Γ per vehicle is the uncertainty of Beta(k, k)",
        (1.5, 2.0, 2.5, 3.0),
    ),
}


class Rule(Allocator):
    """An allocator that scores cells with an entry of `SCORES`.

    A subclass passes the class keywords `rule`, the entry's name, and optionally `extra`, its
    additional `tunable` parameters.
    """

    rule: ClassVar[Score]

    @override
    def __init_subclass__(cls, rule: str, extra: dict[str, Parameter] | None = None) -> None:
        cls.rule = SCORES[rule]
        propagate = Parameter(
            cls.rule.propagated,
            validate_bool,
            "score the counts as they will be after the targets' next move",
            () if cls.rule.propagated else (False, True),
        )
        cls.tunable = (
            cls.rule.tunable | {"propagate": propagate} | Allocator.tunable | (extra or {})
        )

    @property
    @override
    def min_value(self) -> float:
        return 0.0 if self.parameters.get("skip_negative") else -math.inf

    @override
    def score(self, observation: Observation, memory: Memory) -> Array:
        return self.rule(*self.get_counts(observation), self.parameters)

    def get_counts(self, observation: Observation) -> tuple[Array, Array]:
        """Return a and b of `observation`, each (batch, rows, columns), propagated if enabled."""
        counts = observation["counts"]
        if self.parameters["propagate"]:
            counts = self._propagation(counts)
        return counts[:, 0], counts[:, 1]

    @functools.cached_property
    def _propagation(self) -> Propagation:
        return Propagation(self.problem.settings)


class Nominal(Rule, rule="nominal"):
    """Maximises the posterior mean."""


class WorstCase(Rule, rule="worst-case"):
    """Maximises the lower end of a credible interval."""


class Robust(Rule, rule="robust"):
    """Maximises mean − `alpha` × standard deviation."""


class Mbf(Rule, rule="mbf", extra=_MBF_PARAMETERS):
    """Maximises the log modified Bayes factor."""


class ForecastMbf(Rule, rule="forecast-mbf", extra=_MBF_PARAMETERS):
    """Maximises the log modified Bayes factor after pseudomeasurements."""


class ForecastRobust(Rule, rule="forecast-robust"):
    """Applies `robust` to the belief after one prediction step and pseudomeasurements."""


class Budget(Rule, rule="nominal", extra=_BUDGET_PARAMETERS):
    """Maximises the total mean, subject to a limit on the total uncertainty (Eq. 10)."""

    @override
    def refine_plan(self, plan: Array, scores: Array, observation: Observation) -> None:
        measure = _UNCERTAINTIES[self.parameters["uncertainty"]]
        limit = float(measure(self.parameters["evidence"], self.parameters["evidence"]))
        uncertainty = measure(*self.get_counts(observation)).reshape(scores.shape)
        is_unassigned = np.arange(plan.shape[1]) >= observation["turn"]
        excess = np.take_along_axis(uncertainty, plan, axis=1) - limit
        for index in np.flatnonzero(excess.sum(axis=1, where=is_unassigned) > 0):
            values = self.compute_values(scores[index], index_batch(observation, index))
            count = is_unassigned[index].sum()
            plan[index, is_unassigned[index]] = match_within_budget(
                values, uncertainty[index], count, count * limit
            )
