"""The settings of the missions."""

from dataclasses import dataclass
from typing import Any, override

from search_envs.config.checks import (
    allow_none,
    chance,
    is_integer,
    raise_invalid_value,
    validate_bool,
    whole,
)
from search_envs.config.maps import layers
from search_envs.config.settings import Settings, inherit_setting, setting
from search_envs.flight.settings import MAX_HORIZON, FlightSettings, TeamSettings
from search_envs.mission.camera import Camera, validate_camera
from search_envs.utils.arrays import Array

TEST_SETS = ("test", "test-forest", "test-obstacles", "test-misleading")
"""The frozen sets of TEST_LEVEL_COUNT levels each, from which training never draws."""
TEST_LEVEL_COUNT = 1000
MAX_LEVELS = 2**53
MIN_LEVEL_SIDE = 8
DEFAULT_WRONG_PRIORS = 0.25

_LEVEL_CHOICES = ", ".join(f'"{name}"' for name in ("train", *TEST_SETS))
_LEVEL_CHOICES += " or a number of training levels"
_AREA_SETTINGS = ("prior_map", "visibility", "no_fly", "blocked", "drift", "motion_weights")
"""Any of these, as a setting or in `truth`, replaces the generated levels by a user's area."""


def _validate_levels(name: str, value: Any) -> str | int:
    if is_integer(value):
        return int(whole(1, MAX_LEVELS)(name, value))
    if not (isinstance(value, str) and value in ("train", *TEST_SETS)):
        raise_invalid_value(name, _LEVEL_CHOICES, value)
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class MissionSettings(FlightSettings):
    """The settings of a mission for one UAV, on generated levels or on a user's own area."""

    default_shape = (32, 32)
    default_stay_weight = 100.0
    default_sensors = (Camera(),)
    default_prior_strength = 1.0
    map_names = (*FlightSettings.map_names, "visibility")

    n_targets: tuple[int, int] = inherit_setting(FlightSettings, "n_targets", (12, 20))
    horizon: int = inherit_setting(FlightSettings, "horizon", 160)
    sensor: Camera = setting(
        None,
        allow_none(validate_camera),
        "a radius, a detection and a false_alarm rate per altitude",
    )
    visibility: Array | None = setting(
        None, allow_none(layers.validate_fractions), "per cell, the factor from 0 to 1 on detection"
    )
    battery: int = setting(64, whole(2, MAX_HORIZON), "the steps of level flight in one charge")
    climb_cost: int = setting(3, whole(1, MAX_HORIZON), "the charge that a climb consumes")
    recharge: bool = setting(True, validate_bool, "whether landing at a base fills the battery")
    levels: str | int | None = setting(
        None,
        allow_none(_validate_levels),
        f"the generated areas: {_LEVEL_CHOICES}",
    )
    wrong_priors: float | None = setting(
        None,
        allow_none(chance),
        "the fraction of levels whose last known position is wrong: "
        f"{DEFAULT_WRONG_PRIORS:g} by default, and always 1 in test-misleading",
    )

    @property
    def is_generated(self) -> bool:
        """Whether each episode generates its own level, instead of using the user's maps."""
        return self.levels is not None

    @property
    def has_test_levels(self) -> bool:
        """Whether `levels` is one of `TEST_SETS`."""
        return self.levels in TEST_SETS

    @property
    def level_count(self) -> int | None:
        """The number of levels in the set `levels`; None for "train" and on a user's own area."""
        if self.has_test_levels:
            return TEST_LEVEL_COUNT
        return self.levels if isinstance(self.levels, int) else None

    @property
    @override
    def has_prior(self) -> bool:
        return self.is_generated or super().has_prior

    def get_max_drain(self, step_count: int) -> int:
        """Return the worst case of a task's own rules that call `pieces.drain_battery`.

        A subclass overrides this. The action mask, the view and the planners then keep that much
        charge in reserve for the flight to a base. It must read no secret setting.

        Args:
            step_count: A number of consecutive steps of one flight, from 1 to `battery`.

        Returns:
            The most charge that one vehicle can lose to those rules in any such steps. It is a
            non-negative integer that does not decrease with `step_count`.
        """
        return 0

    @override
    def list_differences(self, other: Settings) -> list[str]:
        """Omit `wrong_priors` if it only follows from `levels="test-misleading"`."""
        names = super().list_differences(other)
        is_implied = "test-misleading" in (self.levels, getattr(other, "levels", None))
        return [name for name in names if not (is_implied and name == "wrong_priors")]

    @override
    def _resolve_dependencies(self) -> None:
        truth = self.truth or {}
        area_names = [
            name for name in _AREA_SETTINGS if getattr(self, name) is not None or name in truth
        ]
        if self.levels == "test-misleading":
            if self.wrong_priors not in (None, 1):
                expected = "1 or None with levels='test-misleading'"
                raise_invalid_value("wrong_priors", expected, self.wrong_priors)
            self._set_field("wrong_priors", 1.0)
        for name, default in (("levels", "train"), ("wrong_priors", DEFAULT_WRONG_PRIORS)):
            if area_names and getattr(self, name) is not None:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} and {area_names[0]} are mutually exclusive: "
                    f"{area_names[0]} replaces the generated levels"
                )
            if not area_names and getattr(self, name) is None:
                self._set_field(name, default)
        for name in ("report_chance", "false_reports"):
            if getattr(self, name) is None:
                self._set_field(name, 0)
        super()._resolve_dependencies()
        if self.is_generated and min(self.shape) < MIN_LEVEL_SIDE:
            raise_invalid_value(
                "the shape of a level", f"at least {MIN_LEVEL_SIDE} each way", self.shape
            )
        if self.is_generated and self.launch == "scattered":
            raise ValueError(
                "launch='scattered' has no effect on a generated level, which has one base; "
                "set starts for several bases"
            )

    @override
    def _validate_true_sensors(self, value: Any) -> Any:
        camera = validate_camera("truth: sensor", value, self.sensor)
        if camera.radius != self.sensor.radius:
            expected = f"the radius of sensor, {self.sensor.radius}"
            raise_invalid_value("truth: sensor: radius", expected, camera.radius)
        return camera


@dataclass(frozen=True, kw_only=True, eq=False)
class MissionTeamSettings(TeamSettings, MissionSettings):
    """The settings of a mission for a team."""

    default_shape = (40, 40)

    n_targets: tuple[int, int] = inherit_setting(MissionSettings, "n_targets", (20, 32))
    n_agents: int = inherit_setting(TeamSettings, "n_agents", 3)
    horizon: int = inherit_setting(MissionSettings, "horizon", 160)
    sensor: Camera = inherit_setting(MissionSettings, "sensor", None)
