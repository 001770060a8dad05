"""exp, ln, ln Γ and ψ by series, for arguments of one sign, and ln det of positive definite matrices.

JAX's also serve negative numbers, at a price: they were most of the time to compile an M-step, and to run it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ..tree import Array

SHIFT = 8
"""From here on, the series below are exact in float64. Smaller arguments are raised by this much."""

_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
"""B₂, B₄, …"""

_LEAST_LOG = -708.0

_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10
"""In two parts, of which the first has so few bits that its multiples are exact."""


def positive_log(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Of numbers within 10^±300, with no gradient. XLA takes a float64 logarithm one number at a time."""
    if x.dtype != jnp.float64:
        return jnp.log(x)
    bits = x.view(jnp.int64)
    exponent = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    mantissa = (bits - (exponent << 52)).view(jnp.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return exponent * np.log(2) + ratio * series(ratio**2, [2 / n for n in range(1, 22, 2)])


def negative_exp(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Of numbers up to zero, as 2^k exp r. In float64 XLA's own divides, and takes half as long again."""
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    bounded = jnp.maximum(x, _LEAST_LOG)
    k = jnp.round(bounded * (1 / np.log(2)))
    power = ((jax.lax.stop_gradient(k) + (2.0**52 + 1023)).view(jnp.int64) << 52).view(jnp.float64)
    rest = series(bounded - k * _LOG_2[0] - k * _LOG_2[1], [1 / math.factorial(n) for n in range(13)])
    return jnp.where(x < _LEAST_LOG, 0.0, rest * power)


def _shifted(x: Float[Array, "..."]) -> tuple[Array, Array, list[Array]]:
    """Whether x is small, the argument for the series, and the products (x + i)(x + 7 − i) in between."""
    is_small = x < SHIFT
    small = jnp.where(is_small, x, 1.0)
    return is_small, jnp.where(is_small, x + SHIFT, x), [small * (small + 7) + i * (7 - i) for i in range(4)]


def series(x: Float[Array, "..."], coefficients: list[float]) -> Float[Array, "..."]:
    """Σ coefficients[n] xⁿ."""
    total: Array = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@jax.jit
def digamma(x: Float[Array, "..."]) -> Float[Array, "..."]:
    is_small, z, (a, b, c, d) = _shifted(x)
    tail = series(1 / (z * z), [0.0, *(each / (2 * n) for n, each in enumerate(_BERNOULLI, 1))])
    return jnp.log(z) - 0.5 / z - tail - jnp.where(is_small, (2 * x + 7) * (1 / a + 1 / b + 1 / c + 1 / d), 0)


@jax.custom_jvp
@jax.jit
def gammaln(x: Float[Array, "..."]) -> Float[Array, "..."]:
    is_small, z, (a, b, c, d) = _shifted(x)
    tail = series(1 / (z * z), [each / (2 * n * (2 * n - 1)) for n, each in enumerate(_BERNOULLI, 1)]) / z
    between = jnp.where(is_small, jnp.log(a * b * c * d), 0)
    return (z - 0.5) * jnp.log(z) - z + float(np.log(2 * np.pi) / 2) + tail - between


gammaln.defjvps(lambda tangent, _, x: tangent * digamma(x))


def inverse_factor(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """R = L⁻¹ for the Cholesky factor L, so that matrix⁻¹ = Rᵀ R."""
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1]), matrix.shape)
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


@jax.custom_jvp
def log_det(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch"]:
    return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


@log_det.defjvp
def _log_det_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """tr(A⁻¹ dA), without the derivative of the factorisation."""
    factor = inverse_factor(*primals)
    return log_det(*primals), (factor.mT @ factor * tangents[0]).sum((-2, -1))
