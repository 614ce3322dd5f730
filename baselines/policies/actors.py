"""One batched interface over planners, objects with `predict` and plain functions."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from baselines.methods.flattening import flatten_observation
from baselines.planner import Memory, Planner
from search_envs.adapters.wrappers import Driver
from search_envs.config.checks import raise_invalid_value
from search_envs.utils.arrays import Array, Indices, Observation, assign_batch, index_batch
from search_envs.world.random import derive_keys


@dataclass(frozen=True)
class ActorBatch:
    """The agents that are to act, one per batch entry.

    Attributes:
        observation: Their observations, with one leading axis of size n.
        world_indices: The world of each, shape (n,).
        agent_indices: The index of each within its world, shape (n,).
    """

    observation: Observation
    world_indices: Indices
    agent_indices: Indices


class Actor(ABC):
    """Runs one policy for some of the agents in a batch of worlds, and keeps their state.

    Attributes:
        needs_finished_rows: Whether every batch must hold the same agents, finished or not.
        policy: The policy.
        driver: The worlds, as seen through any wrappers.
        task: The task beneath the wrappers.
        n_agents: The number of agents in a world.
    """

    needs_finished_rows = False

    def __init__(self, policy: Any, driver: Driver, n_agents: int) -> None:
        self.policy = policy
        self.driver = driver
        self.task = driver.task
        self.n_agents = n_agents

    @abstractmethod
    def act(self, batch: ActorBatch) -> Any:
        """Return the policy's action for each entry of `batch`, not yet validated."""

    def estimate(self, batch: ActorBatch) -> Array:
        """Return the policy's `estimate` of the map for `batch`, shape (n, cells)."""
        return np.asarray(self.policy.estimate(batch.observation, None))

    def _get_slots(self, batch: ActorBatch) -> Indices:
        """Return each entry's index among all agents of all worlds."""
        return batch.world_indices * self.n_agents + batch.agent_indices

    def _get_masks(self, batch: ActorBatch) -> Array:
        masks = self.driver.action_masks(batch.world_indices)
        return masks[np.arange(len(masks)), batch.agent_indices] if self.task.team_size else masks


class PlannerActor(Actor):
    """Runs a `Planner`, whose random draws it derives from the world's seed and the agent.

    Attributes:
        memory: The planner's arrays, indexed by `world_index * n_agents + agent_index`.
    """

    def __init__(self, policy: Planner, driver: Driver, n_agents: int) -> None:
        super().__init__(policy, driver, n_agents)
        self.memory: Memory = {}
        self._has_memory = np.zeros(self.task.num_worlds * n_agents, np.bool_)

    @override
    def act(self, batch: ActorBatch) -> Array:
        planner = self.policy
        if self.driver.wrappers:  # kernels do not validate a wrapper's output
            space = planner.problem.observation_space
            batch = replace(batch, observation=flatten_observation(batch.observation, space)[0])
        masks = self._get_masks(batch) if planner.takes_masks and self.driver.has_masks else None
        slots = self._initialize_memory(batch)
        if planner.sees_truth:
            planner.read_state = lambda: self.task.state(batch.world_indices)
        is_full_batch = len(slots) == len(self._has_memory)
        memory = self.memory if is_full_batch else index_batch(self.memory, slots)
        try:
            actions: Array = planner.select_actions(batch.observation, memory, masks)
        finally:
            planner.read_state = None  # the planner outlives the task, and must not keep it alive
        if not is_full_batch:
            assign_batch(self.memory, slots, memory)
        return actions

    @override
    def estimate(self, batch: ActorBatch) -> Array:
        slots = self._initialize_memory(batch)
        return np.asarray(self.policy.estimate(batch.observation, index_batch(self.memory, slots)))

    def _initialize_memory(self, batch: ActorBatch) -> Indices:
        """Create the memory of each agent that acts for the first time; return all the slots."""
        slots = self._get_slots(batch)
        new = np.flatnonzero(~self._has_memory[slots])
        if len(new):
            world_seeds = self.task.streams["seed"][batch.world_indices[new]]
            episode_ids = derive_keys(world_seeds, batch.agent_indices[new])
            initial = self.policy.create_memory(index_batch(batch.observation, new), episode_ids)
            self.memory = self.memory or {
                name: np.zeros((len(self._has_memory), *array.shape[1:]), array.dtype)
                for name, array in initial.items()
            }
            assign_batch(self.memory, slots[new], initial)
            self._has_memory[slots] = True
        return slots


