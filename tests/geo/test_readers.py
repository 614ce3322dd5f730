import http.server
import json
import subprocess
import sys
import threading
import zipfile

import geo_fixtures
import h5py
import numpy as np
import openpyxl
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine

from search_envs.config.maps.layers import validate_weights
from search_envs.geo.features import read_features
from search_envs.geo.frame import Frame, Window, validate_crs
from search_envs.geo.maps import read_prior
from search_envs.geo.particles import read_particles
from search_envs.utils.files import ALLOW_PATHS

FRAME = Frame(*geo_fixtures.HOME)
GRID = (
    np.random.default_rng(0).integers(1, 9999, (5, 4))
    / 10_000
    * (np.arange(20) % 7 > 0).reshape(5, 4)
)
LATITUDES, LONGITUDES = 55.362 - np.arange(5) / 1000, 11.558 + np.arange(4) / 1000
IN_DEGREES = Affine(0.001, 0, 11.5575, 0, -0.001, 55.3625)
IN_UTM = Affine(30, 0, 662_000, 0, -30, 6_137_150)
POINTS = [(LATITUDES[r], LONGITUDES[c], GRID[r, c]) for r, c in np.argwhere(GRID)]
LABELLED = [["lat", *LONGITUDES], *([y, *row] for y, row in zip(LATITUDES, GRID, strict=True))]


def load_prior(value, **options):
    return read_prior("prior", value, FRAME, 66, **options)


def write_table(path, rows, separator=",", decimal="."):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        workbook.create_sheet("Notes").append(["drawn up on Tuesday"])
        for row in rows:
            workbook.active.append(list(row))
        workbook.save(path)
    else:
        cells = [
            [v if isinstance(v, str) else f"{v:.10g}".replace(".", decimal) for v in row]
            for row in rows
        ]
        path.write_text("\n".join(map(separator.join, cells)))
    return path


def write_esri_grid(path):
    rows = [[f"{value or -9999}" for value in row] for row in GRID]
    head = (
        "ncols 4\nnrows 5\nxllcorner 662000\nyllcorner 6137000\ncellsize 30\nNODATA_value -9999\n"
    )
    path.write_text(head + "\n".join(map(" ".join, rows)), "utf-8-sig", newline="\r\n")
    return path


GEOREFERENCED_WRITERS = {
    "tif": lambda directory: geo_fixtures.write_raster(
        directory / "a.tif", GRID, IN_DEGREES, "EPSG:4326"
    ),
    "south-up": lambda directory: geo_fixtures.write_raster(
        directory / "a.TIFF", GRID[::-1], IN_DEGREES @ Affine(1, 0, 0, 0, -1, 5), "EPSG:4326"
    ),
    "points": lambda directory: write_table(
        directory / "a.csv", [("lat_dd", "lon_dd", "poa"), *POINTS]
    ),
    "points, reordered": lambda directory: write_table(
        directory / "a.csv",
        [
            ("Search 7",),
            ("id", "Weight", "Longitude", "Latitude"),
            *((i, *p[::-1]) for i, p in enumerate(POINTS)),
        ],
        ";",
        ",",
    ),
    "points in a workbook": lambda directory: write_table(
        directory / "a.xlsx", [("lat", "lon", "p"), *POINTS]
    ),
    "labelled": lambda directory: write_table(directory / "a.csv", LABELLED),
    "labelled workbook": lambda directory: write_table(
        directory / "a.xlsx", [LABELLED[0], *LABELLED[:0:-1]]
    ),
}
PLAIN_WRITERS = {
    "esri": lambda directory: write_esri_grid(directory / "a.asc"),
    "workbook": lambda directory: write_table(directory / "a.xlsx", GRID),
}


@pytest.mark.parametrize("form", GEOREFERENCED_WRITERS | PLAIN_WRITERS)
def test_all_formats_give_the_same_map(tmp_path, form):
    np.testing.assert_allclose(
        validate_weights("prior_map", (GEOREFERENCED_WRITERS | PLAIN_WRITERS)[form](tmp_path)), GRID
    )


