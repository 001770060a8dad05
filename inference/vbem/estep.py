"""The E-step on one shard, chunk by chunk: label marginals, their log normaliser, and the statistics.

The products of a chunk may be float32. Sums over chunks are float64.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from ...models.emissions.base import Emission
from ...models.model import Model, Potentials, Statistics
from ...models.structures import lanes
from ...models.structures.base import Marginals, Scores, Stream
from ...models.structures.blocks import Blocks
from ...models.structures.loops import turned
from ...models.structures.odds import Odds
from ...models.structures.subjects import Cohort, Inferred
from ...models.tree import NEVER, Array
from ...models.weights.coefficients import Message
from ...models.weights.varying import Varying
from ..compiled import compiled
from ..data.rows import FEWEST_ROWS, SMALL_ROWS, Shard

CHUNK_BYTES = 2**21
"""The working memory of a chunk: about what the caches near the cores hold."""

CHUNK_ROWS = 1024
"""XLA spreads a longer chunk over threads, at a loss: the shards already keep the cores busy."""

GPU_CHUNK_BYTES = 2**28
"""A GPU wants as few chunks as its memory allows."""

LONG_BLOCK = 64
"""From this many rows a block's label is all but certain, and one block is work enough for a chunk."""

NEGLIGIBLE = 1e-16
"""A state with less of a block than this would change no sum in float64."""


class Expectation(NamedTuple):
    """`labels` is q(labels), for a structure whose next E-step needs it."""

    log_normalizer: Float[Array, ""]
    statistics: Statistics
    labels: Float[Array, "n K"] | None = None


class _Chunk(NamedTuple):
    """`collect` takes the states' shares of the rows to their sums and statistics."""

    log_density: Float[Array, "K c"]
    collect: Callable[[Float[Array, "K c"]], tuple[Array, Array]]
    cut: Callable[[Array], Array]


