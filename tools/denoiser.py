"""Teach the denoiser, on read speech under synthetic music and noise."""

import jax
import jax.numpy as jnp
import numpy as np

from tools import network
from tools.channels import colour, excerpt, gain, in_room, level, line
from tools.detector import Material
from vbem.models.tree import Array
from vbem.speech.signal import denoising
from vbem.speech.signal.bands import Energies
from vbem.speech.signal.convolution import CONTEXT

FRAMES = 600
WIDTH = 96
BATCH = 12

FLOOR = 3e-4
"""Errors more than 35 dB below the peak hardly reach the cepstra."""


def scene(voice: Energies, material: Material, rng: np.random.Generator) -> tuple[Array, Array]:
    """The network's inputs for six seconds, and the logarithm of the speech alone."""
    voice = in_room(voice[rng.integers(len(voice) - FRAMES) :][:FRAMES], rng) * colour(3, rng) * line(rng)
    voice, rest = voice / level(voice), excerpt(material.noise, FRAMES, rng) * gain(rng.uniform(-55, -18))
    if rng.random() < 0.65:
        rest += excerpt(material.music, FRAMES, rng) * gain(rng.uniform(-25, -5))
    # Waves add, not energies: two sounds in one band reinforce or cancel each other at random.
    crossed = 0.7 * np.sqrt(voice * rest) * rng.standard_normal(voice.shape, np.float32)
    heard = np.maximum(voice + rest + crossed, 0.05 * (voice + rest)) * 1e8
    peak = denoising.peak_level(heard)
    inputs, truth = denoising.inputs(heard / peak), np.log(voice * 1e8 / peak + 1e-7)
    return inputs.astype(np.float16), truth.reshape(inputs.shape).astype(np.float16)


def train_denoiser(material: Material, scenes: int, steps: int, rng: np.random.Generator) -> network.Weights:
    voices = [voice for voice in material.voices if len(voice) > FRAMES]
    made = (scene(voices[index], material, rng) for index in rng.integers(len(voices), size=scenes))
    inputs, truths = map(np.array, zip(*made, strict=True))
    size = inputs.shape[-1]

    def loss(weights: Array, heard: Array, truth: Array) -> Array:
        heard, speech = heard.astype(np.float32), jnp.exp(truth.astype(np.float32))[:, CONTEXT:-CONTEXT]
        kept = jnp.exp(4 * (heard[:, CONTEXT:-CONTEXT] - 1)) * jax.nn.sigmoid(
            denoising.logits(weights, heard)
        )
        importance = (10 * jnp.sqrt(speech).mean(-1, keepdims=True)).clip(0.1, 1)
        return (importance * jnp.log((kept + FLOOR) / (speech + FLOOR)) ** 2).mean()

    weights = network.start(size, WIDTH, (size,), rng) | {"direct": np.zeros((size, size))}
    batches = ((inputs[batch], truths[batch]) for batch in rng.integers(scenes, size=(steps, BATCH)))
    return network.train(weights | {"output_bias": np.ones(size)}, loss, batches, steps, 3e-3)
