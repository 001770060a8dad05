"""Priors over the weights of the labels: those that labels are drawn from afresh, and the transitions."""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Int

from ..tree import Array, pytree, stored
from .beta import Weights


class WeightPrior(ABC):
    """Gives `Weights` for slots that lie at `position` along the stick, of which `size` exist."""

    is_elastic: ClassVar[bool] = True
    """Whether it serves any size, and treats a state the same in any slot."""
    is_process: ClassVar[bool] = False
    """Whether the size is a mere truncation, within which the order of the states matters."""

    def n_parameters(self, size: int) -> int:
        """Free parameters of the transitions."""
        return size * (size - 1)

    @abstractmethod
    def start(self, position: Int[Array, " K"], size: Array) -> Weights: ...

    @abstractmethod
    def transitions(self, position: Int[Array, " K"], size: Array) -> Weights: ...


@stored("dirichlet weights")
@pytree
class Dirichlet(WeightPrior):
    """Symmetric Dirichlets. `stickiness` adds that many pseudo-counts to each self-transition."""

    concentration: float = 1.0
    transition_concentration: float = 1.0
    stickiness: float = 0.0

    def start(self, position: Int[Array, " K"], size: Array) -> Weights:
        return Weights.dirichlet(self.concentration, jnp.asarray(position), size)

    def transitions(self, position: Int[Array, " K"], size: Array) -> Weights:
        rows = self.transition_concentration + self.stickiness * jnp.eye(len(position))
        return Weights.dirichlet(rows, jnp.asarray(position), size)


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
