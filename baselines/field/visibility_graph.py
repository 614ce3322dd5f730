"""No-fly zones, and shortest paths around them on a visibility graph. The launch is the origin.

A *wall* is one edge of the zones after they are buffered by a clearance, as a row (x0, y0, x1, y1).

Routes stay at least 10 m from every zone. For a zone within 20 m of the launch, the clearance in
the first 50 m can be half of its distance. The simplified outlines of the zones and elevation gaps
within reach, with their clearance, may have at most 3,000 corners.
"""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from scipy.sparse import csgraph

from search_envs.compiled.compiling import allocating_kernel, inlined, kernel
from search_envs.geo.shapes import Zone, require_launch_outside
from search_envs.utils.arrays import Array

CLEARANCE = 10.0
"""The minimum distance from a route to a zone in metres, except where both are near the launch."""

_WALL_GAP = 0.05  # metres between a wall and a route along it, so that rounding never crosses it
_TARGET_WALL_COUNT, _MAX_WALL_COUNT = 300, 3_000
_LAUNCH_RADIUS = 50.0  # metres within which a zone beside the launch has less clearance


class VisibilityGraph:
    """Shortest paths around polygons.

    Args:
        obstacles: The polygons in metres.
        corner_cost: The most metres that a path is lengthened by to save one corner.

    Attributes:
        walls: Their edges, float64 of shape (walls, 4).
    """

    def __init__(self, obstacles: shapely.Geometry, corner_cost: float = 0.0) -> None:
        self._corner_cost = corner_cost
        edges = (np.hstack([ring[:-1], ring[1:]]) for ring in _list_rings(obstacles))
        self.walls = np.concatenate([np.empty((0, 4)), *edges])
        outline = shapely.orient_polygons(obstacles.buffer(_WALL_GAP, join_style="mitre"))
        corners = np.concatenate(
            [np.empty((0, 6)), *map(_find_convex_corners, _list_rings(outline))]
        )
        self._corners = corners[:, :2].copy()
        if len(corners):
            self._distances, self._predecessors = csgraph.shortest_path(
                _measure_sightlines(self.walls, corners), return_predecessors=True
            )

    def find_path(self, start: Array, end: Array) -> Array | None:
        """Find the shortest polyline that crosses no wall, then merge corners by `corner_cost`.

        Args:
            start: A point outside the walls, shape (2,).
            end: Another such point.

        Returns:
            Shape (points, 2), with both ends; or None if the walls separate them.
        """
        if not (len(self.walls) and is_blocked(self.walls, start[0], start[1], end[0], end[1])):
            return np.array([start, end])
        if not len(self._corners):
            return None
        candidates = np.empty((len(self._corners), 3))
        first, last = _find_end_corners(
            self.walls, self._corners, self._distances, start, end, candidates
        )
        if first < 0:
            return None
        indices = [last]
        while indices[-1] != first:
            indices.append(self._predecessors[first, indices[-1]])
        path = np.concatenate([[start], self._corners[indices[::-1]], [end]])
        return path[: _merge_corners(self.walls, path, self._corner_cost)]

    def trace_line(self, line: Array, start: Array) -> Array:
        """Join a point and the reachable parts of a line, in order, by shortest paths.

        Args:
            line: Any polyline, shape (points, 2).
            start: A point outside the walls, shape (2,).

        Returns:
            A polyline from `start` that crosses no wall, shape (points, 2).
        """
        if not len(self.walls):
            return np.concatenate([start[None], line])
        points, start_indices = _clip_line(self.walls, np.ascontiguousarray(line))
        route = [start[None]]
        for part in np.split(points, start_indices[1:]) if len(points) else []:
            if (link := self.find_path(route[-1][-1], part[0])) is not None:
                route += [link[1:-1], part]
        return np.concatenate(route)


