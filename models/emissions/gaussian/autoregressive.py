"""Autoregressive emissions: Bayesian regression of a row on 1 and the p rows before it.

The first p rows of a sequence have no lags. They get a fixed Student-t density, the same in every
state, so that the bounds of different orders cover the same rows. It is centred on zero with unit
scale: this family expects standardised rows. So does a row that lacks a cell or a lag, or that only
repeats the last value of a `held` column, which would otherwise be a state with no noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ... import free
from ...distributions.normal import LOG_2PI, RootNormal
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Collect, Density, Kernel, Sites
from ..columns import Sample, Scaling
from . import quadratic
from .base import Gaussian, coefficient_precision
from .precision import ROUNDING_GUARD, Gammas, Wishart, inverse_factor, log_det

OPENING_DOF = 4.0
"""Tails heavy enough that an outlier in a first row does not decide the order."""


def opening_log_density(rows: Float[Array, "... d"]) -> Float[Array, "..."]:
    xp = rows.__array_namespace__()
    constant = -special.betaln(OPENING_DOF / 2, 0.5) - np.log(OPENING_DOF) / 2
    return xp.nansum(constant - (OPENING_DOF + 1) / 2 * xp.log1p(rows**2 / OPENING_DOF), axis=-1)


def has_lags(
    rows: Float[Array, "n d"], steps: Int[Array, " n"], order: int, held: Bool[Array, " d"]
) -> Bool[Array, " n"]:
    xp = rows.__array_namespace__()
    gaps, repeats = xp.isnan(rows).any(1), ((rows == xp.roll(rows, 1, axis=0)) & held).any(1)
    return (steps >= order) & ~repeats & (sum(xp.roll(gaps, lag) for lag in range(order + 1)) == 0)


def _regressors(rows: Float[Array, "n d"], order: int) -> Float[Array, "n q"]:
    """[1, x_{t−1}, …, x_{t−p}]; meaningless for the first p rows of a sequence."""
    xp = rows.__array_namespace__()
    lags = [xp.roll(rows, lag, axis=0) for lag in range(1, order + 1)]
    return xp.concatenate([xp.ones_like(rows[:, :1]), *lags], axis=1)


class LaggedNormal(dist.Distribution):
    """Components N(regression · [1, lags], U Uᵀ) that score all the rows of a data set at once."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("regression", "root", "steps", "held")
    takes_gaps = True

    def __init__(
        self, regression: Float[Array, "*batch d q"], root: Array, steps: Int[Array, " n"], held: Array
    ) -> None:
        self.regression, self.root, self.steps, self.held = regression, root, steps, held
        super().__init__(regression.shape[:-2], regression.shape[-2:-1], validate_args=False)

    @property
    def order(self) -> int:
        return (self.regression.shape[-1] - 1) // self.event_shape[0]

    def log_prob(self, value: Float[Array, "n ... d"], intermediates: object = None) -> Array:
        rows = jnp.asarray(value).reshape(len(value), -1)
        regressors = _regressors(jnp.nan_to_num(rows), self.order)
        normal = RootNormal(jnp.einsum("...dq,nq->n...d", self.regression, regressors), self.root)
        is_lagged = has_lags(rows, self.steps, self.order, self.held).reshape(value.shape[:-1])
        return jnp.where(is_lagged, normal.log_prob(jnp.nan_to_num(value)), opening_log_density(value))

    def simulate(self, key: Array, component: Int[Array, " n"], history: Array | None) -> Float[Array, "n d"]:
        """Rows from these components, counted through the flattened batch, following `history` if given."""
        d, q = self.regression.shape[-2:]
        regression, root = self.regression.reshape(-1, d, q), self.root.reshape(-1, d, d)
        noise_key, opening_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (len(component), d))
        opening = jax.random.t(opening_key, OPENING_DOF, noise.shape)
        past = jnp.zeros((0, d)) if history is None else history
        lags = jnp.concatenate([past[::-1].ravel(), jnp.zeros(q - 1)])[: q - 1]

        def step(lags: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            k, white, first, is_lagged = inputs
            row = jnp.where(is_lagged, regression[k] @ jnp.append(1.0, lags) + root[k] @ white, first)
            return jnp.concatenate([row, lags[:-d]]), row

        return jax.lax.scan(step, lags, (component, noise, opening, self.steps + len(past) >= self.order))[1]


@stored("autoregressive")
@pytree
class Autoregressive(Gaussian):
    """Matrix-Normal-Wishart: Λ ~ `precision`, A | Λ ~ MN(regression, Λ⁻¹, regression_precision⁻¹).

    A row is N(A z, Λ⁻¹) with z = [1, x_{t−1}, …, x_{t−p}].
    """

    regression: Float[Array, "*batch d q"]
    regression_precision: Float[Array, "*batch q q"]
    precision: Wishart | Gammas
    noise: Float[Array, "d d"]
    held: Bool[Array, " d"]

    @property
    def order(self) -> int:
        return (self.regression.shape[-1] - 1) // len(self.noise)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        """The expected row, at the average of the lags that the component has seen."""
        return self._at_average(self.regression)

    def _at_average(self, regression: Float[Array, "... d q"]) -> Float[Array, "... d"]:
        return (regression @ (self.regression_precision[..., :1] / self.regression_precision[..., :1, :1]))[
            ..., 0
        ]

    def scaling(self, sample: Sample) -> Scaling:
        """The density of a sequence's first rows is tied to the units that the prior was stated in."""
        return Scaling.identity(len(self.noise))

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (quadratic.triangle(sum(self.regression.shape[-2:])) + 1,)

    @property
    def n_parameters(self) -> int:
        d, q = self.regression.shape[-2:]
        return d * q + self.precision.n_parameters

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        """[z, x, 0] for a row with lags; [0, 0, its fixed log density] for one without."""
        design = np.column_stack([_regressors(rows, self.order), rows, np.zeros(len(rows))])
        opening = ~has_lags(rows, steps, self.order, self.held)
        design[opening] = 0
        design[opening, -1] = opening_log_density(rows[opening])
        return design

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n d"]:
        return design[:, -len(self.noise) - 1 : -1]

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
        precision = self.precision.absorb(count, scatter + count[..., None, None] * self.noise)
        return self._changed(
            regression=explained @ root, regression_precision=regression_precision, precision=precision
        )

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log N = ½ E log|Λ| − (d/2) log 2π − (d/2) zᵀ V⁻¹ z − ½ (x − M z)ᵀ EΛ (x − M z)."""
        d, q = self.regression.shape[-2:]
        precision = self.precision.expected_matrix()
        blur = (precision * self.noise).sum((-2, -1))
        residual = jnp.concatenate([-self.regression, jnp.broadcast_to(jnp.eye(d), precision.shape)], -1)
        form = -residual.mT @ precision @ residual / 2
        form = form.at[..., 0, 0].add((self.precision.expected_log_det(point) - d * LOG_2PI - blur) / 2)
        if not point:
            root = inverse_factor(self.regression_precision)
            form = form.at[..., :q, :q].add(-d / 2 * root.mT @ root)
        return jnp.concatenate([quadratic.pack_form(form), jnp.ones((*blur.shape, 1))], axis=-1)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        inner = quadratic.complete_kernel(coefficients[:, :-1])

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = inner(rows[:-1], pattern)
            return log_density + rows[-1], lambda weight: jnp.column_stack(
                [collect(weight), weight @ rows[-1]]
            )

        return kernel

    def floats_per_row(self, n_components: int, gaps: bool) -> int:
        return quadratic.floats_per_row(sum(self.regression.shape[-2:]), n_components, gaps)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        d, q = self.regression.shape[-2:]
        shift = self.regression - prior.regression
        total = (shift @ prior.regression_precision @ shift.mT * self.precision.expected_matrix()).sum(
            (-2, -1)
        )
        if not point:
            root = inverse_factor(self.regression_precision)
            trace = (root @ prior.regression_precision * root).sum((-2, -1))
            total += d * (
                trace - q + log_det(self.regression_precision) - log_det(prior.regression_precision)
            )
        return self.precision.kl_divergence(prior.precision, point) + total / 2  # type: ignore[arg-type]

    def sites(self, layout: Layout) -> dist.Distribution:
        return LaggedNormal(*self._sample(), layout.steps, self.held)

    def _sample(self) -> tuple[Float[Array, "*batch d q"], Float[Array, "*batch d d"]]:
        root = self.precision.sample_root()
        d, q = self.regression.shape[-2:]
        across = inverse_factor(self.regression_precision).mT
        joint = jnp.einsum("...ij,...kl->...ikjl", root, across).reshape(*root.shape[:-2], d * q, d * q)
        flat = RootNormal(self.regression.reshape(*self.regression.shape[:-2], d * q), joint)
        regression = numpyro.sample("regression", flat).reshape(*root.shape[:-2], d, q)
        return regression, root

    def guide(self, name: str) -> Self:
        lags = self.regression_precision
        step = self._width @ free.shift(f"{name}.regression", self.regression)
        regression = self.regression + step @ inverse_factor(lags / lags[..., :1, :1])
        lags = free.stretched(f"{name}.regression_precision", lags)
        return self._changed(
            regression=regression, regression_precision=lags, precision=self.precision.guide(name)
        )

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, *offsets = self._moments_of(sites, "regression")
        return self._changed(
            regression=center, regression_precision=coefficient_precision(*offsets), precision=precision
        )

    def predictive(self, point: bool) -> Density:
        """Student-t about M z, with its scale inflated by 1 + zᵀ V⁻¹ z."""
        of_residual = self.precision.predictive(point)
        whitening = np.linalg.inv(np.linalg.cholesky(self.regression_precision)).mT

        def density(design: Float[Array, "n w"]) -> Float[Array, "*batch n"]:
            regressors = design[:, : self.regression.shape[-1]]
            residual = self.locate(design) - regressors @ self.regression.mT
            lagged = of_residual(residual, 1 + ((regressors @ whitening) ** 2).sum(-1))
            return np.where(design[:, 0] > 0, lagged, design[:, -1])

        return density

    def _rescaled_regression(self, regression: Array, center: Array, unit: Array) -> Float[Array, "... d q"]:
        slopes = unit[:, None] * regression[..., 1:] / np.tile(unit, self.order)
        intercept = center + unit * regression[..., 0] - slopes @ np.tile(center, self.order)
        return np.concatenate([intercept[..., None], slopes], axis=-1)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        change = np.diag(np.append(1.0, np.tile(unit, self.order)))
        change[1:, 0] = np.tile(center, self.order)
        return type(self)(
            self._rescaled_regression(self.regression, center, unit),
            change @ self.regression_precision @ change.T,
            self.precision.rescaled(unit),
            self.noise * np.outer(unit, unit),
            self.held,
        )

    def _drawn(self, sites: Sites) -> Float[Array, "... d q"]:
        return sites["regression"].reshape(*sites["regression"].shape[:-1], *self.regression.shape[-2:])

    def _means(self, sites: Sites) -> Float[Array, "... d"]:
        return self._at_average(self._drawn(sites))

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        regression = self._rescaled_regression(self._drawn(sites), scaling.center, scaling.unit)
        return super().parameters(sites, scaling) | {"regression": (("feature", "regressor"), regression)}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        named, slopes = (
            super().summary(sites, scaling, columns),
            self.parameters(sites, scaling)["regression"][1],
        )
        for row, lag, column in np.ndindex(len(columns), self.order, len(columns)):
            name = f"lag{lag + 1}[{columns[row]}, {columns[column]}]"
            named[name] = slopes[..., row, 1 + lag * len(columns) + column]
        return named

    def strengthened(self, *factors: float) -> Self:
        precision = self.precision.strengthened(*factors[1:])
        return replace(self, regression_precision=self.regression_precision * factors[0], precision=precision)

    def scaled(self, share: float) -> Self:
        precision = self.precision.scaled(share)
        return replace(self, regression_precision=self.regression_precision * share, precision=precision)
