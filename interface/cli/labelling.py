"""A table with a label for each row, as `cluster`, `segment` and `predict` hand it back."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import typer
from jaxtyping import Int
from numpy.typing import ArrayLike

from ...models.emissions import kinds
from ..cells.spelling import Levels
from ..estimators import coding
from ..estimators.base import REMEDIES, Estimator
from ..estimators.panel import SEQUENCE, TIME, panel_of, remembered
from ..estimators.regimes import Regimes
from ..files import csv
from ..files.features import Features, named_columns, select, words
from ..files.table import Table, listed, unused_name
from ..reporting import profiles
from ..reporting.cycles import cycle_length
from . import outputs

NEGLIGIBLE = 1e-9
"""A state that is not in use gets no column of memberships unless some row gives it more than this."""

SHOWN_COLUMNS = 6
SHOWN_SEGMENTS = 8


@dataclass(frozen=True)
class Wanted:
    """What the user asked to get back."""

    output: Path | None
    proba: bool
    plot: Path | None
    as_json: bool
    quiet: bool
    save: Path | None = None
    segments: Path | None = None
    report: Path | None = None

    def check(self, *sources: Path, is_many: bool = False) -> None:
        if is_many and (self.save or self.plot or self.report):
            raise ValueError(
                "--each fits many models, so it takes no --save, --plot or --report. "
                "In Python, vbem.fit_many returns the models."
            )
        targets = {"-o": self.output, "--plot": self.plot, "--save": self.save, "--segments": self.segments}
        outputs.check(targets | {"--report": self.report}, sources)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def noun_of(model: Estimator | Regimes) -> str:
    if isinstance(model, Regimes):
        return "regime"
    return "state" if model._is_series else "cluster"


def label_name(noun: str, table: Table) -> str:
    """The heading of the column of labels."""
    name = unused_name(noun, [name.lower() for name in table.names])
    if name != noun:
        warnings.warn(f"The table has a column {noun!r}, so the new one is {name!r}.", stacklevel=1)
    return name


def as_cells(table: Table, rows: ArrayLike, values: ArrayLike) -> pa.ChunkedArray:
    """Values for these rows as a column of the table, blank in the other rows."""
    origin, values = np.full(len(table.whole or table), -1), np.asarray(values)
    origin[table.offset + np.asarray(rows)] = np.arange(len(values))
    return pa.chunked_array([values]).take(pa.array(origin, mask=origin < 0)).cast(pa.string()).fill_null("")


def labels_in(table: Table, columns: csv.Output) -> list[int | None]:
    """From the output, in which they follow the table's own columns."""
    return [int(cell) if cell else None for cell in columns[len(table.columns)][1].to_pylist()]


def write_segments(stays: pd.DataFrame, path: Path) -> None:
    texts = stays.apply(lambda values: values.astype(str) if values.dtype.kind in "Mm" else values)
    outputs.write_csv([(name, csv.text_column(values)) for name, values in texts.items()], path)


