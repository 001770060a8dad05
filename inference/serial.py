"""Batches of factorisations in pieces too small for jaxlib to spread over threads.

jaxlib 0.10 hands a large batch to the thread pool on which it runs, and waits. As many such calls at once as
there are cores then wait for each other for ever.
"""

import math
import operator
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from ..models.tree import Array

FACTORISATIONS = ("cholesky", "triangular_solve", "lu")

MOST_WORK = 20_000
"""Matrices times the cube of their size, in one call."""


def _piece(equation: JaxprEqn) -> int | None:
    """How many matrices to take at a time, if it factorises more than that."""
    if equation.primitive.name not in FACTORISATIONS:
        return None
    shapes = [each.aval.shape for each in equation.invars]  # type: ignore[attr-defined]
    piece = max(MOST_WORK // max(max(1, *shape[-2:]) for shape in shapes) ** 3, 1)
    return piece if math.prod(shapes[0][:-2]) > piece else None


def _mapped(equation: JaxprEqn, piece: int, *matrices: Array) -> Any:
    batch = matrices[0].shape[:-2]
    flat = [each.reshape(-1, *each.shape[-2:]) for each in matrices]
    found = jax.lax.map(
        lambda each: equation.primitive.bind(*each, **equation.params), flat, batch_size=piece
    )
    return jax.tree.map(lambda each: each.reshape(*batch, *each.shape[1:]), found)


def _rewritten(equation: JaxprEqn) -> JaxprEqn:
    if piece := _piece(equation):
        call = jax.make_jaxpr(jax.jit(partial(_mapped, equation, piece)))
        [own] = call(*[each.aval for each in equation.invars]).eqns
        return own.replace(invars=equation.invars, outvars=equation.outvars)
    parts, tree = jax.tree.flatten(equation.params)
    new = [in_pieces(part) if isinstance(part, ClosedJaxpr) else part for part in parts]
    return (
        equation
        if all(map(operator.is_, new, parts))
        else equation.replace(params=jax.tree.unflatten(tree, new))
    )


def in_pieces(traced: ClosedJaxpr) -> ClosedJaxpr:
    """The same computation, and the same object if it has no large batch of factorisations."""
    equations = [_rewritten(equation) for equation in traced.eqns]
    if all(map(operator.is_, equations, traced.eqns)):
        return traced
    return ClosedJaxpr(traced.jaxpr.replace(eqns=equations), traced.consts)
