"""Counts and positive values whose logarithmic mean is linear in covariates.

All but the Poisson also have a dispersion, whose logarithm u has a Gaussian q of its own. Little is lost by
keeping the two apart, since their Fisher information has no cross term.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from ...distributions.gamma import log_gamma
from ...distributions.normal import LOG_2PI
from ...distributions.quadrature import modules
from ...factors.base import Sites
from ...factors.regressions import WithDispersion, moments_in, packed_message, packed_size
from ...tree import NEVER, Array, pytree, stored
from ...weights.coefficients import Coefficients, Message, flat
from ..base import Collect, Density, Kernel, by_column
from ..columns import Options, Sample, Scaling
from ..poisson import check_counts
from ..zeros import check_positive
from .base import Generalized

NODES, WEIGHTS = hermegauss(7)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
"""Gauss and Hermite's rule for an expectation under a standard normal."""

LEAST_VARIANCE = 1e-10
"""A point is integrated over as if it had this, so that the gradient in the variance exists."""

DISPERSION_PRECISION = 0.25


def _exp(x: Array) -> Array:
    """Finite even for a component that has no rows, at a covariate far from the others."""
    xp = modules(x)[0]
    return xp.exp(xp.minimum(x, 50.0))


def _at_nodes(mean: Array, variance: Array) -> Float[Array, "G ..."]:
    xp = modules(mean)[0]
    return mean + xp.sqrt(xp.maximum(variance, 0) + LEAST_VARIANCE) * NODES.reshape(-1, *[1] * mean.ndim)


def _at_rest(variance: Array) -> Array:
    """Rounding can leave the variance of a point just below zero."""
    return jnp.maximum(variance, LEAST_VARIANCE)


