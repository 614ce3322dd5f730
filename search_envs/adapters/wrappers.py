"""Driving a batch through Gymnasium vector wrappers.

The layers, from the inside: a task, its `BatchDriver`, an `AgentVectorEnv`, the user's wrappers,
and a `WrappedDriver`. The SB3, team and TorchRL interfaces and evaluation call the outermost
driver, which without wrappers is the `BatchDriver` itself.

An interface that restarts single worlds does so with Gymnasium's `options["reset_mask"]`. Some
wrappers mishandle that option, and this module compensates: `NormalizeReward` clears the returns
of all sub-envs, and `NormalizeObservation` raises an error.

For the `wrappers` option of `make_sb3`, `make_team_vec` and `baselines.evaluate`, this means:

- Each entry is a Gymnasium vector wrapper class, or a function from an env to an env, innermost
  first. They surround a next-step vector env with one sub-env per agent. What they add to `infos`
  is indexed by world and agent.
- `max_episode_steps` applies inside the wrappers, so they see every ending.
- Across a masked reset, the other entries of a wrapper's per-env array attributes are preserved. A
  wrapper with any other per-env state must clear only the masked entries.
- An action wrapper must present a `Discrete` or `MultiDiscrete` space. It hides the env's masks,
  unless it has its own `action_masks()`.
- The env's `wrappers` attribute holds the instances.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, override

import gymnasium
import numpy as np
from gymnasium.vector import (
    AutoresetMode,
    VectorActionWrapper,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import NormalizeObservation

from search_envs.adapters.infos import (
    Infos,
    expand_to_agents,
    get_running_infos,
    scatter_infos,
    scatter_metrics,
)
from search_envs.config.checks import is_sequence, raise_invalid_value
from search_envs.core.driver import BatchDriver, StepResult
from search_envs.core.operations import set_actions
from search_envs.core.pickling import ArrayPickleMixin
from search_envs.core.task import parse_action_space
from search_envs.core.variants import Simulation
from search_envs.utils.arrays import (
    Array,
    Indices,
    Observation,
    assign_batch,
    index_batch,
    merge_leading_axes,
)

type Wrapper = Callable[[Any], VectorEnv[Any, Any, Any]]
"""A Gymnasium vector wrapper class, or a function that wraps a vector env."""
type Driver = BatchDriver | WrappedDriver


def make_driver(task: Simulation, wrappers: Sequence[Wrapper] = ()) -> Driver:
    """Return a driver of `task` with no time limit, through `wrappers`; see `wrap_driver`."""
    return wrap_driver(BatchDriver(task), wrappers)


def wrap_driver(
    driver: BatchDriver, wrappers: Sequence[Wrapper], autoreset: bool = False
) -> Driver:
    """Apply wrappers to a batch.

    Args:
        driver: The batch.
        wrappers: Gymnasium vector wrappers, innermost first.
        autoreset: Whether a step resets the worlds that have ended, beneath the wrappers.

    Returns:
        A `WrappedDriver`, or `driver` itself if `wrappers` is empty.

    Raises:
        ValueError: If `wrappers` is not a list of vector wrappers, or they present an action space
            other than a `Discrete` or `MultiDiscrete`.
    """
    if not is_sequence(wrappers):
        raise_invalid_value("wrappers", "a list of Gymnasium vector wrappers", wrappers)
    return WrappedDriver(driver, wrappers, autoreset) if len(wrappers) else driver


class AgentVectorEnv(ArrayPickleMixin, VectorEnv[Any, Any, Any]):
    """A next-step vector env with one sub-env per world or, in a simultaneous team, per agent.

    Next-step is the only autoreset mode that all of Gymnasium's wrappers accept. The time limit
    is applied inside this env, so wrappers see every ending.

    Args:
        driver: The worlds.
        autoreset: Whether a step resets the worlds that have ended. If False, they repeat their
            last observation with reward 0 until a reset with `options["reset_mask"]`.

    Attributes:
        reward_sums: The rewards since the caller last zeroed it, float64 (worlds, [agents]).
        info_names: The keys of the latest infos, before wrappers added theirs.
        applied_seed: A seed that `reset` must not apply to the worlds, because they have it.
        keeps_worlds: While True, `reset` only observes the worlds.
    """

    def __init__(self, driver: BatchDriver, autoreset: bool) -> None:
        self._driver, self._autoreset = driver, autoreset
        task = driver.task
        self._agent_count = task.team_size or 1
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = task.rewards.size
        self.single_observation_space = task.observation_space
        self.single_action_space = task.action_space
        self.observation_space = batch_space(task.observation_space, self.num_envs)
        self.action_space = batch_space(task.action_space, self.num_envs)
        self.reward_sums: Array = np.zeros_like(task.rewards)
        self.info_names: set[str] = set()
        self.applied_seed: int | None = None
        self.keeps_worlds = False

    @property
    def task(self) -> Any:
        """The `Task` or `VariantBatch`."""
        return self._driver.task

    @override
    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Observation, Infos]:
        """Reset all worlds, or those whose sub-envs `options["reset_mask"]` selects."""
        task, options = self.task, dict(options or {})
        mask = options.pop("reset_mask", None)
        rows = task.all_rows if mask is None else np.flatnonzero(mask[:: self._agent_count])
        super().reset(seed=seed)
        if not self.keeps_worlds:
            new_seed = None if seed == self.applied_seed else seed
            observations = self._driver.reset(rows, new_seed, options)
        if self.keeps_worlds or len(rows) < task.num_worlds:
            observations = self._driver.observe()
        return self._flatten_agents(observations), self._get_infos(task.all_rows[:0])

    @override
    def step(self, actions: Any) -> tuple[Observation, Array, Array, Array, Infos]:
        task = self.task
        waiting = task.done.nonzero()[0]
        shape = (self.num_envs, *task.action_limits.shape)
        observations, rewards, terminated, truncated = self._driver.step(actions, shape)
        self.reward_sums += rewards
        terminated[waiting] = truncated[waiting] = False
        if self._autoreset and len(waiting):
            assign_batch(observations, waiting, self._driver.reset(waiting))
        return (
            self._flatten_agents(observations),
            rewards.ravel(),
            terminated.repeat(self._agent_count),
            truncated.repeat(self._agent_count),
            self._get_infos((terminated | truncated).nonzero()[0]),
        )

    def action_masks(self) -> Array:
        """Return the action masks, bool (num_envs, choices)."""
        return np.asarray(self._flatten_agents(self.task.action_masks(self.task.all_rows)))

    def state(self) -> Array:
        """Return the true state of each sub-env's world, float32 (num_envs, size)."""
        return np.repeat(self.task.state(self.task.all_rows), self._agent_count, axis=0)

    def _get_infos(self, ended: Indices) -> Infos:
        task = self.task
        running_infos = get_running_infos(self._driver, task.all_rows)
        infos = scatter_infos(running_infos, task.all_rows, task.num_worlds)
        if len(ended):
            infos |= scatter_metrics(task, ended)
        self.info_names = set(infos)
        return {name: expand_to_agents(array, task.team_size) for name, array in infos.items()}

    def _flatten_agents(self, batch: Observation) -> Observation:
        return merge_leading_axes(batch) if self.task.team_size else batch


