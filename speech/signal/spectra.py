"""Power spectra of frames, and triangular mel filters over them."""

import numpy as np
import scipy.fft
from jaxtyping import Float, Float32

from .audio import RATE


def _mel(hertz: float | Float[np.ndarray, " n"]) -> Float[np.ndarray, "..."]:
    return 1127 * np.log1p(np.divide(hertz, 700))


def mel_centers(count: int, low: float, high: float) -> Float[np.ndarray, " count"]:
    """Where each of `mel_filters` peaks, in hertz."""
    return 700 * np.expm1(np.linspace(_mel(low), _mel(high), count + 2)[1:-1] / 1127)


def mel_filters(
    count: int, low: float, high: float, fft_size: int = 512
) -> Float32[np.ndarray, "bins count"]:
    """Kaldi's filters: triangles of height one on the mel scale, evenly spaced from `low` to `high` Hz."""
    edges, step = np.linspace(_mel(low), _mel(high), count + 2, retstep=True)
    bins = _mel(np.fft.rfftfreq(fft_size, 1 / RATE))
    return np.maximum(1 - np.abs(bins[:, None] - edges[1:-1]) / step, 0).astype(np.float32)


def power_spectra(
    frames: Float32[np.ndarray, "n width"], window: Float32[np.ndarray, " width"], fft_size: int = 512
) -> Float32[np.ndarray, "n bins"]:
    """As in Kaldi: the mean removed, a pre-emphasis of 0.97, then the window. Overwrites `frames`."""
    frames -= frames.mean(1, keepdims=True)
    frames[:, 1:] -= 0.97 * frames[:, :-1]
    frames[:, 0] *= 0.03
    frames *= window
    spectra = scipy.fft.rfft(frames, fft_size)
    return spectra.real**2 + spectra.imag**2
