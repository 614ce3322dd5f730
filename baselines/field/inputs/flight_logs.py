"""The `routes` argument of `score_routes`: flight logs and planned routes, as tracks to score.

Timestamps are used if every route has them. Otherwise all routes are timed from `start` as level
flights at 60 m, with `speed`, `autopilot` and `acceleration`.
"""

import logging
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from baselines.field.inputs.log_cleaning import normalize_times, remove_noise, split_flights
from search_envs.config.checks import is_sequence, raise_invalid_value
from search_envs.geo.frame import Frame, validate_position
from search_envs.geo.gpx import GpxLine, read_gpx
from search_envs.grid_files.local_files import is_position, resolve_local_file
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

_LOGGER = logging.getLogger("search_envs")


class FlownRoutes(NamedTuple):
    """Routes in a local frame. Arrays are float64.

    Attributes:
        frame: The plane whose origin is the first position.
        start: The time of the first take-off, if known. Tracks count seconds from it.
        routes: For each continuous flight, rows of (latitude, longitude), shape (points, 2).
        tracks: The same flights as rows of (x, y, seconds), shape (points, 3), for the scorer.
        raw_tracks: For each segment or route of the input, every fix as (x, y, seconds), with its
            noise, gaps and time on the ground: for checks against no-fly zones.
    """

    frame: Frame
    start: datetime | None
    routes: list[Array]
    tracks: list[Array]
    raw_tracks: list[Array]


def read_flown_routes(
    routes: Any,
    sweep_width: float,
    start: datetime | None,
    compute_track: Callable[[Array], Array] | None,
) -> FlownRoutes:
    """Read routes, and remove the artefacts of those that are logs.

    Args:
        routes: A GPX file, a sequence of positions, or a sequence of either.
        sweep_width: In metres. It sets the tolerance for noise.
        start: The time of the launch, for routes without timestamps; or None.
        compute_track: Converts a route in metres, (points, 2), to a track. It is used unless every
            route has timestamps. None means that the user gave no speed.

    Returns:
        The routes.

    Raises:
        ValueError: If a file or a position is invalid, a log holds no flight, `start` conflicts
            with timestamps, or `compute_track` is needed and None.
    """
    counts: Counter[str] = Counter()
    lines = _read_lines(routes, counts)
    frame = Frame(*lines[0].points[0, :2].tolist())
    all_fixes = [
        np.hstack([frame.to_plane(line.points[:, :2]), line.points[:, 2:]]) for line in lines
    ]
    tracks, raw_tracks, positions = [], [], []
    is_timed = _is_timed(lines)
    if is_timed and start is not None:
        raise ValueError(
            f"start={start.isoformat()} conflicts with the routes' timestamps: omit start"
        )
    for line, fixes in zip(lines, all_fixes, strict=True):
        if not is_timed:
            if compute_track is None:
                raise ValueError(
                    "speed is required, since not every point of routes has a timestamp"
                )
            fixes[:, 2] = np.arange(len(fixes))
            flights = [remove_noise(fixes[:, :3], sweep_width) if line.is_recorded else fixes]
            tracks.append(compute_track(np.ascontiguousarray(flights[0][:, :2])))
            times = np.interp(fixes[:, 2], fixes[[0, -1], 2], tracks[-1][[0, -1], 2])
            raw_tracks.append(np.column_stack([fixes[:, :2], times]))
        elif line.is_recorded:
            fixes = normalize_times(fixes, counts)
            flights = [
                remove_noise(part[:, :3], sweep_width) for part in split_flights(fixes, counts)
            ]
            tracks += flights
            raw_tracks.append(fixes[:, :3])
        else:
            if (np.diff(fixes[:, 2]) < 0).any():
                raise ValueError(
                    "a GPX route has decreasing timestamps; expected chronological order"
                )
            tracks += (flights := [fixes[:, :3]])
            raw_tracks.append(fixes[:, :3])
        positions += [
            frame.to_degrees(flight[:, :2]) if line.is_recorded else line.points[:, :2]
            for flight in flights
        ]
    summary = ", ".join(f"{artefact} ({count:,})" for artefact, count in (+counts).items())
    if not tracks:
        raise ValueError(f"routes holds no flight, only {summary or 'isolated fixes'}")
    if summary:
        _LOGGER.warning("routes: artefacts removed: %s", summary)
    if is_timed:
        first_time = min(track[0, 2] for track in tracks)
        start, origin = datetime.fromtimestamp(first_time, UTC), np.array([0, 0, first_time])
        tracks, raw_tracks = ([track - origin for track in group] for group in (tracks, raw_tracks))
    return FlownRoutes(frame, start, positions, tracks, raw_tracks)


def has_timestamps(routes: Any) -> bool:
    """Return whether all `routes`, as `read_flown_routes` takes them, have their own times."""
    return _is_timed(_read_lines(routes, Counter()))


def _is_timed(lines: list[GpxLine]) -> bool:
    """Return whether every point has a time. One constant time is an exporter's placeholder."""
    return all(
        np.isfinite(times := line.points[:, 2]).all() and (len(times) < 20 or np.ptp(times) > 0)
        for line in lines
    )


def _read_lines(routes: Any, counts: Counter[str]) -> list[GpxLine]:
    if is_path(routes):
        with resolve_local_file("routes", routes, [".gpx"]) as path:
            lines = [_drop_invalid_fixes(line, counts) for line in read_gpx(path)]
            if not (lines := [line for line in lines if len(line.points)]):
                raise ValueError("no point has a position")
            positions = np.concatenate([line.points[:, :2] for line in lines])
            for position in positions[~(np.abs(positions - (0, 90)) <= (90, 270)).all(axis=1)]:
                validate_position("a point", position)
            return lines
    if not (is_sequence(routes) and len(routes)):
        raise_invalid_value("routes", "a GPX file, or lists of (latitude, longitude)", routes)
    first = routes[0]
    if is_sequence(first):
        is_nested = np.ndim(first) != 1 or (len(first) > 0 and isinstance(first[0], str))
    else:
        is_nested = is_path(first) and not is_position(first)
    if is_nested:
        return [line for item in routes for line in _read_lines(item, counts)]
    points = [(*validate_position("a point of routes", item), np.nan, np.nan) for item in routes]
    return [GpxLine(np.array(points), is_recorded=False)]


def _drop_invalid_fixes(line: GpxLine, counts: Counter[str]) -> GpxLine:
    """Drop log points without a position, at (0, 0), or without a time if most have one."""
    if not line.is_recorded:
        return line
    is_finite = np.isfinite(line.points)
    is_valid = is_finite[:, :2].all(axis=1) & line.points[:, :2].any(axis=1)
    if is_finite[:, 2].mean() > 0.5:
        is_valid &= is_finite[:, 2]
    counts["points without a position or a time"] += int((~is_valid).sum())
    return line._replace(points=line.points[is_valid])
