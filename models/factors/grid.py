"""Factors with one parameter that has no conjugate prior, and is integrated by quadrature."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float

from ..distributions import quadrature
from ..tree import Array, pytree
from .base import Factor, Sites


class Quadrature(Factor):
    """For each of d columns, q(θ) ∝ exp(natural · terms(θ)).

    u is the log of the non-conjugate parameter, and lies within `limits`. Given u, the other is conjugate.
    """

    natural: Float[Array, "*batch d f"]
    limits: ClassVar[tuple[float, float]]
    nonconjugate: ClassVar[str]
    """The name of exp(u)."""

    @abstractmethod
    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G f"]:
        """The features' coefficients given u, averaged over the other parameter or at its best."""

    @abstractmethod
    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        """log q(u), up to a constant."""

    def _log_profile(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        """The log kernel with the other parameter at its best."""
        return (self._terms(u, True) * self.natural[..., None, :]).sum(-1)

    @property
    def _each(self) -> list[Float[Array, "*batch d 1"]]:
        return [self.natural[..., i : i + 1] for i in range(min(self.natural.shape[-1], 3))]

    def _with(self, natural: Float[Array, "*batch d f"]) -> Self:
        return replace(self, natural=natural)  # type: ignore[type-var]

    def _expected(self, point: bool) -> tuple[Float[Array, "*batch d f"], Float[Array, "*batch d"]]:
        """The coefficients, and the log normaliser or, with `point`, the peak."""
        if point:
            best = quadrature.mode(self._log_profile, *self.limits)
            terms = self._terms(best, True)[..., 0, :]
            return terms, (terms * self.natural).sum(-1)
        nodes, weights, log_total = quadrature.integrate(self._log_marginal, *self.limits)
        return (weights[..., None] * self._terms(nodes, False)).sum(-2), log_total

    @property
    def _typical(self) -> Float[Array, "*batch d"]:
        """exp E u."""
        nodes, weights, _ = quadrature.integrate(self._log_marginal, *self.limits)
        return quadrature.modules(nodes)[0].exp((nodes * weights).sum(-1))

    def _sample_nonconjugate(self) -> Float[Array, "*batch d"]:
        traced = self._with(jnp.asarray(self.natural))
        u = numpyro.sample(
            f"log_{self.nonconjugate}", quadrature.Tabulated(traced._log_marginal, *self.limits).to_event(1)
        )
        return jnp.exp(u)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        (terms, log_total), log_prior_total = self._expected(point), prior._expected(point)[1]
        return (((self.natural - prior.natural) * terms).sum(-1) - log_total + log_prior_total).sum(-1)

    def _nonconjugate_of(self, sites: Sites) -> Float[Array, "... d"]:
        return np.exp(sites[f"log_{self.nonconjugate}"])

    def scaled(self, share: float) -> Self:
        return self._with(self.natural * share)


@pytree
class Grid(Quadrature):
    """The statistics are the columns' natural parameters, and then a constant."""

    natural: Float[Array, "*batch d f"]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.natural.shape[-2] * self.natural.shape[-1] + 1,)

    @property
    def n_parameters(self) -> int:
        return 2 * self.natural.shape[-2]

    def _cells(self, design: Float[Array, "... F"]) -> Float[Array, "... d f"]:
        return design[..., :-1].reshape(*design.shape[:-1], *self.natural.shape[-2:])

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return self._with(self.natural + self._cells(statistics))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        flat = self._expected(point)[0].reshape(*self.natural.shape[:-2], -1)
        return quadrature.modules(flat)[0].concatenate([flat, flat[..., :1] ** 0], axis=-1)

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return np.append(np.log(sites["means"] + 1e-300), sites[f"log_{self.nonconjugate}"], axis=-1)
