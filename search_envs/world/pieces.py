"""The standard pieces of a step, and helpers for writing your own.

Every piece takes `world`, the whole batch, and `world_index`, the entry of the batch to act on.
`rules.Rules` gives the order of the pieces and their other arguments.
"""

from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.prefetch import CACHE_LINE_BYTES, MAX_PREFETCH_CELLS, prefetch
from search_envs.utils.arrays import Array
from search_envs.world.actions import apply_move
from search_envs.world.belief import apply_step_readings, predict_beliefs
from search_envs.world.grid import COLUMN, ROW, get_pose_cell
from search_envs.world.motion import EXIT_BITS, STAY, Inflow
from search_envs.world.random import Bits, derive_key, uniform
from search_envs.world.sensors import sample_readings, write_footprint
from search_envs.world.state import (
    MESSAGES,
    SENSOR_NOISE,
    TARGET_MOTION,
    Radio,
    World,
    get_area_index,
    get_grid,
    get_trail_index,
)


@inlined
def step_key(world: World, world_index: int, purpose: int) -> Bits:
    """Derive the current step's random key for one purpose.

    Args:
        world: The batch.
        world_index: The world in the batch.
        purpose: A constant of `world.state`, or `OWN` and above for your own pieces.

    Returns:
        A uint64 key. Draws from it are independent of those for any other step or purpose.
    """
    episode = world.episodes[world_index]
    return derive_key(derive_key(episode.key, purpose), episode.step)


@inlined
def move_target(world: World, world_index: int, target: Any, cell: int) -> None:
    """Move a target, and update `world.occupancy`.

    Args:
        world: The batch.
        world_index: The world in the batch.
        target: A record of `world.targets[world_index]` that has not been found.
        cell: The destination. It must not be CLOSED.
    """
    world.occupancy[world_index, target.cell] -= 1
    target.cell = cell
    world.occupancy[world_index, target.cell] += 1


@inlined
def sample_next_cell(world: World, world_index: int, key: Bits, target: Any) -> Any:
    """Sample one transition of a target, without moving it.

    Args:
        world: The batch.
        world_index: The world in the batch.
        key: The step's random key.
        target: A record of `world.targets[world_index]`.

    Returns:
        Its next cell, as a uint32.
    """
    draw = np.int32(derive_key(key, target.name) >> np.uint64(64 - EXIT_BITS))
    exits = world.areas.exits[get_area_index(world, world_index), target.cell]
    direction = np.uint64(0)
    for index in range(STAY):
        direction += np.uint64(exits[index] <= draw)
    return np.uint32(target.cell + world.motion.strides[direction])


@inlined
def remove_target(world: World, world_index: int, slot: int) -> None:
    """Mark a target as found, by swapping it with the last target that has not been found.

    Args:
        world: The batch.
        world_index: The world in the batch.
        slot: Its index in `world.targets[world_index]`, below the episode's `at_large`.
    """
    episode = world.episodes[world_index]
    episode.at_large -= 1
    found, last = world.targets[world_index, slot], world.targets[world_index, episode.at_large]
    world.occupancy[world_index, found.cell] -= 1
    found.cell, last.cell = last.cell, found.cell
    found.name, last.name = last.name, found.name


@inlined
def collect_targets(world: World, world_index: int, cell: int) -> int:
    """Mark the targets in `cell` of `world` at `world_index` as found, and return their number."""
    target_count = int(world.occupancy[world_index, cell])
    if target_count > 0:
        for slot in range(world.episodes[world_index].at_large - 1, -1, -1):
            if world.targets[world_index, slot].cell == cell:
                remove_target(world, world_index, slot)
    return target_count


@inlined
def do_nothing(world: World, world_index: int) -> None:
    """Leave `world` at `world_index` unchanged. Use it to disable a phase."""


