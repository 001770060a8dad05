"""The benchmark's measurements. Each expects a fresh process, and returns one row of a table."""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from experiments import contenders
from experiments.contenders import Work
from experiments.labels import hamming

COMMANDS = ["help", "diarize", "diarize-five-hours", "diarize-classic"]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    begun = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = work()
    return time.perf_counter() - begun, result


def peak_mib(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def per_iteration(run: Callable[[int], Any], extra: int, repeats: int) -> float:
    """The difference between a long and a short fit, in which the start and the labelling cancel."""
    short, long = (min(timed(lambda n=n: run(n))[0] for _ in range(repeats)) for n in (2, 2 + extra))
    return (long - short) / extra


def _start(work: Work, labels: np.ndarray) -> np.ndarray:
    """The true labels, with half of them drawn again at random."""
    rng = np.random.default_rng(1)
    return np.where(rng.random(len(labels)) < 0.5, labels, rng.integers(work.size, size=len(labels)))


def fixed(work: Work, name: str) -> dict[str, Any]:
    rows, labels = work.generate()
    start, is_jax = _start(work, labels), name.startswith(("vbem", "dynamax"))

    def run(iterations: int | None) -> contenders.Labeller:
        return contenders.fit(work, name, rows, start, iterations)

    result: dict[str, Any] = {"work": str(work), "contender": name}
    # scikit-learn's slow run to convergence is not repeated in float32.
    if "float32" not in name:
        cold, labeller = timed(lambda: run(None))
        result |= {"cold_s": cold, "peak_mib": peak_mib(), "error": hamming(labels, labeller())}
        result["converged_s"] = timed(lambda: run(None))[0] if is_jax else cold
    seconds = per_iteration(run, 40 if name.startswith("vbem") else 10 if is_jax else 4, 3)
    return result | {"iteration_ms": 1000 * seconds, "bits": contenders.bits_of(work, name)}


def iteration(work: Work, name: str) -> dict[str, Any]:
    """With as few fits as can be, for data so large that each takes seconds."""
    rows, labels = work.generate()
    start = _start(work, labels)
    error = hamming(labels, contenders.fit(work, name, rows, start, 6)())
    seconds = per_iteration(lambda n: contenders.fit(work, name, rows, start, n), 10, 2)
    found = {"iteration_ms": 1000 * seconds, "bits": contenders.bits_of(work, name), "error": error}
    return {"work": str(work), "contender": name} | found


def on_device(work: Work, name: str, platform: str) -> dict[str, Any]:
    """vbem's bound after five iterations. An empty `platform` leaves the choice of device to JAX."""
    import jax

    jax.config.update("jax_platforms", platform or None)
    rows, labels = work.generate()
    model = contenders.ours(work, name, work.size, max_iter=5, tol=0, moves=False)
    lengths = {"lengths": work.lengths} if work.model == "hmm" else {}
    timed(lambda: model.fit(rows, initial_labels=_start(work, labels), **lengths))
    found = {"device": jax.devices()[0].device_kind, "nats_a_row": model.elbo_ / work.n_rows}
    return {"work": str(work), "contender": name, "is_reference": bool(platform)} | found


def many_levels(work: Work) -> dict[str, Any]:
    """The peak of a process that chooses the size, for categories with very many levels."""
    rows, _ = work.generate()
    seconds, model = timed(lambda: contenders.ours(work, "vbem", "auto").fit(rows))
    return {"work": str(work), "seconds": seconds, "found": model.n_components_, "peak_mib": peak_mib()}


def converged(work: Work, name: str) -> dict[str, Any]:
    """One of vbem's methods, cold, from the same labels."""
    rows, labels = work.generate()
    model = contenders.ours(work, name, work.size, moves=False)
    seconds, _ = timed(lambda: model.fit(rows, initial_labels=_start(work, labels)))
    return {"contender": name, "seconds": seconds, "outcome": str(model.outcome_), "elbo": model.elbo_}


def auto(work: Work, name: str) -> dict[str, Any]:
    """vbem runs with its defaults. A peer's sweep up to the true size is estimated from every fourth."""
    rows, labels = work.generate()
    result: dict[str, Any] = {"work": str(work), "contender": name}
    if name.startswith("vbem"):
        seconds, model = timed(lambda: contenders.ours(work, name, "auto").fit(rows))
        found = {"found": len(np.unique(model.labels_)), "error": hamming(labels, model.labels_)}
        return result | {"seconds": seconds, "measured_s": seconds, "peak_mib": peak_mib()} | found
    sizes, tol = range(2, work.size, 4), contenders.TOLERANCE * len(rows)
    seconds, _ = timed(lambda: [contenders.peer(work, size, 100, tol, None).fit(rows) for size in sizes])
    return result | {"seconds": 4 * seconds, "measured_s": seconds, "peak_mib": peak_mib()}


def growth(work: Work, name: str) -> dict[str, Any]:
    rows, labels = work.generate()

    def run(iterations: int) -> None:
        contenders.fit(work, name, rows, labels, iterations)

    timed(lambda: run(1))
    seconds = per_iteration(run, 5 if work.n_rows > 10**6 else 20, 3)
    return {
        "work": str(work),
        "contender": name,
        "iteration_ms": 1000 * seconds,
        "fit_of_ten_s": min(timed(lambda: run(10))[0] for _ in range(2)),
        "data_mib": rows.nbytes / 2**20,
        "peak_mib": peak_mib(),
    }


def command(data: Path, name: str) -> dict[str, Any]:
    """A whole process: its first run, and for the short ones a second with the compilation cache filled."""
    import soundfile

    show = min(path for path in (data / "shows").glob("*.*") if path.suffix not in (".rttm", ".uem"))
    with tempfile.TemporaryDirectory() as folder:
        if name == "diarize-five-hours":
            samples, rate = soundfile.read(show, dtype="int16")
            show = Path(folder, "long.wav")
            with soundfile.SoundFile(show, "w", rate, 1) as file:
                for _ in range(10):
                    file.write(samples)
        arguments = {
            "help": ["--help"],
            "diarize-classic": ["diarize", show, "-o", folder, "--recipe", "classic"],
        }.get(name, ["diarize", show, "-o", folder])

        def run() -> None:
            subprocess.run(
                [sys.executable, "-m", "vbem", *map(str, arguments)], check=True, capture_output=True
            )

        result = {"command": name, "first_s": timed(run)[0], "peak_mib": peak_mib(resource.RUSAGE_CHILDREN)}
        if "-" not in name:
            result["second_s"] = timed(run)[0]
    return result | ({"soundfile_s": timed(lambda: soundfile.read(show))[0]} if name == "diarize" else {})
