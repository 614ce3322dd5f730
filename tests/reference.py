"""A reference implementation of the flying world, with dense matrices and loops."""

import itertools
import math

import numpy as np

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def list_cells(shape):
    """Return every (row, column) of `shape`, in row-major order."""
    return list(itertools.product(*map(range, shape)))


def make_transition_matrix(shape, stay_weight=10, blocked=(), drift=(0, 0)):
    """Return Q[destination, source], over the cells in row-major order."""
    index = {cell: flat_index for flat_index, cell in enumerate(list_cells(shape))}
    open_cells = set(index) - set(blocked)
    q = np.zeros((len(index), len(index)))
    for cell in open_cells:
        neighbours = [
            (cell[0] + row_step, cell[1] + column_step) for row_step, column_step in MOVES
        ]
        weights = {
            other: 1 for other in neighbours if other in open_cells and stay_weight < math.inf
        }
        weights[cell] = min(stay_weight, 1e300)
        for other, weight in weights.items():
            probability = weight / sum(weights.values())
            q[index[other], index[cell]] += probability * (1 - abs(drift[0]) - abs(drift[1]))
        for other, drift_component in zip(
            neighbours, (-drift[0], drift[1], drift[0], -drift[1]), strict=True
        ):
            q[index[other if other in open_cells else cell], index[cell]] += max(drift_component, 0)
    return q


def to_grid_frame(pose, ahead, right):
    """Return the (row, column) that lies `ahead` of `pose` and `right` of it."""
    row, column, heading = pose
    forward, side = MOVES[heading], MOVES[(heading + 1) % 4]
    return row + ahead * forward[0] + right * side[0], column + ahead * forward[1] + right * side[1]


def list_footprint(pose, footprint_type, max_distance):
    """Return each (cell, distance) in reading order, including cells outside the grid."""
    span = range(-max_distance, max_distance + 1)
    values = [
        (max(abs(ahead), abs(right)), ahead, right)
        for ahead in span
        for right in span
        if (ahead, right) != (0, 0) and (footprint_type == "square" or abs(right) <= ahead)
    ]
    return [
        (to_grid_frame(pose, ahead, right), distance) for distance, ahead, right in sorted(values)
    ]


def apply_move(pose, action, flyable):
    """Return the pose after `action`, given the set of `flyable` cells."""
    if action == 4:
        return pose
    heading = (pose[2] + action) % 4
    ahead = to_grid_frame((*pose[:2], heading), 1, 0)
    return (*(ahead if ahead in flyable else pose[:2]), heading)


class Belief:
    """Beta counts (2, rows, columns) under the transition matrix `q`, decaying to `anchor`."""

    def __init__(self, counts, q, half_life, anchor=None):
        self.counts, self.q, self.retention = counts.astype(float), q, 0.5 ** (1 / half_life)
        self.anchor = np.ones_like(self.counts) if anchor is None else anchor.astype(float)

    def _propagate(self, counts):
        a, b = counts.reshape(2, -1) - 1
        inflow = self.q.sum(axis=1)
        averaged_b = np.where(inflow > 0, self.q @ b / np.maximum(inflow, 1e-300), 0)
        return 1 + np.stack([self.q @ a, averaged_b]).reshape(counts.shape)

    def update(self, messages):
        """Apply one step. Each of `messages` is (pose, sensor, readings)."""
        self.anchor = self._propagate(self.anchor)
        self.counts = self.anchor + self.retention * (self._propagate(self.counts) - self.anchor)
        for pose, sensor, readings in messages:
            footprint = list_footprint(pose, sensor.footprint, len(sensor.detection))
            for (cell, distance), reading in zip(footprint, readings, strict=False):
                if reading >= 0:
                    weight = sensor.detection[distance - 1] - sensor.false_alarm[distance - 1]
                    self.counts[(1 - reading, *cell)] += weight
        for cell in {tuple(pose[:2]) for pose, _, _ in messages}:
            self.counts[(0, *cell)] = 1
            self.counts[(1, *cell)] += 1


def compute_view(counts, pose, sightings, found, move, time_left, no_fly=(), blocked=()):
    """Return the solo view. `sightings` maps each cell with a SEEN reading to its weight."""
    a, b = counts.astype(float)
    means, supports, zones = np.zeros((9, 9)), np.zeros((9, 9)), np.zeros((2, 8))
    compass = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]
    open_cells = set(list_cells(a.shape)) - set(blocked)
    span = range(-max(a.shape), max(a.shape) + 1)
    for ahead, right in itertools.product(span, span):
        cell = to_grid_frame(pose, ahead, right)
        if cell not in open_cells:
            continue
        mean, distance = a[cell] / (a[cell] + b[cell]), max(abs(ahead), abs(right))
        if distance <= 4:
            means[4 - ahead, 4 + right] = 8 * mean**2 - 1.5
            sign = -1 if cell in no_fly else 1
            supports[4 - ahead, 4 + right] = sign * (3.25 - 3 / a[cell])
        else:
            side = tuple(np.sign(offset) * (abs(offset) > 4) for offset in (ahead, right))
            zones[int(distance > 8), compass.index(side)] += max(2 * mean - 1, 0)
    block = [to_grid_frame(pose, ahead, right) for ahead in (3, 2, 1) for right in range(-3, 4)]
    values = np.array([2 * sightings.get(cell, 0) for cell in block])
    parts = [means, supports, zones / (zones + 2), values]
    parts += [np.array(2 * (found > 0)), 2 * np.eye(5)[move], np.array(time_left)]
    return np.concatenate([part.ravel() for part in parts])
