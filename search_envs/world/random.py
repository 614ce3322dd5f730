"""Counter-based random numbers.

A draw is a pure function of a uint64 `key` and an integer `counter`, so it does not depend on
other draws, on the batch size or on the policy. `derive_key` produces both subkeys and random bits.
"""

import math
from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array

type Bits = np.uint64

STREAM = np.dtype([("seed", np.uint64), ("episode", np.uint64)])
"""A world's seed, and the index of its next episode."""

# The constants of SplitMix64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))


@inlined
def derive_key(key: Bits, counter: Any) -> Bits:
    """Return 64 random bits: output number `counter` of SplitMix64 seeded with `key`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@inlined
def advance_stream(stream: Any) -> Bits:
    """Return the key of the next episode of `stream`, a STREAM record, and increment its index."""
    key = derive_key(derive_key(stream.seed, 0), stream.episode)
    stream.episode += np.uint64(1)
    return key


@inlined
def uniform(key: Bits, counter: int) -> float:
    """Return the uniform float64 in [0, 1) that `key` and `counter` determine."""
    return float(np.int64(derive_key(key, counter) >> np.uint64(11)) * 2.0**-53)


@inlined
def sample_uniform_float32(key: Bits, counter: int) -> np.float32:
    """Return `uniform(key, counter)` truncated to 24 bits, so that it cannot round up to 1."""
    return np.float32(np.int32(derive_key(key, counter) >> np.uint64(40))) * np.float32(2.0**-24)


@inlined
def sample_integer(key: Bits, counter: int, limit: int) -> Any:
    """Return the uniform int64 in [0, `limit`) that `key` and `counter` determine."""
    return np.int64(uniform(key, counter) * limit)


@inlined
def sample_normal(key: Bits, counter: int) -> float:
    """Return the standard normal value that `key` and `counter` determine (Box–Muller)."""
    pair_key = derive_key(key, counter)
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(pair_key, 0)))
    return radius * math.cos(2.0 * math.pi * uniform(pair_key, 1))


@inlined
def sample_categorical(key: Bits, counter: int, cumulative: Array) -> int:
    """Sample an index in proportion to some weights, by a branchless binary search.

    Args:
        key: The random key.
        counter: The number of the draw.
        cumulative: float (n,), the cumulative sum of the weights. Its last value is positive.

    Returns:
        An index in [0, n).
    """
    threshold = uniform(key, counter) * cumulative[-1]
    low, size = 0, len(cumulative)
    while size > 1:
        half = size // 2
        low += half * (cumulative[low + half - 1] <= threshold)
        size -= half
    return low


def derive_keys(keys: Any, counters: Any) -> Array:
    """Apply `derive_key` elementwise, from Python.

    Args:
        keys: Non-negative integers.
        counters: Non-negative integers that broadcast with `keys`.

    Returns:
        uint64, of the broadcast shape.
    """
    pair = np.broadcast_arrays(np.asarray(keys, np.uint64), np.asarray(counters, np.uint64))
    bits = np.array(pair[0], order="C")
    _derive_keys_in_place(bits.reshape(-1), pair[1].flatten())
    return bits


def uniforms(keys: Any, counters: Any) -> Array:
    """Apply `uniform` elementwise, from Python.

    Args:
        keys: Non-negative integers.
        counters: Non-negative integers that broadcast with `keys`.

    Returns:
        float64 in [0, 1), of the broadcast shape.
    """
    return np.asarray((derive_keys(keys, counters) >> np.uint64(11)) * 2.0**-53)


@kernel
def _derive_keys_in_place(keys: Array, counters: Array) -> None:
    for index in range(len(keys)):
        keys[index] = derive_key(keys[index], counters[index])
