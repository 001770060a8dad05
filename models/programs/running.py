"""The program that a `Model` stands for, as SVI and NUTS run it."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers

from ..distributions.hidden import Hidden
from ..distributions.missing import unwrapped
from ..layout import Layout
from ..model import Model
from ..structures.blocks import Blocks
from ..structures.chain import Chain
from ..structures.phases import PhasedChain
from ..tree import Array
from ..weights.beta import Weights
from ..weights.logit import InputDependent
from ..weights.priors import Dirichlet, Sticks
from ..weights.shared import SharedSticks
from . import block_hmm, gmm, hmm, igmm, ihmm


def program_of(model: Model) -> partial:
    """It takes `x` and `lengths`. Sticks break in the order of the slots, whatever `model.position`."""
    if isinstance(model.weights, InputDependent):
        raise ValueError(
            'transition_covariates have a closed form only: use method="vbem", "map" or "ml", and `elbo_`. '
            "For draws, write a program: vbem.HiddenChain takes transitions that vary by row."
        )
    mixing, prior = model.emission.split()
    within = {"n_mix": mixing.n_categories, "mixing_concentration": mixing.concentration[0]} if mixing else {}
    program: Any
    match model.structure, model.weights:
        case Blocks(), Sticks(alpha):
            program, options = igmm, {"alpha": alpha}
        case Blocks(1), Dirichlet(concentration) if not within:
            program, options = gmm, {"concentration": concentration}
        case Blocks(duration), Dirichlet(concentration):
            program, options = block_hmm, {"duration": duration, "concentration": concentration}
        case Chain(duration), Sticks(start, alpha, stickiness):
            options = {
                "min_duration": duration,
                "alpha_start": start,
                "alpha": alpha,
                "stickiness": stickiness,
            }
            program = ihmm
        case Chain(duration), Dirichlet() as weights:
            program, options = hmm, {"min_duration": duration, **vars(weights)}
    if isinstance(model.structure, PhasedChain):
        options["shapes"] = model.structure.shapes
    if isinstance(model.weights, SharedSticks):
        options["alpha_shared"] = model.weights.shared_concentration
    return partial(program, model.capacity, prior=prior, **options, **within)


def _in_sticks(size: Array, name: str, dirichlet: dist.Distribution, observed: None) -> tuple[None, Array]:
    """A NumPyro reparameteriser. Sticks do not underflow, and can leave the slots from `size` on empty."""
    concentration = jnp.broadcast_to(unwrapped(dirichlet).concentration, dirichlet.shape())
    position = jnp.arange(concentration.shape[-1])
    return None, Weights.dirichlet(
        concentration, position, len(position) if name == "mixing" else size
    ).sample(name)


def distribution_of_rows(model: Model, layout: Layout) -> Hidden:
    """Run the model's program with its Dirichlets as sticks, and hand back its last site unscored."""

    def reparameteriser(site: dict) -> Any:
        return partial(_in_sticks, model.size) if isinstance(unwrapped(site["fn"]), dist.Dirichlet) else None

    with handlers.block(hide=["x"]), handlers.trace() as sites, handlers.reparam(config=reparameteriser):
        program_of(model)(jnp.zeros((layout.n_rows, 1)), lengths=layout)
    return sites["x"]["fn"]


def distribution_given(model: Model, layout: Layout, sites: dict[str, Array]) -> Hidden:
    """The distribution of the rows at one draw of the sites, among which are the weights themselves."""
    with handlers.seed(rng_seed=0), handlers.substitute(data=sites), handlers.trace() as trace:
        program_of(model)(jnp.zeros((layout.n_rows, 1)), lengths=layout)
    return trace["x"]["fn"]
