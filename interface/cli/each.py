"""`--each COL`: a separate model for the rows of each value of a column."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import typer

from ..cells.spelling import warn_of_twins
from ..estimators.many import Job, run_jobs
from ..files import csv
from ..files.features import Features, groups_in
from ..files.table import Table, listed, unused_name
from . import labelling, outputs
from .labelling import Labelling, Wanted
from .messages import explain, report

SHOWN_GROUPS = 20


def _split(features: Features, codes: np.ndarray, names: list[str]) -> Iterator[tuple[str, Features]]:
    sequence = np.repeat(np.arange(len(features.lengths)), features.lengths)
    for code, places in pd.Series(sequence).groupby(codes[features.rows]).indices.items():
        own, lengths = np.unique(sequence[places], return_counts=True)
        sequences = features.sequences and [features.sequences[number] for number in own]
        values, rows = features.values.iloc[places], features.rows[places]
        yield names[code], replace(features, values=values, rows=rows, lengths=lengths, sequences=sequences)


def _columns(table: Table, parts: dict[str, Labelling], proba: bool) -> csv.Output:
    first = next(iter(parts.values()))
    name = labelling.label_name(first.noun, table)
    added = pd.concat([pd.DataFrame(part.added(name, proba), part.features.rows) for part in parts.values()])
    # A group has no probability of a label that only others have.
    return csv.passed_through(table, first.numbers.columns) + [
        (unused_name(heading, table.names), labelling.as_cells(table, added.index, values.fillna(0)))
        for heading, values in added.items()
    ]


def _summary(table: Table, column: str, parts: dict[str, Labelling]) -> str:
    first = next(iter(parts.values()))
    rows = [
        (name, len(part.labels), len(part.groups), str(part.fitted.outcome_)) for name, part in parts.items()
    ]
    shown = pd.DataFrame(rows[:SHOWN_GROUPS], columns=[column, "rows", f"{first.noun}s", "outcome"])
    lines = [
        f"{table.source}: {len(parts):,} models, one for each {column}, with their own labels",
        f"Columns used: {listed(list(first.features.values))}",
        f"Left out: {listed([f'{name} ({why})' for name, why in first.features.left_out.items()])}",
        "",
        shown.to_string(index=False),
    ]
    if len(rows) > SHOWN_GROUPS:
        lines.append(f"and {len(rows) - SHOWN_GROUPS:,} more; --json lists them all")
    return "\n".join(lines)


def _fit_each(
    model: Any, table: Table, features: Features, known: str | None, column: str, wanted: Wanted
) -> None:
    """A group that cannot be fitted gets a warning and no labels. The exit status is then 1, at the end."""
    column = table[column].name
    features = replace(features, left_out=features.left_out | {column: "the group"})
    whole = labelling.Request.of(model, table, features, known)
    codes, names = groups_in(table, table[column])
    warn_of_twins(names, column)
    rows = {names[code]: own for code, own in pd.Series(codes).groupby(codes).indices.items()}
    requests = {name: replace(whole, features=own) for name, own in _split(whole.features, codes, names)}
    results = run_jobs({name: Job(model, *request.arguments) for name, request in requests.items()})
    failed = {name: explain(error) for name, error in results.items() if isinstance(error, BaseException)}
    parts = {
        name: replace(requests[name].answered(fitted), part=rows[name])
        for name, fitted in results.items()
        if name not in failed
    }
    for name, why in failed.items():
        report("warning", f"The rows whose {column} is {name!r} get no labels. {why}")
    if not parts:
        raise ValueError(f"{table.source}: no {column} could be fitted.")
    columns = _columns(table, parts, wanted.proba)

    def write_segments(path: Any) -> None:
        stays = pd.concat({name: part.segments for name, part in parts.items()})
        labelling.write_segments(
            stays.droplevel(1).reset_index(names=unused_name(column, stays.columns)), path
        )

    outputs.write_all(
        {wanted.output: lambda path: outputs.write_csv(columns, path), wanted.segments: write_segments}
    )
    if wanted.as_json:
        facts: dict[str, Any] = {"each": column, "rows": len(table), "failed": failed}
        facts["groups"] = {name: part.facts for name, part in parts.items()}
        if not wanted.output:
            facts["labels"] = labelling.labels_in(table, columns)
        typer.echo(json.dumps(facts))
    else:
        if wanted.output is None:
            outputs.print_csv(columns)
        if not wanted.quiet:
            typer.echo(_summary(table, column, parts), err=wanted.output is None)
    if failed:
        raise ValueError(
            f"{table.source}: {len(failed):,} of its {len(results):,} groups could not be fitted."
        )


def fit_and_deliver(
    model: Any,
    table: Table,
    features: Features,
    known: str | None,
    each: str | None,
    wanted: Wanted,
    warned: list[str],
) -> None:
    """One model for the table, or one for each value of the column `each`."""
    if each is None:
        labelling.fit(model, table, features, known).deliver(wanted, warned)
    else:
        _fit_each(model, table, features, known, each, wanted)
