"""The settings of the env that keeps no belief."""

from dataclasses import dataclass

from search_envs.config.area import AreaSettings
from search_envs.config.sensor import Sensor
from search_envs.config.settings import declare_constant, inherit_setting
from search_envs.flight.settings import FlightSettings, SoloSettings


@dataclass(frozen=True, kw_only=True, eq=False)
class MemorySettings(SoloSettings):
    """A noisy sensor and slow targets, so that a policy gains by accumulating readings."""

    default_shape = (32, 32)
    default_stay_weight = 200.0
    default_sensors = (Sensor("triangle", (0.7, 0.65, 0.6, 0.55, 0.5), (0.1,) * 5),)

    observation: str = inherit_setting(AreaSettings, "observation", "view")
    map_radius: int | None = declare_constant(None)
    n_targets: tuple[int, int] = inherit_setting(AreaSettings, "n_targets", (12, 20))
    horizon: int = inherit_setting(FlightSettings, "horizon", 256)
    # These three settings affect only the belief, which this env does not keep.
    half_life: float | None = declare_constant(None)
    report_chance: float = declare_constant(0.0)
    false_reports: int = declare_constant(0)
