"""Counts of patterns: a row holds how often each pattern of each codebook occurs in a stretch of a series.

Neighbouring windows overlap, so a codebook's counts vary more than a multinomial's. Divided by their
`dispersion` they count independent windows. Every codebook describes the same stretch, so to add their
evidence would count it many times: their terms of the bound are averaged, with the weights `share`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import digamma, gammaln
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Density, Kernel, RowEmission, Sites, linear_kernel
from .columns import Scaling

FIRMNESS = 1000.0
"""The concentration of the moves between regimes. Were they free, each change would make the next cheaper."""

ABSENT = 1e-6
"""The concentration on the slots that a small codebook leaves empty."""


def _stirling(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log Γ(x) less a constant, to 1e-4, by a series that is cheaper than `gammaln`."""
    y = x + 2
    return (y - 0.5) * jnp.log(y) - y + (1 - 1 / (30 * y * y)) / (12 * y) - jnp.log(x * (x + 1))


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
class Patterns(RowEmission):
    """For each of V codebooks, the frequencies of its M patterns ~ Dirichlet(concentration)."""

    concentration: Float[Array, "*batch V M"]
    dispersion: Float[Array, " V"]
    share: Float[Array, " V"]
    n_hyperparameters = 1
    is_discrete = True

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
    def statistics_shape(self) -> tuple[int, ...]:
        return (len(self.share) * self.concentration.shape[-1],)

    @property
    def n_parameters(self) -> int:
        return self.n_statistics - len(self.share)

    def _flat(self, table: Float[Array, "... V M"]) -> Float[Array, "... F"]:
        return table.reshape(*table.shape[:-2], self.n_statistics)

    @property
    def _total(self) -> Float[Array, "*batch V 1"]:
        return self.concentration.sum(-1, keepdims=True)

    @property
    def weight(self) -> Float[Array, " F"]:
        """Of one count in the bound."""
        return (self.share / self.dispersion).repeat(self.concentration.shape[-1])

    @property
    def mean(self) -> Float[Array, "*batch F"]:
        return self._flat(self.concentration / self._total)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """α = α0 + counts / dispersion."""
        counts = statistics.reshape(*statistics.shape[:-1], len(self.share), -1)
        return replace(self, concentration=self.concentration + counts / self.dispersion[:, None])

    def _expected_log(self, point: bool) -> Float[Array, "*batch V M"]:
        log = jnp.log if point else digamma
        return log(self.concentration) - log(self._total)

    def _log_beta(self, log_gamma: Callable[[Array], Array] = gammaln) -> Float[Array, "*batch V"]:
        return log_gamma(self.concentration).sum(-1) - log_gamma(self._total[..., 0])

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        return self._flat(self._expected_log(point)) * self.weight

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return linear_kernel(coefficients, lambda counts: counts)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        logs = self._expected_log(point)
        if point:
            return (prior.concentration * (prior._expected_log(point) - logs)).sum(-1) @ self.share
        gained = ((self.concentration - prior.concentration) * logs).sum(-1)
        return (prior._log_beta() - self._log_beta() + gained) @ self.share

    def log_evidence(self, counts: Float[Array, "... F"]) -> Float[Array, "... V"]:
        """Of these counts under one regime, when `self` is the prior: log B(α) − log B(α0) by codebook."""
        log_gamma = _stirling if counts.dtype == jnp.float32 else gammaln
        return self.update(counts)._log_beta(log_gamma) - self._log_beta(log_gamma)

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

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return np.sqrt(self._flat(sites["frequencies"]))

    def strengthened(self, *factors: float) -> Self:
        return replace(self, concentration=self.concentration * factors[0])

    def scaled(self, share: float) -> Self:
        return self.strengthened(share)
