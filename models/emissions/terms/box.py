"""A density that is flat over the range of the data, as that of a broken sensor's readings is."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...factors.composite import Fixed
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Collect, Density, Kernel

BEYOND = 0.01
"""The share of a column's density that lies outside its range, so that no new row is impossible."""

POWER = 3
"""The tails are Pareto's with this index, the least whole one that leaves them a variance."""


def _tail_scale(width: Float[Array, " d"]) -> Float[Array, " d"]:
    """The one at which the density has no jump."""
    return POWER * width * BEYOND / (1 - BEYOND) / 2


class Plateau(dist.Distribution):
    """Of one cell."""

    support = dist.constraints.real
    arg_constraints: ClassVar = {"center": dist.constraints.real, "width": dist.constraints.positive}

    def __init__(self, center: Float[Array, " d"], width: Float[Array, " d"]) -> None:
        self.center, self.width = center, width
        super().__init__(center.shape, validate_args=False)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "... d"]:
        xp = (value + self.center).__array_namespace__()
        excess = xp.maximum(abs(value - self.center) - self.width / 2, 0)
        return xp.log((1 - BEYOND) / self.width) - (POWER + 1) * xp.log1p(excess / _tail_scale(self.width))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d"]:
        signed = jax.random.uniform(key, self.shape(sample_shape), minval=-1, maxval=1)
        excess = _tail_scale(self.width) * (((1 - abs(signed)) / BEYOND) ** (-1 / POWER) - 1)
        inside = jnp.minimum(abs(signed) / (1 - BEYOND), 1) * self.width / 2
        return self.center + jnp.sign(signed) * (inside + jnp.maximum(excess, 0))


@stored("box")
@pytree
class Box(Fixed):
    """It stands where `Contaminated` has a wide Gaussian. Its ends are read from the rows, and then fixed."""

    center: Float[Array, " d"]
    width: Float[Array, " d"]

    @classmethod
    def around(cls, scaled: Float[Array, "n d"]) -> Self:
        values = np.nan_to_num(scaled)
        return cls((values.max(0) + values.min(0)) / 2, np.maximum(np.ptp(values, axis=0), 1.0))

    @property
    def n_parameters(self) -> int:
        return 2 * len(self.width)

    def _log_density(self, rows: Float[Array, "n d"]) -> Float[Array, " n"]:
        return rows.__array_namespace__().nansum(Plateau(self.center, self.width).log_prob(rows), axis=-1)

    def kernel(self, coefficients: Float[Array, "C 0"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            return self._log_density(rows.T)[None].astype(rows.dtype), lambda shares: shares[:, :0]

        return kernel

    def predictive(self, point: bool) -> Density:
        return self._log_density

    def sites(self, layout: Layout) -> dist.Distribution:
        return dist.Independent(Plateau(self.center, self.width), 1)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return type(self)(center + unit * self.center, unit * self.width)
