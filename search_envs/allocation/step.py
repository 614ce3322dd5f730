"""The compiled reset and step of the allocation environment, for a batch of worlds."""

from search_envs.allocation.observations import (
    TIME_LEFT,
    VEHICLES_LEFT,
    compute_distance,
    mark_assigned,
    write_belief_features,
    write_travel_costs,
)
from search_envs.allocation.prior import add_prior
from search_envs.allocation.state import AllocationState
from search_envs.compiled.compiling import inlined, kernel
from search_envs.utils.arrays import Array, Indices
from search_envs.world.grid import COLUMN, ROW
from search_envs.world.pieces import count_team_finds, is_episode_over
from search_envs.world.random import Bits, derive_key, sample_categorical, uniform
from search_envs.world.reset import (
    RANDOM,
    StartConfig,
    add_target,
    begin_episode,
    launch_vehicles,
    sample_target_count,
    spawn_targets,
)
from search_envs.world.rules import Rules, compose_advance
from search_envs.world.state import TARGET_CELLS, World

_MAX_REJECTIONS = 16
_advance_world = compose_advance(Rules())


@inlined
def _sample_empty_cell(
    key: Bits, cumulative_weights: Array, weights: Array, occupancy: Array
) -> int:
    """Sample a cell without a target, in proportion to its weight, by rejection sampling."""
    for attempt in range(_MAX_REJECTIONS):
        cell = sample_categorical(key, attempt, cumulative_weights)
        if occupancy[cell] == 0:
            return cell
    # Occupied cells hold nearly all the weight: use reservoir sampling over the empty ones.
    total = 0.0
    for candidate in range(len(weights)):
        if occupancy[candidate] == 0 and weights[candidate] > 0:
            total += weights[candidate]
            if uniform(key, _MAX_REJECTIONS + candidate) < weights[candidate] / total:
                cell = candidate
    return cell


@inlined
def _spawn_distinct_targets(
    world: World, world_index: int, start: StartConfig, weights: Array
) -> None:
    episode = world.episodes[world_index]
    key = derive_key(episode.key, TARGET_CELLS)
    for target_index in range(sample_target_count(episode, start)):
        cell = _sample_empty_cell(
            derive_key(key, target_index),
            start.cumulative_weights,
            weights,
            world.occupancy[world_index],
        )
        add_target(world, world_index, cell)


@inlined
def _update_view(world: World, world_index: int, state: AllocationState) -> None:
    progress, view = state.progress[world_index], state.views[world_index]
    if progress.turn == 0:
        write_belief_features(world.grid, world.counts[world_index, 0], state.reachable, view)
    if progress.launched and state.travel_cost > 0:
        write_travel_costs(
            world.grid, world.poses[world_index, progress.turn], state.travel_cost, view
        )
    view[TIME_LEFT] = 1 - world.episodes[world_index].step / world.horizon
    view[VEHICLES_LEFT] = 1 - progress.turn / world.poses.shape[1]


@inlined
def _assign_vehicle(world: World, world_index: int, state: AllocationState, action: int) -> float:
    """Move the next vehicle to the cell `action` if it is reachable, and return the reward."""
    progress = state.progress[world_index]
    pose, distance = world.poses[world_index, progress.turn], 0
    row, column = divmod(action, world.grid.columns)
    if state.reachable[row, column]:
        distance = compute_distance(pose, row, column) * progress.launched
        pose[ROW], pose[COLUMN] = row, column
    progress.flown += distance
    progress.turn += 1
    find_count = 0
    if progress.turn < world.poses.shape[1]:
        mark_assigned(world.grid, pose, state.views[world_index])
    else:
        progress.turn, progress.launched = 0, True
        _advance_world(world, world_index)
        find_count = count_team_finds(world, world_index)
    return find_count - state.travel_cost * distance


@kernel
def reset_worlds(
    world: World,
    state: AllocationState,
    start: StartConfig,
    streams: Array,
    indices: Indices,
) -> None:
    """Start the next episode of some worlds.

    Args:
        world: The batch, modified in place.
        state: The batch's allocation state, modified in place.
        start: The initial poses and the distribution of targets.
        streams: `STREAM` (worlds,), each world's seed and episode counter.
        indices: int64 (n,), the worlds to reset.
    """
    for world_index in indices:
        begin_episode(world, world_index, start, streams[world_index])
        if len(start.target_cells) > 0:
            spawn_targets(world, world_index, start)
        else:
            _spawn_distinct_targets(world, world_index, start, state.start_weights)
        launch_vehicles(world, world_index, start)
        add_prior(world, world_index, state.prior)
        progress = state.progress[world_index]
        progress.turn = progress.flown = 0
        progress.launched = start.poses[0, ROW] != RANDOM
        _update_view(world, world_index, state)


@kernel
def step_worlds(
    world: World,
    state: AllocationState,
    actions: Array,
    rewards: Array,
    done: Array,
    start_index: int,
    stop_index: int,
) -> None:
    """Assign one vehicle in each running world. After a round's last vehicle, step that world.

    Args:
        world: The batch, modified in place.
        state: The batch's allocation state, modified in place.
        actions: int64 (worlds,), row-major cell indices.
        rewards: float64 (worlds,), overwritten with finds less travel cost; 0 if already done.
        done: bool (worlds,), updated.
        start_index: The first world to step.
        stop_index: One past the last.
    """
    for world_index in range(start_index, stop_index):
        rewards[world_index] = 0
        if not done[world_index]:
            rewards[world_index] = _assign_vehicle(world, world_index, state, actions[world_index])
            done[world_index] = is_episode_over(world, world_index)
            _update_view(world, world_index, state)
