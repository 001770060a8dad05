"""Random effects on probabilities: each subject has its own moves, and its own shares of each category.

A subject's vector is Dirichlet(c · p) about the population's p, and is summed out like the labels. In the
Chinese restaurant franchise, p then sees a subject's n events as c p [ψ(c p + n) − ψ(c p)] tables. Those take
the place of the counts, so the population's M-step stays conjugate. As in `weights/shared.py`, the bound has
exp E log p in the place of p.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..distributions.special import digamma, gammaln
from ..tree import NEVER, Array, pytree, stored
from .base import Marginals, Scores, Structure

PASSES = 5
"""Between a subject's labels and its own probabilities, from those of the population."""

LEAST = 1e-100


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


class Urn(NamedTuple):
    """What a subject's rows so far say: the log probability of the last one's state, and the counts."""

    log_belief: Float[Array, " K"]
    counts: Vectors


def _of_cells(table: Float[Array, "K c M"], cells: Int[Array, " c"]) -> Float[Array, " K"]:
    return jnp.where(cells[:, None] == jnp.arange(table.shape[-1]), table, 0.0).sum((1, 2))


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

    def cells(self, rows: Float[Array, "T d"]) -> Int[Array, "T c"]:
        xp = rows.__array_namespace__()
        matches = rows[:, self.columns, None] == self.levels
        return xp.where(matches.any(-1), matches.argmax(-1), self.levels.shape[1])

    def population(self, log_moves: Float[Array, "K K"], coefficients: Float[Array, "K *F"]) -> Vectors:
        """The logs of p."""
        xp, flat = coefficients.__array_namespace__(), coefficients.reshape(len(coefficients), -1)
        return Vectors(log_moves, xp.where(self.places >= 0, flat[:, self.places], NEVER))

    @property
    def totals(self) -> Vectors:
        return Vectors(self.concentration[0], self.concentration[1:, None])

    def priors(self, population: Vectors) -> Vectors:
        """c p."""
        xp = population.moves.__array_namespace__()
        return jax.tree.map(lambda c, logs: xp.maximum(c * xp.exp(logs), LEAST), self.totals, population)

    def _own(self, population: Vectors, counts: Vectors, point: bool) -> Vectors:
        """After these counts, a subject's expected log probabilities, or with `point` the logs of means."""
        log = jnp.log if point else digamma

        def own(logs: Array, c: Array, prior: Array, n: Array) -> Array:
            found = log(prior + n) - log(c + n.sum(-1, keepdims=True))
            return jnp.where(logs > NEVER / 2, jnp.maximum(found, NEVER), NEVER)

        return jax.tree.map(own, population, self.totals, self.priors(population), counts)

    def _given(self, scores: Scores, population: Vectors, own: Vectors, cohort: Cohort) -> Scores:
        """The population's scores, under each subject's own log probabilities."""
        change = jnp.pad(own.shares - population.shares, ((0, 0), (0, 0), (0, 0), (0, 1)))
        by_cell = change[cohort.subject[:, None], :, np.arange(len(self.columns)), cohort.cells]
        log_density = jnp.maximum(scores.log_density + by_cell.sum(1), NEVER)
        return replace(scores, log_transitions=own.moves[cohort.subject], log_density=log_density)

    def counts(self, marginals: Marginals, cohort: Cohort) -> Vectors:
        """Of each subject."""
        (c, most), size, subject = self.levels.shape, len(marginals.start), cohort.subject
        shares = jnp.zeros((len(cohort.openings), c, most + 1, size))
        shares = shares.at[subject[:, None], np.arange(c), cohort.cells].add(marginals.labels[:, None])
        moves = jax.ops.segment_sum(marginals.transitions, subject, len(cohort.openings), True)
        return Vectors(moves, jnp.moveaxis(shares[:, :, :most], -1, 1))

    def inferred(self, scores: Scores, population: Vectors, cohort: Cohort, chain: Structure) -> Vectors:
        """Each subject's log probabilities, given all its rows. Any would give a bound, and so are fixed."""
        fixed, population = jax.lax.stop_gradient((scores, population))

        def improve(_: Array, own: Vectors) -> Vectors:
            marginals = chain.marginals(self._given(fixed, population, own, cohort))
            return self._own(population, self.counts(marginals, cohort), False)

        start = jax.tree.map(lambda p: jnp.broadcast_to(p, (len(cohort.openings), *p.shape)), population)
        return jax.lax.fori_loop(0, PASSES, improve, start)

    def smoothed(
        self, scores: Scores, population: Vectors, cohort: Cohort, chain: Structure
    ) -> tuple[Scores, Vectors]:
        """The scores under what is `inferred`, and that."""
        own = self.inferred(scores, population, cohort, chain)
        return self._given(scores, population, own, cohort), own

    def gain(self, population: Vectors, own: Vectors, counts: Vectors) -> Float[Array, ""]:
        """What takes the log normaliser under `own` to the bound: the counts' evidence for their score."""

        def gain(c: Array, prior: Array, logs: Array, n: Array) -> Float[Array, ""]:
            whole = gammaln(c + n.sum(-1, keepdims=True)) - gammaln(c)
            cells = gammaln(prior + n) - gammaln(prior) - jnp.where(logs > NEVER / 2, n * logs, 0.0)
            return jnp.where(logs > NEVER / 2, cells, 0.0).sum() - whole.sum()

        return sum(jax.tree.map(gain, self.totals, self.priors(population), own, counts))

    def tables(self, population: Vectors, counts: Vectors) -> Vectors:
        """The gradient of the bound in the population's logs."""

        def tables(prior: Array, n: Array) -> Array:
            return jnp.where(prior > LEAST, prior * (digamma(prior + n) - digamma(prior)), 0.0).sum(0).clip(0)

        return jax.tree.map(tables, self.priors(population), counts)

    def empty_urn(self, size: int) -> Urn:
        return Urn(np.zeros(size), Vectors(np.zeros((size, size)), np.zeros((size, *self.levels.shape))))

    def advance(
        self,
        urn: Urn,
        population: Vectors,
        log_start: Float[Array, " K"],
        log_density: Float[Array, " K"],
        cells: Int[Array, " c"],
        is_first: Bool[Array, ""],
    ) -> tuple[Urn, Float[Array, "K K"], Float[Array, " K"]]:
        """The urn after a row, the subject's moves into that row, and the row's density under its shares."""
        own = self._own(population, urn.counts, True)
        log_density = jnp.maximum(log_density + _of_cells(own.shares - population.shares, cells), NEVER)
        before = jnp.where(is_first, log_start, urn.log_belief[:, None] + own.moves)
        pairs = jax.nn.softmax(before + (log_density - log_density.max()), axis=(0, 1))
        seen = pairs.sum(0)[:, None, None] * (cells[:, None] == jnp.arange(self.levels.shape[1]))
        counts = Vectors(urn.counts.moves + pairs * ~is_first, urn.counts.shares + seen)
        return Urn(jnp.maximum(jnp.log(pairs.sum(0)), NEVER), counts), own.moves, log_density

    def filtered(self, scores: Scores, population: Vectors, cohort: Cohort) -> Scores:
        """The scores of each row under what the subject's earlier rows say."""
        empty = self.empty_urn(len(scores.log_start))

        def step(urn: Urn, row: tuple[Array, ...]) -> tuple[Urn, tuple[Array, Array]]:
            urn = jax.tree.map(lambda new, old: jnp.where(row[0], new, old), empty, urn)
            urn, *found = self.advance(urn, population, scores.log_start, *row[1:])
            return urn, tuple(found)

        opens = jnp.diff(cohort.subject, prepend=-1) > 0
        moves, log_density = jax.lax.scan(
            step, empty, (opens, scores.log_density, cohort.cells, scores.first)
        )[1]
        return replace(scores, log_transitions=jnp.roll(moves, -1, 0), log_density=log_density)
