"""A named tuple of arrays and numbers, passed to kernels as one address.

Numba unboxes a tuple at every call from Python, and passes it to each piece as hundreds of scalar
arguments, which is slow to compile. A handle is a pointer to a table of 64-bit words that holds
the tuple's addresses, shapes and numbers. Kernels still read its fields by name.
"""

import functools
import hashlib
import struct
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, typeof_impl, unbox

from search_envs.compiled.array_structs import emit_array

_WORD = ir.IntType(64)
_pack_integer = struct.Struct("q").pack
_array_types: dict[Any, Any] = {}

type ConstantAxes = Mapping[str, tuple[bool, ...]]
"""By field path, such as `grid.stride`: whether the number, or each axis length, is a constant."""


def select_constant_axes(axes: Mapping[str, str], constant_names: Collection[str]) -> ConstantAxes:
    """Mark the axes whose lengths are compile-time constants.

    Args:
        axes: By field path, the space-separated axis names, such as `"w agent"`.
        constant_names: The axis names to compile in.

    Returns:
        The `constants` argument of `Handle`.
    """
    return {
        path: tuple(name in constant_names for name in names.split())
        for path, names in axes.items()
    }


class Handle(int):
    """The address of a tuple's word table. It keeps the table and the arrays alive.

    Args:
        fields: A named tuple of arrays, numbers and nested tuples.
        constants: The numbers and axis lengths to compile in. Each set is compiled separately.

    Raises:
        TypeError: If a field has any other type.
    """

    numba_type: _HandleType
    _references: tuple[Any, ...]

    def __new__(cls, fields: tuple[Any, ...], constants: ConstantAxes | None = None) -> Self:
        words: list[bytes] = []
        numba_type = _build_layout(fields, "", constants or {}, words).numba_type
        table = np.frombuffer(b"".join(words), np.int64).copy()
        handle = super().__new__(cls, table.ctypes.data)
        handle.numba_type, handle._references = numba_type, (fields, table)
        return handle


class _Field(NamedTuple):
    numba_type: Any
    parts: tuple[Any, ...]
    """For a tuple, its fields. Otherwise each word's table index, or its constant value."""


class _Constant(NamedTuple):
    value: int


class _HandleType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, _Field]) -> None:
        self.fields = fields
        super().__init__(f"{name}_{hashlib.sha256(repr(fields).encode()).hexdigest()[:24]}")


def _get_array_type(array: Any) -> Any:
    """Return `numba.typeof(array)` from a cache: it takes a quarter of the time to make an env."""
    key = (type(array), array.dtype, array.dtype.isalignedstruct, array.ndim, array.flags.num)
    if key not in _array_types:
        _array_types[key] = numba.typeof(array)
    return _array_types[key]


def _build_layout(value: Any, name: str, constants: ConstantAxes, words: list[bytes]) -> _Field:
    if isinstance(value, np.ndarray):
        numba_type, strides = _get_array_type(value), value.strides
        integers = (value.ctypes.data, *value.shape, *(() if numba_type.layout == "C" else strides))
        slots: list[Any] = [*range(len(words), len(words) + len(integers))]
        words.extend(map(_pack_integer, integers))
        if name in constants:
            for axis, is_constant in zip(range(value.ndim), constants[name], strict=True):
                if is_constant:
                    slots[1 + axis] = _Constant(value.shape[axis])
        return _Field(numba_type, tuple(slots))
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None)
        parts = tuple(
            _build_layout(part, f"{name}.{field_name}".lstrip("."), constants, words)
            for part, field_name in zip(value, names or [""] * len(value), strict=True)
        )
        return _build_tuple_layout(type(value).__name__, names, parts)
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        words.append(np.asarray(value).tobytes().ljust(8, b"\0"))
        slot = _Constant(int(value)) if any(constants.get(name, ())) else len(words) - 1
        return _Field(numba.typeof(value), (slot,))
    raise TypeError(f"{name} must be a number, an array or a tuple of them, not {value!r}")


@functools.cache
def _build_tuple_layout(
    class_name: str, names: tuple[str, ...] | None, parts: tuple[_Field, ...]
) -> _Field:
    if names is None:
        return _Field(types.Tuple([part.numba_type for part in parts]), parts)
    return _Field(_HandleType(class_name, dict(zip(names, parts, strict=True))), ())


def _load_word(builder: Any, table: Any, slot: int | _Constant, numba_type: Any = _WORD) -> Any:
    if isinstance(slot, _Constant):
        return numba_type(slot.value)
    loaded = builder.load(
        builder.bitcast(builder.gep(table, [_WORD(slot)]), numba_type.as_pointer())
    )
    loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
    return loaded


def _read_field(context: Any, builder: Any, table: Any, field: _Field) -> Any:
    numba_type, parts = field
    if isinstance(numba_type, _HandleType):
        return table
    if isinstance(numba_type, types.BaseTuple):
        return context.make_tuple(
            builder, numba_type, [_read_field(context, builder, table, p) for p in parts]
        )
    if isinstance(numba_type, types.Array):
        return _read_array(context, builder, table, field)
    model = context.data_model_manager[numba_type]
    return model.from_data(builder, _load_word(builder, table, parts[0], model.get_data_type()))


def _read_array(context: Any, builder: Any, table: Any, field: _Field) -> Any:
    numba_type, (address, *sizes) = field
    sizes = [_load_word(builder, table, slot) for slot in sizes]
    data = _load_word(builder, table, address, context.get_data_type(numba_type.dtype).as_pointer())
    shape, strides = sizes[: numba_type.ndim], sizes[numba_type.ndim :]
    return emit_array(context, builder, numba_type, data, shape, strides)


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = _HandleType

    def generic_resolve(self, handle: _HandleType, name: str) -> Any:
        return handle.fields[name].numba_type if name in handle.fields else None


@lower_getattr_generic(_HandleType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, handle: _HandleType, table: Any, name: str) -> Any:
    return _read_field(context, builder, table, handle.fields[name])


@unbox(_HandleType)  # type: ignore[untyped-decorator]
def _unbox_handle(_: Any, handle: Any, call: Any) -> Any:
    return NativeValue(call.builder.bitcast(call.pyapi.long_as_voidptr(handle), _WORD.as_pointer()))


typeof_impl.register(Handle)(lambda handle, _: handle.numba_type)
register_model(_HandleType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _WORD.as_pointer())
)
