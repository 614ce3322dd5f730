"""Zone files and whole maps: every zone is applied, or the file is rejected."""

import json
import zipfile

import geo_fixtures
import numpy as np
import pytest
import shapely

from search_envs.geo.clues import read_clues
from search_envs.geo.frame import Frame
from search_envs.geo.maps import read_prior
from search_envs.geo.shapes import read_area, read_zones

FRAME = Frame(*geo_fixtures.HOME)
BOX, OTHER_BOX = shapely.box(100, 100, 300, 400), shapely.box(-500, -300, -200, -100)


def to_coordinates(shape):
    return geo_fixtures.to_degrees(shapely.get_coordinates(shape))[:, ::-1].tolist()


def write_json(directory, document):
    (directory / "a.json").write_text(json.dumps(document))
    return directory / "a.json"


def make_feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def make_collection(*features):
    return {"type": "FeatureCollection", "features": features}


def make_kml_shape(tag, shape):
    text = " ".join(f"{x},{y},0" for x, y in to_coordinates(shape))
    if tag == "Polygon":
        ring = make_kml_shape("LinearRing", shape)
        return f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>"
    return f"<{tag}><coordinates>{text}</coordinates></{tag}>"


def make_placemark(*shapes):
    return (
        f"<Placemark><name>Mast</name><MultiGeometry>{''.join(shapes)}</MultiGeometry></Placemark>"
    )


def make_kml(*members):
    return f'<kml xmlns="http://www.opengis.net/kml/2.2"><Folder>{"".join(members)}</Folder></kml>'


def write_kml(directory, *members):
    (directory / "a.kml").write_text(make_kml(*members))
    return directory / "a.kml"


def assert_same_area(actual, expected):
    assert (shapely.union_all(actual) ^ shapely.union_all(expected)).area < 5


POLYGON = {"type": "Polygon", "coordinates": [to_coordinates(BOX)]}
CENTER = to_coordinates(shapely.Point(-400, 300))[0]
PLACEMARK = make_placemark(make_kml_shape("Polygon", BOX))
ED318 = make_collection(
    make_feature(
        {
            "type": "GeometryCollection",
            "geometries": [
                {
                    "type": "Point",
                    "coordinates": CENTER,
                    "extent": {"subType": "Circle", "radius": 150},
                },
                POLYGON | {"layer": {"lower": 0, "upper": 120, "uom": "m"}},
            ],
        },
        name=[{"text": "Klinik", "lang": "de-CH"}, {"text": "Clinic", "lang": "en-GB"}],
        type="PROHIBITED",
    )
)
ED269_ZONE = {
    "identifier": "Z1",
    "name": "Clinic",
    "type": "COMMON",
    "restriction": "REQ_AUTHORISATION",
    "geometry": [
        {"uomDimensions": "M", "horizontalProjection": outline}
        for outline in ({"type": "Circle", "center": CENTER, "radius": 150}, POLYGON)
    ],
}


@pytest.mark.parametrize(
    "document",
    [
        ED318,
        {"title": "Zones", "features": [ED269_ZONE]},
        {"UASZoneList": [ED269_ZONE]},
        [ED269_ZONE],
        ED269_ZONE,
    ],
    ids=["ed318", "ed269", "ed269_zone_list", "ed269_array", "ed269_single"],
)
def test_official_zone_file_is_read(tmp_path, document):
    circle, polygon = read_zones("no_fly", write_json(tmp_path, document), FRAME)
    assert (circle.name, polygon.name, polygon.circle) == ("Clinic", "Clinic", None)
    np.testing.assert_allclose(circle.circle, (-400, 300, 150), atol=0.01)
    assert circle.shape.area == pytest.approx(np.pi * 150**2, rel=0.01)
    assert_same_area(polygon.shape, BOX)


