"""The settings of the envs in which UAVs fly from cell to cell."""

import math
from dataclasses import dataclass
from typing import ClassVar, override

from search_envs.config.area import AreaSettings, validate_agent_count
from search_envs.config.checks import allow_none, chance, make_choice_validator, number, whole
from search_envs.config.sensor import Sensor
from search_envs.config.settings import declare_constant, inherit_setting, setting

MAX_HORIZON = 1_000_000
MAX_MAP_RADIUS = 1024
DEFAULT_REPORT_PROBABILITY = 0.6
CELLS_PER_FALSE_REPORT = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class FlightSettings(AreaSettings):
    """The settings that all flying envs have. Subclasses turn some constants into settings."""

    observation: str = setting(
        "view",
        make_choice_validator("view", "full", "map", "raw"),
        '"view" for learning, "map" for a CNN, "raw" for no belief, or "full" for planners',
    )
    map_radius: int | None = setting(
        None,
        allow_none(whole(1, MAX_MAP_RADIUS)),
        'crops observation="map" to this many cells on each side of the vehicle',
    )
    horizon: int = setting(64, whole(1, MAX_HORIZON), "the maximum number of steps in an episode")
    report_chance: float = setting(
        None,
        allow_none(chance),
        "the probability that a target is reported; 0 by default with a prior_map",
    )
    false_reports: int = setting(
        None,
        allow_none(whole(0, 1_000_000)),
        f"the number of false reports: by default one per {CELLS_PER_FALSE_REPORT} cells, "
        "or 0 with a prior_map",
    )
    launch: str = declare_constant("together")
    message_loss: float = declare_constant(0.0)
    radio_range: float = declare_constant(math.inf)
    report_loss: float = declare_constant(0.0)
    reward: str = declare_constant("team")

    @property
    def belief_count(self) -> int:
        """The number of beliefs in a world, which is the number of decision makers."""
        return 1

    @property
    def vehicles_per_agent(self) -> int:
        """The number of vehicles that one decision maker controls."""
        return self.n_agents // self.belief_count

    @override
    def _resolve_dependencies(self) -> None:
        super()._resolve_dependencies()
        if self.map_radius is not None and self.observation != "map":
            raise ValueError(
                f"map_radius={self.map_radius} has no effect with "
                f'observation="{self.observation}"; expected observation="map"'
            )
        has_no_map = self.prior_map is None
        if self.report_chance is None:
            self._set_field("report_chance", DEFAULT_REPORT_PROBABILITY * has_no_map)
        if self.false_reports is None:
            report_count = round(math.prod(self.shape) / CELLS_PER_FALSE_REPORT)
            self._set_field("false_reports", report_count * has_no_map)


@dataclass(frozen=True, kw_only=True, eq=False)
class SoloSettings(FlightSettings):
    """The settings of one UAV.

    It adds no field. `register` and the single-vehicle planners test for this type, to reject the
    settings of teams and missions.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class FleetSettings(FlightSettings):
    """The settings of several UAVs. Unless a subclass says otherwise, they share one belief."""

    default_shape = (32, 32)

    n_targets: tuple[int, int] = inherit_setting(AreaSettings, "n_targets", (24, 48))
    n_agents: int = setting(4, validate_agent_count, "the number of UAVs")
    launch: str = setting(
        "together",
        make_choice_validator("together", "scattered"),
        '"together" from one random cell, or "scattered" from a random cell each',
    )

    @override
    def _resolve_dependencies(self) -> None:
        super()._resolve_dependencies()
        if self.starts is not None and self.launch == "scattered":
            raise ValueError("launch='scattered' and starts are mutually exclusive")


@dataclass(frozen=True, kw_only=True, eq=False)
class CentralSettings(FleetSettings):
    """The settings of several UAVs under one controller.

    It adds no field. `register` tests for this type, to reject settings with a belief per agent.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class TeamSettings(FleetSettings):
    """The settings of several UAVs, each an agent with its own belief and a radio."""

    default_report_loss: ClassVar[float] = 0.0

    message_loss: float = setting(0.2, chance, "the probability that a receiver misses a message")
    radio_range: float = setting(
        math.inf, number(0), "the Euclidean distance in cells beyond which every message is lost"
    )
    report_loss: float = setting(
        None,
        allow_none(chance),
        "the probability that an agent misses a report, so that priors differ",
    )
    reward: str = setting(
        "team",
        make_choice_validator("team", "finder"),
        'who is rewarded for a find: the whole "team", or only the "finder"',
    )

    @property
    @override
    def belief_count(self) -> int:
        return self.n_agents

    @override
    def _resolve_dependencies(self) -> None:
        super()._resolve_dependencies()
        has_reports = bool(self.report_chance or self.false_reports)
        if self.report_loss is None:
            self._set_field("report_loss", self.default_report_loss * has_reports)
        elif self.report_loss and not has_reports:
            raise ValueError(
                f"report_loss={self.report_loss} has no effect without reports; "
                "expected report_chance or false_reports above 0"
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class HardTeamSettings(TeamSettings):
    """A team with a short radio range and mixed sensors, whose agents miss half the reports."""

    default_report_loss = 0.5
    default_sensors = (
        Sensor(),
        Sensor("square", (0.9,), (0.02,)),
        Sensor("triangle", (0.8, 0.7, 0.65, 0.6, 0.55), (0.05, 0.08, 0.1, 0.12, 0.15)),
        Sensor("square", (0.75, 0.6), (0.05, 0.1)),
    )

    radio_range: float = inherit_setting(TeamSettings, "radio_range", 4.0)
