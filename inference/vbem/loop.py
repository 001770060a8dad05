"""The VBEM loop. With point estimates it is MAP, and under a vanishing prior maximum likelihood.

Its whole state is the statistics. The M-step and the E-step are compiled apart: the first does not
depend on the data's shape, and the second can run wherever a shard lies.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...models.model import Factors, Model, Potentials, Statistics
from ...models.tree import Array
from ..compiled import compiled
from ..data.shards import Data
from ..posterior.fit import Fit, Outcome
from .estep import expect
from .squarem import Squarem, are_alike

FLOAT32_ERROR = 1e-3
"""Float32 is used only while its rounding, in nats a row, stays below this for every component."""

PRECISE_ROWS = 1000
"""What is left of the bound says how many posterior deviations away the optimum is, however many the rows.

So the tolerance of a final fit stops growing here: by default at 0.001 nats, a twentieth of a deviation.
"""

HALVINGS = 12


@dataclass(frozen=True)
class Settings:
    """How to iterate. `tol` is the least gain per row that counts; zero never stops early.

    With `to_optimum` the steps are extrapolated, and `tol` applies to all that is still to be gained.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    point: bool = False
    float32: bool = False
    to_optimum: bool = False


class Maximum(NamedTuple):
    """The best q(θ) for given statistics. `evidence` is each state's emission term in the bound."""

    posterior: Factors
    potentials: Potentials
    kl_divergence: Float[Array, ""]
    evidence: Float[Array, " K"]


@compiled(on="parameters")
def maximize(model: Model, statistics: Statistics, *, point: bool) -> Maximum:
    prior = model.prior()
    posterior = prior.update(statistics)
    potentials = posterior.potentials(point)
    evidence = (potentials.coefficients * statistics.emission).reshape(model.capacity, -1).sum(1)
    evidence -= posterior.emission.kl_divergence(prior.emission, point)
    return Maximum(posterior, potentials, posterior.kl_divergence(prior, point), evidence)


def joint_evidence(model: Model, statistics: Statistics, point: bool = False) -> float:
    """The log evidence of the data together with labels that have these statistics."""
    best = maximize(model, statistics, point=point)
    return float(best.potentials.dot(statistics) - best.kl_divergence)


def _rounding(potentials: Potentials, statistics: Statistics, dtype: str) -> Float[Array, "K M"]:
    """Roughly, the most that each component's share of the bound can lose to cancellation."""
    terms = np.abs(potentials.coefficients * statistics.emission)
    return np.finfo(dtype).eps * terms.sum(-1).reshape(len(terms), -1)


class _Iterate(NamedTuple):
    """q(θ) from the statistics `before`, and the E-step under it. `slack` is its bound's rounding error."""

    before: Statistics
    maximum: Maximum
    statistics: Statistics
    labels: Float[Array, "n K"] | None
    bound: float
    slack: float

    def fell_from(self, earlier: "_Iterate") -> bool:
        return not self.bound >= earlier.bound - (self.slack + earlier.slack + 1e-9)


class _Stepper:
    """Takes steps in float32 for as long as that is safe."""

    def __init__(self, data: Data, model: Model, settings: Settings) -> None:
        self.data, self.model, self.point = data, model, settings.point
        self.dtype = "float32" if settings.float32 else "float64"

    def step(self, before: Statistics, labels: Float[Array, "n K"] | None) -> _Iterate:
        best = maximize(self.model, before, point=self.point)
        if self.dtype == "float32":
            allowed = FLOAT32_ERROR * (self.model.emission.occupancy(before.rows, before.emission) + 1)
            if (_rounding(best.potentials, before, self.dtype) > allowed).any():
                self.dtype = "float64"
        parts = self.data.map(expect, self.model, best.potentials, labels, dtype=self.dtype)
        after = functools.reduce(operator.add, (part.statistics for part in parts))
        bound = float(
            sum(part.log_normalizer for part in parts) - best.kl_divergence + self.data.log_jacobian
        )
        slack = 8 * _rounding(best.potentials, after, self.dtype).sum() + 1e-11 * abs(bound)
        return _Iterate(before, best, after, parts[0].labels, bound, slack)

    def after(self, last: _Iterate) -> _Iterate:
        """Without conjugacy a step follows the natural gradient, and is halved until the bound holds."""
        now = self.step(last.statistics, last.labels)
        if self.model.is_conjugate or not are_alike(last.before, last.statistics):
            return now
        for _ in range(HALVINGS):
            if not now.fell_from(last):
                return now
            now = self.step((last.before + now.before) * 0.5, last.labels)
        return last


def iterate(
    data: Data,
    model: Model,
    statistics: Statistics,
    settings: Settings,
    labels: Float[Array, "n K"] | None = None,
    stop: Callable[[list[float]], bool] = lambda trace: False,
) -> Fit:
    """Alternate M- and E-steps from these statistics. `stop` sees the trace, and may end the run."""
    stepper, squarem = _Stepper(data, model, settings), Squarem()
    now = stepper.step(model.completed(statistics), labels)
    trace, outcome = [now.bound], Outcome.OUT_OF_ITERATIONS
    least_gain = settings.tol * data.n_rows
    least_left = settings.tol * min(data.n_rows, PRECISE_ROWS)
    is_accelerated = settings.to_optimum and settings.tol > 0 and not model.structure.keeps_labels
    while math.isfinite(now.bound) and not stop(trace) and len(trace) < settings.max_iter:
        last, now = now, stepper.after(now)
        trace.append(now.bound)
        if now.fell_from(last):
            outcome = Outcome.BOUND_FELL
        gain = left = now.bound - last.bound
        if is_accelerated and gain > 0 and are_alike(last.before, now.statistics):
            leap = squarem.leap(last.before, last.statistics, now.statistics)
            left = gain * squarem.slowness
            if left >= least_left and gain < least_gain:
                stepper.dtype = "float64"
            if left >= least_left and leap is not None and len(trace) < settings.max_iter:
                with np.errstate(all="ignore"):
                    landed = stepper.step(leap, None)
                    landed = stepper.step(landed.statistics, None) if math.isfinite(landed.bound) else landed
                if squarem.judge(landed.bound > now.bound):
                    now = landed
                    trace.append(now.bound)
        if settings.tol > 0 and left < (least_left if is_accelerated else least_gain):
            outcome = Outcome.BOUND_FELL if outcome is Outcome.BOUND_FELL else Outcome.CONVERGED
            break
    if not math.isfinite(now.bound):
        raise ValueError(
            "The prior is too far from the data's scale for float64. Rescale it, or use the default."
        )
    posterior, potentials, kl_divergence, _ = now.maximum
    return Fit(
        model, posterior, potentials, data.scaling, settings.point, now.statistics,
        trace=tuple(trace), kl_divergence=float(kl_divergence), outcome=outcome, labels=now.labels,
    )  # fmt: skip
