"""The multivariate normal, as the Gaussian families draw it."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ..tree import Array

LOG_2PI = math.log(2 * math.pi)


def whitened(
    root: Float[Array, "... d d"], residual: Float[Array, "... d"], lower: bool
) -> tuple[Array, Array]:
    """The squared Mahalanobis distance under root · rootᵀ, and the log determinant of the root."""
    inverse = solve_triangular(root, jnp.broadcast_to(jnp.eye(root.shape[-1]), root.shape), lower=lower)
    white = jnp.einsum("...ij,...j->...i", inverse, residual)
    return (white**2).sum(-1), jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1)


class RootNormal(dist.Distribution):
    """N(loc, U Uᵀ) for an upper triangular U, which is what a precision's Cholesky factor inverts to.

    NumPyro's would factorise that matrix again, and solve a triangular system for every row.
    """

    arg_constraints: ClassVar = {"loc": dist.constraints.real_vector, "root": dist.constraints.real_matrix}
    support = dist.constraints.real_vector
    reparametrized_params: ClassVar = ["loc", "root"]

    def __init__(self, loc: Float[Array, "*batch d"], root: Float[Array, "*batch d d"]) -> None:
        self.loc, self.root = loc, root
        batch_shape = jnp.broadcast_shapes(loc.shape[:-1], root.shape[:-2])
        super().__init__(batch_shape, loc.shape[-1:], validate_args=False)

    @property
    def covariance_matrix(self) -> Float[Array, "*batch d d"]:
        return self.root @ self.root.mT

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d"]:
        shape = self.shape(sample_shape)
        # A flat draw compiles several times faster than one with many axes.
        white = jax.random.normal(key, (math.prod(shape),)).reshape(shape)
        return self.loc + jnp.einsum("...ij,...j->...i", self.root, white)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        distance, log_volume = whitened(self.root, value - self.loc, lower=False)
        return -(distance + self.event_shape[0] * LOG_2PI) / 2 - log_volume


class DiagonalNormal(dist.Independent):
    """Independent normals, whose density of many rows under many components is two matrix products."""

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        loc, scale = jnp.broadcast_arrays(self.base_dist.loc, self.base_dist.scale)
        if loc.dtype != jnp.float64 or not loc.ndim < jnp.ndim(value) or jnp.shape(value)[-2] > 1:
            return super().log_prob(value)
        # The expanded square loses digits, which only float64 can spare, and only about a near origin.
        precision, batch = scale**-2, tuple(range(loc.ndim - 1))
        origin = jax.lax.stop_gradient((loc * precision).sum(batch) / precision.sum(batch))
        loc, value = loc - origin, value - origin
        terms = jnp.concatenate([value, value**2], -1), jnp.concatenate([loc * precision, -precision / 2], -1)
        return jnp.einsum("...i,...i", *terms) - (jnp.log(scale) + (precision * loc**2 + LOG_2PI) / 2).sum(-1)
