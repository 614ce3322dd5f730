"""Areas in a frame: no-fly zones and search areas.

`no_fly` takes the formats of `search_envs.geo.features`, and the EU's ED-318 and ED-269 files.
Every zone in a file is applied, or the file is rejected.

- A polygon is applied, including one that covers the world except for a hole.
- A circle (a point with a `radius`, an ED-318 `extent` or an ED-269 `Circle`) is applied as its
  circumscribed 32-sided polygon, and a fence gets the circle itself. The radius is in metres, even
  if the zone's height limits are in feet.
- Height limits, times and the type of restriction are not evaluated: a zone applies at all heights
  and times. Remove the zones in which you may fly.
- All KML files in a KMZ archive are applied. CalTopo's folders are not zones.
- A marker or an open line without a `radius`, a feature without a geometry, a KML overlay, model or
  track, and any other data file in a KMZ archive are rejected by name.

A drone's sensor still covers the ground inside a zone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from search_envs.geo.features import read_features, select_areas
from search_envs.geo.frame import Frame, Window
from search_envs.grid_files.local_files import prefix_errors
from search_envs.utils.arrays import Array


class Circle(NamedTuple):
    """A circle's centre and radius, in a frame's metres."""

    x: float
    y: float
    radius: float


class Zone(NamedTuple):
    """A no-fly zone, which applies at all heights and times.

    Attributes:
        name: Its name in its file.
        shape: Its polygons, in a frame's metres.
        circle: The circle that `shape` contains, if the file gives a centre and a radius.
    """

    name: str
    shape: shapely.Geometry
    circle: Circle | None = None


def read_zones(name: str, value: Any, frame: Frame) -> list[Zone]:
    """Read every zone in the files that a setting names.

    Args:
        name: The setting's name.
        value: A GeoJSON, ED-318, ED-269, KML or KMZ file, a list of them, or None.
        frame: The frame for the zones.

    Returns:
        One zone per polygon, and per point or line with a radius.

    Raises:
        ValueError: If a file is invalid, or has any member that cannot be applied as a zone.
    """
    zones = []
    for feature in [] if value is None else read_features(name, value, frame, strict=True):
        shape = feature.shape
        circle = Circle(shape.x, shape.y, feature.radius) if shape.geom_type == "Point" else None
        with prefix_errors(name):
            zones.append(Zone(feature.name, feature.to_area(), circle))
    return zones


def read_area(name: str, value: Any, frame: Frame) -> shapely.Geometry | None:
    """Read a search area. Markers and lines beside its polygons are logged and not used.

    Args:
        name: The setting's name.
        value: A GeoJSON, KML or KMZ file, a list of them, or None.
        frame: The frame for the area.

    Returns:
        The union of the shapes in metres, or None if there are no files.

    Raises:
        ValueError: If a file is invalid, or no shape has an area.
    """
    if value is None or value in ([], ()):
        return None
    features = select_areas(name, read_features(name, value, frame))
    if not features:
        raise ValueError(f"{name} ({value!r}) holds no shapes; expected at least one polygon")
    with prefix_errors(name):
        return shapely.union_all([feature.to_area() for feature in features])


def require_launch_outside(zones: Sequence[Zone], margin: float = 0.0) -> None:
    """Check that no zone contains the launch, which is the frame's origin.

    Args:
        zones: The result of `read_zones`.
        margin: The launch must be farther than this from every zone, in metres.

    Raises:
        ValueError: With the name of the first zone that is too close.
    """
    for name, shape, _ in zones:
        if shape.distance(shapely.Point(0, 0)) <= margin:
            raise ValueError(f"the launch is inside the no-fly zone {name!r}, or on its edge")


def rasterize_area(area: shapely.Geometry, window: Window, *, touched: bool = False) -> Array:
    """Find the cells of a window that an area covers.

    Args:
        area: A geometry in the window's frame.
        window: The cells.
        touched: Whether any overlap counts, and not only a covered cell centre.

    Returns:
        A bool array of `window.shape`, with row 0 in the south.
    """
    if area.is_empty:
        return np.zeros(window.shape, np.bool_)
    transform = Affine(window.side, 0, window.west, 0, window.side, window.south)
    return np.asarray(
        rasterize([area], window.shape, transform=transform, all_touched=touched)
    ).astype(np.bool_)
