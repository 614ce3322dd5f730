"""The waits that a user meets after an install, each timed in a new process."""

import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator

from search_envs.core.registration import ENVS

COLUMNS = ["from a cold shell", "first use, s", "later, s"]
COMMANDS = (
    "search-bench --help",
    "search-bench list",
    "search-bench run --episodes 20",
    "search-bench watch --policy nominal --policy bayes",
    "search-train --steps 20000",
    "search-plan --scenario island",
)

_PROGRAMS = {
    "search-bench": ("baselines.cli", "typer"),
    "search-train": ("train.cli", "sb3_contrib"),
    "search-plan": ("baselines.field.cli", "rasterio"),
}
"""Each program's module, and a library that it needs."""
_FIRST_STEPS = {
    "gymnasium": "env = gymnasium.make(env_id); env.reset(); env.step(env.action_space.sample())",
    "parallel": "env = search_envs.parallel_env(env_id); env.reset(); "
    "env.step({agent: env.action_space(agent).sample() for agent in env.agents})",
    "aec": "env = search_envs.env(env_id); env.reset(); "
    "env.step(env.action_space(env.agent_selection).sample())",
}


def measure_waits(env_ids: Iterable[str], commands: Iterable[str]) -> Iterator[list[str]]:
    """Time the first step of some envs, and some commands.

    Args:
        env_ids: The ids. A user's own is skipped, since a new process would not have it.
        commands: Command lines. One whose extra is not installed is skipped.

    Yields:
        Rows of `COLUMNS`.
    """
    for env_id in env_ids:
        if ENVS[env_id].is_built_in:
            setup = f"import gymnasium, search_envs; env_id = {env_id!r}"
            script = f"{setup}; {_FIRST_STEPS[ENVS[env_id].api]}"
            yield [f"first step of {env_id}", *_time_twice(script)]
    for command in commands:
        program, *arguments = shlex.split(command)
        module, library = _PROGRAMS[program]
        if importlib.util.find_spec(library):
            yield [command, *_time_twice(f"from {module} import app; app({arguments!r})")]


def _time_twice(script: str) -> Iterator[str]:
    """Yield the seconds that `script` takes with an empty kernel cache, and then again."""
    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"NUMBA_CACHE_DIR": directory}
        for _ in range(2):
            start = time.perf_counter()
            command = [sys.executable, "-P", "-c", script]
            subprocess.run(command, cwd=directory, env=variables, capture_output=True, check=True)
            yield f"{time.perf_counter() - start:.1f}"
