"""Selecting the planners that a user names, and running them on one search.

Every route is checked against the flight model and scored exactly before it becomes a `Plan`.

A plan's name in `rivals` is the given string, a `Path`'s last component or a function's name. If a
pattern or another planner has that name, a number is appended, as in `spiral (2)`.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from baselines.cli.common import show_progress
from baselines.field.flight_model import FlightModel
from baselines.field.flights import build_flights
from baselines.field.plan import Plan
from baselines.field.planners.best import get_budget, optimize_routes
from baselines.field.planners.patterns import PATTERNS, optimize_placement
from baselines.field.planners.surrogate import Surrogate
from baselines.field.records import Search
from search_envs.config.checks import format_unknown_name, is_sequence
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

BEST = "best"
"""The name of the default planner."""

_PATTERN_COST, _POLICY_COST, _BEST_COST = 100, 1000, 2000  # relative times, for the progress bar


class NothingToFindError(ValueError):
    """The error of a sortie that has no detectable probability within reach."""


def label_planners(planner: Any, rivals: Any) -> dict[str, Any]:
    """Give each distinct planner a unique label.

    A string is its own label. A path is labelled by its last component and any other object by its
    `__name__`, with " (2)", " (3)"… appended if that label is taken. Only the strings themselves
    can take the labels `BEST` and those of `PATTERNS`.

    Args:
        planner: The `planner` argument of `plan_search`.
        rivals: Its `rivals` argument: a sequence of planners, or one.

    Returns:
        The planners by label, `planner` first.

    Raises:
        ValueError: If a string names no planner.
    """
    planners = [planner, *(rivals if is_sequence(rivals) else [rivals])]
    reserved = {BEST, *PATTERNS, *(item for item in planners if isinstance(item, str))}
    labelled: dict[str, Any] = {}
    for item in planners:
        if isinstance(item, str):
            if not (":" in item or "@" in item or (item and Path(item).is_dir())):
                require_built_in(item, "A run directory or module:attribute is also valid.")
            labelled[item] = item
        elif not any(
            item is other or (is_path(item) and item == other) for other in labelled.values()
        ):
            name = (
                Path(item).name
                if isinstance(item, os.PathLike)
                else getattr(item, "__name__", "policy")
            )
            label, count = name, 1
            while label in reserved or label in labelled:
                label = f"{name} ({(count := count + 1)})"
            labelled[label] = item
    return labelled


def require_built_in(text: Any, hint: str) -> None:
    """Check that a planner is the name of a built-in one.

    Args:
        text: A name, optionally followed by "(parameters)" or "@env_id".
        hint: A sentence to append to the error message.

    Raises:
        ValueError: If `text` is anything else.
    """
    known = [BEST, *PATTERNS]
    if text in known:
        return
    from baselines.policies import catalog  # slow to import, and the patterns do not need it

    name, _, env_id = text.partition("@") if isinstance(text, str) else ("", "", "")
    known += [*catalog.list_planners(env_id or "UncertainSearch-v0"), catalog.SHIPPED_AGENT_NAME]
    if name.partition("(")[0] not in known:
        raise ValueError(f"{format_unknown_name(text, known, 'planner', 'plan_search')} {hint}")


def run_planners(
    planners: Mapping[str, Any],
    search: Search,
    model: FlightModel,
    effort: float,
    seed: int,
    previous_tracks: Sequence[Array] = (),
) -> dict[str, Plan]:
    """Make a plan with each planner.

    Args:
        planners: The result of `label_planners`.
        search: The inputs of one sortie.
        model: The drones.
        effort: A factor on the number of optimization steps.
        seed: The seed of all planners.
        previous_tracks: Each drone's track in the previous sortie, for `optimize_routes`.

    Returns:
        The plans by label. `BEST` adds every pattern, and has the highest POS of all.

    Raises:
        NothingToFindError: If nothing within reach can be detected.
        ValueError: If a policy cannot fly the search.
    """
    scorer = search.scorer
    surrogate = Surrogate(scorer, model, get_budget(scorer, model).coarse_resolution)
    if not surrogate.gains.any():
        raise NothingToFindError(
            "pod and area leave no detectable probability within reach of the launch"
        )

    def make_rng(label: str) -> np.random.Generator:
        """Seed by label, so that a planner's result does not depend on which others run."""
        return np.random.default_rng([seed, *label.encode()])

    def select_plan(label: str, candidates: list[list[Array]]) -> Plan:
        scored = (_make_plan(label, routes, search, model) for routes in candidates)
        return max(scored, key=attrgetter("pos"))

    patterns = [name for name in PATTERNS if BEST in planners or name in planners]
    policies = [label for label in planners if label not in (BEST, *PATTERNS)]
    cost = (
        _PATTERN_COST * len(patterns)
        + _POLICY_COST * len(policies)
        + _BEST_COST * (BEST in planners)
    )
    plans, fits = {}, []
    with show_progress("Planning", cost) as advance:
        for label in policies:  # first, since a policy may reject the search
            from baselines.field.planners.policies import run_policy  # imports the envs

            plans[label] = select_plan(
                label, run_policy(planners[label], scorer, surrogate, model, seed)
            )
            advance(_POLICY_COST)
        for name in patterns:
            fits.append(optimize_placement(name, surrogate, model, effort, make_rng(name)))
            plans[name] = select_plan(name, [fits[-1].routes])
            advance(_PATTERN_COST)
        if BEST in planners:
            finalists = optimize_routes(
                fits, previous_tracks, scorer, surrogate, model, effort, make_rng(BEST),
                lambda fraction: advance(round(_BEST_COST * fraction)),
            )  # fmt: skip
            winner = max(select_plan(BEST, finalists), *plans.values(), key=attrgetter("pos"))
            plans[BEST] = dataclasses.replace(winner, planner=BEST)
    return plans


def _make_plan(label: str, routes: list[Array], search: Search, model: FlightModel) -> Plan:
    """Make the flights along `routes`, and score them as the mission files have them."""
    flights = build_flights(routes, model, search.frame)
    positions, tracks = [item.positions for item in flights], [item.track for item in flights]
    curve = search.scorer.compute_curve(tracks)
    return Plan(label, positions, tracks, curve, search, flights=flights)
