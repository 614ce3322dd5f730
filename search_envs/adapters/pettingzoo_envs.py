"""A team as a PettingZoo env, with the parallel or the AEC (agent-environment cycle) API."""

import copy
from collections.abc import Mapping
from typing import Any, NoReturn, override

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from search_envs.adapters.base import (
    RENDER_METADATA,
    SCALAR_INTEGER_TYPES,
    SingleWorldAdapter,
    require_api,
)
from search_envs.adapters.infos import get_running_infos, unbatch_infos
from search_envs.config.checks import allow_none, raise_invalid_value, require_known_names, whole
from search_envs.core.operations import set_actions
from search_envs.core.snapshots import Snapshot
from search_envs.utils.arrays import Array, Observation, index_batch

type ByAgent = dict[str, Any]
"""A value for each agent name."""

_AEC_STATE_NAMES = (
    *("agents", "agent_selection", "_skip_agent_selection", "_has_ended", "_pending_actions"),
    *("rewards", "_cumulative_rewards", "terminations", "truncations", "infos"),
)
"""The attributes that a snapshot holds beside the world."""


class PettingZooAdapter(SingleWorldAdapter):
    """One world, whose agents are named `uav_0`, `uav_1` and so on.

    TorchRL's `PettingZooWrapper` fails if both the observation and the info have an `action_mask`,
    as a mission's do with `observation="full"`. Use `make_torchrl` for that.

    Args:
        env_id: A registered id of a team.
        render_mode: "human", "rgb_array", "ansi" or None.
        max_cycles: If set, an episode is truncated after this many actions per agent.
        render_agent: The index of the agent whose belief `render` shows.
        render_targets: If False, frames show only what that agent can know.
        settings: Values of the id's settings, by name.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(
        self,
        env_id: str,
        render_mode: str | None = None,
        max_cycles: int | None = None,
        render_agent: int = 0,
        *,
        render_targets: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(env_id, render_mode, render_targets, settings)
        task = self.task
        agent_count = task.team_size or task.settings.n_agents
        self.metadata = RENDER_METADATA | {"name": env_id, "is_parallelizable": task.turn is None}
        self.max_cycles = allow_none(whole(1, 2**62))("max_cycles", max_cycles)
        self.render_agent = whole(0, agent_count - 1)("render_agent", render_agent)
        self.possible_agents = [f"uav_{index}" for index in range(agent_count)]
        self.agents: list[str] = []
        self.state_space = task.state_space
        self.observation_spaces = dict.fromkeys(self.possible_agents, task.observation_space)
        # Copies, so that seeding one agent's space does not affect the others.
        self.action_spaces = {
            name: copy.deepcopy(task.action_space) for name in self.possible_agents
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Return the observation space of the agent named `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the action space of the agent named `agent`."""
        return self.action_spaces[agent]

    def _start_episode(self, seed: int | None, options: Mapping[str, Any] | None) -> Observation:
        if isinstance(options, Mapping):
            # PettingZoo's API tests pass {"options": 1}, and require that it be ignored.
            options = {name: value for name, value in options.items() if name != "options"}
        observations = self._reset_worlds(self.task.all_rows, seed, options)
        self.agents, self._episode_length = list(self.possible_agents), 0
        return observations

    def _is_truncated(self) -> bool:
        """Return whether `max_cycles` is reached. A cycle is one action per agent."""
        cycle_length = 1 if self.task.team_size else len(self.possible_agents)
        return (
            self.max_cycles is not None and self._episode_length >= self.max_cycles * cycle_length
        )

    def _get_infos(self, has_ended: bool) -> dict[str, Any]:
        if not (has_ended or self._has_infos):
            return {name: {} for name in self.possible_agents}
        task = self.task
        metrics = task.metrics(task.all_rows) if has_ended else {}
        return self._split_infos(metrics | get_running_infos(self.driver, task.all_rows))

    def _get_reset_infos(self) -> dict[str, Any]:
        """Return the running infos. If the task has `step_infos`, add each metric's key as a zero.

        TorchRL's `PettingZooWrapper` then reads infos, and fails on a key that the reset lacked.
        """
        infos = self._get_infos(False)
        if not self.task.step_infos():
            return infos
        with np.errstate(all="ignore"):  # A ratio may be undefined before the first step.
            metrics = self.task.metrics(self.task.all_rows)
        zeros = self._split_infos({name: np.zeros_like(array) for name, array in metrics.items()})
        return {name: zeros[name] | info for name, info in infos.items()}

    def _split_infos(self, values: dict[str, Array]) -> dict[str, Any]:
        """Convert arrays (1, ...) to an info for each agent name."""
        infos = unbatch_infos(values, 1, self.task.team_size)
        if not self.task.team_size:
            infos = [copy.deepcopy(infos[0]) for _ in self.possible_agents]
        return dict(zip(self.possible_agents, infos, strict=True))

    def _split_by_agent(self, observations: Observation) -> dict[str, Any]:
        """Convert a simultaneous team's observations (1, agents, ...) to a dict by agent name."""
        names = self.possible_agents
        if type(observations) is dict:
            team_observation = index_batch(observations, 0)
            return {name: index_batch(team_observation, index) for index, name in enumerate(names)}
        return {name: observations[0, index] for index, name in enumerate(names)}


