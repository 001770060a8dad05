"""Some rows among a fit's components, with time left out. The checks and the grouping start from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ...models.tree import Array
from ..data.rows import Rows
from .fit import Fit


@dataclass(frozen=True, eq=False)
class Cloud:
    """In scaled units. `index` says which of the fit's components these are: those that some row favours."""

    values: Float[Array, "n d"]
    shares: Float[Array, "n C"]
    means: Float[Array, "C d"]
    covariances: Float[Array, "C d *d"]
    index: Int[Array, " C"]

    @classmethod
    def of(cls, fit: Fit, rows: Rows, limit: int) -> Self:
        """For a fit that has statistics and no lags. Rows of no weight are left out."""
        rows, family = rows.thinned(limit), fit.emission.split()[1]
        values = fit.scaling.apply(rows.values)[rows.weights > 0]
        weights = fit.model.emission.occupancy(fit.statistics.rows, fit.statistics.emission).ravel()
        design = family.design(values, np.zeros(len(values), int))
        batches = np.array_split(design, 1 + design.size * len(weights) // 2**22)
        logs = np.concatenate([family.log_predictive(each, fit.point) for each in batches], axis=-1)
        logs = logs.reshape(len(weights), -1).T + np.log(weights + 1e-300)
        index, batch = np.unique(logs.argmax(1)), family.mean.ndim - 1
        means, covariances = (
            x.reshape(-1, *x.shape[batch:])[index] for x in (family.mean, family.covariance())
        )
        return cls(values, softmax(logs[:, index], axis=1), means, covariances, index)

    @property
    def labels(self) -> Int[Array, " n"]:
        return self.shares.argmax(1)

    @property
    def deviations(self) -> Float[Array, "C d"]:
        return np.sqrt(
            self.covariances if self.covariances.ndim == 2 else np.diagonal(self.covariances, 0, 1, 2)
        )
