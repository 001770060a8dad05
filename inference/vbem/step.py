"""One iteration as a pure function, and a loop of them that stays on the device.

The whole state is the statistics. `step` can be batched, looped and, in forward mode, differentiated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.emissions.base import Emission
from ...models.model import Factors, Model, Potentials, Statistics
from ...models.tree import Array
from ..compiled import compiled
from ..data.rows import Shard
from .estep import Expectation, expect

MOST_STEPS = 128
"""In one call."""

CANDIDATES, FEW_STATISTICS = 64, 100
"""So many states are scored in one call, if each has so few statistics that the call is most of its cost."""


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


@compiled(on="parameters")
def _evidences(prior: Emission, statistics: Float[Array, "G K *F"], *, point: bool) -> Float[Array, "G K"]:
    def evidence(own: Float[Array, "K *F"]) -> Float[Array, " K"]:
        posterior = prior.update(own)
        expected = (posterior.coefficients(point) * own).reshape(len(own), -1).sum(1)
        return expected - posterior.kl_divergence(prior, point)

    return jax.vmap(evidence)(statistics)


def state_evidences(
    prior: Emission, statistics: Float[Array, "S *F"], capacity: int, point: bool = False
) -> Float[Array, " S"]:
    """The emission term of the bound for many candidate states. They take the slots' priors in turn."""
    groups = -(-CANDIDATES // capacity) if prior.n_statistics <= FEW_STATISTICS else 1
    calls = -(-len(statistics) // (groups * capacity))
    batches = np.resize(statistics, (calls, groups, capacity, *statistics.shape[1:]))
    return np.ravel([_evidences(prior, batch, point=point) for batch in batches])[: len(statistics)]


def joint_evidence(model: Model, statistics: Statistics, point: bool = False) -> float:
    """The log evidence of the data together with labels that have these statistics."""
    best = maximize(model, statistics, point=point)
    return float(best.potentials.dot(statistics) - best.kl_divergence)


class Step(NamedTuple):
    """q(θ) from the statistics `before`, and the E-step under it."""

    before: Statistics
    maximum: Maximum
    expectation: Expectation

    @property
    def statistics(self) -> Statistics:
        return self.expectation.statistics

    @property
    def elbo(self) -> Float[Array, ""]:
        """In scaled units."""
        return self.expectation.log_normalizer - self.maximum.kl_divergence


def step(shard: Shard, model: Model, statistics: Statistics, point: bool = False) -> Step:
    """An M-step and an E-step on rows that are one shard. Traced."""
    best = maximize.__wrapped__(model, statistics, point=point)  # type: ignore[attr-defined]
    found = expect.__wrapped__(shard, model, best.potentials, None, dtype="float64")  # type: ignore[attr-defined]
    return Step(statistics, best, found)


class Race(NamedTuple):
    """A run is over once it passes the `goal`, or would need more than `patience` steps to at its pace."""

    goal: float = float("nan")
    patience: float = 0.0

    def is_decided(self, bound: Array, gain: Array, n_steps: Array) -> Bool[Array, ""]:
        return (bound > self.goal) | ((n_steps > 2) & (self.goal - bound > self.patience * gain))


@compiled(on="rows")
def steps(
    shard: Shard,
    model: Model,
    statistics: Statistics,
    elbo: float,
    done: int,
    most: int,
    least_gain: float,
    race: Race,
    *,
    point: bool,
) -> tuple[Step, Float[Array, " MOST_STEPS"], Int[Array, ""]]:
    """Go on from a run of `done` steps that stands at `elbo`, for as long as each step gains enough.

    Returns the last step, the bounds, and their number.
    """
    # As a function of its own, it is traced once for its shapes and for the loop.
    advance = jax.jit(lambda before: step(shard, model, before, point))

    def goes_on(carry: tuple) -> Bool[Array, ""]:
        _, _, count, bound, gain = carry
        is_open = (gain >= least_gain) & ~race.is_decided(bound, gain, done + count)
        return (count == 0) | ((count < most) & is_open)

    def body(carry: tuple) -> tuple:
        last, trace, count, bound, _ = carry
        now = advance(last.statistics)
        return now, trace.at[count].set(now.elbo), count + 1, now.elbo, now.elbo - bound

    empty = jax.tree.map(jnp.zeros_like, advance.eval_shape(statistics))
    first = empty._replace(expectation=empty.expectation._replace(statistics=statistics))
    return jax.lax.while_loop(goes_on, body, (first, jnp.zeros(MOST_STEPS), 0, elbo, 0 * elbo))[:3]
