"""Student-t emissions: a Gaussian whose precision each row multiplies by its own u ~ Gamma(ν/2, ν/2).

q(u | component) is a Gamma, and the row's term in the bound is its log normaliser.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ... import free
from ...distributions.normal import LOG_2PI
from ...distributions.quadrature import modules
from ...distributions.special import digamma, gammaln, series
from ...layout import Layout
from ...tree import TINY, Array, pytree, stored
from ..base import Collect, Density, Kernel, RowEmission, Sites
from ..columns import Options, Sample, Scaling
from ..gridded import Quadrature
from . import quadratic
from .defaults import default_gaussian
from .gaps import Gaps
from .precision import Wishart, log_student_t

LIMITS = (0.0, np.log(100))

_REST = np.polynomial.Chebyshev.interpolate(
    lambda u: np.exp(u) / 2 * (u - np.log(2) - 1) - special.gammaln(np.exp(u) / 2), 23, LIMITS
).convert(kind=np.polynomial.Polynomial, domain=LIMITS)


def _rest(u: Float[Array, "..."]) -> Float[Array, "..."]:
    """h log h − log Γ(h) − h at h = ν / 2, to twelve digits. Logarithms would be most of a draw's time."""
    return series(2 * u / LIMITS[1] - 1, _REST.coef.tolist())


@stored("tails")
@pytree
class Tails(Quadrature):
    """The degrees of freedom, flat in log ν beforehand. The statistics are [rows, Σ E (log u − u)]."""

    natural: Float[Array, "*batch 1 2"]
    limits = LIMITS
    nonconjugate = "dof"

    def _terms(self, u: Float[Array, "... 1 G"], point: bool) -> Float[Array, "... 1 G 2"]:
        xp, u = modules(self.natural)[0], u + 0 * self._each[0]
        return xp.stack([_rest(u) + xp.exp(u) / 2, xp.exp(u) / 2], axis=-1)

    def _log_marginal(self, u: Float[Array, "... 1 G"]) -> Float[Array, "... 1 G"]:
        rows, spread = self._each
        return rows * _rest(u) + (rows + spread) * modules(self.natural)[0].exp(u) / 2


def _with_more_dof(core: Any, more: float) -> Any:
    return replace(core, precision=replace(core.precision, dof=np.asarray(core.precision.dof + more)))


