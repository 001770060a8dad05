"""A density in one variable that is known up to a constant: its integrals, its mode, and draws from it.

A grid zooms in on the mass, so that the work is the same however narrow a posterior has become.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special
from jaxtyping import Float

from ..tree import Array

LogKernel: TypeAlias = Callable[[Float[Array, "... G"]], Float[Array, "*batch G"]]

NEGLIGIBLE = 30.0
"""Nats below the peak."""

_EVEN = np.linspace(0, 1, 32)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


def modules(array: Array) -> tuple[Any, Any]:
    """NumPy and SciPy's special functions on the host, and JAX's under a trace."""
    return (np, scipy.special) if isinstance(array, np.ndarray) else (jnp, jax.scipy.special)


def _zoomed(log_kernel: LogKernel, low: Array, high: Array, drop: float, rounds: int) -> tuple[Array, Array]:
    def step(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        grid, cell = low + (high - low) * _EVEN, (high - low) * _EVEN[1]
        logs = log_kernel(grid)
        xp, inside = modules(logs)[0], logs >= logs.max(-1, keepdims=True) - drop
        first, last = xp.where(inside, grid, np.inf).min(-1), xp.where(inside, grid, -np.inf).max(-1)
        return xp.maximum(first[..., None] - cell, low), xp.minimum(last[..., None] + cell, high)

    like = log_kernel(np.full(1, low))
    ends = np.full(like.shape, low), np.full(like.shape, high)
    if isinstance(like, np.ndarray):
        return functools.reduce(lambda ends, number: step(number, ends), range(rounds), ends)
    # A loop compiles its body once. Where the grid lies has no bearing on a gradient.
    return jax.lax.stop_gradient(jax.lax.fori_loop(0, rounds, step, ends))


def mode(log_kernel: LogKernel, low: float, high: float) -> Float[Array, "*batch 1"]:
    return sum(_zoomed(log_kernel, low, high, 0.0, 7)) / 2


def integrate(log_kernel: LogKernel, low: float, high: float) -> tuple[Array, Array, Float[Array, "*batch"]]:
    """Gauss-Legendre nodes, their probabilities, and the log of the integral."""
    low, high = _zoomed(log_kernel, low, high, NEGLIGIBLE, 3)
    nodes = low + (high - low) * (_NODES + 1) / 2
    xp, special = modules(nodes)
    logs = log_kernel(nodes) + xp.log((high - low) * _WEIGHTS / 2)
    return nodes, special.softmax(logs, axis=-1), special.logsumexp(logs, axis=-1)


class Tabulated(dist.Distribution):
    """Draws invert the cumulative sum over a fine grid, and so have a gradient."""

    def __init__(self, log_kernel: LogKernel, low: float, high: float) -> None:
        self.log_kernel, self.limits = log_kernel, (low, high)
        self.log_total = integrate(log_kernel, low, high)[2]
        super().__init__(self.log_total.shape, validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.interval(*self.limits)

    def log_prob(self, value: Float[Array, "..."], intermediates: object = None) -> Float[Array, "..."]:
        return self.log_kernel(value[..., None])[..., 0] - self.log_total

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        low, high = _zoomed(self.log_kernel, *self.limits, NEGLIGIBLE, 3)
        cells = 256
        mass = jax.nn.softmax(self.log_kernel(low + (high - low) * (np.arange(cells) + 0.5) / cells))
        chance = jax.random.uniform(key, (*self.shape(sample_shape), 1), minval=1e-9, maxval=1 - 1e-9)
        passed = jnp.clip((chance - jnp.cumsum(mass, -1) + mass) / (mass + 1e-30), 0, 1).sum(
            -1, keepdims=True
        )
        return (low + (high - low) * passed / cells)[..., 0]
