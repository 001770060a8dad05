"""The density of the cells that are there, under any NumPyro distribution of a row."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Float

from ..tree import Array
from .normal import LOG_2PI, RootNormal, whitened


def unwrapped(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution itself, without what `to_event`, `expand` and plates have put around it."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def _elliptical(base: dist.Distribution, value: Float[Array, "... d"]) -> Float[Array, "..."]:
    seen, is_student = ~jnp.isnan(value), isinstance(base, dist.MultivariateStudentT)
    matrix = base.scale_tril @ base.scale_tril.mT if is_student else base.covariance_matrix
    root = jnp.linalg.cholesky(
        jnp.where(seen[..., None] & seen[..., None, :], matrix, jnp.eye(seen.shape[-1]))
    )
    distance, log_volume = whitened(root, jnp.where(seen, value - base.loc, 0.0), lower=True)
    d = seen.sum(-1)
    if not is_student:
        return -(distance + d * LOG_2PI) / 2 - log_volume
    constant = gammaln((base.df + d) / 2) - gammaln(base.df / 2) - d / 2 * jnp.log(np.pi * base.df)
    return constant - log_volume - (base.df + d) / 2 * jnp.log1p(distance / base.df)


def _marginal(components: dist.Distribution, value: Array) -> Array:
    base = unwrapped(components)
    shape = jnp.broadcast_shapes(value.shape, components.shape())
    if isinstance(base, RootNormal | dist.MultivariateNormal | dist.MultivariateStudentT):
        terms = _elliptical(base, value)
    else:
        # Only a whole event can be left out of a distribution whose marginals are not known.
        event = tuple(range(-base.event_dim, 0))
        absent = value.__array_namespace__().isnan(value).all(event, keepdims=True)
        if isinstance(value, np.ndarray) and (np.isnan(value) & ~absent).any():
            raise ValueError(
                f"A row has only some of its cells, which {type(base).__name__} cannot integrate out. "
                "Mark the whole row as NaN, or use a distribution for each column."
            )
        filled = jnp.where(absent, base.support.feasible_like(jnp.zeros(shape)), value)
        if isinstance(base, dist.CategoricalProbs | dist.CategoricalLogits):
            filled = filled.astype(int)
        terms = jnp.where(absent.squeeze(event), 0.0, base.log_prob(filled))
    terms = jnp.broadcast_to(terms, shape[: len(shape) - base.event_dim])
    return terms.sum(tuple(range(base.event_dim - components.event_dim, 0)))


def log_prob_of_seen(components: dist.Distribution, value: Array, gaps: bool | None) -> Array:
    """`components.log_prob(value)` with NaN cells integrated out. `gaps` speaks for a traced value."""
    if getattr(components, "takes_gaps", False):
        return components.log_prob(value)
    if isinstance(value, np.ndarray):
        gaps = bool(np.isnan(value).any())
    if gaps is not None or not jnp.issubdtype(value.dtype, jnp.floating):
        return _marginal(components, value) if gaps else components.log_prob(value)
    if unwrapped(components).event_dim == 0:
        return _marginal(components, value)
    # The branch not taken must stay finite, or it would spoil the gradient under vmap.
    return jax.lax.cond(
        jnp.isnan(value).any(),
        lambda: _marginal(components, value),
        lambda: components.log_prob(jnp.nan_to_num(value)),
    )
