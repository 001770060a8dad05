"""Time vbem beside its peers, on the same synthetic data and cores. Run it on an idle machine.

Each measurement has a process of its own with an empty compilation cache, so that cold starts and
peak memory are real. `--only` runs some of its parts.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from experiments import timings, waits
from experiments.contenders import Work
from experiments.study import Study

PANEL = Work("hmm", "diag", 10**6, 8, n_sequences=2000)


def apart(measure: Callable[..., dict[str, Any]], *args: Any) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pd.DataFrame([pool.submit(measure, *args).result()])


def gather(study: Study, name: str, jobs: list[tuple[Any, ...]]) -> pd.DataFrame:
    steps = [study.step("-".join(map(str, [name, *job[1:]])), partial(apart, *job)) for job in jobs]
    return pd.concat(steps, ignore_index=True)


def _installed(*names: str) -> list[str]:
    return [name for name in names if find_spec(name.split()[0])]


def peers_of(work: Work) -> list[str]:
    if work.model == "gmm":
        return ["scikit-learn", "scikit-learn float32"]
    return ["hmmlearn"] * (work.n_sequences == 1) + _installed("dynamax float64", "dynamax")


def compared(table: pd.DataFrame) -> pd.DataFrame:
    """Each peer stands against vbem at the same precision."""
    for _, rows in table.groupby("work"):
        if rows.error.max() - rows.error.min() > 0.01:
            raise SystemExit(f"The fits disagree, so their times cannot be compared:\n{rows}")
    ours = table[table.contender.str.startswith("vbem")].set_index(["work", "bits"]).iteration_ms
    return table.assign(vbem_speedup=table.iteration_ms / table.set_index(["work", "bits"]).index.map(ours))


def fixed_sizes(study: Study, works: list[Work]) -> pd.DataFrame:
    names = ["vbem"] if study.quick else ["vbem", "vbem float64"]
    jobs = [(timings.fixed, work, name) for work in works for name in [*names, *peers_of(work)]]
    return compared(gather(study, "fixed", jobs))


def bars(table: pd.DataFrame, label: str, value: str, axis: str) -> Figure:
    # On the quick run's small data, a difference of two timings can come out below zero.
    table = table[table[value] > 0]
    figure = Figure(figsize=(8, 1 + 0.3 * len(table)), layout="constrained")
    axes = figure.subplots()
    colours = ["#0072B2" if name.startswith("vbem") else "#999999" for name in table.contender]
    axes.bar_label(axes.barh(table.work + ": " + table[label], table[value], color=colours), fmt=" %.4g")
    axes.set(xlabel=axis, xmargin=0.15)
    axes.invert_yaxis()
    return figure


def works_of(study: Study) -> list[Work]:
    if study.quick:
        return [Work("gmm", "full", 4000, 4), Work("hmm", "diag", 2000, 4)]
    return [
        Work("gmm", "full", 200_000, 32),
        Work("gmm", "diag", 200_000, 32),
        Work("hmm", "diag", 100_000, 20),
    ]


def fixed(study: Study) -> None:
    table = fixed_sizes(study, works_of(study) + ([] if study.quick else [PANEL]))
    study.table("fixed_size", table)
    study.figure("iteration", bars(table, "contender", "iteration_ms", "milliseconds an iteration"))
    study.figure("memory", bars(table, "contender", "peak_mib", "peak memory of the process, MiB"))


def auto(study: Study) -> None:
    works = works_of(study)[: 1 if study.quick else None]
    names = [(w, name) for w in works for name in ("vbem", "vbem float64", peers_of(w)[0])[study.quick :]]
    sweeps = gather(study, "auto", [(timings.auto, *each) for each in names])
    study.table("choosing_the_size", sweeps)
    study.figure("sweep", bars(sweeps, "contender", "seconds", "seconds to choose the size, cold"))


def small(study: Study) -> None:
    names = ["vbem HMM", "hmmlearn"] if study.quick else ["vbem HMM", "vbem IHMM", "hmmlearn"]
    count = 3 if study.quick else 200
    study.table("many_series", gather(study, "series", [(waits.many_series, name, count) for name in names]))
    if not study.quick:
        study.table("many_widths", gather(study, "widths", [(waits.many_widths, 60)]))


def processes(study: Study) -> None:
    tables = {"segment": waits.ROOT / "examples" / "series.csv"}
    tables |= {"cluster": study.data / "series" / "faithful.csv"} if study.data else {}
    steps = [
        study.step(f"process-{job[0]}-{is_quiet}", partial(apart, waits.whole_process, *job, 3, is_quiet))
        for job in tables.items()
        for is_quiet in (False, True)
    ]
    study.table("whole_processes", pd.concat(steps))
    steps = [study.step(f"cache-{job[0]}", partial(apart, waits.caches, *job, 3)) for job in tables.items()]
    study.table("caches", pd.concat(steps))


def svi(study: Study) -> None:
    work = Work("gmm", "diag", 200_000, 32)
    table = gather(study, "svi", [(timings.converged, work, name) for name in ("vbem float64", "vbem svi")])
    study.table("svi", table.assign(nats_a_row_behind=(table.elbo[0] - table.elbo) / work.n_rows))


def durations(study: Study) -> None:
    works = [Work("hmm", "diag", 10**5, size, duration) for size in (8, 20) for duration in (1, 2, 20, 200)]
    jobs = [(timings.growth, work, name) for work in works for name in ("vbem", "vbem float64")]
    study.table("durations", gather(study, "durations", jobs))


def growth(study: Study) -> None:
    works = [Work("gmm", "diag", n, 8) for n in (10**6, 10**7)] + [Work("hmm", "diag", 10**6, 8)]
    study.table("growth", gather(study, "growth", [(timings.growth, work, "vbem") for work in works]))


def levels(study: Study) -> None:
    work = Work("gmm", "categorical", 150_000, 4, columns=5, levels=200)
    study.table("many_levels", gather(study, "levels", [(timings.many_levels, work)]))


def commands(study: Study) -> None:
    if study.data:
        jobs = [(timings.command, study.data, name) for name in timings.COMMANDS]
        steps = [study.step(f"command-{job[2]}", partial(apart, *job)) for job in jobs]
        study.table("commands", pd.concat(steps))


def accelerator(study: Study) -> None:
    """For a machine with a GPU: vbem's results against the CPU's, then each library that can run there."""
    works, ours = [Work("gmm", "full", 4_000_000, 64, columns=32), PANEL], ["vbem", "vbem float64"]
    tenths = [replace(work, n_rows=100_000, n_sequences=work.n_sequences // 10 or 1) for work in works]
    runs = [("vbem float64", "cpu"), *((name, "") for name in ours)]
    bounds = gather(study, "device", [(timings.on_device, work, *run) for work in tenths for run in runs])
    reference = bounds[bounds.is_reference].set_index("work").nats_a_row
    bounds["from_the_cpu"] = bounds.nats_a_row - bounds.work.map(reference)
    study.table("accelerator_check", bounds)
    if not bounds.from_the_cpu.abs().max() < 1e-5:
        raise SystemExit("The bounds differ from the CPU's.")
    peers = {"gmm": _installed("pomegranate"), "hmm": _installed("pomegranate", "dynamax")}
    jobs = [
        (timings.iteration, work, name)
        for work in (tenths if study.quick else works)
        for name in ours + peers[work.model]
    ]
    study.table("accelerator", compared(gather(study, "accelerator", jobs)))


PARTS = {
    part.__name__: part
    for part in (fixed, auto, small, processes, svi, durations, growth, levels, commands, accelerator)
}


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    for name in study.only or list(PARTS)[: 3 if study.quick else -1]:
        PARTS[name](study)


if __name__ == "__main__":
    main()
