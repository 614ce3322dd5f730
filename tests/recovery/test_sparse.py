"""Sparse Bayesian learning, against dense textbook formulas."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from baselines.methods import sparse
from baselines.methods.gaussian import Gaussian


def compute_dense_posterior(prior, design, readings):
    gain = prior @ design.T @ np.linalg.inv(np.eye(len(design)) + design @ prior @ design.T)
    return gain @ readings, prior - gain @ design @ prior


def run_dense_em(design, readings, scales, length):
    shape = np.eye(length)
    for _ in range(sparse.EM_ROUNDS):
        mean, covariance = compute_dense_posterior(
            np.kron(np.diag(scales), shape), design, readings
        )
        second = covariance + np.outer(mean, mean)
        blocks = [second[i : i + length, i : i + length] for i in range(0, len(mean), length)]
        scales = np.array([np.trace(np.linalg.solve(shape, block)) / length for block in blocks])
        shape = np.mean([block / scale for block, scale in zip(blocks, scales, strict=True)], 0)
    return np.kron(np.diag(scales), shape)


@pytest.fixture
def regression():
    rng = np.random.default_rng(1)
    design = rng.random((7, 12)) * (rng.random((7, 12)) < 0.5)
    return design, 9 * design[:, 3] + rng.normal(size=7), rng


@pytest.mark.parametrize("length", [1, 3, 6])
def test_block_em_matches_dense_em(regression, length):
    design, readings, rng = regression
    start = rng.random(12 // length)
    expected = run_dense_em(design, readings, start, length)
    assert block_diag(*sparse.fit_blocks(design, readings, start, length)) == pytest.approx(
        expected, abs=1e-7
    )


def test_short_last_block_is_padded_with_unobserved_cells(regression):
    design, readings, rng = regression
    start = rng.random(3)
    expected = run_dense_em(np.pad(design, ((0, 0), (0, 3))), readings, start, 5)
    assert block_diag(*sparse.fit_blocks(design, readings, start, 5)) == pytest.approx(
        expected, abs=1e-7
    )


def test_variance_em_matches_dense_em(regression):
    design, readings, rng = regression
    design[:, [5, 9]], design[:, 7] = design[:, [3]], 0  # shared columns, and an unseen cell
    start = rng.random(12)
    prior = run_dense_em(design, readings, start, 1)
    variances = sparse.fit_variances(design, readings, start)
    assert variances == pytest.approx(prior.diagonal())


def test_independent_cells_match_diagonal_design():
    rng = np.random.default_rng(2)
    root, readings, start = rng.random(6) + 0.1, 4 * rng.normal(size=6), rng.random(6)
    prior = run_dense_em(np.diag(root), readings, start, 1)
    expected_mean, covariance = compute_dense_posterior(prior, np.diag(root), readings)
    mean, variance = sparse.fit_independent_cells(root**2, root * readings, start)
    assert mean == pytest.approx(expected_mean)
    assert variance == pytest.approx(covariance.diagonal())


@pytest.mark.parametrize("length", [1, 3, 5])
def test_posterior_and_samples_match_dense_formulas(regression, length):
    design, readings, rng = regression
    roots = rng.normal(size=(-(-12 // length), length, length))
    blocks = roots @ roots.mT + 0.1 * np.eye(length)
    mean, covariance = compute_dense_posterior(block_diag(*blocks)[:12, :12], design, readings)
    posterior = sparse.compute_posterior(blocks, design, readings)
    assert posterior.mean == pytest.approx(mean)
    assert posterior.compute_variances() == pytest.approx(covariance.diagonal())
    assert np.array([posterior.multiply_covariance(unit) for unit in np.eye(12)]) == pytest.approx(
        covariance
    )
    root = np.transpose([posterior.sample(unit) - posterior.mean for unit in np.eye(12)])
    assert root == pytest.approx(np.linalg.cholesky(covariance), abs=1e-5)


def test_sample_covariance_adds_factor_with_positive_sign():
    factor = np.random.default_rng(3).normal(size=(6, 2))
    prior = Gaussian(np.zeros(6), np.ones((6, 1, 1)), factor, sign=1.0)
    root = np.transpose([prior.sample(unit) for unit in np.eye(6)])
    assert root @ root.T == pytest.approx(np.eye(6) + factor @ factor.T)
