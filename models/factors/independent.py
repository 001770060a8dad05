"""The factor of independent normal means, in groups that are measured with one precision."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Float

from .. import free
from ..tree import TINY, Array, pytree
from .base import Factor, Sites


def by_group(rows: Float[Array, "*batch w"], groups: int) -> tuple[Array, Array]:
    return rows[..., :groups], rows[..., groups:].reshape(*rows.shape[:-1], groups, -1)


@pytree
class IndependentNormals(Factor):
    """The statistics are a constant, each group's precision p, and its measurements times that, p y."""

    mean: Float[Array, "*batch G d"]
    variance: Float[Array, "*batch G d"]

    @property
    def n_groups(self) -> int:
        return self.mean.shape[-2]

    @property
    def n_parameters(self) -> int:
        return self.n_groups * self.mean.shape[-1]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (1 + self.n_groups + self.n_parameters,)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """1/v = 1/v0 + Σ p, and m = v (m0/v0 + Σ p y)."""
        precision, weighted = by_group(statistics[..., 1:], self.n_groups)
        variance = 1 / (1 / self.variance + precision[..., None])
        return type(self)(variance * (self.mean / self.variance + weighted), variance)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        squares = (self.mean**2 + (0.0 if point else self.variance)).sum(-1)
        flat = self.mean.reshape(*squares.shape[:-1], -1)
        return jnp.concatenate([jnp.ones_like(squares[..., :1]), -squares / 2, flat], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        ratio = self.variance / prior.variance
        spread = 0.0 if point else ratio - 1 - jnp.log(ratio)
        return ((self.mean - prior.mean) ** 2 / prior.variance + spread).sum((-2, -1)) / 2

    def guide(self, name: str) -> Self:
        mean = self.mean + jnp.sqrt(self.variance) * free.shift(f"{name}.mean", self.mean)
        return type(self)(mean, free.scaled(f"{name}.variance", self.variance))

    def moment_matched(self, sites: Sites) -> Self:
        return type(self)(sites["offsets"].mean(0), sites["offsets"].var(0) + TINY)

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return sites["offsets"].reshape(*sites["offsets"].shape[:-2], -1)

    def scaled(self, share: float) -> Self:
        return type(self)(self.mean, self.variance / share)
