"""Resolves a user's policies: which one controls each agent, and on which observation type."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baselines.agents.agent import Agent, require_wrappers
from baselines.agents.custom_network import Networks, import_networks
from baselines.families.family import make_problem
from baselines.planner import Planner
from baselines.policies import catalog, compatibility
from baselines.policies.sb3_models import Sb3Model, is_sb3_model
from baselines.policies.spec import parse_policy
from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.adapters.wrapper_statistics import get_wrapper_statistics, set_wrapper_statistics
from search_envs.adapters.wrappers import Driver, Wrapper, make_driver
from search_envs.config.checks import is_sequence, raise_invalid_value, require_known_names
from search_envs.config.settings import Settings, get_settable_fields
from search_envs.core.factory import build_task, make_task
from search_envs.core.registration import EnvRegistration
from search_envs.core.registry import get_registration, resolve_env_id
from search_envs.core.resolver import resolve_settings
from search_envs.core.task import Task
from search_envs.utils.arrays import Array


@dataclass(frozen=True)
class AssignedPolicy:
    """One policy, and the agents that it controls.

    Attributes:
        name: Its name in results.
        policy: A `Planner`, an object with `predict`, or a function.
        observation: The observation type that it receives.
        agent_mask: Whether it controls each agent, bool of shape (n_agents,).
        parameters: A planner's parameters, with defaults filled in.
    """

    name: str
    policy: Any
    observation: str
    agent_mask: Array
    parameters: dict[str, Any]


@dataclass(frozen=True)
class PolicyAssignment:
    """An env and its policies: all that a worker process needs to play any episode.

    Attributes:
        registration: The env's id and classes. Unpickling it registers a user's env.
        settings: The env's settings, with an observation type that serves every policy.
        policies: The distinct policies. Each agent is controlled by exactly one.
        wrappers: Gymnasium vector wrapper classes or factories, innermost first.
        wrapper_names: Their names in results.
        wrapper_statistics: The running statistics that the wrappers had in the policies' training.
    """

    registration: EnvRegistration
    settings: Settings
    policies: tuple[AssignedPolicy, ...]
    wrappers: tuple[Wrapper, ...] = ()
    wrapper_names: tuple[str, ...] = ()
    wrapper_statistics: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def resolve(
        cls,
        policy: Any,
        env_id: str,
        parameters: Mapping[str, Any] | None,
        overrides: Mapping[str, Any],
        wrappers: Sequence[Wrapper | str] = (),
        network: Networks = None,
    ) -> PolicyAssignment:
        """Build and validate the policies for an env.

        Args:
            policy: As for `baselines.evaluate`, except a directory of several training seeds.
            env_id: A registered id, or "module:id".
            parameters: The parameters of every planner.
            overrides: The env's settings, with any `scenario` unexpanded.
            wrappers: Gymnasium vector wrappers or their "module:Class" names, innermost first.
            network: As for `baselines.evaluate`.

        Returns:
            The assignment.

        Raises:
            ValueError: If an argument is invalid, or a policy does not fit the env, the wrappers or
                the other policies.
        """
        env_id = resolve_env_id(env_id)
        registration, requested = get_registration(env_id), resolve_settings(env_id, overrides)
        if not is_sequence(wrappers):
            raise_invalid_value("wrappers", "a list of Gymnasium vector wrappers", wrappers)
        wrapper_names = tuple(map(format_wrapper_name, wrappers))
        factories = tuple(
            catalog.import_user_object(wrapper) if isinstance(wrapper, str) else wrapper
            for wrapper in wrappers
        )
        networks = import_networks(
            network, lambda name: catalog.import_user_object(name, "network")
        )
        n_agents = 1 if registration.api == "gymnasium" else requested.n_agents
        groups = _group_agents(policy, n_agents, env_id)
        resolved = [_resolve_member(member, env_id) for member, _ in groups]
        map_radius = _select_map_radius(resolved, requested)

        @functools.cache
        def get_sample(observation_type: str) -> Driver:
            values = {**overrides, "observation": observation_type}
            if "map_radius" in get_settable_fields(requested):
                values["map_radius"] = map_radius if observation_type == "map" else None
            return make_driver(make_task(env_id, 1, values), factories)

        required_types = [
            compatibility.infer_observation_type(
                _format_name(member), target, get_sample, requested.observation
            )
            for (member, _), target in zip(groups, resolved, strict=True)
        ]
        env_type = _choose_env_type(
            set(required_types) - {None}, requested.observation, bool(factories)
        )
        default_type = "view" if env_type == "full" and not factories else env_type
        policies = tuple(
            _assign_policy(
                member,
                target,
                mask,
                parameters,
                get_sample(required or default_type),
                wrapper_names,
                networks,
            )
            for (member, mask), target, required in zip(
                groups, resolved, required_types, strict=True
            )
        )
        sample = get_sample(env_type)
        statistics = _collect_wrapper_statistics(policies, sample)
        return cls(
            registration, sample.task.settings, policies, factories, wrapper_names, statistics
        )

    @property
    def env_id(self) -> str:
        """The registered id."""
        return self.registration.id

    @property
    def n_agents(self) -> int:
        """The number of agents in a world; 1 under a central controller."""
        return len(self.policies[0].agent_mask)

    @property
    def name(self) -> str:
        """The policies' names, joined by " + "."""
        return " + ".join(assigned.name for assigned in self.policies)

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters of the only policy, or those of each policy by its name."""
        if len(self.policies) == 1:
            return self.policies[0].parameters
        return {assigned.name: assigned.parameters for assigned in self.policies}

    @property
    def planners(self) -> list[Planner]:
        """The policies that are `Planner` instances, including trained agents."""
        return [item.policy for item in self.policies if isinstance(item.policy, Planner)]

    @property
    def unfinished(self) -> str:
        """The progress of each agent whose training did not end; "" if there is none."""
        runs = [planner.run for planner in self.planners if isinstance(planner, Agent)]
        return ", ".join(
            f"{run.steps:,} of {run.planned_steps:,} steps" for run in runs if not run.finished
        )

    def bytes_per_world(self) -> int:
        """Return the approximate memory of one world with its planners."""
        world_bytes = self.registration.task_class.bytes_per_world(self.settings)
        planner_bytes = max((planner.bytes_per_row() for planner in self.planners), default=0)
        # Doubled, since the previous observation is alive while the next is built.
        return 2 * world_bytes + self.n_agents * planner_bytes

    def make_driver(self, num_worlds: int, used_task: Task | None = None) -> Driver:
        """Build a batch of worlds inside new wrappers, which get `wrapper_statistics`.

        Args:
            num_worlds: The batch size.
            used_task: An earlier task of this assignment, reused if it has that size.

        Returns:
            The driver, not yet reset.
        """
        if used_task is None or used_task.num_worlds != num_worlds:
            used_task = build_task(self.registration, self.settings, num_worlds)
        driver = make_driver(used_task, self.wrappers)
        set_wrapper_statistics(driver.wrappers, self.wrapper_statistics)
        return driver


def _select_map_radius(policies: Sequence[Any], requested: Settings) -> int | None:
    """Return the `map_radius` of the first of `policies` that records one, else the user's."""
    for policy in policies:
        if isinstance(policy, Planner) and policy.problem.settings.observation == "map":
            return getattr(policy.problem.settings, "map_radius", None)
        if (run := catalog.read_run_metadata(policy)) and run.observation == "map":
            return run.settings.get("map_radius")
    return getattr(requested, "map_radius", None)


