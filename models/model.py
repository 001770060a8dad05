"""A model is three independent choices: the structure of the labels, the weights and the emission."""

from dataclasses import field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Bool, Float, Int

from .emissions.base import Emission
from .emissions.terms.rounding import INTERVAL_COST, Rounded
from .layout import Layout
from .structures.base import Structure
from .structures.blocks import Blocks
from .structures.subjects import PASSES, Subjects
from .tree import NEVER, Array, pytree, stored
from .weights.beta import Weights
from .weights.logit import Predictors, message_of
from .weights.priors import ContinuousTime, Dirichlet, InputDependent, WeightPrior
from .weights.released import ReleasedInputDependent
from .weights.varying import Varying, VaryingWeights


@stored("statistics")
@pytree
class Statistics:
    """Expected sufficient statistics. Those of two data sets add.

    `weights` counts independent draws of a label: rows, blocks, or the openings of sequences.
    `varying` is what an E-step adds for weights that vary by row. A start or a proposal may lack it.
    """

    weights: Float[Array, " K"]
    transitions: Float[Array, "K K"] | None
    rows: Float[Array, " K"]
    emission: Float[Array, "K *F"]
    varying: Varying | None = None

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
    """All that an E-step needs of q(θ): expected log weights, and the emission's coefficients.

    Weights that vary by row have a `RowPotential` in `varying`, and their logs here hold at typical inputs.
    """

    log_weights: Float[Array, " K"]
    log_transitions: Float[Array, "K K"] | None
    coefficients: Float[Array, "K *F"]
    varying: Varying | None = None

    def usual_moves(self, inputs: Float[Array, "m n"]) -> Float[Array, "*n K K"]:
        """What a subject's effects on its moves act on."""
        own = self.varying and self.varying.transitions
        return own.usual(inputs) if own else self.log_transitions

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
        own = statistics.varying or Varying()

        def updated(prior: Any, counts: Array, more: Any) -> Any:
            return prior.update(counts) if more is None else prior.update(counts, more)

        return Factors(
            updated(self.weights, statistics.weights, own.weights),
            self.transitions and updated(self.transitions, statistics.transitions, own.transitions),
            self.emission.update(statistics.emission),
        )

    def varying(self, point: bool) -> Varying | None:
        """The potentials of the weights that vary by row, if any do."""
        first, moves = (
            each.potential(point) if isinstance(each, VaryingWeights) else None
            for each in (self.weights, self.transitions)
        )
        return Varying(first, moves) if first or moves else None

    def potentials(self, point: bool = False) -> Potentials:
        return Potentials(
            self.weights.expected_log(point),
            self.transitions and self.transitions.expected_log(point),
            self.emission.coefficients(point),
            self.varying(point),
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
        found = [weights.matched_to(name, sites) for name, weights in self._weights_by_site.items()]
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
    subjects: Subjects | None = None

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
    def is_conjugate(self) -> bool:
        """Whether an iteration is exact coordinate ascent, and so can never lower the bound."""
        is_approximate = self.weights.membership or self.transition_predictors or self.subjects
        return self.emission.is_conjugate and not is_approximate

    @property
    def cost(self) -> int:
        """Of an E-step, for each row and state, in features. Moves that vary by row cost four times more."""
        parts = jax.tree.leaves(self.emission, lambda part: isinstance(part, Rounded))
        intervals = INTERVAL_COST * sum(len(part.places) for part in parts if isinstance(part, Rounded))
        return (
            self.emission.n_statistics
            + intervals
            + self.structure.cost * (4 * PASSES if self.subjects else 1)
        )

    @property
    def transition_predictors(self) -> Predictors | None:
        if isinstance(self.weights, ReleasedInputDependent):
            return self.weights.predictors_in(self.emission)
        return self.weights.predictors if isinstance(self.weights, InputDependent) else None

    def inputs(
        self, rows: Float[Array, "n d"], elapsed: Float[Array, " n"] | None
    ) -> Float[Array, "n m"] | None:
        """What the weights depend on, and the categories whose shares differ among subjects.

        `elapsed` is the time to the next row, by default the usual one.
        """
        if not (self.weights.has_inputs or self.subjects):
            return None
        xp, first, moves = rows.__array_namespace__(), self.weights.membership, self.transition_predictors
        columns = [first.standardised(rows)] if first else []
        if self.subjects:
            columns.append(self.subjects.cells(rows))
        if moves:
            columns.append(moves.standardised(rows))
        if isinstance(self.weights, ContinuousTime):
            columns.append(
                xp.ones((len(rows), 1)) if elapsed is None else elapsed[:, None] / self.weights.step
            )
        return xp.concatenate(columns, axis=1)

    def cells_in(self, inputs: Float[Array, "*n m"]) -> Int[Array, "*n c"]:
        assert self.subjects
        start = len(self.weights.membership.columns) if self.weights.membership else 0
        return inputs[..., start : start + len(self.subjects.columns)].astype(int)

    def category_places(self, width: int) -> Bool[Array, "c w"] | None:
        """*Host.* Where the design holds each regressed column of which subjects have their own shares."""
        if not (self.subjects and self.subjects.is_regressed):
            return None
        rows = np.ones((1 + len(self.subjects.columns), width))
        rows[1 + np.arange(len(self.subjects.columns)), self.subjects.columns] = 2
        design = np.nan_to_num(self.emission.design(rows, np.zeros(len(rows), int)))
        return design[1:] != design[0]

    @property
    def log_exists(self) -> Float[Array, " K"]:
        return jnp.where(self.position < self.size, 0.0, NEVER)

    def n_parameters(self, size: int) -> int:
        """Free parameters with `size` states, for BIC."""
        moves = 0 if self.structure.no_transitions(1) is None else self.weights.n_parameters(size)
        each = self.emission.n_parameters + self.structure.n_parameters
        terms = self.weights.membership.n_terms if self.weights.membership else 1
        return size * each + self.emission.n_shared + terms * (size - 1) + moves + self.n_spreads

    @property
    def n_spreads(self) -> int:
        return len(self.subjects.concentration) if self.subjects else 0

    def no_statistics(self) -> Statistics:
        k = self.capacity
        emission = np.zeros((k, *self.emission.statistics_shape))
        return self.completed(
            Statistics(np.zeros(k), self.structure.no_transitions(k), np.zeros(k), emission)
        )

    def completed(self, statistics: Statistics) -> Statistics:
        """*Host.* The statistics of a start or a proposal, with a guess at what only an E-step adds."""
        if not self.weights.has_inputs:
            return statistics
        own, membership = statistics.varying or Varying(), self.weights.membership
        exists = self.position < self.size
        first = own.weights or (membership and message_of(statistics.weights, exists, membership.n_terms))
        moves = own.transitions or self.weights.statistics_of(statistics.transitions, exists)
        return replace(statistics, varying=Varying(first, moves) if first or moves else None)

    def prior(self) -> Factors:
        """The prior, before it is repeated over the states."""
        transitions = None
        if self.structure.no_transitions(1) is not None:
            transitions = self.weights.transitions(self.position, self.size)
        start: Any = self.weights.start(self.position, self.size)
        if self.weights.membership:
            start = self.weights.membership.logit(jnp.zeros(self.capacity), self.position < self.size)
        return Factors(start, transitions, self.emission)

    def priors(self) -> Factors:
        """The prior with one entry for each state, in the shape of a posterior."""
        return self.prior().update(self.no_statistics())
