"""An on-disk cache of machine code that replaces Numba's.

Numba's cache detects edits only in a kernel's own file, and concurrent processes can corrupt its
index. Here each signature has one file, named by a hash of all its inputs, and there is no index.
"""

import contextlib
import functools
import itertools
import logging
import os
import pickle
import secrets
import sys
import zlib
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core.bytecode import FunctionIdentity
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from search_envs.compiled.fingerprint import Fingerprint, discard_stale_overloads
from search_envs.utils.files import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).parent


def _randomize_symbol_ids() -> None:
    """Start the counter in Numba's symbol names at a random value, instead of 1.

    Otherwise two processes can cache different code under one symbol, such as two closures of one
    function, and a process that loads both links either.
    """
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


_randomize_symbol_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_randomize_symbol_ids)


class KernelCache:
    """Numba's cache protocol for one kernel.

    Args:
        kernel: The dispatcher whose overloads are cached.
    """

    cache_path = None

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load one overload. Numba calls this before it compiles.

        Args:
            signature: The argument types.
            context: Numba's target context.

        Returns:
            The `CompileResult`, or None if no valid file exists.
        """
        discard_stale_overloads(self._kernel)
        file_name = self._compute_file_name(signature, context.codegen())
        for directory in _list_cache_directories():
            # Any unreadable file is a cache miss. zlib's checksum detects truncation.
            with contextlib.suppress(Exception):
                content = zlib.decompress((directory / file_name).read_bytes())
                symbols, stored = pickle.loads(content)
                _register_symbols(symbols, context)
                return CompileResult._rebuild(context, *stored)
        _log_first_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store one overload in the first writable cache directory, if there is one.

        Args:
            signature: The argument types.
            result: Numba's `CompileResult`.
        """
        if result.library.has_dynamic_globals:
            return
        file_name = self._compute_file_name(signature, result.codegen)
        content = zlib.compress(
            dumps((_list_external_symbols(result.library), result._reduce())), 1
        )
        for directory in _list_cache_directories():
            with contextlib.suppress(OSError):
                write_atomically(directory / file_name, content)
                return

    def flush(self) -> None:
        """Do nothing: file names are content hashes, so `recompile()` cannot load stale code."""

    def _compute_file_name(self, signature: Any, codegen: Any) -> str:
        options = (numba.config.BOUNDSCHECK, numba.config.OPT)
        inputs = (self._kernel, signature, codegen.magic_tuple(), options, _describe_toolchain())
        return f"{self._kernel.__name__}-{Fingerprint(*inputs).digest}.kernel"


def _list_external_symbols(library: Any) -> list[str]:
    module = library._final_module
    names = [v.name for v in (*module.functions, *module.global_variables) if v.is_declaration]
    return [name for name in names if not name.startswith("llvm.")]


def _register_symbols(symbols: list[str], context: Any) -> None:
    """Make `symbols` resolvable. Numba's full initialisation takes 0.4 s, and few need it."""
    rtsys.initialize(context)
    if not all(map(binding.address_of_symbol, symbols)):
        context.refresh()


@functools.cache
def _log_first_compilation() -> None:
    logging.getLogger("search_envs").warning(
        "uncertain-search is compiling for this processor: a few seconds, and then it is cached."
    )


def _list_cache_directories() -> list[Path]:
    """Return the directories in order of preference; the user's serves read-only installs."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR)]
    user_directory = Path(user_cache_dir("uncertain-search", False))
    return [_PACKAGE_DIRECTORY / "__pycache__" / "kernels", user_directory]


@functools.cache
def _describe_toolchain() -> tuple[str, ...]:
    """Return library versions and this package's source, which kernels use without naming it."""
    paths = sorted(_PACKAGE_DIRECTORY.glob("*.py"))
    sources = [path.read_text(encoding="utf-8") for path in paths]
    return sys.version, numba.__version__, llvmlite.__version__, np.__version__, *sources
