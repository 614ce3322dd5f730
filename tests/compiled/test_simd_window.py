"""SIMD windows against NumPy."""

import numpy as np
import pytest

from search_envs.compiled.compiling import kernel
from search_envs.compiled.simd_window import load_window, mask_columns, store_rotated


@kernel
def crop_window(plane, corner, stride, turns, out):
    window = load_window(plane, corner, stride, len(plane) - 9)
    store_rotated(out, 1, window * mask_columns(1, 9), turns)


@pytest.mark.parametrize("turns", range(4))
def test_store_rotated_matches_rot90_and_stays_in_bounds(turns):
    cells, out = np.arange(20 * 32, dtype=np.float32).reshape(20, 32), np.full(83, -1, np.float32)
    crop_window(cells.ravel(), 3 * 32 + 5, 32, turns, out)
    expected = np.rot90(cells[3:12, 5:14] * (np.arange(9) >= 1), turns)
    np.testing.assert_array_equal(out, [-1, *expected.flat, -1])
