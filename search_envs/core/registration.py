"""The record of one env id, and its installation in Gymnasium's or PettingZoo's registry."""

import dataclasses
import pkgutil
from typing import TYPE_CHECKING, Any, Literal, Self, override

import gymnasium
import pettingzoo

if TYPE_CHECKING:
    from search_envs.config.settings import Settings
    from search_envs.core.task import Task

type Api = Literal["gymnasium", "parallel", "aec"]

ENVS: dict[str, EnvRegistration] = {}
"""Every registered id, built-in or user-defined."""

_REQUIRED_ATTRIBUTES = {
    "streams": "call super().__init__(env_id, settings, num_worlds)",
    "observation_space": "set self.observation_space",
    "actions": "call self.declare_actions(space)",
}
_API_CRITERIA = {
    "gymnasium": "has neither a team_size nor a turn",
    "parallel": "declares a team_size",
    "aec": "has a turn",
}


@dataclasses.dataclass(frozen=True)
class EnvRegistration:
    """What an env id denotes. Unpickling one installs it, so worker processes learn the id.

    Attributes:
        id: The name and version, such as "UncertainSearch-v0".
        api: The interface through which one env is made.
        family: The subpackage of `baselines` with its planners; None if it extends no built-in id.
        settings: The settings class. Built-in ids give "module:Class", which is imported on use.
        task: The task class, likewise.
        summary: One line for `search-bench list`.
        parent: The built-in id that a user's task extends.
    """

    id: str
    api: Api
    family: str | None
    settings: str | type[Settings]
    task: str | type[Task]
    summary: str
    parent: str | None = None

    @property
    def is_built_in(self) -> bool:
        """Whether the id ships with this package."""
        return isinstance(self.task, str)

    @property
    def settings_class(self) -> type[Settings]:
        """The settings class, imported if necessary."""
        return _load_class(self.settings)

    @property
    def task_class(self) -> type[Task]:
        """The task class, imported if necessary."""
        return _load_class(self.task)

    def make_task(self, settings: Settings, num_worlds: int) -> Task:
        """Instantiate the task.

        Args:
            settings: An instance of `settings_class`.
            num_worlds: The batch size.

        Returns:
            The task, not yet reset.

        Raises:
            TypeError: If its constructor omits a required step, or it does not match `api`.
        """
        task = self.task_class(self.id, settings, num_worlds)
        for name, remedy in _REQUIRED_ATTRIBUTES.items():
            if not hasattr(task, name):
                raise TypeError(f"{type(task).__name__}.__init__ must {remedy}")
        api = "parallel" if task.team_size else "gymnasium" if task.turn is None else "aec"
        if api != self.api:
            raise TypeError(f"{self.id} {_API_CRITERIA[api]}, so register it with api={api!r}")
        return task

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_registration, tuple(vars(self).values())


class PortableId(str):
    """A user's id inside an env spec. Pickling it sends `registration` to a spawned worker."""

    registration: EnvRegistration

    def __new__(cls, registration: EnvRegistration) -> Self:
        env_id = super().__new__(cls, registration.id)
        env_id.registration = registration
        return env_id

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return PortableId, (self.registration,)


def list_library_registries() -> list[dict[str, Any]]:
    """Return Gymnasium's and PettingZoo's tables of env specs."""
    return [gymnasium.registry, pettingzoo.aec_registry, pettingzoo.parallel_registry]


def install_registration(registration: EnvRegistration) -> EnvRegistration:
    """Add `registration` to `ENVS` and its library's registry, replacing that id; return it."""
    env_id = registration.id
    if ENVS.get(env_id) == registration:
        return registration
    ENVS[env_id] = registration
    for registry in list_library_registries():
        registry.pop(env_id, None)
    kwargs = {"env_id": env_id if registration.is_built_in else PortableId(registration)}
    if registration.api == "gymnasium":
        # The adapter checks call order and actions itself, faster than the wrappers would.
        gymnasium.register(
            env_id,
            entry_point="search_envs.adapters.single:SearchEnv",
            vector_entry_point="search_envs.adapters.vector:SearchVectorEnv",
            order_enforce=False,
            disable_env_checker=True,
            kwargs=kwargs,
        )
        return registration
    pettingzoo.register(
        "aec", env_id, "search_envs.adapters.pettingzoo_envs:SearchAECEnv", kwargs=kwargs
    )
    if registration.api == "parallel":
        entry_point = "search_envs.adapters.pettingzoo_envs:SearchParallelEnv"
        pettingzoo.register("parallel", env_id, entry_point, kwargs=kwargs)
    return registration


def _load_class[T](reference: str | type[T]) -> type[T]:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


def _unpickle_registration(*fields: Any) -> EnvRegistration:
    return install_registration(EnvRegistration(*fields))
