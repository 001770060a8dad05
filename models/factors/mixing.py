"""The factors of a state's components, and of their weights within it."""

from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Float

from ..tree import Array, pytree
from ..weights.beta import Weights
from .composite import Composite


@pytree
class Mixing(Composite):
    """For each component, the statistics are its rows and then its own."""

    mixing: Weights
    components: Any
    nested = ("components",)

    @property
    def at_sites(self) -> dict[str, str]:
        return {"mixing": "mixing"}

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return self.mixing.n_categories, 1 + self.components.n_statistics

    @property
    def n_parameters(self) -> int:
        return self.mixing.n_categories * (self.components.n_parameters + 1) - 1

    def update(self, statistics: Float[Array, "*batch M F"]) -> Self:
        return type(self)(self.mixing.update(statistics[..., 0]), self.components.update(statistics[..., 1:]))

    def coefficients(self, point: bool) -> Float[Array, "*batch M F"]:
        return jnp.concatenate(
            [self.mixing.expected_log(point)[..., None], self.components.coefficients(point)], -1
        )

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        return self.mixing.kl_divergence(prior.mixing, point) + self.components.kl_divergence(
            prior.components, point
        ).sum(-1)
