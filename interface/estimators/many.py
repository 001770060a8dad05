"""`fit_many`: a separate model for each of many tables."""

import math
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy
from sklearn.base import clone

from ...inference.compiled import run_inline
from ...inference.data.rows import SMALL_ROWS, bucket
from ...inference.machine import cores, memory
from ..reporting.progress import progress_bar
from .parameters import ParameterError

WORTH_SPREADING = 20.0
"""Seconds of work. A new process takes several to import JAX and to load the compiled code."""

WORKER_BYTES = 2**30
"""What a process needs to fit a small table, with room to spare."""

SHOWN = 5
"""This many of the fits' warnings are repeated, and the others counted."""

_recording = threading.Lock()
"""Python's record of warnings belongs to the process, and a Dask worker may have several threads."""


class Job(NamedTuple):
    """`options` are the keywords of `fit`."""

    estimator: Any
    table: Any
    options: dict[str, Any]


class _Done(NamedTuple):
    """`result` is the fitted estimator, or the exception that its fit raised."""

    result: Any
    warnings: list[Warning]


def _run(job: Job) -> _Done:
    model, verbose = clone(job.estimator), job.estimator.verbose
    with _recording, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result = model.set_params(verbose=False).fit(job.table, **job.options).set_params(verbose=verbose)
        except ParameterError:
            raise
        except Exception as error:
            result = error
    return _Done(result, [each.message for each in caught if isinstance(each.message, Warning)])


def _in_processes(jobs: Sequence[Job], n_jobs: int) -> Iterator[_Done]:
    """If the system ends a process, as it does for lack of memory, the fits that are finished are kept."""
    n_done, prepare = 0, partial(run_inline, max(cores() // joblib.effective_n_jobs(n_jobs), 1))
    try:
        # Arrays are copied, since a fitted model may outlive a memory map of its table.
        pool = joblib.Parallel(n_jobs, return_as="generator", max_nbytes=None, initializer=prepare)
        for done in pool(map(joblib.delayed(_run), jobs)):
            n_done += 1
            yield done
    except BrokenExecutor as error:
        yield from [_Done(error, [])] * (len(jobs) - n_done)


def _here_or_spread(jobs: Sequence[Job]) -> Iterator[_Done]:
    """In this process, until the fits so far show that the others are worth more processes."""
    n_jobs = min(cores(), memory() // WORKER_BYTES)
    seconds: list[float] = []
    for number, job in enumerate(jobs):
        n_left = len(jobs) - number
        # The first fits also compile, so the quicker ones tell more.
        if min(n_jobs, n_left, number) > 1 and sorted(seconds)[number // 4] * n_left > WORTH_SPREADING:
            yield from _in_processes(jobs[number:], min(n_jobs, n_left))
            return
        start = time.perf_counter()
        done = _run(job)
        seconds.append(time.perf_counter() - start)
        yield done


def _on_cluster(jobs: Sequence[Job], client: Any) -> Iterator[_Done]:
    futures = [client.submit(_run_parts, *job, pure=False) for job in jobs]
    for future in futures:
        error = future.exception()
        if isinstance(error, ParameterError):
            raise error
        yield _Done(error, []) if error else future.result()


def _run_parts(estimator: Any, table: Any, options: dict[str, Any]) -> _Done:
    """Dask looks into a task's arguments for futures and delayed tables, and computes them first."""
    return _run(Job(estimator, table, options))


def _report(names: Sequence[Any], found: Sequence[_Done]) -> None:
    pairs = list(zip(names, found, strict=True))
    warned = [(name, warning) for name, done in pairs for warning in done.warnings]
    for name, warning in warned[:SHOWN]:
        warnings.warn(f"Table {name!r}: {warning}", type(warning), 4)
    if len(warned) > SHOWN:
        warnings.warn(f"The fits gave {len(warned) - SHOWN:,} more warnings.", stacklevel=4)


def _shape(job: Job) -> tuple[int, int]:
    """Tables that agree in this are padded alike, and so run on the same compiled code."""
    if not isinstance(job.table, np.ndarray | pd.DataFrame | pd.Series) or not job.table.ndim:
        return 0, 0
    return math.prod(job.table.shape[1:]), bucket(len(job.table), SMALL_ROWS)


def run_jobs(jobs: Mapping[Any, Job], n_jobs: int | None = None, client: Any = None) -> dict[Any, Any]:
    """For each name, its fitted estimator or the exception that its fit raised."""
    # A process holds the code of only a few shapes, so each shape's tables go together.
    names = sorted(jobs, key=lambda name: _shape(jobs[name]))
    listed = [jobs[name] for name in names]
    if client is not None:
        results = _on_cluster(listed, client)
    else:
        results = _here_or_spread(listed) if n_jobs is None else _in_processes(listed, n_jobs)
    found: list[_Done] = []
    with progress_bar(any(job.estimator.verbose for job in listed)) as progress:
        for done in results:
            found.append(done)
            progress(f"{len(found):,} of {len(listed):,} tables", len(found) / len(listed))
    by_name = dict(zip(names, found, strict=True))
    _report(list(jobs), [by_name[name] for name in jobs])
    return {name: by_name[name].result for name in jobs}


def fit_many(estimator: Any, tables: Any, *, n_jobs: int | None = None, client: Any = None) -> Any:
    """Fit a separate copy of an estimator to each of many tables. Each result equals that of a single fit.

    Parameters
    ----------
    estimator : GMM, HMM, IHMM, Clusters or Regimes
        It is not changed. With an automatic size, each table gets its own.
    tables : list, dict or the result of `DataFrame.groupby`
        Each table is anything that the estimator's `fit` takes. A group comes without the grouping columns.
    n_jobs : int, optional
        How many processes fit at once; −1 means one for each core. By default the fits run in this process,
        and spread over the cores if more than 20 seconds of work are left.
    client : distributed.Client, optional
        A Dask cluster, whose workers then do the fits. Tables may be its futures, or delayed.

    Returns
    -------
    list or dict
        The fitted estimators in the tables' order, or by name for a dict or groups. A table that cannot be
        fitted has its exception in that place, and a warning names it.
    """
    if isinstance(tables, DataFrameGroupBy | SeriesGroupBy):
        keys = tables.keys if isinstance(tables.keys, list) else [tables.keys]
        names = [key for key in keys if np.isscalar(key)] if isinstance(tables, DataFrameGroupBy) else []
        tables = {
            name: group.drop(columns=names, errors="ignore") if names else group for name, group in tables
        }
    if isinstance(tables, pd.DataFrame | pd.Series | str) or getattr(tables, "ndim", 3) < 3:
        raise ValueError("fit_many takes a list or a dict of tables, or table.groupby(column).")
    named = tables if isinstance(tables, Mapping) else dict(enumerate(tables))
    results = run_jobs({name: Job(estimator, table, {}) for name, table in named.items()}, n_jobs, client)
    if failed := [name for name, result in results.items() if isinstance(result, BaseException)]:
        warnings.warn(
            f"{len(failed):,} of {len(results):,} tables could not be fitted, and have their exceptions as "
            f"results: {failed[:SHOWN]}. The first says: {results[failed[0]]}",
            stacklevel=2,
        )
    return results if isinstance(tables, Mapping) else list(results.values())