@pytest.mark.parametrize("form", [*GEOREFERENCED_WRITERS, "array"])
def test_all_formats_give_the_same_georeferencing(tmp_path, form):
    bounds = (11.5575, 55.3575, 11.5615, 55.3625)
    raster = (
        load_prior(GRID, bounds=bounds)
        if form == "array"
        else load_prior(GEOREFERENCED_WRITERS[form](tmp_path))
    )
    for step in (-0.00045, 0.00045):  # near opposite corners of each cell
        positions = np.stack(np.meshgrid(LATITUDES, LONGITUDES, indexing="ij"), -1) + step
        np.testing.assert_allclose(
            raster.sample_values(FRAME, geo_fixtures.to_metres(positions)), GRID / GRID.sum()
        )


def test_esri_grid_takes_crs_from_option_or_prj_file(tmp_path):
    path = write_esri_grid(tmp_path / "a.asc")
    with pytest.raises(ValueError, match=r"a\.asc.*no CRS"):
        load_prior(path)
    assert load_prior(path, crs="EPSG:32632").transform == IN_UTM
    path.with_suffix(".prj").write_text(pyproj.CRS(32632).to_wkt("WKT1_ESRI"))
    assert load_prior(path).crs.to_epsg() == 32632
    with pytest.raises(ValueError, match="a CRS of its own"):
        load_prior(path, crs=32633)


def compute_moments(raster):
    window = Window.from_box(raster.compute_bounding_box(FRAME), 4)
    totals, centres = raster.resample_totals(FRAME, window), window.centres()
    mean = np.average(centres, (0, 1), totals)
    return mean, np.sqrt(np.average((centres - mean) ** 2, (0, 1), totals))


def test_a_last_known_position_is_a_normal_distribution():
    mean, deviation = compute_moments(load_prior(geo_fixtures.to_degrees([300, -100]), spread=150))
    np.testing.assert_allclose([*mean, *deviation], [300, -100, 150, 150], atol=1)


def test_points_and_shapes_keep_their_weights(tmp_path):
    weighted_points = [(0, 0, 1), (400, 100, 3), (-100, 200, 4)]
    rows = [
        ("lat", "lon", "weight"),
        *((*geo_fixtures.to_degrees(item[:2]), item[2]) for item in weighted_points),
    ]
    shapes = [(shapely.Point(x, y), {"weight": weight}) for x, y, weight in weighted_points]
    areas = [(point.buffer(20 * p["weight"]), p) for point, p in shapes]
    for path in (
        write_table(tmp_path / "a.csv", rows),
        geo_fixtures.write_shapes(tmp_path / "a.geojson", *shapes),
        geo_fixtures.write_shapes(tmp_path / "b.geojson", *areas),
    ):
        np.testing.assert_allclose(compute_moments(load_prior(path))[0], [100, 137.5], atol=2)


def make_tif_writer(values=GRID, transform=IN_UTM, crs="EPSG:32632"):
    return lambda directory: geo_fixtures.write_raster(directory / "a.tif", values, transform, crs)


def make_text_writer(name, content):
    return lambda directory: (directory / name).write_text(content) and directory / name


def write_oversized_tif(directory):
    form = {"height": 40_000, "width": 40_000, "count": 1, "dtype": "uint8", "tiled": True}
    rasterio.open(
        directory / "a.tif", "w", crs=32632, transform=IN_UTM, sparse_ok=True, **form
    ).close()
    return directory / "a.tif"


def write_two_sheets(directory):
    workbook = openpyxl.load_workbook(write_table(directory / "a.xlsx", LABELLED))
    workbook["Notes"].append([1, 2, 3])
    workbook.save(directory / "a.xlsx")
    return directory / "a.xlsx"


