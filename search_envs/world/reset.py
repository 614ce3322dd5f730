"""The pieces of a reset: clear a world, then add its targets, vehicles and field reports."""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import LANE_COUNT, load_vector, store_vector
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, HEADING, MARGIN, ROW, Grid, get_pose_cell
from search_envs.world.priors import Reports, add_reports, compute_prior_counts
from search_envs.world.random import advance_stream, derive_key, sample_categorical, sample_integer
from search_envs.world.reachability import compute_start_weights
from search_envs.world.sensors import NO_READING
from search_envs.world.state import LAUNCH, TARGET_CELLS, TARGET_COUNT, World, get_grid

RANDOM = -1
"""In `StartConfig.poses`: sample this component."""


class StartConfig(NamedTuple):
    """The distribution of an episode's initial state.

    Attributes:
        min_targets: The smallest number of targets.
        max_targets: The largest number of targets.
        cumulative_weights: float64 (cells,), the cumulative weights of a target's initial cell.
        target_cells: int64 (n,). If not empty, these cells replace the sampled targets.
        launch_cells: int64 (n,), the cells from which vehicles may launch.
        scattered: Whether each vehicle samples its own launch cell.
        poses: int64 (vehicles, 3), the initial poses, with RANDOM for components to sample.
        counts: float32 (2, cells), the belief that the prior map gives.
    """

    min_targets: int
    max_targets: int
    cumulative_weights: Array
    target_cells: Array
    launch_cells: Array
    scattered: bool
    poses: Array
    counts: Array


def make_start_config(
    settings: AreaSettings, grid: Grid, reachable: Array, scattered: bool
) -> StartConfig:
    """Build the distribution of initial states.

    Args:
        settings: The area. Targets start according to its `truth`.
        grid: Its grid.
        reachable: bool (rows, columns), from `find_reachable_cells`.
        scattered: Whether each vehicle samples its own launch cell.

    Returns:
        The configuration, without fixed target cells.

    Raises:
        ValueError: If `prior_map` is 0 in every cell from which a target could be found.
    """
    weights = np.zeros(len(grid.terrain))
    grid.to_maps(weights)[...] = compute_start_weights(settings.apply_truth(), reachable)
    poses = np.full((settings.n_agents, 3), RANDOM)
    if settings.starts is not None:
        poses[:] = [(*start, RANDOM)[:3] for start in settings.starts]
    return StartConfig(
        *settings.n_targets,
        cumulative_weights=weights.cumsum(),
        target_cells=np.empty(0, np.int64),
        launch_cells=grid.to_cells(np.argwhere(reachable)),
        scattered=scattered,
        poses=poses,
        counts=grid.to_planes(compute_prior_counts(settings), padding=1),
    )


@inlined
def copy_counts(source: Array, destination: Array) -> None:
    """Copy the belief `source` to `destination`. Both are contiguous float32 (2, cells)."""
    for block in range(source.size // LANE_COUNT):
        store_vector(destination, block * LANE_COUNT, load_vector(source, block * LANE_COUNT))


@inlined
def initialize_beliefs(world: World, world_index: int, counts: Array) -> None:
    """Copy `counts` (2, cells) to each belief and to the anchor of `world` at `world_index`."""
    for belief in range(world.counts.shape[1]):
        copy_counts(counts, world.counts[world_index, belief])
    if len(world.anchors) > 0:
        copy_counts(counts, world.anchors[world_index])


@inlined
def begin_episode(world: World, world_index: int, start: StartConfig, stream: Any) -> None:
    """Remove a world's targets, take its next episode key, and reset its beliefs to the prior.

    Args:
        world: The batch.
        world_index: The world in the batch.
        start: Supplies the prior.
        stream: The world's STREAM record, which is advanced.
    """
    episode = world.episodes[world_index]
    for slot in range(episode.at_large):
        world.occupancy[world_index, world.targets[world_index, slot].cell] = 0
    episode.key = advance_stream(stream)
    episode.step = episode.targets = episode.at_large = 0
    initialize_beliefs(world, world_index, start.counts)


@inlined
def sample_target_count(episode: Any, start: StartConfig) -> int:
    """Return the number of targets for `episode`, an EPISODE record, in the range of `start`."""
    choice_count = start.max_targets - start.min_targets + 1
    return int(start.min_targets + sample_integer(episode.key, TARGET_COUNT, choice_count))


@inlined
def add_target(world: World, world_index: int, cell: int) -> None:
    """Add a target in `cell` to `world` at `world_index`, before any target has been found."""
    episode = world.episodes[world_index]
    target = world.targets[world_index, episode.targets]
    target.cell, target.name = cell, episode.targets
    world.occupancy[world_index, cell] += 1
    episode.targets += 1
    episode.at_large += 1


@inlined
def spawn_targets(world: World, world_index: int, start: StartConfig) -> None:
    """Add the fixed targets of `start`, or independent samples, to `world` at `world_index`."""
    episode, fixed_count = world.episodes[world_index], len(start.target_cells)
    key, weights = derive_key(episode.key, TARGET_CELLS), start.cumulative_weights
    for index in range(fixed_count or sample_target_count(episode, start)):
        cell = start.target_cells[index] if fixed_count else sample_categorical(key, index, weights)
        add_target(world, world_index, cell)


@inlined
def apply_reports(world: World, world_index: int, reports: Reports) -> None:
    """Sample field reports from `reports`, and add them to `world`'s beliefs at `world_index`."""
    episode, counts = world.episodes[world_index], world.counts[world_index]
    grid, targets = get_grid(world, world_index), world.targets[world_index]
    for belief in range(len(counts)):
        if belief > 0 and reports.loss == 0:
            copy_counts(counts[0], counts[belief])
        else:
            add_reports(grid, reports, episode, targets, belief, counts[belief])


@inlined
def launch_vehicles(world: World, world_index: int, start: StartConfig) -> None:
    """Set the initial poses, and make them known to every agent.

    Args:
        world: The batch.
        world_index: The world in the batch.
        start: The launch cells and any fixed poses. Sampled headings rotate from one vehicle to
            the next, so that a team disperses.
    """
    key, grid = derive_key(world.episodes[world_index].key, LAUNCH), get_grid(world, world_index)
    for agent in range(len(start.poses)):
        pose, fixed = world.poses[world_index, agent], start.poses[agent]
        cells, heading = start.launch_cells, (sample_integer(key, 0, 4) + agent) % 4
        cell = cells[sample_integer(key, 1 + agent * start.scattered, len(cells))]
        pose[ROW] = cell // grid.stride - MARGIN if fixed[ROW] == RANDOM else fixed[ROW]
        pose[COLUMN] = cell % grid.stride if fixed[COLUMN] == RANDOM else fixed[COLUMN]
        pose[HEADING] = heading if fixed[HEADING] == RANDOM else fixed[HEADING]
        world.trails[world_index, 0, agent] = get_pose_cell(grid, pose)
        world.moves[world_index, agent], world.finds[world_index, agent] = Action.HOVER.value, 0
        for tap in range(world.readings.shape[2]):
            world.readings[world_index, agent, tap] = NO_READING
        for belief in range(world.heard.shape[1]):
            world.ages[world_index, belief, agent] = 0
            for component in range(3):
                world.heard[world_index, belief, agent, component] = pose[component]
