"""Failures and warnings, as one line each on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

FAILURES = (ValueError, OSError, MemoryError, ImportError)
"""What the input or the machine can cause. Anything else is a fault in vbem, and keeps its traceback."""

_EXTRAS = {"dask": "dask", "distributed": "dask", "onnxruntime": "neural", "huggingface_hub": "neural"}


def explain(error: BaseException) -> str:
    """The cause of a failure, in a user's terms."""
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(str(error.name).split(".")[0])):
        return f"This needs {error.name}. Install it with: pip install 'vbem[{extra}]'"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError) and not str(error):
        return "The machine ran out of memory. Use fewer rows, columns or states."
    return str(error)


def report(kind: str, message: str) -> None:
    """Print an "error", a "warning" or a "note"."""
    print(f"vbem: {kind}: {' '.join(message.split())}", file=sys.stderr)


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """The warnings of a block, which are still shown as they come."""
    kept, show = [], warnings.showwarning

    def keep(message: Warning | str, *rest: Any) -> None:
        kept.append(str(message))
        show(message, *rest)

    warnings.showwarning = keep  # type: ignore[assignment]
    try:
        yield kept
    finally:
        warnings.showwarning = show
