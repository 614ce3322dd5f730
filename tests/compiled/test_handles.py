"""A kernel reads through a handle what Python put in the tuple."""

import gc
from typing import Any, NamedTuple

import numpy as np
import pytest

from search_envs.compiled.compiling import kernel, specialize_kernel
from search_envs.compiled.handles import Handle


class Inner(NamedTuple):
    table: Any
    flag: bool


class Outer(NamedTuple):
    inner: Inner
    count: int
    unnamed: tuple


@kernel
def read_fields(outer, out):
    table, (scale, small, records) = outer.inner.table, outer.unnamed
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            out[row, column] = table[row][column] * scale + small + records[1].x + outer.count
    return outer.inner.flag, table.size


TABLE = np.arange(24, dtype=np.int16).reshape(4, 6)


@pytest.mark.parametrize("table", [TABLE, TABLE.T, TABLE[::2, 1:4]], ids=["C", "F", "strided"])
@pytest.mark.parametrize("constants", [None, {"count": (True,), "inner.table": (False, True)}])
def test_kernel_reads_each_field_type(table, constants):
    for count, flag in ((-3, True), (2**40, False)):
        records = np.array([(1, 5.0), (2, 7.0)], [("n", np.int8), ("x", float)])
        handle = Handle(
            Outer(Inner(table, flag), count, (np.float32(0.5), np.int8(-2), records)), constants
        )
        del records
        gc.collect()
        out = np.empty(table.shape)
        assert specialize_kernel(read_fields, handle, out)(handle, out) == (flag, table.size)
        np.testing.assert_array_equal(out, table.astype(float) / 2 + 5 + count)


def test_unsupported_field_type_raises():
    with pytest.raises(TypeError, match="not 'text'"):
        Handle(Inner("text", True))
