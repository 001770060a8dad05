"""Weights that vary from row to row, with the rows' inputs: covariates, and the time until the next row.

The inputs are one table. It holds the covariates of membership first, and what governs the transitions last.
Any categories whose shares differ among subjects lie between them.
"""

from abc import ABC, abstractmethod
from typing import Any

from jaxtyping import Float

from ..tree import Array, pytree, stored


@stored("varying")
@pytree
class Varying:
    """Something for the first or only label, and for the transitions, where those vary by row."""

    weights: Any = None
    transitions: Any = None


class RowPotential(ABC):
    """What an E-step needs of weights that vary by row. It is a pytree of their moments."""

    @abstractmethod
    def by_row(self, inputs: Float[Array, "m n"]) -> Float[Array, "n *K K"]:
        """The expected log weights at each row, or a lower bound on them."""

    @abstractmethod
    def statistics(self, inputs: Float[Array, "m n"], marginals: Float[Array, "n *K K"]) -> Any:
        """What the M-step needs beyond the counts: the gradient of Σ marginals · `by_row` in the moments."""

    def usual(self, inputs: Float[Array, "m n"]) -> Float[Array, "n K K"]:
        """What a subject's effects on its moves act on."""
        return self.by_row(inputs)

    def statistics_of_usual(self, inputs: Float[Array, "m n"], gradient: Float[Array, "n K K"]) -> Any:
        """`statistics`, given the gradient of the bound in `usual`."""
        return self.statistics(inputs, gradient)


class VaryingWeights(ABC):
    """A distribution that stands in for `Weights`. Its `expected_log` and `mean` hold at typical inputs."""

    @abstractmethod
    def potential(self, point: bool) -> RowPotential: ...
