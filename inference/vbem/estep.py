"""The E-step on one shard, chunk by chunk: label marginals, their log normaliser, and the statistics.

The products of a chunk may be float32. Sums over chunks are float64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from ...models.distributions.hidden import chain_marginals
from ...models.model import Model, Potentials, Statistics
from ...models.structures import lanes
from ...models.structures import plain as chain
from ...models.tree import NEVER, Array
from ..compiled import compiled
from ..data.rows import Shard

CHUNK_BYTES = 2**21
"""The working memory of a chunk: about what the caches near the cores hold."""

CHUNK_ROWS = 1024
"""XLA spreads a longer chunk over threads, at a loss: the shards already keep the cores busy."""

LONG_BLOCK = 64
"""From this many rows a block's label is all but certain, and one block is work enough for a chunk."""

NEGLIGIBLE = 1e-16
"""A state with less of a block than this would change no sum in float64."""


def _has_long_blocks(model: Model) -> bool:
    return not model.is_chain and model.duration >= LONG_BLOCK and model.n_mix > 1


class Expectation(NamedTuple):
    """`labels` is q(labels) where the next E-step needs it, which is only for a factorised chain."""

    log_normalizer: Float[Array, ""]
    statistics: Statistics
    labels: Float[Array, "n K"] | None = None


def _softmax(logits: Float[Array, "..."], axis: int) -> tuple[Array, Array]:
    """Probabilities along an axis, and their log normaliser."""
    peak = logits.max(axis, keepdims=True)
    odds = jnp.exp(logits - peak)
    total = odds.sum(axis, keepdims=True)
    return odds * (1 / total), (jnp.log(total) + peak).squeeze(axis)


def _log_total(logits: Float[Array, "K M c"]) -> Float[Array, "K c"]:
    """Log-sum-exp along M, slice by slice, which XLA fuses into one pass with no temporary."""
    slices = jnp.unstack(logits, axis=1)
    peak = functools.reduce(jnp.maximum, slices)
    return jnp.log(sum(jnp.exp(each - peak) for each in slices)) + peak


class _Chunk(NamedTuple):
    log_density: Float[Array, "K c"]
    within: Float[Array, "K M c"]
    collect: Callable[[Float[Array, "K M c"]], tuple[Array, Array]]
    cut: Callable[[Array], Array]


