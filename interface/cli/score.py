"""`vbem score`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options


def score(
    reference: Annotated[Path, Argument(metavar="REF", help="The true turns: RTTM, or a folder of it.")],
    hypothesis: Annotated[Path, Argument(metavar="HYP", help="The turns to judge, likewise.")],
    uem: Annotated[
        Path | None, Option("--uem", metavar="UEM", help="The regions to score. By default: everything.")
    ] = None,
    collar: Annotated[
        float,
        Option("--collar", metavar="S", min=0, help="Seconds left out on each side of a true boundary."),
    ] = 0.0,
    skip_overlap: Annotated[
        bool, Option("--skip-overlap", help="Leave out the times at which several people speak.")
    ] = False,
    as_json: options.Json = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show only the pooled score.")] = False,
) -> None:
    """Score turns against a reference: the diarization error rate with its parts, and the purities."""
    from ...speech.evaluation import scoring

    pooled = scoring.score(reference, hypothesis, uem, collar, skip_overlap)
    if as_json:
        result = asdict(pooled)
        for each in result["recordings"].values():
            del each["recordings"]
        print(json.dumps(result, indent=2))
        return
    rows = [] if quiet else list(pooled.recordings.items())
    if len(rows) != 1:
        rows.append(("pooled", pooled))
    width = max(len("recording"), *(len(name) for name, _ in rows))
    print(
        f"{'recording':{width}}       DER    missed  false alarm  confusion  speech, s    acp    asp      K"
    )
    for name, row in rows:
        print(
            f"{name:{width}} {row.der:9.2%} {row.missed:9.2%} {row.false_alarm:12.2%} {row.confusion:10.2%} "
            f"{row.speech:10.1f} {row.acp:6.3f} {row.asp:6.3f} {row.k:6.3f}"
        )
