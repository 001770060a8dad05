"""Positive values whose logarithms are Gaussian, each column on its own."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Density, Kernel, RowEmission, Sites, by_column, linear_kernel
from .columns import Options, Sample, Scaling
from .gaussian.defaults import default_gaussian
from .gaussian.diagonal import DiagonalGaussian
from .zeros import check_positive, with_zeros


@stored("lognormal")
@pytree
class LogNormal(RowEmission):
    """The features are [is present, log x, log² x] and the Jacobian −Σ log x."""

    logs: DiagonalGaussian
    n_hyperparameters = 3

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        def prior(part: Sample) -> RowEmission:
            scaling, logs = default_gaussian(part.mapped(np.log), Options("diag"))
            return cls(logs.rescaled(scaling.center, scaling.unit))  # type: ignore[arg-type]

        return with_zeros(prior, sample)

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_positive(values, columns)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.logs.n_statistics + 1,)

    @property
    def n_parameters(self) -> int:
        return self.logs.n_parameters

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n F"]:
        logs = np.nan_to_num(np.log(rows))
        return np.column_stack([~np.isnan(rows), logs, logs**2, -logs.sum(1)])

    def _logs_in(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        seen, logs, _ = np.split(design[:, :-1], 3, axis=1)
        return np.where(seen > 0, logs, np.nan)

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        return np.nan_to_num(self._logs_in(design) - self.logs.mean.reshape(-1, len(self.logs.noise)).mean(0))

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        return type(self)(self.logs.update(statistics[..., :-1]))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        own = self.logs.coefficients(point)
        return jnp.concatenate([own, jnp.ones_like(own[..., :1])], axis=-1)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return linear_kernel(coefficients, lambda features: features)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        return self.logs.kl_divergence(prior.logs, point)

    def sites(self, layout: Layout) -> dist.Distribution:
        normal = self.logs.sites(layout).base_dist
        return dist.LogNormal(normal.loc, normal.scale, validate_args=False).to_event(1)

    def guide(self, name: str) -> Self:
        return type(self)(self.logs.guide(name))

    def moment_matched(self, sites: Sites) -> Self:
        return type(self)(self.logs.moment_matched(sites))

    def learnt(self, posterior: Self) -> Self:
        return type(self)(self.logs.learnt(posterior.logs))

    def without_noise(self) -> Self:
        return type(self)(self.logs.without_noise())

    def predictive(self, point: bool) -> Density:
        of_logs = self.logs.predictive(point)
        return lambda design: of_logs(self._logs_in(design)) + design[:, -1]

    @staticmethod
    def _moments(center: Array, variance: Array) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        mean = np.exp(np.minimum(center + variance / 2, 100))
        return mean, mean**2 * np.expm1(np.minimum(variance, 100))

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self._moments(self.logs.mean, self.logs.covariance())[0]

    def covariance(self) -> Float[Array, "*batch d"]:
        return self._moments(self.logs.mean, self.logs.covariance())[1]

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self._moments(sites["means"], sites["covariances"])

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {f"log_{name}": each for name, each in self.logs.parameters(sites, scaling).items()}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return super().summary(sites, scaling, columns) | by_column(
            "median", np.exp(sites["means"].clip(max=100)), columns
        )

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return self.logs.traits(sites)

    def strengthened(self, *factors: float) -> Self:
        return type(self)(self.logs.strengthened(*factors))

    def scaled(self, share: float) -> Self:
        return type(self)(self.logs.scaled(share))
