"""Positive values with a mass at zero, both of which depend on covariates."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ...distributions.quadrature import modules
from ...factors.base import Sites
from ...tree import Array, pytree, stored
from ..base import RowEmission
from ..columns import Options, Sample, Scaling
from ..product import Product
from ..zeros import WithZeros
from .categorical import CategoricalRegression
from .loglinear import GammaRegression


def positive_regression(
    family: type[GammaRegression], sample: Sample, options: Options
) -> tuple[Scaling, RowEmission]:
    """The default prior of `family`, with a logit for being positive in the columns that have any zeros."""
    own, given = np.split(np.arange(len(sample.names)), [len(sample.names) - len(options.covariates)])
    has_zeros, groups = np.array([(sample.levels(column) == 0).any() for column in own]), []
    for responses in filter(len, (own[~has_zeros], own[has_zeros])):
        columns = np.append(responses, given)
        scaling, positive = family.default(sample.of_columns(columns), options)
        prior: RowEmission = positive
        if has_zeros[responses[0]]:
            logit = CategoricalRegression.of(np.tile([0.0, 1.0], (len(responses), 1)), positive.given)
            prior = Hurdle.over((logit, positive), [np.arange(len(columns))] * 2)
        groups.append((columns, (scaling, prior)))
    return Product.of(groups)


@stored("hurdle")
@pytree
class Hurdle(WithZeros):
    """As `WithZeros` for the modelled columns. Both parts see the covariates as they are."""

    @property
    def _is_response(self) -> Array:
        return np.arange(self.width) < self.parts[0].n_responses

    def views(self, rows: Float[Array, "... d+c"]) -> list[Array]:
        xp = np if hasattr(rows, "dask") else modules(rows)[0]
        return [xp.where(self._is_response, view, rows) for view in WithZeros.views(self, rows)]

    def joined(self, views: list[Array]) -> Float[Array, "... d+c"]:
        return modules(views[0])[0].where(self._is_response, views[0] * views[1], views[1])

    def _moments(self, share: Array, mean: Array, variance: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return WithZeros._moments(np.where(self._is_response, share, 1.0), mean, variance)

    def filled(self, rows: Float[Array, "n d+c"], shares: Float[Array, "n C"]) -> Float[Array, "n d+c"]:
        y, z = self.parts[0].responses_and_regressors(rows)
        chance, size = (part.expected_at(z) for part in self.parts)
        guesses = np.einsum("nc,ncd->nd", shares, (chance * size).reshape(*shares.shape, -1))
        return np.hstack([np.where(np.isnan(y), guesses, y), rows[:, y.shape[1] :]])

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        """The logit's rows are those of `y>0`, and the mean is that of the positive values."""
        named = WithZeros.summary(self, sites, scaling, columns)
        for column in columns[: self.parts[0].n_responses]:
            named = {name.replace(f"[{column}=1", f"[{column}>0"): draws for name, draws in named.items()}
        return named
