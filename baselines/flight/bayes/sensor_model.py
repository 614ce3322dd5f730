"""The believed sensor model of each vehicle, as tables for the kernels.

A tap is one cell of a sensor's footprint.
"""

from typing import NamedTuple

import numpy as np

from search_envs.config.sensor import Sensor
from search_envs.utils.arrays import Array

_MAX_RATE = 0.999
"""Rates are clipped to [1 − this, this], so that the filter can recover from a wrong model."""


def compute_clipped_rates(sensor: Sensor) -> Array:
    """Return the false-alarm and detection rates of `sensor`, clipped; float64 (2, taps)."""
    return np.asarray(sensor.compute_tap_rates().clip(1 - _MAX_RATE, _MAX_RATE))


class SensorModel(NamedTuple):
    """The vehicles' sensors, padded to the largest footprint.

    Attributes:
        tap_counts: Int64 (vehicles,).
        offsets: Int64 (vehicles, 4 headings, taps, 2): row and column offsets.
        likelihood_ratios: Float64 (vehicles, miss or detection, taps):
            P(reading | occupied) / P(reading | empty).
        variance_reductions: Float32 (vehicles, taps): (detection − false alarm)², roughly the
            fraction of a cell's variance that one reading removes. Below 1.
        max_offset: The largest absolute value in `offsets`.
    """

    tap_counts: Array
    offsets: Array
    likelihood_ratios: Array
    variance_reductions: Array
    max_offset: int

    @classmethod
    def from_sensors(cls, sensors: tuple[Sensor, ...]) -> SensorModel:
        """Return the tables for `sensors`, one per vehicle."""
        taps = {sensor: sensor.compute_taps_by_heading() for sensor in set(sensors)}
        tap_rates = {sensor: compute_clipped_rates(sensor) for sensor in taps}
        tap_counts = np.array([taps[sensor].shape[1] for sensor in sensors])
        offsets = np.zeros((len(sensors), 4, tap_counts.max(), 2), np.int64)
        rates = np.full((2, len(sensors), tap_counts.max()), 0.5)
        for vehicle, sensor in enumerate(sensors):
            offsets[vehicle, :, : tap_counts[vehicle]] = taps[sensor][..., :2]
            rates[:, vehicle, : tap_counts[vehicle]] = tap_rates[sensor]
        false_alarm, detection = rates
        ratios = np.stack([(1 - detection) / (1 - false_alarm), detection / false_alarm], axis=1)
        reductions = ((detection - false_alarm) ** 2).astype(np.float32)
        return cls(tap_counts, offsets, ratios, reductions, int(np.abs(offsets).max()))
