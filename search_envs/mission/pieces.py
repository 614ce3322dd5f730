"""The pieces in which a mission's step differs from the flying step: the battery and the camera.

On a mission, a reading adds its log likelihood ratio to a or to b, so a − b is a cell's log odds.
"""

from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.prefetch import prefetch
from search_envs.mission import yields
from search_envs.mission.actions import (
    MissionAction,
    get_endurance,
    get_move_cost,
    get_next_altitude,
    get_next_cell,
)
from search_envs.mission.camera import LOW, VISIBILITY_STEPS
from search_envs.mission.state import MissionWorld
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action, apply_move
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, COLUMN, ROW, get_pose_cell
from search_envs.world.pieces import is_episode_over, propagate_beliefs, remove_target, step_key
from search_envs.world.random import derive_key, sample_uniform_float32
from search_envs.world.sensors import MISS, NO_READING, SEEN, write_footprint
from search_envs.world.state import SENSOR_NOISE, get_area_index, get_grid
from search_envs.world.view import RADIUS

_ACTION_COUNT = len(MissionAction)


@inlined
def count_active_taps(world: MissionWorld, world_index: int, agent: int) -> int:
    """Return the footprint size of `agent` in `world` at `world_index`; 0 if its charge is 0."""
    aircraft = world.family.aircraft[world_index, agent]
    side = 2 * world.family.camera.radius[aircraft.altitude] + 1
    return int(side * side * (aircraft.charge > 0))


@inlined
def prefetch_surroundings(world: MissionWorld, world_index: int) -> None:
    """Prefetch the cells around the targets and vehicles of `world` at `world_index`.

    Omitting this adds 23% to a step at `num_envs=256`.
    """
    grid = get_grid(world, world_index)
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    for slot in range(world.episodes[world_index].at_large):
        target_cell = world.targets[world_index, slot].cell
        prefetch(world.areas.exits[get_area_index(world, world_index), target_cell], 0)
        prefetch(world.occupancy[world_index], target_cell)
    for agent in range(world.poses.shape[1]):
        centre = np.int64(get_pose_cell(grid, world.poses[world_index, agent]))
        counts = world.counts[world_index, agent]
        for row_offset in range(-1, 2):
            prefetch(world.family.homeward[world_index], centre + row_offset * grid.stride)
        for row_offset in range(-RADIUS, RADIUS + 1):
            middle = centre + row_offset * grid.stride
            for cell in (middle - RADIUS, middle + RADIUS):
                prefetch(grid.terrain, cell)
                prefetch(visibility, cell)
                prefetch(counts[ALPHA], cell)
                prefetch(counts[BETA], cell)


@inlined
def update_action_mask(world: MissionWorld, world_index: int, agent: int, pose: Array) -> None:
    """Allow the actions after which the charge lasts to a base under the worst-case drain.

    A drain can use up that reserve. The steps toward a base then stay allowed, and they are safe:
    the reserve was kept for the whole flight home. A vehicle that cannot reach a base may take any
    action, and one whose charge is 0 only HOVER.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The vehicle.
        pose: int64 (3,), its pose.
    """
    mission, grid = world.family, get_grid(world, world_index)
    aircraft, mask = mission.aircraft[world_index, agent], mission.masks[world_index, agent]
    homeward, charge, altitude = mission.homeward[world_index], aircraft.charge, aircraft.altitude
    return_steps = homeward[get_pose_cell(grid, pose)] + altitude
    return_limit = return_steps if return_steps <= charge else 0
    has_safe_action = False
    for action in range(_ACTION_COUNT):
        next_altitude = get_next_altitude(altitude, action)
        extra_cost = get_move_cost(mission.climb_cost, 0, next_altitude - altitude) - 1
        step_limit = max(get_endurance(mission.endurance, charge - extra_cost), return_limit)
        is_safe = 1 + homeward[get_next_cell(grid, pose, action)] + next_altitude <= step_limit
        mask[action] = is_safe
        has_safe_action |= is_safe
    if not has_safe_action:
        for action in range(len(mask)):
            mask[action] = charge > 0 or action == MissionAction.HOVER


@inlined
def _consume_charge(world: MissionWorld, aircraft: Any, distance: int, altitude: int) -> None:
    """Move `aircraft` to `altitude`, and subtract the cost of that and of `distance` cells."""
    cost = get_move_cost(world.family.climb_cost, distance, altitude - aircraft.altitude)
    aircraft.charge, aircraft.altitude = max(aircraft.charge - cost, 0), altitude


