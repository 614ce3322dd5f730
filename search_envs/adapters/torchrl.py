"""A batch of worlds as a batched TorchRL env."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, override

import numpy as np
from gymnasium import spaces

try:
    import torch
    from tensordict import TensorDict
    from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
    from torchrl.envs import EnvBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'make_torchrl needs the "torchrl" extra: in the checkout, run pip install ".[torchrl]"'
    ) from error

from search_envs.adapters.batch import BatchAdapter
from search_envs.adapters.wrappers import WrappedDriver
from search_envs.config.checks import allow_none, raise_invalid_value, validate_bool, validate_seed
from search_envs.config.settings import Settings
from search_envs.core.task import parse_action_space
from search_envs.core.variants import enclose_boxes, list_tasks
from search_envs.utils.arrays import Array, Indices, Observation, assign_batch, map_batches

GROUP = "agents"
"""The TensorDict key of a simultaneous team's per-agent entries."""

_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary

type NestedArrays = dict[str, Any]
"""Arrays, or further such dicts, under the keys of a TensorDict."""


class TorchRLWorlds(BatchAdapter):
    """A batch in which a world that has ended stays unchanged, with reward 0, until its reset.

    Args:
        env_id: A registered id.
        num_envs: The number of worlds.
        declares_state: Whether the env's specs include the state, which fixes its space.
        settings: The id's settings, and the options of `BatchAdapter`.

    Attributes:
        agent_count: The largest team size among the initial variants.
    """

    def __init__(
        self, env_id: str, num_envs: int, declares_state: bool, /, **settings: Any
    ) -> None:
        super().__init__(env_id, num_envs, **settings)
        task, self._declares_state = self.task, declares_state
        self.agent_count = max(subtask.settings.n_agents for subtask in list_tasks(task))
        self._terminated, self._truncated = np.zeros((2, task.num_worlds), np.bool_)
        self._observations: Observation = None
        task.reset(task.all_rows)  # the dtypes of the metrics are known only after a reset
        self._zero_metrics = map_batches(np.zeros_like, task.metrics(task.all_rows))

    def seed(self, seed: int | None) -> None:
        """Seed the next episodes of all worlds from `seed`."""
        self._seed_worlds(allow_none(validate_seed)("seed", seed), self.task.all_rows)

    def reset(self, rows: Indices, options: Mapping[str, Any] | None) -> Observation:
        """Reset the worlds `rows` with `options`, and return the observations of all worlds."""
        is_partial = len(rows) < self.task.num_worlds
        if is_partial:
            self._require_started()
        if not len(rows):
            return self.observe()
        observations = new_observations = self._reset_worlds(rows, None, options)
        self._terminated[rows] = self._truncated[rows] = False
        if is_partial:  # copying is several times faster than observing all worlds again
            previous = self._observations
            observations = self.observe() if previous is None else map_batches(np.array, previous)
            assign_batch(observations, rows, new_observations)
        self._observations = observations
        return observations

    def step(self, actions: Array, paused: Indices) -> tuple[Observation, Array]:
        """Step the running worlds.

        Args:
            actions: Integers of shape (worlds, [agents], [parts]).
            paused: The indices of worlds that must stay unchanged, with reward 0.

        Returns:
            The observations, and float64 rewards (worlds, [agents]).
        """
        self._require_started()
        task, driver = self.task, self.driver
        paused = paused[~task.done[paused]]
        lengths = self._inner_driver.get_episode_lengths(paused)
        task.done[paused] = True  # a step skips the worlds that are done
        is_running = ~task.done
        guard: Any = nullcontext()
        if len(paused) and isinstance(driver, WrappedDriver):
            guard = driver.preserve_wrapper_state(paused)
        try:
            with guard:
                self._observations, rewards, terminated, truncated = driver.step(actions)
        finally:
            task.done[paused] = False
            self._inner_driver.set_episode_lengths(paused, lengths)
        np.copyto(self._terminated, terminated, where=is_running)
        np.copyto(self._truncated, truncated, where=is_running)
        return self._observations, rewards

    @override
    def _set_progress(self, progress: dict[str, Array], rows: Indices) -> None:
        super()._set_progress(progress, rows)
        self._terminated[rows], self._truncated[rows] = self.task.done[rows], False
        self._observations = None

    @override
    def _validate_variants(self, variants: Sequence[Settings]) -> None:
        """Collectors allocate their buffers from the specs, so those cannot change."""
        for index, settings in enumerate(variants):
            if self.task.turn is not None and settings.n_agents > self.agent_count:
                raise ValueError(
                    f"variants[{index}] has n_agents={settings.n_agents}, but the spec of 'turn' "
                    f"allows {self.agent_count}: include the largest team in the first variants"
                )
            if self._declares_state:
                declared = self.task.state_space
                needed = self._registration.make_task(settings, 1).state_space
                if enclose_boxes([declared, needed]) != declared:
                    raise ValueError(
                        f"the state of variants[{index}], of shape {needed.shape}, does not fit "
                        f"the spec of 'state', of shape {declared.shape}: include the largest "
                        "grid in the first variants, or pass return_state=False"
                    )

    def get_endings(self) -> dict[str, Array]:
        """Return "done", "terminated" and "truncated", each bool (worlds,)."""
        terminated, truncated = self._terminated.copy(), self._truncated.copy()
        return {"done": terminated | truncated, "terminated": terminated, "truncated": truncated}

    def get_metrics(self) -> dict[str, Array]:
        """Return the metrics, (worlds,) each. They reveal the truth, so running worlds get 0."""
        metrics = {name: array.copy() for name, array in self._zero_metrics.items()}
        if len(ended := self.task.done.nonzero()[0]):
            assign_batch(metrics, ended, self.task.metrics(ended))
        return metrics

    def get_infos(self, idle: Indices) -> dict[str, Array]:
        """Return copies of the step and team infos, each of shape (worlds, [agents]).

        Args:
            idle: The worlds that were just reset or had already ended. Their team infos are 0, and
                so are the step infos of those that have ended, except `episode_info_names`.
        """
        task, infos = self.task, {}
        ended = idle[task.done[idle]]
        for arrays, zero_rows in (task.step_infos(), ended), (task.get_team_infos(), idle):
            for name, array in arrays.items():
                infos[name] = array.copy()
                if name not in task.episode_info_names:
                    infos[name][zero_rows] = 0
        return infos


