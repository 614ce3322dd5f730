"""SB3's PPO with an annealed entropy bonus, and a rollout loop without per-env Python code."""

from typing import Any, override

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from search_envs.core.registry import get_registration
from search_envs.utils.arrays import Array, map_batches


def find_idle_agents(env: VecEnv, masks: Array | None) -> Array | None:
    """Find the agents that have left their episode, such as a team's lost vehicles.

    Args:
        env: An env from `make_sb3`, possibly inside SB3 wrappers.
        masks: Its action masks, bool (..., choices), or None.

    Returns:
        bool (...), True where a mask allows only the task's `idle_action`; None if there is none.
    """
    task = env.get_attr("task", 0)[0]
    action = get_registration(task.env_id).task_class.idle_action
    if masks is None or action is None or env.action_space != task.action_space:
        return None
    is_idle = masks[..., action].copy()
    for other in range(masks.shape[-1]):  # Several times faster than a sum over the short axis.
        if other != action:
            is_idle &= ~masks[..., other]
    return is_idle if is_idle.any() else None


class BatchedPPO(MaskablePPO):
    """MaskablePPO for envs with or without action masks. The update is SB3's own.

    An idle agent's steps are omitted from the update, and its return ends where it becomes idle.
    Under a team critic they stay, as inputs of the team's value. Their advantage is then that of
    the teammates, and their one action gives the policy no gradient.

    Args:
        entropy_schedule: Maps the remaining fraction of training to `ent_coef`. The other
            arguments are MaskablePPO's.
    """

    def __init__(self, *arguments: Any, entropy_schedule: Schedule, **options: Any) -> None:
        self.entropy_schedule = entropy_schedule
        super().__init__(*arguments, **options)

    @override
    def train(self) -> None:
        self.ent_coef = self.entropy_schedule(self._current_progress_remaining)
        super().train()

    @override
    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: Any,
        n_rollout_steps: int,
        use_masking: bool = True,
    ) -> bool:
        """Fill the buffer as SB3 does. Callbacks see SB3's variable names in `locals`."""
        has_masks = use_masking and env.has_attr("action_masks")
        self.policy.set_training_mode(False)
        rollout_buffer.reset()
        callback.on_rollout_start()
        for n_steps in range(n_rollout_steps):  # noqa: B007
            action_masks = np.asarray(env.env_method("action_masks")) if has_masks else None
            with torch.inference_mode():
                obs_tensor = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
                action_tensor, values, log_probs = self.policy(
                    obs_tensor, action_masks=action_masks
                )
            actions = action_tensor.cpu().numpy()
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            if dones.any():
                self._finish_episodes(dones.nonzero()[0], infos, rewards)
            starts = self._last_episode_starts
            rollout_buffer.add(
                self._last_obs, actions, rewards, starts, values, log_probs, action_masks
            )
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        last_values = self._predict_values(new_obs)
        if has_masks and rollout_buffer.team_size == 1:
            if (is_idle := find_idle_agents(env, rollout_buffer.action_masks)) is not None:
                rollout_buffer.skip_steps(is_idle)
            last_masks = np.asarray(env.env_method("action_masks"))
            if (is_idle := find_idle_agents(env, last_masks)) is not None:
                last_values = last_values * rollout_buffer.to_torch(~is_idle[:, np.newaxis])
        rollout_buffer.compute_returns_and_advantage(last_values, dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _finish_episodes(self, indices: Array, infos: list[dict[str, Any]], rewards: Array) -> None:
        """Record the ended episodes, and add the bootstrap value to truncated ones' `rewards`."""
        self._update_info_buffer([infos[i] for i in indices], np.ones(len(indices), np.bool_))
        if truncated := [i for i in indices if infos[i].get("TimeLimit.truncated")]:
            final_observations = [infos[i]["terminal_observation"] for i in truncated]
            batch = map_batches(lambda *arrays: np.stack(arrays), *final_observations)
            rewards[truncated] += self.gamma * self._predict_values(batch).cpu().numpy().ravel()

    @torch.inference_mode()
    def _predict_values(self, observations: Any) -> torch.Tensor:
        return self.policy.predict_values(obs_as_tensor(observations, self.device))
