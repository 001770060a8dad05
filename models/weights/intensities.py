"""A chain in continuous time, seen at uneven moments: it moves by exp(Q Δt), under Gamma priors on Q.

Given the whole path the intensities are conjugate, with the jumps and the time in each state as statistics.
The best q(path) is then the chain whose generator has exp E log q off the diagonal and −Σ E q on it, and
those statistics are the gradient of its log normaliser.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Bool, Float, Int
from scipy.linalg import expm

from .. import free
from ..distributions.gamma import Gamma
from ..distributions.special import digamma, gammaln
from ..tree import NEVER, TINY, Array, pytree, stored
from .varying import RowPotential, VaryingWeights

SPAN, TERMS = 4.0, 32
"""So many terms of the series give exp(Q t) to the last digit, while the fastest state makes four jumps."""

_LOG_FACTORIALS = np.cumsum(np.log(np.maximum(np.arange(TERMS), 1)))

BASE, DIGITS = 64, 3
"""Longer times are whole spans, counted in this base. A million jumps stand for any more."""


def _powers(matrix: Float[Array, "K K"], count: int) -> tuple[Float[Array, "K K"], Float[Array, "count K K"]]:
    """The power `count`, which is a power of two, and all those below it."""
    table = jnp.eye(len(matrix))[None]
    while len(table) < count:
        table, matrix = jnp.concatenate([table, table @ matrix]), matrix @ matrix
    return matrix, table


def exponentials(generator: Float[Array, "K K"], elapsed: Float[Array, " n"]) -> Float[Array, "n K K"]:
    """exp(generator · t) for each time, by uniformisation.

    No term is negative, so small probabilities keep their digits, and impossible moves stay exactly zero.
    """
    pace = jax.lax.stop_gradient(-jnp.diagonal(generator).min()) + TINY
    steps = _powers(jnp.eye(len(generator)) + generator / pace, TERMS)[1]

    def series(jumps: Float[Array, " n"]) -> Float[Array, "n K K"]:
        logs = (
            jnp.log(jumps[:, None] + jnp.finfo(jumps.dtype).tiny) * np.arange(TERMS)
            - jumps[:, None]
            - _LOG_FACTORIALS
        )
        return jnp.tensordot(jnp.exp(logs), steps, 1)

    def with_digit(unit: Array, matrices: Array, digit: Int[Array, " n"]) -> tuple[Array, Array]:
        unit, table = _powers(unit, BASE)
        return unit, (matrices[..., None] * table[digit][:, None]).sum(2)

    def step(carry: tuple[Array, Array], spans: Int[Array, " n"]) -> tuple[tuple[Array, Array], None]:
        return jax.lax.cond(spans.any(), lambda: with_digit(*carry, spans % BASE), lambda: carry), None

    spans, rest = jnp.divmod(jnp.minimum(pace * elapsed, SPAN * (BASE**DIGITS - 1)), SPAN)
    left = spans.astype(int) // BASE ** np.arange(DIGITS)[:, None]
    return jax.lax.scan(step, (series(jnp.full(1, SPAN))[0], series(rest)), left)[0][1]


def floored_log(matrices: Float[Array, "... K K"]) -> Float[Array, "... K K"]:
    is_possible = matrices > jnp.sqrt(jnp.finfo(matrices.dtype).tiny)
    return jnp.where(is_possible, jnp.log(jnp.where(is_possible, matrices, 1.0)), NEVER)


def log_exponentials(generator: Float[Array, "K K"], elapsed: Float[Array, " n"]) -> Float[Array, "n K K"]:
    return floored_log(exponentials(generator, elapsed))


def generator_of(rates: Float[Array, "... K K"]) -> Float[Array, "... K K"]:
    """Q, from the rates off its diagonal."""
    return rates - np.eye(rates.shape[-1]) * rates.sum(-1, keepdims=True)


@stored("jumps")
@pytree
class Jumps:
    """The expected jumps between the states, and the time in each."""

    counts: Float[Array, "K K"]
    time: Float[Array, " K"]

    @classmethod
    def of(cls, moves: Float[Array, "K K"]) -> Self:
        """For a start or a proposal. A jump that began with no count at all would be slow to gain one."""
        time = moves.sum(1)
        return cls((moves + 0.5 * (time[:, None] > 0)) * (1 - np.eye(len(moves))), time)


@pytree
class _Generator(RowPotential):
    rates: Float[Array, "K K"]
    exits: Float[Array, " K"]

    def by_row(self, inputs: Float[Array, "m n"]) -> Float[Array, "n K K"]:
        return log_exponentials(self.rates - jnp.diag(self.exits), inputs[-1])

    def statistics(self, inputs: Float[Array, "m n"], marginals: Float[Array, "n K K"]) -> Jumps:
        gradient = jax.grad(lambda own: (marginals * own.by_row(inputs)).sum())(self)
        return Jumps(self.rates * gradient.rates, -gradient.exits)

    def usual(self, inputs: Float[Array, "m n"]) -> Float[Array, "n K K"]:
        return (self.rates - jnp.diag(self.exits)) * inputs[-1][:, None, None]

    def statistics_of_usual(self, inputs: Float[Array, "m n"], gradient: Float[Array, "n K K"]) -> Jumps:
        total = jnp.tensordot(inputs[-1], gradient, 1)
        return Jumps(jnp.maximum(self.rates * total, 0), jnp.diagonal(total))


@stored("intensities")
@pytree
class Intensities(VaryingWeights):
    """q_ij ~ Gamma(shape, rate) where a jump is `possible`. The other cells stay at Gamma(1, 1), unused."""

    shape: Float[Array, "K K"]
    rate: Float[Array, "K K"]
    possible: Bool[Array, "K K"]

    @classmethod
    def of(cls, shape: float, rate: float, allowed: Bool[Array, "K K"]) -> Self:
        possible = allowed & ~np.eye(len(allowed), dtype=bool)
        return cls(jnp.where(possible, shape, 1.0), jnp.where(possible, rate, 1.0), possible)

    @property
    def rates(self) -> Float[Array, "K K"]:
        """E q."""
        return self.possible * self.shape / self.rate

    def update(self, moves: Float[Array, "K K"], jumps: Jumps | None = None) -> Self:
        jumps = jumps or Jumps.of(moves)
        shape, rate = self.possible * jumps.counts, self.possible * jumps.time[:, None]
        return replace(self, shape=self.shape + shape, rate=self.rate + rate)

    def potential(self, point: bool) -> _Generator:
        typical = self.rates if point else self.possible * jnp.exp(digamma(self.shape)) / self.rate
        return _Generator(typical, self.rates.sum(1))

    def expected_log(self, point: bool = False) -> Float[Array, "K K"]:
        return self.potential(point).by_row(jnp.ones((1, 1)))[0]

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, " K"]:
        mean = self.shape / self.rate
        if point:
            terms = prior.shape * (jnp.log(prior.shape / prior.rate / mean) - 1)
        else:
            terms = (
                (self.shape - prior.shape) * digamma(self.shape) + gammaln(prior.shape) - gammaln(self.shape)
            )
            terms += prior.shape * jnp.log(self.rate / prior.rate) - self.shape
        return (terms + prior.rate * mean).sum(-1)

    def sample(self, name: str) -> Float[Array, "K K"]:
        drawn = numpyro.sample("intensities", Gamma(self.shape, self.rate, validate_args=False).to_event(2))
        return exponentials(generator_of(self.possible * drawn), jnp.ones(1))[0]

    def guide(self, name: str) -> Self:
        shape = free.scaled(f"{name}.shape", self.shape)
        return replace(self, shape=shape, rate=shape / free.scaled(f"{name}.mean", self.shape / self.rate))

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        mean = sites["intensities"].mean(0) + TINY**2
        shape = 1 / ((sites["intensities"] / mean).var(0) + TINY)
        return replace(self, shape=shape, rate=shape / mean)

    def mean(self) -> Float[Array, "K K"]:
        """*Host.* The transitions over one unit of time, at the mean intensities."""
        return expm(generator_of(self.rates)).clip(0)

    def scaled(self, share: float) -> Self:
        return replace(self, shape=self.shape * share, rate=self.rate * share)

    def of_states(self, order: Int[Array, " size"]) -> Self:
        return jax.tree.map(lambda table: table[np.ix_(order, order)], self)
