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
    """Find the long stretches in which a series behaves alike, and add a column `regime`."""
    from ..estimators.regimes import Regimes
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling

    wanted = labelling.Wanted(tables._to_file(output), proba, plot, as_json, quiet, save, segments, report)
    wanted.check(path)
    settings = tables.given(stickiness=stickiness, concentration=concentration)
    model = Regimes(count or "auto", random_state=seed, verbose=not quiet, **settings)
    with messages.kept_warnings() as warned:
        table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet))
        labelling.fit(model, table, select(table, columns, ignore, sequence, time=time)).deliver(
            wanted, warned
        )
