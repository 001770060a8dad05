"""Transitions with covariates as model files of format 2 hold them, so that those predict as they did.

Their q has one precision for all the moves from a state, under Böhning's quadratic bound on the softmax.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..tree import NEVER, Array, pytree, stored
from .logit import Logit, LogitMoments, Predictors
from .priors import Dirichlet
from .varying import VaryingWeights


@pytree
class _QuadraticBound(LogitMoments):
    def by_row(self, inputs: Float[Array, "m n"]) -> Float[Array, "n K K"]:
        z, q = self._regressors(inputs), self.means.shape[-1]
        logs = jax.nn.log_softmax(jnp.where(self.possible, jnp.einsum("ijq,qn->nij", self.means, z), NEVER))
        variance = jnp.einsum("qn,iqr,rn->ni", z, self.covariance[:, :q, :q], z)
        return logs - (self.possible[0].sum() - 1) * variance[..., None] / 4


@stored("logit")
@pytree
class ReleasedLogit(VaryingWeights):
    means: Float[Array, "K K q"]
    precision: Float[Array, "K q q"]
    exists: Bool[Array, " K"]

    @property
    def _logit(self) -> Logit:
        xp, size = self.precision.__array_namespace__(), len(self.exists)
        return Logit(self.means, xp.kron(np.eye(size), self.precision), xp.tile(self.exists, (size, 1)))

    def potential(self, point: bool) -> LogitMoments:
        return _QuadraticBound(**vars(self._logit.potential(point)))

    def update(self, counts: Float[Array, "K K"]) -> Self:
        """Only the prior is ever asked for, since such a model holds too little to go on learning."""
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("expected_log", "sample", "mean", "scaled", "possible"):
            raise AttributeError(name)
        return getattr(self._logit, name)


@stored("driven weights")
@pytree
class ReleasedInputDependent(Dirichlet):
    precisions: Float[Array, " q"] = None
    has_inputs = True

    def transitions(self, position: Int[Array, " K"], size: Array) -> Any:
        k, q = len(position), len(self.precisions)
        means = jnp.log1p(self.stickiness) * np.eye(k)[..., None] * (np.arange(q) == 0)
        return ReleasedLogit(means, jnp.tile(jnp.diag(self.precisions), (k, 1, 1)), position < size)

    def predictors_in(self, emission: Any) -> Predictors:
        """The last part of the emission's product carries the covariates."""
        product = emission.split()[1]
        return Predictors(product.parts[-1], self.precisions[0], tuple(product.columns[-1].tolist()))
