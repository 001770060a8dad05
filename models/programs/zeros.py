"""Gradients through the logarithm of a structural zero, as in `log(moves * allowed)` or `Poisson(z * rate)`.

The slope there is 0 / 0, which would spread to every site.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var
from jax.extend.core.primitives import custom_jvp_call_p, jit_p, scan_p
from jaxtyping import Float

from ..tree import Array


@jax.jit
def _held_at_zero(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The same values, with no slope at zero or at the least float, to which NumPyro clips a probability."""
    return jnp.where(jnp.abs(x) <= jnp.finfo(x.dtype).tiny, jax.lax.stop_gradient(x), x)


def _takes_logarithm(equation: JaxprEqn) -> bool:
    """Of its last argument."""
    if equation.primitive is custom_jvp_call_p:
        return equation.params["call_jaxpr"].jaxpr.debug_info.func_name == "xlogy"
    return equation.primitive is jax.lax.log_p


def _holds_logarithm(equation: JaxprEqn) -> bool:
    """Whether it is a `scan` or a jitted function that takes one."""
    inner = equation.params["jaxpr"].eqns if equation.primitive in (scan_p, jit_p) else []
    return any(_takes_logarithm(each) or _holds_logarithm(each) for each in inner)


def _spared_equations(body: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in body.eqns:
        if _takes_logarithm(equation):
            *others, argument = equation.invars
            held = Var(argument.aval)
            (call,) = jax.make_jaxpr(_held_at_zero)(argument.aval).eqns
            yield call.replace(invars=[argument], outvars=[held])
            yield equation.replace(invars=[*others, held])
        elif _holds_logarithm(equation):
            inner = equation.params["jaxpr"]
            spared = ClosedJaxpr(_spared(inner.jaxpr), inner.consts)
            yield equation.replace(params=equation.params | {"jaxpr": spared})
        else:
            yield equation


def _spared(body: Jaxpr) -> Jaxpr:
    return body.replace(eqns=list(_spared_equations(body)))


def sparing_zeros(function: Callable) -> Callable:
    """The function, with no slope through a zero whose logarithm it takes, also in a `scan` or a `jit`."""

    def spared(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = jax.core.eval_jaxpr(_spared(traced.jaxpr), traced.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return spared
