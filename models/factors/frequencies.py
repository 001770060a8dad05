"""The Dirichlet factor of the frequencies of patterns, in several codebooks at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jaxtyping import Float

from .. import free
from ..tree import TINY, Array, pytree
from .base import Factor, Sites


def _stirling(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log Γ(x) less a constant, to 1e-4, by a series that is cheaper than `gammaln`."""
    y = x + 2
    return (y - 0.5) * jnp.log(y) - y + (1 - 1 / (30 * y * y)) / (12 * y) - jnp.log(x * (x + 1))


@pytree
class Frequencies(Factor):
    """For each of V codebooks, the frequencies of its M patterns ~ Dirichlet(concentration).

    Counts are divided by their codebook's `dispersion`, and its terms of the bound have the weight `share`.
    """

    concentration: Float[Array, "*batch V M"]
    dispersion: Float[Array, " V"]
    share: Float[Array, " V"]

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

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return np.sqrt(self._flat(sites["frequencies"]))

    def guide(self, name: str) -> Self:
        return replace(self, concentration=free.scaled(f"{name}.concentration", self.concentration))

    def moment_matched(self, sites: Sites) -> Self:
        """A share with the mean m has the variance m (1 − m) / (Σα + 1)."""
        mean, variance = sites["frequencies"].mean(0) + TINY, sites["frequencies"].var(0).sum(-1) + TINY**2
        total = np.maximum((mean * (1 - mean)).sum(-1) / variance - 1, TINY)
        return replace(self, concentration=mean * total[..., None])

    def scaled(self, share: float) -> Self:
        return replace(self, concentration=self.concentration * share)
