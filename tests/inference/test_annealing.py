import numpy as np
import pytest
from scipy import special

from vbem.inference.posterior.annealing import corrected


def gaussian(precision, mean):
    def log_density(points):
        pull = (mean - points) @ precision
        return (pull * (points - mean)).sum(1) / 2, pull

    return log_density


@pytest.mark.parametrize("size", [4, 600])
def test_a_correlated_gaussian_is_recovered_from_its_mean_field_fit(size):
    rng = np.random.default_rng(0)
    ridge = np.append(np.ones(4) / 2, np.zeros(size - 4))
    precision = np.eye(size) - 0.97 * np.outer(ridge, ridge)
    start = 0.3 + rng.normal(size=(4000, size)) / np.sqrt(precision.diagonal())
    found = corrected(gaussian(precision, np.zeros(size)), start, rng)
    assert found.is_trusted
    assert found.draws.std(0) == pytest.approx(np.sqrt(np.linalg.inv(precision).diagonal()), rel=0.1)
    assert found.evidence.value == pytest.approx((size * np.log(2 * np.pi) - np.log(0.03)) / 2, abs=0.15)


def test_a_skewed_density_is_annealed():
    rng, shapes = np.random.default_rng(0), np.array([0.7, 1.0, 2.0, 5.0])
    found = corrected(
        lambda u: ((shapes * u - np.exp(u)).sum(1), shapes - np.exp(u)), 0.3 * rng.normal(size=(500, 4)), rng
    )
    assert found.is_trusted
    assert found.draws.mean(0) == pytest.approx(special.digamma(shapes), abs=0.15)
    assert found.draws.std(0) == pytest.approx(np.sqrt(special.polygamma(1, shapes)), rel=0.12)
    assert found.evidence.value == pytest.approx(special.gammaln(shapes).sum(), abs=0.3)


def test_a_region_keeps_the_draws_and_its_share_of_the_evidence():
    rng = np.random.default_rng(0)
    start = rng.normal([-0.5, 0.5], 0.5, (500, 2))
    found = corrected(gaussian(np.eye(2), np.zeros(2)), start, rng, inside=lambda u: u[:, 0] < u[:, 1])
    assert (found.draws[:, 0] < found.draws[:, 1]).all()
    assert found.evidence.value == pytest.approx(np.log(np.pi), abs=0.3)
