"""The programs on the estimators' data: with weights and known labels, whole or in batches."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float, Int
from numpyro.infer.util import compute_log_probs

from ...models.distributions.hidden import Hidden, HiddenBlocks
from ...models.emissions.columns import Scaling
from ...models.factors.base import Sites
from ...models.layout import Layout
from ...models.model import Factors, Model
from ...models.programs.running import distribution_given, distribution_of_rows
from ...models.tree import NEVER, Array, pytree, static
from ..compiled import compiled
from ..data.rows import Rows
from ..data.shards import Data


@pytree
class Observed:
    """Scaled rows. `weight` counts each block that many times."""

    x: Float[Array, "n d"]
    weight: Float[Array, " B"] | None
    known: Int[Array, " n"] | None
    layout: Layout = static(None)
    elapsed: Float[Array, " n"] | None = None

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling) -> Self:
        x = scaling.apply(np.asarray(rows.values))
        return cls(x, rows.weight, rows.known, replace(rows, values=x).layout, rows.elapsed)

    def inputs(self, model: Model) -> Float[Array, "n m"] | None:
        return model.inputs(self.x, self.elapsed)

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


def _log_likelihood(
    rows: Hidden, observed: Observed, states: Int[Array, " K"], pointwise: bool = False
) -> Array:
    """`states` are the labels that `known` calls the distribution's own by."""
    log_density = rows.log_density(observed.x)
    if observed.known is not None:
        known = observed.known[:, None]
        log_density = jnp.where((known < 0) | (known == states), log_density, NEVER)
    if not pointwise and observed.weight is None:
        return rows.log_total(log_density)
    terms = rows.block_totals(log_density) if isinstance(rows, HiddenBlocks) else rows.log_terms(log_density)
    return terms if pointwise else terms @ observed.weight


def program(model: Model, source: Observed | Batches) -> None:
    """What SVI and NUTS are given: the model's public program, with its states in stick order."""
    observed = source.batch()
    rows = distribution_of_rows(model, observed.layout, observed.inputs(model))
    numpyro.factor("x", _log_likelihood(rows, observed, jnp.argsort(model.position)))


@compiled()
def _at_each(model: Model, observed: Observed, sites: Sites, *, pointwise: bool) -> Array:
    def at(one: Sites) -> Array:
        rows = distribution_given(model, observed.layout, one, observed.inputs(model))
        return _log_likelihood(rows, observed, jnp.arange(model.capacity), pointwise)

    return jax.lax.map(at, sites)


def log_likelihoods(data: Data, model: Model, sites: Sites, pointwise: bool = False) -> Array:
    """log p(rows | θ) in the data's units for each draw, one shard and one draw at a time.

    `pointwise` keeps the terms of that sum apart: each block, or each row of a chain given those before.
    """
    parts = []
    for cut in data.cuts:
        rows = data.rows.between(*cut)
        jacobian = data.scaling.log_jacobian(np.asarray(rows.values))
        terms = _at_each(model, Observed.of(rows, data.scaling), sites, pointwise=pointwise)
        if pointwise:
            parts.append(terms + np.bincount(rows.blocks(model.structure.block), jacobian))
        else:
            parts.append(terms + rows.weights @ jacobian)
    return np.concatenate(parts, axis=1) if pointwise else np.sum(parts, axis=0)


@compiled()
def log_ratios(model: Model, posterior: Factors, sites: Sites) -> Float[Array, " S"]:
    """log p(θ) − log q(θ) for each draw."""

    def log_density(factors: Factors, one: Sites) -> Float[Array, ""]:
        return sum(compute_log_probs(factors.sample, (), {}, one)[0].values())

    return jax.vmap(lambda one: log_density(model.priors(), one) - log_density(posterior, one))(sites)
