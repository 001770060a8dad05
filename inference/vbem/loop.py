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

FLOAT32_ERROR = 1e-3
"""Float32 is used only while its rounding, in nats a row, stays below this for every component."""


@dataclass(frozen=True)
class Settings:
    """How to iterate. `tol` is the least gain per row that counts; zero never stops early."""

    max_iter: int = 1000
    tol: float = 1e-6
    point: bool = False
    float32: bool = False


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


def iterate(
    data: Data,
    model: Model,
    statistics: Statistics,
    settings: Settings,
    labels: Float[Array, "n K"] | None = None,
    stop: Callable[[list[float]], bool] = lambda trace: False,
) -> Fit:
    """Alternate M- and E-steps from these statistics. `stop` sees the trace, and may end the run."""
    trace: list[float] = []
    dtype = "float32" if settings.float32 else "float64"
    outcome, slack = Outcome.OUT_OF_ITERATIONS, 0.0
    while len(trace) < settings.max_iter:
        posterior, potentials, kl_divergence, _ = maximize(model, statistics, point=settings.point)
        if dtype == "float32":
            allowed = FLOAT32_ERROR * (model.emission.occupancy(statistics.rows, statistics.emission) + 1)
            dtype = "float64" if (_rounding(potentials, statistics, dtype) > allowed).any() else dtype
        parts = data.map(expect, model, potentials, labels, dtype=dtype)
        statistics, labels = (
            functools.reduce(operator.add, (part.statistics for part in parts)),
            parts[0].labels,
        )
        trace.append(float(sum(part.log_normalizer for part in parts) - kl_divergence + data.log_jacobian))
        if not math.isfinite(trace[-1]):
            raise ValueError(
                "The prior is too far from the data's scale for float64. Rescale it, or use the default."
            )
        earlier, slack = slack, 8 * _rounding(potentials, statistics, dtype).sum() + 1e-11 * abs(trace[-1])
        gain = trace[-1] - trace[-2] if len(trace) > 1 else np.inf
        if gain < -(slack + earlier + 1e-9):
            outcome = Outcome.BOUND_FELL
        if settings.tol > 0 and gain < settings.tol * data.n_rows:
            outcome = Outcome.BOUND_FELL if outcome is Outcome.BOUND_FELL else Outcome.CONVERGED
            break
        if stop(trace):
            break
    return Fit(
        model, posterior, potentials, data.scaling, settings.point, statistics,
        trace=tuple(trace), kl_divergence=float(kl_divergence), outcome=outcome, labels=labels,
    )  # fmt: skip
