"""Counts that scatter more widely than a Poisson's: each column is negative binomial."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from .. import free
from ..distributions.quadrature import modules
from ..distributions.sticks import LogitBeta
from ..layout import Layout
from ..tree import TINY, Array, pytree, stored
from .base import Sites
from .columns import Options, Sample, Scaling
from .gridded import Gridded
from .poisson import check_counts

LIMITS = (np.log(0.05), np.log(1e3))

_ORDERS = np.arange(32)
_ANGLES = np.pi * (_ORDERS + 0.5) / len(_ORDERS)
NODES = np.mean(LIMITS) + np.ptp(LIMITS) / 2 * np.cos(_ANGLES)
"""Σ log Γ(x + r) has no sufficient statistic, but is smooth in log r. These give it to eight digits."""

_TO_VALUES = np.linalg.inv(np.cos(np.outer(_ANGLES, _ORDERS)))


def _chebyshev(u: Float[Array, "... G"]) -> Float[Array, "... G J"]:
    """The polynomials of each order. `_TO_VALUES` takes them to weights on the values at the `NODES`."""
    xp = modules(u)[0]
    x = xp.clip((u - np.mean(LIMITS)) / (np.ptp(LIMITS) / 2), -1 + 1e-12, 1 - 1e-12)
    return xp.cos(xp.arccos(x)[..., None] * _ORDERS)


def _log_beta(u: Array, n: Array, total: Array) -> Array:
    """What is left of p, with the factor r that makes the default prior flat in log r."""
    xp, functions = modules(n)
    return (
        functions.gammaln(n * xp.exp(u))
        + functions.gammaln(total)
        - functions.gammaln(n * xp.exp(u) + total)
        + u
    )


@stored("negative binomial")
@pytree
class NegativeBinomial(Gridded):
    """p(x) ∝ Γ(x + r) / Γ(r) · pʳ (1 − p)ˣ, with the features [1, x, that ratio's log at each node].

    Given the dispersion r, p is Beta(n r, Σx). The variance is mean + mean² / r.
    """

    natural: Float[Array, "*batch d f"]
    limits = LIMITS
    nonconjugate = "dispersion"

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        """The prior is worth one event, at the column's rate."""
        mean = np.maximum(sample.mean_or(1.0), 1 / sample.total_weight)
        return Scaling.identity(len(mean)), cls(
            np.column_stack([1 / mean, mean**0, np.outer(mean, 0 * NODES)])
        )

    @classmethod
    def _of(cls, n: Array, mean: Array, log_marginal: Float[Array, "*batch d J"]) -> Self:
        n, total = n[..., None], (n * mean)[..., None]
        return cls(modules(n)[0].concatenate([n, total, log_marginal - _log_beta(NODES, n, total)], axis=-1))

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_counts(values, columns)

    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        levels, which = np.unique(x, return_inverse=True)
        ratios = special.gammaln(levels + np.exp(NODES)[:, None]) - special.gammaln(np.exp(NODES))[:, None]
        return [x, *ratios[:, which.reshape(x.shape)]], -special.gammaln(x + 1)

    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G f"]:
        (xp, functions), (n, total, _) = modules(self.natural), self._each
        log, u = xp.log if point else functions.digamma, u + 0 * n
        both = log(n * xp.exp(u) + total)
        own = xp.stack([xp.exp(u) * (log(n * xp.exp(u)) - both), log(total) - both], axis=-1)
        return xp.concatenate([own, _chebyshev(u) @ _TO_VALUES], axis=-1)

    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        n, total, _ = self._each
        return _log_beta(u, n, total) + self._interpolated(u)

    def _interpolated(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        return (_chebyshev(u) * (self.natural[..., None, 2:] @ _TO_VALUES.T)).sum(-1)

    def _log_profile(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        xp, (n, total, _) = modules(self.natural)[0], self._each
        return (
            self._interpolated(u)
            - n * xp.exp(u) * xp.log1p(total / n / xp.exp(u))
            - total * xp.log1p(n * xp.exp(u) / total)
        )

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.natural[..., 1] / self.natural[..., 0]

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.mean + self.mean**2 / self._typical

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        seen, x = np.moveaxis(self._cells(design)[..., :2], -1, 0)
        return np.log1p(x) - seen * np.log1p(self.mean.reshape(-1, x.shape[1]).mean(0))

    def sites(self, layout: Layout) -> dist.Distribution:
        r = self._sample_nonconjugate()
        odds = numpyro.sample(
            "log_odds", LogitBeta(self.natural[..., 1], self.natural[..., 0] * r).to_event(1)
        )
        numpyro.deterministic("means", r * jnp.exp(jnp.minimum(odds, 200)))
        return dist.NegativeBinomialLogits(r, odds, validate_args=False).to_event(1)

    def guide(self, name: str) -> Self:
        n, logs = self.natural[..., 0], self._log_marginal(NODES)
        mean = self.mean * jnp.exp(free.shift(f"{name}.mean", n) / jnp.sqrt(1 + self.mean))
        tilt, sharpness = free.shift(f"{name}.tilt", n) * jnp.sqrt(n), free.scaled(f"{name}.sharpness", n**0)
        logs = (logs - logs.max(-1, keepdims=True)) * sharpness[..., None] + tilt[..., None] * NODES
        return self._of(free.scaled(f"{name}.rows", n), mean, logs)

    def moment_matched(self, sites: Sites) -> Self:
        u, logs = sites["log_dispersion"], np.log(sites["means"] + 1e-100)
        mean, distance = np.exp(logs.mean(0)), (NODES - u.mean(0)[..., None]) / (u.std(0)[..., None] + 1e-3)
        return self._of((1 / mean + np.exp(-u.mean(0))) / (logs.var(0) + TINY), mean, -(distance**2) / 2)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return sites["means"], sites["means"] + sites["means"] ** 2 / self._nonconjugate_of(sites)
