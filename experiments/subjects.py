"""Random effects: on synthetic subjects whose levels, rates or moves differ, and on two real panels."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments import panels
from experiments.study import Study

SUBJECTS, ROWS = 30, 200
MOVES = np.array([[0.9, 0.1], [0.15, 0.85]])
SHARES = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])

KINDS = ("levels", "rates", "moves", "categories")
"""What differs among the subjects."""

PANELS: dict[str, dict[str, Any]] = {"nonverbal": {"emission": "categorical"}, "glucose": {"time": "time"}}
HELD_OUT = 0.3


class Subjects(NamedTuple):
    """Their rows and states, and the truth: each row's log density in each state, and each one's moves."""

    table: pd.DataFrame
    states: np.ndarray
    log_density: np.ndarray
    moves: np.ndarray

    def decoded(self) -> np.ndarray:
        """The best path under the true parameters."""
        logs, moves = self.log_density.reshape(len(self.moves), -1, 2), np.log(self.moves + 1e-300)
        best = logs.copy()
        for t in range(logs.shape[1] - 2, -1, -1):
            best[:, t] += (moves + best[:, t + 1, None]).max(2)
        path = [best[:, 0].argmax(1)]
        for t in range(1, logs.shape[1]):
            path.append((moves[np.arange(len(moves)), path[-1]] + best[:, t]).argmax(1))
        return np.transpose(path).ravel()


def _own(usual: np.ndarray, differs: bool, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.array([[rng.dirichlet(10 * row) if differs else row for row in usual] for _ in range(count)])


def simulated(kind: str, seed: int, n_subjects: int = SUBJECTS, n_rows: int = ROWS) -> Subjects:
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(n_subjects), n_rows)
    moves, path = _own(MOVES, kind == "moves", n_subjects, rng), [rng.integers(2, size=n_subjects)]
    for _ in range(n_rows - 1):
        path.append((rng.random(n_subjects) < moves[np.arange(n_subjects), path[-1], 1]).astype(int))
    states, effects = np.transpose(path).ravel(), rng.normal(size=n_subjects)[who, None]
    if kind == "rates":
        emitted = stats.poisson(np.array([4, 16]) * np.exp(effects / 2))
    else:
        emitted = stats.norm(np.array([0, 4]) + 1.5 * effects * (kind == "levels"))
    x = emitted.rvs(random_state=rng)[np.arange(len(who)), states]
    table, density = pd.DataFrame({"id": who, "x": x}), emitted.logpmf if kind == "rates" else emitted.logpdf
    log_density = density(x[:, None])
    if kind == "categories":
        shares = _own(SHARES, True, n_subjects, rng)
        table["answer"] = (rng.random((len(who), 1)) > shares[who, states].cumsum(1)).sum(1)
        log_density += np.log(shares[who, :, table["answer"]] + 1e-300)
    return Subjects(table, states, log_density, moves)


def estimator(kind: str, **options: Any) -> vbem.HMM:
    emission = {"rates": "poisson", "categories": {"answer": "categorical"}}.get(kind)
    return vbem.HMM(sequence="id", emission=emission, **options)


def recovered(kind: str, seed: int) -> pd.DataFrame:
    truth = simulated(kind, seed)
    model = estimator(kind).fit(truth.table)
    found, best = (adjusted_rand_score(truth.states, each) for each in (model.labels_, truth.decoded()))
    row = {"kind": kind, "two_states": model.n_states_ == 2, "ari": found, "is_near": found > best - 0.05}
    return pd.DataFrame([row])


def covered(seed: int) -> pd.DataFrame:
    """Whether 90% intervals hold the population's probabilities of a move, and the subjects' own."""
    truth = simulated("moves", seed, n_rows=ROWS // 2)
    model = vbem.HMM(2, sequence="id", random_effects=True).fit(truth.table)
    summary, effects, rows = model.summary(), model.effects(), []
    for true, state in enumerate(model.means_[:, 0].argsort()):
        own, usual = (
            effects.xs(f"move[{state} to {1 - state}]", level=1),
            summary.loc[state, f"to[{1 - state}]"],
        )
        rates = truth.moves[:, true, 1 - true]
        subjects = ((own["lower"] < rates) & (rates < own["upper"])).mean()
        population = float(usual["lower"] < MOVES[true, 1 - true] < usual["upper"])
        rows.append({"subjects": subjects, "population": population})
    return pd.DataFrame(rows)


def predicted(path: Path) -> pd.DataFrame:
    """With three states, the log density of each subject's last rows given its earlier ones."""
    table = pd.read_csv(path)
    is_late = table.groupby("id").cumcount() >= (1 - HELD_OUT) * table.groupby("id")["id"].transform("size")
    rows = []
    for effects in (False, True):
        model = vbem.HMM(3, sequence="id", random_effects=effects, **PANELS[path.stem]).fit(table[~is_late])
        row = {"data": path.stem, "random_effects": effects}
        row["terms"] = model._sizes["terms"].iloc[0] if "terms" in model._sizes else ""
        rows.append(row | {"nats_a_row": model.score_samples(table)[is_late].mean()})
    return pd.DataFrame(rows)


def synthetic(study: Study) -> None:
    seeds = range(1 if study.quick else 20)
    runs = [study.step(f"{kind}-{i}", partial(recovered, kind, i)) for kind in KINDS for i in seeds]
    study.table("synthetic", pd.concat(runs).groupby("kind", as_index=False).mean())


WITH_COVARIATES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "levels": ({"columns": {"y": "gaussian"}}, {"covariates": ["dose", "load"]}),
    "rates": ({"columns": {"y": "poisson"}}, {"covariates": ["dose", "load"], "emission": "poisson"}),
    "levels and moves": (
        {"columns": {"y": "gaussian"}, "regressed": False, "moves": "odds"},
        {"transition_covariates": ["dose"]},
    ),
}


def regressed(kind: str, seed: int) -> pd.DataFrame:
    data, options = WITH_COVARIATES[kind]
    truth = panels.study(seed, **data)
    model = vbem.HMM(sequence="id", **options).fit(truth.table)
    ari = adjusted_rand_score(truth.states, model.labels_)
    return pd.DataFrame([{"kind": kind, "two_states": model.n_states_ == 2, "ari": ari}])


def covariates(study: Study) -> None:
    seeds = range(1 if study.quick else 10)
    runs = [
        study.step(f"covariates-{kind}-{i}", partial(regressed, kind, i))
        for i in seeds
        for kind in WITH_COVARIATES
    ]
    study.table("covariates", pd.concat(runs).groupby("kind", as_index=False).mean())


def coverage(study: Study) -> None:
    seeds = range(100, 101 if study.quick else 150)
    runs = pd.concat(study.step(f"coverage-{seed}", partial(covered, seed)) for seed in seeds)
    study.table("coverage", runs.mean().to_frame().T.assign(intervals=len(runs)))


def real(study: Study) -> None:
    if study.data:
        paths = [study.data / "panels" / f"{name}.csv" for name in PANELS]
        study.table("real", pd.concat(study.step(path.stem, partial(predicted, path)) for path in paths))


PARTS = {part.__name__: part for part in (synthetic, covariates, coverage, real)}


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    warnings.simplefilter("ignore")
    for name in study.only or PARTS:
        PARTS[name](study)


if __name__ == "__main__":
    main()
