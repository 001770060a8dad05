"""The posterior predictive: densities of new rows, and draws of parameters and of rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers

from ...models.emissions.base import RowEmission, Sites
from ...models.layout import Layout
from ...models.model import Factors, Model, Potentials
from ...models.programs.running import distribution_given
from ...models.structures.base import Structure
from ...models.tree import NEVER, Array
from ...models.weights.beta import Weights
from ..compiled import compiled
from ..data.rows import Rows, Shard, pack
from ..data.shards import Data
from ..vbem.estep import scores_from, scores_of

BATCH_FLOATS = 2**21


def log_mean(weights: Weights) -> Float[Array, "*batch K"]:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(weights.mean()), NEVER)


@compiled(on="rows")
def _log_scales(
    shard: Shard, structure: Structure, means: Potentials, log_density: Float[Array, "K n"]
) -> Array:
    return structure.filter(scores_from(shard, means, log_density))[1]


def _shard_log_predictive(shard: Shard, model: Model, posterior: Factors, point: bool) -> Array:
    family, design = posterior.emission, np.asarray(shard.scaled(shard.values)).T
    assert isinstance(family, RowEmission)
    batch = max(BATCH_FLOATS // (model.capacity * family.n_components * design.shape[1]), 1)
    design, spare = design[: shard.length], len(design) - int(shard.length)
    parts = [
        family.log_predictive(design[start : start + batch], point) for start in range(0, len(design), batch)
    ]
    parts.append(np.zeros((len(parts[0]), spare)))
    means = Potentials(
        log_mean(posterior.weights),
        posterior.transitions and log_mean(posterior.transitions),
        None,
        posterior.drive(True),
    )
    return shard.unpadded(_log_scales(shard, model.structure, means, np.concatenate(parts, axis=1)))


def log_predictive(data: Data, model: Model, posterior: Factors, point: bool) -> Float[Array, " n"]:
    """log p(row | rows before it) in scaled units, from the mean weights and each state's predictive.

    A true density, approximate only in that the parameters are drawn afresh for each row.
    """
    return np.concatenate(data.map(_shard_log_predictive, model, posterior, point))


@compiled()
def draw_sites(posterior: Factors, seed: int, *, n_draws: int) -> Sites:
    """Draws from q(θ) of all the sites of its program, in scaled units."""

    def draw(key: Array) -> Sites:
        sites = handlers.trace(handlers.seed(posterior.sample, key)).get_trace()
        return {name: site["value"] for name, site in sites.items()}

    return jax.vmap(draw)(jax.random.split(jax.random.key(seed), n_draws))


def for_each_draw(function: Callable[[Array, Sites], Any], sites: Sites, seed: int) -> Any:
    """`function(key, one draw)`, stacked. Traced."""
    return jax.vmap(function)(jax.random.split(jax.random.key(seed), len(jax.tree.leaves(sites)[0])), sites)


@compiled()
def draw_rows(model: Model, sites: Sites, seed: int, *, layout: Layout) -> tuple[Array, Array]:
    """A data set in scaled units, and its labels, for each draw of the parameters."""

    def draw(key: Array, one: Sites) -> tuple[Array, Array]:
        rows, (labels,) = distribution_given(model, layout, one).sample_with_intermediates(key)
        return rows.astype(float), labels

    return for_each_draw(draw, sites, seed)


@compiled()
def _continue(
    shard: Shard,
    model: Model,
    potentials: Potentials,
    history: Array,
    sites: Sites,
    seed: int,
    *,
    n_steps: int,
) -> tuple[Array, Array]:
    belief, layout = model.structure.filter(scores_of(shard, model, potentials))[2], Layout((n_steps,))
    return for_each_draw(
        lambda key, one: distribution_given(model, layout, one).continued(key, belief, n_steps, history),
        sites,
        seed,
    )


def forecast(
    past: Float[Array, "T d"], model: Model, potentials: Potentials, sites: Sites, n_steps: int, seed: int
) -> tuple[Float[Array, "draws n_steps d"], Int[Array, "draws n_steps"]]:
    """Continue a scaled sequence, once for each draw of the parameters."""
    rows = Rows.single(past)
    shard = pack(replace(rows, values=model.emission.design(past, rows.steps)), model.structure.block)
    # A missing lag takes the last value that its column had.
    latest = np.maximum.accumulate(np.where(np.isnan(past), 0, np.arange(len(past))[:, None]))
    history = np.nan_to_num(np.take_along_axis(past, latest[max(len(past) - model.emission.order, 0) :], 0))
    return _continue(shard, model, potentials, history, sites, seed, n_steps=n_steps)
