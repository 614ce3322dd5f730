"""A hash of everything that a function's machine code depends on.

Numba compiles in the values of the globals and closure cells that a function references, and the
functions that it calls. The hash follows those objects, however they were imported.
"""

import enum
import hashlib
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_LIBRARIES = frozenset({"llvmlite", "numba", "numpy", *sys.stdlib_module_names})
"""Packages whose functions are identified by name; the cache key includes their versions."""
_OWN_PACKAGES = ("search_envs.", "baselines.")

_own_function_hashes: dict[FunctionType, str] = {}
"""This project's module-level functions read only constants, so each is hashed once."""
_compiled_hashes: weakref.WeakKeyDictionary[Dispatcher, str] = weakref.WeakKeyDictionary()
"""For each dispatcher, the hash of the source and globals that its overloads were compiled from."""


class Fingerprint:
    """The hash of some values, and of all functions and globals that they reference.

    Args:
        values: Dispatchers, functions, Numba types, arrays or plain values.

    Attributes:
        digest: 32 hexadecimal digits.
        dispatcher_hashes: The hash of each dispatcher that was reached.
    """

    def __init__(self, *values: Any) -> None:
        self._function_hashes: dict[FunctionType, str] = {}
        self.dispatcher_hashes: dict[Any, str] = {}
        self.digest = _compute_hash(self._describe_value(values, ()))

    def _describe_value(self, value: Any, attribute_names: tuple[str, ...]) -> Any:
        """Return nested tuples with a stable `repr`. Of a module, follow `attribute_names`."""
        match value:
            case Dispatcher():
                self.dispatcher_hashes[value] = self._hash_function(value.py_func)
                options = sorted(value.targetoptions.items())
                pipeline = vars(value)["_compiler"].pipeline_class
                return self.dispatcher_hashes[value], options, pipeline
            case _Intrinsic():
                return self._hash_function(value._defn)
            case FunctionType() if not _is_library(value.__module__):
                return self._hash_function(value)
            case ModuleType() if not _is_library(value.__name__):
                # Omit the name just followed, or modules that import each other would recurse.
                return [
                    self._describe_value(
                        vars(value)[name], tuple(n for n in attribute_names if n != name)
                    )
                    for name in attribute_names
                    if name in vars(value)
                ]
            case ModuleType():
                return value.__name__
            case CodeType():
                constants = self._describe_value(value.co_consts, attribute_names)
                parameters = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
                return value.co_code, value.co_names, parameters, constants
            case np.ndarray():
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            case types.BaseNamedTuple():
                return self._describe_value((value.instance_class, *value.types), attribute_names)
            case tuple() | list() | types.BaseTuple():
                items = [self._describe_value(item, attribute_names) for item in value]
                return getattr(value, "_fields", ()), items
            case frozenset():
                return sorted(map(repr, value))
            case enum.EnumType():
                return repr(list(value.__members__.items()))
            case type() | FunctionType():
                return value.__module__, value.__qualname__, getattr(value, "_fields", ())
            case _:
                return repr(value)

    def _hash_function(self, function: Any) -> str:
        if function in _own_function_hashes:
            return _own_function_hashes[function]
        if function not in self._function_hashes:
            self._function_hashes[function] = "recursive call"
            code, scope = function.__code__, function.__globals__
            names = tuple(dict.fromkeys(_iterate_names(code)))
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            global_values = [scope[name] for name in names if name in scope]
            # Exclude the docstring, so that editing it does not trigger a compilation.
            constants = tuple(value for value in code.co_consts if value is not function.__doc__)
            parts = (code.replace(co_consts=constants), function.__defaults__, cells, global_values)
            self._function_hashes[function] = _compute_hash(
                (function.__module__, code.co_qualname, self._describe_value(parts, names))
            )
            if _is_own_module_function(function):
                _own_function_hashes[function] = self._function_hashes[function]
        return self._function_hashes[function]


def discard_stale_overloads(kernel: Any) -> None:
    """Drop in-memory machine code that was compiled from earlier values of users' globals.

    Args:
        kernel: The dispatcher to check, with all dispatchers that it calls.
    """
    for dispatcher, digest in Fingerprint(kernel).dispatcher_hashes.items():
        is_mutable = dispatcher._can_compile and not _is_own_module_function(dispatcher.py_func)
        if is_mutable and _compiled_hashes.setdefault(dispatcher, digest) != digest:
            dispatcher._reset_overloads()
            _compiled_hashes[dispatcher] = digest


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names of `code` and of its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _is_library(module_name: str | None) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _is_own_module_function(function: FunctionType) -> bool:
    return not function.__closure__ and str(function.__module__).startswith(_OWN_PACKAGES)


def _compute_hash(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]
