"""The conjugate factors, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

from vbem.models.factors.conjugate import Dirichlet, Wishart

RATE = np.array([[2.0, 0.5], [0.5, 1.0]])
FACTORS = [
    (Dirichlet(np.array([0.4, 3.0, 50.0]), "simplex"), lambda x: stats.dirichlet([0.4, 3, 50]).logpdf(x.T)),
    (Dirichlet(np.array([2.0, 0.7]), "probability"), stats.beta(2, 0.7).logpdf),
    (Wishart(np.array([0.6]), np.full((1, 1, 1), 3.0), (), False), stats.gamma(0.6, scale=1 / 3).logpdf),
    (Wishart(np.array([4.0]), np.full((1, 1, 1), 3.0), (), True), stats.invgamma(4, scale=3).logpdf),
    (
        Wishart(np.array([2.5]), RATE[None], (2, 2), False),
        lambda x: stats.wishart(5, np.linalg.inv(2 * RATE)).logpdf(x.T),
    ),
    (Wishart(np.array([2.5]), RATE[None], (2, 2), True), lambda x: stats.invwishart(5, 2 * RATE).logpdf(x.T)),
]


@pytest.mark.parametrize(("factor", "logpdf"), FACTORS)
def test_a_factor_has_scipys_density_and_its_two_points_have_its_entropy(factor, logpdf):
    draws = factor.sample(np.random.default_rng(0), 4000)
    np.testing.assert_allclose(factor.log_kernel(draws[:9]) - factor.log_normalizer, logpdf(draws[:9]))
    assert factor.log_kernel(factor.points()).mean() == pytest.approx(
        factor.log_kernel(draws).mean(), abs=0.1
    )


def test_a_dirichlets_two_points_have_its_expected_logarithms():
    concentration = np.array([[0.05, 3.0, 1e6, 1.0], [1e7, 2e7, 0.1, 4.0]])
    expected = digamma(concentration) - digamma(concentration.sum(1, keepdims=True))
    points = Dirichlet(concentration, "simplex").points()
    np.testing.assert_allclose(np.log(points).mean(0), expected, atol=1e-7)
    np.testing.assert_allclose(points.sum(-1), 1)
