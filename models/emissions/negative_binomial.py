"""Counts that scatter more widely than a Poisson's: each column is negative binomial."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from ..distributions.sticks import LogitBeta
from ..factors.base import Sites
from ..factors.dispersion import NODES, DispersionAndOdds
from ..layout import Layout
from ..tree import Array, pytree, stored
from .columns import Options, Sample, Scaling
from .gridded import Gridded
from .poisson import check_counts


@stored("negative binomial")
@pytree
class NegativeBinomial(DispersionAndOdds, Gridded):
    """p(x) ∝ Γ(x + r) / Γ(r) · pʳ (1 − p)ˣ, with the features [1, x, that ratio's log at each node].

    The variance is mean + mean² / r.
    """

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        """The prior is worth one event, at the column's rate."""
        mean = np.maximum(sample.mean_or(1.0), 1 / sample.total_weight)
        return Scaling.identity(len(mean)), cls(
            np.column_stack([1 / mean, mean**0, np.outer(mean, 0 * NODES)])
        )

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_counts(values, columns)

    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        levels, which = np.unique(x, return_inverse=True)
        ratios = special.gammaln(levels + np.exp(NODES)[:, None]) - special.gammaln(np.exp(NODES))[:, None]
        return [x, *ratios[:, which.reshape(x.shape)]], -special.gammaln(x + 1)

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.mean + self.mean**2 / self._typical

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        seen, x = np.moveaxis(self._cells(design)[..., :2], -1, 0)
        return np.log1p(x) - seen * np.log1p(self.mean.reshape(-1, x.shape[1]).mean(0))

    def sites(self, layout: Layout) -> dist.Distribution:
        r = self._sample_nonconjugate()
        odds = numpyro.sample(
            "log_odds", LogitBeta(self.natural[..., 1], self.natural[..., 0] * r).to_event(1)
        )
        numpyro.deterministic("means", r * jnp.exp(jnp.minimum(odds, 200)))
        return dist.NegativeBinomialLogits(r, odds, validate_args=False).to_event(1)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return sites["means"], sites["means"] + sites["means"] ** 2 / self._nonconjugate_of(sites)
