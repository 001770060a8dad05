"""Angles in radians: each column is von Mises."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from .. import free
from ..distributions.quadrature import Tabulated, modules
from ..layout import Layout
from ..tree import TINY, Array, pytree, stored
from .base import Sites, by_column, refuse
from .columns import Options, Sample, Scaling
from .gridded import Gridded

PRIOR_ROWS = 0.02
"""Rows that point nowhere. They make concentrations beyond fifty rare, until the data say otherwise."""


def _log_i0(x: Array) -> Array:
    xp, functions = modules(x)
    return xp.log(functions.i0e(x)) + x


def _resultant(x: Array) -> Array:
    """I₁ / I₀: the mean cosine about the mean direction, at this concentration."""
    functions = modules(x)[1]
    return functions.i1e(x) / functions.i0e(x)


def _natural(rows: Array, direction: Array, length: Array) -> Float[Array, "*batch d 3"]:
    xp = modules(rows)[0]
    return xp.stack([rows, rows * length * xp.cos(direction), rows * length * xp.sin(direction)], axis=-1)


class _Direction(dist.VonMises):
    """On the whole line, since a direction near ±π has mass on both sides. Its draws have a gradient."""

    support = dist.constraints.real

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        pull = jnp.broadcast_to(self.concentration, self.batch_shape)[..., None]
        return self.loc + Tabulated(lambda off: pull * jnp.cos(off), -np.pi, np.pi).sample(key, sample_shape)

    def log_prob(self, value: Float[Array, "..."], intermediates: object = None) -> Float[Array, "..."]:
        return (
            self.concentration * jnp.cos(value - self.loc) - _log_i0(self.concentration) - np.log(2 * np.pi)
        )


@stored("von mises")
@pytree
class VonMises(Gridded):
    """The features are [1, cos x, sin x]. Given the concentration κ, the direction is von Mises itself."""

    natural: Float[Array, "*batch d 3"]
    limits = (np.log(0.01), np.log(1e5))
    nonconjugate = "concentration"

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        d = sample.values.shape[1]
        return Scaling.identity(d), cls(np.tile([PRIOR_ROWS, 0, 0], (d, 1)))

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        refuse(
            abs(values) > 2 * np.pi + 0.01,
            values,
            columns,
            "but angles are in radians. Convert degrees first.",
        )

    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        return [np.cos(x), np.sin(x)], np.full(x.shape, -np.log(2 * np.pi))

    @property
    def _length(self) -> Float[Array, "*batch d 1"]:
        return ((self.natural[..., 1:] ** 2).sum(-1, keepdims=True) + 1e-60) ** 0.5

    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G 3"]:
        xp, (n, cosines, sines) = modules(self.natural)[0], self._each
        kappa = xp.exp(u) + 0 * n
        pull = kappa * (1 if point else _resultant(kappa * self._length))
        return xp.stack(
            [-_log_i0(kappa), pull * (cosines + 1e-30) / self._length, pull * sines / self._length], -1
        )

    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        kappa = modules(self.natural)[0].exp(u)
        return _log_i0(kappa * self._length) - self._each[0] * _log_i0(kappa)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return modules(self.natural)[0].arctan2(self.natural[..., 2], self.natural[..., 1] + 1e-30)

    def covariance(self) -> Float[Array, "*batch d"]:
        return -2 * np.log(_resultant(self._typical))

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n m"]:
        return self._cells(design)[..., 1:].reshape(len(design), -1)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        pulls = _resultant(self._typical) * np.exp(1j * self.mean)
        return np.where(np.isnan(rows), np.angle(shares @ pulls.reshape(-1, rows.shape[1])), rows)

    def sites(self, layout: Layout) -> dist.Distribution:
        kappa = self._sample_nonconjugate()
        directions = _Direction(self.mean, kappa * self._length[..., 0], validate_args=False)
        direction = numpyro.sample("direction", directions.to_event(1))
        return dist.VonMises(direction, kappa, validate_args=False).to_event(1)

    def guide(self, name: str) -> Self:
        n, length = self.natural[..., 0], self._length[..., 0] / self.natural[..., 0]
        odds = free.scaled(f"{name}.length", length / (1 - length))
        direction = self.mean + free.shift(f"{name}.direction", n) * jnp.sqrt(1 - length)
        return type(self)(_natural(free.scaled(f"{name}.rows", n), direction, odds / (1 + odds)))

    def moment_matched(self, sites: Sites) -> Self:
        kappa, center = self._nonconjugate_of(sites).mean(0), np.exp(1j * sites["direction"]).mean(0)
        rows = 1 / (2 * (1 - np.abs(center)) * kappa * _resultant(kappa) + TINY)
        return type(self)(_natural(rows, np.angle(center), _resultant(kappa)))

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        """Directions within half a turn of the posterior's, so that their intervals do not wrap."""
        direction = self.mean + np.angle(np.exp(1j * (sites["direction"] - self.mean)))
        return direction, -2 * np.log(_resultant(self._nonconjugate_of(sites)))

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        directions = by_column("direction", self.moments(sites, scaling)[0], columns)
        return directions | by_column("concentration", self._nonconjugate_of(sites), columns)

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return np.concatenate(
            [np.cos(sites["direction"]), np.sin(sites["direction"]), sites["log_concentration"]], -1
        )
