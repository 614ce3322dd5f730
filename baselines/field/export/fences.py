"""Geofences that fit an autopilot's storage: the no-fly zones in reach, simplified outward.

Each simplification step enlarges the excluded region and keeps clear of the route. Steps are
applied in order of the area that they add per item saved, and only until the fence fits.

A fence fits PX4's 64 items and ArduCopter's 560 bytes, which hold 42 circles. A circle is one item,
and a zone that surrounds the route is an inclusion polygon. The steps are:

1. Polygons lose vertices or become circles. The added area stays 7 m from the route.
2. One inclusion polygon, about 100 m around the route, replaces all zones outside it.
3. The shapes farthest from the route are omitted. The report and the briefing name those zones.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from search_envs.geo.shapes import Circle, Zone
from search_envs.utils.arrays import Array

MAX_FENCE_ITEMS = 64
"""PX4's capacity. A polygon's vertex and a circle are one item each."""

_MAX_FENCE_BYTES = 555  # ArduCopter stores 560 bytes (70 vertices), of which 5 frame the list
_CIRCLE_BYTES, _POLYGON_HEADER_BYTES, _VERTEX_BYTES = 13, 2, 8
_ROUTE_CLEARANCE = 7.0  # metres between the route and any area that simplification adds
_ENCLOSURE_MARGIN = 100.0  # metres between the route and an inclusion polygon around it
_COORDINATE_RESOLUTION = 0.01  # metres; MAVLink's 1e-7 degrees
_DENSE_VERTEX_COUNT = 200


class FenceShape(NamedTuple):
    """One polygon or circle of a fence, in metres.

    Attributes:
        polygon: A polygon without holes. For a circle it is an approximation.
        is_inclusion: Whether the drone must stay inside it; otherwise outside.
        circle: The circle, if the shape is one.
    """

    polygon: shapely.Polygon
    is_inclusion: bool = False
    circle: Circle | None = None

    @property
    def item_count(self) -> int:
        """The number of MAVLink items."""
        return 1 if self.circle else int(shapely.get_num_coordinates(self.polygon)) - 1


class Fence(NamedTuple):
    """The geofence of one mission.

    Attributes:
        shapes: At most one inclusion polygon, and the exclusion shapes.
        omitted_zones: The names of zones in reach that did not fit. The route still avoids them.
    """

    shapes: list[FenceShape]
    omitted_zones: list[str]


def build_fence(zones: Sequence[Zone], route: Array, reach: float) -> Fence:
    """Convert no-fly zones to a fence that both PX4 and ArduCopter can store.

    If simplification is not enough, one inclusion polygon around the route replaces the zones
    outside it. If that is not enough either, the shapes farthest from the route are omitted.

    Args:
        zones: The no-fly zones.
        route: The mission's points, shape (points, 2) with at least 2, outside every zone.
        reach: The maximum distance of the drone from the origin, in metres.

    Returns:
        The fence.
    """
    line = shapely.LineString(route)
    shapely.prepare(line)
    reach = max(reach, float(np.hypot(*route.T).max()) + 2 * _ENCLOSURE_MARGIN)
    box = shapely.box(-reach, -reach, reach, reach)
    zones = [zone for zone in zones if zone.shape.dwithin(shapely.Point(0, 0), reach)]
    enclosure = line.convex_hull.buffer(_ENCLOSURE_MARGIN, quad_segs=4) & box
    fences = []
    for region in (box, enclosure):
        shapes = _simplify_shapes(_list_shapes(zones, line, region, box), line)
        if _is_within_capacity(shapes):
            return Fence(shapes, [])
        fences.append(_select_nearest(shapes, zones, line, box))
    return min(fences, key=lambda fence: len(fence.omitted_zones))


def _select_nearest(
    shapes: list[FenceShape], zones: Sequence[Zone], line: shapely.LineString, box: shapely.Polygon
) -> Fence:
    """Return a fence of the `shapes` nearest to `line` that fit the storage."""
    selected: list[FenceShape] = []
    omitted: list[shapely.Geometry] = []
    for shape in sorted(shapes, key=lambda shape: line.distance(shape.polygon.exterior)):
        if _is_within_capacity([*selected, shape]):
            selected.append(shape)
        else:
            omitted.append(box - shape.polygon if shape.is_inclusion else shape.polygon)
    fenced = [box - item.polygon if item.is_inclusion else item.polygon for item in selected]
    unfenced = shapely.union_all(omitted) - shapely.union_all(fenced).buffer(0.1)
    shapely.prepare(unfenced)
    return Fence(selected, [zone.name for zone in zones if unfenced.intersects(zone.shape)])


def _list_shapes(
    zones: Sequence[Zone], line: shapely.LineString, region: shapely.Polygon, box: shapely.Polygon
) -> list[FenceShape]:
    """List shapes that exclude `zones`, and the part of `box` that is outside `region`."""
    polygons = shapely.union_all([zone.shape & box for zone in zones if not zone.circle])
    flyable = min(shapely.get_parts(region - polygons), key=line.distance)
    shapes = [
        FenceShape(zone.shape, circle=zone.circle)
        for zone in zones
        if zone.circle and zone.shape.intersects(flyable)
    ]
    # `flyable` is connected, so the only possible hole in its complement is its own outline.
    for part in shapely.get_parts((box - flyable).simplify(_COORDINATE_RESOLUTION)):
        if part.area:
            ring = part.interiors[0] if part.interiors else part.exterior
            shapes.append(FenceShape(shapely.Polygon(ring), is_inclusion=bool(part.interiors)))
    return shapes


def _measure_storage(shapes: Sequence[FenceShape]) -> Array:
    """Return the [items, bytes] that `shapes` occupy."""
    sizes = [
        (1, _CIRCLE_BYTES)
        if shape.circle
        else (shape.item_count, _POLYGON_HEADER_BYTES + _VERTEX_BYTES * shape.item_count)
        for shape in shapes
    ]
    return np.asarray(np.reshape(sizes, (-1, 2)).sum(axis=0))


def _is_within_capacity(shapes: Sequence[FenceShape]) -> bool:
    return bool((_measure_storage(shapes) <= (MAX_FENCE_ITEMS, _MAX_FENCE_BYTES)).all())


def _simplify_shapes(shapes: list[FenceShape], line: shapely.LineString) -> list[FenceShape]:
    """Apply the cheapest steps until `shapes` fit the storage or no step is left."""
    shapes = shapes.copy()
    excess = _measure_storage(shapes) - (MAX_FENCE_ITEMS, _MAX_FENCE_BYTES)
    steps = heapq.merge(
        *(_iterate_steps(index, shape, line) for index, shape in enumerate(shapes)),
        key=lambda step: step[0],
    )
    while (excess > 0).any() and (step := next(steps, None)):
        _, index, simpler = step
        excess += _measure_storage([simpler]) - _measure_storage([shapes[index]])
        shapes[index] = simpler
    return shapes


def _iterate_steps(
    index: int, shape: FenceShape, line: shapely.LineString
) -> Iterator[tuple[float, int, FenceShape]]:
    """Yield (added area per item saved, `index`, shape) for ever simpler versions of `shape`."""
    if shape.circle:
        return
    circle = None if shape.is_inclusion else _find_enclosing_circle(shape.polygon, line)
    if shape.item_count > _DENSE_VERTEX_COUNT:
        shape = _remove_detail(shape, line)
        yield 0, index, shape
    rejected: set[bytes] = set()
    while True:
        polygon = _remove_vertex(shape, line, rejected)
        cost = abs(polygon.area - shape.polygon.area) if polygon else math.inf
        if circle:
            circle_cost = (circle.polygon.area - shape.polygon.area) / (shape.item_count - 1)
            if circle_cost <= cost:
                yield circle_cost, index, circle
                return
        if polygon is None:
            return
        shape = shape._replace(polygon=polygon)
        yield cost, index, shape


def _find_enclosing_circle(polygon: shapely.Polygon, line: shapely.LineString) -> FenceShape | None:
    """Return the smallest circle around `polygon`, or None if it is too near `line`."""
    centre = shapely.minimum_bounding_circle(polygon).centroid
    radius = float(shapely.minimum_bounding_radius(polygon))
    if line.dwithin(centre, radius + _ROUTE_CLEARANCE):
        return None
    return FenceShape(centre.buffer(radius), circle=Circle(centre.x, centre.y, radius))


def _remove_detail(shape: FenceShape, line: shapely.LineString) -> FenceShape:
    """Remove a dense polygon's detail in bulk, which is much faster than one vertex at a time."""
    clearance = min(_ROUTE_CLEARANCE, 0.7 * line.distance(shape.polygon.exterior))
    for tolerance in (0.1, 0.5, 2, 8, 32):
        offset = 1.2 * (-tolerance if shape.is_inclusion else tolerance)
        buffered = min(shapely.get_parts(shape.polygon.buffer(offset)), key=line.distance)
        polygon = shapely.Polygon(buffered.exterior).simplify(tolerance)
        outer, inner = (shape.polygon, polygon) if shape.is_inclusion else (polygon, shape.polygon)
        if shape.item_count <= _DENSE_VERTEX_COUNT or not (
            outer.covers(inner)
            and polygon.intersects(line) == shape.is_inclusion
            and not line.dwithin(polygon.exterior, clearance)
        ):
            break
        shape = shape._replace(polygon=polygon)
    return shape


