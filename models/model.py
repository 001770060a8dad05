"""A model is three independent choices: the structure of the labels, the weights and the emission."""

from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from .emissions.base import Emission
from .tree import NEVER, Array, pytree, static
from .weights.beta import Weights

Structure = Literal["blocks", "chain", "factorized"]


@pytree
class Statistics:
    """Expected sufficient statistics. Those of two data sets add.

    `weights` counts independent draws of a label: rows, blocks, or the openings of sequences.
    `occupancy` counts rows. The axis M is there only when a state emits a mixture.
    """

    weights: Float[Array, " K"]
    transitions: Float[Array, "K K"] | None
    occupancy: Float[Array, "K *M"]
    emission: Float[Array, "K *M F"]

    def __add__(self, other: Self) -> Self:
        return jax.tree.map(lambda a, b: a + b, self, other)

    def __mul__(self, factor: float) -> Self:
        return jax.tree.map(lambda a: a * factor, self)

    @property
    def rows(self) -> Float[Array, " K"]:
        """The expected number of rows in each state."""
        return self.occupancy.reshape(len(self.weights), -1).sum(1)


@pytree
class Potentials:
    """All that an E-step needs of q(θ): expected log weights, and the emission's coefficients."""

    log_weights: Float[Array, " K"]
    log_transitions: Float[Array, "K K"] | None
    log_mixing: Float[Array, "K M"] | None
    coefficients: Float[Array, "K *M F"]

    def dot(self, statistics: Statistics) -> Float[Array, ""]:
        """The expected log likelihood of labelled data with these statistics."""
        pairs = [
            (self.log_weights, statistics.weights),
            (self.log_transitions, statistics.transitions),
            (self.log_mixing, statistics.occupancy),
            (self.coefficients, statistics.emission),
        ]
        return sum((logs * counts).sum() for logs, counts in pairs if logs is not None)


@pytree
class Factors:
    """Independent distributions over a model's parameters: its prior, or q(θ).

    `weights` are those of a mixture or of blocks, or a chain's start; `mixing` are those within a state.
    """

    weights: Weights
    transitions: Weights | None
    mixing: Weights | None
    emission: Emission

    def update(self, statistics: Statistics) -> "Factors":
        """The M-step, when `self` is the prior."""
        return Factors(
            self.weights.update(statistics.weights),
            self.transitions and self.transitions.update(statistics.transitions),
            self.mixing and self.mixing.update(statistics.occupancy),
            self.emission.update(statistics.emission),
        )

    def potentials(self, point: bool = False) -> Potentials:
        return Potentials(
            self.weights.expected_log(point),
            self.transitions and self.transitions.expected_log(point),
            self.mixing and self.mixing.expected_log(point),
            self.emission.coefficients(point),
        )

    def penalty(self, prior: "Factors", point: bool = False) -> Float[Array, ""]:
        """Σ KL(q ‖ prior), or its counterpart for a point estimate."""
        pairs = zip(vars(self).values(), vars(prior).values(), strict=True)
        return sum(q.penalty(p, point).sum() for q, p in pairs if q is not None)


@pytree
class Model:
    """What is assumed about the data, before seeing them.

    The labels are independent in "blocks" of `duration` rows, which for one row is a mixture, or a
    "chain" whose states last at least `duration` rows. "factorized" is the chain under a q that
    factorises over time. `sticks` selects Beta(1, concentration) sticks over Dirichlet weights, and
    `stickiness` adds that many pseudo-counts to each self-transition.

    Arrays have room for `capacity` states, of which the first `size` exist. Only shapes and static
    fields cause a compilation, so sizes and hyperparameters change freely.
    """

    emission: Emission
    position: Int[Array, " K"]
    size: int
    concentration: float = 1.0
    transition_concentration: float = 1.0
    mixing_concentration: float = 1.0
    stickiness: float = 0.0
    structure: Structure = static("blocks")
    duration: int = static(1)
    sticks: bool = static(False)
    n_mix: int = static(1)

    @classmethod
    def of_size(cls, size: int, emission: Emission, **settings: Array) -> Self:
        """A model with `size` states in their natural order, and no padding."""
        return cls(emission, np.arange(size), size, **settings)

    @property
    def capacity(self) -> int:
        return len(self.position)

    @property
    def block(self) -> int:
        """The rows that a fixed block holds. A chain has none, so its rows count singly."""
        return 1 if self.is_chain else self.duration

    @property
    def is_chain(self) -> bool:
        return self.structure != "blocks"

    @property
    def components(self) -> tuple[int, ...]:
        """The leading axes of the emission's posterior."""
        return (self.capacity,) if self.n_mix == 1 else (self.capacity, self.n_mix)

    @property
    def log_exists(self) -> Float[Array, " K"]:
        return jnp.where(self.position < self.size, 0.0, NEVER)

    def n_parameters(self, size: int) -> int:
        """Free parameters with `size` states, for BIC."""
        per_state = self.n_mix * (self.emission.n_parameters + 1) - 1 + (size - 1) * self.is_chain
        return size * per_state + size - 1

    def no_statistics(self) -> Statistics:
        k = self.capacity
        emission = np.zeros((*self.components, self.emission.n_statistics))
        transitions = np.zeros((k, k)) if self.is_chain else None
        return Statistics(np.zeros(k), transitions, np.zeros(self.components), emission)

    def prior(self) -> Factors:
        """The prior, before it is repeated over the states."""
        family = Weights.sticks if self.sticks else Weights.dirichlet
        transitions = mixing = None
        if self.is_chain:
            row = family(self.transition_concentration, self.position, self.size)
            transitions = row.update(self.stickiness * jnp.eye(self.capacity))
        if self.n_mix > 1:
            mixing = Weights.dirichlet(self.mixing_concentration, jnp.arange(self.n_mix), self.n_mix)
        return Factors(
            family(self.concentration, self.position, self.size), transitions, mixing, self.emission
        )

    def priors(self) -> Factors:
        """The prior with one entry for each state, in the shape of a posterior."""
        return self.prior().update(self.no_statistics())
