"""NumPyro distributions over the rows of a data set, with the labels summed out.

NumPyro can enumerate labels itself, but through `scan` that is slow, and it knows no minimum duration.

`components` is any NumPyro distribution over a row with batch shape (K,), or (K, M) with `log_mixing`.
NaN cells are integrated out. A sample's intermediates are its labels.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import logsumexp
from jaxtyping import Float, Int

from ..layout import Layout
from ..structures.base import Scores, Structure
from ..structures.blocks import Blocks
from ..structures.chain import Chain
from ..structures.phases import ConstrainedChain, PhasedChain, checked_shapes
from ..tree import NEVER, Array
from .missing import log_prob_of_seen
from .rows import rows_from


def _finite(logs: Array | None) -> Array | None:
    return None if logs is None else jnp.maximum(logs, NEVER)


class Hidden(dist.Distribution):
    """What the two distributions share: all but the structure of the labels."""

    pytree_data_fields = ("log_weights", "log_transitions", "components", "log_mixing")
    pytree_aux_fields = ("layout", "duration")
    structure_type: type[Blocks | Chain]
    log_weights: Array
    log_transitions: Array

    def __init__(
        self,
        log_weights: Float[Array, " K"],
        components: dist.Distribution,
        layout: Layout,
        duration: int = 1,
        log_mixing: Float[Array, "K M"] | None = None,
    ) -> None:
        self.log_weights, self.log_mixing = _finite(log_weights), _finite(log_mixing)
        self.components, self.layout, self.duration, self.log_transitions = components, layout, duration, None
        super().__init__(event_shape=(layout.n_rows, *components.event_shape), validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.independent(dist.constraints.real, len(self.event_shape))

    @property
    def structure(self) -> Structure:
        return self.structure_type(self.duration)

    @property
    def component_shape(self) -> tuple[int, ...]:
        """(K,) or (K, M)."""
        return (
            jnp.shape(self.log_weights)[-1],
            *(() if self.log_mixing is None else self.log_mixing.shape[-1:]),
        )

    def log_density(self, rows: Float[Array, "T d"]) -> Float[Array, "T K"]:
        """log p(row | state)."""
        rows = rows if isinstance(rows, jax.core.Tracer) else np.asarray(rows)
        if len(rows) != self.layout.n_rows or rows.size != math.prod(self.event_shape):
            raise ValueError(
                f"The data have shape {rows.shape}, but their distribution has {self.event_shape}."
            )
        rows = rows.reshape(len(rows), *[1] * len(self.component_shape), *self.event_shape[1:])
        terms = log_prob_of_seen(self.components, rows, self.layout.gaps)
        terms = jnp.maximum(jnp.broadcast_to(terms, (len(rows), *self.component_shape)), NEVER)
        return terms if self.log_mixing is None else logsumexp(terms + self.log_mixing, axis=-1)

    def scores(self, log_density: Float[Array, "T K"]) -> Scores:
        """What the structure needs. Its results line up with the rows where `real` holds."""
        first = self.layout.steps == 0
        return Scores(self.log_weights, self.log_transitions, log_density, first, np.ones_like(first))

    def log_terms(self, log_density: Float[Array, "T K"]) -> Float[Array, " T"]:
        """log p(row | rows before it), which add up to `log_prob`."""
        scores = self.scores(log_density)
        return self.structure.filter(scores)[1][scores.real]

    def log_total(self, log_density: Float[Array, "T K"]) -> Float[Array, ""]:
        raise NotImplementedError

    def log_prob(self, value: Float[Array, "T d"], intermediates: object = None) -> Float[Array, ""]:
        return self.log_total(self.log_density(value))

    def draw_rows(
        self, key: Array, labels: Int[Array, " T"], history: Array | None = None, known: Array | None = None
    ) -> Float[Array, "T d"]:
        """Rows for these labels, to follow the rows in `history`, with their covariates as in `known`."""
        mixing_key, key = jax.random.split(key)
        component = labels
        if self.log_mixing is not None:
            within = jax.random.categorical(mixing_key, self.log_mixing[labels])
            component = labels * self.log_mixing.shape[1] + within
        return rows_from(self.components, self.component_shape, key, component, history, known)

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        return self.structure.simulate(key, self.log_weights, self.log_transitions, self.layout.steps == 0)

    def continued(
        self,
        key: Array,
        belief: Float[Array, "D K"],
        n_steps: int,
        history: Array,
        before: "Hidden | None" = None,
        known: Array | None = None,
    ) -> tuple[Float[Array, "n_steps d"], Int[Array, " n_steps"]]:
        """Rows and labels to follow a sequence that ended in this `Structure.belief`.

        Where the transitions vary by row, those of `before`, that sequence's last row, govern the first move.
        """
        now_key, label_key, row_key = jax.random.split(key, 3)
        age, state = jnp.divmod(jax.random.categorical(now_key, belief.ravel()), belief.shape[1])
        moves = self.log_transitions
        if before is not None and moves is not None and moves.ndim > 2:
            # The recursions look for it at index −1.
            moves = jnp.concatenate([moves, before.log_transitions])
        first = np.zeros(n_steps, bool)
        labels = self.structure.simulate(label_key, self.log_weights, moves, first, (state, age + 1))
        return self.draw_rows(row_key, labels, history, known), labels

    def sample_with_intermediates(self, key: Array, sample_shape: tuple[int, ...] = ()) -> tuple[Array, list]:
        keys = jax.random.split(key, (2, math.prod(sample_shape)))
        labels = jax.vmap(self.draw_labels)(keys[0])
        rows = jax.vmap(self.draw_rows)(keys[1], labels)
        return rows.reshape(self.shape(sample_shape)), [labels.reshape(*sample_shape, -1)]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... T d"]:
        return self.sample_with_intermediates(key, sample_shape)[0]


class HiddenBlocks(Hidden):
    """A NumPyro distribution of all the rows of a mixture, with the labels summed out.

    NaN cells are integrated out.

    Parameters
    ----------
    log_weights : array of shape (K,) or (B, K)
        The log probability of each component, which may differ from block to block.
    components : Distribution with batch shape (K,)
        That of one row, under each component.
    layout : Layout
        The lengths of the sequences, such as `Layout((len(x),))`.
    duration : int
        Each block of this many rows shares one label. A sequence's last block may be shorter.
    log_mixing : array of shape (K, M), optional
        Makes each component a mixture of M. `components` then has that batch shape.
    """

    structure_type = Blocks

    @property
    def block(self) -> Int[Array, " T"]:
        return np.cumsum(self.layout.steps % self.duration == 0) - 1

    def scores(self, log_density: Float[Array, "T K"]) -> Scores:
        place = self.block * self.duration + self.layout.steps % self.duration
        real = np.bincount(place, minlength=(self.block[-1] + 1) * self.duration) > 0
        padded = jnp.zeros((len(real), log_density.shape[1])).at[place].set(log_density)
        # The weights go with each block's first row, since they may differ from block to block.
        padded = padded.at[:: self.duration].add(self.log_weights)
        return Scores(jnp.zeros(log_density.shape[1]), None, padded, ~real, real)

    def block_totals(self, log_density: Float[Array, "T K"]) -> Float[Array, " B"]:
        """The independent terms of `log_prob`."""
        if self.duration > 1:
            log_density = jax.ops.segment_sum(log_density, self.block, int(self.block[-1]) + 1, True)
        return logsumexp(self.log_weights + log_density, axis=1)

    def log_total(self, log_density: Float[Array, "T K"]) -> Float[Array, ""]:
        return self.block_totals(log_density).sum()


@jax.custom_jvp
def log_normalizer(chain: Structure, *arrays: Array) -> Float[Array, ""]:
    return chain.marginals(Scores(*arrays)).log_normalizer


@log_normalizer.defjvp
def _log_normalizer_slope(arguments: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The gradient of a log normaliser is the marginals, so the recursion itself is never differentiated."""
    chain, *arrays = arguments
    value, *marginals = chain.marginals(Scores(*arrays))
    return value, sum((m * tangent).sum() for m, tangent in zip(marginals, tangents[1:4], strict=True))


