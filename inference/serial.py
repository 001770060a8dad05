"""Batches of factorisations in pieces too small for jaxlib to spread over threads.

jaxlib 0.10 hands a large batch to the thread pool on which it runs, and waits. As many such calls at once as
there are cores then wait for each other for ever.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Literal

from ..models.tree import Array

FACTORISATIONS = ("cholesky", "triangular_solve", "lu")

MOST_WORK = 20_000
"""Matrices times the cube of their size, in one call."""


def _in_pieces(bind: Callable[..., Any], *matrices: Array) -> Any:
    batch, size = matrices[0].shape[:-2], max(max(each.shape[-2:]) for each in matrices)
    count, piece = math.prod(batch), max(MOST_WORK // size**3, 1)
    if count <= piece:
        return bind(*matrices)
    flat = [each.reshape(count, *each.shape[-2:]) for each in matrices]
    found = jax.lax.map(lambda each: bind(*each), flat, batch_size=piece)
    return jax.tree.map(lambda each: each.reshape(*batch, *each.shape[1:]), found)


def _evaluated(closed: Any, *args: Array) -> list[Array]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

    def read(variables: list[Any]) -> list[Array]:
        return [each.val if isinstance(each, Literal) else values[each] for each in variables]

    for equation in jaxpr.eqns:
        name, bind = equation.primitive.name, partial(equation.primitive.bind, **equation.params)
        if name in ("jit", "pjit", "custom_jvp_call", "custom_vjp_call", "closed_call"):
            found = _evaluated(
                equation.params.get("jaxpr") or equation.params["call_jaxpr"], *read(equation.invars)
            )
        else:
            found = (partial(_in_pieces, bind) if name in FACTORISATIONS else bind)(*read(equation.invars))
            found = found if equation.primitive.multiple_results else [found]
        values.update(zip(equation.outvars, found, strict=True))
    return read(jaxpr.outvars)


def mapped(function: Callable[..., Any], work: float, *args: Array) -> Any:
    """`jax.vmap(function)(*args)`, if no factorisation in `function` is more than this `work`. Traced."""
    if len(args[0]) * work <= MOST_WORK:
        return jax.vmap(function)(*args)
    closed, shapes = jax.make_jaxpr(jax.vmap(function), return_shape=True)(*args)
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluated(closed, *args))
