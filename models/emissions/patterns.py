"""Counts of patterns: a row holds how often each pattern of each codebook occurs in a stretch of a series.

Neighbouring windows overlap, so a codebook's counts vary more than a multinomial's. Divided by their
`dispersion` they count independent windows. Every codebook describes the same stretch, so to add their
evidence would count it many times: their terms of the bound are averaged, with the weights `share`.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..factors.base import Sites
from ..factors.frequencies import Frequencies
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Density, RowEmission
from .columns import Scaling

FIRMNESS = 1000.0
"""The concentration of the moves between regimes. Were they free, each change would make the next cheaper."""

ABSENT = 1e-6
"""The concentration on the slots that a small codebook leaves empty."""


class PatternCounts(dist.Distribution):
    """Windows that draw their patterns independently, scored by their counts, which need not be whole."""

    pytree_data_fields = ("frequencies", "weight")
    support = dist.constraints.independent(dist.constraints.nonnegative, 1)

    def __init__(self, frequencies: Float[Array, "*batch F"], weight: Float[Array, " F"]) -> None:
        self.frequencies, self.weight = frequencies, weight
        super().__init__(frequencies.shape[:-1], frequencies.shape[-1:], validate_args=False)

    def log_prob(self, value: Float[Array, "... F"], intermediates: object = None) -> Float[Array, "..."]:
        return (value * self.weight * jnp.log(self.frequencies)).sum(-1)


@stored("patterns")
@pytree
class Patterns(Frequencies, RowEmission):
    @classmethod
    def around(
        cls, counts: Float[Array, "B V M"], dispersion: ArrayLike, weight: float, exists: Array = True
    ) -> Self:
        """*Host.* The prior that `weight` average blocks of these would give, on the patterns that exist."""
        dispersion = np.asarray(dispersion, float)
        typical = np.maximum(counts.sum(0), 1) / len(counts) / dispersion[:, None]
        share = np.full(len(dispersion), 1 / len(dispersion))
        return cls(np.where(exists, weight * typical, ABSENT), dispersion, share)

    @property
    def mean(self) -> Float[Array, "*batch F"]:
        return self._flat(self.concentration / self._total)

    def sites(self, layout: Layout) -> dist.Distribution:
        frequencies = numpyro.sample("frequencies", dist.Dirichlet(self.concentration).to_event(1))
        return PatternCounts(self._flat(frequencies), self.weight)

    def predictive(self, point: bool) -> Density:
        return lambda design: (np.log(self.mean) * self.weight) @ design.T

    def covariance(self) -> Float[Array, "*batch F"]:
        return self.mean * (1 - self.mean)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {"frequencies": (("codebook", "pattern"), sites["frequencies"])}

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... F"], Float[Array, "... F"]]:
        frequencies = self._flat(sites["frequencies"])
        return frequencies, frequencies * (1 - frequencies)
