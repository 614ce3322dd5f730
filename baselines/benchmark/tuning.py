"""Tunes a planner's parameters by coordinate descent over their `candidates`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baselines.benchmark.estimates import Estimate
from baselines.benchmark.evaluation import evaluate, validate_episode_count
from baselines.benchmark.results import MINIMIZED_METRICS, Result, compare
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.policies import catalog
from baselines.policies.spec import parse_policy
from search_envs.core.resolver import resolve_settings

_SCREENING_DIVISOR = 4
"""Every candidate first plays `episodes // _SCREENING_DIVISOR` episodes."""
_MAX_FINALISTS = 2
_MAX_PASSES = 3


@dataclass(frozen=True)
class TuningResult:
    """The outcome of tuning. Both estimates come from the episodes that chose the parameters.

    Attributes:
        parameters: The best values, by name.
        score: Their mean of the metric.
        gain: The paired difference from the initial values.
    """

    parameters: dict[str, Any]
    score: Estimate
    gain: Estimate


def list_tunable_planners(env_id: str, settings: Any) -> list[str]:
    """Return the planners of `env_id` that have a parameter to tune under `settings`."""
    planners = catalog.list_planners(env_id, settings)
    return [name for name, planner in planners.items() if _get_candidates(planner, settings)]


def tune_parameters(
    name: str,
    env_id: str,
    settings: Mapping[str, Any],
    *,
    episodes: int,
    seed: int,
    metric: str = PENALIZED_RETURN,
    wrappers: Sequence[Any] = (),
    workers: int | None = None,
    ray: str | None = None,
) -> TuningResult:
    """Improve one parameter at a time, from the shipped values, until none changes.

    All candidates play the same episodes. Only those that lead after the screening episodes, and
    are within a standard error of the best values so far, play the rest.

    Args:
        name: A planner's name or "module:Class". Parameters in parentheses are held fixed.
        env_id: A registered id.
        settings: The env's settings, including any `scenario`.
        episodes: The number of episodes that a finalist plays.
        seed: A benchmark seed other than 0.
        metric: What to maximize, or to minimize if it is in `MINIMIZED_METRICS`.
        wrappers: As for `evaluate`.
        workers: As for `evaluate`.
        ray: As for `evaluate`.

    Returns:
        The best parameters and their score.

    Raises:
        ValueError: If `seed` is 0, there is nothing to tune, or `evaluate` refuses an argument.
    """
    if seed == 0:
        raise ValueError("seed 0 is kept for reported results: tune on any other")
    screening_episodes = max(1, validate_episode_count("episodes", episodes) // _SCREENING_DIVISOR)
    planner_class = catalog.resolve_policy(name, env_id)
    env_settings, fixed = resolve_settings(env_id, settings), parse_policy(name)[1]
    candidates = _get_candidates(planner_class, env_settings)
    candidates = {key: values for key, values in candidates.items() if key not in fixed}
    if not candidates:
        raise ValueError(f"{name} has no parameters to tune under these settings")
    result_cache: dict[str, Result] = {}
    sign = -1 if metric in MINIMIZED_METRICS else 1

    def get_objective(result: Result) -> float:
        return sign * result.estimate(metric).mean

    def is_competitive(candidate: Result, incumbent: Result) -> bool:
        difference = compare(candidate, incumbent, metric)
        return sign * difference.mean + difference.margin / 2 > 0  # within a standard error

    def evaluate_parameters(parameters: dict[str, Any], episode_count: int) -> Result:
        cache_key = repr((parameters, episode_count))
        if cache_key not in result_cache:
            result_cache[cache_key] = evaluate(
                name,
                env_id,
                episode_count,
                seed,
                parameters=parameters,
                wrappers=wrappers,
                workers=workers,
                ray=ray,
                **settings,
            )
        return result_cache[cache_key]

    initial = best = evaluate_parameters({}, episodes)
    converged_count = 0  # consecutive parameters that have their best value, given the others
    for key in list(candidates) * _MAX_PASSES:
        if converged_count == len(candidates):
            break
        screened = [
            evaluate_parameters(best.parameters | {key: value}, screening_episodes)
            for value in candidates[key]
            if value != best.parameters[key]
        ]
        screened.sort(key=get_objective, reverse=True)
        finalists = [
            evaluate_parameters(result.parameters, episodes)
            for result in screened[:_MAX_FINALISTS]
            if is_competitive(result, best)
        ]
        winner = max([best, *finalists], key=get_objective)
        converged_count = converged_count + 1 if winner is best else 1
        best = winner
    parameters = catalog.drop_inactive_parameters(planner_class, env_settings, best.parameters)
    return TuningResult(parameters, best.estimate(metric), compare(best, initial, metric))


def _get_candidates(policy: Any, settings: Any) -> dict[str, tuple[Any, ...]]:
    active = policy.get_active_parameters(settings) if catalog.is_planner_class(policy) else {}
    return {key: parameter.candidates for key, parameter in active.items() if parameter.candidates}