@pytree
class LogLinear(WithDispersion, Generalized):
    """One linear predictor η for each column."""

    dispersion: Coefficients | None = None
    offset: ClassVar[float] = 0.0
    """Added to a value before its logarithm stands in for η, where a fit starts."""
    dispersion_name: ClassVar[str | None] = None

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        """A slope may be as large as the deviation of the logarithms, and the intercept twice that."""
        own, given = cls.apart_from_covariates(sample, len(options.covariates))
        logs = np.ma.log(np.ma.masked_invalid(own.values) + cls.offset)
        center, spread = logs.mean(0).filled(0.0), np.maximum(logs.std(0).filled(1.0), cls.offset + 1e-3)
        d, q = len(center), 1 + len(given.center)
        precision = np.diag([0.25, *[1.0] * (q - 1)]) / spread[:, None, None] ** 2
        coefs = Coefficients(np.pad(center[:, None, None], ((0, 0), (0, 0), (0, q - 1))), precision)
        dispersion = Coefficients(
            np.log(4 / spread**2)[:, None, None], np.full((d, 1, 1), DISPERSION_PRECISION)
        )
        return Scaling.identity(d + q - 1), cls(
            coefs, np.zeros(()), given, dispersion if cls.dispersion_name else None
        )

    @abstractmethod
    def _expected(self, y: Array, mean: Array, variance: Array, u: Array) -> Array:
        """E log p(y | η, u) over η ~ N(mean, variance). It takes NumPy's arrays or JAX's."""

    def _log_prob(self, y: Array, predictor: Array, u: Array) -> Array:
        return self._expected(y, predictor, 0 * predictor, u)

    def log_prob(self, y: Float[Array, "... d"], predictors: Float[Array, "... d 1"], *rest: Array) -> Array:
        return self._log_prob(y, predictors[..., 0], rest[0] if rest else 0.0)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return 4 * n_components * self.n_responses * (len(NODES) if self.dispersion else 1)

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n d"]:
        seen, y, _ = self._parts(design.T)
        logs = np.log(y + self.offset) - self._offsets(design.T)
        return seen.T * (logs.T - self.coefs.means[..., 0, 0].reshape(-1, len(y)).mean(0))

    def _cells(
        self, y: Array, mean: Array, variance: Array, u: Array, u_variance: Array
    ) -> Float[Array, "C d n"]:
        if self.dispersion is None:
            return self._expected(y, mean, variance, u)
        return jnp.tensordot(WEIGHTS, self._expected(y, mean, variance, _at_nodes(u, u_variance)), 1)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        coefficients, d = coefficients.astype(float), self.n_responses
        has_rows, (own, rest) = (
            coefficients[:, 1, None, None] > 0,
            jnp.split(coefficients[:, 2:], [packed_size(self.coefs)], 1),
        )
        means, covariance = moments_in(own, self.coefs)
        u = u_variance = jnp.zeros((len(means), d, 1))
        if self.dispersion:
            u, u_variance = (each[..., 0] for each in moments_in(rest[:, : 2 * d], self.dispersion))
            u, u_variance = jnp.where(has_rows, u, self.dispersion.means[..., 0]), _at_rest(u_variance)

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            seen, y, z = self._parts(rows.astype(float))
            squares = (z[:, None] * z).reshape(len(z) ** 2, -1)
            mean, variance = means[:, :, 0] @ z, _at_rest(flat(covariance) @ squares)
            offsets = self._offsets(rows.astype(float))

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                """A component with no rows expands about each row's own value, as IRLS begins."""
                at = (
                    jnp.where(has_rows, mean, jnp.log(y + self.offset) - offsets),
                    _at_rest(has_rows * variance),
                )
                values, pullback = jax.vjp(
                    lambda own, *rest: self._cells(y, own + offsets, *rest),
                    *at,
                    u,
                    _at_rest(has_rows * u_variance),
                )
                weights = shares[:, None].astype(float) * seen
                slope, bend, u_slope, u_bend = pullback(weights)
                linear = slope - 2 * bend * at[0]
                constant = (weights * values - linear * at[0] - bend * (at[0] ** 2 + at[1])).sum((1, 2))
                curvature = (-2 * bend @ squares.T).reshape(covariance.shape)
                message = packed_message(Message((linear @ z.T)[:, :, None], curvature))
                if self.dispersion is None:
                    return jnp.column_stack([shares.sum(1), constant, message])
                to_u = has_rows[..., 0] * jnp.hstack(
                    [(u_slope - 2 * u_bend * u)[..., 0], -2 * u_bend[..., 0]]
                )
                senders = has_rows[..., 0] * shares.sum(1, keepdims=True)
                constant -= (to_u * rest[:, : 2 * d]).sum(1)
                return jnp.column_stack(
                    [shares.sum(1), constant, message, to_u, senders, senders * u[..., 0]]
                )

            log_density = (seen * self._cells(y, mean + offsets, variance, u, u_variance)).sum(1)
            return jnp.maximum(log_density, NEVER / 1e6).astype(rows.dtype), collect

        return kernel

    def predictive(self, point: bool) -> Density:
        """The mixture over the nodes of η, at the mean u."""
        covariance = np.linalg.inv(self.coefs.precision) * (not point)

        def density(design: Float[Array, "n w"]) -> Float[Array, "*batch n"]:
            seen, y, z = self._parts(design.T)
            means = self.coefs.means[..., 0, :] @ z + self._offsets(design.T)
            predictors = _at_nodes(means, (covariance @ z * z).sum(-2))
            logs = self._log_prob(y, predictors, self._log_dispersion(None)[..., None])
            return (seen * special.logsumexp(logs, 0, WEIGHTS.reshape(-1, *[1] * (logs.ndim - 1)))).sum(-2)

        return density

    def _log_dispersion(self, sites: Sites | None) -> Float[Array, "... d"]:
        if self.dispersion is None:
            return np.zeros(self.n_responses)
        return self.dispersion.means[..., 0, 0] if sites is None else sites["log_dispersion"]

    def _reported(self, sites: Sites) -> Float[Array, "... d"]:
        """The dispersion, as `dispersion_name` has it."""
        return _exp(sites["log_dispersion"])

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        named: dict[str, tuple[tuple[str, ...], Array]] = {
            "regression": (("response", "covariate"), self.given.in_data_units(sites["coefs"][..., 0, :]))
        }
        return named | (
            {self.dispersion_name: (("response",), self._reported(sites))} if self.dispersion_name else {}
        )

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        own, covariates = columns[: self.n_responses], columns[self.n_responses :]
        named = by_column("mean", self.moments(sites, scaling)[0], own)
        for i, name in enumerate(own):
            named |= self._effects(self.given.in_data_units(sites["coefs"][..., i, 0, :]), name, covariates)
        return named | (
            by_column(self.dispersion_name, self._reported(sites), own) if self.dispersion_name else {}
        )


