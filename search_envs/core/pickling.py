"""An object's attributes in a form that survives pickle, `deepcopy` and joblib.

joblib stores an array once per reference, so shared arrays would become independent, and it loads
large arrays as read-only memory maps. Cached properties hold kernels and array views, which cannot
be stored, so they are omitted and recomputed on use.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from search_envs.compiled.simd import LANE_COUNT, allocate_aligned
from search_envs.utils.arrays import Array


@dataclass(frozen=True)
class _ArrayReference:
    """A placeholder for the array at `index` in the packed list of arrays."""

    index: int


def clear_cached_properties(instance: object) -> None:
    """Discard the cached properties of `instance`, after an array that they use was replaced."""
    instance.__dict__ = _get_uncached_attributes(instance)


class ArrayPickleMixin:
    """Pickles each array once, and restores its sharing, alignment and writability."""

    @override
    def __getstate__(self) -> dict[str, Any]:
        references: dict[int, _ArrayReference] = {}
        arrays: list[tuple[Array, bool, bool]] = []

        def get_reference(array: Array) -> _ArrayReference:
            if id(array) not in references:
                references[id(array)] = _ArrayReference(len(arrays))
                arrays.append((array, array.flags.writeable, _is_aligned(array)))
            return references[id(array)]

        attributes = _replace_instances(_get_uncached_attributes(self), np.ndarray, get_reference)
        return {"attributes": attributes, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = [_rebuild_array(*stored) for stored in state["arrays"]]
        self.__dict__ = _replace_instances(
            state["attributes"], _ArrayReference, lambda reference: arrays[reference.index]
        )


def _get_uncached_attributes(instance: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), functools.cached_property)
    }


def _is_aligned(array: Array) -> bool:
    is_vectorizable = array.dtype == np.float32 and array.flags.c_contiguous
    return bool(is_vectorizable and array.ctypes.data % (LANE_COUNT * array.itemsize) == 0)


def _rebuild_array(loaded: Array, is_writeable: bool, is_aligned: bool) -> Array:
    if is_aligned:
        array = allocate_aligned(loaded.shape, 0)
        array[...] = loaded
    else:
        array = np.array(loaded)
    array.flags.writeable = is_writeable
    return array


def _replace_instances(value: Any, target_type: type[Any], convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to each instance of `target_type` in nested dicts, lists and tuples."""
    if type(value) is target_type:
        return convert(value)
    if type(value) is dict:
        return {key: _replace_instances(item, target_type, convert) for key, item in value.items()}
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    if is_named_tuple or type(value) in (tuple, list):
        items = [_replace_instances(item, target_type, convert) for item in value]
        return value._make(items) if is_named_tuple else type(value)(items)
    return value
