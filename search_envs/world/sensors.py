"""Sensor footprints and noisy readings.

A *footprint* is the set of cells that a sensor covers, and a *tap* is an index into it.
"""

from typing import NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.compiled.simd import LANE_COUNT, allocate_scratch
from search_envs.config.area import AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.grid import CLOSED, COLUMN, HEADING, ROW, Grid, cell_or_spare
from search_envs.world.random import Bits, sample_uniform_float32

NO_READING, MISS, SEEN = -1, 0, 1
"""The values of a reading."""
AHEAD_ROWS, AHEAD_COLUMNS = 3, 7
"""The shape of the block in front of a vehicle that the view's SIGHTINGS slice shows."""


class Sensors(NamedTuple):
    """The sensor of each vehicle. Smaller footprints are padded with taps outside the grid.

    Attributes:
        offsets: int32 (vehicles, 4, 2, taps), each tap's row and column offset for each heading.
        rates: float32 (vehicles, 2, taps), the true probability of SEEN in an empty cell and in
            an occupied one.
        weights: float32 (vehicles, taps), a reading's evidence: the believed detection rate minus
            the believed false alarm rate.
        block_indices: uint8 (vehicles, taps), each tap's flat index in the block in front of the
            vehicle, or the block's size for a tap outside it.
    """

    offsets: Array
    rates: Array
    weights: Array
    block_indices: Array


def count_max_taps(settings: AreaSettings) -> int:
    """Return the number of cells in the largest footprint of the sensors of `settings`."""
    return max(len(sensor.taps(0)) for sensor in set(settings.sensors))


def make_sensors(settings: AreaSettings) -> Sensors:
    """Return the tables for the sensors of `settings`. Its `truth` affects `rates` only."""
    tap_tables = {sensor: sensor.compute_taps_by_heading() for sensor in set(settings.sensors)}
    vehicle_count, max_taps = settings.n_agents, count_max_taps(settings)
    sensors = Sensors(
        np.full((vehicle_count, 4, 2, max_taps), -(2**20), np.int32),
        np.zeros((vehicle_count, 2, max_taps), np.float32),
        np.zeros((vehicle_count, max_taps), np.float32),
        np.zeros((vehicle_count, max_taps), np.uint8),
    )
    pairs = zip(settings.sensors, settings.apply_truth().sensors, strict=True)
    for agent, (believed, actual) in enumerate(pairs):
        table, (false_alarm, detection) = tap_tables[believed], believed.compute_tap_rates()
        tap_count = table.shape[1]
        sensors.offsets[agent, :, :, :tap_count] = table[..., :2].transpose(0, 2, 1)
        sensors.rates[agent, :, :tap_count] = actual.compute_tap_rates()
        sensors.weights[agent, :tap_count] = detection - false_alarm
    row, column = np.moveaxis(sensors.offsets[:, 0], 1, 0)
    row, column = row + AHEAD_ROWS, column + AHEAD_COLUMNS // 2
    is_in_block = (row >= 0) & (row < AHEAD_ROWS) & (column >= 0) & (column < AHEAD_COLUMNS)
    sensors.block_indices[...] = np.where(
        is_in_block, row * AHEAD_COLUMNS + column, AHEAD_ROWS * AHEAD_COLUMNS
    )
    return sensors


@inlined
def write_footprint(grid: Grid, offsets: Array, pose: Array, footprint: Array) -> None:
    """Compute the cells that a sensor covers.

    Args:
        grid: The grid.
        offsets: int32 (4, 2, taps), one vehicle's entry of `Sensors.offsets`.
        pose: int64 (3,).
        footprint: uint32 (taps,), the output. A tap outside the grid gets a CLOSED padding cell.
    """
    row, column, rotated = pose[ROW], pose[COLUMN], offsets[pose[HEADING] & 3]
    for tap in range(len(footprint)):
        footprint[tap] = cell_or_spare(grid, row + rotated[ROW, tap], column + rotated[COLUMN, tap])


@inlined
def sample_readings(
    grid: Grid, rates: Array, occupancy: Array, key: Bits, footprint: Array, readings: Array
) -> None:
    """Sample one vehicle's readings.

    Args:
        grid: The grid.
        rates: float32 (2, taps), one vehicle's entry of `Sensors.rates`.
        occupancy: uint16 (cells,), the number of targets in each cell.
        key: The random key of this vehicle and step.
        footprint: uint32 (taps,), the cell of each tap.
        readings: int8 (taps,), the output: SEEN or MISS, or NO_READING in a CLOSED cell.
    """
    draws = allocate_scratch(LANE_COUNT)
    for start in range(0, len(footprint), LANE_COUNT):
        for lane in range(LANE_COUNT):  # A separate loop, so that the compiler vectorises it.
            draws[lane] = sample_uniform_float32(key, start + lane)
        for lane in range(min(LANE_COUNT, len(footprint) - start)):
            tap = np.uint64(start + lane)
            cell = footprint[tap]
            is_seen = draws[lane] < rates[np.uint64(occupancy[cell] > 0), tap]
            # Arithmetic selects NO_READING faster than a branch would.
            readings[tap] = (is_seen - NO_READING) * (grid.terrain[cell] != CLOSED) + NO_READING
