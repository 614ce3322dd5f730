"""Posteriors over several sorties, in memory and through `next-prior.tif`."""

import math
from datetime import datetime, timedelta
from pathlib import Path

import geo_fixtures
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely

from baselines import plan_search, score_routes
from search_envs.core.resolver import resolve_settings
from search_envs.geo.frame import Window

START = datetime.fromisoformat(geo_fixtures.START)
TRANSECT = np.array([(-700, 0), (700, 0)], float)
RELEASED = Path(__file__).parent / "released" / "0.2.0"


def score_line(line, prior, **options):
    options = {"sweep_width": 60, "speed": 10, "pod": 1, "acceleration": math.inf} | options
    return score_routes(geo_fixtures.to_degrees(line), prior, **options)


def write_posterior(plan, path):
    return plan.write(path)[0]


def count_passes(subjects, track, delay):
    """Count the entries of `subjects`, from `simulate_drift`, into a 60 m footprint."""
    counts, was_inside = np.zeros(len(subjects), int), np.zeros(len(subjects), bool)
    for seconds in np.arange(track[0, 2], track[-1, 2], 0.5):
        index, fraction = divmod(6 + (delay + seconds) / 600, 1)
        points = (1 - fraction) * subjects[:, int(index)] + fraction * subjects[:, int(index) + 1]
        drone = [np.interp(seconds, track[:, 2], axis) for axis in track.T[:2]]
        is_inside = np.hypot(*(points - drone).T) <= 30
        counts += is_inside & ~was_inside
        was_inside = is_inside
    return counts


def test_second_sortie_at_sea_claims_what_it_finds_on_held_out_particles(tmp_path):
    simulation, held_out = (geo_fixtures.simulate_drift(4000, seed, width=200) for seed in (0, 1))
    prior = geo_fixtures.write_particles(tmp_path / "a.nc", simulation)
    options = {"launch": geo_fixtures.HOME, "speed": 12, "endurance": 1100, "sweep_width": 60}
    options |= {"pod": 0.8, "planner": "parallel-track", "effort": 0.2}
    miss_probabilities = np.ones(len(held_out))
    for delay in (0, 1200):
        plan = plan_search(prior, start=START + timedelta(seconds=delay), **options)
        found = 1 - 0.2 ** count_passes(held_out, plan.tracks[0], delay)
        assert plan.pos > 0.25
        # Three standard errors of the difference between two samples.
        assert plan.pos == pytest.approx(np.average(found, weights=miss_probabilities), abs=0.04)
        miss_probabilities *= 1 - found
        prior = write_posterior(plan, tmp_path / f"next-{delay}.tif")


@pytest.fixture
def rigid_drift(tmp_path):
    """A cloud that moves east at 1 m/s, along `TRANSECT`."""
    points = geo_fixtures.simulate_drift(1000, seed=0, width=80)[:, 6:7]
    points = points + np.arange(-6, 7)[:, None] * np.array([600, 0])
    return geo_fixtures.write_particles(tmp_path / "a.nc", points)


def test_searched_water_drifts_with_the_subject(tmp_path, rigid_drift):
    first = score_line(TRANSECT, rigid_drift, start=START, pod=0.6)
    path = write_posterior(first, tmp_path / "next.tif")
    line, later = TRANSECT + np.array([1800, 0]), START + timedelta(seconds=1800)
    second = score_line(line, path, start=later, pod=0.6)
    assert second.pos == pytest.approx(0.4 * first.pos / (1 - first.pos), rel=0.02)
    scorer = first.search.scorer.condition_on_miss(first.tracks, 1800)
    in_memory = scorer.compute_curve([first.tracks[0] + (1800, 0, 0)])
    assert in_memory[-1, 1] == pytest.approx(second.pos, rel=0.01)
    with pytest.raises(ValueError, match="outside the simulation"):
        first.search.scorer.condition_on_miss(first.tracks, 4000)


def test_planners_see_the_searched_water(rigid_drift):
    first = score_line(TRANSECT, rigid_drift, start=START)
    prior = first.search.scorer.condition_on_miss(first.tracks, 600).prior
    window = Window.from_box(prior.box, 5)
    masses = prior.compute_layers(window).masses.sum(axis=(0, 2))
    assert masses.sum() == pytest.approx(1, abs=0.02)
    assert masses[np.abs(window.y) < 20].sum() < 0.005


def test_drifting_posterior_is_never_read_as_static(tmp_path, rigid_drift, caplog):
    path = write_posterior(score_line(TRANSECT, rigid_drift, start=START), tmp_path / "next.tif")
    with pytest.raises(ValueError, match="needs a start time"):
        score_line(TRANSECT, path)
    score_line(TRANSECT, path, start=START)
    assert (
        "precedes the end of the sortie that the prior includes, 2016-02-02T13:02Z" in caplog.text
    )
    with rasterio.open(path) as file:
        assert file.read().sum() == pytest.approx(1)
    rasterio.shutil.copy(path, tmp_path / "copy.tif")
    with pytest.raises(ValueError, match="without the particles"):
        score_line(TRANSECT, tmp_path / "copy.tif", start=START)
    values = {"prior_map": path, "sweep_width": 60, "speed": 10}
    assert resolve_settings("UncertainSearch-v0", values).prior_map.sum() == pytest.approx(1, 0.01)