class Airspace(VisibilityGraph):
    """The areas within reach of the launch that a drone must not enter.

    Args:
        zones: The no-fly zones.
        reach: The maximum distance of a drone from the launch, in metres.
        gaps: More polygons to avoid, in metres: those without an elevation.
        corner_cost: As for `VisibilityGraph`.

    Attributes:
        zones: The argument, unchanged.
        buffered_zones: The union of the zones and gaps within reach, buffered and simplified.

    Raises:
        ValueError: If the launch is in a zone, or there are too many corners.
    """

    def __init__(
        self,
        zones: Sequence[Zone],
        reach: float,
        gaps: shapely.Geometry | None = None,
        corner_cost: float = 0.0,
    ) -> None:
        require_launch_outside(zones, margin=1.0)
        self.zones = zones
        shapes = [zone.shape for zone in zones] + ([gaps] if gaps else [])
        self._shapes = shapely.STRtree(shapes)
        box = shapely.box(*(np.array([-1, -1, 1, 1]) * 1.1 * reach + [-50, -50, 50, 50]))
        parts = [shape.intersection(box) for shape in shapes]
        self.buffered_zones = shapely.orient_polygons(_add_clearance(parts))
        shapely.prepare(self.buffered_zones)
        if (wall_count := _count_corners(self.buffered_zones)) > _MAX_WALL_COUNT:
            raise ValueError(
                f"the outlines of no_fly{' and the gaps in elevation' if gaps else ''} have "
                f"{wall_count:,} corners within reach, with their clearance, which exceeds the "
                f"limit of {_MAX_WALL_COUNT:,}: merge adjacent zones, or fill the gaps"
            )
        super().__init__(self.buffered_zones, corner_cost)

    def is_clear(self, route: Array) -> bool:
        """Return whether `route` avoids the original zones and gaps: a check that uses no walls."""
        line = shapely.LineString(np.concatenate([route[:1], route]))
        return not len(self._shapes.query(line, "intersects"))


def _add_clearance(shapes: Sequence[shapely.Geometry]) -> shapely.Geometry:
    """Buffer `shapes`, and simplify them towards `_TARGET_WALL_COUNT`. The launch stays outside."""
    union, launch = shapely.union_all(shapes), shapely.Point(0, 0)
    if union.is_empty:
        return shapely.Polygon()
    tolerance = CLEARANCE / 4
    while True:
        buffered = _expand_shape(union, CLEARANCE + tolerance).simplify(tolerance)
        if _count_corners(buffered) <= _TARGET_WALL_COUNT or tolerance >= CLEARANCE:
            break
        tolerance *= 2
    if _count_corners(buffered) > _TARGET_WALL_COUNT:  # for many small zones, which stay polygons
        mitred = union.buffer(CLEARANCE * 1.085, join_style="mitre", mitre_limit=4)
        buffered = min(buffered, mitred, key=_count_corners)
    if buffered.distance(launch) < 1:
        # Only near the launch, and only for the polygons near it, is the clearance reduced.
        disc = launch.buffer(_LAUNCH_RADIUS, quad_segs=2)
        nearby = shapely.get_parts(shapely.intersection(shapes, disc.buffer(2 * CLEARANCE)))
        minimal = [
            _expand_shape(part, min(CLEARANCE, part.distance(launch) / 2))
            for part in nearby
            if part.area
        ]
        buffered = (buffered - disc) | shapely.union_all(minimal)
    return buffered


def _expand_shape(shape: shapely.Geometry, distance: float) -> shapely.Geometry:
    """Return `shape` with `distance` added. The chords of its rounded corners cut in by 8%."""
    return shape.buffer(distance * 1.085, quad_segs=2)


def _count_corners(area: shapely.Geometry) -> int:
    return sum(len(ring) - 1 for ring in _list_rings(area))


def _list_rings(area: shapely.Geometry) -> list[Array]:
    return [np.array(ring.coords) for ring in shapely.get_rings(shapely.get_parts(area))]


