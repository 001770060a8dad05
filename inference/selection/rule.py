"""The one rule that picks a size, and the table that shows its working. docs/choosing.md explains it.

The evidence of a fit is its bound, or BIC, plus the log of the number of equal modes that q stands for.
The fit with the most evidence wins, unless it is vetoed for twins, a thin state or as a tie.

Fits with twins do count when lags are chosen, or lags would win by standing in for them.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import gammaln, softmax

from ...models.model import Potentials
from ...models.tree import Array
from ..background.effects import Effects
from ..background.tracking import Background
from ..data.rows import SMALL_ROWS
from ..data.shards import Data
from ..posterior.fit import Fit
from ..posterior.learnt_prior import HYPERPRIOR_VARIANCE
from ..vbem.loop import Settings
from ..vbem.starts import are_alike
from ..vbem.step import maximize

TWIN_DIVERGENCE = 0.05
"""Two states whose emissions differ by fewer nats a row are twins: means a third of a deviation apart."""

TIE = 3.0
"""Nats, or odds of twenty. SVI can end two nats short of its optimum, so less does not buy a state."""

HOLDS = 0.5
"""A state or component with fewer rows than this is at its prior, and so equal to any other such."""

HEAVY = 1e7
"""Rows times features per state from which the search is brisk: fewer proposals, and fewer iterations."""

FLOAT_COST = 16
"""In features: each number that a state needs for a row with gaps, since no matrix product gives it."""


@dataclass(frozen=True)
class Plan:
    """What to search. `tune` names the hyperparameters to estimate, as `tuning.tuned` takes them.

    With `resize`, a state that is dropped leaves the model; without, it stays at its prior, as in a
    truncated process or a model of fixed size. A sweep ends at `min_size`. With `distinct`, twins are
    vetoed. It begins at `start`, if that is below the limit. A search whose best fit has `too_many`
    states ends early, for the caller to try a larger one.
    The priors have `prior_share` of their usual weight: under maximum likelihood, next to none.
    With a `level_unit`, the deviation of a background's noise, states are levels: two at one level are twins.
    """

    settings: Settings = field(default_factory=Settings)
    sweep: bool = True
    resize: bool = True
    moves: bool = True
    n_init: int = 1
    min_size: int = 1
    tune: tuple[str, ...] = ()
    bic_penalty: float = 1.0
    distinct: bool = False
    start: int | None = None
    too_many: float = np.inf
    prior_share: float = 1.0
    level_unit: Float[Array, " d"] | None = None


def log_modes(holds: Bool[Array, "... K"]) -> float:
    """ln K! / (K − k)!, summed: the distinct ways to lay the k that hold rows in K exchangeable slots."""
    return float(np.sum(gammaln(holds.shape[-1] + 1) - gammaln((~holds).sum(-1) + 1)))


def chosen(evidence: dict[int, float], tie: float = 0.0) -> int:
    """The smallest size that comes within `tie` of the best."""
    return min(size for size in evidence if evidence[size] >= max(evidence.values()) - tie)


def verdicts(evidence: dict[int, float], tie: float) -> dict[int, dict[str, Any]]:
    """q(m) under a flat prior, and the veto on sizes that lead the chosen one by less than the `tie`."""
    level, shares = evidence[chosen(evidence, tie)], softmax(list(evidence.values())).tolist()
    return {
        size: {"q": q, "veto": "tie" * int(evidence[size] > level)}
        for size, q in zip(evidence, shares, strict=True)
    }


class Rule:
    """Holds the best fit for each size in use in `fits`, and the best that was vetoed in `vetoed`."""

    tie = 0.0
    settled: int | None = None
    """The winner, once tighter evidences have chosen it."""

    def __init__(self, data: Data, plan: Plan) -> None:
        self.data, self.plan, self.limit = data, plan, int(data.model.size)
        self.fits: dict[int, Fit] = {}
        self.vetoed: dict[int, tuple[str, Fit]] = {}
        self._symmetries: dict[int, tuple[Fit, float]] = {}
        self.converged: list[Fit] = []
        """The fits that were iterated to the full tolerance."""
        self.choices: dict[str, Any] = {}
        """What else the evidence chose, such as an order of lags, and its lead over the next best."""
        self.known = np.unique(
            [] if data.rows.known is None else data.rows.known[data.rows.known >= 0]
        ).astype(int)
        self.pinned = int(self.known.max(initial=-1)) + 1
        self.log_rest = 0.0
        family = data.model.emission.split()[1]
        counts = {"spread": family.n_learnt, "mixing_concentration": 1}
        if "emission" in plan.tune:
            counts["emission"] = family.n_hyperparameters
        self.n_learnt = sum(counts.get(name, self.limit > 1) for name in plan.tune) + data.model.n_spreads
        """The hyperparameters that are estimated on the bound. With room for one state, no weight varies."""

    @cached_property
    def work(self) -> float:
        """Of an iteration, for each state, in rows times features."""
        model, emission = self.data.model, self.data.model.emission
        gaps, cost = np.isnan(self.data.sample.design.values[:SMALL_ROWS]), model.cost
        if gaps.any():
            n_patterns = len(np.unique(gaps, axis=0))
            one, two = (emission.floats_per_row(size, n_patterns) for size in (1, 2))
            cost += FLOAT_COST * (two - one)
        # An M-step's factorisations cost about as much as four rows for each statistic of a component.
        return (len(self.data.rows) + 4 * emission.n_statistics / emission.n_components) * cost

    @property
    def is_heavy(self) -> bool:
        return self.work > HEAVY

    @property
    def fewest_rows(self) -> int:
        """Of a state. A likelihood is unbounded on fewer rows than dimensions, so BIC cannot judge it."""
        return self.data.rows.values.shape[1] + 2 if self.plan.settings.point else 0

    def charge(self, size: int) -> float:
        """BIC's (λ/2) · parameters · log N; or Occam's factor for the hyperparameters, which are points."""
        size = size if self.plan.sweep else self.limit
        if not self.plan.settings.point:
            return self.n_learnt / 2 * log(1 + HYPERPRIOR_VARIANCE * size)
        return self.plan.bic_penalty / 2 * self.data.model.n_parameters(size) * log(self.data.n_rows)

    def score(self, fit: Fit, size: int) -> float:
        """The bound or, for point estimates, BIC."""
        return fit.bound + fit.point * fit.kl_divergence - self.charge(size) + self.log_rest

    @cached_property
    def _prior(self) -> Potentials:
        model = next(iter(self.fits.values())).model
        return maximize(model, model.no_statistics(), point=False).potentials

    @cached_property
    def _is_exchangeable(self) -> bool:
        """Whether the prior treats all states the same."""
        if self.data.model.weights.is_elastic:
            return not self.data.model.weights.is_process
        start, moves, coefficients, _ = vars(self._prior).values()
        tables = (
            []
            if moves is None or len(moves) == 1
            else [moves.diagonal(), moves[~np.eye(len(moves), dtype=bool)]]
        )
        return all(map(are_alike, [start, coefficients, *tables]))

    def symmetry(self, fit: Fit) -> float:
        """The log of the number of equal modes, of which q covers one. BIC has no such term.

        States permute unless sticks order them or known labels pin them, and a state's components unless
        the prior tells them apart.
        """
        if fit.point:
            return 0.0
        model, own, total = fit.model, fit.statistics, 0.0
        if self._is_exchangeable:
            holds = (own.rows >= HOLDS) | (self.plan.resize & (np.arange(model.capacity) >= self.pinned))
            total += log_modes(np.delete(holds[: model.size], self.known))
        if model.emission.n_components > 1 and are_alike(self._prior.coefficients[0]):
            total += log_modes(model.emission.occupancy(own.rows, own.emission) >= HOLDS)
        return total

    def evidence(self, size: int) -> float:
        """log q(m), up to a constant."""
        fit = self.fits[size]
        if self._symmetries.get(size, (None,))[0] is not fit:
            self._symmetries[size] = fit, self.symmetry(fit)
        return self.score(fit, size) + self._symmetries[size][1]

    @property
    def best_size(self) -> int:
        return self.settled or chosen({size: self.evidence(size) for size in self.fits}, self.tie)

    @property
    def best(self) -> Fit:
        return self.fits[self.best_size]

    def rest_on(self, baseline: Background | Effects | None, log_rest: float) -> None:
        """Make the fits of a baseline's residuals those of the rows themselves, to whose scores it adds."""
        if baseline is None:
            return
        rested = {fit: replace(fit, baseline=baseline) for fit in [*self.fits.values(), *self.shown.values()]}
        self.fits, self.log_rest = {size: rested[fit] for size, fit in self.fits.items()}, log_rest
        self.vetoed = {size: (why, rested.get(fit, fit)) for size, (why, fit) in self.vetoed.items()}
        self.converged = [rested.get(fit, fit) for fit in self.converged]

    def record(self, fit: Fit, size: int, veto: str = "") -> None:
        held = self.vetoed.get(size, ("", None))[1] if veto else self.fits.get(size)
        if held is None or self.score(fit, size) > self.score(held, size):
            if veto:
                self.vetoed[size] = (veto, fit)
            else:
                self.fits[size] = fit

    @property
    def peak(self) -> tuple[float, Fit]:
        """What an order of lags is judged by. Twins count, or lags would win by standing in for them."""
        twins = [
            (self.score(fit, size), fit)
            for size, (why, fit) in self.vetoed.items()
            if why == "twins" and not fit.point
        ]
        return max([(self.evidence(self.best_size), self.best), *twins], key=lambda each: each[0])

    @property
    def shown(self) -> dict[int, Fit]:
        """The fit behind each row of the table."""
        return dict(sorted(({size: fit for size, (_, fit) in self.vetoed.items()} | self.fits).items()))

    def table(self) -> list[dict[str, Any]]:
        decided, rows = verdicts({size: self.evidence(size) for size in self.fits}, self.tie), []
        for size, fit in self.shown.items():
            why, rival = self.vetoed.get(size, ("", fit))
            row = {
                "size": int(fit.model.size),
                "in_use": size,
                "bic" if fit.point else "elbo": self.score(fit, size),
                "correction": self.symmetry(fit),
                **decided.get(size, {"q": 0.0, "veto": why}),
                "forgone": max(self.score(rival, size) - self.score(fit, size), 0.0),
                "effort": "full" if fit in self.converged else "brisk" if self.is_heavy else "rough",
            }
            rows.append(row | self.choices)
        return rows
