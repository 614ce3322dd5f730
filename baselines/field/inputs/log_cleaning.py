"""Removal of a flight log's artefacts: clock errors, gaps, jumps, time on the ground and noise.

Every `fixes` argument holds rows of (x, y, seconds, elevation) in metres and seconds, in the order
of the log: float64 of shape (fixes, 4). An elevation may be NaN.

A GPX track (`trk`) is a log, and is cleaned before it is scored. Without timestamps, only its noise
and invalid points can be removed. A GPX route (`rte`) or a list of positions is scored unchanged.
The check against `no_fly` uses the fixes as logged.

- **Noise.** The track is smoothed, then simplified to 1/30 of the sweep width, or up to 1/4 if it
  is noisy.
- **Gaps.** Nothing is searched between two segments, or in an interval longer than both 10 s and 5
  median intervals. Three or more gaps that were crossed at the cruise speed are the straight legs
  of a simplified log, and count.
- **Jumps** are faster than both 25 m/s and twice the cruise speed. Up to three outlying fixes are
  dropped, and a longer jump is a gap.
- **Invalid points**, at (0, 0) or without a position or a time, are dropped.
- **Time reversals.** Isolated fixes are dropped, and a clock that steps back is continued. A log
  may be newest first.
- **Time on the ground** is dropped. With elevations, that is any fix at walking speed or less that
  is 15 m below the adjacent flight, and a drive to or from the launch. Without elevations, it is a
  stop at either end or one of over 60 s, and a carried drone cannot be told from a flying one.
"""

from collections import Counter
from itertools import pairwise

import numpy as np
from scipy import ndimage

from search_envs.utils.arrays import Array

_MIN_GAP_SECONDS, _GAP_INTERVALS = 10.0, 5  # A gap exceeds both 10 s and 5 median intervals.
_MIN_JUMP_SPEED, _JUMP_MARGIN = 25.0, 10.0  # m/s; metres
_MAX_OUTLIER_COUNT = 3  # consecutive fixes
_SPEED_WINDOW = 10.0  # Seconds over which a speed is measured, so that noise averages out.
_STATIONARY_SPEED, _WALKING_SPEED = 0.5, 2.5  # m/s
_MIN_FLIGHT_HEIGHT = 15.0  # metres
_MAX_HOVER_SECONDS = 60.0  # Without elevations, a longer stop is a landing.


def normalize_times(fixes: Array, counts: Counter[str]) -> Array:
    """Make the times of a log non-decreasing.

    Args:
        fixes: A log in which every fix has a time.
        counts: Incremented by the number of repairs, under their description.

    Returns:
        The fixes, oldest first. Isolated fixes that are out of order are removed, a clock that
        steps back is continued, and fixes that share a timestamp are spread evenly.
    """
    intervals = np.diff(fixes[:, 2])
    if (intervals < 0).sum() > (intervals > 0).sum():
        fixes, intervals = fixes[::-1], -intervals[::-1]
    if (intervals < 0).any():
        counts["time reversals"] += int((intervals < 0).sum())
        size = 2 * _MAX_OUTLIER_COUNT + 1  # A median filter changes nothing in a sorted sequence.
        fixes = fixes[fixes[:, 2] == ndimage.median_filter(fixes[:, 2], size, mode="nearest")]
        intervals = np.diff(fixes[:, 2])
    if not (intervals > 0).any():
        return fixes
    interval = np.median(intervals[intervals > 0])
    times = fixes[0, 2] + np.append(0, np.where(intervals < 0, interval, intervals).cumsum())
    distinct, first, indices, sizes = np.unique(times, True, True, True)
    spans = np.minimum(np.append(np.diff(distinct), interval), interval)
    times += (np.arange(len(times)) - first[indices]) * (spans / sizes)[indices]
    return np.column_stack([fixes[:, :2], times, fixes[:, 3]])


def split_flights(fixes: Array, counts: Counter[str]) -> list[Array]:
    """Split a log into the parts that record a continuous flight.

    Args:
        fixes: The result of `normalize_times`.
        counts: Incremented by the number of artefacts, under their description.

    Returns:
        Subsequences of `fixes`, without outliers, gaps, jumps and time on the ground.
    """
    if len(fixes) < 3:
        return [fixes]
    lengths, intervals = _measure_steps(fixes)
    max_interval = max(_MIN_GAP_SECONDS, _GAP_INTERVALS * float(np.median(intervals)))
    cruise_speed = _estimate_cruise_speed(fixes, max_interval)
    max_speed = max(_MIN_JUMP_SPEED, 2 * cruise_speed)
    is_jump = lengths > max_speed * intervals + _JUMP_MARGIN
    counts["position jumps"] += int(is_jump.sum())
    runs = np.split(fixes, np.flatnonzero(is_jump) + 1)
    fixes = np.concatenate([run for run in runs if len(run) > _MAX_OUTLIER_COUNT] or runs)

    lengths, intervals = _measure_steps(fixes)
    is_gap = intervals > max_interval
    # A simplified log has many long intervals, each a straight leg at the cruise speed.
    is_straight_leg = is_gap & (lengths > 0.8 * cruise_speed * intervals)
    if cruise_speed and is_straight_leg.sum() >= 3:
        is_gap &= ~is_straight_leg
    counts["gaps"] += int(is_gap.sum())
    is_break = is_gap | (lengths > max_speed * intervals + _JUMP_MARGIN)

    is_ground = _find_ground_fixes(fixes, cruise_speed)
    counts["fixes on the ground"] += int(is_ground.sum())
    is_break |= is_ground[:-1] | is_ground[1:]
    return [run for run in np.split(fixes, np.flatnonzero(is_break) + 1) if len(run) > 1]


