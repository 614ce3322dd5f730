"""Breadth-first search over the flyable cells of a grid. A cell is a row-major flat index.

A search is `start_search`, then `follow_edge` on the queued cells in order, then `clear_search`.
The caller decides when to stop, so a search takes time in proportion to the cells that it visits.
"""

from typing import NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, HEADING, ROW
from search_envs.world.motion import shift_map

NO_CELL = -1
"""The index of a cell that is off the grid or not flyable."""


class GridGraph(NamedTuple):
    """The moves between flyable cells.

    Attributes:
        neighbors: Int32 (cells, 4). The adjacent cell in each heading, or `NO_CELL`.
        rows: The grid's height.
        columns: The grid's width.
    """

    neighbors: Array
    rows: int
    columns: int

    @classmethod
    def from_mask(cls, flyable: Array) -> GridGraph:
        """Return the graph of the true cells of `flyable`, bool (rows, columns)."""
        labels = flyable * np.arange(1, flyable.size + 1, dtype=np.int32).reshape(flyable.shape)
        neighbors = [shift_map(labels, (heading + 2) % 4) - 1 for heading in range(4)]
        return cls(np.stack(neighbors, axis=-1).reshape(-1, 4), *flyable.shape)


class SearchBuffers(NamedTuple):
    """The scratch arrays of a breadth-first search, each int32 (cells,).

    Attributes:
        queue: The cells reached, nearest first.
        depth: 1 + a cell's distance from the start, or 0 if it has not been reached.
        first_moves: A bit for each heading that begins a shortest path to the cell.
    """

    queue: Array
    depth: Array
    first_moves: Array

    @classmethod
    def from_graph(cls, graph: GridGraph) -> SearchBuffers:
        """Return zeroed buffers for `graph`."""
        return cls(*np.zeros((3, len(graph.neighbors)), np.int32))


class Box(NamedTuple):
    """A rectangle of `rows` × `columns` cells from (`top`, `left`). It may exceed the grid."""

    top: int
    left: int
    rows: int
    columns: int


@inlined
def get_cell(graph: GridGraph, pose: Array) -> int:
    """Return the cell of `graph` under `pose`, (row, column, heading)."""
    return int(pose[ROW] * graph.columns + pose[COLUMN])


@inlined
def measure_distance(position: Array | tuple[int, int], row: int, column: int) -> int:
    """Return the Manhattan distance from `position`, (row, column, ...), to `row`, `column`."""
    return int(abs(position[ROW] - row) + abs(position[COLUMN] - column))


@inlined
def make_box(graph: GridGraph, center: Array | tuple[int, int], radius: int, padding: int) -> Box:
    """Return the square of `radius` around `center`, clipped to `graph`, plus `padding` a side."""
    top, bottom = max(center[ROW] - radius, 0), min(center[ROW] + radius + 1, graph.rows)
    left, right = max(center[COLUMN] - radius, 0), min(center[COLUMN] + radius + 1, graph.columns)
    rows, columns = bottom - top + 2 * padding, right - left + 2 * padding
    return Box(top - padding, left - padding, rows, columns)


@inlined
def start_search(buffers: SearchBuffers, cell: int) -> int:
    """Queue `cell` in the cleared `buffers`, and return the queue's length, 1."""
    buffers.queue[0], buffers.depth[cell] = cell, 1
    return 1


@inlined
def follow_edge(buffers: SearchBuffers, depth: int, neighbor: int, length: int) -> tuple[bool, int]:
    """Queue the end of an edge, unless it has been reached already.

    Args:
        buffers: The search's state.
        depth: `buffers.depth` of the edge's start.
        neighbor: The edge's end, or `NO_CELL`.
        length: The queue's length.

    Returns:
        Whether the edge lies on a shortest path to `neighbor`, and the queue's new length.
    """
    if neighbor == NO_CELL or 0 < buffers.depth[neighbor] <= depth:
        return False, length
    if buffers.depth[neighbor] == 0:
        buffers.queue[length], buffers.depth[neighbor] = neighbor, depth + 1
        buffers.first_moves[neighbor] = 0
        length += 1
    return True, length


@inlined
def clear_search(buffers: SearchBuffers, length: int) -> None:
    """Reset the `length` queued cells of `buffers` for the next search."""
    for index in range(length):
        buffers.depth[buffers.queue[index]] = 0


@inlined
def find_best_goal(
    graph: GridGraph,
    buffers: SearchBuffers,
    pose: Array,
    scores: Array,
    max_score: float,
    travel_cost: float,
    max_steps: int,
) -> tuple[float, int, int]:
    """Find the cell that maximizes score − `travel_cost` × shortest-path distance.

    Args:
        graph: The flyable cells.
        buffers: Cleared scratch arrays. They are left cleared.
        pose: The start: row, column and heading.
        scores: Float64 (1, cells), or (4, cells) if a score depends on the arrival heading.
        max_score: An upper bound on `scores`. The search stops where even it could not win.
        travel_cost: The cost per step.
        max_steps: The largest distance to consider.

    Returns:
        The maximum, its cell, and a bit for each heading that begins a shortest path there.
        They are (−inf, `NO_CELL`, 0) if no other cell with a finite score is reachable.
    """
    best_value, goal, goal_moves = -np.inf, NO_CELL, 0
    index, length = 0, start_search(buffers, get_cell(graph, pose))
    while index < length:
        cell = buffers.queue[index]
        steps = buffers.depth[cell]
        if steps > max_steps or max_score - travel_cost * steps < best_value:
            break
        for turn in range(4):
            heading = (pose[HEADING] + turn) & 3  # ties go to the current heading
            neighbor = graph.neighbors[cell, heading]
            is_shortest, length = follow_edge(buffers, steps, neighbor, length)
            if is_shortest:
                moves = buffers.first_moves[cell] if index else 1 << heading
                buffers.first_moves[neighbor] |= moves
                value = scores[heading & (len(scores) - 1), neighbor] - travel_cost * steps
                if value > best_value:
                    best_value, goal, goal_moves = value, neighbor, moves
                elif value == best_value and neighbor == goal:
                    goal_moves |= moves
        index += 1
    clear_search(buffers, length)
    return best_value, goal, goal_moves


@inlined
def select_move(graph: GridGraph, pose: Array, first_moves: int, scores: Array) -> int:
    """Choose among the shortest paths to a goal the one whose next cell scores highest.

    Args:
        graph: The flyable cells.
        pose: The vehicle's row, column and heading.
        first_moves: The heading bits from `find_best_goal`.
        scores: As for `find_best_goal`.

    Returns:
        The action; `Action.HOVER` if `first_moves` is 0.
    """
    cell = get_cell(graph, pose)
    best_score, action = 0.0, Action.HOVER.value
    for turn in range(4):
        heading = (pose[HEADING] + turn) & 3
        if first_moves >> heading & 1:
            score = scores[heading & (len(scores) - 1), graph.neighbors[cell, heading]]
            if action == Action.HOVER or score > best_score:
                best_score, action = score, turn
    return action
