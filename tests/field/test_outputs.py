"""The written files, read back by independent libraries, and the `search-plan` command."""

import csv
import json
import math

import fastkml
import geo_fixtures
import gpxpy
import numpy as np
import pytest
import shapely
from fastkml.utils import find_all
from PIL import Image
from pymavlink import mavwp
from typer.testing import CliRunner

from baselines import plan_search, score_routes
from baselines.field.cli import app

NAME = '<b>Tom & "Ann"</b>]]> $\\frac$ =1+1'
ZONE = shapely.box(100, 100, 200, 300)
REPORT_SUFFIXES = {".gpx", ".kml", ".geojson", ".png", ".csv", ".tif"}
OPTIONS = ["--launch", "55.36,11.56", "--speed", "10", "--endurance", "300", "--sweep-width", "66"]


def compute_ground(x, y):
    """A slope of 20% that rises to the north, through 300 m at the launch."""
    return 300 + 0.2 * y + 0 * x


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    input_directory = tmp_path_factory.mktemp("search")
    geo_fixtures.write_map(input_directory / "map.tif", geo_fixtures.make_peak(100, 50, 250))
    geo_fixtures.write_map(input_directory / "dem.tif", compute_ground, half=2000)
    geo_fixtures.write_shapes(
        input_directory / "zones.geojson",
        (ZONE, {"name": NAME + "\x07"}),
        (shapely.Point(-200, -150), {"name": "Mast", "radius": 40}),
        (shapely.Point(50_000, 0), {"name": "Distant mast", "radius": 100}),
    )
    geo_fixtures.write_shapes(
        input_directory / "clues.geojson", (shapely.Point(-90, 0), {"name": NAME})
    )
    return input_directory


def make_plan(input_directory, **options):
    defaults = {
        "launch": geo_fixtures.HOME,
        "speed": 8.5,
        "endurance": 500,
        "sweep_width": 66,
        "elevation": input_directory / "dem.tif",
        "planner": "spiral",
    }
    return plan_search(input_directory / "map.tif", **defaults | options)


@pytest.fixture(scope="module")
def plan(input_directory):
    return make_plan(
        input_directory,
        drones=2,
        no_fly=input_directory / "zones.geojson",
        clues=input_directory / "clues.geojson",
        start=geo_fixtures.START,
        rivals=["sector"],
        max_waypoints=50,
    )


def load_items(file):
    loader = mavwp.MAVWPLoader()
    loader.load(str(file))
    return loader.wpoints


def test_pymavlink_reads_waypoints_file(plan, tmp_path):
    files = plan.write(tmp_path / "a.waypoints")[:2]
    assert [file.name for file in files] == ["a-drone-1.waypoints", "a-drone-2.waypoints"]
    for file, route, altitudes in zip(files, plan.routes, plan.altitudes, strict=True):
        home, take_off, speed, *waypoints, landing = items = load_items(file)
        assert len(items) <= 50
        assert [item.command for item in (take_off, speed, landing)] == [22, 178, 21]
        assert speed.param2 == 8.5
        assert {(item.command, item.frame) for item in waypoints} == {(16, 3)}
        assert [[item.x, item.y] for item in (take_off, *waypoints)] == route.tolist()
        assert [home.x, home.y] == [landing.x, landing.y] == route[0].tolist()
        assert home.z == pytest.approx(compute_ground(*geo_fixtures.to_metres(route[0])), abs=0.1)
        np.testing.assert_allclose(
            [item.z for item in (take_off, *waypoints)], altitudes, atol=0.01
        )
        assert all(math.isnan(item.param4) for item in (take_off, *waypoints, landing))
        assert "nan" not in file.read_text()  # Mission Planner parses only "NaN"
    assert np.linalg.norm(np.diff(geo_fixtures.to_metres([r[0] for r in plan.routes]), axis=0)) > 10


def test_plan_file_has_same_items_as_waypoints_file(plan, tmp_path):
    document = json.loads(
        plan.write(tmp_path / "a.plan")[1].read_text(), parse_constant=pytest.fail
    )
    assert (document["fileType"], document["version"]) == ("Plan", 1)
    home, *expected = load_items(plan.write(tmp_path / "a.waypoints")[1])
    mission = document["mission"]
    assert mission["plannedHomePosition"] == [home.x, home.y, home.z]
    for item, row in zip(mission["items"], expected, strict=True):
        assert (item["doJumpId"], item["command"], item["frame"]) == (
            row.seq,
            row.command,
            row.frame,
        )
        parameters = [row.param1, row.param2, row.param3, row.param4, row.x, row.y, row.z]
        assert item["params"] == [None if math.isnan(value) else value for value in parameters]


