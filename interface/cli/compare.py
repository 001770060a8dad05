"""`vbem compare`: one model of a table, fitted in closed form and generically."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, echo

from . import options


def compare(
    path: options.TablePath,
    model: Annotated[
        Literal["gmm", "hmm", "ihmm"], Option(case_sensitive=False, help="What to fit.")
    ] = "gmm",
    size: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Components, states or the truncation. By default each method chooses."
        ),
    ] = None,
    nuts: Annotated[bool, Option("--nuts", help="Add NUTS as the reference. For small tables.")] = False,
    held_out: Annotated[
        float, Option(min=0, max=0.9, metavar="SHARE", help="Rows hidden from a second fit; 0 skips it.")
    ] = 0.2,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the comparison: .png, .svg or .pdf.")
    ] = None,
    as_json: options.Json = False,
    emission: options.Emission = None,
    covariance: options.Covariance = "auto",
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    sequence: options.Sequence = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Fit one model by VBEM and by SVI, and show how the answers differ."""
    from ..estimators import estimators
    from ..estimators.compare import compare as compare_methods
    from ..files.features import select
    from ..files.table import Dialect, listed, read_table
    from . import labelling, outputs

    if sequence and model == "gmm":
        raise ValueError("--sequence needs --model hmm or ihmm, since a mixture's rows have no order.")
    outputs.check({"--plot": plot}, [path])
    family = getattr(estimators, model.upper())
    estimator = family(size) if size else family()
    covariance = "full" if covariance == "auto" and model != "gmm" else covariance
    estimator.set_params(
        emission=options.emission_of(emission),
        covariance_type=covariance,
        random_state=seed,
        verbose=not quiet,
    )
    table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet, not_missing))
    features = labelling._suited(
        estimator,
        table,
        select(table, columns, ignore, sequence, text=options.categories_in(emission)),
    )
    methods = ["vbem", "svi", "nuts"] if nuts else ["vbem", "svi"]
    lengths = None if model == "gmm" else features.lengths
    comparison = compare_methods(estimator, features.values, lengths, methods=methods, held_out=held_out)
    outputs.write_all({plot: lambda target: comparison.plot().savefig(target)})
    if not quiet:
        echo(f"Columns used: {listed(list(features.values))}", err=True)
    echo(comparison.table.to_json(orient="index") if as_json else comparison)
