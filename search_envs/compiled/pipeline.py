"""Numba compiler pipelines that shorten the first compilation after an install.

A piece is only lowered to LLVM IR, and the kernel that uses it is optimised once.
"""

import gc
from types import CodeType
from typing import Any, ClassVar

from numba import types
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from search_envs.compiled import libraries
from search_envs.compiled.lowering import CompactLowering


class _PassManager(PassManager):  # type: ignore[misc]
    def _runPass(self, index: int, compiler_pass: Any, state: Any) -> None:
        """Run a pass if it can have an effect, without Numba's timers and events."""
        if state.flags.nrt or _is_needed_without_allocation(compiler_pass, state):
            compiler_pass.analysis = self._analysis
            compiler_pass.run_pass(state)


def _is_needed_without_allocation(compiler_pass: Any, state: Any) -> bool:
    """Each of the passes named here analyses the lifetimes of all variables."""
    match compiler_pass:
        case IRLegalization():  # marks where each reference is released
            return bool(state.func_ir.is_generator)
        case InlineClosureLikes():
            code = state.func_id.code
            has_closure = any(isinstance(constant, CodeType) for constant in code.co_consts)
            return has_closure or "reduce" in code.co_names
        case NopythonRewrites():  # record fields named by a variable; array expressions
            return any(isinstance(value, types.StringLiteral) for value in state.typemap.values())
        case _:
            return True


class _TypingContext:
    """Numba's typing context, with a cache of the signatures of its built-in implementations.

    Numba tries each template of an operator again at every use, in every round of inference.
    """

    _signatures: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or type(function) is not types.Function:
            return self._context.resolve_function_type(function, arguments, keywords)
        key = (function, *arguments)
        if key not in self._signatures:
            signature = self._context.resolve_function_type(function, arguments, keywords)
            if (
                signature is None
                or function._impl_keys.get(signature.args) is not function.typing_key
            ):
                return signature  # an overload, which is compiled for the caller's options
            self._signatures[key] = signature
        return self._signatures[key]


class _Compiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        """Return Numba's pipeline, with this module's shortcuts."""
        self.state.typingctx = _TypingContext(self.state.typingctx)
        (default,) = super().define_pipelines()
        manager = _PassManager(default.pipeline_name)
        for pass_class, description in default.passes:
            is_lowering = pass_class is NativeLowering
            manager.add_pass(CompactLowering if is_lowering else pass_class, description)
        manager.finalize()
        return [manager]


class KernelCompiler(_Compiler):
    """The pipeline of a kernel: one optimisation of the linked module."""

    def compile_extra(self, function: Any) -> Any:
        """Compile the Python `function`, and return Numba's `CompileResult`."""
        codegen, is_allocating = self.state.targetctx.codegen(), self.state.flags.nrt
        library = libraries.AllocatingKernelLibrary if is_allocating else libraries.KernelLibrary
        self.state.library = library(codegen, function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # most of the compiler's objects stay alive, so collection wastes time
        try:
            with libraries.defer_machine_code(codegen):
                compiled = super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
        for environment in compiled._find_referenced_environments():  # a piece's `print` needs it
            codegen.set_env(environment.env_name, environment)
        return compiled


class PieceCompiler(_Compiler):
    """The pipeline of a piece: LLVM IR only, without optimisation or machine code."""

    def compile_extra(self, function: Any) -> Any:
        """Lower the Python `function`, and return Numba's `CompileResult`."""
        context = self.state.targetctx
        self.state.library = libraries.PieceLibrary(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        # Callers look a function up by its entry point, which only machine code would have.
        compiled = super().compile_extra(function)._replace(entry_point=object())
        context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        return compiled