@pytest.mark.parametrize(
    ("write_prior", "cause"),
    [
        (make_tif_writer(crs=None), "no CRS"),
        (make_tif_writer(0 * GRID), "all zero"),
        (make_tif_writer(np.nan * GRID), "all zero or no data"),
        (make_tif_writer(np.where(GRID, GRID, -9999)), "-9999.*no data"),
        (make_tif_writer(crs="EPSG:4326"), "CRS is wrong"),
        (write_oversized_tif, "40,000×40,000 pixels, past the limit"),
        (make_text_writer("a.tif", "hello"), "not a complete GeoTIFF"),
        (make_text_writer("a.nc", "hello"), "not a complete NetCDF"),
        (make_text_writer("a.xlsx", "hello"), "not an .xlsx"),
        (make_text_writer("a.geojson", "[1]"), "not GeoJSON"),
        (make_text_writer("a.csv", "lat,lon,p\n151.2,-33.9,1\n"), "swapped"),
        (make_text_writer("a.csv", "lat,lon,p\n55.36,11.56,\n"), "line 2, column 3 is empty"),
        (
            make_text_writer("a.csv", "lat,lon,weight,poa\n55.36,11.56,3,4\n"),
            "could hold the weights",
        ),
        (make_text_writer("a.csv", "x,y,p\n662000,6137000,1\n"), "no CRS"),
        (PLAIN_WRITERS["workbook"], "no CRS and no coordinates"),
        (write_two_sheets, "all hold numbers"),
        (
            lambda directory: write_table(directory / "a.xlsx", [(1, 2), (3, "=A1+B1")]),
            "formula without its result",
        ),
        (lambda directory: directory / "gone.tif", "No such file"),
        (lambda directory: directory / "a.shp", "a file ending in"),
        (lambda directory: geo_fixtures.HOME, "needs a spread"),
    ],
)
def test_invalid_prior_raises_with_cause(tmp_path, write_prior, cause):
    with pytest.raises(ValueError, match=cause):
        load_prior(write_prior(tmp_path))


@pytest.mark.parametrize(("backwards", "engine"), [(False, "h5netcdf"), (True, "scipy")])
def test_stranded_and_late_particles_keep_their_probability(tmp_path, backwards, engine):
    expected = geo_fixtures.simulate_drift(4, seed=0)
    with_gaps = expected.copy()
    with_gaps[0, 5:], with_gaps[1, :3], with_gaps[3] = np.nan, np.nan, np.nan
    expected[0, 5:], expected[1, :3] = expected[0, 4], expected[1, 3]
    particles = read_particles(
        geo_fixtures.write_particles(tmp_path / "a.nc", with_gaps, backwards, engine)
    )
    np.testing.assert_allclose(geo_fixtures.to_metres(particles.positions), expected[:3], atol=0.5)
    assert particles.times.tolist() == list(range(1454414400, 1454421601, 600))


RING = geo_fixtures.to_degrees([(0, 100), (200, 100), (200, 300), (0, 300), (0, 100)])[
    :, ::-1
].tolist()
HOLE = geo_fixtures.to_degrees([(50, 150), (150, 150), (150, 250), (50, 250), (50, 150)])[
    :, ::-1
].tolist()


def make_kml(body):
    return f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{body}</Document></kml>'


def test_caltopo_kml_and_kmz_give_the_same_shape(tmp_path):
    polygon = {"type": "Polygon", "coordinates": [[[*p, 0, 0] for p in r] for r in (RING, HOLE)]}
    features = [
        {"type": "Feature", "geometry": None, "properties": {"class": "Folder"}},
        {"type": "Feature", "geometry": polygon, "properties": {"title": "Køge"}},
    ]
    document = json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)
    (tmp_path / "a.json").write_text(document, "utf-8-sig")
    outer, inner = (
        f"<LinearRing><coordinates>\n{line}</coordinates></LinearRing>"
        for line in (" ".join(f"{x}, {y},0" for x, y in ring) for ring in (RING, HOLE))
    )
    shape = f"<outerBoundaryIs>{outer}</outerBoundaryIs><innerBoundaryIs>{inner}</innerBoundaryIs>"
    placemark = (
        f"<Folder><Placemark><name>Køge</name><Polygon>{shape}</Polygon></Placemark></Folder>"
    )
    (tmp_path / "a.kml").write_text(make_kml(placemark), "utf-8")
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.write(tmp_path / "a.kml", "doc.kml")
    features = read_features("no_fly", [tmp_path / f"a.{s}" for s in ("json", "kml", "kmz")], FRAME)
    assert [item.name for item in features] == ["Køge"] * 3
    expected = shapely.box(0, 100, 200, 300) - shapely.box(50, 150, 150, 250)
    assert all((item.shape ^ expected).area < 1 for item in features)


