"""The phases of a step, as replaceable pieces that are compiled into one kernel."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world import pieces
from search_envs.world.grid import get_pose_cell
from search_envs.world.state import World, get_grid, get_trail_index
from search_envs.world.view import write_view

type Phase = Callable[[World, int], None]
"""An `@inlined` function of the batch and the index of one world in it."""


class Rules(NamedTuple):
    """One `@inlined` function per phase, in the order of execution.

    Each takes `(world, world_index)` first. They are inlined when the step is compiled, so the
    separation has no run-time cost. An episode's `step` increases between `flight` and `motion`.

    Attributes:
        flight: Also takes the actions, int64 (vehicles,). Writes `poses` and `moves`.
        motion: Moves the targets, with `move_target`.
        finding: Removes found targets, with `remove_target`, and writes `finds`.
        aiming: Writes `footprints`.
        sensing: Writes `readings`.
        radio: Writes `heard` and `ages`.
        belief: Writes `counts`.
        reward: Also takes float64 (agents,), and writes the rewards to it. A controller is 1 agent.
        ending: Returns whether the episode is over.
        observation: Also takes a vehicle's index and an array, and writes its observation to that.
        fetching: Prefetches what the step will read, and changes nothing. It runs one world ahead.
    """

    flight: Callable[[World, int, Array], None] = pieces.fly_vehicles
    motion: Phase = pieces.wander
    finding: Phase = pieces.find_colocated_targets
    aiming: Phase = pieces.aim_sensors
    sensing: Phase = pieces.read_sensors
    radio: Phase = pieces.send_messages
    belief: Phase = pieces.update_beliefs
    reward: Callable[[World, int, Array], None] = pieces.assign_find_rewards
    ending: Callable[[World, int], bool] = pieces.is_episode_over
    observation: Callable[[World, int, int, Array], None] = write_view
    fetching: Phase = pieces.prefetch_targets


@functools.cache
def compose_advance(rules: Rules) -> Phase:
    """Combine the phases between the vehicles' moves and the reward.

    Args:
        rules: The pieces.

    Returns:
        A piece that counts the step, extends the trails, and runs `motion` to `belief`.
    """
    motion, finding, aiming = rules.motion, rules.finding, rules.aiming
    sensing, radio, belief = rules.sensing, rules.radio, rules.belief

    @inlined
    def advance_world(world: World, world_index: int) -> None:
        world.episodes[world_index].step += 1
        _extend_trails(world, world_index)
        motion(world, world_index)
        finding(world, world_index)
        aiming(world, world_index)
        sensing(world, world_index)
        radio(world, world_index)
        belief(world, world_index)

    return advance_world


@inlined
def _extend_trails(world: World, world_index: int) -> None:
    cells = world.trails[world_index, get_trail_index(world, world.episodes[world_index].step)]
    for agent in range(world.poses.shape[1]):
        cells[agent] = get_pose_cell(get_grid(world, world_index), world.poses[world_index, agent])
