"""Environments for UAV search under uncertainty. Importing the package registers them."""

import pkgutil
from typing import TYPE_CHECKING, Any

import pettingzoo

from search_envs.core.registration import ENVS
from search_envs.core.registry import register, resolve_env_id

if TYPE_CHECKING:
    from search_envs.adapters.sb3 import SearchVecEnv
    from search_envs.adapters.torchrl import SearchTorchRLEnv
    from search_envs.adapters.vector import TeamVectorEnv
    from search_envs.checker import check_task
    from search_envs.config.settings import Settings, setting
    from search_envs.core.numpy_task import NumpyTask
    from search_envs.core.snapshots import Snapshot
    from search_envs.core.task import Task

__all__ = [
    "ENVS",
    "NumpyTask",
    "Settings",
    "Snapshot",
    "Task",
    "check_task",
    "env",
    "make_sb3",
    "make_team_vec",
    "make_torchrl",
    "parallel_env",
    "register",
    "setting",
]

_LAZY_ATTRIBUTES = {
    "NumpyTask": "search_envs.core.numpy_task:NumpyTask",
    "Settings": "search_envs.config.settings:Settings",
    "Snapshot": "search_envs.core.snapshots:Snapshot",
    "Task": "search_envs.core.task:Task",
    "beta": "search_envs.beta:",
    "check_task": "search_envs.checker:check_task",
    "setting": "search_envs.config.settings:setting",
}
"""Imported on first use, because they need Numba or SciPy, which are slow to import."""


def make_sb3(
    env_id: str = "UncertainSearch-v0", num_envs: int = 1, **settings: Any
) -> SearchVecEnv:
    """Make a native Stable-Baselines3 `VecEnv`.

    Args:
        env_id: Any registered id, or "module:id" to import the module that registers it.
        num_envs: The number of worlds. A simultaneous team has one sub-env per agent of each.
        settings: The id's settings, and the options `variants`, `wrappers`, `max_episode_steps`,
            `threads`, `render_mode` and `render_targets`.

    Returns:
        The env, not yet reset.

    Raises:
        ValueError: If an argument is invalid.
        ModuleNotFoundError: If the "train" extra is not installed.
    """
    from search_envs.adapters.sb3 import SearchVecEnv

    return SearchVecEnv(resolve_env_id(env_id), num_envs, **settings)


def make_team_vec(
    env_id: str = "UncertainSearchTeam-v0", num_envs: int = 1, **settings: Any
) -> TeamVectorEnv:
    """Make a vector env whose arrays have shape (worlds, agents, ...).

    Args:
        env_id: The id of a simultaneous team.
        num_envs: The number of worlds.
        settings: As for `make_sb3`, and `autoreset_mode`, which defaults to "SameStep".

    Returns:
        The env, not yet reset.

    Raises:
        ValueError: If an argument is invalid.
    """
    from search_envs.adapters.vector import TeamVectorEnv

    return TeamVectorEnv(resolve_env_id(env_id), num_envs, **settings)


def make_torchrl(
    env_id: str = "UncertainSearch-v0", num_envs: int = 1, **settings: Any
) -> SearchTorchRLEnv:
    """Make a batched TorchRL env.

    Args:
        env_id: Any registered id.
        num_envs: The number of worlds.
        settings: As for `make_sb3`, and `return_state` and `device`.

    Returns:
        The env, not yet reset.

    Raises:
        ValueError: If an argument is invalid.
        ModuleNotFoundError: If the "torchrl" extra is not installed.
    """
    from search_envs.adapters.torchrl import SearchTorchRLEnv

    return SearchTorchRLEnv(resolve_env_id(env_id), num_envs, **settings)


def parallel_env(env_id: str = "UncertainSearchTeam-v0", **settings: Any) -> Any:
    """Return the team `env_id` with `settings` as a PettingZoo parallel env."""
    return pettingzoo.make("parallel", resolve_env_id(env_id), **settings)


def env(env_id: str = "UncertainSearchTeam-v0", **settings: Any) -> Any:
    """Return the team `env_id` with `settings` as a PettingZoo AEC env."""
    return pettingzoo.make("aec", resolve_env_id(env_id), **settings)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_ATTRIBUTES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_LAZY_ATTRIBUTES[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_ATTRIBUTES})