class WrappedDriver(ArrayPickleMixin):
    """The interface of `BatchDriver`, with the wrappers' observations, actions and rewards.

    Arrays are indexed by world and agent, although the wrappers see one sub-env per agent. If a
    wrapper ends the episode of any agent, its whole world becomes `task.done`. The arguments are
    those of `wrap_driver`.

    Attributes:
        wrappers: The wrapper instances, innermost first.
        observation_space: That of one agent outside the wrappers, as is `action_space`.
        has_masks: False if a wrapper changes the actions and has no `action_masks` of its own.
        action_features: That of the task, or None if a wrapper changes actions or observations.
        wrapper_infos: What the wrappers added to the infos of the latest step.
    """

    def __init__(self, driver: BatchDriver, wrappers: Sequence[Wrapper], autoreset: bool) -> None:
        self._driver, task = driver, driver.task
        self._base_env = AgentVectorEnv(driver, autoreset)
        env: Any = self._base_env
        for wrapper in wrappers:
            env = _apply_wrapper(wrapper, env)
        self.wrappers = _list_wrappers(env)
        self._env = _support_partial_resets(env)
        self.observation_space = env.single_observation_space
        self.action_space, self.action_limits = parse_action_space(env.single_action_space)
        self.actions = np.zeros(task.rewards.shape + self.action_limits.shape, np.int64)
        keeps_actions, keeps_observations = (
            not any(isinstance(wrapper, base_class) for wrapper in self.wrappers)
            for base_class in (VectorActionWrapper, VectorObservationWrapper)
        )
        keeps_actions &= self.action_space == task.action_space
        keeps_observations &= self.observation_space == task.observation_space
        mask_wrappers = [wrapper for wrapper in self.wrappers if hasattr(wrapper, "action_masks")]
        self._mask_source: Any = mask_wrappers[-1] if mask_wrappers else self._base_env
        self.has_masks = bool(mask_wrappers) or (task.has_masks and keeps_actions)
        self.action_features = (
            task.action_features if keeps_actions and keeps_observations else None
        )
        self.wrapper_infos: Infos = {}
        self._pending_seed: int | None = None
        self._observations: Observation = None

    @property
    def task(self) -> Any:
        """The `Task` or `VariantBatch` beneath the wrappers."""
        return self._driver.task

    @property
    def task_rewards(self) -> Array:
        """The task's own rewards in the latest `step`, summed if a wrapper stepped repeatedly."""
        return self._base_env.reward_sums

    def seed(self, seeds: Any, rows: Indices) -> None:
        """See `BatchDriver.seed`. At the next reset, the wrappers receive the seed of world 0."""
        self._driver.seed(seeds, rows)
        self._pending_seed = int(self.task.streams["seed"][0])

    def reset(
        self, rows: Indices, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> Observation:
        """See `BatchDriver.reset`. The wrappers' per-env arrays change only for `rows`."""
        if seed is not None:
            self.seed(seed, rows)
        options, mask = dict(options or {}), self._make_env_mask(rows)
        if not mask.all():
            options["reset_mask"] = mask
        self._base_env.applied_seed = seed = self._pending_seed
        self._pending_seed = None
        with self.preserve_wrapper_state(np.setdiff1d(self.task.all_rows, rows, True)):
            observations = self._group_by_world(
                self._env.reset(seed=seed, options=options or None)[0]
            )
        if self._observations is None:
            self._observations = observations
        new_observations = index_batch(observations, rows)
        assign_batch(self._observations, rows, new_observations)
        return new_observations

    def restart_wrappers(self, rows: Indices) -> None:
        """Present the current state of the worlds `rows` to the wrappers as new episodes."""
        self._base_env.keeps_worlds = True
        try:
            self.reset(rows)
        finally:
            self._base_env.keeps_worlds = False

    @contextmanager
    def preserve_wrapper_state(self, rows: Indices) -> Iterator[None]:
        """On exit, undo changes to the wrappers' state for the worlds `rows`; on error, for all.

        That state is taken to be the array attributes with one entry per sub-env.
        """
        saved = [
            (wrapper, name, value.copy())
            for wrapper in self.wrappers
            for name, value in vars(wrapper).items()
            if isinstance(value, np.ndarray) and value.shape[:1] == (self._base_env.num_envs,)
        ]
        mask: Any = ...
        try:
            yield
            mask = self._make_env_mask(rows)
        finally:
            for wrapper, name, old_value in saved:
                value = getattr(wrapper, name)
                if np.shape(value) == old_value.shape and value.flags.writeable:
                    value[mask] = old_value[mask]

    def step(self, actions: Any, shape: tuple[int, ...] | None = None) -> StepResult:
        """See `BatchDriver.step`."""
        task = self.task
        set_actions(self, actions, shape)
        had_ended, self._base_env.reward_sums[...] = task.done.copy(), 0
        env_actions = self.actions.reshape(-1, *self.action_limits.shape).copy()
        observations, rewards, *flags, infos = self._env.step(env_actions)
        terminated, truncated = (np.reshape(flag, (task.num_worlds, -1)).any(1) for flag in flags)
        terminated[had_ended] = truncated[had_ended] = False
        task.done |= terminated | truncated
        rewards = np.array(rewards, np.float64).reshape(task.rewards.shape)
        rewards[had_ended] = 0
        added_infos = {k: v for k, v in infos.items() if k not in self._base_env.info_names}
        self.wrapper_infos = self._group_by_world(added_infos)
        self._observations = self._group_by_world(observations)
        return self.observe(), rewards, terminated, truncated

    def observe(self) -> Observation:
        """Return a copy of the latest observations of all worlds."""
        return index_batch(self._observations, self.task.all_rows)

    def action_masks(self, rows: Indices) -> Array:
        """See `BatchDriver.action_masks`. Raises `AttributeError` unless `has_masks`."""
        if not self.has_masks:
            raise AttributeError(f"{self.task.env_id} has no action masks under these wrappers")
        return np.asarray(self._group_by_world(self._mask_source.action_masks())[rows])

    def _make_env_mask(self, rows: Indices) -> Array:
        """Return which sub-envs belong to the worlds `rows`, bool (num_envs,)."""
        mask = np.zeros(self.task.rewards.shape, np.bool_)
        mask[rows] = True
        return mask.ravel()

    def _group_by_world(self, value: Any) -> Any:
        """Copy arrays (num_envs, ...), which wrappers may reuse, to (worlds, [agents], ...)."""
        if isinstance(value, Mapping):
            return {name: self._group_by_world(item) for name, item in value.items()}
        array = np.array(value)
        is_per_env = array.shape[:1] == (self._base_env.num_envs,)
        return array.reshape(self.task.rewards.shape + array.shape[1:]) if is_per_env else value


class _PartialResetAdapter(VectorWrapper):
    """Performs a partial reset for the `NormalizeObservation` that it wraps."""

    @override
    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Observation, Infos]:
        normalizer: Any = self.env
        if (mask := (options or {}).get("reset_mask")) is None:
            return self.env.reset(seed=seed, options=options)
        observations, infos = normalizer.env.reset(seed=seed, options=options)
        if is_updating := normalizer.update_running_mean:
            normalizer.obs_rms.update(observations[mask])  # a step has counted the others
        normalizer.update_running_mean = False
        observations = normalizer.observations(observations)
        normalizer.update_running_mean = is_updating
        return observations, infos


def _support_partial_resets(env: Any) -> Any:
    """Insert a `_PartialResetAdapter` around each `NormalizeObservation` in the stack `env`."""
    if isinstance(env, VectorWrapper):
        env.env = _support_partial_resets(env.env)
    return _PartialResetAdapter(env) if isinstance(env, NormalizeObservation) else env


def _list_wrappers(env: Any) -> tuple[Any, ...]:
    """Return the wrappers of the stack `env`, innermost first."""
    return (*_list_wrappers(env.env), env) if isinstance(env, VectorWrapper) else ()


def _apply_wrapper(wrapper: Any, env: VectorEnv[Any, Any, Any]) -> VectorEnv[Any, Any, Any]:
    expected = "a Gymnasium vector wrapper (see gymnasium.wrappers.vector)"
    is_single_env_wrapper = isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Wrapper)
    if is_single_env_wrapper or not callable(wrapper):
        raise_invalid_value("each of wrappers", expected, wrapper)
    wrapped = wrapper(env)
    if not (isinstance(wrapped, VectorEnv) and wrapped.unwrapped is env.unwrapped):
        expected += " around the env it is given"
        raise_invalid_value("what each of wrappers returns", expected, wrapped)
    return wrapped
