"""Positive values: each column is gamma."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from .. import free
from ..distributions import gamma
from ..distributions.quadrature import modules
from ..layout import Layout
from ..tree import TINY, Array, pytree, stored
from .base import RowEmission, Sites
from .columns import Options, Sample, Scaling
from .gridded import Gridded
from .zeros import check_positive, with_zeros

PRIOR_ROWS = 0.25
PRIOR_SHAPE = 10.0
"""The prior is a quarter of a row from a gamma of this shape, about the column's lowest tenth.

A higher mean would swamp the components far below it, where a lower one costs only a logarithm.
"""


def _natural(rows: Array, mean: Array, gap: Array) -> Float[Array, "*batch d 3"]:
    """Of so many rows with this mean, whose mean logarithm is `gap` below the mean's."""
    xp = modules(mean)[0]
    return xp.stack([rows + 0 * mean, rows * (xp.log(mean) - gap), rows * mean], axis=-1)


@stored("gamma")
@pytree
class Gamma(Gridded):
    """x ~ Gamma(a, b), with the features [1, log x, x]. Given the shape a, the rate b is Gamma(n a, Σx)."""

    natural: Float[Array, "*batch d 3"]
    limits = (np.log(0.05), np.log(1e5))
    nonconjugate = "shape"

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        def prior(part: Sample) -> RowEmission:
            low = np.nanquantile(np.vstack([part.values, part.mean_or(1.0)]), 0.1, axis=0)
            return cls(_natural(PRIOR_ROWS, low, 1 / (2 * PRIOR_SHAPE)))

        return with_zeros(prior, sample)

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_positive(values, columns)

    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        return [np.log(x), x], -np.log(x)

    def _terms(self, u: Float[Array, "... d G"], point: bool) -> Float[Array, "... d G 3"]:
        (xp, functions), (n, _, total) = modules(self.natural), self._each
        a = xp.exp(u) + 0 * n
        log_rate = (xp.log if point else functions.digamma)(n * a) - xp.log(total)
        return xp.stack([a * log_rate - functions.gammaln(a), a, -n * a / total], axis=-1)

    def _log_marginal(self, u: Float[Array, "... d G"]) -> Float[Array, "... d G"]:
        (xp, functions), (n, logs, total) = modules(self.natural), self._each
        a = xp.exp(u)
        return functions.gammaln(n * a) + a * (logs - n * xp.log(total)) - n * functions.gammaln(a) + u

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.natural[..., 2] / self.natural[..., 0]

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

    def guide(self, name: str) -> Self:
        n, gap = self.natural[..., 0], jnp.log(self.mean) - self.natural[..., 1] / self.natural[..., 0]
        mean = self.mean * jnp.exp(free.shift(f"{name}.mean", n) * jnp.sqrt(gap))
        return type(self)(_natural(free.scaled(f"{name}.rows", n), mean, free.scaled(f"{name}.gap", gap)))

    def moment_matched(self, sites: Sites) -> Self:
        shape, logs = self._nonconjugate_of(sites).mean(0), np.log(sites["means"].clip(1e-100, 1e100))
        rows = 1 / (shape * logs.var(0) + TINY)
        return type(self)(_natural(rows, np.exp(logs.mean(0)), np.log(shape) - special.digamma(shape)))

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        means = sites["means"].clip(max=1e100)
        return means, means**2 / self._nonconjugate_of(sites)