@pytest.mark.parametrize(("autopilot", "firmware"), [(None, 12), ("px4", 12), ("ardupilot", 3)])
def test_plan_file_has_firmware_and_integer_speeds(input_directory, tmp_path, autopilot, firmware):
    (file,) = make_plan(input_directory, autopilot=autopilot).write(tmp_path / "a.plan")
    mission = json.loads(file.read_text())["mission"]
    assert mission["firmwareType"] == firmware
    assert type(mission["cruiseSpeed"]) is type(mission["hoverSpeed"]) is int


def test_both_fence_formats_hold_zones_in_reach(plan, tmp_path):
    fence = json.loads(plan.write(tmp_path / "a.plan")[1].read_text())["geoFence"]
    (circle,), (polygon,) = fence["circles"], fence["polygons"]
    assert not (circle["inclusion"] or polygon["inclusion"])
    assert circle["circle"]["radius"] == 40
    centre = circle["circle"]["center"]
    np.testing.assert_allclose(geo_fixtures.to_metres(centre), (-200, -150), atol=0.02)
    assert (shapely.Polygon(geo_fixtures.to_metres(polygon["polygon"])) ^ ZONE).area < 10

    file = plan.write(tmp_path / "a.waypoints")[3]
    assert file.name == "a-drone-2-fence.txt"
    items = [(item.command, item.param1, [item.x, item.y]) for item in load_items(file)]
    assert items == [(5004, 40, centre), *((5002, 4, vertex) for vertex in polygon["polygon"])]
    assert file.read_text().splitlines()[1].startswith("1\t")  # Mission Planner discards item 0


def test_mission_without_return_lands_where_route_ends(input_directory, tmp_path):
    plan = make_plan(input_directory, return_to_base=False)
    (file,) = plan.write(tmp_path / "a.waypoints")
    home, *_, last_waypoint, landing = load_items(file)
    assert (landing.command, landing.x, landing.y) == (21, last_waypoint.x, last_waypoint.y)
    point = geo_fixtures.to_metres([landing.x, landing.y])
    assert np.hypot(*point) > 50
    assert home.z + landing.z == pytest.approx(compute_ground(*point), abs=0.1)


def test_mission_file_requires_elevation(input_directory, tmp_path):
    plan = make_plan(input_directory, elevation=None)
    for name in ("a.plan", "a.waypoints"):
        with pytest.raises(ValueError, match='elevation="flat"'):
            plan.write(tmp_path / name)
    assert not list(tmp_path.iterdir())
    assert "clampToGround" in plan.write(tmp_path / "a.kml")[0].read_text()


def test_exposed_legs_match_brute_force(input_directory, tmp_path):
    def compute_ridge(x, y):
        return 150 * np.exp(-0.5 * ((y - 350) / 130) ** 2) + 0 * x

    prior = geo_fixtures.write_map(tmp_path / "a.tif", geo_fixtures.make_peak(0, 700, 200), 1500)
    dem = geo_fixtures.write_map(tmp_path / "dem.tif", compute_ridge, half=2000, side=10)
    plan = plan_search(
        prior, launch=geo_fixtures.HOME, speed=10, endurance=1200, sweep_width=66,
        elevation=dem, no_fly=input_directory / "zones.geojson", planner="spiral",
    )  # fmt: skip
    (feature,) = json.loads(plan.write(tmp_path / "a.geojson")[0].read_text())["features"]
    values = feature["properties"]
    assert values["return_altitude_m"] == 120  # The ridge needs more, but this is max_altitude.
    points = geo_fixtures.to_metres(np.array(feature["geometry"]["coordinates"])[:, ::-1])
    route = np.column_stack([points, values["altitudes_m"]])
    starts = np.linspace(route[:-1], route[1:], 30, axis=1)  # (legs, 30, 3)
    lines = starts[:, :, None, :2] * np.linspace(0, 1, 400)[:, None]
    ground = compute_ridge(*np.moveaxis(lines, -1, 0)).max(axis=2) - values["pad_elevation_m"]
    clearances = (np.maximum(starts[..., 2], 120) - ground).min(axis=1)
    zones = ZONE | shapely.Point(-200, -150).buffer(40)
    zone_distances = shapely.distance(shapely.linestrings(lines[:, :, [0, -1]]), zones).min(axis=1)
    for name, is_exposed, is_clear in (
        ("return_meets_terrain", clearances < 14, clearances > 16),
        ("return_crosses_zone", zone_distances == 0, zone_distances > 2),
    ):
        is_marked = np.isin(np.arange(len(starts)), values[name])
        assert is_exposed.any() and is_marked[is_exposed].all()
        assert is_clear.any() and not is_marked[is_clear].any()


