"""The policy network in NumPy, for inference without torch. `train.networks` is its torch twin."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium import spaces
from pydantic import Field

from baselines.agents.cnn import CnnSpec
from baselines.agents.custom_network import CustomNetworkSpec
from baselines.agents.odometry_map import OdometryMapSpec
from baselines.agents.spatial_memory import SpatialMemorySpec
from baselines.families.family import get_family
from baselines.planner import Problem
from search_envs.config.checks import make_sequence_validator, whole
from search_envs.utils.arrays import Array

type ExtractorSpec = Annotated[
    CnnSpec | SpatialMemorySpec | OdometryMapSpec | CustomNetworkSpec, Field(discriminator="kind")
]

EXTRACTOR_PREFIX = "extractor."
"""Begins the name of each stored array of a features extractor."""
MAX_BLOCKS = 16
_LAYER_NORM_EPSILON = 1e-5  # torch's default
_validate_layer_widths = make_sequence_validator(whole(1, 4096), 1, 8)


@dataclass(frozen=True)
class Layout:
    """How an observation and an action divide among the vehicles that one policy controls.

    Attributes:
        vehicle_count: 1, except on a central env.
        view_size: The length of one vehicle's view.
        action_sizes: The number of choices in each component of the joint action.
    """

    vehicle_count: int
    view_size: int
    action_sizes: tuple[int, ...]

    @classmethod
    def from_problem(cls, problem: Problem, *, is_joint: bool = False) -> Layout:
        """Return the layout of the spaces of `problem`; if `is_joint`, as those of one vehicle."""
        space, actions = problem.observation_space, problem.action_space
        view_space = space.get("view", space) if isinstance(space, spaces.Dict) else space
        sizes = [int(actions.n)] if isinstance(actions, spaces.Discrete) else actions.nvec.tolist()
        is_split = get_family(problem.env_id).view_per_vehicle and not is_joint
        vehicle_count = len(sizes) if is_split else 1
        return cls(vehicle_count, spaces.flatdim(view_space) // vehicle_count, tuple(sizes))

    @property
    def action_count(self) -> int:
        """The number of scores per vehicle."""
        return sum(self.action_sizes) // self.vehicle_count


@dataclass(frozen=True)
class Architecture:
    """A ReLU multilayer perceptron from one vehicle's view to a score per action.

    A view holds `action_features` values for each action, followed by `features` global values.

    Attributes:
        features: The number of values in the view that belong to no single action.
        hidden: The widths of the hidden layers.
        outputs: The number of actions, or 1 if `action_features` is not 0.
        action_features: If not 0, the layers run once per action, on that action's features and
            a summary of the view, so the network fits any number of actions.
        lstm: If not 0, the layers also read an LSTM of this width, which a ReLU encoder feeds.
        blocks: The number of residual blocks `x + W2 relu(W1 x + b)` after the hidden layers. If
            not 0, a layer normalization without parameters precedes the output layer.
        extractor: If not None, it computes the `features` from the observation.
    """

    features: int
    hidden: tuple[int, ...]
    outputs: int
    action_features: int = 0
    lstm: int = 0
    blocks: int = 0
    extractor: ExtractorSpec | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", _validate_layer_widths("hidden", self.hidden))
        for name in ("features", "action_features", "lstm"):
            whole(0, 10**9)(name, getattr(self, name))
        whole(0, MAX_BLOCKS)("blocks", self.blocks)
        whole(1, 1 if self.action_features else 10**9)("outputs", self.outputs)
        if isinstance(self.extractor, CnnSpec | SpatialMemorySpec):
            feature_count = self.extractor.feature_count
            whole(feature_count, feature_count)("features", self.features)

    @property
    def is_custom(self) -> bool:
        """Whether the extractor is a user's class."""
        return isinstance(self.extractor, CustomNetworkSpec)

    @property
    def summary_size(self) -> int:
        """The length of the summary: each action feature's mean and maximum, and `features`."""
        return 2 * self.action_features + self.features

    @property
    def encoder_width(self) -> int:
        """The width of the layer that feeds the LSTM."""
        return 2 * self.lstm

    @property
    def layer_widths(self) -> tuple[int, ...]:
        """The widths of the input, the hidden layers and the output."""
        return (self.action_features or self.features + self.lstm, *self.hidden, self.outputs)

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return each array's shape by name, as in torch. A user's extractor is left out."""
        shapes: dict[str, tuple[int, ...]] = {}
        if isinstance(self.extractor, CnnSpec | SpatialMemorySpec):
            for name, shape in self.extractor.get_weight_shapes().items():
                shapes[EXTRACTOR_PREFIX + name] = shape
        for index, (input_size, output_size) in enumerate(itertools.pairwise(self.layer_widths)):
            shapes[f"layers.{index}.weight"] = (output_size, input_size)
            shapes[f"layers.{index}.bias"] = (output_size,)
        width = self.hidden[-1]
        for index in range(self.blocks):
            shapes[f"blocks.{index}.0.weight"] = shapes[f"blocks.{index}.1.weight"] = (width, width)
            shapes[f"blocks.{index}.0.bias"] = (width,)
        if self.action_features:
            shapes["context.weight"] = (self.hidden[0], self.summary_size)
        if self.lstm:
            shapes["encoder.weight"] = (self.encoder_width, self.features)
            shapes["encoder.bias"] = (self.encoder_width,)
            for source, input_size in (("ih", self.encoder_width), ("hh", self.lstm)):
                shapes[f"lstm.weight_{source}_l0"] = (4 * self.lstm, input_size)
                shapes[f"lstm.bias_{source}_l0"] = (4 * self.lstm,)
        return shapes


class Network:
    """The forward pass of an `Architecture`, after its extractor.

    It computes in float64 and rounds to float32, which hides the order in which BLAS adds. That
    order depends on the batch size, and would otherwise break ties between actions.

    Args:
        architecture: The network's structure.
        weights: Arrays with the names and shapes of `architecture.get_weight_shapes()`.
    """

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array]) -> None:
        self.architecture = architecture
        self._weights = {
            name: np.ascontiguousarray(array.T, np.float64)
            for name, array in weights.items()
            if not name.startswith(EXTRACTOR_PREFIX)
        }

    def compute_scores(self, views: Array, lstm_state: Array) -> Array:
        """Score every action for each view.

        Args:
            views: Shape (n, view_size), of any float dtype.
            lstm_state: The LSTM's output and cell, float64, shape (n, 2, lstm). Updated in place.

        Returns:
            float32, shape (n, action_count).
        """
        inputs = views.astype(np.float64)
        if self.architecture.lstm:
            inputs = np.hstack([inputs, self._step_lstm(inputs, lstm_state)])
        if self.architecture.action_features:
            activations = self._apply_first_layer_per_action(inputs)
        else:
            activations = self._apply_layer("layers.0", inputs)
        depth = len(self.architecture.hidden)
        for index in range(1, depth):
            activations = self._apply_layer(f"layers.{index}", _apply_relu(activations))
        activations = self._apply_blocks(_apply_relu(activations))
        scores = self._apply_layer(f"layers.{depth}", activations)
        return scores.reshape(len(views), -1).astype(np.float32)

    def _apply_blocks(self, activations: Array) -> Array:
        """Apply the residual blocks and their layer normalization, in place."""
        for index in range(self.architecture.blocks):
            branch = _apply_relu(self._apply_layer(f"blocks.{index}.0", activations))
            activations += branch @ self._weights[f"blocks.{index}.1.weight"]
        if self.architecture.blocks:
            activations -= activations.mean(axis=1, keepdims=True)
            variance = np.square(activations).mean(axis=1, keepdims=True)
            activations /= np.sqrt(variance + _LAYER_NORM_EPSILON)
        return activations

    def _apply_layer(self, name: str, inputs: Array) -> Array:
        outputs: Array = inputs @ self._weights[f"{name}.weight"]
        outputs += self._weights[f"{name}.bias"]
        return outputs

    def _apply_first_layer_per_action(self, views: Array) -> Array:
        """Return the first layer's output, shape (n * action_count, hidden[0])."""
        split = views.shape[1] - self.architecture.features
        per_action = views[:, :split].reshape(len(views), -1, self.architecture.action_features)
        summary = np.hstack([per_action.mean(axis=1), per_action.max(axis=1), views[:, split:]])
        activations = self._apply_layer("layers.0", per_action)
        activations += (summary @ self._weights["context.weight"])[:, np.newaxis]
        return activations.reshape(-1, activations.shape[-1])

    def _step_lstm(self, views: Array, lstm_state: Array) -> Array:
        output, cell = lstm_state[:, 0], lstm_state[:, 1]
        encoded = _apply_relu(self._apply_layer("encoder", views))
        gates = encoded @ self._weights["lstm.weight_ih_l0"] + self._weights["lstm.bias_ih_l0"]
        gates += output @ self._weights["lstm.weight_hh_l0"] + self._weights["lstm.bias_hh_l0"]
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
        retained = _compute_sigmoid(forget_gate) * cell
        cell[...] = retained + _compute_sigmoid(input_gate) * np.tanh(candidate)
        output[...] = _compute_sigmoid(output_gate) * np.tanh(cell)
        return output


def _apply_relu(values: Array) -> Array:
    """Rectify `values` in place."""
    return np.asarray(np.maximum(values, 0.0, out=values))


def _compute_sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))
