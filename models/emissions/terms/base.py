"""What the terms share: each is a family that leaves to its `core` whatever it does not change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.rows import rows_from
from ...layout import Layout
from ...tree import Array
from ...weights.beta import Weights
from ..base import Density, Kernel, RowEmission, Sites
from ..columns import Sample, Scaling


def beta(shape: tuple[int, ...], happens: float = 0.5, otherwise: float = 0.5) -> Weights:
    """*Host.* The prior of so many probabilities, each the first of two weights. By default Jeffreys'."""
    return Weights.dirichlet(np.tile([happens, otherwise], (*shape, 1)), np.arange(2), 2)


class Altered(dist.Distribution):
    """The distribution of a term's rows, given that of its core's."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, core: dist.Distribution, layout: Layout) -> None:
        self.core, self.layout = core, layout
        super().__init__(core.batch_shape, core.event_shape, validate_args=False)

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        """The core's draws as they are recorded."""
        raise NotImplementedError

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n d"]:
        own, key = jax.random.split(key)
        rows = rows_from(self.core, self.batch_shape, key, component, history, given)
        return self.altered(own, rows.astype(float), component)


class Term(RowEmission):
    """Its statistics and its design begin with the core's."""

    core: Any

    def __getattr__(self, name: str) -> Any:
        """The core's own fields, such as a Gaussian's `precision`."""
        if name == "core" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.core, name)

    def _with(self, core: Any, **fields: Any) -> Self:
        return replace(self, core=core, **fields)  # type: ignore[type-var]

    def _cut(self, statistics: Float[Array, "... F"]) -> tuple[Array, Array]:
        return statistics[..., : self.core.n_statistics], statistics[..., self.core.n_statistics :]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return self.core.statistics_shape

    @property
    def n_parameters(self) -> int:
        return self.core.n_parameters

    @property
    def n_shared(self) -> int:
        return self.core.n_shared

    @property
    def n_learnt(self) -> int:
        return self.core.n_learnt

    @property
    def n_hyperparameters(self) -> int:  # type: ignore[override]
        return self.core.n_hyperparameters

    @property
    def order(self) -> int:
        return self.core.order

    @property
    def is_conjugate(self) -> bool:
        return self.core.is_conjugate

    @property
    def is_conditional(self) -> bool:
        return self.core.is_conditional

    @property
    def is_tame(self) -> bool:
        return self.core.is_tame

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.core.mean

    def covariance(self) -> Float[Array, "..."]:
        return self.core.covariance()

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        self.core.check(values, columns)

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return self.core.design(rows, steps)

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return self.core.locate(design)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.core.floats_per_row(n_components, n_patterns) + n_components

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return self._with(self.core.update(statistics))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        return self.core.coefficients(point)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return self.core.kernel(coefficients, patterns)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        return self.core.kl_divergence(prior.core, point)

    def given_shared(self) -> Any:
        return self._with(self.core.given_shared())

    def sites(self, layout: Layout) -> dist.Distribution:
        return self.core.sites(layout)

    def guide(self, name: str) -> Self:
        return self._with(self.core.guide(name))

    def moment_matched(self, sites: Sites) -> Self:
        return self._with(self.core.moment_matched(sites))

    def apart(self, posterior: Self) -> Self:
        return self._with(self.core.apart(posterior.core))

    def learnt(self, posterior: Self) -> Self:
        return self._with(self.core.learnt(posterior.core))

    def strengthened(self, *factors: float) -> Self:
        return self._with(self.core.strengthened(*factors))

    def scaled(self, share: float) -> Self:
        return self._with(self.core.scaled(share))

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return self._with(self.core.rescaled(center, unit))

    def shown(self) -> RowEmission:
        return self._with(self.core.shown())

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return self.core.is_collapsed(sample)

    def predictive(self, point: bool) -> Density:
        return self.core.predictive(point)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return self.core.filled(rows, shares)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self.core.moments(sites, scaling)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling)

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return self.core.summary(sites, scaling, columns)

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return self.core.traits(sites)


class WithShares(Term):
    """A term with m probabilities for each component. Its own statistics count each event and its absence."""

    shares: Weights
    site: ClassVar[str]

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
        logs = self.shares.expected_log(point)
        return jnp.concatenate([self.core.coefficients(point), logs.reshape(*logs.shape[:-2], -1)], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        return self.core.kl_divergence(prior.core, point) + self.shares.kl_divergence(
            prior.shares, point
        ).sum(-1)

    def _drawn_shares(self) -> Float[Array, "*batch m 2"]:
        return numpyro.deterministic(self.site, self.shares.sample(self.site, event_dim=2))

    def guide(self, name: str) -> Self:
        return self._with(self.core.guide(name), shares=self.shares.guide(f"{name}.{self.site}"))

    def moment_matched(self, sites: Sites) -> Self:
        shares = self.shares.moment_matched(sites[f"{self.site}_sticks"])
        return self._with(self.core.moment_matched(sites), shares=shares)

    def scaled(self, share: float) -> Self:
        return self._with(self.core.scaled(share), shares=self.shares.scaled(share))
