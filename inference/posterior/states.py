"""The hidden labels of any program's rows, from draws of its other sites."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from ...models.distributions.hidden import Hidden
from ...models.programs.joint import Joint, Point, Values, logs_of, with_logs
from ...models.programs.tracing import Program, Trace, hidden_rows, trace_at, varies_by_row
from ...models.structures.base import Scores, Structure
from ...models.structures.chain import Chain
from ...models.tree import Array
from ..compiled import compiled
from .predictive import for_each_draw

Orders = dict[int, Int[Array, "S K"]]
"""By the number of states. In a draw, state k is the former `order[k]`."""


@dataclass(frozen=True, eq=False)
class Subject:
    """The rows of a program's site `name`, or by default of its first whose distribution holds labels."""

    program: Program
    name: str | None = None

    def at(self, values: Values) -> tuple[Hidden, Array]:
        trace = trace_at(self.program, values)
        found = hidden_rows(trace if self.name is None else {self.name: trace[self.name]})
        if found is None:
            raise ValueError(
                "This needs a program that observes a HiddenBlocks, HiddenChain or MixtureSameFamily."
            )
        return found[1:]


def _size(scores: Scores) -> int:
    return scores.log_density.shape[1]


def _labelled(joint: Joint, values: Float[Array, " V"], orders: Orders | None = None) -> list[tuple]:
    """The structure and scores of each set of labels."""
    structures, found, *_ = joint.potentials(point_at(joint, values))

    def reordered(scores: Scores, order: Int[Array, " K"]) -> Scores:
        start, moves, density = logs_of(scores)
        moves = None if moves is None else moves[..., order, :][..., order]
        return with_logs(scores, (start[order], moves, density[:, order]))

    found = [reordered(each, orders[_size(each)]) for each in found] if orders else found
    return list(zip(structures, found, strict=True))


def point_at(joint: Joint, values: Float[Array, " V"]) -> Point:
    return Point(np.zeros(joint.n_free), values, np.ones(len(joint.sites), bool))


def _memberships(structure: Structure, scores: Scores) -> Float[Array, "T K"]:
    return structure.marginals(scores).labels * scores.real[:, None]


@compiled()
def _overlaps(values: Float[Array, "S V"], *, joint: Joint) -> dict[int, Float[Array, "S K K"]]:
    def add(reference: list[Array], each: tuple) -> tuple[list[Array], dict[int, Array]]:
        own, overlaps = [_memberships(*labels) for labels in _labelled(joint, each[0])], dict[int, Array]()
        reference = [jnp.where(each[1], a, b) for a, b in zip(own, reference, strict=True)]
        for a, b in zip(reference, own, strict=True):
            overlaps[a.shape[1]] = overlaps.get(a.shape[1], 0.0) + a.T @ b
        return reference, overlaps

    shapes = jax.eval_shape(partial(_labelled, joint), values[0])
    zeros = [jnp.zeros(scores.log_density.shape) for _, scores in shapes]
    return jax.lax.scan(add, zeros, (values, jnp.arange(len(values)) == 0))[1]


def orders(joint: Joint, values: Float[Array, "S V"]) -> Orders:
    """How to relabel each draw so that its states hold the rows that the first draw's hold."""
    # States that hold no rows stay where they are.
    return {
        size: np.array([linear_sum_assignment(each + 0.5 * np.eye(size), maximize=True)[1] for each in found])
        for size, found in _overlaps(values, joint=joint).items()
    }


@compiled()
def labelling(
    values: Float[Array, "S V"], orders: Orders | None, *, joint: Joint
) -> list[tuple[Int[Array, " T"], Float[Array, "T K"]]]:
    """For each set of labels, the best path under the draws' mean potentials, and the mean memberships."""

    def terms(one: Float[Array, " V"], order: Orders | None) -> list[tuple]:
        return [(_memberships(*each), logs_of(each[1])) for each in _labelled(joint, one, order)]

    def add(total: list, each: tuple) -> tuple:
        return jax.tree.map(lambda so_far, term: so_far + term / len(values), total, terms(*each)), None

    first = _labelled(joint, values[0])
    zeros = jax.tree.map(jnp.zeros_like, [(each.log_density, logs_of(each)) for _, each in first])
    means = jax.lax.scan(add, zeros, (values, orders))[0]
    return [
        (structure.best_path(with_logs(scores, logs)), memberships)
        for (structure, scores), (memberships, logs) in zip(first, means, strict=True)
    ]


