"""The cell scores of `baselines.scores`, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from baselines.scores import SCORES

A, B = np.array([5, 2, 3.0]), np.array([3.1, 1.2, 5])
NOW, AFTER = stats.beta(A, B), stats.beta(A + (A > B), B + (A < B))
EXPECTED = {
    "nominal": NOW.mean(),
    "worst-case": NOW.interval(0.9)[0],
    "robust": NOW.mean() - NOW.std(),
    "mbf": np.log10(NOW.sf(0.75) / NOW.cdf(0.25)),
    "forecast-mbf": np.log10(AFTER.sf(0.75) / AFTER.cdf(0.25)),
    "forecast-robust": AFTER.mean() - AFTER.std(),
}


@pytest.mark.parametrize("name", SCORES)
def test_scores_follow_the_papers_equations(name):
    defaults = {key: parameter.default for key, parameter in SCORES[name].tunable.items()}
    np.testing.assert_allclose(SCORES[name](A, B, defaults), EXPECTED[name], atol=2e-5)


def test_nominal_and_mbf_disagree_on_worked_example():
    assert SCORES["nominal"](A, B, {}).argmax() == 1
    assert SCORES["mbf"](A, B, {"lower": 0.25, "upper": 0.75}).argmax() == 0


@pytest.mark.parametrize("credibility", [0, 0.5, 0.99])
@pytest.mark.parametrize("smallest", [1, 0.5])
def test_tabulated_worst_case_is_accurate_to_four_decimals(credibility, smallest):
    a, b = smallest * np.exp(np.random.default_rng(0).exponential(2, (2, 40, 50)))
    a[0], b[:, 0] = 1, 1
    scores = SCORES["worst-case"](a, b, {"credibility": credibility})
    np.testing.assert_allclose(scores, stats.beta.interval(credibility, a, b)[0], atol=5e-5)
