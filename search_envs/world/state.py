"""The state of a batch of worlds, and the part of it that one agent may know.

`World` is a named tuple of arrays that kernels update in place. Observations read `Knowledge`
instead of the true state.
"""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import allocate_aligned
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import Grid, compute_plane_size, make_grid
from search_envs.world.motion import Motion, make_motion
from search_envs.world.sensors import NO_READING, Sensors, count_max_taps, make_sensors

MAX_TRAIL_LENGTH = 4096
"""The maximum number of cells that are kept of each vehicle's flight, for rendering."""

EPISODE = np.dtype(
    [("key", np.uint64), ("step", np.int64), ("targets", np.int64), ("at_large", np.int64)]
)
"""An episode's random `key`, its `step` count, its initial number of `targets`, and `at_large`:
the number of targets that have not been found."""
TARGET = np.dtype([("cell", np.uint32), ("name", np.uint32)])
"""A target's `cell`, and its `name`: an integer id that is constant while its slot changes."""

TARGET_COUNT, TARGET_CELLS, LAUNCH, PRIOR, TARGET_MOTION, SENSOR_NOISE, MESSAGES, OWN = range(8)
"""The purposes for which subkeys are derived from an episode's key, so that no draw depends on the
number of other draws. `OWN` and all larger numbers are reserved for a task's own pieces."""


class Radio(NamedTuple):
    """The parameters of a lossy broadcast radio with a limited range.

    Attributes:
        loss: The probability that a receiver in range misses a message.
        max_range: The Euclidean distance in cells beyond which every message is lost.
    """

    loss: float = 0.0
    max_range: float = float("inf")


class Areas(NamedTuple):
    """The terrain and target motion of each area: one for the batch, or one for each world.

    Attributes:
        terrain: float32 (areas, cells), as `Grid.terrain`.
        exits: int32 (areas, cells, 4), as `Motion.exits`.
        inflow: float32 (areas, 6, n), as `Inflow.probabilities`.
        inflow_rows: INFLOW_ROW (rows,), as `Inflow.rows`. All areas share it.
    """

    terrain: Array
    exits: Array
    inflow: Array
    inflow_rows: Array


class World[FamilyState = Any](NamedTuple):
    """A batch of worlds. `grid.py` defines cells, planes and poses.

    Attributes:
        grid: The dimensions, and the terrain that the settings give. Generated levels have their
            own terrain, which `get_grid` returns.
        motion: The target motion that the settings give.
        areas: The terrain and motion tables that the standard pieces read. Index them with
            `get_area_index`.
        sensors: The sensor of each vehicle.
        radio: The loss rate and range of messages.
        horizon: The maximum number of steps in an episode.
        rewards_finder: Whether only the finder is rewarded for a find, rather than its team.
        episodes: EPISODE (worlds,).
        targets: TARGET (worlds, slots). The first `at_large` remain, and those found follow.
        occupancy: uint16 (worlds, cells), the number of remaining targets in each cell.
        poses: int64 (worlds, vehicles, 3).
        moves: uint8 (worlds, vehicles), the `Action` that describes the latest change of pose.
        trails: uint32 (worlds, trail length, vehicles), a ring buffer of cells, indexed by step. It
            holds the whole episode, up to MAX_TRAIL_LENGTH cells.
        finds: int64 (worlds, vehicles), the number of targets found in the latest step.
        footprints: uint32 (worlds, vehicles, taps), the cells of the latest readings.
        readings: int8 (worlds, vehicles, taps): SEEN, MISS or NO_READING.
        counts: float32 (worlds, beliefs, 2, cells), each belief's a and b. There is one belief, or
            one per vehicle.
        anchors: float32 (worlds, 2, cells), the propagated prior toward which beliefs decay. Its
            length is 0 unless `motion.is_anchored`.
        saved_rows: float32 (worlds, 2, stride), the row buffer of the prediction step.
        heard: int64 (worlds, beliefs, vehicles, 3), the last received pose of each vehicle.
        ages: int64 (worlds, beliefs, vehicles), the steps since that pose was received.
        family: The additional state of a mission or of the relay. Otherwise it is empty.
        extras: The result of the task's `make_extras`, for the user's own pieces.
    """

    grid: Grid
    motion: Motion
    areas: Areas
    sensors: Sensors
    radio: Radio
    horizon: int
    rewards_finder: bool

    episodes: Array
    targets: Array
    occupancy: Array
    poses: Array
    moves: Array
    trails: Array
    finds: Array
    footprints: Array
    readings: Array
    counts: Array
    anchors: Array
    saved_rows: Array
    heard: Array
    ages: Array

    family: FamilyState
    extras: Any = ()


EPISODE_FIELDS = World._fields[World._fields.index("episodes") : World._fields.index("family")]
"""The names of the arrays that have a world axis and change during an episode."""


