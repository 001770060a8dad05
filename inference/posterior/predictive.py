"""The posterior predictive: densities of new rows, and draws of parameters and of rows."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers
from scipy.special import logsumexp

from ...models import programs
from ...models.emissions.base import Layout, RowEmission
from ...models.model import Factors, Model, Potentials
from ...models.structures import durations
from ...models.tree import Array
from ..compiled import compiled
from ..data.rows import Rows, Shard, pack
from ..data.shards import Data
from ..vbem.estep import chain_of, log_densities
from .decode import filter_rows, potentials_of

BATCH_FLOATS = 2**21


@compiled()
def _log_scales(
    shard: Shard, model: Model, potentials: Potentials, log_density: Float[Array, "K n"]
) -> Array:
    return filter_rows(shard, model, potentials, log_density)[1]


def _shard_log_predictive(
    shard: Shard, model: Model, posterior: Factors, means: Potentials, point: bool
) -> Array:
    family, design = posterior.emission, np.asarray(shard.scaled(shard.values)).T
    assert isinstance(family, RowEmission)
    batch = max(BATCH_FLOATS // (model.capacity * model.n_mix * design.shape[1]), 1)
    parts = []
    for start in range(0, len(design), batch):
        part = family.log_predictive(design[start : start + batch], point)
        parts.append(
            part if means.log_mixing is None else logsumexp(part + means.log_mixing[..., None], axis=1)
        )
    return shard.unpadded(_log_scales(shard, model, means, np.concatenate(parts, axis=1)))


def log_predictive(data: Data, model: Model, posterior: Factors, point: bool) -> Float[Array, " n"]:
    """log p(row | rows before it) in scaled units, from the mean weights and the Student-t emissions.

    A true density, approximate only in that the parameters are drawn afresh for each row.
    """
    means = potentials_of(posterior, point=True)
    return np.concatenate(data.map(_shard_log_predictive, model, posterior, means, point))


def _draw_sites(key: Array, posterior: Factors) -> dict[str, Array]:
    sites = handlers.trace(handlers.seed(programs.guide, key)).get_trace(posterior, Layout((1,)))
    return {name: site["value"] for name, site in sites.items()}


@compiled("n_draws")
def draw_sites(posterior: Factors, seed: int, *, n_draws: int) -> dict[str, Array]:
    """Draws from q(θ) of all the sites of its program, in scaled units."""
    return jax.vmap(_draw_sites, (0, None))(jax.random.split(jax.random.key(seed), n_draws), posterior)


def _rows_given(model: Model, layout: Layout, sites: dict[str, Array]) -> Array:
    """The program's distribution over rows, at these values of its parameters."""
    program = handlers.substitute(programs.program_of(model), sites)
    return handlers.trace(program).get_trace(model, layout, jnp.zeros((layout.n_rows, 1)))["x"]["fn"]


@compiled("layout")
def draw_rows(model: Model, sites: dict[str, Array], seed: int, *, layout: Layout) -> tuple[Array, Array]:
    """A data set in scaled units, and its labels, for each draw of the parameters."""

    def draw(key: Array, one: dict[str, Array]) -> tuple[Array, Array]:
        rows, (labels,) = _rows_given(model, layout, one).sample_with_intermediates(key)
        return rows, labels

    return jax.vmap(draw)(jax.random.split(jax.random.key(seed), len(sites["covariances"])), sites)


@compiled("n_steps")
def _continue(
    shard: Shard,
    model: Model,
    potentials: Potentials,
    history: Array,
    sites: dict,
    seed: int,
    *,
    n_steps: int,
) -> tuple[Array, Array]:
    log_density = log_densities(shard, model, potentials)
    duration = model.duration
    if model.is_chain:
        belief = durations.forward(chain_of(shard, model, potentials, log_density), duration)[2].ravel()
    else:
        length = shard.real.sum()
        belief = jnp.log(filter_rows(shard, model, potentials, log_density)[0][length - 1])

    def draw(key: Array, one: dict[str, Array]) -> tuple[Array, Array]:
        rows = _rows_given(model, Layout((n_steps,)), one)
        now_key, label_key, row_key = jax.random.split(key, 3)
        age, state = jnp.divmod(jax.random.categorical(now_key, belief), model.capacity)
        if model.is_chain:
            follow = functools.partial(durations.simulate, label_key, rows.log_weights, rows.log_transitions)
            labels = follow(jnp.zeros(n_steps, bool), duration, (state, age + 1))
        else:
            block = (length + jnp.arange(n_steps)) // duration - (length - 1) // duration
            labels = jnp.append(state, jax.random.categorical(label_key, rows.log_weights, shape=(n_steps,)))[
                block
            ]
        return rows.draw_rows(row_key, labels, history), labels

    return jax.vmap(draw)(jax.random.split(jax.random.key(seed), len(sites["covariances"])), sites)


def forecast(
    past: Float[Array, "T d"],
    model: Model,
    potentials: Potentials,
    sites: dict[str, Array],
    n_steps: int,
    seed: int,
) -> tuple[Float[Array, "draws n_steps d"], Int[Array, "draws n_steps"]]:
    """Continue a scaled sequence, once for each draw of the parameters."""
    rows = Rows.single(past)
    design = replace(rows, values=model.emission.design(past, rows.steps))
    shard = pack(design, 1 if model.is_chain else model.duration)
    history = past[max(len(past) - model.emission.order, 0) :]
    return _continue(shard, model, potentials, history, sites, seed, n_steps=n_steps)
