"""Timing loops over the standard env interfaces.

`peers.py` runs this module in other virtual environments, so it imports only the standard library
and supports Python 3.11.
"""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

ROUND_COUNT = 5
ACTION_SAMPLE_COUNT = 251
"""Actions are sampled in advance, because a space's `sample` takes longer than a step."""

RoundRunner = Callable[[float], float]
"""Runs for the given number of seconds, and returns the steps per second."""


class Loop(NamedTuple):
    """A workload to time.

    Attributes:
        run_calls: Makes the given number of calls, such as `env.step`.
        steps_per_call: The number of env steps in one call.
    """

    run_calls: Callable[[int], None]
    steps_per_call: int = 1


def measure_rate(loop: Loop, seconds: float) -> float:
    """Return the steps per second of `loop`, measured for at least `seconds`."""
    call_count, chunk_size, start = 0, 1, time.perf_counter()
    # The process may be descheduled for all of `seconds` before its first call.
    while (elapsed := time.perf_counter() - start) < seconds or not call_count:
        loop.run_calls(chunk_size)
        call_count += chunk_size
        chunk_size *= 2 if elapsed < seconds / 16 else 1
    return call_count * loop.steps_per_call / elapsed


def measure_interleaved(
    run_round: RoundRunner, reference_loops: list[Loop], seconds: float
) -> tuple[float, list[float]]:
    """Time a workload in rounds that alternate with reference loops, so that all see the same load.

    Args:
        run_round: Runs the workload.
        reference_loops: The loops to compare it with.
        seconds: The total time for the workload, and for each reference loop.

    Returns:
        The workload's median steps per second, and its median ratio to each reference loop's.
    """
    round_seconds = seconds / ROUND_COUNT
    rounds = [
        (run_round(round_seconds), [measure_rate(loop, round_seconds) for loop in reference_loops])
        for _ in range(ROUND_COUNT)
    ]
    ratios = zip(
        *([rate / reference for reference in reference_rates] for rate, reference_rates in rounds),
        strict=True,
    )
    return statistics.median(rate for rate, _ in rounds), list(map(statistics.median, ratios))


def measure_rate_and_ratio(loop: Loop, reference_loop: Loop, seconds: float) -> tuple[float, float]:
    """Return the steps per second of `loop` over `seconds`, and the ratio to `reference_loop`'s."""
    loop.run_calls(2)  # excludes compilation from the measurement
    rate, (ratio,) = measure_interleaved(
        functools.partial(measure_rate, loop), [reference_loop], seconds
    )
    return rate, ratio


def cycle_samples(sample: Callable[[], Any]) -> Iterator[Any]:
    """Return an endless cycle over `ACTION_SAMPLE_COUNT` results of `sample`."""
    return itertools.cycle([sample() for _ in range(ACTION_SAMPLE_COUNT)])


def make_single_loop(env: Any) -> Loop:
    """Return a loop that steps the Gymnasium `env` with random actions, and resets it."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = cycle_samples(env.action_space.sample)

    def run_calls(call_count: int) -> None:
        for action in itertools.islice(actions, call_count):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return Loop(run_calls)


def make_batch_loop(envs: Any, world_count: int, sample: Callable[[], Any]) -> Loop:
    """Return a loop over autoresetting `envs` of `world_count` worlds; `sample` gives actions."""
    envs.reset()
    actions = cycle_samples(sample)

    def run_calls(call_count: int) -> None:
        for action in itertools.islice(actions, call_count):
            envs.step(action)

    return Loop(run_calls, world_count)


def make_parallel_loop(env: Any, options: dict[str, Any] | None = None) -> Loop:
    """Return a loop over the PettingZoo parallel `env`, which it resets with `options`."""
    env.reset(options=options)
    actions = cycle_samples(
        lambda: {name: env.action_space(name).sample() for name in env.possible_agents}
    )

    def run_calls(call_count: int) -> None:
        for action in itertools.islice(actions, call_count):
            _, _, terminated, truncated, _ = env.step(action)
            if any(terminated.values()) or any(truncated.values()):
                env.reset(options=options)

    return Loop(run_calls)


def make_aec_loop(env: Any) -> Loop:
    """Return a loop over the PettingZoo AEC `env`, in which a step is one agent's turn."""
    env.reset(seed=0)
    actions = cycle_samples(env.action_space(env.possible_agents[0]).sample)

    def run_calls(call_count: int) -> None:
        for action in itertools.islice(actions, call_count):
            if env.last()[2]:
                env.reset()
            env.step(action)

    return Loop(run_calls)


def make_call_loop(call: Callable[[], Any]) -> Loop:
    """Return a loop in which a step is one invocation of `call`."""

    def run_calls(call_count: int) -> None:
        for _ in range(call_count):
            call()

    return Loop(run_calls)
