"""Random effects on probabilities: each subject has its own moves, and its own shares of each category.

A subject's vector is Dirichlet(c · p) about the population's p, and is summed out like the labels. In the
Chinese restaurant franchise, p then sees a subject's n events as c p [ψ(c p + n) − ψ(c p)] tables. Those take
the place of the counts, so the population's M-step stays conjugate. As in `weights/shared.py`, the bound has
exp E log p in the place of p.

Where p varies by row, `odds.py` has the effects that take the place of these.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..distributions.special import digamma, gammaln
from ..tree import NEVER, Array, pytree, stored
from . import online, phases
from .base import Marginals, Scores, Structure

PASSES = 5
"""Between a subject's labels and its own probabilities, from those of the population."""

LEAST = 1e-100

WithLevel = Callable[[Int[Array, ""], Float[Array, ""]], Float[Array, "T K"]]
"""From the number of a categorical column and a level, to the rows' log densities if they all had that."""


class Vectors(NamedTuple):
    """Something for each move, and for each of at most M categories of c columns in each state."""

    moves: Float[Array, "*S K K"]
    shares: Float[Array, "*S K c M"]


class Cohort(NamedTuple):
    """`openings` are the subjects' first rows, and may be padded. A missing cell has the category M."""

    openings: Int[Array, " S"]
    cells: Int[Array, "T c"]

    @property
    def subject(self) -> Int[Array, " T"]:
        return jnp.zeros(len(self.cells), int).at[self.openings].add(1, mode="drop").cumsum() - 1


class Inferred(NamedTuple):
    """The subjects' `own` effects, the scores and the marginals under those, and what the marginals count."""

    own: Vectors
    scores: Scores
    marginals: Marginals
    counts: Vectors


class Urn(NamedTuple):
    """What a subject's rows so far say: the belief about the last one's state, and the counts."""

    log_belief: Float[Array, "A K"]
    counts: Vectors


