"""Array type aliases, and functions that treat an array and a dict of arrays alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Indices = NDArray[np.intp]
"""Indices along the batch axis, shape (n,)."""
type Observation = Any
"""An array or a dict of arrays, according to the observation space."""


def index_batch(batch: Observation, index: Any) -> Observation:
    """Return `array[index]` for each array of `batch`."""
    if type(batch) is dict:
        return {name: array[index] for name, array in batch.items()}
    return batch[index]


def assign_batch(batch: Observation, index: Any, values: Observation) -> None:
    """Assign `array[index] = value` in place, for each array of `batch` and of `values`."""
    if type(batch) is dict:
        for name, array in batch.items():
            array[index] = values[name]
    else:
        batch[index] = values


def merge_leading_axes(batch: Observation) -> Observation:
    """Reshape each array of `batch` from (worlds, agents, ...) to (worlds * agents, ...)."""
    if type(batch) is dict:
        return {name: merge_leading_axes(array) for name, array in batch.items()}
    return batch.reshape(batch.shape[0] * batch.shape[1], *batch.shape[2:])


def get_batch_size(batch: Observation) -> int:
    """Return the length of the leading axis of `batch`."""
    return len(next(iter(batch.values())) if type(batch) is dict else batch)


def map_batches(function: Callable[..., Array], *batches: Observation) -> Observation:
    """Return `function(*batches)` or, for dicts, a dict of its result for each key."""
    if type(batches[0]) is dict:
        return {name: function(*[batch[name] for batch in batches]) for name in batches[0]}
    return function(*batches)


def list_arrays(value: Any) -> list[Array]:
    """Return every array in `value`, which may be nested dicts, lists and tuples."""
    if isinstance(value, np.ndarray):
        return [value]
    if not isinstance(value, dict | tuple | list):
        return []
    items = value.values() if isinstance(value, dict) else value
    return [array for item in items for array in list_arrays(item)]
