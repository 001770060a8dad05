"""The rows of a chain whose subjects have probabilities of their own, which are summed out too."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..structures.subjects import Cohort, Subjects, Vectors
from ..tree import NEVER, Array
from .hidden import Hidden, HiddenChain, log_normalizer
from .missing import log_prob_of_seen


class HiddenPanel(HiddenChain):
    """A `chain` is the population's, and the subjects' effects act on its `usual` moves.

    Subjects that are drawn have had any `earlier` counts.
    """

    earlier: Vectors | None = None
    population: Vectors

    def __init__(
        self, chain: HiddenChain, subjects: Subjects, cells: Int[Array, "T c"], usual: Float[Array, "*T K K"]
    ) -> None:
        self.__dict__.update(vars(chain))
        self.subjects, self.cohort, self.usual = subjects, Cohort(self.layout.openings, cells), usual

    def _population(self, rows: Float[Array, "T d"]) -> Vectors:
        """A share that is the same in all rows is what its category adds to the density of an empty one."""
        own, (c, most), size = self.subjects, self.subjects.levels.shape, self.usual.shape[-1]
        if own.is_regressed:

            def with_level(column: Array, level: Array) -> Float[Array, "T K"]:
                changed = jnp.asarray(rows).at[:, jnp.asarray(own.columns)[column]].set(level)
                return HiddenChain.log_density(self, changed)

            return own.population(self.usual, None, with_level)
        if not c:
            return Vectors(self.usual, jnp.zeros((size, c, most)))
        empty = jnp.full(getattr(self.components, "n_columns", rows.shape[1]), np.nan)
        ones = jnp.where(own.columns[:, None, None] == np.arange(len(empty)), own.levels[..., None], empty)
        # Components with lags take as many rows at once as the layout has.
        probes, n = jnp.vstack([*ones, empty]), self.layout.n_rows
        batches = jnp.resize(probes, (-(-len(probes) // n), n, 1, len(empty)))
        logs = jax.vmap(lambda batch: log_prob_of_seen(self.components, batch, True))(batches)
        logs = logs.reshape(-1, size)[: len(probes)]
        shares = (logs[:-1] - logs[-1]).T.reshape(-1, c, most)
        return Vectors(self.usual, jnp.where(own.places >= 0, shares, NEVER))

    def log_density(self, rows: Float[Array, "T d"]) -> Float[Array, "T K"]:
        """It also keeps the population's shares at these rows, for the totals."""
        self.population = self._population(rows)
        return super().log_density(rows)

    def log_terms(self, log_density: Float[Array, "T K"]) -> Float[Array, " T"]:
        scores, chain = jax.tree.map(jnp.asarray, self.scores(log_density)), self.structure
        return chain.filter(self.subjects.filtered(scores, self.population, self.cohort, chain))[1]

    def log_total(self, log_density: Float[Array, "T K"]) -> Float[Array, ""]:
        """A bound, which is tight where the labels are certain or the subjects' rows are many."""
        subjects, chain, scores = self.subjects, self.structure, self.scores(log_density)
        found = subjects.inferred(scores, self.population, self.cohort, chain)
        own = subjects.given(scores, self.population, found.own, self.cohort)
        return log_normalizer(chain, *vars(own).values()) + subjects.gain(
            self.population, found.own, found.counts
        )

    def _drawn(self, key: Array, shares: Array | None = None) -> Vectors:
        """Each subject's effects. Those on the moves do not depend on the population's `shares`."""
        size = self.usual.shape[-1]
        counts = self.earlier or self.subjects.no_counts(size)
        counts = jax.tree.map(
            lambda each: jnp.broadcast_to(each, (len(self.cohort.openings), *each.shape)), counts
        )
        shares = jnp.zeros((size, *self.subjects.levels.shape)) if shares is None else shares
        return self.subjects.drawn(key, Vectors(self.usual, shares), counts)

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        own, key = jax.random.split(key)
        moves = self.subjects.log_moves(self.usual, self._drawn(own).moves[self.cohort.subject])
        return self.structure.simulate(key, self.log_weights, moves, self.layout.steps == 0)

    def draw_rows(
        self, key: Array, labels: Int[Array, " T"], history: Array | None = None, known: Array | None = None
    ) -> Float[Array, "T d"]:
        own, choice, key = jax.random.split(key, 3)
        rows, subjects = super().draw_rows(key, labels, history, known).astype(float), self.subjects
        usual = self._population(rows).shares
        effects = self._drawn(own, usual).shares[self.cohort.subject, labels]
        usual = usual[np.arange(len(labels)), labels] if subjects.is_regressed else usual[labels]
        cells = jax.random.categorical(choice, subjects.log_shares(usual, effects))
        return rows.at[:, subjects.columns].set(jnp.take_along_axis(subjects.levels.T, cells, 0))

    def continued(
        self,
        key: Array,
        belief: Float[Array, "D K"],
        n_steps: int,
        history: Array,
        before: Hidden | None = None,
        known: Array | None = None,
    ) -> tuple[Float[Array, "n_steps d"], Int[Array, " n_steps"]]:
        assert isinstance(before, HiddenPanel)
        own, key = jax.random.split(key)
        effects, later, earlier = self._drawn(own).moves[0], copy.copy(self), copy.copy(before)
        for each in (later, earlier):
            each.log_transitions = self.subjects.log_moves(each.usual, effects)
        return Hidden.continued(later, key, belief, n_steps, history, earlier, known)