@stored("subjects")
@pytree
class Subjects:
    """The `concentration` c of the moves, and then of each of the categorical `columns`.

    Those have these `levels`, whose counts lie at `places` among the emission's statistics. Padding is at −1.
    """

    concentration: Float[Array, " 1+c"]
    columns: Int[Array, " c"]
    levels: Float[Array, "c M"]
    places: Int[Array, "c M"]

    is_regressed = False
    """Whether the population's shares depend on covariates."""

    def cells(self, rows: Float[Array, "T d"]) -> Int[Array, "T c"]:
        xp = rows.__array_namespace__()
        matches = rows[:, self.columns, None] == self.levels
        return xp.where(matches.any(-1), matches.argmax(-1), self.levels.shape[1])

    def population(
        self,
        moves: Float[Array, "*T K K"],
        coefficients: Float[Array, "K *F"],
        with_level: WithLevel | None = None,
    ) -> Vectors:
        """The logs of p."""
        xp, flat = coefficients.__array_namespace__(), coefficients.reshape(len(coefficients), -1)
        return Vectors(moves, xp.where(self.places >= 0, flat[:, self.places], NEVER))

    @property
    def totals(self) -> Vectors:
        return Vectors(self.concentration[0], self.concentration[1:, None])

    def priors(self, population: Vectors) -> Vectors:
        """c p."""
        xp = population.moves.__array_namespace__()
        return jax.tree.map(lambda c, logs: xp.maximum(c * xp.exp(logs), LEAST), self.totals, population)

    def no_counts(self, size: int) -> Vectors:
        return Vectors(np.zeros((size, size)), np.zeros((size, *self.levels.shape)))

    def _usual(self, population: Vectors) -> Vectors:
        """The effects of a subject who is just like the population."""
        return population

    def _own(self, population: Vectors, counts: Vectors, point: bool) -> Vectors:
        """After these counts, a subject's expected log probabilities, or with `point` the logs of means."""
        log = jnp.log if point else digamma

        def own(logs: Array, c: Array, prior: Array, n: Array) -> Array:
            found = log(prior + n) - log(c + n.sum(-1, keepdims=True))
            return jnp.where(logs > NEVER / 2, jnp.maximum(found, NEVER), NEVER)

        return jax.tree.map(own, population, self.totals, self.priors(population), counts)

    def _counted(self, own: Vectors, gradient: Vectors, earlier: Vectors | None) -> Vectors:
        """From the gradient of some rows' log normaliser in `own`, and the counts of any rows before."""
        return gradient if earlier is None else jax.tree.map(jnp.add, earlier, gradient)

    def drawn(self, key: Array, population: Vectors, counts: Vectors) -> Vectors:
        """The effects of subjects with these counts."""

        def draw(key: Array, prior: Array, n: Array) -> Array:
            return jax.nn.log_softmax(jnp.maximum(jax.random.loggamma(key, prior + n), NEVER))

        return jax.tree.map(draw, Vectors(*jax.random.split(key)), self.priors(population), counts)

    def log_moves(self, population: Float[Array, "*T K K"], own: Array) -> Float[Array, "*T K K"]:
        """Of a subject with these effects on them."""
        return own

    def log_shares(self, population: Float[Array, "*T K c M"], own: Array) -> Float[Array, "*T K c M"]:
        return own

    def given(self, scores: Scores, population: Vectors, own: Vectors, cohort: Cohort) -> Scores:
        """The population's scores, under each subject's own effects."""
        index, shares = cohort.subject, own.shares
        if self.is_regressed:
            index, shares = jnp.arange(len(index)), shares[index]
        change = self.log_shares(population.shares, shares) - population.shares
        change = jnp.pad(change, ((0, 0), (0, 0), (0, 0), (0, 1)))
        by_cell = change[index[:, None], :, np.arange(len(self.columns)), cohort.cells]
        return replace(
            scores,
            log_transitions=self.log_moves(population.moves, own.moves[cohort.subject]),
            log_density=jnp.maximum(scores.log_density + by_cell.sum(1), NEVER),
        )

    def inferred(self, scores: Scores, population: Vectors, cohort: Cohort, chain: Structure) -> Inferred:
        """Given all of each subject's rows. Any effects would give a bound, so no gradient passes them."""
        scores, population = jax.lax.stop_gradient((scores, population))

        @jax.jit
        def expect(own: Vectors) -> Inferred:
            def tables(own: Vectors) -> tuple[tuple[Array, Array], Scores]:
                found = self.given(scores, population, own, cohort)
                return (found.log_transitions, found.log_density), found

            _, pullback, found = jax.vjp(tables, own, has_aux=True)
            marginals = chain.marginals(found)
            (gradient,) = pullback((marginals.transitions, marginals.labels))
            return Inferred(own, found, marginals, self._counted(own, gradient, None))

        def improve(_: Array, carry: tuple[Vectors, Inferred]) -> tuple[Vectors, Inferred]:
            found = expect(carry[0])
            return self._own(population, found.counts, False), found

        usual = self._usual(population)
        start = jax.tree.map(lambda each: jnp.broadcast_to(each, (len(cohort.openings), *each.shape)), usual)
        nothing = jax.tree.map(jnp.zeros_like, expect.eval_shape(start))
        return jax.lax.fori_loop(0, PASSES + 1, improve, (start, nothing))[1]

    def gain(self, population: Vectors, own: Vectors, counts: Vectors) -> Float[Array, ""]:
        """What takes the log normaliser under `own` to the bound: the counts' evidence for their score."""

        def gain(c: Array, prior: Array, logs: Array, n: Array) -> Float[Array, ""]:
            whole = gammaln(c + n.sum(-1, keepdims=True)) - gammaln(c)
            cells = gammaln(prior + n) - gammaln(prior) - jnp.where(logs > NEVER / 2, n * logs, 0.0)
            return jnp.where(logs > NEVER / 2, cells, 0.0).sum() - whole.sum()

        return sum(jax.tree.map(gain, self.totals, self.priors(population), own, counts))

    def gradient(self, scores: Scores, population: Vectors, found: Inferred, cohort: Cohort) -> Vectors:
        """Of the bound, in the population's logs: the tables, less the cells that `scores` already hold."""

        def tables(prior: Array, n: Array) -> Array:
            return jnp.where(prior > LEAST, prior * (digamma(prior + n) - digamma(prior)), 0.0).sum(0).clip(0)

        moves, shares = jax.tree.map(tables, self.priors(population), found.counts)
        return Vectors(moves, shares - found.counts.shares.sum(0))

    def empty_urn(self, chain: Structure, size: int) -> Urn:
        return Urn(np.zeros((online.n_ages(chain), size)), self.no_counts(size))

    def next_moves(self, urn: Urn, population: Vectors) -> Float[Array, "K K"]:
        return self.log_moves(population.moves, self._own(population, urn.counts, True).moves)

    def advance(
        self,
        urn: Urn,
        population: Vectors,
        chain: Structure,
        log_start: Float[Array, " K"],
        log_density: Float[Array, " K"],
        cells: Int[Array, " c"],
        is_first: Bool[Array, ""],
    ) -> tuple[Urn, Float[Array, "K K"], Float[Array, " K"]]:
        """The urn after a row, the subject's moves into that row, and the row's density under its shares.

        The `population` has its moves into the row, and its shares at it.
        """

        def log_scale(own: Vectors) -> tuple[Float[Array, ""], tuple[Array, Array, Array]]:
            moves = self.log_moves(population.moves, own.moves)
            change = self.log_shares(population.shares, own.shares) - population.shares
            is_seen = cells[:, None] == jnp.arange(change.shape[-1])
            density = jnp.maximum(log_density + jnp.where(is_seen, change, 0.0).sum((1, 2)), NEVER)
            steps = online.steps_of(chain, log_start, moves)
            belief, total = phases.advance(urn.log_belief, steps, log_start, density, is_first)
            return total, (belief, moves, density)

        own = self._own(population, urn.counts, True)
        gradient, (belief, moves, density) = jax.grad(log_scale, has_aux=True)(own)
        return Urn(belief, self._counted(own, gradient, urn.counts)), moves, density

    def filtered(self, scores: Scores, population: Vectors, cohort: Cohort, chain: Structure) -> Scores:
        """The scores of each row under what the subject's earlier rows say."""
        empty, (moves, shares) = self.empty_urn(chain, len(scores.log_start)), population

        def step(urn: Urn, row: tuple[Array, ...]) -> tuple[Urn, tuple[Array, Array]]:
            t, opens, *rest = row
            urn = jax.tree.map(lambda new, old: jnp.where(opens, new, old), empty, urn)
            here = Vectors(
                moves[t - 1] if moves.ndim > 2 else moves, shares[t] if shares.ndim > 3 else shares
            )
            urn, *found = self.advance(urn, here, chain, scores.log_start, *rest)
            return urn, tuple(found)

        opens = jnp.diff(cohort.subject, prepend=-1) > 0
        rows = jnp.arange(len(opens)), opens, scores.log_density, cohort.cells, scores.first
        own, log_density = jax.lax.scan(step, empty, rows)[1]
        return replace(scores, log_transitions=jnp.roll(own, -1, 0), log_density=log_density)
