"""The team task with two roles, in which agents share information only by sending packets."""

import dataclasses
from typing import Any, override

import numpy as np
from gymnasium import spaces

from search_envs.flight.task import ObservationEncoder, TeamFlight
from search_envs.relay import pieces
from search_envs.relay.actions import SILENT, count_actions, encode
from search_envs.relay.settings import RelaySettings
from search_envs.relay.state import INITIAL_VALUES, SIGHTING, RelayWorld, make_relay_state
from search_envs.relay.view import compute_mirror, compute_view_size, write_relay_view
from search_envs.render.scene import Vehicle
from search_envs.utils.arrays import Array, Indices
from search_envs.world import view
from search_envs.world.grid import compute_plane_size
from search_envs.world.rules import Rules
from search_envs.world.sensors import NO_READING, SEEN

AGE = 2
"""The index of the age in a slot (row, column, age) of the observation's `sightings`."""
EMPTY = -1
"""The value of all three components of an empty slot."""


class RelayFlight[S: RelaySettings = RelaySettings](TeamFlight[S]):
    """Scouts, which cannot find targets, and rescuers, whose sensors are weak."""

    world: RelayWorld
    rules = Rules(
        flight=pieces.apply_relay_actions,
        finding=pieces.rescue_targets,
        radio=pieces.transmit_packets,
        belief=pieces.receive_packets,
        observation=write_relay_view,
    )

    @override
    def _make_world(self, belief_period: int = 1) -> RelayWorld:
        relay = make_relay_state(self.settings, self.num_worlds)
        return super()._make_world(belief_period)._replace(family=relay)

    @classmethod
    @override
    def make_encoder(cls, settings: S) -> ObservationEncoder:
        size = compute_view_size(settings.symbols)
        return ObservationEncoder(write_relay_view, (size,), view.MIN_VALUE, view.MAX_VALUE)

    @classmethod
    @override
    def bytes_per_world(cls, settings: S) -> int:
        agent_count, slot_bytes = settings.n_agents, 1 + 32 * (settings.observation == "full")
        packet_bytes = settings.packet_size * (SIGHTING.itemsize + agent_count * slot_bytes)
        log_bytes = 8 * compute_plane_size(settings.shape)
        return super().bytes_per_world(settings) + agent_count * (log_bytes + packet_bytes)

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        settings, team_spaces = self.settings, super()._declare_spaces()
        team_size, tap_count = self.world.readings.shape[1:]
        self.declare_actions(spaces.Discrete(count_actions(settings.symbols)), team_size=team_size)
        slots = (team_size, settings.packet_size)
        high = np.broadcast_to((*np.subtract(settings.shape, 1), settings.horizon), (*slots, 3))
        return team_spaces | {
            "readings": spaces.Box(NO_READING, SEEN, (tap_count,), np.int8),
            "symbols": spaces.Box(SILENT, settings.symbols - 1, (team_size,), np.int64),
            "sightings": spaces.Box(EMPTY, high, dtype=np.int64),
            "weights": spaces.Box(0, 1, slots, np.float32),
            "news": spaces.Box(0, 1, slots, np.int8),
        }

    @override
    def world_arrays(self) -> dict[str, Array]:
        relay_arrays = {name: getattr(self.world.family, name) for name in INITIAL_VALUES}
        return super().world_arrays() | relay_arrays

    @override
    def _reset_family(self, rows: Indices) -> None:
        for name, value in INITIAL_VALUES.items():
            getattr(self.world.family, name)[rows] = value

    @override
    def _gather_full_observation(self, rows: Indices) -> dict[str, Array]:
        """Replace the teammates' readings by the contents of the packets that arrived."""
        observation, world = super()._gather_full_observation(rows), self.world
        relay, agents = world.family, np.arange(self.settings.n_agents)
        sent, packets = relay.sent[rows, np.newaxis], relay.packets[rows]
        is_other = agents != agents[:, np.newaxis]
        arrived = (observation["team_ages"] == 0) & (sent != SILENT) & is_other
        ages = world.episodes["step"][rows].reshape(-1, 1, 1) - packets["step"]
        coordinates = world.grid.to_coordinates(packets["cell"])
        sightings = np.concatenate([coordinates, ages[..., np.newaxis]], -1)
        is_filled = arrived[..., np.newaxis] & (packets["weight"][:, np.newaxis] > 0)
        return observation | {
            "readings": world.readings[rows],
            "symbols": np.where(arrived, sent, SILENT),
            "sightings": np.where(is_filled[..., np.newaxis], sightings[:, np.newaxis], EMPTY),
            "weights": is_filled * packets["weight"][:, np.newaxis],
            "news": relay.accepted[rows],
        }

    @override
    def get_mirror(self) -> tuple[Array, Array, list[int]]:
        order, signs = compute_mirror(self.settings.symbols)
        symbols = np.arange(SILENT, self.settings.symbols)[:, np.newaxis]
        return order, signs, encode(view.MIRRORED_MOVES, symbols).ravel().tolist()

    @override
    def _describe_vehicle(self, world_index: int, agent: int, step: int) -> Vehicle:
        vehicle = super()._describe_vehicle(world_index, agent, step)
        return dataclasses.replace(vehicle, is_scout=agent < self.settings.n_scouts)

    @override
    def _describe_teammate(self, vehicle: Vehicle, pose: list[int], has_readings: bool) -> Vehicle:
        """Omit the readings, since a packet carries only selected sightings."""
        return super()._describe_teammate(vehicle, pose, has_readings=False)