@stored("student")
@pytree
class Student(RowEmission):
    """The statistics are the `core`'s with rows weighted by u, its plain counts, and the `tails`'."""

    core: Any
    tails: Tails
    n_hyperparameters = 3

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        if options.covariance_type not in ("full", "diag"):
            raise ValueError('Student-t emissions take covariance_type="full" or "diag".')
        scaling, core = default_gaussian(sample, replace(options, order=0, covariates=()))
        return scaling, cls(core, Tails(np.zeros((1, 2))))

    @property
    def _is_full(self) -> bool:
        return isinstance(self.core.precision, Wishart)

    @property
    def _n_counts(self) -> int:
        return 1 if self._is_full else len(self.core.noise)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.core.n_statistics + self._n_counts + 2,)

    @property
    def n_parameters(self) -> int:
        return self.core.n_parameters + 1

    def _cut(self, statistics: Float[Array, "... F"]) -> list[Array]:
        return jnp.split(
            statistics, [self.core.n_statistics, self.core.n_statistics + self._n_counts], axis=-1
        )

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        weighted, counts, tails = self._cut(statistics)
        core = self.core.update(weighted)
        dof = self.core.precision.dof + counts.reshape(core.precision.dof.shape)
        core = replace(core, precision=replace(core.precision, dof=dof))
        return type(self)(core, Tails(self.tails.natural + tails[..., None, :]))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        precision, d = self.core.precision, len(self.core.noise)
        logs = (
            precision.expected_log_det(point)[..., None] - d * LOG_2PI
            if self._is_full
            else precision.expected_log(point) - LOG_2PI
        )
        form = self.core.coefficients(point).at[..., : self._n_counts].add(-logs / 2)
        return jnp.concatenate([form, logs / 2, self.tails._expected(point)[0][..., 0, :]], axis=-1)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.core.floats_per_row(n_components, n_patterns) + 3 * n_components

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        form, by_count, tails = self._cut(coefficients)
        gaps = Gaps(form, patterns).terms if self._is_full and patterns is not None else None
        plain = None if gaps else self.core.kernel(form, patterns)

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            seen = jnp.ones_like(rows[:, :1]) if patterns is None else (~jnp.isnan(rows)).astype(rows.dtype)
            informative = seen.max(0)
            counted = informative[None] if self._is_full else seen
            gather: Callable[..., Array]
            if gaps:
                peak, volume, gather = gaps(quadratic.with_ones(rows), pattern)
            else:
                (peak, complete), volume = plain(rows, pattern), 0.0  # type: ignore[misc]

                def gather(shares: Array, scale: Array) -> Array:
                    return complete(shares * scale)

            shape, rate = tails[:, 1:] + seen.sum(0) / 2, tails[:, 1:] - jnp.minimum(peak, 0)
            log_rate = jnp.log(rate)
            log_density = by_count @ counted + tails[:, :1] + volume + gammaln(shape) - shape * log_rate

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                shares, u = shares * informative, shape / rate
                counts = (shares[:, None] * counted).sum(-1)
                spread = (shares * (digamma(shape) - log_rate - u)).sum(1)
                return jnp.column_stack([gather(shares, u), counts, shares.sum(1), spread])

            return log_density * informative, collect

        return kernel

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        return self.core.kl_divergence(prior.core, point) + self.tails.kl_divergence(prior.tails, point)

    def sites(self, layout: Layout) -> dist.Distribution:
        normal, dof = self.core.sites(layout), self.tails._sample_nonconjugate()[..., 0]
        if self._is_full:
            loc, root = normal.loc, jnp.linalg.cholesky(normal.covariance_matrix)
        else:
            loc, root = normal.base_dist.loc, normal.base_dist.scale[..., None] * np.eye(self._n_counts)
        return dist.MultivariateStudentT(dof, loc, root, validate_args=False)

    def guide(self, name: str) -> Self:
        rows, spread = jnp.moveaxis(self.tails.natural, -1, 0)
        growth = free.scaled(f"{name}.tails.rows", jnp.ones_like(rows))
        natural = jnp.stack([rows, free.scaled(f"{name}.tails.spread", spread + rows) - rows], axis=-1)
        return type(self)(self.core.guide(name), Tails(growth[..., None] * natural))

    def moment_matched(self, sites: Sites) -> Self:
        half, rows = np.exp(sites["log_dof"].mean(0)) / 2, 2 / (sites["log_dof"].var(0) + TINY)
        natural = np.stack([rows, rows * (special.digamma(half) - np.log(half) - 1)], axis=-1)
        return type(self)(self.core.moment_matched(sites), Tails(natural))

    def predictive(self, point: bool) -> Density:
        """At the posterior's centre."""
        dof = 2 * self.tails._expected(True)[0][..., 1] if point else self.tails._typical
        mean, scale = self.mean[..., None, :], self.covariance()
        if self._is_full:
            shifted = Wishart(dof[..., 0] + mean.shape[-1] - 1, scale * dof[..., None]).predictive(False)
            return lambda design: shifted(design - mean, np.ones(1))

        def density(design: Float[Array, "n d"]) -> Float[Array, "*batch n"]:
            distance, seen = np.nansum((design - mean) ** 2 / scale[..., None, :], axis=-1), ~np.isnan(design)
            return log_student_t(distance, np.log(scale) @ seen.T, dof, seen.sum(1), False)

        return density

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.core.mean

    def covariance(self) -> Float[Array, "..."]:
        """The scale, since a variance may not exist."""
        return self.core.covariance()

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self.core.moments(sites, scaling)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling) | {"dof": ((), np.exp(sites["log_dof"][..., 0]))}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        named = {
            name.replace("sd[", "scale[", 1) if name.startswith("sd[") else name: draws
            for name, draws in super().summary(sites, scaling, columns).items()
        }
        return named | {"dof": np.exp(sites["log_dof"][..., 0])}

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return self.core.traits(sites)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return self.core.filled(rows, shares)

    def scaling(self, sample: Sample) -> Scaling:
        return self.core.scaling(sample)

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return self.core.is_collapsed(sample)

    @property
    def n_learnt(self) -> int:
        return self.core.n_learnt

    def learnt(self, posterior: Self) -> Self:
        """As in restricted maximum likelihood, a mean uses up a degree of freedom. This is no ascent.

        The prior of a mean narrows with its component, which pulls the scale down wherever means lie closer
        than it expects. All columns pull together, and only the prior of the rows' u resists them.
        """
        core, found = self.core, posterior.core
        holds = found.mean_precision - core.mean_precision > 1e-6
        if not holds.any():
            return self
        distances = (found.mean - core.mean) ** 2 / found.precision.diagonal(found.covariance())
        pull = max(1 - core.mean_precision.mean() * distances[holds].mean(), 0.0)
        return replace(self, core=_with_more_dof(_with_more_dof(core, pull).learnt(found), -pull))

    def without_noise(self) -> Self:
        return replace(self, core=self.core.without_noise())

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return replace(self, core=self.core.rescaled(center, unit))

    def strengthened(self, *factors: float) -> Self:
        return replace(self, core=self.core.strengthened(*factors))

    def scaled(self, share: float) -> Self:
        return type(self)(self.core.scaled(share), Tails(self.tails.natural * share))