def _find_convex_corners(ring: Array) -> Array:
    """Return the only vertices at which a shortest path can bend. The zone is left of `ring`.

    Each row holds the vertex, its incoming edge and its outgoing edge.
    """
    outgoing = np.diff(ring, axis=0)
    incoming = np.roll(outgoing, 1, axis=0)
    is_convex = incoming[:, 0] * outgoing[:, 1] > incoming[:, 1] * outgoing[:, 0]
    return np.asarray(np.hstack([ring[:-1], incoming, outgoing])[is_convex])


@inlined
def _find_crossing(walls: Array, wall: int, x: float, y: float, dx: float, dy: float) -> float:
    """Return the t at which (x, y) + t × (dx, dy) lies on `walls[wall]`, or NaN if none."""
    x0, y0, x1, y1 = walls[wall, 0] - x, walls[wall, 1] - y, walls[wall, 2] - x, walls[wall, 3] - y
    side0, side1 = dx * y0 - dy * x0, dx * y1 - dy * x1
    if (side0 > 0) == (side1 > 0):
        return math.nan
    return float((x0 * y1 - y0 * x1) / (side1 - side0))


@kernel
def is_blocked(walls: Array, x0: float, y0: float, x1: float, y1: float) -> bool:
    """Return whether the segment from (x0, y0) to (x1, y1) crosses any of `walls`, shape (n, 4)."""
    for wall in range(len(walls)):
        if 0 <= _find_crossing(walls, wall, x0, y0, x1 - x0, y1 - y0) <= 1:
            return True
    return False


@inlined
def _is_tangent(corners: Array, corner: int, dx: float, dy: float) -> bool:
    """Return whether both edges of `corner` are on one side of the line along (dx, dy)."""
    incoming = dx * corners[corner, 3] - dy * corners[corner, 2]
    outgoing = dx * corners[corner, 5] - dy * corners[corner, 4]
    return bool(incoming * outgoing <= 0 or min(abs(incoming), abs(outgoing)) < 1e-6)


@allocating_kernel
def _measure_sightlines(walls: Array, corners: Array) -> Array:
    """Return the distance between each two corners; infinity if no shortest path has that leg."""
    lengths = np.full((len(corners), len(corners)), np.inf)
    for first in range(len(corners)):
        for second in range(first):
            x, y = corners[first, 0], corners[first, 1]
            dx, dy = corners[second, 0] - x, corners[second, 1] - y
            if (
                _is_tangent(corners, first, dx, dy)
                and _is_tangent(corners, second, dx, dy)
                and not is_blocked(walls, x, y, x + dx, y + dy)
            ):
                lengths[first, second] = lengths[second, first] = math.hypot(dx, dy)
    return lengths


@kernel
def _find_end_corners(
    walls: Array, corners: Array, distances: Array, start: Array, end: Array, candidates: Array
) -> tuple[int, int]:
    """Return the indices of the first and last corners of the shortest path, or (-1, -1).

    `distances` holds the length of the shortest path between each two corners. `candidates` is a
    scratch buffer of shape (corners, 3), for each one's distances to both ends and its index.
    """
    for corner in range(len(corners)):
        x, y = corners[corner, 0], corners[corner, 1]
        candidates[corner, 0] = math.sqrt((x - start[0]) ** 2 + (y - start[1]) ** 2)
        candidates[corner, 1] = math.sqrt((x - end[0]) ** 2 + (y - end[1]) ** 2)
        candidates[corner, 2] = corner
    min_length, pair = math.inf, (-1, -1)
    for rank in range(len(corners)):
        if _select_candidate(candidates, rank) >= min_length:  # a lower bound for all later corners
            break
        x, y = corners[int(candidates[rank, 2]), 0], corners[int(candidates[rank, 2]), 1]
        if is_blocked(walls, start[0], start[1], x, y):
            candidates[rank, 0] = math.inf
        if is_blocked(walls, end[0], end[1], x, y):
            candidates[rank, 1] = math.inf
        for other in range(rank + 1):
            for first_rank, last_rank in ((rank, other), (other, rank)):
                first, last = int(candidates[first_rank, 2]), int(candidates[last_rank, 2])
                length = candidates[first_rank, 0] + distances[first, last]
                if length + candidates[last_rank, 1] < min_length:
                    min_length, pair = length + candidates[last_rank, 1], (first, last)
    return pair


