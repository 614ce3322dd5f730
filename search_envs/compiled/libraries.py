"""Numba code libraries that optimise a kernel once, together with all that it calls.

Numba optimises each function and generates its machine code, then repeats both in every caller.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, override

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """A library that links each transitive callee once, and runs no passes on single functions."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _link_callees(self, module: Any) -> None:
        """Callers come first, or LLVM drops the callee."""
        for library in reversed(self._collect_callees({})):
            is_deferred = getattr(library, "is_deferred", False)
            callee = library._final_module if is_deferred else library._get_module_for_linking()
            module.link_in(callee, preserve=True)
            self._reload_init.update(library._reload_init)

    def _collect_callees(self, visited: dict[Any, None]) -> dict[Any, None]:
        for library in self._linking_libraries:
            if library not in visited:
                if getattr(library, "is_deferred", False):
                    library._collect_callees(visited)
                visited[library] = None
        return visited


class _ShortLoopLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        """Disable runtime unrolling: these loops are short, so it only adds compile time."""
        hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = module.add_metadata([hint])
        loop.operands = (loop, hint)
        for function in module.functions:
            for block in function.blocks:
                if block.terminator.opname == "br":
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)


class KernelLibrary(_ShortLoopLibrary):
    """The machine code of a kernel that counts no references."""

    def finalize(self) -> None:
        """Link the callees, optimise the module and generate its machine code."""
        self._link_callees(self._final_module)
        self._linking_libraries: list[Any] = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Skip Numba's first pass pipeline, which only prunes reference counting."""
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


class AllocatingKernelLibrary(KernelLibrary):
    """The machine code of a kernel that counts references."""

    @override
    def _optimize_final_module(self) -> None:
        """Prune reference counting first: it would prevent the vectorisation of loops."""
        passes, builder = self._codegen._module_pass_manager(opt=0)
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)
        super()._optimize_final_module()


class _DeferredLibrary(_Library):
    """LLVM IR for callers to link. Machine code is generated only if it is requested."""

    is_deferred = False

    def finalize(self) -> None:
        definitions = (f for f in self._final_module.functions if not f.is_declaration)
        self._exports = [f.name for f in definitions if f.linkage == binding.Linkage.external]
        self._set_export_linkage("linkonce_odr")  # dropped once it is inlined everywhere
        self._finalized = self.is_deferred = True

    def _set_export_linkage(self, linkage: str) -> None:
        for name in self._exports:
            self._final_module.get_function(name).linkage = linkage

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        if not self.is_deferred:
            return super()._get_module_for_linking()
        module = self._final_module.clone()
        self._link_callees(module)
        return module

    def get_pointer_to_function(self, name: str) -> int:
        """Return 0 for an undefined `name`. Numba asks even an overload for its Python wrapper."""
        self._ensure_finalized()
        if self.is_deferred and name not in self._exports:
            self._define_environments()
            return 0
        self._generate_machine_code()
        return int(super().get_pointer_to_function(name))

    def serialize_using_object_code(self) -> Any:
        self._ensure_finalized()
        self._generate_machine_code()
        return super().serialize_using_object_code()

    def _generate_machine_code(self) -> None:
        if self.is_deferred:
            self._set_export_linkage("external")
            self._finalized = self.is_deferred = False
            super().finalize()

    def _define_environments(self) -> None:
        """Allocate the global variables in which Numba stores each function's `Environment`."""
        library = _Library(self._codegen, self.name)
        module = library.create_ir_module(self.name)
        for source in self._final_module.global_variables:
            if source.linkage == binding.Linkage.common:
                variable = ir.GlobalVariable(module, cgutils.voidptr_t, source.name)
                variable.linkage, variable.initializer = "common", cgutils.voidptr_t(None)
        library.add_ir_module(module)
        library._finalize_final_module()


class PieceLibrary(_ShortLoopLibrary, _DeferredLibrary):
    """The LLVM IR of a function that only compiled code calls."""


@contextlib.contextmanager
def defer_machine_code(codegen: Any) -> Iterator[None]:
    """Keep as LLVM IR the functions that Numba compiles meanwhile, such as `min` and `np.zeros`.

    Args:
        codegen: Numba's code generator. The caller must hold the compiler lock.
    """
    previous, codegen._library_class = codegen._library_class, _DeferredLibrary
    try:
        yield
    finally:
        codegen._library_class = previous