def drawn_labels(key: Array, structure: Structure, scores: Scores) -> Int[Array, " T"] | None:
    """A draw from p(labels | rows, parameters), or None for a chain with durations."""
    if structure.is_local:
        logs = jnp.log(structure.marginals(scores).labels[:: structure.duration])
        return jnp.repeat(jax.random.categorical(key, logs), structure.duration)
    if structure != Chain():
        return None
    moves, filtered = scores.log_transitions, jnp.log(structure.filter(scores)[0])

    def back(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        t, logs, is_last = row
        label = jnp.argmax(logs + jnp.where(is_last, 0.0, (moves if moves.ndim == 2 else moves[t])[:, later]))
        return label, label

    rows = jnp.arange(len(filtered)), filtered + jax.random.gumbel(key, filtered.shape), scores.last
    return jax.lax.scan(back, jnp.array(0), rows, reverse=True)[1]


def by_site(trace: Trace, names: tuple[str, ...], rows: Array) -> Values:
    """A result for the rows of these sites end to end, cut into each one's."""
    ends = np.cumsum([len(trace[name]["value"]) for name in names[:-1]], dtype=int)
    return dict(zip(names, jnp.split(rows, ends), strict=True))


def trace_with_labels(joint: Joint, key: Array, values: Float[Array, " V"]) -> tuple[Trace, Values]:
    """The program at one draw, with labels drawn given the rows. Also those of its `hidden` sites."""
    sets = _labelled(joint, values)
    key, *keys = jax.random.split(key, len(sets) + 1)
    drawn = [drawn_labels(own, *each) for own, each in zip(keys, sets, strict=True)]
    labels = jnp.zeros(len(joint.n_states), int)
    for own, each in zip(joint.labels, drawn, strict=False):
        labels = labels.at[own.order].set(each)
    trace, hidden = joint.trace(point_at(joint, values), joint.split(labels), key), dict[str, Array]()
    for index, names in enumerate(joint.hidden_sets, len(joint.labels)):
        if (each := drawn[index]) is not None:
            hidden |= by_site(trace, names, each[sets[index][1].real])
    return trace, hidden


@compiled()
def derived_sites(values: Float[Array, "S V"], seed: int, *, joint: Joint) -> Values:
    """The deterministic sites and the missing data of each draw."""

    def derive(key: Array, one: Float[Array, " V"]) -> Values:
        trace = trace_with_labels(joint, key, one)[0]
        return {name: trace[name]["value"] for name in (*joint.deterministic, *joint.imputed)}

    keys = jax.random.split(jax.random.key(seed), len(values))
    return jax.lax.map(lambda each: derive(*each), (keys, values))


@compiled()
def forecast(
    draws: Values, orders: Int[Array, "S K"], seed: int, *, subject: Subject, n_steps: int
) -> tuple[Float[Array, "S n_steps d"], Int[Array, "S n_steps"]]:
    """For each draw, rows and labels to follow the last sequence."""

    def follow(key: Array, one: Values) -> tuple[Array, Array]:
        rows, x = subject.at(one)
        if varies_by_row(rows):
            raise ValueError(
                "The program's distribution varies from row to row, so a forecast needs future covariates. "
                "Append them to the arguments, with rows of NaN, and call predict_proba."
            )
        return rows.continued(key, rows.structure.filter(rows.scores(rows.log_density(x)))[2], n_steps, x)

    future, labels = for_each_draw(follow, draws, seed)
    return future.astype(float), jnp.take_along_axis(jnp.argsort(orders), labels, axis=1)
