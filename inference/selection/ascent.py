"""The search over sizes for SVI: upwards from the smallest, since each size costs a whole run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ...models.emissions.base import Emission
from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..posterior.decode import best_path
from ..posterior.fit import Fit
from ..vbem import slots
from ..vbem.starts import cluster_groups, first_labels, statistics_of
from ..vbem.step import joint_evidence
from ..vbem.tuning import tuned
from .rule import TIE, Plan
from .search import Progress, Search

PATIENCE = 2
"""Sizes in a row that must fail to beat the best. One alone may just have had a poor start."""

CANDIDATES = 6
"""Fresh clusterings among which a start is chosen. Each costs about as much as ten steps."""


def climb(sizes: Iterable[int], evidence_at: Callable[[int], float], tie: float = TIE) -> None:
    """Call `evidence_at` for one size after another, until the evidence has clearly turned."""
    best, misses = -np.inf, 0
    for size in sizes:
        evidence = evidence_at(size)
        best, misses = (evidence, 0) if evidence > best + tie else (best, misses + 1)
        if misses == PATIENCE:
            return


class _Start(NamedTuple):
    """Hard labels for the sample, and the log evidence of the data and these labels together."""

    score: float
    labels: Int[Array, " n"]
    model: Model
    statistics: Statistics


class Ascent(Search):
    """`train` fits a model from the statistics of a clustering. No start has seen an iteration of VBEM."""

    tie = TIE

    def __init__(
        self,
        train: Callable[[Model, Statistics], Fit],
        data: Data,
        plan: Plan,
        rng: np.random.Generator,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(data, plan, rng, progress)
        self.train = train
        self.priors: dict[int, Emission] = {}
        """By size, where VBEM has learnt one, so that both methods fit the same model."""
        self.starts: dict[int, list[_Start]] = {}
        self.labels: dict[int, Int[Array, " n"]] = {}

    @property
    def first_size(self) -> int:
        """Gradients are slow to merge states, so a further start has no more than the best fit so far."""
        return self.best_size if self.fits else self.limit

    def run(self, labels: Int[Array, " n"] | None = None) -> "Ascent":
        if labels is not None:
            self._train(self._scored(labels, max(int(labels.max()) + 1, self.pinned)))
            return self
        sizes = range(max(self.plan.min_size, self.pinned), min(self.limit, len(self.data.rows)) + 1)
        if self.plan.sweep:
            climb(sizes, lambda size: self._train(self._starts(size)[0]))
        else:
            self._train(self._starts(self.limit)[0])
            if self.plan.moves and self.plan.settings.tol > 0:
                # Gradients are slow to empty a spare state, so one start leaves it empty from the first.
                climb(sizes, lambda size: self._starts(size)[0].score)
                if (size := max(self.starts, key=lambda size: self.starts[size][0].score)) < self.limit:
                    self._train(self.starts[size][0])
        for start in self._starts(self.best_size)[1 : self.plan.n_init]:
            self._train(start)
        if self.plan.tune:
            self.run(self.labels[self.best_size])
        return self

    def _starts(self, size: int) -> list[_Start]:
        """Distinct clusterings into `size` states, the most probable first."""
        if size not in self.starts:
            scored = (self._scored(labels, size) for labels in self._clusterings(size))
            distinct = {round(start.score, 6): start for start in scored}
            self.starts[size] = [distinct[score] for score in sorted(distinct, reverse=True)]
        return self.starts[size]

    def _clusterings(self, size: int) -> Iterator[Int[Array, " n"]]:
        for attempt in range(1 if size == 1 else max(CANDIDATES, self.plan.n_init)):
            yield first_labels(self.data, size, attempt, self.rng)
        # k-means alone grows ever less likely to find all the clusters, so also split each of the last size.
        if (smaller := self.labels.get(size - 1)) is None:
            return
        model, rows = self.data.model, self.data.sample.design
        points, blocks = model.emission.locate(rows.values), rows.blocks(model.structure.duration)
        for state in np.unique(smaller):
            index, labels = np.flatnonzero(smaller == state), smaller.copy()
            half = cluster_groups(points[index], rows.weights[index] + 1e-300, blocks[index], 2, self.rng)
            labels[index[half == 1]] = size - 1
            yield labels if rows.known is None else np.where(rows.known < 0, labels, rows.known)

    def _scored(self, labels: Int[Array, " n"], size: int) -> _Start:
        size = size if self.plan.resize else self.limit
        model = replace(self.data.model, size=size, position=np.arange(max(slots.capacity_for(size), 8)))
        if self.priors:
            model = replace(model, emission=self.priors[min(self.priors, key=lambda each: abs(each - size))])
        statistics = statistics_of(self.data, model, labels, self.rng)
        if model.weights.is_process:
            model = replace(model, position=slots.ranks(-statistics.entries))
        return _Start(joint_evidence(model, statistics), labels, model, statistics)

    def _train(self, start: _Start) -> float:
        """Record a fit under its size in use, and return its evidence if no fit had that size before."""
        self.progress(
            f"SVI from {len(np.unique(start.labels))} states", len(self.fits) / (len(self.fits) + 3)
        )
        fit = self.train(tuned(start.model, start.statistics, self.plan.tune), start.statistics)
        labels = self.data.sample_of(best_path(self.data, fit.model, fit.potentials))
        used = np.union1d(labels, np.arange(self.pinned))
        size = len(used) if self.plan.sweep else self.limit
        is_new = size not in self.fits
        if self.plan.resize and size < fit.model.size and self.fits:
            return -np.inf
        fit = replace(fit, statistics=statistics_of(self.data, fit.model, labels, self.rng))
        veto = "twins" if self.fits and self._has_twins(self._around(fit)) else ""
        self.record(fit, size, veto)
        self.converged.append(fit)
        if self.fits.get(size) is not fit:
            return -np.inf
        self.labels[size] = np.searchsorted(used, labels)
        return self.evidence(size) if is_new else -np.inf
