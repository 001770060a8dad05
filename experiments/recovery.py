"""Whether default fits recover what made the data, over conditions that are drawn at random. All synthetic.

Each fit is held against the true parameters, and against the same estimator started from the true labels.
A condition depends only on its number. The environment variables `FIRST` and `CONDITIONS` pick a range.
"""

import os
import warnings
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments.study import Study
from experiments.timings import timed

FIRST = int(os.environ.get("FIRST", 0))
CONDITIONS = int(os.environ.get("CONDITIONS", 500))

NUISANCES = ("none", "trend", "rounding", "pile", "gaps", "outliers")

CLEAR = 5.0
"""Nats by which the fit from the true labels leads every smaller size, where the count should be found."""


@dataclass(frozen=True)
class Condition:
    """The nearest two sources are `gap` deviations apart. The last `idle` columns are the same in all."""

    number: int
    family: str
    structure: str
    rows: int
    columns: int
    idle: int
    sources: int
    gap: float
    nuisance: str

    @classmethod
    def draw(cls, number: int, most_rows: int) -> "Condition":
        rng = np.random.default_rng([0, number])
        family = rng.choice(["gaussian", "student", "poisson"], p=[0.6, 0.2, 0.2])
        structure = rng.choice(["GMM", "HMM", "IHMM"], p=[0.5, 0.3, 0.2])
        rows, columns = int(50 * (most_rows / 50) ** rng.random()), int(rng.choice([1, 2, 2, 5, 5, 20]))
        suits = {"trend": structure != "GMM" and family != "poisson", "none": True, "gaps": True}
        nuisance = rng.choice([name for name in NUISANCES if suits.get(name, family == "gaussian")])
        idle, sources = int(rng.integers(columns)), int(rng.integers(1, 7))
        return cls(number, family, structure, rows, columns, idle, sources, rng.uniform(2.5, 8), nuisance)

    def means(self, rng: np.random.Generator) -> np.ndarray:
        active = self.columns - self.idle
        means = np.zeros((1, active))
        while len(means) < self.sources:
            step = rng.normal(size=active)
            new = rng.permutation(means)[0] + self.gap * step / np.linalg.norm(step)
            if np.linalg.norm(means - new, axis=1).min() > self.gap - 1e-9:
                means = np.vstack([means, new])
        return np.pad(means - means.min(0), ((0, 0), (0, self.idle)))

    def simulate(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The rows, their labels, and the true value of each parameter by source."""
        rng, shape = np.random.default_rng([1, self.number]), (self.rows, self.columns)
        means, labels = (
            self.means(rng),
            rng.choice(self.sources, self.rows, p=rng.dirichlet(np.full(self.sources, 10))),
        )
        if self.structure != "GMM":
            labels = labels[
                np.maximum.accumulate(np.where(rng.random(self.rows) < 0.1, np.arange(self.rows), 0))
            ]
        unit, center = 10 ** rng.uniform(-3, 3, self.columns), rng.normal(0, 5, self.columns)
        if self.family == "poisson":
            truth = {"rate": (1.5 + means / 2) ** 2}
            x = rng.poisson(truth["rate"][labels]).astype(float)
        else:
            scales = np.sqrt(rng.chisquare(4, (self.rows, 1)) / 4) if self.family == "student" else 1.0
            x = unit * (center + self._disturbed(means[labels] + rng.normal(size=shape) / scales, rng))
            truth = {
                "mean": unit * (center + means),
                "scale" if self.family == "student" else "sd": unit + 0 * means,
            }
        if self.nuisance == "gaps":
            x[rng.random(shape) < 0.1] = np.nan
        # Over a trend, the deviation that is reported is that of an error of prediction.
        return x, labels, {"mean": truth["mean"]} if self.nuisance == "trend" else truth

    def _disturbed(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.nuisance == "trend":
            x[:, 0] += np.linspace(-1, 1, self.rows) * rng.uniform(1, 3)
        elif self.nuisance == "rounding":
            step = rng.uniform(0.3, 1.5)
            x = step * (x / step).round()
        elif self.nuisance == "pile":
            x[rng.random(self.rows) < rng.uniform(0.02, 0.2), 0] = rng.normal()
        elif self.nuisance == "outliers":
            far = rng.random(self.rows) < rng.uniform(0.005, 0.03)
            x[far] = rng.uniform(-60, 60, (far.sum(), self.columns))
        return x


def _errors(model: vbem.GMM, labels: np.ndarray, truth: dict[str, np.ndarray]) -> np.ndarray:
    """Of each estimate, in its own standard errors. One that has no interval claims nothing."""
    shared, table = pd.crosstab(model.labels_, labels), model.summary()
    errors = []
    for state, source in zip(*linear_sum_assignment(shared, maximize=True), strict=True):
        for name, values in truth.items():
            for column, value in enumerate(values[shared.columns[source]]):
                if (key := (shared.index[state], f"{name}[x{column}]")) in table.index:
                    estimate, lower, upper = table.loc[key, ["estimate", "lower", "upper"]]
                    errors.append(
                        (value - estimate)
                        * 1.645
                        / (upper - estimate if value > estimate else estimate - lower)
                    )
    return np.abs(errors)[~np.isnan(errors)]


def recover(condition: Condition) -> pd.DataFrame:
    x, labels, truth = condition.simulate()
    labels_in_use = np.unique(labels, return_inverse=True)[1]
    estimator = getattr(vbem, condition.structure)(
        emission=None if condition.family == "gaussian" else condition.family
    )
    seconds, default = timed(partial(clone(estimator).fit, x))
    informed = clone(estimator).fit(x, initial_labels=labels_in_use)
    # The bounds alone, which `selection_` would first tighten.
    ours, theirs = (
        (table["elbo"] + table["correction"]).where(table["veto"] == "").set_axis(table["in_use"]).dropna()
        for table in (default._sizes, informed._sizes)
    )
    size, found = labels_in_use.max() + 1, len(np.unique(default.labels_))
    errors = _errors(default, labels, truth) if found == size else np.zeros(0)
    result = {
        "seconds": seconds,
        "found": found,
        "is_right": found == size,
        "is_clear": size in theirs and not (theirs[theirs.index < size] > theirs[size] - CLEAR).any(),
        "shortfall": theirs.max() - ours.max(),
        "ari": adjusted_rand_score(labels, default.labels_),
        "estimates": len(errors),
        "far_off": (errors > 4).sum(),
        "covered": (errors < 1.645).sum(),
    }
    return pd.DataFrame([asdict(condition) | result])


def verdict(runs: pd.DataFrame) -> pd.Series:
    clear = runs[runs["is_clear"]]
    return pd.Series(
        {
            "conditions": len(runs),
            "within a nat": (runs["shortfall"] < 1).mean(),
            "clear": len(clear),
            "right count": clear["is_right"].mean(),
            "estimates": clear["estimates"].sum(),
            "over 4 errors off": clear["far_off"].sum() / max(clear["estimates"].sum(), 1),
            "covered at 90%": clear["covered"].sum() / max(clear["estimates"].sum(), 1),
        }
    )


def main() -> None:
    study = Study.from_command_line(__doc__)
    warnings.simplefilter("ignore")
    count, most_rows = (4, 1000) if study.quick else (CONDITIONS, 50_000)
    conditions = (Condition.draw(number, most_rows) for number in range(FIRST, FIRST + count))
    runs = pd.concat([study.step(str(each.number), partial(recover, each)) for each in conditions])
    study.table("conditions", runs)
    study.table("all", verdict(runs).to_frame().T)
    for name in ("family", "structure", "nuisance"):
        table = runs.groupby(name).apply(verdict, include_groups=False)
        study.table(name, table.reset_index())
        figure = Figure(figsize=(7, 3.5), layout="constrained")
        table[["within a nat", "right count", "covered at 90%"]].plot.bar(ax=figure.subplots(), rot=0)
        study.figure(name, figure)


if __name__ == "__main__":
    main()
