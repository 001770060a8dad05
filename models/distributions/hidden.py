"""NumPyro distributions over the rows of a data set, with the labels summed out.

`components` is any NumPyro distribution over a row with batch shape (K,), or (K, M) with `log_mixing`.
A sample's intermediates are its labels.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import logsumexp
from jaxtyping import Bool, Float, Int

from ..emissions.base import Layout
from ..structures import durations
from ..structures import plain as chain
from ..tree import Array


def chain_marginals(potentials: chain.Chain, duration: int) -> chain.Marginals:
    """Forward-backward in float64, by the faster recursion that the minimum duration allows."""
    potentials = replace(potentials, log_density=potentials.log_density.astype(float))
    if duration == 1:
        return chain.forward_backward(potentials)
    return durations.forward_backward(potentials, duration)


def _chain_of(log_start: Array, log_transitions: Array, log_density: Array, first: Array) -> chain.Chain:
    return chain.Chain(log_start, log_transitions, log_density, first, jnp.ones_like(first))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_normalizer(duration: int, *arrays: Array) -> Float[Array, ""]:
    return chain_marginals(_chain_of(*arrays), duration).log_normalizer


@_log_normalizer.defjvp
def _log_normalizer_slope(duration: int, arrays: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The gradient of a log normaliser is the marginals, so the recursion itself is never differentiated."""
    value, *marginals = chain_marginals(_chain_of(*arrays), duration)
    return value, sum((m * tangent).sum() for m, tangent in zip(marginals, tangents[:3], strict=True))


class _Labelled(dist.Distribution):
    support = dist.constraints.real_matrix
    pytree_data_fields: tuple[str, ...] = ("log_weights", "components", "log_mixing")
    pytree_aux_fields = ("layout", "duration")

    def __init__(
        self,
        log_weights: Float[Array, " K"],
        components: dist.Distribution,
        layout: Layout,
        duration: int = 1,
        log_mixing: Float[Array, "K M"] | None = None,
    ) -> None:
        self.log_weights, self.components, self.log_mixing = log_weights, components, log_mixing
        self.layout, self.duration = layout, duration
        super().__init__(event_shape=(layout.n_rows, *components.event_shape), validate_args=False)

    def log_density(self, rows: Float[Array, "T d"]) -> Float[Array, "T K"]:
        """log p(row | state)."""
        if self.log_mixing is None:
            return self.components.log_prob(jnp.asarray(rows)[:, None])
        return logsumexp(
            self.components.log_prob(jnp.asarray(rows)[:, None, None]) + self.log_mixing, axis=-1
        )

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        raise NotImplementedError

    def draw_rows(
        self, key: Array, labels: Int[Array, " T"], history: Array | None = None
    ) -> Float[Array, "T d"]:
        """Rows for these labels. Components that look back at earlier rows provide `simulate`."""
        mixing_key, key = jax.random.split(key)
        component = labels
        if self.log_mixing is not None:
            within = jax.random.categorical(mixing_key, self.log_mixing[labels])
            component = labels * self.log_mixing.shape[1] + within
        if hasattr(self.components, "simulate"):
            return self.components.simulate(key, component, history)
        draws = self.components.sample(key, labels.shape).reshape(len(labels), -1, *self.event_shape[1:])
        return draws[jnp.arange(len(labels)), component]

    def sample_with_intermediates(self, key: Array, sample_shape: tuple[int, ...] = ()) -> tuple[Array, list]:
        keys = jax.random.split(key, (2, int(np.prod(sample_shape))))
        labels = jax.vmap(self.draw_labels)(keys[0])
        rows = jax.vmap(self.draw_rows)(keys[1], labels)
        return rows.reshape(self.shape(sample_shape)), [labels.reshape(*sample_shape, -1)]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... T d"]:
        return self.sample_with_intermediates(key, sample_shape)[0]


class HiddenBlocks(_Labelled):
    """Each block of `duration` rows draws one label, whatever came before. With one row, a mixture.

    A sequence's last block may be shorter.
    """

    @property
    def block(self) -> Int[Array, " T"]:
        return np.cumsum(self.layout.steps % self.duration == 0) - 1

    def block_log_probs(self, rows: Float[Array, "T d"]) -> Float[Array, " B"]:
        """The independent terms of `log_prob`."""
        log_density = self.log_density(rows)
        if self.duration > 1:
            log_density = jax.ops.segment_sum(log_density, self.block, int(self.block[-1]) + 1, True)
        return logsumexp(self.log_weights + log_density, axis=1)

    def log_prob(self, value: Float[Array, "T d"], intermediates: object = None) -> Float[Array, ""]:
        return self.block_log_probs(value).sum()

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        return jax.random.categorical(key, self.log_weights, shape=(self.block[-1] + 1,))[self.block]


class HiddenChain(_Labelled):
    """Labels follow a Markov chain in which each stay lasts at least `duration` rows."""

    pytree_data_fields = ("log_transitions",)

    def __init__(
        self,
        log_start: Float[Array, " K"],
        log_transitions: Float[Array, "K K"],
        components: dist.Distribution,
        layout: Layout,
        duration: int = 1,
        log_mixing: Float[Array, "K M"] | None = None,
    ) -> None:
        self.log_transitions = log_transitions
        super().__init__(log_start, components, layout, duration, log_mixing)

    @property
    def first(self) -> Bool[Array, " T"]:
        return jnp.asarray(self.layout.steps == 0)

    def chain(self, rows: Float[Array, "T d"]) -> chain.Chain:
        return _chain_of(self.log_weights, self.log_transitions, self.log_density(rows), self.first)

    def log_prob(self, value: Float[Array, "T d"], intermediates: object = None) -> Float[Array, ""]:
        log_density = self.log_density(value)
        return _log_normalizer(self.duration, self.log_weights, self.log_transitions, log_density, self.first)

    def draw_labels(self, key: Array) -> Int[Array, " T"]:
        return durations.simulate(key, self.log_weights, self.log_transitions, self.first, self.duration)