class SearchTorchRLEnv(EnvBase):  # type: ignore[misc]
    """Each batch entry runs the episodes of a single env with the same seed and settings.

    A simultaneous team has its observations, masks, actions and rewards under "agents", and ends
    as a whole. A turn-based team has the keys of a single agent, and "turn".

    Args:
        env_id: A registered id.
        num_envs: The number of worlds.
        return_state: Whether outputs include the true "state", for a central critic.
        device: The device of the tensors. The worlds run on the CPU.
        settings: The id's settings, and the options of `BatchAdapter`.

    Attributes:
        worlds: The NumPy side, which has the snapshot methods and `set_variants`.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        *,
        return_state: bool = False,
        device: Any = None,
        **settings: Any,
    ) -> None:
        return_state = validate_bool("return_state", return_state)
        worlds = TorchRLWorlds(env_id, num_envs, return_state, **settings)
        super().__init__(device=device, batch_size=[worlds.task.num_worlds])
        self.worlds, self.return_state = worlds, return_state
        names = [f"uav_{agent}" for agent in range(worlds.task.team_size or 0)]
        self.group_map = {GROUP: names} if names else {}
        self._declare_specs()

    def _declare_specs(self) -> None:
        task, driver = self.worlds.task, self.worlds.driver
        world_shape, agent_shape = (task.num_worlds,), task.rewards.shape
        agent_specs = {"observation": _convert_space(driver.observation_space, agent_shape)}
        if driver.has_masks:
            _, limits = parse_action_space(driver.action_space)
            agent_specs["action_mask"] = _make_bool_spec(*agent_shape, int(limits.sum()))
        observation_spec = self._nest_agent_specs(agent_specs)
        if task.turn is not None:
            observation_spec["turn"] = Categorical(self.worlds.agent_count, world_shape)
        if self.return_state:
            observation_spec["state"] = _convert_space(task.state_space, world_shape)
        sample = self._make_tensordict(*self._get_metrics_and_infos(task.all_rows))
        for key, tensor in sample.items(include_nested=True, leaves_only=True):
            observation_spec[key] = _make_spec_like(tensor)
        self.full_observation_spec = observation_spec
        action_spec = _convert_space(driver.action_space, agent_shape)
        self.full_action_spec = self._nest_agent_specs({"action": action_spec})
        self.full_reward_spec = self._nest_agent_specs({"reward": Unbounded((*agent_shape, 1))})
        names = ("done", "terminated", "truncated")
        done_specs = {name: _make_bool_spec(*world_shape, 1) for name in names}
        self.full_done_spec = Composite(done_specs, shape=world_shape)

    def _nest_agent_specs(self, specs: dict[str, Any]) -> Composite:
        spec = Composite(specs, shape=self.worlds.task.rewards.shape)
        return Composite({GROUP: spec}, shape=self.batch_size) if self.group_map else spec

    @override
    def _set_seed(self, seed: int | None) -> None:
        self.worlds.seed(seed)

    @override
    def _reset(
        self, tensordict: Any = None, *, options: Mapping[str, Any] | None = None
    ) -> TensorDict:
        rows = self._read_mask(tensordict, "_reset").nonzero()[0]
        return self._make_output(self.worlds.reset(rows, options), rows)

    @override
    def _step(self, tensordict: Any) -> TensorDict:
        actions = tensordict[self.action_key].numpy(force=True)
        waiting = self.worlds.task.done.nonzero()[0]
        paused = (~self._read_mask(tensordict, "_step")).nonzero()[0]
        observations, rewards = self.worlds.step(actions, paused)
        return self._make_output(observations, waiting, reward=_add_scalar_axis(rewards))

    def observe(self) -> TensorDict:
        """Return the current output, from which to step after `worlds.restore`."""
        return self._make_output(self.worlds.observe(), self.worlds.task.all_rows)

    def _read_mask(self, tensordict: Any, key: str) -> Array:
        """Return the mask `tensordict[key]` as bool (worlds,), or all True if it is missing."""
        mask = None if tensordict is None else tensordict.get(key, None)
        if mask is None:
            return np.ones(self.batch_size, np.bool_)
        return np.asarray(mask.numpy(force=True).reshape(self.batch_size))

    def _make_output(
        self, observations: Observation, idle: Indices, **per_agent: Any
    ) -> TensorDict:
        """`idle` is as for `TorchRLWorlds.get_infos`, and `per_agent` has further entries."""
        task, driver = self.worlds.task, self.worlds.driver
        per_world, agent_infos = self._get_metrics_and_infos(idle)
        per_world |= map_batches(_add_scalar_axis, self.worlds.get_endings())
        per_agent |= agent_infos | {"observation": observations}
        if driver.has_masks:
            masks = driver.action_masks(task.all_rows)
            per_agent["action_mask"] = masks.astype(np.bool_, copy=False)
        if task.turn is not None:
            per_world["turn"] = task.turn.astype(np.int64)
        if self.return_state:
            per_world["state"] = task.state(task.all_rows)
        return self._make_tensordict(per_world, per_agent)

    def _get_metrics_and_infos(self, idle: Indices) -> tuple[NestedArrays, NestedArrays]:
        """Return the "metrics" and "info" entries without an agent axis, and those with one."""
        per_world: NestedArrays = {}
        per_agent: NestedArrays = {}
        groups = {"metrics": self.worlds.get_metrics(), "info": self.worlds.get_infos(idle)}
        for group, arrays in groups.items():
            for name, array in arrays.items():
                is_per_agent = bool(self.group_map) and array.ndim > 1
                value = _add_scalar_axis(array) if array.ndim == 1 + is_per_agent else array
                (per_agent if is_per_agent else per_world).setdefault(group, {})[name] = value
        return per_world, per_agent

    def _make_tensordict(self, per_world: NestedArrays, per_agent: NestedArrays) -> TensorDict:
        tensors, agent_tensors = _convert_arrays(per_world), _convert_arrays(per_agent)
        if self.group_map:
            agent_shape = self.worlds.task.rewards.shape
            agent_tensors = {GROUP: TensorDict(agent_tensors, agent_shape, device=self.device)}
        return TensorDict(tensors | agent_tensors, self.batch_size, device=self.device)

    def render(self, row: int = 0) -> Any:
        """Render the world with index `row` in the env's `render_mode`."""
        return self.worlds._render_world(row)

    @override
    def close(self, **options: Any) -> None:
        self.worlds._close_window()
        super().close(**options)


