"""The reader for recorded tracks and planned routes in GPX."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from search_envs.geo.xml_files import parse_xml
from search_envs.grid_files.local_files import read_bytes
from search_envs.utils.arrays import Array


class GpxLine(NamedTuple):
    """A track segment or a route.

    Attributes:
        points: Rows of latitude, longitude, Unix time in seconds and elevation in metres, as
            float64 (points, 4). A missing value is NaN.
        is_recorded: True for a track segment, which is a log; False for a route, which is a plan.
    """

    points: Array
    is_recorded: bool


def read_gpx(path: Path) -> list[GpxLine]:
    """Read a GPX file.

    Args:
        path: The file.

    Returns:
        Its track segments or, if it has none, its routes.

    Raises:
        ValueError: If the file is not GPX, has no points, or has an invalid number or time.
        OSError: If it cannot be read.
    """
    document = parse_xml(read_bytes(path), "gpx")
    lines = [element.findall("trkpt") for element in document.iter("trkseg")]
    if not (is_recorded := any(lines)):
        lines = [element.findall("rtept") for element in document.iter("rte")]
    if not any(lines):
        raise ValueError("it holds no track and no route")
    return [GpxLine(np.array(list(map(_parse_point, line))), is_recorded) for line in lines if line]


def _parse_point(point: Element) -> tuple[float, ...]:
    time_text = point.findtext("time", "").strip()
    texts = [point.get("lat", ""), point.get("lon", ""), point.findtext("ele", "").strip()]
    try:
        latitude, longitude, elevation = (float(text or "nan") for text in texts)
        time = datetime.fromisoformat(time_text) if time_text else None
    except ValueError:
        raise ValueError(
            f"a point has lat, lon and ele {texts} and time {time_text!r}; "
            "expected numbers with decimal points, and an ISO 8601 time"
        ) from None
    seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else math.nan
    return latitude, longitude, seconds, elevation
