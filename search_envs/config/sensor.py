"""A vehicle's sensor: the cells that it observes, and its error rates."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from search_envs.config.checks import (
    chance,
    is_sequence,
    make_choice_validator,
    make_sequence_validator,
    raise_invalid_value,
    require_known_names,
)
from search_envs.utils.arrays import Array

MAX_RANGE = 32
MAX_AGENTS = 256

STEP_OFFSETS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])
"""The (row, column) offset of a step toward north, east, south and west, and for staying."""


@dataclasses.dataclass(frozen=True)
class Sensor:
    """A footprint with one pair of rates per distance, from 1 up to the sensor's range.

    A tap is one cell of the footprint, relative to the vehicle.

    Attributes:
        footprint: "triangle" for a wedge ahead of the vehicle, or "square" for rings around it.
        detection: The probability that an occupied cell reads "seen".
        false_alarm: The probability that an empty cell reads "seen".
    """

    footprint: str = "triangle"
    detection: tuple[float, ...] = (0.9, 0.8, 0.7)
    false_alarm: tuple[float, ...] = (0.02, 0.05, 0.10)

    def taps(self, heading: int) -> Array:
        """List the footprint's cells in the order of the readings.

        The order is by distance, then from back to front, then from left to right.

        Args:
            heading: 0 to 3 for north, east, south and west.

        Returns:
            An int64 array of (taps, 3): row offset, column offset and distance.
        """
        return _list_taps(self.footprint == "square", len(self.detection), heading).copy()

    def compute_taps_by_heading(self) -> Array:
        """Return `taps` for each heading, as an int64 array of (4, taps, 3)."""
        return np.array([self.taps(heading) for heading in range(4)])

    def compute_tap_rates(self) -> Array:
        """Return the float64 probabilities of "seen", (2, taps), for empty and occupied cells."""
        return np.array([self.false_alarm, self.detection])[:, self.taps(0)[:, 2] - 1]


@functools.cache
def _list_taps(is_square: bool, max_distance: int, heading: int) -> Array:
    """Return `Sensor.taps`. Each env and planner needs them many times as it is made."""
    ahead, right = STEP_OFFSETS[heading], STEP_OFFSETS[(heading + 1) % 4]
    return np.array(
        [
            (*(forward * ahead + lateral * right), distance)
            for distance in range(1, max_distance + 1)
            for forward in range(-distance if is_square else distance, distance + 1)
            for lateral in range(-distance, distance + 1)
            if max(abs(forward), abs(lateral)) == distance
        ]
    )


def validate_sensor(name: str, value: Any, base: Sensor | None = None) -> Sensor:
    """Validate one sensor.

    Args:
        name: The setting's name.
        value: A `Sensor`, or a dict with any of its fields.
        base: The source of omitted fields; by default `Sensor()`.

    Returns:
        The sensor.

    Raises:
        ValueError: If a field is unknown or invalid, the two lists of rates differ in length, or
            a detection rate is below its false-alarm rate.
    """
    if isinstance(value, Sensor):
        value = dataclasses.asdict(value)
    if not isinstance(value, Mapping):
        raise_invalid_value(name, "a dict with footprint, detection and false_alarm", value)
    fields = dataclasses.asdict(base or Sensor())
    require_known_names(value, fields, "key", name)
    fields |= value
    validate_rates = make_sequence_validator(chance, 1, MAX_RANGE)
    sensor = Sensor(
        make_choice_validator("triangle", "square")(f"{name}: footprint", fields["footprint"]),
        validate_rates(f"{name}: detection", fields["detection"]),
        validate_rates(f"{name}: false_alarm", fields["false_alarm"]),
    )
    if len(sensor.detection) != len(sensor.false_alarm):
        raise ValueError(
            f"{name} needs one detection and one false_alarm rate per distance, "
            f"but has {len(sensor.detection)} and {len(sensor.false_alarm)}"
        )
    if np.any(np.less(sensor.detection, sensor.false_alarm)):
        raise_invalid_value(
            f"{name}: detection",
            f"at least false_alarm {sensor.false_alarm} at every distance",
            sensor.detection,
        )
    return sensor


def validate_sensors(name: str, value: Any) -> Sensor | tuple[Sensor, ...]:
    """Validate the setting `name`, whose `value` is one common sensor or one per vehicle."""
    if is_sequence(value):
        return tuple(make_sequence_validator(validate_sensor, 1, MAX_AGENTS)(name, value))
    return validate_sensor(name, value)


def validate_true_sensors(value: Any, believed: tuple[Sensor, ...]) -> tuple[Sensor, ...]:
    """Validate `truth["sensor"]`, which may change only the rates of the believed sensors.

    Args:
        value: One sensor or a list with one per vehicle. Omitted fields are as believed.
        believed: Each vehicle's believed sensor.

    Returns:
        Each vehicle's true sensor.

    Raises:
        ValueError: If a sensor is invalid, or the count, a footprint or a range differs.
    """
    name = "truth: sensor"
    values = value if is_sequence(value) else [value] * len(believed)
    if len(values) != len(believed):
        raise_invalid_value(name, f"one sensor or a list of {len(believed)}", value)
    actual = tuple(validate_sensor(name, *pair) for pair in zip(values, believed, strict=True))
    for actual_sensor, believed_sensor in zip(actual, believed, strict=True):
        if (actual_sensor.footprint, len(actual_sensor.detection)) != (
            believed_sensor.footprint,
            len(believed_sensor.detection),
        ):
            raise ValueError(
                f"{name} must keep the footprint and range of sensor; "
                "to disable it at a distance, make detection equal false_alarm there"
            )
    return actual
