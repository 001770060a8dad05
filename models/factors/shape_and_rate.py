"""The conjugate factor of a gamma distribution's two parameters."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import special

from .. import free
from ..distributions.quadrature import modules
from ..tree import TINY, Array
from .base import Sites
from .grid import Grid


def natural_of(rows: Array, mean: Array, gap: Array) -> Float[Array, "*batch d 3"]:
    """Of so many rows with this mean, whose mean logarithm is `gap` below the mean's."""
    xp = modules(mean)[0]
    return xp.stack([rows + 0 * mean, rows * (xp.log(mean) - gap), rows * mean], axis=-1)


class ShapeAndRate(Grid):
    """The statistics are [n, Σ log x, Σx]. Given the shape a, the rate b is Gamma(n a, Σx)."""

    limits = (np.log(0.05), np.log(1e5))
    nonconjugate = "shape"

    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G 3"]:
        (xp, functions), (n, _, total) = modules(self.natural), self._each
        a = xp.exp(u) + 0 * n
        log_rate = (xp.log if point else functions.digamma)(n * a) - xp.log(total)
        return xp.stack([a * log_rate - functions.gammaln(a), a, -n * a / total], axis=-1)

    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        (xp, functions), (n, logs, total) = modules(self.natural), self._each
        a = xp.exp(u)
        return functions.gammaln(n * a) + a * (logs - n * xp.log(total)) - n * functions.gammaln(a) + u

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.natural[..., 2] / self.natural[..., 0]

    def guide(self, name: str) -> Self:
        n, gap = self.natural[..., 0], jnp.log(self.mean) - self.natural[..., 1] / self.natural[..., 0]
        mean = self.mean * jnp.exp(free.shift(f"{name}.mean", n) * jnp.sqrt(gap))
        return type(self)(natural_of(free.scaled(f"{name}.rows", n), mean, free.scaled(f"{name}.gap", gap)))

    def moment_matched(self, sites: Sites) -> Self:
        shape, logs = self._nonconjugate_of(sites).mean(0), np.log(sites["means"].clip(1e-100, 1e100))
        rows = 1 / (shape * logs.var(0) + TINY)
        return type(self)(natural_of(rows, np.exp(logs.mean(0)), np.log(shape) - special.digamma(shape)))
