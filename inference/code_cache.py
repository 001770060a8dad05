"""Compiled code, kept on disk between processes.

JAX's own cache is a global setting, has no limit by default, never replaces a damaged entry, and must
trace a function before it can find it. This one obeys the same three settings, and changes none.
"""

import hashlib
import os
import pickle
import platform
import re
import secrets
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.stages import Compiled

from .machine import cores

MOST_BYTES = 2**27
"""Room for some hundreds of kinds of table, unless `jax_compilation_cache_max_size` gives another limit."""

SUFFIX = ".vbem"

IDLE = "compilation_cache|async_dispatch"
"""The names of JAX's settings that change no code."""

TRIMS = 64
"""A process lists the folder at its first entry, and again whenever it has added this part of the limit."""

_room: dict[Path, int] = {}


def _folder() -> Path | None:
    settings = jax.config.values
    given = settings["jax_compilation_cache_dir"]
    if not settings["jax_enable_compilation_cache"] or given == "":
        return None
    return Path(given) if given and "://" not in given else platformdirs.user_cache_path("vbem", False)


@cache
def _platform() -> str:
    """All but the source and the settings that decides what a function compiles to."""
    info, device = Path("/proc/cpuinfo"), jax.devices()[0]
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next((line for line in lines if line.startswith(("flags", "Features"))), platform.node())
    versions = [platform.python_version(), jax.__version__, jax.lib.__version__, np.__version__]
    target = [device.device_kind, device.client.platform_version, jax.device_count()]
    return repr([versions, target, processor, cores(), os.environ.get("XLA_FLAGS")])


def name_of(description: str) -> str:
    settings = {name: value for name, value in jax.config.values.items() if not re.search(IDLE, name)}
    return hashlib.sha256(f"{_platform()} {sorted(settings.items())} {description}".encode()).hexdigest()


@cache
def _link_lapack() -> None:
    """JAX looks LAPACK up when it lowers a factorisation. Loaded code that calls it first would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))


def load(name: str) -> tuple[Compiled, bytes] | None:
    """The code and its note. An entry that cannot be read counts as absent, and so is replaced."""
    if folder := _folder():
        with suppress(Exception):
            file = folder / (name + SUFFIX)
            # Loading runs code, so only this user's own entries count. zlib checks its own sum.
            if not hasattr(os, "getuid") or file.stat().st_uid == os.getuid():
                (code, arguments, results), note = pickle.loads(zlib.decompress(file.read_bytes()))
                _link_lapack()
                code = serialize_executable.deserialize_and_load(
                    code, arguments, results, None, jax.devices()[:1]
                )
                with suppress(OSError):
                    file.touch()
                return code, note
    return None


def keep(name: str, code: Compiled, note: bytes) -> None:
    """Code that cannot be kept, as on a full disk or with a callback in it, costs only time."""
    if folder := _folder():
        temporary = folder / (secrets.token_hex(8) + SUFFIX)
        with suppress(Exception):
            try:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                temporary.touch(0o600)
                size = temporary.write_bytes(
                    zlib.compress(pickle.dumps((serialize_executable.serialize(code), note)), 1)
                )
                temporary.replace(folder / (name + SUFFIX))
            finally:
                temporary.unlink(missing_ok=True)
            _room[folder] = min(_room.get(folder, 0), _most_bytes() // TRIMS) - size
            if _room[folder] < 0:
                _trim(folder)
                _room[folder] = _most_bytes() // TRIMS


def _most_bytes() -> int:
    given = jax.config.values["jax_compilation_cache_max_size"]
    return given if given >= 0 else MOST_BYTES


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago, down to the limit."""
    room = _most_bytes()
    entries = [entry for entry in os.scandir(folder) if entry.name.endswith(SUFFIX)]
    for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns):
        room -= entry.stat().st_size
        if room < 0:
            Path(entry).unlink(missing_ok=True)
