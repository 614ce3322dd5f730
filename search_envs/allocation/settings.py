"""The settings of the environment in which vehicles are assigned to cells."""

from dataclasses import dataclass
from typing import override

from search_envs.config.area import AreaSettings, validate_agent_count
from search_envs.config.checks import allow_none, make_range_validator, number, whole
from search_envs.config.sensor import Sensor
from search_envs.config.settings import inherit_setting, setting

DEFAULT_PRIOR_NOISE = 2.0


@dataclass(frozen=True, kw_only=True, eq=False)
class AllocationSettings(AreaSettings):
    """Settings of SearchAllocation-v0. A round assigns every vehicle, then steps the world once."""

    default_shape = (10, 10)
    default_sensors = (Sensor("square", (0.9,), (0.02,)),)

    n_targets: tuple[int, int] = inherit_setting(AreaSettings, "n_targets", (20, 20))
    n_agents: int = setting(10, validate_agent_count, "the number of vehicles")
    rounds: int = setting(5, whole(1, 100_000), "how many times every vehicle is assigned")
    prior_noise: float | None = setting(
        None,
        allow_none(number(0, 1000)),
        f"the standard deviation of the noisy prior counts, {DEFAULT_PRIOR_NOISE:g} by default; "
        "with a prior_map, noisy counts are added only if this is given",
    )
    survey_looks: tuple[int, int] = setting(
        (0, 0),
        make_range_validator(0, 10_000),
        "looks at each cell before the first round: a number, or a range drawn per cell",
    )
    travel_cost: float = setting(
        0.0, number(0, 1000), "the reward lost per cell that a vehicle flies"
    )

    @override
    def _resolve_dependencies(self) -> None:
        super()._resolve_dependencies()
        if self.prior_map is None and self.prior_noise is None:
            self._set_field("prior_noise", DEFAULT_PRIOR_NOISE)
        if self.starts is not None and not self._is_affected_by_starts():
            raise ValueError(
                "starts has no effect with travel_cost=0, no closed cell and no triangular sensor: "
                "set travel_cost or pass starts=None"
            )
        if self.travel_cost and self.rounds == 1 and self.starts is None:
            raise ValueError(
                f"travel_cost={self.travel_cost:g} has no effect with rounds=1 and starts=None"
            )

    def _is_affected_by_starts(self) -> bool:
        """`starts` sets the first flights' costs, the reachable cells and the sensors' headings."""
        is_directional = any(sensor.footprint == "triangle" for sensor in self.sensors)
        return self.travel_cost > 0 or not self.flyable_cells.all() or is_directional
