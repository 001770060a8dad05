"""The filter and the predictive of a fit, a row at a time.

A call into JAX costs more than a row's arithmetic, and more for each array that crosses. So a row takes
one call, compiled beforehand, in which one vector goes in and one comes out.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float

from ...models.model import Model, Potentials
from ...models.structures import online, phases
from ...models.structures.subjects import Urn, Vectors
from ...models.tree import Array
from ...models.weights.priors import ContinuousTime
from ...models.weights.varying import Varying
from ..background.effects import Effects
from ..compiled import exact
from .fit import Fit
from .predictive import mean_potentials


class Memory(NamedTuple):
    """All that later rows need of the earlier ones.

    `messages` holds the number of rows so far, the filter's and the predictive's beliefs and urns, and the
    inputs that govern the next move. `lags` are scaled, and NaN before a sequence begins.
    """

    messages: Float[Array, " m"]
    lags: Float[Array, "p d"]


def _log_density(model: Model, coefficients: Array, design: Float[Array, " w"]) -> Float[Array, " K"]:
    def given(patterns: Array | None, pattern: Array | None) -> Float[Array, " K"]:
        return model.emission.kernel(coefficients, patterns)(design[:, None], pattern)[0][:, 0]

    gaps = jnp.isnan(design)
    return model.log_exists + jax.lax.cond(
        gaps.any(), lambda: given(gaps[None], jnp.zeros(1, int)), lambda: given(None, None)
    )


def _n_inputs(model: Model) -> int:
    logits = filter(None, (model.weights.membership, model.transition_predictors))
    n_cells = len(model.subjects.columns) if model.subjects else 0
    return sum(len(each.columns) for each in logits) + n_cells + isinstance(model.weights, ContinuousTime)


def _empty_urns(model: Model) -> list[Urn]:
    """The filter's and the predictive's, if subjects have probabilities of their own."""
    return [model.subjects.empty_urn(model.structure, model.capacity)] * 2 if model.subjects else []


def _step(
    model: Model,
    labelling: Potentials,
    means: Potentials,
    category_places: Bool[Array, "c w"] | None,
    vector: Float[Array, " i"],
) -> Array:
    """From [messages, predictive densities, inputs, design] to [two log scales, probabilities, messages]."""
    size, ages, count = model.capacity, online.n_ages(model.structure), _n_inputs(model)
    flat, unflatten = ravel_pytree(_empty_urns(model))
    begun, beliefs, held, earlier, predicted, inputs, design = jnp.split(
        vector, np.cumsum([1, 2 * ages * size, len(flat), count, size, count])
    )
    urns, both = unflatten(held) if model.subjects else [], jnp.column_stack([earlier, inputs])

    def of_subject(index: int, potentials: Potentials, start: Array, log_density: Array) -> tuple[Array, ...]:
        """Its moves into the row and after it, and the row's density."""
        assert model.subjects

        def with_level(column: Array, level: Array) -> Float[Array, "1 K"]:
            assert category_places is not None
            changed = jnp.where(category_places[column], level, design)
            return _log_density(model, potentials.coefficients, changed)[None]

        moves = jnp.broadcast_to(potentials.usual_moves(both), (2, size, size))
        shares = model.subjects.population(moves, potentials.coefficients, with_level).shares
        before, now = (Vectors(each, shares.reshape(shares.shape[-3:])) for each in moves)
        urns[index], into, log_density = model.subjects.advance(
            urns[index], before, model.structure, start, log_density, model.cells_in(inputs), begun[0] == 0
        )
        return into, model.subjects.next_moves(urns[index], now), log_density

    def steps_of(index: int, potentials: Potentials, log_density: Array) -> tuple[phases.Steps, Array, Array]:
        own = potentials.varying or Varying()
        start = own.weights.by_row(inputs[:, None])[0] if own.weights else potentials.log_weights
        if model.subjects:
            *moves, log_density = of_subject(index, potentials, start, log_density)
        elif own.transitions:
            moves = own.transitions.by_row(both)
        else:
            return online.steps_of(model.structure, start, potentials.log_transitions), start, log_density
        before, now = (online.steps_of(model.structure, start, each) for each in moves)
        return before._replace(entry=now.entry), start, log_density

    each = [
        steps_of(0, labelling, _log_density(model, labelling.coefficients, design)),
        steps_of(1, means, predicted),
    ]
    steps, log_start, log_density = jax.tree.map(lambda *pair: jnp.stack(pair), *each)
    beliefs, log_scales = jax.vmap(phases.advance, (0, 0, 0, 0, None))(
        beliefs.reshape(2, ages, size), steps, log_start, log_density, begun[0] == 0
    )
    messages = [begun + 1, beliefs.ravel(), ravel_pytree(urns)[0], inputs]
    return jnp.concatenate([log_scales, jnp.exp(beliefs[0]).sum(0), *messages])


