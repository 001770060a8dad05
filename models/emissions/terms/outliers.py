"""Outliers: in any state, a row may come instead from one wide density that covers all the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from numpyro import handlers

from ...distributions.missing import log_prob_of_seen
from ...factors.base import Sites
from ...factors.contamination import SCOPE, Contamination
from ...factors.precision import Gammas
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Collect, Density, Kernel, RowEmission
from ..columns import Sample, Scaling
from ..gaussian.diagonal import DiagonalGaussian
from .base import Altered, Term, beta
from .box import Box

INLIERS = 30.0
"""Beforehand there is one outlier to so many other rows. Many more are a state."""

PRIOR_ROWS = 4.0
"""The outliers' prior is worth so many rows, spread evenly over the range of the data."""

REACH = 3.0
"""In the columns' deviations. k-means sees no row as further out, or outliers would get its centres."""


class _WithOutliers(Altered):
    def __init__(
        self, core: dist.Distribution, layout: Layout, wide: dist.Distribution, share: Array
    ) -> None:
        self.wide, self.share = wide, share
        super().__init__(core, layout)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        wide, core = (log_prob_of_seen(each, value, self.layout.gaps) for each in (self.wide, self.core))
        return jnp.logaddexp(wide + jnp.log(self.share[0]), core + jnp.log(self.share[1]))

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        which, key = jax.random.split(key)
        is_outlier = jax.random.bernoulli(which, self.share[0], (len(rows), 1))
        return jnp.where(is_outlier, self.wide.sample(key, (len(rows),)), rows)


@dataclass(frozen=True)
class _GivenOutliers:
    """The family once the outliers' share and distribution have been drawn."""

    core: Any
    wide: dist.Distribution
    share: Float[Array, " 2"]

    def sites(self, layout: Layout) -> dist.Distribution:
        return _WithOutliers(self.core.sites(layout), layout, self.wide, self.share)

    sample = sites


def _wide_gaussian(sample: Sample) -> DiagonalGaussian:
    """It is centred among the rows, so that it cannot become a cluster of its own."""
    values, d = np.nan_to_num(sample.values), sample.values.shape[1]
    variance = np.maximum(np.abs(values).max(0) ** 2 / 3, 1.0)
    precision = Gammas(np.full(d, PRIOR_ROWS), PRIOR_ROWS * variance)
    return DiagonalGaussian(np.zeros(d), np.full(d, INLIERS), precision, np.zeros(d))


@stored("outliers")
@pytree
class Contaminated(Contamination, Term):
    """`wide` is a Gaussian with independent columns, or a `Box`."""

    @classmethod
    def around(cls, core: RowEmission, sample: Sample, is_flat: bool) -> Self:
        wide = Box.around(sample.values) if is_flat else _wide_gaussian(sample)
        return cls(core, wide, beta((), 1.0, INLIERS), np.zeros(()))

    def locate(self, design: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return np.clip(self.core.locate(design), -REACH, REACH)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        of_core, own = self._cut(coefficients)
        kernels = self.wide.kernel(own[:, :-2], patterns), self.core.kernel(of_core, patterns)

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            (wide, collect_wide), (core, collect_core) = (each(rows, pattern) for each in kernels)
            wide, core = wide + own[:, -2:-1], core + own[:, -1:]

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                outer, inner = shares * jax.nn.sigmoid(wide - core), shares * jax.nn.sigmoid(core - wide)
                return jnp.column_stack(
                    [collect_core(inner), collect_wide(outer), outer.sum(1), inner.sum(1)]
                )

            return jnp.logaddexp(wide, core), collect

        return kernel

    def given_shared(self) -> Any:
        with handlers.scope(prefix=SCOPE):
            wide = self.wide.sites(Layout((1,)))
            share = numpyro.deterministic("share", self.share.sample("share"))
        return _GivenOutliers(self.core.given_shared(), dist.Independent(wide.base_dist, 1), share)

    def predictive(self, point: bool) -> Density:
        wide, core, logs = self.wide.predictive(point), self.core.predictive(point), np.log(self.share.mean())
        return lambda design: np.logaddexp(wide(design) + logs[0], core(design) + logs[1])

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return self._with(self.core.rescaled(center, unit), wide=self.wide.rescaled(center, unit))

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        named = self.core.summary(sites, scaling, columns)
        return named | {"outliers": np.broadcast_to(sites[f"{SCOPE}/share"][:, :1], sites["means"].shape[:2])}
