"""The mathematics of a belief p ~ Beta(a, b): moments, entropy, the log MBF and forecasts.

`a` counts evidence for a target and `b` evidence against. They are numbers or arrays that
broadcast together. A result is float64 with the broadcast shape, or a NumPy scalar for numbers.
Every function raises `ValueError` if the counts do not broadcast, or one is not a real number in
[`MIN_COUNT`, `MAX_COUNT`].

Equation numbers are those of Bertuccelli and How, "Bayesian Forecasting in Multi-vehicle Search
Operations".
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from search_envs.beta.tails import compute_log_tail_ratios
from search_envs.config.checks import make_choice_validator, number, raise_invalid_value, whole
from search_envs.utils.arrays import Array

type Measure = Callable[[Array, Array], Array]
"""Any function of the two counts, such as `mean` or `log_mbf`."""

MIN_COUNT, MAX_COUNT = 1e-50, 1e50
FORECAST_RULES = ("sequence", "count", "expected")

validate_steps = whole(0, 1000)
validate_rule = make_choice_validator(*FORECAST_RULES)
validate_limit = number(1e-6, 1 - 1e-6)


def mean(a: ArrayLike, b: ArrayLike) -> Array:
    """Return `a` / (`a` + `b`), also the probability of a detection next (Eq. 9, Proposition 3)."""
    a, b = _validate_counts(a, b)
    return _to_result(a / (a + b))


def variance(a: ArrayLike, b: ArrayLike) -> Array:
    """Return `a` `b` / ((`a` + `b`)² (`a` + `b` + 1))."""
    a, b = _validate_counts(a, b)
    total = a + b
    return _to_result(a * b / (total * total * (total + 1)))


def deviation(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the standard deviation of Beta(`a`, `b`)."""
    return _to_result(np.sqrt(variance(a, b)))


