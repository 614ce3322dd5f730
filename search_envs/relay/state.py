"""The state that the relay adds to a `World`: each agent's log of sightings, and its packets.

A *sighting* is a SEEN reading. For each cell, a log holds only the newest entry: a sighting, a miss
or a rescuer's visit. A received sighting is accepted only if it is newer than that entry, and then
replaces it. So no reading is counted twice, even if it is relayed in a cycle.

A packet holds the sender's pose, its finds of this step, a symbol, and the `packet_size` newest
sightings of its log, own or relayed; ties go to the larger weight. An accepted sighting adds its
weight (detection − false alarm), decayed by its age, to the count a of the cell where it was made.
A packet from a rescuer also clears that rescuer's cell in the receiver's belief.
"""

from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import LANE_COUNT, load_vector, reduce_max
from search_envs.relay.actions import SILENT
from search_envs.relay.settings import RelaySettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import compute_plane_size
from search_envs.world.sensors import NO_READING, SEEN
from search_envs.world.state import World

SIGHTING = np.dtype([("cell", np.uint32), ("step", np.int32), ("weight", np.float32)])
"""One slot of a packet. The slot is empty if its weight is 0."""


class SightingLog(NamedTuple):
    """One agent's newest entry for each cell.

    Attributes:
        steps: int32 (cells,), the step at which the entry was sensed, or 0 if there is none.
        weights: float32 (cells,), the evidence of a sighting, or 0 for any other entry.
    """

    steps: Array
    weights: Array


@inlined
def record_entry(log: SightingLog, cell: int, step: int, weight: float) -> None:
    """Replace the entry of `cell` in `log` by one of this `step` and `weight`."""
    log.steps[cell], log.weights[cell] = step, weight


@inlined
def record_readings(
    log: SightingLog, step: int, weights: Array, footprint: Array, readings: Array
) -> None:
    """Record an agent's own readings.

    Args:
        log: The agent's log.
        step: The current step.
        weights: float32 (taps,), the evidence of one reading.
        footprint: uint32 (taps,), the cell of each tap.
        readings: int8 (taps,).
    """
    for tap in range(len(readings)):
        if readings[tap] != NO_READING:
            record_entry(log, footprint[tap], step, weights[tap] * (readings[tap] == SEEN))


@inlined
def _has_priority(log: SightingLog, cell: int, sighting: Any) -> bool:
    step = log.steps[cell]
    return bool(
        step > sighting.step or (step == sighting.step and log.weights[cell] > sighting.weight)
    )


@inlined
def _insert_sorted(log: SightingLog, cell: int, packet: Array) -> None:
    """Insert the entry of `cell` into `packet` by priority. The last slot is dropped."""
    index = len(packet)
    while index > 0 and _has_priority(log, cell, packet[index - 1]):
        index -= 1
        if index + 1 < len(packet):
            packet[index + 1] = packet[index]
    if index < len(packet):
        slot = packet[index]
        slot.cell, slot.step, slot.weight = cell, log.steps[cell], log.weights[cell]


@inlined
def fill_packet(log: SightingLog, packet: Array) -> None:
    """Select the sightings to send: the newest, with ties broken by weight and then by cell.

    Args:
        log: The sender's log.
        packet: SIGHTING (slots,), the output. Unused slots are zeroed.
    """
    for slot in packet:
        slot.cell = slot.step = slot.weight = 0
    for block in range(len(log.steps) // LANE_COUNT if len(packet) else 0):
        if reduce_max(load_vector(log.weights, block * LANE_COUNT)) > 0:
            for cell in range(block * LANE_COUNT, (block + 1) * LANE_COUNT):
                # Almost every cell fails, so one branch on both conditions is faster than two.
                if (log.weights[cell] > 0) & (log.steps[cell] >= packet[-1].step):
                    _insert_sorted(log, cell, packet)


class RelayState(NamedTuple):
    """The roles, packets and logs of a batch, in `World.family`.

    Attributes:
        scout_count: The agents below this index are scouts, and the others are rescuers.
        has_collisions: Whether simultaneous transmissions within range jam a receiver.
        sent: int64 (worlds, agents), the symbol sent in the latest step, or SILENT.
        packets: SIGHTING (worlds, agents, slots), each agent's latest packet.
        accepted: int8 (worlds, receivers, senders, slots), 1 if that sighting entered the
            receiver's belief in the latest step.
        log_steps: int32 (worlds, agents, cells), `SightingLog.steps`.
        log_weights: float32 (worlds, agents, cells), `SightingLog.weights`.
    """

    scout_count: int
    has_collisions: bool
    sent: Array
    packets: Array
    accepted: Array
    log_steps: Array
    log_weights: Array


type RelayWorld = World[RelayState]

INITIAL_VALUES = {"sent": SILENT, "packets": 0, "accepted": 0, "log_steps": 0, "log_weights": 0}
"""The arrays of `RelayState`, which all change during an episode, and their values at a reset."""


def make_relay_state(settings: RelaySettings, world_count: int) -> RelayState:
    """Allocate the relay's state for `world_count` worlds of `settings`."""
    agent_count, slot_count = settings.n_agents, settings.packet_size
    log_shape = (world_count, agent_count, compute_plane_size(settings.shape))
    return RelayState(
        settings.n_scouts,
        settings.collisions,
        sent=np.full((world_count, agent_count), SILENT),
        packets=np.zeros((world_count, agent_count, slot_count), SIGHTING),
        accepted=np.zeros((world_count, agent_count, agent_count, slot_count), np.int8),
        log_steps=np.zeros(log_shape, np.int32),
        log_weights=np.zeros(log_shape, np.float32),
    )
