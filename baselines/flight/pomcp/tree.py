"""Search trees over histories of moves and outcomes, traversed by a batch of simulations.

The functions are the search's domain knowledge: legal moves, the rollout policy and the outcomes.
Each takes `views`, a float32 (worlds, view size) batch of `"view"` observations.
"""

import numpy as np

from search_envs.compiled.simd_window import WINDOW_SIDE
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world import view

MOVE_COUNT = 4
"""The search never hovers."""
OUTCOME_COUNT = 16

_SUPPORT_WEIGHT, _DECAY = 0.6, 0.3
_OFFSETS = np.indices((WINDOW_SIDE, WINDOW_SIDE)).reshape(2, -1, 1).T - view.RADIUS
_DISTANCES = np.abs(_OFFSETS - STEP_OFFSETS[:MOVE_COUNT, np.newaxis]).sum(axis=-1).T
"""(window cells, moves): the distance from the cell that the move leads to."""
_DISTANCE_WEIGHTS = np.ascontiguousarray(_DECAY**_DISTANCES.T, np.float32)
_DESTINATION_INDICES = view.SUPPORT.start + _DISTANCES.argmin(axis=0)
_OUTCOME_INDICES = np.r_[view.SIGHTINGS.stop - 5 : view.SIGHTINGS.stop - 2, view.FOUND.start]
"""The view's readings of the three cells just ahead, and its flag for a find."""
_OUTCOME_BITS = 2 ** np.arange(len(_OUTCOME_INDICES))


def get_move_masks(views: Array) -> Array:
    """Return whether each move leads to a flyable cell in `views`; bool (worlds, 4)."""
    return np.asarray(views[:, _DESTINATION_INDICES] > 0)


def select_rollout_moves(views: Array) -> Array:
    """Apply the rollout policy.

    Args:
        views: The observations.

    Returns:
        Int64 (worlds,): the legal move that maximizes the sum over the window's cells of
        max(mean + 0.6 |support|, 0)³ × 0.3^distance, in the view's channels.
    """
    values = np.maximum(views[:, view.MEAN] + _SUPPORT_WEIGHT * np.abs(views[:, view.SUPPORT]), 0)
    # Not a matrix product, whose rounding would depend on the batch size.
    scores = np.einsum("wc,mc->wm", values * values * values, _DISTANCE_WEIGHTS)
    return np.asarray(np.where(get_move_masks(views), scores, -1).argmax(axis=1))


def encode_outcomes(views: Array) -> Array:
    """Reduce observations to the classes by which the tree branches.

    With all the readings, false alarms would give nearly every simulation its own branch.

    Args:
        views: The observations.

    Returns:
        Int64 (worlds,), below `OUTCOME_COUNT`: bits for the three nearest readings and a find.
    """
    return np.asarray((views[:, _OUTCOME_INDICES] > 0) @ _OUTCOME_BITS)


NO_NODE = -1
"""The node of a simulation that has left the tree."""
_PRIOR_VISITS = 8
"""Each move starts with this many virtual visits at the mean return of its node."""


class SearchTrees:
    """Several trees in one node pool. A node is a history; the first nodes are the roots.

    The methods take integer arrays with an entry per simulation.

    Args:
        root_count: The number of trees.
        simulation_count: The most simulations per tree. Each adds at most one node.
        exploration: The UCB1 constant.
        preference: The bonus of the rollout policy's move.
    """

    def __init__(
        self, root_count: int, simulation_count: int, exploration: float, preference: float
    ) -> None:
        capacity = root_count * (1 + simulation_count)
        self.exploration, self.preference = exploration, preference
        self.visits, self.return_sums = np.zeros((2, capacity, MOVE_COUNT))
        self.children = np.full((capacity, MOVE_COUNT, OUTCOME_COUNT), NO_NODE, np.int32)
        self.root_count = self.node_count = root_count

    def select_moves(self, nodes: Array, rollout_moves: Array, masks: Array) -> Array:
        """Choose moves by UCB1.

        Args:
            nodes: (n,): the simulations' nodes.
            rollout_moves: (n,): the moves that get the bonus `preference`.
            masks: Bool (n, 4): the legal moves.

        Returns:
            Int64 (n,).
        """
        visits, sums = self.visits[nodes], self.return_sums[nodes]
        node_visits = visits.sum(axis=1, keepdims=True)
        mean = sums.sum(axis=1, keepdims=True) / np.maximum(node_visits, 1)
        values = (sums + _PRIOR_VISITS * mean) / (visits + _PRIOR_VISITS)
        values += self.exploration * np.sqrt(np.log1p(node_visits) / (visits + _PRIOR_VISITS))
        return self._select_best(values, rollout_moves, masks)

    def select_root_moves(self, rollout_moves: Array, masks: Array) -> Array:
        """Return each root's move by mean return; `rollout_moves` and `masks` as `select_moves`."""
        roots = slice(self.root_count)
        return self._select_best(self.return_sums[roots] / self.visits[roots], rollout_moves, masks)

    def _select_best(self, values: Array, rollout_moves: Array, masks: Array) -> Array:
        values[np.arange(len(values)), rollout_moves] += self.preference
        return np.asarray(np.where(masks, values, -np.inf).argmax(axis=1))

    def expand_children(self, nodes: Array, moves: Array, outcomes: Array) -> Array:
        """Descend one level, and add the children that are missing.

        Args:
            nodes: (n,): the simulations' nodes.
            moves: (n,): the moves taken there.
            outcomes: (n,): the observation classes that followed.

        Returns:
            (n,): the children; `NO_NODE` where the node was unvisited and is no root.
        """
        children = self.children.reshape(-1)
        edges = (nodes * MOVE_COUNT + moves) * OUTCOME_COUNT + outcomes
        stays_in_tree = self.visits[nodes].any(axis=1) | (nodes < self.root_count)
        new_edges = np.unique(edges[stays_in_tree & (children[edges] == NO_NODE)])
        children[new_edges] = self.node_count + np.arange(len(new_edges))
        self.node_count += len(new_edges)
        return np.where(stays_in_tree, children[edges], NO_NODE)

    def record_returns(self, nodes: Array, moves: Array, returns: Array) -> None:
        """Add a visit and `returns` to `moves` at `nodes`, all (n,). `NO_NODE` is skipped."""
        in_tree = nodes != NO_NODE
        edges = nodes[in_tree], moves[in_tree]
        np.add.at(self.visits, edges, 1)
        np.add.at(self.return_sums, edges, returns[in_tree])
