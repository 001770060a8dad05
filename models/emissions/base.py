"""What an emission family provides. docs/architecture.md says how to add one."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from numpyro import handlers

from ..factors.base import Factor, Sites
from ..layout import Layout
from ..tree import Array
from ..weights.beta import Weights
from .columns import Sample, Scaling

Collect: TypeAlias = Callable[[Float[Array, "C n"]], Float[Array, "C *F"]]
"""From each component's responsibility for the rows of a chunk to its statistics."""

Kernel: TypeAlias = Callable[
    [Float[Array, "w n"], Int[Array, " n"] | None], tuple[Float[Array, "C n"], Collect]
]
"""From a chunk of rows, and their patterns of missing cells, to log densities and their `Collect`.

Rows run along the last axis, so that sums over the C components vectorise.
"""

Density: TypeAlias = Callable[[Float[Array, "n w"]], Float[Array, "*batch n"]]
"""From rows, as `design` gives them, to the log density of each under each state. On the host."""


class Emission(Factor):
    """A likelihood that is linear in features of a row, on the `Factor` that it inherits its fields from.

    The factor has the update, the KL divergence, the guide and the stored form.
    """

    statistics_correspond: ClassVar[bool] = True
    """Whether two states' statistics mean the same, so that their sum is that of the merged state."""

    @property
    def is_conjugate(self) -> bool:
        """Whether an iteration is exact coordinate ascent, and so can never lower the bound."""
        return True

    @property
    def order(self) -> int:
        """How many earlier rows a row depends on."""
        return 0

    def kernel(self, coefficients: Float[Array, "C *F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        """The E-step for a chunk. `patterns` lists which cells may be missing together, if any are.

        By default, the `design` holds the features themselves.
        """
        return linear_kernel(coefficients, lambda features: features)

    @abstractmethod
    def sites(self, layout: Layout) -> dist.Distribution:
        """Draw the parameters at NumPyro sites, and return the components' distribution over a row."""

    def _marking(self) -> Any:
        """Marks sites with this prior, so that the closed form can read it from a trace."""
        return handlers.infer_config(config_fn=lambda site: {"family": self})

    def sample(self, layout: Layout) -> dist.Distribution:
        with self._marking():
            return self.sites(layout)

    def shared(self) -> Any:
        """`given_shared`, which a program calls outside its plates, and then `sample` inside them."""
        with self._marking():
            return self.given_shared()

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        """*Host.* The rows as the kernel reads them, given each one's index within its sequence."""
        return rows

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        """*Host.* Coordinates in which k-means gives a sensible start."""
        return np.nan_to_num(design)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        """The kernel's working memory, which sets the size of a chunk."""
        return self.n_statistics + n_components

    def split(self) -> tuple[Weights | None, Any]:
        """The weights within a state, if it emits a mixture, and the family of its components."""
        return None, self

    def occupancy(self, rows: Float[Array, " K"], statistics: Float[Array, "K *F"]) -> Float[Array, "K M"]:
        """*Host.* The rows in each component of each state."""
        return rows[:, None]

    @property
    def n_components(self) -> int:
        """M, the components of one state."""
        return 1


class RowEmission(Emission):
    """A family for the columns of a table, which the estimators can score and report in the data's units.

    Its default prior comes from a function `(Sample, Options) -> (Scaling, prior)` in `FAMILIES`.
    """

    mean: Float[Array, "*batch d"]
    reads_exposure: ClassVar[bool] = False
    """Whether its columns may be followed by as many logs of factors on their rates."""

    def scaling(self, sample: Sample) -> Scaling:
        """*Host.* The units in which this family's kernel is accurate for such rows."""
        return Scaling.identity(sample.values.shape[1])

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        """*Host.* Raise a `ValueError` that names the first cell that the family cannot emit."""

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        """*Host.* Whether each component is narrower than the rounding of these rows."""
        return np.zeros(self.mean.shape[:-1], bool)

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        """*Host.* The rows with a guess in each missing cell, given their shares in the components."""
        return np.where(np.isnan(rows), shares @ self.mean.reshape(-1, rows.shape[1]), rows)

    @property
    def is_conditional(self) -> bool:
        """Whether some columns are covariates, which the family does not emit."""
        return False

    def shown(self) -> "RowEmission":
        """*Host.* The form in which `posterior_` and `covariances_` give it."""
        return self

    @abstractmethod
    def predictive(self, point: bool) -> Density:
        """*Host.* The posterior predictive. Work that needs no rows is done here, once for all its calls."""

    def log_predictive(self, design: Float[Array, "n w"], point: bool) -> Float[Array, "*batch n"]:
        """*Host.* The log posterior predictive density of each row under each state."""
        return self.predictive(point)(design)

    @abstractmethod
    def covariance(self) -> Float[Array, "..."]:
        """*Host.* A row's spread about `mean`: matrices, or their diagonals."""

    @abstractmethod
    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        """*Host.* The parameters that users know, in the data's units, each with the names of its axes."""

    @abstractmethod
    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        """*Host.* A row's mean and variance under each draw, in the data's units."""

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        """*Host.* The rows of a state's summary."""
        means, variances = self.moments(sites, scaling)
        return by_column("mean", means, columns) | by_column("sd", np.sqrt(variances), columns)


def by_column(name: str, values: Float[Array, "... d"], columns: Sequence[str]) -> dict[str, Array]:
    return {f"{name}[{column}]": values[..., i] for i, column in enumerate(columns)}


class CellError(ValueError):
    """Cells that a family cannot have produced. `is_wrong` marks them, in the columns of these names."""

    is_wrong: Bool[Array, "n d"]
    columns: Sequence[str]
    values: Float[Array, "n d"]
    why: str


def refuse(
    is_wrong: Bool[Array, "n d"], values: Float[Array, "n d"], columns: Sequence[str], why: str
) -> None:
    """For `RowEmission.check`."""
    if is_wrong.any():
        row, column = divmod(int(is_wrong.argmax()), len(columns))
        error = CellError(
            f"Column {columns[column]!r} holds {float(values[row, column]):g} in data row {row + 1}, {why}"
        )
        error.is_wrong, error.columns, error.values, error.why = is_wrong, columns, values, why
        raise error from None


def linear_kernel(
    coefficients: Float[Array, "C F"], features: Callable[[Float[Array, "w n"]], Float[Array, "F n"]]
) -> Kernel:
    """The E-step and the statistics as one matrix product each."""

    def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
        expanded = features(rows)

        def collect(responsibility: Float[Array, "C n"]) -> Float[Array, "C F"]:
            if len(responsibility) < len(expanded):
                return responsibility @ expanded.T
            # A product is quicker if its result is wide. Without the barrier, XLA would turn it back.
            return jax.lax.optimization_barrier(expanded @ responsibility.T).T

        return coefficients @ expanded, collect

    return kernel
