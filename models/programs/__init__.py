"""The models, as plain NumPyro programs. Given rows `x` they score them; without, they simulate.

The labels are the site `z`, which is summed out wherever there are rows to score.

Copy one and change it: `vbem.fit_program(program, ..., method="vbem")` reads the priors from its trace.

`prior` is that of one component: a `vbem.GaussianPrior`, or what `default_prior` returns, which is also
the default. `component` draws a component's own sites from it.

Covariates are tables with a row for each of `x`, and should be standardised.

`lengths` are those of the sequences in `x`. Without `x`, give both `prior` and `lengths`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float
from numpyro import deterministic, plate, plate_stack, sample
from numpyro.distributions import Dirichlet, Distribution

from ..distributions.gamma import WishartCholesky
from ..distributions.hidden import HiddenBlocks, HiddenChain
from ..distributions.normal import RootNormal
from ..distributions.sticks import LogitBeta, break_sticks
from ..emissions.base import Emission
from ..emissions.gaussian.full import FullGaussian
from ..emissions.patterns import FIRMNESS, Patterns
from ..layout import Layout
from ..tree import Array
from .arguments import default_prior, prepare
from .observing import labels_and_rows
from .weights import allowed_moves, class_logit, continuous_moves, transition_logit

__all__ = [
    "LogitBeta",
    "allowed_moves",
    "block_hmm",
    "break_sticks",
    "class_logit",
    "component",
    "continuous_moves",
    "default_prior",
    "emissions",
    "gmm",
    "hmm",
    "igmm",
    "ihmm",
    "labels_and_rows",
    "prepare",
    "regimes",
    "transition_logit",
]


def component(prior: Emission, layout: Layout) -> Distribution:
    """The distribution of a row, under parameters that are drawn here. Call it within a plate.

    A Gaussian's are Normal-Wishart: Λ = L Lᵀ ~ Wishart(ν, Φ⁻¹), and μ | Λ ~ N(ρ, (ξ Λ)⁻¹). `RootNormal` takes
    U = L⁻ᵀ, for which the covariance is U Uᵀ. Any other family states its priors in its own `sites`.
    """
    if type(prior) is not FullGaussian:
        return prior.sample(layout)
    with prior._marking():
        wishart = WishartCholesky(prior.precision.dof, rate_matrix=prior.precision.scale, validate_args=False)
        factor = sample("precision_factor", wishart)
        root = solve_triangular(
            factor, jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape), lower=True
        ).mT
        deterministic("covariances", root @ root.mT)
        means = sample(
            "means", RootNormal(prior.mean, root / jnp.sqrt(prior.mean_precision)[..., None, None])
        )
    return RootNormal(means, root)


def gmm(
    n_components: int,
    x: Array = None,
    *,
    concentration: float = 1.0,
    class_covariates: Array = None,
    coefficient_scale: float = 2.0,
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """A mixture: each row draws a component, whatever came before."""
    x, prior, layout = prepare(x, prior, lengths)
    if class_covariates is None:
        log_weights = jnp.log(sample("weights", Dirichlet(jnp.full(n_components, concentration))))
    else:
        log_weights = class_logit("weights", n_components, class_covariates, coefficient_scale)
    with plate("component", n_components):
        components = component(prior, layout)
    return labels_and_rows(HiddenBlocks(log_weights, components, layout), x)


def igmm(
    max_components: int, x: Array = None, *, alpha: float = 1.0, prior: Any = None, lengths: Any = None
) -> Array:
    """A mixture whose weights are a truncated Dirichlet process."""
    x, prior, layout = prepare(x, prior, lengths)
    sticks = sample("weights_sticks", LogitBeta(jnp.ones(max_components - 1), alpha).to_event(1))
    weights = deterministic("weights", break_sticks(sticks))
    with plate("component", max_components):
        components = component(prior, layout)
    return labels_and_rows(HiddenBlocks(jnp.log(weights), components, layout), x)


def emissions(
    prior: Emission, layout: Layout, n_states: int, n_mix: int = 1, concentration: float = 1.0
) -> tuple[Distribution, Float[Array, "K M"] | None]:
    """What each state emits: its components, and their log weights if it has several."""
    with plate("state", n_states):
        if n_mix == 1:
            return component(prior, layout), None
        mixing = sample("mixing", Dirichlet(jnp.full(n_mix, concentration)))
    with plate_stack("component", (n_states, n_mix)):
        return component(prior, layout), jnp.log(mixing)


def block_hmm(
    n_states: int,
    x: Array = None,
    *,
    duration: int = 1,
    n_mix: int = 1,
    concentration: float = 1.0,
    mixing_concentration: float = 1.0,
    class_covariates: Array = None,
    coefficient_scale: float = 2.0,
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """Valente and Wellekens' model: each block of `duration` rows draws a state, which is a mixture."""
    x, prior, layout = prepare(x, prior, lengths, n_mix)
    if class_covariates is None:
        log_weights = jnp.log(sample("weights", Dirichlet(jnp.full(n_states, concentration))))
    else:
        of_blocks = class_covariates[layout.steps % duration == 0]
        log_weights = class_logit("weights", n_states, of_blocks, coefficient_scale)
    components, log_mixing = emissions(prior, layout, n_states, n_mix, mixing_concentration)
    return labels_and_rows(HiddenBlocks(log_weights, components, layout, duration, log_mixing), x)


