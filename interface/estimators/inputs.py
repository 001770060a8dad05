"""From what users pass to an estimator to `Rows`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from ...inference.data.rows import Rows
from ...models.tree import Array
from . import coding


def _is_lazy(table: Any) -> bool:
    return hasattr(table, "dask")


def _is_collection(X: Any) -> bool:
    """Whether X holds sequences that Dask has yet to compute, and whose lengths are therefore unknown."""
    member = X[0] if isinstance(X, list | tuple) and X else X
    return type(member).__name__ in (("Bag",) if member is X else ("Delayed", "DelayedLeaf", "Future"))


def _sequences(X: Any) -> list[Any] | None:
    """X as several sequences, or None if it is one table. A list of plain lists of numbers is a table."""
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return list(X)
    if not isinstance(X, list | tuple) or not X:
        return None
    if not all(hasattr(item, "shape") and item.shape != () for item in X) and np.ndim(X[0]) < 2:
        return None
    tables = [item.to_frame() if isinstance(item, pd.Series) else item for item in X]
    return [item[:, None] if getattr(item, "ndim", 2) == 1 else item for item in tables]


def _table(estimator: BaseEstimator, X: Any, reset: bool) -> Array:
    if _is_lazy(X):
        if getattr(X, "ndim", 0) != 2 or not hasattr(X, "chunks"):
            raise ValueError(
                "Pass a Dask array with two axes. For a Dask DataFrame, call to_dask_array(lengths=True)."
            )
        X = X.compute_chunk_sizes() if np.isnan(X.shape).any() else X
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    if isinstance(X, pd.DataFrame) and (text := [c for c, kind in X.dtypes.items() if kind.kind in "OMm"]):
        try:
            X = X.astype(dict.fromkeys(text, float))
        except (TypeError, ValueError):
            raise ValueError(
                f"The columns {text} are not all numbers. Select the ones to model, or set emission='auto'."
            ) from None
    return validate_data(
        estimator, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan"
    )


def _framed(table: Any) -> Any:
    """With names that are text, as the estimators call columns. Only an array of numbers stays as it is."""
    if isinstance(table, np.ndarray | list) and np.ndim(table) == 2 and np.asarray(table).dtype.kind in "OUS":
        table = pd.DataFrame(table).infer_objects()
    if isinstance(table, pd.DataFrame) and not all(isinstance(name, str) for name in table.columns):
        return table.set_axis([f"x{i}" for i in range(table.shape[1])], axis=1)
    return table


def _coded(estimator: Any, tables: list[Any], reset: bool) -> list[Any]:
    """The tables as numbers. With `reset`, their categories and what is asked of each column are recorded."""
    asked = getattr(estimator, "emission", "gaussian")
    if reset:
        estimator.emission_, estimator.categories_, estimator.left_out_ = {}, {}, {}
    if not (asked != "gaussian" if reset else estimator.categories_ or estimator.left_out_):
        return tables
    if not all(isinstance(table, pd.DataFrame) for table in map(_framed, tables)):
        return tables
    tables = list(map(_framed, tables))
    if reset:
        estimator.emission_, estimator.categories_, estimator.left_out_ = coding.survey(
            pd.concat(tables), estimator.emission
        )
    return [coding.encoded(table, estimator.categories_, estimator.left_out_) for table in tables]


def read_rows(estimator: BaseEstimator, X: Any, lengths: ArrayLike | None, reset: bool, chains: bool) -> Rows:
    """Validate X, and with `reset` record its columns on the estimator."""
    X = X.to_frame() if isinstance(X, pd.Series) else X
    if chains and _is_collection(X):
        from ...inference.data.distributed import rows_of

        rows = rows_of(X)
        _coded(estimator, [rows.values], reset)
        return replace(rows, values=_table(estimator, rows.values, reset))
    sequences = _sequences(X) if chains else None
    if sequences is not None:
        if lengths is not None:
            raise ValueError("Pass either a list of sequences, or one table with lengths.")
        parts = [
            _table(estimator, part, reset and index == 0)
            for index, part in enumerate(_coded(estimator, sequences, reset))
        ]
        return Rows(np.concatenate(parts), np.array([len(part) for part in parts]))
    values = _table(estimator, _coded(estimator, [X], reset)[0], reset)
    if lengths is None:
        return Rows.single(values)
    counts = np.asarray(lengths)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 1).any() or counts.sum() != len(values):
        raise ValueError(f"lengths must be positive whole numbers that add up to the {len(values)} rows.")
    return Rows(values, counts.astype(int))


def _column(values: Any, name: str, n_rows: int) -> Array:
    if isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1:
        values = np.concatenate(values)
    column = check_array(values, ensure_2d=False, dtype=float, input_name=name, ensure_all_finite="allow-nan")
    if column.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {column.shape}, but needs one value for each of the {n_rows} rows."
        )
    return column


def read_labels(values: Any, name: str, n_rows: int, least: int) -> Int[Array, " n"]:
    labels = np.nan_to_num(_column(values, name, n_rows), nan=-1)
    if (labels != labels.round()).any() or labels.min() < least:
        raise ValueError(
            f"{name} must be whole numbers from 0 up" + (", or -1 where unknown." if least else ".")
        )
    return labels.astype(int)


def annotated(rows: Rows, sample_weight: Any, known_labels: Any) -> Rows:
    if sample_weight is not None:
        weight = np.full(len(rows), sample_weight, float) if np.isscalar(sample_weight) else sample_weight
        weight = _column(weight, "sample_weight", len(rows))
        if not (weight >= 0).all() or not weight.any():
            raise ValueError(
                "sample_weight must not be negative, and must hold at least one non-zero weight."
            )
        rows = replace(rows, weight=weight)
    if known_labels is not None:
        known = read_labels(known_labels, "known_labels", len(rows), -1)
        rows = replace(rows, known=known if known.max() >= 0 else None)
    return rows
