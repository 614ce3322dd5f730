"""Beam search for one vehicle's path with the highest return.

A path is rewarded for the cells that it enters and for those that it senses (see `RewardWindow`).
Each path tracks the fraction of every cell's reward that remains, so no reward is counted twice.

The rewards lie in a window: a `Box` around the reachable cells, padded by the sensor's range so
that no tap leaves it. A window index is a row-major flat index into that box.
"""

from typing import Any, NamedTuple

import numpy as np

from baselines.flight.bayes.sensor_model import SensorModel
from baselines.methods.grid_graph import NO_CELL, Box, GridGraph, get_cell
from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, HEADING, ROW

_SATURATION = np.float32(2)


class RewardWindow(NamedTuple):
    """Scratch arrays, by window index. With p the expected number of targets in a cell:

    Attributes:
        find_rewards: Float32. For entering the cell: p.
        view_rewards: Float32. For a perfect reading of it: p (1 − p) / (1 + 2 p). The
            denominator discounts likely targets, about which there is little to learn.
        tap_offsets: Int32 (4 headings, taps): a tap's window index less the vehicle's.
    """

    find_rewards: Array
    view_rewards: Array
    tap_offsets: Array

    @classmethod
    def from_depth(cls, graph: GridGraph, sensors: SensorModel, depth: int) -> RewardWindow:
        """Allocate a window for paths of `depth` steps on `graph`, with any of `sensors`."""
        rows, columns = (min(side, 2 * depth + 1) + 2 * sensors.max_offset for side in graph[1:])
        find_rewards, view_rewards = np.empty((2, rows * columns), np.float32)
        return cls(find_rewards, view_rewards, np.empty(sensors.offsets.shape[1:3], np.int32))


@inlined
def fill_window(
    window: RewardWindow, box: Box, graph: GridGraph, expected: Array, offsets: Array
) -> None:
    """Compute the rewards and the tap offsets.

    Args:
        window: Modified in place.
        box: Its extent. Cells off the grid get no reward.
        graph: The grid.
        expected: Float32 (cells,): the expected number of targets.
        offsets: Int64 (4 headings, taps, 2): the vehicle's footprint.
    """
    rewards = window.find_rewards
    for index in range(box.rows * box.columns):
        rewards[index] = 0
    first, last = max(box.left, 0), min(box.left + box.columns, graph.columns)
    for row in range(max(box.top, 0), min(box.top + box.rows, graph.rows)):
        source = expected[row * graph.columns + first :]
        destination = rewards[(row - box.top) * box.columns + first - box.left :]
        for index in range(last - first):
            destination[index] = source[index]
    for index in range(box.rows * box.columns):
        variance = rewards[index] * max(np.float32(1) - rewards[index], np.float32(0))
        window.view_rewards[index] = variance / (np.float32(1) + _SATURATION * rewards[index])
    for heading in range(4):
        for tap in range(offsets.shape[1]):
            row_offset, column_offset = offsets[heading, tap, ROW], offsets[heading, tap, COLUMN]
            window.tap_offsets[heading, tap] = row_offset * box.columns + column_offset


@inlined
def discount_teammate_cells(
    window: RewardWindow, box: Box, pose: Array, teammate_pose: Array, penalty: float
) -> None:
    """Lower the rewards of the cells that are nearer to a teammate, by Manhattan distance.

    Args:
        window: Modified in place.
        box: Its extent.
        pose: The vehicle's pose.
        teammate_pose: The teammate's.
        penalty: Those rewards are multiplied by 1 − `penalty`.
    """
    vehicle_column, teammate_column = pose[COLUMN] - box.left, teammate_pose[COLUMN] - box.left
    for row in range(box.rows):
        row_excess = abs(row + box.top - pose[ROW]) - abs(row + box.top - teammate_pose[ROW])
        find_rewards = window.find_rewards[row * box.columns :]
        view_rewards = window.view_rewards[row * box.columns :]
        for column in range(box.columns):
            if row_excess + abs(column - vehicle_column) > abs(column - teammate_column):
                find_rewards[column] *= np.float32(1 - penalty)
                view_rewards[column] *= np.float32(1 - penalty)


_UNSENSED, _VISITED = 255, 0
"""The extremes of `Beam.remaining`."""
_UNFILLED = -1
_NODE = np.dtype(
    [
        ("cell", np.uint32),
        ("window_index", np.uint32),
        ("heading", np.int32),
        ("parent", np.int32),  # the path's rank at the step before
    ]
)
STEP_WEIGHTS = np.dtype([("find_weight", np.float32), ("view_weight", np.float32)])
"""The factors on the two kinds of reward at one step of a path."""


class Beam(NamedTuple):
    """The scratch arrays of a search. A candidate extends a path of the beam by one step.

    Attributes:
        nodes: Records (depth + 1, width), the best path first.
        returns: Float32 (width,): the paths' returns.
        remaining: Uint8 (step parity, width, window cells): the unclaimed reward, out of 255.
        candidates: Records (4 × width,).
        candidate_returns: Float32 (4 × width,).
        candidate_ids: Int32 (window cells, 4 headings): 1 + the candidate that ends there, or 0.
    """

    nodes: Array
    returns: Array
    remaining: Array
    candidates: Array
    candidate_returns: Array
    candidate_ids: Array

    @classmethod
    def from_window(cls, window: RewardWindow, depth: int, width: int) -> Beam:
        """Allocate a beam of `width` paths of `depth` steps in `window`."""
        window_size = len(window.find_rewards)
        return cls(
            np.empty((depth + 1, width), _NODE),
            np.empty(width, np.float32),
            np.empty((2, width, window_size), np.uint8),
            np.empty(4 * width, _NODE),
            np.empty(4 * width, np.float32),
            np.zeros((window_size, 4), np.int32),
        )


