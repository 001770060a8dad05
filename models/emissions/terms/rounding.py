"""Rounded values as intervals: a cell says only that the value lay within half a step of it.

A Gaussian's `noise` bounds that likelihood by leaving the value uniform in its interval, which is tight while
states are many steps wide. Here q(value | state) is the truncated normal instead, for each rounded cell given
the rest of its row. That is exact for independent columns and for one rounded column, and else a bound.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.missing import log_prob_of_seen
from ...distributions.normal import LOG_2PI, RootNormal
from ...distributions.quadrature import modules
from ...factors.precision import Wishart
from ...layout import Layout
from ...tree import Array, pytree, static, stored
from ...triangles import pack, unpack_form
from ..base import Collect, Density, Kernel, RowEmission
from ..columns import Sample
from ..gaussian import quadratic
from ..gaussian.diagonal import DiagonalGaussian
from ..gaussian.full import FullGaussian
from ..gaussian.gaps import Gaps
from ..gaussian.spread import Column
from .base import Altered, Term

FEWEST_LEVELS = 4
"""With fewer, the intervals cannot tell a state's mean from its deviation."""

INTERVAL_COST = 500
"""A cell's two normal tails take as long as so many features."""


class _Within(NamedTuple):
    """Of a value's offset u from its interval's middle, with a density ∝ exp(slope u − precision u² / 2)."""

    log_average: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, slope: Array, precision: Array, step: Array) -> Self:
        xp, functions = modules(slope)
        root = xp.sqrt(precision)
        # The interval is mirrored to the left of the mode, where Φ keeps its digits.
        distance, half = xp.abs(slope) / root, step * root / 2
        low, high = -half - distance, half - distance
        log_high = functions.log_ndtr(high)
        log_mass = log_high + xp.log(-xp.expm1(functions.log_ndtr(low) - log_high))
        at_low, at_high = (xp.exp(-(end**2 + LOG_2PI) / 2 - log_mass) for end in (low, high))
        mean = xp.clip(distance + at_low - at_high, 0, half)
        variance = xp.clip(1 + low * at_low - high * at_high - (at_low - at_high) ** 2, 0, half**2 / 3)
        log_average = log_mass + (distance**2 + LOG_2PI) / 2 - xp.log(2 * half)
        return cls(log_average, xp.sign(slope) * mean / root, variance / precision)


def _log_gain(residual: Float[Array, "... d"], covariance: Array, family: "Rounded") -> Float[Array, "..."]:
    """What the intervals add to a normal log density at their middles. A covariance may be a diagonal."""
    xp, own = modules(residual)[0], np.array(family.places)
    seen, known = ~xp.isnan(residual), xp.nan_to_num(residual)
    if covariance.ndim < residual.ndim + 1:
        precision = xp.broadcast_to(1 / covariance, known.shape)[..., own]
        return (
            _Within.of(-precision * known[..., own], precision, family.steps).log_average * seen[..., own]
        ).sum(-1)
    precision = xp.linalg.inv(covariance)[..., own, :]
    diagonal = precision[..., np.arange(len(own)), own]
    within = _Within.of(-(precision * known[..., None, :]).sum(-1), diagonal, family.steps)
    offset = within.mean * seen[..., own]
    coupling = (offset * ((precision[..., own] * offset[..., None, :]).sum(-1) - diagonal * offset)).sum(-1)
    return (within.log_average * seen[..., own]).sum(-1) - coupling / 2


def _of_seen(covariance: Float[Array, "... d d"], seen: Bool[Array, "... d"]) -> Float[Array, "... d d"]:
    both = seen[..., None] & seen[..., None, :]
    return modules(covariance)[0].where(both, covariance, np.eye(seen.shape[-1]))


class _InIntervals(Altered):
    def __init__(self, core: dist.Distribution, layout: Layout, family: "Rounded") -> None:
        self.family = family
        super().__init__(core, layout)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        gaps = np.isnan(value).any() if isinstance(value, np.ndarray) else self.layout.gaps is not False
        middle, value = log_prob_of_seen(self.core, value, bool(gaps)), jnp.asarray(value)
        if not isinstance(self.core, RootNormal):
            return middle + _log_gain(
                value - self.core.base_dist.loc, self.core.base_dist.scale**2, self.family
            )
        residual, covariance = value - self.core.loc, self.core.covariance_matrix
        covariance = covariance.reshape(*[1] * (residual.ndim + 1 - covariance.ndim), *covariance.shape)
        return middle + _log_gain(
            residual, _of_seen(covariance, ~jnp.isnan(value)) if gaps else covariance, self.family
        )

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        own, origins, steps = np.array(self.family.places), self.family.origins, self.family.steps
        return rows.at[:, own].set(origins + steps * jnp.round((rows[:, own] - origins) / steps))


