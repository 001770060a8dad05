"""Priors over the labels that depend on each row's covariates or time, or that forbid some moves.

Each gives log probabilities for `HiddenBlocks` or `HiddenChain`. It also records those that hold where the
covariates are zero, or over one unit of time, under the name that they have in a model without these.
"""

import jax.numpy as jnp
import numpy as np
from jax.nn import log_softmax
from jaxtyping import Bool, Float
from numpyro import deterministic, sample
from numpyro.distributions import Normal

from ..distributions.gamma import Gamma
from ..tree import NEVER, Array
from ..weights.beta import ConstrainedWeights
from ..weights.intensities import exponentials, generator_of, log_exponentials


def _with_intercept(covariates: Array) -> Float[Array, "n q"]:
    return jnp.column_stack([jnp.ones(len(covariates)), jnp.asarray(covariates)])


def class_logit(name: str, n_states: int, covariates: Array, scale: float = 2.0) -> Float[Array, "n K"]:
    """Membership, or a chain's first state, as a multinomial logit of standardised covariates."""
    z = _with_intercept(covariates)
    coefs = sample("class_coefs", Normal(jnp.zeros((n_states, z.shape[1])), scale).to_event(2))
    deterministic(name, jnp.exp(log_softmax(coefs[:, 0])))
    return log_softmax(z @ coefs.T)


def transition_logit(
    allowed: Bool[Array, "K K"],
    covariates: Array,
    scale: float = 2.0,
    stickiness: float = 0.0,
    is_shared: bool = False,
) -> Float[Array, "n K K"]:
    """The move after each row, as a multinomial logit of that row's standardised covariates."""
    z, n_states = _with_intercept(covariates), len(allowed)
    intercepts = jnp.log1p(stickiness) * jnp.eye(n_states)
    if is_shared:
        intercepts += sample("destination_effects", Normal(jnp.zeros((n_states, 1)), scale).to_event(2)).T
    centre = jnp.zeros((n_states, n_states, z.shape[1])).at[..., 0].set(intercepts)
    coefs = sample("transition_coefs", Normal(centre, scale).to_event(3))
    deterministic("transmat", jnp.exp(log_softmax(jnp.where(allowed, coefs[..., 0], NEVER))))
    return log_softmax(jnp.where(allowed, jnp.einsum("ijq,nq->nij", coefs, z), NEVER))


def continuous_moves(
    allowed: Bool[Array, "K K"], elapsed: Float[Array, " n"], shape: float = 1.0, rate: float = 1.0
) -> Float[Array, "n K K"]:
    """exp(Q Δt) for the time that has `elapsed` from each row to the next, with Gamma intensities in Q."""
    jumps = allowed & ~np.eye(len(allowed), dtype=bool)
    prior = Gamma(jnp.where(jumps, shape, 1.0), jnp.where(jumps, rate, 1.0))
    generator = generator_of(jumps * sample("intensities", prior.to_event(2)))
    deterministic("transmat", exponentials(generator, jnp.ones(1))[0])
    return log_exponentials(generator, jnp.asarray(elapsed))


def allowed_moves(allowed: Bool[Array, "K K"], concentration: Float[Array, "K K"]) -> Float[Array, "K K"]:
    """Each row is Dirichlet over its allowed moves. NumPyro's has no zeros, so it is drawn as sticks."""
    rows = ConstrainedWeights.among(jnp.asarray(allowed), concentration, jnp.arange(len(allowed)))
    transmat = deterministic("transmat", rows.sample("transmat", event_dim=1))
    return jnp.where(allowed, jnp.log(jnp.where(allowed, transmat, 1.0)), NEVER)
