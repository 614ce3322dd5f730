"""The ActiveSearch planners, and the recovery study."""

import copy
import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from scipy import linalg, stats

import baselines
from baselines.benchmark.studies import recovery as study
from baselines.benchmark.studies._recovery import RecoveryCurve
from baselines.methods import sparse
from baselines.methods.gaussian import Gaussian
from baselines.recovery import FAMILY
from baselines.recovery import thompson_gain as reward
from baselines.recovery.particles import ParticleFilter, make_empty_particles
from baselines.rollout import Rollout
from search_envs.recovery.gibbs import SLOT_COUNT
from search_envs.recovery.regions import TAP_DEPTHS, Rectangles, Views

TEAM = "ActiveSearchTeam-v0"


def compute_reference_gains(posterior, sample, designs):
    mean, factor = posterior.mean, posterior.factor
    covariance = linalg.block_diag(*posterior.blocks)[: len(mean), : len(mean)]
    covariance = covariance + posterior.sign * factor @ factor.T
    return [compute_reference_gain(mean, covariance, sample, design) for design in designs]


def compute_reference_gain(mean, covariance, sample, design):
    """Update the mean for readings at the sigma points of the noise, exact for a quadratic."""
    count = len(design)
    gain = covariance @ design.T @ np.linalg.inv(design @ covariance @ design.T + np.eye(count))
    noises = np.sqrt(count) * np.vstack([np.eye(count), -np.eye(count)])
    errors = [mean + gain @ (design @ (sample - mean) + noise) - sample for noise in noises]
    return np.sum((mean - sample) ** 2) - np.mean(np.sum(np.square(errors), axis=1))


