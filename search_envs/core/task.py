"""`Task`: the interface that a simulation implements.

A task only simulates. Checking actions, seeding and threads are in `operations`, snapshots in
`snapshots`, and time limits in `driver`.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from search_envs.config.checks import is_sequence, raise_invalid_value, whole
from search_envs.config.settings import Settings
from search_envs.core.inference import infer_world_arrays, list_array_attributes
from search_envs.core.pickling import ArrayPickleMixin
from search_envs.core.seeds import derive_world_seeds, generate_seed
from search_envs.render.scene import Scene, make_observation_scene
from search_envs.utils.arrays import Array, Indices, Observation, index_batch, list_arrays
from search_envs.world.random import STREAM

MAX_WORLDS = 1_000_000
MAX_BYTES = 8 * 2**30
validate_world_count = functools.partial(whole(1, MAX_WORLDS), "num_envs")

type ActionSpace = spaces.Discrete[Any] | spaces.MultiDiscrete


type StepOutput = tuple[Array, Array, int, int]
"""`(view, batch, start, stride)`: part of a larger batch, into which `Task.step` may write.

`batch` holds the larger batch's C-contiguous observations, and `view` is `batch[start::stride]`,
with one entry per world of the task.
"""


class Task[S: Settings = Any](ArrayPickleMixin, ABC):
    """A batch of worlds whose state is in arrays, so that copies and pickles continue episodes.

    The caller writes `actions`, calls `step`, then reads `rewards` and `done`. These arrays are
    reused; methods return new arrays unless they say otherwise. In a simultaneous team,
    observations, actions and rewards have an agent axis after the world axis. In a turn-based team
    they belong to the agent whose turn it is. A parameter named `rows` holds world indices, as an
    integer array of shape (n,).

    For a task in plain NumPy, extend `NumpyTask`.

    Args:
        env_id: The registered id.
        settings: The validated settings.
        num_worlds: The batch size.

    Attributes:
        all_rows: The indices of all worlds, shape (worlds,).
        done: Whether each world's episode has ended, bool (worlds,).
        streams: Each world's seed and next episode number, `STREAM` (worlds,).
        observation_space: The space of one agent in one world. The constructor must set it.
        action_space: Likewise. It and the next four are set by `declare_actions`.
        team_size: The length of the agent axis, or None if there is none.
        action_limits: The number of choices in each part of an action, uint64 () or (parts,).
        actions: int64 (worlds, [agents], [parts]).
        rewards: float64 (worlds, [agents]).
        has_masks: Whether the task implements `action_masks`.
        turn: In a turn-based team, the agent that acts next, integer (worlds,). `observe` then
            takes an optional agent index as its second argument.
        action_features: If set, the view starts with this many features for each discrete action
            in order, so that one small network can score them all. For a `MultiDiscrete` action,
            the choices of each part follow those of the previous part.
        reset_options: The option names that `reset` accepts.
        per_world_options: Those that also take a list with an entry per world of the task, whatever
            `rows` is. `reset` reads them with `expand_world_option`.
        idle_action: If set, an agent whose mask allows only this action has left the episode, as a
            team's lost vehicle has. PPO and MAPPO do not train on its steps.
        episode_info_names: The `step_infos` that are constant within an episode. After a restart
            within a step, they describe the new episode.
        threads: The number of threads that a step may use.
        bytes_per_thread: The least batch memory per thread at which threads are faster.
        step_output: A destination that the caller offers for the next `step`. To use it, set it
            to None, write the observations there and return its `view`. The caller copies any
            other result, so a task may ignore it.
    """

    reset_options: ClassVar[tuple[str, ...]] = ()
    per_world_options: ClassVar[tuple[str, ...]] = ()
    idle_action: ClassVar[int | None] = None
    episode_info_names: ClassVar[tuple[str, ...]] = ()
    bytes_per_thread: ClassVar[int] = 2**21

    observation_space: spaces.Space[Any]
    has_masks = False
    turn: Array | None = None
    action_features: int | None = None
    threads = 1
    step_output: StepOutput | None = None
    _state_space: spaces.Box | None = None

    def __init__(self, env_id: str, settings: S, num_worlds: int) -> None:
        self.env_id = env_id
        self.settings = settings
        self.num_worlds: int = validate_world_count(num_worlds)
        self.all_rows: Indices = np.arange(self.num_worlds)
        self.done = np.ones(self.num_worlds, np.bool_)
        self.streams = np.zeros(self.num_worlds, STREAM)
        self.streams["seed"] = derive_world_seeds(generate_seed(), self.all_rows)

    def declare_actions(self, space: spaces.Space[Any], team_size: int | None = None) -> None:
        """Set the action space, and allocate `actions` and `rewards`. Call it in `__init__`.

        Args:
            space: The action space of one agent.
            team_size: The number of agents of a simultaneous team.

        Raises:
            ValueError: If `space` is not a `Discrete` or `MultiDiscrete` that starts at 0.
        """
        self.action_space, self.action_limits = parse_action_space(space)
        self.team_size = team_size
        leading_shape = (self.num_worlds, team_size) if team_size else (self.num_worlds,)
        self.actions = np.zeros(leading_shape + self.action_limits.shape, np.int64)
        self.rewards = np.zeros(leading_shape, np.float64)

    # Required.

    @property
    @abstractmethod
    def max_steps(self) -> int:
        """The maximum number of `step` calls in one episode."""

    @abstractmethod
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        """Start the next episode of the worlds `rows` with `options`; return their observations."""

    @abstractmethod
    def step(self) -> Observation:
        """Advance each world that is not done, and return the observations of all worlds.

        A world that is done must stay unchanged, with reward 0.
        """

    @abstractmethod
    def observe(self, rows: Indices) -> Observation:
        """Return the current observations of the worlds `rows`, shape (n, [agents], ...)."""

    # Declared state.

    def world_arrays(self) -> dict[str, Array]:
        """Return, by name and without copying, the arrays (worlds, ...) that an episode changes.

        Snapshots hold these. The built-in tasks declare theirs; by default they are inferred as
        the array attributes with one entry per world.
        """
        return infer_world_arrays(self, list_array_attributes)

    def prepare_restore(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        """Return a snapshot's `arrays`, adapted to the current shapes of `world_arrays`."""
        return arrays

    def rekey(self, rows: Indices, keys: Array) -> None:
        """Draw the remaining random numbers of some running episodes from new keys.

        Args:
            rows: The worlds.
            keys: uint64 (n,).

        Raises:
            NotImplementedError: Unless a subclass overrides it. Only `reseed` needs it.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a rekey method to be reseeded")

    @classmethod
    def bytes_per_world(cls, settings: S) -> int:
        """Return the approximate bytes of one world and its observation under `settings`."""
        sample = cls(cls.__name__, settings, 1)
        arrays = list_arrays([sample.reset(sample.all_rows), sample.world_arrays()])
        return max(sum(array.nbytes for array in arrays), 1)

    # Optional outputs.

    def metrics(self, rows: Indices) -> dict[str, Array]:
        """Return ground truth about the worlds `rows` for the final `info`, each of shape (n,).

        The built-in tasks report at least `found`, `targets` and `is_success`.
        """
        return {}

    def step_infos(self) -> dict[str, Array]:
        """Return arrays (worlds, [agents]) for the `info` of each step and reset, not copied."""
        return {}

    def get_team_infos(self) -> dict[str, Array]:
        """Return further such arrays, which only `make_team_vec` and TorchRL report."""
        return {}

    def action_masks(self, rows: Indices) -> Array:
        """Return the useful actions of the worlds `rows`, bool (n, [agents], choices).

        Raises:
            AttributeError: Unless a subclass overrides it and sets `has_masks`.
        """
        raise AttributeError(f"{self.env_id} has no action masks")

    def state(self, rows: Indices) -> Array:
        """Return the true state of the worlds `rows`, float32 (n, size).

        By default it is the concatenation of the numeric `world_arrays`.
        """
        arrays = [array for array in self.world_arrays().values() if array.dtype.kind in "biuf"]
        columns = [array[rows].reshape(len(rows), -1) for array in arrays]
        return np.concatenate([np.empty((len(rows), 0)), *columns], axis=1, dtype=np.float32)

    @property
    def state_space(self) -> spaces.Box:
        """The space of one world's `state`. Unless assigned, it allows any finite float32."""
        if self._state_space is None:
            bound = float(np.finfo(np.float32).max)
            self._state_space = spaces.Box(-bound, bound, self.state(self.all_rows[:1]).shape[1:])
        return self._state_space

    @state_space.setter
    def state_space(self, space: spaces.Box) -> None:
        self._state_space = space

    def scene(self, row: int, agent: int = 0) -> Scene:
        """Return the scene of world `row` with `agent`'s belief; by default, its observation."""
        return self._make_observation_scene(row, agent)

    def make_agent_scene(self, row: int, agent: int = 0) -> Scene:
        """Return a scene of only what an agent can know, which `render_targets=False` draws.

        By default it shows the agent's observation. It never calls `scene`, which may show the
        truth anywhere, so a task that overrides `scene` must override this too to change it.

        Args:
            row: The world.
            agent: The agent's index.
        """
        return dataclasses.replace(self._make_observation_scene(row, agent), shows_targets=False)

    def _make_observation_scene(self, row: int, agent: int) -> Scene:
        index = (0, agent) if self.team_size else 0
        observation = index_batch(self.observe(self.all_rows[[row]]), index)
        return make_observation_scene(self.env_id, observation, self.observation_space)


