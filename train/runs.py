"""Training a set of runs, in this process or in parallel."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from baselines.agents.run_directory import RunMetadata
from baselines.benchmark.parallel import count_local_cores, parallel_map
from baselines.cli.common import print_message
from search_envs.core.registration import EnvRegistration
from search_envs.core.registry import get_registration
from train import report
from train.progress import show_progress
from train.run_directories import is_pending
from train.session import train_run
from train.user_code import UserCode
from train.workers import train_locally

_training_lock = threading.RLock()
"""Serializes threads: training uses the process's random generators and torch's thread count."""


class Resources(NamedTuple):
    """Where runs train.

    Attributes:
        device: A torch device.
        threads: torch threads per run. By default all cores for one local run, else 1.
        workers: The number of local processes. By default one per core.
        ray: The address of a Ray cluster to train on instead.
    """

    device: str
    threads: int | None
    workers: int | None
    ray: str | None


def train_runs(
    root: Path,
    run_directories: Sequence[Path],
    user_code: UserCode,
    resources: Resources,
    progress: bool,
) -> bool:
    """Train the unfinished runs among some, then plot the learning curves of all.

    Args:
        root: The directory that contains the runs, or the only run's. The caller holds its lock.
        run_directories: The runs.
        user_code: The runs' custom code.
        resources: Where they train.
        progress: Whether to show progress bars, and print the outcome.

    Returns:
        Whether all runs are finished. False means that a callback stopped one.

    Raises:
        ValueError: As `train.session.train_run` does.
    """
    runs = {directory: RunMetadata.read(directory) for directory in run_directories}
    pending = [directory.resolve() for directory, run in runs.items() if is_pending(directory, run)]
    first, ray = runs[run_directories[0]], resources.ray
    job = functools.partial(
        _train_registered_run,
        None if user_code.env_module else get_registration(first.env_id),
        user_code=user_code,
        device_name=resources.device,
        # Rounding depends on the thread count, so that must not depend on `workers`.
        threads=resources.threads or (count_local_cores() if len(runs) == 1 and ray is None else 1),
        copy_callbacks=len(runs) > 1,
    )
    with _training_lock:
        if pending:
            if progress:
                print_message(report.describe_run(root, first))
            with show_progress(pending) if progress else contextlib.nullcontext():
                if ray is None:
                    train_locally(job, pending, resources.workers or count_local_cores())
                else:
                    # Ray workers import from the working directory, in which a user's train.py
                    # would shadow this package.
                    with contextlib.chdir(pending[0]):
                        list(parallel_map(job, pending, ray=ray))
        runs = {directory: RunMetadata.read(directory) for directory in run_directories}
        report.report_runs(runs, progress)
    return all(run.finished for run in runs.values())


def _train_registered_run(
    _registration: EnvRegistration | None, run_directory: Path, **options: Any
) -> None:
    """Call `train_run`. Unpickling `_registration` registers an env that no module does."""
    train_run(run_directory, **options)