class _Chunks:
    """A shard in chunks of whole blocks, each with its log density under every state.

    A `lean` chunk is one block, and has no `within`.
    """

    def __init__(
        self, shard: Shard, model: Model, potentials: Potentials, dtype: str = "float64", lean: bool = False
    ) -> None:
        self.lean = lean
        self.shard, self.model, self.potentials, self.dtype = shard, model, potentials, dtype
        coefficients = potentials.coefficients.reshape(-1, model.emission.n_statistics)
        self.kernel = model.emission.kernel(coefficients.astype(dtype), shard.patterns)
        floats = model.emission.floats_per_row(len(coefficients), shard.patterns is not None)
        block = model.block if len(shard.weight) % model.block == 0 else 1
        rows = min(CHUNK_BYTES // (floats * jnp.dtype(dtype).itemsize), CHUNK_ROWS)
        wanted = 1 if lean else max(rows // block, 1)
        self.size = block * math.gcd(len(shard.weight) // block, 1 << (wanted.bit_length() - 1))

    def __getitem__(self, index: Array) -> _Chunk:
        shard, model = self.shard, self.model

        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, index * self.size, self.size, axis=array.ndim - 1)

        pattern = None if shard.pattern is None else cut(shard.pattern)
        log_density, gather = self.kernel(shard.scaled(cut(shard.values)).astype(self.dtype), pattern)
        within = jnp.ones((1, 1, 1), self.dtype)
        if self.potentials.log_mixing is not None:
            log_mixing = self.potentials.log_mixing[..., None].astype(self.dtype)
            joint = log_density.reshape(*model.components, -1) + log_mixing
            within, log_density = (within, _log_total(joint)) if self.lean else _softmax(joint, axis=1)
        if shard.known is not None:
            known = cut(shard.known)
            allowed = (known < 0) | (known == jnp.arange(model.capacity)[:, None])
            log_density = jnp.where(allowed, log_density, NEVER)

        def collect(responsibility: Float[Array, "K M c"]) -> tuple[Array, Array]:
            flat = responsibility.reshape(-1, self.size).astype(self.dtype)
            occupancy = flat.sum(1).reshape(model.components)
            return occupancy.astype(float), gather(flat).reshape(*model.components, -1).astype(float)

        return _Chunk(log_density, within, collect, cut)

    def fold(self, step: Callable[[Array, Array], Array], start: Array) -> Array:
        """Run over the chunks that hold rows, so that padding costs no time."""
        return lax.fori_loop(0, -(-self.shard.length // self.size), step, start)

    def sum(self, term: Callable[[_Chunk], tuple]) -> tuple:
        zero = self.model.no_statistics()
        start = (0.0, zero.weights, zero.occupancy, zero.emission)
        return self.fold(lambda i, total: jax.tree.map(jnp.add, total, term(self[i])), start)

    def log_density(self) -> Float[Array, "K n"]:
        """Of every row, with none under the slots that are only padding."""
        log_exists = self.model.log_exists[:, None].astype(self.dtype)

        def write(index: Array, result: Array) -> Array:
            log_density = self[index].log_density + log_exists
            return lax.dynamic_update_slice_in_dim(result, log_density, index * self.size, axis=1)

        return self.fold(write, jnp.zeros((self.model.capacity, len(self.shard.weight)), self.dtype))


def block_marginals(log_weights: Float[Array, " K"], log_density: Array, real: Array, duration: int) -> tuple:
    """q(label) of each block of rows, shaped (K, blocks), and each block's log normaliser."""
    if duration > 1:
        log_density = (
            jnp.where(real, log_density, 0).reshape(len(log_weights), -1, duration).sum(2, dtype=float)
        )
    return _softmax(log_density + log_weights[:, None].astype(log_density.dtype), axis=0)


def chain_of(
    shard: Shard, model: Model, potentials: Potentials, log_density: Float[Array, "K n"]
) -> chain.Chain:
    log_density = jnp.where(shard.real, log_density, 0).T + model.log_exists.astype(log_density.dtype)
    return chain.Chain(
        potentials.log_weights, potentials.log_transitions, log_density, shard.first, shard.real
    )


def _expect_blocks(chunks: _Chunks) -> Expectation:
    shard, duration = chunks.shard, chunks.model.duration

    def term(chunk: _Chunk) -> tuple:
        weight = chunk.cut(shard.weight)
        labels, log_totals = block_marginals(
            chunks.potentials.log_weights, chunk.log_density, chunk.cut(shard.real), duration
        )
        by_row = jnp.repeat(labels, duration, axis=1).astype(chunks.dtype) * weight.astype(chunks.dtype)
        occupancy, emission = chunk.collect(by_row[:, None] * chunk.within)
        draws = labels @ weight[::duration] if duration > 1 else occupancy.reshape(len(labels), -1).sum(1)
        return (log_totals * weight[::duration]).sum(), draws, occupancy, emission

    log_normalizer, draws, occupancy, emission = chunks.sum(term)
    return Expectation(log_normalizer, Statistics(draws, None, occupancy, emission))


def _expect_long_blocks(chunks: _Chunks) -> Expectation:
    """`_expect_blocks` for one block a chunk, with statistics only for the states that share in it."""
    shard, model, potentials, dtype = chunks.shard, chunks.model, chunks.potentials, chunks.dtype
    assert potentials.log_mixing is not None
    log_mixing = potentials.log_mixing.astype(dtype)

    def term(chunk: _Chunk) -> tuple:
        weight, values = chunk.cut(shard.weight), shard.scaled(chunk.cut(shard.values)).astype(dtype)
        pattern = None if shard.pattern is None else chunk.cut(shard.pattern)
        labels, log_total = block_marginals(
            potentials.log_weights, chunk.log_density, chunk.cut(shard.real), model.duration
        )

        def take_likeliest(carry: tuple) -> tuple:
            left, occupancy, emission = carry
            state = left.argmax()
            kernel = model.emission.kernel(potentials.coefficients[state].astype(dtype), shard.patterns)
            log_density, gather = kernel(values, pattern)
            within = _softmax(log_density + log_mixing[state, :, None], axis=0)[0]
            within *= weight.astype(dtype)
            return (
                left.at[state].set(0.0),
                occupancy.at[state].set(left[state] * within.sum(1)),
                emission.at[state].set(left[state] * gather(within)),
            )

        zero = model.no_statistics()
        start = (labels[:, 0], zero.occupancy, zero.emission)
        _, *statistics = lax.while_loop(lambda carry: carry[0].max() > NEGLIGIBLE, take_likeliest, start)
        return log_total[0] * weight[0], labels[:, 0] * weight[0], *statistics

    log_normalizer, draws, occupancy, emission = chunks.sum(term)
    return Expectation(log_normalizer, Statistics(draws, None, occupancy, emission))


def _expect_chain(chunks: _Chunks, labels: Float[Array, "n K"] | None, in_lanes: bool) -> Expectation:
    shard, model, logs = chunks.shard, chunks.model, chunks.potentials
    if in_lanes:
        whole = chain.Chain(
            logs.log_weights, logs.log_transitions, chunks.log_density().T, shard.first, shard.real
        )
        marginals, holds = lanes.forward_backward(whole)
        marginals = marginals._replace(log_normalizer=jnp.where(holds, marginals.log_normalizer, jnp.nan))
    elif model.structure == "factorized":
        whole = chain_of(shard, model, logs, chunks.log_density())
        marginals = chain.mean_field(whole, jnp.zeros(whole.log_density.shape) if labels is None else labels)
        labels = marginals.labels
    else:
        marginals = chain_marginals(chain_of(shard, model, logs, chunks.log_density()), model.duration)
    by_row = marginals.labels.T.astype(chunks.dtype)
    *_, occupancy, emission = chunks.sum(
        lambda chunk: (0.0, 0.0, *chunk.collect(chunk.cut(by_row)[:, None] * chunk.within))
    )
    statistics = Statistics(marginals.start, marginals.transitions, occupancy, emission)
    return Expectation(marginals.log_normalizer, statistics, labels)


@compiled("dtype", "in_lanes")
def _expect(
    shard: Shard, model: Model, potentials: Potentials, labels: Array | None, *, dtype: str, in_lanes: bool
) -> Expectation:
    chunks = _Chunks(shard, model, potentials, dtype, lean=_has_long_blocks(model))
    if chunks.lean:
        return _expect_long_blocks(chunks)
    return _expect_chain(chunks, labels, in_lanes) if model.is_chain else _expect_blocks(chunks)


def expect(
    shard: Shard, model: Model, potentials: Potentials, labels: Float[Array, "n K"] | None, *, dtype: str
) -> Expectation:
    """A long chain runs in lanes, and again row by row if they do not join, which they report as NaN."""
    if model.structure == "chain" and model.duration == 1 and lanes.suits(len(shard.weight)):
        result = _expect(shard, model, potentials, labels, dtype=dtype, in_lanes=True)
        if np.isfinite(result.log_normalizer):
            return result
    return _expect(shard, model, potentials, labels, dtype=dtype, in_lanes=False)


def log_densities(shard: Shard, model: Model, potentials: Potentials) -> Float[Array, "K n"]:
    """E log p(row | state). Traced."""
    return _Chunks(shard, model, potentials, lean=_has_long_blocks(model)).log_density()


@compiled()
def assign(
    shard: Shard, model: Model, potentials: Potentials, state: Int[Array, " n"], component: Int[Array, " n"]
) -> tuple[Float[Array, " K"], Float[Array, "K *M"], Float[Array, "K *M F"]]:
    """Log likelihood, occupancy and statistics of each state, if rows are simply given to states.

    A `state` of −1 gives the row to every state, and a `component` of −1 leaves the choice within the
    state to the E-step.
    """

    def term(chunk: _Chunk) -> tuple:
        given, part = chunk.cut(state), chunk.cut(component)
        share = ((given < 0) | (given == jnp.arange(model.capacity)[:, None])) * chunk.cut(shard.weight)
        within = jnp.where(part < 0, chunk.within, part == jnp.arange(model.n_mix)[:, None])
        return 0.0, (share * chunk.log_density).sum(1), *chunk.collect(share[:, None] * within)

    return _Chunks(shard, model, potentials).sum(term)[1:]
