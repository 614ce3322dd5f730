"""The cell scores of Bertuccelli and How's rules, for allocating and flying planners alike.

A planner merges `SCORES[name].tunable` into its own, and calls
`SCORES[name](a, b, self.parameters)` on arrays of Beta counts. Higher is better.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from baselines.methods.quantile_table import interpolate_quantile
from baselines.planner import Parameter
from search_envs import beta
from search_envs.config.checks import number
from search_envs.utils.arrays import Array


@dataclass(frozen=True)
class Score:
    """A scoring rule.

    Attributes:
        formula: Takes the counts a and b, then each of `tunable` by keyword.
        tunable: The rule's parameters.
        propagated: Whether the planner must first predict the counts one step ahead.
    """

    formula: Callable[..., Array]
    tunable: dict[str, Parameter] = field(default_factory=dict)
    propagated: bool = False

    def __call__(self, a: Array, b: Array, parameters: Mapping[str, Any]) -> Array:
        """Score cells.

        Args:
            a: The first Beta parameter of each cell.
            b: The second, of the same shape.
            parameters: A value for each of `tunable`. Other keys are ignored.

        Returns:
            Float64 scores of that shape.
        """
        return self.formula(a, b, **{name: parameters[name] for name in self.tunable})


def _score_worst_case(a: Array, b: Array, credibility: float) -> Array:
    """Return the lower end of the central credible interval (Eq. 7)."""
    return interpolate_quantile(a, b, (1 - credibility) / 2)


def _score_robust(a: Array, b: Array, alpha: float) -> Array:
    """Return mean − `alpha` × standard deviation (Eq. 8)."""
    return beta.mean(a, b) - alpha * beta.deviation(a, b)


def _score_forecast_robust(a: Array, b: Array, alpha: float, steps: int, rule: str) -> Array:
    """Return the robust score after `steps` pseudomeasurements (Eq. 32, which takes one)."""
    return beta.forecast(functools.partial(_score_robust, alpha=alpha), a, b, steps, rule)


_CREDIBILITY = {
    "credibility": Parameter(
        0.9,
        number(0, 0.99),
        "mass of the credible interval: score = Beta quantile at (1 − credibility) / 2",
        (0.2, 0.5, 0.8, 0.95),
    )
}
_ALPHA = {
    "alpha": Parameter(
        1.0,
        number(0, 100),
        "risk aversion: score = mean − alpha × standard deviation",
        (0.25, 0.5, 1.0, 2.0, 3.0),
    )
}
_LIMITS = {
    "lower": Parameter(0.25, beta.validate_limit, 'the hypothesis "no target" is p < lower'),
    "upper": Parameter(0.75, beta.validate_limit, 'the hypothesis "a target" is p > upper'),
}
_FORECAST = {
    "steps": Parameter(
        1, beta.validate_steps, "number of pseudomeasurements, the paper's T", (1, 2, 4)
    ),
    "rule": Parameter(
        "sequence",
        beta.validate_rule,
        'forecast the likeliest "sequence" or "count" of detections, or the "expected" score',
        beta.FORECAST_RULES,
    ),
}

SCORES = {
    "nominal": Score(beta.mean),
    "worst-case": Score(_score_worst_case, _CREDIBILITY),
    "robust": Score(_score_robust, _ALPHA),
    "mbf": Score(beta.log_mbf, _LIMITS),
    "forecast-mbf": Score(beta.forecast_log_mbf, _FORECAST | _LIMITS),
    "forecast-robust": Score(_score_forecast_robust, _ALPHA | _FORECAST, propagated=True),
}
"""The rules by planner name."""
