"""A Gaussian over regression coefficients, fitted by natural gradients where no conjugate form exists.

The gradient of an expected log likelihood in the Gaussian's moments is a Gaussian message, which adds to the
prior as conjugate statistics do (Knowles and Minka's non-conjugate message passing). For a point estimate the
update is a step of Newton's method. A step can overshoot, so the loop halves one that lowers the bound.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from .. import free
from ..distributions.normal import RootNormal
from ..tree import NEVER, Array, pytree, stored

PRIOR_PRECISION = 0.25
"""Of each coefficient of a logit: odds change by a factor of about e² for a covariate's deviation."""


def flat(matrix: Float[Array, "*batch L q"]) -> Float[Array, "*batch Lq"]:
    return matrix.reshape(*matrix.shape[:-2], matrix.shape[-2] * matrix.shape[-1])


@stored("gaussian message")
@pytree
class Message:
    """The log likelihood of coefficients w, as `linear` · w − wᵀ `curvature` w / 2."""

    linear: Float[Array, "*batch L q"]
    curvature: Float[Array, "*batch Lq Lq"]

    @classmethod
    def of_gradient(cls, means: Array, in_means: Array, in_covariance: Array) -> Self:
        """The message that has these gradients in the moments, at these means."""
        curvature = -(in_covariance + in_covariance.mT)
        return cls(in_means + jnp.matvec(curvature, flat(means)).reshape(means.shape), curvature)


class _MatrixNormal(dist.Distribution):
    """A matrix whose cells, row after row, are one multivariate normal."""

    support = dist.constraints.real_matrix
    pytree_data_fields = ("cells",)
    has_rsample = True

    def __init__(self, means: Float[Array, "*batch L q"], root: Float[Array, "*batch Lq Lq"]) -> None:
        self.cells = RootNormal(flat(means), root)
        super().__init__(self.cells.batch_shape, means.shape[-2:], validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... L q"]:
        return self.cells.sample(key, sample_shape).reshape(self.shape(sample_shape))

    def log_prob(self, value: Float[Array, "... L q"], intermediates: object = None) -> Float[Array, "..."]:
        return self.cells.log_prob(flat(value))


@stored("coefficients")
@pytree
class Coefficients:
    """N(means, precision⁻¹) over the q coefficients of each of L linear predictors, jointly."""

    means: Float[Array, "*batch L q"]
    precision: Float[Array, "*batch Lq Lq"]

    @property
    def _root(self) -> Float[Array, "*batch Lq Lq"]:
        """The upper triangular U for which the covariance is U Uᵀ."""
        lower = jnp.linalg.cholesky(self.precision)
        identity = jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower.shape)
        return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).mT

    def covariance(self, point: bool = False) -> Float[Array, "*batch Lq Lq"]:
        return jnp.zeros(self.precision.shape) if point else self._root @ self._root.mT

    def absorb(self, message: Message) -> Self:
        """P = P0 + J, and m = P⁻¹ (P0 m0 + h)."""
        posterior = replace(self, precision=self.precision + message.curvature)
        linear = jnp.matvec(self.precision, flat(self.means)) + flat(message.linear)
        means = jnp.matvec(posterior._root, jnp.vecmat(linear, posterior._root))
        return replace(posterior, means=means.reshape(message.linear.shape))

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, "*batch"]:
        shift = flat(self.means - prior.means)
        total = (jnp.matvec(prior.precision, shift) * shift).sum(-1)
        if point:
            return total / 2
        trace = (prior.precision * self.covariance()).sum((-2, -1))
        log_ratio = jnp.log(jnp.diagonal(prior._root, 0, -2, -1) / jnp.diagonal(self._root, 0, -2, -1))
        return (total + trace - shift.shape[-1]) / 2 + log_ratio.sum(-1)

    def distribution(self) -> dist.Distribution:
        return _MatrixNormal(jnp.asarray(self.means), self._root)

    def guide(self, name: str) -> Self:
        step = jnp.matvec(self._root, free.shift(f"{name}.means", flat(self.means)))
        precision = free.stretched(f"{name}.precision", self.precision)
        return replace(self, means=self.means + step.reshape(self.means.shape), precision=precision)

    def with_moments_of(self, draws: Float[Array, "S *batch L q"]) -> Self:
        """*Host.* The ridge keeps the covariance of few draws invertible."""
        offsets = flat(draws - draws.mean(0))
        covariance = np.einsum("s...i,s...j->...ij", offsets, offsets) / len(draws)
        precision = np.linalg.inv(covariance + 1e-8 * np.eye(offsets.shape[-1]))
        return replace(self, means=draws.mean(0), precision=(precision + precision.mT) / 2)

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        """*Host.* With the moments of the draws at this site."""
        return self.with_moments_of(sites[name].reshape(-1, *self.means.shape))

    def scaled(self, share: float) -> Self:
        """*Host.* The same mode, with this share of the weight."""
        return replace(self, precision=self.precision * share)


def softmax_precision(
    precision: Array, possible: Bool[Array, "*batch L"], q: int
) -> Float[Array, "*batch Lq Lq"]:
    """A prior with this precision on each coefficient, but the usual one on what all the categories share.

    No likelihood sees that part, so a prior that vanished there would leave the posterior no finite width.
    """
    common = possible[..., :, None] * possible[..., None, :] / possible.sum(-1)[..., None, None]
    across = precision * np.eye(possible.shape[-1]) + (PRIOR_PRECISION - precision) * common
    return across.__array_namespace__().kron(across, np.eye(q))


def expected_log_softmax(
    means: Float[Array, "*batch L q"],
    covariance: Float[Array, "*batch Lq Lq"],
    z: Float[Array, "q n"],
    possible: Bool[Array, "*batch L"] | None = None,
) -> Float[Array, "*batch L n"]:
    """A lower bound on E log softmax(w z), by Knowles and Minka's tilted form of Jensen's inequality.

    For any shares a, E log Σ exp η_j ≤ log Σ exp(E η_j + Var(η_j − a · η) / 2). With a = softmax(E η) that is
    exact to the first order in the variances, however rare a category is.
    """
    size, q = means.shape[-2:]
    logits = means @ z if possible is None else jnp.where(possible[..., None], means @ z, NEVER)
    shares = jax.nn.softmax(logits, axis=-2)
    blocks = jnp.einsum("...jqjr->...jqr", covariance.reshape(*covariance.shape[:-2], size, q, size, q))
    own = flat(blocks) @ (z[:, None] * z).reshape(q * q, -1)
    weighted = (shares[..., None, :] * z).reshape(*shares.shape[:-2], size * q, -1)
    crossed = ((covariance @ weighted).reshape(*shares.shape[:-1], q, -1) * z).sum(-2)
    variances = own - 2 * crossed + (shares * crossed).sum(-2, keepdims=True)
    return logits - jax.nn.logsumexp(logits + variances / 2, axis=-2, keepdims=True)
