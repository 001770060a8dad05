"""Train a network of the form in speech/signal/convolution.py."""

from collections.abc import Callable, Iterable

import jax
import numpy as np
import optax

from vbem.models.tree import Array
from vbem.speech.signal.convolution import DILATIONS

Weights = dict[str, Array]


def start(inputs: int, width: int, outputs: tuple[int, ...], rng: np.random.Generator) -> Weights:
    return {
        "input": rng.normal(0, inputs**-0.5, (inputs, width)),
        "input_bias": np.zeros(width),
        "taps": rng.normal(0, 0.5 * (3 * width) ** -0.5, (len(DILATIONS), 3, width, width)),
        "tap_biases": np.zeros((len(DILATIONS), width)),
        "output": np.zeros((width, *outputs)),
        "output_bias": np.zeros(outputs),
    }


def train(
    weights: Weights, loss: Callable[..., Array], batches: Iterable[tuple], steps: int, rate: float
) -> Weights:
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(optax.cosine_onecycle_schedule(steps, rate), weight_decay=0.05),
    )

    @jax.jit
    def step(weights: Array, state: Array, batch: tuple) -> tuple[Array, Array]:
        updates, state = optimizer.update(jax.grad(loss)(weights, *batch), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for _, batch in zip(range(steps), batches, strict=False):
        weights, state = step(weights, state, batch)
    return jax.tree.map(np.asarray, weights)
