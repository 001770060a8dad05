"""Teach the speech detector, on scenes assembled from read speech, music and noises."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import optax
from jaxtyping import Bool
from scipy.ndimage import binary_closing, binary_opening

from tools import network
from tools.channels import colour, excerpt, gain, in_room, level, line
from vbem.models.tree import Array
from vbem.speech.signal import detection
from vbem.speech.signal.bands import BANDS, Energies
from vbem.speech.signal.convolution import CONTEXT, convolved

FRAMES = 1000
WIDTH = 48
BATCH = 16


class Material(NamedTuple):
    """Band energies of what scenes are made of."""

    voices: list[Energies]
    music: list[Energies]
    clatter: list[Energies]
    noise: list[Energies]


def spoken(voice: Energies) -> Bool[np.ndarray, " frames"]:
    """Where a clean reading is well above its own noise, with pauses up to 0.3 s bridged."""
    energy = np.sqrt(voice).sum(1) ** 2
    quiet, loud = np.quantile(energy, [0.05, 0.9])
    above = binary_opening(energy > np.clip(quiet * gain(8), loud * gain(-35), loud * gain(-15)), np.ones(4))
    return binary_closing(np.pad(above, 30), np.ones(30))[30:-30]


def _talk(voices: list[Energies], marks: list[Array], rng: np.random.Generator) -> tuple[Energies, Array]:
    """Turns and pauses of any length. Some turns overlap."""
    energies, speech = np.zeros((FRAMES, BANDS), np.float32), np.zeros(FRAMES, bool)
    start = max(rng.integers(-300, 500), 0)
    while start < FRAMES - 30:
        which = rng.integers(len(voices))
        length = min(int(np.exp(rng.uniform(3.5, 7))), FRAMES - start, len(voices[which]))
        first = rng.integers(len(voices[which]) - length + 1)
        voice = voices[which][first : first + length] / level(voices[which][::4])
        energies[start : start + length] += voice * colour(4, rng) * gain(rng.uniform(-12, 0))
        speech[start : start + length] |= marks[which][first : first + length]
        start += max(length + int(rng.exponential(200)) - 60, 30)
    return energies, speech


def scene(material: Material, marks: list[Array], rng: np.random.Generator) -> tuple[Array, Array]:
    """The network's inputs for ten seconds, and the share of speech in each step."""
    energies, speech = _talk(material.voices, marks, rng)
    if rng.random() < 0.2:
        energies[:], speech[:] = 0, False
    is_far = np.convolve(speech, np.ones(41), "same")[:, None] == 0
    energies += excerpt(material.noise, FRAMES, rng) * gain(rng.uniform(-70, -15))
    if rng.random() < 0.5:
        energies += excerpt(material.clatter, FRAMES, rng) * gain(rng.uniform(-40, -3))
    if rng.random() < 0.3 and speech.any():
        energies += excerpt(material.voices, FRAMES, rng) * gain(rng.uniform(-50, -33))
    kind = rng.random()
    if kind < 0.65:
        bank, count = (material.music, 1) if kind < 0.5 else (material.voices, 10)
        bed = sum(excerpt(bank if kind < 0.58 else material.noise, FRAMES, rng) for _ in range(count))
        under, between = rng.choice([gain(rng.uniform(-28, -10)), 0], p=[0.7, 0.3]), gain(rng.uniform(-15, 3))
        energies += bed / level(bed) * np.where(is_far & (rng.random() < 0.6), between, np.float32(under))
    energies = in_room(energies, rng) * line(rng)
    # Something louder may lie beyond the scene, but within the reach of the peak level.
    peak = detection.peak_level(energies * 1e12).max() / 1e12 * gain(rng.exponential(4))
    return detection.inputs(energies / peak).astype(np.float16), speech.reshape(-1, detection.STEP).mean(1)


def train_detector(material: Material, scenes: int, steps: int, rng: np.random.Generator) -> dict[str, Array]:
    marks = [spoken(voice) for voice in material.voices]
    inputs, labels = map(np.array, zip(*(scene(material, marks, rng) for _ in range(scenes)), strict=True))

    def loss(weights: Array, heard: Array, truth: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(
            convolved(weights, heard), truth[:, CONTEXT:-CONTEXT]
        ).mean()

    def batches() -> Iterator[tuple[Array, Array]]:
        while True:
            batch = rng.integers(scenes, size=BATCH)
            colours = np.array([colour(2, rng)[: detection.HEARD_BANDS] for _ in batch])
            tilt = np.tile(np.log(colours) / 4, detection.STEP)[:, None]
            yield inputs[batch] + tilt, labels[batch]

    return network.train(network.start(inputs.shape[-1], WIDTH, (), rng), loss, batches(), steps, 4e-3)
