"""Cells that a fitted model rules out, such as a new category or a price of 0. They count as missing."""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from ...inference.posterior.fit import Fit
from ...models.emissions.base import CellError
from ...models.tree import Array

LOG_PROBABILITY = np.log(1e-12)
"""What such a cell adds to its row's score. The model's own −∞ would leave no way to rank or to average."""


def without_impossible(
    fit: Fit, values: Float[Array, "n d"], columns: Sequence[str], unseen: Bool[Array, "n d"] | None
) -> tuple[Float[Array, "n d"], Bool[Array, "n d"] | None]:
    """The values with NaN where their family cannot have produced them, and `unseen` with those cells too."""
    while True:
        try:
            fit.emission.split()[1].check(values, columns)
        except CellError as error:
            is_wrong = np.zeros(values.shape, bool)
            is_wrong[:, [list(columns).index(name) for name in error.columns]] = error.is_wrong
            if not np.isfinite(np.asarray(values)[is_wrong]).all():
                raise
            values = np.where(is_wrong, np.nan, values)
            unseen = is_wrong if unseen is None else unseen | is_wrong
        else:
            return values, unseen


def log_density(fit: Fit, unseen: Bool[Array, "... d"], families: Sequence[str]) -> Float[Array, "..."]:
    """What the cells add to their rows' scores. For a wide column it is spread over the column's range."""
    family = fit.in_data_units.split()[1]
    means = np.abs(family.mean).reshape(-1, len(families))
    is_spread = ~np.isin(families, ("categorical", "covariate"))
    widths = np.where(is_spread, np.where(np.isfinite(means), means, 0).max(0), 1)
    return unseen @ (LOG_PROBABILITY - np.log(np.maximum(widths, 1)))


def warn(unseen: Bool[Array, "n d"], columns: Sequence[str]) -> None:
    row, column = divmod(int(unseen.argmax()), len(columns))
    more = f" There are {unseen.sum() - 1:,} more such cells." if unseen.sum() > 1 else ""
    warnings.warn(
        f"Column {columns[column]!r} holds a value in data row {row + 1} that the model has not seen and "
        f"rules out. The row is labelled by its other cells, and gets a low score.{more}",
        stacklevel=4,
    )
