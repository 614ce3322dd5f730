"""Settings of the ActiveSearch environments."""

import math
from dataclasses import dataclass
from typing import override

from search_envs.config.checks import (
    allow_none,
    chance,
    make_choice_validator,
    make_range_validator,
    make_tuple_validator,
    number,
    raise_invalid_value,
    validate_bool,
    whole,
)
from search_envs.config.settings import Settings, declare_constant, setting

MAX_SIDE = 128
MAX_CELLS = 2_500
MAX_TARGETS = 24
AMPLITUDE_SPREAD = 1 / 8
"""The standard deviation of a target's signal, as a fraction of its mean."""

DEFAULT_SHAPE = (8, 16)
_DEFAULT_AMPLITUDES = {"rectangle": 16.0, "camera": 5.0}
_TRAVEL_DEFAULTS = {"speed": 8.0, "travel_cost": 0.02}


@dataclass(frozen=True, kw_only=True, eq=False)
class RecoverySettings(Settings):
    """Settings of ActiveSearch-v0: one agent that measures rectangles.

    The constants are settings of the subclasses. A signal is in units of the noise's standard
    deviation, and a time in units of one measurement's mean duration.
    """

    shape: tuple[int, int] = setting(
        DEFAULT_SHAPE,
        make_tuple_validator(rows=whole(1, MAX_SIDE), columns=whole(1, MAX_SIDE)),
        "the grid's (rows, columns)",
    )
    n_targets: tuple[int, int] = setting(
        5,
        make_range_validator(1, MAX_TARGETS),
        "the number of targets, or a range to draw it from",
        secret=True,
    )
    budget: int = setting(64, whole(1, 4096), "measurements in an episode, for the whole team")
    amplitude: float = setting(
        None,
        allow_none(number(2, 1000)),
        "a target's mean signal, in standard deviations of the noise: 16, or 5 for a camera",
    )

    sensor: str = declare_constant("rectangle")
    speed: float | None = declare_constant(None)
    travel_cost: float | None = declare_constant(None)
    duration_spread: float = declare_constant(0.0)
    message_loss: float = declare_constant(0.0)
    message_delay: float = declare_constant(0.0)
    announce: bool = declare_constant(False)

    @property
    def cells(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @override
    def _resolve_dependencies(self) -> None:
        if not 2 <= self.cells <= MAX_CELLS:
            raise_invalid_value("shape", f"a grid of 2 to {MAX_CELLS:,} cells", self.shape)
        if self.n_targets[1] > self.cells:
            raise_invalid_value(
                "n_targets", f"at most the grid's {self.cells} cells", self.n_targets[1]
            )
        if self.amplitude is None:
            self._set_field("amplitude", _DEFAULT_AMPLITUDES[self.sensor])
        if self.speed == math.inf:
            if self.travel_cost:
                raise_invalid_value("travel_cost", '0 with speed="inf"', self.travel_cost)
            self._set_field("travel_cost", 0.0)
        for name, default in _TRAVEL_DEFAULTS.items():
            if self.sensor == "camera" and getattr(self, name) is None:
                self._set_field(name, default)
            elif self.sensor != "camera" and getattr(self, name) is not None:
                raise ValueError(
                    f'{name}={getattr(self, name)} needs sensor="camera", not {self.sensor!r}'
                )


@dataclass(frozen=True, kw_only=True, eq=False)
class TravelSettings(RecoverySettings):
    """The travel settings of the ids that can have a camera."""

    speed: float | None = setting(
        None,
        allow_none(number(0.01)),
        'cells that a camera travels in the time of one measurement (8); "inf" for no travel',
    )
    travel_cost: float | None = setting(
        None,
        allow_none(number(0, 1000)),
        "reward lost per unit of time that a camera travels (0.02)",
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class CameraSettings(TravelSettings):
    """Settings of ActiveSearchCamera-v0: one agent with a camera."""

    sensor: str = declare_constant("camera")


@dataclass(frozen=True, kw_only=True, eq=False)
class RecoveryTeamSettings(TravelSettings):
    """Settings of ActiveSearchTeam-v0: agents that share one budget and act asynchronously."""

    sensor: str = setting(
        "rectangle",
        make_choice_validator("rectangle", "camera"),
        'the sensor of every agent: "rectangle" or "camera"',
    )
    n_agents: int = setting(4, whole(1, 64), "the number of agents")
    duration_spread: float = setting(
        0.5,
        number(0, 0.99),
        "a measurement's duration is uniform in 1 ± this; 0 for equal durations",
    )
    message_loss: float = setting(0.1, chance, "the probability that a receiver loses a message")
    message_delay: float = setting(
        0.0, number(0, 1e6), "the mean of a message's exponential delay, in measurement times"
    )
    announce: bool = setting(
        True, validate_bool, "whether agents announce each region as they start it"
    )