def make_world(
    settings: AreaSettings,
    world_count: int,
    horizon: int,
    belief_count: int = 1,
    radio: Radio | None = None,
    belief_period: int = 1,
) -> World:
    """Allocate a batch whose worlds share one area. Each needs a reset before its first step.

    Args:
        settings: The area, targets and sensors.
        world_count: The batch size.
        horizon: The maximum number of steps in an episode.
        belief_count: The number of beliefs per world: 1, or the number of vehicles.
        radio: By default, no message is lost.
        belief_period: The beliefs are propagated once in this many steps.

    Returns:
        The batch, with empty `family` and `extras`.
    """
    grid = make_grid(settings)
    motion, sensors = make_motion(settings, grid, belief_period), make_sensors(settings)
    probabilities, inflow_rows = motion.inflow
    cell_count, (vehicle_count, tap_count) = len(grid.terrain), sensors.weights.shape
    return World(
        grid,
        motion,
        Areas(grid.terrain[None], motion.exits[None], probabilities[None], inflow_rows),
        sensors,
        radio or Radio(),
        horizon,
        rewards_finder=False,
        episodes=np.zeros(world_count, EPISODE),
        targets=np.zeros((world_count, settings.n_targets[1]), TARGET),
        occupancy=np.zeros((world_count, cell_count), np.uint16),
        poses=np.zeros((world_count, vehicle_count, 3), np.int64),
        moves=np.zeros((world_count, vehicle_count), np.uint8),
        trails=np.zeros((world_count, _get_trail_length(horizon), vehicle_count), np.uint32),
        finds=np.zeros((world_count, vehicle_count), np.int64),
        footprints=np.zeros((world_count, vehicle_count, tap_count), np.uint32),
        readings=np.zeros((world_count, vehicle_count, tap_count), np.int8),
        counts=allocate_aligned((world_count, belief_count, 2, cell_count), 1),
        anchors=allocate_aligned((world_count * motion.is_anchored, 2, cell_count), 1),
        saved_rows=allocate_aligned((world_count, 2, grid.stride), 1),
        heard=np.zeros((world_count, belief_count, vehicle_count, 3), np.int64),
        ages=np.zeros((world_count, belief_count, vehicle_count), np.int64),
        family=(),
    )


def _get_trail_length(horizon: int) -> int:
    return min(horizon + 1, MAX_TRAIL_LENGTH)


def estimate_world_bytes(settings: AreaSettings, belief_count: int, horizon: int) -> int:
    """Return the approximate bytes of a world of `settings`, `belief_count` and `horizon`."""
    bytes_per_cell = 4 * (2 * belief_count + 2 * settings.has_prior) + 2
    trail_bytes = 4 * _get_trail_length(horizon)
    per_vehicle = trail_bytes + 4 * 8 + 5 * count_max_taps(settings) + belief_count * 4 * 8
    target_bytes = 0 if settings.n_targets is None else 8 * settings.n_targets[1]
    plane_bytes = compute_plane_size(settings.shape) * bytes_per_cell
    return plane_bytes + settings.n_agents * per_vehicle + target_bytes


@inlined
def get_trail_index(world: World, step: int) -> int:
    """Return the index of `step` in the ring buffers `world.trails`."""
    length = world.trails.shape[1]
    return int(step if step < length else step % length)


@inlined
def get_area_index(world: World, world_index: int) -> Any:
    """Return the index in `world.areas` of the area of `world_index`: itself, or 0 if shared."""
    return min(world_index, len(world.areas.terrain) - 1)


@inlined
def get_grid(world: World, world_index: int) -> Grid:
    """Return `world.grid` with the terrain of the area of `world_index`."""
    grid, terrain = world.grid, world.areas.terrain[get_area_index(world, world_index)]
    return Grid(grid.rows, grid.columns, grid.stride, terrain)


LOST_MESSAGE_VALUES = {"readings": NO_READING, "finds": 0}
"""The observation keys that a message carries beside the pose, and their values if it is lost."""


class Knowledge(NamedTuple):
    """What one agent knows.

    Attributes:
        grid: The grid of its world.
        counts: float32 (2, cells), its belief.
        heard: int64 (vehicles, 3), the last received pose of each vehicle, including its own.
        ages: int64 (vehicles,), the steps since each pose was received.
        move: Its own latest move, an `Action`.
        time_left: The remaining fraction of the horizon.
    """

    grid: Grid
    counts: Array
    heard: Array
    ages: Array
    move: int
    time_left: float


@inlined
def get_knowledge(world: World, world_index: int, agent: int) -> Knowledge:
    """Return what `agent` knows in entry `world_index` of `world`, as views of its arrays."""
    belief = min(agent, world.counts.shape[1] - 1)
    return Knowledge(
        get_grid(world, world_index),
        world.counts[world_index, belief],
        world.heard[world_index, belief],
        world.ages[world_index, belief],
        world.moves[world_index, agent],
        1 - world.episodes[world_index].step / world.horizon,
    )


@inlined
def get_received_reading(
    world: World, world_index: int, knowledge: Knowledge, sender: int, tap: int
) -> int:
    """Return a reading of this step, if its message arrived.

    Args:
        world: The batch.
        world_index: The world in the batch.
        knowledge: The receiver's knowledge.
        sender: The vehicle that took the reading.
        tap: The index in its footprint.

    Returns:
        The reading, or NO_READING if the message was lost.
    """
    return world.readings[world_index, sender, tap] if knowledge.ages[sender] == 0 else NO_READING
