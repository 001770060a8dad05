"""Positive values: each column is gamma."""

from collections.abc import Sequence

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from ..distributions import gamma
from ..factors.base import Sites
from ..factors.shape_and_rate import ShapeAndRate, natural_of
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import RowEmission
from .columns import Options, Sample, Scaling
from .gridded import Gridded
from .zeros import check_positive, with_zeros

PRIOR_ROWS = 0.25
PRIOR_SHAPE = 10.0
"""The prior is a quarter of a row from a gamma of this shape, about the column's lowest tenth.

A higher mean would swamp the components far below it, where a lower one costs only a logarithm.
"""


@stored("gamma")
@pytree
class Gamma(ShapeAndRate, Gridded):
    """x ~ Gamma(a, b), with the features [1, log x, x]."""

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        def prior(part: Sample) -> RowEmission:
            low = np.nanquantile(np.vstack([part.values, part.mean_or(1.0)]), 0.1, axis=0)
            return cls(natural_of(PRIOR_ROWS, low, 1 / (2 * PRIOR_SHAPE)))

        return with_zeros(prior, sample)

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_positive(values, columns)

    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        return [np.log(x), x], -np.log(x)

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.mean**2 / self._typical

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        seen, logs, _ = np.moveaxis(self._cells(design), -1, 0)
        return logs - seen * np.log(self.mean.reshape(-1, logs.shape[1]).mean(0))

    def sites(self, layout: Layout) -> dist.Distribution:
        shape = self._sample_nonconjugate()
        rates = gamma.Gamma(self.natural[..., 0] * shape, self.natural[..., 2], validate_args=False)
        rate = numpyro.sample("inverse_scale", rates.to_event(1))
        numpyro.deterministic("means", shape / rate)
        return gamma.Gamma(shape, rate, validate_args=False).to_event(1)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        means = sites["means"].clip(max=1e100)
        return means, means**2 / self._nonconjugate_of(sites)