class HiddenChain(Hidden):
    """A NumPyro distribution of all the rows of a hidden Markov model, with the labels summed out.

    Parameters
    ----------
    log_start : array of shape (K,) or (T, K)
        The log probability of each state at the start of a sequence. Of T, those of first rows are used.
    log_transitions : array of shape (K, K) or (T, K, K)
        From the state of the row to that of the column. Of T matrices, that of row t governs the next move.
    components, layout, log_mixing
        As in `HiddenBlocks`.
    duration : int
        The fewest rows of a stay.
    shapes : array of shape (K,), optional
        A stay in state k ends only when it has drawn other states `shapes[k]` times, which makes its length
        negative binomial.
    has_zeros : bool
        Whether some moves are impossible. The recursions are then exact in that too, and a few times slower.
        Otherwise a move has a probability of at least 10⁻¹⁰⁰.
    """

    pytree_data_fields = ("shapes",)  # type: ignore[assignment]
    pytree_aux_fields = ("has_zeros",)  # type: ignore[assignment]
    structure_type = Chain

    def __init__(
        self,
        log_start: Float[Array, " K"],
        log_transitions: Float[Array, "*T K K"],
        components: dist.Distribution,
        layout: Layout,
        duration: int = 1,
        log_mixing: Float[Array, "K M"] | None = None,
        shapes: Int[Array, " K"] | None = None,
        has_zeros: bool = False,
    ) -> None:
        super().__init__(log_start, components, layout, duration, log_mixing)
        self.has_zeros = has_zeros
        logs, square = jnp.maximum(log_transitions, NEVER), jnp.shape(log_start)[-1:] * 2
        if logs.shape == (layout.n_rows - 1, *square):
            logs = jnp.concatenate([logs, jnp.zeros((1, *square))])
        if logs.shape not in (square, (layout.n_rows, *square)):
            raise ValueError(
                f"log_transitions has shape {logs.shape}. It needs {square}, or one such matrix for each of "
                f"the {layout.n_rows} rows."
            )
        self.log_transitions, self.shapes = (
            logs,
            None if shapes is None else checked_shapes(shapes, logs.shape),
        )

    @property
    def structure(self) -> Structure:
        if self.shapes is not None:
            return PhasedChain(self.duration, self.shapes)
        return (ConstrainedChain if self.has_zeros else Chain)(self.duration)

    def scores(self, log_density: Float[Array, "T K"]) -> Scores:
        scores = super().scores(log_density)
        if self.log_weights.ndim == 1:
            return scores
        opening = jnp.where(scores.first[:, None], self.log_weights, 0.0)
        return replace(scores, log_start=jnp.zeros(opening.shape[1]), log_density=log_density + opening)

    def log_total(self, log_density: Float[Array, "T K"]) -> Float[Array, ""]:
        return log_normalizer(self.structure, *vars(self.scores(log_density)).values())
