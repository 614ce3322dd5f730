"""The array observations of a mission: its view, and what it adds to `"raw"` and `"map"`.

Windows and zones are those of `world.view`: centred on the vehicle, with its heading up. `y` is a
cell's yield, about exp(a − b) × visibility.

The view's slices, with their sizes, are:

- `ALTITUDE` (3): one-hot.
- `CHARGE`, `RESERVE` (1 each): the fraction of the battery that remains now, and after flying to
  the nearest base and landing. `RESERVE` allows for `MissionSettings.get_max_drain`.
- `HOMEWARD` (4): for each move, 1 if it decreases the distance to a base and −1 if it increases it.
- `MASK` (7): the action mask. If the charge is 0, it and the `action_mask` of `"full"` are all 1,
  whereas `info`, `action_masks()` and `decode_action_masks` allow only HOVER.
- `ODDS` (9×9): (a − b) / 2, clipped to [−2, 4].
- `PROMISE` (9×9): 4y / (y + 16).
- `GROUND` (9×9): the visibility, or −1 in no-fly cells.
- `SURROUNDINGS` (2×8): 2s / (s + 32), where s sums y over a zone.
- `LEADS` (2×8): the same for max(y − 8, 0).
- `FOUND`, `TIME_LEFT` (1 each): 1 after a find; the remaining fraction of the horizon.
- `TEAM` (24, in a team): `TEAMMATES`, `CROWDING` and `RANK` of `world.view`.

The other observations extend those of the flying envs:

- `"full"` adds `altitudes`, `charge`, `action_mask`, and the maps `terrain` (1 flyable, −1 no-fly,
  0 blocked), `visibility`, `cover`, `prior` and `homeward` (steps to a base).
- `"map"` adds channels for the visibility, the proximity to a base, the altitude and the charge.
- `"raw"` starts with `ALTITUDE` to `MASK` and the visibility of each footprint cell.
- `state()` ends with each vehicle's altitude and charge, as fractions of their maxima.
"""

import math

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import FloatVector, compute_maximum, load_vector, store_vector
from search_envs.compiled.simd_window import WINDOW_SIDE, store_rotated
from search_envs.mission.actions import UNREACHABLE, MissionAction, get_endurance, get_next_cell
from search_envs.mission.camera import ALTITUDE_COUNT
from search_envs.mission.state import MissionWorld
from search_envs.mission.yields import compute_log_odds
from search_envs.utils.arrays import Array
from search_envs.world import image, view
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, COLUMN, HEADING, ROW, Grid, get_cell, get_pose_cell
from search_envs.world.image import quantize_to_byte
from search_envs.world.raw import write_raw
from search_envs.world.sensors import NO_READING
from search_envs.world.state import get_area_index, get_grid, get_knowledge, get_received_reading
from search_envs.world.view import (
    DIRECTIONS,
    WINDOW_SIZE,
    WRONG_SIZE_MESSAGE,
    load_pose_window,
    make_slices,
)

MIN_VALUE, MAX_VALUE = -2.0, 4.0
ALTITUDE, CHARGE, RESERVE, HOMEWARD, MASK = make_slices(
    altitude=ALTITUDE_COUNT,  # one-hot
    charge=1,  # as a fraction of the battery
    reserve=1,  # the spare steps after a worst-case flight to a base, as a fraction of the battery
    homeward=4,  # for each move: 1 if it decreases the distance to a base, −1 if it increases it
    mask=len(MissionAction),  # the action mask; all 1 if the charge is 0
)
"""The slices of the vehicle's STATUS, with which the view and the raw observation begin."""
STATUS, ODDS, PROMISE, GROUND, SURROUNDINGS, LEADS, FOUND, TIME_LEFT, TEAM = make_slices(
    status=MASK.stop,
    odds=WINDOW_SIZE,  # (a − b) / 2, clipped to [−2, 4]
    promise=WINDOW_SIZE,  # 4y / (y + 16)
    ground=WINDOW_SIZE,  # the visibility, or −1 in no-fly cells
    surroundings=2 * DIRECTIONS,  # 2s / (s + 32), where s sums y over a zone
    leads=2 * DIRECTIONS,  # the same for max(y − 8, 0), which indicates a sighting
    found=1,  # 1 if this vehicle found a target in this step
    time_left=1,  # the remaining fraction of the horizon
    team=view.TEAM_SIZE - view.SOLO_SIZE,  # TEAMMATES, CROWDING and RANK of the flying view
)
SOLO_SIZE, TEAM_SIZE = TIME_LEFT.stop, TEAM.stop
"""The length of the view without, and with, TEAM."""
MIRRORED_ACTIONS = [*view.MIRRORED_MOVES, MissionAction.CLIMB, MissionAction.DESCEND]
"""Each `MissionAction` with left and right swapped."""

