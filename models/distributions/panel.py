"""The rows of a chain whose subjects have probabilities of their own, which are summed out too."""

import copy
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..structures.subjects import Cohort, Subjects, Vectors
from ..tree import NEVER, Array
from .hidden import Hidden, HiddenChain, log_normalizer
from .missing import log_prob_of_seen


class HiddenPanel(HiddenChain):
    """A `chain` is the population's. Subjects that are drawn have had any `earlier` counts."""

    earlier: Vectors | None = None

    def __init__(self, chain: HiddenChain, subjects: Subjects, cells: Int[Array, "T c"]) -> None:
        self.__dict__.update(vars(chain))
        self.subjects, self.cohort = subjects, Cohort(self.layout.openings, cells)

    @cached_property
    def population(self) -> Vectors:
        """A category's share is what it adds to the density of an empty row."""
        own, (c, most), width = self.subjects, self.subjects.levels.shape, self.event_shape[1]
        if not c:
            return Vectors(self.log_transitions, jnp.zeros((len(self.log_transitions), c, most)))
        rows = jnp.where(own.columns[:, None, None] == np.arange(width), own.levels[..., None], np.nan)
        rows = jnp.vstack([rows.reshape(-1, width), jnp.full(width, np.nan)])
        logs = log_prob_of_seen(self.components, rows[:, None], True)
        shares = (logs[:-1] - logs[-1]).T.reshape(-1, c, most)
        return Vectors(self.log_transitions, jnp.where(own.places >= 0, shares, NEVER))

    def log_terms(self, log_density: Float[Array, "T K"]) -> Float[Array, " T"]:
        scores = jax.tree.map(jnp.asarray, self.scores(log_density))
        return self.structure.filter(self.subjects.filtered(scores, self.population, self.cohort))[1]

    def log_total(self, log_density: Float[Array, "T K"]) -> Float[Array, ""]:
        """A bound, which is tight where the labels are certain or the subjects' rows are many."""
        subjects, chain = self.subjects, self.structure
        scores, own = subjects.smoothed(self.scores(log_density), self.population, self.cohort, chain)
        counts = subjects.counts(chain.marginals(jax.lax.stop_gradient(scores)), self.cohort)
        return log_normalizer(chain, *vars(scores).values()) + subjects.gain(self.population, own, counts)

    def _drawn(self, key: Array, part: str) -> Array:
        """Each subject's log probabilities of that kind."""
        prior = getattr(self.subjects.priors(self.population), part)
        weights = prior + (getattr(self.earlier, part) if self.earlier else 0.0)
        logs = jax.random.loggamma(key, weights, (len(self.cohort.openings), *prior.shape))
        return jax.nn.log_softmax(jnp.maximum(logs, NEVER))

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        own, key = jax.random.split(key)
        moves = self._drawn(own, "moves")[self.cohort.subject]
        return self.structure.simulate(key, self.log_weights, moves, self.layout.steps == 0)

    def draw_rows(
        self, key: Array, labels: Int[Array, " T"], history: Array | None = None, known: Array | None = None
    ) -> Float[Array, "T d"]:
        own, choice, key = jax.random.split(key, 3)
        rows, subjects = super().draw_rows(key, labels, history, known).astype(float), self.subjects
        cells = jax.random.categorical(choice, self._drawn(own, "shares")[self.cohort.subject, labels])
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
        (own, key), subject = jax.random.split(key), copy.copy(self)
        subject.log_transitions = subject._drawn(own, "moves")[0]
        return Hidden.continued(subject, key, belief, n_steps, history, None, known)
