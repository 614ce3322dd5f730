"""Evaluation with `deterministic=False`: policies that sample, and seeds for their generators."""

import contextlib
import dataclasses
import functools
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.agents.agent import Agent
from baselines.planner import Planner
from baselines.policies.actors import get_signature_parameters
from baselines.policies.assignment import PolicyAssignment

_generator_lock = threading.RLock()
"""Held while the global generators are seeded, since nested joblib workers are threads."""


class SamplingPolicy:
    """Delegates to `policy`, but always calls its `predict` with `deterministic=False`."""

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def __getattr__(self, name: str) -> Any:
        if name == "policy" or name.startswith("__"):  # pickle's lookups must not be delegated
            raise AttributeError(name)
        attribute = getattr(self.policy, name)
        if name != "predict":
            return attribute

        @functools.wraps(attribute)  # the actor reads the signature
        def predict(observation: Any, **options: Any) -> Any:
            return attribute(observation, **options | {"deterministic": False})

        return predict


def enable_sampling(assignment: PolicyAssignment) -> PolicyAssignment:
    """Make the trained agents and the `predict` objects of an assignment sample their actions.

    Args:
        assignment: It is not changed.

    Returns:
        The new assignment. Planners stay as they are: their sampling is part of their method.

    Raises:
        ValueError: If no policy has a `predict` that takes `deterministic`.
    """
    if not any(_has_deterministic_parameter(assigned.policy) for assigned in assignment.policies):
        raise ValueError(
            f"deterministic=False needs a policy whose predict takes it, not {assignment.name}"
        )
    policies = (
        dataclasses.replace(assigned, policy=_make_stochastic(assigned.policy))
        for assigned in assignment.policies
    )
    return dataclasses.replace(assignment, policies=tuple(policies))


@contextlib.contextmanager
def seed_sampling(assignment: PolicyAssignment, seed: int, first_episode: int) -> Iterator[None]:
    """Seed the generators that a `SamplingPolicy` may use for one batch, and restore them after.

    These are the global generators of Python, NumPy and torch, and that of the policy's
    `action_space`, from which SB3's DQN explores.

    Args:
        assignment: Nothing is seeded unless it has a `SamplingPolicy`.
        seed: The benchmark seed.
        first_episode: The index of the batch's first episode.
    """
    policies = [
        item.policy for item in assignment.policies if isinstance(item.policy, SamplingPolicy)
    ]
    if not policies:
        yield
        return
    sequence = np.random.SeedSequence(seed, spawn_key=(first_episode,))
    python_seed, numpy_seed, torch_seed, *space_seeds = sequence.generate_state(
        3 + len(policies)
    ).tolist()
    with _generator_lock, preserve_random_state(), contextlib.ExitStack() as stack:
        random.seed(python_seed)
        np.random.seed(numpy_seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            torch.manual_seed(torch_seed)
        for policy, space_seed in zip(policies, space_seeds, strict=True):
            if isinstance(space := getattr(policy, "action_space", None), spaces.Space):
                stack.callback(setattr, space, "_np_random", space._np_random)
                space.seed(space_seed)
        yield


@contextlib.contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and an imported torch after the block."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def _has_deterministic_parameter(policy: Any) -> bool:
    return hasattr(policy, "predict") and any(
        name == "deterministic" or parameter.kind is parameter.VAR_KEYWORD
        for name, parameter in get_signature_parameters(policy.predict).items()
    )


def _make_stochastic(policy: Any) -> Any:
    if isinstance(policy, Agent):
        return policy.make_stochastic()
    if isinstance(policy, Planner) or not _has_deterministic_parameter(policy):
        return policy
    return SamplingPolicy(policy)
