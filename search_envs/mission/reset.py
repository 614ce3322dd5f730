"""The reset of a mission: its level, base and prior, and the reading of the launch cell."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined, kernel, subroutine
from search_envs.compiled.simd import allocate_aligned
from search_envs.flight.kernels import Batch
from search_envs.mission import landscape, pieces, target_motion, yields
from search_envs.mission.actions import UNREACHABLE, compute_distances
from search_envs.mission.camera import LOW, MAX_LOG_ODDS
from search_envs.mission.landscape import Clue, LevelPieces
from search_envs.mission.settings import MAX_LEVELS, TEST_LEVEL_COUNT, TEST_SETS, MissionSettings
from search_envs.mission.state import MissionWorld
from search_envs.utils.arrays import Array, Indices
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, Grid, get_cell, get_pose_cell
from search_envs.world.random import derive_key, sample_integer
from search_envs.world.reset import (
    StartConfig,
    apply_reports,
    begin_episode,
    initialize_beliefs,
    launch_vehicles,
    spawn_targets,
)
from search_envs.world.state import OWN, get_grid

NO_LEVEL = -1
"""The level number of a user's own area. In `requested_levels`: sample a level."""
_LEVEL_ROOT_KEY = np.uint64(0x4C4556454C)
"""Training level n has subkey n of this key. The test sets follow in order, from MAX_LEVELS on."""


class LevelGenerator(NamedTuple):
    """The parameters and workspaces of a mission's reset.

    On a user's own area, the last three arrays have length 0. A call uses only its first world's
    row of `queues`, `workspace` and `cumulative_weights`, which then stays in the CPU cache, and
    which no other thread uses.

    Attributes:
        first_level: The subkey index of the set's level 0.
        level_count: The number of levels to sample from, or 0 on a user's own area.
        wrong_priors: The probability that a level's last known position is wrong.
        stay_weight: The believed value of that setting.
        true_stay_weight: Its true value.
        prior_strength: float32 (cells,), the factor on the prior's log odds.
        levels: int64 (worlds,), each world's level number within the set, or NO_LEVEL.
        requested_levels: int64 (worlds,), the level that a reset must generate, or NO_LEVEL.
        queues: int32 (worlds, cells + vehicles), for `compute_distances`.
        workspace: float32 (worlds, 2, cells).
        cumulative_weights: float64 (worlds, cells), a level's value for `StartConfig`.
        launch_cells: int64 (worlds, 1), each level's base.
    """

    first_level: int
    level_count: int
    wrong_priors: float
    stay_weight: float
    true_stay_weight: float
    prior_strength: Array
    levels: Array
    requested_levels: Array
    queues: Array
    workspace: Array
    cumulative_weights: Array
    launch_cells: Array


def make_level_generator(settings: MissionSettings, grid: Grid, world_count: int) -> LevelGenerator:
    """Return the generator for `world_count` worlds of `settings`, whose grid is `grid`."""
    first_level, strength = 0, settings.prior_strength
    if settings.has_test_levels:
        first_level = MAX_LEVELS + TEST_LEVEL_COUNT * TEST_SETS.index(settings.levels)
    cell_count, area_count = len(grid.terrain), world_count * settings.is_generated
    return LevelGenerator(
        first_level,
        (settings.level_count or MAX_LEVELS) if settings.is_generated else 0,
        settings.wrong_priors or 0.0,
        settings.stay_weight or math.inf,
        settings.apply_truth().stay_weight or math.inf,
        grid.to_planes(np.broadcast_to(0 if strength is None else strength, settings.shape)),
        levels=np.full(world_count, NO_LEVEL, np.int64),
        requested_levels=np.full(world_count, NO_LEVEL, np.int64),
        queues=np.zeros((world_count, cell_count + settings.n_agents), np.int32),
        workspace=allocate_aligned((area_count, 2, cell_count), 0),
        cumulative_weights=np.zeros((area_count, cell_count)),
        launch_cells=np.zeros((area_count, 1), np.int64),
    )


