"""The `best` planner: a multi-start optimization from patterns and annealed tours.

Its budget counts steps and never seconds, so the seed determines the plan.

It starts from the two best patterns, and from tours of the best cells of several lattices, found by
simulated annealing. Among tours of equal POS, it prefers those that detect sooner. It then moves
every waypoint of each start along the gradient of POS. Both stages include the time of corners and
slopes, so routes have long legs and tend to follow contours. Its POS is never below a pattern's.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from baselines.field.flight_model import FlightModel
from baselines.field.planners.patterns import PatternFit
from baselines.field.planners.refinement import refine_routes
from baselines.field.planners.surrogate import Surrogate
from baselines.field.planners.tours import TIME_DISCOUNT, Lattice, plan_tours
from baselines.field.polylines import split_line
from baselines.field.scoring import Scorer
from search_envs.utils.arrays import Array

_MOVES_PER_NODE = 4_000
_MAX_NODE_COUNT = 20_000  # above this, a mission has too few waypoints for a tour's turns
_MAX_CELL_COUNT = 4_000_000


class Budget(NamedTuple):
    """The resolutions and step counts of the planners at `effort=1`.

    Attributes:
        coarse_resolution: Pixels per sweep width, to fit patterns and refine the candidates.
        fine_resolution: Pixels per sweep width, to rank the candidates and refine the finalists.
        move_count: The maximum number of annealing moves, over all tours.
        tour_count_range: The minimum and maximum number of lattices to anneal.
        gradient_steps: The number of gradient steps per candidate.
        finalist_count: The number of candidates to refine at the fine resolution.
        leg_length: In sweep widths. Shorter legs would gain little, and be hard to fly.
        step_size: The initial displacement of a tour's waypoint per step, in sweep widths.
    """

    coarse_resolution: int
    fine_resolution: int
    move_count: int
    tour_count_range: tuple[int, int]
    gradient_steps: int
    finalist_count: int
    leg_length: float
    step_size: float = 0.1


_STATIC_BUDGET = Budget(
    coarse_resolution=4, fine_resolution=8, move_count=20_000_000, tour_count_range=(3, 9),
    gradient_steps=240, finalist_count=2, leg_length=1.2,
)  # fmt: skip
# Routes whose corners take time have few waypoints, which converge in fewer and longer steps.
_CORNER_BUDGET = _STATIC_BUDGET._replace(
    tour_count_range=(3, 6), gradient_steps=160, step_size=0.25
)
# A drifting prior is smooth, and the cost of an estimate is proportional to its layer count.
_DRIFT_BUDGET = Budget(
    coarse_resolution=3, fine_resolution=3, move_count=4_000_000, tour_count_range=(2, 3),
    gradient_steps=120, finalist_count=1, leg_length=4.0,
)  # fmt: skip


def get_budget(scorer: Scorer, model: FlightModel) -> Budget:
    """Return a smaller budget if `scorer`'s prior has several layers, or `model` times corners."""
    if scorer.prior.layer_count > 1:
        return _DRIFT_BUDGET
    return _STATIC_BUDGET if model.dynamics.is_unlimited else _CORNER_BUDGET


def optimize_routes(
    patterns: list[PatternFit],
    previous_tracks: Sequence[Array],
    scorer: Scorer,
    coarse: Surrogate,
    model: FlightModel,
    effort: float,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> list[list[Array]]:
    """Refine the two best patterns and several annealed tours, then the best of those again.

    Args:
        patterns: The fitted patterns.
        previous_tracks: Each drone's track in the previous sortie, if there was one. A copy of it
            is refined too, since it already links the peaks that are likely to remain.
        scorer: The search's scorer.
        coarse: Its surrogate at the budget's coarse resolution.
        model: The drones.
        effort: A factor on the number of steps.
        rng: The source of all randomness.
        report_progress: Called with the fraction of the work that each stage completes.

    Returns:
        Two candidates for exact scoring, each with one route of shape (points, 2) per drone.
    """
    budget, scale = get_budget(scorer, model), math.sqrt(effort)
    patterns = sorted(patterns, key=lambda fit: fit.pos, reverse=True)
    node_count = model.drone_count * model.max_length / model.sweep_width
    cell_count = coarse.gains.size * (coarse.window.side / model.sweep_width) ** 2
    tour_count = int(
        np.clip(budget.move_count / (_MOVES_PER_NODE * node_count), *budget.tour_count_range)
    )
    move_count = int(
        min(_MOVES_PER_NODE * max(node_count, 10), budget.move_count / tour_count) * scale
    )
    tour_count = math.ceil(tour_count * scale) * (
        node_count <= _MAX_NODE_COUNT and cell_count <= _MAX_CELL_COUNT
    )
    steps, leg_length = round(budget.gradient_steps * scale), budget.leg_length
    stage_fraction = 1 / (1 + tour_count + budget.finalist_count)

    candidates = [
        refine_routes(fit.routes, coarse, model, steps, 0.15, leg_length) for fit in patterns[:2]
    ]
    if previous_tracks:
        # On the track itself, the gradient would not tell which side to move to.
        offset = model.sweep_width / 2 * math.sqrt(0.5)
        routes = [
            model.fit_route(track[:, :2] + offset, max_cost)[0]
            for track, max_cost in zip(previous_tracks, model.max_costs, strict=True)
        ]
        candidates.append(refine_routes(routes, coarse, model, steps, budget.step_size, leg_length))
    report_progress(stage_fraction)
    for index in range(tour_count):
        lattice = _sample_lattice(index, model.sweep_width, patterns[0].placement.spacing, rng)
        routes = plan_tours(lattice, coarse, model, move_count, rng)
        candidates.append(refine_routes(routes, coarse, model, steps, budget.step_size, leg_length))
        report_progress(stage_fraction)

    is_coarse_enough = budget.fine_resolution == budget.coarse_resolution
    fine = coarse if is_coarse_enough else Surrogate(scorer, model, budget.fine_resolution)

    def score_candidate(routes: list[Array]) -> float:
        """Return the POS, plus a bonus for the POS at half time, which favors early detection."""
        halves = [split_line(route, model.max_length / 2)[0] for route in routes]
        return fine.estimate_pos(routes) + TIME_DISCOUNT / 2 * fine.estimate_pos(halves)

    finalists = []
    for routes in sorted(candidates, key=score_candidate, reverse=True)[: budget.finalist_count]:
        finalists += [routes, refine_routes(routes, fine, model, steps * 4 // 3, 0.06, leg_length)]
        report_progress(stage_fraction)
    return sorted(finalists, key=fine.estimate_pos, reverse=True)[:2]


def _sample_lattice(
    index: int, sweep_width: float, pattern_spacing: float, rng: np.random.Generator
) -> Lattice:
    """Return a lattice with a random pose, and a row spacing from 1 to `pattern_spacing` sweeps.

    The best pattern's spacing is below 1 where a low POD makes overlapping passes useful.
    """
    spacing = min(max(pattern_spacing, 0.4), 1) ** (index % 3 / 2)
    return Lattice(
        spacing=sweep_width * (spacing if spacing < 0.95 else 1),
        is_hexagonal=index % 4 != 3,
        angle=rng.uniform(0, math.tau),
        offset=rng.random(2),
    )
