"""A batch of single-agent or team worlds as a Gymnasium vector env."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, override

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from search_envs.adapters.base import RENDER_METADATA, require_api
from search_envs.adapters.batch import BatchAdapter
from search_envs.adapters.gym_mixin import GymMixin
from search_envs.adapters.infos import Infos, get_running_infos, scatter_infos, scatter_metrics
from search_envs.config.checks import (
    allow_none,
    is_sequence,
    make_sequence_validator,
    raise_invalid_value,
    validate_seed,
)
from search_envs.utils.arrays import (
    Array,
    Indices,
    Observation,
    assign_batch,
    index_batch,
    map_batches,
)


class SearchVectorEnv(GymMixin, BatchAdapter, VectorEnv[Any, Any, Any]):
    """Each sub-env runs the episodes of a single env with the same seed and settings.

    Args:
        env_id: A registered id with the "gymnasium" API.
        num_envs: The number of worlds.
        autoreset_mode: An `AutoresetMode`, or its value. Each behaves as in `SyncVectorEnv`.
        settings: The id's settings, and the options of `BatchAdapter`.

    Raises:
        ValueError: If an argument is invalid.
    """

    api: ClassVar[str] = "gymnasium"

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        require_api(env_id, self.api)
        names = [mode.value for mode in AutoresetMode]
        if autoreset_mode not in (*AutoresetMode, *names):
            expected = f"an AutoresetMode or one of {names}"
            raise_invalid_value("autoreset_mode", expected, autoreset_mode)
        self.autoreset_mode = mode = AutoresetMode(autoreset_mode)
        self.metadata = RENDER_METADATA | {"autoreset_mode": mode}
        super().__init__(env_id, num_envs, mode is AutoresetMode.NEXT_STEP, **settings)
        self.num_envs = self.task.num_worlds
        self.single_observation_space = self.driver.observation_space
        self.single_action_space = self.driver.action_space
        self.observation_space = self._batch_agent_space(self.single_observation_space)
        self.action_space = self._batch_agent_space(self.single_action_space)

    def _batch_agent_space(self, space: Space[Any]) -> Space[Any]:
        team_size = self.task.team_size
        return batch_space(batch_space(space, team_size) if team_size else space, self.num_envs)

    @override
    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Observation, Infos]:
        """Start new episodes.

        Args:
            seed: An integer, which world 0 uses and from which the others derive theirs; or a
                list with an integer or None per world.
            options: The task's reset options. "reset_mask", bool (num_envs,), selects the worlds.

        Returns:
            The observations of all worlds, and the infos of those that were reset.

        Raises:
            ValueError: If an argument is invalid. No world is then changed.
        """
        rows = self.task.all_rows
        if isinstance(options, dict) and "reset_mask" in options:
            options = dict(options)
            rows = self._parse_reset_mask(options.pop("reset_mask"))
        if is_sequence(seed):
            count = self.num_envs
            seeds = make_sequence_validator(allow_none(validate_seed), count, count)("seed", seed)
            seeded_rows = np.array([index for index in rows if seeds[index] is not None], np.intp)
            world_seeds = np.array([seeds[index] for index in seeded_rows], np.uint64)
            observations = self._reset_worlds(rows, world_seeds, options, seeded_rows)
        else:
            observations = self._reset_worlds(rows, seed, options)
            super().reset(seed=None if seed is None else int(seed))
        if len(rows) < self.num_envs:
            observations = self.driver.observe()
        if self.render_mode == "human":
            self._render_world()
        return observations, self._get_running_infos(rows)

    def _parse_reset_mask(self, mask: Any) -> Indices:
        array = np.asarray(mask)
        if array.dtype != np.bool_ or array.shape != (self.num_envs,) or not array.any():
            expected = f"{self.num_envs} booleans, at least one of them True"
            raise_invalid_value("reset_mask", expected, mask)
        if not array.all():
            self._require_started()
        return np.flatnonzero(array)

    @override
    def step(self, actions: Any) -> tuple[Observation, Array, Array, Array, Infos]:
        """Step all worlds.

        Args:
            actions: An element of `action_space`.

        Returns:
            Observations, float64 rewards, terminated and truncated as bool (num_envs,), and infos.
            The infos of a world that ends include the task's metrics.

        Raises:
            ResetNeeded: Before the first reset, or if a world has ended and autoreset is disabled.
            ValueError: If an action is invalid.
        """
        task, mode = self.task, self.autoreset_mode
        waiting = task.done.nonzero()[0]
        if not self._has_started or (len(waiting) and mode is AutoresetMode.DISABLED):
            raise self._make_reset_error()
        observations, rewards, terminated, truncated = self.driver.step(actions)
        if len(waiting) and not (self.wrappers and mode is AutoresetMode.NEXT_STEP):
            assign_batch(observations, waiting, self._restart_worlds(waiting))
            terminated[waiting] = truncated[waiting] = False
        infos, ended = self._get_step_infos(), task.done.nonzero()[0]
        if len(ended):
            if mode is AutoresetMode.SAME_STEP:
                final_infos = scatter_metrics(task, ended) | self._get_running_infos(ended)
                infos |= self._get_final_observations(observations, ended)
                infos |= {"final_info": final_infos, "_final_info": task.done.copy()}
                assign_batch(observations, ended, self._restart_worlds(ended))
            else:
                infos |= scatter_metrics(task, ended)
        if self._has_infos:
            infos = self._get_running_infos(task.all_rows) | infos
        if self.render_mode == "human":
            self._render_world()
        return observations, rewards, terminated, truncated, infos

    def _restart_worlds(self, rows: Indices) -> Observation:
        self._seed_worlds(None, rows)  # `np_random` may have been assigned
        return self.driver.reset(rows)

    def _get_step_infos(self) -> Infos:
        """Return the infos that describe the step itself, before any world restarts."""
        return self.driver.wrapper_infos.copy()

    def _get_final_observations(self, observations: Observation, ended: Indices) -> Infos:
        """Return the infos that keep the last observations of the `ended` worlds."""
        copies, final = index_batch(observations, ended), np.full(self.num_envs, None)
        for index, world_index in enumerate(ended.tolist()):
            final[world_index] = index_batch(copies, index)
        return {"final_obs": final, "_final_obs": self.task.done.copy()}

    def _get_running_infos(self, rows: Indices) -> Infos:
        return scatter_infos(get_running_infos(self.driver, rows), rows, self.num_envs)

    @override
    def set_variants(self, variants: Sequence[Mapping[str, Any]]) -> None:
        """See `BatchAdapter.set_variants`. `spec` is updated too."""
        super().set_variants(variants)
        if (spec := self.spec) is not None:
            kwargs = spec.kwargs | {"variants": [dict(variant) for variant in variants]}
            self.spec = dataclasses.replace(spec, kwargs=kwargs)

    @override
    def render(self) -> Any:
        """Return a frame or text per world. In "human" mode, show the first world in a window."""
        if self.render_mode == "human":
            return self._render_world()
        return tuple(self._render_world(index) for index in range(self.num_envs))

    @override
    def close_extras(self, **kwargs: Any) -> None:
        self._close_window()


class TeamVectorEnv(SearchVectorEnv):
    """Observations, actions, rewards and most infos have shape (worlds, agents, ...).

    A team ends as a whole, so `terminated` and `truncated` have shape (worlds,). By default a world
    that ends restarts within the step. The infos then have `final_obs` and `final_state` for the
    whole batch, from before the restart. `single_observation_space` and `single_action_space` are
    those of one agent.

    Gymnasium's wrappers expect one reward per sub-env, so pass them as `wrappers`: they then see
    one sub-env per agent.

    Args:
        env_id: A registered id with the "parallel" API.
        num_envs: The number of worlds.
        settings: As for `SearchVectorEnv`.

    Attributes:
        n_agents: The team size.
    """

    api = "parallel"

    def __init__(self, env_id: str, num_envs: int = 1, **settings: Any) -> None:
        settings.setdefault("autoreset_mode", AutoresetMode.SAME_STEP)
        super().__init__(env_id, num_envs, **settings)
        self.n_agents = self.task.team_size

    @property
    def single_state_space(self) -> spaces.Box:
        """The space of one world's `state`. It grows if `set_variants` adds a larger world."""
        return self.task.state_space

    @override
    def _get_step_infos(self) -> Infos:
        arrays = self.task.step_infos() | self.task.get_team_infos()
        excluded_names = self.task.episode_info_names
        copies = {
            name: array.copy() for name, array in arrays.items() if name not in excluded_names
        }
        return copies | self.driver.wrapper_infos

    @override
    def _get_final_observations(self, observations: Observation, ended: Indices) -> Infos:
        return {
            "final_obs": map_batches(np.array, observations),
            "final_state": self.state(),
            "_final_obs": self.task.done.copy(),
        }
