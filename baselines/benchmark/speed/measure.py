"""The parts of the speed benchmark. Each `measure_*` function yields the rows of one table."""

import contextlib
import os
import platform
import re
import subprocess
import tempfile
import tracemalloc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import gymnasium as gym
import numpy as np
from llvmlite import binding
from numba import config

from baselines.benchmark.evaluation import evaluate
from baselines.benchmark.parallel import limit_blas_threads
from baselines.benchmark.speed import peers, timing
from baselines.benchmark.speed.cases import BATCH, DECISIONS, SOLO, Case, filter_valid_settings
from baselines.families.family import get_family
from baselines.policies import catalog
from baselines.rollout import Rollout
from search_envs.compiled.threads import count_usable_cores
from search_envs.core.resolver import resolve_settings

Row = list[str]

ENV_COLUMNS = ["env", "interface", "worlds", "settings", "steps/s", "µs", "× CartPole", "MB"]
CORE_COLUMNS = ["env", "worlds", "steps/s on two threads", "× one thread"]
PEER_COLUMNS = ["suite", "steps/s", "× CartPole", f"{SOLO}, {BATCH.world_count} worlds, × this"]
DECISION_COLUMNS = ["env", "policy", "settings", "first steps", "ms a step"]
PLANNER_COLUMNS = ["env", "policy", "settings", "µs, one episode", "µs, eight at once"]


@contextlib.contextmanager
def set_cpu_affinity(core_count: int) -> Iterator[None]:
    """Restrict this thread and its children to `core_count` cores. Only Linux supports it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    original_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(original_cores)[-core_count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_cores)


def _make_cartpole_loop() -> timing.Loop:
    return timing.make_single_loop(gym.make("CartPole-v1"))


def describe_machine() -> str:
    """Return one line with the CPU, the compilation target, the core count and Python's version."""
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        name = [
            *re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8")),
            name,
        ][0]
    features = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
    widest = [name for name in ("avx512f", "avx2", "neon") if f"+{name}" in features.split(",")]
    target = ", ".join([config.CPU_NAME or binding.get_host_cpu_name(), *widest[:1]])
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{name} ({target}), {count_usable_cores()} cores; {system}"


def _format_settings(settings: dict[str, Any]) -> str:
    def abbreviate_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return "×".join(map(str, value.shape))
        return len(value) if isinstance(value, list) else value

    return " ".join(f"{name}={abbreviate_value(value)}" for name, value in settings.items())


def measure_envs(cases: Iterable[Case], seconds: float) -> Iterator[Row]:
    """Yield a row of `ENV_COLUMNS` for each available one of `cases`, timed for `seconds`."""
    cartpole = _make_cartpole_loop()
    for case in cases:
        if case.is_available:
            with set_cpu_affinity(1):
                rate, ratio = timing.measure_rate_and_ratio(
                    case.make_loop(case.make_env()), cartpole, seconds
                )
            label = [
                case.env_id,
                case.interface,
                f"{case.world_count:,}",
                _format_settings(case.settings),
            ]
            yield [
                *label,
                f"{rate:,.0f}",
                f"{1e6 / rate:,.2f}",
                f"{ratio:.3g}",
                f"{_measure_peak_megabytes(case):.2f}",
            ]


def measure_thread_scaling(cases: Iterable[Case], seconds: float) -> Iterator[Row]:
    """Yield a row of `CORE_COLUMNS` for each of `cases`, timed for `seconds` per thread count."""
    for case in cases:
        one_thread, two_threads = (
            case.make_loop(replace(case, threads=threads).make_env()) for threads in (1, 2)
        )
        with set_cpu_affinity(2):
            rate, speedup = timing.measure_rate_and_ratio(two_threads, one_thread, seconds)
        yield [case.env_id, f"{case.world_count:,}", f"{rate:,.0f}", f"{speedup:.2f}"]


def _measure_peak_megabytes(case: Case) -> float:
    """Return the peak memory of making and resetting the env, with the libraries loaded."""
    tracemalloc.start()
    try:
        case.make_env().reset()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure_peers(pythons: Sequence[Path], seconds: float) -> Iterator[Row]:
    """Time CartPole-v1, then each of the other suites.

    Args:
        pythons: Interpreters. A suite runs in the first one that can run it.
        seconds: The time per row.

    Yields:
        Rows of `PEER_COLUMNS`. A suite that runs in no interpreter has the last error instead.
    """
    cartpole, batch_loop = _make_cartpole_loop(), BATCH.make_loop(BATCH.make_env())
    with set_cpu_affinity(1):
        rate, ratio = timing.measure_rate_and_ratio(batch_loop, cartpole, seconds)
        yield ["CartPole-v1", f"{rate / ratio:,.0f}", "1", f"{ratio:.3g}"]
        for name in peers.PEERS if pythons else ():
            failure = ""
            for python in pythons:
                try:
                    with _start_peer(python, name) as peer:
                        rate, (cartpole_ratio, batch_ratio) = timing.measure_interleaved(
                            peer, [cartpole, batch_loop], seconds
                        )
                except ChildProcessError as error:
                    failure = str(error)
                else:
                    yield [name, f"{rate:,.0f}", f"{cartpole_ratio:.3g}", f"{1 / batch_ratio:.3g}"]
                    break
            else:
                yield [name, failure, "", ""]


@contextlib.contextmanager
def _start_peer(python: Path, name: str) -> Iterator[timing.RoundRunner]:
    """Run the suite `name` in a subprocess. Raise `ChildProcessError` if that exits early."""
    pipe, command = subprocess.PIPE, [str(python), peers.__file__, name]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as child,
    ):
        requests, responses = cast(IO[str], child.stdin), cast(IO[str], child.stdout)

        def read_response() -> float:
            for line in responses:
                if line.startswith(peers.RESPONSE_PREFIX):
                    return float(line.removeprefix(peers.RESPONSE_PREFIX))
            errors.seek(0)
            raise ChildProcessError(["no answer", *errors.read().strip().splitlines()][-1])

        def run_round(seconds: float) -> float:
            print(seconds, file=requests, flush=True)
            return read_response()

        read_response()  # the first response signals readiness
        yield run_round


def measure_decisions() -> Iterator[Row]:
    """Yield rows of `DECISION_COLUMNS`: the CPU time of all agents' decisions in one step."""
    for env_id, name, settings, step_count in DECISIONS:
        for _ in range(2):  # the first rollout loads the kernels
            rollout = Rollout.of(name, env_id, range(1), 1, **settings)
            with set_cpu_affinity(1), limit_blas_threads():
                for _ in range(step_count):
                    rollout.step()
        yield [
            env_id,
            name,
            _format_settings(settings),
            str(step_count),
            f"{rollout.seconds / step_count * 1e3:,.2f}",
        ]


def measure_planners(env_ids: Iterable[str]) -> Iterator[Row]:
    """Yield rows of `PLANNER_COLUMNS` for `env_ids`, averaged over whole episodes."""
    for env_id in env_ids:
        for settings in filter_valid_settings(
            env_id, [{}, {"shape": get_family(env_id).planner_shape}]
        ):
            for name in catalog.list_policy_names(env_id, resolve_settings(env_id, settings)):
                with set_cpu_affinity(1):
                    results = [evaluate(name, env_id, n, 1, workers=1, **settings) for n in (1, 8)]
                times = (f"{result.seconds_per_decision * 1e6:,.1f}" for result in results)
                yield [env_id, name, _format_settings(settings), *times]
