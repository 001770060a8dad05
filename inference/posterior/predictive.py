"""The posterior predictive: densities of new rows, and draws of parameters and of rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers

from ...models.distributions.panel import HiddenPanel
from ...models.emissions.base import RowEmission
from ...models.emissions.columns import Scaling
from ...models.factors.base import Sites
from ...models.layout import Layout
from ...models.model import Factors, Model, Potentials
from ...models.programs.running import distribution_given
from ...models.tree import NEVER, Array
from ...models.weights.beta import Weights
from ..compiled import compiled
from ..data.rows import FEWEST_ROWS, Rows, Shard
from ..data.shards import Data, make_shard
from ..vbem.estep import of_subjects, scores_from, scores_of, subjects_of
from .decode import potentials_of

BATCH_FLOATS = 2**21


def log_mean(weights: Weights) -> Float[Array, "*batch K"]:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(weights.mean()), NEVER)


def mean_potentials(model: Model, posterior: Factors) -> Potentials:
    """The labels' weights at their means. Of the emission, only subjects' own shares need anything."""
    moves = posterior.transitions and log_mean(posterior.transitions)
    coefficients = potentials_of(posterior, point=True).coefficients if model.subjects else None
    return Potentials(log_mean(posterior.weights), moves, coefficients, posterior.varying(True))


@compiled(on="rows")
def _log_scales(shard: Shard, model: Model, means: Potentials, log_density: Float[Array, "K n"]) -> Array:
    scores = scores_from(shard, means, log_density, model.structure.block)
    return model.structure.filter(of_subjects(shard, model, means, scores, causal=True))[1]


def _shard_log_predictive(shard: Shard, model: Model, posterior: Factors, point: bool) -> Array:
    family, design = posterior.emission, shard.scaled(jax.tree.map(np.asarray, shard).in_order().values).T
    assert isinstance(family, RowEmission)
    batch = max(BATCH_FLOATS // (model.capacity * family.n_components * design.shape[1]), 1)
    design, spare = design[: shard.length], len(design) - int(shard.length)
    parts = [
        family.log_predictive(design[start : start + batch], point) for start in range(0, len(design), batch)
    ]
    parts.append(np.zeros((len(parts[0]), spare)))
    # Without the emission, one compiled function serves every family.
    means = mean_potentials(model, posterior)
    labels = model if shard.category_places is not None else replace(model, emission=None)  # type: ignore[arg-type]
    return shard.unpadded(_log_scales(shard, labels, means, np.concatenate(parts, axis=1)))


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

    keys = jax.random.split(jax.random.key(seed), n_draws)
    # A draw of a Gamma takes dozens of random numbers, so a large model's come a batch at a time.
    batch = max(BATCH_FLOATS // sum(leaf.size for leaf in jax.tree.leaves(posterior)), 1)
    return jax.vmap(draw)(keys) if batch >= n_draws else jax.lax.map(draw, keys, batch_size=batch)


def for_each_draw(function: Callable[[Array, Sites], Any], sites: Sites, seed: int) -> Any:
    """`function(key, one draw)`, stacked. Traced."""
    return jax.vmap(function)(jax.random.split(jax.random.key(seed), len(jax.tree.leaves(sites)[0])), sites)


class Conditions(NamedTuple):
    """What draws are given: scaled rows that hold their covariates and exposures, and the weights' inputs."""

    known: Float[Array, "n d"] | None = None
    inputs: Float[Array, "n m"] | None = None

    @classmethod
    def of(cls, rows: Rows, model: Model, scaling: Scaling) -> Self:
        values = scaling.apply(np.asarray(rows.values))
        is_conditional = model.emission.split()[1].is_conditional or values.shape[1] > len(scaling.unit)
        return cls(values if is_conditional else None, model.inputs(values, rows.elapsed))


@compiled()
def draw_rows(
    model: Model, sites: Sites, seed: int, given: Conditions | None = None, *, layout: Layout
) -> tuple[Array, Array]:
    """A data set in scaled units, and its labels, for each draw of the parameters."""
    known, inputs = given or Conditions()

    def draw(key: Array, one: Sites) -> tuple[Array, Array]:
        rows, (label_key, key) = distribution_given(model, layout, one, inputs), jax.random.split(key)
        labels = rows.draw_labels(label_key)
        return rows.draw_rows(key, labels, None, known).astype(float), labels

    return for_each_draw(draw, sites, seed)


@compiled()
def _continue(
    shard: Shard,
    model: Model,
    potentials: Potentials,
    history: Array,
    inputs: tuple[Array | None, Array | None],
    known: Array | None,
    sites: Sites,
    seed: int,
    *,
    n_steps: int,
) -> tuple[Array, Array]:
    """`inputs` are those of the last row of the past, and of the rows to come."""
    own = model.subjects and subjects_of(shard, model, potentials)
    belief = model.structure.filter(own.scores if own else scores_of(shard, model, potentials))[2]

    def draw(key: Array, one: Sites) -> tuple[Array, Array]:
        rows = distribution_given(model, Layout((n_steps,)), one, inputs[1])
        if own and isinstance(rows, HiddenPanel):
            rows.earlier = jax.tree.map(lambda each: each[0], own.counts)
        before = None if inputs[0] is None else distribution_given(model, Layout((1,)), one, inputs[0])
        return rows.continued(key, belief, n_steps, history, before, known)

    return for_each_draw(draw, sites, seed)


def forecast(
    rows: Rows, n_steps: int, model: Model, potentials: Potentials, scaling: Scaling, sites: Sites, seed: int
) -> tuple[Float[Array, "draws n_steps d"], Int[Array, "draws n_steps"]]:
    """Draw the last `n_steps` of a sequence, of which only the covariates and the times are read.

    They are in scaled units, and there is one draw of them for each of the parameters.
    """
    n = len(rows) - n_steps
    past, (known, inputs) = scaling.apply(rows.values[:n]), Conditions.of(rows, model, scaling)
    # A missing lag takes the last value that its column had.
    latest = np.maximum.accumulate(np.where(np.isnan(past), 0, np.arange(n)[:, None]))
    history = np.nan_to_num(np.take_along_axis(past, latest[max(n - model.emission.order, 0) :], 0))
    # Blocks take the inputs of their own first rows.
    both = (
        (None, None)
        if inputs is None
        else (inputs[n - 1 : n], np.roll(inputs[n:], -(-n % model.structure.block), 0))
    )
    shard = make_shard(rows.between(0, n), model, scaling, FEWEST_ROWS)
    return _continue(
        shard,
        model,
        potentials,
        history,
        both,
        known if known is None else known[n:],
        sites,
        seed,
        n_steps=n_steps,
    )
