import gc
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Workers and the commands that tests start share what any of them has compiled.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / "build" / "jax-cache"))
# The suite compiles several times what the cache holds by default, and would compile much of it again.
os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**32))
# JAX would store a second copy, which vbem never reads.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "3600")
os.environ.setdefault("MPLBACKEND", "Agg")

# Tracing makes objects by the million, and few are garbage.
gc.set_threshold(100_000)

# With a core to itself, a worker's threads do not compete with another's.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker[2:]) % count :: count] or cores)


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Each compiled function holds memory maps, and Linux ends a process that has 65,530."""
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def unoptimised():
    """For tests that compile many programs to run them on a few rows."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def shared():
    """The root of the development data."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        reason = "the development data are not in ../shared/data"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder


@pytest.fixture
def code_folder(tmp_path, monkeypatch):
    """No compiled code in memory, and an empty folder for it on disk."""
    from vbem.inference import code_cache, compiled

    monkeypatch.setattr(compiled, "_held", type(compiled._held)())
    monkeypatch.setattr(code_cache, "_folder", lambda: tmp_path / "code")
    return tmp_path / "code"
