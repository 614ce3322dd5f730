"""The single-UAV task without a belief, and its view.

The view has 113 values with the default sensor, on any grid:

- 5: the last action, one-hot.
- 1: the remaining fraction of the horizon.
- 1: always 1.
- 2: the centre of the vehicle's cell, as fractions of the rows and the columns.
- 4: its heading, one-hot, clockwise from north.
- 1: 1 if it found a target in this step.
- 35: the readings, nearest first: 1 for positive, 0 for negative and −1 for none.
- 32 + 32: the bins of its row and its column, one-hot. On the default grid a bin is one cell wide.

`observation="full"` has the keys of the flying envs, except `counts`.
"""

import dataclasses
import math
from typing import Any, override

from gymnasium import spaces

from search_envs.compiled.compiling import inlined
from search_envs.flight.task import ObservationEncoder, SoloFlight
from search_envs.memory.settings import MemorySettings
from search_envs.render.scene import Scene
from search_envs.utils.arrays import Array
from search_envs.world import pieces
from search_envs.world.grid import COLUMN, ROW
from search_envs.world.raw import compute_raw_size, write_raw
from search_envs.world.rules import Rules
from search_envs.world.sensors import NO_READING, SEEN, count_max_taps
from search_envs.world.state import World

POSITION_BINS = 32
"""The row and the column are quantised to this many bins, so the view has one size on any grid."""


@inlined
def write_memory_view(world: World, world_index: int, agent: int, view: Array) -> None:
    """Write the raw observation, followed by the one-hot bins of the vehicle's row and column.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        view: float32 (raw size + 2 · POSITION_BINS,), the output.
    """
    write_raw(world, world_index, agent, view)  # This zeroes the whole view first.
    pose, grid = world.poses[world_index, agent], world.grid
    view[len(view) - 2 * POSITION_BINS + POSITION_BINS * pose[ROW] // grid.rows] = 1
    view[len(view) - POSITION_BINS + POSITION_BINS * pose[COLUMN] // grid.columns] = 1


class MemoryFlight[S: MemorySettings = MemorySettings](SoloFlight[S]):
    """One UAV whose belief is never updated, observed or rendered."""

    rules = Rules(belief=pieces.do_nothing, observation=write_memory_view)

    @classmethod
    @override
    def make_encoder(cls, settings: S) -> ObservationEncoder:
        size = compute_raw_size(1, count_max_taps(settings)) + 2 * POSITION_BINS
        return ObservationEncoder(write_memory_view, (size,), NO_READING, SEEN)

    @classmethod
    @override
    def bytes_per_world(cls, settings: S) -> int:
        omitted_count_bytes = 8 * math.prod(settings.shape) * (settings.observation == "full")
        return super().bytes_per_world(settings) - omitted_count_bytes

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        return _omit_counts(super()._declare_spaces())

    @override
    def _get_observation_sources(self) -> dict[str, Array]:
        return _omit_counts(super()._get_observation_sources())

    @override
    def _describe_world(self, world_index: int, agent: int) -> Scene:
        return dataclasses.replace(
            super()._describe_world(world_index, agent), certainty=None, has_belief=False
        )


def _omit_counts[Value](entries: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in entries.items() if name != "counts"}