def _choose_env_type(required_types: set[Any], requested_type: str, is_wrapped: bool) -> str:
    """Return the env's observation type. Without wrappers, "full" also provides "view"."""
    if required_types == {"view", "full"} and not is_wrapped:
        return "full"
    if len(required_types) > 1:
        names = " and ".join(map(repr, sorted(required_types)))
        raise ValueError(f"an env has one kind of observation, and these policies need {names}")
    if required_types:
        return str(required_types.pop())
    return "view" if requested_type == "full" and not is_wrapped else requested_type


def _group_agents(policy: Any, n_agents: int, env_id: str) -> list[tuple[Any, Array]]:
    """Return each distinct policy with the mask of its agents, bool of shape (n_agents,)."""
    if isinstance(policy, Mapping):
        names = [f"uav_{agent}" for agent in range(n_agents)]
        require_known_names(policy, names, "agent", env_id)
        policy = [policy[name] for name in names if name in policy]
    if isinstance(policy, str) or not isinstance(policy, Sequence):
        return [(policy, np.ones(n_agents, np.bool_))]
    if len(policy) != n_agents:
        raise ValueError(
            f"{env_id} takes one policy or one per agent ({n_agents}), not {len(policy)}"
        )
    keys = [member if isinstance(member, str) else id(member) for member in policy]
    return [
        (member, np.array([other == key for other in keys]))
        for key, member in dict(zip(keys, policy, strict=True)).items()
    ]


