"""POMCP (Silver and Veness, "Monte-Carlo Planning in Large POMDPs"), on a vector env.

It plays `UncertainSearch-v0`, and shows how to search a tree with `imagine`, `snapshot` and
`restore`. A decision takes 256 simulations by default. Inside the tree it selects by UCB1, with the
bonus `exploration` × √(log(1 + node visits) / (move visits + 8)). Beyond the tree, a rollout policy
flies toward the view's most probable cells. It differs from the paper in four ways:

- Particles come from the filter of `bayes`, and each decision builds a new tree.
- Simulations run in batches in a vector env, and the tree is updated between batches.
- At the root, every particle tries every move with the same noise, in place of UCB1.
- The tree branches on the find and the three nearest readings, and not on all readings.
"""

from typing import Any, ClassVar, override

import numpy as np

from baselines.flight.bayes.filter_planner import FilterPlanner
from baselines.flight.pomcp.tree import (
    MOVE_COUNT,
    NO_NODE,
    SearchTrees,
    encode_outcomes,
    get_move_masks,
    select_rollout_moves,
)
from baselines.flight.posterior_sampling import imagine
from baselines.flight.transit import Transit
from baselines.methods.observations import TeamState
from baselines.planner import Memory, Parameter, Problem
from search_envs.adapters.vector import SearchVectorEnv
from search_envs.config.checks import chance, number, whole
from search_envs.flight.settings import FlightSettings, SoloSettings
from search_envs.utils.arrays import Array, Observation, index_batch
from search_envs.world.actions import Action
from search_envs.world.random import derive_keys

_MAX_CELLS_PER_ENV = 2**17
"""Several observations use one vector env, as long as its worlds fit in the CPU cache."""


class Pomcp(FilterPlanner):
    """Monte Carlo tree search in worlds sampled from the posterior of `bayes`."""

    tunable: ClassVar = {
        "particles": Parameter(32, whole(1, 1024), "number of worlds simulated in one batch"),
        "rounds": Parameter(
            2, whole(1, 64), "number of batches: a decision has 4 × particles × rounds simulations"
        ),
        "depth": Parameter(8, whole(1, 256), "length of a simulation, in steps", (5, 8)),
        "discount": Parameter(
            0.9, chance, "discount factor: a find t steps ahead counts discount^t", (0.8, 0.9)
        ),
        "exploration": Parameter(
            0.1,
            number(0, 100),
            "UCB1 constant: bonus = exploration × √(log(1 + node visits) / (move visits + 8))",
            (0.1, 0.5),
        ),
        "preference": Parameter(
            0.04,
            number(0, 100),
            "bonus added to the value of the rollout policy's move, in finds",
            (0.02, 0.04, 0.1, 0.2),
        ),
    } | FilterPlanner.tunable

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.transit = Transit.from_settings(self.settings)
        self._envs_by_batch_size: dict[int, SearchVectorEnv] = {}

    @classmethod
    @override
    def supports_settings(cls, settings: FlightSettings) -> bool:
        return isinstance(settings, SoloSettings)

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        self.update_belief(observation, team, memory)
        actions = np.full(team.ages.shape, Action.HOVER)
        running = np.flatnonzero(observation["time_left"] > 0)
        chunk_size = max(_MAX_CELLS_PER_ENV // (self.parameters["particles"] * self.cell_count), 1)
        for first in range(0, len(running), chunk_size):
            indices = running[first : first + chunk_size]
            state, views = index_batch(memory, indices), observation["view"][indices]
            actions[indices, 0] = self._search_trees(state, views)
        # No simulation is long enough to reach a distant region.
        cells = team.poses[..., :2] @ (self.graph.columns, 1)
        self.transit.replace_actions(self.graph, team, observation["counts"], cells, actions)
        return actions

    def _search_trees(self, state: Memory, views: Array) -> Array:
        """Return each root's best move. Every particle tries all moves with common noise."""
        particles, rounds, exploration, preference = (
            self.parameters[name] for name in ("particles", "rounds", "exploration", "preference")
        )
        trees = SearchTrees(len(views), MOVE_COUNT * particles * rounds, exploration, preference)
        roots, particle = np.divmod(np.arange(len(views) * particles), particles)
        for round_index in range(rounds):
            worlds = self._sample_worlds(
                state, derive_keys(state["key"], round_index) >> np.uint64(1)
            )
            snapshot = worlds.snapshot()
            for turn in range(MOVE_COUNT):
                worlds.restore(snapshot)
                self._run_simulations(worlds, trees, roots, (particle + turn) % MOVE_COUNT)
        return trees.select_root_moves(select_rollout_moves(views), get_move_masks(views))

    def _run_simulations(
        self, worlds: SearchVectorEnv, trees: SearchTrees, nodes: Array, moves: Array
    ) -> None:
        """Step each world through the tree, then by the rollout policy, and back up its return."""
        path, running = [], np.ones(len(nodes), np.bool_)
        while True:
            views, rewards, terminated, *_ = worlds.step(moves)
            path.append((nodes, moves, rewards * running))
            running &= ~terminated
            if len(path) == self.parameters["depth"] or not running.any():
                break
            nodes, moves = _advance_nodes(trees, np.where(running, nodes, NO_NODE), moves, views)
        returns = np.zeros(len(nodes))
        for nodes, moves, rewards in reversed(path):
            returns = rewards + self.parameters["discount"] * returns
            trees.record_returns(nodes, moves, returns)

    def _sample_worlds(self, state: Memory, seeds: Array) -> SearchVectorEnv:
        batch_size, envs = len(seeds), self._envs_by_batch_size
        options: dict[str, Any] = {"observation": "view", "threads": 1}
        if batch_size in envs:
            options = {"into": envs[batch_size]}
        particles = self.parameters["particles"]
        envs[batch_size] = imagine(self, state, particles, seeds.tolist(), **options)
        return envs[batch_size]

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Omit the envs, which hold no state between decisions."""
        return vars(self) | {"_envs_by_batch_size": {}}


def _advance_nodes(
    trees: SearchTrees, nodes: Array, moves: Array, views: Array
) -> tuple[Array, Array]:
    """Return the child nodes and the next moves: by UCB1 in the tree, else by rollout policy."""
    in_tree, next_moves = np.flatnonzero(nodes != NO_NODE), select_rollout_moves(views)
    if len(in_tree):
        outcomes = encode_outcomes(views)[in_tree]
        nodes[in_tree] = trees.expand_children(nodes[in_tree], moves[in_tree], outcomes)
        in_tree = in_tree[nodes[in_tree] != NO_NODE]
        next_moves[in_tree] = trees.select_moves(
            nodes[in_tree], next_moves[in_tree], get_move_masks(views)[in_tree]
        )
    return nodes, next_moves
