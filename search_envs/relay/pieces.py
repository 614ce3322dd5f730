"""The pieces in which the relay's step differs from the team's: the roles and the radio."""

from search_envs.compiled.compiling import inlined
from search_envs.relay.actions import MOVE_COUNT, SILENT
from search_envs.relay.state import (
    RelayWorld,
    SightingLog,
    fill_packet,
    record_entry,
    record_readings,
)
from search_envs.utils.arrays import Array
from search_envs.world.actions import apply_move
from search_envs.world.belief import ALPHA, apply_readings, clear_visited
from search_envs.world.grid import get_pose_cell
from search_envs.world.pieces import (
    collect_targets,
    is_in_range,
    propagate_beliefs,
    record_reception,
    step_key,
)
from search_envs.world.random import derive_key, uniform
from search_envs.world.state import MESSAGES, get_grid


@inlined
def _get_log(world: RelayWorld, world_index: int, agent: int) -> SightingLog:
    relay = world.family
    return SightingLog(relay.log_steps[world_index, agent], relay.log_weights[world_index, agent])


@inlined
def has_arrived(world: RelayWorld, world_index: int, receiver: int, sender: int) -> bool:
    """Return whether `receiver` just got a packet from `sender` in `world` at `world_index`."""
    has_sent = world.family.sent[world_index, sender] != SILENT
    return bool(has_sent and sender != receiver and world.ages[world_index, receiver, sender] == 0)


@inlined
def apply_relay_actions(world: RelayWorld, world_index: int, actions: Array) -> None:
    """Apply the moves of `actions` (agents,) to `world` at `world_index`, and store the symbols."""
    grid = get_grid(world, world_index)
    for agent in range(len(actions)):
        transmission, move = divmod(actions[agent], MOVE_COUNT)
        world.moves[world_index, agent] = apply_move(grid, world.poses[world_index, agent], move)
        world.family.sent[world_index, agent] = SILENT + transmission


@inlined
def rescue_targets(world: RelayWorld, world_index: int) -> None:
    """Let each rescuer of `world` at `world_index` find the targets in its own cell."""
    for agent in range(world.family.scout_count, world.poses.shape[1]):
        cell = get_pose_cell(get_grid(world, world_index), world.poses[world_index, agent])
        world.finds[world_index, agent] = collect_targets(world, world_index, cell)


@inlined
def _is_audible(world: RelayWorld, world_index: int, sender: int, receiver: int) -> bool:
    """Return whether `sender` transmits within range of `receiver`, which may be itself."""
    poses = world.poses[world_index]
    in_range = is_in_range(world.radio, poses[sender], poses[receiver])
    return bool(in_range and world.family.sent[world_index, sender] != SILENT)


@inlined
def transmit_packets(world: RelayWorld, world_index: int) -> None:
    """Log the readings of `world` at `world_index`, fill the packets, and sample their arrival."""
    relay, poses, step = world.family, world.poses[world_index], world.episodes[world_index].step
    footprints, readings = world.footprints[world_index], world.readings[world_index]
    for agent in range(len(poses)):
        log = _get_log(world, world_index, agent)
        record_readings(log, step, world.sensors.weights[agent], footprints[agent], readings[agent])
        if agent >= relay.scout_count:
            record_entry(log, get_pose_cell(get_grid(world, world_index), poses[agent]), step, 0)
        if relay.sent[world_index, agent] != SILENT:
            fill_packet(log, relay.packets[world_index, agent])
    for receiver in range(len(poses)):
        key, signal_count = derive_key(step_key(world, world_index, MESSAGES), receiver), 0
        for sender in range(len(poses)):
            signal_count += _is_audible(world, world_index, sender, receiver)
        is_jammed = relay.has_collisions and signal_count > 1
        heard, ages = world.heard[world_index, receiver], world.ages[world_index, receiver]
        for sender in range(len(poses)):
            is_clear = not is_jammed and _is_audible(world, world_index, sender, receiver)
            arrives = sender == receiver or (is_clear and uniform(key, sender) >= world.radio.loss)
            record_reception(poses, heard, ages, sender, arrives)


@inlined
def receive_packets(world: RelayWorld, world_index: int) -> None:
    """Update the beliefs of `world` at `world_index`.

    Each is propagated, and then receives its agent's readings, the new sightings of the packets
    that arrived, and the cells of the rescuers that it heard.
    """
    propagate_beliefs(world, world_index)
    grid, step = get_grid(world, world_index), world.episodes[world_index].step
    footprints, readings = world.footprints[world_index], world.readings[world_index]
    first_rescuer = world.family.scout_count
    for agent in range(len(readings)):
        counts, log = world.counts[world_index, agent], _get_log(world, world_index, agent)
        apply_readings(counts, world.sensors.weights[agent], footprints[agent], readings[agent])
        for sender in range(len(readings)):
            _apply_packet(world, world_index, agent, sender)
        poses = world.heard[world_index, agent, first_rescuer:]
        ages = world.ages[world_index, agent, first_rescuer:]
        clear_visited(grid, counts, poses, ages)
        for rescuer in range(len(ages)):
            if ages[rescuer] == 0:
                record_entry(log, get_pose_cell(grid, poses[rescuer]), step, 0)


@inlined
def _apply_packet(world: RelayWorld, world_index: int, receiver: int, sender: int) -> None:
    """Log the packet's new sightings, and add their weights, decayed by their age, to a."""
    log, relay = _get_log(world, world_index, receiver), world.family
    accepted = relay.accepted[world_index, receiver, sender]
    arrived = has_arrived(world, world_index, receiver, sender)
    for slot in range(len(accepted)):
        sighting = relay.packets[world_index, sender, slot]
        accepted[slot] = (
            arrived and sighting.weight > 0 and sighting.step > log.steps[sighting.cell]
        )
        if accepted[slot]:
            record_entry(log, sighting.cell, sighting.step, sighting.weight)
            age = world.episodes[world_index].step - sighting.step
            weight = sighting.weight * world.motion.retention**age
            world.counts[world_index, receiver, ALPHA, sighting.cell] += weight