@inlined
def search_paths(
    beam: Beam,
    window: RewardWindow,
    box: Box,
    graph: GridGraph,
    pose: Array,
    reductions: Array,
    weights: Array,
) -> bool:
    """Find the best path. It is left in `beam.nodes[:, 0]`, and its return in `beam.returns[0]`.

    Args:
        beam: Scratch arrays.
        window: The rewards.
        box: The window's extent.
        graph: The flyable cells.
        pose: The start.
        reductions: Float32 (taps,): the fraction of a cell's view reward that a reading claims.
        weights: A `STEP_WEIGHTS` record for each step to plan.

    Returns:
        False if the vehicle has no legal move.
    """
    root, window_size = beam.nodes[0, 0], box.rows * box.columns
    root.cell, root.heading = get_cell(graph, pose), pose[HEADING]
    root.window_index = (pose[ROW] - box.top) * box.columns + pose[COLUMN] - box.left
    beam.returns[0], path_count = 0, 1
    for index in range(window_size):
        beam.remaining[0, 0, index] = _UNSENSED
    for step in range(len(weights)):
        if step:
            for path in range(path_count):
                _update_remaining(beam, window, reductions, window_size, step, path)
        count = _expand_paths(beam, window, box, graph, reductions, weights[step], step, path_count)
        path_count = _select_best_candidates(beam, step + 1, count)
    if path_count == 0:
        return False
    for step in range(len(weights) - 1, 0, -1):
        beam.nodes[step, 0] = beam.nodes[step, beam.nodes[step + 1, 0].parent]
    return True


@inlined
def _expand_paths(
    beam: Beam,
    window: RewardWindow,
    box: Box,
    graph: GridGraph,
    reductions: Array,
    weight: Any,
    step: int,
    path_count: int,
) -> int:
    """List the candidates, only the best one for each final pose, and return their number."""
    count = 0
    for parent in range(path_count):
        node, remaining = beam.nodes[step, parent], beam.remaining[step & 1, parent]
        for turn in range(4):
            heading = np.uint32((node.heading + turn) & 3)
            cell = graph.neighbors[node.cell, heading]
            if cell == NO_CELL:
                continue
            position = np.uint32(node.window_index + (-box.columns, 1, box.columns, -1)[heading])
            view_reward = np.float32(0)
            for tap in range(len(reductions)):
                sensed = np.uint32(position + window.tap_offsets[heading, tap])
                view_reward += (
                    reductions[tap] * window.view_rewards[sensed] * np.float32(remaining[sensed])
                )
            total = beam.returns[parent] + weight.view_weight * view_reward * np.float32(
                1 / _UNSENSED
            )
            is_unvisited = np.float32(remaining[position] != _VISITED)
            total += weight.find_weight * window.find_rewards[position] * is_unvisited

            index = beam.candidate_ids[position, heading] - 1
            if index < 0:
                index, count = count, count + 1
                beam.candidate_ids[position, heading] = count
            elif total <= beam.candidate_returns[index]:
                continue
            candidate, beam.candidate_returns[index] = beam.candidates[index], total
            candidate.cell, candidate.window_index = cell, position
            candidate.heading, candidate.parent = heading, parent
    return count


@inlined
def _select_best_candidates(beam: Beam, step: int, candidate_count: int) -> int:
    """Fill the beam, and return its size. Ranking by counting is branch-free, and beats a sort."""
    nodes, returns = beam.nodes[step], beam.candidate_returns
    path_count = min(candidate_count, len(nodes))
    for rank in range(path_count):
        nodes[rank].parent = _UNFILLED
    for index in range(candidate_count):
        candidate, rank = beam.candidates[index], 0
        beam.candidate_ids[candidate.window_index, candidate.heading] = 0
        for other in range(candidate_count):
            rank += returns[other] > returns[index]
        while rank < path_count and nodes[rank].parent != _UNFILLED:  # a tie
            rank += 1
        if rank < path_count:
            nodes[rank], beam.returns[rank] = candidate, returns[index]
    return path_count


@inlined
def _update_remaining(
    beam: Beam, window: RewardWindow, reductions: Array, window_size: int, step: int, path: int
) -> None:
    """Copy the parent's remaining rewards, less those that the path's last node claims."""
    node = beam.nodes[step, path]
    source, remaining = beam.remaining[(step - 1) & 1, node.parent], beam.remaining[step & 1, path]
    for index in range(window_size):
        remaining[index] = source[index]
    remaining[node.window_index] = _VISITED
    for tap in range(len(reductions)):
        sensed = np.uint32(node.window_index + window.tap_offsets[node.heading, tap])
        # Every reduction is below 1, so readings alone never lower a cell to _VISITED.
        remaining[sensed] -= np.uint8(np.float32(remaining[sensed]) * reductions[tap])
