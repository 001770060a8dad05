"""The two halves of a conjugate model's posterior, for many points at once, on the kernels of the fit.

With labels that have the statistics s, the parameters have the density p(θ) exp(W(θ) · s − A(s)), where W
are the potentials of a draw and A is the evidence of the labelled rows. The E-step at W gives log p(x | θ)
and the expected s. So every ratio of densities is a dot product, in which the prior cancels.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer.util import compute_log_probs
from scipy.optimize import linear_sum_assignment

from ...models.distributions.missing import unwrapped
from ...models.factors.base import Sites
from ...models.layout import Layout
from ...models.model import Model, Potentials, Statistics
from ...models.structures.chain import Chain
from ...models.tree import NEVER, Array
from ..compiled import compiled
from ..data.rows import Shard
from ..data.shards import Data
from ..vbem.estep import expect
from ..vbem.step import maximize

BATCH = 64
"""Points in one compiled call."""

SIDE_BY_SIDE = 8
"""So many E-steps of a mixture share their products, which makes each two to four times quicker."""


def vector(statistics: Statistics) -> Float[Array, " F"]:
    xp = statistics.rows.__array_namespace__()
    return xp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(statistics)])


def statistics_from(model: Model, vectors: Float[Array, "*S F"]) -> Statistics:
    leaves, tree = jax.tree.flatten(model.no_statistics())
    ends = np.cumsum([leaf.size for leaf in leaves])
    return jax.tree.unflatten(
        tree,
        [
            vectors[..., end - leaf.size : end].reshape(*vectors.shape[:-1], *leaf.shape)
            for leaf, end in zip(leaves, ends, strict=True)
        ],
    )


def are_counts(model: Model) -> Bool[Array, " F"]:
    """Which statistics count labels, and so cannot be negative."""
    empty = model.no_statistics()
    return vector(replace(jax.tree.map(np.ones_like, empty), emission=empty.emission)) > 0


def _dual(potentials: Potentials) -> Float[Array, " F"]:
    """Laid out so that its dot product with a `vector` is `Potentials.dot`."""
    start, moves = potentials.log_weights, potentials.log_transitions
    return vector(Statistics(start, moves, 0 * start, potentials.coefficients))


def _potentials_from(model: Model, dual: Float[Array, " F"]) -> Potentials:
    parts = statistics_from(model, dual)
    return Potentials(parts.weights, parts.transitions, parts.emission)


class Drawn(NamedTuple):
    """Draws of the sites, with their W. A state `is_proper` if its statistics gave it a distribution."""

    sites: Sites
    potentials: Float[Array, "S F"]
    is_proper: Bool[Array, "S K"]


def _has_positive_arguments(site: dict) -> Array:
    distribution = unwrapped(site["fn"])
    names = [name for name, kind in distribution.arg_constraints.items() if kind is constraints.positive]
    return jnp.array([~(getattr(distribution, name) <= 0).any() for name in names], bool).all()


@compiled(on="sites")
def _draw(model: Model, vectors: Float[Array, "S F"], seeds: Int[Array, " S"]) -> Drawn:
    def draw(own: Float[Array, " F"], seed: Array) -> Drawn:
        statistics = statistics_from(model, own)
        posterior = model.prior().update(statistics)
        trace = handlers.trace(handlers.seed(posterior.sample, jax.random.key(seed))).get_trace()
        sites = {name: site["value"] for name, site in trace.items()}

        def log_density(emitted: Float[Array, "K *F"]) -> Float[Array, ""]:
            family = model.emission.update(emitted)
            return sum(
                compute_log_probs(lambda: family.shared().sample(Layout((1,))), (), {}, sites)[0].values()
            )

        # The gradient of log q(θ | s) in s is W(θ) − E W, so no family need say what W(θ) is.
        expected = posterior.emission.coefficients(False)
        coefficients = expected + jax.grad(log_density)(statistics.emission)
        start, moves = (
            jnp.maximum(jnp.log(sites[name]), NEVER) if name in sites else None
            for name in (model.structure.site, "transmat")
        )
        is_proper = jnp.isfinite(expected).reshape(model.capacity, -1).all(1)
        for site in trace.values():
            is_proper &= site["type"] != "sample" or _has_positive_arguments(site)
        return Drawn(sites, _dual(Potentials(start, moves, coefficients)), is_proper)

    return jax.vmap(draw)(vectors, seeds)


@compiled(on="sites")
def _evidence(model: Model, vectors: Float[Array, "S F"]) -> Float[Array, " S"]:
    def evidence(own: Float[Array, " F"]) -> Float[Array, ""]:
        statistics = statistics_from(model, own)
        best = maximize.__wrapped__(model, statistics, point=False)  # type: ignore[attr-defined]
        return best.potentials.dot(statistics) - best.kl_divergence

    return jax.vmap(evidence)(vectors)


@compiled(on="rows")
def _expect_each(shard: Shard, model: Model, duals: Float[Array, "S F"], count: int) -> Float[Array, "S 1+F"]:
    """The first `count` are wanted. A chain's recursion is one kernel, which a batch would break up."""
    together = SIDE_BY_SIDE if model.is_independent else 1

    def one(dual: Float[Array, " F"]) -> Float[Array, " 1+F"]:
        found = expect.__wrapped__(shard, model, _potentials_from(model, dual), None, dtype="float64")  # type: ignore[attr-defined]
        return jnp.append(found.log_normalizer, vector(found.statistics))

    def write(index: Array, table: Array) -> Array:
        own = jax.lax.dynamic_slice_in_dim(duals, index * together, together)
        found = jax.vmap(one)(own) if together > 1 else one(own[0])[None]
        return jax.lax.dynamic_update_slice_in_dim(table, found, index * together, 0)

    return jax.lax.fori_loop(0, -(-count // together), write, jnp.zeros((len(duals), 1 + duals.shape[1])))


def _batches(array: Array) -> Array:
    return np.resize(array, (math.ceil(len(array) / BATCH), BATCH, *array.shape[1:]))


def draw(model: Model, vectors: Float[Array, "S F"], seeds: Int[Array, " S"]) -> Drawn:
    """One draw of θ given each of these statistics. The same seed gives it again."""
    parts = [_draw(model, *batch) for batch in zip(_batches(vectors), _batches(seeds), strict=True)]
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(seeds)], *parts)


