"""Adapts an SB3 model to an env's own observations, by replaying its `VecEnv` wrappers."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.policies.actors import get_signature_parameters
from search_envs.adapters.wrapper_statistics import get_wrapper_statistics
from search_envs.utils.arrays import Array, Observation

type Transform = Callable[[Observation, Any], Observation]
"""Maps an observation and its own previous output in this episode, or None, to its output."""


def is_sb3_model(policy: Any) -> bool:
    """Return whether `policy` is an SB3 algorithm, without importing SB3."""
    module = sys.modules.get("stable_baselines3.common.base_class")
    return module is not None and isinstance(policy, module.BaseAlgorithm)


@dataclass(frozen=True)
class Sb3Model:
    """An SB3 model with the observation transforms of its `VecEnv`.

    Attributes:
        model: The SB3 algorithm.
        transforms: One per supported `VecEnv` wrapper, innermost first.
        observation_space: The space that the first transform takes.
        action_space: The model's action space.
        takes_masks: Whether the model's `predict` accepts `action_masks`.
        wrapper_statistics: Those of the Gymnasium wrappers given to `make_sb3`, if the model still
            has that env.
    """

    model: Any
    transforms: tuple[Transform, ...]
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    takes_masks: bool
    wrapper_statistics: dict[str, Array]

    @classmethod
    def from_model(cls, model: Any) -> Sb3Model:
        """Adapt `model`; raise `ValueError` if it was loaded without its `VecNormalize`."""
        from stable_baselines3.common.vec_env import VecNormalize

        _require_vec_normalize(model)
        transforms: list[Transform] = []
        env, space = model.get_env(), model.observation_space
        wrappers = getattr(getattr(env, "unwrapped", None), "wrappers", ())
        while (inner_env := getattr(env, "venv", None)) is not None or isinstance(
            env, VecNormalize
        ):
            if transform := _make_transform(env):
                transforms.insert(0, transform)
            elif inner_env is None or inner_env.observation_space != env.observation_space:
                break  # a user's own wrapper: `wrappers=` must give the model this space
            env = inner_env
            space = space if env is None else env.observation_space
        takes_masks = "action_masks" in get_signature_parameters(model.predict)
        statistics = get_wrapper_statistics(wrappers)
        return cls(model, tuple(transforms), space, model.action_space, takes_masks, statistics)

    def predict(
        self,
        observation: Observation,
        state: Any,
        episode_start: Array,
        action_masks: Any = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """Choose actions. All entries of a batch must start their episodes together.

        Args:
            observation: A batch of the env's observations.
            state: What the previous call returned; None at the start of the episodes.
            episode_start: bool of shape (batch,), passed to the model.
            action_masks: bool of shape (batch, actions), passed on if `takes_masks`.
            deterministic: Passed to the model.

        Returns:
            Integer actions of shape (batch, *action_space.shape), and the next state: None if
            neither the model nor a transform has any.
        """
        model_state, outputs = state or (None, [None] * len(self.transforms))
        for index, transform in enumerate(self.transforms):
            observation = outputs[index] = transform(observation, outputs[index])
        masks = {"action_masks": action_masks} if self.takes_masks else {}
        actions, model_state = self.model.predict(
            observation,
            state=model_state,
            episode_start=episode_start,
            deterministic=deterministic,
            **masks,
        )
        is_stateless = model_state is None and not self.transforms
        return actions, None if is_stateless else (model_state, outputs)


def _make_transform(env: Any) -> Transform | None:
    """Return what the `VecEnv` wrapper `env` does to observations; None if it is not supported."""
    from stable_baselines3.common import vec_env

    match env:
        case vec_env.VecNormalize():
            return partial(_apply_stateless, env.normalize_obs)
        case vec_env.VecTransposeImage():
            return partial(_apply_stateless, env.transpose_observations)
        case vec_env.VecExtractDictObs():
            return partial(_apply_stateless, operator.itemgetter(env.key))
        case vec_env.VecFrameStack():
            return partial(_stack_frames, env.stacked_obs)
    return None


def _apply_stateless(
    function: Callable[[Any], Any], observation: Observation, _previous: Any
) -> Observation:
    return function(observation)


def _stack_frames(stacker: Any, observation: Observation, previous: Any) -> Observation:
    """As `VecFrameStack`: the newest frame comes last, and those before the episode are 0."""
    if isinstance(observation, dict):
        return {
            name: _stack_frames(child, observation[name], previous and previous[name])
            for name, child in stacker.sub_stacked_observations.items()
        }
    if previous is None:
        previous = np.zeros((len(observation), *stacker.stacked_shape), observation.dtype)
    axis = stacker.stack_dimension
    _, recent_frames = np.split(previous, [observation.shape[axis]], axis)
    return np.concatenate([recent_frames, observation], axis)


def _require_vec_normalize(model: Any) -> None:
    """Detect a lost `VecNormalize`: a saved model keeps its last observations, not statistics."""
    from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

    if model.get_vec_normalize_env() is not None or model._last_original_obs is None:
        return
    observation, space = model._last_obs, model.observation_space
    is_out_of_bounds = (
        isinstance(space, spaces.Box)
        and observation is not None
        and ((observation < space.low) | (observation > space.high)).any()
    )
    # An on-policy algorithm sets `_last_original_obs` only under `VecNormalize`.
    if isinstance(model, OnPolicyAlgorithm) or is_out_of_bounds:
        raise ValueError(
            f"this {type(model).__name__} was trained under VecNormalize, whose statistics are "
            "saved apart from it: load it with env=VecNormalize.load(path, env)"
        )