def test_zone_can_cross_date_line(tmp_path):
    origin, zone = (-16.8, 179.999), shapely.box(-300, 100, 500, 400)
    path = geo_fixtures.write_shapes(tmp_path / "a.geojson", (zone, {}), origin=origin)
    assert (read_features("no_fly", path, Frame(*origin))[0].shape ^ zone).area < 50


def test_zone_with_swapped_coordinates_is_rejected(tmp_path):
    swapped = {"type": "Polygon", "coordinates": [[item[::-1] for item in RING]]}
    (tmp_path / "a.geojson").write_text(json.dumps(swapped))
    with pytest.raises(ValueError, match="swapped"):
        read_features("no_fly", tmp_path / "a.geojson", FRAME)


@pytest.fixture
def server_url():
    """The URL of a loopback server. The test fails if it receives any request."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http_server.server_port}"
        http_server.shutdown()
    assert not requests


def test_no_reader_follows_a_url_or_a_link(tmp_path, server_url):
    raster_path = make_tif_writer()(tmp_path)
    for path in (f"{server_url}/a.tif", f"{server_url}/a.nc", f"/vsicurl/{server_url}/a.tif"):
        with pytest.raises(ValueError, match="only local files"):
            load_prior(path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(raster_path, "a.tif")
    with pytest.raises(ValueError, match="No such file"):
        load_prior(f"/vsizip/{tmp_path}/a.zip/a.tif")
    for source in (raster_path, f"/vsicurl/{server_url}/a.tif"):
        virtual = (
            '<VRTDataset rasterXSize="4" rasterYSize="5"><VRTRasterBand band="1">'
            f"<SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource>"
            "</VRTRasterBand></VRTDataset>"
        )
        for name in ("b.tif", "b.asc"):
            with pytest.raises(ValueError, match="not a complete"):
                load_prior(make_text_writer(name, virtual)(tmp_path))
    for sidecar in ("a.tif.msk", "a.tif.ovr"):
        (tmp_path / sidecar).write_text(virtual)
    np.testing.assert_allclose(load_prior(raster_path).values, GRID / GRID.sum())
    for content in (
        make_kml(f"<NetworkLink><Link><href>{server_url}/a.kml</href></Link></NetworkLink>"),
        f'<!DOCTYPE kml [<!ENTITY far SYSTEM "{server_url}/a">]>' + make_kml("<name>&far;</name>"),
    ):
        with pytest.raises(ValueError, match="not followed"):
            read_features("no_fly", make_text_writer("a.kml", content)(tmp_path), FRAME)


def test_geotiff_overview_file_is_not_opened(tmp_path, server_url):
    path = make_tif_writer()(tmp_path)
    with rasterio.open(path, "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"/vsicurl/{server_url}/a.tif")
    np.testing.assert_allclose(load_prior(path).values, GRID / GRID.sum())


def test_workbook_external_entity_is_not_expanded(tmp_path):
    (tmp_path / "number.txt").write_text("7")
    declaration = f'<!DOCTYPE a [<!ENTITY far SYSTEM "{(tmp_path / "number.txt").as_uri()}">]>'
    with (
        zipfile.ZipFile(write_table(tmp_path / "plain.xlsx", [(1, 2), (3, 4)])) as source,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target,
    ):
        for name in source.namelist():
            content = source.read(name).replace(b"<v>4</v>", b"<v>&far;</v>")
            target.writestr(name, declaration.encode() * (b"&far;" in content) + content)
    with pytest.raises(ValueError, match=r"a\.xlsx"):
        validate_weights("prior_map", tmp_path / "a.xlsx")


@pytest.mark.filterwarnings("ignore:.*syntax is deprecated")
def test_crs_cannot_name_another_file(tmp_path):
    definitions = tmp_path / "definitions"
    definitions.write_text("<a> +proj=utm +zone=17 +datum=WGS84 <>\n")
    from_file = f"+init={definitions}:a"
    assert pyproj.CRS(from_file).to_epsg() == 32617  # PROJ itself does read the file.
    with_grid = pyproj.CRS(f"+proj=longlat +ellps=WGS84 +nadgrids={tmp_path}/shift.gsb")
    path = write_esri_grid(tmp_path / "a.asc")
    with pytest.raises(ValueError, match="names no other file"):
        load_prior(path, crs={"init": f"{definitions}:a"})
    texts = [with_grid.srs, with_grid.to_wkt(), with_grid.to_wkt("WKT1_GDAL"), with_grid.to_json()]
    for definition in (from_file, *texts):
        path.with_suffix(".prj").write_text(definition)
        with pytest.raises(ValueError, match="names no other file"):
            load_prior(path)
        zone = {"type": "Polygon", "coordinates": [RING]}
        zone["crs"] = {"type": "name", "properties": {"name": definition}}
        (tmp_path / "a.geojson").write_text(json.dumps(zone))
        with pytest.raises(ValueError, match="names no other file"):
            read_features("no_fly", tmp_path / "a.geojson", FRAME)


@pytest.mark.filterwarnings("ignore:.*syntax is deprecated")
@pytest.mark.parametrize(
    "definition",
    [
        "+init=epsg:32632",
        "http://www.opengis.net/def/crs/EPSG/0/32632",
        pyproj.CRS(3857).to_wkt("WKT1_GDAL"),
        pyproj.CRS(27700).to_json(),
    ],
    ids=["init", "uri", "wkt_with_null_grid", "projjson"],
)
def test_crs_without_file_reference_is_accepted(definition):
    assert validate_crs("crs", definition).is_projected


def test_prj_file_is_relative_to_its_grid(tmp_path, monkeypatch):
    (tmp_path / "maps").mkdir()
    write_esri_grid(tmp_path / "maps/a.asc")
    (tmp_path / "maps/a.prj").write_text(pyproj.CRS(32632).to_wkt("WKT1_ESRI"))
    (tmp_path / "a.prj").write_text(pyproj.CRS(32633).to_wkt("WKT1_ESRI"))
    monkeypatch.chdir(tmp_path)
    assert load_prior("maps/a.asc").crs.to_epsg() == 32632


def test_readers_reject_paths_from_stored_files(tmp_path):
    path = make_tif_writer()(tmp_path)
    with ALLOW_PATHS.set(False), pytest.raises(ValueError, match="cannot hold paths"):
        load_prior(path)


@pytest.mark.parametrize("reference_type", ["link", "virtual", "external"])
def test_netcdf_reference_to_another_file_is_rejected(tmp_path, reference_type):
    other = str(
        geo_fixtures.write_particles(tmp_path / "other.nc", geo_fixtures.simulate_drift(4, seed=0))
    )
    with h5py.File(
        geo_fixtures.write_particles(tmp_path / "a.nc", geo_fixtures.simulate_drift(4, 0)), "a"
    ) as file:
        del file["lat"]
        if reference_type == "link":
            file["lat"] = h5py.ExternalLink(other, "lat")
        elif reference_type == "virtual":
            layout = h5py.VirtualLayout((4, 13), "f4")
            layout[:] = h5py.VirtualSource(other, "lat", (4, 13))
            file.create_virtual_dataset("lat", layout)
        else:
            file.create_dataset("lat", (4, 13), "f4", external=[(other, 0, 208)])
    with pytest.raises(ValueError, match="'lat' is a link"):
        load_prior(tmp_path / "a.nc")


@pytest.mark.parametrize("library", ["rasterio", "shapely"])
@pytest.mark.parametrize(
    "statement",
    [
        "import baselines; baselines.plan_search",
        "from baselines.field.cli import app; app(['--scenario', 'island'])",
    ],
)
def test_missing_geo_extra_is_named_in_error(library, statement):
    program = f"import sys; sys.modules[{library!r}] = None; {statement}"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert 'the "geo" extra' in error
