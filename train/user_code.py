"""The user's custom code. Only names that the user gives are imported, never those in a file.

A "module:name" may be a file in the working directory. Classes that a script or a notebook defines
reach the workers too, and a script needs no `__main__` guard. A custom env takes the presets of the
id that it extends, or else the defaults.

A wrapper's running statistics, such as those of `NormalizeObservation` or `NormalizeReward`, are
stored with the weights. Resuming continues from them, and evaluation uses them frozen.
"""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.core.registry import resolve_env_id
from search_envs.utils.imports import import_by_name


@dataclass(frozen=True)
class UserCode:
    """The user's code, as objects or as "module:Class" names, which each worker imports itself.

    Attributes:
        env: An id or "module:id", or None if the user named no env.
        wrappers: Gymnasium vector wrappers, innermost first.
        network: An SB3 features extractor class, or None for a built-in network.
        callbacks: SB3 callbacks, or callables that return one.
    """

    env: str | None = None
    wrappers: tuple[Any, ...] = ()
    network: str | type | None = None
    callbacks: tuple[Any, ...] = ()

    @property
    def env_module(self) -> str | None:
        """The module that registers the env, if `env` names one."""
        return (self.env or "").rpartition(":")[0] or None

    @property
    def wrapper_names(self) -> tuple[str, ...]:
        """The names under which a run records `wrappers`."""
        return tuple(map(format_wrapper_name, self.wrappers))

    @property
    def command_options(self) -> list[str]:
        """The command-line arguments that name this code."""
        options = {
            "--env": [self.env] if self.env_module else [],
            "--wrapper": self.wrappers,
            "--network": [self.network] if self.network else [],
            "--callback": self.callbacks,
        }
        return [
            word
            for flag, values in options.items()
            for value in values
            for word in (flag, format_wrapper_name(value))
        ]

    def import_wrappers(self) -> list[Any]:
        """Import the wrappers, and the module that registers the env.

        Returns:
            The wrapper classes, innermost first.

        Raises:
            ValueError: If an import fails or the env is not registered.
        """
        wrappers = list(map(import_object, self.wrappers))
        if self.env:
            with _keep_package_visible():
                resolve_env_id(self.env)
        return wrappers


def import_object(value: Any) -> Any:
    """Import `value` if it is a "module:attribute" name, or raise `ValueError`; else return it."""
    with _keep_package_visible():
        return import_by_name(value) if isinstance(value, str) else value


@contextlib.contextmanager
def _keep_package_visible() -> Iterator[None]:
    """Move directories that the block adds to `sys.path` behind the one of this package.

    Workers inherit the path, on which a user's train.py must not hide this package. An editable
    install is not on `sys.path`, so its directory is added.
    """
    original_path = list(sys.path)
    try:
        yield
    finally:
        if added := [directory for directory in sys.path if directory not in original_path]:
            sys.path[:] = [*original_path, str(Path(__file__).parents[1]), *added]
