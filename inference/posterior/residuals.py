"""One-step pseudo-residuals (Zucchini, MacDonald and Langrock): Φ⁻¹ of P(cell ≤ its value | the rows before).

If the model is right, those of a column are independent standard normals. A discrete value stands for an
interval of probabilities, of which a random point is taken (Dunn and Smyth, 1996).
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpyro import handlers
from scipy import special, stats

from ...models.distributions.rows import rows_from
from ...models.emissions.gaussian.base import Gaussian
from ...models.emissions.gaussian.regression import Regression
from ...models.emissions.gaussian.student import Student
from ...models.emissions.glm.base import Generalized
from ...models.emissions.glm.hurdle import Hurdle
from ...models.emissions.product import Product
from ...models.emissions.terms.base import Term
from ...models.emissions.terms.effects import WithEffects
from ...models.emissions.terms.exposure import Exposed
from ...models.emissions.terms.reported import AsGaussian
from ...models.emissions.zeros import WithZeros
from ...models.layout import Layout
from ...models.model import Model, Potentials
from ...models.tree import Array
from ..compiled import compiled
from ..data.rows import Shard
from ..data.shards import Data
from ..vbem.estep import scores_of
from .fit import CERTAIN, Fit

FLOOR = 200.0
"""Nats below a row's best density. Raised to this, a density changes no filter and can be divided out."""

PARAMETER_DRAWS, ROW_DRAWS = 64, 256
"""For a family with no distribution function here. Residuals then end at about ±4."""

CHUNK = 256
"""Rows in one compiled call, so that tables of any length share it."""

LEAST = 1e-16

Range = Float[Array, "2 *batch n d"]
"""P(cell < its value) and P(cell ≤ its value), under each component."""


@compiled(on="rows")
def _predicted(shard: Shard, model: Model, potentials: Potentials) -> Float[Array, "n K"]:
    scores = scores_of(shard, model, potentials, causal=True)
    relative = jnp.maximum(scores.log_density - scores.log_density.max(1, keepdims=True), -FLOOR)
    odds = model.structure.filter(replace(scores, log_density=relative))[0] * jnp.exp(-relative)
    return odds / odds.sum(1, keepdims=True)


def _predicted_unpadded(shard: Shard, model: Model, potentials: Potentials) -> Float[Array, "n K"]:
    """p(label | the rows before)."""
    return shard.unpadded(_predicted(shard, model, potentials))


@compiled(on="sites")
def _simulated(family: Any, *, batch: tuple[int, ...]) -> Float[Array, "draws rows *batch d"]:
    which = np.tile(np.arange(np.prod(batch)), ROW_DRAWS)

    def rows(key: Array) -> Array:
        first, second = jax.random.split(key)
        components = handlers.seed(lambda: family.shared().sample(Layout((len(which),))), first)()
        return (
            rows_from(components, batch, second, which, None, None)
            .astype(float)
            .reshape(ROW_DRAWS, *batch, -1)
        )

    return jax.lax.map(rows, jax.random.split(jax.random.key(0), PARAMETER_DRAWS))


def _by_simulation(family: Any, values: Float[Array, "n d"], point: bool) -> Range:
    simulated = _simulated(family.scaled(CERTAIN) if point else family, batch=family.mean.shape[:-1])
    # A rounded draw must tie with the cell that it equals.
    draws, values = np.sort(np.concatenate(simulated), axis=0).round(9), values.round(9)
    ranks = np.zeros((2, *draws.shape[1:-1], *values.shape))
    for *component, column in np.ndindex(draws.shape[1:]):
        own, cells = draws[:, *component, column], values[:, column]
        ranks[..., column][:, *component] = own.searchsorted(cells), own.searchsorted(cells, "right") + 1
    return ranks / (len(draws) + 1)


@compiled(on="sites")
def _ranks(family: Any, rows: Float[Array, "n d"], key: int, *, batch: tuple[int, ...]) -> Range:
    """How many draws at each row's own covariates lie below its cells, and how many not above."""
    count = int(np.prod(batch))
    which, given = np.arange(count).repeat(len(rows)), jnp.tile(rows, (count, 1))

    def compared(key: Array) -> Array:
        first, second = jax.random.split(key)
        components = handlers.seed(lambda: family.shared().sample(Layout((len(which),))), first)()
        drawn = rows_from(components, batch, second, which, None, given)
        return jnp.stack([drawn < given, drawn <= given])

    found = jax.lax.map(compared, jax.random.split(jax.random.key(key), ROW_DRAWS))
    return found.sum(0).reshape(2, *batch, *rows.shape)


