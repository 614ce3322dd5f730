"""The process-wide settings of torch during training, and their restoration."""

import contextlib
import sys
from collections.abc import Iterator

import torch

from baselines.benchmark.parallel import find_thread_pools
from baselines.benchmark.sampling import preserve_random_state

_OMP_PAUSE_SOFT = 1


@contextlib.contextmanager
def configure_torch(threads: int) -> Iterator[None]:
    """Use `threads` threads and flush denormals within the block.

    Adam's moments of dead units decay into denormals, which are slow. Afterwards both settings are
    restored, and so are the global random generators, which SB3 seeds.
    """
    previous_threads, was_flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    with preserve_random_state():
        try:
            _apply_settings(threads, True)
            yield
        finally:
            _apply_settings(previous_threads, was_flushing)


def _apply_settings(threads: int, flush_denormals: bool) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(flush_denormals)
    # An OpenMP thread keeps the denormal mode that it was created under, so end the idle ones.
    for library in find_thread_pools().select(user_api="openmp").lib_controllers:
        if release_threads := getattr(library.dynlib, "omp_pause_resource_all", None):
            release_threads(_OMP_PAUSE_SOFT)
