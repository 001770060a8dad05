"""A family around another."""

from collections.abc import Sequence
from typing import Self

import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..factors.base import Sites
from ..factors.composite import Nested
from ..layout import Layout
from ..tree import Array
from .base import Density, Kernel, RowEmission
from .columns import Sample, Scaling


class Wrapper(Nested, RowEmission):
    """It leaves to its `core` what it does not change. Its statistics and design begin with the core's."""

    @property
    def order(self) -> int:
        return self.core.order

    @property
    def is_conjugate(self) -> bool:
        return self.core.is_conjugate

    @property
    def is_conditional(self) -> bool:
        return self.core.is_conditional

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.core.mean

    def covariance(self) -> Float[Array, "..."]:
        return self.core.covariance()

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        self.core.check(values, columns)

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return self.core.design(rows, steps)

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return self.core.locate(design)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.core.floats_per_row(n_components, n_patterns) + n_components

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return self.core.kernel(coefficients, patterns)

    def sites(self, layout: Layout) -> dist.Distribution:
        return self.core.sites(layout)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return self._with(self.core.rescaled(center, unit))

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return self.core.is_collapsed(sample)

    def predictive(self, point: bool) -> Density:
        return self.core.predictive(point)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return self.core.filled(rows, shares)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self.core.moments(sites, scaling)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling)

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return self.core.summary(sites, scaling, columns)

    def scaling(self, sample: Sample) -> Scaling:
        return self.core.scaling(sample)
