"""Choose each vehicle's move from a map of expected targets.

Vehicles plan in index order. Each discounts the cells that are nearer to a teammate, and removes
from the map what its own path would find or sense. An agent of a team also plans for the nearby
teammates with a lower index, to predict what they remove.

A vehicle follows the best path of the beam search, unless a distant cell promises more. A cell's
value is the expected number of targets in it and its four neighbors. It becomes the goal if it
maximizes log(value / threshold) − cost × distance, and that is positive.
"""

import math
from typing import NamedTuple

import numpy as np

from baselines.flight.bayes.beam_search import (
    STEP_WEIGHTS,
    Beam,
    RewardWindow,
    discount_teammate_cells,
    fill_window,
    search_paths,
)
from baselines.flight.bayes.sensor_model import SensorModel
from baselines.methods.grid_graph import (
    NO_CELL,
    Box,
    GridGraph,
    SearchBuffers,
    find_best_goal,
    make_box,
    measure_distance,
    select_move,
)
from baselines.methods.observations import ALL_VEHICLES, TeamState
from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, HEADING, ROW

_STEP_COST, _REFERENCE_STEPS = 0.04, 128
"""cost = _STEP_COST × min(_REFERENCE_STEPS / steps_left, 1): a step of a long flight is cheaper."""
_CLAIM_RADIUS = 2
"""The expected targets within this radius of a goal are zeroed for the vehicles that plan later."""
_INFINITE_DISTANCE = 2**30
_EPSILON = 1e-30


class GoalBuffers(NamedTuple):
    """Scratch arrays.

    Attributes:
        search: For the breadth-first search.
        scores: Float64 (1, cells), valid as far as the vehicle can still fly.
        team_distances: Int32 (rows, columns): the Manhattan distance to the nearest vehicle.
    """

    search: SearchBuffers
    scores: Array
    team_distances: Array

    @classmethod
    def from_graph(cls, graph: GridGraph) -> GoalBuffers:
        """Allocate buffers for `graph`, with infinite `team_distances`."""
        distances = np.full((graph.rows, graph.columns), _INFINITE_DISTANCE, np.int32)
        return cls(SearchBuffers.from_graph(graph), np.empty((1, distances.size)), distances)


@inlined
def compute_team_distances(distances: Array, poses: Array, ages: Array, max_age: int) -> None:
    """Run the two sweeps of a distance transform.

    Args:
        distances: `GoalBuffers.team_distances`. Overwritten.
        poses: Int64 (vehicles, 3).
        ages: Int64 (vehicles,).
        max_age: Vehicles with a greater age are ignored.
    """
    rows, columns = distances.shape
    distances[:] = _INFINITE_DISTANCE
    for vehicle in range(len(poses)):
        if ages[vehicle] <= max_age:
            distances[poses[vehicle, ROW], poses[vehicle, COLUMN]] = 0
    for direction in (1, -1):
        swept = distances[::direction, ::direction]
        for row in range(rows):
            steps = _INFINITE_DISTANCE
            for column in range(columns):
                steps = min(steps + 1, swept[row, column], swept[max(row - 1, 0), column] + 1)
                swept[row, column] = steps


@inlined
def select_distant_move(
    buffers: GoalBuffers,
    graph: GridGraph,
    pose: Array,
    steps_left: int,
    expected: Array,
    threshold: float,
) -> int:
    """Choose the move toward the best distant goal, if there is one.

    Args:
        buffers: Scratch arrays. Cells nearer to a teammate by `team_distances` are excluded.
        graph: The flyable cells.
        pose: The vehicle's pose.
        steps_left: The largest distance to consider.
        expected: Float32 (cells,): the expected number of targets. Zeroed around the goal.
        threshold: The value that a goal must exceed.

    Returns:
        The action, or `Action.HOVER` if no cell qualifies.
    """
    max_score = _score_cells(buffers, graph, pose, steps_left, expected, threshold + _EPSILON)
    cost = _STEP_COST * min(_REFERENCE_STEPS / steps_left, 1.0)
    max_steps = min(int(max_score / cost), steps_left)
    value, goal, moves = find_best_goal(
        graph, buffers.search, pose, buffers.scores, max_score, cost, max_steps
    )
    if value <= 0:
        return Action.HOVER
    box = make_box(graph, divmod(goal, graph.columns), _CLAIM_RADIUS, 0)
    for row in range(box.top, box.top + box.rows):
        for column in range(box.left, box.left + box.columns):
            expected[row * graph.columns + column] = 0
    return select_move(graph, pose, moves, buffers.scores)


