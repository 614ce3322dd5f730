"""Expose a planner's posterior: `occupancy`, and `imagine` for planning by simulation.

`planner.occupancy(state)` is the expected number of targets in each cell at the last observation,
given that at least one remains. It has the observation's leading axes, then rows and columns.
`imagine` samples whole worlds. A copy of the real env would contain the true targets and the future
noise; these worlds depend only on the observations and the seed.

- In a team, each agent has its own worlds, in which the teammates are at their last received poses
  and share its counts. It assumes that silent teammates find targets at the rate of the others.
- At the end of a sampled episode, `found` counts from the present step. The world then resets, as
  in any vector env.
- On a mission, cells are independent and hold at most one target each. `targets` and `trust` are
  tuned for the return: for calibrated probabilities, give the true mean per vehicle and `trust=1`.
  Sampled worlds have the observed level, altitude and charge. Teammates get a full battery, and the
  lowest altitude if their last message was lost. The first `"raw"` observation shows a hover.
- On the relay and memory envs, `occupancy` works and `imagine` is rejected.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, cast, override
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

import search_envs
from baselines.methods.observations import ALL_VEHICLES, decode_steps_left, decode_team
from baselines.planner import Memory, Planner
from search_envs.adapters.vector import SearchVectorEnv
from search_envs.config.area import MAX_TARGETS
from search_envs.config.checks import (
    is_sequence,
    make_sequence_validator,
    raise_invalid_value,
    require_known_names,
    validate_seed,
    whole,
)
from search_envs.core.operations import reseed_worlds
from search_envs.core.registry import get_registration
from search_envs.core.task import MAX_WORLDS
from search_envs.flight.settings import FlightSettings
from search_envs.flight.state_injection import KnownState, inject_states
from search_envs.flight.task import Flight
from search_envs.utils.arrays import Array, Observation
from search_envs.world import view
from search_envs.world.actions import Action
from search_envs.world.random import derive_keys

RECORD_PREFIX = "observed_"
"""In a planner's state, this precedes the keys of the recorded observation."""
_ENV_OPTIONS = (
    "observation",
    "map_radius",
    "autoreset_mode",
    "render_mode",
    "render_targets",
    "threads",
)
_settings_by_env: WeakKeyDictionary[SearchVectorEnv, FlightSettings] = WeakKeyDictionary()
"""The planner's settings for each env of `imagine`, so that `into` is validated by identity."""


