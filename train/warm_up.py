"""Fitting a new critic to a trained actor, before the critic's errors can change the actor."""

import contextlib
import math
from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from train import models
from train.muon import MuonWithAdam

_EPISODES_PER_WORLD = 4
_UPDATES_PER_ROLLOUT = 16
_LEARNING_RATE = 3e-3


def warm_up_critic(model: OnPolicyAlgorithm, episode_length: int, max_steps: int) -> None:
    """Train the critic alone, on rollouts that do not count toward `model.num_timesteps`.

    Args:
        model: Its actor and its optimizer's state stay unchanged. If the actor and the critic share
            a trunk, only the value layer is trained.
        episode_length: The maximum number of steps in an episode.
        max_steps: Limits the steps to collect, rounded up to whole rollouts.
    """
    rollout_size = model.n_steps * model.n_envs
    rollout_count = math.ceil(
        min(_EPISODES_PER_WORLD * episode_length / model.n_steps, max_steps / rollout_size)
    )
    minibatch_count = math.ceil(rollout_size / getattr(model, "batch_size", rollout_size))
    pass_count = math.ceil(_UPDATES_PER_ROLLOUT / (minibatch_count * getattr(model, "n_epochs", 1)))
    with contextlib.ExitStack() as stack:

        def replace_attribute(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in models.list_actor_modules(model):
            for parameter in module.parameters():
                replace_attribute(parameter, "requires_grad", False)
        parameters = [
            parameter for parameter in model.policy.parameters() if parameter.requires_grad
        ]
        replace_attribute(
            model.policy, "optimizer", MuonWithAdam(parameters, _LEARNING_RATE, [], 0)
        )
        replace_attribute(model, "lr_schedule", lambda _: _LEARNING_RATE)
        replace_attribute(model, "_logger", Logger(None, []))
        replace_attribute(model, "num_timesteps", 0)
        replace_attribute(model, "ep_info_buffer", None)
        replace_attribute(model, "ep_success_buffer", None)
        # Returns that lean on the untrained critic would take many rollouts to converge.
        replace_attribute(model.rollout_buffer, "gae_lambda", 1.0)
        for _ in range(rollout_count):
            model.learn(rollout_size, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
            for _ in range(pass_count - 1):
                model.train()
