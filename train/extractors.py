"""The SB3 features extractors that precede the policy's layers: built-in ones, or the user's.

A run records its observation type, and is evaluated on it. Its network depends on that type:

- The "view" or "raw" observation of one UAV goes directly to the layers. The agent runs on any
  grid.
- A team or a central controller applies the same layers to each vehicle's observation. With "view",
  the agent runs with any team size, and on every team or central id.
- On allocation and active search, small layers score each action from its own features, every
  feature's mean and maximum, and the rest of the view. The agent runs on any grid.
- An image first passes through the CNN. With a `map_radius`, the agent runs on any grid.
- "full" is meant for planners, and needs a custom network.

Residual `blocks` are followed by a layer normalization without parameters. With RecurrentPPO, a
ReLU layer of twice `lstm` units feeds an LSTM, whose output the layers read beside their usual
input. It reads the whole view at once, so on allocation and active search its agent fits one grid
size.
"""

import itertools
import math
from typing import Any, cast, override

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from baselines.agents import cnn, custom_network, spatial_memory
from baselines.agents.network import Architecture

_WRITE_GAIN = 0.5  # keeps the tanh of a few readings out of saturation


class CnnExtractor(BaseFeaturesExtractor):
    """The twin of `baselines.agents.cnn.Cnn`, for the images of `space` and the layers `spec`."""

    def __init__(self, space: spaces.Space[Any], spec: cnn.CnnSpec) -> None:
        super().__init__(space, spec.feature_count)
        self.image_shape = spec.image_shape
        layers = [
            nn.Conv2d(input_count, output_count, cnn.KERNEL_SIDE, cnn.STRIDE, cnn.PADDING)
            for input_count, output_count in itertools.pairwise(
                (spec.image_shape[0], *spec.channels)
            )
        ]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
        self.layers = nn.ModuleList(layers)

    @override
    def forward(self, images: Tensor) -> Tensor:
        """Map `images`, (n, vehicles * channels, height, width), to (n, vehicles * features)."""
        activations = images.reshape(-1, *self.image_shape)
        for layer in self.layers:
            activations = layer(activations).relu_()
        return activations.reshape(len(images), -1)


class SpatialMemoryExtractor(BaseFeaturesExtractor):
    """The twin of `SpatialMemory`: applies the write weights of `spec` to windows of `space`."""

    def __init__(self, space: spaces.Space[Any], spec: spatial_memory.SpatialMemorySpec) -> None:
        super().__init__(space, spec.feature_count)
        for name, shape in spec.get_weight_shapes().items():
            values = torch.zeros(shape)
            if values.ndim == 2:
                nn.init.orthogonal_(values, _WRITE_GAIN)
            self.register_parameter(name, nn.Parameter(values))

    @override
    def forward(self, windows: dict[str, Tensor]) -> Tensor:
        """Map a batch from `TraceMap.advance_traces` to features, (n, features_dim)."""
        features = [
            self._apply_weights(name, windows[name]) for name in spatial_memory.WINDOW_SIDES
        ]
        return torch.cat([*features, windows["status"]], dim=1)

    def _apply_weights(self, name: str, window: Tensor) -> Tensor:
        """Return the map's values in `window`, (n, cells, inputs), as (n, cells * channels)."""
        # BLAS is slow on a matrix of three columns, so one product covers a row of the window.
        side = spatial_memory.WINDOW_SIDES[name]
        weight, bias = getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias")
        row_weight = torch.kron(torch.eye(side, device=weight.device), weight)
        rows = window.view(-1, row_weight.shape[1])
        values = nn.functional.linear(rows, row_weight, bias.repeat(side))
        return values.tanh_().view(len(window), -1)


def build_extractor(
    architecture: Architecture, space: spaces.Space[Any], network: custom_network.Networks
) -> nn.Module | None:
    """Build the untrained extractor of a run.

    Args:
        architecture: The run's network.
        space: The observation space of the training env.
        network: The class that the user named, if any.

    Returns:
        The module, or None if the policy's layers read the observation itself.

    Raises:
        ValueError: If the run needs a class that the user did not name, or that has changed.
    """
    match spec := architecture.extractor:
        case cnn.CnnSpec():
            return CnnExtractor(space, spec)
        case spatial_memory.SpatialMemorySpec():
            return SpatialMemoryExtractor(space, spec)
        case custom_network.CustomNetworkSpec():
            module = custom_network.build_module(spec.select_class(network), space, spec.parameters)
            if module.features_dim != architecture.features:
                raise ValueError(
                    f"the network {spec.name} has features_dim={module.features_dim}; expected "
                    f"{architecture.features}, as when this run began"
                )
            return cast(nn.Module, module)
    return None


def list_extractor_matrices(extractor: nn.Module) -> list[Tensor]:
    """Return the weights of the linear and convolutional layers of `extractor`, for Muon."""
    layer_types = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
    weights = [layer.weight for layer in extractor.modules() if isinstance(layer, layer_types)]
    return [weight for weight in weights if isinstance(weight, nn.Parameter)]
