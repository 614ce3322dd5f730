"""The parser for shapes in JSON: GeoJSON, CalTopo's maps, and ED-318 and ED-269 zone files."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import shapely
from pyproj import CRS

from search_envs.geo.frame import WGS84, transform_points, validate_crs
from search_envs.geo.shape_records import ShapePart, ShapeRecord, make_shape
from search_envs.grid_files.local_files import prefix_errors
from search_envs.grid_files.table import read_text

_LOGGER = logging.getLogger("search_envs")
_LIST_KEYS = ("features", "UASZoneList")
_CALTOPO_CONTAINERS = ("Folder", "OperationalPeriod", "ConfiguredLayer")  # never have a geometry
_NESTING_DEPTHS = {"Point": 0, "LineString": 1, "Polygon": 2}


def read_json_shapes(path: Path) -> Iterator[ShapeRecord]:
    """Read the members of a JSON file of shapes.

    Args:
        path: GeoJSON, which includes ED-318; or ED-269.

    Yields:
        Each member, except CalTopo's folders and other containers.

    Raises:
        ValueError: If the file has another format, or a member is invalid.
        OSError: If it cannot be read.
    """
    try:
        document = json.loads(read_text(path), object_pairs_hook=_make_object)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    members, crs = document, WGS84
    if isinstance(document, dict):
        crs = _read_crs(document.get("crs"))
        keys = [key for key in _LIST_KEYS if key in document]
        if len(keys) > 1:
            raise ValueError(f"it has both {' and '.join(keys)}; expected one list of shapes")
        members = document[keys[0]] if keys else [document]
    if not isinstance(members, list):
        raise ValueError("it is JSON, but not GeoJSON or ED-269: expected a list of features")
    for number, member in enumerate(members, 1):
        if not (isinstance(member, dict) and member.keys() & {"type", "geometry"}):
            raise ValueError(
                f'it is JSON, but not GeoJSON or ED-269: shape {number} has no "type" or "geometry"'
            )
        record = _parse_member(member, f"shape {number}", crs)
        if record.parts or record.properties.get("class") not in _CALTOPO_CONTAINERS:
            yield record


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a key with two values, of which `json` would keep only the last."""
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if value != members[key]:
            raise ValueError(f"an object has the key {key!r} twice, with different values")
    return members


def _read_crs(member: Any) -> CRS:
    """Return the CRS that the `crs` member of a GeoJSON file from before RFC 7946 names."""
    if not member:
        return WGS84
    try:
        definition = member["properties"]["name"]
    except KeyError, TypeError:
        raise ValueError('its "crs" has no "name" in its "properties"') from None
    return validate_crs("its crs", definition)


def _parse_member(member: Mapping[str, Any], default_name: str, crs: CRS) -> ShapeRecord:
    is_ed269 = isinstance(member.get("geometry"), list)
    source = member if is_ed269 else member.get("properties") or {}
    if not isinstance(source, Mapping):
        raise ValueError(f'the "properties" of {default_name} must be an object')
    properties = {key.strip().lower(): value for key, value in source.items()}
    names = (_get_text(properties.get(key)) for key in ("name", "title", "identifier"))
    name = next(filter(None, names), default_name)
    with prefix_errors(repr(name)):
        if is_ed269:
            parts = [part for volume in member["geometry"] for part in _parse_volume(volume, name)]
        else:
            is_feature = "geometry" in member or member["type"] == "Feature"
            parts = list(_parse_geometry(member.get("geometry") if is_feature else member))
    parts = [
        ShapePart(shapely.transform(shape, lambda xy: transform_points(xy, crs, WGS84)), radius)
        for shape, radius in parts
    ]
    return ShapeRecord(name, parts, properties, "" if parts else "has no geometry")


def _get_text(value: Any) -> str:
    """Return a name as text. ED-318 lists it by language: English is preferred, then the first."""
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        english = [item for item in value if str(item.get("lang")).lower().startswith("en")]
        value = next((item.get("text") for item in english + value), None)
    return "" if value is None else str(value).strip()


def _parse_volume(volume: Any, name: str) -> Iterator[ShapePart]:
    """Yield the outline of an ED-269 airspace volume."""
    outline = _get_member(volume, "horizontalProjection")
    if _get_member(outline, "type") != "Circle":
        yield from _parse_geometry(outline)
        return
    if str(volume.get("uomDimensions")).upper() == "FT":
        _LOGGER.warning(
            "%r has limits in feet; its radius is read in metres, the larger unit", name
        )
    center = make_shape("Circle", [[_get_member(outline, "center")]])
    yield ShapePart(center, _get_member(outline, "radius"))


def _parse_geometry(geometry: Any) -> Iterator[ShapePart]:
    """Yield the parts of a GeoJSON geometry, or nothing for None."""
    if geometry is None:
        return
    geometry_type = str(_get_member(geometry, "type"))
    if geometry_type == "GeometryCollection":
        for part in _get_list(geometry, "geometries"):
            yield from _parse_geometry(part)
        return
    part_type = geometry_type.removeprefix("Multi")
    if part_type not in _NESTING_DEPTHS:
        raise ValueError(f"its geometry has the type {geometry_type!r}, which is not in GeoJSON")
    coordinates = _get_list(geometry, "coordinates")
    extent = geometry.get("extent")
    radius = _get_member(extent, "radius") if isinstance(extent, dict) else None
    for lines in filter(None, [coordinates] if part_type == geometry_type else coordinates):
        for _ in range(2 - _NESTING_DEPTHS[part_type]):
            lines = [lines]
        yield ShapePart(make_shape(part_type, lines), radius)


def _get_member(parent: Any, key: str) -> Any:
    if not isinstance(parent, dict) or parent.get(key) is None:
        raise ValueError(f'its geometry has no "{key}"')
    return parent[key]


def _get_list(parent: Any, key: str) -> list[Any]:
    if not isinstance(value := _get_member(parent, key), list):
        raise ValueError(f'the "{key}" of its geometry must be a list')
    return value
