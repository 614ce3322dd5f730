"""Flight logs with artefacts, against the same flight without them."""

from datetime import UTC, datetime, timedelta

import geo_fixtures
import numpy as np
import pytest
import shapely

from baselines import score_routes
from baselines.field.inputs.flight_logs import read_flown_routes

START = datetime.fromisoformat(geo_fixtures.START)
# The last leg retraces the one before it.
ROUTE = [(0, 0), (400, 0), (400, 200), (-400, 200), (-400, -200), (300, -200), (-100, -200)]
SWEEP_WIDTH, SPEED, POD = 40, 10, 0.4


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    return geo_fixtures.write_map(tmp_path_factory.mktemp("prior") / "a.tif", lambda x, y: 1)


def make_log(rate=1, route=ROUTE):
    """Return rows of (x, y, seconds, elevation) along `route`, at `rate` fixes per second."""
    distances = np.append(0, np.hypot(*np.diff(route, axis=0).T).cumsum())
    times = np.arange(round(distances[-1] / SPEED * rate) + 1) / rate
    x, y = (np.interp(times * SPEED, distances, axis) for axis in np.transpose(route))
    return np.column_stack([x, y, times, np.full(len(times), np.nan)])


def write_log(path, log, start=START):
    points = []
    for (latitude, longitude), (seconds, elevation) in zip(
        geo_fixtures.to_degrees(log[:, :2]), log[:, 2:], strict=True
    ):
        children = "" if np.isnan(elevation) else f"<ele>{elevation:.1f}</ele>"
        if np.isfinite(seconds):
            children += f"<time>{(start + timedelta(seconds=seconds)).isoformat()}</time>"
        points.append(f'<trkpt lat="{latitude:.8f}" lon="{longitude:.8f}">{children}</trkpt>')
    path.write_text(f"<gpx><trk><trkseg>{''.join(points)}</trkseg></trk></gpx>")
    return path


@pytest.fixture
def score_log(tmp_path, prior):
    def score(log, **options):
        path = write_log(tmp_path / "a.gpx", log)
        return score_routes(path, prior, sweep_width=SWEEP_WIDTH, pod=POD, **options)

    return score


@pytest.fixture(scope="module")
def expected_pos(prior):
    route = geo_fixtures.to_degrees(ROUTE)
    return score_routes(route, prior, sweep_width=SWEEP_WIDTH, speed=SPEED, pod=POD).pos


@pytest.mark.parametrize(("rate", "noise"), [(1, 0), (10, 0.5), (10, 2), (1, 0.5), (1, 2)])
def test_noise_earns_nothing(score_log, expected_pos, rate, noise):
    log = make_log(rate)
    log[:, :2] += np.random.default_rng(0).normal(0, noise, (len(log), 2))
    assert score_log(log).pos == pytest.approx(expected_pos, rel=0.015)
    log[:, 2] = np.nan
    assert score_log(log, speed=SPEED).pos == pytest.approx(expected_pos, rel=0.015)


def test_gap_earns_nothing(score_log, caplog):
    log = make_log(route=[(-500, 0), (500, 0)])
    log = log[np.abs(log[:, 0]) >= 400]
    log[log[:, 0] > 0, 2] += 1200
    swath = 100 * SWEEP_WIDTH + np.pi * SWEEP_WIDTH**2 / 4
    assert score_log(log).pos == pytest.approx(POD * 2 * swath / 1200**2, rel=0.02)
    assert "gaps (1)" in caplog.text


def test_simplified_log_keeps_its_straight_legs(score_log, expected_pos):
    log = make_log()
    is_near_turn = shapely.dwithin(shapely.MultiPoint(ROUTE), shapely.points(log[:, :2]), 45)
    assert score_log(log[is_near_turn]).pos == pytest.approx(expected_pos, rel=0.01)


def add_artefact(log, artefact):
    match artefact:
        case "early_timestamp":
            log[200, 2] -= 2
        case "epoch_timestamps":
            log[[0, 300, 301], 2] = -START.timestamp()
        case "repeated_fixes":
            log = np.insert(log, 250, log[240:242], axis=0)
        case "clock_step":
            log[500:, 2] -= 18
        case "newest_first":
            log = log[::-1]
        case "whole_seconds":
            log[:, 2] //= 1
        case "missing_times":
            log[::50, 2] = np.nan
        case "outliers":
            log[[100, 700, 701], 1] += 300
        case "null_island":
            log[[0, 400], :2] = geo_fixtures.to_metres([0, 0])
    return log


@pytest.mark.parametrize(
    "artefact",
    [
        *("early_timestamp", "epoch_timestamps", "repeated_fixes", "clock_step", "newest_first"),
        *("whole_seconds", "missing_times", "outliers", "null_island"),
    ],
)
def test_log_with_artefact_scores_as_the_clean_log(score_log, expected_pos, artefact):
    plan = score_log(add_artefact(make_log(5), artefact))
    assert plan.pos == pytest.approx(expected_pos, rel=0.01)
    assert plan.curve[-1, 0] == pytest.approx(make_log()[-1, 2], abs=1.5)


@pytest.mark.parametrize(
    ("approach_speed", "has_elevation"), [(0, False), (0, True), (1.3, True), (8, True)]
)
def test_time_on_the_ground_earns_nothing(score_log, expected_pos, approach_speed, has_elevation):
    """The drone is carried to the launch for 5 minutes, waits for 5, and climbs for 30 s."""
    flight, times = make_log(), np.arange(-630, 0.0)
    flight[:, 3] = 260
    y = np.minimum(times + 330, 0) * approach_speed
    before = np.column_stack([0 * y, y, times, np.maximum(260 + 2 * times, 200)])
    after = before[::-1] * (1, 0, -1, 1) + flight[-1] * (1, 1, 1, 0)
    log = np.concatenate([before, flight, after])
    log[:, :2] += np.random.default_rng(0).normal(0, 0.3, (len(log), 2))
    log[:, 3] *= 1 if has_elevation else np.nan
    plan = score_log(log)
    assert plan.pos == pytest.approx(expected_pos, rel=0.01)
    assert abs((plan.search.start.astimezone(UTC) - START).total_seconds()) < 30
    assert plan.curve[-1, 0] == pytest.approx(flight[-1, 2], abs=60)


def test_flight_below_the_launch_is_not_on_the_ground(score_log, expected_pos):
    log = make_log()
    log[:, 3] = 500 + log[:, 1] / 2
    assert score_log(log).pos == pytest.approx(expected_pos, rel=0.01)


def test_log_without_a_flight_is_rejected(score_log):
    with pytest.raises(ValueError, match="no flight, only fixes on the ground"):
        score_log(make_log() * (0, 0, 1, 1))


def test_raw_tracks_keep_every_fix(tmp_path):
    log = np.delete(make_log(), slice(100, 200), axis=0)
    flown = read_flown_routes(write_log(tmp_path / "a.gpx", log), SWEEP_WIDTH, None, None)
    assert (flown.start, len(flown.tracks), len(flown.routes)) == (START, 2, 2)
    np.testing.assert_allclose(flown.raw_tracks, [log[:, :3]], atol=0.01)
