"""The base class of all planners: parameters, per-episode memory and SB3's `predict` protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
from gymnasium import spaces

from baselines.episodes.progress import ProgressReader, read_dict_progress, read_no_progress
from baselines.episodes.state_cache import Memory as Memory
from baselines.episodes.state_cache import PolicyStateCache
from baselines.methods.flattening import (
    flatten_episode_starts,
    flatten_observation,
    restore_batch_shape,
)
from search_envs.compiled.compiling import kernel
from search_envs.config.checks import Validator, require_known_names, validate_seed
from search_envs.config.settings import Settings
from search_envs.core.registry import get_registration
from search_envs.utils.arrays import Array, Observation, get_batch_size
from search_envs.world.random import derive_key, derive_keys

_PLANNER_STREAM = 0x504C414E
"""The counter that separates a planner's random stream from the world's."""


@dataclass(frozen=True)
class Problem[S: Settings = Any]:
    """All that a planner may know before an episode starts. See `families.family.make_problem`.

    Attributes:
        env_id: A registered id.
        settings: The public settings: `n_targets` and `truth` are None.
        observation_space: The space of one agent's observation.
        action_space: The space of one agent's action.
        has_masks: Whether the env provides action masks.
        wrappers: The names of the wrappers between the env and the planner, innermost first.
        read_progress: Reads the time left from a batch of the env's observations.
    """

    env_id: str
    settings: S
    observation_space: spaces.Space[Any]
    action_space: spaces.Discrete[Any] | spaces.MultiDiscrete
    has_masks: bool = False
    wrappers: tuple[str, ...] = ()
    read_progress: ProgressReader = read_dict_progress


@dataclass(frozen=True)
class Requirement:
    """A condition on the env's settings, without which a parameter has no effect.

    Attributes:
        description: What is required, as a noun phrase: "teammates", "a travel_cost".
        is_met: Tests the condition on the public settings.
    """

    description: str
    is_met: Callable[[Any], bool]


@dataclass(frozen=True)
class Parameter:
    """The declaration of one planner parameter.

    Attributes:
        default: The value where none is given or tuned.
        validator: Called with (name, value); returns the value or raises `ValueError`.
        description: The text that `search-bench list` shows.
        candidates: The values that tuning tries.
        need: Where this is not met, the parameter is not tuned and accepts only `default`.
    """

    default: Any
    validator: Validator
    description: str
    candidates: tuple[Any, ...] = ()
    need: Requirement | None = None


class Planner[S: Settings = Any](ABC):
    """A batched policy. Subclasses implement `act`, and `remember` if they keep state.

    Each batch entry is one agent in one world, and its action depends on that entry alone.

    Attributes:
        observation: The observation type that the planner requires; None if it accepts any.
        sees_truth: If set, `act` finds the env's state under `observation["state"]`.
        takes_masks: If set, `act` finds any action masks passed in under `memory["masks"]`.
        tunable: The declarations of the parameters, by name.
        problem: The env's id, spaces and public settings.
        parameters: The validated value of every parameter in `tunable`.
        read_state: For a planner with `sees_truth`, returns the state, shape (worlds, size).
        validate_env: Set by `baselines.make` if the env's settings can change; `predict` calls it.
    """

    observation: ClassVar[str | None] = "full"
    sees_truth: ClassVar[bool] = False
    takes_masks = False
    tunable: ClassVar[dict[str, Parameter]] = {}

    def __init__(self, problem: Problem[S], seed: int = 0, **parameters: Any) -> None:
        """Validate the parameters.

        Args:
            problem: The env to plan for.
            seed: Fixes the planner's random draws.
            parameters: Values for some of the names in `tunable`.

        Raises:
            ValueError: If a parameter is unknown, invalid or has no effect under the settings, or
                the env has another observation type than `observation`.
        """
        name = type(self).__name__
        require_known_names(parameters, self.tunable, "parameter", name)
        if self.observation not in (None, problem.settings.observation):
            raise ValueError(
                f'{name} needs an env made with observation="{self.observation}", '
                f'not "{problem.settings.observation}"'
            )
        self.problem = problem
        self.parameters = {
            key: parameter.validator(key, parameters.get(key, parameter.default))
            for key, parameter in self.tunable.items()
        }
        for key, requirement in self.get_inactive_parameters(problem.settings).items():
            if (value := self.parameters[key]) != self.tunable[key].default:
                raise ValueError(
                    f"{key} does nothing for {name} without {requirement.description}: "
                    f"got {value!r}, expected the default {self.tunable[key].default!r}"
                )
        self.read_state: Callable[[], Array] | None = None
        self.validate_env: Callable[[Planner], None] | None = None
        self._progress_reader: ProgressReader | None = None
        self._key = derive_keys(validate_seed("seed", seed), _PLANNER_STREAM)
        self._is_stateful: bool | None = None
        api = get_registration(problem.env_id).api
        team_size = 1 if api == "gymnasium" else problem.settings.n_agents
        self._state_cache = PolicyStateCache(team_size, takes_turns=api == "aec" and team_size > 1)

    @classmethod
    def supports_settings(cls, settings: S) -> bool:
        """Return whether the planner can act under `settings`, which belong to its family."""
        return True

    @classmethod
    def get_inactive_parameters(cls, settings: S) -> dict[str, Requirement]:
        """Return the unmet requirement of each parameter that has no effect under `settings`."""
        needs = {key: parameter.need for key, parameter in cls.tunable.items()}
        return {key: need for key, need in needs.items() if need and not need.is_met(settings)}

    @classmethod
    def get_active_parameters(cls, settings: S) -> dict[str, Parameter]:
        """Return the entries of `tunable` that have an effect under `settings`."""
        inactive = cls.get_inactive_parameters(settings)
        return {key: parameter for key, parameter in cls.tunable.items() if key not in inactive}

    def require_compatible_settings(self, settings: S) -> None:
        """Raise `ValueError` unless the planner can serve a world with these public `settings`."""
        if differences := self.problem.settings.list_differences(settings):
            raise ValueError(
                f"{type(self).__name__} plans for one set of settings, and the env's worlds "
                f"differ in {', '.join(differences)}: make an env and a planner for each variant"
            )

    def bytes_per_row(self) -> int:
        """Return the approximate working memory per batch entry; 0 if it is negligible."""
        return 0

    def remember(self, observation: Observation) -> Memory:
        """Return the memory with which an episode begins.

        Args:
            observation: A batch of first observations.

        Returns:
            Arrays by name, each of shape (batch, ...).
        """
        return {}

    @abstractmethod
    def act(self, observation: Observation, memory: Memory) -> Array:
        """Choose an action for each batch entry.

        Args:
            observation: A batch of observations.
            memory: The arrays from `remember`, and "key". May be updated in place.

        Returns:
            Integers of shape (batch, *action_space.shape).
        """

    def create_memory(self, observation: Observation, episode_ids: Array) -> Memory:
        """Return the initial memory, with its random keys.

        Args:
            observation: A batch of first observations.
            episode_ids: Integers of shape (batch,). With the seed, they fix all random draws.

        Returns:
            The arrays from `remember`, and "key": uint64 of shape (batch,).
        """
        return self.remember(observation) | {"key": derive_keys(self._key, episode_ids)}

    def select_actions(self, observation: Observation, memory: Memory, masks: Any = None) -> Array:
        """Call `act`, then advance the random keys.

        Args:
            observation: A batch that fits `problem.observation_space`. It is not validated.
            memory: From `create_memory`. Updated in place.
            masks: Booleans that reshape to (batch, actions), or None.

        Returns:
            Integers of shape (batch, *action_space.shape).
        """
        if self.read_state is not None:
            state = self.read_state()
            agent_count = get_batch_size(observation) // len(state)
            observation = observation | {"state": state.repeat(agent_count, axis=0)}
        if masks is None or not self.takes_masks:
            actions = self.act(observation, memory)
        else:
            memory["masks"] = np.asarray(masks, np.bool_).reshape(get_batch_size(observation), -1)
            actions = self.act(observation, memory)
            del memory["masks"]
        memory["key"] = _derive_flat_keys(memory["key"], _PLANNER_STREAM)
        return actions

    def predict(
        self,
        observation: Observation,
        state: Memory | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Memory]:
        """Choose actions, as an SB3 model does.

        The time left in the observation shows where an episode begins.

        Args:
            observation: One observation, a batch, or a batch of teams (worlds, agents, ...).
            state: What the previous call returned. If None, the episode that the planner saw last
                continues. To serve several envs in turn, pass each env's own state.
            episode_start: Booleans that mark new episodes, one per observation or per world.
            deterministic: Ignored: a planner's sampling is part of its method.
            action_masks: Used if `takes_masks`. Most planners read masks from the observation.

        Returns:
            The actions, with the leading axes of `observation`, and the state for the next call.

        Raises:
            ValueError: If `observation` does not fit the space or is not finite, or `state` does
                not fit it or is required and missing.
        """
        batch, batch_shape = flatten_observation(observation, self.problem.observation_space)
        require_matching_state(batch, state)
        if self.validate_env is not None:
            self.validate_env(self)
        self._progress_reader = self._progress_reader or self._select_progress_reader(batch)
        cache, progress = self._state_cache, self._progress_reader(self.problem.settings, batch)
        starts = flatten_episode_starts(episode_start, batch_shape)
        if cache.takes_turns and progress is not None and self._has_memory(batch):
            if progress.agent is None and state is None and not progress.is_first.all():
                raise ValueError(
                    "this policy has a memory, and the view does not say whose turn it is: pass "
                    'each agent its own state, or make the env with observation="full"'
                )
            if progress.agent is not None and len(progress.agent) > 1:
                with cache.gather_states(
                    self.create_memory, batch, progress, state, starts
                ) as state:
                    actions = self.select_actions(batch, state, action_masks)
                return restore_batch_shape(actions, batch_shape), state
        state = cache.get_state(self.create_memory, batch, progress, state, starts)
        actions = self.select_actions(batch, state, action_masks)
        return restore_batch_shape(actions, batch_shape), state

    def occupancy(self, state: Memory) -> Array:
        """Return the expected number of targets in each cell.

        Args:
            state: What `predict` returned last.

        Returns:
            Floats of shape (..., rows, columns), with the last observation's leading axes.

        Raises:
            ValueError: Unless a subclass that keeps a posterior overrides this method.
        """
        raise ValueError(
            f"{type(self).__name__} keeps no posterior over the targets, so it has no occupancy: "
            'use "bayes" on a flying env or a mission'
        )

    def _select_progress_reader(self, first_batch: Observation) -> ProgressReader:
        """Return the problem's reader, unless a user's task or a wrapper has moved the time left.

        That is assumed if the reader does not find `first_batch` at the start of an episode.
        """
        problem = self.problem
        if get_registration(problem.env_id).is_built_in and not problem.wrappers:
            return problem.read_progress
        try:
            progress = problem.read_progress(problem.settings, first_batch)
        except LookupError:
            return read_no_progress
        is_readable = progress is not None and progress.is_first.all()
        return problem.read_progress if is_readable else read_no_progress

    def _has_memory(self, batch: Observation) -> bool:
        if self._is_stateful is None:
            self._is_stateful = any(array.size for array in self.remember(batch).values())
        return self._is_stateful


def _derive_flat_keys(keys: Array, counter: int) -> Array:
    """As `derive_keys`, without its broadcasting, which costs more than a fast planner's step."""
    derived = keys.copy()
    _derive_keys_in_place(derived, counter)
    return derived


@kernel
def _derive_keys_in_place(keys: Array, counter: int) -> None:
    for index in range(len(keys)):
        keys[index] = derive_key(keys[index], counter)


def require_matching_state(batch: Observation, state: Memory | None) -> None:
    """Raise `ValueError` if `state` is given and its batch size differs from that of `batch`."""
    if state is not None and len(state["key"]) != (batch_size := get_batch_size(batch)):
        raise ValueError(f"state is for {len(state['key'])} observations, not for {batch_size}")


class Random(Planner):
    """Samples actions uniformly."""

    observation = None

    @override
    def require_compatible_settings(self, settings: Settings) -> None:
        """Accept any `settings`, since none is read."""

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        space = self.problem.action_space
        if isinstance(space, spaces.Discrete):
            return (_derive_flat_keys(memory["key"], 0) % np.uint64(space.n)).astype(np.int64)
        random_bits = derive_keys(memory["key"][:, np.newaxis], np.arange(len(space.nvec)))
        return (random_bits % space.nvec.astype(np.uint64)).astype(np.int64)
