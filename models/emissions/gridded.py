"""Families with one parameter that has no conjugate prior, and is integrated by quadrature."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from ..factors.base import Sites
from ..factors.grid import Grid
from ..tree import Array
from .base import Density, RowEmission, by_column
from .columns import Scaling


class Gridded(Grid, RowEmission):
    """A family of independent columns. The first feature of a cell is 1."""

    is_tame = False

    @abstractmethod
    def _features(self, x: Float[Array, "n d"]) -> tuple[list[Array], Float[Array, "n d"]]:
        """*Host.* A cell's later features, and the part of its log density that has no parameter."""

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n F"]:
        seen = ~np.isnan(rows)
        features, base = self._features(np.where(seen, rows, 1.0))
        cells = np.stack([np.ones(rows.shape), *features], axis=-1) * seen[..., None]
        return np.column_stack([cells.reshape(len(rows), -1), (base * seen).sum(1)])

    def predictive(self, point: bool) -> Density:
        """The density at the posterior's centre."""
        terms = (
            self._expected(True)[0]
            if point
            else self._terms(np.log(self._typical)[..., None], True)[..., 0, :]
        )
        flat = terms.reshape(*terms.shape[:-2], -1)
        return lambda design: flat @ design[:, :-1].T + design[:, -1]

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {
            "means": (("feature",), self.moments(sites, scaling)[0]),
            self.nonconjugate: (("feature",), self._nonconjugate_of(sites)),
        }

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return super().summary(sites, scaling, columns) | by_column(
            self.nonconjugate, self._nonconjugate_of(sites), columns
        )
