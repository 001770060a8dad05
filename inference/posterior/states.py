"""The hidden labels of any program's rows, from draws of its other sites."""

import copy
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from ...models.distributions.hidden import Hidden
from ...models.emissions.base import Sites
from ...models.layout import Layout
from ...models.programs.tracing import Program, hidden_rows, trace_at
from ...models.structures.base import Scores, Structure
from ...models.tree import Array
from ..compiled import compiled
from .predictive import for_each_draw


@dataclass(frozen=True, eq=False)
class Subject:
    """A program's rows with labels. `x` and `lengths` take the place of its own."""

    program: Program
    x: Array = None
    lengths: tuple[int, ...] | None = None

    def at(self, values: Sites) -> tuple[Hidden, Array]:
        found = hidden_rows(trace_at(self.program, values))
        if found is None:
            raise ValueError(
                "The program has no states: it observes no HiddenBlocks, HiddenChain or MixtureSameFamily."
            )
        rows, x = copy.copy(found[1]), found[2] if self.x is None else self.x
        if self.lengths or len(x) != rows.layout.n_rows:
            rows.layout = Layout(self.lengths or (len(x),))
            rows._event_shape = (rows.layout.n_rows, *rows.event_shape[1:])
        return rows, x

    def scores(
        self, values: Sites, order: Int[Array, " K"] | slice = slice(None)
    ) -> tuple[Structure, Scores]:
        """In which state k is the draw's `order[k]`."""
        rows, x = self.at(values)
        start, moves, density, *flags = vars(rows.scores(rows.log_density(x))).values()
        moves = None if moves is None else moves[..., order, :][..., order]
        return rows.structure, Scores(start[order], moves, density[:, order], *flags)


def _first(draws: Sites) -> Sites:
    return jax.tree.map(lambda values: values[0], draws)


def _memberships(structure: Structure, scores: Scores) -> Float[Array, "T K"]:
    return structure.marginals(scores).labels[scores.real]


@compiled()
def _overlaps(draws: Sites, *, subject: Subject) -> Float[Array, "S K K"]:
    reference = _memberships(*subject.scores(_first(draws)))
    return jax.lax.map(lambda one: reference.T @ _memberships(*subject.scores(one)), draws)


def orders(subject: Subject, draws: Sites) -> Int[Array, "S K"]:
    """How to relabel each draw so that its states hold the rows that the first draw's hold."""
    overlaps = _overlaps(draws, subject=subject)
    # States that hold no rows stay where they are.
    return np.array(
        [linear_sum_assignment(each + 0.5 * np.eye(len(each)), maximize=True)[1] for each in overlaps]
    )


@compiled()
def labelling(
    draws: Sites, orders: Int[Array, "S K"], *, subject: Subject
) -> tuple[Int[Array, " T"], Float[Array, "T K"]]:
    """The best path under the draws' mean log potentials, and the mean of their memberships."""

    def terms(one: Sites, order: Int[Array, " K"]) -> tuple:
        structure, scores = subject.scores(one, order)
        return _memberships(structure, scores), scores.log_start, scores.log_transitions, scores.log_density

    def add(total: tuple, each: tuple) -> tuple:
        return jax.tree.map(lambda so_far, term: so_far + term / len(orders), total, terms(*each)), None

    zeros = jax.tree.map(lambda term: jnp.zeros(term.shape), jax.eval_shape(terms, _first(draws), orders[0]))
    memberships, *logs = jax.lax.scan(add, zeros, (draws, orders))[0]
    structure, one = subject.scores(_first(draws))
    return structure.best_path(Scores(*logs, one.first, one.real))[one.real], memberships  # type: ignore[call-arg]


@compiled()
def forecast(
    draws: Sites, orders: Int[Array, "S K"], seed: int, *, subject: Subject, n_steps: int
) -> tuple[Float[Array, "S n_steps d"], Int[Array, "S n_steps"]]:
    """For each draw, rows and labels to follow the last sequence."""

    def follow(key: Array, one: Sites) -> tuple[Array, Array]:
        (rows, x), (structure, scores) = subject.at(one), subject.scores(one)
        by_row = len(rows.components.batch_shape) > len(rows.component_shape) or rows.log_weights.ndim > 1
        if by_row or jnp.ndim(scores.log_start if rows.log_transitions is None else rows.log_transitions) > 2:
            raise ValueError(
                "The program's distribution varies from row to row, so a forecast needs future covariates. "
                "Append them to the arguments, with rows of NaN, and call predict_proba."
            )
        return rows.continued(key, structure.filter(scores)[2], n_steps, x)

    future, labels = for_each_draw(follow, draws, seed)
    return future.astype(float), jnp.take_along_axis(jnp.argsort(orders), labels, axis=1)
