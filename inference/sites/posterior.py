"""A program's posterior as a method left it, and with the doubt that mean field leaves out put back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from ...models.programs.joint import Values
from ...models.tree import Array
from ..generic.bounds import DRAWS
from ..posterior.annealing import Corrected, corrected
from ..posterior.fit import Outcome
from ..posterior.weighting import Estimate, effective_share, log_mean
from .symmetry import Symmetry
from .target import Target

EXACT = 0.98
"""A q whose importance weights keep this share of its draws is the posterior, and needs no correction."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """`values` are the method's draws of the continuous sites, chain after chain.

    `log_weights` is called only when asked for, since it scores every draw on all the rows. `closed_form` is
    None unless q is mean-field. `log_modes` counts the labellings of a model whose sites cannot be permuted,
    such as sticks. `size` is the number of states, for a program that shows no labels.
    """

    target: Target
    values: Values
    outcome: Outcome
    trace: tuple[float, ...] | None
    log_weights: Callable[[], Float[Array, " S"]] | None
    seed: int
    _: KW_ONLY
    closed_form: tuple[str, ...] | None = None
    stuck: tuple[str, ...] = ()
    record: Values = field(default_factory=dict)
    log_modes: float = 0.0
    size: int = 1

    @property
    def n_chains(self) -> int:
        return len(self.record["diverging"]) if self.record else 1

    @cached_property
    def free(self) -> Float[Array, "S P"]:
        return self._unconstrained(self.values)

    def _unconstrained(self, values: Values) -> Float[Array, "S P"]:
        """A draw that has rounded to the edge of its support takes the median's place there."""
        free = np.ma.masked_invalid(self.target.converted(self.target.joint.at_values(values))[0])
        return np.where(free.mask, np.ma.median(free, 0).filled(0.0), free.data)

    @cached_property
    def symmetry(self) -> Symmetry | None:
        size = max((each.labels.shape[1] for each in self.target.no_labels), default=self.size)
        return Symmetry.find(self.target, self.values, size)

    def relabelled(self, values: Values) -> Values:
        """Other draws, with the states numbered as here wherever that changes no density."""
        return self.symmetry.relabelled(values) if self.symmetry and self.symmetry.is_exact else values

    def _annealed(self, symmetry: Symmetry | None) -> Corrected:
        """Within this fit's own labelling, if there is a `symmetry`."""
        rng = np.random.default_rng(self.seed)

        def inside(free: Float[Array, "S P"]) -> Bool[Array, " S"]:
            if symmetry is None:
                return np.ones(len(free), bool)
            return (symmetry.orders(self.target.values(free)) == np.arange(symmetry.size)).all(1)

        if self.log_weights and effective_share(self.log_weights()) > EXACT:
            kept = inside(self.free)
            evidence = log_mean(np.where(kept, self.log_weights(), -np.inf))
            return Corrected(np.resize(self.free[kept], self.free.shape), evidence, True)
        if symmetry is None:
            return corrected(self.target.log_density, self.free, rng, DRAWS, is_cheap=not self.target.units)
        start = self._unconstrained(symmetry.relabelled(self.values))
        return corrected(self.target.log_density, start, rng, DRAWS, inside)

    @cached_property
    def _in_own_labelling(self) -> Corrected:
        return self._annealed(self.symmetry)

    @cached_property
    def corrected(self) -> Corrected:
        """Unconstrained draws that carry the doubt about the labels, and the sites' correlations."""
        return (
            self._annealed(None) if self.symmetry and not self.symmetry.is_exact else self._in_own_labelling
        )

    @cached_property
    def evidence(self) -> tuple[Estimate, float]:
        """The log evidence, and how much of it the other labellings add."""
        found, modes = self._in_own_labelling, Estimate(self.log_modes, 0.0)
        if self.symmetry:
            draws, rng = self.target.values(found.draws), np.random.default_rng(self.seed)
            modes = self.symmetry.log_modes(self.target, draws, rng)
        error = float(np.hypot(found.evidence.standard_error, modes.standard_error))
        return Estimate(found.evidence.value + modes.value, error), modes.value
