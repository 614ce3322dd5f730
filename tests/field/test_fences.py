"""Fences fit the autopilots' storage, contain their zones, and never touch the route."""

import numpy as np
import pytest
import shapely

from baselines.field.export.fences import build_fence
from search_envs.geo.shapes import Circle, Zone

REACH = 3000
ROUTE = np.array([[0, 0], [900, 0], [900, 700], [-600, 700], [-600, -500], [0, 0]], float)


def make_circle(x, y, radius):
    return Zone(f"{x:.0f} {y:.0f}", shapely.Point(x, y).buffer(radius), Circle(x, y, radius))


def make_star(rng, centre, radius, vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    radii = radius * (1 + 0.3 * np.sin(rng.integers(2, 6) * angles) + rng.random(vertex_count) / 20)
    return shapely.Polygon(centre + (radii * [np.cos(angles), np.sin(angles)]).T)


def check_fence(zones, route=ROUTE):
    """Build a fence, assert its invariants, and return it."""
    fence = build_fence(zones, route, REACH)
    disc = shapely.Point(0, 0).buffer(REACH)
    regions, item_count, byte_count = [], 0, 5
    for shape in fence.shapes:
        if shape.circle:
            regions.append(shapely.Point(shape.circle[:2]).buffer(shape.circle.radius, 128))
            item_count, byte_count = item_count + 1, byte_count + 13
        else:
            assert shape.polygon.is_valid and not shape.polygon.interiors
            regions.append(disc - shape.polygon if shape.is_inclusion else shape.polygon)
            vertex_count = len(shape.polygon.exterior.coords) - 1
            item_count, byte_count = item_count + vertex_count, byte_count + 2 + 8 * vertex_count
    assert item_count <= 64 and byte_count <= 560
    assert sum(shape.is_inclusion for shape in fence.shapes) <= 1
    excluded = shapely.union_all(regions)
    assert not excluded.dwithin(shapely.LineString(route), 6.9)
    padded = excluded.buffer(0.05, quad_segs=2)
    shapely.prepare(padded)
    uncovered = [
        zone.name for zone in zones if (part := zone.shape & disc) and not padded.covers(part)
    ]
    assert set(uncovered) <= set(fence.omitted_zones)
    return fence


def test_zones_that_fit_are_unchanged_and_distant_zones_are_dropped():
    box = shapely.box(100, 100, 300, 200)
    zones = [make_circle(400, 400, 100), make_circle(50_000, 0, 100), Zone("a", box.segmentize(5))]
    circle, polygon = check_fence(zones).shapes
    assert circle.circle == (400, 400, 100)
    assert polygon.item_count == 4 and polygon.polygon.equals(box)


@pytest.mark.parametrize("seed", range(8))
def test_random_zones_are_simplified_outward_and_clear_of_route(seed):
    rng = np.random.default_rng(seed)
    corridor, zones = shapely.LineString(ROUTE).buffer(10.1), []
    for index in range(6):
        star = make_star(rng, rng.uniform(-900, 900, 2), rng.uniform(50, 300), rng.integers(5, 300))
        zones.append(Zone(str(index), star - corridor))
    assert not check_fence(zones).omitted_zones


def test_zone_around_launch_becomes_inclusion_polygon():
    hole = make_star(np.random.default_rng(0), np.zeros(2), 1900, 2000)
    world = shapely.box(-1e7, -1e7, 1e7, 1e7)
    fence = check_fence([Zone("outside", world - hole), make_circle(400, 400, 100)])
    assert [shape.is_inclusion for shape in fence.shapes] == [False, True]
    assert fence.shapes[1].polygon.area > 0.9 * hole.area


def test_separate_zones_that_enclose_launch_become_inclusion_polygon():
    ring = shapely.box(-1500, -1500, 1500, 1500) - shapely.box(-1000, -1000, 1000, 1000)
    halves = [ring & shapely.box(-2000, low, 2000, low + 2100) for low in (-2000, -100)]
    (shape,) = check_fence([Zone("half", half) for half in halves]).shapes
    assert shape.is_inclusion and shape.polygon.area == pytest.approx(4e6)


def test_many_zones_beyond_route_are_replaced_by_inclusion_polygon():
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    zones = [make_circle(2000 * np.cos(angle), 2000 * np.sin(angle), 30) for angle in angles]
    fence = check_fence([*zones, make_circle(400, 400, 100)])
    assert (len(fence.shapes), fence.omitted_zones) == (2, [])


def test_zones_that_cannot_fit_are_named_and_nearest_are_kept():
    zones = [make_circle(x, y, 10) for x in range(100, 801, 50) for y in range(50, 651, 100)]
    fence = check_fence(zones)
    distances = {zone.name: zone.shape.distance(shapely.LineString(ROUTE)) for zone in zones}
    omitted = [distances.pop(name) for name in fence.omitted_zones]
    assert len(distances) >= 40 and min(omitted) >= max(distances.values()) - 1e-6