@stored("rounding")
@pytree
class Rounded(Term):
    """The columns at `places` hold `origins` plus whole multiples of their `steps`."""

    core: FullGaussian | DiagonalGaussian
    steps: Float[Array, " r"]
    origins: Float[Array, " r"]
    places: tuple[int, ...] = static(())

    @classmethod
    def around(cls, core: FullGaussian | DiagonalGaussian, sample: Sample) -> RowEmission:
        """In the place of the core's noise, in the columns that have no other noise than their rounding's."""
        columns = [Column.of(values, sample.weight) for values in sample.values.T]
        steps, noise = (
            np.array([column.step for column in columns]),
            np.diag(core.noise) if core.noise.ndim > 1 else core.noise,
        )
        has_levels = [
            len(np.unique(values[np.isfinite(values)])) >= FEWEST_LEVELS for values in sample.values.T
        ]
        is_rounded = (steps > 0) & has_levels & (noise <= steps**2 / 4 * (1 + 1e-6))
        if not is_rounded.any():
            return core
        kept = ~is_rounded if core.noise.ndim == 1 else np.outer(~is_rounded, ~is_rounded)
        origins = np.nanquantile(sample.values[:, is_rounded], 0.5, axis=0, method="nearest")
        places = tuple(np.flatnonzero(is_rounded).tolist())
        return cls(replace(core, noise=core.noise * kept), steps[is_rounded], origins, places)

    @property
    def _is_full(self) -> bool:
        return isinstance(self.core.precision, Wishart)

    @property
    def is_conjugate(self) -> bool:
        return not self._is_full or len(self.core.noise) == 1

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.core.floats_per_row(n_components, n_patterns) + 4 * n_components * len(self.core.noise)

    def _diagonal_kernel(self, coefficients: Float[Array, "C F"], inner: Kernel) -> Kernel:
        d, own = len(self.core.noise), np.array(self.places)
        linear, precision = coefficients[:, d + own, None], -2 * coefficients[:, 2 * d + own, None]

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            (middle, collect), x, seen = (
                inner(rows, pattern),
                jnp.nan_to_num(rows[own]),
                ~jnp.isnan(rows[own]),
            )
            within = _Within.of(linear - precision * x, precision, self.steps[:, None])

            def moved(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                powers = jnp.hstack(
                    [within.mean * seen, (within.mean * (2 * x + within.mean) + within.variance) * seen]
                )
                return collect(shares).at[:, np.r_[d + own, 2 * d + own]].add(jnp.matvec(powers, shares))

            return middle + (within.log_average * seen).sum(1), moved

        return kernel

    def _full_kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        form, own = unpack_form(coefficients), 1 + np.array(self.places)
        precision, inner = -2 * form[:, own, own, None], self.core.kernel(coefficients, patterns)
        between = form[:, own[:, None], own] * (1 - np.eye(len(own)))
        gaps = None if patterns is None else Gaps(coefficients, patterns)

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            (middle, collect), z = inner(rows, pattern), quadratic.with_ones(rows)
            seen = ~jnp.isnan(z[own])
            z = jnp.broadcast_to(z, (len(form), *z.shape)) if gaps is None else gaps.filled(z, pattern)
            within = _Within.of(2 * form[:, own] @ z, precision, self.steps[:, None])
            offset = within.mean * seen

            def moved(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                halfway = z.at[:, own].add(offset / 2)
                change = jnp.zeros(form.shape).at[:, own].set((shares[:, None] * offset) @ halfway.mT)
                change = change.at[:, own, own].add(jnp.matvec(within.variance * seen, shares) / 2)
                return collect(shares) + pack(change + change.mT)

            return middle + (within.log_average * seen + offset * (between @ offset)).sum(1), moved

        return kernel

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        """Always in float64, since a narrow interval's mass is a small difference."""
        wide = coefficients.astype(float)
        inner = (
            self._full_kernel(wide, patterns)
            if self._is_full
            else self._diagonal_kernel(wide, self.core.kernel(wide, patterns))
        )

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = inner(rows.astype(float), pattern)
            return log_density.astype(rows.dtype), lambda shares: collect(shares.astype(float)).astype(
                rows.dtype
            )

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _InIntervals(self.core.sites(layout), layout, self)

    def predictive(self, point: bool) -> Density:
        """At the posterior's centre."""
        middle, covariance = self.core.predictive(True), np.expand_dims(self.covariance(), self.mean.ndim - 1)

        def density(design: Float[Array, "n d"]) -> Float[Array, "*batch n"]:
            seen = ~np.isnan(design)
            own = _of_seen(covariance, seen) if self._is_full and not seen.all() else covariance
            return middle(design) + _log_gain(design - self.mean[..., None, :], own, self)

        return density

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        own = list(self.places)
        origins = center[own] + unit[own] * self.origins
        return self._with(self.core.rescaled(center, unit), steps=unit[own] * self.steps, origins=origins)

    def shown(self) -> RowEmission:
        return self.core.shown()

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return np.zeros(self.mean.shape[:-1], bool)
