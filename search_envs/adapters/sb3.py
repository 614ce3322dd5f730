"""A batch of worlds as a Stable-Baselines3 `VecEnv`."""

import copy
import time
from collections.abc import Sequence
from typing import Any, cast, override

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

try:
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, tile_images
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'make_sb3 needs the "train" extra: in the checkout, run pip install ".[train]"'
    ) from error

from search_envs.adapters.base import RENDER_METADATA
from search_envs.adapters.batch import BatchAdapter
from search_envs.adapters.infos import Infos, InfoUnbatcher, expand_to_agents, unbatch_infos
from search_envs.config.checks import allow_none, is_sequence, raise_invalid_value, validate_seed
from search_envs.core.seeds import derive_world_seeds
from search_envs.utils.arrays import (
    Array,
    Indices,
    Observation,
    assign_batch,
    index_batch,
    merge_leading_axes,
)


class SearchVecEnv(BatchAdapter, VecEnv):
    """One sub-env per world or, in a simultaneous team, per agent of each world.

    It reports episodes as `Monitor` does, with the rewards that any `wrappers` return.

    Args:
        env_id: A registered id.
        num_envs: The number of worlds. The attribute `num_envs` counts sub-envs.
        settings: The id's settings, and the options of `BatchAdapter`.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(self, env_id: str, num_envs: int = 1, **settings: Any) -> None:
        BatchAdapter.__init__(self, env_id, num_envs, **settings)
        task, driver = self.task, self.driver
        VecEnv.__init__(self, task.rewards.size, driver.observation_space, driver.action_space)
        self.metadata = cast(Any, dict(RENDER_METADATA))
        self._agent_count = task.team_size or 1
        flat_shape = (self.num_envs, *(driver.action_space.shape or ()))
        self._action_shape = flat_shape if task.team_size else None
        self._next_seed: int | None = None
        self._next_options: Any = None
        self._next_actions: Any = None
        self._returns = np.zeros_like(task.rewards)
        self._info_unbatcher = InfoUnbatcher(task.num_worlds, task.team_size)
        self._start_time = time.time()

    @override
    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Set the `seed` of the next reset, and return the seed of each sub-env's world."""
        self._next_seed = allow_none(validate_seed)("seed", seed)
        if seed is None:
            return [None] * self.num_envs
        return list(derive_world_seeds(seed, self.task.all_rows).repeat(self._agent_count).tolist())

    @override
    def set_options(self, options: Any = None) -> None:
        """Set the options of the next reset.

        Args:
            options: A dict for all worlds, or a list with a dict per sub-env.

        Raises:
            ValueError: If a list has the wrong length, an unknown name, or differs within a team.
        """
        if is_sequence(options):
            if len(options) != self.num_envs:
                expected = f"a dict, or a list of {self.num_envs} dicts"
                raise_invalid_value("options", expected, options)
            for index, env_options in enumerate(options):
                self._validate_options(env_options or {})
                team_options = options[index - index % self._agent_count]
                if not data_equivalence(env_options or {}, team_options or {}):
                    raise ValueError(f"options[{index}] differs from its teammates' in one world")
            options = list(options[:: self._agent_count])
        self._next_options = copy.deepcopy(options)

    @override
    def reset(self) -> Observation:
        rows, options = self.task.all_rows, self._next_options
        self._next_options = None
        if isinstance(options, list):
            with self._roll_back_on_error(rows):
                self._seed_worlds(self._next_seed, rows)
                for index, world_options in enumerate(options):
                    self.task.reset(rows[[index]], world_options or None)
            self._inner_driver.set_episode_lengths(rows, np.zeros_like(rows))
            self._sync_changed_worlds(rows)
            observations = self.driver.observe()
        else:
            observations = self._reset_worlds(rows, self._next_seed, options)
        self._next_seed, self._returns[:] = None, 0
        return self._flatten_agents(observations)

    @override
    def step_async(self, actions: Any) -> None:
        self._require_started()
        self._next_actions = actions

    @override
    def step_wait(self) -> tuple[Observation, Array, Array, list[Infos]]:
        task, driver = self.task, self.driver
        observations, rewards, terminated, _ = driver.step(self._next_actions, self._action_shape)
        self._returns += rewards
        dones = expand_to_agents(task.done.copy(), task.team_size)
        if self._has_infos:
            infos = self._info_unbatcher.unbatch(task.step_infos())
        else:
            infos = [{} for _ in range(self.num_envs)]
        ended = task.done.nonzero()[0]
        if len(ended):
            final_infos = self._get_final_infos(ended, observations, terminated)
            env_indices = dones.nonzero()[0] if task.team_size else ended
            for index, final_info in zip(env_indices.tolist(), final_infos, strict=True):
                infos[index] |= final_info
            self._returns[ended] = 0
            assign_batch(observations, ended, driver.reset(ended))
        return self._flatten_agents(observations), rewards.astype(np.float32).ravel(), dones, infos

    @property  # type: ignore[explicit-override]  # mypy misses @override on a settable property.
    @override
    def reset_infos(self) -> list[Infos]:
        """For each sub-env, the infos that are constant in its current episode, such as `level`."""
        task, values = self.task, self.task.step_infos()
        copies = {name: values[name].copy() for name in task.episode_info_names}
        return unbatch_infos(copies, task.num_worlds, task.team_size)

    @reset_infos.setter
    def reset_infos(self, _: list[Infos]) -> None:
        """Ignore the initial value that `VecEnv.__init__` assigns."""

    def _get_final_infos(
        self, ended: Indices, observations: Observation, terminated: Array
    ) -> list[Infos]:
        """Return the final info of each sub-env of the `ended` worlds."""
        team_size = self.task.team_size
        infos = unbatch_infos(self.task.metrics(ended), len(ended), team_size)
        terminations = expand_to_agents(terminated[ended], team_size).tolist()
        final_observations = self._flatten_agents(index_batch(observations, ended))
        returns = self._returns[ended].ravel().tolist()
        world_lengths = self._inner_driver.get_episode_lengths(ended)
        lengths = expand_to_agents(world_lengths, team_size).tolist()
        elapsed = round(time.time() - self._start_time, 6)
        for index, info in enumerate(infos):
            info["TimeLimit.truncated"] = not terminations[index]
            info["terminal_observation"] = index_batch(final_observations, index)
            info["episode"] = {"r": returns[index], "l": lengths[index], "t": elapsed}
        return infos

    @override
    def _get_progress(self, rows: Indices) -> dict[str, Array]:
        return super()._get_progress(rows) | {"returns": self._returns[rows]}

    @override
    def _set_progress(self, progress: dict[str, Array], rows: Indices) -> None:
        super()._set_progress(progress, rows)
        self._returns[rows] = progress.get("returns", 0)

    def _flatten_agents(self, batch: Observation) -> Observation:
        return merge_leading_axes(batch) if self.task.team_size else batch

    @override
    def observe(self) -> Observation:
        """Return the current observations, shape (num_envs, ...)."""
        return self._flatten_agents(super().observe())

    @override
    def action_masks(self) -> Array:
        """Return the action masks, bool (num_envs, choices)."""
        return np.asarray(self._flatten_agents(super().action_masks()))

    @override
    def get_images(self) -> Sequence[Any]:
        return [self._render_world(index, "rgb_array") for index in range(self.task.num_worlds)]

    @override
    def render(self, mode: str | None = None) -> Any:
        """In the `mode` "rgb_array", return all worlds' frames tiled; else render the first."""
        if (mode or self.render_mode) == "rgb_array":
            return tile_images(self.get_images())
        return self._render_world(0, mode)

    @override
    def close(self) -> None:
        self._close_window()

    @override
    def has_attr(self, attr_name: str) -> bool:
        return self.driver.has_masks if attr_name == "action_masks" else hasattr(self, attr_name)

    @override
    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    @override
    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name}: pass settings to make_sb3")

    @override
    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> Any:
        """Call `action_masks`, or call `set_variants` once for the whole batch.

        Returns:
            One result per selected sub-env.

        Raises:
            AttributeError: For any other `method_name`.
            ValueError: If `indices` selects only some sub-envs for `set_variants`.
        """
        if method_name == "action_masks":
            masks = self.action_masks()
            return masks if indices is None else masks[list(self._get_indices(indices))]
        if method_name != "set_variants":
            raise AttributeError(
                f"the rows are not separate envs, and have no {method_name}(): env_method accepts "
                "'action_masks' and 'set_variants'"
            )
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise_invalid_value("indices", "None, as set_variants changes every world", indices)
        self.set_variants(*args, **kwargs)
        return [None] * self.num_envs

    @override
    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
