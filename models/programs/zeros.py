"""Gradients through the logarithm of a structural zero, as in `log(transitions * allowed)`.

The slope there is 0 / 0, which would spread to every site.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ..tree import Array


@jax.jit
def log_of_zeros(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The logarithm, with no slope at zero."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1.0, x)))


def _spared(equation: Any) -> Any:
    if equation.primitive is not jax.lax.log_p:
        return equation
    (call,) = jax.make_jaxpr(log_of_zeros)(equation.invars[0].aval).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def sparing_zeros(function: Callable) -> Callable:
    """The function, with `log_of_zeros` for each logarithm that it takes outside its loops."""

    def spared(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        body = traced.jaxpr.replace(eqns=[_spared(equation) for equation in traced.eqns])
        results = jax.core.eval_jaxpr(body, traced.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return spared
