"""Switching regression: Gaussian columns whose means are linear in covariates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from ...distributions.normal import RootNormal
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import RowEmission, Sites, by_column
from ..columns import Options, Sample, Scaling
from ..covariates import Covariates
from .autoregressive import Autoregressive, opening_log_density
from .base import Gaussian
from .defaults import default_gaussian
from .precision import Wishart


class _Regressed(dist.Distribution):
    """The density of a row's first columns given its last."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, regression: Float[Array, "*batch d q"], root: Array, given: Covariates) -> None:
        self.regression, self.root, self.given = regression, root, given
        super().__init__(regression.shape[:-2], (sum(regression.shape[-2:]) - 1,), validate_args=False)

    def log_prob(self, value: Float[Array, "... d+c"], intermediates: object = None) -> Float[Array, "..."]:
        x, covariates = jnp.split(jnp.asarray(value), [self.root.shape[-1]], axis=-1)
        loc = self.regression[..., 0] + jnp.matvec(
            self.regression[..., 1:], self.given.design(covariates, None)
        )
        return jnp.where(
            jnp.isnan(x).any(-1),
            opening_log_density(x),
            RootNormal(loc, self.root).log_prob(jnp.nan_to_num(x)),
        )


@stored("regression")
@pytree
class Regression(Autoregressive):
    """As `Autoregressive`, with z = [1, covariates]. A row holds the d modelled columns, and then those."""

    given: Covariates
    takes_lags = False
    is_conditional = True
    order = 0

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        """The slopes' prior is as weak as the mean's."""
        if options.covariance_type not in ("full", "diag"):
            raise ValueError('covariates take covariance_type="full" or "diag".')
        d, c = len(sample.names) - len(options.covariates), len(options.covariates)
        scaling, plain = default_gaussian(sample.of_columns(np.arange(d)), options)
        mean, weight, precision, noise = vars(plain).values()
        given = Covariates.of(sample.of_columns(d + np.arange(c)))
        noise = noise if isinstance(precision, Wishart) else np.diag(noise)
        prior = cls(
            np.column_stack([mean, np.zeros((d, c))]),
            weight.mean() * np.eye(1 + c),
            precision,
            noise,
            np.zeros(d, bool),
            given,
        )
        return Scaling(np.append(scaling.center, np.zeros(c)), np.append(scaling.unit, np.ones(c))), prior

    def check(self, values: Float[Array, "n d+c"], columns: Sequence[str]) -> None:
        self.given.check(values[:, len(self.noise) :], columns[len(self.noise) :])

    def design(self, rows: Float[Array, "n d+c"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        x, covariates = np.split(rows, [len(self.noise)], axis=1)
        design = np.column_stack([np.ones(len(x)), self.given.design(covariates, steps), x, np.zeros(len(x))])
        gaps = np.isnan(x).any(1)
        design[gaps] = 0
        design[gaps, -1] = opening_log_density(x[gaps])
        return design

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Regressed(*self._sample(), self.given)

    @staticmethod
    def _padded(own: Float[Array, "... d"], given: Float[Array, " c"]) -> Float[Array, "... d+c"]:
        return np.append(own, np.broadcast_to(given, (*own.shape[:-1], len(given))), axis=-1)

    @property
    def mean(self) -> Float[Array, "*batch d+c"]:
        return self._padded(self._at_average(self.regression), self.given.center)

    def covariance(self) -> Float[Array, "..."]:
        own, given = self.precision.covariance(), self.given.unit**2
        if not isinstance(self.precision, Wishart):
            return self._padded(own, given)
        return block_diag(own, np.broadcast_to(np.diag(given), (*own.shape[:-2], len(given), len(given))))

    def is_collapsed(self, sample: Sample) -> Array:
        return RowEmission.is_collapsed(self, sample)

    def _rescaled_regression(self, regression: Array, center: Array, unit: Array) -> Float[Array, "... d q"]:
        d, q = regression.shape[-2:]
        return unit[:d, None] * regression + np.outer(center[:d], np.arange(q) == 0)

    def rescaled(self, center: Float[Array, " d+c"], unit: Float[Array, " d+c"]) -> Self:
        own, regression = unit[: len(self.noise)], self._rescaled_regression(self.regression, center, unit)
        return replace(
            self,
            regression=regression,
            precision=self.precision.rescaled(own),
            noise=self.noise * np.outer(own, own),
        )

    def _own(self, scaling: Scaling) -> Scaling:
        return Scaling(scaling.center[: len(self.noise)], scaling.unit[: len(self.noise)])

    def moments(
        self, sites: Sites, scaling: Scaling
    ) -> tuple[Float[Array, "... d+c"], Float[Array, "... d+c"]]:
        means, variances = super().moments(sites, self._own(scaling))
        return self._padded(means, self.given.center), self._padded(variances, self.given.unit**2)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        regression = self.given.in_data_units(
            self._rescaled_regression(self._drawn(sites), scaling.center, scaling.unit)
        )
        named = Gaussian.parameters(self, sites, self._own(scaling)) | {
            "regression": (("feature", "covariate"), regression)
        }
        return {
            name: (tuple(axis.replace("feature", "response") for axis in axes), draws)
            for name, (axes, draws) in named.items()
        }

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        d, regression = len(self.noise), self.parameters(sites, scaling)["regression"][1]
        named = by_column("intercept", regression[..., 0], columns[:d])
        for row, column in np.ndindex(d, len(columns) - d):
            named[f"slope[{columns[row]}, {columns[d + column]}]"] = regression[..., row, 1 + column]
        return named | by_column("sd", np.sqrt(self.moments(sites, scaling)[1]), columns[:d])

    def filled(self, rows: Float[Array, "n d+c"], shares: Float[Array, "n C"]) -> Float[Array, "n d+c"]:
        d, q = self.regression.shape[-2:]
        regressors = np.column_stack([np.ones(len(rows)), self.given.design(rows[:, d:], None)])
        guesses = np.einsum("nc,cdq,nq->nd", shares, self.regression.reshape(-1, d, q), regressors)
        return np.where(np.isnan(rows), np.hstack([guesses, rows[:, d:]]), rows)
