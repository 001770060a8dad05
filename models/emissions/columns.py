"""What a family is shown of a table before it is fitted, and how it asks for the columns to be scaled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from ..tree import Array, stored

COVARIANCE_TYPES = ("full", "diag", "tied", "spherical")


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the rows with their weights, and as many in `runs` of consecutive ones, `steps` into each.

    `whole` holds all the rows, and may be lazy.
    """

    values: Float[Array, "n d"]
    weight: Float[Array, " n"]
    total_weight: float
    runs: Float[Array, "m d"]
    steps: Int[Array, " m"]
    whole: Float[Array, "N d"]
    names: Sequence[str]

    def of_columns(self, columns: Int[Array, " m"]) -> Self:
        if np.array_equal(columns, np.arange(len(self.names))):
            return self
        names = [self.names[i] for i in columns]
        return replace(self.mapped(lambda x: x[:, columns]), whole=self.whole[:, columns], names=names)

    def mapped(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, values=function(self.values), runs=function(self.runs))

    def levels(self, column: int) -> Float[Array, " L"]:
        """The distinct values of a column, in all the rows."""
        levels = np.unique(np.asarray(self.whole[:, column], float))
        return levels[~np.isnan(levels)]

    def mean_or(self, otherwise: float) -> Float[Array, " d"]:
        seen = np.isfinite(self.values)
        total = self.weight @ np.where(seen, np.abs(self.values), 0)
        return np.where(total > 0, total / (self.weight @ seen + 1e-300), otherwise)


@dataclass(frozen=True, eq=False)
class Options:
    """What the user asks of a family. `prior` is their own, which may differ among `n_mix` components.

    `chosen` says that the bound chooses the covariance and learns its prior. `rounded` asks that even a fine
    rounding count as noise, and `marks` that the values of a coarser one count as piles.
    `families` names that of each column, or is "covariate" for the
    `covariates` of the emission and for those of the weights. With `correlates_logs`, log-normal
    columns have a joint covariance. The next four ask for the terms of those names, and `is_remedy` says
    that the families took the place of the default's Gaussians. Outliers are Gaussian, or else flat.
    """

    covariance_type: str = "full"
    order: int = 0
    prior: Any = None
    n_mix: int = 1
    chosen: bool = False
    rounded: bool = False
    marks: bool = False
    families: tuple[str, ...] = ()
    covariates: tuple[int, ...] = ()
    correlates_logs: bool = False
    intervals: bool = False
    outliers: bool = False
    dropouts: bool = False
    exposure: bool = False
    is_remedy: bool = False
    has_flat_outliers: bool = False

    @property
    def terms(self) -> list[str]:
        return [name for name in ("intervals", "outliers", "dropouts") if getattr(self, name)]


@stored("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Models are fitted to (x − center) / unit, since the kernels subtract raw moments.

    Any further columns hold what vbem itself has added to the rows, and are neither scaled nor given back.
    """

    center: Float[Array, " d"]
    unit: Float[Array, " d"]

    @classmethod
    def identity(cls, d: int) -> Self:
        return cls(np.zeros(d), np.ones(d))

    def check(self, columns: Sequence[str]) -> None:
        for name, unit in zip(columns, self.unit, strict=False):
            if not 1e-150 < unit < 1e150:
                raise ValueError(
                    f"Column {name!r} has a spread of {unit:.0e}, whose square is beyond float64. Rescale it."
                )

    def apply(self, values: Float[Array, "n d"]) -> Float[Array, "n d"]:
        # Column by column, which is both quicker and how the kernels read them.
        extra = values.shape[1] - len(self.unit)
        scaled = np.subtract(values, np.append(self.center, np.zeros(extra)), dtype=float, order="F")
        scaled[:, : len(self.unit)] /= self.unit
        # The square of anything larger could overflow a sum.
        if (
            np.fmax.reduce(scaled, None, initial=0) > 1e100
            or np.fmin.reduce(scaled, None, initial=0) < -1e100
        ):
            raise ValueError(
                "The data hold infinite or absurdly large values. Remove them, or mark them as NaN."
            )
        return scaled

    def undo(self, values: Float[Array, "... d"]) -> Float[Array, "... d"]:
        return self.center + self.unit * values[..., : len(self.unit)]

    def log_jacobian(self, values: Float[Array, "n d"]) -> Float[Array, " n"]:
        """What takes a row's log density from the scaled to the data's units."""
        return np.isnan(np.asarray(values[:, : len(self.unit)])) @ np.log(self.unit) - np.log(self.unit).sum()
