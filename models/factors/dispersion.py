"""The factor of a negative binomial's dispersion and odds."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import free
from ..distributions.quadrature import modules
from ..tree import TINY, Array
from .base import Sites
from .grid import Grid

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


class DispersionAndOdds(Grid):
    """The statistics are [n, Σx, Σ log Γ(x + r) / Γ(r) at each node]. Given r, p is Beta(n r, Σx)."""

    limits = LIMITS
    nonconjugate = "dispersion"

    @classmethod
    def _of(cls, n: Array, mean: Array, log_marginal: Float[Array, "*batch d J"]) -> Self:
        n, total = n[..., None], (n * mean)[..., None]
        return cls(modules(n)[0].concatenate([n, total, log_marginal - _log_beta(NODES, n, total)], axis=-1))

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
