"""The programs on the estimators' data: with weights and known labels, whole or in batches."""

import copy
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float, Int
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from ...models import programs
from ...models.distributions.hidden import HiddenBlocks, HiddenChain
from ...models.emissions.base import Layout
from ...models.model import Factors, Model
from ...models.structures import durations
from ...models.tree import NEVER, Array, pytree, static
from ..compiled import compiled
from ..data.rows import Rows
from ..data.shards import Data, Scaling


def is_independent(model: Model) -> bool:
    """Whether the rows, or blocks of them, are independent given the parameters."""
    return not model.is_chain and model.emission.order == 0


@pytree
class Observed:
    """Scaled rows. `weight` counts each block that many times."""

    x: Float[Array, "n d"]
    weight: Float[Array, " B"] | None
    known: Int[Array, " n"] | None
    layout: Layout = static(None)

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling) -> Self:
        x = scaling.apply(np.asarray(rows.values))
        return cls(x, rows.weight, rows.known, replace(rows, values=x).layout)

    def batch(self) -> "Observed":
        return self


@pytree
class Batches:
    """Random whole blocks, weighted to stand for all of them, after the short ones that end sequences."""

    whole: Observed
    short: Int[Array, " m"]
    starts: Int[Array, " B"]
    duration: int = static(1)
    layout: Layout = static(None)

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, duration: int, size: int) -> Self:
        whole, tails = Observed.of(rows, scaling), rows.lengths % duration
        is_short = rows.steps >= np.repeat(rows.lengths - tails, rows.lengths)
        lengths = (*tails[tails > 0].tolist(), max(size // duration, 1) * duration)
        starts = np.flatnonzero(~is_short)[::duration]
        return cls(whole, np.flatnonzero(is_short), starts, duration, Layout(lengths, whole.layout.gaps))

    def batch(self) -> Observed:
        count, whole = self.layout.lengths[-1] // self.duration, self.whole
        starts = jax.random.choice(numpyro.prng_key(), self.starts, (count,))
        index = jnp.append(self.short, starts[:, None] + jnp.arange(self.duration))
        weight = jnp.ones(count) if whole.weight is None else whole.weight[starts]
        weight = jnp.append(jnp.ones(len(self.layout.lengths) - 1), weight * len(self.starts) / count)
        return Observed(
            whole.x[index], weight, None if whole.known is None else whole.known[index], self.layout
        )


class _Ruled:
    """Components under which a row with a known label is impossible in any other state."""

    def __init__(self, components: numpyro.distributions.Distribution, known: Int[Array, " n"]) -> None:
        self.components, self.known = components, known

    def log_prob(self, value: Float[Array, "n ... d"]) -> Float[Array, "n K ..."]:
        log_density = self.components.log_prob(value)
        allowed = (self.known[:, None] < 0) | (self.known[:, None] == jnp.arange(log_density.shape[1]))
        return jnp.where(allowed.T, log_density.T, NEVER).T


def _distribution(model: Model, observed: Observed) -> HiddenBlocks | HiddenChain:
    """Run the model's program, but hand back its distribution over the rows instead of scoring them."""
    with handlers.block(hide=["x"]), handlers.trace() as sites:
        programs.program_of(model)(model, observed.layout, observed.x)
    rows = copy.copy(sites["x"]["fn"])
    if observed.known is not None:
        rows.components = _Ruled(rows.components, observed.known)
    return rows


def _log_likelihood(model: Model, observed: Observed) -> Float[Array, ""]:
    rows = _distribution(model, observed)
    if observed.weight is None:
        return rows.log_prob(observed.x)
    return rows.block_log_probs(observed.x) @ observed.weight


def _log_terms(model: Model, observed: Observed) -> Float[Array, " m"]:
    rows = _distribution(model, observed)
    if isinstance(rows, HiddenChain):
        return durations.forward(rows.chain(observed.x), model.duration)[1]
    return rows.block_log_probs(observed.x)


def program(model: Model, source: Observed | Batches) -> None:
    """What SVI and NUTS are given."""
    numpyro.factor("x", _log_likelihood(model, source.batch()))


@compiled("pointwise")
def _at_each(model: Model, observed: Observed, sites: dict[str, Array], *, pointwise: bool) -> Array:
    function = _log_terms if pointwise else _log_likelihood
    return jax.lax.map(lambda one: handlers.substitute(function, one)(model, observed), sites)


def log_likelihoods(data: Data, model: Model, sites: dict[str, Array], pointwise: bool = False) -> Array:
    """log p(rows | θ) in the data's units for each draw, one shard and one draw at a time.

    `pointwise` keeps the terms of that sum apart: each block, or each row of a chain given those before.
    """
    parts = []
    for cut in data.cuts:
        rows = data.rows.between(*cut)
        jacobian = data.scaling.log_jacobian(np.asarray(rows.values))
        terms = _at_each(model, Observed.of(rows, data.scaling), sites, pointwise=pointwise)
        if pointwise:
            parts.append(terms + np.bincount(rows.blocks(1 if model.is_chain else model.duration), jacobian))
        else:
            parts.append(terms + rows.weights @ jacobian)
    return np.concatenate(parts, axis=1) if pointwise else np.sum(parts, axis=0)


@compiled()
def log_ratios(model: Model, posterior: Factors, sites: dict[str, Array]) -> Float[Array, " S"]:
    """log p(θ) − log q(θ) for each draw."""

    def log_density(factors: Factors, one: dict[str, Array]) -> Float[Array, ""]:
        return sum(compute_log_probs(programs.guide, (factors, Layout((1,))), {}, one)[0].values())

    return jax.vmap(lambda one: log_density(model.priors(), one) - log_density(posterior, one))(sites)
