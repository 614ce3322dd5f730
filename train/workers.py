"""Worker processes that save a checkpoint and exit when their parent process ends."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType

from joblib.externals.loky import ProcessPoolExecutor

from search_envs.utils.garbage_collection import configure_garbage_collector

_job_lock = threading.Lock()
"""Held while a worker runs a job, so that it does not exit before the checkpoint is saved."""


def train_locally(
    job: Callable[[Path], None], run_directories: Sequence[Path], workers: int
) -> None:
    """Run a job on each directory, in worker processes if there are several.

    `parallel_map` is unsuitable: it kills its workers on Ctrl-C, and they outlive a killed parent.

    Args:
        job: A function that trains one run. It may hold anything that cloudpickle can serialize,
            and the calling script needs no `__main__` guard.
        run_directories: Its arguments.
        workers: The maximum number of processes.

    Raises:
        Exception: The first failed job's error, after the other workers have finished.
    """
    workers = min(workers, len(run_directories))
    if workers == 1:
        for run_directory in run_directories:
            job(run_directory)
        return
    # Only this process holds the sending end, so workers get EOF however it exits.
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with ProcessPoolExecutor(workers, initializer=_watch_parent, initargs=(receiver,)) as pool:
        try:
            futures = [
                pool.submit(_run_job, job, run_directory) for run_directory in run_directories
            ]
            wait(futures)
        except BaseException:
            sender.close()
            raise
    for future in futures:
        if error := future.exception():
            raise error


@contextlib.contextmanager
def handle_sigterm_as_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM, which job schedulers send, within the block.

    This does nothing outside the main thread, or if the program has its own handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _watch_parent(receiver: Connection) -> None:
    """Initialize a worker: make it stop its job and exit when `receiver` reaches EOF."""

    def handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
        signal.signal(signal_number, lambda *_: None)  # a second signal must not abort the save
        raise SystemExit

    def exit_after_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            receiver.recv()
        signal.raise_signal(signal.SIGTERM)  # an idle worker may never run the handler
        with _job_lock:
            os._exit(1)

    configure_garbage_collector()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, handle_sigterm)
    threading.Thread(target=exit_after_parent, daemon=True).start()


def _run_job(job: Callable[[Path], None], run_directory: Path) -> None:
    try:
        with _job_lock:
            job(run_directory)
    except SystemExit:
        os._exit(1)  # the pool would catch it, and give this worker the next job
