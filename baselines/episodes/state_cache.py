"""Finds the state that a call of `Planner.predict` continues, and resets it at an episode's start.

Callers may keep `state` over a reset, omit it, or pass one state to all agents of a team. The time
left in the observation determines the episode and the agent that each call belongs to.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from baselines.episodes.progress import EpisodeProgress
from search_envs.utils.arrays import Array, Observation, get_batch_size, index_batch

type Memory = dict[str, Array]
"""A planner's state: arrays of shape (batch, ...). `memory["key"]` is a uint64 random key
(see `search_envs.world.random`) that changes with every decision."""
type MemoryFactory = Callable[[Observation, Array], Memory]
"""`Planner.create_memory`: the initial state for a batch and its episode ids."""

_TIME_LEFT, _AGENT = "last_time_left", "last_agent"
"""The keys under which a state records the last observation that it served."""
_EPISODE_ID_STRIDE = np.uint64(2**32)


@dataclass(slots=True)
class _StateSlot:
    """The cache entry of one stream of calls: a batch of envs, or one agent of a team.

    Attributes:
        episode_ids: uint64 of shape (batch,). They fix the random draws of the next episodes.
        memory: The state after the last call.
        batch: The observations of the last call.
        is_shared: Whether the caller passed `memory` in, so that it must be copied before reuse.
    """

    episode_ids: Array
    memory: Memory | None = None
    batch: Observation = None
    is_shared: bool = False


class PolicyStateCache:
    """One planner's states, with a slot for each stream of `predict` calls.

    Attributes:
        team_size: The number of agents in a world.
        takes_turns: Whether one agent acts per step, as in an AEC env.
    """

    def __init__(self, team_size: int, takes_turns: bool) -> None:
        self.team_size = team_size
        self.takes_turns = takes_turns
        self._slots: dict[Hashable, _StateSlot] = {}
        self._next_episode_id = 0
        self._last_state: Memory | None = None
        # For `_infer_agent_index`:
        self._last_time_left = b""
        self._agent_index = 0
        self._calls_per_step = team_size
        self._was_first_step = True
        self._team_shares_state = False

    def get_state(
        self,
        create_memory: MemoryFactory,
        batch: Observation,
        progress: EpisodeProgress | None,
        state: Memory | None,
        starts: Array | None,
    ) -> Memory:
        """Return the state for a batch, reset for the entries whose episode begins.

        Args:
            create_memory: Makes the initial state of some batch entries.
            batch: The observations.
            progress: What `batch` says of its time and agent; None if it says nothing.
            state: The state that the caller passed, if any.
            starts: Booleans of shape (batch,): the caller's `episode_start`, if any.

        Returns:
            `state` or the cached state, updated in place, or a new one.

        Raises:
            ValueError: If `state` has other arrays than `create_memory` makes.
        """
        batch_size = get_batch_size(batch)
        if progress is None:
            return self._get_state_without_progress(create_memory, batch, state, starts)
        slot_key: Hashable = 0
        if progress.agent is not None:
            slot_key = progress.agent.tobytes()
            if state is not None and _AGENT in state and state[_AGENT].tobytes() != slot_key:
                state = None
        elif batch_size % self.team_size and not self.takes_turns:
            slot_key = self._infer_agent_index(progress, state)
            state = None if self._team_shares_state else state
        slot = self._get_slot(slot_key, batch_size)
        self._last_state = _update_slot(slot, create_memory, batch, progress, state, starts)
        return self._last_state

    @contextlib.contextmanager
    def gather_states(
        self,
        create_memory: MemoryFactory,
        batch: Observation,
        progress: EpisodeProgress,
        state: Memory | None,
        starts: Array | None,
    ) -> Iterator[Memory]:
        """As `get_state`, for a batch of turn-taking teams, where each entry's agent varies.

        Each (batch index, agent) pair has its own slot. This yields their concatenated states, and
        stores each entry back in its slot on exit. `progress.agent` must be set.
        """
        assert progress.agent is not None
        slots, memories = [], []
        for index, agent in enumerate(progress.agent.tolist()):
            entry = slice(index, index + 1)
            is_same_agent = state is not None and state.get(_AGENT, progress.agent)[index] == agent
            slots.append(self._get_slot((index, agent), 1))
            memories.append(
                _update_slot(
                    slots[-1],
                    create_memory,
                    index_batch(batch, entry),
                    progress._replace(
                        time_left=progress.time_left[entry], agent=progress.agent[entry]
                    ),
                    index_batch(state, entry) if is_same_agent else None,
                    None if starts is None else starts[entry],
                )
            )
        combined = {
            name: np.concatenate([memory[name] for memory in memories]) for name in memories[0]
        }
        yield combined
        for index, slot in enumerate(slots):
            slot.memory = index_batch(combined, [index])

    def _get_slot(self, slot_key: Hashable, batch_size: int) -> _StateSlot:
        """Return the slot under `slot_key`; a new one if it is missing or has another size."""
        slot = self._slots.get(slot_key)
        if slot is None or len(slot.episode_ids) != batch_size:
            first_id = self._next_episode_id
            self._next_episode_id += batch_size
            episode_ids = np.arange(first_id, self._next_episode_id, dtype=np.uint64)
            slot = self._slots[slot_key] = _StateSlot(episode_ids)
        return slot

    def _infer_agent_index(self, progress: EpisodeProgress, state: Memory | None) -> int:
        """Count the calls since `time_left` last changed, since a view does not name its agent."""
        time_left = progress.time_left.tobytes()
        if time_left == self._last_time_left:
            # If an episode ends at its first step, the next one begins with the same time left.
            modulus = self._calls_per_step if self._was_first_step else self.team_size
            self._agent_index = (self._agent_index + 1) % modulus
        else:
            if not self._was_first_step:
                self._calls_per_step = self._agent_index + 1
            self._agent_index, self._last_time_left = 0, time_left
            self._was_first_step = bool(progress.is_first[0])
        is_last_state = state is not None and state is self._last_state
        self._team_shares_state = is_last_state and (
            self._team_shares_state or self._agent_index > 0
        )
        return self._agent_index

    def _get_state_without_progress(
        self,
        create_memory: MemoryFactory,
        batch: Observation,
        state: Memory | None,
        starts: Array | None,
    ) -> Memory:
        """Reset where `starts` is set. If both it and `state` are None, reset every entry."""
        slot = self._get_slot(0, get_batch_size(batch))
        if state is None and starts is not None and not starts.all():
            state = slot.memory
        if state is None:
            state = _reset_all_entries(slot, create_memory, batch)
        elif starts is not None:
            _reset_entries(slot, create_memory, batch, state, starts, None)
        slot.memory = state
        return state


def _update_slot(
    slot: _StateSlot,
    create_memory: MemoryFactory,
    batch: Observation,
    progress: EpisodeProgress,
    state: Memory | None,
    starts: Array | None,
) -> Memory:
    """Continue `state`, or else the slot's, reset where an episode begins, and cache the result."""
    memory, is_unrelated = state, False
    if memory is None and (memory := slot.memory) is not None and slot.is_shared:
        memory = {name: array.copy() for name, array in memory.items()}
    time_left = progress.time_left
    last_time_left = None if memory is None else memory.get(_TIME_LEFT)
    if memory is None or last_time_left is None or np.count_nonzero(time_left >= last_time_left):
        is_new = progress.is_first
        if state is None and last_time_left is not None and not is_new.any():
            # The batch is from another env if `time_left` did not decrease, yet the batch changed.
            is_unrelated = bool((time_left >= last_time_left).all()) and not data_equivalence(
                batch, slot.batch, exact=True
            )
        if memory is None or is_unrelated or (state is None and is_new.all()):
            memory = _reset_all_entries(slot, create_memory, batch)
        else:
            if state is None:  # an entry whose `time_left` increased is in another episode
                is_new |= time_left > last_time_left
            _reset_entries(slot, create_memory, batch, memory, is_new, starts)
    elif starts is not None and np.count_nonzero(starts):
        _reset_entries(slot, create_memory, batch, memory, np.zeros_like(starts), starts)
    memory[_TIME_LEFT] = time_left.copy()
    if progress.agent is not None:
        memory[_AGENT] = progress.agent.copy()
    # After an unrelated batch the next call may continue either env, so nothing is cached.
    slot.memory = None if is_unrelated else memory
    slot.batch, slot.is_shared = batch, state is not None
    return memory