IMAGE_CHANNEL_COUNT = image.CHANNEL_COUNT + 4
VISIBILITY_CHANNEL, RANGE_CHANNEL, ALTITUDE_CHANNEL, CHARGE_CHANNEL = range(
    image.CHANNEL_COUNT, IMAGE_CHANNEL_COUNT
)
"""The added channels of the map. RANGE_CHANNEL is max(1 − distance to a base / battery, 0)."""

_CELL_HALF_SATURATION, _ZONE_HALF_SATURATION, _SIGHTING_THRESHOLD = 16, 32, 8
_IDLE_MASK = np.arange(len(MissionAction)) == MissionAction.HOVER


def decode_action_masks(observations: Array) -> Array:
    """Return the masks, bool (n, actions), of `observations` (n, size): views or raw ones."""
    is_active = observations[:, CHARGE] > 0
    return np.where(is_active, observations[:, MASK] > 0, _IDLE_MASK)


def get_flight_raw_start(tap_count: int) -> int:
    """Return the index of the flying raw observation in a mission's, for `tap_count` taps."""
    return int(STATUS.stop + tap_count)


_get_flight_raw_start = inlined(get_flight_raw_start)


def compute_mirror(size: int) -> tuple[Array, Array]:
    """Compute the reflection of the view about the vehicle's heading.

    Args:
        size: SOLO_SIZE or TEAM_SIZE.

    Returns:
        `order`, int64 (size,), and `signs`, float32 (size,), for `view[..., order] * signs`.
    """
    order, signs = np.arange(TEAM_SIZE), np.ones(TEAM_SIZE, np.float32)
    windows = [(window, WINDOW_SIDE) for window in (ODDS, PROMISE, GROUND)]
    view.mirror_slices(order, windows, [SURROUNDINGS, LEADS])
    order[HOMEWARD] = order[HOMEWARD][MIRRORED_ACTIONS[:4]]
    order[MASK] = order[MASK][MIRRORED_ACTIONS]
    flight_order, flight_signs = view.compute_mirror(view.TEAM_SIZE)
    order[TEAM] = flight_order[view.SOLO_SIZE :] + SOLO_SIZE - view.SOLO_SIZE
    signs[TEAM] = flight_signs[view.SOLO_SIZE :]
    return order[:size], signs[:size]


@inlined
def _load_excess_yields(yields: Array, cell: int) -> FloatVector:
    return compute_maximum(load_vector(yields, cell) - _SIGHTING_THRESHOLD, 0)


_sum_yields = view.compose_zone_sums(load_vector)
_sum_excess_yields = view.compose_zone_sums(_load_excess_yields)


@inlined
def _write_windows(
    grid: Grid, counts: Array, visibility: Array, yields: Array, pose: Array, output: Array
) -> None:
    inside, heading = view.mask_window_columns(grid, pose), pose[HEADING]
    terrain = inside * load_pose_window(grid, grid.terrain, pose)
    y = inside * load_pose_window(grid, yields, pose)
    a, b = load_pose_window(grid, counts[ALPHA], pose), load_pose_window(grid, counts[BETA], pose)
    odds = compute_maximum(compute_log_odds(a, b) * 0.5, MIN_VALUE) * (terrain * terrain)
    flyable = compute_maximum(terrain, 0)
    ground = flyable * load_pose_window(grid, visibility, pose) + (terrain - flyable)
    store_rotated(output, ODDS.start, odds, heading)
    store_rotated(output, PROMISE.start, 4 * y / (y + _CELL_HALF_SATURATION), heading)
    store_rotated(output, GROUND.start, ground, heading)


@inlined
def _write_status(world: MissionWorld, world_index: int, agent: int, output: Array) -> None:
    mission, grid = world.family, get_grid(world, world_index)
    aircraft, pose = mission.aircraft[world_index, agent], world.poses[world_index, agent]
    homeward = mission.homeward[world_index]
    distance = homeward[get_pose_cell(grid, pose)]
    for altitude in range(ALTITUDE_COUNT):
        output[ALTITUDE.start + altitude] = altitude == aircraft.altitude
    output[CHARGE.start] = aircraft.charge / mission.battery
    reserve = get_endurance(mission.endurance, aircraft.charge) - distance - aircraft.altitude
    output[RESERVE.start] = max(reserve / mission.battery, -1)
    for move in range(4):
        output[HOMEWARD.start + move] = distance - homeward[get_next_cell(grid, pose, move)]
    is_empty = aircraft.charge == 0
    for action in range(MASK.stop - MASK.start):
        output[MASK.start + action] = mission.masks[world_index, agent, action] | is_empty