def entropy(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the differential entropy of Beta(`a`, `b`) in nats: 0 at (1, 1), else negative."""
    a, b = _validate_counts(a, b)
    total = a + b
    gammas = _compute_gamma_entropy(a) + _compute_gamma_entropy(b) - _compute_gamma_entropy(total)
    return _to_result(gammas - special.digamma(total))


def quantile(a: ArrayLike, b: ArrayLike, chance: float) -> Array:
    """Invert the cumulative distribution function.

    Args:
        a: The evidence for a target.
        b: The evidence against.
        chance: A probability.

    Returns:
        The x for which P(p < x) = `chance`.

    Raises:
        ValueError: If `chance` is outside [0, 1].
    """
    return _to_result(special.betaincinv(*_validate_counts(a, b), number(0, 1)("chance", chance)))


def log_mbf(a: ArrayLike, b: ArrayLike, lower: float = 0.25, upper: float = 0.75) -> Array:
    """Compute the log modified Bayes factor (Eq. 15), without overflow at any counts.

    Args:
        a: The evidence for a target.
        b: The evidence against.
        lower: The p below which a cell counts as empty.
        upper: The p above which it counts as occupied.

    Returns:
        log₁₀ P(p > `upper`) − log₁₀ P(p < `lower`).

    Raises:
        ValueError: Unless 10⁻⁶ ≤ `lower` ≤ `upper` ≤ 1 − 10⁻⁶.
    """
    lower, upper = validate_limit("lower", lower), validate_limit("upper", upper)
    if lower > upper:
        raise_invalid_value("lower", f"at most upper, which is {upper:g}", lower)
    a, b = _validate_counts(a, b)
    return _to_result(compute_log_tail_ratios(a.ravel(), b.ravel(), lower, upper).reshape(a.shape))


def sequence_probability(a: ArrayLike, b: ArrayLike, detections: int, misses: int) -> Array:
    """Compute the probability of one particular sequence of future readings.

    Args:
        a: The evidence for a target.
        b: The evidence against.
        detections: The number of detections in the sequence.
        misses: The number of misses.

    Returns:
        B(a + detections, b + misses) / B(a, b).

    Raises:
        ValueError: If `detections` or `misses` is not an integer from 0 to 1,000.
    """
    detections, misses = validate_steps("detections", detections), validate_steps("misses", misses)
    return _to_result(
        np.exp(_compute_log_sequence_probability(*_validate_counts(a, b), detections, misses))
    )


def count_probabilities(a: ArrayLike, b: ArrayLike, steps: int) -> Array:
    """Compute the Beta-binomial distribution of the number of future detections.

    Args:
        a: The evidence for a target.
        b: The evidence against.
        steps: The number of readings.

    Returns:
        float64 (..., `steps` + 1), the probabilities of 0 to `steps` detections.

    Raises:
        ValueError: If `steps` is not an integer from 0 to 1,000.
    """
    return np.stack(
        list(_iterate_count_probabilities(*_validate_counts(a, b), validate_steps("steps", steps))),
        axis=-1,
    )


def likeliest_detections(a: ArrayLike, b: ArrayLike, steps: int, rule: str = "sequence") -> Array:
    """Forecast the number of detections. A tie goes to more, which favours unexplored cells.

    Args:
        a: The evidence for a target.
        b: The evidence against.
        steps: The number of readings, from 0 to 1,000.
        rule: "sequence" for the most likely sequence, which is all detections if a ≥ b and
            otherwise all misses; or "count" for the mode of the Beta-binomial.

    Returns:
        int64 counts from 0 to `steps`.

    Raises:
        ValueError: If `steps` or `rule` is invalid.
    """
    a, b = _validate_counts(a, b)
    steps = validate_steps("steps", steps)
    detections = steps * (a >= b)
    if make_choice_validator("sequence", "count")("rule", rule) == "count":
        evidence = (a - 1) + (b - 1)
        is_unimodal = evidence > 0  # otherwise the Beta-binomial's mode is 0 or `steps`
        mode = np.floor((steps + 1) * (a - 1) / np.where(is_unimodal, evidence, 1))
        detections = np.where(is_unimodal, np.clip(mode, 0, steps), detections).astype(np.int64)
    return _to_result(detections)


def forecast(
    measure: Measure, a: ArrayLike, b: ArrayLike, steps: int = 1, rule: str = "sequence"
) -> Array:
    """Evaluate a function of the counts after hypothetical readings (pseudomeasurements).

    Args:
        measure: A function of (a, b).
        a: The evidence for a target.
        b: The evidence against.
        steps: The number of readings, from 0 to 1,000.
        rule: "sequence" (the paper's) or "count" takes q from `likeliest_detections`. "expected"
            averages over every q.

    Returns:
        `measure`(a + q, b + steps − q), for q detections.

    Raises:
        ValueError: If `steps` or `rule` is invalid.
    """
    a, b = _validate_counts(a, b)
    steps = validate_steps("steps", steps)
    if validate_rule("rule", rule) != "expected":
        detections = likeliest_detections(a, b, steps, rule)
        return measure(a + detections, b + (steps - detections))
    outcomes = enumerate(_iterate_count_probabilities(a, b, steps))
    return _to_result(
        sum(probability * measure(a + q, b + (steps - q)) for q, probability in outcomes)
    )


def forecast_log_mbf(
    a: ArrayLike,
    b: ArrayLike,
    steps: int = 1,
    rule: str = "sequence",
    lower: float = 0.25,
    upper: float = 0.75,
) -> Array:
    """Forecast the log MBF (Algorithm 1).

    Args:
        a: The evidence for a target.
        b: The evidence against.
        steps: See `forecast`.
        rule: See `forecast`.
        lower: See `log_mbf`.
        upper: See `log_mbf`.

    Returns:
        `log_mbf` after `steps` pseudomeasurements.

    Raises:
        ValueError: If an argument is invalid.
    """
    return forecast(functools.partial(log_mbf, lower=lower, upper=upper), a, b, steps, rule)


def forecast_fall(
    measure: Measure, a: ArrayLike, b: ArrayLike, steps: int = 1, rule: str = "sequence"
) -> Array:
    """Forecast the decrease in a function of the counts.

    Args:
        measure: A function of (a, b), such as `variance` or `entropy`.
        a: The evidence for a target.
        b: The evidence against.
        steps: See `forecast`.
        rule: See `forecast`.

    Returns:
        `measure`(a, b) less its `forecast`.

    Raises:
        ValueError: If `steps` or `rule` is invalid.
    """
    a, b = _validate_counts(a, b)
    return _to_result(measure(a, b) - forecast(measure, a, b, steps, rule))


def _compute_log_sequence_probability(a: Array, b: Array, detections: int, misses: int) -> Array:
    # One factor per reading: a difference of log-Beta functions loses precision at large counts.
    total, log_probability = a + b, np.zeros(a.shape)
    for look in range(detections):
        log_probability += np.log((a + look) / (total + look))
    for look in range(misses):
        log_probability += np.log((b + look) / (total + (detections + look)))
    return log_probability


def _iterate_count_probabilities(a: Array, b: Array, steps: int) -> Iterator[Array]:
    log_probability = _compute_log_sequence_probability(a, b, 0, steps)
    for q in range(steps):
        yield np.exp(log_probability)
        log_probability += np.log((steps - q) / (q + 1) * (a + q) / (b + (steps - q - 1)))
    yield np.exp(log_probability)


def _compute_gamma_entropy(z: Array) -> Array:
    """Return the entropy of Gamma(z). For z ≥ 100 the closed form cancels, so use its series."""
    closed_form = z + special.gammaln(z) + (1 - z) * special.digamma(z)
    terms = np.polyval([1 / 210, 1 / 120, -1 / 90, -1 / 12, -1 / 3, 0], 1 / z)
    return np.where(z < 100, closed_form, 0.5 * np.log(2 * math.pi * math.e * z) + terms)


def _validate_counts(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    a, b = _validate_count("a", a), _validate_count("b", b)
    if a.shape == b.shape:
        return a, b
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"a and b must broadcast together, not {a.shape} and {b.shape}") from None
    return np.full(shape, a), np.full(shape, b)


def _validate_count(name: str, value: ArrayLike) -> Array:
    counts = np.asarray(value)
    if counts.dtype.kind not in "fiu":
        raise_invalid_value(name, "a real number or an array of them", value)
    counts = counts.astype(np.float64, copy=False)
    for extreme in (counts.min(initial=1.0), counts.max(initial=1.0)):
        if not MIN_COUNT <= extreme <= MAX_COUNT:
            expected = f"a positive count, from {MIN_COUNT:g} to {MAX_COUNT:g}"
            raise_invalid_value(name, expected, float(extreme))
    return counts


def _to_result(values: Any) -> Array:
    """Return `values` as an array, or as a NumPy scalar if it has no axes."""
    result: Array = np.asarray(values)[()]
    return result