class SearchParallelEnv(PettingZooAdapter, ParallelEnv):  # type: ignore[misc]
    """An id with the "parallel" API. The arguments are those of `PettingZooAdapter`."""

    def __init__(self, env_id: str, **settings: Any) -> None:
        require_api(env_id, "parallel")
        super().__init__(env_id, **settings)
        self._all_false = dict.fromkeys(self.possible_agents, False)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start an episode from `seed` with the reset `options`; return observations and infos."""
        observations = self._start_episode(seed, options)
        if self.render_mode == "human":
            self._render_world()
        return self._split_by_agent(observations), self._get_reset_infos()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Move all agents.

        Args:
            actions: An action for each of `possible_agents`.

        Returns:
            Observations, rewards, terminations, truncations and infos.

        Raises:
            ResetNeeded: If no episode is running.
            ValueError: If an action is invalid, missing, or for an unknown agent.
        """
        task, names = self.task, self.possible_agents
        if not self.agents:
            raise self._make_reset_error()
        self._store_actions(actions)
        observations = self._split_by_agent(task.step())
        rewards = dict(zip(names, task.rewards.tolist()[0]))  # noqa: B905 (strict is slow)
        self._episode_length += 1
        if self.render_mode == "human":
            self._render_world()
        done = task.done.item()
        if not done and (self.max_cycles is None or not self._is_truncated()):
            flags = self._all_false
            return observations, rewards, flags.copy(), flags.copy(), self._get_infos(False)
        self.agents = []
        terminated, truncated = dict.fromkeys(names, done), dict.fromkeys(names, not done)
        return observations, rewards, terminated, truncated, self._get_infos(True)

    def observe(self) -> ByAgent:
        """Return the current observations, for example after `restore`."""
        self._require_started()
        return self._split_by_agent(self.driver.observe())

    @override
    def _resume_episode(self, saved: Snapshot) -> None:
        has_ended = self.task.done.item() or self._is_truncated()
        self.agents = [] if has_ended else list(self.possible_agents)

    def _store_actions(self, actions: ByAgent) -> None:
        try:
            ordered = [actions[name] for name in self.possible_agents]
        except KeyError, TypeError, IndexError:
            self._raise_invalid_actions(actions)
        if len(actions) != len(ordered):
            self._raise_invalid_actions(actions)
        limit = self._scalar_action_limit
        for action in ordered:
            if type(action) not in SCALAR_INTEGER_TYPES or not 0 <= action < limit:
                set_actions(self.task, ordered, self.task.actions.shape[1:])
                return
        self.task.actions[0] = ordered

    def _raise_invalid_actions(self, actions: Any) -> NoReturn:
        if isinstance(actions, Mapping):
            require_known_names(actions, self.possible_agents, "agent", self.task.env_id)
        expected = f"a dict with an action for each of {self.possible_agents}"
        raise_invalid_value("actions", expected, actions)


