"""All routes of a plan as GPX, KML or GeoJSON, for map viewers and handheld units.

KML holds the routes, zones, clues, pads and last known position. With an elevation raster its
heights are absolute, in the raster's vertical datum, so a viewer shows the real clearance. With
`"flat"` they are relative to the ground, and without `elevation` the routes lie on the ground.

GPX holds the routes and the same markers. Points have an elevation if `elevation` is a raster, and
a time if there is a `start`.

GeoJSON holds the routes, with the properties below. Times are seconds from the plan's start, and
leg i joins points i and i + 1, counted from 0.

- `name`, `length_m`, `seconds`, `plan_pos`: the route's name and length, the time at each point,
  and the whole plan's POS.
- `drone`, `sortie` (both numbered from 1), `takeoff_s`, `landing_s`: the flight.
- `pad_elevation_m`, `altitudes_m`: the pad's elevation, and each point's altitude above it.
- `return_altitude_m`, `return_crosses_zone`, `return_meets_terrain`: the failsafe return altitude,
  and the legs from which that return is obstructed.
"""

import json
import re
from collections.abc import Callable
from datetime import UTC, timedelta
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import shapely

from baselines.benchmark.plots import assign_colors
from baselines.field.export.missions import list_missions, list_route_names
from baselines.field.flight_model import COORDINATE_DECIMALS
from baselines.field.records import PlanRecord
from search_envs.utils.arrays import Array

_ROUTE_COLORS = ["#12263a", "#0072b2", "#7b2d8e", "#00795c", "#b0104f", "#6b5b00"]  # all dark
_ABSOLUTE = "absolute"  # KML's altitude mode for heights above sea level
_DEGREE_FORMAT = f".{COORDINATE_DECIMALS}f"
_INVALID_XML_CHARACTERS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def list_route_colors(plan: PlanRecord) -> list[str]:
    """Return a "#rrggbb" color for each route: its own, or its drone's if there are many routes."""
    indices = list(range(len(plan.routes)))
    if len(indices) > len(_ROUTE_COLORS) and plan.flights:
        indices = [flight.drone for flight in plan.flights]
    palette = _ROUTE_COLORS + assign_colors([str(index) for index in range(max(indices) + 1)])
    return [palette[index] for index in indices]


def encode_gpx(plan: PlanRecord) -> bytes:
    """Return the routes and markers of `plan` as GPX, with elevations and times where known."""
    start = plan.search.start
    root = Element(
        "gpx", version="1.1", creator="uncertain-search", xmlns="http://www.topografix.com/GPX/1/1"
    )
    for name, position in _list_markers(plan):
        _add_texts(_add_gpx_point(root, "wpt", position), name=name)
    for index, name in enumerate(_list_titles(plan)):
        line = _add_texts(SubElement(root, "rte"), name=name)
        altitude_mode, heights = _get_heights(plan, index)
        for position, height, seconds in zip(
            plan.routes[index], heights, plan.tracks[index][:, 2], strict=True
        ):
            point = _add_gpx_point(line, "rtept", position)
            if altitude_mode == _ABSOLUTE:
                _add_texts(point, ele=f"{height:.2f}")
            if start:
                time = start.astimezone(UTC) + timedelta(seconds=seconds)
                _add_texts(
                    point, time=time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
                )
    return _encode_xml(root)


def encode_kml(plan: PlanRecord) -> bytes:
    """Return the routes at the heights flown, the no-fly zones and the markers of `plan` as KML."""
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add_texts(SubElement(root, "Document"), name=f"Search plan, POS {plan.pos:.1%}")

    def add_placemark(name: str) -> Element:
        return _add_texts(SubElement(document, "Placemark"), name=name)

    for index, (name, color) in enumerate(
        zip(_list_titles(plan), list_route_colors(plan), strict=True)
    ):
        placemark = add_placemark(name)
        abgr = "ff" + color[5:7] + color[3:5] + color[1:3]
        _add_texts(SubElement(SubElement(placemark, "Style"), "LineStyle"), color=abgr, width="2")
        altitude_mode, heights = _get_heights(plan, index)
        _add_texts(
            SubElement(placemark, "LineString"),
            altitudeMode=altitude_mode,
            coordinates=_format_coordinates(plan.routes[index], heights),
        )
    for name, polygon in plan.search.list_zone_polygons():
        placemark = add_placemark(name)
        _add_texts(SubElement(SubElement(placemark, "Style"), "PolyStyle"), color="600000ff")
        shape = SubElement(placemark, "Polygon")
        for index, ring in enumerate(shapely.get_rings(polygon)):
            boundary = SubElement(shape, "innerBoundaryIs" if index else "outerBoundaryIs")
            coordinates = _format_coordinates(plan.search.to_positions(ring))
            _add_texts(SubElement(boundary, "LinearRing"), coordinates=coordinates)
    for name, position in _list_markers(plan):
        point = SubElement(add_placemark(name), "Point")
        _add_texts(point, coordinates=_format_coordinates(position[None]))
    return _encode_xml(root)


