"""SIMD vectors of 16 float32 lanes, for kernels.

These are LLVM vector operations: they run on any processor, and round the same way on all.
With scalar loops in belief propagation alone, a step of UncertainSearch-v0 takes 2.7× as long.
`+ - * /` are elementwise, and broadcast a scalar on either side.
Nothing here checks bounds.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, override

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.extending import _Intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from search_envs.compiled.array_structs import emit_array, emit_data_pointer
from search_envs.utils.arrays import Array

LANE_COUNT = 16
type FloatVector = Any

_INDEX, _WORD = ir.IntType(32), ir.IntType(64)


class FloatVectorType(types.Type):  # type: ignore[misc]
    """The Numba type of an LLVM vector of `width` float32 lanes."""

    def __init__(self, width: int) -> None:
        self.width, self.vector = width, ir.VectorType(ir.FloatType(), width)
        super().__init__(f"FloatVector{width}")


_VECTOR_TYPE = FloatVectorType(LANE_COUNT)
register_model(FloatVectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, numba_type.vector)
)


class _PicklableIntrinsic(_Intrinsic):  # type: ignore[misc]
    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Keep `prefer_literal`, which Numba's own pickling drops."""
        return define_intrinsic, (self._defn, self._prefer_literal)


def define_intrinsic(define: Callable[..., Any], literal: bool = False) -> Callable[..., Any]:
    """Register a Numba intrinsic.

    Args:
        define: Takes the typing context and argument types; returns a signature and an emitter.
        literal: Whether constant arguments are typed as literals.

    Returns:
        A function that compiled code can call.
    """
    intrinsic: Any = _PicklableIntrinsic(define.__name__, define, literal)
    intrinsic._register()
    return intrinsic  # type: ignore[no-any-return]


def emit_shuffle(builder: Any, order: Iterable[int], first: Any, second: Any = None) -> Any:
    """Emit a vector of the lanes `order` of `first`, or of `first` and `second` concatenated."""
    indices = [int(index) for index in order]
    return builder.shuffle_vector(
        first, second or first, ir.VectorType(_INDEX, len(indices))(indices)
    )


def _emit_broadcast(builder: Any, number: Any, size: int) -> Any:
    empty = ir.VectorType(number.type, 1)(None)
    return emit_shuffle(builder, [0] * size, builder.insert_element(empty, number, _INDEX(0)))


def _to_vector(
    context: Any, builder: Any, numba_type: Any, value: Any, width: int = LANE_COUNT
) -> Any:
    if isinstance(numba_type, FloatVectorType):
        return value
    return _emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32), width)