@inlined
def write_view(world: MissionWorld, world_index: int, agent: int, output: Array) -> None:
    """Write the view of one vehicle.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        output: float32 (TEAM_SIZE,), or (SOLO_SIZE,) for a single vehicle.

    Raises:
        ValueError: If `output` has another length.
    """
    if len(output) != TEAM_SIZE and (len(output) != SOLO_SIZE or world.poses.shape[1] > 1):
        raise ValueError(WRONG_SIZE_MESSAGE)
    knowledge = get_knowledge(world, world_index, agent)
    grid, pose = knowledge.grid, knowledge.heard[agent]
    yields = world.family.yields[world_index, min(agent, world.counts.shape[1] - 1)]
    _write_status(world, world_index, agent, output)
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    _write_windows(grid, knowledge.counts, visibility, yields, pose, output)
    sums, excess = _sum_yields(grid, yields, pose), _sum_excess_yields(grid, yields, pose)
    store_vector(output, SURROUNDINGS.start, 2 * sums / (sums + _ZONE_HALF_SATURATION))
    store_vector(output, LEADS.start, 2 * excess / (excess + _ZONE_HALF_SATURATION))
    output[FOUND.start] = world.finds[world_index, agent] > 0
    output[TIME_LEFT.start] = knowledge.time_left
    if len(output) == TEAM_SIZE:
        view.write_team_features(knowledge, agent, output[SOLO_SIZE - view.SOLO_SIZE :])


@inlined
def write_mission_raw(world: MissionWorld, world_index: int, agent: int, output: Array) -> None:
    """Write the STATUS, the visibility at each tap, and the flying raw observation.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        output: float32 (`get_flight_raw_start` + `compute_raw_size`,).
    """
    knowledge, footprint = get_knowledge(world, world_index, agent), world.footprints[world_index]
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    tap_count = world.readings.shape[2]
    _write_status(world, world_index, agent, output)
    for tap in range(tap_count):
        is_read = get_received_reading(world, world_index, knowledge, agent, tap) != NO_READING
        output[STATUS.stop + tap] = visibility[footprint[agent, tap]] if is_read else 0
    write_raw(world, world_index, agent, output[_get_flight_raw_start(tap_count) :])


@inlined
def write_mission_image(world: MissionWorld, world_index: int, agent: int, output: Array) -> None:
    """Write the flying map observation, and the mission's four channels.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        output: uint8 (IMAGE_CHANNEL_COUNT, side · side).
    """
    mission, grid, side = (
        world.family,
        get_grid(world, world_index),
        int(math.sqrt(output.shape[1])),
    )
    aircraft, pose = mission.aircraft[world_index, agent], world.poses[world_index, agent]
    visibility = world.family.maps.visibility[get_area_index(world, world_index)]
    image.write_image(world, world_index, agent, output)
    for index in range(output.shape[1]):
        output[VISIBILITY_CHANNEL, index] = output[RANGE_CHANNEL, index] = 0
        output[ALTITUDE_CHANNEL, index] = quantize_to_byte(aircraft.altitude / (ALTITUDE_COUNT - 1))
        output[CHARGE_CHANNEL, index] = quantize_to_byte(aircraft.charge / mission.battery)
    first_column, stop_column = image.get_visible_range(side, pose[COLUMN], grid.columns)
    first_row, stop_row = image.get_visible_range(side, pose[ROW], grid.rows)
    for row in range(first_row, stop_row):
        for column in range(first_column, stop_column):
            cell = get_cell(grid, row, column)
            pixel = image.get_pixel_index(side, pose, row, column)
            if grid.terrain[cell] != CLOSED:
                output[VISIBILITY_CHANNEL, pixel] = quantize_to_byte(visibility[cell])
            distance = mission.homeward[world_index, cell]
            if distance != UNREACHABLE:
                proximity = max(1 - distance / mission.battery, 0)
                output[RANGE_CHANNEL, pixel] = quantize_to_byte(proximity)
