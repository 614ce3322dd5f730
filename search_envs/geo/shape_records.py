"""The members of a GeoJSON or KML file, as the parsers return them: in (longitude, latitude)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely


class ShapePart(NamedTuple):
    """One point, line or polygon.

    Attributes:
        shape: The geometry.
        radius: The unvalidated radius of an ED-318 or ED-269 circle around a point, or None.
    """

    shape: shapely.Geometry
    radius: Any = None


class ShapeRecord(NamedTuple):
    """A GeoJSON feature, a KML placemark or overlay, or an ED-269 zone.

    Attributes:
        name: Its name or title, or else "shape N".
        parts: Its geometries.
        properties: Values by lower-case name.
        defect: Why `parts` omits some or all of it, such as "has no geometry"; or "".
    """

    name: str
    parts: Sequence[ShapePart]
    properties: Mapping[str, Any]
    defect: str = ""


def make_shape(geometry_type: str, lines: Sequence[Any]) -> shapely.Geometry:
    """Build a shape. Altitudes are ignored, and a closed line is a polygon.

    Args:
        geometry_type: "Polygon", or the name of another type.
        lines: The outline and then the holes, each a sequence of (longitude, latitude, ...).

    Returns:
        A point, a line or a polygon.

    Raises:
        ValueError: If a position is not a pair of numbers, or a ring has too few positions.
    """
    try:
        outer, *holes = (
            np.array([(x, y) for x, y, *_ in line], np.float64).reshape(len(line), 2)
            for line in lines
        )
        is_valid = len(outer) and all(np.isfinite(ring).all() for ring in (outer, *holes))
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"its {geometry_type} needs positions of (longitude, latitude) as numbers")
    if geometry_type == "Polygon" or (len(outer) > 3 and (outer[0] == outer[-1]).all()):
        if min(map(len, (outer, *holes))) < 3:
            raise ValueError("its Polygon has a ring of fewer than 3 positions")
        return shapely.Polygon(outer, holes)
    return shapely.LineString(outer) if len(outer) > 1 else shapely.Point(outer[0])