def test_particles_that_leave_the_model_are_not_found(tmp_path):
    points, status = geo_fixtures.simulate_drift(600, seed=0, width=5), np.zeros((600, 13))
    status[:400, 6], status[400:, 6] = 1, 2
    points[:, 7:], status[:, 7:] = np.nan, np.nan
    prior = geo_fixtures.write_particles(tmp_path / "a.nc", points, status=status)
    plan = score_line(TRANSECT, prior, start=START, sweep_width=100, pod=0.5)
    assert plan.pos == pytest.approx(0.5 / 3, rel=0.01)
    assert plan.search.scorer.prior.unmapped_probability == pytest.approx(2 / 3)
    path = write_posterior(plan, tmp_path / "next.tif")
    assert score_line(TRANSECT, path, start=START, sweep_width=100).pos == pytest.approx(0.2, 0.01)
    prior = geo_fixtures.write_particles(tmp_path / "b.nc", points[:400], status=status[:400])
    with pytest.raises(ValueError, match="every particle has left"):
        score_line(TRANSECT, prior, start=START)


def test_partial_poa_stays_partial_through_clues_and_sorties(tmp_path):
    near, far = shapely.box(100, -20, 500, 20), shapely.box(-500, 300, -100, 600)
    prior = geo_fixtures.write_shapes(
        tmp_path / "a.json", (near, {"poa": 0.3}), (far, {"poa": 0.2})
    )
    first = score_line(TRANSECT, prior, pod=0.5)
    assert first.pos == pytest.approx(0.15, rel=0.005)
    path = write_posterior(first, tmp_path / "next.tif")
    assert score_line(TRANSECT, path).pos == pytest.approx(0.15 / 0.85, rel=0.005)
    in_memory = first.search.scorer.condition_on_miss(first.tracks, 0).compute_curve(first.tracks)
    assert in_memory[-1, 1] == pytest.approx(0.075 / 0.85, rel=0.005)
    clue = geo_fixtures.write_shapes(tmp_path / "b.json", (far.buffer(50), {"factor": 0}))
    last = score_line(TRANSECT, path, clues=clue)
    assert last.pos == pytest.approx(0.15 / 0.65, rel=0.005)
    with pytest.raises(ValueError, match="ruled out the whole map"):
        score_line(TRANSECT, write_posterior(last, tmp_path / "last.tif"))


@pytest.mark.parametrize("is_drifting", [False, True])
def test_clue_with_a_new_factor_is_applied_once(tmp_path, rigid_drift, is_drifting):
    prior = geo_fixtures.write_map(tmp_path / "a.tif", geo_fixtures.make_peak(0, 0, 80))
    prior, start = (rigid_drift, START) if is_drifting else (prior, None)
    likely, cleared = (
        geo_fixtures.write_shapes(
            tmp_path / f"{factor}.json", (shapely.box(-900, -50, 900, 50), {"factor": factor})
        )
        for factor in (5, 0)
    )
    first = score_line(TRANSECT, prior, start=start, clues=likely, pod=0.5)
    path = write_posterior(first, tmp_path / "next.tif")
    without, repeated, new = (
        score_line(TRANSECT, path, start=start, clues=clues).pos
        for clues in (None, likely, cleared)
    )
    assert without == repeated > 0.2
    assert new < 1e-3


def test_clue_of_factor_0_applies_to_a_released_posterior(tmp_path):
    with rasterio.open(RELEASED / "next-prior.tif") as file:
        shape_tag = file.tags()["UNCERTAIN_SEARCH_CLUES"]
    prior = geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: 1)
    clue = geo_fixtures.write_shapes(
        tmp_path / "a.json", (shapely.box(-900, -50, 900, 50), {"factor": 0})
    )
    (fingerprint,) = score_line(TRANSECT, prior, clues=clue).search.scorer.prior.raster.clues
    with rasterio.open(prior, "r+") as file:  # Version 1 has only the shape's hash.
        file.update_tags(
            UNCERTAIN_SEARCH_VERSION=1, UNCERTAIN_SEARCH_CLUES=fingerprint[: len(shape_tag)]
        )
    assert score_line(TRANSECT, prior, clues=clue).pos == 0


def test_posterior_keeps_the_last_known_position(tmp_path):
    first = score_line(TRANSECT, "55.361N 11.56E", spread=100)
    second = score_line(TRANSECT, write_posterior(first, tmp_path / "next.tif"))
    assert second.search.scorer.prior.last_known == (55.361, 11.56)


def test_posterior_of_a_newer_format_is_rejected(tmp_path):
    prior = geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: 1)
    with rasterio.open(prior, "r+") as file:
        file.update_tags(UNCERTAIN_SEARCH_VERSION=3)
    with pytest.raises(ValueError, match="format version '3'"):
        score_line(TRANSECT, prior)


def test_hover_and_extra_columns_do_not_change_a_static_pos(tmp_path):
    plan = score_line(TRANSECT, geo_fixtures.write_map(tmp_path / "a.tif", lambda x, y: 1), pod=0.5)
    track = np.array(
        [(0, 0, 30, 0), (0, 0, 60, 60), (500, 0, 90, 60), (500, 0, 200, 60), (1400, 0, 290, 60)],
        float,
    )
    curve = plan.search.scorer.compute_curve([track])
    expected = [0, 0.5 * (400 * 60 + np.pi * 30**2 / 2) / 1200**2, plan.pos]
    np.testing.assert_allclose(np.interp([60, 199, 290], *curve.T), expected, rtol=0.01)