@inlined
def _select_candidate(candidates: Array, rank: int) -> float:
    """Swap into row `rank` the later row with the least sum of distances, and return that sum.

    This step of a selection sort costs less than the visibility tests that follow it.
    """
    best, min_sum = rank, math.inf
    for row in range(rank, len(candidates)):
        if candidates[row, 0] + candidates[row, 1] < min_sum:
            best, min_sum = row, candidates[row, 0] + candidates[row, 1]
    for column in range(3):
        value = candidates[best, column]
        candidates[best, column], candidates[rank, column] = candidates[rank, column], value
    return min_sum


@kernel
def _merge_corners(walls: Array, path: Array, max_detour: float) -> int:
    """Replace pairs of corners by the intersection of their outer legs, in place; return the size.

    The pair that adds the least length goes first, while that is below `max_detour`.
    """
    count = len(path)
    while True:
        min_detour, best, best_x, best_y = max_detour, 0, 0.0, 0.0
        for index in range(1, count - 2):
            a, b, c, d = path[index - 1], path[index], path[index + 1], path[index + 2]
            ux, uy, vx, vy = b[0] - a[0], b[1] - a[1], c[0] - d[0], c[1] - d[1]
            wx, wy, determinant = c[0] - b[0], c[1] - b[1], ux * vy - uy * vx
            s, t = (wx * vy - wy * vx) / determinant, (wx * uy - wy * ux) / determinant
            x, y = b[0] + s * ux, b[1] + s * uy  # also c + t × v
            detour = s * math.hypot(ux, uy) + t * math.hypot(vx, vy) - math.hypot(wx, wy)
            if (
                s > 0
                and t > 0
                and 0 < detour < min_detour
                and not is_blocked(walls, b[0], b[1], x, y)
                and not is_blocked(walls, c[0], c[1], x, y)
            ):
                min_detour, best, best_x, best_y = detour, index, x, y
        if not best:
            return count
        count -= 1
        path[best, 0], path[best, 1] = best_x, best_y
        for index in range(best + 1, count):
            path[index, 0], path[index, 1] = path[index + 1, 0], path[index + 1, 1]


@allocating_kernel
def _clip_line(walls: Array, line: Array) -> tuple[Array, Array]:
    """Return the points of the parts of `line` outside the walls, and each part's first index."""
    coordinates, start_indices = [0.0][:0], [0][:0]  # empty lists that Numba can type
    crossings = np.empty(len(walls) + 2)
    is_connected = False  # whether the last part extends to the end of the previous leg
    for leg in range(len(line) - 1):
        x, y = line[leg, 0], line[leg, 1]
        dx, dy = line[leg + 1, 0] - x, line[leg + 1, 1] - y
        if dx == 0 and dy == 0:
            continue
        crossings[0], count = -np.inf, 1
        for wall in range(len(walls)):
            crossing = _find_crossing(walls, wall, x, y, dx, dy)
            if not math.isnan(crossing):  # an insertion sort, since a line crosses few walls
                index, count = count, count + 1
                while crossings[index - 1] > crossing:
                    crossings[index], index = crossings[index - 1], index - 1
                crossings[index] = crossing
        crossings[count] = np.inf
        gap, was_connected, is_connected = _WALL_GAP / math.hypot(dx, dy), is_connected, False
        for index in range(0, count, 2):  # the infinite line is alternately outside and inside
            low, high = max(crossings[index] + gap, 0.0), min(crossings[index + 1] - gap, 1.0)
            if low < high:
                if low > 0 or not was_connected:
                    start_indices.append(len(coordinates) // 2)
                    coordinates.append(x + low * dx)
                    coordinates.append(y + low * dy)
                coordinates.append(x + high * dx)
                coordinates.append(y + high * dy)
                is_connected = high == 1
    return np.array(coordinates).reshape(len(coordinates) // 2, 2), np.array(start_indices)
