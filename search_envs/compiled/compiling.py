"""Decorators that compile kernels and their pieces."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, cast, override

import numba
from numba import types
from numba.core.registry import CPUDispatcher

from search_envs.compiled.cache import KernelCache
from search_envs.compiled.fingerprint import discard_stale_overloads
from search_envs.compiled.pipeline import KernelCompiler, PieceCompiler

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "uncertain-search cannot run with NUMBA_DISABLE_JIT set: its kernels use vector "
        "instructions that have no form in plain Python. NUMBA_BOUNDSCHECK=1 helps to debug one."
    )

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls and that allocates no arrays.

    It does no reference counting, so passing tuples of arrays to its pieces is free.

    Args:
        function: A function in Numba's nopython subset.

    Returns:
        A dispatcher that compiles on first use, caches on disk and releases the GIL.
    """
    return cast(Function, _Kernel(kernel, function, _nrt=False))


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that may allocate arrays.

    Args:
        function: A function in Numba's nopython subset.

    Returns:
        A cached dispatcher, which Python and other allocating kernels can call.
    """
    return cast(Function, _Kernel(allocating_kernel, function, _nrt=True))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a piece: a function that is inlined into each kernel that calls it.

    Args:
        function: A function in Numba's nopython subset that allocates no arrays.

    Returns:
        A dispatcher that only compiled code can call. Calling it from Python raises `TypeError`.
    """
    return cast(Function, _Piece(inlined, function, _nrt=False, forceinline=True))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a piece that LLVM need not inline. One very large function is slow to optimise.

    Args:
        function: A function in Numba's nopython subset that allocates no arrays.

    Returns:
        A dispatcher that only compiled code can call. Calling it from Python raises `TypeError`.
    """
    return cast(Function, _Piece(subroutine, function, _nrt=False))


def specialize_kernel(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Compile a kernel for fixed argument types and the current values of its globals.

    Args:
        function: A `kernel` or `allocating_kernel`.
        examples: One value of the right type for each parameter.

    Returns:
        The entry point. It skips Numba's type dispatch, which costs more than a step of one
        world, so it does not check its arguments: never pass it users' arrays.
    """
    discard_stale_overloads(function)
    signature = tuple(map(numba.typeof, examples))
    return cast(Callable[..., Any], cast(Any, function).compile(signature))


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """A dispatcher that keeps its pipeline and cache when pickled; Numba's own drops both."""

    def __init__(self, decorator: Any, function: Any, pipeline: Any, **options: Any) -> None:
        super().__init__(function, {}, _OPTIONS | options, pipeline)
        self._decorator = decorator

    @override
    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name if the function is importable, else by value."""
        module = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        if getattr(module, self.__name__, None) is self:
            return str(self.__name__)
        return self._decorator, (self.py_func,)


class _Kernel(_Dispatcher):
    def __init__(self, decorator: Any, function: Any, **options: Any) -> None:
        super().__init__(decorator, function, KernelCompiler, **options)
        self._cache = KernelCache(self)

    @functools.cached_property
    def _subroutine(self) -> _Piece:
        """What compiled callers link: the function as LLVM IR, which they need not inline."""
        return _Piece(self._decorator, self.py_func, _nrt=self.targetoptions["_nrt"])

    @property
    def _numba_type_(self) -> Any:
        """The type that compiled callers see. A recursive call must see the kernel itself."""
        return types.Dispatcher(self if self.is_compiling else self._subroutine)

    def _reset_overloads(self) -> None:
        super()._reset_overloads()
        if "_subroutine" in vars(self):
            self._subroutine._reset_overloads()


class _Piece(_Dispatcher):
    def __init__(self, decorator: Any, function: Any, **options: Any) -> None:
        super().__init__(decorator, function, PieceCompiler, no_cpython_wrapper=True, **options)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Drop literal types, or Numba would compile a piece for each constant argument."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        """Record the overload without an entry point for Python, which a piece lacks."""
        self.overloads[tuple(result.signature.args)] = result

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            f"{self.__name__} is @{self._decorator.__name__}, so only a kernel can call it"
        )
