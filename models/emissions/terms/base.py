"""What the terms share."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float, Int

from ...distributions.rows import rows_from
from ...layout import Layout
from ...tree import Array
from ...weights.beta import Weights
from ..base import RowEmission
from ..wrapper import Wrapper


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


class Term(Wrapper):
    def __getattr__(self, name: str) -> Any:
        """The core's own fields, such as a Gaussian's `precision`."""
        if name == "core" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.core, name)

    def _cut(self, statistics: Float[Array, "... F"]) -> tuple[Array, Array]:
        return statistics[..., : self.core.n_statistics], statistics[..., self.core.n_statistics :]

    @property
    def is_tame(self) -> bool:
        return self.core.is_tame

    def shown(self) -> RowEmission:
        return self._with(self.core.shown())


class WithShares(Term):
    """A term with m probabilities for each component. Its own statistics count each event and its absence."""

    shares: Weights
    site: ClassVar[str]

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
        logs = self.shares.expected_log(point)
        return jnp.concatenate([self.core.coefficients(point), logs.reshape(*logs.shape[:-2], -1)], axis=-1)

    def _drawn_shares(self) -> Float[Array, "*batch m 2"]:
        return numpyro.deterministic(self.site, self.shares.sample(self.site, event_dim=2))
