"""Every structure's filter as one recursion that takes a row at a time: `phases.advance`.

A plain stay is a stay of one phase. A block is one too, which is never prolonged, and after which any
state is drawn afresh.
"""

import jax.numpy as jnp
from jaxtyping import Float

from ..tree import NEVER, Array
from .base import Structure
from .phases import PHASES, PhasedChain, Steps


def n_ages(structure: Structure) -> int:
    """A, the rows of a belief."""
    return structure.duration - 1 + (PHASES if isinstance(structure, PhasedChain) else 1)


def steps_of(
    structure: Structure, log_start: Float[Array, " K"], log_transitions: Float[Array, "K K"] | None
) -> Steps:
    if isinstance(structure, PhasedChain):
        return Steps.of(log_transitions, structure.shapes)
    size = len(log_start)
    never, surely = jnp.full((size, 1), NEVER), jnp.zeros((size, 1))
    if log_transitions is None:
        return Steps(never, never, jnp.tile(log_start, (size, 1)), surely)
    moves = jnp.where(jnp.eye(size, dtype=bool), NEVER, log_transitions)
    return Steps(jnp.diagonal(log_transitions)[:, None], never, moves, surely)