def draw_near(
    model: Model, center: Float[Array, " F"], changes: Float[Array, "S F"], seeds: Int[Array, " S"]
) -> tuple[Float[Array, "S F"], Drawn, float]:
    """Draws given the changed statistics, those statistics, and the share of the changes that had to be cut.

    A change that no labels could make first loses the parts that would turn a sign, and is then halved.
    """
    vectors = np.where(are_counts(model), np.maximum(center + changes, 0), center + changes)
    drawn, live, cut = draw(model, vectors, seeds), statistics_from(model, center).rows > 0, 0.0
    for share in (1.0, 0.7, 0.4, 0.2, 0.0):
        if not (wrong := np.flatnonzero(~drawn.is_proper[:, live].all(1))).size:
            break
        cut = cut if share != 0.7 else len(wrong) / len(seeds)
        vectors[wrong] = center + share * changes[wrong]
        vectors[wrong] *= vectors[wrong] * center > 0
        again = draw(model, vectors[wrong], seeds[wrong])
        for held, new in zip(jax.tree.leaves(drawn), jax.tree.leaves(again), strict=True):
            held[wrong] = new
    return vectors, drawn, cut


def seeds_from(rng: np.random.Generator, count: int) -> Int[Array, " S"]:
    return rng.integers(2**62, size=count)


def exact_model(model: Model) -> Model:
    """With an exact E-step, where the fit's own factorises over time."""
    return (
        replace(model, structure=Chain(model.structure.duration)) if model.structure.keeps_labels else model
    )


