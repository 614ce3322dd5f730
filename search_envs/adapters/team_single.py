"""A team as one Gymnasium env, for single-agent tools such as Minari."""

from typing import Any, override

from gymnasium.vector.utils import batch_space

from search_envs.adapters.infos import Infos, get_running_infos, unbatch_infos
from search_envs.adapters.single import SearchEnv
from search_envs.core.driver import BatchDriver
from search_envs.core.variants import Simulation
from search_envs.utils.arrays import Array


def get_world_rewards(task: Simulation) -> Array:
    """Return the latest rewards of `task`, averaged over any agent axis, float64 (worlds,)."""
    return task.rewards.reshape(task.num_worlds, -1).mean(axis=1)


def get_world_infos(task: Simulation, *, stepped: bool) -> dict[str, Array]:
    """Return the running infos of all worlds, with the same keys after a reset as after a step.

    Args:
        task: The worlds.
        stepped: False after a reset, which makes "rewards" zero.

    Returns:
        Arrays (worlds, ...). A simultaneous team adds "rewards", and a turn-based one "turn".
    """
    infos = get_running_infos(BatchDriver(task), task.all_rows)
    if task.team_size:
        infos["rewards"] = task.rewards * stepped
    if task.turn is not None:
        infos["turn"] = task.turn.copy()
    return infos


class TeamEnv(SearchEnv):
    """A `SearchEnv` of an id with the "parallel" or "aec" API.

    In a simultaneous team, observations and actions have a leading agent axis, the reward is the
    agents' mean, and `info["rewards"]` has each agent's. In a turn-based team, they belong to the
    agent `info["turn"]`.
    """

    _apis = ("parallel", "aec")

    def __init__(self, env_id: str, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(env_id, render_mode, **settings)
        self._has_infos = True
        if team_size := self.task.team_size:
            self._scalar_action_limit = 0
            self.observation_space = batch_space(self.observation_space, team_size)
            self.action_space = batch_space(self.action_space, team_size)

    @override
    def _get_running_info(self) -> Infos:
        return unbatch_infos(get_world_infos(self.task, stepped=self._episode_length > 0), 1)[0]
