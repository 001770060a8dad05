"""A model is three independent choices: the structure of the labels, the weights and the emission."""

from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float, Int

from .emissions.base import Emission
from .layout import Layout
from .structures.base import Structure
from .structures.blocks import Blocks
from .tree import NEVER, Array, pytree, stored
from .weights.beta import Weights
from .weights.logit import Logit
from .weights.priors import Dirichlet, WeightPrior


@stored("statistics")
@pytree
class Statistics:
    """Expected sufficient statistics. Those of two data sets add.

    `weights` counts independent draws of a label: rows, blocks, or the openings of sequences.
    `drive` is what an E-step adds for transitions with covariates. An edit of the states drops it.
    """

    weights: Float[Array, " K"]
    transitions: Float[Array, "K K"] | None
    rows: Float[Array, " K"]
    emission: Float[Array, "K *F"]
    drive: Float[Array, "K K+q q"] | None = None

    def __add__(self, other: Self) -> Self:
        return jax.tree.map(lambda a, b: a + b, self, other)

    def __mul__(self, factor: float) -> Self:
        return jax.tree.map(lambda a: a * factor, self)

    @property
    def entries(self) -> Float[Array, " K"]:
        """How often each state is entered."""
        moves = self.transitions
        return self.weights + (0 if moves is None else moves.sum(0) - moves.diagonal())


@pytree
class Potentials:
    """All that an E-step needs of q(θ): expected log weights, and the emission's coefficients."""

    log_weights: Float[Array, " K"]
    log_transitions: Float[Array, "K K"] | None
    coefficients: Float[Array, "K *F"]
    drive: Logit | None = None

    def dot(self, statistics: Statistics) -> Float[Array, ""]:
        """The expected log likelihood of labelled data with these statistics."""
        counts = (statistics.weights, statistics.transitions, statistics.emission)
        return sum((a * b).sum() for a, b in zip(vars(self).values(), counts, strict=False) if a is not None)


@stored("posterior")
@pytree
class Factors:
    """Independent distributions over a model's parameters: its prior, or q(θ).

    `weights` are those of a mixture or of blocks, or a chain's start.
    """

    weights: Weights
    transitions: Weights | None
    emission: Emission

    def update(self, statistics: Statistics) -> "Factors":
        """The M-step, when `self` is the prior."""
        moves = (
            (statistics.transitions,)
            if statistics.drive is None
            else (statistics.transitions, statistics.drive)
        )
        return Factors(
            self.weights.update(statistics.weights),
            self.transitions and self.transitions.update(*moves),
            self.emission.update(statistics.emission),
        )

    def drive(self, point: bool) -> Logit | None:
        """The transitions, if they depend on covariates. A point has no variance."""
        return (
            self.transitions.scaled(1e100 if point else 1.0) if isinstance(self.transitions, Logit) else None
        )

    def potentials(self, point: bool = False) -> Potentials:
        return Potentials(
            self.weights.expected_log(point),
            self.transitions and self.transitions.expected_log(point),
            self.emission.coefficients(point),
            self.drive(point),
        )

    def kl_divergence(self, prior: "Factors", point: bool = False) -> Float[Array, ""]:
        """Σ KL(q ‖ prior), or its counterpart for a point estimate."""
        pairs = zip(vars(self).values(), vars(prior).values(), strict=True)
        return sum(q.kl_divergence(p, point).sum() for q, p in pairs if q is not None)

    @property
    def _weights_by_site(self) -> dict[str, Weights]:
        if self.transitions is None:
            return {"weights": self.weights}
        return {"startprob": self.weights, "transmat": self.transitions}

    def sample(self) -> None:
        """The NumPyro guide that this distribution is, for its model's program."""
        for name, weights in self._weights_by_site.items():
            numpyro.deterministic(name, weights.sample(name))
        self.emission.shared().sample(Layout((1,)))

    def guide(self) -> "Factors":
        """A member of the same family, whose distance from this one lies in NumPyro parameters."""
        return Factors(**{name: part and part.guide(name) for name, part in vars(self).items()})

    def moment_matched(self, sites: dict[str, Float[Array, "S ..."]]) -> "Factors":
        """*Host.* The member of this family, which has no padding, that has the moments of these draws."""
        found = [
            weights.moment_matched(sites[f"{name}_sticks"]) for name, weights in self._weights_by_site.items()
        ]
        return Factors(found[0], self.transitions and found[-1], self.emission.moment_matched(sites))


@stored("model")
@pytree
class Model:
    """What is assumed about the data, before seeing them.

    Arrays have room for `capacity` states, of which the first `size` exist. Only shapes and the kinds
    of the three parts cause a compilation, so sizes and hyperparameters change freely.
    """

    emission: Emission
    position: Int[Array, " K"]
    size: int
    weights: WeightPrior = field(default_factory=Dirichlet)
    structure: Structure = field(default_factory=Blocks)

    @classmethod
    def of_size(cls, size: int, emission: Emission, *parts: Any, **named: Any) -> Self:
        """A model with `size` states in their natural order, and no padding."""
        return cls(emission, np.arange(size), size, *parts, **named)

    @property
    def capacity(self) -> int:
        return len(self.position)

    @property
    def is_independent(self) -> bool:
        """Whether the rows, or blocks of them, are independent given the parameters."""
        return self.structure.is_local and self.emission.order == 0

    @property
    def log_exists(self) -> Float[Array, " K"]:
        return jnp.where(self.position < self.size, 0.0, NEVER)

    def n_parameters(self, size: int) -> int:
        """Free parameters with `size` states, for BIC."""
        moves = 0 if self.structure.no_transitions(1) is None else self.weights.n_parameters(size)
        each = self.emission.n_parameters + self.structure.n_parameters
        return size * each + self.emission.n_shared + size - 1 + moves

    def no_statistics(self) -> Statistics:
        k = self.capacity
        emission = np.zeros((k, *self.emission.statistics_shape))
        return Statistics(np.zeros(k), self.structure.no_transitions(k), np.zeros(k), emission)

    def prior(self) -> Factors:
        """The prior, before it is repeated over the states."""
        transitions = None
        if self.structure.no_transitions(1) is not None:
            transitions = self.weights.transitions(self.position, self.size)
        return Factors(self.weights.start(self.position, self.size), transitions, self.emission)

    def priors(self) -> Factors:
        """The prior with one entry for each state, in the shape of a posterior."""
        return self.prior().update(self.no_statistics())
