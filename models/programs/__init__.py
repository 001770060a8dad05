"""The three models as NumPyro programs. Given rows `x` they score them; without, they simulate.

A `Model` holds the size and the hyperparameters, and a `Layout` the sequence lengths.
"""

from collections.abc import Callable

import numpyro
from jaxtyping import Float

from ..distributions.hidden import HiddenBlocks, HiddenChain
from ..emissions.base import Layout
from ..model import Factors, Model
from ..tree import Array


def gmm(model: Model, layout: Layout, x: Float[Array, "n d"] | None = None) -> Array:
    """A mixture, with Dirichlet or stick-breaking weights."""
    prior = model.priors()
    log_weights = prior.weights.sample("weights")
    components = prior.emission.sample(layout)
    return numpyro.sample("x", HiddenBlocks(log_weights, components, layout), obs=x)


def block_hmm(model: Model, layout: Layout, x: Float[Array, "n d"] | None = None) -> Array:
    """Valente and Wellekens' HMM: each block of `model.duration` rows has one state, a mixture."""
    prior = model.priors()
    log_weights = prior.weights.sample("weights")
    log_mixing = prior.mixing and prior.mixing.sample("mixing")
    components = prior.emission.sample(layout)
    return numpyro.sample(
        "x", HiddenBlocks(log_weights, components, layout, model.duration, log_mixing), obs=x
    )


def hmm(model: Model, layout: Layout, x: Float[Array, "n d"] | None = None) -> Array:
    """An ergodic HMM whose states last at least `model.duration` rows and emit a mixture.

    With `model.sticks`, the start and each row of the transition matrix are truncated sticks, which
    is Sokursky's infinite HMM.
    """
    prior = model.priors()
    assert prior.transitions is not None
    log_start = prior.weights.sample("startprob")
    log_transitions = prior.transitions.sample("transmat")
    log_mixing = prior.mixing and prior.mixing.sample("mixing")
    components = prior.emission.sample(layout)
    rows = HiddenChain(log_start, log_transitions, components, layout, model.duration, log_mixing)
    return numpyro.sample("x", rows, obs=x)


def program_of(model: Model) -> Callable[..., Array]:
    if model.is_chain:
        return hmm
    return gmm if model.duration == model.n_mix == 1 else block_hmm


def guide(posterior: Factors, layout: Layout) -> None:
    """A closed-form posterior, as a NumPyro guide for its program."""
    posterior.weights.sample("startprob" if posterior.transitions else "weights")
    if posterior.transitions:
        posterior.transitions.sample("transmat")
    if posterior.mixing:
        posterior.mixing.sample("mixing")
    posterior.emission.sample(layout)
