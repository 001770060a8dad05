"""Sources as Gaussian offsets from a shared background, seen through measurements of known precision.

A source has an offset μ_g of d numbers for each of the background's G components, with independent
Gaussian priors. A row stands for a block of frames. For each component it holds a precision p_g and
a measurement y_g ~ N(μ_g, I / p_g): the mean of the block's whitened frames that fell to the component.
An embedding under a PLDA is the case G = 1.

Correlated frames and a block's own random offset both only lower p_g, so the bound stays a true
bound, for the measurements given their precisions.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float, Int

from ..distributions.normal import LOG_2PI
from ..factors.independent import IndependentNormals, by_group
from ..layout import Layout
from ..tree import Array, pytree
from .base import Emission


def measurement_rows(precision: Float[Array, "n G"], value: Float[Array, "n G d"]) -> Float[Array, "n w"]:
    """*Host.* The rows that `Offsets` reads. A precision of zero says that nothing was measured."""
    return np.concatenate([precision, value.reshape(len(value), -1)], axis=1, dtype=float)


class _Measured(dist.Distribution):
    """The measurements of a row given its precisions. A simulated row has precisions of one."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("offsets",)

    def __init__(self, offsets: Float[Array, "*batch G d"]) -> None:
        self.offsets = offsets
        *batch, groups, d = offsets.shape
        super().__init__(tuple(batch), (groups * (d + 1),), validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... w"]:
        value = self.offsets + jax.random.normal(key, sample_shape + self.offsets.shape)
        return jnp.concatenate([jnp.ones(value.shape[:-1]), value.reshape(*value.shape[:-2], -1)], axis=-1)

    def log_prob(self, value: Float[Array, "... w"], intermediates: object = None) -> Float[Array, "..."]:
        precision, measured = by_group(value, self.offsets.shape[-2])
        seen = precision[..., None] > 0
        deviation = jnp.where(seen, precision[..., None], 1.0) ** -0.5
        terms = dist.Normal(self.offsets, deviation, validate_args=False).log_prob(measured)
        return jnp.where(seen, terms, 0.0).sum((-2, -1))


@pytree
class Offsets(IndependentNormals, Emission):
    @classmethod
    def centered(cls, variance: Float[Array, "G d"]) -> Self:
        """*Host.* The prior under which sources scatter around the background with these variances."""
        return cls(np.zeros(np.shape(variance)), np.asarray(variance, float))

    def design(self, rows: Float[Array, "n w"], steps: Int[Array, " n"]) -> Float[Array, "n F"]:
        """The features themselves: the log density at μ = 0, each p_g, and each p_g y_g."""
        precision, value = by_group(rows, self.n_groups)
        weighted = precision[..., None] * value
        volume = np.log(np.where(precision > 0, precision, 1.0)) - LOG_2PI * (precision > 0)
        at_zero = (value.shape[-1] * volume.sum(1) - np.einsum("ngd,ngd->n", weighted, value)) / 2
        return np.column_stack([at_zero, precision, weighted.reshape(len(rows), -1)])

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n m"]:
        """The direction of the offset that each row alone suggests: its length mostly reflects precision."""
        precision, weighted = by_group(design[:, 1:], self.n_groups)
        precision = precision[..., None]
        shrunk = (weighted - precision * self.mean) / (precision + 1 / self.variance)
        points = (shrunk * np.sqrt(precision.mean(0))).reshape(len(design), -1)
        return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-300)

    def sites(self, layout: Layout) -> dist.Distribution:
        normal = dist.Normal(self.mean, jnp.sqrt(self.variance), validate_args=False)
        return _Measured(numpyro.sample("offsets", normal.to_event(2)))
