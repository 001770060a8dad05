"""`vbem cluster`, `vbem segment` and `vbem predict`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from . import options


def _file(*names: str, help: str) -> Any:
    return Option(*names, metavar="FILE", help=help, rich_help_panel="Results")


def _count(name: str, help: str) -> Any:
    return Option(name, metavar="N", min=1, help=help)


Output = Annotated[
    Path | None, _file("--output", "-o", help="The table: .csv, .tsv or .json. By default: standard output.")
]
Save = Annotated[Path | None, _file("--save", help="The model, for `vbem predict` and `vbem.load`.")]
Plot = Annotated[Path | None, _file("--plot", help="A picture: .png, .svg or .pdf.")]
Segments = Annotated[Path | None, _file("--segments", help="A table with one row for each stay in a state.")]
Proba = Annotated[bool, Option("--proba", help="Add each row's memberships.", rich_help_panel="Results")]
Method = Annotated[
    Literal["vbem", "svi", "nuts", "map", "ml"], Option("--method", case_sensitive=False, help="How to fit.")
]


def _to_file(output: Path | None) -> Path | None:
    return None if str(output) == "-" else output


def _check_sizes(size: int | None, most: int | None, noun: str) -> None:
    if size and most:
        raise ValueError(f"--{noun} fixes the size and --max-{noun} bounds a search for it. Give only one.")


def cluster(
    path: options.TablePath,
    output: Output = None,
    components: Annotated[int | None, _count("--components", "Fit this many; spare ones stay empty.")] = None,
    max_components: Annotated[int | None, _count("--max-components", "The most to consider.")] = None,
    any_shape: Annotated[
        bool, Option("--any-shape", help="Join components that have no dip between them.")
    ] = False,
    clusters: Annotated[int | None, _count("--clusters", "With --any-shape: how many clusters.")] = None,
    emission: options.Emission = "gaussian",
    covariates: options.Covariates = None,
    covariance: options.Covariance = "auto",
    method: Method = "vbem",
    proba: Proba = False,
    save: Save = None,
    plot: Plot = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find the clusters among a table's rows, and add a column `cluster`."""
    from ..estimators.clusters import Clusters
    from ..estimators.estimators import GMM
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling

    _check_sizes(components, max_components, "components")
    if (any_shape or clusters) and (method != "vbem" or emission.lower() != "gaussian" or covariates):
        raise ValueError(
            "--any-shape groups plain Gaussians, and takes no --method, --emission or --covariates."
        )
    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, save)
    wanted.check(path)
    table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet))
    model = GMM(components or "auto", max_components=max_components, covariates=covariates)
    model.set_params(
        method=method,
        emission=options.emission_of(emission),
        covariance_type=covariance,
        random_state=seed,
        verbose=not quiet,
    )
    if any_shape or clusters:
        shared = {"covariance_type": covariance, "random_state": seed, "verbose": not quiet}
        model = Clusters(clusters or components or "auto", max_components=max_components, **shared)  # type: ignore[arg-type]
    labelling.fit(
        model,
        table,
        select(table, columns, ignore, text=options.takes_text(emission), given=covariates),
    ).deliver(wanted)


def segment(
    path: options.TablePath,
    output: Output = None,
    states: Annotated[int | None, _count("--states", "Fit an HMM of this size, not an infinite one.")] = None,
    max_states: Annotated[int | None, _count("--max-states", "The most to consider. By default: 20.")] = None,
    min_duration: Annotated[int, _count("--min-duration", "The fewest rows that a state lasts.")] = 1,
    durations: Annotated[
        Literal["geometric", "negative-binomial"],
        Option("--durations", case_sensitive=False, help="With the second, stays can have a typical length."),
    ] = "geometric",
    ar_order: Annotated[
        str | None,
        Option(
            "--ar-order",
            metavar="N|auto",
            help="Regress each row on N earlier ones. By default: auto, or 0 with --states.",
        ),
    ] = None,
    emission: options.Emission = "gaussian",
    covariates: options.Covariates = None,
    transition_covariates: Annotated[
        list[str] | None, Option(metavar="A,B,..", help="Columns that govern the move to the next row.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Dates or numbers, in which to give the stays.")
    ] = None,
    covariance: options.Covariance = "full",
    method: Method = "vbem",
    proba: Proba = False,
    segments: Segments = None,
    save: Save = None,
    plot: Plot = None,
    sequence: options.Sequence = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find the states of a series whose rows are in time order, and add a column `state`."""
    from ..estimators.estimators import HMM, IHMM
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling

    _check_sizes(states, max_states, "states")
    model = HMM(states) if states else IHMM(max_states) if max_states else IHMM()
    model.set_params(
        method=method,
        emission=options.emission_of(emission),
        covariance_type=covariance,
        random_state=seed,
        verbose=not quiet,
    )
    model.set_params(
        min_duration=min_duration,
        durations=durations,
        covariates=covariates,
        transition_covariates=transition_covariates,
    )
    if ar_order is not None:
        if not ar_order.isdecimal() and ar_order.lower() != "auto":
            raise ValueError(f"--ar-order takes a whole number from 0 up, or auto, not {ar_order!r}.")
        model.set_params(ar_order=int(ar_order) if ar_order.isdecimal() else "auto")
    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, save, segments)
    wanted.check(path)
    table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet))
    labelling.fit(
        model,
        table,
        select(
            table,
            columns,
            ignore,
            sequence,
            text=options.takes_text(emission),
            time=time,
            given=[*(covariates or ()), *(transition_covariates or ())],
        ),
    ).deliver(wanted)


def predict(
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A file written by --save.")],
    path: options.TablePath,
    output: Output = None,
    follow: Annotated[
        bool,
        Option("--follow", help="Answer each line of text as it arrives, from it and the lines before it."),
    ] = False,
    proba: Proba = False,
    segments: Segments = None,
    plot: Plot = None,
    sequence: options.Sequence = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--columns",
            metavar="A,B,..",
            help="The model's columns in order, if they go by other names here.",
        ),
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Label a table's rows with a saved model."""
    from ..estimators.loading import load
    from ..files.table import Dialect, read_table
    from . import labelling

    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, segments=segments)
    if follow and (wanted.output or plot or segments or sheet):
        raise ValueError(
            "--follow reads lines of text and writes to standard output, "
            "so it takes no -o, --plot, --segments or --sheet."
        )
    wanted.check(model_path, path)
    model, dialect = load(model_path), Dialect(separator, decimal, header, missing, encoding, sheet)
    if follow:
        from .follow import follow as follow_lines

        follow_lines(model, path, dialect, columns, sequence, wanted)
        return
    if segments and not model._is_series:
        raise ValueError(f"--segments needs a model of a series, and {model_path} holds a mixture.")
    labelling.predict(model, read_table(path, dialect), columns, sequence).deliver(wanted)
