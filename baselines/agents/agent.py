"""A trained network behind the `Planner` interface."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np

from baselines.agents.cnn import Cnn
from baselines.agents.custom_network import CustomNetwork
from baselines.agents.network import Layout, Network
from baselines.agents.odometry_map import OdometryMap
from baselines.agents.run_directory import RunMetadata
from baselines.agents.spatial_memory import SpatialMemory, TraceMap
from baselines.families.family import get_family
from baselines.planner import Memory, Planner, Problem
from baselines.storage.wrapper_names import contains_wrappers
from search_envs.config.settings import Settings
from search_envs.core.resolver import parse_stored_settings
from search_envs.utils.arrays import Array, Observation, get_batch_size, index_batch
from search_envs.world.random import uniforms

type Extractor = Cnn | SpatialMemory | OdometryMap | CustomNetwork

_MAX_CHUNK_ACTIVATIONS = 2**17
"""Views are processed in chunks, so that a layer's output stays in the CPU cache."""


class Agent(Planner):
    """Runs the network on each vehicle's view, so a team's agent also controls the central env.

    Attributes:
        network: The policy network.
        extractor: Computes its input from a view; None if that input is the view.
        run: The metadata of the training run.
        wrapper_statistics: The running statistics of the wrappers in `run.wrappers` when the
            weights were saved, by name. Empty if the run stored none.
        sample: Whether actions are sampled from the softmax of the scores, instead of the argmax.
        exploration_rate: If not 0, sampling is epsilon-greedy with this epsilon instead.
        layout: The sizes of the env's observations and actions.
    """

    observation = None
    exploration_rate = 0.0

    def __init__(
        self,
        problem: Problem,
        seed: int,
        network: Network,
        run: RunMetadata,
        wrapper_statistics: dict[str, Array],
        extractor: Extractor | None = None,
    ) -> None:
        super().__init__(problem, seed)
        self.network = network
        self.extractor = extractor
        maps = extractor.trace_map if isinstance(extractor, SpatialMemory) else extractor
        self._trace_map = maps if isinstance(maps, TraceMap | OdometryMap) else None
        self.run = run
        self.wrapper_statistics = wrapper_statistics
        self.sample = run.sample
        self.require_compatible_settings(problem.settings)
        self.layout = Layout.from_problem(problem, is_joint=run.network.is_custom)
        # A wrapper may have transformed the view, so that the masks cannot be read from it.
        has_no_masks = run.wrappers or run.observation == "map"
        self._read_masks = None if has_no_masks else get_family(problem.env_id).read_action_masks
        self.takes_masks = problem.has_masks and (not self._read_masks or bool(problem.wrappers))
        offsets = itertools.accumulate(self.layout.action_sizes, initial=0)
        self._score_slices = [slice(*bounds) for bounds in itertools.pairwise(offsets)]
        architecture = network.architecture
        passes_per_view = self.layout.action_count if architecture.action_features else 1
        activation_count = max(architecture.hidden) * passes_per_view
        if extractor:
            activation_count = max(activation_count, architecture.features, self.layout.view_size)
        self._chunk_size = max(1, _MAX_CHUNK_ACTIVATIONS // activation_count)

    @override
    def require_compatible_settings(self, settings: Settings) -> None:
        """Reject a cost above the highest in training: the view does not include the costs."""
        if isinstance(self.extractor, SpatialMemory):
            self.extractor.require_compatible_settings(settings)
        for name in get_family(self.problem.env_id).reward_settings:
            cost = getattr(settings, name) or 0
            if cost and cost > (trained_cost := _find_max_setting(self.run, name)):
                raise ValueError(
                    f"this agent was trained with a {name} of {trained_cost:g}, and would not "
                    f"account for {cost:g}: train one with search-train --set {name}={cost:g}"
                )

    def make_stochastic(self) -> Self:
        """Return a copy that samples its actions, as at the end of its training."""
        agent = copy.copy(self)
        agent.exploration_rate = float(self.run.hyperparameters.get("exploration_final_eps", 0))
        agent.sample = self.run.algorithm != "DQN" or agent.exploration_rate > 0
        return agent

    @override
    def remember(self, observation: Observation) -> Memory:
        shape = (get_batch_size(observation), self.layout.vehicle_count)
        memory = {"lstm": np.zeros((*shape, 2, self.network.architecture.lstm))}
        if maps := self._trace_map:
            memory["traces"] = np.zeros((*shape, *maps.trace_shape), maps.trace_dtype)
        return memory

    @override
    def bytes_per_row(self) -> int:
        byte_count = self._trace_map.trace_bytes if self._trace_map else 0
        return 2 * self.layout.vehicle_count * byte_count  # and a copy

    def compute_scores(self, observation: Observation, memory: Memory) -> Array:
        """Score every action, and advance any LSTM or map by one step.

        Args:
            observation: A batch of the env's observations.
            memory: As `remember` returns it, optionally with "masks". Updated in place.

        Returns:
            float32, shape (batch, sum(layout.action_sizes)). A masked action scores -inf.

        Raises:
            ValueError: If the env has masks, and neither `memory` nor the view provides them.
        """
        views: Any = observation.get("view") if isinstance(observation, dict) else observation
        if isinstance(self.extractor, CustomNetwork):
            inputs = (
                observation if self.run.observation == self.problem.settings.observation else views
            )
        else:
            inputs = views = np.asarray(views).reshape(-1, self.layout.view_size)
        view_count = get_batch_size(inputs)
        states = {
            name: memory[name].reshape(view_count, *memory[name].shape[2:])
            for name in memory.keys() & {"lstm", "traces"}
        }
        scores = np.empty((view_count, self.layout.action_count), np.float32)
        for start in range(0, view_count, self._chunk_size):
            chunk = slice(start, start + self._chunk_size)
            features = index_batch(inputs, chunk)
            if isinstance(self.extractor, OdometryMap):
                features = self.extractor.advance_traces(features, states["traces"][chunk])
            elif isinstance(self.extractor, SpatialMemory):
                features = self.extractor.extract_features(features, states["traces"][chunk])
            elif self.extractor:
                features = self.extractor.extract_features(features)
            scores[chunk] = self.network.compute_scores(features, states["lstm"][chunk])
        if "masks" in memory:
            scores[~memory["masks"].reshape(scores.shape)] = -np.inf
        elif self._read_masks is not None:
            scores[~self._read_masks(views)] = -np.inf
        elif self.takes_masks:
            raise ValueError("this agent cannot read the masks from its view: pass action_masks=")
        return scores.reshape(get_batch_size(observation), -1)

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        scores = self.compute_scores(observation, memory)
        actions = [
            _sample_actions(
                scores[:, columns], uniforms(memory["key"], index), self.exploration_rate
            )
            if self.sample
            else scores[:, columns].argmax(axis=1)
            for index, columns in enumerate(self._score_slices)
        ]
        return np.stack(actions, axis=1) if self.problem.action_space.shape else actions[0]


def require_wrappers(run: RunMetadata, wrapper_names: Sequence[str]) -> None:
    """Check that an agent acts under the wrappers that it was trained under.

    Args:
        run: The agent's training run.
        wrapper_names: The env's wrappers, innermost first. Additional wrappers are allowed.

    Raises:
        ValueError: If `run.wrappers` is not a subsequence of `wrapper_names`.
    """
    if not contains_wrappers(wrapper_names, run.wrappers):
        run.require_wrappers(wrapper_names)


def _find_max_setting(run: RunMetadata, name: str) -> float:
    """Return the highest value that the setting `name` had in training. None counts as 0."""
    return max(
        getattr(parse_stored_settings(run.env_id, values), name) or 0 for values in run.all_variants
    )


def _sample_actions(scores: Array, uniform_samples: Array, exploration_rate: float) -> Array:
    """Sample an index per row of `scores`, (n, k), by inverse CDF from n samples in [0, 1)."""
    weights = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    if exploration_rate:
        is_allowed = np.isfinite(scores)
        weights = is_allowed * exploration_rate / is_allowed.sum(axis=1, keepdims=True)
        weights[np.arange(len(scores)), scores.argmax(axis=1)] += 1 - exploration_rate
    cumulative = weights.cumsum(axis=1)
    return np.asarray((cumulative <= uniform_samples[:, None] * cumulative[:, -1:]).sum(axis=1))
