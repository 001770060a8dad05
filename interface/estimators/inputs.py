"""From what users pass to an estimator to `Rows`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from ...inference.data.rows import Rows
from ...models.tree import Array
from ..reporting import clock
from . import coding
from .panel import SEQUENCE, TIME, Panel, TableRows, arranged, levels_of, panel_of, remembered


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
    return list(X)


def _validated(estimator: BaseEstimator, X: Any, reset: bool) -> Array:
    if _is_lazy(X):
        if getattr(X, "ndim", 0) != 2 or not hasattr(X, "chunks"):
            raise ValueError(
                "Pass a Dask array with two axes. For a Dask DataFrame, call to_dask_array(lengths=True)."
            )
        X = X.compute_chunk_sizes() if np.isnan(X.shape).any() else X
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(
        estimator, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan"
    )


def _as_table(X: Any, chains: bool, needs_columns: bool) -> Any:
    """A DataFrame, or what scikit-learn's validation takes as it is: mostly an array of numbers."""
    if isinstance(X, np.ma.MaskedArray):
        X = X.astype(X.dtype if X.dtype.kind == "f" else float if X.dtype.kind in "biu" else object)
        X = X.filled(np.nan)
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, object)
    elif isinstance(X, list | tuple):
        X = np.asarray(X)
    if not isinstance(X, np.ndarray):
        return X
    X = X[:, None] if chains and X.ndim == 1 else X
    is_framed = X.ndim == 2 and (needs_columns or X.dtype.kind in "OUS")
    return pd.DataFrame(X).infer_objects() if is_framed else X


def _labels(table: pd.DataFrame) -> list[Any]:
    """The columns' labels, as a model file can hold them."""
    return [label if isinstance(label, str | int | float) else str(label) for label in table.columns.tolist()]


def _are_positions(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def _had_positions(estimator: Any) -> bool:
    """Whether the fit was given an array, or a table whose labels only count its columns."""
    return not is_from_old_file(estimator) and _are_positions([label for label, _ in estimator._given_])


def names_in(estimator: Any, table: pd.DataFrame) -> list[str]:
    """What the estimator calls a table's columns. Labels that only count them say nothing: x0, x1, … do."""
    labels, given = _labels(table), getattr(estimator, "_given_", None) or []
    if all(isinstance(label, str) for label in table.columns):
        return labels
    names = dict(given)
    if all(label in names for label in labels):
        return [names[label] for label in labels]
    if given and not _had_positions(estimator) and not _are_positions(labels):
        return list(map(str, labels))
    if len(given) == len(labels) and (estimator.categories_ or estimator.left_out_):
        return list(names.values())
    return [f"x{i}" for i in range(len(labels))]


def _keys(estimator: Any, table: pd.DataFrame, reset: bool) -> dict[str, pd.Index]:
    """The columns, or levels of the index, that the estimator names as the sequence and the time."""
    found = {}
    for role, parameter in ((SEQUENCE, "sequence"), (TIME, "time")):
        key = getattr(estimator, parameter, None) if reset else remembered(estimator, role)
        if key is None:
            continue
        if key in table.index.names and key not in table.columns:
            found[role] = table.index.get_level_values(key)
        elif reset or key in table.columns:
            given = coding.Columns(table.columns, estimator._given_)
            key = coding.names_of([key], given, parameter)[0] if reset else key
            found[role] = pd.Index(table[key])
        if reset:
            estimator.left_out_[key] = role
    return found


def _check_keys(estimator: Any, panel: Panel, is_one_table: bool) -> None:
    """For rows to label, which may lack a column that the fit had."""
    name = remembered(estimator, SEQUENCE)
    has_subjects = panel.subjects != [0] or isinstance(panel.index, pd.MultiIndex)
    if name is not None and is_one_table and not has_subjects:
        warnings.warn(f"There is no column {name!r}, so all rows are taken as one subject's.", stacklevel=5)
    if panel.times is None and getattr(estimator, "continuous_time", False):
        name = remembered(estimator, TIME)
        raise ValueError(f"This model needs the rows' times, in {repr(name) if name else 'the index'}.")


def _numbers(estimator: Any, table: pd.DataFrame, reset: bool) -> tuple[Array, Bool[Array, "n d"] | None]:
    """The values of a table with names, and which cells hold a category that the model has not seen."""
    emission = getattr(estimator, "emission", None)
    table = table.drop(columns=list(estimator.left_out_), errors="ignore") if estimator.left_out_ else table
    is_plain = all(kind.kind in "biufc" for kind in table.dtypes) and coding.is_gaussian(emission)
    if reset and not is_plain and table.size and table.columns.is_unique:
        given = coding.Columns(table.columns, estimator._given_)
        covariates = [
            name
            for parameter in coding.COVARIATES
            for name in coding.names_of(getattr(estimator, parameter, None), given, parameter)
        ]
        estimator.emission_, estimator.categories_, left_out = coding.survey(
            table, emission, given, covariates
        )
        estimator.left_out_ |= left_out
        table = table.drop(columns=list(left_out))
    numbers, unseen = coding.encoded(
        table, estimator.categories_, estimator.emission_, is_from_old_file(estimator)
    )
    if reset:
        is_named = not _had_positions(estimator) or estimator.categories_ or estimator.left_out_
    else:
        is_named = hasattr(estimator, "feature_names_in_")
    names = list(numbers.columns)
    by_position = [f"x{i}" for i in range(len(names))]
    if not is_named and _had_positions(estimator) and names != by_position and set(names) == set(by_position):
        raise ValueError("The columns are in another order than in the fit. Pass them in the same order.")
    if names == by_position and not (is_named and (reset or estimator._columns == names)):
        # scikit-learn then sees no names.
        numbers = numbers.set_axis(range(len(names)), axis=1)
    values = _validated(estimator, numbers, reset)
    if not unseen:
        return values, None
    return values, np.column_stack([unseen.get(name, np.zeros(len(values), bool)) for name in names])


def is_from_old_file(estimator: Any) -> bool:
    """Format 2 and earlier took rows in the table's order, and matched categories in any letter case."""
    return getattr(estimator, "_given_", None) is None


def _parts(lengths: ArrayLike | None, n_rows: int) -> Int[Array, " S"]:
    counts = np.array([n_rows]) if lengths is None else np.asarray(lengths)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 1).any() or counts.sum() != n_rows:
        raise ValueError(f"lengths must be positive whole numbers that add up to the {n_rows} rows.")
    return counts.astype(int)


