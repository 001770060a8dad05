"""Independent factors as one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Float

from ..tree import Array, pytree
from .base import Factor, Sites


class Composite(Factor):
    """Its factors are its fields. Each draws at its own sites, or at the one that `at_sites` gives it."""

    nested: ClassVar[tuple[str, ...]] = ()
    """The fields that hold a `Factor`. The first tells the components apart, and is the one to strengthen."""

    @property
    def at_sites(self) -> dict[str, str]:
        """The site of each field that holds `Weights` or `Coefficients`, one for each column."""
        return {}

    @property
    def _factors(self) -> list[Any]:
        return [getattr(self, field) for field in self.nested]

    def _with_factors(self, factors: list[Any], **fields: Any) -> Self:
        return replace(self, **dict(zip(self.nested, factors, strict=True)), **fields)  # type: ignore[type-var]

    def _each(self, function: Callable[..., Any], *others: Any) -> list[Any]:
        return [function(*arguments) for arguments in zip(self._factors, *others, strict=True)]

    def _mapped(self, function: Callable[..., Any], *others: Any, **fields: Any) -> Self:
        return self._with_factors(self._each(function, *others), **fields)

    def _each_at_site(self, function: Callable[[Any, str], Any]) -> dict[str, Any]:
        return {field: function(getattr(self, field), site) for field, site in self.at_sites.items()}

    @property
    def n_parameters(self) -> int:
        return sum(factor.n_parameters for factor in self._factors)

    @property
    def n_shared(self) -> int:
        return sum(factor.n_shared for factor in self._factors)

    @property
    def n_learnt(self) -> int:
        return sum(factor.n_learnt for factor in self._factors)

    @property
    def n_hyperparameters(self) -> int:  # type: ignore[override]
        return self._factors[0].n_hyperparameters if self.nested else 1

    @property
    def learns_by_ascent(self) -> bool:
        return all(factor.learns_by_ascent for factor in self._factors)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        terms = self._each(lambda factor, before: factor.kl_divergence(before, point), prior._factors)
        pairs = [(getattr(self, field), getattr(prior, field)) for field in self.at_sites]
        return sum(terms) + sum(own.kl_divergence(before, point).sum(-1) for own, before in pairs)

    def guide(self, name: str) -> Self:
        own = self._each_at_site(lambda factor, site: factor.guide(f"{name}.{site}"))
        names = [f"{name}.{number}" for number in range(len(self._factors))]
        return self._mapped(lambda factor, below: factor.guide(below), names, **own)

    def moment_matched(self, sites: Sites) -> Self:
        own = self._each_at_site(lambda factor, site: factor.matched_to(site, sites))
        return self._mapped(lambda factor: factor.moment_matched(sites), **own)

    def scaled(self, share: float) -> Self:
        own = self._each_at_site(lambda factor, _: factor.scaled(share))
        return self._mapped(lambda factor: factor.scaled(share), **own)

    def strengthened(self, *factors: float) -> Self:
        if not self.nested:
            return self.scaled(factors[0])
        first, *others = self._factors
        return self._with_factors([first.strengthened(*factors), *others])

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return self._factors[0].traits(sites)

    def given_shared(self) -> Any:
        return self._mapped(lambda factor: factor.given_shared())

    def apart(self, posterior: Self) -> Self:
        return self._mapped(lambda factor, later: factor.apart(later), posterior._factors)

    def learnt(self, posterior: Self) -> Self:
        return self._mapped(lambda factor, later: factor.learnt(later), posterior._factors)

    def without_noise(self) -> Self:
        return self._mapped(lambda factor: factor.without_noise())


class Nested(Composite):
    """A factor around its `core`, whose statistics come first."""

    nested: ClassVar[tuple[str, ...]] = ("core",)
    core: Any

    def _with(self, core: Any, **fields: Any) -> Self:
        return replace(self, core=core, **fields)  # type: ignore[type-var]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return self.core.statistics_shape

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return self._with(self.core.update(statistics))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        return self.core.coefficients(point)

    def _cut(self, statistics: Float[Array, "... F"]) -> tuple[Array, Array]:
        return statistics[..., : self.core.n_statistics], statistics[..., self.core.n_statistics :]


@pytree
class OfLogarithms(Composite):
    """The statistics are those of `logs`, and then a Jacobian."""

    logs: Any
    nested = ("logs",)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.logs.n_statistics + 1,)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return type(self)(self.logs.update(statistics[..., :-1]))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        own = self.logs.coefficients(point)
        return jnp.concatenate([own, jnp.ones_like(own[..., :1])], axis=-1)


class Fixed(Composite):
    """The factor of what has no statistics, and so never changes."""

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (0,)

    def update(self, statistics: Float[Array, " 0"]) -> Self:
        return self

    def coefficients(self, point: bool) -> Float[Array, " 0"]:
        return jnp.zeros(0)


class FixedInEach(Fixed):
    """The same, with an empty `count` that carries the axes of the components."""

    count: Float[Array, "*batch 0"]

    def update(self, statistics: Float[Array, "*batch 0"]) -> Self:
        return self._with_factors([], count=statistics)

    def coefficients(self, point: bool) -> Float[Array, "*batch 0"]:
        return self.count

    def traits(self, sites: Sites) -> Float[Array, "*batch 0"]:
        return self.count