@subroutine
def _initialize_aircraft(world: MissionWorld, world_index: int, queue: Array) -> None:
    """Make each launch cell a base, and reset each vehicle's altitude, charge and action mask."""
    mission, grid, poses = world.family, get_grid(world, world_index), world.poses[world_index]
    for agent in range(len(poses)):
        queue[agent] = get_pose_cell(grid, poses[agent])
    compute_distances(grid, mission.homeward[world_index], queue, len(poses), UNREACHABLE)
    for agent in range(len(poses)):
        aircraft = mission.aircraft[world_index, agent]
        aircraft.altitude, aircraft.charge = LOW, mission.battery
        aircraft.lost = aircraft.launch_finds = mission.costs[world_index, agent] = 0
        pieces.update_action_mask(world, world_index, agent, poses[agent])


@inlined
def _write_start_weights(
    world: MissionWorld, world_index: int, clue: Clue, preferences: Array, weights: Array
) -> None:
    """Write the density of `clue` times `preferences`, or 0 beyond one charge's round trip."""
    grid, homeward = get_grid(world, world_index), world.family.homeward[world_index]
    max_distance = world.family.battery // 2
    for row in range(grid.rows):
        for column in range(grid.stride):
            cell = np.uint64(get_cell(grid, row, column))
            weight = preferences[cell] * landscape.compute_clue_weight(clue, row, column)
            weights[cell] = weight if homeward[cell] <= max_distance else 0


@subroutine
def write_level_tables(
    world: MissionWorld, world_index: int, generator: LevelGenerator, workspace: Array
) -> None:
    """Derive a generated level's visibility and motion tables from its cover and terrain.

    Args:
        world: A batch with one area per world.
        world_index: The world in the batch.
        generator: Gives the stay weights.
        workspace: float32 (2, cells). On return, row 0 holds each cell's target preference.
    """
    maps, areas, grid = world.family.maps, world.areas, get_grid(world, world_index)
    cover, visibility = maps.cover[world_index], maps.visibility[world_index]
    for cell in range(len(cover)):
        is_open = grid.terrain[cell] != CLOSED
        visibility[cell] = landscape.VISIBILITY[np.uint8(cover[cell])] if is_open else 0
    preferences, buffer = workspace[0], workspace[1]
    stay_weight = generator.stay_weight / world.family.belief_period
    target_motion.write_preferences(grid, cover, preferences)
    target_motion.write_exits(
        grid, preferences, generator.true_stay_weight, areas.exits[world_index]
    )
    target_motion.write_inflow(grid, preferences, stay_weight, buffer, areas.inflow[world_index])


def _compose_level(level_pieces: LevelPieces) -> Callable[..., StartConfig]:
    generate_clues, generate_cover, generate_terrain = level_pieces

    @inlined
    def generate_level(
        world: MissionWorld,
        world_index: int,
        start: StartConfig,
        generator: LevelGenerator,
        scratch_index: int,
    ) -> StartConfig:
        """Generate a level and launch the vehicles. Return `start` with its target weights."""
        grid, poses = get_grid(world, world_index), world.poses[world_index]
        cover, prior = world.family.maps.cover[world_index], world.family.maps.prior[world_index]
        workspace, bases = generator.workspace[scratch_index], generator.launch_cells[world_index]
        cumulative_weights = generator.cumulative_weights[scratch_index]
        level = generator.requested_levels[world_index]
        if level == NO_LEVEL:
            sampling_key = derive_key(world.episodes[world_index].key, OWN)
            level = sample_integer(sampling_key, 0, generator.level_count)
        generator.levels[world_index] = level
        key = derive_key(_LEVEL_ROOT_KEY, generator.first_level + level)
        believed_clue, true_clue = generate_clues(grid, key, generator.wrong_priors)
        bases[0] = generate_cover(grid, key, believed_clue, cover, workspace)
        level_start = StartConfig(
            start.min_targets,
            start.max_targets,
            cumulative_weights,
            start.target_cells,
            bases,
            start.scattered,
            start.poses,
            start.counts,
        )
        launch_vehicles(world, world_index, level_start)
        for pose in poses:  # A base that `starts` or a reset option fixes also lies on a path.
            cover[get_pose_cell(grid, pose)] = landscape.Cover.PATH.value
        generate_terrain(grid, key, poses, workspace)
        _initialize_aircraft(world, world_index, generator.queues[scratch_index])
        write_level_tables(world, world_index, generator, workspace)

        preferences, true_weights = workspace[0], workspace[1]
        _write_start_weights(world, world_index, believed_clue, preferences, prior)
        _write_start_weights(world, world_index, true_clue, preferences, true_weights)
        believed_total = true_total = 0.0
        for cell in range(len(prior)):
            believed_total += prior[cell]
            true_total += true_weights[cell]
            cumulative_weights[cell] = true_total
        for cell in range(len(prior)):
            prior[cell] *= np.float32(grid.rows * grid.columns / believed_total)
        return level_start

    return generate_level