@inlined
def prefetch_targets(world: World, world_index: int) -> None:
    """Prefetch the occupancy and trail of `world` at `world_index`.

    Omitting this adds 6% to a step at `num_envs=10000`.
    """
    occupancy = world.occupancy[world_index]
    cell_count = min(len(occupancy), MAX_PREFETCH_CELLS)
    for cell in range(0, cell_count, CACHE_LINE_BYTES // occupancy.itemsize):
        prefetch(occupancy, cell)
    trail_index = get_trail_index(world, world.episodes[world_index].step + 1)
    prefetch(world.trails[world_index, trail_index], 0)


@inlined
def fly_vehicles(world: World, world_index: int, actions: Array) -> None:
    """Apply `actions`, int64 (vehicles,), to the poses of `world` at `world_index`."""
    grid, poses = get_grid(world, world_index), world.poses[world_index]
    for agent in range(len(actions)):
        world.moves[world_index, agent] = apply_move(grid, poses[agent], actions[agent])


@inlined
def wander(world: World, world_index: int) -> None:
    """Move each remaining target of `world` at `world_index` by one step of its Markov chain."""
    key, targets = step_key(world, world_index, TARGET_MOTION), world.targets[world_index]
    for slot in range(world.episodes[world_index].at_large):
        cell = sample_next_cell(world, world_index, key, targets[slot])
        move_target(world, world_index, targets[slot], cell)


@inlined
def find_colocated_targets(world: World, world_index: int) -> None:
    """Let each vehicle of `world` at `world_index` find the targets in its own cell."""
    for agent in range(world.poses.shape[1]):
        cell = get_pose_cell(get_grid(world, world_index), world.poses[world_index, agent])
        world.finds[world_index, agent] = collect_targets(world, world_index, cell)


@inlined
def aim_sensors(world: World, world_index: int) -> None:
    """Write the footprints of `world` at `world_index` from the vehicles' poses."""
    grid, footprints = get_grid(world, world_index), world.footprints[world_index]
    for agent in range(world.poses.shape[1]):
        pose = world.poses[world_index, agent]
        write_footprint(grid, world.sensors.offsets[agent], pose, footprints[agent])


@inlined
def read_sensors(world: World, world_index: int) -> None:
    """Sample a reading for each footprint cell of `world` at `world_index`."""
    key = step_key(world, world_index, SENSOR_NOISE)
    for agent in range(world.poses.shape[1]):
        sample_readings(
            get_grid(world, world_index),
            world.sensors.rates[agent],
            world.occupancy[world_index],
            derive_key(key, agent),
            world.footprints[world_index, agent],
            world.readings[world_index, agent],
        )


@inlined
def is_in_range(radio: Radio, pose: Array, other_pose: Array) -> bool:
    """Return whether `pose` and `other_pose` are within the range of `radio`."""
    row_offset, column_offset = pose[ROW] - other_pose[ROW], pose[COLUMN] - other_pose[COLUMN]
    squared_distance = row_offset * row_offset + column_offset * column_offset
    return bool(squared_distance <= radio.max_range * radio.max_range)


@inlined
def record_reception(poses: Array, heard: Array, ages: Array, sender: int, arrives: bool) -> None:
    """Update one receiver's record of one sender.

    Args:
        poses: int64 (vehicles, 3), the true poses.
        heard: int64 (vehicles, 3), the poses that the receiver last received. Updated in place.
        ages: int64 (vehicles,), the steps since it received them. Updated in place.
        sender: The sending vehicle.
        arrives: Whether the sender's message of this step arrives.
    """
    ages[sender] = 0 if arrives else ages[sender] + 1
    if arrives:
        for component in range(3):
            heard[sender, component] = poses[sender, component]


@inlined
def send_messages(world: World, world_index: int) -> None:
    """Sample which messages arrive in `world` at `world_index`, and write `heard` and `ages`.

    A single belief belongs to a lone vehicle or a central controller, and receives everything.
    """
    poses, heard, ages = world.poses[world_index], world.heard[world_index], world.ages[world_index]
    for receiver in range(len(heard)):
        key = derive_key(step_key(world, world_index, MESSAGES), receiver)
        for sender in range(len(poses)):
            arrives = len(heard) == 1 or sender == receiver
            if not arrives and is_in_range(world.radio, poses[sender], poses[receiver]):
                arrives = uniform(key, sender) >= world.radio.loss
            record_reception(poses, heard[receiver], ages[receiver], sender, arrives)


@inlined
def propagate_beliefs(world: World, world_index: int) -> None:
    """Apply the prediction step to each belief of `world` at `world_index`."""
    motion, areas, counts = world.motion, world.areas, world.counts[world_index]
    inflow = Inflow(areas.inflow[get_area_index(world, world_index)], areas.inflow_rows)
    anchor = world.anchors[world_index] if motion.is_anchored else counts[0]
    predict_beliefs(world.grid, motion, inflow, counts, anchor, world.saved_rows[world_index])


@inlined
def update_beliefs(world: World, world_index: int) -> None:
    """Propagate each belief of `world` at `world_index`, then apply the readings it received."""
    propagate_beliefs(world, world_index)
    for belief in range(world.counts.shape[1]):
        apply_step_readings(
            get_grid(world, world_index),
            world.sensors.weights,
            world.footprints[world_index],
            world.readings[world_index],
            world.poses[world_index],
            world.ages[world_index, belief],
            world.counts[world_index, belief],
        )


@inlined
def count_team_finds(world: World, world_index: int) -> int:
    """Return the number of targets found in this step in `world` at `world_index`."""
    find_count = 0
    for agent in range(world.finds.shape[1]):
        find_count += world.finds[world_index, agent]
    return find_count


@inlined
def assign_find_rewards(world: World, world_index: int, rewards: Array) -> None:
    """Fill `rewards`, float64 (agents,), with the finds in `world` at `world_index`.

    Each agent gets the team's finds, or its own under the setting `reward="finder"`.
    """
    find_count = count_team_finds(world, world_index)
    for agent in range(len(rewards)):
        rewards[agent] = world.finds[world_index, agent] if world.rewards_finder else find_count


@inlined
def is_episode_over(world: World, world_index: int) -> bool:
    """Return whether `world` at `world_index` has reached the horizon or has no target left."""
    episode = world.episodes[world_index]
    return bool(episode.step >= world.horizon or episode.at_large == 0)
