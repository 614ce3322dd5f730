"""Splits an evaluation's episodes into batches, and runs them locally, in workers or on Ray."""

import functools
import itertools
import pickle
import threading
import time
import uuid
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import cloudpickle
import numpy as np

from baselines.benchmark.pairing import compute_digests
from baselines.benchmark.parallel import count_local_cores, limit_blas_threads, parallel_map
from baselines.benchmark.sampling import seed_sampling
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.families.family import get_family
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import Rollout
from search_envs.core.task import Task
from search_envs.utils.arrays import Array

_CURVE_POINTS = 129
_FIRST_BATCH_SIZE = 8
_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 512
_MAX_BATCH_BYTES = 128 * 2**20
_LARGE_WORLD_BYTES = 8 * 2**20
_LARGE_WORLD_WORKERS = 2
"""On a large map each process takes about 450 MB, and all together should stay under 2 GB."""
_MIN_TIMING_SECONDS = 1.0
"""The time that batches run in this process before the remaining time is extrapolated."""
_WORKER_STARTUP_SECONDS = 4.0
"""Workers are started only if more than this remains."""


@dataclass(frozen=True)
class BatchResult:
    """The outcome of one batch of episodes.

    Attributes:
        metrics: Arrays of shape (episodes,), by name.
        returns: float64 of shape (episodes,).
        steps: The steps at which `curves` is sampled, int64 of shape (points,).
        curves: The return so far, float32 of shape (episodes, points).
        seconds: The policies' CPU time.
        decisions: The number of their decisions.
        digests: As `EpisodeFingerprint.digests`.
    """

    metrics: dict[str, Array]
    returns: Array
    steps: Array
    curves: Array
    seconds: float
    decisions: int
    digests: list[int]


def run_batches(
    assignment: PolicyAssignment, episodes: int, seed: int, workers: int | None, ray: str | None
) -> Iterator[BatchResult]:
    """Play the first episodes of a benchmark seed.

    Args:
        assignment: The env and its policies.
        episodes: The number of episodes.
        seed: The benchmark seed.
        workers: The number of processes. If None and several cores are usable, the first batches
            run in this process and their duration decides. Results are the same either way.
        ray: The address of a Ray cluster to use instead.

    Yields:
        Each batch's result, in the order of the episodes.

    Raises:
        ValueError: If a metric of the task has a name that the evaluation uses.
    """
    batches = split_episodes(episodes, assignment.bytes_per_world())
    if ray is None:
        runner = _BatchRunner(assignment, seed)  # compiles the kernels, once for all workers
        if workers is None and count_local_cores() > 1:
            batches = yield from _run_initial_batches(runner, batches)
            workers = _choose_worker_count(assignment) if batches else 1
        if workers in (None, 1):
            yield from map(runner.run_batch, batches)
            return
        del runner
    run_batch = functools.partial(_run_in_worker, uuid.uuid4(), cloudpickle.dumps(assignment), seed)
    yield from parallel_map(run_batch, batches, workers, ray)


def split_episodes(episodes: int, bytes_per_world: int) -> list[range]:
    """Split episodes into batches. The workers play no part, so they change no rounding.

    Args:
        episodes: The number of episodes.
        bytes_per_world: The memory of one episode, which limits the batch size.

    Returns:
        Consecutive ranges of episode indices. The first is small, to time the policy early.
    """
    preferred_size = min(max(episodes // 12, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    size = max(1, min(preferred_size, _MAX_BATCH_BYTES // bytes_per_world))
    boundaries = [0, *range(min(_FIRST_BATCH_SIZE, size), episodes, size), episodes]
    return list(itertools.starmap(range, itertools.pairwise(boundaries)))


class _BatchRunner:
    """Runs successive batches in one task, since large worlds are slow to build."""

    def __init__(self, assignment: PolicyAssignment, seed: int) -> None:
        self.assignment = assignment
        self.seed = seed
        # Load the kernels before any timing. A user's own objects get no extra calls.
        rollout = Rollout(assignment, range(1), seed)
        if len(assignment.planners) == len(assignment.policies):
            with limit_blas_threads():  # or idle BLAS threads would spin during the first batch
                rollout.warm_up()
        else:
            rollout.task.step()
        self.task: Task = rollout.task

    def run_batch(self, episodes: range) -> BatchResult:
        """Play the episodes with the indices `episodes`, and return their outcome."""
        with limit_blas_threads(), seed_sampling(self.assignment, self.seed, episodes.start):
            rollout = Rollout(self.assignment, episodes, self.seed, self.task)
            self.task = rollout.task
            return _run_rollout(rollout)


def _run_rollout(rollout: Rollout) -> BatchResult:
    task, digests = rollout.task, compute_digests(rollout.task)
    steps = np.unique(np.linspace(0, task.max_steps, _CURVE_POINTS).round().astype(np.int64))
    curves = np.empty((task.num_worlds, len(steps)), np.float32)
    metric_names = task.metrics(task.all_rows[:1]).keys()
    updaters = get_family(task.env_id).step_metrics if "found" in metric_names else {}
    if reserved := sorted(metric_names & {"return", PENALIZED_RETURN, "length", *updaters}):
        raise ValueError(
            f"{task.env_id} has a metric named {reserved[0]!r}, which an evaluation computes "
            "itself: give it another name"
        )
    step_metrics = {name: np.full(task.num_worlds, np.inf) for name in updaters}
    point_index = 0
    for step in rollout:
        for name, update_metric in updaters.items():
            update_metric(task, step, step_metrics[name])
        if step == steps[point_index]:
            curves[:, point_index] = rollout.returns()
            point_index += 1
    returns = rollout.returns()
    curves[:, point_index:] = returns[:, np.newaxis]
    metrics = rollout.metrics() | {"length": rollout.lengths} | step_metrics
    return BatchResult(metrics, returns, steps, curves, rollout.seconds, rollout.decisions, digests)


def _run_initial_batches(
    runner: _BatchRunner, batches: list[range]
) -> Generator[BatchResult, None, list[range]]:
    """Run batches here until the remaining time justifies workers; return the remaining ones."""
    start_time = time.perf_counter()
    for index, batch in enumerate(batches):
        yield runner.run_batch(batch)
        elapsed = time.perf_counter() - start_time
        remaining = elapsed * (batches[-1].stop / batch.stop - 1)
        if elapsed > _MIN_TIMING_SECONDS and remaining > _WORKER_STARTUP_SECONDS:
            return batches[index + 1 :]
    return []


def _choose_worker_count(assignment: PolicyAssignment) -> int:
    try:
        cloudpickle.dumps(assignment)
    except TypeError, ValueError, RuntimeError, pickle.PicklingError:
        return 1  # a policy that holds an open file or a connection cannot leave this process
    if assignment.bytes_per_world() > _LARGE_WORLD_BYTES:
        return min(count_local_cores(), _LARGE_WORLD_WORKERS)
    return count_local_cores()


class _WorkerState(threading.local):
    """A worker's last runner. It is per thread, since nested joblib workers are threads."""

    evaluation_id: uuid.UUID | None = None
    runner: _BatchRunner | None = None


_worker_state = _WorkerState()


def _run_in_worker(
    evaluation_id: uuid.UUID, pickled_assignment: bytes, seed: int, episodes: range
) -> BatchResult:
    if _worker_state.runner is None or _worker_state.evaluation_id != evaluation_id:
        _worker_state.runner = None  # frees its worlds before the next are built
        _worker_state.runner = _BatchRunner(cloudpickle.loads(pickled_assignment), seed)
        _worker_state.evaluation_id = evaluation_id
    return _worker_state.runner.run_batch(episodes)