@inlined
def resolve_landing(world: MissionWorld, world_index: int, agent: int, pose: Array) -> None:
    """Recharge a vehicle that is low over a base, or mark it as lost if its charge is 0.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The vehicle.
        pose: int64 (3,), its pose after the move.
    """
    mission, aircraft = world.family, world.family.aircraft[world_index, agent]
    cell = get_pose_cell(get_grid(world, world_index), pose)
    if mission.homeward[world_index, cell] == 0 and aircraft.altitude == LOW:
        aircraft.charge = mission.battery if mission.recharge else aircraft.charge
    elif aircraft.charge == 0:
        aircraft.lost = mission.costs[world_index, agent] = 1


@inlined
def fly_on_battery(world: MissionWorld, world_index: int, actions: Array) -> None:
    """Apply `actions` (vehicles,) to the vehicles of `world` at `world_index` that have charge."""
    mission, grid = world.family, get_grid(world, world_index)
    for agent in range(len(actions)):
        aircraft, pose = mission.aircraft[world_index, agent], world.poses[world_index, agent]
        world.moves[world_index, agent], mission.costs[world_index, agent] = Action.HOVER.value, 0
        if aircraft.charge > 0:
            world.moves[world_index, agent] = apply_move(grid, pose, actions[agent])
            # An action flies at most one cell, which costs the same as hovering.
            altitude = get_next_altitude(aircraft.altitude, actions[agent])
            _consume_charge(world, aircraft, 0, altitude)
            resolve_landing(world, world_index, agent, pose)
        update_action_mask(world, world_index, agent, pose)


@inlined
def drain_battery(world: MissionWorld, world_index: int, agent: int, amount: int) -> None:
    """Take extra charge from a vehicle, and update its loss and its action mask.

    Call it from your own `flight` piece, after `fly_on_battery`, and declare the worst case in
    `MissionSettings.get_max_drain`. It does not affect a vehicle that has just recharged, or whose
    charge is 0.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The vehicle.
        amount: The charge to subtract, an integer. Nothing happens unless it is positive.
    """
    aircraft, pose = world.family.aircraft[world_index, agent], world.poses[world_index, agent]
    if aircraft.charge > 0 and amount > 0:
        aircraft.charge = max(aircraft.charge - amount, 0)
        resolve_landing(world, world_index, agent, pose)
        update_action_mask(world, world_index, agent, pose)


@kernel
def apply_reported_move(
    world: MissionWorld, pose: Array, altitude: int, measured_charge: int
) -> None:
    """Apply the battery rules to a move of any length that a real vehicle reports.

    It updates the altitude, charge and action mask of vehicle 0 in world 0, but not its pose.

    Args:
        world: The batch, whose `poses` still holds the pose before the move.
        pose: int64 (3,), the pose after the move.
        altitude: The altitude after the move.
        measured_charge: The charge after the move and any recharge, or −1 to apply the rules.
    """
    aircraft, old_pose = world.family.aircraft[0, 0], world.poses[0, 0]
    distance = abs(pose[ROW] - old_pose[ROW]) + abs(pose[COLUMN] - old_pose[COLUMN])
    _consume_charge(world, aircraft, distance, altitude)
    if measured_charge >= 0:
        aircraft.charge = measured_charge
    resolve_landing(world, 0, 0, pose)
    if measured_charge >= 0:
        aircraft.charge = measured_charge  # Undo the simulated recharge.
    update_action_mask(world, 0, 0, pose)


@inlined
def aim_cameras(world: MissionWorld, world_index: int) -> None:
    """Write the active taps of each footprint of `world` at `world_index`."""
    grid, poses = get_grid(world, world_index), world.poses[world_index]
    for agent in range(len(poses)):
        tap_count = count_active_taps(world, world_index, agent)
        footprint = world.footprints[world_index, agent, :tap_count]
        write_footprint(grid, world.sensors.offsets[agent], poses[agent], footprint)


@inlined
def _find_targets(
    world: MissionWorld, world_index: int, key: Any, cell: int, probability: float
) -> int:
    """Remove each target in `cell` with `probability`, and return the number removed."""
    find_count = 0
    for slot in range(world.episodes[world_index].at_large - 1, -1, -1):
        target = world.targets[world_index, slot]
        if target.cell == cell and sample_uniform_float32(key, target.name) < probability:
            remove_target(world, world_index, slot)
            find_count += 1
    return find_count


