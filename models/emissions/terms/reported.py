"""A family that took the place of the Gaussians by default, reported in their shapes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ...factors.base import Sites
from ...tree import Array, pytree, static, stored
from ..base import RowEmission, by_column
from ..columns import Scaling
from .base import Term


@stored("reported as gaussian")
@pytree
class AsGaussian(Term):
    """Every column has a mean and a deviation, and covariances are matrices unless `is_diagonal`."""

    core: RowEmission
    is_diagonal: bool = static(False)

    def covariance(self) -> Float[Array, "..."]:
        own = self.core.covariance()
        if own.ndim == self.mean.ndim:
            return own if self.is_diagonal else own[..., None] * np.eye(own.shape[-1])
        return np.diagonal(own, 0, -2, -1).copy() if self.is_diagonal else own

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        means, variances = self.moments(sites, scaling)
        covariances = ("feature", "other_feature"), variances[..., None] * np.eye(means.shape[-1])
        usual = {
            "means": (("feature",), means),
            "covariances": (("feature",), variances) if self.is_diagonal else covariances,
        }
        return usual | self.core.parameters(sites, scaling)

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        (means, variances), named = self.moments(sites, scaling), self.core.summary(sites, scaling, columns)
        usual = by_column("mean", means, columns) | by_column("sd", np.sqrt(variances), columns)
        for column in (column for column in columns if f"scale[{column}]" in named):
            dof = named["dof"]
            usual[f"sd[{column}]"] = np.where(
                dof > 2, named[f"scale[{column}]"] * np.sqrt(dof / abs(dof - 2)), np.inf
            )
        return named | usual
