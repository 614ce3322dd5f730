"""`check_task`: the conformance checks that every built-in id passes, for any task."""

import traceback
from typing import Any

from search_envs.checker.checks import CHECKS
from search_envs.checker.scripted_env import CheckFailure, EnvFactory
from search_envs.core.registry import resolve_env_id


def check_task(env_id: str, **settings: Any) -> None:
    """Run a task through its interfaces, and report every rule that it violates.

    It checks that:

    - observations and states stay in their spaces, rewards are finite, and episodes end in time;
    - a seed fixes an episode, other seeds give others, and nothing survives a reset;
    - outputs are never reused, and rendering changes nothing;
    - copies, snapshots and settings stored as JSON play the same episodes;
    - each world of a batch plays what a single env would, in every autoreset mode;
    - Gymnasium's own checker accepts the env.

    Args:
        env_id: A registered id, or "module:id".
        settings: Values of its settings, by name.

    Raises:
        AssertionError: If any check fails. The message lists each failure with its remedy.
    """
    factory = EnvFactory(resolve_env_id(env_id), settings)
    factory.make_env().run_episode(0)  # if the task cannot run at all, show its own traceback
    failures, cause = [], None
    for check in CHECKS:
        try:
            check(factory)
        except CheckFailure as failure:
            failures.append(f"- {check.__name__}: {failure}")
        except Exception as error:
            cause = cause or error
            frame = traceback.extract_tb(error.__traceback__)[-1]
            failures.append(f"- {check.__name__}: {error!r} at {frame.filename}:{frame.lineno}")
    if failures:
        heading = f"{factory.env_id} fails {len(failures)} of {len(CHECKS)} checks:"
        raise AssertionError("\n".join([heading, *failures])) from cause
