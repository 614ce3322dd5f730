"""The arrays that hold a batch of ActiveSearch worlds.

In the shapes below, `width` is the cell count rounded up to a multiple of `LANE_COUNT`. An entry
is an index into `Team.log`.
"""

from typing import NamedTuple

import numpy as np

from search_envs.compiled.handles import Handle, select_constant_axes
from search_envs.compiled.simd import LANE_COUNT, allocate_aligned, round_up_to_lanes
from search_envs.recovery.gibbs import MAX_DEVIATES, SLOT, SLOT_COUNT, Scratch, make_scratch
from search_envs.recovery.regions import DEPTH, Regions, RegionTables
from search_envs.recovery.settings import DEFAULT_SHAPE, RecoverySettings
from search_envs.utils.arrays import Array

CHAIN_COUNT = 3
NO_INDEX = -1
MAP_STREAM, NOISE_STREAM, DURATION_STREAM, RADIO_STREAM = range(4)
"""The independent streams that are derived from an episode's random key."""


class Parameters(NamedTuple):
    """The `RecoverySettings` that kernels read. `speed` is infinite if there is no travel."""

    rows: int
    columns: int
    min_targets: int
    max_targets: int
    amplitude: float
    is_camera: bool
    speed: float
    travel_cost: float
    duration_spread: float
    message_loss: float
    message_delay: float
    announce: bool


EPISODE = np.dtype(
    [
        ("key", np.uint64),
        ("time", np.float64),
        ("started", np.int64),
        ("finished", np.int64),
        ("error", np.float64),
    ]
)
"""The random key, the clock, the counts of measurements, and the pooled estimate's error."""
AGENT = np.dtype([("active_entry", np.int64), ("started_count", np.int64), ("cell", np.int64)])
"""The entry in progress or `NO_INDEX`, the number of measurements started, and a camera's cell."""
MEASUREMENT = np.dtype(
    [("agent", np.int64), ("serial", np.int64), ("region", np.int64), ("end", np.float64)]
)
"""`serial` is agent + n_agents × that agent's earlier measurements; `end` is the finish time."""
ANNOUNCEMENT, READING = range(2)
"""The message types. A message's number is 2 × entry + type."""


class Team(NamedTuple):
    """The measurements and messages of each world.

    Attributes:
        episodes: `EPISODE` (worlds,).
        turn: int64 (worlds,), the agent that acts next.
        agents: `AGENT` (worlds, agents).
        log: `MEASUREMENT` (worlds, budget), in order of start.
        readings: float32 (worlds, budget, taps), by entry.
        arrival_times: float64 (worlds, receiver, 2 × budget), by message number; infinite unless
            the message is in transit.
        latest_messages: int64 (worlds, receiver, sender), the highest message number delivered.
    """

    episodes: Array
    turn: Array
    agents: Array
    log: Array
    readings: Array
    arrival_times: Array
    latest_messages: Array


class Beliefs(NamedTuple):
    """One belief per agent, then one that pools all readings. A single agent has only the last.

    The arrays of the unused sensor type are empty.

    Attributes:
        reading_counts: int64 (worlds, beliefs), the number of valid `entries`.
        entries: int64 (worlds, beliefs, budget), the entries received, in order of arrival.
        probabilities: float32 (worlds, beliefs, width), each cell's probability of a target.
        totals: For a camera, float64 (worlds, beliefs, 2, cells): each cell's sums of precision
            and of precision × reading.
        gram: For rectangles, `Statistics.gram` with leading axes (worlds, beliefs).
        terms: For rectangles, `Statistics.terms` with the same leading axes.
        chains: For rectangles, `SLOT` (worlds, beliefs, `CHAIN_COUNT`, `SLOT_COUNT`).
    """

    reading_counts: Array
    entries: Array
    probabilities: Array
    totals: Array
    gram: Array
    terms: Array
    chains: Array


class Worlds(NamedTuple):
    """A batch of worlds.

    Attributes:
        parameters: Shared by all worlds.
        maps: float32 (worlds, cells), each cell's true signal; 0 without a target.
        team: The measurements and messages.
        beliefs: The common estimates.
        tables: The regions, shared by all worlds.
    """

    parameters: Parameters
    maps: Array
    team: Team
    beliefs: Beliefs
    tables: RegionTables