def _measure_steps(fixes: Array) -> tuple[Array, Array]:
    """Return the metres and the seconds between consecutive fixes."""
    steps = np.diff(fixes, axis=0)
    return np.hypot(steps[:, 0], steps[:, 1]), steps[:, 2]


def _estimate_cruise_speed(fixes: Array, max_interval: float) -> float:
    """Return the 75th percentile of the speeds above `_STATIONARY_SPEED`, outside gaps; or 0."""
    first_indices = np.unique(fixes[:, 2] // 3, return_index=True)[1]  # one fix per 3 s
    lengths, intervals = _measure_steps(fixes[first_indices])
    speeds = (lengths / intervals)[intervals <= max_interval]
    speeds = speeds[speeds > _STATIONARY_SPEED]
    flying_speeds = speeds[speeds > _WALKING_SPEED]
    if len(flying_speeds) >= 0.05 * len(speeds):  # A long walk must not hide a short flight.
        speeds = flying_speeds
    return float(np.quantile(speeds, 0.75)) if len(speeds) else 0.0


def _find_ground_fixes(fixes: Array, cruise_speed: float) -> Array:
    """Return a mask of the fixes on the ground: slow, and far below the flight next to them."""
    times, elevations = fixes[:, 2], fixes[:, 3]
    points = fixes[:, :2]
    # The larger of the speeds before and after a fix, since a U-turn has no net displacement.
    distances = [
        np.hypot(*(np.interp(times + shift, times, axis) - axis for axis in points.T))
        for shift in (-_SPEED_WINDOW, _SPEED_WINDOW)
    ]
    speeds = np.max(distances, axis=0) / _SPEED_WINDOW
    is_ground, has_elevation = np.zeros(len(fixes), np.bool_), np.isfinite(elevations)
    if not has_elevation.any() or np.ptp(elevations[has_elevation]) <= _MIN_FLIGHT_HEIGHT:
        for (run,) in ndimage.find_objects(ndimage.label(speeds < _STATIONARY_SPEED)[0]):
            is_at_end = run.start == 0 or run.stop == len(fixes)
            is_ground[run] = is_at_end or np.ptp(times[run]) > _MAX_HOVER_SECONDS
        return is_ground
    elevations = np.interp(times, times[has_elevation], elevations[has_elevation])
    is_slow = speeds < max(_STATIONARY_SPEED, min(_WALKING_SPEED, cruise_speed / 2))
    for (run,) in ndimage.find_objects(ndimage.label(is_slow)[0]):
        first, last = np.searchsorted(times, times[run][[0, -1]] + np.array([-30, 30]))
        is_ground[run] = elevations[run] < elevations[first : last + 1].max() - _MIN_FLIGHT_HEIGHT
    # A drone that is driven to its launch, or away from it, stays below its flight.
    if len(ground := np.flatnonzero(is_ground)):
        for outer, index in ((slice(ground[0]), ground[0]), (slice(ground[-1], None), ground[-1])):
            is_ground[outer] |= (elevations[outer] < elevations[index] + _MIN_FLIGHT_HEIGHT).all()
    return is_ground


def remove_noise(track: Array, sweep_width: float) -> Array:
    """Smooth and simplify a track. Each jitter of the footprint's edge would count as a pass.

    Args:
        track: Rows of (x, y, seconds), float64 of shape (points, 3).
        sweep_width: In metres. The tolerance is 1/30 of it, or more for a noisy track.

    Returns:
        Fewer rows, whose position at every time is within the tolerance of the smoothed track's.
    """
    if len(track) < 3:
        return track
    tolerance, interval = sweep_width / 30, float(np.median(np.diff(track[:, 2])))
    if 0 < interval <= 2 and len(track) >= 10:
        # The third differences of white noise have 20 times its variance. 0.6745 σ is its median.
        noise = np.median(np.abs(np.diff(track[:, :2], 3, axis=0))) / 0.6745 / np.sqrt(20)
        if noise > tolerance / 20:
            step = np.quantile(np.hypot(*(track[9:] - track[:-9]).T[:2]), 0.9) / 9
            width = np.clip(3 * noise / step, 0.7, 10)  # in fixes: about 3 σ along the track
            track = ndimage.gaussian_filter1d(track, width, axis=0, mode="nearest")
            noise /= np.sqrt(2 * np.sqrt(np.pi) * width)
        tolerance = np.clip(4 * noise, tolerance, sweep_width / 4)
    return np.asarray(track[_select_vertices(track, tolerance)])


def _select_vertices(track: Array, tolerance: float) -> Array:
    """Return a mask by the Douglas-Peucker method, with distances between simultaneous points."""
    is_kept = np.zeros(len(track), np.bool_)
    is_kept[[0, -1]] = True
    ranges = [(0, len(track) - 1)]
    while ranges:
        first, last = ranges.pop()
        part = track[first : last + 1] - track[first]
        errors = np.hypot(*(part - part[:, 2:] / max(part[-1, 2], 1e-9) * part[-1]).T[:2])[:-1]
        if errors[index := int(errors.argmax())] > tolerance:
            is_kept[first + index] = True
            ranges += pairwise((first, first + index, last))
    return is_kept