def emit_vector_pointer(
    context: Any, builder: Any, numba_type: Any, array: Any, start: Any, size: int = LANE_COUNT
) -> Any:
    """Emit a pointer to `array[start : start + size]`, typed as one vector."""
    data = emit_data_pointer(context, builder, numba_type, array)
    vector = ir.VectorType(context.get_data_type(numba_type.dtype), size)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@define_intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """Return `array[start : start + LANE_COUNT]` of a contiguous float32 array."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_vector_pointer(context, builder, array, *values), align=4)

    return _VECTOR_TYPE(array, types.intp), emit_code


@define_intrinsic
def store_vector(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Assign a vector or a scalar to `array[start : start + LANE_COUNT]`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _to_vector(context, builder, lanes, values[2])
        builder.store(vector, emit_vector_pointer(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, lanes), emit_code


def _make_reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Define an intrinsic that reduces a vector to a scalar, in a fixed order."""

    def define_signature(_: Any, lanes: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            while (half := vector.type.count // 2) > 0:
                halves = (list(range(half)), list(range(half, 2 * half)))
                vector = combine(
                    builder, *(emit_shuffle(builder, order, vector) for order in halves)
                )
            return builder.extract_element(vector, _INDEX(0))

        return types.float32(lanes), emit_code

    return define_intrinsic(define_signature)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


reduce_sum = _make_reduction(ir.IRBuilder.fadd)
reduce_max = _make_reduction(_emit_maximum)


def _add_adjacent_lanes(builder: Any, first: Any, second: Any) -> Any:
    """Add adjacent lanes within each half of two 8-lane vectors, as x86's `vhaddps` does."""
    even = [0, 2, 8, 10, 4, 6, 12, 14]
    return builder.fadd(
        *(emit_shuffle(builder, np.add(even, odd), first, second) for odd in (0, 1))
    )


@define_intrinsic
def sum_rows(_: Any, array: Any, rotation: Any) -> Any:
    """Return the pairwise sum of each row of a flat float32 16×16 array.

    Lane `8 * g + i` holds the sum of row `8 * g + (i + rotation) % 8`.
    Summing one row at a time adds 6% to a step of UncertainSearch-v0.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def sum_half_rows(group: int, half: int) -> Any:
            runs = []
            for row in range(8):
                rotated_row = builder.and_(builder.add(values[1], _WORD(row)), _WORD(7))
                start = builder.add(
                    builder.mul(rotated_row, _WORD(LANE_COUNT)),
                    _WORD(8 * (LANE_COUNT * group + half)),
                )
                runs.append(
                    builder.load(
                        emit_vector_pointer(context, builder, array, values[0], start, 8), align=4
                    )
                )
            while len(runs) > 2:
                runs = [
                    _add_adjacent_lanes(builder, *pair)
                    for pair in itertools.batched(runs, 2, strict=True)
                ]
            quarters = np.r_[0:4, 8:12]
            return builder.fadd(
                *(emit_shuffle(builder, quarters + shift, *runs) for shift in (0, 4))
            )

        groups = [
            builder.fadd(sum_half_rows(group, 0), sum_half_rows(group, 1)) for group in (0, 1)
        ]
        return emit_shuffle(builder, range(LANE_COUNT), *groups)

    return _VECTOR_TYPE(array, types.intp), emit_code


def make_range_mask(numbers: Iterable[int]) -> Callable[[int, int], FloatVector]:
    """Define an intrinsic that masks lanes by a label.

    Args:
        numbers: The label of each lane.

    Returns:
        A function of `(low, high)` whose result is 1 where `low <= label < high`, else 0.
    """
    labels = tuple(map(int, numbers))

    def define_signature(_: Any, low: Any, high: Any) -> Any:
        numba_type = FloatVectorType(len(labels))

        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lane_labels = ir.VectorType(_INDEX, numba_type.width)(list(labels))
            from_low, from_high = (
                builder.icmp_signed(
                    ">=",
                    lane_labels,
                    _emit_broadcast(builder, builder.trunc(v, _INDEX), numba_type.width),
                )
                for v in values
            )
            ones = _to_vector(context, builder, types.intp, _WORD(1), numba_type.width)
            return builder.select(
                builder.and_(from_low, builder.not_(from_high)), ones, numba_type.vector(None)
            )

        return numba_type(types.intp, types.intp), emit_code

    return define_intrinsic(define_signature)


mask_lanes = make_range_mask(range(LANE_COUNT))


def _define_scratch(_: Any, size: Any) -> Any:
    """Return an uninitialised float32 stack array of constant `size`. It must not escape."""
    numba_type = types.Array(types.float32, 1, "C")

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.FloatType(), size=size.literal_value)
        data.align = 4 * LANE_COUNT
        return emit_array(context, builder, numba_type, data, [_WORD(size.literal_value)])

    return numba_type(size), emit_code


allocate_scratch = define_intrinsic(_define_scratch, literal=True)


def _find_vector_type(*numba_types: Any) -> Any:
    return next(
        (numba_type for numba_type in numba_types if isinstance(numba_type, FloatVectorType)), None
    )


def _make_emitter(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, width = zip(signature.args, values, strict=True), signature.return_type.width
        return combine(builder, *(_to_vector(context, builder, *pair, width) for pair in pairs))

    return emit_code


def _make_elementwise(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., FloatVector]:
    def define_signature(_: Any, left: Any, right: Any) -> Any:
        return (_find_vector_type(left, right) or _VECTOR_TYPE)(left, right), _make_emitter(combine)

    return define_intrinsic(define_signature)


compute_maximum = _make_elementwise(_emit_maximum)


def _register_operator(instruction: str, *symbols: Any) -> None:
    """Lower the Python operators `symbols` to an elementwise LLVM `instruction`."""
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda left, right: _find_vector_type(left, right))
        for numba_types in (
            (FloatVectorType, FloatVectorType),
            (FloatVectorType, types.Number),
            (types.Number, FloatVectorType),
        ):
            lower_builtin(symbol, *numba_types)(_make_emitter(getattr(ir.IRBuilder, instruction)))


_register_operator("fadd", operator.add, operator.iadd)
_register_operator("fsub", operator.sub)
_register_operator("fmul", operator.mul)
_register_operator("fdiv", operator.truediv)


def round_up_to_lanes(size: int) -> int:
    """Return the smallest multiple of `LANE_COUNT` that is at least `size`."""
    return -(-size // LANE_COUNT) * LANE_COUNT


def allocate_aligned(shape: tuple[int, ...], fill: float) -> Array:
    """Allocate an array that starts on a cache line; this saves 6% of a step.

    Args:
        shape: The array's shape.
        fill: The initial value.

    Returns:
        A C-contiguous float32 array, aligned to 64 bytes.
    """
    size = math.prod(shape)
    buffer = np.full(size + LANE_COUNT, fill, np.float32)
    offset = -buffer.ctypes.data // 4 % LANE_COUNT
    return buffer[offset : offset + size].reshape(shape)
