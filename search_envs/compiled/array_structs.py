"""LLVM IR that builds and reads Numba's array struct in registers.

Numba's own helper copies the struct to the stack for every access. LLVM optimises both forms to
the same code, but the time to emit, parse and optimise IR grows with its instruction count.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import fix_integer_index


def emit_array(
    context: Any,
    builder: Any,
    array_type: Any,
    data: Any,
    shape: Sequence[Any],
    strides: Sequence[Any] = (),
) -> Any:
    """Emit an array that does not own its data, so that no reference to it is counted.

    Args:
        context: Numba's target context.
        builder: The LLVM IR builder.
        array_type: The Numba type of the array.
        data: The pointer to its first item.
        shape: Each axis length.
        strides: Each axis's stride in bytes. The default is C order.

    Returns:
        The LLVM value of the array.
    """
    model = context.data_model_manager[array_type]
    itemsize = cgutils.intp_t(_get_itemsize(context, array_type.dtype))
    count, contiguous_strides = cgutils.intp_t(1), list[Any]()
    for length in reversed(shape):
        if not strides:
            contiguous_strides.insert(0, builder.mul(count, itemsize))
        count = builder.mul(count, length, flags=["nsw"])
    array = model.get_value_type()(None)
    for name, value in (("nitems", count), ("itemsize", itemsize), ("data", data)):
        array = model.set(builder, array, value, name)
    for name, values in (("shape", shape), ("strides", strides or contiguous_strides)):
        for axis, value in enumerate(values):
            array = builder.insert_value(array, value, [model.get_field_position(name), axis])
    return array


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the pointer to the first item of `array`, whose Numba type is `array_type`."""
    return context.data_model_manager[array_type].get(builder, array, "data")


def emit_axis_values(
    context: Any, builder: Any, array_type: Any, array: Any, name: str
) -> list[Any]:
    """Emit each axis's entry in the member `name` of `array`: "shape" or "strides"."""
    position = context.data_model_manager[array_type].get_field_position(name)
    return [builder.extract_value(array, [position, axis]) for axis in range(array_type.ndim)]


def emit_item_pointer(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Emit the pointer to the first item of `array[index]`, without a bounds check.

    Args:
        context: Numba's target context.
        builder: The LLVM IR builder.
        signature: Its first two arguments are the Numba types of `array` and `index`.
        array: An array.
        index: An integer or a tuple of them, for the leading axes. Negative ones wrap.

    Returns:
        The LLVM pointer.
    """
    array_type, index_type = signature.args[:2]
    is_tuple = isinstance(index_type, types.BaseTuple)
    values = cgutils.unpack_tuple(builder, index, len(index_type)) if is_tuple else [index]
    shape = emit_axis_values(context, builder, array_type, array, "shape")
    indices = [
        fix_integer_index(context, builder, *axis)
        for axis in zip(index_type if is_tuple else [index_type], values, shape, strict=False)
    ]
    layout = array_type.layout
    strides = (
        emit_axis_values(context, builder, array_type, array, "strides") if layout == "A" else ()
    )
    data = emit_data_pointer(context, builder, array_type, array)
    return cgutils.get_item_pointer2(context, builder, data, shape, strides, layout, indices)


def _get_itemsize(context: Any, item_type: Any) -> int:
    """Ask LLVM only for unusual types: it parses a module for each answer."""
    if isinstance(item_type, types.Number):
        return int(item_type.bitwidth) // 8
    return int(context.get_abi_sizeof(context.get_data_type(item_type)))