@inlined
def _read_camera(world: MissionWorld, world_index: int, agent: int) -> int:
    """Sample one camera's readings, and return the number of targets that it finds."""
    terrain = get_grid(world, world_index).terrain
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    camera, altitude = world.family.camera, world.family.aircraft[world_index, agent].altitude
    detection, false_alarm = camera.detection[altitude], camera.false_alarm[altitude]
    key = derive_key(step_key(world, world_index, SENSOR_NOISE), agent)
    readings, occupancy = world.readings[world_index, agent], world.occupancy[world_index]
    tap_count, find_count = count_active_taps(world, world_index, agent), 0
    for tap in range(len(readings)):
        readings[tap] = NO_READING
    for tap in range(tap_count):
        readings[tap] = sample_uniform_float32(key, tap) < false_alarm
    for tap in range(tap_count):
        cell = world.footprints[world_index, agent, tap]
        if terrain[cell] == CLOSED:
            readings[tap] = NO_READING
        elif occupancy[cell] > 0:
            probability, tap_key = (
                detection * visibility[cell],
                derive_key(key, len(readings) + tap),
            )
            if altitude == LOW:
                cell_finds = _find_targets(world, world_index, tap_key, cell, probability)
                readings[tap], find_count = cell_finds > 0, find_count + cell_finds
            else:
                for index in range(occupancy[cell]):
                    readings[tap] |= sample_uniform_float32(tap_key, index) < probability
    return find_count


@inlined
def read_cameras(world: MissionWorld, world_index: int) -> None:
    """Write `readings` and `finds` of `world` at `world_index`: a low detection is a find."""
    for agent in range(world.poses.shape[1]):
        aircraft = world.family.aircraft[world_index, agent]
        find_count = aircraft.launch_finds + _read_camera(world, world_index, agent)
        world.finds[world_index, agent], aircraft.launch_finds = find_count, 0


@inlined
def _add_log_likelihoods(world: MissionWorld, world_index: int, agent: int, counts: Array) -> None:
    """Add the evidence of the readings of `agent` to `counts` (2, cells)."""
    readings = world.readings[world_index, agent]
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    altitude = world.family.aircraft[world_index, agent].altitude
    evidence = world.family.camera.evidence[altitude]
    for tap in range(count_active_taps(world, world_index, agent)):
        cell = world.footprints[world_index, agent, tap]
        scaled = visibility[cell] * np.float32(VISIBILITY_STEPS)
        index = np.uint32(np.int32(scaled + np.float32(0.5)))
        if readings[tap] != SEEN:
            counts[BETA, cell] += evidence[MISS, index] * np.float32(readings[tap] == MISS)
        elif altitude > LOW:
            counts[ALPHA, cell] += evidence[SEEN, index]
        else:  # A find explains the cell's positive evidence, and any other target was missed.
            counts[ALPHA, cell] = 1
            counts[BETA, cell] += evidence[MISS, index]


@inlined
def apply_camera_readings(world: MissionWorld, world_index: int) -> None:
    """Add the received readings to each belief of `world` at `world_index`; update its yields."""
    mission, poses = world.family, world.poses[world_index]
    for belief in range(world.counts.shape[1]):
        for agent in range(len(poses)):
            if world.ages[world_index, belief, agent] == 0:
                _add_log_likelihoods(world, world_index, agent, world.counts[world_index, belief])
                radius = mission.camera.radius[mission.aircraft[world_index, agent].altitude]
                yields.update_nearby_yields(world, world_index, belief, poses[agent], radius)


@inlined
def update_log_odds(world: MissionWorld, world_index: int) -> None:
    """Propagate the beliefs of `world` at `world_index` once per period, and apply the readings."""
    if world.episodes[world_index].step % world.family.belief_period == 0:
        propagate_beliefs(world, world_index)
        yields.update_all_yields(world, world_index)
    apply_camera_readings(world, world_index)


@inlined
def is_mission_over(world: MissionWorld, world_index: int) -> bool:
    """Return whether `world` at `world_index` has no steps, no targets or no charge left."""
    total_charge = 0
    for agent in range(world.poses.shape[1]):
        total_charge += world.family.aircraft[world_index, agent].charge
    return is_episode_over(world, world_index) or total_charge == 0
