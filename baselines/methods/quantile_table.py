"""Beta quantiles to four decimals by table lookup, far faster than solving for each cell.

The log odds of a quantile are log(a / b) + z·√(1/a + 1/b), where z varies slowly and smoothly
with 1/√a and 1/√b. So z is tabulated over those, which covers every count from 1 up.
"""

import functools
import math

import numpy as np

from search_envs import beta
from search_envs.compiled.compiling import kernel
from search_envs.utils.arrays import Array

_INTERVAL_COUNT = 128


def interpolate_quantile(a: Array, b: Array, probability: float) -> Array:
    """Approximate `beta.quantile`.

    Args:
        a: The first Beta parameter. Any value below 1 selects the exact, slow computation.
        b: The second, likewise. It broadcasts with `a`.
        probability: The cumulative probability, from 0.005 to 0.5.

    Returns:
        Float64 quantiles of the broadcast shape.
    """
    a, b = np.broadcast_arrays(a, b)
    if not (a.min(initial=1) >= 1 and b.min(initial=1) >= 1):
        return beta.quantile(a, b, probability)
    quantiles = np.empty(a.shape)
    _interpolate_table(_build_table(probability), a.flatten(), b.flatten(), quantiles.reshape(-1))
    return quantiles


@functools.lru_cache(maxsize=16)
def _build_table(probability: float) -> Array:
    counts = np.linspace(0, 1, _INTERVAL_COUNT + 1).clip(1e-3) ** -2
    a, b = counts[:, np.newaxis], counts
    quantiles = beta.quantile(a, b, probability)
    return np.asarray(np.log(quantiles / (1 - quantiles) * b / a) / np.sqrt(1 / a + 1 / b))


@kernel
def _interpolate_table(table: Array, a: Array, b: Array, quantiles: Array) -> None:
    """Interpolate z bilinearly, and convert the log odds to `quantiles`."""
    for cell in range(len(quantiles)):
        inverse_a, inverse_b = 1.0 / a[cell], 1.0 / b[cell]
        y, x = _INTERVAL_COUNT * math.sqrt(inverse_a), _INTERVAL_COUNT * math.sqrt(inverse_b)
        row, column = min(int(y), _INTERVAL_COUNT - 1), min(int(x), _INTERVAL_COUNT - 1)
        y, x = y - row, x - column
        top = (1 - x) * table[row, column] + x * table[row, column + 1]
        bottom = (1 - x) * table[row + 1, column] + x * table[row + 1, column + 1]
        z = (1 - y) * top + y * bottom
        odds_factor = math.exp(-z * math.sqrt(inverse_a + inverse_b))
        quantiles[cell] = inverse_b / (inverse_b + inverse_a * odds_factor)
