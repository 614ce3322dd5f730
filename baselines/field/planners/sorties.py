"""A day of sorties: each is planned on the posterior of the same planner's previous sortie.

Sortie k, counted from 0, takes off k × (`endurance` + `swap_time`) seconds after the first. The
posterior keeps drifting if the prior does. POS is cumulative, and the plan has fewer sorties if no
probability remains.
"""

import dataclasses
import logging
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from baselines.field.flight_model import FlightModel
from baselines.field.plan import Plan
from baselines.field.planners.runner import BEST, NothingToFindError, run_planners
from baselines.field.records import Search

_MAX_POS = 1 - 1e-6  # no sortie is added after this


def plan_sorties(
    planners: Mapping[str, Any],
    search: Search,
    model: FlightModel,
    sortie_count: int,
    interval: float,
    effort: float,
    seed: int,
) -> dict[str, Plan]:
    """Make a plan of several sorties with each planner.

    Args:
        planners: As for `run_planners`, as are `search`, `model`, `effort` and `seed`.
        sortie_count: The number of sorties. A plan has fewer if nothing is left to find.
        interval: The seconds from one sortie's take-off to that of the next.

    Returns:
        The plans by label, as from `run_planners`, with cumulative POS.

    Raises:
        ValueError: As `run_planners` does, or if a drift simulation ends too early.
    """
    first_plans = run_planners(planners, search, model, effort, seed)
    if sortie_count == 1:
        return first_plans
    plans = {}
    for label, plan in first_plans.items():
        sortie, planner = plan, {label: planners.get(label, label)}
        for index in range(1, sortie_count):
            if plan.pos > _MAX_POS:
                break
            scorer = sortie.search.scorer.condition_on_miss(sortie.tracks, interval)
            next_search = dataclasses.replace(search, scorer=scorer)
            try:
                sortie = run_planners(
                    planner, next_search, model, effort, seed + index, sortie.tracks
                )[label]
            except NothingToFindError:
                break
            plan = _append_sortie(plan, sortie, index, index * interval)
        plans[label] = plan
    if BEST in plans:
        plans[BEST] = dataclasses.replace(
            max(plans[BEST], *plans.values(), key=attrgetter("pos")), planner=BEST
        )
    if (count := len(plans[next(iter(planners))].sortie_pos)) < sortie_count:
        logging.getLogger("search_envs").warning(
            "sorties=%d is reduced to %d: nothing detectable remains within reach",
            sortie_count,
            count,
        )
    return plans


def _append_sortie(plan: Plan, sortie: Plan, index: int, delay: float) -> Plan:
    """Return `plan` followed by `sortie`, whose POS is conditional, after `delay` seconds."""
    flights = [
        dataclasses.replace(
            flight,
            sortie=index,
            track=flight.track + np.array([0, 0, delay]),
            takeoff_time=flight.takeoff_time + delay,
            landing_time=flight.landing_time + delay,
        )
        for flight in sortie.flights
    ]
    curve = sortie.curve * (1, 1 - plan.pos) + (delay, plan.pos)
    return dataclasses.replace(
        plan,
        routes=plan.routes + sortie.routes,
        tracks=plan.tracks + [flight.track for flight in flights],
        curve=np.concatenate([plan.curve, [[delay, plan.pos]], curve]),
        flights=[*plan.flights, *flights],
        last_scorer=sortie.search.scorer,
    )
