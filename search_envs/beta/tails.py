"""The compiled core of the log MBF: the tails of a Beta distribution, in log space.

P(p < x) = x^a (1 − x)^b / (a B(a, b) F), where F is a continued fraction (DLMF 8.17.22).
In a ratio of two tails B(a, b) cancels and the powers are linear in log space, so nothing
overflows. The arguments are unchecked; `search_envs.beta.log_mbf` validates them.
"""

import math

import numpy as np

from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.utils.arrays import Array

_BLOCK_SIZE = 256  # cells that stay in the first-level cache while their fractions are evaluated
_FIXED_DEPTH = 12  # levels that give eleven digits for small counts and a tail no wider than 1/2
_MAX_DEPTH = 2**20
_TOLERANCE = 1e-13
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inlined
def _evaluate_level(a: float, b: float, x: float, level: float, remainder: float) -> float:
    """Evaluate terms 2·level + 1 and 2·level + 2 of F with one division, given the deeper terms."""
    base = a + 2.0 * level
    odd = (a + level) * (a + b + level) * x
    even = (level + 1.0) * (b - level - 1.0) * x
    scaled = (base + 2.0) * remainder
    return 1.0 - odd * scaled / (base * ((base + 1.0) * scaled + even))


@inlined
def _evaluate_fixed_depth(a: Array, b: Array, x: float, output: Array) -> None:
    """Write F to `output` for arrays of counts. The inner loop is over cells, so it vectorises."""
    for cell in range(len(a)):
        output[cell] = 1.0
    for level in range(_FIXED_DEPTH - 1, -1, -1):
        for cell in range(len(a)):
            output[cell] = _evaluate_level(a[cell], b[cell], x, level, output[cell])


@inlined
def _evaluate_fraction(a: float, b: float, x: float) -> float:
    """Return F, doubling the depth until it converges. `x` must be at most about the mean."""
    depth, previous = 4, 0.0
    while True:
        value = 1.0
        for level in range(depth - 1, -1, -1):
            value = _evaluate_level(a, b, x, level, value)
        if abs(value - previous) <= _TOLERANCE * value or depth >= _MAX_DEPTH:
            return value
        depth, previous = 2 * depth, value


@inlined
def _compute_stirling_error(z: float) -> float:
    """log Γ(z) less Stirling's formula."""
    if z < 30.0:
        return math.lgamma(z) - ((z - 0.5) * math.log(z) - z + _LOG_ROOT_TWO_PI)
    square = 1.0 / (z * z)
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / z


@inlined
def _compute_log_power(count: float, excess: float, expected: float) -> float:
    """count · log(expected / count), where expected = count + excess."""
    is_near = abs(excess) < 0.5 * count
    return count * (math.log1p(excess / count) if is_near else math.log(expected / count))


@inlined
def _compute_log_prefactor(a: float, b: float, x: float) -> float:
    """log(x^a (1 − x)^b / B(a, b)), without subtracting huge log-gammas from one another."""
    total, excess = a + b, b * x - a * (1.0 - x)
    powers = _compute_log_power(a, excess, total * x) + _compute_log_power(
        b, -excess, total * (1.0 - x)
    )
    errors = (
        _compute_stirling_error(total) - _compute_stirling_error(a) - _compute_stirling_error(b)
    )
    return powers + 0.5 * math.log(a / total * b) - _LOG_ROOT_TWO_PI + errors


@inlined
def _compute_log_scaled_tail(a: float, b: float, x: float) -> float:
    """Return log P(p < x) − `_compute_log_prefactor`."""
    if x * (a + b + 2.0) <= a + 1.0:
        return -math.log(a * _evaluate_fraction(a, b, x))
    log_prefactor = _compute_log_prefactor(a, b, x)
    return (
        math.log1p(-math.exp(log_prefactor) / (b * _evaluate_fraction(b, a, 1.0 - x)))
        - log_prefactor
    )


@allocating_kernel
def compute_log_tail_ratios(a: Array, b: Array, lower: float, upper: float) -> Array:
    """Compute log₁₀ P(p > upper) − log₁₀ P(p < lower) for p ~ Beta(a, b).

    Args:
        a: float64 (n,), positive.
        b: float64 (n,), positive.
        lower: The lower tail's limit, in (0, 1).
        upper: The upper tail's limit, in [`lower`, 1).

    Returns:
        float64 (n,).
    """
    max_tail_width = max(lower, 1.0 - upper)
    # Up to this count, the fixed-depth fraction loses under three digits for x above the mean.
    max_fixed_depth_count = (
        math.log(1e-3) / math.log1p(-max_tail_width) if max_tail_width <= 0.5 else 0.0
    )
    a_coefficient = math.log(upper) - math.log(lower)
    b_coefficient = math.log(1.0 - upper) - math.log(1.0 - lower)
    ratios, lower_fractions, upper_fractions = (
        np.empty(len(a)),
        np.empty(_BLOCK_SIZE),
        np.empty(_BLOCK_SIZE),
    )
    for start in range(0, len(a), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        block_a, block_b, output = a[block], b[block], ratios[block]
        _evaluate_fixed_depth(block_a, block_b, lower, lower_fractions)
        _evaluate_fixed_depth(block_b, block_a, 1.0 - upper, upper_fractions)
        for cell in range(len(output)):
            cell_a, cell_b = block_a[cell], block_b[cell]
            if max(cell_a, cell_b) <= max_fixed_depth_count:
                log_ratio = math.log(
                    cell_a * lower_fractions[cell] / (cell_b * upper_fractions[cell])
                )
            else:
                log_ratio = _compute_log_scaled_tail(cell_b, cell_a, 1.0 - upper)
                log_ratio -= _compute_log_scaled_tail(cell_a, cell_b, lower)
            # Grouped so that limits mirrored about 1/2 leave only the difference of the counts.
            powers = (cell_a - cell_b) * a_coefficient + cell_b * (a_coefficient + b_coefficient)
            output[cell] = (powers + log_ratio) * (1.0 / math.log(10.0))
    return ratios
