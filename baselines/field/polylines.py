"""Geometry of polylines in the plane. A `line` is a float64 array of shape (points, 2)."""

import numpy as np

from search_envs.utils.arrays import Array


def compute_distances(line: Array) -> Array:
    """Return the cumulative distance along `line` at each point, shape (points,), from 0."""
    distances = np.zeros(len(line))
    np.hypot(line[1:, 0] - line[:-1, 0], line[1:, 1] - line[:-1, 1]).cumsum(out=distances[1:])
    return distances


def compute_length(line: Array) -> float:
    """Return the length of `line`. Columns after x and y, such as a track's time, are ignored."""
    return float(compute_distances(line)[-1])


def interpolate_points(line: Array, knots: Array, queries: Array | float) -> Array:
    """Interpolate a line linearly in a parameter, such as distance or time.

    Args:
        line: Shape (points, 2). More columns, such as a height, are interpolated too.
        knots: The non-decreasing parameter at each point, shape (points,).
        queries: Values of the parameter: a scalar, or shape (n,). They are clamped to `knots`.

    Returns:
        Shape (2,) for a scalar, else (n, 2).
    """
    return np.array([np.interp(queries, knots, column) for column in line.T]).T


def split_line(line: Array, distance: float) -> tuple[Array, Array]:
    """Return the parts of `line` before and after `distance`. Both include the split point."""
    distances = compute_distances(line)
    point = interpolate_points(line, distances, distance)[None]
    head, tail = line[distances < distance], line[distances > distance]
    return np.concatenate([head, point]), np.concatenate([point, tail])


def resample_line(line: Array, max_leg_length: float) -> Array:
    """Return `line` without repeated points, and with legs divided to at most `max_leg_length`."""
    part_counts = np.ceil(np.diff(compute_distances(line)) / max_leg_length - 1e-9)
    indices = np.concatenate([[0], part_counts.cumsum()])
    return interpolate_points(line, indices, np.arange(indices[-1] + 1))


def shift_line(line: Array, distance: float) -> Array:
    """Return the mitred parallel `distance` to the left of `line`, which has no 180° turn."""
    steps = np.diff(line, axis=0)
    normals = steps[:, ::-1] * (-1, 1) / np.hypot(*steps.T)[:, None]
    before, after = np.concatenate([normals[:1], normals]), np.concatenate([normals, normals[-1:]])
    mitres: Array = (before + after) / (1 + (before * after).sum(axis=1, keepdims=True))
    return line + distance * mitres


def rotate_line(line: Array, angle: float) -> Array:
    """Return `line` rotated anticlockwise about the origin by `angle` radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.asarray(line @ np.array([[cos, sin], [-sin, cos]]))