@pytest.mark.parametrize(("distance", "radius"), [(500, 5), (500, 300), (60_000, 55_000)])
def test_circle_polygon_contains_geodesic_circle(tmp_path, distance, radius):
    path = geo_fixtures.write_shapes(
        tmp_path / "a.json", (shapely.Point(distance, 0), {"radius": radius})
    )
    (zone,) = read_zones("no_fly", path, FRAME)
    angles = np.radians(np.arange(0, 360, 0.125))
    offsets = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    outline = geo_fixtures.to_degrees(offsets, geo_fixtures.to_degrees([distance, 0]))
    assert (
        shapely.distance(zone.shape, shapely.points(geo_fixtures.to_metres(outline))).max() < 1e-6
    )


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("<GroundOverlay><name>Mast</name></GroundOverlay>", "is a GroundOverlay"),
        ("<Placemark><name>Mast</name></Placemark>", "has no geometry"),
        (make_placemark(make_kml_shape("Polygon", BOX), "<Model/>"), "has a Model"),
        (make_placemark("<Polygon/>"), "needs positions"),
        (make_placemark(make_kml_shape("Point", shapely.Point(0, 500))), "has no area"),
        (
            make_placemark(
                make_kml_shape("Polygon", BOX), make_kml_shape("Point", shapely.Point(0, 900))
            ),
            "has no area",
        ),
    ],
    ids=["overlay", "no_geometry", "model", "no_coordinates", "marker", "distant_point"],
)
def test_kml_zone_that_cannot_be_applied_is_rejected(tmp_path, member, cause):
    with pytest.raises(ValueError, match=f"'Mast'.*{cause}"):
        read_zones("no_fly", write_kml(tmp_path, PLACEMARK, member), FRAME)


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        (make_feature(None, name="Mast"), "has no geometry"),
        (make_feature({"type": "Polygon"}, name="Mast"), 'has no "coordinates"'),
        (make_feature({"type": "Polygon", "coordinates": []}, name="Mast"), "has no geometry"),
        (
            make_feature({"type": "Polygon", "coordinates": [CENTER]}, name="Mast"),
            "needs positions",
        ),
        (make_feature({"type": "Arc", "coordinates": CENTER}, name="Mast"), "type 'Arc'"),
        (
            make_feature({"type": "Point", "coordinates": CENTER}, name="Mast", radius="1,500"),
            "thousands",
        ),
        ({"name": "Mast", "geometry": [{"upperLimit": 120}]}, 'has no "horizontalProjection"'),
        ({"name": "Mast", "geometry": []}, "has no geometry"),
    ],
)
def test_json_zone_that_cannot_be_applied_is_rejected(tmp_path, member, cause):
    path = write_json(tmp_path, make_collection(make_feature(POLYGON), member))
    with pytest.raises(ValueError, match=f"'Mast'.*{cause}"):
        read_zones("no_fly", path, FRAME)


def test_every_kml_file_in_an_archive_is_applied(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.kmz", "w") as archive:
        link = "<NetworkLink><Link><href>files/b.kml</href></Link></NetworkLink>"
        archive.writestr("doc.kml", make_kml(PLACEMARK, link))
        archive.writestr(
            "files/b.kml", make_kml(make_placemark(make_kml_shape("Polygon", OTHER_BOX)))
        )
    assert_same_area([zone.shape for zone in read_zones("no_fly", path, FRAME)], [BOX, OTHER_BOX])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.kmz", "")
    with pytest.raises(ValueError, match=r"'more\.kmz' is a file in the archive"):
        read_zones("no_fly", path, FRAME)


def test_multigeometry_uses_polygons_and_rings_but_not_their_label(tmp_path):
    shapes = [("Point", BOX.centroid), ("Polygon", BOX), ("LinearRing", OTHER_BOX)]
    path = write_kml(tmp_path, make_placemark(*(make_kml_shape(*shape) for shape in shapes)))
    assert_same_area([zone.shape for zone in read_zones("no_fly", path, FRAME)], [BOX, OTHER_BOX])
    assert len(read_clues(path, FRAME)) == 2


@pytest.mark.parametrize(("east", "north"), [(180, 90), (179.9, 85)])
def test_world_polygon_leaves_only_its_hole(tmp_path, east, north):
    world = shapely.get_coordinates(shapely.box(-east, -north, east, north)).tolist()
    hole = shapely.box(-150, -100, 200, 250)
    path = write_json(tmp_path, {"type": "Polygon", "coordinates": [world, to_coordinates(hole)]})
    (zone,) = read_zones("no_fly", path, FRAME)
    assert_same_area(shapely.box(-2e5, -2e5, 2e5, 2e5) - zone.shape, hole)


def test_whole_caltopo_map_gives_its_polygons_and_its_clues(tmp_path, caplog):
    line = {"type": "LineString", "coordinates": to_coordinates(OTHER_BOX)[:3]}
    point = {"type": "Point", "coordinates": [*CENTER, 0, 0]}
    members = [
        ("Folder", None), ("OperationalPeriod", None), ("Assignment", POLYGON),
        ("Marker", point), ("Clue", point), ("AppTrack", line),
    ]  # fmt: skip
    features = (make_feature(shape, title=name, **{"class": name}) for name, shape in members)
    path = write_json(tmp_path, make_collection(*features))
    assert_same_area(read_area("area", path, FRAME), BOX)
    assert "not used: 'Marker', 'Clue', 'AppTrack'" in caplog.text
    box = read_prior("prior", path, FRAME, 60).compute_bounding_box(FRAME)
    np.testing.assert_allclose(box.ravel(), BOX.bounds, atol=8)
    assert [clue.name for clue in read_clues(path, FRAME)] == ["Clue"]
    with pytest.raises(ValueError, match="'Marker' has no area"):
        read_zones("no_fly", path, FRAME)


def test_empty_zone_file_is_logged(tmp_path, caplog):
    assert read_zones("no_fly", write_json(tmp_path, make_collection()), FRAME) == []
    assert "holds no shapes" in caplog.text
