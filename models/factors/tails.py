"""The factors of a Student-t: its degrees of freedom, and those together with a Gaussian's factor."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import special

from .. import free
from ..distributions.normal import LOG_2PI
from ..distributions.quadrature import modules
from ..distributions.special import series
from ..tree import TINY, Array, pytree, stored
from .base import Sites
from .composite import Composite
from .grid import Quadrature
from .precision import Wishart

LIMITS = (0.0, np.log(100))

_REST = np.polynomial.Chebyshev.interpolate(
    lambda u: np.exp(u) / 2 * (u - np.log(2) - 1) - special.gammaln(np.exp(u) / 2), 23, LIMITS
).convert(kind=np.polynomial.Polynomial, domain=LIMITS)


def _rest(u: Float[Array, "..."]) -> Float[Array, "..."]:
    """h log h − log Γ(h) − h at h = ν / 2, to twelve digits. Logarithms would be most of a draw's time."""
    return series(2 * u / LIMITS[1] - 1, list(map(float, _REST.coef)))


@stored("tails")
@pytree
class Tails(Quadrature):
    """The degrees of freedom, flat in log ν beforehand. The statistics are [rows, Σ E (log u − u)]."""

    natural: Float[Array, "*batch 1 2"]
    limits = LIMITS
    nonconjugate = "dof"
    statistics_shape = (2,)
    n_parameters = 1

    def _terms(self, u: Float[Array, "... 1 G"], point: bool) -> Float[Array, "... 1 G 2"]:
        xp, u = modules(self.natural)[0], u + 0 * self._each[0]
        return xp.stack([_rest(u) + xp.exp(u) / 2, xp.exp(u) / 2], axis=-1)

    def _log_marginal(self, u: Float[Array, "... 1 G"]) -> Float[Array, "... 1 G"]:
        rows, spread = self._each
        return rows * _rest(u) + (rows + spread) * modules(self.natural)[0].exp(u) / 2

    def update(self, statistics: Float[Array, "*batch 2"]) -> Self:
        return self._with(self.natural + statistics[..., None, :])

    def coefficients(self, point: bool) -> Float[Array, "*batch 2"]:
        return self._expected(point)[0][..., 0, :]

    def guide(self, name: str) -> Self:
        rows, spread = jnp.moveaxis(self.natural, -1, 0)
        growth = free.scaled(f"{name}.rows", jnp.ones_like(rows))
        natural = jnp.stack([rows, free.scaled(f"{name}.spread", spread + rows) - rows], axis=-1)
        return self._with(growth[..., None] * natural)

    def moment_matched(self, sites: Sites) -> Self:
        half, rows = np.exp(sites["log_dof"].mean(0)) / 2, 2 / (sites["log_dof"].var(0) + TINY)
        return self._with(np.stack([rows, rows * (special.digamma(half) - np.log(half) - 1)], axis=-1))

    def traits(self, sites: Sites) -> Float[Array, "... 1"]:
        return sites["log_dof"]


def _with_more_dof(core: Any, more: float) -> Any:
    return replace(core, precision=replace(core.precision, dof=np.asarray(core.precision.dof + more)))


@pytree
class ScaleMixture(Composite):
    """The statistics are the `core`'s with rows weighted by u, its plain counts, and the `tails`'."""

    core: Any
    tails: Tails
    nested: ClassVar[tuple[str, ...]] = ("core", "tails")

    @property
    def _is_full(self) -> bool:
        return isinstance(self.core.precision, Wishart)

    @property
    def _n_counts(self) -> int:
        return 1 if self._is_full else len(self.core.noise)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.core.n_statistics + self._n_counts + 2,)

    def _split(self, statistics: Float[Array, "... F"]) -> list[Array]:
        return jnp.split(
            statistics, [self.core.n_statistics, self.core.n_statistics + self._n_counts], axis=-1
        )

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        weighted, counts, tails = self._split(statistics)
        core = self.core.update(weighted)
        dof = self.core.precision.dof + counts.reshape(core.precision.dof.shape)
        core = replace(core, precision=replace(core.precision, dof=dof))
        return type(self)(core, self.tails.update(tails))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        precision, d = self.core.precision, len(self.core.noise)
        logs = (
            precision.expected_log_det(point)[..., None] - d * LOG_2PI
            if self._is_full
            else precision.expected_log(point) - LOG_2PI
        )
        form = self.core.coefficients(point).at[..., : self._n_counts].add(-logs / 2)
        return jnp.concatenate([form, logs / 2, self.tails.coefficients(point)], axis=-1)

    @property
    def learns_by_ascent(self) -> bool:
        return False

    def learnt(self, posterior: Self) -> Self:
        """As in restricted maximum likelihood, a mean uses up a degree of freedom.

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
