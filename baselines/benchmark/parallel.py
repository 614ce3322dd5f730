"""One map over this process, the local cores or a Ray cluster."""

import functools
import re
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from search_envs.config.checks import allow_none, whole

validate_worker_count = allow_none(whole(1, 1024))


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context with one BLAS thread. On small matrices, more only inflate the CPU time."""
    context: AbstractContextManager[Any] = find_thread_pools().limit(limits=1, user_api="blas")
    return context


def find_thread_pools() -> ThreadpoolController:
    """Return the loaded BLAS and OpenMP libraries. The slow scan repeats only after an import."""
    return _scan_libraries(len(sys.modules))


@functools.lru_cache(1)
def _scan_libraries(module_count: int) -> ThreadpoolController:
    return ThreadpoolController()


def count_local_cores() -> int:
    """Return the number of usable cores, within container limits and `LOKY_MAX_CPU_COUNT`."""
    return int(joblib.cpu_count())


def parallel_map[Item, Output](
    function: Callable[[Item], Output],
    items: Iterable[Item],
    workers: int | None = None,
    ray: str | None = None,
) -> Iterator[Output]:
    """Apply a function to items in parallel. The calling script needs no `__main__` guard.

    Args:
        function: Anything that cloudpickle can serialize, including lambdas and closures.
        items: Its arguments.
        workers: The number of local processes. By default one per core; 1 means this process.
        ray: The address of a Ray cluster to use instead.

    Returns:
        An iterator over the results, in the order of `items`.

    Raises:
        ValueError: If `workers` is invalid, or Ray is not installed or does not answer.
    """
    items = list(items)
    workers = validate_worker_count("workers", workers) or count_local_cores()
    if ray is not None:
        return _map_on_ray(function, items, ray)
    if min(workers, len(items)) <= 1:
        return map(function, items)
    pool = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    outputs: Iterator[Output] = pool(map(joblib.delayed(function), items))
    return outputs


def _map_on_ray[Output](
    function: Callable[[Any], Output], items: list[Any], address: str
) -> Iterator[Output]:
    try:
        import ray
    except ModuleNotFoundError:
        raise ValueError('a Ray cluster needs the "ray" extra: pip install ray') from None

    if not ray.is_initialized():
        _require_listening(address)
        ray.init(address, logging_level="ERROR")
    function_reference = ray.put(function)
    remote_call = ray.remote(lambda function, item: function(item))
    pending = [remote_call.remote(function_reference, item) for item in items]
    try:
        for reference in pending:
            yield ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def _require_listening(address: str) -> None:
    """Fail fast if nothing listens at `address`. Ray itself would retry for many minutes."""
    if match := re.fullmatch(r"([\w.-]+):(\d+)", address):
        try:
            socket.create_connection((match[1], int(match[2])), timeout=10).close()
        except OSError as error:
            raise ValueError(f"no Ray cluster answers at {address}: {error}") from None
