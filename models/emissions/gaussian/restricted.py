"""Gaussians with less covariance to pay for: one matrix for all components, or one variance for each."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpyro import handlers

from ...tree import TINY, Array, pytree, stored
from ..base import SHARED, Density, Sites
from ..columns import Sample, Scaling
from .base import GivenRoot
from .diagonal import DiagonalGaussian
from .full import FullGaussian
from .precision import Gammas, Wishart, log_student_t
from .spread import measure


@stored("tied gaussian")
@pytree
class TiedGaussian(FullGaussian):
    """All components have the one precision, whose posterior therefore has no axis over them."""

    @classmethod
    def read(cls, *_: Any) -> None:
        return None

    @property
    def n_parameters(self) -> int:
        return len(self.noise)

    @property
    def n_shared(self) -> int:
        return self.precision.n_parameters

    def _absorbed(self, count: Float[Array, "*batch"], scatter: Float[Array, "*batch d d"]) -> Wishart:
        return self.precision.absorb(count.sum(), scatter.reshape(-1, *self.noise.shape).sum(0))

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        """Each component bears an equal part of the precision's."""
        once = self.precision.kl_divergence(prior.precision, point)
        return super().kl_divergence(prior, point) - once + once / self.mean_precision.size

    def apart(self, posterior: Self) -> FullGaussian:
        return FullGaussian(self.mean, self.mean_precision, posterior.precision, self.noise)

    def given_shared(self) -> Any:
        with handlers.scope(prefix=SHARED):
            return GivenRoot(self, self.precision.sample_root())

    def covariance(self) -> Float[Array, "*batch d d"]:
        return np.broadcast_to(self.precision.covariance(), (*self.mean.shape, len(self.noise))).copy()

    def shown(self) -> FullGaussian:
        dof = np.full(self.mean_precision.shape, self.precision.dof)
        precision = Wishart(dof, self.covariance() * self.precision.dof)
        return FullGaussian(self.mean, self.mean_precision, precision, self.noise)


@stored("spherical gaussian")
@pytree
class SphericalGaussian(DiagonalGaussian):
    """A component has one precision for all columns, which must therefore be scaled alike."""

    @classmethod
    def of(cls, diagonal: DiagonalGaussian) -> Self:
        """*Host.* With the mean of these variances."""
        precision = Gammas(*(part.mean(-1, keepdims=True) for part in vars(diagonal.precision).values()))
        return cls(diagonal.mean, diagonal.mean_precision, precision, diagonal.noise)

    @classmethod
    def read(cls, *_: Any) -> None:
        return None

    def scaling(self, sample: Sample) -> Scaling:
        return measure(sample, one_unit=True).scaling

    @property
    def n_parameters(self) -> int:
        return len(self.noise) + 1

    def _absorbed(self, count: Float[Array, "*batch d"], scatter: Float[Array, "*batch d"]) -> Gammas:
        return super()._absorbed(count.sum(-1, keepdims=True), scatter.sum(-1, keepdims=True))

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.precision.covariance() * np.ones(len(self.noise))

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return replace(super().rescaled(center, unit), precision=self.precision.rescaled(unit[:1]))

    def moment_matched(self, sites: Sites) -> Self:
        offset = sites["means"] - sites["means"].mean(0)
        mean_precision = 1 / ((sites["precisions"] * offset**2).mean(0) + TINY)
        return type(self)(
            sites["means"].mean(0), mean_precision, self.precision.moment_matched(sites)[0], self.noise
        )

    def predictive(self, point: bool) -> Density:
        """One Student-t over the cells that are there."""
        variance = self.covariance() * (1 if point else 1 + 1 / self.mean_precision)

        def density(design: Float[Array, "n d"]) -> Float[Array, "*batch n"]:
            seen = ~np.isnan(design)
            distance = np.nansum((design - self.mean[..., None, :]) ** 2 / variance[..., None, :], axis=-1)
            return log_student_t(distance, np.log(variance) @ seen.T, self.precision.dof, seen.sum(1), point)

        return density
