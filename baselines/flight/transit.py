"""Transits: leave a searched region for a more promising one, at any distance.

Over a long distance, an additive `travel_cost` exceeds any score. A transit uses a ratio instead:

    odds(cell)    ≈ (a − 1) / (b − 1); before any reading, the prior weight over the mean weight
    region(cell)  = the mean of odds within 6 steps, with weight (7 − distance)²
    time(cell)    = (steps_left + 1 − distance from the vehicle) / steps_left

The candidate is the cell with the highest odds × time. The vehicle flies there if
region(candidate) × time(candidate) > min_ratio × region(its current goal).

`min_ratio` is 12, or 25 with a prior map, since the map may be wrong. The rules, `spats`, `pomcp`
and every `ScorePlanner` use transits.
"""

from typing import NamedTuple

import numpy as np

from baselines.flight.base import UNIFORM_PRIOR_STRENGTH, compute_prior_ratios
from baselines.methods.grid_graph import (
    NO_CELL,
    GridGraph,
    SearchBuffers,
    clear_search,
    find_best_goal,
    follow_edge,
    make_box,
    measure_distance,
    select_move,
    start_search,
)
from baselines.methods.observations import ALL_VEHICLES, TeamState
from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.belief import ALPHA, BETA

_REGION_RADIUS = 6
_WEIGHTS = np.arange(_REGION_RADIUS + 1.0, 0, -1) ** 2
"""A cell's weight in its region, by distance."""
_MAX_TOTAL_WEIGHT = float(_WEIGHTS @ np.maximum(4 * np.arange(_REGION_RADIUS + 1), 1))
_MIN_RATIO, _MIN_RATIO_WITH_PRIOR = 12.0, 25.0
"""The threshold is higher with a prior map, which may be wrong."""
_SEARCHED_MISS_COUNT = 10
_PSEUDOCOUNT = 0.1
"""Divided by `max_odds` and added to a − 1 and b − 1, so that a cell without data has odds 1."""


class Transit(NamedTuple):
    """The constants of the transit rule.

    Attributes:
        max_odds: The cap on a cell's odds: the prior map's peak. Without it, every false alarm
            would start a transit.
        uniform_strength: Added to a − 1 if there is a prior map, in case the map is wrong.
        searched_count: The b − 1 above which a cell counts as searched, whatever its prior.
        false_alarm_odds: Subtracted from a − 1 for each count of b − 1 above `searched_count`.
        min_ratio: The factor by which a distant region must be better.
    """

    max_odds: float
    uniform_strength: float
    searched_count: float
    false_alarm_odds: float
    min_ratio: float

    @classmethod
    def from_settings(cls, settings: AreaSettings) -> Transit:
        """Return the constants for the prior map and the sensors of `settings`."""
        strength = float(np.max(0 if settings.prior_strength is None else settings.prior_strength))
        rates = [sensor.compute_tap_rates()[0] for sensor in settings.sensors]
        false_alarm = float(np.hstack(rates).mean())
        return cls(
            float(compute_prior_ratios(settings).max()),
            UNIFORM_PRIOR_STRENGTH * (strength > 0),
            strength + _SEARCHED_MISS_COUNT,
            false_alarm / max(1 - false_alarm, 0.5),
            _MIN_RATIO_WITH_PRIOR if strength else _MIN_RATIO,
        )

    def replace_actions(
        self, graph: GridGraph, team: TeamState, counts: Array, goals: Array, actions: Array
    ) -> None:
        """Overwrite the actions of the vehicles that should start or continue a transit.

        Args:
            graph: The flyable cells.
            team: The vehicles.
            counts: Float32 (batch, 2, rows, columns): the Beta parameters a and b.
            goals: Int64 (batch, vehicles): each vehicle's current goal cell, or `NO_CELL`.
            actions: Int64 (batch, vehicles). Modified in place.
        """
        counts = np.ascontiguousarray(counts).reshape(len(counts), 2, -1)
        buffers, scores = SearchBuffers.from_graph(graph), np.empty((1, counts.shape[2]))
        _replace_actions(self, graph, buffers, team, counts, goals, scores, actions)


