"""Assign vehicles to goal cells greedily, best pair first, and move each toward its goal.

A controller executes the whole assignment. An agent of a team computes the same assignment from
its own belief and its teammates' last received poses, and executes its own part.

With a perfect radio, one prior and equal parameters, the team flies exactly as the controller does.
An assigned goal lowers the score at distance d ≤ `spacing` by `detour` × (`spacing` + 1 − d) /
`spacing` steps of travel, so that two vehicles do not follow one report. A teammate's pose is used
while its age is at most `patience` steps.
"""

from typing import Any, NamedTuple

import numpy as np

from baselines.methods.grid_graph import (
    NO_CELL,
    GridGraph,
    SearchBuffers,
    find_best_goal,
    measure_distance,
    select_move,
)
from baselines.methods.observations import ALL_VEHICLES, TeamState
from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action

_ASSIGNED_PENALTY = 1e9
"""Subtracted from an assigned cell's score, so that it is reused only if no other is left."""
_BID = np.dtype(
    [
        ("is_pending", np.bool_),  # the vehicle has no goal yet
        ("is_current", np.bool_),  # no assignment since has lowered `value`
        ("value", np.float64),  # this and the next two are the result of `find_best_goal`
        ("goal", np.int64),
        ("first_moves", np.int64),
    ],
    align=True,
)


class Matching(NamedTuple):
    """The parameters of the assignment.

    Attributes:
        travel_cost: Subtracted from a cell's score per step of distance.
        max_age: Teammates whose last message is older, in steps, are ignored.
        spacing: The radius around an assigned goal in which scores are lowered.
        proximity_penalty: A cell at distance d from an assigned goal, 0 < d ≤ `spacing`, loses
            `proximity_penalty` × (`spacing` + 1 − d) / `spacing`.
    """

    travel_cost: float
    max_age: int
    spacing: int = 0
    proximity_penalty: float = 0.0

    def assign_goals(self, graph: GridGraph, team: TeamState, scores: Array) -> tuple[Array, Array]:
        """Compute the assignment for each observation of a batch.

        Args:
            graph: The flyable cells.
            team: The vehicles.
            scores: Float64 (batch, 1 or 4 arrival headings, cells). Modified in place.

        Returns:
            The goal cells (`NO_CELL` for none) and the actions, each int64 (batch, vehicles).
        """
        goals, actions = np.full(team.ages.shape, NO_CELL), np.full(team.ages.shape, Action.HOVER)
        buffers, bids = SearchBuffers.from_graph(graph), np.zeros(team.ages.shape[1], _BID)
        max_scores = scores.max(axis=(1, 2))
        _assign_goals(self, graph, buffers, team, scores, max_scores, bids, goals, actions)
        return goals, actions


@kernel
def _assign_goals(
    matching: Matching,
    graph: GridGraph,
    buffers: SearchBuffers,
    team: TeamState,
    scores: Array,
    max_scores: Array,
    bids: Array,
    goals: Array,
    actions: Array,
) -> None:
    """Run lazy greedy assignment: penalties only lower scores, so a stale bid is an upper bound."""
    for batch_index in range(len(scores)):
        agent_index, steps_left = team.agent_index[batch_index], team.steps_left[batch_index]
        cell_scores, max_score = scores[batch_index], max_scores[batch_index]
        for vehicle in range(len(bids)):
            bid = bids[vehicle]
            bid.is_pending = (
                agent_index in (vehicle, ALL_VEHICLES)
                or team.ages[batch_index, vehicle] <= matching.max_age
            )
            bid.is_current, bid.value = False, np.inf
        while True:
            vehicle = _find_highest_bid(bids)
            if vehicle < 0:
                break
            bid, pose = bids[vehicle], team.poses[batch_index, vehicle]
            if not bid.is_current:
                bid.value, bid.goal, bid.first_moves = find_best_goal(
                    graph, buffers, pose, cell_scores, max_score, matching.travel_cost, steps_left
                )
                _copy_bid(bids, team.poses[batch_index], vehicle)
                continue
            actions[batch_index, vehicle] = select_move(graph, pose, bid.first_moves, cell_scores)
            goals[batch_index, vehicle], bid.is_pending = bid.goal, False
            if vehicle == agent_index:
                break
            if bid.goal != NO_CELL:
                goal = divmod(bid.goal, graph.columns)
                _apply_penalties(matching, graph, goal, cell_scores)
                for other in bids:
                    if other.is_pending and other.is_current:
                        row, column = divmod(other.goal, graph.columns)
                        other.is_current = measure_distance(goal, row, column) > matching.spacing


@inlined
def _copy_bid(bids: Any, poses: Array, vehicle: int) -> None:
    """Make the bid of `vehicle` current for all pending vehicles with its pose, as at launch."""
    bid, pose = bids[vehicle], poses[vehicle]
    for index in range(len(bids)):
        other, other_pose = bids[index], poses[index]
        is_same = (other_pose[0], other_pose[1], other_pose[2]) == (pose[0], pose[1], pose[2])
        if other.is_pending and is_same:
            other.value, other.goal, other.first_moves = bid.value, bid.goal, bid.first_moves
            other.is_current = True


@inlined
def _find_highest_bid(bids: Any) -> int:
    """Return the pending vehicle with the highest bid, or −1."""
    highest = -1
    for vehicle in range(len(bids)):
        if bids[vehicle].is_pending and (highest < 0 or bids[vehicle].value > bids[highest].value):
            highest = vehicle
    return highest


@inlined
def _apply_penalties(
    matching: Matching, graph: GridGraph, goal: tuple[int, int], scores: Array
) -> None:
    """Lower `scores` at and around `goal`, (row, column)."""
    (goal_row, goal_column), spacing = goal, matching.spacing
    for row in range(max(goal_row - spacing, 0), min(goal_row + spacing + 1, graph.rows)):
        span = spacing - abs(row - goal_row)
        for column in range(max(goal_column - span, 0), min(goal_column + span + 1, graph.columns)):
            distance = measure_distance(goal, row, column)
            penalty = (
                matching.proximity_penalty * (spacing + 1 - distance) / spacing
                if distance
                else _ASSIGNED_PENALTY
            )
            for heading in range(len(scores)):
                scores[heading, row * graph.columns + column] -= penalty