def encode_geojson(plan: PlanRecord) -> bytes:
    """Return the routes of `plan` as GeoJSON, with times, altitudes and exposed legs."""
    properties: list[dict[str, object]] = [
        {
            "name": name,
            "length_m": round(length, 1),
            "seconds": track[:, 2].round(2).tolist(),
            "plan_pos": plan.pos,
        }
        for name, track, length in zip(_list_titles(plan), plan.tracks, plan.lengths, strict=True)
    ]
    for values, mission in zip(properties, list_missions(plan), strict=False):
        flight, failsafe = mission.flight, mission.failsafe
        values |= {
            "drone": flight.drone + 1,
            "sortie": flight.sortie + 1,
            "takeoff_s": round(flight.takeoff_time, 2),
            "landing_s": round(flight.landing_time, 2),
            "return_crosses_zone": np.flatnonzero(failsafe.crosses_zone).tolist(),
        }
        if mission.model.terrain.is_known:
            values |= {
                "pad_elevation_m": round(flight.takeoff_elevation, 2),
                "altitudes_m": flight.altitudes.round(2).tolist(),
                "return_altitude_m": failsafe.altitude,
                "return_meets_terrain": np.flatnonzero(failsafe.meets_terrain).tolist(),
            }
    features = [
        {
            "type": "Feature",
            "properties": values,
            "geometry": {"type": "LineString", "coordinates": route[:, ::-1].tolist()},
        }
        for values, route in zip(properties, plan.routes, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, indent=1).encode()


def _list_titles(plan: PlanRecord) -> list[str]:
    return [f"{name} ({plan.planner})" for name in list_route_names(plan)]


def _list_markers(plan: PlanRecord) -> list[tuple[str, Array]]:
    """Return the name and (latitude, longitude) of the clues, the last known position and pads."""
    search = plan.search
    markers = [
        (clue.name, search.to_positions(clue.shape.representative_point())[0])
        for clue in search.clues
    ]
    if last_known := search.scorer.prior.last_known:
        markers.append(("last known position", np.array(last_known)))
    pads = {f"pad {flight.drone + 1}": flight.positions[0] for flight in plan.flights}
    return markers + (list(pads.items()) if len(pads) > 1 else [])


def _get_heights(plan: PlanRecord, index: int) -> tuple[str, Array]:
    """Return KML's altitude mode for route `index`, and the height of each point in that mode."""
    model = plan.search.flight_model
    if model is None or not model.terrain.is_known:
        return "clampToGround", np.zeros(len(plan.routes[index]))
    flight = plan.flights[index]
    if model.terrain.is_flat:  # The ground's elevation above sea level is unknown.
        return "relativeToGround", flight.altitudes
    return _ABSOLUTE, flight.takeoff_elevation + flight.altitudes


def _format_coordinates(positions: Array, heights: Array | float = 0) -> str:
    return " ".join(
        f"{x:{_DEGREE_FORMAT}},{y:{_DEGREE_FORMAT}},{height:.2f}"
        for (y, x), height in zip(positions, np.broadcast_to(heights, len(positions)), strict=True)
    )


def _add_gpx_point(parent: Element, tag: str, position: Array) -> Element:
    return SubElement(
        parent,
        tag,
        lat=format(position[0], _DEGREE_FORMAT),
        lon=format(position[1], _DEGREE_FORMAT),
    )


def _add_texts(parent: Element, **texts: str) -> Element:
    """Add a child per tag in `texts`, without characters that XML forbids, and return `parent`."""
    for tag, text in texts.items():
        SubElement(parent, tag).text = _INVALID_XML_CHARACTERS.sub("", text)
    return parent


def _encode_xml(root: Element) -> bytes:
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


ENCODERS: dict[str, Callable[[PlanRecord], bytes]] = {
    ".gpx": encode_gpx,
    ".kml": encode_kml,
    ".geojson": encode_geojson,
}
"""The encoder for each file suffix."""
