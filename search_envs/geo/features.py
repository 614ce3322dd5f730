"""Shapes from GeoJSON, ED-269 and KML files, projected to a local frame.

The formats are GeoJSON, CalTopo's JSON, KML and KMZ. A closed line is a polygon. A point or an open
line is an area only if it has a `radius` in metres. In KML, the properties are a placemark's
`ExtendedData`. A point that labels a polygon of the same feature is not a shape. Unused shapes are
reported as warnings.

- `prior` and `area` take the polygons of a CalTopo map, and not its markers and tracks. Only
  detections inside `area` count. The rest of the prior keeps its probability, and drones may cross
  it.
- `clues` takes a CalTopo map's Clue objects, or else its markers and shapes, and not its
  assignments and tracks. The prior is multiplied by `factor`, 3 by default, on each shape. Around
  the shape the effect decays as a Gaussian with standard deviation `radius`, by default 200 m, or 0
  for a polygon. A `factor` of 0 excludes the ground.
"""

import hashlib
import logging
import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from search_envs.geo.frame import WGS84, Frame, transform_points
from search_envs.geo.geojson import read_json_shapes
from search_envs.geo.kml import read_kml_shapes
from search_envs.geo.shape_records import ShapePart, ShapeRecord
from search_envs.grid_files.local_files import resolve_local_file
from search_envs.grid_files.table import parse_typed_number
from search_envs.utils.arrays import Array

SUFFIXES = (".geojson", ".json", ".kml", ".kmz")

_LOGGER = logging.getLogger("search_envs")
_MAX_EDGE_DEGREES = 0.005  # A shorter edge is straight in the frame too, within 1 cm.
_NEARBY_METRES = 100_000
_CLIP_DEGREES = (
    10  # A larger shape is clipped to this distance around its point nearest the origin.
)
_EARTH_RADIUS = 6.35e6  # Metres: the smallest radius of curvature, rounded down.


@dataclass(frozen=True, eq=False)
class Feature:
    """One shape from a file.

    Attributes:
        name: Its name or title, or else "shape N".
        shape: A point, line or polygon in the frame's metres.
        properties: Values by lower-case name. The parts of one multi-geometry share this object.
        radius: The metres around `shape` that belong to it, or 0.
        fingerprint: A hash of the vertices in degrees, which is the same in every frame.
    """

    name: str
    shape: shapely.Geometry
    properties: Mapping[str, Any]
    radius: float
    fingerprint: str

    @property
    def has_area(self) -> bool:
        """Whether it is a polygon or has a radius."""
        return bool(self.radius or self.shape.area)

    def get_number(self, key: str) -> float | None:
        """Read a numeric property.

        Args:
            key: The property's name, in lower case.

        Returns:
            A finite number of at least 0, or None if the property is absent or empty.

        Raises:
            ValueError: If the property holds anything else.
        """
        return _parse_property(self.name, key, self.properties.get(key))

    def to_area(self) -> shapely.Geometry:
        """Return a polygon that contains everything within `radius` of the shape.

        Raises:
            ValueError: If it is a point or a line without a radius.
        """
        if not self.has_area:
            raise ValueError(f"{self.name!r} has no area: draw a polygon, or give it a radius")
        if not self.radius:
            return self.shape
        # The frame stretches lengths by up to angle / sin(angle) at that angle from its origin.
        angle = (self.shape.distance(shapely.Point(0, 0)) + self.radius) / _EARTH_RADIUS
        radius = self.radius / np.sinc(min(angle, 1) / math.pi)
        return self.shape.buffer(radius / math.cos(math.pi / 32), 8)  # A circumscribed 32-gon.


def read_features(name: str, value: Any, frame: Frame, *, strict: bool = False) -> list[Feature]:
    """Read the shapes that a setting names.

    Args:
        name: The setting's name.
        value: The path of a file with one of `SUFFIXES`, or a list of paths.
        frame: The frame for the shapes.
        strict: Whether a member without a readable geometry is an error. Otherwise it is logged.

    Returns:
        One feature per point, line or polygon, except the labels and outlines of polygons.

    Raises:
        ValueError: If a file is unreadable or invalid, or refers to another file.
    """
    if isinstance(value, list | tuple):
        return [item for file in value for item in read_features(name, file, frame, strict=strict)]
    with resolve_local_file(name, value, SUFFIXES) as path:
        read_records = read_json_shapes if "json" in path.suffix.lower() else read_kml_shapes
        records = list(read_records(path))
        defects = [f"{record.name!r} {record.defect}" for record in records if record.defect]
        if defects and strict:
            raise ValueError(
                f"{defects[0]}, so it cannot be applied: draw it as a polygon, or remove it"
            )
        if defects or not records:
            summary = f"not used: {summarize_items(defects)}" if defects else "it holds no shapes"
            _LOGGER.warning("%s (%r): %s", name, str(path), summary)
        return [feature for record in records for feature in _project_record(record, frame)]