def _reset_all_entries(
    slot: _StateSlot, create_memory: MemoryFactory, batch: Observation
) -> Memory:
    memory = create_memory(batch, slot.episode_ids)
    slot.episode_ids = slot.episode_ids + _EPISODE_ID_STRIDE
    return memory


def _reset_entries(
    slot: _StateSlot,
    create_memory: MemoryFactory,
    batch: Observation,
    memory: Memory,
    is_new: Array,
    starts: Array | None,
) -> None:
    """Reset, in place, the entries of `memory` where `is_new` or `starts` is set.

    Under next-step autoreset `starts` marks a final observation. Only `is_new` consumes an episode
    id, so a planner's draws are the same in every autoreset mode.
    """
    (indices,) = (is_new if starts is None else is_new | starts).nonzero()
    if not len(indices):
        return
    episode_ids = np.where(is_new, slot.episode_ids, memory["key"])[indices]
    for name, array in create_memory(index_batch(batch, indices), episode_ids).items():
        shape = memory[name].shape[1:] if name in memory else None
        if shape != array.shape[1:]:
            raise ValueError(
                f"state[{name!r}] has shape {shape} per observation, expected {array.shape[1:]}: "
                "the state comes from another planner, or from other settings"
            )
        memory[name][indices] = array
    slot.episode_ids[is_new] += _EPISODE_ID_STRIDE
