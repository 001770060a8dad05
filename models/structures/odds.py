"""Random effects on probabilities that vary by row, with covariates or with the time between rows.

A subject adds u ~ N(0, 1 / c) to the log odds of each move against staying, or to the log of each intensity,
and to the log odds of each category against the first. q(u) is normal too, and is found by non-conjugate
message passing, as in `weights/coefficients.py`.

Along their last axis, a subject's effects hold the mean and the variance of u. Its counts hold the mean, and
the precision that its rows have added to c.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..tree import NEVER, TINY, Array, pytree, static, stored
from ..weights.intensities import floored_log
from .base import Scores
from .subjects import Cohort, Inferred, Subjects, Vectors, WithLevel

TERMS, SPAN = 6, 0.25
"""So many terms of the series give exp(Q t) to eight digits, while the fastest state makes so many jumps."""

FEWEST_SQUARINGS, MOST_SQUARINGS = 2, 14
"""Four thousand jumps stand for any more."""


def _product(left: Float[Array, "... K K"], right: Float[Array, "... K K"]) -> Float[Array, "... K K"]:
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _exponentials(generators: Float[Array, "... K K"]) -> Float[Array, "... K K"]:
    """By scaling and squaring. No term is negative, so impossible moves stay exactly zero."""
    identity = np.eye(generators.shape[-1])
    pace = jax.lax.stop_gradient(-generators.min((-2, -1), keepdims=True)) + TINY
    count = jnp.clip(jnp.ceil(jnp.log2(pace.max() / SPAN)), FEWEST_SQUARINGS, MOST_SQUARINGS)
    share = jnp.minimum(2**-count, SPAN / pace)
    step, series = (generators + pace * identity) * share, identity
    for term in range(TERMS, 0, -1):
        series = identity + _product(step, series) / term

    def squared(matrices: Array, done: Array) -> tuple[Array, None]:
        return jax.lax.cond(done < count, lambda: _product(matrices, matrices), lambda: matrices), None

    return jax.lax.scan(squared, series * jnp.exp(-pace * share), np.arange(MOST_SQUARINGS))[0]


def _tilted(
    logs: Float[Array, "... M"], effects: Float[Array, "... M 2"], has_effect: Bool[Array, "..."]
) -> Array:
    """E log softmax(logs + u), bounded as in `expected_log_softmax`. It keeps the sum of exp(logs)."""
    logits, variance = logs + has_effect * effects[..., 0], has_effect * effects[..., 1]
    shares = jax.nn.softmax(logits)
    variances = variance * (1 - 2 * shares) + (shares**2 * variance).sum(-1, keepdims=True)
    growth = jax.nn.logsumexp(logits + variances / 2, -1) - jax.nn.logsumexp(logs, -1)
    return jnp.maximum(logits - growth[..., None], NEVER)


@stored("subjects' odds")
@pytree
class Odds(Subjects):
    """If it `is_continuous`, the population's moves are each row's Q Δt."""

    is_continuous: bool = static(False)
    is_regressed: bool = static(False)

    def population(
        self,
        moves: Float[Array, "*T K K"],
        coefficients: Float[Array, "K *F"],
        with_level: WithLevel | None = None,
    ) -> Vectors:
        """A row's other cells add the same to its density whatever the category, and so cancel."""
        if not self.is_regressed:
            return Subjects.population(self, moves, coefficients)
        assert with_level
        logs = jax.lax.map(lambda pair: with_level(*pair), self.pairs)
        logs = logs.reshape(*self.levels.shape, *logs.shape[1:]).transpose(2, 3, 0, 1)
        return Vectors(moves, jax.nn.log_softmax(jnp.where(self.places >= 0, logs - logs[..., :1], NEVER)))

    @property
    def pairs(self) -> tuple[Array, Array]:
        """The number of the column, and the level, of each category."""
        return np.repeat(np.arange(len(self.levels)), self.levels.shape[1]), self.levels.ravel()

    def no_counts(self, size: int) -> Vectors:
        return jax.tree.map(lambda each: np.zeros((*each.shape, 2)), Subjects.no_counts(self, size))

    def _usual(self, population: Vectors) -> Vectors:
        return self.no_counts(population.moves.shape[-1])

    def _own(self, population: Vectors, counts: Vectors, point: bool) -> Vectors:
        def own(c: Array, counts: Array) -> Array:
            return counts.at[..., 1].set(0.0 if point else 1 / (c + counts[..., 1]))

        return jax.tree.map(lambda c, each: own(c, jnp.asarray(each)), self.totals, counts)

    def _counted(self, own: Vectors, gradient: Vectors, earlier: Vectors | None) -> Vectors:
        """Newton's step can be far too long, so a long one is cut to about its logarithm."""

        def counted(c: Array, own: Array, gradient: Array, earlier: Array | None = None) -> Array:
            mean, slope, added = own[..., 0], gradient[..., 0], jnp.maximum(-2 * gradient[..., 1], 0)
            slope, added = (slope - c * mean, added) if earlier is None else (slope, added + earlier[..., 1])
            return jnp.stack([mean + jnp.arcsinh(slope / (c + added)), added], axis=-1)

        return jax.tree.map(counted, self.totals, own, gradient, *([] if earlier is None else [earlier]))

    def drawn(self, key: Array, population: Vectors, counts: Vectors) -> Vectors:
        def draw(key: Array, own: Array) -> Array:
            effects = own[..., 0] + jnp.sqrt(own[..., 1]) * jax.random.normal(key, own.shape[:-1])
            return jnp.stack([effects, 0 * effects], axis=-1)

        return jax.tree.map(draw, Vectors(*jax.random.split(key)), self._own(population, counts, False))

    def log_moves(self, population: Float[Array, "*T K K"], own: Array) -> Float[Array, "*T K K"]:
        is_move = ~np.eye(population.shape[-1], dtype=bool)
        if not self.is_continuous:
            return _tilted(population, own, is_move)
        rates = is_move * population
        sooner = (rates * jnp.expm1(own[..., 0] + own[..., 1] / 2)).sum(-1, keepdims=True)
        return floored_log(
            _exponentials(jnp.where(is_move, rates * jnp.exp(own[..., 0]), population - sooner))
        )

    def log_shares(self, population: Float[Array, "*T K c M"], own: Array) -> Float[Array, "*T K c M"]:
        return _tilted(population, own, np.arange(population.shape[-1]) > 0)

    def gain(self, population: Vectors, own: Vectors, counts: Vectors) -> Float[Array, ""]:
        """−KL(q(u) ‖ p(u))."""

        def gain(c: Array, own: Array) -> Float[Array, ""]:
            ratio = c * own[..., 1]
            return (1 + jnp.log(ratio) - ratio - c * own[..., 0] ** 2).sum() / 2

        return sum(jax.tree.map(gain, self.totals, own))

    def gradient(self, scores: Scores, population: Vectors, found: Inferred, cohort: Cohort) -> Vectors:
        def expected(population: Vectors) -> Float[Array, ""]:
            own, marginals = self.given(scores, population, found.own, cohort), found.marginals
            return (own.log_transitions * marginals.transitions).sum() + (
                own.log_density * marginals.labels
            ).sum()

        return jax.grad(expected)(population)
