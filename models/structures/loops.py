"""Loops over rows, in which a step takes tens of nanoseconds, and so the runtime's overhead is most of it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Float

from ..tree import Array

T = TypeVar("T")

IS_OURS: ContextVar[bool] = ContextVar("is_ours", default=False)
"""Whether what is being traced goes to XLA's CPU compiler as it is, with no `vmap` or gradient around it."""

MOST_STATES = 48
"""From 64 on, XLA hands a step's sums to a library that it cannot call from within a kernel."""

UNROLLED = 24
"""Up to this many states a sum of products is unrolled, and beats a dot."""


HINT = "xla_cpu_small_call"
TAKES_HINTS = jax.__version_info__ < (0, 12)
"""Later versions of XLA join a small loop into one kernel by themselves."""

COMPILER_OPTIONS = {"xla_disable_hlo_passes": "constant_folding"} if TAKES_HINTS else {}
"""For code that `IS_OURS`. That pass would leave a kernel with an argument that it does not read."""


def _as_kernel(function: Callable[..., T], *args: Any) -> T:
    """XLA aborts unless such a kernel reads all its arguments, so it is made to add up a cell of each."""
    if not (IS_OURS.get() and TAKES_HINTS):
        return function(*args)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

    def kernel(captured: list[Array], given: list[Array]) -> tuple[list[Array], Array]:
        witness = sum(each[(0,) * each.ndim].astype(float) for each in captured + given)
        return jax.core.eval_jaxpr(traced.jaxpr, captured, *given), witness

    results = jax.jit(kernel)(list(traced.consts), jax.tree.leaves(args))
    results = set_xla_metadata(results, inlineable="false", **{HINT: "true"})
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.lax.optimization_barrier(results)[0])


def over_rows(step: Callable[[Array, T], T], start: Array, stop: Array, carry: T, size: int) -> T:
    """`lax.fori_loop`, for `size` states, where possible as one kernel, which is three times faster."""

    def loop(start: Array, stop: Array, carry: T) -> T:
        return jax.lax.fori_loop(start, stop, step, carry)

    return loop(start, stop, carry) if size > MOST_STATES else _as_kernel(loop, start, stop, carry)


def times(vector: Float[Array, " K"], matrix: Float[Array, "K K"]) -> Float[Array, " K"]:
    return (vector[:, None] * matrix).sum(0) if len(vector) <= UNROLLED else vector @ matrix


def row(table: Float[Array, "T *K"], t: Array) -> Float[Array, "*K"]:
    """`table[t]`, without the code that would wrap a negative index."""
    return jax.lax.dynamic_index_in_dim(table, t, keepdims=False, allow_negative_indices=False)


def with_row(table: Float[Array, "T *K"], t: Array, value: Float[Array, "*K"]) -> Float[Array, "T *K"]:
    value = jnp.asarray(value, table.dtype)
    return jax.lax.dynamic_update_index_in_dim(table, value, t, 0, allow_negative_indices=False)


def turned(table: Float[Array, "a b"]) -> Float[Array, "b a"]:
    """The transpose, as a copy of its own. Fused with an exponential or a product, it slows them fivefold."""
    return _as_kernel(lambda table: table.T, table)