@stored("poisson regression")
@pytree
class PoissonRegression(LogLinear):
    """y ~ Poisson(exp η)."""

    offset = 0.5
    reads_exposure = True

    def _check(self, y: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_counts(y, columns)

    def _expected(self, y: Array, mean: Array, variance: Array, u: Array) -> Array:
        return y * mean - _exp(mean + variance / 2) - modules(mean)[1].gammaln(y + 1)

    def draw(self, key: Array, predictors: Float[Array, "n d 1"], *rest: Array) -> Float[Array, "n d"]:
        return jax.random.poisson(key, _exp(predictors[..., 0]))

    def _moments(self, predictors: Float[Array, "... d 1"], sites: Sites | None) -> tuple[Array, Array]:
        return _exp(predictors[..., 0]), _exp(predictors[..., 0])


@stored("negative binomial regression")
@pytree
class NegativeBinomialRegression(PoissonRegression):
    """y has the mean μ = exp η, and the variance μ + μ² / r, with r = exp u."""

    dispersion_name = "dispersion"

    @staticmethod
    def _given_softplus(y: Array, predictor: Array, softplus: Array, u: Array) -> Array:
        """`softplus` is log(1 + μ / r), or its expectation."""
        r, gammaln = _exp(u), modules(predictor)[1].gammaln
        return gammaln(y + r) - gammaln(r) - gammaln(y + 1) + y * (predictor - u) - (y + r) * softplus

    def _log_prob(self, y: Array, predictor: Array, u: Array) -> Array:
        return self._given_softplus(y, predictor, modules(predictor)[0].logaddexp(0, predictor - u), u)

    def _expected(self, y: Array, mean: Array, variance: Array, u: Array) -> Array:
        softplus = jnp.logaddexp(0, _at_nodes(mean, variance)[:, None] - u)
        return self._given_softplus(y, mean, jnp.tensordot(WEIGHTS, softplus, 1), u)

    def draw(self, key: Array, predictors: Float[Array, "n d 1"], *rest: Array) -> Float[Array, "n d"]:
        rate_key, key = jax.random.split(key)
        return jax.random.poisson(
            key, _exp(predictors[..., 0] + log_gamma(rate_key, _exp(rest[0])) - rest[0])
        )

    def _moments(self, predictors: Float[Array, "... d 1"], sites: Sites | None) -> tuple[Array, Array]:
        mean = _exp(predictors[..., 0])
        return mean, mean + mean**2 / _exp(self._log_dispersion(sites))


@stored("gamma regression")
@pytree
class GammaRegression(LogLinear):
    """y is gamma, with the mean exp η and the shape exp u."""

    dispersion_name = "shape"

    def _check(self, y: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_positive(y, columns)

    def _expected(self, y: Array, mean: Array, variance: Array, u: Array) -> Array:
        (xp, functions), shape = modules(mean), _exp(u)
        excess = xp.log(y) - mean
        return shape * (u + excess - _exp(excess + variance / 2)) - functions.gammaln(shape) - xp.log(y)

    def draw(self, key: Array, predictors: Float[Array, "n d 1"], *rest: Array) -> Float[Array, "n d"]:
        return _exp(predictors[..., 0] + log_gamma(key, _exp(rest[0])) - rest[0])

    def _moments(self, predictors: Float[Array, "... d 1"], sites: Sites | None) -> tuple[Array, Array]:
        mean = _exp(predictors[..., 0])
        return mean, mean**2 / _exp(self._log_dispersion(sites))


@stored("lognormal regression")
@pytree
class LogNormalRegression(GammaRegression):
    """log y is normal, with the mean η and the precision exp u."""

    dispersion_name = "log_sd"

    def _expected(self, y: Array, mean: Array, variance: Array, u: Array) -> Array:
        logs = modules(mean)[0].log(y)
        return (u - LOG_2PI - _exp(u) * ((logs - mean) ** 2 + variance)) / 2 - logs

    def draw(self, key: Array, predictors: Float[Array, "n d 1"], *rest: Array) -> Float[Array, "n d"]:
        return _exp(predictors[..., 0] + jax.random.normal(key, rest[0].shape) * _exp(-rest[0] / 2))

    def _reported(self, sites: Sites) -> Float[Array, "... d"]:
        return _exp(-sites["log_dispersion"] / 2)

    def _moments(self, predictors: Float[Array, "... d 1"], sites: Sites | None) -> tuple[Array, Array]:
        variance = _exp(-self._log_dispersion(sites))
        mean = _exp(predictors[..., 0] + variance / 2)
        return mean, mean**2 * (_exp(variance) - 1)
