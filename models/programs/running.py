"""The program that a `Model` stands for, as SVI and NUTS run it."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers

from ..distributions.hidden import Hidden
from ..distributions.missing import unwrapped
from ..distributions.panel import HiddenPanel
from ..layout import Layout
from ..model import Model
from ..structures.blocks import Blocks
from ..structures.chain import Chain
from ..structures.phases import PhasedChain
from ..tree import Array
from ..weights.beta import Weights
from ..weights.intensities import generator_of
from ..weights.priors import ContinuousTime, Dirichlet, Sticks
from ..weights.shared import SharedSticks
from . import block_hmm, gmm, hmm, igmm, ihmm


def _varying(model: Model, inputs: Array) -> dict[str, Any]:
    """The program's arguments for weights that vary by row, and for moves that cannot be made."""
    weights, options = model.weights, {}
    if first := weights.membership:
        options["class_covariates"] = inputs[:, : len(first.columns)]
        options["coefficient_scale"] = first.precision**-0.5
    if moves := model.transition_predictors:
        options["transition_covariates"] = inputs[:, -len(moves.columns) :]
        options["coefficient_scale"] = moves.precision**-0.5
        options["shared_weights"] = getattr(weights, "is_shared", False)
    if isinstance(weights, ContinuousTime):
        options["elapsed"] = inputs[:, -1]
    if weights.allowed is not None:
        options["transitions"] = weights.allowed
    return options


def program_of(model: Model, inputs: Float[Array, "n m"] | None = None) -> partial:
    """It takes `x` and `lengths`. Sticks break in the order of the slots, whatever `model.position`."""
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
        case Chain(duration), Dirichlet(start, moves, stickiness):
            options = {
                "min_duration": duration,
                "concentration": start,
                "transition_concentration": moves,
                "stickiness": stickiness,
            }
            program = hmm
    if isinstance(model.structure, PhasedChain):
        options["shapes"] = model.structure.shapes
    if isinstance(model.weights, SharedSticks):
        options["alpha_shared"] = model.weights.shared_concentration
    return partial(program, model.capacity, prior=prior, **options, **within, **_varying(model, inputs))


def _in_sticks(size: Array, name: str, dirichlet: dist.Distribution, observed: None) -> tuple[None, Array]:
    """A NumPyro reparameteriser. Sticks do not underflow, and can leave the slots from `size` on empty."""
    concentration = jnp.broadcast_to(unwrapped(dirichlet).concentration, dirichlet.shape())
    position = jnp.arange(concentration.shape[-1])
    return None, Weights.dirichlet(
        concentration, position, len(position) if name == "mixing" else size
    ).sample(name)


def _without_padding(model: Model, rows: Hidden) -> Hidden:
    """Sticks leave the slots that are only padding empty, where a logit gives them a share."""
    if model.weights.membership:
        rows.log_weights = jax.nn.log_softmax(rows.log_weights + model.log_exists)
    if model.transition_predictors:
        rows.log_transitions = jax.nn.log_softmax(rows.log_transitions + model.log_exists)
    return rows


def _observation(model: Model, layout: Layout, inputs: Float[Array, "n m"] | None) -> Hidden:
    program = program_of(model, inputs)
    if model.subjects and len(model.subjects.columns):
        # The shares of the categories are read from rows that hold nothing else.
        layout = replace(layout, gaps=True)
    if isinstance(model.weights, ContinuousTime):
        jumps = model.weights.transitions(model.position, model.size).possible
        program = partial(program, transitions=jumps)
    with handlers.block(hide=["x"]), handlers.trace() as sites:
        program(jnp.zeros((layout.n_rows, 1)), lengths=layout)
    rows: Any = _without_padding(model, sites["x"]["fn"])
    if not model.subjects:
        return rows
    assert inputs is not None
    usual = rows.log_transitions
    if isinstance(model.weights, ContinuousTime):
        usual = generator_of(jumps * sites["intensities"]["value"]) * inputs[:, -1, None, None]
    return HiddenPanel(rows, model.subjects, model.cells_in(inputs), usual)


def distribution_of_rows(model: Model, layout: Layout, inputs: Float[Array, "n m"] | None = None) -> Hidden:
    """Run the model's program with its Dirichlets as sticks, and hand back its last site unscored.

    The states are in the order of their sticks. `inputs` are the model's own, if it has any.
    """

    def reparameteriser(site: dict) -> Any:
        return partial(_in_sticks, model.size) if isinstance(unwrapped(site["fn"]), dist.Dirichlet) else None

    order = jnp.argsort(model.position)
    ordered = replace(model, structure=model.structure.reordered(order), position=jnp.arange(model.capacity))
    with handlers.reparam(config=reparameteriser):
        return _observation(ordered, layout, inputs)


def distribution_given(
    model: Model, layout: Layout, sites: dict[str, Array], inputs: Float[Array, "n m"] | None = None
) -> Hidden:
    """The distribution of the rows at one draw of the sites, among which are the weights themselves."""
    with handlers.block(), handlers.seed(rng_seed=0), handlers.substitute(data=sites):
        return _observation(model, layout, inputs)
