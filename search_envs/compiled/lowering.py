"""Lowering from Numba's IR to LLVM IR, with shortcuts for frequent statements.

Each shortcut has the semantics of Numba's general code, in fewer instructions.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils, ir, ir_utils
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import BaseNativeLowering
from numba.np.arrayobj import load_item, store_item

from search_envs.compiled.array_structs import emit_array, emit_axis_values, emit_item_pointer


class _Lower(Lower):  # type: ignore[misc]
    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        """Lower one expression to a value of the Numba type `result_type`."""
        signature = self.fndesc.calltypes.get(expression)
        match expression.op:
            case "getitem" if self._is_plain_read(signature):
                value = self._lower_array_read(signature, expression.value, expression.index)
            case "static_getitem" if expression.index_var and self._is_plain_read(signature):
                value = self._lower_array_read(signature, expression.value, expression.index_var)
            case "getiter" if self._is_unit_step_range(expression.value):
                value = self._lower_range_iterator(signature, expression.value)
            case _:
                return super().lower_expr(result_type, expression)
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        """Lower `target[index] = value`."""
        array_type, axis_count = signature.args[0], self._count_indexed_axes(signature)
        if not axis_count or axis_count < array_type.ndim:
            super().lower_setitem(target, index, value, signature)
            return
        array, indices, item = self._load_arguments(signature, target, index, value)
        pointer = emit_item_pointer(self.context, self.builder, signature, array, indices)
        item = self.context.cast(self.builder, item, signature.args[2], array_type.dtype)
        store_item(self.context, self.builder, array_type, item, pointer)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        """Reuse the inferred signature. On numbers, only `**` specialises for constants."""
        signature = self.fndesc.calltypes[expression]
        is_numeric = all(isinstance(argument, types.Number) for argument in signature.args)
        if not is_numeric or function is not expression.fn or function is operator.pow:
            return super().lower_binop(result_type, expression, function)
        function_type = self.context.typing_context.resolve_value_type(function)
        operands = self._load_arguments(signature, expression.lhs, expression.rhs)
        value = self.context.get_function(function_type, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def _load_arguments(self, signature: Any, *variables: Any) -> tuple[Any, ...]:
        return tuple(map(self._cast_var, variables, signature.args, strict=True))

    def _count_indexed_axes(self, signature: Any) -> int:
        """Return the number of integer indices of an unchecked array access; 0 for any other."""
        if signature is None or type(signature.args[0]) is not types.Array:
            return 0
        index_type = signature.args[1]
        index_types = index_type if isinstance(index_type, types.BaseTuple) else [index_type]
        is_integral = all(isinstance(axis, types.Integer) for axis in index_types)
        return len(index_types) if is_integral and not self.context.enable_boundscheck else 0

    def _is_plain_read(self, signature: Any) -> bool:
        """Return whether integers select an item, or a view whose references are not counted."""
        axis_count = self._count_indexed_axes(signature)
        if self.context.enable_nrt:
            return axis_count > 0 and axis_count == signature.args[0].ndim
        return axis_count > 0

    def _lower_array_read(self, signature: Any, source: Any, index: Any) -> Any:
        context, builder, array_type = self.context, self.builder, signature.args[0]
        array, indices = self._load_arguments(signature, source, index)
        pointer = emit_item_pointer(context, builder, signature, array, indices)
        axis_count = self._count_indexed_axes(signature)
        if axis_count == array_type.ndim:
            return load_item(context, builder, array_type, pointer)
        shape, strides = (
            emit_axis_values(context, builder, array_type, array, name)[axis_count:]
            for name in ("shape", "strides")
        )
        return emit_array(context, builder, signature.return_type, pointer, shape, strides)

    def _is_unit_step_range(self, variable: Any) -> bool:
        """Return whether `variable` is always `range(stop)` or `range(start, stop)`."""
        call = ir_utils.guard(ir_utils.get_definition, self.func_ir, variable)
        if not isinstance(call, ir.Expr) or call.op != "call" or call.vararg or len(call.args) > 2:
            return False
        return getattr(self.typeof(call.func.name), "typing_key", None) is range

    def _lower_range_iterator(self, signature: Any, variable: Any) -> Any:
        builder, state = self.builder, self._cast_var(variable, signature.args[0])
        start, stop = cgutils.unpack_tuple(builder, state, 2)
        length, zero = builder.sub(stop, start), start.type(0)
        count = builder.select(builder.icmp_signed(">", length, zero), length, zero)
        model = self.context.data_model_manager[signature.return_type]
        iterator = model.get_value_type()(None)
        for name, value in (
            ("iter", cgutils.alloca_once_value(builder, start)),
            ("stop", stop),
            ("step", start.type(1)),
            ("count", cgutils.alloca_once_value(builder, count)),
        ):
            iterator = model.set(builder, iterator, value, name)
        return iterator


@register_pass(mutates_CFG=True, analysis_only=False)
class CompactLowering(BaseNativeLowering):  # type: ignore[misc]
    """The compiler pass that lowers a function with the shortcuts."""

    _name = "compact_lowering"
    lowering_class = _Lower
