"""The plain chain's recursions as parallel scans: K times the work, in log T steps, which suits a GPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from ..tree import Array
from .base import Scores

MOST_CELLS = 2**27
"""Of the T matrices together: a GiB."""


def suits(n_rows: int, size: int) -> bool:
    return jax.default_backend() != "cpu" and n_rows * size**2 <= MOST_CELLS


def propagated(vector: Float[Array, " K"], matrices: Float[Array, "T K K"]) -> Float[Array, "T K"]:
    """vector @ matrices[0] @ … @ matrices[t] for each t, scaled to sum to one."""

    def product(earlier: Float[Array, "n K K"], later: Float[Array, "n K K"]) -> Float[Array, "n K K"]:
        both = earlier @ later
        return both / both.max((1, 2), keepdims=True)

    vectors = vector @ jax.lax.associative_scan(product, matrices)
    return vectors / vectors.sum(1, keepdims=True)


def best_path(chain: Scores) -> Int[Array, " T"]:
    """The same scan with maxima for sums, and then one that composes each row's choice of the next state."""
    relative = chain.log_density - chain.log_density.max(1, keepdims=True)
    steps = jnp.where(chain.first[:, None, None], chain.log_start, chain.log_transitions)

    def best_of(later: Float[Array, "n K K"], earlier: Float[Array, "n K K"]) -> Float[Array, "n K K"]:
        both = (earlier[:, :, :, None] + later[:, None]).max(2)
        return both - both.max((1, 2), keepdims=True)

    onward = jax.lax.associative_scan(best_of, steps + relative[:, None], reverse=True).max(2)
    best = relative + jnp.concatenate([onward[1:], jnp.zeros_like(onward[:1])])
    choices = (steps + best[:, None]).argmax(2)
    return jax.lax.associative_scan(lambda a, b: jnp.take_along_axis(b, a, axis=1), choices)[:, 0]
