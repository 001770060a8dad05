"""Speaker embeddings of short windows, by a network of the WeSpeaker or 3D-Speaker kind."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float, Float32

from .audio import RATE, Samples
from .frames import map_frames
from .networks import Network, Source, map_threads
from .spectra import mel_filters, power_spectra

WINDOW = 1.5
"""Seconds: long enough to tell voices apart, short enough to lie mostly within one turn."""

SHORTEST = 0.3
"""A shorter window holds a syllable, and its embedding says more of that than of the voice."""

_WIDTH = 400

_WESPEAKER_INPUTS = ("feats", "input_features", "fbank")
"""What WeSpeaker's exporters call the input. Nothing else tells the two kinds apart."""


def filterbanks(samples: Samples, bands: int, wespeaker: bool) -> Float32[np.ndarray, "frames bands"]:
    """Kaldi's log mel energies of 25 ms frames, without dither.

    WeSpeaker trains on 16-bit values under Hamming's window, 3D-Speaker on values within ±1 under Povey's.
    """
    window = (np.hamming(_WIDTH) if wespeaker else np.hanning(_WIDTH) ** 0.85 / 32768).astype(np.float32)
    filters = mel_filters(bands, 20, RATE / 2)
    energies = map_frames(lambda frames: power_spectra(frames, window) @ filters, samples, _WIDTH)
    return np.log(np.maximum(energies, np.finfo(np.float32).eps))


def windows(regions: Float[np.ndarray, "regions 2"]) -> Float[np.ndarray, "n 2"]:
    """The start and end of windows that span each region evenly, and overlap by at least half."""
    times = [np.empty((0, 2))]
    for start, end in regions[regions[:, 1] - regions[:, 0] >= SHORTEST]:
        width = min(WINDOW, end - start)
        starts = np.linspace(start, end - width, int(np.ceil(2 * (end - start) / width - 1.001)))
        times.append(np.column_stack([starts, starts + width]))
    return np.concatenate(times)


class Embedder:
    """A network from filterbanks, shaped (batch, frames, bands), to one vector."""

    def __init__(self, source: Source) -> None:
        self.network = Network(source, "embedder")
        self.frames, bands = self.network.input_sizes
        wespeaker = self.network.input_name in _WESPEAKER_INPUTS
        self.features = partial(filterbanks, bands=bands or 80, wespeaker=wespeaker)
        shape = self._embed(np.zeros(RATE, np.int16)).shape
        if len(shape) != 1:
            raise ValueError(f"{self.network.name} must give one vector for a window, but it gives {shape}")

    def _embed(self, samples: Samples) -> Float32[np.ndarray, " d"]:
        features = self.features(samples)
        features -= features.mean(0)
        # A network exported for a fixed number of frames gets the window repeated or cut to fit.
        return self.network(np.resize(features, (self.frames or len(features), features.shape[1])))

    def __call__(
        self, samples: Samples, times: Float[np.ndarray, "n 2"], progress: Callable[[float], None]
    ) -> Float32[np.ndarray, "n d"]:
        spans = np.rint(times * RATE).astype(int)
        return map_threads(lambda span: self._embed(samples[span[0] : span[1]]), spans, progress)