def _joined(estimator: Any, tables: list[Any], reset: bool) -> Any:
    """Several sequences as one table."""
    if not all(len(table) for table in tables):
        raise ValueError("Every sequence needs at least one row.")
    if not any(isinstance(table, pd.DataFrame) for table in tables):
        return np.concatenate([_validated(estimator, t, reset and i == 0) for i, t in enumerate(tables)])
    tables = [pd.DataFrame(table) for table in tables]
    if tables[0].shape[1] == 1 and all(table.shape[1] == 1 for table in tables):
        tables = [table.set_axis(tables[0].columns, axis=1) for table in tables]
    if other := next((i for i, table in enumerate(tables) if not table.columns.equals(tables[0].columns)), 0):
        raise ValueError(
            f"Sequence {other} has the columns {_labels(tables[other])}, "
            f"but the first has {_labels(tables[0])}."
        )
    return pd.concat(tables)


def _rows(values: Array, panel: Panel, unseen: Bool[Array, "n d"] | None = None) -> TableRows:
    is_one = len(panel.lengths) == 1
    return TableRows(
        panel.to_model(values),
        panel.lengths,
        subject=None if is_one else np.repeat(np.arange(len(panel.sizes)), panel.sizes),
        time=None if panel.times is None else clock.seconds(panel.times),
        panel=panel,
        unseen=None if unseen is None else panel.to_model(unseen),
    )


def read_rows(estimator: Any, X: Any, lengths: ArrayLike | None, reset: bool, chains: bool) -> TableRows:
    """Validate X, and with `reset` record its columns on the estimator.

    If the estimator has the parameter `sequence`, the rows come by subject and time, and their `panel` leads
    back to the table's order. `subject` is None where there is only one sequence.
    """
    if reset:
        estimator.emission_, estimator.categories_, estimator.left_out_, estimator._given_ = {}, {}, {}, []
    is_panel = hasattr(estimator, "sequence")
    if reset and is_panel:
        estimator._longest_step_ = None
    if chains and _is_collection(X):
        from ...inference.data.distributed import rows_of

        rows = rows_of(X)
        return _rows(_validated(estimator, rows.values, reset), Panel.of(rows.lengths))
    sequences = _sequences(X) if chains else None
    if sequences is not None and lengths is not None:
        raise ValueError("Pass either a list of sequences, or one table with lengths.")
    is_keyed = is_panel and (estimator.sequence is not None or estimator.time is not None)
    # Any other array of numbers already is what the model reads, as those from `sample` are.
    is_framed = is_keyed if reset else bool(estimator.left_out_) and _had_positions(estimator)
    tables = [_as_table(table, chains, is_framed) for table in sequences or [X]]
    table = tables[0] if sequences is None else _joined(estimator, tables, reset)
    lengths = lengths if sequences is None else [len(each) for each in tables]
    if not isinstance(table, pd.DataFrame):
        if reset and is_keyed:
            raise ValueError("sequence and time name columns of a DataFrame or an array in memory.")
        values = _validated(estimator, table, reset)
        return _rows(values, Panel.of(_parts(lengths, len(values))))
    if reset:
        labels = _labels(table)
        names = [f"x{label}" if _are_positions(labels) else str(label) for label in labels]
        estimator._given_ = [list(pair) for pair in zip(labels, names, strict=True)]
    table = table.set_axis(names_in(estimator, table), axis=1)
    keys = _keys(estimator, table, reset) if is_panel else {}
    values, unseen = _numbers(estimator, table, reset)
    parts = _parts(lengths, len(values))
    if not is_panel or (is_from_old_file(estimator) and not keys):
        times = levels_of(table.index)[1]
        times = None if times is None else clock.index_of_times(times)
        return _rows(values, replace(Panel.of(parts, table.index), times=times), unseen)
    panel = arranged(estimator, parts, table.index, keys, reset)
    if not reset:
        _check_keys(estimator, panel, lengths is None and SEQUENCE not in keys)
    return _rows(values, panel, unseen)


@contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Around a fit, so that one that raises leaves no new columns or categories on the old parameters."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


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
        rows = replace(rows, known=panel_of(rows).to_model(known) if known.max() >= 0 else None)
    return rows
