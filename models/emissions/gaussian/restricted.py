"""Gaussians with less covariance to pay for: one matrix for all components, or one variance for each."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpyro import handlers

from ...factors.base import SHARED
from ...factors.normal_gamma import SphericalNormalGamma
from ...factors.normal_wishart import TiedNormalWishart
from ...factors.precision import Gammas, Wishart, log_student_t
from ...tree import Array, pytree, stored
from ..base import Density
from ..columns import Sample, Scaling
from .base import GivenRoot
from .diagonal import DiagonalGaussian
from .full import FullGaussian
from .spread import measure


@stored("tied gaussian")
@pytree
class TiedGaussian(TiedNormalWishart, FullGaussian):
    def apart(self, posterior: Self) -> FullGaussian:
        return FullGaussian(self.mean, self.mean_precision, posterior.precision, self.noise)

    def given_shared(self) -> Any:
        with handlers.scope(prefix=SHARED):
            return GivenRoot(self, self.precision.sample_root())

    def shown(self) -> FullGaussian:
        dof = np.full(self.mean_precision.shape, self.precision.dof)
        precision = Wishart(dof, self.covariance() * self.precision.dof)
        return FullGaussian(self.mean, self.mean_precision, precision, self.noise)


@stored("spherical gaussian")
@pytree
class SphericalGaussian(SphericalNormalGamma, DiagonalGaussian):
    @classmethod
    def of(cls, diagonal: DiagonalGaussian) -> Self:
        """*Host.* With the mean of these variances."""
        precision = Gammas(*(part.mean(-1, keepdims=True) for part in vars(diagonal.precision).values()))
        return cls(diagonal.mean, diagonal.mean_precision, precision, diagonal.noise)

    def scaling(self, sample: Sample) -> Scaling:
        return measure(sample, one_unit=True).scaling

    def predictive(self, point: bool) -> Density:
        """One Student-t over the cells that are there."""
        variance = self.covariance() * (1 if point else 1 + 1 / self.mean_precision)

        def density(design: Float[Array, "n d"]) -> Float[Array, "*batch n"]:
            seen = ~np.isnan(design)
            distance = np.nansum((design - self.mean[..., None, :]) ** 2 / variance[..., None, :], axis=-1)
            return log_student_t(distance, np.log(variance) @ seen.T, self.precision.dof, seen.sum(1), point)

        return density