def _add_scalar_axis(array: Array) -> Array:
    """TorchRL gives scalars a last axis of length 1, and trains in float32."""
    return array[..., np.newaxis].astype(np.float32 if array.dtype.kind == "f" else array.dtype)


def _convert_arrays(arrays: NestedArrays) -> dict[str, Any]:
    return {
        name: _convert_arrays(value) if type(value) is dict else torch.from_numpy(value)
        for name, value in arrays.items()
    }


def _make_bool_spec(*shape: int) -> Any:
    return Categorical(2, shape, dtype=torch.bool)


def _make_spec_like(tensor: torch.Tensor) -> Any:
    if tensor.dtype is torch.bool:
        return _make_bool_spec(*tensor.shape)
    return Unbounded(tensor.shape, dtype=tensor.dtype)


def _convert_space(space: spaces.Space[Any], batch_shape: tuple[int, ...]) -> Any:
    """Return the TorchRL spec of a Gymnasium space, with leading axes `batch_shape`."""
    if isinstance(space, spaces.Dict):
        specs = {name: _convert_space(subspace, batch_shape) for name, subspace in space.items()}
        return Composite(specs, shape=batch_shape)
    if not isinstance(space, _ARRAY_SPACES):
        raise_invalid_value("the observation space", "arrays, or a Dict of them", space)
    dtype = torch.from_numpy(np.empty(0, space.dtype)).dtype
    if isinstance(space, spaces.Box):
        spec = Bounded(torch.tensor(space.low), torch.tensor(space.high), space.shape, dtype=dtype)
    elif isinstance(space, spaces.MultiBinary):
        spec = Binary(shape=space.shape, dtype=dtype)
    elif isinstance(space, spaces.MultiDiscrete):
        spec = MultiCategorical(torch.tensor(space.start + space.nvec), dtype=dtype)
    else:
        spec = Categorical(int(space.start + space.n), dtype=dtype)
    return spec.expand(*batch_shape, *spec.shape)
