"""The settings of the env in which scouts guide rescuers by radio."""

import copy
from dataclasses import dataclass
from typing import Self, override

from search_envs.config.area import AreaSettings
from search_envs.config.checks import (
    allow_none,
    raise_invalid_value,
    validate_bool,
    whole,
)
from search_envs.config.sensor import MAX_AGENTS, Sensor
from search_envs.config.settings import declare_constant, inherit_setting, setting
from search_envs.flight.settings import FlightSettings, TeamSettings

SCOUT_SENSOR = Sensor("square", (0.95, 0.9, 0.85, 0.8), (0.002,) * 4)
RESCUER_SENSOR = Sensor("triangle", (0.2,), (0.01,))
MAX_PACKET_SIZE = MAX_SYMBOLS = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class RelaySettings(TeamSettings):
    """The settings of a team whose first `n_scouts` agents are scouts, and the rest rescuers."""

    default_stay_weight = 60.0

    observation: str = inherit_setting(AreaSettings, "observation", "view")
    map_radius: int | None = declare_constant(None)
    n_targets: tuple[int, int] = inherit_setting(AreaSettings, "n_targets", (16, 32))
    horizon: int = inherit_setting(FlightSettings, "horizon", 96)
    n_agents: int = setting(4, whole(2, MAX_AGENTS), "the number of UAVs")
    n_scouts: int = setting(
        None,
        allow_none(whole(1, MAX_AGENTS - 1)),
        "the number of scouts; by default half of n_agents, rounded down",
    )
    radio_range: float = inherit_setting(TeamSettings, "radio_range", 7.0)
    collisions: bool = setting(
        True,
        validate_bool,
        "whether an agent receives nothing while it, or two agents in its range, transmit",
    )
    packet_size: int = setting(
        4, whole(0, MAX_PACKET_SIZE), "the maximum number of sightings in a packet"
    )
    symbols: int = setting(
        2, whole(1, MAX_SYMBOLS), "the number of symbols that a sender chooses among"
    )
    # Field reports would tell the rescuers where to go without the radio.
    report_chance: float = declare_constant(0.0)
    false_reports: int = declare_constant(0)
    report_loss: float = declare_constant(0.0)

    @property
    def n_rescuers(self) -> int:
        """The number of agents that can find targets."""
        return self.n_agents - self.n_scouts

    def copy_without_scouts(self) -> Self:
        """Return these settings with only the rescuers, for a planner that controls those."""
        rescuers = copy.copy(self)
        rescuers._set_field("sensor", self.sensors[self.n_scouts :])
        rescuers._set_field("n_agents", self.n_rescuers)
        rescuers._set_field("n_scouts", 0)
        return rescuers

    @override
    def _resolve_dependencies(self) -> None:
        if self.n_scouts is None:
            self._set_field("n_scouts", self.n_agents // 2)
        if self.n_rescuers < 1:
            raise_invalid_value("n_scouts", f"fewer than n_agents ({self.n_agents})", self.n_scouts)
        if self.sensor is None:
            sensors = (SCOUT_SENSOR,) * self.n_scouts + (RESCUER_SENSOR,) * self.n_rescuers
            self._set_field("sensor", sensors)
        super()._resolve_dependencies()
