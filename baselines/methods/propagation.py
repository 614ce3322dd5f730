"""Predict the Beta counts one step ahead, with the kernel that the env itself uses."""

import numpy as np

from search_envs.compiled.compiling import kernel
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.belief import propagate_counts
from search_envs.world.grid import Grid, make_grid
from search_envs.world.motion import Motion, make_motion


class Propagation:
    """A callable that applies one step of the motion model of `settings` to Beta counts."""

    def __init__(self, settings: AreaSettings) -> None:
        self.grid = make_grid(settings)
        self.motion = make_motion(settings, self.grid)

    def __call__(self, counts: Array) -> Array:
        """Return `counts` (batch, 2, rows, columns) after one step, as a new float32 array."""
        planes = self.grid.to_planes(counts, padding=1)
        row_buffer = np.ones((2, self.grid.stride), np.float32)
        _propagate_batch(self.grid, self.motion, planes, row_buffer)
        return self.grid.to_maps(planes)


@kernel
def _propagate_batch(grid: Grid, motion: Motion, planes: Array, row_buffer: Array) -> None:
    for batch_index in range(len(planes)):
        propagate_counts(grid, motion.inflow, motion.retention, planes[batch_index], row_buffer)
