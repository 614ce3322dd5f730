"""How an evaluation counts lost vehicles, and their penalty."""

from typing import Any

from search_envs.mission.settings import MissionSettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, ROW


def get_loss_penalty(settings: MissionSettings) -> float:
    """Return the price of one lost vehicle under `settings`: the maximum number of targets.

    No episode has more finds. So an episode with a loss scores at most 0, and one without scores
    at least 0, whatever the policy and the size of the team.
    """
    return float(settings.n_targets[1])


def update_stranded(task: Any, step: int, values: Array) -> None:
    """A `StepMetric`: the vehicles that end an episode with too little charge to reach a base.

    The env's `lost` omits them, as their charge is not yet 0. A policy that follows the action
    mask strands none.
    """
    if not task.done.all():
        return
    aircraft, poses = task.mission.aircraft, task.world.poses
    base_distances = task.world.grid.to_maps(task.mission.homeward)
    distances = base_distances[task.all_rows[:, None], poses[..., ROW], poses[..., COLUMN]]
    is_stranded = aircraft["charge"] < distances + aircraft["altitude"]
    values[:] = (is_stranded & (aircraft["lost"] == 0)).sum(axis=1)