class SearchAECEnv(PettingZooAdapter, AECEnv):  # type: ignore[misc]
    """Any team id. The arguments are those of `PettingZooAdapter`.

    The agents of a simultaneous team submit their actions in order, and then all move. In a
    turn-based team the task selects the next agent, and one agent may act several times in a row.
    """

    agent_selection: str

    def __init__(self, env_id: str, **settings: Any) -> None:
        require_api(env_id, "aec", "parallel")
        super().__init__(env_id, **settings)
        # The observations from the latest step that `observe` has not returned yet.
        self._unread_observations: dict[str, Observation] = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start an episode from `seed` with the task's reset `options`."""
        observations = self._start_episode(seed, options)
        self._reset_aec_state(self._get_reset_infos())
        self._select_next_agent(observations)

    def _reset_aec_state(self, infos: ByAgent) -> None:
        self._has_ended, self._skip_agent_selection = False, None
        self._pending_actions: list[Any] = []
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = infos

    def observe(self, agent: str) -> Observation:
        """Return the current observation of the agent named `agent`."""
        self._require_started()
        if agent in self._unread_observations:
            return self._unread_observations.pop(agent)
        task: Any = self.task
        require_known_names([agent], self.possible_agents, "agent", task.env_id)
        if task.team_size:
            return self._split_by_agent(task.observe(task.all_rows))[agent]
        return index_batch(task.observe(task.all_rows, self.possible_agents.index(agent)), 0)

    def step(self, action: Any) -> None:
        """Submit the action of `agent_selection`.

        Args:
            action: An element of the agent's action space, or None once the episode has ended.

        Raises:
            ResetNeeded: If no agent is left.
            ValueError: If `action` is invalid.
        """
        if not self.agents:
            raise self._make_reset_error()
        if self._has_ended:
            self._was_dead_step(action)
            return
        task = self.task
        if task.team_size:
            self._pending_actions.append(self._validate_action(action))
            if len(self._pending_actions) < task.team_size:
                self._assign_rewards([0.0] * task.team_size)
                self.agent_selection = self.agents[len(self._pending_actions)]
                return
            task.actions[0], self._pending_actions = self._pending_actions, []
        else:
            set_actions(task, action, task.actions.shape[1:])
        observations = task.step()
        self._episode_length += 1
        rewards = task.rewards.tolist()
        self._assign_rewards(rewards[0] if task.team_size else rewards * len(self.agents))
        self._update_ending()
        self._select_next_agent(observations)

    def _validate_action(self, action: Any) -> Any:
        """Validate one agent's action when it is submitted, before the team moves."""
        if type(action) in SCALAR_INTEGER_TYPES and 0 <= action < self._scalar_action_limit:
            return action
        array, limits = np.asarray(action), self.task.action_limits
        has_valid_type = array.shape == limits.shape and array.dtype.kind in "iu"
        if not (has_valid_type and (array.astype(np.uint64) < limits).all()):
            name = f"the action of {self.agent_selection}"
            raise_invalid_value(name, f"in {self.task.action_space}", action)
        return array.tolist()

    def _assign_rewards(self, rewards: list[float]) -> None:
        self.rewards = dict(zip(self.agents, rewards, strict=True))
        self._cumulative_rewards[self.agent_selection] = 0.0
        self._accumulate_rewards()

    def _update_ending(self) -> None:
        done = self.task.done.item()
        self._has_ended = done or self._is_truncated()
        if self._has_ended or self._has_infos:
            self.infos = self._get_infos(self._has_ended)
        if self._has_ended:
            self.terminations = dict.fromkeys(self.agents, done)
            self.truncations = dict.fromkeys(self.agents, not done)

    def _select_next_agent(self, observations: Observation) -> None:
        turn = self.task.turn
        self.agent_selection = self.possible_agents[0 if turn is None else turn.item()]
        if turn is None:
            self._unread_observations = self._split_by_agent(observations)
        else:
            self._unread_observations = {self.agent_selection: index_batch(observations, 0)}
        if self.render_mode == "human":
            self._render_world()

    @override
    def snapshot(self) -> Snapshot:
        """Return a copy of the world, with the selected agent and any submitted actions."""
        saved = super().snapshot()
        saved.aec_state = _copy_aec_state({name: vars(self)[name] for name in _AEC_STATE_NAMES})
        return saved

    @override
    def _resume_episode(self, saved: Snapshot) -> None:
        if saved.aec_state is not None:
            self._unread_observations = {}
            self.__dict__.update(_copy_aec_state(saved.aec_state))
            return
        self.agents = list(self.possible_agents)
        self._reset_aec_state(self._get_reset_infos())
        if self._episode_length:
            self._update_ending()
        self._select_next_agent(self.driver.observe())


def _copy_aec_state(state: dict[str, Any]) -> dict[str, Any]:
    """A faster `deepcopy`: only the infos are nested."""
    copies = {name: v.copy() if isinstance(v, list | dict) else v for name, v in state.items()}
    infos = state["infos"].items()
    return copies | {"infos": {name: copy.deepcopy(info) if info else {} for name, info in infos}}