def _given_covariates(family: Generalized | Hurdle, values: Float[Array, "n d"], point: bool) -> Range:
    n_responses = (family.parts[0] if isinstance(family, Hurdle) else family).n_responses
    own, batch = family.scaled(CERTAIN) if point else family, family.mean.shape[:-1]
    chunks = np.resize(values, (-(-len(values) // CHUNK), CHUNK, values.shape[1]))
    ranks = np.concatenate([_ranks(own, chunk, key, batch=batch) for key, chunk in enumerate(chunks)], -2)
    ranges = np.stack([ranks[0], ranks[1] + 1])[..., : len(values), :] / (ROW_DRAWS + 1)
    return np.where(np.arange(values.shape[1]) < n_responses, ranges, np.nan)


def _of_gaussian(family: Gaussian | Student, values: Float[Array, "n d"], steps: Int[Array, " n"]) -> Range:
    """Student-t about the component's mean, or about its regression. A row without its lags has none."""
    core = family.core if isinstance(family, Student) else family
    precision = core.precision.marginals()
    dof = family.tails._typical if isinstance(family, Student) else precision.dof
    variance = precision.covariance() if core is family else core.precision.diagonal(core.covariance())
    if isinstance(core, Regression):
        design = core.design(values, steps)
        regressors = design[:, : core.regression.shape[-1]]
        offset = np.where(design[:, :1] > 0, core.locate(design) - regressors @ core.regression.mT, np.nan)
    else:
        offset = values - core.mean[..., None, :]
    below = special.stdtr(dof[..., None, :], offset / np.sqrt(variance[..., None, :]))
    given = [(0, 0)] * (below.ndim - 1) + [(0, values.shape[1] - below.shape[-1])]
    return np.stack([np.pad(below, given, constant_values=np.nan)] * 2)


def _ranges(family: Any, values: Float[Array, "n d"], steps: Int[Array, " n"], point: bool) -> Range:
    if isinstance(family, Gaussian | Student):
        return _of_gaussian(family, values, steps)
    if isinstance(family, WithEffects):
        return _ranges(family.core, family.for_core(values, np), steps, point)
    if isinstance(family, Exposed):
        x, logs = np.split(values, 2, axis=1)
        rates = family.mean[..., None, :] * np.exp(logs)
        return np.stack([stats.poisson.cdf(x - 1, rates), stats.poisson.cdf(x, rates)])
    if isinstance(family, AsGaussian) or (
        isinstance(family, Term) and (family.order or family.is_conditional)
    ):
        return _ranges(family.core, values, steps, point)
    if isinstance(family, Generalized | Hurdle):
        return _given_covariates(family, values, point)
    if isinstance(family, Product) and not isinstance(family, WithZeros):
        views = zip(family.parts, family.views(values), strict=True)
        return family.joined([_ranges(part, view, steps, point) for part, view in views])
    if family.is_conditional:
        return np.full((2, *family.mean.shape[:-1], *values.shape), np.nan)
    return _by_simulation(family, values, point)


def pseudo_residuals(fit: Fit, data: Data, rng: np.random.Generator) -> Float[Array, "n d"]:
    """NaN for a missing cell, a covariate, and a row that lacks its lags."""
    (mixing, family), width, found = fit.emission.split(), len(fit.scaling.unit), []
    predicted = data.map(_predicted_unpadded, fit.model, fit.labelling)
    for cut, shares in zip(data.cuts, predicted, strict=True):
        rows = data.rows.between(*cut)
        values = fit.scaling.apply(np.asarray(rows.values, float))
        ranges, values = _ranges(family, values, rows.steps, fit.point)[..., :width], values[:, :width]
        if mixing:
            ranges = np.einsum("km,ekmnd->eknd", mixing.mean(), ranges)
        low, high = np.einsum("nk,eknd->end", shares, ranges)
        below = np.clip(low + (high - low) * rng.random(low.shape), LEAST, 1 - LEAST)
        found.append(np.where(np.isnan(values), np.nan, special.ndtri(below)))
    return np.concatenate(found)
