"""Planners, trained agents and the benchmark that compares them."""

import importlib
from typing import TYPE_CHECKING, Any

import search_envs  # noqa: F401  (registers the envs)

if TYPE_CHECKING:
    from baselines.benchmark.evaluation import evaluate
    from baselines.benchmark.notebook import replay_episode, summarize_results
    from baselines.benchmark.results import Result, compare, load_results
    from baselines.field.planning import plan_search, score_routes
    from baselines.flight.posterior_sampling import imagine
    from baselines.policies.factory import make
    from baselines.policies.navigator import Navigator
    from baselines.rollout import episode_seed

__all__ = [
    "Navigator",
    "Result",
    "compare",
    "episode_seed",
    "evaluate",
    "imagine",
    "load_results",
    "make",
    "plan_search",
    "replay_episode",
    "score_routes",
    "summarize_results",
]

# The module of each name. They import Numba, so each is loaded on first use.
_LAZY_MODULES = {
    "Navigator": "policies.navigator",
    "Result": "benchmark.results",
    "replay_episode": "benchmark.notebook",
    "compare": "benchmark.results",
    "episode_seed": "rollout",
    "evaluate": "benchmark.evaluation",
    "imagine": "flight.posterior_sampling",
    "load_results": "benchmark.results",
    "make": "policies.factory",
    "plan_search": "field.planning",
    "score_routes": "field.planning",
    "summarize_results": "benchmark.notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"baselines.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
