"""What a factor provides: a distribution over parameters, which knows nothing of rows."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

from jaxtyping import Float

from ..tree import Array

Sites: TypeAlias = dict[str, Array]
"""Draws of NumPyro sites, by name."""

SHARED = "shared"
"""The scope of the sites that belong to no one component."""


class Factor(ABC):
    """One class is both prior and posterior; a posterior has leading axes over the components.

    Its fields are its stored form. `point` asks for the same quantity at the mode, which turns VBEM into MAP.
    Methods marked *host* take and return NumPy arrays; the others are traced.
    """

    n_hyperparameters: ClassVar[int] = 1
    """How many factors `strengthened` takes."""

    @property
    @abstractmethod
    def statistics_shape(self) -> tuple[int, ...]:
        """F, the shape of one state's features."""

    @property
    def n_statistics(self) -> int:
        return math.prod(self.statistics_shape)

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """Free parameters of one state, for BIC."""

    @property
    def n_shared(self) -> int:
        """Free parameters that all states share."""
        return 0

    @abstractmethod
    def update(self, statistics: Float[Array, "..."]) -> Self:
        """The posterior, given features summed over rows."""

    @abstractmethod
    def coefficients(self, point: bool) -> Float[Array, "..."]:
        """W, such that E log p(row | component) = W · features(row)."""

    @abstractmethod
    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        """KL(self ‖ prior); with `point`, how far the log prior at the mode lies below its peak."""

    def given_shared(self) -> Any:
        """Draw what all components share, and return what has their own sites."""
        return self

    def apart(self, posterior: Self) -> Any:
        """*Host.* A prior under which states are independent, for ranking merges and splits."""
        return self

    @property
    def n_learnt(self) -> int:
        """The hyperparameters that `learnt` moves."""
        return 0

    @property
    def learns_by_ascent(self) -> bool:
        """Whether `learnt` can never lower the bound."""
        return True

    def learnt(self, posterior: Self) -> Self:
        """*Host.* A step towards the prior under which this posterior's rows have the most evidence."""
        return self

    @abstractmethod
    def guide(self, name: str) -> Self:
        """A member of this family whose distance from this one lies in NumPyro parameters: the guide."""

    @abstractmethod
    def moment_matched(self, sites: Sites) -> Self:
        """*Host.* The member of this family that has the moments of these draws."""

    def without_noise(self) -> Self:
        """*Host.* This prior as its sites state it, without anything that only a kernel knows of."""
        return self

    @property
    def is_tame(self) -> bool:
        """*Host.* Whether draws from this prior stay finite."""
        return True

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        """*Host.* The same distribution, for the rows center + unit · x."""
        return self

    @abstractmethod
    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        """*Host.* Unbounded numbers that tell one component from another, by which draws are relabelled."""

    @abstractmethod
    def scaled(self, share: float) -> Self:
        """*Host.* The same mode with this share of the weight. Under a tiny share, MAP is ML."""

    def strengthened(self, *factors: float) -> Self:
        """*Host.* This prior with its hyperparameters multiplied by these factors."""
        return self.scaled(factors[0])