@inlined
def _approximate_log(value: np.float32) -> np.float32:
    """Return ln(value) to four decimals, as 32 · atanh((r − 1) / (r + 1)) with r = value^(1/16).

    It is faster than `log`, and rounds identically on every processor.
    """
    root = np.sqrt(np.sqrt(np.sqrt(np.sqrt(value))))
    ratio = (root - np.float32(1)) / (root + np.float32(1))
    square = ratio * ratio
    series = np.float32(1 / 3) + square * (np.float32(1 / 5) + square * np.float32(1 / 7))
    return np.float32(np.float32(32) * ratio * (np.float32(1) + square * series))


@inlined
def write_prior_counts(prior: Array, strength: Array, counts: Array) -> None:
    """Convert a prior to a belief whose a − b is `strength` · ln(`prior`), with min(a, b) = 1.

    Args:
        prior: float32 (cells,), with a mean of 1 over the open cells.
        strength: float32 (cells,).
        counts: float32 (2, cells), the output.
    """
    floor, zero, one = np.float32(math.exp(-MAX_LOG_ODDS)), np.float32(0), np.float32(1)
    for cell in range(len(prior)):
        odds = strength[cell] * _approximate_log(max(prior[cell], floor))
        counts[ALPHA, cell], counts[BETA, cell] = one + max(odds, zero), one + max(-odds, zero)


@kernel
def fill_prior_counts(prior: Array, strength: Array, counts: Array) -> None:
    """Call `write_prior_counts(prior, strength, counts)` from Python."""
    write_prior_counts(prior, strength, counts)


@functools.cache
def compose_reset(level_pieces: LevelPieces) -> Callable[..., None]:
    """Return the reset kernel for `level_pieces`. A shifted set is thus compiled only if used."""
    generate_level = _compose_level(level_pieces)

    @kernel
    def reset_missions(
        generator: LevelGenerator, batch: Batch, start: StartConfig, indices: Indices
    ) -> None:
        """Begin the next episode of some worlds.

        Args:
            generator: The range of levels, and workspaces.
            batch: The task's arrays.
            start: The initial state. A level replaces its launch cells, weights and prior.
            indices: The worlds to reset.
        """
        world, mission = batch.world, batch.world.family
        for world_index in indices:
            scratch_index = indices[0]
            begin_episode(world, world_index, start, batch.streams[world_index])
            if generator.level_count:
                level_start = generate_level(world, world_index, start, generator, scratch_index)
                spawn_targets(world, world_index, level_start)
                prior, counts = mission.maps.prior[world_index], world.counts[world_index, 0]
                write_prior_counts(prior, generator.prior_strength, counts)
                initialize_beliefs(world, world_index, counts)
            else:
                launch_vehicles(world, world_index, start)
                _initialize_aircraft(world, world_index, generator.queues[scratch_index])
                spawn_targets(world, world_index, start)
            apply_reports(world, world_index, batch.reports)
            yields.update_all_yields(world, world_index)
            pieces.aim_cameras(world, world_index)
            pieces.read_cameras(world, world_index)
            pieces.apply_camera_readings(world, world_index)
            finds = world.finds[world_index]
            for agent in range(len(finds)):  # A reset has no reward; the first step pays these.
                mission.aircraft[world_index, agent].launch_finds, finds[agent] = finds[agent], 0

    return reset_missions
