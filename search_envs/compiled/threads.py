"""Splitting a large batch over threads. Kernels release the GIL, and worlds are independent."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_CHUNKS_PER_THREAD = 8
"""Several chunks per thread balance the load between cores of unequal speed."""


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits its parent's pool, but not the threads."""
    return ThreadPoolExecutor(count_usable_cores())


def run_in_threads(work: Callable[[int, int], None], size: int, threads: int) -> None:
    """Process a range of items in parallel chunks.

    Args:
        work: Called as `work(start, stop)` for disjoint chunks that cover `range(size)`.
        size: The number of items.
        threads: The number of threads, including the caller's. 1 or less means one direct call.
    """
    if threads <= 1:
        work(0, size)
        return
    count = min(threads * _CHUNKS_PER_THREAD, size)
    chunks = deque(itertools.pairwise(size * chunk // count for chunk in range(count + 1)))

    def process_chunks(pop_chunk: Callable[[], tuple[int, int]]) -> None:
        while True:
            try:
                chunk = pop_chunk()
            except IndexError:
                return
            work(*chunk)

    # Threads pop from opposite ends, so that a world tends to stay in one core's cache.
    futures = [
        _get_pool(os.getpid()).submit(process_chunks, chunks.pop) for _ in range(threads - 1)
    ]
    process_chunks(chunks.popleft)
    for future in futures:
        future.result()
