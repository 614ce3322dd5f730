"""Routes of any shape: annealed tours over the most valuable cells of a lattice."""

import math
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import ndimage, spatial

from baselines.field.flight_model import FlightModel
from baselines.field.planners.annealing import anneal_tours
from baselines.field.planners.patterns import apply_drift
from baselines.field.planners.surrogate import Surrogate
from baselines.field.planners.tour_costs import (
    FIRST_NODE,
    LAUNCH,
    NO_NODE,
    UNVISITED,
    AnnealingParameters,
    Graph,
    Tours,
)
from baselines.field.polylines import compute_length, rotate_line
from search_envs.compiled.compiling import allocating_kernel
from search_envs.compiled.handles import Handle
from search_envs.utils.arrays import Array

TIME_DISCOUNT = 0.25
"""The fraction of a detection's value that is lost between the launch and the end of a sortie."""

_ROUND_COUNT = 200  # the temperature, the price and the turn cost are updated between rounds
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.4, 0.04  # in lattice steps
_MIN_TURN_COST = 0.03  # in lattice steps, since straight legs are easier to fly
_NEIGHBOR_COUNT = 12
_NODES_PER_VISIT = 3  # nodes in the graph for each node that the drones can visit


class Lattice(NamedTuple):
    """A regular grid of candidate waypoints.

    Attributes:
        spacing: The distance between rows in metres.
        is_hexagonal: Whether the cells are hexagonal rather than square.
        angle: The direction of the rows in radians.
        offset: The shift of the origin in cells, shape (2,).
    """

    spacing: float
    is_hexagonal: bool
    angle: float
    offset: Array

    @property
    def step(self) -> float:
        """The distance between adjacent cells in metres."""
        return self.spacing / math.sin(math.pi / 3) if self.is_hexagonal else self.spacing