def test_gpxpy_reads_route_and_rescoring_matches(plan, input_directory, tmp_path):
    (file,) = plan.write(tmp_path / "a.gpx")
    document = gpxpy.parse(file.read_text("utf-8"))
    routes = [[[p.latitude, p.longitude] for p in route.points] for route in document.routes]
    assert routes == [route.tolist() for route in plan.routes]
    assert [point.name for point in document.waypoints] == [NAME, "pad 1", "pad 2"]
    for point in document.routes[0].points:
        ground = compute_ground(*geo_fixtures.to_metres([point.latitude, point.longitude]))
        assert 59.9 < point.elevation - ground < 120
    flown = score_routes(
        file, input_directory / "map.tif", sweep_width=66, clues=input_directory / "clues.geojson"
    )
    assert flown.pos == pytest.approx(plan.pos, rel=0.01)


def test_fastkml_and_shapely_read_routes(plan, tmp_path):
    expected = [route[:, ::-1].tolist() for route in plan.routes]
    document = fastkml.KML.parse(plan.write(tmp_path / "a.kml")[0], validate=True)
    placemarks = list(find_all(document, of_type=fastkml.Placemark))
    assert [
        np.array(placemark.geometry.coords)[:, :2].tolist() for placemark in placemarks[:2]
    ] == expected
    names = [NAME, "Mast", "Distant mast", NAME, "pad 1", "pad 2"]
    assert [placemark.name for placemark in placemarks[2:]] == names
    shapes = shapely.from_geojson(plan.write(tmp_path / "a.geojson")[0].read_text())
    assert [shapely.get_coordinates(line).tolist() for line in shapes.geoms] == expected


def test_kml_shows_mission_altitudes_above_sea_level(plan, tmp_path):
    document = fastkml.KML.parse(plan.write(tmp_path / "a.kml")[0])
    lines = [placemark.kml_geometry for placemark in document.features[0].features[:2]]
    for line, file in zip(lines, plan.write(tmp_path / "a.waypoints")[:2], strict=True):
        home, *items = load_items(file)
        expected = [home.z + item.z for item in items if item.command in (16, 22)]
        assert line.altitude_mode == fastkml.enums.AltitudeMode.absolute
        np.testing.assert_allclose(np.array(line.geometry.coords)[:, 2], expected, atol=0.02)


def test_write_creates_pos_table_and_briefing(plan, tmp_path):
    header, *rows = csv.reader(plan.write(tmp_path / "a.csv")[0].read_text().splitlines())
    assert (header, [row[0] for row in rows]) == (["minutes", "spiral", "sector"], list("0123456"))
    assert float(rows[-1][1]) == pytest.approx(plan.pos, abs=1e-5)
    with Image.open(plan.write(tmp_path / "a.png")[0]) as image:
        assert len(image.getcolors(10**6)) > 200
    with pytest.raises(ValueError, match="suffix must be"):
        plan.write(tmp_path / "a.shp")


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def parse_pos(result):
    return float(result.output.split("POS ")[1].split("%")[0]) / 100


def test_command_writes_all_formats_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command("--scenario", "island", "--endurance", 400, "--effort", 0.1)
    assert result.exit_code == 0, result.output
    assert all(name in result.output for name in ("best", "spiral", "Not checked"))
    suffixes = {file.suffix for file in (tmp_path / "sortie").iterdir()}
    assert suffixes == {".plan", ".waypoints", ".txt", *REPORT_SUFFIXES}
    assert all(name in result.output for name in ("FENCE_TYPE=4", "RTL_RETURN_ALT="))
    flown = run_command("--scenario", "island", "--flown", "sortie/mission.gpx", "--out", "a.csv")
    assert parse_pos(flown) == pytest.approx(parse_pos(result), rel=0.01)
    assert "No route entered a no-fly zone" in flown.output


def test_command_without_elevation_writes_all_but_missions(input_directory, tmp_path):
    arguments = [input_directory / "map.tif", *OPTIONS, "--planner", "sector", "--out"]
    result = run_command(*arguments, tmp_path / "a")
    assert result.exit_code == 0 and "add --elevation" in result.output
    assert {file.suffix for file in (tmp_path / "a").iterdir()} == REPORT_SUFFIXES
    result = run_command(*arguments, tmp_path / "b.plan", "--out", tmp_path / "b.gpx")
    assert result.exit_code == 1 and "add --elevation" in result.output
    assert [file.name for file in tmp_path.glob("b.*")] == ["b.gpx"]


