"""`vbem regimes`."""

from typing import Annotated

from typer import Option

from . import options, tables


def regimes(
    path: options.TablePath,
    output: tables.Output = None,
    count: Annotated[int | None, Option("--regimes", metavar="N", min=1, help="Find just this many.")] = None,
    proba: tables.Proba = False,
    segments: tables.Segments = None,
    save: tables.Save = None,
    plot: tables.Plot = None,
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

    wanted = labelling.Wanted(tables._to_file(output), proba, plot, as_json, quiet, save, segments)
    wanted.check(path)
    table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet))
    model = Regimes(count or "auto", random_state=seed, verbose=not quiet)
    labelling.fit(model, table, select(table, columns, ignore, sequence, time=time)).deliver(wanted)