@inlined
def _score_cells(
    buffers: GoalBuffers,
    graph: GridGraph,
    pose: Array,
    steps_left: int,
    expected: Array,
    threshold: float,
) -> float:
    """Write log(value / `threshold`), or −inf unless positive, and return the maximum or 0."""
    max_score, box = 0.0, make_box(graph, pose, steps_left, 0)
    for row in range(box.top, box.top + box.rows):
        for column in range(box.left, box.left + box.columns):
            cell, score = row * graph.columns + column, -np.inf
            is_nearest = measure_distance(pose, row, column) <= buffers.team_distances[row, column]
            value = _sum_neighborhood(graph, expected, cell) if is_nearest else 0.0
            if value > threshold:
                score = math.log(value / threshold)
                max_score = max(max_score, score)
            buffers.scores[0, np.uint64(cell)] = score
    return max_score


@inlined
def _sum_neighborhood(graph: GridGraph, expected: Array, cell: int) -> float:
    total = expected[np.uint64(cell)]
    for heading in range(4):
        neighbor = graph.neighbors[np.uint64(cell), heading]
        total += expected[np.uint64(max(neighbor, 0))] * np.float32(neighbor != NO_CELL)
    return float(total)


_FOLLOW_UP_STEPS = 5
"""View rewards fall linearly to 0 over this many last steps of an episode."""
_MAX_TEAMMATES = 16
"""Only this many nearest teammates discount a vehicle's cells, which bounds the run time."""
_CLAIM_DECAY, _VIEW_CLAIM = 0.87, 0.8
"""At step t a path removes the fraction _CLAIM_DECAY^t of the targets in the cell that it enters,
and _VIEW_CLAIM × variance reduction × that fraction in each cell that it senses."""


class Lookahead(NamedTuple):
    """The parameters of the search.

    Attributes:
        depth: The planning horizon, in steps.
        width: The beam width.
        discount: The discount factor per step.
        view_weight: The factor on view rewards; find rewards have 1.
        distant_weight: The factor on a distant goal's value, against the best path's return.
        teammate_penalty: Rewards nearer to a teammate are multiplied by 1 − this.
        max_age: Teammates whose last message is older, in steps, are ignored.
    """

    depth: int
    width: int
    discount: float
    view_weight: float
    distant_weight: float
    teammate_penalty: float
    max_age: int

    def plan_actions(
        self, graph: GridGraph, sensors: SensorModel, team: TeamState, expected: Array
    ) -> Array:
        """Plan for a batch of observations.

        Args:
            graph: The flyable cells.
            sensors: The sensors of the vehicles in `team`.
            team: The vehicles.
            expected: Float32 (batch, cells): the expected number of targets. Modified in place.

        Returns:
            Int64 (batch, vehicles). Only the controlled vehicles' actions are meaningful.
        """
        window = RewardWindow.from_depth(graph, sensors, self.depth)
        beam, buffers = (
            Beam.from_window(window, self.depth, self.width),
            GoalBuffers.from_graph(graph),
        )
        weights, actions = (
            np.empty(self.depth, STEP_WEIGHTS),
            np.full(team.ages.shape, Action.HOVER),
        )
        _plan_batch(self, graph, sensors, window, beam, buffers, weights, team, expected, actions)
        return actions


