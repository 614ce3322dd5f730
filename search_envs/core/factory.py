"""Building a task from an id and settings, within the memory limit."""

from collections.abc import Mapping
from typing import Any

from search_envs.config.settings import Settings
from search_envs.core.registration import EnvRegistration
from search_envs.core.registry import get_registration
from search_envs.core.resolver import resolve_settings
from search_envs.core.task import Task, require_memory, validate_world_count


def make_task(env_id: str, num_worlds: int, overrides: Mapping[str, Any]) -> Task:
    """Build a task from unresolved settings.

    Args:
        env_id: A registered id.
        num_worlds: The batch size.
        overrides: Values of settings by name, which may include a `scenario`.

    Returns:
        The task, not yet reset.

    Raises:
        ValueError: If an argument is invalid, or the batch would exceed `MAX_BYTES`.
    """
    return build_task(get_registration(env_id), resolve_settings(env_id, overrides), num_worlds)


def build_task(registration: EnvRegistration, settings: Settings, num_worlds: int) -> Task:
    """Build a task from resolved settings.

    Args:
        registration: The record of the id.
        settings: An instance of its settings class.
        num_worlds: The batch size.

    Returns:
        The task, not yet reset.

    Raises:
        ValueError: If `num_worlds` is invalid, or the batch would exceed `MAX_BYTES`.
        TypeError: If the task's constructor omits a required step.
    """
    num_worlds = validate_world_count(num_worlds)
    try:
        require_memory(num_worlds, num_worlds * registration.task_class.bytes_per_world(settings))
    except AttributeError:
        registration.make_task(settings, 1)  # names the step that the constructor omits, if any
        raise
    return registration.make_task(settings, num_worlds)
