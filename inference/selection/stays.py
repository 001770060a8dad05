"""From a finished search over geometric stays to negative-binomial ones, with a shape for each state.

q(shape) is a single point, which climbs a ladder while the bound rises. Geometric stays are the lowest
rung, and several times cheaper, so they find the states.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from ...models.model import Model, Statistics
from ...models.structures.phases import PHASES, PhasedChain
from ...models.tree import Array
from ..posterior.fit import Fit
from ..vbem.tuning import tuned
from .search import Search
from .subjects import relearnt

LADDER = np.array([1, 2, 3, 5, 8, 13, PHASES])

COST = -np.log([0.5, *[0.5 / (len(LADDER) - 1)] * (len(LADDER) - 1)])
"""−log p(rung). Half of the prior is on geometric stays."""

TRIAL_ITERATIONS = 4

FEWEST_STAYS = 2.0
"""A state that is left less often says nothing of a shape."""


def with_shapes(
    model: Model, statistics: Statistics, shapes: Int[Array, " K"], tune: tuple[str, ...]
) -> tuple[Model, Statistics]:
    """Where a trial of other shapes starts. More draws to leave keep the mean stay as it is."""
    assert isinstance(model.structure, PhasedChain)
    factor = np.where(np.eye(len(shapes)), 1, (shapes / model.structure.shapes)[:, None])
    statistics = replace(statistics, transitions=statistics.transitions * factor)
    model = replace(model, structure=replace(model.structure, shapes=shapes))
    # A stickiness that was learnt for the former shapes would hold the odds of leaving where they were.
    return tuned(model, statistics, tuple(name for name in tune if name in vars(model.weights))), statistics


class _Climb:
    """Holds the best `fit` so far and its `rungs`. States that are not `used` keep the lowest."""

    def __init__(self, search: Search, fit: Fit) -> None:
        self.search, self.used = search, search._around(fit).used
        self.rungs = np.zeros(fit.model.capacity, int)
        structure = PhasedChain(fit.model.structure.duration, LADDER[self.rungs])
        self.fit = replace(fit, model=replace(fit.model, structure=structure))
        moves = fit.statistics.transitions
        assert moves is not None
        self.free = self.used & (moves.sum(1) - moves.diagonal() >= FEWEST_STAYS)

    def cost(self, rungs: Int[Array, " K"]) -> float:
        """The KL of q(shapes) from their prior."""
        return COST[rungs][self.used].sum()

    def attempt(self, step: Int[Array, " K"]) -> bool:
        """Move by so many rungs, if that pays."""
        rungs, search = np.clip(self.rungs + step, 0, len(LADDER) - 1), self.search
        if (rungs == self.rungs).all():
            return False
        start = with_shapes(self.fit.model, self.fit.statistics, LADDER[rungs], search.plan.tune)
        trial = search._iterate(
            *start, replace(search.rough, max_iter=min(TRIAL_ITERATIONS, search.rough.max_iter))
        )
        if trial.bound - self.cost(rungs) <= self.fit.bound - self.cost(self.rungs):
            return False
        self.fit, self.rungs = trial, rungs
        return True

    def run(self) -> Fit:
        """All states climb together, since sharper stays of one help the others, and then each alone."""
        while self.attempt(2 * self.free):
            pass
        for alone in np.eye(len(self.rungs), dtype=int)[self.free]:
            # The first rung costs more than the later ones, and must not bar the way to them.
            if not (self.attempt(alone) or (self.rungs @ alone == 0 and self.attempt(2 * alone))):
                alone = -alone
            while self.attempt(alone):
                pass
        # Stays with a typical length tell more of how subjects differ.
        fit = relearnt(self.search, self.fit) if self.fit.model.subjects else self.fit
        fit, cost = self.search._converge(fit), self.cost(self.rungs)
        return replace(
            fit, trace=tuple(each - cost for each in fit.trace), kl_divergence=fit.kl_divergence + cost
        )


def learn_durations(search: Search) -> None:
    """Replace the search's fits. Sizes are taken from one above the best downwards, until the evidence turns.

    Geometric stays tend to need more states, since two in a row imitate one with a typical length.
    """
    fits, best = search.fits, search.best_size
    search.fits, search.vetoed, search.converged = {}, {}, []
    for size in sorted((size for size in fits if size <= best + 1), reverse=True):
        search.progress("Learning the lengths of stays", 1 - size / (best + 2))
        fit = _Climb(search, fits[size]).run()
        in_use = int(search._around(fit).used.sum()) if search.plan.sweep else size
        search.record(fit, in_use)
        search.converged.append(fit)
        if size < best and search.best_size > in_use:
            break
