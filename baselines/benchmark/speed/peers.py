"""Times another env suite: `python peers.py NAME`.

For each line on stdin, it runs for that many seconds and prints the steps per second. It runs in
the suite's own virtual environment, where this package need not be installed and Python may be as
old as 3.11. Each function takes the module `timing`, and returns a `timing.Loop`.
"""

import importlib
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 256
RESPONSE_PREFIX = "steps a second: "
"""Distinguishes this script's output from whatever a suite prints."""


def _make_snake_loop(timing: Any) -> Any:
    # In release 2.0.2 the package around Snake fails to import, so an empty one replaces it.
    directory = Path(str(importlib.import_module("pufferlib").__file__)).with_name("ocean")
    sys.modules["pufferlib.ocean"] = package = types.ModuleType("pufferlib.ocean")
    package.__path__ = [str(directory)]
    # Without RTLD_DEEPBIND, Snake's C code calls glibc's `step`, and the env does nothing.
    sys.setdlopenflags(os.RTLD_NOW | getattr(os, "RTLD_DEEPBIND", 0))
    arguments = {"widths": 26, "heights": 26, "num_snakes": 1, "num_food": 9}
    snake = importlib.import_module("pufferlib.ocean.snake.snake").Snake
    envs = snake(**{name: [value] * BATCH_SIZE for name, value in arguments.items()})
    generator = np.random.default_rng(0)
    loop = timing.make_batch_loop(envs, BATCH_SIZE, lambda: generator.integers(4, size=BATCH_SIZE))
    before = envs.observations.copy()
    loop.run_calls(1)
    if np.array_equal(before, envs.observations):
        raise RuntimeError("the snakes do not move")
    return loop


def _make_dsse_loop(timing: Any, side: int, drones: int) -> Any:
    env = importlib.import_module("DSSE").DroneSwarmSearch(
        grid_size=side,
        render_mode="ansi",
        drone_amount=drones,
        timestep_limit=64,
        person_initial_position=(side // 2, side // 2),
    )
    return timing.make_parallel_loop(
        env, {"drones_positions": [(drone, 0) for drone in range(drones)]}
    )


def _make_minigrid_loop(timing: Any) -> Any:
    return timing.make_single_loop(
        importlib.import_module("gymnasium").make("minigrid:MiniGrid-Empty-16x16-v0")
    )


def _make_envpool_loop(timing: Any) -> Any:
    envpool = importlib.import_module("envpool")
    envs = envpool.make_gymnasium("MiniGrid-Empty-16x16-v0", num_envs=BATCH_SIZE, num_threads=1)
    generator = np.random.default_rng(0)
    return timing.make_batch_loop(envs, BATCH_SIZE, lambda: generator.integers(3, size=BATCH_SIZE))


def _make_jumanji_loop(timing: Any) -> Any:
    jax, jumanji, wrappers = map(importlib.import_module, ("jax", "jumanji", "jumanji.wrappers"))
    env = wrappers.VmapAutoResetWrapper(jumanji.make("SearchAndRescue-v0"))
    state, _ = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), BATCH_SIZE))
    step, generator = jax.jit(env.step), np.random.default_rng(0)
    shape = (BATCH_SIZE, *env.action_spec.shape)
    actions = timing.cycle_samples(
        lambda: jax.numpy.asarray(generator.uniform(-1, 1, shape), "float32")
    )

    def run_calls(call_count: int) -> None:
        nonlocal state
        for _ in range(call_count):
            state, _ = step(state, next(actions))
        jax.block_until_ready(state)

    return timing.Loop(run_calls, BATCH_SIZE)


PEERS: dict[str, Callable[[Any], Any]] = {
    f"PufferLib Snake, {BATCH_SIZE} envs": _make_snake_loop,
    "DSSE, 1 drone on 16×16": lambda timing: _make_dsse_loop(timing, 16, 1),
    "DSSE, 4 drones on 32×32": lambda timing: _make_dsse_loop(timing, 32, 4),
    "MiniGrid Empty-16x16": _make_minigrid_loop,
    f"EnvPool MiniGrid Empty-16x16, {BATCH_SIZE} envs": _make_envpool_loop,
    f"Jumanji SearchAndRescue, {BATCH_SIZE} envs": _make_jumanji_loop,
}

if __name__ == "__main__":
    _timing = importlib.import_module("timing")  # the file beside this one
    _loop = PEERS[sys.argv[1]](_timing)
    _loop.run_calls(2)
    print(RESPONSE_PREFIX, 0, flush=True)
    for _line in sys.stdin:
        print(RESPONSE_PREFIX, _timing.measure_rate(_loop, float(_line)), flush=True)
