"""Files that release 0.2.0 wrote or accepted.

The command was `search-plan --scenario scenario.toml --out mission.gpx --out next-prior.tif`,
which printed a POS of 72.30%.
"""

from pathlib import Path

import geo_fixtures
import gpxpy
import numpy as np
import pytest
import rasterio
from typer.testing import CliRunner

from baselines import score_routes
from baselines.field.cli import app

RELEASED = Path(__file__).parent / "released" / "0.2.0"


def run_scenario(*arguments):
    arguments = [*arguments, "--scenario", RELEASED / "scenario.toml"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def read_points(path):
    return [
        [(point.latitude, point.longitude, point.time.timestamp()) for point in route.points]
        for route in gpxpy.parse(path.read_text("utf-8")).routes
    ]


def test_released_scenario_is_planned_from_its_launch_and_start(tmp_path):
    assert "spiral: POS" in run_scenario("--out", tmp_path / "a.gpx")
    routes, released = read_points(tmp_path / "a.gpx"), read_points(RELEASED / "mission.gpx")
    assert len(routes) == len(released) == 2
    assert routes[0][0][:2] == released[0][0][:2]
    start = released[0][0][2]
    assert all(start <= route[0][2] <= route[-1][2] <= start + 150 for route in routes)


def test_released_mission_gives_released_pos_and_posterior(tmp_path):
    output = run_scenario("--flown", RELEASED / "mission.gpx", "--out", tmp_path / "a.tif")
    assert "flown: POS 72.30%" in output
    with (
        rasterio.open(tmp_path / "a.tif") as new,
        rasterio.open(RELEASED / "next-prior.tif") as old,
    ):
        assert new.crs == old.crs
        assert new.tags()["UNCERTAIN_SEARCH_CLUES"].startswith(old.tags()["UNCERTAIN_SEARCH_CLUES"])
        np.testing.assert_allclose(new.bounds, old.bounds)
        assert np.abs(new.read() - old.read()).sum() < 1e-4


def test_released_posterior_keeps_values_georeference_and_clues():
    with rasterio.open(RELEASED / "next-prior.tif") as file:
        values = file.read(1)
        x, y = file.xy(*np.indices(values.shape).reshape(2, -1))
    # The raster's origin is the last known position. The footprint at one point there is a disc.
    origin = (55.361, 11.562)
    expected = values.ravel()[np.hypot(x, y) < 200].sum()
    route = geo_fixtures.to_degrees([(0, 0), (0, 0.1)], origin)
    for clues in (None, RELEASED / "clues.geojson"):
        plan = score_routes(
            route, RELEASED / "next-prior.tif", sweep_width=400, speed=10, pod=1, clues=clues
        )
        assert plan.pos == pytest.approx(expected, abs=0.01)
        assert len(plan.search.scorer.prior.raster.clues) == 1
