"""The models, as plain NumPyro programs. Given rows `x` they score them; without, they simulate.

Copy one and change it: `vbem.fit_program(program, ..., method="vbem")` reads the priors from its trace.

`prior` is that of one component: a `vbem.GaussianPrior`, or what `default_prior` returns, which is also
the default. Its `sample` draws the component's own sites. For a Gaussian those are, in effect,

    precision = sample("precision", Wishart(prior.dof, rate_matrix=prior.scale))
    mean = sample("means", MultivariateNormal(prior.mean, precision_matrix=prior.mean_precision * precision))

`lengths` are those of the sequences in `x`. Without `x`, give both `prior` and `lengths`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro import deterministic, plate, plate_stack, sample
from numpyro.distributions import Dirichlet, Distribution

from ..distributions.hidden import HiddenBlocks, HiddenChain
from ..distributions.sticks import LogitBeta, break_sticks
from ..emissions.base import Emission
from ..emissions.patterns import FIRMNESS, Patterns
from ..layout import Layout
from ..tree import Array
from .arguments import default_prior, prepare

__all__ = [
    "LogitBeta",
    "block_hmm",
    "break_sticks",
    "default_prior",
    "emissions",
    "gmm",
    "hmm",
    "igmm",
    "ihmm",
    "prepare",
    "regimes",
]


def gmm(
    n_components: int, x: Array = None, *, concentration: float = 1.0, prior: Any = None, lengths: Any = None
) -> Array:
    """A mixture: each row draws a component, whatever came before."""
    x, prior, layout = prepare(x, prior, lengths)
    weights = sample("weights", Dirichlet(jnp.full(n_components, concentration)))
    with plate("component", n_components):
        components = prior.sample(layout)
    return sample("x", HiddenBlocks(jnp.log(weights), components, layout), obs=x)


def igmm(
    max_components: int, x: Array = None, *, alpha: float = 1.0, prior: Any = None, lengths: Any = None
) -> Array:
    """A mixture whose weights are a truncated Dirichlet process."""
    x, prior, layout = prepare(x, prior, lengths)
    sticks = sample("weights_sticks", LogitBeta(jnp.ones(max_components - 1), alpha).to_event(1))
    weights = deterministic("weights", break_sticks(sticks))
    with plate("component", max_components):
        components = prior.sample(layout)
    return sample("x", HiddenBlocks(jnp.log(weights), components, layout), obs=x)


def emissions(
    prior: Emission, layout: Layout, n_states: int, n_mix: int = 1, concentration: float = 1.0
) -> tuple[Distribution, Float[Array, "K M"] | None]:
    """What each state emits: its components, and their log weights if it has several."""
    with plate("state", n_states):
        if n_mix == 1:
            return prior.sample(layout), None
        mixing = sample("mixing", Dirichlet(jnp.full(n_mix, concentration)))
    with plate_stack("component", (n_states, n_mix)):
        return prior.sample(layout), jnp.log(mixing)


def block_hmm(
    n_states: int,
    x: Array = None,
    *,
    duration: int = 1,
    n_mix: int = 1,
    concentration: float = 1.0,
    mixing_concentration: float = 1.0,
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """Valente and Wellekens' model: each block of `duration` rows draws a state, which is a mixture."""
    x, prior, layout = prepare(x, prior, lengths, n_mix)
    weights = sample("weights", Dirichlet(jnp.full(n_states, concentration)))
    components, log_mixing = emissions(prior, layout, n_states, n_mix, mixing_concentration)
    return sample("x", HiddenBlocks(jnp.log(weights), components, layout, duration, log_mixing), obs=x)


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
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """An ergodic hidden Markov model, whose states last at least `min_duration` rows.

    With `shapes`, one for each state, the rows beyond those are negative binomial and not geometric.
    """
    x, prior, layout = prepare(x, prior, lengths, n_mix)
    start = sample("startprob", Dirichlet(jnp.full(n_states, concentration)))
    with plate("state", n_states):
        transmat = sample("transmat", Dirichlet(transition_concentration + stickiness * jnp.eye(n_states)))
    components, log_mixing = emissions(prior, layout, n_states, n_mix, mixing_concentration)
    chain = HiddenChain(
        jnp.log(start), jnp.log(transmat), components, layout, min_duration, log_mixing, shapes
    )
    return sample("x", chain, obs=x)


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
    prior: Any = None,
    lengths: Any = None,
) -> Array:
    """Sokursky's infinite HMM: the start and each row of the transitions break a stick, v ~ Beta(1, α).

    `stickiness` counts as that many self-transitions: they took row k's own stick and passed those before.
    With `alpha_shared` it is the HDP-HMM: weights β break a stick of their own, and each row is DP(α, β).
    `shapes` are as in `hmm`.
    """
    x, prior, layout = prepare(x, prior, lengths)
    own, before = jnp.eye(max_states, max_states - 1), jnp.tri(max_states, max_states - 1, -1)
    sticks = sample("startprob_sticks", LogitBeta(jnp.ones(max_states - 1), alpha_start).to_event(1))
    start = deterministic("startprob", break_sticks(sticks))
    take: Array = 1.0
    leave: Array = alpha
    if alpha_shared is not None:
        sticks = sample(
            "transmat_shared_sticks", LogitBeta(jnp.ones(max_states - 1), alpha_shared).to_event(1)
        )
        shared = alpha * break_sticks(sticks)
        take, leave = shared[:-1], jnp.cumsum(shared[:0:-1])[::-1]
    with plate("state", max_states):
        sticks = sample(
            "transmat_sticks", LogitBeta(take + stickiness * own, leave + stickiness * before).to_event(1)
        )
        transmat = deterministic("transmat", break_sticks(sticks))
        components = prior.sample(layout)
    chain = HiddenChain(jnp.log(start), jnp.log(transmat), components, layout, min_duration, shapes=shapes)
    return sample("x", chain, obs=x)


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
    return sample("x", HiddenChain(jnp.log(start), jnp.log(transmat), mixes, layout, min_duration), obs=x)
