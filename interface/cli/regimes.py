"""`vbem regimes`."""

from typing import Annotated

from typer import Option

from . import messages, options, tables


def regimes(
    path: options.TablePath,
    output: tables.Output = None,
    count: Annotated[int | None, Option("--regimes", metavar="N", min=1, help="Find just this many.")] = None,
    stickiness: Annotated[
        float | None,
        Option(metavar="X", help="The odds of staying. More gives fewer changes. By default: 10,000."),
    ] = None,
    concentration: Annotated[
        float | None, Option(metavar="X", help="How alike regimes are taken to be. By default: 28.")
    ] = None,
    proba: tables.Proba = False,
    segments: tables.Segments = None,
    save: tables.Save = None,
    plot: tables.Plot = None,
    report: tables.Report = None,
    time: Annotated[
        str | None, Option("--time", metavar="COL", help="Dates or numbers, in which the stays are given.")
    ] = None,
    time_format: options.TimeFormat = None,
    sequence: options.Sequence = None,
    each: options.Each = None,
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
    """Find the long stretches in which a series behaves alike, and add a column `regime`."""
    from ..estimators.regimes import Regimes
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling
    from .each import fit_and_deliver

    wanted = labelling.Wanted(tables._to_file(output), proba, plot, as_json, quiet, save, segments, report)
    wanted.check(path, is_many=each is not None)
    settings = tables.given(stickiness=stickiness, concentration=concentration)
    model = Regimes(count or "auto", random_state=seed, verbose=not quiet, **settings)
    with messages.kept_warnings() as warned:
        dialect = Dialect(separator, decimal, header, missing, encoding, sheet, time_format=time_format)
        table = read_table(path, dialect)
        features = select(table, columns, [*(ignore or ()), *filter(None, [each])], sequence, time=time)
        fit_and_deliver(model, table, features, None, each, wanted, warned)