def select_areas(name: str, features: list[Feature]) -> list[Feature]:
    """Drop the markers and lines of a whole map, and log their names.

    Args:
        name: The setting's name.
        features: The result of `read_features`.

    Returns:
        The features that have an area; or all `features` if none has.
    """
    areas = [feature for feature in features if feature.has_area]
    if areas and (names := [repr(feature.name) for feature in features if not feature.has_area]):
        _LOGGER.warning(
            "%s: points and lines without a radius are not used: %s", name, summarize_items(names)
        )
    return areas or features


def summarize_items(items: list[str]) -> str:
    """Return the first five `items`, and the count of the others."""
    return ", ".join(items[:5]) + (f" and {len(items) - 5:,} more" if len(items) > 5 else "")


def _parse_property(name: str, key: str, value: Any) -> float | None:
    if value is None or not str(value).strip():
        return None
    if not 0 <= (number := parse_typed_number(str(value))) < math.inf:
        raise ValueError(
            f"{key} of {name!r} must be a number of at least 0, with no unit or thousands "
            f"separator, not {reprlib.repr(value)}"
        )
    return number


def _project_record(record: ShapeRecord, frame: Frame) -> list[Feature]:
    """Project the parts of `record`. Drop a point or line that only labels or outlines the rest."""
    features = [_project_part(record, part, frame) for part in record.parts]
    polygons = [feature.shape for feature in features if feature.shape.area]
    if len(polygons) in (0, len(features)):
        return features
    union = shapely.union_all(polygons)
    label_region, outline_region = union.convex_hull.buffer(1), union.buffer(1)
    return [
        feature
        for feature in features
        if feature.has_area
        or not (outline_region if feature.shape.length else label_region).covers(feature.shape)
    ]


def _project_part(record: ShapeRecord, part: ShapePart, frame: Frame) -> Feature:
    """Convert a part from degrees to `frame`, rejecting swapped coordinates."""
    vertices = shapely.get_coordinates(part.shape)
    distance, swapped_distance = (
        _measure_distance(frame, points) for points in (vertices[:, ::-1], vertices)
    )
    if distance == math.inf == swapped_distance:
        raise ValueError(f"{record.name!r} is not in degrees: export it in WGS 84 (EPSG:4326)")
    origin = shapely.Point(frame.longitude, frame.latitude)
    unwrapped = _unwrap_shape(part.shape, frame.longitude)
    if distance == math.inf or (
        swapped_distance < _NEARBY_METRES < distance and unwrapped.distance(origin) > 0
    ):
        raise ValueError(
            f"{record.name!r} has latitude and longitude swapped: the longitude comes first"
        )
    shape = shapely.transform(
        _clip_shape(unwrapped, origin).segmentize(_MAX_EDGE_DEGREES),
        lambda points: transform_points(points, WGS84, frame.crs),
    )
    stated_radius = record.properties.get("radius") if part.radius is None else part.radius
    return Feature(
        record.name,
        shapely.make_valid(shape, method="structure"),
        record.properties,
        _parse_property(record.name, "radius", stated_radius) or 0.0,
        hashlib.sha256(vertices.round(7).astype("<f8").tobytes()).hexdigest()[:12],
    )


def _measure_distance(frame: Frame, positions: Array) -> float:
    """Return the metres to the nearest (latitude, longitude), or inf if any is out of range."""
    if not (np.abs(positions) <= (90, 360)).all():
        return math.inf
    return float(np.linalg.norm(frame.to_plane(positions), axis=1).min())


def _unwrap_shape(shape: shapely.Geometry, reference: float) -> shapely.Geometry:
    """Make `shape` continuous across the date line, and closest to the longitude `reference`."""
    if _is_global(shape):
        valid = shapely.make_valid(shape, method="structure")
        return shapely.union_all([affinity.translate(valid, shift) for shift in (-360, 0, 360)])

    def unwrap_longitudes(vertices: Array) -> Array:
        longitudes = vertices[:, 0]
        longitudes = longitudes + 360 * np.round(
            (np.unwrap(longitudes, period=360) - longitudes) / 360
        )
        longitudes += 360 * np.round((reference - longitudes.mean()) / 360)
        return np.column_stack([longitudes, vertices[:, 1]])

    return shapely.transform(shape, unwrap_longitudes)


def _is_global(shape: shapely.Geometry) -> bool:
    """Return whether `shape` is a polygon whose edges of over 180° do not cross the date line."""
    west, _, east, _ = shape.bounds
    if shape.geom_type != "Polygon" or east - west <= 180:
        return False
    outline = shapely.Polygon(shape.exterior)
    is_world_wide = (np.abs(np.diff(shapely.get_coordinates(outline)[:, 0])) >= 360).any()
    return bool(is_world_wide or any(outline.contains(hole) for hole in shape.interiors))


def _clip_shape(shape: shapely.Geometry, origin: shapely.Point) -> shapely.Geometry:
    """Return the part of a very large shape near `origin`. The frame cannot hold the antipode."""
    west, south, east, north = shape.bounds
    if max(east - west, north - south) <= 2 * _CLIP_DEGREES:
        return shape
    shape = shapely.make_valid(shape, method="structure")
    nearest = shapely.get_point(shapely.shortest_line(shape, origin), 0)
    return shape & nearest.buffer(_CLIP_DEGREES, cap_style="square")