class Workspace(NamedTuple):
    """Scratch arrays for one thread.

    Attributes:
        gibbs: The sampler's scratch arrays.
        deviates: float64 (budget + 1, `CHAIN_COUNT` × `MAX_DEVIATES`). By reading count, a sweep's
            normal deviates, which are the same in every episode; NaN until first used. A step
            takes 6% longer without this cache.
        uncertainties: float32 (row, column), with a zero margin of at least `DEPTH` cells.
        sums: float32 (rows + 5, column spans), for the view of rectangles. The rows of this and of
            `uncertainties` have `LANE_COUNT` extra elements, for the last vector load.
    """

    gibbs: Scratch
    deviates: Array
    uncertainties: Array
    sums: Array


def make_worlds(settings: RecoverySettings, regions: Regions, world_count: int) -> Worlds:
    """Allocate a batch of worlds, which must be reset before use.

    Args:
        settings: The settings of every world.
        regions: The regions of `settings.sensor`.
        world_count: The batch size.

    Returns:
        The zeroed arrays.
    """
    parameters = Parameters(
        *settings.shape,
        *settings.n_targets,
        settings.amplitude,
        settings.sensor == "camera",
        settings.speed or np.inf,
        settings.travel_cost or 0.0,
        settings.duration_spread,
        settings.message_loss,
        settings.message_delay,
        settings.announce,
    )
    agent_count, budget = settings.n_agents, settings.budget
    team = Team(
        np.zeros(world_count, EPISODE),
        np.zeros(world_count, np.int64),
        np.zeros((world_count, agent_count), AGENT),
        np.zeros((world_count, budget), MEASUREMENT),
        np.zeros((world_count, budget, regions.tap_count), np.float32),
        np.zeros((world_count, agent_count, 2 * budget)),
        np.zeros((world_count, agent_count, agent_count), np.int64),
    )
    return Worlds(
        parameters,
        np.zeros((world_count, settings.cells), np.float32),
        team,
        _make_beliefs(settings, world_count),
        regions.get_tables(),
    )


def make_workspace(settings: RecoverySettings) -> Workspace:
    """Return one thread's scratch arrays for worlds with these `settings`."""
    rows, columns = settings.shape
    return Workspace(
        make_scratch(settings.cells),
        np.full(
            (settings.budget + 1, CHAIN_COUNT * MAX_DEVIATES * (settings.sensor != "camera")),
            np.nan,
        ),
        allocate_aligned(
            (rows + 2 * DEPTH, round_up_to_lanes(columns) + 2 * DEPTH + LANE_COUNT), 0
        ),
        allocate_aligned(
            (rows + 5, round_up_to_lanes(columns * (columns + 1) // 2) + LANE_COUNT), 0
        ),
    )


_AXES = {
    "parameters.rows": "size",
    "parameters.columns": "size",
    "parameters.is_camera": "size",
    "maps": "world size",
    "tables.row_spans": "size size",
    "tables.column_spans": "size size",
    "beliefs.probabilities": "world belief size",
    "beliefs.gram": "world belief size size",
    "beliefs.terms": "world belief size size",
    "beliefs.chains": "world belief size size",
    "gibbs.design_row": "size",
    "gibbs.residual": "size size",
    "uncertainties": "size size",
    "sums": "size size",
}


def make_handle(fields: Worlds | Workspace, settings: RecoverySettings) -> Handle:
    """Wrap arrays for the kernels.

    Args:
        fields: The arrays.
        settings: On the default grid, the sizes in `_AXES` are compile-time constants. A step
            takes 8% longer without that.

    Returns:
        The handle.
    """
    return Handle(
        fields, select_constant_axes(_AXES, ["size"] if settings.shape == DEFAULT_SHAPE else [])
    )


def _make_beliefs(settings: RecoverySettings, world_count: int) -> Beliefs:
    leading_shape = (world_count, settings.n_agents + (settings.n_agents > 1))
    cells = settings.cells
    independent_cells, coupled_cells = (cells, 0) if settings.sensor == "camera" else (0, cells)
    return Beliefs(
        np.zeros(leading_shape, np.int64),
        np.zeros((*leading_shape, settings.budget), np.int64),
        allocate_aligned((*leading_shape, round_up_to_lanes(cells)), 0),
        np.zeros((*leading_shape, 2, independent_cells)),
        allocate_aligned((*leading_shape, coupled_cells, round_up_to_lanes(coupled_cells)), 0),
        allocate_aligned((*leading_shape, 3, round_up_to_lanes(coupled_cells)), 0),
        np.zeros((*leading_shape, CHAIN_COUNT if coupled_cells else 0, SLOT_COUNT), SLOT),
    )
