"""The files that a table command writes: checked before the work starts, and written all or none."""

import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from ..files import csv, records
from ..files.atomic import atomic

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
WRITERS: dict[str, Callable[[csv.Output, TextIO], None]] = {
    **dict.fromkeys((".tsv", ".tab"), partial(csv.write, separator="\t")),
    **dict.fromkeys((".jsonl", ".ndjson"), records.write_lines),
    ".json": records.write_array,
}
OTHER_FORMATS = (
    *(
        ".xlsx",
        ".xlsm",
        ".xls",
        ".ods",
        ".parquet",
        ".pq",
        ".feather",
        ".arrow",
        ".npy",
        ".npz",
        ".pkl",
        ".h5",
    ),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".html", ".xml", ".yaml", *PICTURES),
)
"""A table under such a name would not be what the name promises."""


def _is_input(path: Path, source: Path) -> bool:
    # Standard input may be redirected from the file, or be no file at all.
    with suppress(OSError):
        read = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
        return path.is_file() and os.path.samestat(path.stat(), read)
    return False


def check(targets: Mapping[str, Path | None], sources: Sequence[Path]) -> None:
    """Refuse, by the option's name, a target that cannot or must not be written."""
    seen: dict[Path, str] = {}
    for option, path in targets.items():
        if path is None:
            continue
        place = path.resolve()
        problems = {
            "is not a file name": str(path) == "-",
            "is an input, and would be overwritten": any(_is_input(path, source) for source in sources),
            f"is also given to {seen.get(place)}": place in seen,
            "is a folder": path.is_dir(),
            "is in a folder that does not exist": not path.exists() and not place.parent.is_dir(),
            "cannot be written": not os.access(path if path.exists() else place.parent, os.W_OK),
            f"must end in one of {', '.join(PICTURES)}": option == "--plot"
            and path.suffix.lower() not in PICTURES,
            "must end in .html": option == "--report" and path.suffix.lower() not in (".html", ".htm"),
            "would hold CSV, so name it .csv, or else .tsv or .json": option in ("-o", "--segments")
            and path.suffix.lower() in OTHER_FORMATS,
        }
        for problem, is_met in problems.items():
            if is_met:
                raise ValueError(f"{option} {path} {problem}.")
        seen[place] = option


def write_all(writers: Mapping[Path | None, Callable[[Path], object]]) -> None:
    """Call each writer that has a path. No file is put in place until all are complete."""
    with ExitStack() as stack:
        for path, write in writers.items():
            if path is not None:
                write(stack.enter_context(atomic(path)))


def write_csv(columns: csv.Output, path: Path) -> None:
    """Write a table as CSV, unless its suffix names another of the formats."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        WRITERS.get(path.suffix.lower(), csv.write)(columns, stream)


def plain_stdout() -> TextIO:
    """Standard output, as UTF-8 whose line ends stay as they are written."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


def print_csv(columns: csv.Output) -> None:
    csv.write(columns, plain_stdout())
    sys.stdout.flush()