class PredictActor(Actor):
    """Runs an object with SB3's `predict`. Its state is opaque, so it is kept per set of agents."""

    def __init__(self, policy: Any, driver: Driver, n_agents: int) -> None:
        super().__init__(policy, driver, n_agents)
        self.needs_finished_rows = self.task.turn is None
        self._signature = get_signature_parameters(policy.predict)
        self._states: dict[bytes, Any] = {}

    @override
    def act(self, batch: ActorBatch) -> Any:
        is_stateless = bool(self._states) and all(state is None for state in self._states.values())
        if self.needs_finished_rows or is_stateless:
            return self._predict(batch)
        return np.concatenate([np.atleast_1d(self._predict(part)) for part in _split_batch(batch)])

    @override
    def estimate(self, batch: ActorBatch) -> Array:
        parts = [batch] if self.needs_finished_rows else _split_batch(batch)
        return np.concatenate(
            [
                self.policy.estimate(part.observation, self._states.get(self._get_state_key(part)))
                for part in parts
            ]
        )

    def _get_state_key(self, batch: ActorBatch) -> bytes:
        return self._get_slots(batch).tobytes()

    def _predict(self, batch: ActorBatch) -> Any:
        state_key = self._get_state_key(batch)
        keywords = {
            "state": self._states.get(state_key),
            "episode_start": np.full(len(batch.world_indices), state_key not in self._states),
            "deterministic": True,
        }
        if not any(item.kind is item.VAR_KEYWORD for item in self._signature.values()):
            keywords = {name: value for name, value in keywords.items() if name in self._signature}
        if self.driver.has_masks and "action_masks" in self._signature:
            keywords["action_masks"] = self._get_masks(batch)
        prediction = self.policy.predict(batch.observation, **keywords)
        if not (isinstance(prediction, tuple) and len(prediction) == 2):
            raise_invalid_value("what predict returns", "(actions, state)", prediction)
        actions, self._states[state_key] = prediction
        return actions


class FunctionActor(Actor):
    """Runs a function of one observation."""

    def __init__(self, policy: Any, driver: Driver, n_agents: int) -> None:
        super().__init__(policy, driver, n_agents)
        self._takes_masks = driver.has_masks and "action_masks" in get_signature_parameters(policy)

    @override
    def act(self, batch: ActorBatch) -> Any:
        indices = range(len(batch.world_indices))
        observations = [index_batch(batch.observation, index) for index in indices]
        if not self._takes_masks:
            return [self.policy(observation) for observation in observations]
        pairs = zip(observations, self._get_masks(batch), strict=True)
        return [self.policy(observation, action_masks=mask) for observation, mask in pairs]


def get_signature_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name, without evaluating their annotations."""
    return inspect.signature(function, annotation_format=Format.STRING).parameters


def make_actor(policy: Any, driver: Driver, n_agents: int) -> Actor:
    """Return the actor for a policy.

    Args:
        policy: A `Planner`, an object with `predict`, or a function of one observation.
        driver: The worlds, as seen through any wrappers.
        n_agents: The number of agents in a world; 1 under a central controller.

    Returns:
        An actor with no state yet.
    """
    if isinstance(policy, Planner):
        return PlannerActor(policy, driver, n_agents)
    if hasattr(policy, "predict"):
        return PredictActor(policy, driver, n_agents)
    return FunctionActor(policy, driver, n_agents)


def _split_batch(batch: ActorBatch) -> list[ActorBatch]:
    """Return a batch of size 1 for each entry."""
    entries = [slice(index, index + 1) for index in range(len(batch.world_indices))]
    return [
        ActorBatch(
            index_batch(batch.observation, entry),
            batch.world_indices[entry],
            batch.agent_indices[entry],
        )
        for entry in entries
    ]
