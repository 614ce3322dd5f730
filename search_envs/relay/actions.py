"""The relay's actions: move + 5 × call, where call 0 is silence and call 1 + s sends symbol s."""

import numpy as np
from numpy.typing import ArrayLike

from search_envs.utils.arrays import Array
from search_envs.world.actions import Action

MOVE_COUNT = len(Action)
SILENT = -1
"""The symbol value that means that no packet is sent."""


def count_actions(symbol_count: int) -> int:
    """Return the size of the action space when senders choose among `symbol_count` symbols."""
    return MOVE_COUNT * (1 + symbol_count)


def encode(move: ArrayLike, symbol: ArrayLike = SILENT) -> Array:
    """Combine a move and a transmission into an action.

    Args:
        move: An `Action`, or an integer array of them.
        symbol: The symbol of the packet to send, or SILENT. It broadcasts with `move`.

    Returns:
        The integer action: a scalar, or an array of the broadcast shape.
    """
    return np.asarray(np.add(move, MOVE_COUNT * np.subtract(symbol, SILENT)))[()]