def _resolve_member(policy: Any, env_id: str) -> Any:
    """Return `catalog.resolve_policy` of one policy, with an SB3 model as an `Sb3Model`."""
    resolved = catalog.resolve_policy(policy, env_id)
    if catalog.is_trained_agent(resolved) or catalog.is_planner_class(resolved):
        return resolved
    if isinstance(resolved, type) or not (hasattr(resolved, "predict") or callable(resolved)):
        expected = "a name, a run directory, a Planner class, an object with predict or a function"
        raise_invalid_value("policy", expected, resolved)
    return Sb3Model.from_model(resolved) if is_sb3_model(resolved) else resolved


def _assign_policy(
    policy: Any,
    resolved: Any,
    agent_mask: Array,
    parameters: Mapping[str, Any] | None,
    sample: Driver,
    wrapper_names: tuple[str, ...],
    networks: Networks,
) -> AssignedPolicy:
    """Build one policy for `sample`, a world with the observation type that the policy gets."""
    name, settings = _format_name(policy), sample.task.settings
    parameters = {**(parameters or {}), **parse_policy(policy)[1]}
    if catalog.is_planner_class(resolved) and resolved.observation is not None:
        compatibility.require_unchanged_spaces(name, sample)
    if catalog.is_trained_agent(resolved) or catalog.is_planner_class(resolved):
        problem = make_problem(sample.task, wrapper_names, sample)
        planner = catalog.build_planner(policy, problem, 0, parameters, networks)
        return AssignedPolicy(
            name, planner, settings.observation, agent_mask, parameters | planner.parameters
        )

    require_known_names(parameters, [], "parameter", f"The ready-made policy {name}")
    if not isinstance(resolved, Planner):
        return AssignedPolicy(name, resolved, settings.observation, agent_mask, {})
    if differences := resolved.problem.settings.list_differences(settings.without_secrets()):
        raise ValueError(
            f"{name} was made for an env with another {differences[0]}: evaluate it under the same "
            "settings, or give its name or class"
        )
    if isinstance(resolved, Agent):
        require_wrappers(resolved.run, wrapper_names)
    planner = copy.copy(resolved)
    planner.read_state = None  # it would read the env that the original was made for
    return AssignedPolicy(name, planner, settings.observation, agent_mask, dict(planner.parameters))


def _collect_wrapper_statistics(
    policies: Sequence[AssignedPolicy], sample: Driver
) -> dict[str, Array]:
    """Return the statistics that trained policies hold for the wrappers of `sample`."""
    statistics: dict[str, Array] = {}
    keys = get_wrapper_statistics(sample.wrappers)
    for assigned in policies:
        if not isinstance(policy := assigned.policy, Agent | Sb3Model):
            continue
        for key in keys:
            # Rewards are scored before any wrapper, so only observation statistics are essential.
            is_essential = ".return_rms." not in key
            if (value := policy.wrapper_statistics.get(key)) is None:
                if is_essential and isinstance(policy, Sb3Model):
                    raise ValueError(
                        f"{assigned.name} has no env that holds the statistics of "
                        f"{key.partition('.')[0]}: pass the model with the env that trained it"
                    )
            elif not np.array_equal(statistics.setdefault(key, value), value) and is_essential:
                raise ValueError(
                    f"{assigned.name} and an earlier policy were trained with different values of "
                    f"{key}, and a team shares one set of wrappers"
                )
    return statistics


def _format_name(policy: Any) -> str:
    if isinstance(policy, str | os.PathLike):
        return str(os.fspath(policy))
    return str(getattr(policy, "__name__", type(policy).__name__))
