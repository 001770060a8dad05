"""What the Gaussian families share."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from ...factors.base import Sites
from ...factors.normal import NormalFactor
from ...factors.precision import Wishart
from ...layout import Layout
from ...tree import Array
from ..base import RowEmission
from ..columns import Sample, Scaling
from .spread import Column, measure


class Gaussian(NormalFactor, RowEmission):
    def scaling(self, sample: Sample) -> Scaling:
        return measure(sample).scaling

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        covariance, floor = (
            self.covariance(),
            np.array([Column.of(c, sample.weight).step for c in sample.values.T]) ** 2 / 12,
        )
        if isinstance(self.precision, Wishart):
            return np.linalg.eigvalsh(covariance - np.diag(floor)).min(-1) < 0
        return (covariance < floor).any(-1)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        covariances, unit = sites["covariances"], scaling.unit
        is_full = isinstance(self.precision, Wishart)
        return {
            "means": (("feature",), scaling.undo(self._means(sites))),
            "covariances": (
                ("feature", "other_feature")[: 1 + is_full],
                covariances * (np.outer(unit, unit) if is_full else unit**2),
            ),
        }

    def _means(self, sites: Sites) -> Float[Array, "... d"]:
        return sites["means"]

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return scaling.undo(self._means(sites)), self.precision.diagonal(
            sites["covariances"]
        ) * scaling.unit**2


@dataclass(frozen=True)
class GivenRoot:
    """A family with a tied covariance, once that has been drawn."""

    family: Any
    root: Float[Array, "d d"]

    def sites(self, layout: Layout) -> dist.Distribution:
        rows = self.family._sites_given(self.root, layout)
        covariances = jnp.broadcast_to(self.root @ self.root.T, (*rows.batch_shape, *self.root.shape))
        numpyro.deterministic("covariances", covariances)
        return rows

    sample = sites
