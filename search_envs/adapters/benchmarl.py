"""A team id as a BenchMARL task."""

import math
from collections.abc import Callable
from typing import Any, override

import numpy as np
from benchmarl.environments.common import TaskClass
from gymnasium import spaces
from gymnasium.vector import VectorActionWrapper
from gymnasium.vector.utils import batch_space
from torchrl.data import Composite

from search_envs.adapters.base import require_api
from search_envs.adapters.torchrl import GROUP, SearchTorchRLEnv
from search_envs.core.registry import resolve_env_id
from search_envs.utils.arrays import Array


class SearchTask(TaskClass):  # type: ignore[misc]
    """The `task` of a BenchMARL `Experiment`.

    Central critics and mixers see the true state, and the policies see their own observations.
    An action of several parts becomes one choice among their combinations, with the last part
    varying fastest. BenchMARL logs to Weights & Biases unless its `loggers` are changed.

    Args:
        env_id: A registered id of a simultaneous team.
        settings: As for `search_envs.make_torchrl`.

    Raises:
        ValueError: If `env_id` is not such an id.
    """

    def __init__(self, env_id: str = "UncertainSearchTeam-v0", **settings: Any) -> None:
        super().__init__(resolve_env_id(env_id), settings)
        require_api(self.name, "parallel")

    @override
    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], SearchTorchRLEnv]:
        def make_env() -> SearchTorchRLEnv:
            settings = {"render_mode": "rgb_array", "return_state": True, **self.config}
            env = SearchTorchRLEnv(self.name, num_envs, device=device, **settings)
            if (driver := env.worlds.driver).action_space.shape:
                wrapper = _FlattenMaskedActions if driver.has_masks else _FlattenActions
                settings["wrappers"] = [*settings.get("wrappers", ()), wrapper]
                env = SearchTorchRLEnv(self.name, num_envs, device=device, **settings)
            env.set_seed(seed)
            return env

        return make_env

    @override
    def supports_continuous_actions(self) -> bool:
        return False

    @override
    def supports_discrete_actions(self) -> bool:
        return True

    @override
    def max_steps(self, env: Any) -> int:
        return int(env.worlds.task.max_steps)

    @override
    def has_render(self, env: Any) -> bool:
        return True

    @override
    def group_map(self, env: Any) -> dict[str, list[str]]:
        return dict(env.group_map)

    @override
    def observation_spec(self, env: Any) -> Any:
        return _get_agent_spec(env, "observation")

    @override
    def info_spec(self, env: Any) -> Any:
        return _get_agent_spec(env, "info")

    @override
    def state_spec(self, env: Any) -> Any:
        state = env.full_observation_spec_unbatched.get("state", None)
        return None if state is None else Composite(state=state.clone())

    @override
    def action_mask_spec(self, env: Any) -> Any:
        return _get_agent_spec(env, "action_mask")

    @override
    def action_spec(self, env: Any) -> Any:
        return env.full_action_spec_unbatched

    @override
    @staticmethod
    def env_name() -> str:
        return "uncertain_search"

    @override
    @staticmethod
    def log_info(batch: Any) -> dict[str, float]:
        """Return the mean of each metric, such as `found`, over the episodes ended in `batch`."""
        ended = batch["next", "done"].squeeze(-1)
        metrics = batch["next"].get("metrics", {}) if ended.any() else {}
        return {
            f"collection/metrics/{name}": values[ended].float().mean().item()
            for name, values in metrics.items()
        }

    @override
    @staticmethod
    def render_callback(experiment: Any, env: Any, data: Any) -> Any:
        return env.render()


def _get_agent_spec(env: Any, name: str) -> Composite | None:
    """Return the unbatched spec of the per-agent output `name`, or None if there is none."""
    agent_specs = env.full_observation_spec_unbatched[GROUP]
    if agent_specs.get(name, None) is None:
        return None
    return Composite({GROUP: Composite({name: agent_specs[name].clone()}, shape=agent_specs.shape)})


class _FlattenActions(VectorActionWrapper):
    """Presents a `MultiDiscrete` space as a `Discrete` one in C order, which BenchMARL needs."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._sizes = env.single_action_space.nvec.tolist()
        self.single_action_space = spaces.Discrete(math.prod(self._sizes))
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @override
    def actions(self, actions: Any) -> Any:
        return np.stack(np.unravel_index(actions, self._sizes), axis=-1)


class _FlattenMaskedActions(_FlattenActions):
    """Also flattens the masks: a combination is allowed if all its parts are."""

    def action_masks(self) -> Array:
        """Return the masks, bool (num_envs, combinations)."""
        inner: Any = self.env
        while not hasattr(inner, "action_masks"):
            inner = inner.env
        parts = self.actions(np.arange(math.prod(self._sizes))) + np.cumsum([0, *self._sizes[:-1]])
        return np.asarray(inner.action_masks()[:, parts].all(axis=-1))
