"""`search_envs.beta`, against high-precision arithmetic, SciPy and enumeration."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

from search_envs import beta

COUNTS = [0.01, 1, 1.7, 9.5, 23.9, 24.1, 71, 400]


def compute_exact_log_mbf(a, b, lower=0.25, upper=0.75):
    def compute_tail(
        a, b, x
    ):  # a series of positive terms, unlike the product's continued fraction
        a, b, x = mpmath.mpf(a), mpmath.mpf(b), mpmath.mpf(x)
        return x**a * (1 - x) ** b / a * mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)

    with mpmath.workdps(40):
        return float(
            mpmath.log10(compute_tail(b, a, 1 - mpmath.mpf(upper)) / compute_tail(a, b, lower))
        )


def enumerate_sequences(a, b, steps):
    """Yield each sequence's detection count and probability, from Pólya's urn."""
    for looks in itertools.product((0, 1), repeat=steps):
        urn, probability = [b, a], 1.0
        for look in looks:
            probability *= urn[look] / sum(urn)
            urn[look] += 1
        yield sum(looks), probability


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (1, 1, 0),
        (5, 3.1, 1.2088030932),
        (2, 1.2, 0.65583431504),
        (3, 5, -1.2767992725),
        (40, 2, 22.590989914),
        (2000, 10, 1181.0845167),
        (3000, 3001, -0.47741044757),
    ],
)
def test_log_mbf_reference_values(a, b, expected):
    assert beta.log_mbf(a, b) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    "limits", [(0.25, 0.75), (0.02, 0.99), (0.1, 0.6), (0.4, 0.6), (0.5, 0.5), (0.7, 0.9)]
)
def test_log_mbf_matches_high_precision(limits):
    a, b = np.array(list(itertools.product(COUNTS, COUNTS))).T
    expected = [compute_exact_log_mbf(*pair, *limits) for pair in zip(a, b, strict=True)]
    np.testing.assert_allclose(beta.log_mbf(a, b, *limits), expected, rtol=1e-11, atol=1e-11)


def test_log_mbf_at_huge_counts():
    assert beta.log_mbf(1e15, 1e15 + 1) == pytest.approx(-np.log10(3), rel=1e-12)
    assert beta.log_mbf(1e5, 3e5) == pytest.approx(compute_exact_log_mbf(1e5, 3e5), rel=1e-12)
    above = stats.beta.sf(0.5, 1e10 + 1e5, 1e10)
    odds = np.log10(above / (1 - above))
    assert beta.log_mbf(1e10 + 1e5, 1e10, 0.5, 0.5) == pytest.approx(odds, abs=1e-8)
    powers = 10.0 ** np.arange(-50, 50, 3)
    table = beta.log_mbf(powers[:, None], powers)
    assert np.isfinite(table).all()
    np.testing.assert_allclose(table, -table.T, rtol=1e-12)
    assert np.isfinite(beta.log_mbf(powers, 3 * powers)).all()


def test_log_mbf_is_identical_for_scalars_and_arrays():
    a, b = np.random.default_rng(0).uniform(1, 30, (2, 3, 211)).astype(np.float32)
    scalar_results = [beta.log_mbf(*pair) for pair in zip(a.T.flat, b.T.flat, strict=True)]
    assert beta.log_mbf(a.T, b.T).ravel().tolist() == scalar_results
    assert beta.log_mbf(np.empty((0, 2)), 1).shape == (0, 2)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (5, 3.1), (0.2, 99), (101, 2), (1e12, 3e12)])
def test_moments_and_entropy(a, b):
    assert beta.mean(a, b) == pytest.approx(stats.beta.mean(a, b))
    assert beta.deviation(a, b) == pytest.approx(stats.beta.std(a, b))
    with mpmath.workdps(50):
        x, y, psi = mpmath.mpf(a), mpmath.mpf(b), mpmath.digamma
        exact = mpmath.log(mpmath.beta(x, y)) - (x - 1) * psi(x) - (y - 1) * psi(y)
        exact += (x + y - 2) * psi(x + y)
    assert beta.entropy(a, b) == pytest.approx(float(exact), abs=1e-12)


def test_quantile_inverts_the_distribution():
    a, b = np.meshgrid(COUNTS[1:], COUNTS[1:])
    np.testing.assert_allclose(stats.beta.cdf(beta.quantile(a, b, 0.05), a, b), 0.05)


def test_forecast_reference_values():
    probabilities = [beta.sequence_probability(5, 3.1, q, 2 - q) for q in range(3)]
    assert probabilities == pytest.approx([0.172433, 0.210284, 0.407], abs=1e-6)
    assert beta.likeliest_detections(1.5, 1.2, 3) == 3
    assert beta.likeliest_detections(1.5, 1.2, 3, "count") == 2
    assert beta.count_probabilities(1.5, 1.2, 3)[2] == pytest.approx(0.287522, abs=1e-6)


@pytest.mark.parametrize("steps", [0, 1, 7, 1000])
def test_forecast_probabilities_sum_to_one(steps):
    a, b = np.meshgrid([*COUNTS, 1e14], [*COUNTS, 1e14])
    np.testing.assert_allclose(beta.count_probabilities(a, b, steps).sum(axis=-1), 1, rtol=1e-9)


@pytest.mark.parametrize("measure", [beta.log_mbf, beta.variance, beta.entropy])
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_forecasts_equal_enumeration(measure, steps):
    for a, b in np.exp(np.random.default_rng(steps).uniform(-1.5, 2.5, (25, 2))):
        detections, probabilities = np.array(list(enumerate_sequences(a, b, steps))).T
        values = measure(a + detections, b + steps - detections)
        mode = np.bincount(detections.astype(int), probabilities).argmax()
        expected = {
            "sequence": values[probabilities.argmax()],
            "count": measure(a + mode, b + steps - mode),
            "expected": probabilities @ values,
        }
        for rule, value in expected.items():
            assert beta.forecast(measure, a, b, steps, rule) == pytest.approx(value)
            fall = beta.forecast_fall(measure, a, b, steps, rule)
            assert fall == pytest.approx(measure(a, b) - value)


def test_ties_go_to_more_detections():
    assert beta.likeliest_detections([1, 3], [1, 3], 3).tolist() == [3, 3]
    assert beta.likeliest_detections([1, 3], [1, 3], 3, "count").tolist() == [3, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: beta.log_mbf([1, 0], 1), "a must be a positive count"),
        (lambda: beta.mean(1, [2, np.nan]), "b must be a positive count"),
        (lambda: beta.entropy(np.inf, 1), "a must be a positive count"),
        (lambda: beta.variance("3", 1), "a must be a real number"),
        (lambda: beta.log_mbf([1, 2], [1, 2, 3]), "broadcast together"),
        (lambda: beta.log_mbf(1, 1, 0.8, 0.2), "lower must be at most upper"),
        (lambda: beta.log_mbf(1, 1, upper=1), "upper must be"),
        (lambda: beta.forecast_log_mbf(1, 1, 1.5), "steps must be an integer"),
        (lambda: beta.forecast_log_mbf(1, 1, rule="mode"), "'sequence' or 'count' or"),
    ],
)
def test_invalid_argument_error_names_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