class _Chunks:
    """A shard in chunks of whole blocks, each with its log density under every state."""

    def __init__(
        self, shard: Shard, emission: Emission, coefficients: Array, block: int = 1, dtype: str = "float64"
    ) -> None:
        self.shard, self.emission, self.dtype = shard, emission, dtype
        self.coefficients = coefficients.astype(dtype)
        self.kernel = emission.kernel(self.coefficients, shard.patterns)
        self.is_one_block = block >= LONG_BLOCK and emission.n_components > 1
        floats = emission.floats_per_row(
            len(coefficients), 0 if shard.patterns is None else len(shard.patterns)
        )
        most = CHUNK_ROWS if len(shard.weight) > SMALL_ROWS or block > 1 else FEWEST_ROWS
        rows = min(CHUNK_BYTES // (floats * jnp.dtype(dtype).itemsize), most)
        is_gpu = jax.default_backend() != "cpu"
        rows = GPU_CHUNK_BYTES // (8 * max(floats, len(coefficients) ** 2)) if is_gpu else rows
        wanted = 1 if self.is_one_block else max(rows // block, 1)
        self.size = block * math.gcd(len(shard.weight) // block, 1 << (wanted.bit_length() - 1))
        if is_gpu and wanted * block >= len(shard.weight):
            self.size = len(shard.weight)

    def rows(self, cut: Callable[[Array], Array]) -> tuple[Float[Array, "w c"], Int[Array, " c"] | None]:
        shard = self.shard
        return shard.scaled(cut(shard.values)).astype(self.dtype), None if shard.pattern is None else cut(
            shard.pattern
        )

    def __getitem__(self, index: Array) -> _Chunk:
        return self.span(index * self.size, self.size)

    def span(self, origin: Array, n: int) -> _Chunk:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, origin, n, axis=array.ndim - 1)

        log_density, gather = self.kernel(*self.rows(cut))
        if self.shard.known is not None:
            known = cut(self.shard.known)
            allowed = (known < 0) | (known == jnp.arange(len(log_density))[:, None])
            log_density = jnp.where(allowed, log_density, NEVER)

        def collect(shares: Float[Array, "K c"]) -> tuple[Array, Array]:
            shares = shares.astype(self.dtype)
            return shares.sum(1).astype(float), gather(shares).astype(float)

        return _Chunk(log_density, collect, cut)

    def fold(self, step: Callable[[Array, Array], Array], start: Array) -> Array:
        """Run over the chunks that hold rows, so that padding costs no time."""
        return lax.fori_loop(0, -(-self.shard.length // self.size), step, start)

    def sum(self, term: Callable[[_Chunk], tuple], *more: Any) -> tuple:
        """Of a number, two vectors over the states, their statistics, and whatever starts from `more`."""
        zeros = jnp.zeros(len(self.coefficients))
        start = (0.0, zeros, zeros, jnp.zeros(self.coefficients.shape), *more)
        return self.fold(lambda i, total: jax.tree.map(jnp.add, total, term(self[i])), start)

    def collected(self, labels: Float[Array, "n K"]) -> tuple[Float[Array, " K"], Float[Array, "K *F"]]:
        """The rows and the statistics of each state."""
        by_row = labels.T.astype(self.dtype)
        return self.sum(lambda chunk: (0.0, 0.0, *chunk.collect(chunk.cut(by_row))))[2:]

    def scores(self, model: Model, potentials: Potentials) -> Scores:
        """Of every row, with no density under the slots that are only padding."""
        log_exists = model.log_exists[:, None].astype(self.dtype)

        def write(index: Array, result: Array) -> Array:
            log_density = self[index].log_density + log_exists
            return lax.dynamic_update_slice_in_dim(result, log_density, index * self.size, axis=1)

        empty = jnp.zeros((model.capacity, len(self.shard.weight)), self.dtype)
        return scores_from(self.shard, potentials, self.fold(write, empty), model.structure.block)

    def stream(self, model: Model, potentials: Potentials) -> Stream:
        """The same, for a structure that reads them as it goes. It collects the rows and the statistics."""
        log_exists, first = model.log_exists[:, None].astype(self.dtype), self.shard.first

        def read(origin: Array, n: int) -> tuple[Array, Callable]:
            chunk = self.span(origin, n)
            if self.shard.lanes is not None:
                return chunk.log_density + log_exists, chunk.collect
            return chunk.log_density + log_exists, lambda labels: chunk.collect(turned(labels))

        # Each chunk also reads the forced rows beyond its end, which should be the lesser part.
        least = 4 * (model.structure.duration - 1) if self.shard.lanes is None else self.shard.lanes.shape[1]
        size = min(max(self.size, least), len(first))
        nothing = jnp.zeros(len(self.coefficients)), jnp.zeros(self.coefficients.shape)
        moves = potentials.log_weights, potentials.log_transitions
        return Stream(*moves, first, self.shard.length, size, read, nothing)

    def collect_likely(self, chunk: _Chunk, shares: Float[Array, " K"]) -> Float[Array, "K *F"]:
        """The statistics of one long block, computed only for the states that share in it."""
        rows, weight = self.rows(chunk.cut), chunk.cut(self.shard.weight).astype(self.dtype)

        def take_likeliest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            left, statistics = carry
            state = left.argmax()
            gather = self.emission.kernel(self.coefficients[state][None], self.shard.patterns)(*rows)[1]
            return left.at[state].set(0.0), statistics.at[state].set(left[state] * gather(weight[None])[0])

        start = (shares, jnp.zeros(self.coefficients.shape))
        return lax.while_loop(lambda carry: carry[0].max() > NEGLIGIBLE, take_likeliest, start)[1]


def scores_from(
    shard: Shard, potentials: Potentials, log_density: Float[Array, "K n"], block: int = 1
) -> Scores:
    """Weights that vary by row go with the density of each row at which a label is drawn afresh.

    That is the first of each `block`, or in a chain of each sequence.
    """
    start, moves, own = potentials.log_weights, potentials.log_transitions, potentials.varying or Varying()
    if own.weights:
        opens = shard.first if moves is not None else jnp.arange(len(shard.first)) % block == 0
        log_density += jnp.where(opens, own.weights.by_row(shard.inputs).T, 0.0)
        start = jnp.where(start > NEVER / 2, 0.0, NEVER)
    if own.transitions:
        moves = own.transitions.by_row(shard.inputs)
    return Scores(start, moves, log_density.T, shard.first, shard.real)


class _Panel:
    """A shard whose subjects have probabilities of their own."""

    def __init__(self, shard: Shard, model: Model, potentials: Potentials) -> None:
        assert model.subjects and shard.inputs is not None
        self.shard, self.model, self.potentials, self.subjects = shard, model, potentials, model.subjects
        self.cohort = Cohort(shard.openings, model.cells_in(shard.inputs.T))
        self.population = self.subjects.population(
            potentials.usual_moves(shard.inputs),
            potentials.coefficients,
            lambda *pair: self._with_level(*pair).scores(model, potentials).log_density,
        )

    def _with_level(self, column: Int[Array, ""], level: Float[Array, ""]) -> _Chunks:
        assert self.shard.category_places is not None
        values = jnp.where(self.shard.category_places[column][:, None], level, self.shard.values)
        return _Chunks(replace(self.shard, values=values), self.model.emission, self.potentials.coefficients)

    def inferred(self, scores: Scores) -> Inferred:
        return self.subjects.inferred(scores, self.population, self.cohort, self.model.structure)

    def _with_shares(self, emission: Float[Array, "K *F"], gradient: Float[Array, "*T K c M"]) -> Array:
        """The rows' statistics, as if each category had been seen so many more times."""
        if isinstance(self.subjects, Odds) and self.subjects.is_regressed:
            each = *self.subjects.pairs, gradient.reshape(*gradient.shape[:2], -1).transpose(2, 0, 1)
            return emission + lax.map(lambda own: self._with_level(*own[:2]).collected(own[2])[1], each).sum(
                0
            )
        if not len(self.subjects.columns):
            return emission
        held = emission.at[:, self.subjects.places]
        return held.set(jnp.maximum(held.get() + gradient, 0), mode="drop", wrap_negative_indices=False)

    def expectation(self, chunks: _Chunks) -> Expectation:
        shard, scores = self.shard, chunks.scores(self.model, self.potentials)
        found = self.inferred(scores)
        marginals, gradient = (
            found.marginals,
            self.subjects.gradient(scores, self.population, found, self.cohort),
        )
        rows, emission = chunks.collected(marginals.labels)
        own = self.potentials.varying or Varying()
        varying = self.potentials.varying and Varying(
            own.weights and own.weights.statistics(shard.inputs, _opened(shard, marginals)),
            own.transitions and own.transitions.statistics_of_usual(shard.inputs, gradient.moves),
        )
        moves = marginals.transitions.sum(0) if own.transitions else jnp.maximum(gradient.moves, 0)
        return Expectation(
            marginals.log_normalizer + self.subjects.gain(self.population, found.own, found.counts),
            Statistics(marginals.start, moves, rows, self._with_shares(emission, gradient.shares), varying),
        )


def _opened(shard: Shard, marginals: Marginals) -> Float[Array, "n K"]:
    return marginals.labels * (shard.first & shard.real)[:, None]


def of_subjects(shard: Shard, model: Model, potentials: Potentials, scores: Scores, causal: bool) -> Scores:
    """The population's scores under any probabilities of the subjects' own, from all rows or earlier ones."""
    if not model.subjects:
        return scores
    panel = _Panel(shard, model, potentials)
    if causal:
        return model.subjects.filtered(scores, panel.population, panel.cohort, model.structure)
    return panel.inferred(scores).scores


def subjects_of(shard: Shard, model: Model, potentials: Potentials) -> Inferred:
    """Traced."""
    scores = _Chunks(shard, model.emission, potentials.coefficients).scores(model, potentials)
    return _Panel(shard, model, potentials).inferred(scores)


def scores_of(shard: Shard, model: Model, potentials: Potentials, causal: bool = False) -> Scores:
    """What the structure needs to label the rows. Traced."""
    chunks = _Chunks(shard.in_order(), model.emission, potentials.coefficients, model.structure.block)
    return of_subjects(shard, model, potentials, chunks.scores(model, potentials), causal)


def _expect_locally(chunks: _Chunks, blocks: Blocks, potentials: Potentials) -> Expectation:
    """Labels and statistics in one pass, while each chunk is in the cache."""
    shard, duration, logit = chunks.shard, blocks.duration, potentials.varying and potentials.varying.weights

    def term(chunk: _Chunk) -> tuple:
        weight, real = chunk.cut(shard.weight), chunk.cut(shard.real)
        scores = Scores(potentials.log_weights, None, chunk.log_density.T, real, real)
        if logit:
            inputs = chunk.cut(shard.inputs)
            own = replace(shard, first=real, real=real, inputs=inputs)
            scores = scores_from(own, potentials, chunk.log_density, duration)
        labels, log_totals = blocks.shares(scores)
        if chunks.is_one_block:
            rows, emission = labels[:, 0] * weight.sum(), chunks.collect_likely(chunk, labels[:, 0])
        else:
            by_row = jnp.repeat(labels, duration, axis=1).astype(chunks.dtype)
            rows, emission = chunk.collect(by_row * weight.astype(chunks.dtype))
        draws = labels @ weight[::duration] if duration > 1 else rows
        varying = logit and Varying(logit.statistics(inputs[:, ::duration], (labels * weight[::duration]).T))
        return (log_totals * weight[::duration]).sum(), draws, rows, emission, varying

    nothing = logit and Varying(Message(0 * logit.means, 0 * logit.covariance))
    log_normalizer, draws, *sums = chunks.sum(term, nothing)
    return Expectation(log_normalizer, Statistics(draws, None, *sums))


@compiled(on="rows")
def expect(
    shard: Shard, model: Model, potentials: Potentials, labels: Float[Array, "n K"] | None, *, dtype: str
) -> Expectation:
    structure = model.structure
    has_lanes = shard.lanes is not None and structure.takes_lanes and not potentials.varying
    shard = shard.side_by_side() if has_lanes else shard.in_order()
    chunks = _Chunks(shard, model.emission, potentials.coefficients, structure.block, dtype)
    if isinstance(structure, Blocks):
        return _expect_locally(chunks, structure, potentials)
    if model.subjects:
        return _Panel(shard, model, potentials).expectation(chunks)
    if structure.streams and not potentials.varying:
        stream = chunks.stream(model, potentials)
        log_normalizer, start, transitions, sums = (
            structure.streamed(stream)
            if shard.lanes is None
            else lanes.forward_backward(stream, shard.real, shard.lanes.shape[1])
        )
        return Expectation(log_normalizer, Statistics(start, transitions, *sums))
    scores = chunks.scores(model, potentials)
    if structure.keeps_labels and labels is None:
        labels = jnp.zeros(scores.log_density.shape)
    marginals = structure.marginals(scores, labels)
    statistics = Statistics(marginals.start, marginals.transitions, *chunks.collected(marginals.labels))
    if own := potentials.varying:
        moves = marginals.transitions
        varying = Varying(
            own.weights and own.weights.statistics(shard.inputs, _opened(shard, marginals)),
            own.transitions and own.transitions.statistics(shard.inputs, moves),
        )
        statistics = replace(
            statistics, transitions=moves.sum(0) if own.transitions else moves, varying=varying
        )
    return Expectation(
        marginals.log_normalizer, statistics, marginals.labels if structure.keeps_labels else None
    )


@compiled(on="rows")
def assign(
    shard: Shard, emission: Emission, coefficients: Float[Array, "K *F"], state: Int[Array, " n"]
) -> tuple[Float[Array, " K"], Float[Array, " K"], Float[Array, "K *F"]]:
    """Log likelihood, rows and statistics of each state, if each row is given to one, or with −1 to all."""

    def term(chunk: _Chunk) -> tuple:
        given = chunk.cut(state)
        share = ((given < 0) | (given == jnp.arange(len(coefficients))[:, None])) * chunk.cut(shard.weight)
        return 0.0, (share * chunk.log_density).sum(1), *chunk.collect(share)

    return _Chunks(shard, emission, coefficients).sum(term)[1:]
