"""Cepstra of a linear predictor (LPCC), the features of Valente and Wellekens."""

import numpy as np
from jaxtyping import Float, Float32

from .audio import Samples
from .frames import map_frames

ORDER = 12
WIDTH = 480  # 30 ms
PRE_EMPHASIS = 0.97  # the usual value: it levels the spectrum of voiced speech


def lpcc(samples: Samples) -> Float32[np.ndarray, "frames 12"]:
    """Twelve cepstra for each 30 ms frame, every 10 ms, of samples as `read_audio` gives them."""
    return map_frames(lambda frames: _cepstra(_predictor(_autocorrelation(frames))), samples, WIDTH)


def _autocorrelation(frames: Float32[np.ndarray, "n width"]) -> Float[np.ndarray, "lags n"]:
    emphasised = frames.astype(float)
    emphasised[:, 1:] -= PRE_EMPHASIS * frames[:, :-1]
    emphasised[:, 0] *= 1 - PRE_EMPHASIS
    window = np.hamming(WIDTH)
    emphasised *= window
    lags = np.array([np.vecdot(emphasised[:, k:], emphasised[:, : WIDTH - k]) for k in range(ORDER + 1)])
    # The noise of rounding to 16 bits keeps the equations solvable in digital silence.
    lags[0] += window @ window / 12
    return lags


def _predictor(lags: Float[np.ndarray, "lags n"]) -> Float[np.ndarray, "order n"]:
    """Levinson and Durbin's recursion, for all frames at once: x_t ≈ Σ a_k x_(t−k)."""
    weights, error = np.zeros_like(lags[1:]), lags[0]
    for i in range(ORDER):
        reflection = (lags[i + 1] - (weights[:i] * lags[i:0:-1]).sum(0)) / error
        weights[:i] -= reflection * weights[:i][::-1]
        weights[i], error = reflection, error * (1 - reflection**2)
    return weights


def _cepstra(weights: Float[np.ndarray, "order n"]) -> Float32[np.ndarray, "n order"]:
    """c_n = a_n + Σ_(k<n) (k / n) c_k a_(n−k)."""
    cepstra = weights.copy()
    for i in range(1, ORDER):
        cepstra[i] += np.arange(1, i + 1) / (i + 1) @ (cepstra[:i] * weights[:i][::-1])
    return cepstra.T.astype(np.float32)