def parse_action_space(space: spaces.Space[Any]) -> tuple[ActionSpace, Array]:
    """Validate an action space.

    Args:
        space: The action space of one agent.

    Returns:
        `space`, and the number of choices in each part of an action, uint64 () or (parts,).

    Raises:
        ValueError: If `space` is not a `Discrete` or `MultiDiscrete` that starts at 0.
    """
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or np.any(space.start):
        expected = "a Discrete or MultiDiscrete that starts at 0"
        raise_invalid_value("the action space", expected, space)
    limits = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space, np.asarray(limits, np.uint64)


def expand_world_option(name: str, value: Any, world_count: int) -> Sequence[Any]:
    """Return a reset option as one value per world.

    Args:
        name: The option, one of `Task.per_world_options`.
        value: One value for all worlds, or a list or array with an entry per world.
        world_count: The batch size.

    Returns:
        `world_count` values, not validated.

    Raises:
        ValueError: If `value` is a list of another length.
    """
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not is_sequence(value):
        return [value] * world_count
    if len(value) != world_count:
        raise_invalid_value(name, f"one value, or a list of {world_count}: one per world", value)
    return list(value)


def require_memory(num_worlds: int, byte_count: int) -> None:
    """Raise `ValueError` if the `byte_count` of `num_worlds` worlds exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"{num_worlds:,} such worlds need {byte_count / 2**30:.0f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB: lower num_envs, shape or n_agents"
        )
