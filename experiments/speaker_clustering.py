"""Valente and Wellekens' comparison of ML, MAP and variational Bayes for speaker clustering.

Every system is one model, blocks of 2 s with a mixture for each cluster, swept from too many clusters
down to one. They differ only in how it is fitted and how the size is chosen.

That is `HMM(blocks=True, min_duration=200, n_mix=15, covariance_type="diag")` on 12 LPCC, from `ward_start`
and 30 clusters, with one seed. "Known" is a separate fit that starts with the speakers plus one cluster for
non-speech, and "best" is the size of the sweep with the highest K. The priors are:

- flat and strong: τ = 0.001 and 300, which set λ0 = ξ0 = τ, ν0 = d − 1 + τ and Φ0 = τ I on standardised
  features. Each dimension takes the Wishart's marginal. The paper sets ρ0 to τ as well, but ρ0 is a location,
  so here it is the data's mean. Φ0 = 300 I holds each Gaussian near the variance of the whole show.
- optimised: the flat one, with its strengths then optimised on the free energy.
- adapted: 15 Gaussians from 223 other readers, each worth 16 frames.

In the shows nobody overlaps, and each speaker has a microphone of their own. An interrupted run resumes.
"""

import time
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics.cluster import contingency_matrix

import vbem
from experiments.study import Study
from vbem.speech import lpcc, read_audio, read_rttm, ward_start

D, BLOCK, PER_SECOND = 12, 200, 100
FLAT, STRONG, RELEVANCE = 1e-3, 300.0, 16.0
PENALTIES = (1, 2, 3)
SYSTEMS = ("ML", "MAP strong", "VB flat", "VB strong", "VB optimised", "MAP adapted", "VB adapted")
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"


@dataclass(frozen=True, eq=False)
class Show:
    """The features of a show, and who speaks in each frame: 0 is nobody."""

    study: Study
    name: str

    @cached_property
    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        length = (180 if self.study.quick else 1800) * PER_SECOND
        if self.study.data is None:
            return synthetic(3 if self.study.quick else int(self.name[-2:]), length, seed=int(self.name[-2:]))
        features = lpcc(read_audio(self.study.data / "shows" / f"{self.name}.opus"))
        truth, numbers = np.zeros(len(features), int), {"nobody": 0}
        for start, end, who, _ in read_rttm(self.study.data / "shows" / "turns")[self.name]:
            truth[round(start * PER_SECOND) : round(end * PER_SECOND)] = numbers.setdefault(who, len(numbers))
        return (features[:length], truth[:length]) if self.study.quick else (features, truth)

    @property
    def largest(self) -> int:
        return 8 if self.study.quick else 30

    def start(self, size: int) -> np.ndarray:
        return ward_start(self.frames[0], size)

    def purity(self, labels: np.ndarray) -> dict[str, float]:
        """Equations 33 to 35."""
        table = contingency_matrix(labels, self.frames[1]).astype(float)
        speech = table[:, np.unique(self.frames[1]) > 0]
        acp = ((table**2).sum(1) / table.sum(1)).sum() / table.sum()
        asp = ((speech**2).sum(0) / speech.sum(0)).sum() / speech.sum()
        return {"clusters": len(table), "acp": acp, "asp": asp, "K": np.sqrt(acp * asp)}