def test_command_names_files_by_sortie_and_drone(input_directory, tmp_path):
    arguments = [
        *(input_directory / "map.tif", *OPTIONS, "--planner", "sector", "--elevation", "flat"),
        *("--drones", 2, "--sorties", 2, "--no-fly", input_directory / "zones.geojson"),
        *("--out", tmp_path / "a.waypoints"),
    ]
    stems = [f"a-sortie-{sortie}-drone-{drone}" for sortie in (1, 2) for drone in (1, 2)]
    (existing := tmp_path / f"{stems[-1]}-fence.txt").write_text("edited")
    assert "exists" in run_command(*arguments).output
    assert existing.read_text() == "edited"
    existing.unlink()
    assert "Cumulative POS after each sortie" in run_command(*arguments).output
    expected = {stem + suffix for stem in stems for suffix in (".waypoints", "-fence.txt")}
    assert {file.name for file in tmp_path.iterdir()} == expected


def test_command_reports_zone_that_log_entered(input_directory, tmp_path):
    points = "".join(
        f'<rtept lat="{latitude}" lon="{longitude}"/>'
        for latitude, longitude in geo_fixtures.to_degrees([(0, 0), (-400, -300)])
    )
    (log := tmp_path / "a.gpx").write_text(f'<gpx version="1.1"><rte>{points}</rte></gpx>')
    result = run_command(
        *(input_directory / "map.tif", "--flown", log, "--speed", 10, "--sweep-width", 66),
        *("--no-fly", input_directory / "zones.geojson", "--out", tmp_path / "a.png"),
    )
    assert "No-fly zones were entered: Mast (route 1" in result.output


@pytest.mark.parametrize("position", ["47°00.150'N, 9°00.150'E", "32TNT0019005442"])
def test_command_reads_typed_positions(position, tmp_path):
    result = run_command(
        *(*OPTIONS, "--launch", position, "--last-known", position, "--spread", 100),
        *("--planner", "sector", "--out", tmp_path / "a.gpx"),
    )
    assert result.exit_code == 0, result.output
    document = gpxpy.parse((tmp_path / "a.gpx").read_text())
    for point in (document.waypoints[0], document.routes[0].points[0]):
        assert (point.latitude, point.longitude) == pytest.approx((47.0025, 9.0025), abs=2e-5)


def test_track_timestamps_override_scenario_start(plan, input_directory, tmp_path):
    (scenario := tmp_path / "a.toml").write_text("start = '2016-02-02T12:00Z'\nsweep_width = 66")
    options = ["--scenario", scenario, "--clues", input_directory / "clues.geojson"]
    (track,) = plan.write(tmp_path / "a.gpx")
    result = run_command(
        input_directory / "map.tif", *options, "--flown", track, "--out", tmp_path / "a.csv"
    )
    assert parse_pos(result) == pytest.approx(plan.pos, rel=0.01)


def test_command_matches_function_and_never_overwrites(input_directory, tmp_path):
    arguments = [
        input_directory / "map.tif",
        *OPTIONS,
        "--planner",
        "sector",
        *("--elevation", input_directory / "dem.tif", "--altitude", 45, "--max-altitude", 90),
        *("--reserve", 0.1, "--acceleration", 2, "--autopilot", "px4", "--sorties", 2),
        *("--swap-time", 100, "--start", geo_fixtures.START),
    ]
    result = run_command(*arguments, "--pod", 0.5, "--out", tmp_path / "a.gpx")
    assert result.exit_code == 0, result.output
    plan_search(
        input_directory / "map.tif",
        launch=geo_fixtures.HOME,
        speed=10,
        endurance=300,
        sweep_width=66,
        planner="sector",
        pod=0.5,
        elevation=input_directory / "dem.tif",
        altitude=45,
        max_altitude=90,
        reserve=0.1,
        acceleration=2,
        autopilot="px4",
        sorties=2,
        swap_time=100,
        start=geo_fixtures.START,
    ).write(tmp_path / "b.gpx")
    assert "exists" in run_command(*arguments, "--out", tmp_path / "a.gpx").output
    assert (tmp_path / "a.gpx").read_bytes() == (tmp_path / "b.gpx").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*OPTIONS, "--launch", "11.56,55.36"], "swapped"),
        ([*OPTIONS, "--launch", "the car park"], "--launch"),
        ([*OPTIONS, "--altitude", "400"], "max_altitude"),
        ([*OPTIONS, "--sorties", "0"], "sorties"),
        ([*OPTIONS, "--out", "a.plan"], "add --elevation"),
        ([*OPTIONS, "--launch", "55.36S, 11.56°W"], "latitude -55.36, longitude -11.56"),
        (OPTIONS[:4], "give --endurance, --sweep-width"),
        ([*OPTIONS, "--flown", "a.gpx"], "has no effect with --flown"),
        ([*OPTIONS, "--scenario", "typo.toml"], "Did you mean 'no_fly'"),
    ],
)
def test_invalid_input_writes_no_file(input_directory, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text("nofly = 'zones.geojson'")
    result = run_command(input_directory / "map.tif", *arguments)
    assert result.exit_code == 1
    assert cause in result.output
    assert [file.name for file in tmp_path.iterdir()] == ["typo.toml"]