@kernel
def _plan_batch(
    lookahead: Lookahead,
    graph: GridGraph,
    sensors: SensorModel,
    window: RewardWindow,
    beam: Beam,
    buffers: GoalBuffers,
    weight_buffer: Array,
    team: TeamState,
    all_expected: Array,
    actions: Array,
) -> None:
    for index in range(len(actions)):
        agent_index, steps_left = team.agent_index[index], team.steps_left[index]
        poses, ages, expected = team.poses[index], team.ages[index], all_expected[index]
        weights = weight_buffer[:steps_left]
        _compute_step_weights(lookahead, steps_left, weights)
        if len(poses) > 1:
            compute_team_distances(buffers.team_distances, poses, ages, lookahead.max_age)
        last = len(poses) - 1 if agent_index == ALL_VEHICLES else agent_index
        for vehicle in range(last + 1):
            pose, offsets = poses[vehicle], sensors.offsets[vehicle]
            is_controlled = agent_index in (vehicle, ALL_VEHICLES)
            if not (is_controlled or _is_relevant(lookahead, poses, ages, vehicle, agent_index)):
                continue
            box = make_box(graph, pose, len(weights), sensors.max_offset)
            fill_window(window, box, graph, expected, offsets)
            _discount_for_teammates(lookahead, window, box, poses, ages, vehicle)
            reductions = sensors.variance_reductions[vehicle, : sensors.tap_counts[vehicle]]
            if not search_paths(beam, window, box, graph, pose, reductions, weights):
                continue

            threshold = beam.returns[0] / lookahead.distant_weight
            action = select_distant_move(buffers, graph, pose, steps_left, expected, threshold)
            if action == Action.HOVER:
                action = (beam.nodes[1, 0].heading - pose[HEADING]) & 3
                if vehicle < last:
                    path = beam.nodes[1 : len(weights) + 1, 0]
                    _claim_path(graph, offsets, reductions, path, expected)
            actions[index, vehicle] = action


@inlined
def _discount_for_teammates(
    lookahead: Lookahead, window: RewardWindow, box: Box, poses: Array, ages: Array, vehicle: int
) -> None:
    pose, count = poses[vehicle], 0
    for steps in range(1, 2 * lookahead.depth + 1):
        for other in range(len(poses)):
            distance = measure_distance(pose, poses[other, ROW], poses[other, COLUMN])
            if distance == steps and ages[other] <= lookahead.max_age:
                discount_teammate_cells(window, box, pose, poses[other], lookahead.teammate_penalty)
                count += 1
                if count == _MAX_TEAMMATES:
                    return


@inlined
def _is_relevant(lookahead: Lookahead, poses: Array, ages: Array, other: int, vehicle: int) -> bool:
    """Return whether the pose of `other` is recent, and its paths can meet those of `vehicle`."""
    distance = measure_distance(poses[vehicle], poses[other, ROW], poses[other, COLUMN])
    return bool(ages[other] <= lookahead.max_age and distance <= 2 * lookahead.depth)


@inlined
def _compute_step_weights(lookahead: Lookahead, steps_left: int, weights: Array) -> None:
    weight = 1.0
    for step in range(len(weights)):
        ramp = min((steps_left - step - 1) / _FOLLOW_UP_STEPS, 1.0)
        weights[step].find_weight = weight
        weights[step].view_weight = weight * lookahead.view_weight * ramp
        weight *= lookahead.discount


@inlined
def _claim_path(
    graph: GridGraph, offsets: Array, reductions: Array, path: Array, expected: Array
) -> None:
    """Remove from `expected` the targets that `path` would find or sense."""
    fraction = 1.0
    for step in range(len(path)):
        cell, taps = np.int64(path[step].cell), offsets[path[step].heading]
        expected[cell] *= 1 - fraction
        path_row, path_column = cell // graph.columns, cell % graph.columns
        for tap in range(len(reductions)):
            row, column = path_row + taps[tap, ROW], path_column + taps[tap, COLUMN]
            if 0 <= row < graph.rows and 0 <= column < graph.columns:
                claimed = fraction * _VIEW_CLAIM * reductions[tap]
                expected[row * graph.columns + column] *= 1 - claimed
        fraction *= _CLAIM_DECAY
