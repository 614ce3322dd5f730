"""The event simulation of a team: measurements start and end, and messages arrive or are lost.

Time is in units of one measurement's mean duration. The log entry `entry` causes two messages,
numbered 2 × entry + `ANNOUNCEMENT` (at its start) and 2 × entry + `READING` (at its end).

At time 0 the agents each start a measurement, in index order. The clock then advances to the end of
the next measurement, whose agent has the turn; ties go to the lowest index. The last step runs
until all measurements have ended. With equal durations and a perfect radio, decision t of a team of
M has readings 1 to t − M. An agent that is not in turn observes what it knew at its last turn, and
all agents know how much of the budget has been started.
"""

import math

from search_envs.compiled.compiling import inlined
from search_envs.recovery.state import (
    ANNOUNCEMENT,
    DURATION_STREAM,
    NO_INDEX,
    RADIO_STREAM,
    READING,
    Beliefs,
    Parameters,
    Team,
)
from search_envs.utils.arrays import Array
from search_envs.world.random import derive_key, uniform


@inlined
def clear_team(team: Team, world_index: int) -> None:
    """Reset the clock, agents and messages of `team` in world `world_index`."""
    episode = team.episodes[world_index]
    episode.time = 0.0
    episode.started = episode.finished = team.turn[world_index] = 0
    for agent_index, agent in enumerate(team.agents[world_index]):
        agent.active_entry, agent.started_count, agent.cell = NO_INDEX, 0, 0
        for sender in range(team.latest_messages.shape[2]):
            team.latest_messages[world_index, agent_index, sender] = NO_INDEX
        for message in range(team.arrival_times.shape[2]):
            team.arrival_times[world_index, agent_index, message] = math.inf


@inlined
def compute_time_left(team: Team, world_index: int) -> float:
    """Return the fraction of the budget that `team` has not started in world `world_index`."""
    return float(1 - team.episodes[world_index].started / team.log.shape[1])


@inlined
def compute_travel_time(parameters: Parameters, row_offset: int, column_offset: int) -> float:
    """Return the time to move (`row_offset`, `column_offset`) cells at `parameters.speed`."""
    return math.sqrt(row_offset * row_offset + column_offset * column_offset) / parameters.speed


@inlined
def start_measurement(parameters: Parameters, team: Team, world_index: int, region: int) -> float:
    """Log a measurement by the agent whose turn it is, and announce it if enabled.

    Args:
        parameters: The batch's parameters.
        team: Modified in place.
        world_index: The world.
        region: The index of the region to measure.

    Returns:
        The travel time before the measurement; 0 for a rectangle.
    """
    episode, agent_index = team.episodes[world_index], team.turn[world_index]
    agent, measurement = (
        team.agents[world_index, agent_index],
        team.log[world_index, episode.started],
    )
    travel = 0.0
    if parameters.is_camera:
        row, column = divmod(region // 4, parameters.columns)
        old_row, old_column = divmod(agent.cell, parameters.columns)
        travel = compute_travel_time(parameters, row - old_row, column - old_column)
        agent.cell = region // 4
    measurement.agent, measurement.region = agent_index, region
    measurement.serial = agent_index + team.agents.shape[1] * agent.started_count
    deviation = 2 * uniform(derive_key(episode.key, DURATION_STREAM), measurement.serial) - 1
    measurement.end = episode.time + travel + 1 + parameters.duration_spread * deviation
    agent.active_entry = episode.started
    agent.started_count += 1
    episode.started += 1
    if parameters.announce and team.agents.shape[1] > 1:
        _broadcast_message(parameters, team, world_index, agent.active_entry, ANNOUNCEMENT)
    return travel


@inlined
def advance_turn(parameters: Parameters, team: Team, beliefs: Beliefs, world_index: int) -> None:
    """Advance the clock until an agent is idle or, once the budget is spent, until all are.

    Args:
        parameters: The batch's parameters.
        team: Modified in place. `turn` becomes the agent that acts next.
        beliefs: Finished measurements are appended to the pooled belief's `entries`.
        world_index: The world.
    """
    episode, agents = team.episodes[world_index], team.agents[world_index]
    is_budget_spent = episode.started == team.log.shape[1]
    if episode.started < len(agents) and not is_budget_spent:
        team.turn[world_index] = episode.started
        return
    for _ in range(episode.started - episode.finished if is_budget_spent else 1):
        team.turn[world_index] = next_agent = _find_next_to_finish(agents, team.log[world_index])
        entry, agents[next_agent].active_entry = agents[next_agent].active_entry, NO_INDEX
        episode.time = team.log[world_index, entry].end
        beliefs.entries[world_index, -1, episode.finished] = entry
        episode.finished += 1
        _broadcast_message(parameters, team, world_index, entry, READING)


@inlined
def _find_next_to_finish(agents: Array, log: Array) -> int:
    next_agent, earliest = 0, math.inf
    for agent_index, agent in enumerate(agents):
        if agent.active_entry != NO_INDEX and log[agent.active_entry].end < earliest:
            next_agent, earliest = agent_index, log[agent.active_entry].end
    return next_agent


@inlined
def _broadcast_message(
    parameters: Parameters, team: Team, world_index: int, entry: int, message_type: int
) -> None:
    """Schedule a message's arrival at each agent. The sender receives it without loss or delay."""
    episode, measurement = team.episodes[world_index], team.log[world_index, entry]
    key = derive_key(derive_key(episode.key, RADIO_STREAM), 2 * measurement.serial + message_type)
    for receiver in range(team.agents.shape[1]):
        arrival = episode.time
        if receiver != measurement.agent:
            if uniform(key, 2 * receiver) < parameters.message_loss:
                continue
            if parameters.message_delay:
                arrival -= parameters.message_delay * math.log(1 - uniform(key, 2 * receiver + 1))
        team.arrival_times[world_index, receiver, 2 * entry + message_type] = arrival


@inlined
def receive_messages(
    team: Team, world_index: int, agent: int, entries: Array, reading_count: int
) -> int:
    """Deliver the messages that have arrived at an agent.

    Args:
        team: Modified in place.
        world_index: The world.
        agent: The receiver.
        entries: int64 (budget,), the receiver's log entries. New readings are appended.
        reading_count: The number of valid `entries`.

    Returns:
        The new number of valid `entries`.
    """
    episode, arrivals = team.episodes[world_index], team.arrival_times[world_index, agent]
    for message in range(2 * episode.started):
        if arrivals[message] <= episode.time:
            arrivals[message] = math.inf
            sender = team.log[world_index, message // 2].agent
            team.latest_messages[world_index, agent, sender] = max(
                team.latest_messages[world_index, agent, sender], message
            )
            if message % 2 == READING:
                entries[reading_count] = message // 2
                reading_count += 1
    return reading_count


@inlined
def get_announced_region(team: Team, world_index: int, receiver: int, sender: int) -> int:
    """Look up what one agent knows another to be measuring.

    Args:
        team: The batch's team arrays.
        world_index: The world.
        receiver: The agent whose knowledge is queried.
        sender: The agent that it is about.

    Returns:
        The region's index if the latest message received from `sender` is an announcement, else
        `NO_INDEX`.
    """
    message = team.latest_messages[world_index, receiver, sender]
    if message == NO_INDEX or message % 2 == READING:
        return NO_INDEX
    return int(team.log[world_index, message // 2].region)
