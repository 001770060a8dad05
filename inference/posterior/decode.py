"""Labels of rows under a fitted model: best path, smoothed and filtered."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ...models.distributions.hidden import chain_marginals
from ...models.model import Factors, Model, Potentials
from ...models.structures import durations
from ...models.structures.plain import best_path as plain_path
from ...models.tree import Array
from ..compiled import compiled
from ..data.rows import Shard
from ..data.shards import Data
from ..vbem.estep import block_marginals, chain_of, log_densities

Query = Literal["path", "smoothed", "filtered"]


@compiled("point", rare=True)
def potentials_of(posterior: Factors, *, point: bool) -> Potentials:
    return posterior.potentials(point)


def filter_rows(
    shard: Shard, model: Model, potentials: Potentials, log_density: Float[Array, "K n"]
) -> tuple:
    """p(label | rows so far) and log p(row | rows before), for any structure. Traced."""
    if model.is_chain:
        return durations.forward(chain_of(shard, model, potentials, log_density), model.duration)[:2]
    by_block = log_density.reshape(model.capacity, -1, model.duration)
    so_far = jnp.cumsum(by_block, axis=2).reshape(log_density.shape)
    labels, log_totals = block_marginals(potentials.log_weights, so_far, shard.real, 1)
    return labels.T, jnp.diff(log_totals.reshape(-1, model.duration), prepend=0.0).ravel()


@compiled("query")
def _answer(shard: Shard, model: Model, potentials: Potentials, *, query: Query) -> Array:
    log_density = log_densities(shard, model, potentials)
    if query == "filtered":
        return filter_rows(shard, model, potentials, log_density)[0]
    if not model.is_chain and model.duration == 1 and query == "path":
        return (log_density + potentials.log_weights[:, None]).argmax(0)
    if not model.is_chain:
        labels = block_marginals(potentials.log_weights, log_density, shard.real, model.duration)[0].T
        return jnp.repeat(labels.argmax(1) if query == "path" else labels, model.duration, axis=0)
    chain = chain_of(shard, model, potentials, log_density)
    if query == "smoothed":
        return chain_marginals(chain, model.duration).labels
    return plain_path(chain) if model.duration == 1 else durations.best_path(chain, model.duration)


def _answer_unpadded(shard: Shard, model: Model, potentials: Potentials, query: Query) -> Array:
    return shard.unpadded(_answer(shard, model, potentials, query=query))


def best_path(data: Data, model: Model, potentials: Potentials) -> Int[Array, " n"]:
    return np.concatenate(data.map(_answer_unpadded, model, potentials, "path"))


def memberships(
    data: Data, model: Model, potentials: Potentials, causal: bool = False
) -> Float[Array, "n K"]:
    """q(label) of each row, given all the rows or, if `causal`, only those up to it."""
    return np.concatenate(data.map(_answer_unpadded, model, potentials, "filtered" if causal else "smoothed"))
