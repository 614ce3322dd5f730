"""The settings of a search area: its grid, maps, targets and sensors."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, override

import numpy as np

from search_envs.config.checks import (
    allow_none,
    is_sequence,
    make_range_validator,
    make_sequence_validator,
    make_tuple_validator,
    number,
    raise_invalid_value,
    require_known_names,
    whole,
)
from search_envs.config.maps import layers
from search_envs.config.sensor import MAX_AGENTS, Sensor, validate_sensors, validate_true_sensors
from search_envs.config.settings import Settings, setting
from search_envs.grid_files.arrays import MAX_SIDE
from search_envs.utils.arrays import Array

MAX_TARGETS = 10_000

validate_agent_count = whole(1, MAX_AGENTS)
_CELL_VALIDATORS = {"row": whole(0, MAX_SIDE), "column": whole(0, MAX_SIDE)}
validate_cell = make_tuple_validator(**_CELL_VALIDATORS)
validate_pose = make_tuple_validator(**_CELL_VALIDATORS, heading=whole(0, 3))
_validate_shape = make_tuple_validator(rows=whole(1, MAX_SIDE), columns=whole(1, MAX_SIDE))
_validate_stay_weight = number(0, above=True)
_TRUTH_VALIDATORS = {
    "prior_map": layers.validate_weights,
    "sensor": lambda name, value: value,  # Validated in `_resolve_sensors`.
    "drift": layers.validate_drift,
    "stay_weight": _validate_stay_weight,
    "motion_weights": layers.validate_motion_weights,
}
_MOTION_NAMES = ("stay_weight", "drift")


def _validate_truth(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise_invalid_value(name, f"a dict with any of {', '.join(_TRUTH_VALIDATORS)}", value)
    require_known_names(value, _TRUTH_VALIDATORS, "key", name)
    return {key: _TRUTH_VALIDATORS[key](f"{name}: {key}", item) for key, item in value.items()}


def _validate_start(name: str, value: Any) -> tuple[int, ...]:
    validate = validate_pose if is_sequence(value) and len(value) == 3 else validate_cell
    return tuple(validate(name, value))


@dataclass(frozen=True, kw_only=True, eq=False)
class AreaSettings(Settings):
    """The settings that all envs on a grid share.

    After construction `shape` is set, and every map is a read-only array whose first two axes have
    that shape: bool for `no_fly` and `blocked`, and otherwise float64.
    """

    default_shape: ClassVar[tuple[int, int]] = (16, 16)
    default_sensors: ClassVar[tuple[Sensor, ...]] = (Sensor(),)
    """Assigned to the vehicles in round-robin order."""
    default_stay_weight: ClassVar[float] = 10.0
    default_prior_strength: ClassVar[float] = 4.0
    map_names: ClassVar[tuple[str, ...]] = (
        *("prior_map", "prior_strength", "drift", "motion_weights", "no_fly", "blocked"),
    )
    """The settings that may hold a map."""

    shape: tuple[int, int] = setting(
        None,
        allow_none(_validate_shape),
        "the grid's (rows, columns); with a map, by default its shape",
    )
    n_targets: tuple[int, int] = setting(
        (6, 12),
        make_range_validator(1, MAX_TARGETS),
        "the number of targets, or an inclusive range sampled per episode",
        secret=True,
    )
    stay_weight: float = setting(
        None,
        allow_none(_validate_stay_weight),
        "a target's weight for staying, against 1 for each neighbour; inf holds it still",
    )
    half_life: float | None = setting(
        None,
        allow_none(number(0, above=True)),
        "steps in which evidence fades by half; by default ten mean sojourn times",
    )
    sensor: Sensor | tuple[Sensor, ...] = setting(
        None,
        allow_none(validate_sensors),
        "footprint, and detection and false_alarm rates by distance; or a list, one per vehicle",
    )
    prior_map: Array | None = setting(
        None,
        allow_none(layers.validate_weights),
        "per cell, the weight with which targets start there, on any scale",
    )
    prior_strength: float | Array | None = setting(
        None,
        allow_none(layers.validate_strength),
        "the weight of prior_map in readings per cell: a number, or a map",
    )
    no_fly: Array | None = setting(
        None, allow_none(layers.validate_cells), "cells that vehicles can see into but not enter"
    )
    blocked: Array | None = setting(
        None, allow_none(layers.validate_cells), "cells that neither vehicles nor targets enter"
    )
    drift: tuple[float, float] | Array | None = setting(
        None,
        allow_none(layers.validate_drift),
        "a current in (rows, columns) per step, for the area or per cell",
    )
    motion_weights: Array | None = setting(
        None,
        allow_none(layers.validate_motion_weights),
        "per cell, a target's weights for north, east, south, west and staying",
    )
    starts: tuple[tuple[int, ...], ...] | None = setting(
        None,
        allow_none(make_sequence_validator(_validate_start, 1, MAX_AGENTS)),
        "launch cells, (row, column) or (row, column, heading): one shared, or one per vehicle",
    )
    truth: dict[str, Any] | None = setting(
        None,
        allow_none(_validate_truth),
        f"the true values, hidden from the agents, of any of {', '.join(_TRUTH_VALIDATORS)}",
        secret=True,
    )

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """The believed sensor of each vehicle."""
        return self.sensor if isinstance(self.sensor, tuple) else (self.sensor,) * self.n_agents

    @property
    def has_prior(self) -> bool:
        """Whether the belief starts from a map."""
        return self.prior_map is not None

    @property
    def open_cells(self) -> Array:
        """A bool array of (rows, columns): the cells that targets can occupy."""
        return np.ones(self.shape, np.bool_) if self.blocked is None else ~self.blocked

    @property
    def flyable_cells(self) -> Array:
        """A bool array of (rows, columns): the cells that vehicles can enter."""
        return self.open_cells if self.no_fly is None else self.open_cells & ~self.no_fly

    def apply_truth(self) -> Self:
        """Return a copy with `truth` applied: the settings that the simulation uses.

        A true `stay_weight` or `drift` discards the believed `motion_weights`, and vice versa.
        """
        actual = copy.copy(self)
        truth = self.truth or {}
        if self.motion_weights is not None and any(key in truth for key in _MOTION_NAMES):
            truth = {"motion_weights": None, "stay_weight": self.default_stay_weight} | truth
        if "motion_weights" in truth:
            truth = dict.fromkeys(_MOTION_NAMES) | truth
        for key, value in truth.items():
            actual._set_field(key, value)
        return actual

    def require_cell(self, name: str, cell: tuple[int, ...], *, flyable: bool) -> None:
        """Check that a vehicle or a target can occupy a cell.

        Args:
            name: The setting or option that holds the cell.
            cell: (row, column), optionally followed by a heading.
            flyable: True for a vehicle, which must also avoid `no_fly`; False for a target.

        Raises:
            ValueError: If the cell is outside the grid or closed.
        """
        row, column = cell[:2]
        if not (0 <= row < self.shape[0] and 0 <= column < self.shape[1]):
            raise_invalid_value(name, f"inside the {self.shape[0]}×{self.shape[1]} grid", cell)
        for mask_name in ("blocked", "no_fly") if flyable else ("blocked",):
            if getattr(self, mask_name) is not None and getattr(self, mask_name)[row, column]:
                raise ValueError(f"{name} has {(row, column)}, which is a {mask_name} cell")

    @override
    def _resolve_dependencies(self) -> None:
        self._fit_maps()
        self._resolve_motion()
        self._resolve_sensors()
        if not self.has_prior and self.prior_strength is not None:
            raise ValueError("prior_strength does nothing without a prior_map: omit it")
        if self.has_prior and self.prior_strength is None:
            self._set_field("prior_strength", self.default_prior_strength)
        if not self.flyable_cells.any():
            raise ValueError("no_fly and blocked leave no cell to fly in")
        if self.prior_map is not None and not self.prior_map[self.open_cells].any():
            raise ValueError("prior_map is zero in every cell that is not blocked")
        if self.starts is not None and len(self.starts) not in (1, self.n_agents):
            raise_invalid_value(
                "starts", f"one cell, or one for each of {self.n_agents} vehicles", self.starts
            )
        for start in self.starts or ():
            self.require_cell("starts", start, flyable=True)

    def _fit_maps(self) -> None:
        """Set `shape`, by default from the maps, and resample every map to it, also in `truth`."""
        truth = self.truth or {}
        values = {name: getattr(self, name) for name in self.map_names}
        values |= {f"truth: {key}": truth.get(key) for key in self.map_names}
        maps = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        prior_shapes = [array.shape for name, array in maps.items() if name.endswith("prior_map")]
        other_shapes = [
            array.shape[:2] for array in maps.values() if not layers.is_cell_list(array)
        ]
        has_explicit_shape = self.shape is not None
        self._set_field(
            "shape", self.shape or (*prior_shapes, *other_shapes, self.default_shape)[0]
        )
        fitter = layers.MapFitter(self.shape, (*prior_shapes, self.shape)[0])
        for name, array in maps.items():
            key = name.removeprefix("truth: ")
            if key == "prior_map":
                prior_fitter = (
                    layers.MapFitter(self.shape, array.shape) if has_explicit_shape else fitter
                )
                fitted = prior_fitter.fit_totals(name, array)
            else:
                fit = fitter.fit_mask if key in ("no_fly", "blocked") else fitter.fit_means
                fitted = fit(name, array)
            fitted.flags.writeable = False
            if key == name:
                self._set_field(key, fitted)
            else:
                truth[key] = fitted

    def _resolve_motion(self) -> None:
        for values in (vars(self), self.truth or {}):
            for key in _MOTION_NAMES:
                if values.get("motion_weights") is not None and values.get(key) is not None:
                    raise ValueError(f"{key} and motion_weights are mutually exclusive")
        if self.motion_weights is None and self.stay_weight is None:
            self._set_field("stay_weight", self.default_stay_weight)

    def _resolve_sensors(self) -> None:
        if self.sensor is None:
            defaults = self.default_sensors
            sensors = tuple(defaults[agent % len(defaults)] for agent in range(self.n_agents))
            self._set_field("sensor", sensors if len(defaults) > 1 else defaults[0])
        if len(self.sensors) != self.n_agents:
            raise ValueError(
                f"sensor lists {len(self.sensors)} sensors for {self.n_agents} vehicles: "
                "give one sensor, or one per vehicle"
            )
        if self.truth and "sensor" in self.truth:
            self.truth["sensor"] = self._validate_true_sensors(self.truth["sensor"])

    def _validate_true_sensors(self, value: Any) -> Any:
        """Validate `truth["sensor"]`. Subclasses with another sensor type override this."""
        return validate_true_sensors(value, self.sensors)
