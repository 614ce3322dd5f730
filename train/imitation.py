"""Pretraining by imitation of a planner, on states that the student increasingly chooses.

This is DAgger (Ross, Gordon and Bagnell, "A Reduction of Imitation Learning and Structured
Prediction to No-Regret Online Learning"). The critic is fitted to the returns at the same time.

The teacher labels every step. It chooses all actions at first and none after half of
`imitation_steps`, so the student learns to recover from its own mistakes. The teacher sees the
"full" observation, and the student only its own. `imitation_rate` falls to 0 over the second half.

PPO, RecurrentPPO and MAPPO take a `teacher`, which cannot be `oracle`. `ActiveSearchTeam-v0` takes
none, and neither does a run with wrappers or variants.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

import search_envs
from baselines.agents.run_directory import RunMetadata
from search_envs.config.settings import omit_observation
from search_envs.core.factory import make_task
from search_envs.utils.arrays import Array, Observation, assign_batch, map_batches
from train.envs import Seeds, make_env
from train.hyperparameters import PPO
from train.networks import LstmState
from train.policies import RecurrentPolicy
from train.ppo import find_idle_agents
from train.run_setup import make_teacher

_MIN_ROUND_COUNT = 8
_BATCH_SIZE = 1024


class Demonstrations(NamedTuple):
    """Labelled episodes. Each tensor's leading axes are (episodes, steps).

    Attributes:
        views: The student's observations, a tensor or a dict of tensors.
        expert_actions: The teacher's actions, integers.
        returns: The discounted returns, float32.
        running: bool, False after the episode has ended, or the agent has become idle.
    """

    views: Observation
    expert_actions: Tensor
    returns: Tensor
    running: Tensor

    def map_tensors(self, function: Callable[[Any], Any]) -> Demonstrations:
        """Return the result of `function` on each tensor."""
        return Demonstrations(*(map_batches(function, item) for item in self))


class Student:
    """The policy of `model`, with or without an LSTM, as imitation uses it."""

    def __init__(self, model: OnPolicyAlgorithm) -> None:
        self.policy: Any = model.policy
        self.vf_coef = model.vf_coef
        self.recurrent = isinstance(model.policy, RecurrentPolicy)

    def sample_actions(
        self, views: Observation, state: LstmState | None, masks: Array | None
    ) -> tuple[Tensor, LstmState | None]:
        """Sample actions for one step.

        Args:
            views: A batch of n observations, as tensors.
            state: The LSTM's state; None at the first step, or without an LSTM.
            masks: bool, shape (n, action_count), or None.

        Returns:
            The n actions, and the next state.
        """
        features, state = self._compute_features(
            map_batches(lambda item: item[:, None], views), state
        )
        scores = self.policy.mlp_extractor.forward_actor(features)
        distribution = self.policy._get_action_dist_from_latent(scores)
        if masks is not None:
            distribution.apply_masking(masks)
        return distribution.get_actions(), state

    def sample_minibatch(self, dataset: Demonstrations, episode_count: int) -> Demonstrations:
        """Sample from the first `episode_count` in `dataset`: steps, or episodes for an LSTM."""
        length = dataset.running.shape[1]
        if self.recurrent:
            indices = torch.randint(episode_count, (math.ceil(_BATCH_SIZE / length),))
            return dataset.map_tensors(lambda tensor: tensor[indices])
        steps = torch.randint(episode_count * length, (_BATCH_SIZE, 1))
        return dataset.map_tensors(lambda tensor: tensor.flatten(0, 1)[steps])

    def compute_loss(self, batch: Demonstrations) -> Tensor:
        """Return the cross-entropy on `batch`, plus `vf_coef` times the critic's squared error."""
        features, _ = self._compute_features(batch.views, None)
        _, expert_actions, returns, running = batch.map_tensors(_merge_steps)
        scores, values = self.policy.mlp_extractor(features)
        log_probs = self.policy._get_action_dist_from_latent(scores).log_prob(expert_actions)
        losses: Tensor = self.vf_coef * (values[:, 0] - returns).square() - log_probs
        return (losses * running).mean()

    def _compute_features(
        self, views: Observation, state: LstmState | None
    ) -> tuple[Tensor, LstmState | None]:
        """Return the networks' inputs, (episodes * steps, width), and the LSTM's state."""
        features = self.policy.extract_features(map_batches(_merge_steps, views))
        if self.recurrent:
            sequences = features.unflatten(0, views.shape[:2]).transpose(0, 1)
            sequences, state = self.policy.lstm_encoder(sequences, state)
            features = _merge_steps(sequences.transpose(0, 1))
        return features, state


def _stack_steps(*tensors: Any) -> Any:
    return torch.stack(tensors, dim=1)


def _merge_steps(tensor: Any) -> Any:
    return tensor.flatten(0, 1)


