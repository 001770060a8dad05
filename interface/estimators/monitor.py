"""`Monitor`: a fitted model that is given its rows one at a time."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...inference.posterior.fit import Fit
from ...inference.posterior.monitor import Filter
from ...models.tree import Array


def _folded(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split()).casefold()


class Monitor:
    """Follows one sequence as its rows arrive, in constant time and memory. `model.monitor()` makes one.

    It keeps the model as it was then. It can be pickled, and goes on where it was; `copy.copy` gives
    a second one with the same past.
    """

    def __init__(
        self, fit: Fit, columns: list[str], has_names: bool, categories: dict[str, list[str]]
    ) -> None:
        self._filter, self._columns, self._has_names = Filter(fit), columns, has_names
        self._memory = self._filter.start
        self._codes = {
            name: {_folded(level): code for code, level in enumerate(levels)}
            for name, levels in categories.items()
        }

    def update(self, row: Any) -> tuple[Float[Array, " K"], float]:
        """Take the next row, and say which state is active and how surprising the row is.

        Parameters
        ----------
        row : array, list, dict or pandas.Series
            A cell for each of the model's columns, covariates included: in their order, or by name, in
            which case other names are ignored. NaN or None marks a missing cell.

        Returns
        -------
        probabilities : array of shape (K,)
            Of each state, given the rows so far: the last row of `filter_proba`, or for a mixture of
            `predict_proba`.
        log_density : float
            Of the row, given those before it: the last entry of `score_samples`. Lower is more surprising.

        Raises
        ------
        ValueError
            If the model cannot take the row. The monitor then stays as it was.
        """
        values = self._values(self._cells(row))
        try:
            self._filter.fit.emission.split()[1].check(values[None], self._columns)
        except ValueError as error:
            raise ValueError(str(error).replace(" in data row 1,", ",")) from None
        self._memory, probabilities, log_density = self._filter.advance(self._memory, values)
        return probabilities, log_density

    def _cells(self, row: Any) -> Any:
        """The row's cells in the order of the model's columns."""
        if isinstance(row, pd.DataFrame) and len(row) == 1:
            row = row.iloc[0]
        if isinstance(row, pd.Series):
            names = row.index.tolist()
            is_named = self._has_names and names != self._columns and any(isinstance(n, str) for n in names)
            row = dict(zip(names, row.tolist(), strict=True)) if is_named else row.to_numpy()
        if isinstance(row, Mapping):
            if absent := [name for name in self._columns if name not in row]:
                raise ValueError(f"The row lacks the model's columns {absent}. None marks a missing cell.")
            return np.fromiter((row[name] for name in self._columns), object)
        cells = row if isinstance(row, np.ndarray) else np.array(row, object)
        if cells.size != len(self._columns) or cells.shape[:-1] not in ((), (1,)):
            raise ValueError(
                f"update takes one row, with a cell for each of the columns {self._columns}, "
                f"but this has the shape {cells.shape}."
            )
        return cells.ravel()

    def _values(self, cells: Any) -> Float[Array, " d"]:
        if cells.dtype.kind in "fiub" and not self._codes:
            return np.ma.filled(cells.astype(float), np.nan)
        return np.array(list(map(self._value, self._columns, cells)))

    def _value(self, name: str, cell: Any) -> float:
        if (codes := self._codes.get(name)) is None:
            try:
                return float(cell)
            except (TypeError, ValueError, OverflowError):
                problem = "which is not a number. None or NaN marks a missing cell."
        elif (key := _folded(cell)) in codes and (isinstance(cell, str) or not pd.isna(cell)):
            return float(codes[key])
        else:
            problem = "a category that the model has not seen. Mark it as missing, or fit again."
        if pd.isna(cell) is True or (codes is not None and not key):
            return np.nan
        raise ValueError(f"Column {name!r} holds {str(cell)[:40]!r}, {problem}")
