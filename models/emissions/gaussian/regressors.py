"""What a row is regressed on, z = [1, the p rows before it, covariates], and its density given those.

The first p rows of a sequence have no lags. They get a fixed Student-t density, the same in every state, so
that the bounds of different orders cover the same rows. It is centred on zero with unit scale: rows are
standardised. So does a row that only repeats the last value of a `held` column, which would otherwise be a
state with no noise. A missing lag is integrated out, under the series' own Gaussian given the other lags.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ...distributions.normal import LOG_2PI, RootNormal
from ...distributions.quadrature import modules
from ...layout import Layout
from ...tree import Array
from ..covariates import Covariates

OPENING_DOF = 4.0
"""Tails heavy enough that an outlier in a first row does not decide the order."""


def opening_log_density(rows: Float[Array, "... d"]) -> Float[Array, "..."]:
    xp = rows.__array_namespace__()
    constant = -special.betaln(OPENING_DOF / 2, 0.5) - np.log(OPENING_DOF) / 2
    return xp.nansum(constant - (OPENING_DOF + 1) / 2 * xp.log1p(rows**2 / OPENING_DOF), axis=-1)


@dataclass(frozen=True, eq=False)
class Regressors:
    """A row holds the d modelled columns, and then those that are `given`.

    `lag_moments` is E of the lags' outer product. Without it, a row that lacks a cell or a lag is an opening.
    """

    order: int
    held: Bool[Array, " d"]
    given: Covariates | None
    lag_moments: Float[Array, "dp dp"] | None

    def of(self, rows: Float[Array, "n d+c"], steps: Int[Array, " n"]) -> tuple[Array, Array, Array]:
        """z, the modelled cells, and whether the row is regressed at all."""
        xp, x = rows.__array_namespace__(), rows[:, : len(self.held)]
        lags = [xp.roll(x, lag, axis=0) for lag in range(1, self.order + 1)]
        given = [] if self.given is None else [self.given.design(rows[:, len(self.held) :], steps)]
        z = xp.concatenate([xp.ones_like(x[:, :1]), *lags, *given], axis=1)
        is_regressed = (steps >= self.order) & ~((x == xp.roll(x, 1, axis=0)) & self.held).any(1)
        if self.lag_moments is None:
            return z, x, is_regressed & ~xp.isnan(z).any(1) & ~xp.isnan(x).any(1)
        return z, x, is_regressed & ~xp.isnan(x).all(1)

    @property
    def lags(self) -> slice:
        return slice(1, 1 + self.order * len(self.held))

    def completed(self, z: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Float[Array, "n dp dp"]]:
        """z with its missing lags at their conditional means, and the covariance of the lags."""
        xp = modules(z)[0]
        missing, known = xp.isnan(z[:, self.lags]), xp.nan_to_num(z)
        both, identity = missing[:, :, None] & missing[:, None, :], np.eye(missing.shape[1])
        if self.lag_moments is None or not self.order:
            return known, 0.0 * both
        precision = xp.linalg.inv(self.lag_moments)
        covariance = xp.where(both, xp.linalg.inv(xp.where(both, precision, identity)), 0.0)
        lags = known[:, self.lags] - xp.einsum("nij,nj->ni", covariance, known[:, self.lags] @ precision)
        return xp.concatenate([known[:, :1], lags, known[:, self.lags.stop :]], axis=1), covariance

    def log_marginal(
        self, regression: Float[Array, "... d q"], noise: Float[Array, "... d d"], z: Array, x: Array
    ) -> Float[Array, "n ..."]:
        """The normal density of the cells that are there, given the regressors that are."""
        xp, (z, doubt), slopes = modules(z)[0], self.completed(z), regression[..., self.lags]
        covariance = noise + xp.einsum("...dp,npr,...er->n...de", slopes, doubt, slopes)
        x = x.reshape(len(x), *[1] * (regression.ndim - 2), -1)
        seen = ~xp.isnan(x)
        residual = xp.where(seen, xp.nan_to_num(x) - xp.einsum("...dq,nq->n...d", regression, z), 0.0)
        covariance = xp.where(seen[..., None] & seen[..., None, :], covariance, np.eye(x.shape[-1]))
        distance = (residual * xp.linalg.solve(covariance, residual[..., None])[..., 0]).sum(-1)
        return -(distance + xp.linalg.slogdet(covariance)[1] + seen.sum(-1) * LOG_2PI) / 2


class RegressedNormal(dist.Distribution):
    """Components N(regression · z, U Uᵀ) that score all the rows of a data set at once."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(
        self, regression: Float[Array, "*batch d q"], root: Array, regressors: Regressors, layout: Layout
    ) -> None:
        self.regression, self.regressors, self.layout = regression, regressors, layout
        self.root = jnp.broadcast_to(root, (*regression.shape[:-2], *root.shape[-2:]))
        d, q = regression.shape[-2:]
        super().__init__(regression.shape[:-2], (d + q - regressors.lags.stop,), validate_args=False)

    def log_prob(self, value: Float[Array, "n ... w"], intermediates: object = None) -> Array:
        has_gaps = np.isnan(value).any() if isinstance(value, np.ndarray) else self.layout.gaps is not False
        z, x, is_regressed = self.regressors.of(jnp.asarray(value).reshape(len(value), -1), self.layout.steps)
        by_row = (len(x), *[1] * len(self.batch_shape))
        if has_gaps:
            logs = self.regressors.log_marginal(self.regression, self.root @ self.root.mT, z, x)
        else:
            normal = RootNormal(jnp.einsum("...dq,nq->n...d", self.regression, z), self.root)
            logs = normal.log_prob(x.reshape(*by_row, -1))
        return jnp.where(is_regressed.reshape(by_row), logs, opening_log_density(x).reshape(by_row))

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n w"]:
        (d, q), order, n = self.regression.shape[-2:], self.regressors.order, len(component)
        regression, root = self.regression.reshape(-1, d, q), self.root.reshape(-1, d, d)
        noise_key, opening_key = jax.random.split(key)
        noise, opening = jax.random.normal(noise_key, (n, d)), jax.random.t(opening_key, OPENING_DOF, (n, d))
        past = jnp.zeros((0, d)) if history is None else history[:, :d]
        lags = jnp.concatenate([past[::-1].ravel(), jnp.zeros(d * order)])[: d * order]
        covariates = standard = jnp.zeros((n, 0))
        if self.regressors.given is not None:
            assert given is not None
            covariates = given[:, d:]
            standard = self.regressors.given.design(covariates, None)

        def step(lags: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            k, white, first, is_lagged, own = inputs
            z = jnp.concatenate([jnp.ones(1), lags, own])
            row = jnp.where(is_lagged, regression[k] @ z + root[k] @ white, first)
            return jnp.concatenate([row, lags])[: d * order], row

        is_lagged = self.layout.steps + len(past) >= order
        rows = jax.lax.scan(step, lags, (component, noise, opening, is_lagged, standard))[1]
        return jnp.concatenate([rows, covariates], axis=1)
