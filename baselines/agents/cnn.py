"""The built-in convolutional network for image observations, in NumPy.

It has as many 3×3 ReLU convolutions of stride 2 as reduce the image to 5×5 or less. The first has
16 channels, and the others 32. It trains with every algorithm but MAPPO.

An uncropped "map" shows the whole grid from any corner: a mission's is 10×68×68, or 46 KB per step.
A run records its `map_radius`, which an evaluation applies to that policy alone. A mission's map
does not contain the action mask, so pass `action_masks=` when you call `predict` yourself.

Stock SB3 takes an image's shortest axis for its channels, and its `CnnPolicy` needs a side of 36 or
more. With it, use a `map_radius` of at least 18, or a custom extractor and a side above the channel
count.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.lib.stride_tricks import sliding_window_view

from search_envs.config.checks import make_sequence_validator, whole
from search_envs.utils.arrays import Array
from search_envs.world.image import MAX_PIXEL_VALUE

KERNEL_SIDE, STRIDE, PADDING = 3, 2, 1
_FIRST_CHANNELS, _LATER_CHANNELS, _MAX_OUTPUT_SIDE = 16, 32, 5
_validate_image_shape = make_sequence_validator(whole(1, 10**6), 3, 3)
_validate_channels = make_sequence_validator(whole(1, 4096), 1, 20)


@dataclass(frozen=True)
class CnnSpec:
    """The stored description of ReLU convolutions, each of which halves the height and width.

    Attributes:
        image_shape: The (channels, height, width) of one vehicle's image.
        channels: The number of output channels of each layer.
        kind: Identifies this class in `agent.json`.
    """

    image_shape: tuple[int, ...]
    channels: tuple[int, ...]
    kind: Literal["cnn"] = "cnn"

    def __post_init__(self) -> None:
        _validate_image_shape("image_shape", self.image_shape)
        _validate_channels("channels", self.channels)

    @classmethod
    def from_image_shape(cls, image_shape: tuple[int, ...]) -> CnnSpec:
        """Return the network with the fewest layers that reduce `image_shape` to 5×5 or less."""
        channels = [_FIRST_CHANNELS]
        while max(image_shape[1:]) > _MAX_OUTPUT_SIDE * STRIDE ** len(channels):
            channels.append(_LATER_CHANNELS)
        return cls(image_shape, tuple(channels))

    @property
    def feature_count(self) -> int:
        """The length of the output, which is the last layer's (channels, height, width)."""
        height, width = (-(-side // STRIDE ** len(self.channels)) for side in self.image_shape[1:])
        return int(self.channels[-1] * height * width)

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return each array's shape by name, following torch's `Conv2d`."""
        shapes: dict[str, tuple[int, ...]] = {}
        pairs = itertools.pairwise((self.image_shape[0], *self.channels))
        for index, (input_count, output_count) in enumerate(pairs):
            shapes[f"layers.{index}.weight"] = (output_count, input_count, KERNEL_SIDE, KERNEL_SIDE)
            shapes[f"layers.{index}.bias"] = (output_count,)
        return shapes


def get_image_shape(space: spaces.Space[Any], vehicle_count: int) -> tuple[int, ...] | None:
    """Return one vehicle's (channels, height, width) if `space` is a uint8 image; else None."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return None
    if (space.low != 0).any() or (space.high != MAX_PIXEL_VALUE).any():
        return None
    return (space.shape[0] // vehicle_count, *space.shape[1:])


class Cnn:
    """The forward pass of `spec` with `weights`. `train.extractors.CnnExtractor` is its twin."""

    def __init__(self, spec: CnnSpec, weights: Mapping[str, Array]) -> None:
        self._spec = spec
        self.feature_count = spec.feature_count
        self._weights = {name: array.astype(np.float64) for name, array in weights.items()}

    def extract_features(self, views: Array) -> Array:
        """Return float64 features (n, feature_count) of the flattened images `views` (n, size)."""
        images = np.moveaxis(views.reshape(-1, *self._spec.image_shape), 1, -1) / MAX_PIXEL_VALUE
        for index in range(len(self._spec.channels)):
            padded = np.pad(images, [(0, 0), (PADDING,) * 2, (PADDING,) * 2, (0, 0)])
            patches = sliding_window_view(padded, (KERNEL_SIDE, KERNEL_SIDE), (1, 2))
            kernels = self._weights[f"layers.{index}.weight"]
            images = np.tensordot(patches[:, ::STRIDE, ::STRIDE], kernels, ((3, 4, 5), (1, 2, 3)))
            images = np.maximum(images + self._weights[f"layers.{index}.bias"], 0)
        return np.moveaxis(images, -1, 1).reshape(len(views), -1)
