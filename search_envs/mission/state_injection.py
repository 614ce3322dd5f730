"""Complete `flight.state_injection.inject_states` with a mission's level, altitudes and charge."""

from typing import NamedTuple

import numpy as np

from search_envs.compiled.compiling import kernel
from search_envs.mission import pieces, yields
from search_envs.mission.actions import UNREACHABLE
from search_envs.mission.camera import LOW
from search_envs.mission.landscape import Cover
from search_envs.mission.reset import (
    NO_LEVEL,
    LevelGenerator,
    write_level_tables,
    write_prior_counts,
)
from search_envs.mission.state import MissionWorld
from search_envs.mission.task import MissionFlight
from search_envs.utils.arrays import Array
from search_envs.world.belief import propagate_counts
from search_envs.world.motion import Inflow
from search_envs.world.state import get_area_index


class KnownMission(NamedTuple):
    """The parts of a batch of mission observations that a `KnownState` lacks.

    Attributes:
        terrain: int8 (states, rows, columns).
        cover: int8 (states, rows, columns).
        prior: float32 (states, rows, columns).
        homeward: int32 (states, rows, columns).
        altitudes: int64 (states, vehicles); −1 stands for the lowest.
        charges: int64 (states, vehicles).
    """

    terrain: Array
    cover: Array
    prior: Array
    homeward: Array
    altitudes: Array
    charges: Array


def inject_missions(task: MissionFlight, states: KnownMission) -> None:
    """Overwrite the mission state of a task that has restored a snapshot from `inject_states`.

    Args:
        task: The task, updated in place.
        states: The states. Each fills an equal number of consecutive worlds.
    """
    mission, grid = task.mission, task.world.grid
    repeats = task.num_worlds // len(states.charges)
    states = KnownMission(*(array.repeat(repeats, axis=0) for array in states))
    if task.settings.is_generated:
        grid.to_maps(task.world.areas.terrain)[:] = states.terrain
        grid.to_maps(mission.maps.cover)[:] = states.cover.clip(0, max(Cover))
        grid.to_maps(mission.maps.prior)[:] = states.prior
    mission.homeward[:], mission.aircraft[:], mission.costs[:] = UNREACHABLE, 0, 0
    grid.to_maps(mission.homeward)[:] = states.homeward
    mission.aircraft["altitude"] = np.maximum(states.altitudes, LOW)
    mission.aircraft["charge"] = states.charges
    task.level_generator.levels[:] = NO_LEVEL  # An observation does not tell the level's number.
    _derive_tables(task.world, task.level_generator)


@kernel
def _derive_tables(world: MissionWorld, generator: LevelGenerator) -> None:
    """Recompute each world's motion tables, anchor, yields and action masks."""
    for world_index in range(len(world.poses)):
        if generator.level_count:
            write_level_tables(world, world_index, generator, generator.workspace[0])
        if len(world.anchors):
            area, anchor = get_area_index(world, world_index), world.anchors[world_index]
            inflow = Inflow(world.areas.inflow[area], world.areas.inflow_rows)
            write_prior_counts(world.family.maps.prior[area], generator.prior_strength, anchor)
            for _ in range(world.episodes[world_index].step // world.family.belief_period):
                propagate_counts(world.grid, inflow, 1.0, anchor, world.saved_rows[world_index])
        yields.update_all_yields(world, world_index)
        for agent in range(world.poses.shape[1]):
            pieces.update_action_mask(world, world_index, agent, world.poses[world_index, agent])
