"""Subclasses of SB3's rollout buffers that build minibatches faster."""

import functools
from typing import Any, Self, override

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.buffers import MaskableRolloutBufferSamples
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RecurrentRolloutBufferSamples, RNNStates
from stable_baselines3.common.buffers import RolloutBuffer

from search_envs.utils.arrays import Array, Observation, assign_batch, map_batches


class TorchBuffer(RolloutBuffer):
    """The buffer of PPO and A2C, for any observation space, with or without action masks.

    It allocates its arrays once, and copies each observation once on entry and once per minibatch.

    Args:
        precision: The dtype of float32 observations in a minibatch.
        team_size: The number of consecutive envs that stay together in a minibatch. It divides the
            number of envs and the batch size. The other arguments are SB3's.
    """

    def __init__(
        self, *arguments: Any, precision: torch.dtype, team_size: int = 1, **options: Any
    ) -> None:
        self.precision = precision
        self.team_size = team_size
        self.action_masks: Array | None = None
        self._is_allocated = False
        super().__init__(*arguments, **options)

    @override
    def reset(self) -> None:
        if not self._is_allocated:
            shape, space = (self.buffer_size, self.n_envs), self.observation_space
            self.observations = map_batches(
                lambda box: np.empty((*shape, *box.shape), box.dtype),
                dict(space.spaces) if isinstance(space, spaces.Dict) else space,
            )
            self.actions = np.empty((*shape, self.action_dim), np.int64)
            for name in ("rewards", "episode_starts", "values", "log_probs", "advantages"):
                setattr(self, name, np.empty(shape, np.float32))
            self._is_allocated = True
        self.pos, self.full, self.generator_ready = 0, False, False
        self._kept_indices: torch.Tensor | None = None

    @override
    def add(
        self,
        obs: Observation,
        action: Array,
        reward: Array,
        episode_start: Array,
        value: torch.Tensor,
        log_prob: torch.Tensor,
        action_masks: Array | None = None,
    ) -> None:
        step = self.pos
        assign_batch(self.observations, step, obs)
        self.actions[step] = action.reshape(self.n_envs, -1)
        self.rewards[step], self.episode_starts[step] = reward, episode_start
        self.values[step], self.log_probs[step] = (
            value.numpy(force=True).ravel(),
            log_prob.numpy(force=True),
        )
        if action_masks is not None:
            if self.action_masks is None:
                self.action_masks = np.empty((self.buffer_size, *action_masks.shape), np.bool_)
            self.action_masks[step] = action_masks
        self.pos += 1
        self.full = self.pos == self.buffer_size

    def skip_steps(self, is_idle: Array) -> None:
        """Omit steps from the minibatches, and zero their rewards and values.

        An agent's return then ends where it becomes idle. Call this before
        `compute_returns_and_advantage`. It needs a `team_size` of 1.

        Args:
            is_idle: bool (buffer_size, n_envs), with at least one False.
        """
        self.rewards[is_idle] = self.values[is_idle] = 0
        self._kept_indices = self.to_torch(np.flatnonzero(~is_idle))

    @override
    def get(self, batch_size: int | None = None) -> Any:
        """Yield the rollout in shuffled minibatches of `batch_size` steps; by default in one."""
        if not self.generator_ready:
            self._observation_tensors = map_batches(self._convert_observations, self.observations)
            columns = [self.actions, self.values, self.log_probs, self.advantages, self.returns]
            self._tensors = [
                None if column is None else self.to_torch(column, copy=False).flatten(0, 1)
                for column in (*columns, self.action_masks)
            ]
            self.generator_ready = True
        size = self.buffer_size * self.n_envs
        kept = self._kept_indices
        teams = torch.arange(size, device=self.device) if kept is None else kept
        teams = teams.view(-1, self.team_size)
        order = teams[torch.randperm(len(teams), device=self.device)].flatten()
        if kept is not None and len(order) % (batch_size or size) == 1:
            order = torch.cat([order, order[:1]])  # One advantage has no standard deviation.
        for indices in torch.split(order, batch_size or size):
            select = functools.partial(torch.index_select, dim=0, index=indices)
            yield MaskableRolloutBufferSamples(
                map_batches(select, self._observation_tensors),  # type: ignore[arg-type]
                *(tensor if tensor is None else select(tensor) for tensor in self._tensors),  # type: ignore[arg-type]
            )

    def _convert_observations(self, array: Array) -> Any:
        dtype = self.precision if array.dtype == np.float32 else None
        return torch.from_numpy(array).to(self.device, dtype).flatten(0, 1)


class SequenceBuffer(RecurrentRolloutBuffer):
    """The buffer of RecurrentPPO. It pads a minibatch's sequences in one lookup; SB3 loops."""

    @classmethod
    def from_buffer(cls, buffer: Any) -> Self:
        """Return an empty replacement for `buffer`. RecurrentPPO has no `rollout_buffer_class`."""
        shapes = buffer.observation_space, buffer.action_space, buffer.hidden_state_shape
        return cls(
            buffer.buffer_size,
            *shapes,
            buffer.device,
            buffer.gae_lambda,
            buffer.gamma,
            buffer.n_envs,
        )

    @override
    def _get_samples(  # type: ignore[override]
        self, batch_inds: Array, env_change: Array, env: None = None
    ) -> RecurrentRolloutBufferSamples:
        is_start = np.logical_or(self.episode_starts[batch_inds], env_change[batch_inds]).ravel()
        is_start[0] = True
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(is_start))
        steps = np.arange(lengths.max())
        mask = steps < lengths[:, np.newaxis]
        indices = batch_inds[starts[:, np.newaxis] + steps * mask]  # padding repeats step 0

        def gather_padded(column: Array) -> torch.Tensor:
            return torch.from_numpy(column[indices.ravel()]).to(self.device, torch.float32)

        output, cell = (
            self.to_torch(states[indices[:, 0]].swapaxes(0, 1)).contiguous()
            for states in (self.hidden_states_pi, self.cell_states_pi)
        )
        return RecurrentRolloutBufferSamples(
            observations=gather_padded(self.observations),
            actions=gather_padded(self.actions),
            old_values=gather_padded(self.values).flatten(),
            old_log_prob=gather_padded(self.log_probs).flatten(),
            advantages=gather_padded(self.advantages).flatten(),
            returns=gather_padded(self.returns).flatten(),
            lstm_states=RNNStates((output, cell), (output, cell)),  # the critic shares the LSTM
            episode_starts=gather_padded(self.episode_starts).flatten(),
            mask=self.to_torch(mask.ravel()),
        )
