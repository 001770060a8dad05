"""`vbem predict --follow`: a line out for each line in."""

import copy
import io
import json
import re
import sys
import unicodedata
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..cells import times
from ..estimators import coding
from ..estimators.base import Estimator
from ..estimators.clusters import NOISE
from ..estimators.monitor import Monitor
from ..estimators.panel import SEQUENCE, TIME
from ..files import csv
from ..files.features import named_columns
from ..files.stream import Stream
from ..files.table import Dialect, Table, listed, unused_name
from . import labelling, outputs
from .messages import report

Answer = tuple[Float[np.ndarray, " K"], float]


def _opened(path: Path, encoding: str | None) -> TextIO:
    raw = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    try:
        return io.TextIOWrapper(raw, encoding or "utf-8-sig", "replace")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not the name of an encoding.") from None


def _choose(model: Estimator, columns: list[str] | None, keys: list[str | None], table: Table) -> list[str]:
    """The model's columns by name, or where either side has no names, by their order in the first row."""
    names = coding.sources(model)
    if columns:
        chosen = [column.name for column in named_columns(table, columns)]
    elif all(map(table.find, names)):
        chosen = [table[name].name for name in names]
    elif not len(table) or (table.has_header and hasattr(model, "feature_names_in_")):
        raise labelling.lacks_columns(table, [name for name in names if not table.find(name)])
    else:
        others = [column for column in table.columns if column not in [table[k] for k in keys if k]]
        chosen = [column.name for column in others if len(others) == len(names) or column.is_numeric]
    if len(chosen) != len(names):
        raise ValueError(
            f"The model has {listed(names)}, but {table.source} gives {listed(chosen) or 'no numbers'}. "
            "List as many, in order, with --columns."
        )
    return chosen


class _Follower:
    """Takes the cells of a stream's lines to a monitor for each sequence."""

    def __init__(self, model: Any, stream: Stream, sequence: str | None, time: str | None) -> None:
        inner, names = vars(model).get("mixture_", model), stream.table.names
        self._stream, self._is_series = stream, model._is_series
        self._missing = stream.table.dialect.missing_words(in_text=True)
        self._places = [names.index(name) for name in stream.chosen]
        self._numeric = [i for i, name in enumerate(coding.sources(inner)) if name not in inner.categories_]
        sequence = labelling.key_column(inner, stream.table, SEQUENCE, sequence)
        time = labelling.key_column(inner, stream.table, TIME, time)
        self._sequence, self._time = (
            None if name is None else names.index(stream.table[name].name) for name in (sequence, time)
        )
        self._monitors: dict[str, Monitor] = defaultdict(partial(copy.copy, model.monitor()))
        self.size = len(inner.pruned_) if inner is model else model.n_clusters_

    def _time_in(self, cells: list[str]) -> Any:
        """One line cannot show whether the day or the month comes first, so other dates need a format."""
        cell, written = (
            "" if self._time is None else cells[self._time].strip(),
            self._stream.table.dialect.time_format,
        )
        if cell and written:
            return times.parse(pd.Series([cell]), np.zeros(1, int), written)[0]
        if cell and not re.fullmatch(r"[-+]?\d+\.?\d*|\d{4}\D.*", cell):
            warnings.warn(f"Gaps in times such as {cell!r} are not seen without --time-format.", stacklevel=1)
            self._time, cell = None, ""
        return cell or None

    def answer(self, cells: list[str]) -> Answer | None:
        """None for a row that tells a mixture nothing. The cells of numbers get decimal points."""
        stream, key = self._stream, ""
        row: list[Any] = [
            None if cells[place].strip().lower() in self._missing else cells[place] for place in self._places
        ]
        values, plain = stream.numbers(
            [cells[self._places[i]] for i in self._numeric], [stream.chosen[i] for i in self._numeric]
        )
        for i, value, text in zip(self._numeric, values, plain, strict=True):
            row[i], cells[self._places[i]] = None if np.isnan(value) else value, text
        if not self._is_series and all(cell is None for cell in row):
            return None
        if self._is_series and self._sequence is not None:
            key = unicodedata.normalize("NFC", cells[self._sequence].strip())
            if not key:
                raise ValueError(f"It has nothing in column {stream.table.names[self._sequence]!r}.")
        return self._monitors[key].update(row, self._time_in(cells))


def follow(
    model: Any,
    path: Path,
    dialect: Dialect,
    columns: list[str] | None,
    sequence: str | None,
    time: str | None,
    wanted: labelling.Wanted,
) -> None:
    """A line that cannot be read gets a warning and empty results. The exit status then is 1 at the end."""
    inner, source = vars(model).get("mixture_", model), "standard input" if str(path) == "-" else str(path)
    with _opened(path, dialect.encoding) as text:
        lines = (line.removeprefix("\ufeff") for line in text)
        stream = Stream(
            source,
            lines,
            dialect,
            partial(_choose, inner, columns, [sequence, time]),
            len(coding.sources(inner)),
        )
        follower, table = _Follower(model, stream, sequence, time), stream.table
        noun = labelling.noun_of(model)
        label = labelling.label_name(noun, table)
        added = ["log_density", *(f"p_{label}_{k}" for k in range(follower.size * wanted.proba))]
        write, failures = csv.line_writer(outputs.plain_stdout()), 0
        if not wanted.as_json:
            headings = [column.heading for column in table.columns]
            write([*headings, label, *(unused_name(name, table.names) for name in added)])
        for number, line in stream.lines():
            cells, answer = [""] * len(table.columns), None
            try:
                cells = stream.cells(number, line)
                answer = follower.answer(cells) if stream.is_data(number, cells) else None
            except ValueError as error:
                failures += 1
                report("warning", f"Line {number} gets no {noun}. {error}")
            shares, log_density = answer or (None, None)
            best = None if shares is None else int(shares.argmax()) if shares.any() else NOISE
            probabilities = None if shares is None else shares.round(12).tolist()
            if wanted.as_json:
                facts = {
                    "line": number,
                    noun: best,
                    "log_density": log_density,
                    "probabilities": probabilities,
                }
                print(json.dumps(facts), flush=True)
            else:
                results = [best, log_density, *(probabilities or [None] * follower.size)][: 1 + len(added)]
                write(cells + ["" if each is None else str(each) for each in results])
    if failures:
        raise ValueError(f"{source}: {failures:,} of its lines could not be used.")
