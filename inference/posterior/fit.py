"""A fit, by whichever method: all that the search, prediction, export and saving need."""

from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from ...models.emissions.base import RowEmission
from ...models.emissions.columns import Scaling
from ...models.factors.base import Sites
from ...models.model import Factors, Model, Potentials, Statistics
from ...models.tree import Array
from ..background.effects import Effects
from ..background.errors import moved
from ..background.residuals import Residuals
from ..background.tracking import Background
from ..data.placement import prepare
from ..data.rows import Rows
from ..data.shards import Data
from ..vbem import slots
from . import alignment, predictive
from .decode import potentials_of

UNSEEN = 5.0
"""How far E log p may lie below log E p in labelling. A tiny concentration puts it thousands below."""

CERTAIN = 1e12
"""A posterior with this multiple of its weight draws nothing but its mode."""


class Outcome(StrEnum):
    """How a fit ended."""

    CONVERGED = "converged"
    OUT_OF_ITERATIONS = "out of iterations"
    BOUND_FELL = "the bound fell"
    CHAINS_DISAGREE = "the chains disagree"


@dataclass(frozen=True, eq=False)
class Fit:
    """A model and q(θ), both in scaled units.

    `point` means that the posterior stands for its mode. `statistics` are those of the E-step that
    followed it, from which VBEM can go on; SVI and NUTS have none. `draws` of the program's sites, shaped
    (chain, draw, …), are there if the posterior only has their moments. The `trace` of the bound is in the
    data's units, and ends with this posterior's. `prior_cost` is what it has paid for learnt
    hyperparameters, and for a `baseline`, under which it is a fit of the residuals.
    """

    model: Model
    posterior: Factors
    potentials: Potentials
    scaling: Scaling
    point: bool = False
    statistics: Statistics = None  # type: ignore[assignment]
    _: KW_ONLY
    draws: Sites | None = None
    trace: tuple[float, ...] = ()
    kl_divergence: float = 0.0
    prior_cost: float = 0.0
    baseline: Background | Effects | None = None
    outcome: Outcome = Outcome.CONVERGED
    labels: Float[Array, "n K"] | None = None

    @classmethod
    def of(
        cls, model: Model, posterior: Factors, scaling: Scaling, point: bool = False, *rest: Any, **named: Any
    ) -> Self:
        return cls(model, posterior, potentials_of(posterior, point=point), scaling, point, *rest, **named)

    @property
    def bound(self) -> float:
        return self.trace[-1]

    @cached_property
    def labelling(self) -> Potentials:
        """The E-step's potentials, except that a step never seen stays possible."""
        own, q = self.potentials, self.posterior
        if q.transitions is None or own.log_transitions is None or own.varying:
            return own
        start, moves = (predictive.log_mean(weights) - UNSEEN for weights in (q.weights, q.transitions))
        return Potentials(
            np.maximum(own.log_weights, start), np.maximum(own.log_transitions, moves), own.coefficients
        )

    @property
    def emission(self) -> RowEmission:
        """The posterior of the emission, in scaled units."""
        assert isinstance(self.posterior.emission, RowEmission)
        return self.posterior.emission

    @property
    def in_data_units(self) -> RowEmission:
        return self.emission.rescaled(self.scaling.center, self.scaling.unit)

    def residuals(self, rows: Rows, causal: bool = False) -> Rows:
        """The rows less any baseline. If `causal`, that of a row depends only on the rows before it."""
        is_done = self.baseline is None or isinstance(rows, Residuals)
        return rows if is_done else self.baseline.residuals(rows, causal)  # type: ignore[union-attr]

    def data(self, rows: Rows, causal: bool = False) -> Data:
        return prepare(self.residuals(rows, causal), self.model, self.scaling)

    def reported(self, sites: Sites, seed: int) -> Sites:
        """These draws, with the doubt about the coefficients that a baseline's residuals do not show."""
        if self.baseline is None:
            return sites
        n_draws, rng = len(sites[self.model.structure.site]), np.random.default_rng(seed)
        errors = self.baseline.level_draws(self.in_data_units.mean, n_draws, rng)
        return moved(sites, self.emission, errors / self.scaling.unit[:, None])

    def relabelled(self, order: Int[Array, " size"]) -> Self:
        """The same fit, in which state k is the former `order[k]`. Slots that it leaves out go."""
        model, posterior = slots.relabelled(self.model, self.posterior, order)
        return replace(
            self,
            model=model,
            posterior=posterior,
            potentials=potentials_of(posterior, point=self.point),
            statistics=self.statistics and slots.project(self.statistics, np.eye(self.model.capacity)[order]),
            draws=self.draws and alignment.reordered(self.draws, order),
            labels=None,
        )

    def canonical_order(
        self, labels: Int[Array, " n"], weight: Array | None, pinned: int = 0
    ) -> Int[Array, " size"]:
        """States with known labels first, then those that label most rows, then by their first mean."""
        size = self.model.size
        counts = np.bincount(labels, weight, size)[:size].astype(float)
        counts[:pinned] = np.inf
        place = self.emission.split()[1].mean[:size].reshape(size, -1)[:, 0]
        return np.lexsort((np.where(np.arange(size) < pinned, 0.0, place), -counts))

    def parameter_draws(self, n_draws: int, seed: int) -> Sites:
        """Posterior draws of the program's sites, in scaled units."""
        if self.draws is not None:
            flat = alignment.pooled(self.draws)
            held = len(jax.tree.leaves(flat)[0])
            index = np.random.default_rng(seed).choice(held, n_draws, replace=n_draws > held)
            return {name: value[index] for name, value in flat.items()}
        parts = vars(self.posterior).values()
        q = Factors(*(part and part.scaled(CERTAIN) for part in parts)) if self.point else self.posterior
        return predictive.draw_sites(q, seed, n_draws=n_draws)
