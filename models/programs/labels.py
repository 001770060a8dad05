"""Label sites, read as independent labels or as chains, so that the structures can sum them out.

A label site is scored at all its K values at once, which leaves that table depending on the label before it
alone. Each other term of the log density depends on one label at most: its owner. So K runs of the program,
with every label set to 0, 1, …, give the (T, K) densities and the transitions. Owners are found by setting
the labels by the bits of their index, which sees through plates, scans, loops and indexing by group.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..structures.base import Scores, Structure
from ..structures.blocks import Blocks
from ..structures.chain import Chain
from ..tree import NEVER, Array
from .tracing import peeled

Terms: TypeAlias = dict[str, Float[Array, "cells width"]]
"""By site: a label's log probability of each of its values, or else one log density for each cell."""

Probe: TypeAlias = Callable[[Int[Array, " labels"]], Terms]
"""The terms at some labelling, with the other sites held at some values."""

NOBODY = -1


class LabelSite(NamedTuple):
    """Its labels lie from `offset` on among all the program's, and take `n_states` values."""

    shape: tuple[int, ...]
    n_states: int
    offset: int

    @property
    def cells(self) -> slice:
        return slice(self.offset, self.offset + int(np.prod(self.shape)))


def n_states_of(site: dict) -> int:
    base = peeled(site)[0]
    if isinstance(base, dist.BernoulliProbs | dist.BernoulliLogits):
        return 2
    if isinstance(base, dist.CategoricalProbs | dist.CategoricalLogits):
        return base.probs.shape[-1]
    raise ValueError(
        f"The site {site['name']!r} is a hidden {type(base).__name__}. "
        "Of discrete sites, only Categorical and Bernoulli labels can be summed out."
    )


def table_of(site: dict, is_masked: bool = True) -> Float[Array, "cells K"]:
    """The log probability of each value of each label. A masked label takes all alike."""
    (base, mask, shape), size = peeled(site), n_states_of(site)
    if isinstance(base, dist.CategoricalProbs):
        logs = jnp.log(base.probs)
    else:
        logs = jnp.moveaxis(base.log_prob(np.arange(size).reshape(-1, *[1] * len(base.batch_shape))), 0, -1)
    logs = jnp.where(jnp.asarray(mask)[..., None], logs, -np.log(size)) if is_masked else logs
    return jnp.broadcast_to(jnp.maximum(logs, NEVER), (*shape, size)).reshape(-1, size)


def find_owners(probes: Sequence[Probe], n_states: Int[Array, " labels"]) -> dict[str, Int[Array, " cells"]]:
    """The label on which each term depends, or `NOBODY`."""
    code, codes = np.arange(1, len(n_states) + 1), dict[str, Array]()
    for probe in probes:
        base = probe(0 * code)
        for bit in range(len(code).bit_length()):
            for state in range(1, max(2, n_states.max())):
                for name, terms in probe(np.minimum(state, n_states - 1) * (code >> bit & 1)).items():
                    codes[name] = codes.get(name, 0) | (terms != base[name]).any(1) << bit
    return {name: np.minimum(each, len(code)) - 1 for name, each in codes.items()}


def at_each_state(probe: Probe, n_states: Int[Array, " labels"]) -> dict[str, Float[Array, "K cells width"]]:
    runs = [probe(np.minimum(state, n_states - 1)) for state in range(n_states.max())]
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


def verify_owners(
    probe: Probe, owners: dict[str, Array], n_states: Int[Array, " labels"], rng: np.random.Generator
) -> None:
    """Refuse the reading unless it gives each term of the program at random labellings."""
    tables = at_each_state(probe, n_states)
    for _ in range(4 if len(n_states) > 50 else 40):
        labels: Array = rng.integers(n_states)
        for name, terms in probe(labels).items():
            if not np.allclose(tables[name][labels[owners[name]], np.arange(len(terms))], terms, 1e-9, 1e-9):
                raise ValueError(
                    f"The site {name!r} depends on several labels at once, so they cannot be summed out. "
                    "A label may depend on one earlier label, and any other value on one label. Join the "
                    "labels into one Categorical, or write an inner one as a MixtureSameFamily."
                )


