"""The probabilities that points, shapes and rasters with sidecar files denote."""

import geo_fixtures
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine

from search_envs.geo.frame import Frame, Window
from search_envs.geo.maps import read_layer, read_prior
from search_envs.geo.particles import read_particles

FRAME = Frame(*geo_fixtures.HOME)
IN_UTM = Affine(30, 0, 662_000, 0, -30, 6_137_150)
PIXELS = np.array([[255, 1, 255], [3, 255, 4]], np.uint8)
EXPECTED = np.array([[0, 1, 0], [3, 0, 4]]) / 8


def load_prior(value, **options):
    return read_prior("prior", value, FRAME, 40, **options)


def measure_probability(raster, box):
    window = Window.from_box(np.reshape(box, (2, 2)), 2)
    return raster.resample_totals(FRAME, window).sum() * (1 - raster.unmapped_probability)


def write_points(path, column, values):
    positions = geo_fixtures.to_degrees([(-300, 0), (300, 50)])
    rows = (f"{y},{x},{value}" for (y, x), value in zip(positions, values, strict=True))
    path.write_text("\n".join([f"lat,lon,{column}", *rows]))
    return path


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("accuracy_m", (5, 1500), 0.5),
        ("accuracy value", (5, 1500), 0.5),
        ("weight", (0.1, 0.3), 0.25),
        ("poa", (0.1, 0.3), 0.1),
        ("POA (%)", (0.5, 1), 0.005),
    ],
)
def test_only_a_weight_column_weights_points(tmp_path, caplog, column, values, expected):
    raster = load_prior(write_points(tmp_path / "a.csv", column, values))
    assert measure_probability(raster, (-400, -100, -200, 100)) == pytest.approx(expected, rel=0.01)
    assert (repr(column) in caplog.text) == column.startswith("accuracy")


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        *(
            ("poa", values, 0.3)
            for values in [(0.3, 0.2), (30, 20), ("30%", "20 %"), ("0,3", "0,2")]
        ),
        ("weight", (0.3, 0.2), 0.6),
        ("poa", (0.9, 0.6), 0.6),
        ("poa", (0.33, 0.66), 1 / 3),
    ],
)
def test_poa_is_absolute_and_weight_is_relative(tmp_path, key, values, expected):
    boxes = shapely.box(0, 0, 200, 100), shapely.box(-500, 0, -100, 300)
    shapes = ((box, {key: value}) for box, value in zip(boxes, values, strict=True))
    raster = load_prior(geo_fixtures.write_shapes(tmp_path / "a.json", *shapes))
    assert measure_probability(raster, (-20, -20, 220, 120)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("properties", "expected"), [({}, 1 / 3), ({"weight": 1}, 1 / 2)])
def test_overlap_adds_weights_but_not_unweighted_ground(tmp_path, properties, expected):
    shapes = [(shapely.box(west, 0, west + 400, 200), properties) for west in (0, 200)]
    raster = load_prior(geo_fixtures.write_shapes(tmp_path / "a.json", *shapes))
    assert measure_probability(raster, (200, -20, 400, 220)) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    "shapes",
    [
        [shapely.box(1, 1, 2, 2), shapely.box(300, 0, 500, 200)],
        [shapely.Point(0, 0), shapely.MultiPoint([(300, 0), (500, 200), (400, 30)])],
    ],
    ids=["smaller_than_a_pixel", "multipoint"],
)
def test_each_feature_holds_its_weight(tmp_path, shapes):
    path = geo_fixtures.write_shapes(
        tmp_path / "a.json", *((item, {"weight": 1}) for item in shapes)
    )
    assert measure_probability(load_prior(path), (-60, -60, 60, 60)) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    "content",
    [
        "lat,lon\n52.001,-1.001\n",
        "lat,lon,p\n" + "".join(f"52.00{y},-1.00{x},1\n" for y, x in np.ndindex(3, 3)),
        "lat,-1.002,-1.001,-1.000\n52.002,1,1,1\n52.001,1,2,1\n52.000,1,1,1\n",
    ],
    ids=["point", "lattice", "grid"],
)
def test_crs_gives_the_datum_of_latitudes_and_longitudes(tmp_path, content):
    (path := tmp_path / "a.csv").write_text(content)
    frame = Frame(*pyproj.Transformer.from_crs(4277, 4326).transform(52.001, -1.001))
    raster = read_prior("prior", path, frame, 12, crs="EPSG:4277")
    np.testing.assert_allclose(raster.compute_bounding_box(frame).mean(axis=0), 0, atol=1)
    with pytest.raises(ValueError, match="crs is the projection"):
        read_prior("prior", path, frame, 12, crs="EPSG:27700")


