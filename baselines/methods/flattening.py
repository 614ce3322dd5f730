"""Conversion between the leading axes that `predict` accepts and a planner's single batch axis."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from search_envs.config.checks import raise_invalid_value
from search_envs.utils.arrays import Array, Observation

type BatchShape = tuple[int, ...]
"""The axes in front of an observation's own: (), (batch,) or (worlds, agents)."""


def flatten_observation(
    observation: Observation, space: spaces.Space[Any]
) -> tuple[Observation, BatchShape]:
    """Validate an observation, and give it exactly one batch axis.

    Args:
        observation: An array or a dict of arrays, with zero to two leading axes.
        space: The space of one observation.

    Returns:
        The batch, C-contiguous and with the space's dtypes, and the leading axes that it had.

    Raises:
        ValueError: If its keys or shapes do not fit `space`, or a value is not finite.
    """
    if not isinstance(space, spaces.Dict):
        if isinstance(observation, dict):
            raise ValueError('this policy needs an env made with observation="view"')
        return _flatten_array("the observation", observation, space)
    if not isinstance(observation, dict) or not space.spaces.keys() <= observation.keys():
        raise ValueError('this policy needs its own env\'s observation="full"')
    batch, batch_shapes = {}, set()
    for name, subspace in space.spaces.items():
        batch[name], batch_shape = _flatten_array(name, observation[name], subspace)
        batch_shapes.add(batch_shape)
    if len(batch_shapes) > 1:
        raise ValueError(
            f"the parts of the observation have different batch sizes: {sorted(batch_shapes)}"
        )
    return batch, batch_shape


def flatten_episode_starts(episode_start: Any, batch_shape: BatchShape) -> Array | None:
    """Give SB3's `episode_start` flags exactly one batch axis.

    Args:
        episode_start: Booleans, one per observation or per world; or None.
        batch_shape: The leading axes of the observation.

    Returns:
        Booleans of shape (batch,), or None if `episode_start` is None.

    Raises:
        ValueError: If the flags do not broadcast to `batch_shape`.
    """
    if episode_start is None:
        return None
    flags = np.asarray(episode_start, np.bool_)
    if flags.size != math.prod(batch_shape):
        try:  # transposed, so that a flag per world applies to all its agents
            flags = np.broadcast_to(flags.T, batch_shape[::-1]).T
        except ValueError:
            expected = f"a flag for each of {batch_shape or 1} observations"
            raise_invalid_value("episode_start", expected, episode_start)
    return flags.ravel()


def restore_batch_shape(values: Array, batch_shape: BatchShape) -> Any:
    """Reshape `values` from (batch, ...) to (*batch_shape, ...); return a scalar if that is 0-D."""
    return values.reshape(batch_shape + values.shape[1:])[()]


def _flatten_array(name: str, value: Any, space: spaces.Space[Any]) -> tuple[Array, BatchShape]:
    array, shape = np.asarray(value), space.shape or ()
    batch_ndim = array.ndim - len(shape)
    if not 0 <= batch_ndim <= 2 or array.shape[batch_ndim:] != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but this policy was made for {space.shape} "
            "or a batch of those"
        )
    # The dot product is the fastest pass over the values, but it can overflow on finite ones.
    if array.dtype.kind not in "iub" and not math.isfinite(np.vdot(array, array)):
        non_finite = array[~np.isfinite(array)]
        if len(non_finite):
            raise ValueError(f"{name} holds {non_finite[0]}, and a planner needs finite numbers")
    array, batch_shape = np.asarray(array, space.dtype, order="C"), array.shape[:batch_ndim]
    if batch_ndim != 1:
        array = array.reshape(math.prod(batch_shape), *shape) if batch_ndim else array[np.newaxis]
    return array, batch_shape
