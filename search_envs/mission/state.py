"""The state that a mission adds to a `World`, as `world.family`."""

from typing import NamedTuple

import numpy as np

from search_envs.compiled.simd import allocate_aligned
from search_envs.mission.actions import MissionAction, make_endurance_table
from search_envs.mission.camera import CameraTables, make_camera_tables
from search_envs.mission.settings import MissionSettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import Grid, compute_plane_size
from search_envs.world.motion import INFLOW_ROW, NORMALIZER, compute_exit_probability
from search_envs.world.state import Areas, World

AIRCRAFT = np.dtype(
    [("altitude", np.int64), ("charge", np.int64), ("lost", np.int64), ("launch_finds", np.int64)]
)
"""One vehicle. It is idle once its `charge` is 0. `lost` is 1 if that happened away from a base.
`launch_finds` counts the targets that it found at the reset, until the first step rewards them."""

_MAX_BELIEF_PERIOD = 8
_MAX_EXITS_PER_PERIOD = 0.35
"""The limit on a target's expected number of moves between two propagations of the belief."""


class LandscapeMaps(NamedTuple):
    """The mission's planes of each area. They are indexed like `World.areas`.

    Attributes:
        visibility: float32 (areas, cells), the factor on detection; 0 in closed cells.
        cover: int8 (areas, cells), a `Cover`. On a user's own area it is OPEN.
        prior: float32 (areas, cells), the believed weight of a target's initial cell, with mean 1.
    """

    visibility: Array
    cover: Array
    prior: Array


class Mission(NamedTuple):
    """The landscapes, cameras and batteries of a batch.

    Attributes:
        maps: The planes of each area.
        camera: The sensor's tables.
        battery: The charge of a full battery.
        climb_cost: The charge that a climb consumes.
        recharge: Whether landing at a base fills the battery.
        endurance: int64 (battery + 1,), from `make_endurance_table`.
        belief_period: The beliefs are propagated once in this many steps, by that many steps.
        yields: float32 (worlds, beliefs, cells), as `yields.py` defines them.
        homeward: int32 (worlds, cells), the steps of flight to the nearest base, or UNREACHABLE.
        aircraft: AIRCRAFT (worlds, vehicles).
        costs: float64 (worlds, vehicles), 1 in the step in which the vehicle is lost.
        masks: bool (worlds, vehicles, actions), the action masks. They allow only HOVER
            if the charge is 0.
    """

    maps: LandscapeMaps
    camera: CameraTables
    battery: int
    climb_cost: int
    recharge: bool
    endurance: Array
    belief_period: int
    yields: Array
    homeward: Array
    aircraft: Array
    costs: Array
    masks: Array


type MissionWorld = World[Mission]

MISSION_EPISODE_FIELDS = Mission._fields[Mission._fields.index("yields") :]
"""The names of the arrays that have a world axis and change during an episode."""


def compute_belief_period(settings: MissionSettings) -> int:
    """Return the steps between belief propagations under `settings`: up to 8 for slow targets."""
    rate = compute_exit_probability(settings)
    return max(int(min(_MAX_EXITS_PER_PERIOD / rate, _MAX_BELIEF_PERIOD)), 1) if rate else 1


def attach_mission(settings: MissionSettings, world: World) -> MissionWorld:
    """Add a mission's state to a batch.

    Args:
        settings: The mission's settings.
        world: A batch from `make_world`, for the period of `compute_belief_period`.

    Returns:
        The batch with its `family`. With generated levels it also has one area per world, which
        the reset fills in.
    """
    (world_count, vehicle_count), cell_count = world.finds.shape, len(world.grid.terrain)
    if settings.is_generated:
        areas, maps = _allocate_levels(world.grid, world_count)
    else:
        areas, maps = world.areas, _make_shared_maps(settings, world.grid)
    mission = Mission(
        maps,
        make_camera_tables(settings.sensor, settings.apply_truth().sensor),
        settings.battery,
        settings.climb_cost,
        settings.recharge,
        make_endurance_table(settings),
        compute_belief_period(settings),
        yields=allocate_aligned((world_count, settings.belief_count, cell_count), 0),
        homeward=np.zeros((world_count, cell_count), np.int32),
        aircraft=np.zeros((world_count, vehicle_count), AIRCRAFT),
        costs=np.zeros((world_count, vehicle_count)),
        masks=np.zeros((world_count, vehicle_count, len(MissionAction)), np.bool_),
    )
    return world._replace(areas=areas, family=mission)


def estimate_mission_bytes(settings: MissionSettings) -> int:
    """Return the approximate bytes that a mission of `settings` adds to one world."""
    plane_count = 2 + settings.belief_count + 17 * settings.is_generated
    return 4 * plane_count * compute_plane_size(settings.shape) + 40 * settings.n_agents


def _allocate_levels(grid: Grid, world_count: int) -> tuple[Areas, LandscapeMaps]:
    shape = (world_count, len(grid.terrain))
    inflow = allocate_aligned((world_count, NORMALIZER + 1, grid.rows * grid.stride), 0)
    inflow_rows = np.zeros(grid.rows, INFLOW_ROW)
    inflow_rows["offset"] = np.arange(grid.rows) * grid.stride  # A level stores every row.
    terrain, visibility, prior = (allocate_aligned(shape, 0) for _ in range(3))
    areas = Areas(terrain, np.zeros((*shape, 4), np.int32), inflow, inflow_rows)
    return areas, LandscapeMaps(visibility, np.zeros(shape, np.int8), prior)


def _make_shared_maps(settings: MissionSettings, grid: Grid) -> LandscapeMaps:
    is_open = settings.open_cells
    visibility = is_open * (1 if settings.visibility is None else settings.visibility)
    prior = is_open * (1 if settings.prior_map is None else settings.prior_map)
    prior = prior / prior.max()
    return LandscapeMaps(
        visibility=grid.to_planes(visibility[np.newaxis]),
        cover=np.zeros((1, len(grid.terrain)), np.int8),
        prior=grid.to_planes(prior[np.newaxis] / prior[is_open].mean()),
    )
