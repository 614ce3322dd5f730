"""The scorer, against geometry, Monte Carlo simulation and Bayes' rule."""

import geo_fixtures
import gpxpy.gpx
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from scipy import stats

from baselines import score_routes
from baselines.field.inputs.arguments import validate_time

LINE = np.array(
    [(0, 0), (400, 100), (350, -300), (-200, 250), (-380, 240), (-100, -400), (300, 300)], float
)


@pytest.fixture
def uniform_prior(tmp_path):
    return geo_fixtures.write_map(tmp_path / "flat.tif", lambda x, y: 1, side=30)


def score_line(line, prior, **options):
    return score_routes(
        geo_fixtures.to_degrees(line),
        prior,
        **{"sweep_width": 66, "speed": 10, "pod": 1, "acceleration": np.inf} | options,
    )


def sample_line(line, step=1.0):
    string = shapely.LineString(line)
    return shapely.get_coordinates(string.interpolate(np.arange(0, string.length, step)))


@pytest.mark.parametrize(("side", "width"), [(30, 66), (200, 66), (2, 66), (30, 7)])
def test_pos_matches_shapely_buffer_area(tmp_path, side, width):
    weights = np.random.default_rng(0).random((6, 6))
    pixels = np.kron(weights, np.ones((round(200 / side),) * 2))
    half = len(pixels) * side / 2
    prior = geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: pixels, half, side)
    swath = shapely.LineString(LINE).buffer(width / 2, quad_segs=64)
    x, y = np.meshgrid(np.arange(-3, 3), np.arange(2, -4, -1))
    blocks = shapely.box(*np.array([x, y, x + 1, y + 1]) * half / 3)
    expected = (shapely.area(blocks & swath) / shapely.area(blocks) * weights).sum() / weights.sum()
    assert score_line(LINE, prior, sweep_width=width).pos == pytest.approx(expected, rel=0.003)


def test_pos_curve_matches_monte_carlo(tmp_path):
    """Sample subjects from the prior, with a Bernoulli trial at each entry into the footprint."""
    rng = np.random.default_rng(1)
    subjects, drone = rng.normal((50, 0), 120, (20_000, 2)), sample_line(LINE, 2.0)
    found, was_in_footprint, fractions = (
        np.zeros(len(subjects), bool),
        np.zeros(len(subjects), bool),
        [],
    )
    for x, y in drone:
        in_footprint = np.hypot(subjects[:, 0] - x, subjects[:, 1] - y) <= 33
        entering = np.flatnonzero(in_footprint & ~was_in_footprint)
        found[entering] |= rng.random(len(entering)) < np.where(subjects[entering, 0] < 0, 0.3, 0.6)
        was_in_footprint = in_footprint
        fractions.append(found.mean())
    pod = geo_fixtures.write_map(tmp_path / "pod.tif", lambda x, y: np.where(x < 0, 0.3, 0.6))
    plan = score_line(LINE, geo_fixtures.to_degrees([50, 0]), spread=120, pod=pod)
    scored = [plan.pos_at(step / 5) for step in range(len(drone))]
    np.testing.assert_allclose(scored, fractions, atol=0.008)  # three standard errors


def test_pos_is_independent_of_pixel_alignment(uniform_prior):
    scores = [score_line([(-500, y), (500, y)], uniform_prior).pos for y in np.linspace(0, 30, 7)]
    np.testing.assert_allclose(scores, (1000 * 66 + np.pi * 33**2) / 1200**2, rtol=0.006)


def test_second_pass_counts_but_extra_waypoints_do_not(uniform_prior):
    transect = [(-700, 0), (700, 0)]
    once = score_line(transect, uniform_prior).pos
    assert score_line(sample_line(transect, 7), uniform_prior, pod=0.5).pos == pytest.approx(
        0.5 * once
    )
    assert score_line([*transect, transect[0]], uniform_prior, pod=0.5).pos == pytest.approx(
        0.75 * once
    )
    assert score_line([*transect, transect[0]], uniform_prior).pos == pytest.approx(once)
    assert score_line([transect, transect], uniform_prior, pod=0.5).pos == pytest.approx(
        0.75 * once
    )


def test_area_and_clues_match_closed_form(tmp_path, uniform_prior):
    east, transect = shapely.box(0, -600, 600, 600), [(-700, 0), (700, 0)]
    unweighted_pos = score_line(transect, uniform_prior).pos
    shapes = geo_fixtures.write_shapes(tmp_path / "a.geojson", (east, {"factor": 4}))
    assert score_line(transect, uniform_prior, area=shapes).pos == pytest.approx(
        unweighted_pos / 2, rel=0.01
    )
    assert score_line(transect, uniform_prior, area=shapes, clues=shapes).pos == pytest.approx(
        0.8 * unweighted_pos, rel=0.01
    )
    clue = geo_fixtures.write_shapes(tmp_path / "b.geojson", (shapely.Point(0, 0), {"radius": 100}))
    bump = 2 * 2 * np.pi * 100**2 / 1200**2
    expected = (unweighted_pos + bump * (2 * stats.norm.cdf(0.33) - 1)) / (1 + bump)
    assert score_line(transect, uniform_prior, clues=clue).pos == pytest.approx(expected, rel=0.01)