@dataclass(frozen=True, eq=False)
class Labels:
    """All the labels that take `n_states` values, one sequence after another.

    `order` lists them by their index among the program's labels, and `first` marks those that depend on no
    other. `steady` is a row whose transitions serve for all rows, if there is one.
    """

    sites: dict[str, LabelSite]
    n_states: int
    order: Int[Array, " T"]
    first: Bool[Array, " T"]
    steady: int | None

    @property
    def structure(self) -> Structure:
        return Blocks() if self.first.all() else Chain()

    def scores(self, tables: dict[str, Array], owned: Float[Array, "K labels"]) -> Scores:
        """From the label sites' tables and the sum of each label's terms, both with every label at k."""
        size = self.n_states
        own = np.concatenate([np.arange(site.cells.start, site.cells.stop) for site in self.sites.values()])
        table = jnp.concatenate([tables[name][:size] for name in self.sites], axis=1)
        table, density = _taken(table, np.searchsorted(own, self.order)), _taken(owned[:size], self.order)
        # Each sequence may start by its own probabilities, so they go with its first row.
        density = jnp.maximum(density.T + jnp.where(self.first[:, None], table[0], 0.0), NEVER)
        moves = None
        if not self.first.all():
            moves = jnp.roll(table, -1, 1).swapaxes(0, 1) if self.steady is None else table[:, self.steady]
            moves = jnp.maximum(moves, NEVER)
        return Scores(jnp.zeros(size), moves, density, self.first, np.ones_like(self.first))


def _taken(table: Array, columns: Int[Array, " T"]) -> Array:
    return table if np.array_equal(columns, np.arange(table.shape[1])) else table[:, columns]


def sum_by_owner(terms: Float[Array, "K cells"], owners: Int[Array, " cells"], n_labels: int) -> Array:
    """For each label, the sum of its terms."""
    each = len(owners) // n_labels
    if np.array_equal(owners, np.repeat(np.arange(n_labels), each)):
        return terms.reshape(len(terms), n_labels, each).sum(2)  # Many times faster than a scatter.
    return jax.ops.segment_sum(terms.T, owners, n_labels).T


def _in_sequence(members: Int[Array, " T"], parents: Int[Array, " labels"]) -> Iterator[int]:
    following = dict(zip(parents[members].tolist(), members.tolist(), strict=True))
    for label in members[parents[members] == NOBODY].tolist():
        while label is not None:
            yield label
            label = following.get(label)


def arrange(
    sites: dict[str, LabelSite], owners: dict[str, Array], tables: list[dict[str, Array]]
) -> Iterator[Labels]:
    """The labels as chains. `tables` are `at_each_state`, for several values of the other sites."""
    parents = np.concatenate([owners[name] for name in sites])
    for size in dict.fromkeys(site.n_states for site in sites.values()):
        own = {name: site for name, site in sites.items() if site.n_states == size}
        members = np.concatenate([np.arange(len(parents))[site.cells] for site in own.values()])
        order = np.array(list(_in_sequence(members, parents)), int)
        if len(order) < len(members):
            raise ValueError(
                f"The labels at {' and '.join(map(repr, list(own)[:3]))} form no chains, so they cannot be "
                "summed out. A label may govern one later label, which has as many states."
            )
        first, places = parents[order] == NOBODY, np.searchsorted(members, order)
        moves = [np.concatenate([each[name][:size] for name in own], 1)[:, places[~first]] for each in tables]
        is_steady = not first.all() and all((each == each[:, :1]).all() for each in moves)
        yield Labels(own, size, order, first, int(first.argmin()) if is_steady else None)
