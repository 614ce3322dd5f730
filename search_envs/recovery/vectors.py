"""SIMD arithmetic on float32 arrays whose length is a multiple of `LANE_COUNT`."""

from typing import Any

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import (
    LANE_COUNT,
    FloatVector,
    compute_maximum,
    load_vector,
    store_vector,
)
from search_envs.utils.arrays import Array


@inlined
def fill_vector(values: Array, value: float) -> None:
    """Set every element of `values` to `value`."""
    for offset in range(0, len(values), LANE_COUNT):
        store_vector(values, offset, value)


@inlined
def add_multiple(totals: Array, values: Array, factor: Any) -> None:
    """Add `factor * values` to `totals` in place. Both arrays have the same length."""
    for offset in range(0, len(totals), LANE_COUNT):
        store_vector(
            totals, offset, load_vector(totals, offset) + factor * load_vector(values, offset)
        )


@inlined
def approximate_exp(exponent: FloatVector) -> FloatVector:
    """Approximate the exponential as (cubic Taylor polynomial of `exponent` / 128)¹²⁸.

    Args:
        exponent: Values of at most 0.

    Returns:
        exp(`exponent`), within 0.1% for results down to 10⁻⁵, and exactly 0 below 10⁻⁹.
    """
    reduced = compute_maximum(exponent, -24) * (1 / 128)
    value = 1 + reduced * (1 + reduced * (1 / 2 + reduced * (1 / 6)))
    for _ in range(7):
        value = value * value
    return compute_maximum(value - 1e-9, 0)
