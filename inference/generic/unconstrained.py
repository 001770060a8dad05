"""The correction of a fit that is not conjugate, from its program's density over unconstrained numbers."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpyro import handlers
from numpyro.distributions import biject_to

from ...models.factors.base import Sites
from ...models.model import Factors, Model
from ...models.tree import Array
from ..compiled import compiled
from ..data.shards import Data
from ..posterior import annealing, laplace
from ..posterior.fit import CERTAIN, Fit
from ..posterior.weighting import Estimate, log_mean
from . import observed

BATCH = 32
DRAWS = 1024

EDGE = 4.0
"""The logit of a stick spreads more widely than this if it has under a quarter of a row on one side."""

MOST_CELLS = 2500
"""Of the tables that one log density fills. Beyond it, annealing takes many times as long as the fit."""

GAUSSIAN = 0.7
"""The effective share of the draws at which the curvature stands without annealing."""


def _sites_at(factors: Factors, point: Float[Array, " P"]) -> tuple[Sites, Float[Array, ""]]:
    """All the sites, and the log density of the point."""
    used, log_volume = 0, 0.0

    def value(site: dict) -> Array | None:
        nonlocal used, log_volume
        if site["type"] != "sample":
            return None
        transform = biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape())
        free = point[used : used + int(np.prod(shape))].reshape(shape)
        used += free.size
        log_volume += transform.log_abs_det_jacobian(free, transform(free)).sum()
        return transform(free)

    trace = handlers.trace(handlers.substitute(factors.sample, substitute_fn=value)).get_trace()
    logs = [site["fn"].log_prob(site["value"]).sum() for site in trace.values() if site["type"] == "sample"]
    return {name: site["value"] for name, site in trace.items()}, sum(logs) + log_volume


@compiled()
def _starts(posterior: Factors) -> Float[Array, "S P"]:
    def draw(key: Array) -> Float[Array, " P"]:
        sites = handlers.trace(handlers.seed(posterior.sample, key)).get_trace().values()
        latent = (site for site in sites if site["type"] == "sample")
        return jnp.concatenate([biject_to(site["fn"].support).inv(site["value"]).ravel() for site in latent])

    return jax.vmap(draw)(jax.random.split(jax.random.key(0), DRAWS))


@compiled()
def _are_sticks(posterior: Factors) -> Bool[Array, " P"]:
    sites = handlers.trace(handlers.seed(posterior.sample, 0)).get_trace()
    return jnp.concatenate(
        [
            jnp.full(
                biject_to(site["fn"].support).inverse_shape(site["fn"].shape()), name.endswith("_sticks")
            ).ravel()
            for name, site in sites.items()
            if site["type"] == "sample"
        ]
    )


@compiled()
def _constrained(model: Model, points: Float[Array, "S P"]) -> Sites:
    return jax.vmap(lambda point: _sites_at(model.priors(), point)[0])(points)


@compiled()
def _log_joint(model: Model, rows: observed.Observed, points: Float[Array, "S P"], count: int) -> Array:
    """The value and then the gradient, at each of the first `count` points."""

    def log_joint(point: Float[Array, " P"]) -> Float[Array, ""]:
        sites, log_prior = _sites_at(model.priors(), point)
        each = observed._at_each.__wrapped__  # type: ignore[attr-defined]
        return (
            log_prior + each(model, rows, jax.tree.map(lambda value: value[None], sites), pointwise=False)[0]
        )

    def write(index: Array, table: Array) -> Array:
        return table.at[index].set(jnp.append(*jax.value_and_grad(log_joint)(points[index])))

    return jax.lax.fori_loop(0, count, write, jnp.zeros((len(points), 1 + points.shape[1])))


def _batches(points: Float[Array, "S P"]) -> Float[Array, "batches B P"]:
    return np.resize(points, (-(-len(points) // BATCH), BATCH, points.shape[1]))


def sites_at(model: Model, points: Float[Array, "S P"]) -> Sites:
    parts = [_constrained(model, batch) for batch in _batches(points)]
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(points)], *parts)


def corrected(fit: Fit, data: Data, share: float) -> annealing.Corrected:
    """The rows are this share of the fit's. A point estimate, a sample or many rows get only curvature."""
    rows, rng = observed.Observed.of(data.rows, data.scaling), np.random.default_rng(0)

    def log_density(points: Float[Array, "S P"]) -> tuple[Float[Array, " S"], Float[Array, "S P"]]:
        batches = enumerate(_batches(points))
        tables = [
            _log_joint(fit.model, rows, each, min(BATCH, len(points) - BATCH * i)) for i, each in batches
        ]
        table = np.concatenate(tables)[: len(points)]
        return table[:, 0] + data.log_jacobian, table[:, 1:]

    start = _starts(fit.posterior)
    has_moves_by_row = fit.potentials.varying is not None and fit.potentials.varying.transitions is not None
    cells = len(data.rows) * fit.model.capacity ** (2 if has_moves_by_row else 1)
    if not fit.point and share == 1 and cells <= MOST_CELLS:
        return annealing.corrected(log_density, start, rng, DRAWS, gaussian=GAUSSIAN)
    points, is_free = np.array(start), np.ones(start.shape[1], bool)
    if fit.point:
        # A probability whose estimate is zero has no curvature, and stays where it is.
        is_free = ~(_are_sticks(fit.posterior) & (start.std(0) > EDGE))
        certain = Factors(*(part and part.scaled(CERTAIN) for part in vars(fit.posterior).values()))
        points[:] = _starts(certain).mean(0)

    def of_free(free: Float[Array, "S F"]) -> tuple[Float[Array, " S"], Float[Array, "S F"]]:
        whole = np.tile(points[0], (len(free), 1))
        whole[:, is_free] = free
        values, gradients = log_density(whole)
        return values, gradients[:, is_free]

    near = laplace.Normal.of(start[:, is_free])
    if (normal := laplace.laplace(of_free, near, rng)) is None:
        return annealing.Corrected(start, Estimate(np.nan, np.nan), False)
    draws = normal.draw(DRAWS, rng)
    points[:, is_free] = draws if share == 1 else near.mean + (draws - normal.mean) * np.sqrt(share)
    evidence, few = Estimate(np.nan, np.nan), draws[: annealing.PARTICLES]
    if not fit.point and share == 1:
        evidence = log_mean(np.nan_to_num(of_free(few)[0] - normal.log_density(few)[0], nan=-np.inf))
    return annealing.Corrected(points, evidence, True)
