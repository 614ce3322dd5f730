import geo_fixtures
import numpy as np
import pyproj
import pytest
from affine import Affine

from search_envs.geo.frame import Frame, Window, validate_position
from search_envs.geo.maps import read_prior

ORIGINS = [(55.36, 11.56), (-41.3, -72.9), (70.0, 25.0), (-16.8, 179.999), (52.0, -179.999)]


@pytest.mark.parametrize("origin", ORIGINS)
def test_frame_round_trips_positions_and_preserves_distances(origin):
    frame = Frame(*origin)
    points = np.random.default_rng(0).uniform(-30_000, 30_000, (200, 2))
    positions = frame.to_degrees(points)
    assert np.abs(positions[:, 1]).max() <= 180
    assert np.abs(frame.to_plane(positions.round(7)) - points).max() < 0.01
    geodesic_lengths = geo_fixtures.GEOD.line_lengths(positions[:, 1], positions[:, 0])
    np.testing.assert_allclose(np.hypot(*np.diff(points, axis=0).T), geodesic_lengths, rtol=1e-5)


def make_pixel_grids(origin):
    zone = int((origin[1] + 180) // 6) + 1
    utm = f"EPSG:{(32600 if origin[0] > 0 else 32700) + zone}"
    return {
        "utm": (utm, Affine.scale(20, -20)),
        "south-up": (utm, Affine.scale(20, 20)),
        "rotated": (utm, Affine.rotation(30) @ Affine.scale(20, -20)),
        "degrees": ("EPSG:4326", Affine.scale(0.0005, -0.0002)),
        "web-mercator": ("EPSG:3857", Affine.scale(50, -50)),
        "fine": (utm, Affine.scale(3, -3)),
    }


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("grid_name", make_pixel_grids((0, 0)))
def test_resampled_pixel_matches_raster_transform(tmp_path, origin, grid_name):
    crs, pixel_transform = make_pixel_grids(origin)[grid_name]
    to_crs = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    centre = to_crs.transform(*origin[::-1])
    transform = Affine.translation(*centre) @ pixel_transform @ Affine.translation(-20, -15)
    values = np.zeros((30, 40))
    values[8, 31], values[:3], values[3] = 7, np.nan, -9999
    path = geo_fixtures.write_raster(tmp_path / "map.tif", values, transform, crs, nodata=-9999)
    position = to_crs.transform(*transform @ (31.5, 8.5), direction="INVERSE")[::-1]

    frame = Frame(*origin)
    raster = read_prior("prior", path, frame, 66)
    window = Window.from_box(raster.compute_bounding_box(frame) + np.array([[-5], [5]]), 0.5)
    totals = raster.resample_totals(frame, window)
    assert totals.sum() == pytest.approx(1, abs=0.05)
    centroid = np.average(window.centres(), (0, 1), totals)
    assert np.hypot(*(centroid - geo_fixtures.to_metres(position, origin))) < 0.3


def test_resampling_to_coarse_cells_preserves_total(tmp_path):
    spikes = np.random.default_rng(0).random((600, 600)) < 0.01
    path = geo_fixtures.write_map(tmp_path / "map.tif", lambda x, y: spikes, side=2)
    frame = Frame(*geo_fixtures.HOME)
    raster = read_prior("prior", path, frame, 66)
    window = Window.from_box(np.array([[-700, -700], [700, 700]]), 16.5)
    assert raster.resample_totals(frame, window).sum() == pytest.approx(1, abs=0.01)


def test_validate_position_wraps_longitude_and_rejects_invalid_values():
    assert validate_position("launch", np.array([10, 350])) == (10, -10)
    with pytest.raises(ValueError, match="swapped"):
        validate_position("launch", (151.2, -33.9))
    with pytest.raises(ValueError, match="latitude in launch"):
        validate_position("launch", (np.nan, 3))