@lru_cache(maxsize=16)
def _compile(tree: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> Any:
    """`_step`, on the leaves of its arguments. Fits of one shape share it."""
    return jax.jit(lambda *leaves: _step(*jax.tree.unflatten(tree, leaves))).lower(*shapes).compile()


class Filter:
    """What follows any number of sequences under one fit. Their pasts are in a `Memory` each."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit = replace(fit, statistics=None, draws=None, labels=None, trace=())  # type: ignore[arg-type]
        model, q = fit.model, fit.posterior
        self._predictive = fit.emission.predictive(fit.point)
        self._steps, self._log_unit = np.arange(model.emission.order + 1), np.log(fit.scaling.unit)
        cells = fit.baseline.width if isinstance(fit.baseline, Effects) else len(self._log_unit)
        window = np.full((len(self._steps), cells), np.nan)
        beliefs = 2 * online.n_ages(model.structure) * model.capacity
        urns = sum(leaf.size for leaf in jax.tree.leaves(_empty_urns(model)))
        self.start = Memory(np.zeros(1 + beliefs + urns + _n_inputs(model)), window[1:])
        width = model.emission.design(window, self._steps).shape[1]
        inputs = np.zeros(len(self.start.messages) + model.capacity + _n_inputs(model) + width)
        places = model.category_places(cells)
        leaves, tree = jax.tree.flatten((model, fit.labelling, mean_potentials(model, q), places, inputs))
        with exact():
            *self._parameters, _ = leaves = jax.device_put([np.asarray(leaf) for leaf in leaves])
            self._step = _compile(tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))
            # A program's first run sets it up, which no row should wait for.
            self._step(*self._parameters, inputs).block_until_ready()

    def __reduce__(self) -> tuple[type, tuple[Fit]]:
        return type(self), (self.fit,)

    def after_gap(self, memory: Memory) -> Memory:
        """The chain starts afresh, and what is known of the subject stays."""
        return Memory(np.append(0.0, memory.messages[1:]), self.start.lags)

    def advance(
        self, memory: Memory, row: Float[Array, " d"], elapsed: float = np.nan
    ) -> tuple[Memory, Float[Array, " K"], float]:
        """The next memory, p(state | rows so far), and log p(row | rows before) in the data's units.

        Continuous time needs the time that has `elapsed` since the row before.
        """
        model, size, messages = self.fit.model, self.fit.model.capacity, memory.messages
        if isinstance(model.weights, ContinuousTime) and messages[0]:
            if not elapsed >= 0:
                raise ValueError(
                    "In continuous time each row needs its time, no earlier than the last row's."
                )
            messages = np.append(messages[:-1], elapsed / model.weights.step)
        window = np.concatenate([memory.lags, self.fit.scaling.apply(row[None])])
        seen = window[-1 - int(messages[0]) :]
        design = model.emission.design(seen, self._steps[: len(seen)])[-1:]
        given = model.inputs(window[-1:], None)
        own = np.zeros(0) if given is None else given[0]
        inputs = np.concatenate([messages, self._predictive(design)[:, 0], own, design[0]])
        with exact():
            outputs = np.array(self._step(*self._parameters, inputs))
        if not np.isfinite(outputs[0] + outputs[1]):
            raise ValueError("The row lies too far from every state to have a density. Mark it as missing.")
        log_density = float(outputs[1] - self._log_unit @ ~np.isnan(row[: len(self._log_unit)]))
        return Memory(outputs[2 + size :], window[1:]), outputs[2 : 2 + size].copy(), log_density
