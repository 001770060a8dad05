"""The conjugate factor of a von Mises distribution's direction and concentration."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import free
from ..distributions.quadrature import modules
from ..tree import TINY, Array
from .base import Sites
from .grid import Grid


def log_i0(x: Array) -> Array:
    xp, functions = modules(x)
    return xp.log(functions.i0e(x)) + x


def resultant(x: Array) -> Array:
    """I₁ / I₀: the mean cosine about the mean direction, at this concentration."""
    functions = modules(x)[1]
    return functions.i1e(x) / functions.i0e(x)


def _natural(rows: Array, direction: Array, length: Array) -> Float[Array, "*batch d 3"]:
    xp = modules(rows)[0]
    return xp.stack([rows, rows * length * xp.cos(direction), rows * length * xp.sin(direction)], axis=-1)


class DirectionAndConcentration(Grid):
    """The statistics are [n, Σ cos x, Σ sin x]. Given the concentration κ, the direction is von Mises."""

    limits = (np.log(0.01), np.log(1e5))
    nonconjugate = "concentration"

    @property
    def _length(self) -> Float[Array, "*batch d 1"]:
        return ((self.natural[..., 1:] ** 2).sum(-1, keepdims=True) + 1e-60) ** 0.5

    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G 3"]:
        xp, (n, cosines, sines) = modules(self.natural)[0], self._each
        kappa = xp.exp(u) + 0 * n
        pull = kappa * (1 if point else resultant(kappa * self._length))
        return xp.stack(
            [-log_i0(kappa), pull * (cosines + 1e-30) / self._length, pull * sines / self._length], -1
        )

    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        kappa = modules(self.natural)[0].exp(u)
        return log_i0(kappa * self._length) - self._each[0] * log_i0(kappa)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return modules(self.natural)[0].arctan2(self.natural[..., 2], self.natural[..., 1] + 1e-30)

    def guide(self, name: str) -> Self:
        n, length = self.natural[..., 0], self._length[..., 0] / self.natural[..., 0]
        odds = free.scaled(f"{name}.length", length / (1 - length))
        direction = self.mean + free.shift(f"{name}.direction", n) * jnp.sqrt(1 - length)
        return type(self)(_natural(free.scaled(f"{name}.rows", n), direction, odds / (1 + odds)))

    def moment_matched(self, sites: Sites) -> Self:
        kappa, center = self._nonconjugate_of(sites).mean(0), np.exp(1j * sites["direction"]).mean(0)
        rows = 1 / (2 * (1 - np.abs(center)) * kappa * resultant(kappa) + TINY)
        return type(self)(_natural(rows, np.angle(center), resultant(kappa)))

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return np.concatenate(
            [np.cos(sites["direction"]), np.sin(sites["direction"]), sites["log_concentration"]], -1
        )
