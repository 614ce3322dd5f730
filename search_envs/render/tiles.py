"""The arrangement of several frames side by side."""

import math
from collections.abc import Sequence

import numpy as np

from search_envs.render.canvas import Corner
from search_envs.render.style import BACKGROUND
from search_envs.utils.arrays import Array


def compute_tile_layout(sizes: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], list[Corner]]:
    """Arrange up to three tiles in a row, or more in a nearly square grid.

    Args:
        sizes: The (width, height) of each tile; at least one.

    Returns:
        The total (width, height), and the (x, y) of each tile's top left corner.
    """
    count = len(sizes)
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    width, height = map(max, zip(*sizes, strict=True))
    corners = [(index % columns * width, index // columns * height) for index in range(count)]
    return (columns * width, math.ceil(count / columns) * height), corners


def tile_frames(frames: Sequence[Array]) -> Array:
    """Join `frames`, uint8 RGB of (height, width, 3), into one by `compute_tile_layout`."""
    (width, height), corners = compute_tile_layout(
        [(len(frame[0]), len(frame)) for frame in frames]
    )
    result = np.empty((height, width, 3), np.uint8)
    result[:] = np.tile(np.array(BACKGROUND, np.uint8), (width, 1))  # Whole rows copy faster.
    for frame, (x, y) in zip(frames, corners, strict=True):
        result[y : y + frame.shape[0], x : x + frame.shape[1]] = frame
    return result