class Conditionals:
    """Of a model on these rows. Only the `live` states can take rows, and the others stay at their prior."""

    def __init__(self, data: Data, model: Model, live: Bool[Array, " K"], point: bool = False) -> None:
        self.data, self.model, self.live, self.point = data, exact_model(model), live, point
        self.belongs = self._of_states(live)
        """Which statistics are those of live states."""
        self._is_count = are_counts(model)

    def _of_states(self, states: Bool[Array, " K"]) -> Bool[Array, " F"]:
        empty = self.model.no_statistics()
        moves = None if empty.transitions is None else np.outer(states, states)
        return vector(Statistics(states, moves, states, (empty.emission.T + states).T)) > 0

    def barred(self, duals: Float[Array, "*S F"], live: Bool[Array, " K"]) -> Float[Array, "*S F"]:
        """Potentials under which only these states are ever entered."""
        result = np.where(self._is_count & ~self._of_states(live), NEVER, duals)
        # The others' own coefficients may not be finite.
        coefficients = np.moveaxis(self.parts(result).emission, duals.ndim - 1, 0)
        coefficients[~live] = coefficients[live.argmax()]
        return result

    def parts(self, vectors: Float[Array, "*S F"]) -> Statistics:
        return statistics_from(self.model, vectors)

    def with_counts_possible(self, vectors: Float[Array, "*S F"]) -> Float[Array, "*S F"]:
        return np.where(self._is_count, np.maximum(vectors, 0), vectors)

    def maximum(self, statistics: Float[Array, " F"]) -> tuple[Float[Array, " F"], float]:
        """The M-step: the expected potentials, and the KL divergence."""
        best = maximize(self.model, self.parts(statistics), point=self.point)
        return self.barred(_dual(best.potentials), self.live), float(best.kl_divergence)

    def expectation(self, dual: Float[Array, " F"]) -> tuple[float, Float[Array, " F"]]:
        """The E-step, by the very code of the fit: the log normaliser, and the statistics."""
        parts = self.data.map(expect, self.model, _potentials_from(self.model, dual), None, dtype="float64")
        log_total = sum(part.log_normalizer for part in parts) + self.data.log_jacobian
        return float(log_total), sum(vector(part.statistics) for part in parts) * self.belongs

    def expectations(self, duals: Float[Array, "S F"]) -> tuple[Float[Array, " S"], Float[Array, "S F"]]:
        """The same for many, in one call for each batch. What has no value gets the log normaliser −∞."""
        tables = [
            sum(self.data.map(_expect_each, self.model, batch, min(BATCH, len(duals) - BATCH * number)))
            for number, batch in enumerate(_batches(np.nan_to_num(duals, nan=0, posinf=0, neginf=0)))
        ]
        table = np.concatenate(tables)[: len(duals)]
        is_finite = np.isfinite(table).all(1) & np.isfinite(duals).all(1)
        log_totals = np.where(is_finite, table[:, 0] + self.data.log_jacobian, -np.inf)
        return log_totals, np.where(is_finite[:, None] & self.belongs, table[:, 1:], 0.0)

    def evidences(self, vectors: Float[Array, "S F"]) -> Float[Array, " S"]:
        """A(s)."""
        return np.concatenate([_evidence(self.model, batch) for batch in _batches(vectors)])[: len(vectors)]

    def potentials(self, drawn: Drawn) -> Float[Array, "S F"]:
        """W of each draw, or NaN if no labels could have the statistics that it was given."""
        is_proper = drawn.is_proper[:, self.live].all(1, keepdims=True)
        return np.where(is_proper, self.barred(drawn.potentials, self.live), np.nan)


class Region:
    """The parameters under which each state explains its own rows of `reference` better than another's.

    Of all the relabellings of a draw, one lies in it, or one for each order of the states that hold nothing.
    """

    def __init__(
        self, conditionals: Conditionals, reference: Float[Array, " F"], holds: Bool[Array, " K"]
    ) -> None:
        self.conditionals, own = conditionals, conditionals.parts(reference)
        self.states = np.flatnonzero(conditionals.live)
        self.rows, self.emitted = (own.rows * holds)[self.states], (own.emission.T * holds).T[self.states]

    def contains(self, duals: Float[Array, "S F"], expected: Float[Array, "S F"]) -> Bool[Array, " S"]:
        coefficients = np.nan_to_num(self.conditionals.parts(duals).emission[:, self.states])
        sizes = np.log(self.conditionals.parts(expected).rows[:, self.states] + 1e-300)
        flat = coefficients.reshape(*sizes.shape, -1) @ self.emitted.reshape(len(self.rows), -1).T
        inside = _are_in_order(flat + sizes[..., None] * self.rows)
        if self.conditionals.model.emission.n_components > 1:
            within = coefficients @ self.emitted.mT
            inside &= _are_in_order(within.reshape(-1, *within.shape[2:])).reshape(sizes.shape).all(1)
        return inside


def _are_in_order(scores: Float[Array, "S K K"]) -> Bool[Array, " S"]:
    """Whether no assignment of rows to columns beats the diagonal."""
    scores = np.nan_to_num(scores - np.diagonal(scores, 0, 1, 2)[:, None], posinf=1e300, neginf=-1e300)
    result = (scores <= 0).all((1, 2))
    for index in np.flatnonzero(~result):
        result[index] = scores[index][linear_sum_assignment(scores[index], maximize=True)].sum() <= 1e-9
    return result
