"""Registering env ids and looking them up. Importing this module registers the built-in ids."""

import dataclasses
from typing import TYPE_CHECKING, Any, get_args

import gymnasium
from gymnasium.envs.registration import parse_env_id

from search_envs.config.checks import (
    make_choice_validator,
    raise_invalid_value,
    require_known_names,
)
from search_envs.config.settings import Settings, get_settable_fields
from search_envs.core.built_in_ids import BUILT_IN_ENVS
from search_envs.core.registration import (
    ENVS,
    Api,
    EnvRegistration,
    install_registration,
    list_library_registries,
)
from search_envs.utils.imports import import_by_name

if TYPE_CHECKING:
    from search_envs.core.task import Task


def get_registration(env_id: str) -> EnvRegistration:
    """Look up an id. This imports nothing, so it is safe for an id from a data file.

    Args:
        env_id: A registered id.

    Returns:
        Its registration.

    Raises:
        ValueError: If the id is not registered.
    """
    require_known_names([env_id], ENVS, "environment", "uncertain-search")
    return ENVS[env_id]


def resolve_env_id(name: str) -> str:
    """Resolve an id that a user typed.

    Args:
        name: An id, or "module:id" to import the module that registers it first.

    Returns:
        The id without the module.

    Raises:
        ValueError: If the import fails or the id is not registered.
    """
    if not isinstance(name, str):
        raise_invalid_value("env_id", 'an id such as "UncertainSearch-v0"', name)
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        import_by_name(module_name)
    return get_registration(env_id).id


def register(
    env_id: str,
    *,
    task: type[Task] | str,
    settings: type[Settings] | str | None = None,
    api: Api | None = None,
    summary: str | None = None,
) -> None:
    """Give a task an id, which every interface, `evaluate` and the commands then accept.

    Registering an id again replaces it.

    Args:
        env_id: A name and a version, such as "Mine-v0".
        task: A subclass of `Task`, or "module:Class".
        settings: A subclass of `Settings`, or "module:Class". By default, the settings of the
            built-in id that `task` extends.
        api: "gymnasium", or for a team "parallel" (simultaneous actions) or "aec" (turns). By
            default, that of the built-in id that `task` extends, else "gymnasium".
        summary: One line for `search-bench list`. By default, the task's docstring's first line.

    Raises:
        ValueError: If the id is built in or belongs to another package, or an argument is invalid.
    """
    from search_envs.core.task import Task  # imports Numba, which is slow

    _require_available_id(env_id)
    task_class = _resolve_subclass("task", task, Task)
    settings_class = None if settings is None else _resolve_subclass("settings", settings, Settings)
    parent = _find_built_in_parent(task_class, settings_class)
    settings_class = settings_class or (parent.settings_class if parent else Settings)
    _validate_settings_class(settings_class)
    if api is not None:
        make_choice_validator(*get_args(Api.__value__))("api", api)
    install_registration(
        EnvRegistration(
            env_id,
            api or (parent.api if parent else "gymnasium"),
            parent.family if parent else None,
            settings_class,
            task_class,
            summary or (task_class.__doc__ or task_class.__name__).strip().splitlines()[0],
            parent.id if parent else None,
        )
    )


def _require_available_id(env_id: str) -> None:
    if not isinstance(env_id, str) or ":" in env_id or not _has_version(env_id):
        raise_invalid_value("env_id", 'a name and a version, such as "Mine-v0"', env_id)
    if env_id in ENVS and ENVS[env_id].is_built_in:
        raise ValueError(f"{env_id} is built in, and its results never change: choose another id")
    if env_id not in ENVS and any(env_id in registry for registry in list_library_registries()):
        raise ValueError(f"{env_id} is registered by another package: choose another id")


def _has_version(env_id: str) -> bool:
    try:
        return parse_env_id(env_id)[2] is not None
    except gymnasium.error.Error:
        return False


def _resolve_subclass(name: str, reference: Any, base: type[Any]) -> type[Any]:
    value = import_by_name(reference) if isinstance(reference, str) else reference
    if not (isinstance(value, type) and issubclass(value, base)):
        raise_invalid_value(name, f"a subclass of search_envs.{base.__name__}", reference)
    return value


def _find_built_in_parent(
    task: type[Task], settings: type[Settings] | None
) -> EnvRegistration | None:
    """Return the built-in id with the nearest base class of `task`, then of `settings`."""

    def list_base_names(subclass: type[Any]) -> list[str]:
        return [f"{base.__module__}:{base.__qualname__}" for base in subclass.__mro__]

    for task_name in list_base_names(task):
        if candidates := {env.settings: env for env in BUILT_IN_ENVS if env.task == task_name}:
            if settings is None:
                return next(iter(candidates.values()))
            if matches := [name for name in list_base_names(settings) if name in candidates]:
                return candidates[matches[0]]
            expected = f"a subclass of {' or '.join(map(str, candidates))}"
            raise_invalid_value("settings", expected, settings)
    return None


def _validate_settings_class(settings: type[Settings]) -> None:
    for name in dir(settings):
        if isinstance(getattr(settings, name), dataclasses.Field):
            decorator = "@dataclass(frozen=True, kw_only=True, eq=False)"
            raise ValueError(f"{settings.__name__} needs {decorator} to have the setting {name}")
    for name, field in get_settable_fields(settings).items():
        if "check" not in field.metadata:
            raise ValueError(
                f"{settings.__name__}.{name} must be declared as "
                "search_envs.setting(default, check, about)"
            )


for _registration in BUILT_IN_ENVS:
    install_registration(_registration)
