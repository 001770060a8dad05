"""Angles in radians: each column is von Mises."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from ..distributions.quadrature import Tabulated
from ..factors.base import Sites
from ..factors.direction import DirectionAndConcentration, log_i0, resultant
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import by_column, refuse
from .columns import Options, Sample, Scaling
from .gridded import Gridded

PRIOR_ROWS = 0.02
"""Rows that point nowhere. They make concentrations beyond fifty rare, until the data say otherwise."""


class _Direction(dist.VonMises):
    """On the whole line, since a direction near ±π has mass on both sides. Its draws have a gradient."""

    support = dist.constraints.real

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        pull = jnp.broadcast_to(self.concentration, self.batch_shape)[..., None]
        return self.loc + Tabulated(lambda off: pull * jnp.cos(off), -np.pi, np.pi).sample(key, sample_shape)

    def log_prob(self, value: Float[Array, "..."], intermediates: object = None) -> Float[Array, "..."]:
        return self.concentration * jnp.cos(value - self.loc) - log_i0(self.concentration) - np.log(2 * np.pi)


@stored("von mises")
@pytree
class VonMises(DirectionAndConcentration, Gridded):
    """The features are [1, cos x, sin x]."""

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

    def covariance(self) -> Float[Array, "*batch d"]:
        return -2 * np.log(resultant(self._typical))

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n m"]:
        return self._cells(design)[..., 1:].reshape(len(design), -1)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        pulls = resultant(self._typical) * np.exp(1j * self.mean)
        return np.where(np.isnan(rows), np.angle(shares @ pulls.reshape(-1, rows.shape[1])), rows)

    def sites(self, layout: Layout) -> dist.Distribution:
        kappa = self._sample_nonconjugate()
        directions = _Direction(self.mean, kappa * self._length[..., 0], validate_args=False)
        direction = numpyro.sample("direction", directions.to_event(1))
        return dist.VonMises(direction, kappa, validate_args=False).to_event(1)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        """Directions within half a turn of the posterior's, so that their intervals do not wrap."""
        direction = self.mean + np.angle(np.exp(1j * (sites["direction"] - self.mean)))
        return direction, -2 * np.log(resultant(self._nonconjugate_of(sites)))

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        directions = by_column("direction", self.moments(sites, scaling)[0], columns)
        return directions | by_column("concentration", self._nonconjugate_of(sites), columns)