class PosteriorPlanner[S: FlightSettings](Planner[S]):
    """A planner that keeps a posterior over the targets in its state.

    Attributes:
        settings: The env's public settings.
        prior_target_count: The expected number of targets before any evidence.
        supports_imagine: False if the env has state that `write_worlds` cannot reconstruct.
        last_move_slice: Where a view holds the one-hot last move. If None, it is taken as hover.
        recorded_keys: The entries of an observation that `imagine` needs, where they exist.
    """

    settings: S
    prior_target_count: float
    supports_imagine: ClassVar[bool] = True
    last_move_slice: ClassVar[slice | None] = view.LAST_MOVE
    recorded_keys: ClassVar[tuple[str, ...]] = (
        *("counts", "pose", "readings", "finds", "time_left", "view"),
        *("index", "team_poses", "team_ages"),
    )

    @abstractmethod
    def compute_expected_targets(self, state: Memory) -> Array:
        """Return the targets per cell in `state`, given at least one; float64 (batch, cells)."""

    @abstractmethod
    def sample_targets(self, state: Memory, keys: Array) -> Array:
        """Sample non-empty sets of targets from the posterior.

        Args:
            state: The planner's state.
            keys: Uint64 (batch, samples): a random key per sample.

        Returns:
            Int64 (batch, samples, slots): row-major cells, padded with −1.

        Raises:
            ValueError: If `state` comes from another planner or from other settings.
        """

    def write_worlds(self, envs: SearchVectorEnv, state: Memory, targets: Array) -> None:
        """Set the worlds of a vector env to the last observed state, with the given targets.

        Args:
            envs: An env with the planner's settings.
            state: The planner's state. Each entry of its batch fills as many consecutive worlds.
            targets: Int64 (worlds, slots), as from `sample_targets`.
        """
        observed = self._decode_known_state(get_recorded_observation(state))
        snapshot = envs.snapshot()
        inject_states(cast(Flight, envs.task), snapshot.arrays, observed, targets)
        snapshot.progress["steps"] = observed.step.repeat(len(targets) // len(observed.step))
        envs.restore(snapshot)

    def record_observation(self, observation: Observation) -> Memory:
        """Copy what `imagine` needs. This runs at every step, so it leaves all decoding to that.

        Args:
            observation: A batch of `"full"` observations.

        Returns:
            Arrays to merge into the planner's state.
        """
        keys = self.recorded_keys if self.supports_imagine else ()
        return {RECORD_PREFIX + key: observation[key].copy() for key in keys if key in observation}

    def _decode_known_state(self, observation: Observation) -> KnownState:
        team, horizon = decode_team(observation, self.settings), self.settings.horizon
        batch_size, vehicle_count = team.ages.shape
        views = observation["view"].reshape(
            batch_size, vehicle_count // self.settings.belief_count, -1
        )
        agent_index = team.agent_index[:, np.newaxis]
        is_controlled = (agent_index == ALL_VEHICLES) | (agent_index == np.arange(vehicle_count))
        last_move = self.last_move_slice
        moves = Action.HOVER if last_move is None else views[..., last_move].argmax(axis=-1)
        return KnownState(
            step=horizon - decode_steps_left(observation, horizon),
            counts=observation["counts"],
            poses=team.poses,
            ages=team.ages,
            moves=np.where(is_controlled, moves, Action.HOVER),
            readings=observation["readings"].reshape(batch_size, vehicle_count, -1),
            finds=observation["finds"],
        )

    @override
    def predict(self, observation: Observation, *args: Any, **kwargs: Any) -> tuple[Any, Memory]:
        """Also store the observation's leading axes, which `occupancy` restores."""
        action, state = super().predict(observation, *args, **kwargs)
        axes = np.shape(observation["time_left"])[:-1]
        state["axes"] = np.full((len(state["key"]), len(axes)), axes, np.int64)
        return action, state

    @override
    def occupancy(self, state: Memory) -> Array:
        """Compute the expected number of targets per cell, given that at least one is left.

        Args:
            state: The state that `predict` returned for the last observation.

        Returns:
            Float64 with that observation's leading axes, then (rows, columns).

        Raises:
            ValueError: If `state` is not this planner's.
        """
        _require_state_dict(state)
        maps = self.compute_expected_targets(state)
        axes = state["axes"][0].tolist() if "axes" in state else [len(maps)]
        return maps.reshape(*(axes if math.prod(axes) == len(maps) else [-1]), *self.settings.shape)


def get_recorded_observation(state: Memory) -> dict[str, Array]:
    """Return the entries of the last observation that `state` holds, by their own keys."""
    keys = [key for key in state if key.startswith(RECORD_PREFIX)]
    return {key.removeprefix(RECORD_PREFIX): state[key] for key in keys}


def imagine(
    planner: Planner,
    state: Memory,
    worlds: int = 256,
    seed: int | Sequence[int] = 0,
    *,
    into: SearchVectorEnv | None = None,
    **options: Any,
) -> SearchVectorEnv:
    """Make a vector env of worlds sampled from a planner's posterior.

    The worlds have the step, poses and belief of the last observation that `state` served.

    Args:
        planner: `bayes` or `pomcp` on a flying env or a mission.
        state: The state that `planner.predict` returned.
        worlds: The number of consecutive worlds for each observation of the batch.
        seed: One seed, or one per observation.
        into: The env of an earlier call, to refill. That is much faster than making one.
        options: For a new env: `observation`, `map_radius`, `autoreset_mode`, `render_mode`,
            `render_targets` or `threads`.

    Returns:
        The env, ready for `observe` and `step`.

    Raises:
        ValueError: If the planner keeps no posterior or its env is unsupported, `state` is not its
            own or is at the horizon, or another argument is invalid.
    """
    if not isinstance(planner, PosteriorPlanner):
        raise ValueError(
            f"planner {type(planner).__name__} keeps no posterior to sample; "
            'expected "bayes" on a flying env or a mission'
        )
    if not planner.supports_imagine:
        raise ValueError(
            f"the worlds of {planner.problem.env_id} cannot be imagined; "
            "expected a flying env or a mission"
        )
    _require_state_dict(state)
    worlds, batch_size = whole(1, MAX_WORLDS)("worlds", worlds), len(state["key"])
    validate = make_sequence_validator(validate_seed, batch_size, batch_size)
    seed = validate("seed", seed) if is_sequence(seed) else validate_seed("seed", seed)
    roots = np.broadcast_to(derive_keys(seed, 0), batch_size)[:, np.newaxis]
    target_keys, future_keys = (
        derive_keys(derive_keys(roots, use), np.arange(worlds)) for use in (0, 1)
    )
    world_count = whole(1, MAX_WORLDS)("worlds × the batch size", batch_size * worlds)
    targets = planner.sample_targets(state, target_keys).reshape(world_count, -1)
    if (decode_steps_left(get_recorded_observation(state), planner.settings.horizon) <= 0).all():
        raise ValueError("state is of an episode's last observation, and no steps are left")
    if into is None:
        into = _make_envs(planner, world_count, options)
    elif options:
        raise ValueError(f"into and {', '.join(options)} are mutually exclusive")
    elif not isinstance(into, SearchVectorEnv) or (
        (_settings_by_env.get(into), into.num_envs) != (planner.settings, world_count)
    ):
        expected = f"what imagine returned for this planner and {world_count} worlds"
        raise_invalid_value("into", expected, into)

    planner.write_worlds(into, state, targets)
    reseed_worlds(into.task, future_keys.ravel() >> np.uint64(1))
    return into


def _require_state_dict(state: Any) -> None:
    if not isinstance(state, dict) or "key" not in state:
        raise_invalid_value("state", "the second value that predict returned", state)


def _make_envs(
    planner: PosteriorPlanner[Any], world_count: int, options: dict[str, Any]
) -> SearchVectorEnv:
    require_known_names(options, _ENV_OPTIONS, "option", "imagine")
    env_id = planner.problem.env_id
    # The true n_targets is hidden. Only the episodes after the imagined ones use this estimate.
    target_count = min(max(round(planner.prior_target_count), 1), MAX_TARGETS)
    settings: dict[str, Any] = planner.settings.to_json() | {"n_targets": target_count} | options
    make = (
        gym.make_vec if get_registration(env_id).api == "gymnasium" else search_envs.make_team_vec
    )
    envs = cast(SearchVectorEnv, make(env_id, world_count, **settings))
    envs.reset(seed=0)
    _settings_by_env[envs] = planner.settings
    return envs
