"""The base class of every env's settings, and the functions that declare a setting."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from search_envs.config.checks import Validator, make_choice_validator, require_known_names

OBSERVATION_SETTINGS = ("observation", "map_radius")
"""The settings that change only what a policy observes, and not the episodes."""


def setting(default: Any, check: Validator, about: str, *, secret: bool = False) -> Any:
    """Declare a setting in a `Settings` dataclass.

    Args:
        default: The value when the user gives none. It is validated too.
        check: A validator, such as `search_envs.config.checks.number(0, 1)`.
        about: The description in the manual and in `search-bench list`.
        secret: Whether planners see None in its place.

    Returns:
        A dataclass field.
    """
    metadata = {"check": check, "about": about, "secret": secret}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def declare_constant(value: Any) -> Any:
    """Return a field fixed at `value`. A subclass may declare it again as a `setting`."""
    return dataclasses.field(default=value, init=False)


def inherit_setting(parent: type[Any], name: str, default: Any) -> Any:
    """Return the setting `name` of the class `parent`, with another `default`."""
    return setting(default, **parent.__dataclass_fields__[name].metadata)


def get_settable_fields(settings: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the fields that users can set in a dataclass or its instance, by name."""
    return {field.name: field for field in dataclasses.fields(settings) if field.init}


def to_json(value: Any) -> Any:
    """Return `value` as lists, dicts, strings and finite numbers. Dicts omit None values."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        value = {name: getattr(value, name) for name in get_settable_fields(value)}
    if isinstance(value, Mapping):
        return {name: to_json(item) for name, item in value.items() if item is not None}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return "inf" if value == math.inf else value


def omit_observation(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `values` without those in `OBSERVATION_SETTINGS`."""
    return {name: value for name, value in values.items() if name not in OBSERVATION_SETTINGS}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The immutable settings of an env. Each field is a keyword argument of `gym.make`.

    Raises:
        ValueError: On construction, if a value is invalid or two values conflict.
    """

    observation: str = setting(
        "view", make_choice_validator("view", "full"), '"view" for learning, or "full" for planners'
    )
    n_agents: int = declare_constant(1)

    def __post_init__(self) -> None:
        for name, field in get_settable_fields(self).items():
            self._set_field(name, field.metadata["check"](name, getattr(self, name)))
        self._resolve_dependencies()

    def _resolve_dependencies(self) -> None:
        """Validate and fill in the settings that depend on one another."""

    def _set_field(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str = "This environment") -> Self:
        """Validate settings in cells and steps. `core.resolver` handles scenarios and real units.

        Args:
            values: Values by setting name.
            owner: The env id, for error messages.

        Returns:
            The settings, with defaults for the names that `values` lacks.

        Raises:
            ValueError: If a name is unknown or a value is invalid.
        """
        require_known_names(values, get_settable_fields(cls), "setting", owner)
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """Return JSON-serializable values, from which `parse` builds equal settings."""
        return dict(to_json(self))

    def list_differences(self, other: Settings) -> list[str]:
        """Return the names that both have and whose values differ, except the observation's."""
        values, other_values = self.to_json(), other.to_json()
        names = [name for name in vars(self) if name in vars(other)]
        names = [name for name in names if name not in OBSERVATION_SETTINGS]
        return [name for name in names if values.get(name) != other_values.get(name)]

    def without_secrets(self) -> Self:
        """Return a copy for planners, in which every secret setting is None."""
        public = copy.copy(self)
        for name, field in get_settable_fields(self).items():
            if field.metadata["secret"]:
                public._set_field(name, None)
        return public
