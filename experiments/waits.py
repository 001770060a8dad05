"""The benchmark's small data, where the wait is for imports and compilation. Each expects a fresh process."""

import compileall
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import psutil
from joblib.externals.loky import get_reusable_executor
from sklearn.metrics import adjusted_rand_score

from experiments import peer_script
from experiments.timings import timed

ROOT = Path(__file__).parents[1]


def small_series(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Synthetic: 100 to 1,000 rows of two columns, with 2 to 5 states, and their labels."""
    for rng in map(np.random.default_rng, range(count)):
        n, size = rng.integers(100, 1000), rng.integers(2, 6)
        labels = np.cumsum((rng.random(n) < 0.05) * rng.integers(size, size=n)) % size
        yield rng.normal(size=(n, 2)) + 3 * rng.normal(size=(size, 2))[labels], labels


def whole_process(command: str, table: Path, repeats: int, is_quiet: bool) -> dict[str, Any]:
    """Medians of runs that take turns: the peer, vbem with an empty cache, and vbem after another table.

    If it `is_quiet`, vbem writes only the labels, as the peer does.
    """
    for folder in ("api", "models", "inference", "interface", "speech"):
        # As pip does when it installs.
        compileall.compile_dir(ROOT / folder, quiet=1)

    def seconds(*arguments: object, cache: str = "") -> float:
        line, env = [sys.executable, *map(str, arguments)], os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        return timed(lambda: subprocess.run(line, check=True, capture_output=True, env=env))[0]

    runs = []
    for rows, _ in small_series(repeats):
        with tempfile.TemporaryDirectory() as folder:
            out, earlier = Path(folder, "out.csv"), Path(folder, "earlier.csv")
            ours = ["-m", "vbem", command, "--quiet"] if is_quiet else ["-m", "vbem", command]
            pd.DataFrame(rows, columns=["a", "b"]).to_csv(earlier, index=False)
            peer = seconds(peer_script.__file__, command, table, out)
            first = seconds(*ours, table, "-o", out, cache=f"{folder}/empty")
            seconds(*ours, earlier, "-o", out, cache=f"{folder}/used")
            runs.append((peer, first, seconds(*ours, table, "-o", out, cache=f"{folder}/used")))
    peer, first, later = map(median, zip(*runs, strict=True))
    times = {"command": command, "quiet": is_quiet, "peer_s": peer, "first_s": first, "later_s": later}
    return times | {"first_ratio": first / peer, "later_ratio": later / peer}


JAX_CACHE = """
import sys, jax
from vbem import cli
from vbem.inference import code_cache, compiled
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
code_cache._folder, compiled.secrets.token_hex = lambda: None, lambda count: ""
cli.main(sys.argv[1:])
"""
"""The command, with JAX's own cache in the place of vbem's."""


def caches(command: str, table: Path, repeats: int) -> dict[str, Any]:
    """Medians of later runs, in seconds."""
    row: dict[str, Any] = {"command": command}
    for name, program in {"vbem": ["-m", "vbem"], "jax": ["-c", JAX_CACHE]}.items():
        with tempfile.TemporaryDirectory() as folder:
            line = [sys.executable, *program, command, str(table), "-o", f"{folder}/out.csv"]
            env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
            run = partial(subprocess.run, line, check=True, capture_output=True, env=env)
            row[f"{name}_cache_s"] = median([timed(run)[0] for _ in range(1 + repeats)][1:])
    return row


def many_series(name: str, count: int) -> dict[str, Any]:
    """From a process with no compiled code, the size of each series. The time includes the imports."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    tables, truths = zip(*small_series(count), strict=True)

    def labels() -> list[np.ndarray]:
        if name == "hmmlearn":
            return [peer_script.best_chain(rows).predict(rows) for rows in tables]
        import vbem

        return [each.labels_ for each in vbem.fit_many(getattr(vbem, name.removeprefix("vbem "))(), tables)]

    seconds, found = timed(labels)
    # Idle workers would keep this process from ending for five minutes.
    get_reusable_executor().shutdown(kill_workers=True)
    pairs = list(zip(truths, found, strict=True))
    return {
        "contender": name,
        "seconds": seconds,
        "right_count": np.mean([len(set(true)) == len(set(own)) for true, own in pairs]),
        "ari": np.mean([adjusted_rand_score(*pair) for pair in pairs]),
    }


def many_widths(count: int) -> dict[str, Any]:
    """What a long-lived process holds after tables of 1 to `count` columns, and halfway there."""
    import vbem

    held, process = [], psutil.Process()
    for width in range(1, count + 1):
        timed(lambda width=width: vbem.GMM(2).fit(np.random.default_rng(0).normal(size=(300, width))))
        held.append((process.memory_info().rss / 2**20, len(process.memory_maps(grouped=False))))
    names = ["mib_halfway", "maps_halfway", "mib_at_the_end", "maps_at_the_end"]
    return {"widths": count} | dict(zip(names, [*held[count // 2], *held[-1]], strict=True))