@dataclass(frozen=True, eq=False)
class Labelling:
    """`labels` belong to the rows of `features`. `is_fit` says that the model was fitted to them.

    `known` names the first labels, if the table gave some of them as text. `part` lists the table's rows
    that the model is for, if those are not all.
    """

    table: Table
    features: Features
    model: Estimator | Regimes
    labels: Int[np.ndarray, " n"]
    is_fit: bool
    known: Sequence[str] = ()
    part: Int[np.ndarray, " m"] | None = None

    @property
    def fitted(self) -> Estimator:
        """The estimator that has the bound."""
        return vars(self.model).get("mixture_", self.model)

    @cached_property
    def numbers(self) -> pd.DataFrame:
        return self.described.select_dtypes("number")

    @cached_property
    def described(self) -> pd.DataFrame:
        """A column for each of the model's, with categories as it spells them, and covariates' contrasts."""
        model, columns = self.fitted, {}
        for (name, column), own in zip(self.features.values.items(), coding.sources(model), strict=True):
            if (levels := model.categories_.get(own)) is None:
                columns[name] = column
                continue
            codes = column.astype(object).map(Levels(levels).code, na_action="ignore")
            if own in model.emission_:
                columns[name] = codes.map(dict(enumerate(levels))).astype(object)
            else:
                columns |= {f"{name}={levels[k]}": 1.0 * (codes == k) for k in range(1, len(levels))}
        return pd.DataFrame(columns)

    @property
    def noun(self) -> str:
        return noun_of(self.model)

    @property
    def count(self) -> int:
        """Of the labels in use. Noise is not one."""
        return int((self.groups[self.noun] >= 0).sum())

    def added(self, name: str, proba: bool) -> dict[str, np.ndarray]:
        """The new columns, for the modelled rows. `name` is that of the labels."""
        added = {name: self.labels}
        if proba:
            memberships = self.model.predict_proba(*_arguments(self.model, self.features))
            is_used = np.logical_not(getattr(self.model, "pruned_", False))
            for k in np.flatnonzero(is_used | (memberships.max(0) > NEGLIGIBLE)):
                added[f"p_{name}_{k}"] = memberships[:, k].round(12)
        return added

    def columns(self, proba: bool) -> csv.Output:
        table, added = self.table, self.added(label_name(self.noun, self.table), proba)
        return csv.passed_through(table, self.numbers.columns) + [
            (unused_name(heading, table.names), as_cells(table, self.features.rows, values))
            for heading, values in added.items()
        ]

    @cached_property
    def segments(self) -> pd.DataFrame:
        arguments = _arguments(self.model, self.features)
        names: list[Any] = self.features.sequences or [0]
        with warnings.catch_warnings(action="ignore"):
            panel = panel_of(self.model._read(*arguments))
        if not isinstance(self.model, Regimes):
            return replace(panel, subjects=names).segments(self.labels)
        stays = self.model.segments(*(() if self.is_fit else arguments))
        return stays.assign(sequence=stays["sequence"].map(dict(zip(panel.subjects, names, strict=True))))

    @cached_property
    def groups(self) -> pd.DataFrame:
        """For each label that some row has: its rows, their share, and the mean length of its stays."""
        rows = pd.Series(self.labels).value_counts().sort_index()
        groups = pd.DataFrame({self.noun: rows.index, "rows": rows, "share": rows / rows.sum()})
        if self.model._is_series:
            groups["mean_stay"] = self.segments.groupby(self.noun)["length"].mean()
        return groups

    @property
    def timed_groups(self) -> pd.DataFrame:
        """With the mean time of the stays, if the rows have times."""
        if not self.model._is_series or "duration" not in self.segments:
            return self.groups
        stays = self.segments.groupby(self.noun)["duration"].mean()
        if stays.dtype.kind == "m":
            stays = stays.dt.round("s" if stays.min() >= pd.Timedelta("1min") else "ms")
        return self.groups.assign(mean_time=stays)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What `--json` prints, but for the table of sizes, whose evidences take time to work out."""
        model, values = self.fitted, self.features.values
        means = self.numbers.groupby(self.labels).mean().to_dict("index").values()
        rows = np.arange(len(self.table)) if self.part is None else self.part
        empty = np.setdiff1d(rows, self.features.rows[values.notna().any(axis=1)])
        facts = {
            "model": type(self.model).__name__,
            "rows": len(rows),
            "columns": list(values),
            "left_out": self.features.left_out,
            "emission": model.emission_,
            "empty_rows": (self.table.offset + empty + 1).tolist(),
            f"n_{self.noun}s": self.count,
            f"{self.noun}s": [
                group | {"mean": {name: None if np.isnan(value) else value for name, value in mean.items()}}
                for group, mean in zip(self.groups.to_dict("records"), means, strict=True)
            ],
        }
        if self.known:
            facts["known_labels"] = list(self.known)
        if model._is_series:
            facts |= {
                "n_sequences": len(self.features.lengths),
                "n_segments": len(self.segments),
                "ar_order": model._fitted.emission.order,
            }
        if self.is_fit:
            facts |= {
                name: float(vars(model)[f"{name}_"]) for name in ("elbo", "bic") if f"{name}_" in vars(model)
            }
            facts |= {"outcome": str(model.outcome_)}
            facts |= {"misfit": model.misfit_} if model is self.model else {"n_components": model._n_used}
        return facts

    def summary(self) -> str:
        facts, values = self.facts, self.features.values
        found = f"{_counted(self.count, self.noun)} in {_counted(len(self.table), 'row')}"
        if self.model._is_series:
            found += (
                f" ({_counted(facts['n_sequences'], 'sequence')}, {_counted(facts['n_segments'], 'segment')})"
            )
        lines = [f"{self.table.source}: {found}"]
        lines.append(
            f"Columns used: {listed(list(values))}" + " (there is no header)" * (not self.table.has_header)
        )
        if facts["left_out"]:
            lines.append(
                f"Left out: {listed([f'{name} ({why})' for name, why in facts['left_out'].items()])}"
            )
        if empty := facts["empty_rows"]:
            fate = "labelled from the rows around" if self.model._is_series else "left blank"
            lines.append(
                f"{_counted(len(empty), 'row')} with no value, {fate}: {listed(list(map(str, empty)), 8)}"
            )
        if self.is_fit:
            score = f"bound {facts['elbo']:,.1f} nats" if "elbo" in facts else f"BIC {facts['bic']:,.1f}"
            lines.append(f"Model: {facts['model']}; {score}; {facts['outcome']}")
            if order := facts.get("ar_order"):
                lines.append(f"States differ in how rows move (order {order}); --ar-order 0 finds levels")
            searched = self.fitted.selection_ if self.noun == "regime" else self.fitted._sizes
            if "n_components" in facts:
                lines.append(f"The clusters are groups of {_counted(facts['n_components'], 'component')}")
            if len(searched) > 1:
                likely = self.model.selection_.nlargest(3, "q").query("q >= 0.005")
                counts = likely["n_clusters" if "n_components" in facts else "in_use"]
                odds = ", ".join(f"{size}: {q:.0%}" for size, q in zip(counts, likely["q"], strict=True))
                lines.append(f"Probability of the number of {self.noun}s: {odds}")
                if likely.iloc[0].get("veto") == "tie":
                    lines.append(f"More {self.noun}s are chosen only at odds of 20 to 1")
            if "terms" in searched:
                lines.append(f"Also in the model, and not counted: {searched['terms'].iloc[0]}")
        if strays := int((self.labels < 0).sum()):
            lines.append(f"Noise, with the label -1: {_counted(strays, 'row')}")
        if self.known:
            lines.append(f"Known labels: {listed([f'{k} is {name}' for k, name in enumerate(self.known)])}")
        was_warned = REMEDIES["cycle"] in facts.get("misfit", "")
        if self.noun == "state" and not was_warned and (cycle := cycle_length(self.segments)):
            lines.append(
                f"The states take turns in a cycle of about {cycle:,.0f} rows; "
                "`vbem regimes` finds the stretches in which the cycle itself changes"
            )
        chooses = self.is_fit and self.noun != "regime"
        is_asked = chooses and not coding.is_gaussian(self.fitted.emission)
        if chooses and (is_asked or set(facts["emission"].values()) != {"gaussian"}):
            lines.append(
                f"Emissions: {listed([f'{name} {family}' for name, family in facts['emission'].items()])}"
            )
        elif chooses and (hint := _hint(self.features)):
            lines.append(hint)
        telling, means = profiles.describe(self.described, self.labels, facts["emission"], SHOWN_COLUMNS)
        if len(self.groups) > 1 and values.shape[1] > 1:
            lines.append(f"Set apart most by: {listed(telling[:SHOWN_COLUMNS], SHOWN_COLUMNS)}")
        groups = self.timed_groups.assign(share=self.groups["share"].map("{:.1%}".format))
        groups = groups.apply(lambda column: column.astype(str) if column.dtype.kind == "m" else column)
        shown = pd.concat(
            [groups.round(1).rename(columns=lambda name: name.replace("_", " ")), means], axis=1
        )
        lines += ["", shown.to_string(index=False, float_format="{:.6g}".format)]
        if self.model._is_series:
            lines += ["", self.segments.head(SHOWN_SEGMENTS).to_string(index=False)]
            if len(self.segments) > SHOWN_SEGMENTS:
                lines.append(
                    f"and {len(self.segments) - SHOWN_SEGMENTS:,} more; --segments FILE writes them all"
                )
        return "\n".join(lines)

    def page(self, warned: Sequence[str]) -> str:
        """What `--report` writes."""
        from ..reporting.table_report import TableReport

        return TableReport(
            source=Path(self.table.source).name,
            noun=self.noun,
            model=self.model,
            fitted=self.fitted,
            arguments=_arguments(self.model, self.features),
            facts=self.facts,
            values=self.described,
            rows=self.table.offset + self.features.rows,
            groups=self.timed_groups,
            stays=self.segments if self.model._is_series else None,
            known=self.known,
            warnings=warned,
        ).page()

    def deliver(self, wanted: Wanted, warned: Sequence[str] = ()) -> None:
        """Write the files, then print the JSON, or the table if no file has it and the summary."""
        columns = self.columns(wanted.proba)
        outputs.write_all(
            {
                wanted.output: lambda path: outputs.write_csv(columns, path),
                wanted.segments: lambda path: write_segments(self.segments, path),
                wanted.save: self.model.save,
                wanted.report: lambda path: path.write_text(self.page(warned), "utf-8", "replace"),
                wanted.plot: lambda path: self.model.plot(*_arguments(self.model, self.features)).savefig(
                    path
                ),
            }
        )
        if wanted.as_json:
            labels = {} if wanted.output else {"labels": labels_in(self.table, columns)}
            sizes = {"selection": self.model.selection_.to_dict("records")} if self.is_fit else {}
            typer.echo(json.dumps(self.facts | sizes | labels))
            return
        if wanted.output is None:
            outputs.print_csv(columns)
        if not wanted.quiet:
            typer.echo(self.summary(), err=wanted.output is None)


def _hint(features: Features) -> str:
    """What `--emission auto` would do, where the default leaves out categories or takes counts for reals."""
    values = features.values
    counts = [name for name in values if kinds.are_counts(values[name].dropna().to_numpy())]
    changes = [
        f"{listed(names, 4)} as {what}"
        for names, what in ((features.texts, "categories"), (counts, "counts"))
        if names
    ]
    return f"--emission auto would model {', and '.join(changes)}" if changes else ""


def _arguments(model: Estimator | Regimes, features: Features) -> tuple[Any, ...]:
    """X and lengths, with the columns named as the model knows them."""
    inner = vars(model).get("mixture_", model)
    values = features.values.set_axis(coding.sources(inner), axis=1)
    return (_keyed(model, values, features), features.lengths) if model._is_series else (values,)


def _keyed(model: Estimator | Regimes, values: pd.DataFrame, features: Features) -> pd.DataFrame:
    """With the subjects and the times in the index, under the names by which the model knows them."""
    if not model._is_series:
        return values
    levels = {}
    if features.sequences is not None:
        subjects = np.repeat(np.array(features.sequences, object), features.lengths)
        levels[remembered(model, SEQUENCE) or model.sequence] = subjects
    if features.column(TIME):
        levels[remembered(model, TIME) or model.time or "time"] = values.index
    return (
        values.set_index([pd.Index(each, name=name) for name, each in levels.items()]) if levels else values
    )


def _suited(model: Estimator | Regimes, table: Table, features: Features) -> Features:
    if not model._is_series:
        return features.without_empty_rows()
    column = table.find("sequence")
    if features.sequences is None and column and 1 < len(column.cells.unique()) < len(table):
        message = f"All rows are taken as one sequence. --sequence {column.name} would keep them apart."
        warnings.warn(message, stacklevel=1)
    return features


def _known_labels(table: Table, name: str) -> tuple[Int[np.ndarray, " n"], list[str]]:
    """Each row's label or −1, and the labels' names, if the column holds text."""
    column = table[name]
    if column.numbers.is_word.any():
        cells = words(table, column)
        names = coding.levels_of(cells.rename(column.name))
        codes = cells.map(Levels(names).code, na_action="ignore")
        return codes.to_numpy(float, na_value=-1).astype(int), names
    labels = np.nan_to_num(column.numbers.values, nan=-1)
    if (wrong := (labels != labels.round()) | (labels < -1) | (labels >= len(table))).any():
        problem = "is no label. Labels are text or count from 0, and are blank where unknown."
        raise table.refusal(column, int(wrong.argmax()), problem)
    return labels.astype(int), []


@dataclass(frozen=True, eq=False)
class Request:
    """A fit that is to be made. `labels` has each row of the table's known label, and `known` their names."""

    model: Estimator | Regimes
    table: Table
    features: Features
    labels: Int[np.ndarray, " n"] | None
    known: list[str]

    @classmethod
    def of(cls, model: Estimator | Regimes, table: Table, features: Features, known: str | None) -> Self:
        """The model's parameters get the columns' names as the table spells them."""
        features = _suited(model, table, features)
        labels, names = _known_labels(table, known) if known else (None, [])
        if known:
            features = replace(features, left_out=features.left_out | {table[known].name: "the known labels"})
        if isinstance(asked := getattr(model, "emission", None), dict):
            model.set_params(emission={table[name].name: family for name, family in asked.items()})
        for name in coding.COVARIATES:
            if named := getattr(model, name, None):
                model.set_params(**{name: [column.name for column in named_columns(table, named)]})
        if model._is_series:
            model.set_params(sequence=features.column(SEQUENCE), time=features.column(TIME))
        return cls(model, table, features, labels, names)

    @property
    def arguments(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The table and the keywords for `fit`."""
        options = {"lengths": self.features.lengths} if self.model._is_series else {}
        if self.labels is not None:
            options["known_labels"] = self.labels[self.features.rows]
        return _keyed(self.model, self.features.values, self.features), options

    def answered(self, model: Estimator | Regimes) -> Labelling:
        """By this fitted model."""
        features, left_out = self.features, getattr(model, "left_out_", {})
        values = features.values.drop(columns=list(left_out), errors="ignore")
        features = replace(features, values=values, left_out=features.left_out | left_out)
        return Labelling(self.table, features, model, model.labels_, is_fit=True, known=self.known)


def fit(model: Estimator | Regimes, table: Table, features: Features, known: str | None = None) -> Labelling:
    """`known` is the column of known labels, which must not be among the features."""
    request = Request.of(model, table, features, known)
    values, options = request.arguments
    return request.answered(model.fit(values, **options))


def lacks_columns(table: Table, absent: list[str]) -> ValueError:
    return ValueError(
        f"{table.source} lacks the model's {listed(absent)}. It has: {listed(table.names)}. "
        "If they go by other names, list all the model's columns in order with --columns."
    )


def key_column(model: Any, table: Table, role: str, given: str | None) -> str | None:
    """The column of the sequence or of the time: as it is given, or else as it was in the fit."""
    name = remembered(model, role)
    if given or name is None or table.find(name):
        return given or name
    if role == SEQUENCE:
        warnings.warn(
            f"The model was fitted with a sequence for each {name!r}, which {table.source} lacks. "
            "All rows are taken as one sequence, unless --sequence names another column.",
            stacklevel=1,
        )
    return None


def _columns_for(model: Estimator, table: Table, sequence: str | None, time: str | None) -> list[str]:
    """The model's columns by name. Where either side has no names, the numeric ones in their order."""
    names = coding.sources(model)
    absent = [name for name in names if table.find(name) is None]
    if hasattr(model, "feature_names_in_") and (table.has_header or not absent):
        if absent:
            raise lacks_columns(table, absent)
        return names
    keys = [table[name] for name in (sequence, time) if name]
    numeric = [c.name for c in table.columns if c.is_numeric and c not in keys]
    return numeric if len(numeric) == len(names) else list(select(table, sequence=sequence, time=time).values)


def predict(
    model: Estimator, table: Table, columns: list[str] | None, sequence: str | None, time: str | None
) -> Labelling:
    inner = vars(model).get("mixture_", model)
    sequence, time = key_column(inner, table, SEQUENCE, sequence), key_column(inner, table, TIME, time)
    columns = columns or _columns_for(inner, table, sequence, time)
    names = coding.sources(inner)
    pairs = zip(named_columns(table, columns), names, strict=False)
    texts = [column.name for column, name in pairs if name in inner.categories_]
    features = select(table, columns, sequence=sequence, text=texts, time=time)
    if features.values.shape[1] != len(names):
        raise ValueError(
            f"The model has {listed(names)}, but "
            f"{table.source} gives {listed(list(features.values))}. List as many, in order, with --columns."
        )
    features = _suited(model, table, features)
    return Labelling(table, features, model, model.predict(*_arguments(model, features)), is_fit=False)
