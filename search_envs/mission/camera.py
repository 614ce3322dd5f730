"""A downward camera: at a higher altitude its footprint is larger and its detection rate lower."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, override

import numpy as np

from search_envs.config.checks import (
    chance,
    make_sequence_validator,
    raise_invalid_value,
    require_known_names,
    whole,
)
from search_envs.config.sensor import MAX_RANGE, Sensor
from search_envs.utils.arrays import Array

ALTITUDE_COUNT = 3
LOW = 0
"""The lowest altitude, at which a detection is a find and a vehicle can land."""
VISIBILITY_STEPS = 64
"""The belief update rounds a cell's visibility to a multiple of 1 / VISIBILITY_STEPS."""
MAX_LOG_ODDS = 8.0
"""The limit on one reading's evidence. Without it, a perfect sensor would give infinite counts."""


@dataclasses.dataclass(frozen=True)
class Camera(Sensor):
    """A sensor with one value of each parameter per altitude, from the lowest up.

    Attributes:
        detection: The probability of detecting one target in a cell of visibility 1.
        false_alarm: The probability of a false SEEN reading, per cell.
        radius: The footprint is a square of side 2 · radius + 1, centred on the vehicle.
    """

    footprint: str = dataclasses.field(default="square", init=False)
    detection: tuple[float, ...] = (0.9, 0.7, 0.35)
    false_alarm: tuple[float, ...] = (0.0, 0.01, 0.01)
    radius: tuple[int, ...] = (0, 1, 3)

    @override
    def taps(self, heading: int) -> Array:
        """List the cell below, then each ring around it. A lower altitude uses a prefix."""
        rates = (0.0,) * max(self.radius)
        rings = Sensor("square", rates, rates).taps(heading).reshape(-1, 3)
        return np.vstack([(0, 0, 0), rings]).astype(np.int64)

    @override
    def compute_tap_rates(self) -> Array:
        """Return the rates of the highest altitude, for every tap."""
        return np.tile([self.false_alarm[-1:], self.detection[-1:]], len(self.taps(0)))

    def get_seen_probabilities(self, visibility: Array) -> Array:
        """Compute the probability of a SEEN reading.

        Args:
            visibility: float (...), from 0 to 1.

        Returns:
            float64 (altitudes, 2, ...): for an empty cell, and for a cell with one target.
        """
        detected = np.multiply.outer(self.detection, visibility)
        false_alarm = np.multiply.outer(self.false_alarm, np.ones_like(visibility))
        return np.stack([false_alarm, 1 - (1 - false_alarm) * (1 - detected)], axis=1)


class CameraTables(NamedTuple):
    """A camera as arrays for the kernels.

    Attributes:
        radius: int64 (altitudes,).
        detection: float32 (altitudes,), the true rate.
        false_alarm: float32 (altitudes,), the true rate.
        evidence: float32 (altitudes, 2, VISIBILITY_STEPS + 1), the absolute value of the believed
            log likelihood ratio of a MISS and of a SEEN reading, by rounded visibility.
    """

    radius: Array
    detection: Array
    false_alarm: Array
    evidence: Array


def make_camera_tables(believed: Camera, actual: Camera) -> CameraTables:
    """Return the tables that sample readings from `actual` and weight them by `believed`."""
    visibility = np.linspace(0, 1, VISIBILITY_STEPS + 1)
    empty, occupied = believed.get_seen_probabilities(visibility).swapaxes(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.stack([(1 - empty) / (1 - occupied), occupied / empty], axis=1)
    return CameraTables(
        np.array(believed.radius),
        np.array(actual.detection, np.float32),
        np.array(actual.false_alarm, np.float32),
        np.minimum(np.log(np.nan_to_num(ratios, nan=1)), MAX_LOG_ODDS).astype(np.float32),
    )


def validate_camera(name: str, value: Any, base: Camera | None = None) -> Camera:
    """Validate a camera setting.

    Args:
        name: The setting's name, for error messages.
        value: A `Camera`, or a dict with any of `radius`, `detection` and `false_alarm`.
        base: Supplies the values that a dict omits. By default, `Camera()`.

    Returns:
        The camera.

    Raises:
        ValueError: If a value is malformed, the radius decreases with altitude, or the false alarm
            rate at the lowest altitude is not 0.
    """
    validators = {"radius": whole(0, MAX_RANGE), "detection": chance, "false_alarm": chance}
    if isinstance(value, Camera):
        value = {key: getattr(value, key) for key in validators}
    if not isinstance(value, Mapping):
        raise_invalid_value(
            name, "a dict with radius, detection and false_alarm, each per altitude", value
        )
    require_known_names(value, validators, "key", name)
    overrides = {
        key: make_sequence_validator(validators[key], ALTITUDE_COUNT, ALTITUDE_COUNT)(
            f"{name}: {key}", per_altitude
        )
        for key, per_altitude in value.items()
    }
    camera = dataclasses.replace(base or Camera(), **overrides)
    if list(camera.radius) != sorted(camera.radius):
        raise_invalid_value(f"{name}: radius", "no smaller at a higher altitude", camera.radius)
    if camera.false_alarm[LOW]:
        expected = "0 at the lowest altitude, where a detection is a find"
        raise_invalid_value(f"{name}: false_alarm", expected, camera.false_alarm)
    return camera
