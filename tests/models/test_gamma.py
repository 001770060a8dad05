import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from vbem.inference.compiled import compiled
from vbem.models.distributions import gamma

SHAPES = np.array([0.001, 0.3, 1.0, 4.0, 1e5])
N = 40_000


@compiled()
def draws_and_slopes(shapes):
    def draw(shapes):
        return gamma.log_gamma(jax.random.key(0), jnp.broadcast_to(shapes, (N, len(shapes))))

    return jax.jvp(draw, (shapes,), (jnp.ones_like(shapes),))


def test_draws_follow_the_gamma_distribution_far_into_its_tail():
    draws, _ = draws_and_slopes(SHAPES)
    assert np.isfinite(draws).all() and draws[:, 0].min() < -5000
    for shape, column in zip(SHAPES, draws.T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 0.001


def test_the_mean_gradient_is_the_trigamma_function():
    _, slopes = draws_and_slopes(SHAPES)
    np.testing.assert_allclose(slopes.mean(0), special.polygamma(1, SHAPES), rtol=0.02)


def test_wishart_draws_have_the_moments_of_scipys():
    scale = np.array([[2.0, -0.9], [-0.9, 1.0]])

    @compiled()
    def draw(scale):
        return gamma.WishartCholesky(2.5, scale_matrix=scale).sample(jax.random.key(1), (N,))

    factors = draw(scale)
    matrices, expected = factors @ factors.mT, stats.wishart(2.5, scale)
    np.testing.assert_allclose(matrices.mean(0), expected.mean(), rtol=0.03)
    np.testing.assert_allclose(matrices.var(0), expected.var(), rtol=0.08)