def hmm(
    n_states: int,
    x: Array = None,
    *,
    min_duration: int = 1,
    shapes: Any = None,
    n_mix: int = 1,
    concentration: float = 1.0,
    transition_concentration: float = 1.0,
    stickiness: float = 0.0,
    mixing_concentration: float = 1.0,
    transitions: Array = None,
    class_covariates: Array = None,
    transition_covariates: Array = None,
    coefficient_scale: float = 2.0,
    shared_weights: bool = False,
    elapsed: Array = None,
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """A hidden Markov model, whose states last at least `min_duration` rows.

    With `shapes`, one for each state, the rows beyond those are negative binomial and not geometric.
    `transitions` says which moves are allowed. The moves follow the `transition_covariates`, whose intercepts
    have a part in common with `shared_weights`, or else the time that has `elapsed` from each row to the
    next.
    """
    x, prior, layout = prepare(x, prior, lengths, n_mix)
    if class_covariates is None:
        log_start = jnp.log(sample("startprob", Dirichlet(jnp.full(n_states, concentration))))
    else:
        log_start = class_logit("startprob", n_states, class_covariates, coefficient_scale)
    counts = transition_concentration + stickiness * jnp.eye(n_states)
    allowed = np.eye(n_states, dtype=bool) | (True if transitions is None else jnp.asarray(transitions, bool))
    if transition_covariates is not None:
        log_moves = transition_logit(
            allowed, transition_covariates, coefficient_scale, stickiness, shared_weights
        )
    elif elapsed is not None:
        log_moves = continuous_moves(
            allowed, elapsed, transition_concentration, transition_concentration + stickiness
        )
    else:
        with plate("state", n_states):
            if transitions is None:
                log_moves = jnp.log(sample("transmat", Dirichlet(counts)))
            else:
                log_moves = allowed_moves(allowed, counts)
    components, log_mixing = emissions(prior, layout, n_states, n_mix, mixing_concentration)
    chain = HiddenChain(
        log_start,
        log_moves,
        components,
        layout,
        min_duration,
        log_mixing,
        shapes,
        has_zeros=transitions is not None,
    )
    return labels_and_rows(chain, x)


def _later(counts: Float[Array, "K K"]) -> Float[Array, "K K-1"]:
    """Σ_{i>j} counts_i: what passes each stick by."""
    return jnp.cumsum(counts[:, :0:-1], axis=1)[:, ::-1]


def ihmm(
    max_states: int,
    x: Array = None,
    *,
    alpha: float = 1.0,
    alpha_start: float = 1.0,
    stickiness: float = 0.0,
    alpha_shared: float | None = None,
    min_duration: int = 1,
    shapes: Any = None,
    class_covariates: Array = None,
    coefficient_scale: float = 2.0,
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """Sokursky's infinite HMM: the start and each row of the transitions break a stick, v ~ Beta(1, α).

    `stickiness` counts as that many self-transitions: they took row k's own stick and passed those before.
    With `alpha_shared` it is the HDP-HMM: weights β break a stick of their own, and each row is DP(α, β).
    `shapes` are as in `hmm`.
    """
    x, prior, layout = prepare(x, prior, lengths)
    if class_covariates is None:
        sticks = sample("startprob_sticks", LogitBeta(jnp.ones(max_states - 1), alpha_start).to_event(1))
        log_start = jnp.log(deterministic("startprob", break_sticks(sticks)))
    else:
        log_start = class_logit("startprob", max_states, class_covariates, coefficient_scale)
    stays = stickiness * jnp.eye(max_states)
    if alpha_shared is None:
        rows = LogitBeta(1 + stays[:, :-1], alpha + _later(stays))
    else:
        sticks = sample(
            "transmat_shared_sticks", LogitBeta(jnp.ones(max_states - 1), alpha_shared).to_event(1)
        )
        counts = alpha * break_sticks(sticks) + stays
        rows = LogitBeta(counts[:, :-1], _later(counts))
    with plate("state", max_states):
        transmat = deterministic("transmat", break_sticks(sample("transmat_sticks", rows.to_event(1))))
        components = component(prior, layout)
    chain = HiddenChain(log_start, jnp.log(transmat), components, layout, min_duration, shapes=shapes)
    return labels_and_rows(chain, x)


def regimes(
    n_regimes: int,
    x: Array,
    *,
    dispersion: float = 1.0,
    concentration: float = 14.0,
    stickiness: float = 1e4,
    min_duration: int = 3,
    lengths: Any = None,
) -> Array:
    """Regimes as mixes of patterns. A row of `x` counts the patterns of one codebook in a block of a series.

    A regime's `frequencies` are Dirichlet about those of the whole series, with the weight of
    `concentration` blocks. `vbem.Regimes` maximises the mean of this program's bounds over its codebooks,
    with one q(labels) for all.
    """
    x, prior, layout = prepare(
        x, Patterns.around(np.asarray(x)[:, None], [dispersion], concentration), lengths
    )
    start = sample("startprob", Dirichlet(jnp.ones(n_regimes)))
    with plate("state", n_regimes):
        transmat = sample("transmat", Dirichlet(FIRMNESS * (1 + stickiness * jnp.eye(n_regimes))))
        mixes = prior.sample(layout)
    return labels_and_rows(HiddenChain(jnp.log(start), jnp.log(transmat), mixes, layout, min_duration), x)
