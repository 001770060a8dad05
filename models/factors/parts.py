"""Any number of independent factors, with their statistics side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro import handlers

from ..tree import Array, pytree
from .base import Sites
from .composite import Composite


def sites_of_part(sites: Sites, number: int) -> Sites:
    return {
        name.partition("/")[2]: draws for name, draws in sites.items() if name.startswith(f"part{number}/")
    }


def slices_of(sizes: Sequence[int]) -> list[slice]:
    ends = np.cumsum(sizes).tolist()
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]


@pytree
class Parts(Composite):
    """The sites of each lie in a scope of its own."""

    parts: tuple[Any, ...]

    @property
    def _factors(self) -> list[Any]:
        return list(self.parts)

    def _with_factors(self, factors: list[Any], **fields: Any) -> Self:
        return replace(self, parts=tuple(factors), **fields)

    def _cut(self, statistics: Float[Array, "... F"]) -> list[Array]:
        return [statistics[..., each] for each in slices_of([part.n_statistics for part in self.parts])]

    def _scoped(self, function: Callable[[Any], Any]) -> list[Any]:
        return [handlers.scope(function, f"part{number}")(part) for number, part in enumerate(self.parts)]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (sum(part.n_statistics for part in self.parts),)

    @property
    def is_tame(self) -> bool:
        return all(part.is_tame for part in self.parts)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return self._mapped(lambda part, own: part.update(own), self._cut(statistics))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        return jnp.concatenate([part.coefficients(point) for part in self.parts], axis=-1)

    def given_shared(self) -> Self:
        return replace(self, parts=tuple(self._scoped(lambda part: part.given_shared())))

    def moment_matched(self, sites: Sites) -> Self:
        return self._mapped(
            lambda part, number: part.moment_matched(sites_of_part(sites, number)), range(len(self.parts))
        )

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        found = [part.traits(sites_of_part(sites, number)) for number, part in enumerate(self.parts)]
        # Covariates have no sites, and so no axis over the draws.
        return np.concatenate([each for each in found if each.shape[-1]], axis=-1)

    def strengthened(self, *factors: float) -> Self:
        return self.scaled(factors[0]) if factors[0] > 1 else self