def generate_beliefs(length, cells=20):
    """Posteriors with and without readings, and priors like SPATS's first, each with a sample."""
    rng = np.random.default_rng(length)
    for count in (0, 1, 4, 9):
        roots = rng.normal(size=(-(-cells // length), length, length))
        blocks, design = roots @ roots.mT, rng.normal(size=(count, cells))
        posterior = sparse.compute_posterior(blocks, design, rng.normal(size=count))
        yield posterior, 3 * rng.normal(size=cells)
        yield posterior, posterior.mean + 0.1 * rng.normal(size=cells)  # every gain is negative
        yield Gaussian(np.zeros(cells), blocks, design.T.copy(), 1.0), rng.laplace(size=cells)


@pytest.mark.parametrize("shape", [(4, 5), (10, 2), (1, 20)])
@pytest.mark.parametrize("length", [1, 3, 7, 20])
def test_best_rectangle_matches_direct_computation(shape, length):
    rectangles = Rectangles(shape)
    masks = rectangles.masks(np.arange(len(rectangles)))
    designs = [mask[None] / np.sqrt(mask.sum()) for mask in masks]
    for belief in generate_beliefs(length):
        expected = compute_reference_gains(*belief, designs)
        assert reward.find_best_rectangle(shape, *belief) == np.argmax(expected)


@pytest.mark.parametrize("length", [1, 7])
def test_wedge_gains_match_direct_computation(length):
    views = Views((4, 5))
    designs = (views.cells[..., None] == np.arange(20)) / TAP_DEPTHS[:, None]
    for belief in generate_beliefs(length):
        expected = compute_reference_gains(*belief, designs)
        assert reward.compute_wedge_gains(views, *belief) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("sensor", ["rectangle", "camera"])
@pytest.mark.parametrize("name", ["sweep", "rsi", "oracle", "bayes"])
def test_tie_breaking_is_independent_of_rounding(name, sensor, monkeypatch):
    """Another processor's BLAS adds in another order."""

    def list_measured_regions():
        rollout = Rollout.of(name, TEAM, range(3), 1, sensor=sensor, budget=24)
        list(rollout)
        return rollout.task.worlds.team.log["region"]

    def add_rounding_noise(sums):
        def sum_with_noise(*arguments):
            exact = sums(*arguments)
            return exact * (1 + 4e-16 * rng.normal(size=exact.shape) * (exact % 1 != 0))

        return sum_with_noise

    expected, rng = list_measured_regions(), np.random.default_rng(0)
    for regions_class in (Rectangles, Views):
        monkeypatch.setattr(
            regions_class, "sum_regions", add_rounding_noise(regions_class.sum_regions)
        )
    np.testing.assert_equal(list_measured_regions(), expected)


def test_rsi_terminates_on_nan_reading():
    env = gym.make("ActiveSearch-v0", observation="full")
    env.reset(seed=0)
    observation = env.step([7, 15])[0]
    observation["readings"][0] = np.nan
    memory = {"declared": np.zeros(128, bool)}
    baselines.make("rsi", env).choose_region(observation, memory)  # bypasses `predict`'s validation
    assert not memory["declared"].any()


def test_particle_posterior_matches_enumeration():
    rectangles, amplitude, expected = Rectangles((2, 3)), 3.0, 1.5
    regions, readings = np.array([8, 1, 10, 15, 6]), np.array([2.1, 2.5, 0.3, 1.0, 2.9])
    design = rectangles.masks(regions) / np.sqrt(rectangles.areas[regions])[:, None]
    maps, weights = np.array(list(itertools.product([0, 1], repeat=6))), []
    for occupancy in maps:
        assignment_count = np.prod(SLOT_COUNT - np.arange(occupancy.sum(), dtype=float))
        prior = assignment_count * (expected / (SLOT_COUNT - expected) / 6) ** occupancy.sum()
        reading_covariance = np.eye(5) + (amplitude / 8) ** 2 * (design * occupancy) @ design.T
        weights.append(
            prior
            * stats.multivariate_normal.pdf(readings, design @ occupancy * 3, reading_covariance)
        )
    particles, sampler = make_empty_particles(6000), ParticleFilter(rectangles, amplitude, expected)
    sampler.update_particles(particles, regions[:2], readings[:2], np.ones(2, bool), np.uint64(1))
    probabilities = sampler.update_particles(
        particles, regions, readings, np.arange(5) >= 2, np.uint64(2)
    )
    assert probabilities == pytest.approx(np.average(maps, 0, weights), abs=0.02)
    covariance = np.cov(maps.T, aweights=weights, ddof=0)
    assert sampler.compute_covariance(particles) == pytest.approx(covariance, abs=0.02)


@pytest.mark.parametrize("sensor", ["rectangle", "camera"])
@pytest.mark.parametrize("name", [name for name in FAMILY.planners if name != "random"])
def test_planners_recover_on_odd_grid_with_lossy_radio(name, sensor):
    settings = {"shape": (5, 7), "n_targets": 2, "n_agents": 3, "budget": 45, "sensor": sensor}
    settings |= {"message_loss": 0.2, "message_delay": 0.2, "amplitude": 12}
    result = baselines.evaluate(name, TEAM, 4, 1, workers=1, **settings)
    assert result.metrics["recovered"].mean() >= 0.75
    single = baselines.evaluate(name, TEAM, 1, 1, workers=1, **settings)
    assert single.returns[0] == result.returns[0]


@pytest.mark.parametrize("sensor", ["rectangle", "camera"])
@pytest.mark.parametrize("name", FAMILY.planners)
def test_planners_support_more_agents_than_cells(name, sensor):
    settings = {"shape": (1, 3), "n_targets": 1, "n_agents": 5, "budget": 16, "sensor": sensor}
    result = baselines.evaluate(name, TEAM, 2, 1, workers=1, **settings)
    assert np.isfinite(result.returns).all() and (result.metrics["length"] == 16).all()


def test_bayes_needs_fewer_readings_than_spats():
    def measure_recovery_rate(name, budget):
        result = baselines.evaluate(name, "ActiveSearch-v0", 8, 1, workers=1, budget=budget)
        return result.metrics["recovered"].mean()

    assert measure_recovery_rate("bayes", 30) >= 0.75
    assert measure_recovery_rate("spats", 30) <= 0.5


def test_chains_converge_at_high_amplitude():
    result = baselines.evaluate("bayes", "ActiveSearch-v0", 4, 1, budget=36, amplitude=1000)
    assert result.metrics["recovered"].mean() >= 0.75
    assert result.returns.mean() > 4


def list_first_regions(name, count):
    settings = {"duration_spread": 0, "message_loss": 0, "budget": count}
    rollout = Rollout.of(name, TEAM, range(1), 1, **settings)
    list(rollout)
    return rollout.task.worlds.team.log["region"][0]


def test_hash_ties_improves_rsi_team_return():
    def measure_mean_return(hash_ties):
        parameters = {"hash_ties": hash_ties}
        return baselines.evaluate(
            "rsi", TEAM, 16, 1, parameters=parameters, workers=1
        ).returns.mean()

    assert measure_mean_return(True) > measure_mean_return(False) + 0.3


def test_only_rsi_agents_duplicate_first_regions():
    assert len(set(list_first_regions("rsi", 4))) == 1
    assert len(set(list_first_regions("spats", 4))) > 1
    assert len(set(list_first_regions("bayes", 4))) == 4
    assert (Rectangles((8, 16)).masks(list_first_regions("sweep", 128)) == np.eye(128)).all()


@pytest.mark.parametrize("name", ["spats", "rsi", "bayes"])
def test_estimate_preserves_state_and_accepts_none(name):
    env = gym.make("ActiveSearch-v0", observation="full", shape=(3, 4), n_targets=1)
    policy, state, (observation, _) = baselines.make(name, env), None, env.reset(seed=1)
    for _ in range(16):
        action, state = policy.predict(observation, state)
        observation, *_ = env.step(action)
    before = copy.deepcopy(state)
    for estimate_state in (state, None):
        assert (
            policy.estimate(observation, estimate_state).argmax() == env.unwrapped.state().argmax()
        )
    np.testing.assert_equal(state, before)
    observation["regions"][0] = 10**6
    with pytest.raises(ValueError, match=r"observation\['regions'\] has values outside"):
        policy.predict(observation, state)


def test_crossing_is_first_reading_count_at_level():
    recovered = np.arange(0, 12, 2) >= np.array([2, 4, 4, 8, 99])[:, None]
    curve = RecoveryCurve(np.arange(0, 12, 2), np.arange(6.0), recovered, recovered[:, ::-1], 0.0)
    assert [curve.find_crossing(level).readings for level in (0.4, 0.6, 0.8, 0.9)] == [
        3,
        4,
        8,
        None,
    ]


def test_study_writes_table_plot_and_json(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(study._IDEAL_SETTINGS, "budget", 9)
    monkeypatch.setattr(study, "LOSS_BUDGET", 5)
    study.run_study(tmp_path, episodes=1, seed=1, workers=1)
    curves = json.loads((tmp_path / "recovery.json").read_text())["curves"]
    assert {curve["agents"] for curve in curves if "agents" in curve} == {1, 2, 4, 8}
    assert (tmp_path / "recovery.png").stat().st_size > 10_000
    assert "messages lost" in capsys.readouterr().out
