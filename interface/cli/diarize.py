"""`vbem diarize`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from . import options


def _count(name: str, help: str) -> Any:
    return Option(name, metavar="N", min=1, help=help, rich_help_panel="What you know")


def _network(name: str, help: str) -> Any:
    return Option(name, metavar="MODEL", help=help, rich_help_panel="Neural models: a hub id or a path")


def diarize(
    recordings: Annotated[
        list[Path],
        Argument(metavar="RECORDING...", readable=False, help="Audio or video files, or embeddings as .npz."),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Write DIR/<stem>.rttm. By default: standard output."),
    ] = None,
    report: Annotated[bool, Option("--report", help="Also write DIR/<stem>.html, with the audio.")] = False,
    recipe: Annotated[
        Literal["default", "classic"],
        Option("--recipe", case_sensitive=False, help="Classic is the system of Valente and Wellekens."),
    ] = "default",
    speakers: Annotated[int | None, _count("--speakers", "Exactly this many speak.")] = None,
    min_speakers: Annotated[int | None, _count("--min-speakers", "At least this many.")] = None,
    max_speakers: Annotated[int | None, _count("--max-speakers", "At most this many.")] = None,
    speech: Annotated[
        Path | None,
        Option(
            "--speech",
            metavar="RTTM",
            help="Where the speech is: a file, or a folder of them.",
            rich_help_panel="What you know",
        ),
    ] = None,
    segmenter: Annotated[str | None, _network("--segmenter", "Finds speech and overlap.")] = None,
    embedder: Annotated[str | None, _network("--embedder", "Embeds voices.")] = None,
    scheduler: Annotated[
        str | None,
        Option("--scheduler", metavar="ADDRESS", help="Spread the recordings over a Dask cluster."),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find who speaks when in recordings, and write the turns as RTTM."""
    from .batch import Batch

    if report and output is None:
        raise ValueError("--report writes a file, so it needs -o DIR.")
    settings = {
        "recipe": recipe,
        "speakers": speakers,
        "min_speakers": min_speakers,
        "max_speakers": max_speakers,
        "segmenter": segmenter,
        "embedder": embedder,
        "random_state": seed,
    }
    if not Batch(settings, output, report, as_json, quiet).run(recordings, speech, scheduler):
        raise Exit(1)
