"""One world as a Gymnasium env."""

from typing import Any, ClassVar, override

import gymnasium
import numpy as np

from search_envs.adapters.base import (
    RENDER_METADATA,
    SCALAR_INTEGER_TYPES,
    SingleWorldAdapter,
    require_api,
)
from search_envs.adapters.gym_mixin import GymMixin
from search_envs.adapters.infos import Infos, unbatch_infos
from search_envs.config.checks import allow_none, validate_seed
from search_envs.core.operations import set_actions
from search_envs.core.snapshots import Snapshot
from search_envs.utils.arrays import Array, Observation, index_batch


class SearchEnv(GymMixin, SingleWorldAdapter, gymnasium.Env[Any, Any]):
    """The env that `gymnasium.make` returns.

    Args:
        env_id: A registered id with the "gymnasium" API.
        render_mode: "human", "rgb_array", "ansi" or None.
        render_targets: If False, frames show only what the agent can know.
        settings: Values of the id's settings, by name.

    Raises:
        ValueError: If an argument is invalid.
    """

    metadata = dict(RENDER_METADATA)  # noqa: RUF012
    _apis: ClassVar[tuple[str, ...]] = ("gymnasium",)

    def __init__(
        self,
        env_id: str,
        render_mode: str | None = None,
        *,
        render_targets: bool = True,
        **settings: Any,
    ) -> None:
        require_api(env_id, *self._apis)
        super().__init__(env_id, render_mode, render_targets, settings)
        self.observation_space = self.task.observation_space
        self.action_space = self.task.action_space
        self._has_ended = True

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Infos]:
        """Start the next episode.

        Args:
            seed: If set, restarts the sequence of episodes.
            options: The task's reset options.

        Returns:
            The observation and the info.

        Raises:
            ValueError: If an argument is invalid. The running episode is then unchanged.
        """
        seed = allow_none(validate_seed)("seed", seed)
        observations = self._reset_worlds(self.task.all_rows, seed, options)
        super().reset(seed=seed)
        self._episode_length, self._has_ended = 0, False
        if self.render_mode == "human":
            self._render_world()
        return index_batch(observations, 0), self._get_running_info()

    @override
    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Infos]:
        """Take one step.

        Args:
            action: An element of `action_space`.

        Returns:
            The observation, the reward, terminated, truncated (always False) and the info. The
            last info of an episode includes the task's metrics.

        Raises:
            ResetNeeded: If no episode is running.
            ValueError: If `action` is invalid.
        """
        task = self.task
        if self._has_ended:
            raise self._make_reset_error()
        if type(action) in SCALAR_INTEGER_TYPES and 0 <= action < self._scalar_action_limit:
            task.actions[0] = action
        else:
            set_actions(task, action, task.actions.shape[1:])
        observation = index_batch(task.step(), 0)
        self._episode_length += 1
        self._has_ended = has_ended = task.done.item()
        if self.render_mode == "human":
            self._render_world()
        info = self._get_running_info() if self._has_infos else {}
        if has_ended:
            info = unbatch_infos(task.metrics(task.all_rows), 1)[0] | info
        reward = task.rewards.mean().item() if task.team_size else task.rewards.item()
        return observation, reward, has_ended, False, info

    def _get_running_info(self) -> Infos:
        """A faster equivalent of `unbatch_infos(get_running_infos(...), 1)[0]`."""
        task, info = self.task, {}
        for name, array in task.step_infos().items():
            info[name] = array.item() if array.ndim == 1 else array[0].copy()
        if task.has_masks:
            info["action_mask"] = task.action_masks(task.all_rows)[0].astype(np.int8)
        return info

    @override
    def _resume_episode(self, saved: Snapshot) -> None:
        self._has_ended = self.task.done.item()

    def observe(self) -> Observation:
        """Return the current observation, for example after `restore`."""
        self._require_started()
        return index_batch(self.driver.observe(), 0)

    def get_keys_to_action(self) -> dict[tuple[int, ...] | str, Any]:
        """Return the keyboard controls of a flying or mission env, for `gymnasium.utils.play`.

        The arrow keys and WASD move relative to the heading: up flies forward, and left turns left.
        Space hovers. E or Page Up climbs, and Q or Page Down descends. F1 and the following keys
        select a task's own actions. Under a central controller a key moves all UAVs, or only UAV n
        while the digit n is held.

        `play` takes 8 steps a second, and the UAV hovers while no key is held. With
        `wait_on_player=True`, time stops instead.

        Returns:
            The action of each combination of pygame key codes. That of no key is under "".

        Raises:
            ValueError: If the env is not one agent's flight.
        """
        from search_envs.flight.keyboard import make_keys_to_action

        return make_keys_to_action(self.task)

    def action_masks(self) -> Array:
        """Return the action mask, bool (choices,), if the env has masks."""
        self._require_started()
        return np.asarray(self.task.action_masks(self.task.all_rows)[0])