def _remove_vertex(
    shape: FenceShape, line: shapely.LineString, rejected: set[bytes]
) -> shapely.Polygon | None:
    """Return the polygon with one vertex fewer that excludes the least extra area, if any.

    A candidate adds one triangle to the excluded side: it deletes a concave vertex, or replaces an
    edge with the intersection of its two neighbors. `rejected` caches infeasible triangles.
    """
    # The excluded side is to the left of each edge.
    ring = shapely.orient_polygons(shape.polygon, exterior_cw=shape.is_inclusion).exterior
    vertices = shapely.get_coordinates(ring)[:-1]
    count = len(vertices)
    if count == 3:
        return None
    before, after, second_after = (np.roll(vertices, shift, axis=0) for shift in (1, -1, -2))
    incoming, edge, outgoing = vertices - before, after - vertices, second_after - after
    with np.errstate(divide="ignore", invalid="ignore"):
        incoming_factor = _compute_cross(edge, outgoing) / _compute_cross(incoming, outgoing)
        outgoing_factor = _compute_cross(edge, incoming) / _compute_cross(incoming, outgoing)
        apexes = vertices + incoming_factor[:, None] * incoming
        is_valid = (incoming_factor > -1) & (outgoing_factor < 1) & np.isfinite(apexes).all(axis=1)
        apex_areas = np.where(is_valid, _compute_cross(apexes - vertices, edge), -1)
    areas = np.concatenate([_compute_cross(edge, incoming), apex_areas])
    candidates = np.flatnonzero(areas >= 0)
    for candidate in candidates[areas[candidates].argsort(kind="stable")]:
        replaces_edge, index = divmod(int(candidate), count)
        corner = (apexes if replaces_edge else before)[index]
        triangle = np.array([corner, vertices[index], after[index]])
        if triangle.tobytes() in rejected:
            continue
        if not line.dwithin(shapely.multipoints(triangle).convex_hull, _ROUTE_CLEARANCE):
            remaining = vertices.copy()
            if replaces_edge:
                remaining[(index + 1) % count] = corner
            polygon = shapely.Polygon(np.delete(remaining, index, axis=0))
            if polygon.is_valid and polygon.exterior.is_ccw != shape.is_inclusion:
                return polygon
        rejected.add(triangle.tobytes())
    return None


def _compute_cross(first: Array, second: Array) -> Array:
    """Return the z component of the cross product of each pair of rows, shape (n,)."""
    return np.asarray(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0])
