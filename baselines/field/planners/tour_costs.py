"""The state and the cost function of a team orienteering problem.

The cost of a tour, in metres, is its length plus its turn costs, minus the prizes of its nodes. The
length of a steep leg is its duration times the cruise speed. A prize is a probability, and is
converted to metres by dividing by `price`. The caller adjusts `price` until the tours last as long
as the sortie.

A tour is the array [NO_NODE, LAUNCH, nodes (FIRST_NODE and up)..., LAUNCH or NO_NODE, NO_NODE].
The padding gives every leg two neighboring nodes on each side. An `index` is a position in a tour.
"""

import math
from typing import NamedTuple

from baselines.field.dynamics import Dynamics, compute_corner_cost, compute_slope_cost
from baselines.field.visibility_graph import is_blocked
from search_envs.compiled.compiling import inlined, subroutine
from search_envs.utils.arrays import Array

NO_NODE, LAUNCH, FIRST_NODE = 0, 1, 2
UNVISITED = -1

_LENGTH_TOLERANCE = 0.04  # a metre costs double in a tour that is too long by this fraction


class Graph(NamedTuple):
    """The nodes that tours can visit.

    Attributes:
        points: Metres, float64 of shape (nodes, 2).
        elevations: Of the ground at each node in metres, float64 of shape (nodes,).
        prizes: The probability that a visit detects, float64 of shape (nodes,).
        neighbors: The nearest nodes to each, int64 of shape (nodes, neighbors).
        walls: `Airspace.walls`, which no leg may cross.
        sweep_width: In metres.
        step: The distance between adjacent nodes in metres.
        dynamics: The limits that make corners and slopes cost time.
    """

    points: Array
    elevations: Array
    prizes: Array
    neighbors: Array
    walls: Array
    sweep_width: float
    step: float
    dynamics: Dynamics


class Tours(NamedTuple):
    """The state of the annealing. Arrays are int64, except `lengths`.

    Attributes:
        nodes: Each drone's tour, shape (drones, nodes + 4).
        last_indices: The index of each tour's last node before the return, shape (drones,).
        lengths: Metres, float64 of shape (drones,).
        node_drones: The drone that visits each node, or UNVISITED, shape (nodes,).
        node_indices: The index of each visited node in its tour, shape (nodes,).
        scratch: Buffers for the node sequences of a proposed move, shape (3, 8).
    """

    nodes: Array
    last_indices: Array
    lengths: Array
    node_drones: Array
    node_indices: Array
    scratch: Array


class AnnealingParameters(NamedTuple):
    """The cost function and temperature of one round.

    Attributes:
        price: The marginal probability of detection per metre.
        turn_cost: The cost of a waypoint in metres, since a mission holds a limited number.
        time_discount: The fraction of a prize that is lost between a tour's start and its end.
        max_length: The target length of each tour in metres.
        temperature: In metres.
    """

    price: float
    turn_cost: float
    time_discount: float
    max_length: float
    temperature: float


@inlined
def measure_leg(graph: Graph, first: int, second: int) -> float:
    """Return the metres between the nodes `first` and `second`, or 0 if either is NO_NODE."""
    if first == NO_NODE or second == NO_NODE:
        return 0.0
    points = graph.points
    dx, dy = points[second, 0] - points[first, 0], points[second, 1] - points[first, 1]
    length, rise = math.sqrt(dx * dx + dy * dy), graph.elevations[second] - graph.elevations[first]
    if rise == 0:
        return length
    # The mean of both directions, so that reversing a path keeps its length.
    forward = compute_slope_cost(graph.dynamics, length, rise)
    return (forward + compute_slope_cost(graph.dynamics, length, -rise)) / 2


@subroutine
def measure_path(graph: Graph, path: Array) -> float:
    """Return the sum of `measure_leg` along the nodes of `path`."""
    length = 0.0
    for index in range(len(path) - 1):
        length += measure_leg(graph, path[index], path[index + 1])
    return length


@subroutine
def _compute_turn_cost(
    graph: Graph, parameters: AnnealingParameters, before: int, node: int, after: int
) -> float:
    """Return `turn_cost`, plus the costs of the time lost and the area covered twice at `node`.

    That area is a fit to r²(tan(θ/2) − θ/2), for a turn by θ and half a sweep width r.
    """
    if before == NO_NODE or node <= LAUNCH or after == NO_NODE:
        return 0.0
    points = graph.points
    x0, y0 = points[node, 0] - points[before, 0], points[node, 1] - points[before, 1]
    x1, y1 = points[after, 0] - points[node, 0], points[after, 1] - points[node, 1]
    cosine = (x0 * x1 + y0 * y1) / math.sqrt((x0 * x0 + y0 * y0) * (x1 * x1 + y1 * y1) + 1e-9)
    if cosine > 0.999:
        return 0.0
    sharpness = (1 - cosine) / 2
    overlap = graph.sweep_width * 0.165 * sharpness**2 / (1.25 - sharpness)
    return float(
        parameters.turn_cost
        + overlap * graph.prizes[node] / (graph.step * parameters.price)
        + compute_corner_cost(graph.dynamics, cosine)
    )


@inlined
def sum_leg_turns(
    graph: Graph, parameters: AnnealingParameters, a: int, b: int, c: int, d: int
) -> float:
    """Return the turn costs at both ends of the leg from b to c, in the path a, b, c, d."""
    return _compute_turn_cost(graph, parameters, a, b, c) + _compute_turn_cost(
        graph, parameters, b, c, d
    )


@inlined
def sum_turns_after(
    graph: Graph, parameters: AnnealingParameters, tour: Array, index: int
) -> float:
    """Return the turn costs at both ends of the leg that starts at `tour[index]`."""
    return sum_leg_turns(
        graph, parameters, tour[index - 1], tour[index], tour[index + 1], tour[index + 2]
    )


@subroutine
def sum_path_turns(graph: Graph, parameters: AnnealingParameters, path: Array) -> float:
    """Return the turn costs at all nodes of `path` except its ends."""
    cost = 0.0
    for index in range(1, len(path) - 1):
        cost += _compute_turn_cost(graph, parameters, path[index - 1], path[index], path[index + 1])
    return cost


@inlined
def compute_length_cost(
    tours: Tours, parameters: AnnealingParameters, drone: int, change: float
) -> float:
    """Return the cost of adding `change` metres. It rises with the length, to balance the tours."""
    excess = (tours.lengths[drone] + change / 2) / parameters.max_length - 1
    return float(change * min(max(1 + excess / _LENGTH_TOLERANCE, 0.5), 4.0))


@subroutine
def is_leg_clear(graph: Graph, first: int, second: int) -> bool:
    """Return whether the leg between the nodes `first` and `second` crosses no wall."""
    if first == NO_NODE or second == NO_NODE:
        return True
    start, end = graph.points[first], graph.points[second]
    return not is_blocked(graph.walls, start[0], start[1], end[0], end[1])


@inlined
def is_path_clear(graph: Graph, path: Array) -> bool:
    """Check the legs of `path` except the first and the last, which a move does not change."""
    for index in range(1, len(path) - 2):
        if not is_leg_clear(graph, path[index], path[index + 1]):
            return False
    return True