def test_clue_is_applied_once_over_several_sorties(tmp_path, uniform_prior):
    clue = geo_fixtures.write_shapes(tmp_path / "a.geojson", (shapely.Point(0, 300), {}))
    score_line([(-500, 0), (500, 0)], uniform_prior, clues=clue).write(tmp_path / "next.tif")
    scores = (score_line(LINE, tmp_path / "next.tif", clues=clues).pos for clues in (clue, None))
    assert len(set(scores)) == 1


def test_drift_pos_matches_held_out_particles(tmp_path):
    prior = geo_fixtures.write_particles(
        tmp_path / "a.nc", geo_fixtures.simulate_drift(3000, seed=0, width=120)
    )
    held_out = geo_fixtures.simulate_drift(6000, seed=1, width=120)
    drone = sample_line(LINE, 4.0)
    velocities = (held_out[:, 7] - held_out[:, 6]) / 600
    found = np.zeros(len(held_out), bool)
    for step, point in enumerate(drone):
        found |= np.hypot(*(held_out[:, 6] + velocities * step * 0.4 - point).T) <= 33
    plan = score_line(LINE, prior, start=geo_fixtures.START)
    assert plan.pos == pytest.approx(found.mean(), abs=0.025)
    assert score_line(LINE, prior, start="2016-02-02T13:12Z").pos < plan.pos / 2


def test_stranded_particles_get_separate_bandwidth(tmp_path):
    afloat, ashore = geo_fixtures.simulate_drift(300, seed=0, width=1000), np.zeros((200, 13, 2))
    ashore[..., 1] = np.random.default_rng(0).normal(0, 100, (200, 1))
    prior = geo_fixtures.write_particles(tmp_path / "a.nc", np.concatenate([afloat, ashore]))
    plan = score_line([(0, -500), (0, 500)], prior, start=geo_fixtures.START)
    assert plan.pos == pytest.approx(200 / 500, abs=0.03)


def test_gpx_track_keeps_timestamps_and_gaps(tmp_path, uniform_prior):
    start, track = validate_time("start", geo_fixtures.START).timestamp(), gpxpy.gpx.GPXTrack()
    for legs in ([(-500, 0, 0), (0, 0, 100)], [(0, 300, 400), (500, 300, 600)]):
        track.segments.append(segment := gpxpy.gpx.GPXTrackSegment())
        for x, y, seconds in legs:
            time = np.datetime64(int(start + seconds), "s").item()
            segment.points.append(
                gpxpy.gpx.GPXTrackPoint(*geo_fixtures.to_degrees([x, y]), time=time)
            )
    document = gpxpy.gpx.GPX()
    document.tracks.append(track)
    (tmp_path / "a.gpx").write_text(document.to_xml())
    plan = score_routes(tmp_path / "a.gpx", uniform_prior, sweep_width=66, pod=1)
    leg = (500 * 66 + np.pi * 33**2) / 1200**2
    np.testing.assert_allclose([plan.pos_at(t) for t in (101, 398, 600)], [leg, leg, 2 * leg], 0.01)
    with pytest.raises(ValueError, match="only scored"):
        plan.write(tmp_path / "a.plan")


@pytest.mark.parametrize("pod", [1.0, 0.6])
def test_posterior_follows_bayes_rule(tmp_path, pod):
    transform = Affine(0.0005, 0, 11.55, 0, -0.0003, 55.366)
    weights = np.random.default_rng(0).random((40, 40))
    prior = geo_fixtures.write_raster(tmp_path / "a.tif", weights, transform, "EPSG:4326")
    other = np.array([(0, 0), (-300, -300), (400, -100), (-400, 100)])
    first = score_line(LINE, prior, pod=pod)
    first.write(tmp_path / "next.tif")
    with rasterio.open(prior) as before, rasterio.open(tmp_path / "next.tif") as after:
        assert (after.crs, after.read().sum()) == (before.crs, pytest.approx(1))
        np.testing.assert_allclose(after.bounds, before.bounds)
    both = score_routes(
        [geo_fixtures.to_degrees(LINE), geo_fixtures.to_degrees(other)],
        prior,
        sweep_width=66,
        speed=10,
        pod=pod,
    )
    second = score_line(other, tmp_path / "next.tif", pod=pod)
    assert (1 - first.pos) * second.pos == pytest.approx(both.pos - first.pos, rel=0.01)
