"""What the Gaussian families share: a precision, and means whose prior is relative to it."""

from dataclasses import replace
from typing import Self

import numpy as np
from jaxtyping import Float

from ...tree import TINY, Array
from ..base import RowEmission, Sites
from ..columns import Sample, Scaling
from .precision import Gammas, Wishart, inverse_factor
from .spread import measure


class Gaussian(RowEmission):
    """`noise` is the covariance of an error that each row is taken to carry, such as its rounding.

    The log density is averaged over that error, so no component gains by becoming narrower than it.
    """

    precision: Wishart | Gammas
    noise: Float[Array, "..."]
    n_knobs = 3
    takes_lags = True

    def _changed(self, **fields: Array) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def scaling(self, sample: Sample) -> Scaling:
        return measure(sample)[0]

    def without_noise(self) -> Self:
        return self._changed(noise=0 * self.noise)

    @property
    def is_tame(self) -> bool:
        return bool(self.precision.marginals().dof.min() >= 1)

    def covariance(self) -> Float[Array, "..."]:
        return self.precision.covariance()

    @property
    def _width(self) -> Float[Array, "*batch d d"]:
        """A square root of the components' covariance."""
        return inverse_factor(self.precision.expected_matrix()).mT

    def _matched(self, sites: Sites, name: str) -> tuple[Wishart | Gammas, Array, Array, Array]:
        """The precision, the mean M of the coefficients A, each draw's A − M, and Λ times that."""
        precision, matrices = self.precision.matched(sites)
        coefficients = sites[name].reshape(*matrices.shape[:-1], -1)
        offset = coefficients - coefficients.mean(0)
        return precision, coefficients.mean(0), offset, matrices @ offset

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

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        """Their place or dynamics, and their log variances."""
        place = sites["means" if "means" in sites else "regression"]
        return np.append(place, np.log(self.precision.diagonal(sites["covariances"])), axis=-1)


def sureness(offset: Float[Array, "S ... d q"], pulled: Float[Array, "S ... d q"]) -> Float[Array, "... q q"]:
    """V, from E (A − M)ᵀ Λ (A − M) = d V⁻¹. A mean is a regression on 1."""
    d, q = offset.shape[-2:]
    return d * np.linalg.inv((offset.mT @ pulled).mean(0) + TINY * np.eye(q))
