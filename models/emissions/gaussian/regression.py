"""Switching regression: Gaussian columns whose means are linear in their own lags and in covariates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from numpyro import handlers
from scipy.linalg import block_diag

from ...distributions.normal import RootNormal
from ...distributions.special import inverse_factor
from ...factors.base import SHARED, Sites
from ...factors.matrix_normal import MatrixNormalWishart
from ...factors.normal import LEAST_SPREAD
from ...factors.precision import Wishart
from ...layout import Layout
from ...tree import Array, pytree, stored
from ...triangles import pack_form
from ..base import Collect, Density, Kernel, by_column
from ..columns import Sample, Scaling
from ..covariates import Covariates
from . import quadratic
from .base import Gaussian, GivenRoot
from .gaps import gap_kernel
from .regressors import RegressedNormal, Regressors, opening_log_density

LAG_ROWS = 10.0
"""The most rows of the series that the prior on a state's lags may be worth."""


@stored("regression")
@pytree
class Regression(MatrixNormalWishart, Gaussian):
    """z is as in `Regressors`."""

    held: Bool[Array, " d"]
    given: Covariates | None = None
    lag_moments: Float[Array, "dp dp"] | None = None

    @property
    def _n_given(self) -> int:
        return 0 if self.given is None else len(self.given.center)

    @property
    def order(self) -> int:
        return (self.regression.shape[-1] - 1 - self._n_given) // len(self.noise)

    @property
    def is_conditional(self) -> bool:
        return self.given is not None

    @property
    def _regressors(self) -> Regressors:
        return Regressors(self.order, self.held, self.given, self.lag_moments)

    def scaling(self, sample: Sample) -> Scaling:
        """The density of a sequence's first rows is tied to the units that the prior was stated in."""
        return Scaling.identity(len(self.noise) + self._n_given)

    def check(self, values: Float[Array, "n d+c"], columns: Sequence[str]) -> None:
        if self.given is not None:
            self.given.check(values[:, len(self.noise) :], columns[len(self.noise) :])

    def design(self, rows: Float[Array, "n d+c"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        """[z, x, 0] for a row that is regressed; [0, 0, its fixed log density] for one that is not."""
        z, x, is_regressed = self._regressors.of(rows, steps)
        design = np.column_stack([z, x, np.zeros(len(rows))])
        design[~is_regressed] = 0
        design[~is_regressed, -1] = opening_log_density(x[~is_regressed])
        return design

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n d"]:
        return np.nan_to_num(design[:, -len(self.noise) - 1 : -1])

    def _gap_kernel(self, forms: Float[Array, "C F"], patterns: Bool[Array, "P m-1"]) -> Kernel:
        """The lags' own Gaussian joins the form. Taking its integral out leaves that of the missing lags."""
        lags, m = self._regressors.lags, patterns.shape[1] + 1
        if not self.order:
            return gap_kernel(forms, patterns)
        own = jnp.zeros((1, m, m)).at[:, lags, lags].set(-jnp.linalg.inv(self.lag_moments) / 2)
        own, is_lag = pack_form(own).astype(forms.dtype), np.arange(m) < lags.stop
        joint = gap_kernel(forms + own, patterns)
        alone = gap_kernel(own, patterns & is_lag[1:])

        def kernel(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = joint(z, pattern)
            return log_density - alone(jnp.where(is_lag[:, None], z, 0), pattern)[0], collect

        return kernel

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        if patterns is None or self.lag_moments is None:
            inner = quadratic.complete_kernel(coefficients[:, :-1])
        else:
            inner = self._gap_kernel(coefficients[:, :-1], patterns[:, 1:-1])

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = inner(rows[:-1], pattern)
            return log_density + rows[-1], lambda shares: jnp.column_stack(
                [collect(shares), shares @ rows[-1]]
            )

        return kernel

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return quadratic.floats_per_row(sum(self.regression.shape[-2:]), n_components, n_patterns)

    def learnt(self, posterior: Self) -> Self:
        """A step of EM for the weight of the prior on the lags, and for that on the other coefficients."""
        holds = posterior.regression_precision[..., 0, 0] - self.regression_precision[0, 0] > 1e-6
        if not holds.any() or self.lag_moments is None:
            return self
        precision, moved = self._learnt_precision(posterior)
        covariance, (d, q) = moved.covariance(), self.regression.shape
        covariance = covariance if isinstance(moved, Wishart) else covariance[..., None] * np.eye(d)
        shift = posterior.regression - self.regression
        squares = shift.mT @ np.linalg.solve(covariance, shift) / d
        squares = (squares + np.linalg.inv(posterior.regression_precision))[holds].mean(0)
        lags = self._regressors.lags
        learnt = np.eye(q) / max(np.delete(squares.diagonal(), lags).mean(), LEAST_SPREAD)
        if self.order:
            spread = (squares[lags, lags] * self.lag_moments).sum() / len(self.lag_moments)
            learnt[lags, lags] = min(1 / spread, LAG_ROWS) * self.lag_moments
        return replace(self, precision=precision, regression_precision=learnt)

    def given_shared(self) -> Any:
        if not self.is_tied:
            return self
        with handlers.scope(prefix=SHARED):
            return GivenRoot(self, self.precision.sample_root())

    def sites(self, layout: Layout) -> dist.Distribution:
        return self._sites_given(self.precision.sample_root(), layout)

    def _sites_given(self, root: Float[Array, "... d d"], layout: Layout) -> RegressedNormal:
        d, q = self.regression.shape[-2:]
        joint = jnp.einsum("...ij,...kl->...ikjl", root, inverse_factor(self.regression_precision).mT)
        joint = joint.reshape(*joint.shape[:-4], d * q, d * q)
        flat = numpyro.sample(
            "regression", RootNormal(self.regression.reshape(*self.regression.shape[:-2], -1), joint)
        )
        return RegressedNormal(flat.reshape(*flat.shape[:-1], d, q), root, self._regressors, layout)

    def predictive(self, point: bool) -> Density:
        """Student-t about M z, with its scale inflated by 1 + zᵀ V⁻¹ z. With a lag missing it is normal."""
        of_residual, (d, q) = self.precision.predictive(point), self.regression.shape[-2:]
        whitening = np.linalg.inv(np.linalg.cholesky(self.regression_precision)).mT
        noise = self.precision.covariance()
        noise = noise if isinstance(self.precision, Wishart) else noise[..., None] * np.eye(d)

        def density(design: Float[Array, "n w"]) -> Float[Array, "*batch n"]:
            z, x = design[:, :q], design[:, q:-1]
            known, lacks_lags = np.nan_to_num(z), np.isnan(z).any(1)
            logs = of_residual(x - known @ self.regression.mT, 1 + ((known @ whitening) ** 2).sum(-1))
            if lacks_lags.any():
                marginal = self._regressors.log_marginal(self.regression, noise, z[lacks_lags], x[lacks_lags])
                logs[..., lacks_lags] = np.moveaxis(marginal, 0, -1)
            return np.where(design[:, 0] > 0, logs, design[:, -1])

        return density

    def filled(self, rows: Float[Array, "n d+c"], shares: Float[Array, "n C"]) -> Float[Array, "n d+c"]:
        if self.order:
            return super().filled(rows, shares)
        (d, q), z = self.regression.shape[-2:], self._regressors.of(rows, np.zeros(len(rows), int))[0]
        guesses = np.einsum("nc,cdq,nq->nd", shares, self.regression.reshape(-1, d, q), z)
        return np.where(np.isnan(rows), np.hstack([guesses, rows[:, d:]]), rows)

    def _at_average(self, regression: Float[Array, "... d q"]) -> Float[Array, "... d"]:
        average = self.regression_precision[..., 0] / self.regression_precision[..., :1, 0]
        return np.matvec(regression, average)

    def _padded(self, own: Float[Array, "... d"], moment: str) -> Float[Array, "... d+c"]:
        """With the covariates' own means or variances."""
        if self.given is None:
            return own
        given = self.given.center if moment == "mean" else self.given.unit**2
        return np.append(own, np.broadcast_to(given, (*own.shape[:-1], len(given))), axis=-1)

    @property
    def mean(self) -> Float[Array, "*batch d+c"]:
        """The expected row, at the average of the regressors that the component has seen."""
        return self._padded(self._at_average(self.regression), "mean")

    def covariance(self) -> Float[Array, "..."]:
        own, batch, c = self.precision.covariance(), self.regression.shape[:-2], self._n_given
        if not isinstance(self.precision, Wishart):
            return self._padded(own, "variance")
        own = np.broadcast_to(own, (*batch, *self.noise.shape)).copy()
        return (
            block_diag(own, np.broadcast_to(np.diag(self.given.unit**2), (*batch, c, c)))
            if self.given
            else own
        )

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return np.zeros(self.regression.shape[:-2], bool) if self.given else super().is_collapsed(sample)

    def _change(self, center: Float[Array, " d+c"], unit: Float[Array, " d+c"]) -> Float[Array, "q q"]:
        """What takes z to the lags center + unit · x."""
        d, lags, change = len(self.noise), self._regressors.lags, np.eye(self.regression.shape[-1])
        change[lags, lags] = np.diag(np.tile(unit[:d], self.order))
        change[lags, 0] = np.tile(center[:d], self.order)
        return change

    def _rescaled_regression(self, regression: Array, center: Array, unit: Array) -> Float[Array, "... d q"]:
        (d, q), lags = regression.shape[-2:], self._regressors.lags
        result = unit[:d, None] * regression + np.outer(center[:d], np.arange(q) == 0)
        result[..., lags] /= np.tile(unit[:d], self.order)
        result[..., 0] -= result[..., lags] @ np.tile(center[:d], self.order)
        return result

    def rescaled(self, center: Float[Array, " d+c"], unit: Float[Array, " d+c"]) -> Self:
        own, change = unit[: len(self.noise)], self._change(center, unit)
        return replace(
            self,
            regression=self._rescaled_regression(self.regression, center, unit),
            regression_precision=change @ self.regression_precision @ change.T,
            precision=self.precision.rescaled(own),
            noise=self.noise * np.outer(own, own),
        )

    def _drawn(self, sites: Sites) -> Float[Array, "... d q"]:
        return sites["regression"].reshape(*sites["regression"].shape[:-1], *self.regression.shape[-2:])

    def _means(self, sites: Sites) -> Float[Array, "... d"]:
        return self._at_average(self._drawn(sites))

    def _own(self, scaling: Scaling) -> Scaling:
        return Scaling(scaling.center[: len(self.noise)], scaling.unit[: len(self.noise)])

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... w"], Float[Array, "... w"]]:
        means, variances = super().moments(sites, self._own(scaling))
        return self._padded(means, "mean"), self._padded(variances, "variance")

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        named = super().parameters(sites, self._own(scaling))
        regression = self._rescaled_regression(self._drawn(sites), scaling.center, scaling.unit)
        if self.given is None:
            return named | {"regression": (("feature", "regressor"), regression)}
        plain = np.delete(np.arange(regression.shape[-1]), self._regressors.lags)
        regression[..., plain] = self.given.in_data_units(regression[..., plain])
        named["regression"] = ("feature", "covariate"), regression
        return {
            name: (tuple(axis.replace("feature", "response") for axis in axes), draws)
            for name, (axes, draws) in named.items()
        }

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        d, regression = len(self.noise), self.parameters(sites, scaling)["regression"][1]
        means, variances = self.moments(sites, scaling)
        named = {} if self.given else by_column("mean", means, columns)
        named |= by_column("intercept", regression[..., 0], columns[:d])
        terms = [(f"lag{lag + 1}", column) for lag in range(self.order) for column in columns[:d]]
        terms += [("slope", column) for column in columns[d:]]
        for row, term in np.ndindex(d, len(terms)):
            named[f"{terms[term][0]}[{columns[row]}, {terms[term][1]}]"] = regression[..., row, 1 + term]
        return named | by_column("sd", np.sqrt(variances), columns[:d])
