"""The filter's measurement update: apply one step's readings and finds to a belief.

Several tracks may explain one reading, and several readings one track. Loopy belief propagation
solves this data association. It is exact unless two tracks overlap in two observed cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from baselines.flight.bayes.sensor_model import SensorModel
from baselines.flight.bayes.tracks import PATCH_SIDE, Belief, get_patch_origin, start_track
from baselines.methods.grid_graph import GridGraph, get_cell
from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, HEADING, ROW
from search_envs.world.sensors import NO_READING, SEEN

CANNOT_FIND = -1
"""The `finds` of a vehicle that only senses: flying over a cell does not clear it."""

_ITERATION_COUNT = 3
_EPSILON = 1e-9
_UNVISITED = -1
_MIN_INTENSITY = 1e-7
"""Replaces a background intensity of 0 in a cell with a detection."""

_MEASUREMENT = np.dtype(
    [
        ("cell", np.int64),
        ("finds", np.int64),  # _UNVISITED unless a vehicle that can find is in the cell
        ("likelihood_ratio", np.float64),  # P(readings | occupied) / P(readings | empty)
        ("empty_probability", np.float64),  # before the readings
        ("odds", np.float64),  # summed over the tracks and the background
    ]
)
_EDGE = np.dtype(
    [
        ("track", np.int32),
        ("measurement", np.int32),
        ("row", np.int32),  # in the patch, as is the column
        ("column", np.int32),
        ("probability", np.float64),
        ("odds", np.float64),  # that the target is in the cell, by all evidence but the cell's
        ("weight", np.float64),  # the factor that the cell's evidence puts on `probability`
    ]
)


class AssociationBuffers(NamedTuple):
    """The scratch arrays of an update: a bipartite graph of tracks and observed cells.

    Attributes:
        measurement_ids: Int32 (cells,): 1 + the index of the cell's measurement, or 0.
        measurements: One record per observed cell.
        edges: One record per track and observed cell of its patch.
        normalizers: Float64 (tracks,): the sum of the weighted patch and of 1 − existence.
    """

    measurement_ids: Array
    measurements: Array
    edges: Array
    normalizers: Array

    @classmethod
    def from_sizes(
        cls, cell_count: int, sensors: SensorModel, track_count: int
    ) -> AssociationBuffers:
        """Return buffers for `cell_count` cells, all taps of `sensors` and `track_count` tracks."""
        measurements = np.empty(sensors.tap_counts.sum() + len(sensors.tap_counts), _MEASUREMENT)
        edges = np.empty(track_count * PATCH_SIDE**2, _EDGE)
        return cls(np.zeros(cell_count, np.int32), measurements, edges, np.empty(track_count))


@inlined
def _add_measurement(buffers: AssociationBuffers, count: int, cell: int) -> tuple[int, int]:
    """Return the index of the measurement of `cell`, added if missing, and the new `count`."""
    if buffers.measurement_ids[cell] == 0:
        measurement = buffers.measurements[count]
        measurement.cell, measurement.finds, measurement.likelihood_ratio = cell, _UNVISITED, 1.0
        count += 1
        buffers.measurement_ids[cell] = count
    return buffers.measurement_ids[cell] - 1, count


@inlined
def collect_measurements(
    buffers: AssociationBuffers,
    graph: GridGraph,
    sensors: SensorModel,
    poses: Array,
    ages: Array,
    readings: Array,
    finds: Array,
) -> int:
    """Merge the readings and finds of one step into a measurement per cell.

    Args:
        buffers: Receives the measurements. `update_belief` must follow, which resets it.
        graph: The grid.
        sensors: The believed sensors.
        poses: Int64 (vehicles, 3).
        ages: Int64 (vehicles,). Only vehicles with age 0 are used.
        readings: Int8 (vehicles, taps).
        finds: Int64 (vehicles,): a count, or `CANNOT_FIND`.

    Returns:
        The number of measurements.
    """
    count = 0
    for vehicle in range(len(poses)):
        if ages[vehicle] > 0:
            continue
        pose = poses[vehicle]
        if finds[vehicle] != CANNOT_FIND:
            index, count = _add_measurement(buffers, count, get_cell(graph, pose))
            measurement = buffers.measurements[index]
            measurement.finds = max(measurement.finds, 0) + finds[vehicle]
        for tap in range(sensors.tap_counts[vehicle]):
            offset, reading = sensors.offsets[vehicle, pose[HEADING], tap], readings[vehicle, tap]
            row, column = pose[ROW] + offset[ROW], pose[COLUMN] + offset[COLUMN]
            if reading != NO_READING and 0 <= row < graph.rows and 0 <= column < graph.columns:
                index, count = _add_measurement(buffers, count, row * graph.columns + column)
                measurement = buffers.measurements[index]
                ratio = sensors.likelihood_ratios[vehicle, int(reading == SEEN), tap]
                measurement.likelihood_ratio = min(
                    max(measurement.likelihood_ratio * ratio, _EPSILON), 1 / _EPSILON
                )
    return count


@inlined
def update_belief(belief: Belief, buffers: AssociationBuffers, count: int, columns: int) -> None:
    """Condition a belief on the measurements of `collect_measurements`.

    Args:
        belief: One observation's belief. Modified in place.
        buffers: Holds the measurements.
        count: Their number.
        columns: The grid's width.
    """
    measurements, normalizers = buffers.measurements[:count], buffers.normalizers
    edges = buffers.edges[: _build_edges(belief, buffers, columns)]
    _compute_normalizers(edges, normalizers)
    for _ in range(_ITERATION_COUNT):
        _propagate_messages(belief, measurements, edges, normalizers)
        _compute_normalizers(edges, normalizers)

    for edge in edges:  # a target that was found has left the world
        remains = measurements[edge.measurement].finds == _UNVISITED
        belief.patches[edge.track, edge.row, edge.column] *= edge.weight * remains
    for track in range(len(belief.existence)):
        if belief.existence[track] > 0 and normalizers[track] != 1:
            _normalize_track(belief, track, normalizers[track])
    for measurement in measurements:
        buffers.measurement_ids[measurement.cell] = 0
        _update_background(belief, measurement, columns)


@inlined
def _build_edges(belief: Belief, buffers: AssociationBuffers, columns: int) -> int:
    """Fill `buffers.edges`, and return their number."""
    count = 0
    for track in range(len(belief.existence)):
        if belief.existence[track] == 0:
            continue
        origin = get_patch_origin(belief, track, columns)
        for row in range(PATCH_SIDE):
            for column in range(PATCH_SIDE):
                probability = belief.patches[track, row, column]
                cell = origin + row * columns + column
                if probability > 0 and buffers.measurement_ids[np.uint64(cell)] > 0:
                    edge = buffers.edges[count]
                    edge.track, edge.measurement = track, buffers.measurement_ids[cell] - 1
                    edge.row, edge.column, edge.probability, edge.weight = (
                        row,
                        column,
                        probability,
                        1.0,
                    )
                    count += 1
    return count


@inlined
def _compute_normalizers(edges: Array, normalizers: Array) -> None:
    for track in range(len(normalizers)):
        normalizers[track] = 1
    for edge in edges:
        normalizers[edge.track] += edge.probability * (edge.weight - 1)


@inlined
def _propagate_messages(
    belief: Belief, measurements: Array, edges: Array, normalizers: Array
) -> None:
    """Run one iteration: from tracks to cells (`odds`), then back (`weight`)."""
    for measurement in measurements:
        measurement.odds = belief.background[measurement.cell] + _EPSILON
        measurement.empty_probability = math.exp(-measurement.odds)
    for edge in edges:
        elsewhere = normalizers[edge.track] - edge.probability * edge.weight
        edge.odds = edge.probability / max(elsewhere, 1e-6)
        measurements[edge.measurement].odds += edge.odds
        measurements[edge.measurement].empty_probability /= 1 + edge.odds
    for edge in edges:
        measurement = measurements[edge.measurement]
        if measurement.finds == _UNVISITED:
            otherwise_empty = measurement.empty_probability * (1 + edge.odds)
            edge.weight = _compute_weight(measurement.likelihood_ratio, otherwise_empty)
        else:  # exact for one find or none
            edge.weight = measurement.finds / max(measurement.odds - edge.odds, _EPSILON)


@inlined
def _compute_weight(likelihood_ratio: float, otherwise_empty: float) -> float:
    """Return P(readings | a given target is in the cell) / P(readings | it is not)."""
    return likelihood_ratio / (likelihood_ratio * (1 - otherwise_empty) + otherwise_empty)


@inlined
def _normalize_track(belief: Belief, track: int, normalizer: float) -> None:
    patch, existence = belief.patches[track], 0.0
    for row in range(PATCH_SIDE):
        for column in range(PATCH_SIDE):
            existence += patch[row, column]
    scale = 1 / max(normalizer, existence, _EPSILON)  # rounding must not raise existence above 1
    for row in range(PATCH_SIDE):
        for column in range(PATCH_SIDE):
            patch[row, column] *= scale
    belief.existence[track] = existence * scale


@inlined
def _update_background(belief: Belief, measurement: Any, columns: int) -> None:
    """Update one cell. An increase stands for at most one target, so it starts a track."""
    before, ratio = belief.background[measurement.cell], measurement.likelihood_ratio
    if before == 0 and ratio > 1:
        before = np.float32(_MIN_INTENSITY)
    is_unvisited = measurement.finds == _UNVISITED
    after = before * _compute_weight(ratio, measurement.empty_probability) if is_unvisited else 0.0
    belief.background[measurement.cell] = min(before, after)
    if after > before:
        start_track(belief, measurement.cell, min(after - before, 1.0), columns)
