"""Batched observations: the view, and the parts of `observation="full"`.

Measurements are listed in order of arrival, and unused entries are −1, or 0 in `readings`.

- `view`: the `"view"` observation.
- `estimate` (cells,): the common estimate, in row-major order.
- `regions` (budget,): the measured regions. A rectangle's index is row span × the number of column
  spans + column span, and a camera's is its action.
- `readings` (budget, 1), or (budget, 12) for a camera: near to far and left to right, with 0
  outside the grid.
- `time_left` (1,): the remaining fraction of the budget.
- `cell` (1,): the camera's cell; 0 for rectangles.
- `serial` (1,): the serial number of this agent's next measurement, which is its index + `n_agents`
  × the measurements that it has taken.
- `serials` (budget,): the serial number of each received reading.
- `announced` (agents,): the region that each agent has announced, if that is its latest message;
  otherwise −1.
"""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from search_envs.compiled.compiling import kernel
from search_envs.recovery.regions import Regions
from search_envs.recovery.settings import RecoverySettings
from search_envs.recovery.state import NO_INDEX, Beliefs, Team, Workspace, Worlds
from search_envs.recovery.timeline import compute_time_left, get_announced_region
from search_envs.recovery.view import write_view
from search_envs.utils.arrays import Array, Indices

MAX_READING = 1e6
"""An upper bound on any reading within the settings' limits."""


class ObservationParts(NamedTuple):
    """The full observation's arrays other than "view", each with a leading batch axis.

    Attributes:
        estimate: float32 (cells,), each cell's probability of a target.
        regions: int64 (budget,), the received readings' regions, in order of arrival; then -1.
        readings: float32 (budget, taps), their values; then 0.
        serials: int64 (budget,), their serial numbers; then -1.
        announced: int64 (agents,), the region that each agent is known to be measuring, or -1.
        serial: int64 (1,), the serial number of this agent's next measurement.
        cell: int64 (1,), the camera's cell; 0 with rectangles.
        time_left: float32 (1,), the fraction of the budget that has not been started.
    """

    estimate: Array
    regions: Array
    readings: Array
    serials: Array
    announced: Array
    serial: Array
    cell: Array
    time_left: Array


def make_part_spaces(settings: RecoverySettings, regions: Regions) -> dict[str, Any]:
    """Return the space of each field of `ObservationParts`, for `settings` and its `regions`."""
    budget, agents, cells = settings.budget, settings.n_agents, settings.cells
    return {
        "estimate": spaces.Box(0, 1, (cells,), np.float32),
        "regions": spaces.Box(NO_INDEX, len(regions) - 1, (budget,), np.int64),
        "readings": spaces.Box(-MAX_READING, MAX_READING, (budget, regions.tap_count), np.float32),
        "serials": spaces.Box(NO_INDEX, agents * budget, (budget,), np.int64),
        "announced": spaces.Box(NO_INDEX, len(regions) - 1, (agents,), np.int64),
        "serial": spaces.Box(0, agents * (budget + 1), (1,), np.int64),
        "cell": spaces.Box(0, cells - 1, (1,), np.int64),
        "time_left": spaces.Box(0, 1, (1,), np.float32),
    }


@kernel
def write_views(
    worlds: Worlds, workspace: Workspace, indices: Indices, agents: Array, views: Array
) -> None:
    """Write the views of some worlds.

    Args:
        worlds: The batch.
        workspace: This thread's scratch arrays.
        indices: int64 (n,), the worlds.
        agents: int64 (n,), the observing agent in each.
        views: float32 (n, view size), overwritten.
    """
    for batch_index, world_index in enumerate(indices):
        write_view(worlds, workspace, world_index, agents[batch_index], views[batch_index])


@kernel
def write_parts(
    team: Team,
    beliefs: Beliefs,
    indices: Indices,
    agents: Array,
    pooled: bool,
    parts: tuple[Array, ...],
) -> None:
    """Write the full observations of some worlds.

    Args:
        team: The batch's team arrays.
        beliefs: The batch's beliefs.
        indices: int64 (n,), the worlds.
        agents: int64 (n,), the observing agent in each.
        pooled: Whether to use the whole team's readings and estimate instead of the agent's.
        parts: The arrays of `ObservationParts` for n observations, overwritten.
    """
    output, agent_count = ObservationParts(*parts), team.agents.shape[1]
    for batch_index, world_index in enumerate(indices):
        agent = agents[batch_index]
        belief_index = -1 if pooled else agent
        for cell in range(output.estimate.shape[1]):
            output.estimate[batch_index, cell] = beliefs.probabilities[
                world_index, belief_index, cell
            ]
        for index, entry in enumerate(beliefs.entries[world_index, belief_index]):
            is_received = index < beliefs.reading_counts[world_index, belief_index]
            output.regions[batch_index, index] = (
                team.log[world_index, entry].region if is_received else NO_INDEX
            )
            output.serials[batch_index, index] = (
                team.log[world_index, entry].serial if is_received else NO_INDEX
            )
            for tap in range(output.readings.shape[2]):
                output.readings[batch_index, index, tap] = (
                    team.readings[world_index, entry, tap] if is_received else 0
                )
        for sender in range(agent_count):
            output.announced[batch_index, sender] = get_announced_region(
                team, world_index, agent, sender
            )
        output.serial[batch_index, 0] = (
            agent + agent_count * team.agents[world_index, agent].started_count
        )
        output.cell[batch_index, 0] = team.agents[world_index, agent].cell
        output.time_left[batch_index, 0] = compute_time_left(team, world_index)
