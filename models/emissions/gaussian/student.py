"""Student-t emissions: a Gaussian whose precision each row multiplies by its own u ~ Gamma(ν/2, ν/2).

q(u | component) is a Gamma, and the row's term in the bound is its log normaliser.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.special import digamma, gammaln
from ...factors.base import Sites
from ...factors.precision import Wishart, log_student_t
from ...factors.tails import ScaleMixture, Tails
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Collect, Density, Kernel, RowEmission
from ..columns import Options, Sample, Scaling
from ..wrapper import Wrapper
from . import quadratic
from .defaults import default_gaussian
from .gaps import gap_terms


@stored("student")
@pytree
class Student(ScaleMixture, Wrapper):
    """`covariance` is the scale, since a variance may not exist."""

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        if options.covariance_type not in ("full", "diag"):
            raise ValueError('Student-t emissions take covariance_type="full" or "diag".')
        scaling, core = default_gaussian(sample, replace(options, order=0, covariates=()))
        return scaling, cls(core, Tails(np.zeros((1, 2))))

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.core.floats_per_row(n_components, n_patterns) + 3 * n_components

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        form, by_count, tails = self._split(coefficients)
        gaps = gap_terms(form, patterns) if self._is_full and patterns is not None else None
        plain = None if gaps else self.core.kernel(form, patterns)

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            seen = jnp.ones_like(rows[:, :1]) if patterns is None else (~jnp.isnan(rows)).astype(rows.dtype)
            informative = seen.max(0)
            counted = informative[None] if self._is_full else seen
            gather: Callable[..., Array]
            if gaps:
                peak, volume, gather = gaps(quadratic.with_ones(rows), pattern)
            else:
                (peak, complete), volume = plain(rows, pattern), 0.0  # type: ignore[misc]

                def gather(shares: Array, scale: Array) -> Array:
                    return complete(shares * scale)

            shape, rate = tails[:, 1:] + seen.sum(0) / 2, tails[:, 1:] - jnp.minimum(peak, 0)
            log_rate = jnp.log(rate)
            log_density = by_count @ counted + tails[:, :1] + volume + gammaln(shape) - shape * log_rate

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                shares, u = shares * informative, shape / rate
                counts = (shares[:, None] * counted).sum(-1)
                spread = (shares * (digamma(shape) - log_rate - u)).sum(1)
                return jnp.column_stack([gather(shares, u), counts, shares.sum(1), spread])

            return log_density * informative, collect

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        normal, dof = self.core.sites(layout), self.tails._sample_nonconjugate()[..., 0]
        if self._is_full:
            loc, root = normal.loc, jnp.linalg.cholesky(normal.covariance_matrix)
        else:
            loc, root = normal.base_dist.loc, normal.base_dist.scale[..., None] * np.eye(self._n_counts)
        return dist.MultivariateStudentT(dof, loc, root, validate_args=False)

    def predictive(self, point: bool) -> Density:
        """At the posterior's centre."""
        dof = 2 * self.tails._expected(True)[0][..., 1] if point else self.tails._typical
        mean, scale = self.mean[..., None, :], self.covariance()
        if self._is_full:
            shifted = Wishart(dof[..., 0] + mean.shape[-1] - 1, scale * dof[..., None]).predictive(False)
            return lambda design: shifted(design - mean, np.ones(1))

        def density(design: Float[Array, "n d"]) -> Float[Array, "*batch n"]:
            distance, seen = np.nansum((design - mean) ** 2 / scale[..., None, :], axis=-1), ~np.isnan(design)
            return log_student_t(distance, np.log(scale) @ seen.T, dof, seen.sum(1), False)

        return density

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling) | {"dof": ((), np.exp(sites["log_dof"][..., 0]))}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        named = {
            name.replace("sd[", "scale[", 1) if name.startswith("sd[") else name: draws
            for name, draws in RowEmission.summary(self, sites, scaling, columns).items()
        }
        return named | {"dof": np.exp(sites["log_dof"][..., 0])}
