"""`Regimes()` on four benchmarks of state detection, on series that have one regime, and at scale.

Cross-validation leaves out one series at a time, and chooses among three settings of `concentration` and
`stickiness`. The series with one regime are synthetic white noise, AR(1) at 0.9, and noisy sines of period
10 to 200, with 20 seeds each at 2,000 and 20,000 rows. Intervals are checked on switching AR(1) series.
An untidy series is right if its count is, and its adjusted Rand index is above 0.8.
"""

import importlib.util
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import vbem
from experiments.labels import hamming
from experiments.study import Study

BENCHMARKS = ["tssb", "utsa", "skab", "mocap"]

SETTINGS = {
    "default": {},
    "eager": {"concentration": 14.0, "stickiness": 1e3},
    "wary": {"concentration": 56.0, "stickiness": 1e5},
}
"""What cross-validation chooses among."""

Labelled = tuple[np.ndarray, np.ndarray]


def read(path: Path) -> Labelled:
    table = pd.read_csv(path)
    return table.drop(columns=["label", "sequence"], errors="ignore").to_numpy(float), table.label.to_numpy()


def switching(n_rows: int, stay: int, seed: int) -> Labelled:
    """Synthetic: three AR(1) processes of unit variance take turns, for about `stay` rows each."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(stay // 2, 3 * stay // 2, 2 * n_rows // stay + 1)
    labels = np.repeat(np.cumsum(rng.integers(1, 3, len(lengths))) % 3, lengths)[:n_rows]
    noise = rng.normal(size=n_rows)
    return np.choose(labels, [lfilter([np.sqrt(1 - a * a)], [1, -a], noise) for a in (0.9, 0, -0.7)])[
        :, None
    ], labels


def untidy(seed: int, n_rows: int = 6000) -> dict[str, Labelled]:
    """Synthetic: a series of each kind that real sensors give."""
    rng, row = np.random.default_rng(seed), np.arange(n_rows)
    noise, other = rng.normal(size=(2, n_rows))
    angle, radius = 2 * np.pi / rng.uniform(20, 80), rng.choice([0.98, 0.99, 0.995])
    sine, one, two = np.sin(angle * row), 0 * row, 4 * row // n_rows % 2
    start, length = rng.uniform(0.1, 0.8) * n_rows, n_rows / rng.uniform(35, 60)
    fault = ((row >= start) & (row < start + length)).astype(int)
    smooth = np.where(two, lfilter([0.8], [1, -0.6], noise), noise)
    return {
        "correlation": (np.c_[noise, 0.7 * two * noise + np.sqrt(1 - 0.49 * two) * other], two),
        "idle columns": (np.c_[smooth, rng.normal(size=(n_rows, 5))], two),
        "linear drift": (sine + rng.uniform(1, 6) * row / n_rows + 0.2 * noise, one),
        "random walk": (sine + 2 * other.cumsum() / np.sqrt(n_rows) + 0.2 * noise, one),
        "resonance": (lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], noise), one),
        "quiet spell": (noise * np.where(fault, 0.2, 1), fault),
        "cycle that pauses": (sine * (1 - fault) + 0.2 * noise, fault),
    }


def survival(seeds: range) -> pd.DataFrame:
    rows = []
    for seed in seeds:
        for kind, (values, truth) in untidy(seed).items():
            labels = vbem.Regimes().fit_predict(values)
            is_right = labels.max() == truth.max() and adjusted_rand_score(truth, labels) > 0.8
            rows.append({"kind": kind, "seeds": 1, "right": int(is_right)})
    return pd.DataFrame(rows).groupby("kind", as_index=False, sort=False).sum()


def accuracy(series: dict[tuple[str, str], Labelled], settings: dict[str, float]) -> pd.DataFrame:
    rows = []
    for (benchmark, name), (values, truth) in series.items():
        labels = vbem.Regimes(**settings).fit_predict(values)
        found = {"ami": adjusted_mutual_info_score(truth, labels), "hamming": hamming(truth, labels)}
        rows.append(
            {"benchmark": benchmark, "series": name, "regimes": len(set(labels)), "true": len(set(truth))}
            | found
        )
    return pd.DataFrame(rows)


def cross_validated(scores: pd.DataFrame) -> pd.Series:
    """Each series under the settings that are best on all the others, by the mean over the benchmarks."""
    best = (scores.drop(index).groupby("benchmark").mean().mean().idxmax() for index in scores.index)
    return pd.Series(
        [scores.loc[index, name] for index, name in zip(scores.index, best, strict=True)], scores.index
    )


def false_alarms(n_rows: int, seeds: int) -> pd.DataFrame:
    rows = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        noise, period = rng.normal(size=n_rows), np.exp(rng.uniform(np.log(10), np.log(200)))
        kinds = {
            "white noise": noise,
            "AR(1), 0.9": lfilter([1], [1, -0.9], noise),
            "noisy sine": np.sin(2 * np.pi * np.arange(n_rows) / period) + 0.3 * noise,
        }
        for kind, values in kinds.items():
            model = vbem.Regimes(random_state=seed).fit(values)
            rows.append({"kind": kind, "rows": n_rows, "seeds": 1, "one regime": int(model.n_regimes_ == 1)})
    return pd.DataFrame(rows).groupby(["kind", "rows"], as_index=False).sum()


def coverage(seeds: int) -> pd.DataFrame:
    """How often the interval of the nearest change point holds a true one."""
    rows = []
    for seed in range(seeds):
        values, truth = switching(6000, 1200, seed)
        found = vbem.Regimes().fit(values).segments().iloc[1:]
        for change in np.flatnonzero(np.diff(truth)) + 1 if len(found) else ():
            near = found.loc[(found.start - change).abs().idxmin()]
            holds = near.start_lower <= change <= near.start_upper
            rows.append(
                {
                    "holds": holds,
                    "width": near.start_upper - near.start_lower,
                    "error": abs(near.start - change),
                }
            )
    table = pd.DataFrame(rows)
    return pd.DataFrame(
        [{"changes": len(table), "covered": table.holds.mean(), **table[["width", "error"]].median()}]
    )


def _timed_at(n_rows: int, stay: int) -> dict[str, float]:
    values, truth = switching(n_rows, stay, 0)
    vbem.Regimes().fit(values)
    start = time.process_time()
    labels = vbem.Regimes().fit_predict(values)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {
        "rows": n_rows,
        "stay": stay,
        "cpu_s": seconds,
        "peak_gib": peak,
        "hamming": hamming(truth, labels),
    }


def at_scale(n_rows: int, stay: int) -> pd.DataFrame:
    """The second of two fits, in a process of their own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pd.DataFrame([pool.submit(_timed_at, n_rows, stay).result()])


