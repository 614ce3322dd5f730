"""The base class of the missions' planners, and the pieces that their kernels share."""

from typing import Any, NamedTuple

import numpy as np

from baselines.methods.observations import decode_steps_left, decode_team
from baselines.planner import Planner, Problem
from search_envs.compiled.compiling import inlined
from search_envs.config.checks import raise_invalid_value
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.mission.actions import compute_distances, make_endurance_table
from search_envs.mission.camera import ALTITUDE_COUNT
from search_envs.mission.settings import MissionSettings
from search_envs.utils.arrays import Array, Observation
from search_envs.world.grid import COLUMN, HEADING, ROW, Grid, get_cell, get_pose_cell, make_grid

TUNED_RANGE = 32
"""The longest flight, in steps, that the planners are tuned for: half the default battery."""
_MAX_AGE = 6
"""A teammate whose last message is older, in steps, is ignored."""
_SITE_OFFSET = 2
"""A vehicle's Voronoi site lies this far ahead of it, so that vehicles at one base separate."""


class MissionState(NamedTuple):
    """A decoded batch of mission observations. A single vehicle is a team of one.

    Attributes:
        agent_index: Int64 (batch,): the vehicle that the observation controls.
        poses: Int64 (batch, vehicles, 3), as last received.
        ages: Int64 (batch, vehicles): steps since then.
        altitudes: Int64 (batch, vehicles); −1 where no message arrived in this step.
        charge: Int64 (batch,): the controlled vehicle's.
        steps_left: Int64 (batch,); 0 at the horizon.
        action_masks: Int8 (batch, actions).
        terrain: Int8 (batch, rows, columns).
        base_distances: Int32 (batch, rows, columns): steps to the nearest base.
        endurance: Int64 (battery + 1,), for `get_endurance`.
        battery: The setting, as are `climb_cost` and `recharge`.
    """

    agent_index: Array
    poses: Array
    ages: Array
    altitudes: Array
    charge: Array
    steps_left: Array
    action_masks: Array
    terrain: Array
    base_distances: Array
    endurance: Array
    battery: int
    climb_cost: int
    recharge: bool


class PathBuffers(NamedTuple):
    """The shortest paths from one vehicle. The arrays are int32 planes, in the layout of `grid`.

    Attributes:
        grid: Its `terrain` is overwritten with that of each observation.
        base_distances: Steps to the nearest base.
        distances: Steps from the vehicle.
        queue: The cells in range, nearest first.
    """

    grid: Grid
    base_distances: Array
    distances: Array
    queue: Array

    @classmethod
    def from_grid(cls, grid: Grid) -> PathBuffers:
        """Allocate buffers with a copy of `grid`."""
        grid = grid._replace(terrain=grid.terrain.copy())
        return cls(grid, *np.zeros((3, len(grid.terrain)), np.int32))


class MissionPlanner(Planner[MissionSettings]):
    """A planner for one vehicle of a mission.

    Attributes:
        settings: The env's public settings.
        grid: The layout of its planes.
        endurance: Int64 (battery + 1,): the steps that each charge lasts in the worst case.
    """

    def __init__(self, problem: Problem[MissionSettings], seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.settings = problem.settings
        self.grid, self.endurance = make_grid(self.settings), make_endurance_table(self.settings)

    def decode_state(self, observation: Observation) -> MissionState:
        """Decode observations, and validate the values that kernels index by.

        Args:
            observation: A batch of `"full"` observations.

        Returns:
            The state.

        Raises:
            ValueError: If a pose, an altitude or `index` is out of range.
        """
        settings, altitudes = self.settings, observation["altitudes"]
        team = decode_team(observation, settings)
        agent_index = np.maximum(team.agent_index, 0)
        controlled = altitudes[np.arange(len(altitudes)), agent_index]
        if altitudes.max() >= ALTITUDE_COUNT or controlled.min() < 0:
            raise_invalid_value("an altitude", f"from 0 to {ALTITUDE_COUNT - 1}", altitudes)
        return MissionState(
            agent_index,
            team.poses,
            team.ages,
            altitudes,
            observation["charge"][:, 0].copy(),
            decode_steps_left(observation, settings.horizon),
            observation["action_mask"],
            observation["terrain"],
            observation["homeward"],
            self.endurance,
            settings.battery,
            settings.climb_cost,
            settings.recharge,
        )


@inlined
def _copy_to_plane(grid: Grid, values: Array, plane: Array) -> None:
    for row in range(grid.rows):
        destination = plane[get_cell(grid, row, 0) :]
        for column in range(grid.columns):
            destination[column] = values[row, column]


@inlined
def compute_paths(paths: PathBuffers, state: MissionState, batch_index: int, max_steps: int) -> int:
    """Run the env's breadth-first search from one observation's vehicle.

    Args:
        paths: Receives the result.
        state: The batch.
        batch_index: The observation.
        max_steps: The search radius.

    Returns:
        The number of cells in `paths.queue`. The first is the vehicle's.
    """
    _copy_to_plane(paths.grid, state.terrain[batch_index], paths.grid.terrain)
    _copy_to_plane(paths.grid, state.base_distances[batch_index], paths.base_distances)
    pose = state.poses[batch_index, state.agent_index[batch_index]]
    paths.queue[0] = get_pose_cell(paths.grid, pose)
    return compute_distances(paths.grid, paths.distances, paths.queue, 1, max_steps)


@inlined
def _get_site(poses: Array, vehicle: int) -> tuple[int, int]:
    """Return a vehicle's Voronoi site. Equal poses get distinct sites, to separate them."""
    row, column, heading = poses[vehicle]
    direction = heading
    for other in poses[:vehicle]:
        direction += other[ROW] == row and other[COLUMN] == column and other[HEADING] == heading
    offset = STEP_OFFSETS[direction & 3]
    return row + _SITE_OFFSET * offset[ROW], column + _SITE_OFFSET * offset[COLUMN]


@inlined
def _measure_squared_distance(site: tuple[int, int], row: int, column: int) -> int:
    row_offset, column_offset = site[0] - row, site[1] - column
    return int(row_offset * row_offset + column_offset * column_offset)


@inlined
def mark_teammate_cells(state: MissionState, batch_index: int, mask: Array) -> None:
    """Mark the cells that a Voronoi partition gives to teammates. Ties go to the lower index.

    Args:
        state: The batch.
        batch_index: The observation.
        mask: Bool (rows, columns). Overwritten.
    """
    poses, agent_index = state.poses[batch_index], state.agent_index[batch_index]
    site = _get_site(poses, agent_index)
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            mask[row, column] = False
    for teammate in range(len(poses)):
        if teammate == agent_index or state.ages[batch_index, teammate] > _MAX_AGE:
            continue
        other_site, wins_ties = _get_site(poses, teammate), teammate < agent_index
        for row in range(mask.shape[0]):
            for column in range(mask.shape[1]):
                excess = _measure_squared_distance(site, row, column)
                excess -= _measure_squared_distance(other_site, row, column)
                mask[row, column] |= excess + wins_ties > 0
