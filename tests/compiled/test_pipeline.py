"""The shortened compiler pipelines give the results of the same functions in plain Python."""

import itertools
import os
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numba
import numpy as np
import pytest

import search_envs
from search_envs.compiled.compiling import allocating_kernel, inlined, kernel


@pytest.fixture(autouse=True)
def empty_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # Numba reads it again


def access_items(array, first, second, third):
    array[first, second, third] += array[-1, 0, -2]
    plane, row = array[first], array[first, second]
    row[third] = plane[second][third] + array[first, 1:, :][0, third]
    return plane[-1, -1] + row[0] + 1000 * plane.size + 100 * len(row) + row.strides[0]


@pytest.mark.parametrize("decorator", [kernel, allocating_kernel])
@pytest.mark.parametrize(
    "arrange", [np.array, np.asfortranarray, lambda array: array[::-1, :, ::2]], ids=list("CFA")
)
def test_integer_indexing_matches_numpy(decorator, arrange):
    compiled = decorator(access_items)
    actual, expected = (arrange(np.arange(120).reshape(4, 5, 6)) for _ in range(2))
    for first, second, third in itertools.product((-4, -1, 0, 3), (0, 4), (-3, 2)):
        indices = (first, np.uint8(second), np.int32(third))
        assert compiled(actual, *indices) == access_items(expected, *indices)
    np.testing.assert_array_equal(actual, expected)


def sum_ranges(start, stop, step):
    total = 0
    for value in range(stop):
        total += value
    for value in range(start, stop):
        total += 100 * value
    values = range(start, stop) if step == 1 else range(start, stop, step)
    for value in values:
        total += 10_000 * value
    return total


def test_ranges_match_python():
    compiled = kernel(sum_ranges)
    for arguments in itertools.product((-3, 0, 4), (-2, 0, 4, 7), (1, 2, -1)):
        assert compiled(*arguments) == sum_ranges(*arguments)


def call_closure(records):
    def scale(value):
        return value * len(records)

    return scale(records[0].count) + records[1].count ** -2


def read_named_field(records):
    return read_field(records[1], "count")


@numba.njit
def read_field(record, name):
    return record[numba.literally(name)]


def reduce_counts(records):
    return reduce(lambda total, count: 10 * total + count, records["count"], 0)


@pytest.mark.parametrize(
    ("function", "expected"), [(call_closure, 6.25), (read_named_field, 2), (reduce_counts, 32)]
)
def test_constructs_that_need_optional_passes_compile(function, expected):
    records = np.array([(3.0,), (2.0,)], [("count", np.float64)])
    assert kernel(function)(records) == expected


def test_bounds_check_applies_to_integer_indices(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    read = kernel(lambda array, index: array[index])
    assert read(np.arange(3), -1) == 2
    with pytest.raises(IndexError):
        read(np.arange(3), 3)


def test_allocating_kernel_releases_its_arrays():
    @allocating_kernel
    def make_rows(values):
        return np.zeros((2, len(values))) + values

    @allocating_kernel
    def sum_last_row(values):
        return make_rows(values)[-1].sum()

    values = np.arange(4.0)
    reference_count = sys.getrefcount(values)
    assert sum_last_row(values) == 6
    np.testing.assert_array_equal(make_rows(values), [values, values])
    assert sys.getrefcount(values) == reference_count


@kernel
def compute_factorial(number):
    return 1 if number < 2 else number * compute_factorial(number - 1)


def test_kernel_can_recurse():
    assert compute_factorial(5) == 120


def test_njit_function_first_compiled_by_a_kernel_also_runs_from_python():
    clip = numba.njit(lambda value: min(value, np.int16(7)))
    assert kernel(lambda value: 2 * clip(value))(9) == 14
    assert (clip(9), numba.njit(lambda value: min(value, np.int16(3)))(9)) == (7, 3)


def test_piece_can_print(capsys):
    show = inlined(lambda value: print("value", value))
    kernel(lambda value: show(value))(4)
    assert capsys.readouterr().out == "value 4\n"


def test_cached_kernel_initialises_numba_only_for_missing_symbols(tmp_path):
    """Numba registers the secret of string hashes when it imports `numba.cpython.hashing`."""
    (tmp_path / "cached.py").write_text(
        "import sys\n"
        "from search_envs.compiled.compiling import allocating_kernel, kernel\n"
        "print(kernel(lambda number: 2 * number)(4), 'numba.np.arraymath' in sys.modules)\n"
        "print(allocating_kernel(lambda text: hash(text[1:]))('ab') == hash('b'))\n"
    )
    variables = os.environ | {"PYTHONPATH": str(Path(search_envs.__file__).parents[1])}
    for expected in ("8 True True", "8 False True"):
        command = [sys.executable, tmp_path / "cached.py"]
        run = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert run.stdout.split() == expected.split(), run.stderr
