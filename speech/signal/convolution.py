"""The form of the two small networks that vbem ships. NumPy runs it, and JAX can trace it to train them."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from ...models.tree import Array

DILATIONS = (1, 2, 4, 8, 16)
CONTEXT = sum(DILATIONS)
"""Steps that an output sees on each side."""


def convolved(weights: Mapping[str, Array], steps: Float[Array, "*batch n width"]) -> Float[Array, "..."]:
    """The output of residual, dilated convolutions at all but the first and last `CONTEXT` steps."""
    hidden = (steps @ weights["input"] + weights["input_bias"]).clip(0)
    for gap, taps, bias in zip(DILATIONS, weights["taps"], weights["tap_biases"], strict=True):
        before, now, after = hidden[..., : -2 * gap, :], hidden[..., gap:-gap, :], hidden[..., 2 * gap :, :]
        hidden = now + (before @ taps[0] + now @ taps[1] + after @ taps[2] + bias).clip(0)
    return hidden @ weights["output"] + weights["output_bias"]


def with_context(start: int, stop: int, step: int, frames: int) -> Int[np.ndarray, " n"]:
    """The frames that the steps from `start` to `stop` need.

    Beyond its ends the recording is mirrored, which unlike silence makes no sudden onset.
    """
    index = np.arange(start - step * CONTEXT, stop + -stop % step + step * CONTEXT) % (2 * frames)
    return np.minimum(index, 2 * frames - 1 - index)
