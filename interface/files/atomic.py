"""Output that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` if the block raises no error."""
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe is written to, never replaced.
        yield Path(path)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    temporary = target.with_name(f".{os.getpid()}-{target.name[-100:]}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
