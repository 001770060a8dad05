"""The Dirichlet factor of categories, and the Beta factor of events beside another factor."""

import math
from dataclasses import replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float

from ..tree import Array, pytree
from ..weights.beta import Weights
from .base import Sites
from .composite import Composite, Nested


@pytree
class Shares(Composite):
    """The probabilities of L levels in each of d columns. The statistics count the levels."""

    shares: Weights

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.shares.concentration.shape[-2:]

    @property
    def at_sites(self) -> dict[str, str]:
        return {"shares": "shares"}

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (math.prod(self._shape),)

    @property
    def n_parameters(self) -> int:
        return self.n_statistics - self._shape[0]

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return replace(
            self, shares=self.shares.update(statistics.reshape(*statistics.shape[:-1], *self._shape))
        )

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        logs = self.shares.expected_log(point)
        return logs.reshape(*logs.shape[:-2], -1)

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return sites["shares"].reshape(*sites["shares"].shape[:-2], -1)


class WithShares(Nested):
    """m probabilities for each component. Its own statistics count each event and its absence."""

    shares: Weights
    site: ClassVar[str]

    @property
    def _log_measure(self) -> Float[Array, "#m #2"]:
        """What an event and its absence add to the log density, beyond their log probabilities."""
        return np.zeros((1, 1))

    @property
    def at_sites(self) -> dict[str, str]:
        return {"shares": self.site}

    @property
    def _n_shares(self) -> int:
        return self.shares.concentration.shape[-2]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.core.n_statistics + 2 * self._n_shares,)

    @property
    def n_parameters(self) -> int:
        return self.core.n_parameters + self._n_shares

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        of_core, counts = self._cut(statistics)
        shares = self.shares.update(counts.reshape(*counts.shape[:-1], -1, 2))
        return self._with(self.core.update(of_core), shares=shares)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        logs = self.shares.expected_log(point) + self._log_measure
        return jnp.concatenate([self.core.coefficients(point), logs.reshape(*logs.shape[:-2], -1)], axis=-1)

    def _drawn_shares(self) -> Float[Array, "*batch m 2"]:
        return numpyro.deterministic(self.site, self.shares.sample(self.site, event_dim=2))
