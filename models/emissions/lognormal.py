"""Positive values whose logarithms are Gaussian."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..distributions.missing import log_prob_of_seen
from ..factors.base import Sites
from ..factors.composite import OfLogarithms
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Collect, Density, Kernel, RowEmission, by_column
from .columns import Options, Sample, Scaling
from .gaussian.defaults import default_gaussian
from .zeros import check_positive, with_zeros


@stored("lognormal")
@pytree
class LogNormal(OfLogarithms, RowEmission):
    """The features are [is present, log x, log² x] and the Jacobian −Σ log x."""

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        def prior(part: Sample) -> RowEmission:
            is_joint = options.correlates_logs and options.covariance_type == "full" and len(part.names) > 1
            is_joint = is_joint and not bool((sample.whole == 0).any())
            scaling, logs = default_gaussian(part.mapped(np.log), Options("full" if is_joint else "diag"))
            return (JointLogNormal if is_joint else cls)(logs.rescaled(scaling.center, scaling.unit))

        return with_zeros(prior, sample)

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_positive(values, columns)

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n F"]:
        logs = np.nan_to_num(np.log(rows))
        return np.column_stack([~np.isnan(rows), logs, logs**2, -logs.sum(1)])

    def _logs_in(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        seen, logs, _ = np.split(design[:, :-1], 3, axis=1)
        return np.where(seen > 0, logs, np.nan)

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        return np.nan_to_num(self._logs_in(design) - self.logs.mean.reshape(-1, len(self.logs.noise)).mean(0))

    def sites(self, layout: Layout) -> dist.Distribution:
        normal = self.logs.sites(layout).base_dist
        return dist.LogNormal(normal.loc, normal.scale, validate_args=False).to_event(1)

    def predictive(self, point: bool) -> Density:
        of_logs = self.logs.predictive(point)
        return lambda design: of_logs(self._logs_in(design)) + design[:, -1]

    @staticmethod
    def _moments(center: Array, variance: Array) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        mean = np.exp(np.minimum(center + variance / 2, 100))
        return mean, mean**2 * np.expm1(np.minimum(variance, 100))

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self._moments(self.logs.mean, self.logs.precision.diagonal(self.logs.covariance()))[0]

    def covariance(self) -> Float[Array, "*batch d"]:
        return self._moments(self.logs.mean, self.logs.covariance())[1]

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self._moments(sites["means"], self.logs.precision.diagonal(sites["covariances"]))

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {f"log_{name}": each for name, each in self.logs.parameters(sites, scaling).items()}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return super().summary(sites, scaling, columns) | by_column(
            "median", np.exp(sites["means"].clip(max=100)), columns
        )


class _Exponentiated(dist.Distribution):
    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, logs: dist.Distribution, gaps: bool | None) -> None:
        self.logs, self.gaps = logs, gaps
        super().__init__(logs.batch_shape, logs.event_shape, validate_args=False)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        logs = value.__array_namespace__().log(value)
        return log_prob_of_seen(self.logs, logs, self.gaps) - jnp.nansum(logs, -1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d"]:
        return jnp.exp(self.logs.sample(key, sample_shape))


@stored("joint lognormal")
@pytree
class JointLogNormal(LogNormal):
    """The logarithms have a full covariance. The design holds them, and then the Jacobian."""

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n d+1"]:
        return np.column_stack([np.log(rows), -np.nansum(np.log(rows), 1)])

    def _logs_in(self, design: Float[Array, "n d+1"]) -> Float[Array, "n d"]:
        return design[:, :-1]

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.logs.floats_per_row(n_components, n_patterns)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d+1"] | None) -> Kernel:
        inner = self.logs.kernel(coefficients[:, :-1], None if patterns is None else patterns[:, :-1])

        def kernel(rows: Float[Array, "d+1 n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = inner(rows[:-1], pattern)
            return log_density + rows[-1], lambda shares: jnp.column_stack(
                [collect(shares), shares @ rows[-1]]
            )

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Exponentiated(self.logs.sites(layout), layout.gaps)

    def covariance(self) -> Float[Array, "*batch d d"]:
        return (
            self.mean[..., None] * self.mean[..., None, :] * np.expm1(np.minimum(self.logs.covariance(), 100))
        )
