"""The factors of components that share one density of outliers, and one probability of drawing from it."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..tree import NEVER, Array, pytree, static
from ..weights.beta import Weights
from .base import SHARED, Sites
from .composite import Composite

SCOPE = f"{SHARED}/outliers"


@pytree
class Contamination(Composite):
    """`wide` and `share` belong to all components, and have seen so many `rows`. `is_held` fixes them.

    The statistics are the `core`'s, those of a component's outliers, their count, and that of its other rows.
    """

    core: Any
    wide: Any
    share: Weights
    rows: Float[Array, ""]
    is_held: bool | None = static(None)
    nested: ClassVar[tuple[str, ...]] = ("core",)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.core.n_statistics + self.wide.n_statistics + 2,)

    @property
    def n_shared(self) -> int:
        return self.core.n_shared + self.wide.n_parameters + 1

    @property
    def n_learnt(self) -> int:
        """Parameters that have no statistics are points, and so pay as hyperparameters do."""
        return self.core.n_learnt + (0 if self.wide.n_statistics else self.wide.n_parameters)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        core, own = (
            self.core.update(statistics[..., : self.core.n_statistics]),
            statistics[..., self.core.n_statistics :],
        )
        if self.is_held:
            return replace(self, core=core)
        own = own.reshape(-1, own.shape[-1]).sum(0)
        wide, share = self.wide.update(own[:-2]), self.share.update(own[-2:])
        return replace(self, core=core, wide=wide, share=share, rows=self.rows + own[-2:].sum())

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """Under the prior, which is vague, every row would seem an outlier. So a start takes none for one."""
        of_core, logs = self.core.coefficients(point), self.share.expected_log(point)
        own = jnp.append(self.wide.coefficients(point), logs.at[0].add(jnp.where(self.rows > 0, 0.0, NEVER)))
        return jnp.concatenate([of_core, jnp.broadcast_to(own, (*of_core.shape[:-1], len(own)))], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        """Each component bears an equal part of what they share."""
        own = self.core.kl_divergence(prior.core, point)
        shared = self.wide.kl_divergence(prior.wide, point) + self.share.kl_divergence(prior.share, point)
        return own + shared / own.size

    def apart(self, posterior: Self) -> Self:
        return replace(posterior, core=self.core.apart(posterior.core), rows=np.ones(()), is_held=True)

    def guide(self, name: str) -> Self:
        wide, share = self.wide.guide(f"{name}.outliers"), self.share.guide(f"{name}.outliers.share")
        return replace(self, core=self.core.guide(name), wide=wide, share=share)

    def moment_matched(self, sites: Sites) -> Self:
        own = {
            name.removeprefix(f"{SCOPE}/"): draws for name, draws in sites.items() if name.startswith(SCOPE)
        }
        wide, share = self.wide.moment_matched(own), self.share.moment_matched(own["share_sticks"])
        return replace(self, core=self.core.moment_matched(sites), wide=wide, share=share)

    def scaled(self, share: float) -> Self:
        return replace(
            self, core=self.core.scaled(share), wide=self.wide.scaled(share), share=self.share.scaled(share)
        )
