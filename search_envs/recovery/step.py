"""The compiled reset and step of the ActiveSearch environments, and their sensor models."""

from search_envs.compiled.compiling import inlined, kernel
from search_envs.recovery.estimate import clear_belief, compute_squared_error, update_belief
from search_envs.recovery.gibbs import write_design_row
from search_envs.recovery.regions import TAP_DEPTHS, RegionTables
from search_envs.recovery.settings import AMPLITUDE_SPREAD
from search_envs.recovery.state import MAP_STREAM, NOISE_STREAM, Parameters, Workspace, Worlds
from search_envs.recovery.timeline import (
    advance_turn,
    clear_team,
    receive_messages,
    start_measurement,
)
from search_envs.recovery.view import write_view
from search_envs.utils.arrays import Array, Indices
from search_envs.world.random import Bits, advance_stream, derive_key, sample_integer, sample_normal


@kernel
def reset_worlds(worlds: Worlds, streams: Array, indices: Indices) -> None:
    """Start the next episode of some worlds.

    Args:
        worlds: The batch, modified in place.
        streams: `STREAM` (worlds,), each world's seed and episode counter.
        indices: int64 (n,), the worlds to reset.
    """
    for world_index in indices:
        episode = worlds.team.episodes[world_index]
        episode.key = advance_stream(streams[world_index])
        _sample_targets(
            worlds.parameters, derive_key(episode.key, MAP_STREAM), worlds.maps[world_index]
        )
        clear_team(worlds.team, world_index)
        for belief_index in range(worlds.beliefs.reading_counts.shape[1]):
            clear_belief(worlds.parameters, worlds.beliefs, world_index, belief_index)
        episode.error = compute_squared_error(
            worlds.beliefs.probabilities[world_index, -1], worlds.maps[world_index]
        )


@kernel
def step_worlds(
    worlds: Worlds,
    actions: Array,
    rewards: Array,
    done: Array,
    workspace: Workspace,
    views: Array,
    start: int,
    stop: int,
) -> None:
    """Start one measurement in each running world, and advance to its next turn.

    The reward is the decrease in the pooled estimate's squared error, less the travel cost.

    Args:
        worlds: The batch, modified in place.
        actions: int64 (worlds, 2) for rectangles, or (worlds, 1) for a camera.
        rewards: float64 (worlds,), overwritten; 0 for a world that is already done.
        done: bool (worlds,), updated.
        workspace: This thread's scratch arrays.
        views: float32 (worlds, view size), overwritten with the view of each next agent.
        start: The first world to step.
        stop: One past the last.
    """
    for world_index in range(start, stop):
        rewards[world_index] = 0.0
        if not done[world_index]:
            episode = worlds.team.episodes[world_index]
            travel = _take_measurement(worlds, workspace, world_index, actions[world_index])
            advance_turn(worlds.parameters, worlds.team, worlds.beliefs, world_index)
            done[world_index] = episode.finished == worlds.team.log.shape[1]
            _update_beliefs(worlds, workspace, world_index, done[world_index])
            error = compute_squared_error(
                worlds.beliefs.probabilities[world_index, -1], worlds.maps[world_index]
            )
            rewards[world_index] = episode.error - error - worlds.parameters.travel_cost * travel
            episode.error = error
        write_view(
            worlds, workspace, world_index, worlds.team.turn[world_index], views[world_index]
        )


@inlined
def _take_measurement(
    worlds: Worlds, workspace: Workspace, world_index: int, action: Array
) -> float:
    """Start the measurement that `action` selects, and return its travel time.

    The map is static, so the reading is drawn here. No belief receives it before its end time.
    """
    team, tables, true_map = worlds.team, worlds.tables, worlds.maps[world_index]
    entry, region = team.episodes[world_index].started, action[0]
    key = derive_key(derive_key(team.episodes[world_index].key, NOISE_STREAM), entry)
    if worlds.parameters.is_camera:
        _read_wedge(tables.wedge_cells[region], true_map, key, team.readings[world_index, entry])
    else:
        region = region * len(tables.column_spans) + action[1]
        team.readings[world_index, entry, 0] = _read_rectangle(
            tables, true_map, region, key, workspace.gibbs.design_row
        )
    return start_measurement(worlds.parameters, team, world_index, region)


@inlined
def _update_beliefs(
    worlds: Worlds, workspace: Workspace, world_index: int, update_all: bool
) -> None:
    """Update the pooled belief, and that of the next agent or, with `update_all`, every agent."""
    team, beliefs = worlds.team, worlds.beliefs
    pooled_index = beliefs.reading_counts.shape[1] - 1
    for belief_index in range(pooled_index + 1):
        if belief_index == pooled_index:
            reading_count = team.episodes[world_index].finished
        elif belief_index == team.turn[world_index] or update_all:
            entries = beliefs.entries[world_index, belief_index]
            applied_count = beliefs.reading_counts[world_index, belief_index]
            reading_count = receive_messages(
                team, world_index, belief_index, entries, applied_count
            )
        else:
            continue
        update_belief(worlds, workspace, world_index, belief_index, reading_count)


@inlined
def _sample_targets(parameters: Parameters, key: Bits, true_map: Array) -> None:
    """Fill `true_map` with targets on distinct, uniformly drawn cells, by Floyd's algorithm."""
    for cell in range(len(true_map)):
        true_map[cell] = 0
    target_count = parameters.min_targets + sample_integer(
        key, 0, parameters.max_targets - parameters.min_targets + 1
    )
    for max_cell in range(len(true_map) - target_count, len(true_map)):
        cell = sample_integer(key, 2 * max_cell + 1, max_cell + 1)
        amplitude = parameters.amplitude * (
            1 + AMPLITUDE_SPREAD * sample_normal(key, 2 * max_cell + 2)
        )
        true_map[max_cell if true_map[cell] else cell] = amplitude


@inlined
def _read_rectangle(
    tables: RegionTables, true_map: Array, region: int, key: Bits, design_row: Array
) -> float:
    """Return (the sum of the rectangle's signals) / √area + N(0, 1). Overwrites `design_row`."""
    write_design_row(design_row, region, tables.row_spans, tables.column_spans)
    reading = sample_normal(key, 0)
    for cell in range(len(true_map)):
        if true_map[cell]:
            reading += design_row[cell] * true_map[cell]
    return reading


@inlined
def _read_wedge(cells: Array, true_map: Array, key: Bits, readings: Array) -> None:
    """Set each tap's reading to its cell's signal + N(0, depth²), or to 0 outside the grid."""
    for tap, cell in enumerate(cells):
        readings[tap] = (
            true_map[cell] + TAP_DEPTHS[tap] * sample_normal(key, tap) if cell >= 0 else 0
        )
