"""Output that appears whole or not at all."""

import os
import secrets
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_STOPS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def _orderly_stops() -> Iterator[None]:
    """A signal that would end the process on the spot unwinds it instead. A program's own handler stays."""
    with ExitStack() as stack:
        for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, lambda caught, _: sys.exit(128 + caught))
        yield


def _inherit(path: Path, old: os.stat_result) -> None:
    """Give a file the group, owner and permissions of the one it replaces, as far as the system allows."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` if the block raises no error."""
    given, target = Path(path), Path(path).resolve()
    old = given.stat() if given.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        # A device or a pipe is written to, never replaced.
        yield given
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    temporary = target.with_name(f".vbem-{secrets.token_hex(8)}{given.suffix[:16]}")
    with _orderly_stops():
        try:
            # The old file may be private, so the new one is while it is written.
            temporary.touch(0o600 if old else 0o666, exist_ok=False)
            yield temporary
            if old:
                _inherit(temporary, old)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