def plan_tours(
    lattice: Lattice,
    surrogate: Surrogate,
    model: FlightModel,
    move_count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Anneal a tour for each drone.

    Args:
        lattice: The candidate waypoints.
        surrogate: The source of their prizes.
        model: The constraints.
        move_count: The total number of moves to propose.
        rng: The source of the moves.

    Returns:
        One feasible route per drone, float64 of shape (points, 2).
    """
    step = lattice.step
    visit_count = max(round(model.drone_count * model.max_length / step), 1)
    graph = _build_graph(lattice, surrogate, model, visit_count)
    nodes = np.arange(FIRST_NODE, min(FIRST_NODE + visit_count, len(graph.points)))
    if len(nodes) < 2:
        line = np.concatenate([np.zeros((1, 2)), graph.points[nodes]])
        return [model.fit_route(line, max_cost)[0] for max_cost in model.max_costs]
    tours = _initialize_tours(graph, nodes, model)
    handles: tuple[Any, Any] = (Handle(graph), Handle(tours))
    price = float(np.quantile(graph.prizes[nodes], 0.15) + 1e-3 * graph.prizes.max()) / step
    min_price, turn_cost = 1e-3 * price, 0.0
    # A move that adds corners must remain possible, so the temperature scales with their cost too.
    scale = step + 1.5 * model.dynamics.stop_cost
    for temperature in np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, _ROUND_COUNT) * scale:
        parameters = AnnealingParameters(
            price, turn_cost + _MIN_TURN_COST * step, TIME_DISCOUNT, model.max_length, temperature
        )
        random_bits = rng.integers(2**62, size=(move_count // _ROUND_COUNT, 2))
        anneal_tours(*handles, parameters, random_bits)
        if not model.dynamics.is_unlimited:
            _update_lengths(graph, tours, model)
        # Feedback control: `price` targets `max_length`, and `turn_cost` 1.2 × `max_points` turns.
        excess = tours.lengths.mean() / model.max_length - 1
        price = max(price * math.exp(np.clip(2 * excess, -0.03, 0.03)), min_price)
        turn_ratio = (
            np.mean([_count_turns(line) for line in _to_lines(graph, tours)]) / model.max_points
        )
        turn_cost = float(
            np.clip(turn_cost + 0.005 * step * np.clip(turn_ratio - 1.2, -1, 1), 0, step / 3)
        )
    return [
        model.fit_route(apply_drift(line, surrogate.drift, model), max_cost)[0]
        for line, max_cost in zip(_to_lines(graph, tours), model.max_costs, strict=True)
    ]


def _update_lengths(graph: Graph, tours: Tours, model: FlightModel) -> None:
    """Set `tours.lengths` to the flight model's costs, which a move only approximates.

    A higher drone's includes its longer take-off and landing.
    """
    for drone, (tour, last) in enumerate(zip(tours.nodes, tours.last_indices, strict=True)):
        cost = model.estimate_cost(graph.points[tour[1 : last + 1 + model.return_to_base]])
        tours.lengths[drone] = cost + model.max_length - model.max_costs[drone]


def _to_lines(graph: Graph, tours: Tours) -> list[Array]:
    """Return the points of each tour's nodes; only an empty tour includes the launch."""
    return [
        graph.points[tour[2 : last + 1] if last > 1 else [LAUNCH]]
        for tour, last in zip(tours.nodes, tours.last_indices, strict=True)
    ]


def _count_turns(line: Array) -> int:
    return int((np.abs(np.diff(line, 2, axis=0)).sum(axis=1) > 1e-3).sum())


def _build_graph(
    lattice: Lattice, surrogate: Surrogate, model: FlightModel, visit_count: int
) -> Graph:
    """Return NO_NODE, LAUNCH and the best cells outside the zones, by decreasing priority."""
    points, prizes, priorities = _evaluate_cells(lattice, surrogate)
    launch = -surrogate.drift[0]
    transit_fractions = (
        np.hypot(*(points - launch).T) * (1 + model.return_to_base) / model.max_length
    )
    priorities *= np.clip(1 - transit_fractions, 0, 1)
    order = np.argsort(-priorities, kind="stable")[: np.count_nonzero(priorities)]
    order = order[~shapely.intersects_xy(model.airspace.buffered_zones, points[order])]
    order = order[: _NODES_PER_VISIT * visit_count + 50]
    points = np.concatenate([[launch, launch], points[order]])
    prizes = np.concatenate([[0, 0], prizes[order]])
    neighbors = np.zeros((len(points), _NEIGHBOR_COUNT), np.int64)
    if len(order) > 1:
        tree = spatial.KDTree(points[FIRST_NODE:])
        nearest = tree.query(points, min(_NEIGHBOR_COUNT + 1, len(order)))[1] + FIRST_NODE
        # A cell's nearest node is itself, but the launch's is a true neighbor.
        neighbors = nearest[:, 1:].take(range(_NEIGHBOR_COUNT), axis=1, mode="wrap")
        neighbors[LAUNCH, -1] = nearest[LAUNCH, 0]
    elevations = model.terrain.compute_bounds(points)[:, 0].copy()
    return Graph(
        points, elevations, prizes, neighbors,
        model.airspace.walls, model.sweep_width, lattice.step, model.dynamics,
    )  # fmt: skip


def _evaluate_cells(lattice: Lattice, surrogate: Surrogate) -> tuple[Array, Array, Array]:
    """Return each cell's point, its prize, and the geometric mean of that and a local average."""
    window, step = surrogate.window, lattice.step
    basis = np.array([[step, 0], [0.5 * lattice.is_hexagonal * step, lattice.spacing]])
    basis = rotate_line(basis, lattice.angle)
    corners = np.array(np.meshgrid(*window.box.T)).reshape(2, -1).T @ np.linalg.inv(basis)
    low, high = corners.min(axis=0) // 1 - 1, corners.max(axis=0) + 1
    cells = np.stack(np.meshgrid(*map(np.arange, low, high, strict=True)), axis=-1).reshape(-1, 2)
    points = (cells + lattice.offset) @ basis
    points = points[((points > window.box[0] - step) & (points < window.box[1] + step)).all(axis=1)]
    pixels = ((points - window.box[0]) / window.side - 0.5).T[::-1]
    cell_side = math.sqrt(step * lattice.spacing) / window.side  # in pixels
    prizes, averages = (
        ndimage.map_coordinates(
            surrogate.smooth_gains(round(sigma * cell_side, 1)), pixels, order=1
        )
        * cell_side**2
        for sigma in (0.3, 1.5)
    )
    return points, prizes, np.sqrt(prizes * averages)


def _initialize_tours(graph: Graph, nodes: Array, model: FlightModel) -> Tours:
    """Give each drone an angular sector of `nodes`, in nearest-neighbor order."""
    node_count = len(graph.points)
    tours = Tours(
        nodes=np.full((model.drone_count, node_count + 4), NO_NODE),
        last_indices=np.zeros(model.drone_count, np.int64),
        lengths=np.zeros(model.drone_count),
        node_drones=np.full(node_count, UNVISITED),
        node_indices=np.zeros(node_count, np.int64),
        scratch=np.zeros((3, 8), np.int64),
    )
    offsets = graph.points[nodes] - graph.points[LAUNCH]
    bearings = np.arctan2(offsets[:, 1], offsets[:, 0])
    order = np.argsort(bearings, kind="stable")
    widest_gap = np.diff(bearings[order], prepend=bearings.max() - math.tau).argmax()
    for drone, sector in enumerate(
        np.array_split(nodes[np.roll(order, -widest_gap)], model.drone_count)
    ):
        visited = _sort_by_nearest_neighbor(graph.points, sector.copy())
        path = [LAUNCH, *visited, *[LAUNCH] * model.return_to_base]
        tours.nodes[drone, 1 : len(path) + 1] = path
        tours.last_indices[drone], tours.lengths[drone] = (
            len(visited) + 1,
            compute_length(graph.points[path]),
        )
        tours.node_drones[visited], tours.node_indices[visited] = drone, np.arange(len(visited)) + 2
    return tours


@allocating_kernel
def _sort_by_nearest_neighbor(points: Array, nodes: Array) -> Array:
    """Reorder `nodes` in place as a greedy path from the launch, and return it."""
    current = LAUNCH
    for index in range(len(nodes)):
        dx = points[nodes[index:], 0] - points[current, 0]
        dy = points[nodes[index:], 1] - points[current, 1]
        nearest = index + (dx**2 + dy**2).argmin()
        nodes[index], nodes[nearest] = nodes[nearest], nodes[index]
        current = nodes[index]
    return nodes
