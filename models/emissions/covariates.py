"""Columns that a model is given, and does not emit."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..factors.base import Sites
from ..factors.composite import FixedInEach
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Density, Kernel, RowEmission, refuse
from .columns import Sample, Scaling
from .gaussian.spread import measure


class _Given(dist.Distribution):
    """Columns that have no density, and are copied where others are drawn."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, width: int) -> None:
        super().__init__((), (width,), validate_args=False)

    def log_prob(self, value: Float[Array, "... c"], intermediates: object = None) -> Float[Array, "..."]:
        return jnp.zeros(value.shape[:-1])

    def simulate(self, key: Array, component: Array, history: Array | None, known: Array) -> Array:
        return jnp.asarray(known)


@stored("covariates")
@pytree
class Covariates(FixedInEach, RowEmission):
    """It only carries them into the design, standardised. They add nothing to a density, nor a Jacobian."""

    center: Float[Array, " c"]
    unit: Float[Array, " c"]
    count: Float[Array, "*batch 0"]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        scaling = measure(sample).scaling
        return cls(scaling.center, scaling.unit, np.zeros(0))

    is_conditional = True

    def check(self, values: Float[Array, "n c"], columns: Sequence[str]) -> None:
        refuse(
            np.isnan(values), values, columns, "but a covariate cannot be missing. Fill it, or drop the row."
        )

    def design(self, rows: Float[Array, "n c"], steps: Int[Array, " n"]) -> Float[Array, "n c"]:
        return (rows - self.center) / self.unit

    def in_data_units(self, coefficients: Float[Array, "... 1+c"]) -> Float[Array, "... 1+c"]:
        slopes = coefficients[..., 1:] / self.unit
        return np.concatenate([coefficients[..., :1] - slopes @ self.center[:, None], slopes], axis=-1)

    def locate(self, design: Float[Array, "n c"]) -> Float[Array, "n 0"]:
        return design[:, :0]

    def kernel(self, coefficients: Float[Array, "C 0"], patterns: Bool[Array, "P c"] | None) -> Kernel:
        return lambda rows, pattern: (jnp.zeros((1, 1), rows.dtype), lambda shares: coefficients)

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Given(len(self.center))

    def predictive(self, point: bool) -> Density:
        return lambda design: self.count @ design[:, :0].T

    @property
    def mean(self) -> Float[Array, "*batch c"]:
        return self.center + self.count.sum(-1, keepdims=True)

    def covariance(self) -> Float[Array, "*batch c"]:
        return self.unit**2 + 0 * self.mean

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... c"], Float[Array, "... c"]]:
        return self.mean, self.covariance()

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return {}
