"""Gaussian emissions with a full covariance, under the Normal-Wishart prior."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from ...distributions.normal import RootNormal
from ...factors.normal_wishart import NormalWishart
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Density, Kernel
from . import quadratic
from .base import Gaussian
from .gaps import gap_kernel


@stored("gaussian")
@pytree
class FullGaussian(NormalWishart, Gaussian):
    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        if patterns is None:
            inner = quadratic.complete_kernel(coefficients)
        else:
            inner = gap_kernel(coefficients, patterns)
        return lambda rows, pattern: inner(quadratic.with_ones(rows), pattern)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return quadratic.floats_per_row(len(self.noise) + 1, n_components, n_patterns)

    def sites(self, layout: Layout) -> dist.Distribution:
        return self._sites_given(self.precision.sample_root(), layout)

    def _sites_given(self, root: Float[Array, "... d d"], layout: Layout) -> RootNormal:
        spread = root / jnp.sqrt(self.mean_precision)[..., None, None]
        return RootNormal(numpyro.sample("means", RootNormal(self.mean, spread)), root)

    def predictive(self, point: bool) -> Density:
        """Student-t about ρ, with the scale (ξ + 1) Φ / (ξ (ν + 1 − d))."""
        density, inflation = self.precision.predictive(point), 1 + 1 / self.mean_precision[..., None]
        return lambda design: density(design - self.mean[..., None, :], inflation)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        """Each component regresses the missing cells on the others."""
        d, result = rows.shape[1], rows.copy()
        means, covariances = self.mean.reshape(-1, d), self.covariance().reshape(-1, d, d)
        patterns, which = np.unique(np.isnan(rows), return_inverse=True, axis=0)
        for number, gaps in enumerate(patterns):
            index, above = np.flatnonzero(which == number), covariances[:, ~gaps]
            slopes = np.linalg.solve(above[..., ~gaps], above[..., gaps])
            guesses = means[:, None, gaps] + (rows[index][:, ~gaps] - means[:, None, ~gaps]) @ slopes
            result[np.ix_(index, gaps)] = np.einsum("nc,cnm->nm", shares[index], guesses)
        return result