def synthetic(speakers: int, length: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight sounds that all share, which each speaker, and the non-speech, shifts a little."""
    sounds, rng = np.random.default_rng(0).normal(size=(8, D)), np.random.default_rng(seed)
    turns = rng.integers(3 * PER_SECOND, 20 * PER_SECOND, length // PER_SECOND)
    truth = np.repeat(rng.integers(speakers + 1, size=len(turns)), turns)[:length]
    shifts, sound = (
        rng.normal(0, 0.3, (speakers + 1, 8, D)),
        np.repeat(rng.integers(8, size=length), 5)[:length],
    )
    return sounds[sound] + shifts[truth, sound] + rng.normal(0, 0.6, (length, D)), truth


@lru_cache
def background(study: Study, size: int) -> vbem.GMM:
    """A mixture of voices that are in no show."""
    if study.data is None:
        features = synthetic(50, 50_000, seed=1)[0]
    else:
        files = sorted((study.data / "readings").glob("*.opus"))[: 20 if study.quick else None]
        features = np.concatenate([lpcc(read_audio(file))[::4] for file in files])
    return vbem.GMM(size, covariance_type="diag", moves=False, tol=1e-4).fit(features)


def estimator(show: Show, system: str, **size: Any) -> vbem.HMM:
    """The paper's priors tie everything to one strength τ. Here they are in the features' own units."""
    features, n_mix = show.frames[0], 4 if show.study.quick else 15
    tau = STRONG if "strong" in system else FLAT
    prior = vbem.GaussianPrior(features.mean(0), tau, D - 1 + tau, tau * features.var(0))
    settings: dict[str, Any] = {"prior": prior, "concentration": tau}
    if "optimised" in system:
        settings |= {"optimize_prior": True, "concentration": "auto"}
    if "adapted" in system:
        prior = vbem.GaussianPrior.from_background(background(show.study, n_mix), RELEVANCE)
        settings = {"prior": prior, "concentration": RELEVANCE}
    method = {"ML": "ml", "MAP": "map", "VB": "vbem"}[system.split()[0]]
    topology = {"blocks": True, "min_duration": BLOCK, "n_mix": n_mix, "covariance_type": "diag"}
    return vbem.HMM(method=method, moves=False, tol=1e-4, **topology, **settings).set_params(**size)


def sizes(show: Show, system: str) -> pd.DataFrame:
    """A row for each size of a sweep. BIC is linear in λ, so one sweep serves them all."""
    sweep, rows = estimator(show, system, max_states=show.largest), []
    sweep.fit(show.frames[0], initial_labels=show.start(show.largest))
    for size, correction in sweep.selection_[["in_use", "correction"]].itertuples(index=False):
        fit = sweep.at_size(size, show.frames[0])
        if system.startswith("VB"):
            scores = {"free energy": fit.elbo_ + correction}
        else:
            charge = fit.log_likelihood_ - fit.bic_
            scores = {f"BIC {penalty}": fit.log_likelihood_ - penalty * charge for penalty in PENALTIES}
        rows.append(show.purity(fit.labels_) | scores)
    return pd.DataFrame(rows)


def known(show: Show, system: str) -> pd.DataFrame:
    """A fit that starts with the true size: the speakers, and one more for non-speech."""
    size = len(np.union1d(show.frames[1], [0]))
    fit = estimator(show, system, n_states=size).fit(show.frames[0], initial_labels=show.start(size))
    return pd.DataFrame([show.purity(fit.labels_)])


def survivors(show: Show, system: str) -> pd.DataFrame:
    """The frames of each cluster, and how many of its Gaussians keep at least one.

    Pruning is slow, so this runs far longer at the largest size than a sweep does.
    """
    model = estimator(show, system, n_states=show.largest, tol=0, max_iter=100)
    fit = model.fit(show.frames[0], initial_labels=show.start(show.largest))
    counts = (fit.posterior_.mixing.concentration - fit.concentration)[~fit.pruned_]
    return pd.DataFrame({"frames": counts.sum(1), "gaussians": (counts >= 1).sum(1)})


def cost(show: Show, system: str) -> pd.DataFrame:
    """Processor time of an iteration: the difference between a long fit and a short one, once compiled."""

    def seconds(iterations: int) -> float:
        model, start = estimator(show, system, n_states=8, tol=0, max_iter=iterations), show.start(8)
        began = time.process_time()
        model.fit(show.frames[0], initial_labels=start)
        return time.process_time() - began

    _, short, long = seconds(2), seconds(2), seconds(42)
    return pd.DataFrame({"seconds per iteration": [(long - short) / 40]})


def results(swept_sizes: pd.DataFrame, known_sizes: pd.DataFrame) -> pd.DataFrame:
    """Tables 1 to 3 and their further rows: the known, the best and the selected size of each system."""
    rows = [known_sizes.assign(size="known")]
    for criterion in ("K", "free energy", *(f"BIC {penalty}" for penalty in PENALTIES)):
        chosen = swept_sizes.dropna(subset=criterion).groupby(["show", "system"])[criterion].idxmax()
        rows.append(swept_sizes.loc[chosen].assign(size="best" if criterion == "K" else criterion))
    table = pd.concat(rows)[["system", "size", "show", "clusters", "acp", "asp", "K"]]
    return table.sort_values("system", key=lambda names: names.map(SYSTEMS.index), kind="stable")


def against_size(table: pd.DataFrame, criteria: list[str], title: str) -> Figure:
    """For each show, K above and the criteria below, each with its maximum marked."""
    figure = Figure(figsize=(1.5 + 3 * table["show"].nunique(), 5.5), layout="constrained")
    axes = figure.subplots(2, table["show"].nunique(), sharex=True, sharey="row", squeeze=False)
    for (top, bottom), (name, rows) in zip(axes.T, table.groupby("show"), strict=True):
        top.plot(rows["clusters"], rows["K"], ".-", color=GREEN)
        for criterion, colour, dashes in zip(criteria, (BLUE, ORANGE, PINK), ("-", "--", ":"), strict=False):
            below = (rows[criterion] - rows[criterion].max()) / 1000
            label = criterion.replace("BIC ", "BIC, λ = ")
            bottom.plot(rows["clusters"], below, dashes, color=colour, label=label)
            for each in (top, bottom):
                each.axvline(rows["clusters"][below.idxmax()], color=colour, linestyle=dashes, linewidth=1)
        top.set_title(str(name))
        bottom.set_xlabel("clusters")
    axes[0, 0].set_ylabel("K")
    axes[1, 0].set_ylabel("below the maximum, 1,000 nats")
    axes[1, 0].legend(loc="lower right")
    figure.suptitle(title)
    return figure


def pruning(table: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.subplots(1, table["system"].nunique(), sharex=True, sharey=True)
    for each, (system, rows) in zip(axes, table.groupby("system"), strict=True):
        each.semilogx(rows["frames"], rows["gaussians"], "o", color=BLUE, alpha=0.4)
        each.set(title=system, xlabel="frames in the cluster", ylim=(0, table["gaussians"].max() + 1))
    axes[0].set_ylabel("Gaussians that keep a frame")
    figure.suptitle(title)
    return figure


def main() -> None:
    study = Study.from_command_line(__doc__)
    names = ["show07"] if study.quick else ["show07", "show13", "show15", "show21"]
    shows = [Show(study, name) for name in names]
    tables: dict[str, list[pd.DataFrame]] = {"sizes": [], "known": [], "survivors": [], "cost": []}
    for system in SYSTEMS:
        for show in shows:
            is_detailed = system in ("ML", "VB flat") and show is shows[0]
            for step in (sizes, known, survivors, cost) if is_detailed else (sizes, known):
                name = f"{show.name}-{system.replace(' ', '-')}-{step.__name__}"
                table = study.step(name, partial(step, show, system))
                tables[step.__name__].append(table.assign(show=show.name, system=system))
    by_size, at_known, gaussians, costs = (pd.concat(each, ignore_index=True) for each in tables.values())

    by_size.to_csv(study.out / "sizes.csv", index=False)
    gaussians.to_csv(study.out / "gaussians.csv", index=False)
    table = results(by_size, at_known)
    study.table("results", table)
    study.table("means", table.groupby(["system", "size"], sort=False).mean(numeric_only=True).reset_index())
    study.table("cost", costs[["system", "seconds per iteration"]])

    note = "assembled shows" if study.data else "synthetic features"
    flat, ml = (by_size[by_size["system"] == system] for system in ("VB flat", "ML"))
    study.figure("free_energy", against_size(flat, ["free energy"], f"VB with the flat prior ({note})"))
    study.figure("bic", against_size(ml, [f"BIC {each}" for each in PENALTIES], f"ML with BIC ({note})"))
    study.figure("gaussians", pruning(gaussians, f"Surviving Gaussians in {names[0]} ({note})"))


if __name__ == "__main__":
    main()
