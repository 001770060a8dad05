"""A fitted model, whichever method fitted it: all that prediction, export and saving need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from ...models.emissions.base import RowEmission
from ...models.model import Factors, Model, Potentials, Statistics
from ...models.tree import Array
from ...models.weights.beta import Weights
from ..data.rows import Rows
from ..data.shards import Data, Scaling
from ..vbem import slots
from . import predictive
from .decode import potentials_of

UNSEEN = 5.0
"""How far E log p may lie below log E p in labelling. A tiny concentration puts it thousands below."""

CERTAIN = 1e12
"""A posterior with this multiple of its weight draws nothing but its mode."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model without padding and its posterior, both in scaled units.

    `point` means that the posterior stands for its mode. `statistics` let a stream continue. `draws`
    of the program's sites, shaped (chain, draw, …), are there if the posterior only approximates them.
    """

    model: Model
    posterior: Factors
    scaling: Scaling
    point: bool = False
    statistics: Statistics | None = None
    draws: dict[str, Array] | None = None

    @cached_property
    def potentials(self) -> Potentials:
        """For labelling rows: the E-step's own, except that a step never seen stays possible."""
        own, means = (potentials_of(self.posterior, point=point) for point in (self.point, True))
        if own.log_transitions is None or means.log_transitions is None:
            return own
        return replace(
            own,
            log_weights=np.maximum(own.log_weights, means.log_weights - UNSEEN),
            log_transitions=np.maximum(own.log_transitions, means.log_transitions - UNSEEN),
        )

    @property
    def emission(self) -> RowEmission:
        """The posterior of the emission, in scaled units."""
        assert isinstance(self.posterior.emission, RowEmission)
        return self.posterior.emission

    def data(self, rows: Rows) -> Data:
        return prepare(rows, self.model, self.scaling)

    def relabelled(self, order: Int[Array, " size"]) -> Self:
        """The same fit, in which state k is the former `order[k]`. Any padding goes."""
        model, posterior = slots.relabelled(self.model, self.posterior, order)
        share = np.eye(self.model.capacity)[order]
        return replace(
            self,
            model=model,
            posterior=posterior,
            statistics=self.statistics and slots.project(self.statistics, share),
        )

    def canonical_order(
        self, labels: Int[Array, " n"], weight: Array | None, pinned: int = 0
    ) -> Int[Array, " size"]:
        """States with known labels first, then those that label most rows, then by their first mean."""
        size = self.model.size
        counts = np.bincount(labels, weight, size)[:size].astype(float)
        counts[:pinned] = np.inf
        place = self.emission.mean[:size].reshape(size, -1)[:, 0]
        return np.lexsort((np.where(np.arange(size) < pinned, 0.0, place), -counts))

    def parameter_draws(self, n_draws: int, seed: int) -> dict[str, Array]:
        """Posterior draws of the program's sites, in scaled units."""
        if self.draws is not None:
            flat = {name: value.reshape(-1, *value.shape[2:]) for name, value in self.draws.items()}
            held = len(flat["covariances"])
            index = np.random.default_rng(seed).choice(held, n_draws, replace=n_draws > held)
            return {name: value[index] for name, value in flat.items()}
        return predictive.draw_sites(self._certain() if self.point else self.posterior, seed, n_draws=n_draws)

    def _certain(self) -> Factors:
        def sharpen(weights: Weights) -> Weights:
            return replace(
                weights, concentration=weights.concentration * CERTAIN, remainder=weights.remainder * CERTAIN
            )

        q = self.posterior
        transitions, mixing = (weights and sharpen(weights) for weights in (q.transitions, q.mixing))
        return Factors(sharpen(q.weights), transitions, mixing, self.emission.vanishing(CERTAIN))

    def in_data_units(self, sites: dict[str, Array]) -> dict[str, Float[Array, "..."]]:
        """The parameters that users know, from draws of the sites."""
        weights = {
            name: sites[name] for name in ("weights", "startprob", "transmat", "mixing") if name in sites
        }
        return weights | self.emission.rescaled_draws(sites, self.scaling.center, self.scaling.unit)


def prepare(rows: Rows, model: Model, scaling: Scaling) -> Data:
    """Shard the rows where they lie: on this machine, or on a Dask cluster."""
    if hasattr(rows.values, "dask"):
        from ..data.distributed import DistributedData

        return DistributedData(rows, model, scaling)
    return Data(rows, model, scaling)
