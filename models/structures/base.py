"""What a structure of the labels provides. It sees the emission only as an array of log densities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..tree import Array, pytree
from .loops import turned

T = TypeVar("T")


@pytree
class Scores:
    """Log potentials over the rows of a data set. They need not be normalised.

    Sequences lie end to end, and `first` marks the row that opens each. Rows of padding have `real`
    false, and each opens a sequence. Of a stack of transition matrices, row t's governs the move after it.
    """

    log_start: Float[Array, " K"]
    log_transitions: Float[Array, "*T K K"]
    log_density: Float[Array, "T K"]
    first: Bool[Array, " T"]
    real: Bool[Array, " T"]

    @property
    def last(self) -> Bool[Array, " T"]:
        return jnp.roll(self.first, -1)


class Marginals(NamedTuple):
    """q(labels), as far as the bound and the M-step need it."""

    log_normalizer: Float[Array, ""]
    start: Float[Array, " K"]
    transitions: Float[Array, "*T K K"]
    labels: Float[Array, "T K"]


@dataclass(frozen=True, eq=False)
class Stream:
    """`Scores` whose densities are worked out `chunk` rows at a time, so that they stay in the cache.

    `read(origin, n)` gives the (K, n) log densities of n rows, and a function that is linear in their labels.
    Summed from `nothing`, that takes the place of the labels in the `Marginals`. Padding lies at the end.
    """

    log_start: Float[Array, " K"]
    log_transitions: Float[Array, "*T K K"]
    first: Bool[Array, " T"]
    length: Int[Array, ""]
    chunk: int
    read: Callable[[Array, int], tuple[Float[Array, "K n"], Callable[[Float[Array, "n K"]], Any]]]
    nothing: Any

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """All the rows as one chunk, whose labels are kept."""
        start, moves, log_density, first, real = (jnp.asarray(part) for part in vars(scores).values())
        whole = log_density.T, lambda labels: labels
        return cls(
            start, moves, first, real.sum(), len(first), lambda *_: whole, jnp.zeros(log_density.shape)
        )

    def fold(self, step: Callable[[Array, T], T], carry: T, reverse: bool = False) -> T:
        """Run `step` from the first row of each chunk that holds any."""
        if self.chunk == len(self.first):
            return step(jnp.asarray(0), carry)
        count = -(-self.length // self.chunk)
        return jax.lax.fori_loop(
            0, count, lambda i, carry: step((count - 1 - i if reverse else i) * self.chunk, carry), carry
        )

    def relative(self, origin: Array, n: int) -> tuple[Float[Array, "n K"], Float[Array, " n"]]:
        """The log densities of n rows less each row's best, and those. Both are zero in the padding."""
        log_density = self.read(origin, n)[0].astype(float)
        peak, is_real = log_density.max(0), origin + jnp.arange(n) < self.length
        return turned(jnp.where(is_real, log_density - peak, 0)), jnp.where(is_real, peak, 0)

    def collect(self, total: Any, origin: Array, labels: Float[Array, "n K"]) -> Any:
        return jax.tree.map(jnp.add, total, self.read(origin, labels.size // len(self.log_start))[1](labels))


class Structure(ABC):
    """How labels depend on each other. A label lasts at least `duration` rows.

    Methods marked *host* take and return NumPy arrays; the others are traced.
    """

    duration: int
    is_local: ClassVar[bool]
    """Whether a block's label depends on that block alone, so that the rows can be cut between any two."""
    keeps_labels: ClassVar[bool] = False
    """Whether `marginals` only improves those of the iteration before."""
    streams: ClassVar[bool] = False
    """Whether it can find its marginals with no table of the densities."""
    n_parameters: ClassVar[int] = 0
    """Its own free parameters for each state, for BIC."""
    site: ClassVar[str]
    """The NumPyro site of the weights from which labels are drawn afresh."""
    cost: ClassVar[int]
    """Labelling a row costs about as much as this many features."""

    @property
    def block(self) -> int:
        """The rows that a fixed block holds. Where there are none, rows count singly."""
        return 1

    @property
    def skips_padding(self) -> bool:
        """Whether rows of padding cost next to no time."""
        return self.streams or (self.is_local and self.duration == 1)

    @property
    def takes_lanes(self) -> bool:
        """Whether its sequences can advance side by side."""
        return self.streams and self.duration == 1

    @abstractmethod
    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        """q(labels), given all the rows."""

    def streamed(self, stream: Stream) -> Marginals:
        """`marginals`, for a structure that `streams`."""
        raise NotImplementedError

    @abstractmethod
    def best_path(self, scores: Scores) -> Int[Array, " T"]:
        """The single most probable labelling."""

    @abstractmethod
    def filter(self, scores: Scores) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "D K"]]:
        """p(label | rows so far), log p(row | rows before), and the *belief* at the last real row.

        That is the log probability of each age and state, where the last age stands for all beyond it.
        """

    @abstractmethod
    def simulate(
        self,
        key: Array,
        log_start: Float[Array, " K"],
        log_transitions: Float[Array, "*T K K"],
        first: Bool[Array, " T"],
        after: tuple[Array, Array] | None = None,
    ) -> Int[Array, " T"]:
        """Draw labels. `after` is the state and its age before rows that continue a sequence."""

    @abstractmethod
    def no_transitions(self, size: int) -> Float[Array, "K K"] | None:
        """*Host.* The transition counts of no rows, if the structure has any."""

    @abstractmethod
    def count(
        self, labels: Int[Array, " n"], steps: Int[Array, " n"], weight: Float[Array, " n"], size: int
    ) -> tuple[Float[Array, " K"], Float[Array, "K K"] | None]:
        """*Host.* How often this labelling draws each label afresh, and makes each transition."""

    @abstractmethod
    def first_clash(self, known: Int[Array, " n"], steps: Int[Array, " n"]) -> int | None:
        """*Host.* The first row whose known label no labelling of this structure can give it."""

    def reordered(self, order: Int[Array, " size"]) -> Self:
        """*Host.* The same structure, in which state k is the former `order[k]`."""
        return self

    def divisions(self, index: Int[Array, " m"], rng: np.random.Generator) -> Iterator[Bool[Array, " m"]]:
        """*Host.* Ways to divide a state's rows that their order suggests."""
        return iter(())

    @abstractmethod
    def summary(self, draws: dict[str, Array]) -> dict[str, Float[Array, "draws K"]]:
        """*Host.* The rows of a state's summary, from draws of the sites."""
