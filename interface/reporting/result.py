"""What tables, plots and exports are told of a fitted estimator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ...inference.posterior.fit import Fit
from ...models.tree import Array


@dataclass(frozen=True, eq=False)
class Result:
    """`labels` are those of the training rows, and `score` is the bound or BIC."""

    name: str
    is_series: bool
    columns: list[str]
    fit: Fit
    labels: Int[Array, " n"]
    used: Bool[Array, " K"]
    selection: pd.DataFrame
    score: float
    categories: dict[str, list[str]]
    families: list[str]

    @property
    def noun(self) -> str:
        return "state" if self.is_series else "cluster"

    @property
    def transitions(self) -> Float[Array, "K K"]:
        """Posterior means. Blocks are drawn afresh, whatever came before."""
        q = self.fit.posterior
        return np.broadcast_to((q.transitions or q.weights).mean(), 2 * self.used.shape).copy()

    @property
    def components(self) -> tuple[Float[Array, "K M"], Float[Array, "K M d"], Float[Array, "K M d *d"]]:
        """The weight, mean and covariance of each component of each state."""
        mixing, family = self.fit.in_data_units.split()
        if mixing:
            return mixing.mean(), family.mean, family.covariance()
        return np.ones((len(self.used), 1)), family.mean[:, None], family.covariance()[:, None]
