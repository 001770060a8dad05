"""The command line. Commands import what is heavy when they run, so that `vbem --help` is quick."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from ..version import __version__
from . import compare, diarize, regimes, score, tables
from .messages import FAILURES, explain, report

INTERRUPTED = 130
"""The exit status that shells give to a program stopped by Ctrl-C."""

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (
    tables.cluster,
    tables.segment,
    regimes.regimes,
    tables.predict,
    compare.compare,
    diarize.diarize,
    score.score,
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """How many sources are in this data, and which is active when? Answered by variational Bayes."""
    if version:
        print(f"vbem {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Each warning or failure is one line on standard error."""
    if arguments is None:
        # The process is ours. A quarter of a short run would go on searching the imports for garbage.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: report("warning", str(message))
        try:
            status = app(arguments, prog_name="vbem", standalone_mode=False, obj=arguments is None) or 0
        except typer.TyperException as error:
            report("error", error.format_message())
            return error.exit_code
        except FAILURES as error:
            report("error", explain(error))
            return 1
    if status == INTERRUPTED:
        print("vbem: interrupted", file=sys.stderr)
    return status
