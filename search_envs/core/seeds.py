"""Deriving a seed for each world of a batch from one seed."""

import secrets
from typing import Any

import numpy as np

from search_envs.config.checks import validate_seed
from search_envs.utils.arrays import Array, Indices

_DERIVED_SEED_BIT = np.uint64(2**63)
"""Puts derived seeds above those that users type, and above the benchmark's."""


def generate_seed() -> int:
    """Return a 63-bit seed from the operating system's entropy."""
    return secrets.randbits(63)


def derive_world_seeds(seeds: Any, rows: Indices) -> Array:
    """Return a seed for each of some worlds.

    From one integer, world 0 gets that integer and every other world a hash. With `seed` + index,
    the batches of seeds 1 and 2 would share all but one of their worlds.

    Args:
        seeds: One integer for the batch, or a sequence of shape (n,), which is used unchanged.
        rows: World indices, shape (n,).

    Returns:
        uint64 (n,).

    Raises:
        ValueError: If a single seed is not an integer from 0 to 2**64 - 1.
    """
    if np.ndim(seeds):
        return np.asarray(seeds, np.uint64)
    seed, max_index = validate_seed("seed", seeds), int(rows.max(initial=0))
    world_seeds = np.full(max_index + 1, seed, np.uint64)
    if max_index:
        world_seeds[1:] = np.random.PCG64(seed).random_raw(max_index) | _DERIVED_SEED_BIT
    return world_seeds[rows]
