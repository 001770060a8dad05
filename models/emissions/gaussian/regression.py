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

from ... import free
from ...distributions.normal import LOG_2PI, RootNormal
from ...layout import Layout
from ...tree import Array, pytree, static, stored
from ..base import SHARED, Collect, Density, Kernel, Sites, by_column
from ..columns import Sample, Scaling
from ..covariates import Covariates
from . import quadratic
from .base import LEAST_SPREAD, Gaussian, GivenRoot, coefficient_precision
from .gaps import gap_kernel
from .precision import ROUNDING_GUARD, Gammas, Wishart, inverse_factor, log_det
from .regressors import RegressedNormal, Regressors, opening_log_density

LAG_ROWS = 10.0
"""The most rows of the series that the prior on a state's lags may be worth."""


@stored("regression")
@pytree
class Regression(Gaussian):
    """Matrix-Normal-Wishart: Λ ~ `precision`, A | Λ ~ MN(regression, Λ⁻¹, regression_precision⁻¹).

    A row is N(A z, Λ⁻¹), with z as in `Regressors`. If it `is_tied`, all components have the one Λ.
    """

    regression: Float[Array, "*batch d q"]
    regression_precision: Float[Array, "*batch q q"]
    precision: Wishart | Gammas
    noise: Float[Array, "d d"]
    held: Bool[Array, " d"]
    given: Covariates | None = None
    lag_moments: Float[Array, "dp dp"] | None = None
    is_tied: bool | None = static(None)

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

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (quadratic.triangle(sum(self.regression.shape[-2:])) + 1,)

    @property
    def n_shared(self) -> int:
        return self.precision.n_parameters if self.is_tied else 0

    @property
    def n_parameters(self) -> int:
        d, q = self.regression.shape[-2:]
        return d * q + self.precision.n_parameters - self.n_shared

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

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """V = V0 + Σzzᵀ, M = (M0 V0 + Σxzᵀ) V⁻¹, Φ = Φ0 + Σxxᵀ + M0 V0 M0ᵀ − M V Mᵀ, ν = ν0 + N."""
        q = self.regression.shape[-1]
        moments = quadratic.unpack(statistics[..., :-1])
        moments = moments * (1 + ROUNDING_GUARD * np.eye(moments.shape[-1]))
        count, pull = moments[..., 0, 0], self.regression @ self.regression_precision
        regression_precision = self.regression_precision + moments[..., :q, :q]
        root = inverse_factor(regression_precision)
        explained = (pull + moments[..., q:, :q]) @ root.mT
        scatter = moments[..., q:, q:] + pull @ self.regression.mT - explained @ explained.mT
        scatter += count[..., None, None] * self.noise
        if self.is_tied:
            count, scatter = count.sum(), scatter.reshape(-1, *self.noise.shape).sum(0)
        return replace(
            self,
            regression=explained @ root,
            regression_precision=regression_precision,
            precision=self.precision.absorb(count, scatter),
        )

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log N = ½ E log|Λ| − (d/2) log 2π − (d/2) zᵀ V⁻¹ z − ½ (x − M z)ᵀ EΛ (x − M z)."""
        *batch, d, q = self.regression.shape
        precision = self.precision.expected_matrix()
        blur = (precision * self.noise).sum((-2, -1))
        residual = jnp.concatenate([-self.regression, jnp.broadcast_to(jnp.eye(d), (*batch, d, d))], -1)
        form = -residual.mT @ precision @ residual / 2
        form = form.at[..., 0, 0].add((self.precision.expected_log_det(point) - d * LOG_2PI - blur) / 2)
        if not point:
            root = inverse_factor(self.regression_precision)
            form = form.at[..., :q, :q].add(-d / 2 * root.mT @ root)
        return jnp.concatenate([quadratic.pack_form(form), jnp.ones((*batch, 1))], axis=-1)

    def _gap_kernel(self, forms: Float[Array, "C F"], patterns: Bool[Array, "P m-1"]) -> Kernel:
        """The lags' own Gaussian joins the form. Taking its integral out leaves that of the missing lags."""
        lags, m = self._regressors.lags, patterns.shape[1] + 1
        if not self.order:
            return gap_kernel(forms, patterns)
        own = jnp.zeros((1, m, m)).at[:, lags, lags].set(-jnp.linalg.inv(self.lag_moments) / 2)
        own, is_lag = quadratic.pack_form(own).astype(forms.dtype), np.arange(m) < lags.stop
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

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        d, q = self.regression.shape[-2:]
        shift = self.regression - prior.regression
        pulled = shift @ prior.regression_precision @ shift.mT
        total = (pulled * self.precision.expected_matrix()).sum((-2, -1))
        if not point:
            root = inverse_factor(self.regression_precision)
            trace = (root @ prior.regression_precision * root).sum((-2, -1))
            log_ratio = log_det(self.regression_precision) - log_det(prior.regression_precision)
            total += d * (trace - q + log_ratio)
        of_precision = self.precision.kl_divergence(prior.precision, point)  # type: ignore[arg-type]
        return of_precision / (total.size if self.is_tied else 1) + total / 2

    def apart(self, posterior: Self) -> Self:
        return replace(self, precision=posterior.precision, is_tied=None) if self.is_tied else self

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

    def guide(self, name: str) -> Self:
        lags = self.regression_precision
        step = self._width @ free.shift(f"{name}.regression", self.regression)
        return replace(
            self,
            regression=self.regression + step @ inverse_factor(lags / lags[..., :1, :1]),
            regression_precision=free.stretched(f"{name}.regression_precision", lags),
            precision=self.precision.guide(name),
        )

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, *offsets = self._moments_of(sites, "regression")
        return replace(
            self, regression=center, regression_precision=coefficient_precision(*offsets), precision=precision
        )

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

    def strengthened(self, *factors: float) -> Self:
        precision = self.precision.strengthened(*factors[1:])
        return replace(self, regression_precision=self.regression_precision * factors[0], precision=precision)

    def scaled(self, share: float) -> Self:
        precision = self.precision.scaled(share)
        return replace(self, regression_precision=self.regression_precision * share, precision=precision)
