"""Typed positions, against PROJ and against arithmetic."""

import geo_fixtures
import numpy as np
import pyproj
import pytest

from search_envs.core.resolver import merge_settings, resolve_settings
from search_envs.geo.frame import Frame, validate_position
from search_envs.geo.maps import read_prior
from search_envs.grid_files.local_files import is_position

EXPECTED = (47.0025, 9.0025)


@pytest.mark.parametrize(
    "text",
    [
        *("47°00.150'N, 9°00.150'E", "47°00'09\"N 9°00'09\"E", "N47.0025, E9.0025"),
        *("47.0025 9.0025", "32T 500190 5205442", "32TNT0019005442", "(47.0025,9.0025)"),
        *("47,0025 9,0025", "47,0025; 9,0025", "47,0025, 9,0025", "47.0025°n 9.0025°e"),
        *("47º 00′ 09″ N, 009º 00′ 09″ E", "N 47° 00.150 E 009° 00.150", "47 0 9 9 0 9"),
        *("9.0025E 47.0025N", "47.0025N9.0025E", "47:00:09 N / 9:00:09 E", "47.0025\t9.0025"),
        *("32T 0500190E 5205442N", "32 N 500190mE 5205442mN", "32t nt 00190 05442"),
        *("47°00’09”N\N{NO-BREAK SPACE}9°00’09”E", "+47.0025, +9.0025"),
    ],
)
def test_typed_position_is_read(text):
    assert is_position(text)
    assert np.hypot(*geo_fixtures.to_metres(validate_position("launch", text), EXPECTED)) < 1


def test_random_positions_round_trip_through_every_form():
    for latitude, longitude in np.random.default_rng(0).uniform((-79, -179), (71, 179), (60, 2)):
        north, east = "NS"[int(latitude < 0)], "EW"[int(longitude < 0)]
        (y, y_minutes), (x, x_minutes) = (divmod(abs(v) * 60, 60) for v in (latitude, longitude))
        zone, band = (
            int((longitude + 180) // 6) + 1,
            "CDEFGHJKLMNPQRSTUVWX"[int(latitude + 80) // 8],
        )
        utm = pyproj.Proj(proj="utm", zone=zone, south=bool(latitude < 0), datum="WGS84")
        easting, northing = utm(longitude, latitude)
        for text in (
            f"{latitude:.6f}, {longitude:.6f}",
            f"{y:.0f}°{y_minutes:.4f}'{north} {x:.0f}°{x_minutes:.4f}'{east}",
            f"{north}{y:.0f} {y_minutes // 1:.0f} {y_minutes % 1 * 60:.3f} "
            f"{east}{x:.0f} {x_minutes // 1:.0f} {x_minutes % 1 * 60:.3f}",
            f"{zone}{band} {easting:.0f} {northing:.0f}",
            f"{zone} {'south' if latitude < 0 else 'north'} {easting:.1f} {northing:.1f}",
        ):
            position = validate_position("launch", text)
            assert np.hypot(*geo_fixtures.to_metres(position, (latitude, longitude))) < 1, text


def test_utm_letter_s_is_a_band_unless_the_northing_is_outside_it():
    assert validate_position("launch", "11S 500000 3900000")[0] == pytest.approx(35.24, abs=0.01)
    assert validate_position("launch", "56S 334368 6250948")[0] == pytest.approx(-33.87, abs=0.01)


def test_sign_applies_to_zero_degrees():
    assert validate_position("launch", "51 30, -0 30") == (51.5, -0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("47°75'N 9°00'E", "less than 60"),
        ("-47.5S 9E", "one sign or one hemisphere"),
        ("47N 9N", "longitude with E or W"),
        ("47,5,9", "could be"),
        ("47.5, 9.5, 400", "expected a form"),
        ("47.5", "expected a form"),
        ("4700.15N 00900.15E", "at most 90"),
        ("151.2, -33.9", "swapped"),
        ("32U 500190 5205442", "outside its latitude band U"),
        ("32T 5205442 500190", "easting"),
        ("32UNT0019005442", "outside its latitude band U"),
        ("32TNT001905442", "as many of northing"),
        ("32TAT0019005442", "does not exist"),
    ],
)
def test_invalid_position_raises_with_cause(text, cause):
    with pytest.raises(ValueError, match=f"launch.*{cause}"):
        validate_position("launch", text)


@pytest.mark.parametrize("path", ["2026-05-28.tif", "N47.0025.csv", "maps/1.nc", "47.shp", "east"])
def test_path_is_not_a_position(path):
    assert not is_position(path)


def test_scenario_takes_typed_positions(tmp_path):
    (scenario := tmp_path / "a.toml").write_text(
        "prior_map = '47.0025 9.0025'\nlaunch = '47°N 9°E'\nspread = 100\n"
        "sweep_width = 50\nspeed = 10\nsorties = 2\nelevation = 'flat'\n",
        "utf-8",
    )
    values = {"prior_map": EXPECTED, "launch": (47, 9), "spread": 100, "sweep_width": 50}
    expected = resolve_settings("UncertainSearch-v0", values | {"speed": 10})
    actual = resolve_settings("UncertainSearch-v0", {"scenario": scenario})
    assert actual.starts == expected.starts
    np.testing.assert_array_equal(actual.prior_map, expected.prior_map)
    assert "spread" not in merge_settings(None, {"scenario": scenario, "prior": "points.csv"})


@pytest.mark.parametrize(
    "content",
    ["lat,lon\n47°00.150'N,9°00.150'E\n", "name;MGRS\nHut;32T NT 00190 05442\n"],
    ids=["columns", "position"],
)
def test_points_file_takes_typed_positions(tmp_path, content):
    (tmp_path / "a.csv").write_text(content, "utf-8")
    raster = read_prior("prior", tmp_path / "a.csv", frame := Frame(*EXPECTED), 12)
    np.testing.assert_allclose(raster.compute_bounding_box(frame).mean(axis=0), 0, atol=1.5)
