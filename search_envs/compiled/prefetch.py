"""Software prefetching, for batches that exceed the processor's cache."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from search_envs.compiled.array_structs import emit_data_pointer
from search_envs.compiled.simd import define_intrinsic

CACHE_LINE_BYTES = 64
MAX_PREFETCH_CELLS = 2048
"""Prefetching more cells of one world would evict data that is still in use."""


@define_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch `array[offset]` for writing. `offset` may be out of range."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = emit_data_pointer(context, builder, array, values[0])
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        for_writing, locality, is_data = map(cgutils.int32_t, (1, 3, 1))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(hint, [address, for_writing, locality, is_data])

    return types.void(array, types.intp), emit_code
