"""A mass at zero beside a family of positive values."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from ..distributions.quadrature import modules
from ..factors.base import Sites
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import RowEmission, refuse
from .categorical import Categorical
from .columns import Sample, Scaling
from .product import Product


def check_positive(values: Float[Array, "n d"], columns: Sequence[str]) -> None:
    why = "but these values must be positive, or zero in a column that had zeros when it was fitted."
    refuse(values <= 0, values, columns, why)


def with_zeros(prior: Callable[[Sample], RowEmission], sample: Sample) -> tuple[Scaling, RowEmission]:
    """The `prior` of the positive values, with a mass at zero in the columns that have any."""
    has_zeros = np.array([(sample.levels(column) == 0).any() for column in range(sample.values.shape[1])])
    positive, groups = sample.mapped(lambda x: np.where(x > 0, x, np.nan)), []
    for columns in filter(len, (np.flatnonzero(~has_zeros), np.flatnonzero(has_zeros))):
        family = prior(positive.of_columns(columns))
        if has_zeros[columns[0]]:
            parts = (Categorical.of(np.tile([0.0, 1.0], (len(columns), 1))), family)
            family = WithZeros.over(parts, [np.arange(len(columns))] * 2)
        groups.append((columns, (Scaling.identity(len(columns)), family)))
    return Product.of(groups)


@stored("with zeros")
@pytree
class WithZeros(Product):
    """The two parts see the same columns: one whether a cell is positive, and the other its value."""

    def views(self, rows: Float[Array, "... d"]) -> list[Array]:
        xp = np if hasattr(rows, "dask") else modules(rows)[0]
        return [xp.abs(xp.sign(rows)), xp.where(rows == 0, np.nan, rows)]

    def joined(self, views: list[Array]) -> Float[Array, "... d"]:
        return views[0] * views[1]

    def sites(self, layout: Layout) -> dist.Distribution:
        return super().sites(replace(layout, gaps=True))

    @staticmethod
    def _moments(
        share: Array, mean: Array, variance: Array
    ) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return share * mean, share * (variance + (1 - share) * mean**2)

    def covariance(self) -> Float[Array, "*batch d"]:
        return self._moments(self.parts[0].mean, self.parts[1].mean, self.parts[1].covariance())[1]

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        (share, _), positive = self._each(
            lambda part, *rest: part.moments(*rest), *self._drawn(sites, scaling)
        )
        return self._moments(share, *positive)

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        """The mean and the spread are those of the positive values."""
        positive = {f"share[{name}=1]" for name in columns}
        return {
            name: draws
            for name, draws in super().summary(sites, scaling, columns).items()
            if name not in positive
        }

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return RowEmission.filled(self, rows, shares)