@kernel
def _replace_actions(
    transit: Transit,
    graph: GridGraph,
    buffers: SearchBuffers,
    team: TeamState,
    all_counts: Array,
    goals: Array,
    scores: Array,
    actions: Array,
) -> None:
    sufficient_odds = transit.max_odds / transit.min_ratio  # no region can beat this by min_ratio
    for index in range(actions.size):
        batch_index, vehicle = divmod(index, actions.shape[1])
        goal, counts = goals[batch_index, vehicle], all_counts[batch_index]
        if team.agent_index[batch_index] not in (vehicle, ALL_VEHICLES) or goal == NO_CELL:
            continue
        pose, steps_left = team.poses[batch_index, vehicle], team.steps_left[batch_index]
        local_odds = _compute_region_odds(transit, graph, buffers, counts, goal, sufficient_odds)
        if local_odds == sufficient_odds:
            continue
        max_score = _score_cells(transit, graph, counts, pose, steps_left, scores[0])
        if transit.min_ratio * local_odds >= max_score:
            continue
        _, goal, moves = find_best_goal(
            graph, buffers, pose, scores, max_score, 1e-9 * max_score, steps_left
        )
        if goal != NO_CELL:
            odds = _compute_region_odds(transit, graph, buffers, counts, goal, transit.max_odds)
            steps = measure_distance(pose, goal // graph.columns, goal % graph.columns)
            if odds * _compute_time_fraction(steps, steps_left) > transit.min_ratio * local_odds:
                actions[batch_index, vehicle] = select_move(graph, pose, moves, scores)


@inlined
def _compute_odds(transit: Transit, counts: Array, cell: int) -> float:
    detections, misses = counts[ALPHA, np.uint64(cell)] - 1, counts[BETA, np.uint64(cell)] - 1
    false_alarms = transit.false_alarm_odds * max(misses - transit.searched_count, 0)
    pseudocount = _PSEUDOCOUNT / transit.max_odds
    numerator = max(detections - false_alarms, 0) + transit.uniform_strength + pseudocount
    return float(min(numerator / (misses + pseudocount), transit.max_odds))


@inlined
def _compute_time_fraction(steps: int, steps_left: int) -> float:
    """Return the fraction of `steps_left` that remains after flying `steps`."""
    return (steps_left + 1 - steps) / steps_left


@inlined
def _score_cells(
    transit: Transit, graph: GridGraph, counts: Array, pose: Array, steps_left: int, scores: Array
) -> float:
    """Write odds × time to `scores` for the cells within `steps_left`, and return the maximum."""
    box, max_score = make_box(graph, pose, steps_left, 0), 0.0
    for row in range(box.top, box.top + box.rows):
        for column in range(box.left, box.left + box.columns):
            cell, steps = row * graph.columns + column, measure_distance(pose, row, column)
            score = _compute_odds(transit, counts, cell) * _compute_time_fraction(steps, steps_left)
            scores[np.uint64(cell)], max_score = score, max(max_score, score)
    return max_score


@inlined
def _compute_region_odds(
    transit: Transit,
    graph: GridGraph,
    buffers: SearchBuffers,
    counts: Array,
    center: int,
    limit: float,
) -> float:
    """Return min(region(`center`), `limit`), stopping as soon as `limit` is certain.

    Distances are shortest paths, so that cells behind a wall do not count.
    """
    total, total_weight, index, length = 0.0, 0.0, 0, start_search(buffers, center)
    while index < length and total < limit * _MAX_TOTAL_WEIGHT:
        cell = buffers.queue[index]
        depth = buffers.depth[cell]
        total_weight += _WEIGHTS[depth - 1]
        total += _WEIGHTS[depth - 1] * _compute_odds(transit, counts, cell)
        if depth <= _REGION_RADIUS:
            for neighbor in graph.neighbors[cell]:
                _, length = follow_edge(buffers, depth, neighbor, length)
        index += 1
    clear_search(buffers, length)
    return min(total / total_weight, limit)