def race(series: dict[tuple[str, str], Labelled]) -> pd.DataFrame:
    """CPU seconds, once both have compiled."""
    from claspy.state_detection import AgglomerativeCLaPDetection

    def clap(values: np.ndarray) -> np.ndarray:
        return AgglomerativeCLaPDetection(n_jobs=1).fit_predict(values[:, 0])

    rows = []
    clap(next(iter(series.values()))[0])
    for (_, name), (values, truth) in series.items():
        vbem.Regimes().fit(values)
        rows.append({"series": name, "rows": len(values)})
        for method, labeller in {"vbem": vbem.Regimes().fit_predict, "clap": clap}.items():
            start = time.process_time()
            labels = labeller(values)
            rows[-1] |= {f"{method}_s": time.process_time() - start}
            rows[-1] |= {f"{method}_ami": adjusted_mutual_info_score(truth, labels)}
    return pd.DataFrame(rows)


def main() -> None:
    study = Study.from_command_line(__doc__)
    if study.data:
        paths = [path for name in BENCHMARKS for path in sorted((study.data / "regimes" / name).iterdir())]
        series = {
            (path.parent.name, path.name.split(".")[0]): read(path)
            for path in paths[:: 20 if study.quick else 1]
        }
    else:
        series = {("synthetic", str(seed)): switching(3000, 700, seed) for seed in range(3)}
    runs = {
        name: study.step(f"accuracy-{name}", partial(accuracy, series, settings)).set_index(
            ["benchmark", "series"]
        )
        for name, settings in SETTINGS.items()
    }
    scores = pd.DataFrame({name: run.ami for name, run in runs.items()})
    scores["cross-validated"] = cross_validated(scores)
    study.table("series", runs["default"].reset_index())
    if study.data:
        scores = scores.join(pd.read_csv(study.data / "regimes" / "peers.csv", index_col=[0, 1]))
        pace = {("series", "run_log"): read(study.data / "series" / "run_log.csv")}
        study.table("run_log", study.step("run_log", partial(accuracy, pace, {})))
    study.table("ami", scores.groupby("benchmark", sort=False).mean().reset_index())
    sizes, seeds = ([2000], 2) if study.quick else ([2000, 20_000], 20)
    study.table(
        "one_regime", pd.concat(study.step(f"one-{n}", partial(false_alarms, n, seeds)) for n in sizes)
    )
    study.table("untidy", study.step("untidy", partial(survival, range(200, 201 if study.quick else 220))))
    study.table("intervals", study.step("intervals", partial(coverage, seeds)))
    if study.quick:
        return
    scales = [(n, stay) for n in (100_000, 1_000_000) for stay in (n // 8, 5000)]
    study.table("scale", pd.concat(study.step(f"scale-{n}-{s}", partial(at_scale, n, s)) for n, s in scales))
    if study.data and importlib.util.find_spec("claspy"):
        single = [item for item in series.items() if item[0][0] in ("tssb", "utsa")]
        # Every third of the thirty shortest. CLaP takes minutes on the longest.
        chosen = dict(sorted(single, key=lambda item: len(item[1][1]))[:30:3])
        study.table("race", study.step("race", partial(race, chosen)))


if __name__ == "__main__":
    main()
