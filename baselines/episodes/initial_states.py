"""The part of an episode that no policy affects, by which two evaluations are matched."""

from typing import Any

import numpy as np

from search_envs.utils.arrays import Array


def encode_initial_state(task: Any) -> Array:
    """Encode the targets' cells and the vehicles' poses of a task that was just reset.

    Args:
        task: A `BeliefTask`.

    Returns:
        int64 (worlds, slots + 3 × vehicles): the cells in ascending order, with −1 for each unused
        slot, then the poses. A target that the launch reading found is included.
    """
    world = task.world
    is_used = np.arange(world.targets.shape[1]) < world.episodes["targets"][:, np.newaxis]
    cells = np.sort(np.where(is_used, world.targets["cell"].astype(np.int64), -1))
    return np.concatenate([cells, world.poses.reshape(len(cells), -1)], axis=1)
