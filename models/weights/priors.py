"""Priors over the weights of the labels: those that labels are drawn from afresh, and the transitions."""

from abc import ABC, abstractmethod
from dataclasses import field, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..tree import Array, pytree, static, stored
from .beta import ConstrainedWeights, Weights
from .intensities import Intensities, Jumps
from .logit import Predictors, SharedLogit, message_of


class WeightPrior(ABC):
    """Gives `Weights`, or what stands in for them, for slots that lie at `position` along the stick.

    Of the slots, `size` exist. The first or only label may be a logit of the `membership` predictors, and
    the transitions may be limited to the `allowed` moves.
    """

    is_process: ClassVar[bool] = False
    """Whether the size is a mere truncation, within which the order of the states matters."""
    membership: Predictors | None = None
    allowed: Bool[Array, "K K"] | None = None

    @property
    def is_elastic(self) -> bool:
        """Whether it serves any size, and treats a state the same in any slot."""
        return self.allowed is None

    @property
    def has_inputs(self) -> bool:
        """Whether any weights vary from row to row."""
        return self.membership is not None

    def n_parameters(self, size: int) -> int:
        """Free parameters of the transitions."""
        return size * (size - 1) if self.allowed is None else int(self.allowed.sum()) - size

    def statistics_of(self, moves: Float[Array, "K K"], exists: Bool[Array, " K"]) -> Any:
        """*Host.* What an E-step would add to these counts, roughly, if the transitions vary by row."""
        return None

    def reordered(self, order: Int[Array, " size"]) -> Self:
        """*Host.* The same prior, in which state k is the former `order[k]`."""
        return self

    @abstractmethod
    def start(self, position: Int[Array, " K"], size: Array) -> Weights: ...

    @abstractmethod
    def transitions(self, position: Int[Array, " K"], size: Array) -> Any: ...


@stored("dirichlet weights")
@pytree
class Dirichlet(WeightPrior):
    """Symmetric Dirichlets. `stickiness` adds that many pseudo-counts to each self-transition."""

    concentration: float = 1.0
    transition_concentration: float = 1.0
    stickiness: float = 0.0
    membership: Predictors | None = field(default=None, kw_only=True)
    allowed: Bool[Array, "K K"] | None = field(default=None, kw_only=True)

    def start(self, position: Int[Array, " K"], size: Array) -> Weights:
        return Weights.dirichlet(self.concentration, jnp.asarray(position), size)

    def transitions(self, position: Int[Array, " K"], size: Array) -> Any:
        rows = self.transition_concentration + self.stickiness * jnp.eye(len(position))
        if self.allowed is not None:
            return ConstrainedWeights.among(self.allowed, rows, jnp.asarray(position))
        return Weights.dirichlet(rows, jnp.asarray(position), size)

    def possible(self, position: Int[Array, " K"], size: Array) -> Bool[Array, "K K"]:
        """The moves that are allowed, and lead to a state that exists."""
        return jnp.tile(position < size, (len(position), 1)) if self.allowed is None else self.allowed

    def reordered(self, order: Int[Array, " size"]) -> Self:
        return self if self.allowed is None else replace(self, allowed=self.allowed[np.ix_(order, order)])


@stored("stick weights")
@pytree
class Sticks(Dirichlet):
    """Truncated Dirichlet processes, whose sticks are Beta(1, concentration)."""

    is_process = True

    def start(self, position: Int[Array, " K"], size: Array) -> Weights:
        return Weights.sticks(self.concentration, position, size)

    def transitions(self, position: Int[Array, " K"], size: Array) -> Weights:
        row = Weights.sticks(self.transition_concentration, position, size)
        return row.update(self.stickiness * jnp.eye(len(position)))


@stored("input-dependent weights")
@pytree
class InputDependent(Dirichlet):
    """Transitions that are a logit of the `predictors`. Staying has the prior odds 1 + `stickiness`.

    If `is_shared`, the intercepts of all the moves into a state have a term in common.
    """

    predictors: Predictors = field(kw_only=True)
    is_shared: bool = static(False)
    has_inputs = True

    def transitions(self, position: Int[Array, " K"], size: Array) -> Any:
        intercepts = jnp.log1p(self.stickiness) * np.eye(len(position))
        logit = self.predictors.logit(intercepts, self.possible(position, size))
        return SharedLogit.of(logit, self.predictors.precision) if self.is_shared else logit

    def statistics_of(self, moves: Float[Array, "K K"], exists: Bool[Array, " K"]) -> Any:
        return message_of(moves, exists if self.allowed is None else self.allowed, self.predictors.n_terms)

    def n_parameters(self, size: int) -> int:
        return self.predictors.n_terms * super().n_parameters(size)


@stored("continuous-time weights")
@pytree
class ContinuousTime(Dirichlet):
    """Gamma intensities, with time counted in units of `step`, the median between rows.

    Each is worth `transition_concentration` jumps in as many steps, and `stickiness` steps more.
    """

    step: float = 1.0
    has_inputs = True

    def transitions(self, position: Int[Array, " K"], size: Array) -> Intensities:
        allowed = self.possible(position, size) & (position < size)[:, None]
        jumps = self.transition_concentration
        return Intensities.of(jumps, jumps + self.stickiness, allowed)

    def statistics_of(self, moves: Float[Array, "K K"], exists: Bool[Array, " K"]) -> Jumps:
        return Jumps.of(moves)


@pytree
class Given(WeightPrior):
    """What a program states, for its own number of states, each of which may be treated differently."""

    first: Weights
    later: Weights
    is_elastic = False

    def start(self, position: Int[Array, " K"], size: Array) -> Weights:
        return self.first

    def transitions(self, position: Int[Array, " K"], size: Array) -> Weights:
        return self.later