def test_palette_raster_is_rejected_except_as_a_mask(tmp_path):
    path = geo_fixtures.write_raster(tmp_path / "a.tif", PIXELS, IN_UTM, "EPSG:32632")
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {1: (255, 0, 0), 255: (255, 255, 255)})
    for read in (load_prior, lambda path: read_layer("pod", path, None)):
        with pytest.raises(ValueError, match="colour palette"):
            read(path)
    np.testing.assert_array_equal(
        read_layer("no_fly", path, None, allow_palette=True).values, PIXELS
    )


def test_aux_xml_file_gives_nodata_scale_and_georeferencing(tmp_path):
    path = geo_fixtures.write_raster(tmp_path / "a.tif", PIXELS, IN_UTM @ Affine.scale(2), None)
    (tmp_path / "a.tif.aux.xml").write_text(
        f"<PAMDataset><SRS>{pyproj.CRS(32632).to_wkt('WKT1_GDAL')}</SRS>"
        f"<GeoTransform>{', '.join(map(str, IN_UTM.to_gdal()))}</GeoTransform>"
        '<PAMRasterBand band="1"><NoDataValue>2.55E+02</NoDataValue><Scale>0.5</Scale>'
        "</PAMRasterBand></PAMDataset>"
    )
    np.testing.assert_allclose(load_prior(path).values, EXPECTED)
    raster = read_layer("elevation", path, None)
    with rasterio.open(path) as file:  # Given the path, GDAL reads the sidecar itself.
        assert (raster.transform, raster.crs.to_epsg()) == (file.transform, file.crs.to_epsg())
        expected = file.read(1, masked=True) * file.scales[0]
    np.testing.assert_allclose(raster.values, expected.filled(np.nan))


def test_msk_file_gives_nodata(tmp_path):
    path = geo_fixtures.write_raster(tmp_path / "a.tif", PIXELS, IN_UTM, "EPSG:32632")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(PIXELS < 255)
    assert (tmp_path / "a.tif.msk").exists()
    np.testing.assert_allclose(load_prior(path).values, EXPECTED)


@pytest.mark.parametrize(
    ("projection", "crs"), [("UTM", None), ("UTM", "EPSG:32632"), ("UNKNOWN", "EPSG:32632")]
)
def test_arcinfo_prj_file_is_read(tmp_path, projection, crs):
    (tmp_path / "a.asc").write_text(
        "ncols 2\nnrows 1\nxllcorner 662000\nyllcorner 6137120\ncellsize 30\n1 3\n"
    )
    (tmp_path / "a.prj").write_text(
        f"Projection    {projection}\nZone          32\nDatum         WGS84\nSpheroid      WGS84\n"
        "Units         METERS\nZunits        NO\nParameters\n"
    )
    raster = load_prior(tmp_path / "a.asc", crs=crs)
    assert (raster.transform, raster.crs.to_epsg()) == (IN_UTM, 32632)


@pytest.mark.parametrize("backwards", [False, True])
def test_only_stranded_particles_stay_in_the_simulation(tmp_path, caplog, backwards):
    points, status = geo_fixtures.simulate_drift(3, seed=0), np.zeros((3, 13))
    status[1:, 5], missing = (1, 2), slice(5) if backwards else slice(6, None)
    points[1:, missing], status[1:, missing] = np.nan, np.nan
    path = geo_fixtures.write_particles(tmp_path / "a.nc", points, backwards, status=status)
    particles = read_particles(path)
    expected = np.tile([-np.inf, np.inf], (3, 1))
    expected[1, 0 if backwards else 1] = particles.times[5]
    np.testing.assert_array_equal(particles.valid_spans, expected)
    assert "1 of 3 particles" in caplog.text
    assert "'missing_data'" in caplog.text
