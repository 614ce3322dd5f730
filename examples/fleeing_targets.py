"""UncertainSearch-v0 with targets that flee the nearest UAV: one piece of the step is replaced."""

import numpy as np

import baselines
import search_envs
from search_envs.compiled.compiling import inlined
from search_envs.flight.task import SoloFlight
from search_envs.world.grid import CLOSED, cell_or_spare, place_of
from search_envs.world.pieces import move_target, step_key, wander
from search_envs.world.random import uniform
from search_envs.world.state import OWN

ALERT_DISTANCE, FLEE_PROBABILITY = 3, 0.5


@inlined
def move_fleeing_targets(world, world_index):
    """Apply the standard motion, then let each target near a UAV step directly away from it."""
    wander(world, world_index)
    grid, key = world.grid, step_key(world, world_index, OWN)
    # The first `at_large` targets have not been found. `name` is a target's integer id.
    for target in world.targets[world_index, : world.episodes[world_index].at_large]:
        row, column = place_of(grid, target.cell)
        min_distance, row_offset, column_offset = ALERT_DISTANCE + 1, 0, 0
        for pose in world.poses[world_index]:
            distance = abs(row - pose[0]) + abs(column - pose[1])
            if distance < min_distance:
                min_distance, row_offset, column_offset = distance, row - pose[0], column - pose[1]
        if min_distance <= ALERT_DISTANCE and uniform(key, target.name) < FLEE_PROBABILITY:
            if abs(row_offset) > abs(column_offset):
                next_cell = cell_or_spare(grid, row + np.sign(row_offset), column)
            else:
                next_cell = cell_or_spare(grid, row, column + np.sign(column_offset))
            if grid.terrain[next_cell] != CLOSED:
                move_target(world, world_index, target, next_cell)


class Fleeing(SoloFlight):
    """One UAV searches for targets that flee it."""

    rules = SoloFlight.rules._replace(motion=move_fleeing_targets)


search_envs.register("FleeingTargets-v0", task=Fleeing)

if __name__ == "__main__":
    search_envs.check_task("FleeingTargets-v0")
    for env_id in ("UncertainSearch-v0", "FleeingTargets-v0"):
        print(env_id, baselines.evaluate("nominal", env_id, episodes=200).estimate())
