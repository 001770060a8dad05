"""`vbem diarize`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from . import options


class Format(StrEnum):
    rttm = "rttm"
    csv = "csv"
    TextGrid = "TextGrid"
    srt = "srt"
    vtt = "vtt"


def _known(name: str, help: str, **settings: Any) -> Any:
    return Option(name, help=help, rich_help_panel="What you know", **settings)


def _count(name: str, help: str) -> Any:
    return _known(name, help, metavar="N", min=1)


def _network(name: str, help: str) -> Any:
    return Option(name, metavar="MODEL", help=help, rich_help_panel="Neural models: a hub id or a path")


def _voices(pairs: list[str]) -> dict[str, list[Path]]:
    voices: dict[str, list[Path]] = {}
    for pair in pairs:
        name, _, file = pair.partition("=")
        if not (name.strip() and file):
            raise ValueError(f"--voice takes NAME=FILE, not {pair!r}.")
        # A shell leaves a tilde after "=" as it is, and workers have a working folder of their own.
        voices.setdefault(name.strip(), []).append(Path(file).expanduser().absolute())
    return voices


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
    formats: Annotated[
        list[Format] | None,
        Option("--format", case_sensitive=False, help="Also write this. Without -o: print it instead."),
    ] = None,
    recipe: Annotated[
        Literal["default", "neural", "classic"],
        Option(
            "--recipe",
            case_sensitive=False,
            help="Neural takes two networks from the hub. Classic is the system of Valente and Wellekens.",
        ),
    ] = "default",
    speakers: Annotated[int | None, _count("--speakers", "Exactly this many speak.")] = None,
    min_speakers: Annotated[int | None, _count("--min-speakers", "At least this many.")] = None,
    max_speakers: Annotated[int | None, _count("--max-speakers", "At most this many.")] = None,
    speech: Annotated[
        Path | None, _known("--speech", "Where the speech is: a file, or a folder of them.", metavar="RTTM")
    ] = None,
    channels: Annotated[bool, _known("--channels", "Each channel is one speaker's microphone.")] = False,
    transcript: Annotated[
        Path | None,
        _known(
            "--transcript", "SRT, VTT or Whisper's JSON to give speakers to, or a folder.", metavar="FILE"
        ),
    ] = None,
    voices: Annotated[
        list[str] | None, _known("--voice", "Name whoever sounds like this recording.", metavar="NAME=FILE")
    ] = None,
    link: Annotated[
        bool, Option("--link", help="Give one label to one voice over all the recordings.")
    ] = False,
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
        "channels": channels,
        "voices": _voices(voices or []),
        "random_state": seed,
    }
    suffixes = list(dict.fromkeys(f".{each.value}" for each in formats or []))
    if output is None and len(suffixes) + as_json > 1:
        raise ValueError("Standard output takes one format. Give -o DIR to write several.")
    if transcript is None and {".srt", ".vtt"} & set(suffixes):
        raise ValueError("--format srt and --format vtt need --transcript.")
    batch = Batch(settings, output, suffixes + [".html"] * report, as_json, quiet, link)
    if not batch.run(recordings, speech, transcript, scheduler):
        raise Exit(1)
