"""The kernel cache never serves stale code, and its failures never stop a compilation."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numba
import pytest

import search_envs
from search_envs.compiled.compiling import inlined, kernel, specialize_kernel

CALLEE = """
from search_envs.compiled.compiling import inlined
FACTOR = {}
@inlined
def scaled(number):
    return FACTOR * number
"""
CALLERS = [
    ("from edited.callee import scaled", "scaled"),
    ("from edited import callee", "callee.scaled"),
    ("import edited.callee", "edited.callee.scaled"),
]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))  # Numba reads it again
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "cache"


def import_kernel(cache_directory, factor, caller=CALLERS[0]):
    """Write a kernel's modules, and import them as a new process would."""
    package = cache_directory.parent / "edited"
    package.mkdir(exist_ok=True)
    (package / "callee.py").write_text(CALLEE.format(factor))
    (package / "caller.py").write_text(
        f"from search_envs.compiled.compiling import kernel\n{caller[0]}\n"
        f"@kernel\ndef call(number):\n    return {caller[1]}(number)\n"
    )
    for name in ("edited", "edited.callee", "edited.caller"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return importlib.import_module("edited.caller").call


@pytest.mark.parametrize("caller", CALLERS)
def test_callee_edit_invalidates_cache_for_each_import_style(cache_directory, caller):
    for factor, hits in ((2, 0), (2, 1), (3, 0), (2, 1)):
        call = import_kernel(cache_directory, factor, caller)
        assert call(5) == 5 * factor
        assert sum(call.stats.cache_hits.values()) == hits


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.999])
def test_truncated_cache_file_is_recompiled_and_rewritten(cache_directory, kept_fraction):
    import_kernel(cache_directory, 2)(1)
    (file,) = cache_directory.iterdir()
    file.write_bytes(file.read_bytes()[: int(kept_fraction * file.stat().st_size)])
    for hits in (0, 1):
        call = import_kernel(cache_directory, 2)
        assert (call(4), sum(call.stats.cache_hits.values())) == (8, hits)


def test_unwritable_cache_directory_serves_no_stale_code(cache_directory):
    cache_directory.write_text("a file, not a directory")
    assert [import_kernel(cache_directory, factor)(1) for factor in (2, 3)] == [2, 3]


def test_compile_succeeds_when_cache_write_fails(cache_directory, monkeypatch):
    def raise_disk_full(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert import_kernel(cache_directory, 2)(4) == 8
    assert not list(cache_directory.iterdir())


def test_concurrent_signatures_use_separate_files(cache_directory):
    """Numba's own cache numbered its files from an index that both would have read as empty."""
    first, second = import_kernel(cache_directory, 2), import_kernel(cache_directory, 2)
    assert (first(3), second(0.25)) == (6, 0.5)
    third = import_kernel(cache_directory, 2)
    assert (third(0.25), third(3), sum(third.stats.cache_hits.values())) == (0.5, 6, 2)
    assert len(list(cache_directory.iterdir())) == 2


def test_closures_of_one_function_compile_separately(cache_directory):
    def compose_kernel(factor):
        piece = inlined(lambda number: factor * number)

        @kernel
        def call_piece(number):
            return piece(number)

        return call_piece

    assert [compose_kernel(factor)(7) for factor in (2, 3, 2, 3)] == [14, 21, 14, 21]


def test_only_first_compilation_logs_a_notice(cache_directory):
    import_kernel(cache_directory, 2)
    code = "from edited.caller import call; call(1); call(0.5)"
    root = Path(search_envs.__file__).parents[1]
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (root, cache_directory.parent)))
    }
    first, later = (
        subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, check=True)
        for _ in range(2)
    )
    assert (first.stderr.count(b"is compiling"), first.stderr.count(b"\n")) == (1, 1)
    assert later.stderr == b""


def test_python_cannot_call_a_piece():
    with pytest.raises(TypeError, match="only a kernel can call it"):
        inlined(lambda number: number)(1)


def test_numba_disable_jit_raises_clear_error():
    code = "import gymnasium, search_envs; gymnasium.make('UncertainSearch-v0')"
    root, variables = Path(search_envs.__file__).parents[1], os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run([sys.executable, "-c", code], cwd=root, env=variables, capture_output=True)
    assert b"cannot run with NUMBA_DISABLE_JIT" in run.stderr.splitlines()[-1]


def test_specialize_and_recompile_use_current_global_values(cache_directory):
    call = import_kernel(cache_directory, 2)
    callee = sys.modules["edited.callee"]
    first_entry_point = specialize_kernel(call, 1)
    callee.FACTOR = 3
    assert (specialize_kernel(call, 1)(5), first_entry_point(5)) == (15, 10)
    callee.FACTOR = 4
    call.recompile()
    assert call(5) == 20
    assert [import_kernel(cache_directory, factor)(5) for factor in (2, 3, 4)] == [10, 15, 20]


def test_functions_pickled_by_value_compile_in_a_new_process(cache_directory):
    """`allocate_scratch` needs literal typing, which Numba's own pickling loses."""
    from search_envs.compiled.simd import allocate_scratch, load_vector, reduce_sum, store_vector

    @inlined
    def sum_copies(value):
        scratch = allocate_scratch(16)
        store_vector(scratch, 0, value)
        return reduce_sum(load_vector(scratch, 0))

    @kernel
    def call_piece(value):
        return sum_copies(value)

    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2.0))"
    root, pickled = Path(search_envs.__file__).parents[1], cloudpickle.dumps(call_piece)
    run = subprocess.run([sys.executable, "-c", code], cwd=root, input=pickled, capture_output=True)
    assert run.stdout.strip() == b"32.0", run.stderr
    assert len(list(cache_directory.iterdir())) == 1


def test_kernels_cached_by_different_processes_keep_their_own_code(cache_directory):
    """Each process compiles one closure, so Numba's own counter would name both alike."""
    (cache_directory.parent / "closures.py").write_text(
        "from search_envs.compiled.compiling import kernel\n"
        "def compose(factor):\n    return kernel(lambda number: factor * number)\n"
    )
    root = Path(search_envs.__file__).parents[1]
    variables = os.environ | {"PYTHONPATH": f"{root}{os.pathsep}{cache_directory.parent}"}
    for factors in ([2], [3], [2, 3]):
        code = f"import closures; print([closures.compose(f)(1) for f in {factors}])"
        run = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
        assert run.stdout.decode().strip() == str(factors), run.stderr
