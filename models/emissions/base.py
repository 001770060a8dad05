"""What an emission family provides. docs/architecture.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..tree import Array

Collect: TypeAlias = Callable[[Float[Array, "C n"]], Float[Array, "C F"]]
"""From each component's responsibility for the rows of a chunk to its statistics."""

Kernel: TypeAlias = Callable[
    [Float[Array, "w n"], Int[Array, " n"] | None], tuple[Float[Array, "C n"], Collect]
]
"""From a chunk of rows, and their patterns of missing cells, to log densities and their `Collect`.

Rows run along the last axis, so that sums over the C components vectorise.
"""


@dataclass(frozen=True)
class Layout:
    """The shape of a data set, as a NumPyro program needs it: sequence lengths, and whether cells are NaN."""

    lengths: tuple[int, ...]
    gaps: bool = False

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def steps(self) -> Int[Array, " n"]:
        """Each row's index within its sequence."""
        return np.concatenate([np.arange(length) for length in self.lengths])


class Emission(ABC):
    """A conjugate distribution over the parameters of components whose log density is linear in features.

    One class is both prior and posterior; a posterior has leading axes over the components. `point`
    asks for the same quantity at the mode, which turns VBEM into MAP. Methods marked *host* take and
    return NumPy arrays; the others are traced.
    """

    @property
    @abstractmethod
    def n_statistics(self) -> int:
        """F, the number of features."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """Free parameters of one component, for BIC."""

    @property
    def order(self) -> int:
        """How many earlier rows a row depends on."""
        return 0

    @abstractmethod
    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """The posterior, given features summed over rows."""

    @abstractmethod
    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """W, such that E log p(row | component) = W · features(row)."""

    @abstractmethod
    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        """The E-step for a chunk. `patterns` lists which cells may be missing together, if any are."""

    @abstractmethod
    def penalty(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        """KL(self ‖ prior); with `point`, how far the log prior at the mode lies below its peak."""

    @abstractmethod
    def sample(self, layout: Layout) -> dist.Distribution:
        """Draw the parameters at NumPyro sites, and return the components' distribution over a row."""

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        """*Host.* The rows as the kernel reads them, given each one's index within its sequence."""
        return rows

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        """*Host.* Coordinates in which k-means gives a sensible start."""
        return np.nan_to_num(design)

    def floats_per_row(self, n_components: int, gaps: bool) -> int:
        """The kernel's working memory, which sets the size of a chunk."""
        return self.n_statistics + n_components


class RowEmission(Emission):
    """A family for the columns of a table, which the estimators can score and report in the data's units."""

    mean: Float[Array, "*batch d"]

    @abstractmethod
    def log_predictive(self, design: Float[Array, "n w"], point: bool) -> Float[Array, "*batch n"]:
        """*Host.* The log posterior predictive density of each row under each component."""

    @abstractmethod
    def covariance(self) -> Float[Array, "..."]:
        """*Host.* The inverse of the expected precision: matrices, or their diagonals."""

    @abstractmethod
    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        """*Host.* The same distribution, for the rows center + unit · x."""

    @abstractmethod
    def rescaled_draws(self, sites: dict[str, Array], center: Array, unit: Array) -> dict[str, Array]:
        """*Host.* The parameters among draws of the NumPyro sites, for the rows center + unit · x."""

    @abstractmethod
    def strengthened(self, mean_precision: float, dof: float, scale: float) -> Self:
        """*Host.* This prior with its three hyperparameters multiplied by these factors."""

    @abstractmethod
    def vanishing(self, share: float) -> Self:
        """*Host.* This prior with only a share of its weight, under which MAP is maximum likelihood."""


def linear_kernel(
    coefficients: Float[Array, "C F"], features: Callable[[Float[Array, "w n"]], Float[Array, "F n"]]
) -> Kernel:
    """The E-step and the statistics as one matrix product each."""

    def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
        expanded = features(rows)
        return coefficients @ expanded, lambda responsibility: responsibility @ expanded.T

    return kernel
