"""Garbage collector settings for processes that this package starts, never for a user's program."""

import gc

_ALLOCATION_THRESHOLD = 50_000


def configure_garbage_collector() -> None:
    """Collect less often: each full collection scans all the objects of torch and Numba."""
    gc.set_threshold(_ALLOCATION_THRESHOLD)