class DaggerCollector:
    """Runs episodes in which the teacher labels every step, whichever policy acts.

    Teacher and student need different observation types, so each has its own env. The two envs
    receive the same seed and the same actions.

    Args:
        run: Gives the env, its settings and the seed.
        hyperparameters: Name the teacher, and determine the number of worlds.
        model: The student.
    """

    def __init__(self, run: RunMetadata, hyperparameters: PPO, model: OnPolicyAlgorithm) -> None:
        self.model = model
        self.student = Student(model)
        task = make_task(run.env_id, 1, run.settings)
        actor = self.student.policy.mlp_extractor.forward_actor
        self._view_dtype = None if run.network.extractor else actor.precision
        self.episode_length = task.max_steps
        world_count = hyperparameters.imitation_steps // (
            _MIN_ROUND_COUNT * task.max_steps * task.rewards.size
        )
        world_count = int(np.clip(world_count, 1, hyperparameters.num_envs))
        teacher_settings = omit_observation(run.settings) | {"observation": "full"}
        self.env = make_env(run, world_count)
        self.teacher_env = search_envs.make_sb3(
            run.env_id, world_count, threads=1, **teacher_settings
        )
        seed = Seeds.from_run(run).demonstrations
        self.env.seed(seed)
        self.teacher_env.seed(seed)
        self.teacher = make_teacher(
            hyperparameters, make_task(run.env_id, 1, teacher_settings), seed
        )

    @torch.no_grad()
    def collect_episodes(self, teacher_probability: float) -> Demonstrations:
        """Return an episode per world. The teacher takes each step with `teacher_probability`."""
        observation, teacher_observation = self.env.reset(), self.teacher_env.reset()
        steps, running = [], np.ones(self.env.num_envs, np.bool_)
        memory, state, done = None, None, np.ones_like(running)
        self.model.policy.set_training_mode(False)
        for _ in range(self.episode_length):
            views = map_batches(lambda array: self._to_tensor(array, self._view_dtype), observation)
            expert_actions, memory = self.teacher.predict(teacher_observation, memory, done)
            masks = get_action_masks(self.env) if is_masking_supported(self.env) else None
            if (is_idle := find_idle_agents(self.env, masks)) is not None:
                running = running & ~is_idle
            sampled, state = self.student.sample_actions(views, state, masks)
            actions, uses_teacher = (
                sampled.cpu().numpy(),
                torch.rand(len(sampled)).numpy() < teacher_probability,
            )
            actions[uses_teacher] = expert_actions[uses_teacher]
            observation, rewards, done, _ = self.env.step(actions)
            teacher_observation = self.teacher_env.step(actions)[0]
            steps.append(
                [views, *map(self._to_tensor, (expert_actions, rewards * running, running))]
            )
            running = running & ~done
        demonstrations = Demonstrations(
            *(map_batches(_stack_steps, *column) for column in zip(*steps, strict=True))
        )
        for step in reversed(range(self.episode_length - 1)):
            demonstrations.returns[:, step] += (
                self.model.gamma * demonstrations.returns[:, step + 1]
            )
        return demonstrations

    def _to_tensor(self, array: Any, dtype: torch.dtype | None = None) -> Any:
        return torch.tensor(array, dtype=dtype, device=self.model.device)


def imitate_teacher(run: RunMetadata, hyperparameters: PPO, model: OnPolicyAlgorithm) -> None:
    """Train a policy to imitate its teacher.

    The teacher's probability of acting falls linearly from 1 to 0 over the first half of the
    rounds, and the learning rate falls to 0 over the second half.

    Args:
        run: Gives the env, its settings and the seed.
        hyperparameters: Give `teacher` and the `imitation_*` values.
        model: The student, with a logger. Its parameters are updated in place.
    """
    collector = DaggerCollector(run, hyperparameters, model)
    student, episode_count = collector.student, collector.env.num_envs
    steps_per_round = collector.episode_length * episode_count
    round_count = math.ceil(hyperparameters.imitation_steps / steps_per_round)
    optimizer = torch.optim.Adam(model.policy.parameters(), fused=True)
    for index in range(round_count):
        demonstrations = collector.collect_episodes(
            teacher_probability=max(0.0, 1 - 2 * index / round_count)
        )
        if index == 0:
            dataset = demonstrations.map_tensors(
                lambda tensor: tensor.new_empty(round_count * episode_count, *tensor.shape[1:])
            )
        episode_end = (index + 1) * episode_count
        for storage, tensor in zip(dataset, demonstrations, strict=True):
            assign_batch(storage, slice(episode_end - episode_count, episode_end), tensor)
        with torch.no_grad():
            loss = student.compute_loss(student.sample_minibatch(demonstrations, episode_count))
        model.logger.record("imitation/loss_on_new_states", loss.item())
        model.logger.dump((index + 1) * steps_per_round)
        optimizer.param_groups[0]["lr"] = hyperparameters.imitation_rate * min(
            1, 2 - 2 * index / round_count
        )
        model.policy.set_training_mode(True)
        for _ in range(math.ceil(hyperparameters.imitation_epochs * steps_per_round / _BATCH_SIZE)):
            optimizer.zero_grad()
            torch.autograd.backward(
                student.compute_loss(student.sample_minibatch(dataset, episode_end))
            )
            optimizer.step()
