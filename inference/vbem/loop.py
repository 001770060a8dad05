"""The VBEM loop. With point estimates it is MAP, and under a vanishing prior maximum likelihood.

An accelerator runs many iterations to a call. Otherwise the M-step and the E-step are compiled apart: the
first does not depend on the data's shape, and the second can run wherever a shard lies.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ...models.model import Model, Potentials, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..posterior.fit import Fit, Outcome
from .estep import Expectation, expect
from .squarem import Squarem, are_alike
from .step import MOST_STEPS, Race, Step, maximize, steps

FLOAT32_ERROR = 1e-3
"""Float32 is used only while its rounding, in nats a row, stays below this for every component."""

PRECISE_ROWS = 1000
"""What is left of the bound says how many posterior deviations away the optimum is, however many the rows.

So the tolerance of a final fit stops growing here: by default at 0.001 nats, a twentieth of a deviation.
"""

HALVINGS = 12

CALL_WORK = 2e9
"""Rows times states times features in one call: about half a second, after which Ctrl-C is heard."""

NO_RACE = Race()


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


def _rounding(potentials: Potentials, statistics: Statistics, dtype: str) -> Float[Array, "K M"]:
    """Roughly, the most that each component's share of the bound can lose to cancellation."""
    terms = np.abs(potentials.coefficients * statistics.emission)
    return np.finfo(dtype).eps * terms.sum(-1).reshape(len(terms), -1)


class _Stepper:
    """Takes steps in float32 for as long as that is safe. Its bounds are in scaled units."""

    def __init__(self, data: Data, model: Model, settings: Settings) -> None:
        self.data, self.model, self.point = data, model, settings.point
        self.dtype = "float32" if settings.float32 else "float64"
        is_plain = model.is_conjugate and not (model.weights.has_inputs or model.structure.keeps_labels)
        self.shard = data.whole_shard if is_plain and not settings.float32 else None
        self.most = int(np.clip(CALL_WORK / data.work(model), 1, MOST_STEPS))

    def slack(self, step: Step) -> float:
        """The rounding error of its bound."""
        cancelled = _rounding(step.maximum.potentials, step.statistics, self.dtype).sum()
        return 8 * cancelled + 1e-11 * (abs(step.elbo) + abs(self.data.log_jacobian)) + 1e-9

    def step(self, before: Statistics, labels: Float[Array, "n K"] | None = None) -> Step:
        if self.shard is not None:
            return self.several(before, labels, [], 1, 0.0, NO_RACE)[0]
        best = maximize(self.model, before, point=self.point)
        if self.dtype == "float32":
            allowed = FLOAT32_ERROR * (self.model.emission.occupancy(before.rows, before.emission) + 1)
            if (_rounding(best.potentials, before, self.dtype) > allowed).any():
                self.dtype = "float64"
        parts = self.data.map(expect, self.model, best.potentials, labels, dtype=self.dtype)
        after = functools.reduce(operator.add, (part.statistics for part in parts))
        total = sum(part.log_normalizer for part in parts)
        return Step(before, best, Expectation(total, after, parts[0].labels))

    def several(
        self,
        before: Statistics,
        labels: Float[Array, "n K"] | None,
        trace: list[float],
        most: int,
        least_gain: float,
        race: Race,
    ) -> tuple[Step, list[float]]:
        """The last of up to `most` steps that follow a `trace`, and their bounds."""
        if self.shard is None:
            now = self.step(before, labels)
            return now, [float(now.elbo)]
        so_far = (trace[-1] if trace else -np.inf, len(trace), min(most, self.most))
        now, bounds, count = steps(
            self.shard, self.model, before, *so_far, least_gain, race, point=self.point
        )
        return now, bounds[:count].tolist()

    def damped(self, last: Step, now: Step) -> Step:
        """Without conjugacy a step follows the natural gradient, and is halved until the bound holds."""
        for _ in range(HALVINGS):
            if now.elbo >= last.elbo - self.slack(last) - self.slack(now):
                return now
            now = self.step((last.before + now.before) * 0.5, last.expectation.labels)
        return last

    def leapt(self, leap: Statistics) -> Step:
        """An extrapolation may land where no distribution has such statistics."""
        with np.errstate(all="ignore"):
            landed = self.step(leap)
            return self.step(landed.statistics) if math.isfinite(landed.elbo) else landed


def iterate(
    data: Data,
    model: Model,
    statistics: Statistics,
    settings: Settings,
    labels: Float[Array, "n K"] | None = None,
    goal: float = np.nan,
    progress: Callable[[int], None] = lambda n_steps: None,
) -> Fit:
    """Alternate M- and E-steps from these statistics. A run ends early if it passes a `goal`, or cannot."""
    stepper, squarem, outcome = _Stepper(data, model, settings), Squarem(), Outcome.OUT_OF_ITERATIONS
    race, least_gain = Race(goal - data.log_jacobian, float(settings.max_iter)), settings.tol * data.n_rows
    is_accelerated = settings.to_optimum and settings.tol > 0 and not model.structure.keeps_labels
    least_left = settings.tol * min(data.n_rows, PRECISE_ROWS) if is_accelerated else least_gain
    statistics, trace, last, slack = model.completed(statistics), list[float](), None, 0.0
    while True:
        most = 1 if is_accelerated else settings.max_iter - len(trace)
        now, bounds = stepper.several(statistics, labels, trace, most, least_gain, race)
        if last and not model.is_conjugate and are_alike(last.before, last.statistics):
            now = stepper.damped(last, now)
            bounds = [float(now.elbo)]
        trace += bounds
        if not math.isfinite(trace[-1]):
            raise ValueError(
                "The prior is too far from the data's scale for float64. Rescale it, or use the default."
            )
        gain = left = trace[-1] - trace[-2] if len(trace) > 1 else np.inf
        earlier, slack = slack, stepper.slack(now)
        if gain < -slack - max(earlier, slack):
            outcome = Outcome.BOUND_FELL
        if is_accelerated and last and gain > 0 and are_alike(last.before, now.statistics):
            leap, left = squarem.leap(last.before, last.statistics, now.statistics), gain * squarem.slowness
            if left >= least_left and gain < least_gain:
                stepper.dtype = "float64"
            if left >= least_left and leap is not None and len(trace) < settings.max_iter:
                landed = stepper.leapt(leap)
                if squarem.judge(landed.elbo > now.elbo):
                    now = landed
                    trace.append(float(now.elbo))
        progress(len(trace))
        if settings.tol > 0 and left < least_left:
            outcome = Outcome.BOUND_FELL if outcome is Outcome.BOUND_FELL else Outcome.CONVERGED
            break
        if len(trace) >= settings.max_iter or race.is_decided(trace[-1], gain, len(trace)):
            break
        last, statistics, labels = now, now.statistics, now.expectation.labels
    posterior, potentials, kl_divergence, _ = now.maximum
    return Fit(
        model, posterior, potentials, data.scaling, settings.point, now.statistics,
        trace=tuple(bound + data.log_jacobian for bound in trace), kl_divergence=float(kl_divergence),
        outcome=outcome, labels=now.expectation.labels,
    )  # fmt: skip
