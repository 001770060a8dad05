"""The few directions of an offset in which speakers differ more than one speaker's seconds do.

The shipped directions come from read speech. The recording then corrects them, the more the longer it is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Float32, Int

from ..shipped import shipped
from ..signal.bands import Energies
from ..signal.detection import runs
from .background import Background, Blocks, Cepstra, Loud, cepstra
from .plda import Space, Vectors

BLOCK = 100
"""Frames. A second is mostly one speaker's, and enough to tell most pairs apart."""

DIMENSIONS = 48
"""Of the shipped directions, so many mixtures are kept: twice the speakers of a busy show."""

SPREAD = 0.3
"""The speakers of one recording vary by this share of what the readers do in all their rooms."""

FULL_LENGTH = 1500
"""Blocks. A longer recording is weighted down to this, so that playing it twice proves nothing new."""

FIRST_STRENGTH = 1000
WITHIN_STRENGTH = 300
BETWEEN_STRENGTH = 500
"""The blocks that the shipped covariances are worth. The first guess at the scatter within a speaker
takes neighbours for one speaker, so it leans on them most."""


def discriminants(within: Vectors, between: Vectors, count: int) -> tuple[Vectors, Float[np.ndarray, " d"]]:
    """The directions with the most variance between speakers for a unit within, and those variances."""
    variances, directions = scipy.linalg.eigh(between, within)
    return directions[:, ::-1][:, :count], np.maximum(variances[::-1][:count], 1e-3)


def length_weight(blocks: int) -> float:
    """The weight of each block of a recording with so many."""
    return min(FULL_LENGTH / blocks, 1.0)


def cut(speech: Bool[np.ndarray, " frames"]) -> Blocks:
    """Each stretch of speech in equal blocks of about `BLOCK` frames."""
    edges = [np.linspace(a, b, max(round((b - a) / BLOCK), 1) + 1).astype(int) for a, b in runs(speech)]
    return np.concatenate([np.column_stack([each[:-1], each[1:]]) for each in edges])


def pooled(vectors: Vectors, precision: Float[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> tuple:
    """The mean vector and the total precision of each label."""
    shares = np.eye(labels.max() + 1)[labels] * precision[:, None]
    return shares.T @ vectors / shares.sum(0)[:, None], shares.sum(0)


@dataclass(frozen=True, eq=False)
class Measured:
    """The blocks of a recording along the shipped directions: `vectors` = `scale` · (offset − `origin`)."""

    frames: Cepstra
    loud: Loud
    blocks: Blocks
    origin: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, " n"]
    vectors: Vectors
    precision: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, energies: Energies, speech: Bool[np.ndarray, " frames"]) -> Self:
        background, (frames, loud), blocks = _background(), cepstra(energies), cut(speech)
        loud &= speech
        # Moving the recording onto the background takes out the channel that all its speakers share.
        frames += background.weights @ background.means - loud.astype(np.float32) @ frames / max(
            loud.sum(), 1
        )
        offsets, precision = background.measure(frames, loud, blocks)
        vectors, precision = (offsets @ shipped()["directions"]).astype(float), precision + 1e-3
        origin = np.median(vectors, axis=0)
        vectors -= origin
        # A cough or a jingle lies far from every speaker. It is drawn in, and trusted less.
        size = (vectors**2 / (SPREAD * shipped()["between"] + 1 / precision[:, None])).mean(1) + 1e-6
        ratio = np.minimum(np.median(size) / size, 4)
        scale = np.sqrt(ratio)
        return cls(
            frames, loud, blocks, origin, scale, vectors * scale[:, None], precision * ratio.clip(max=1)
        )

    def adapted(self, voices: Int[np.ndarray, " n"] | None = None) -> "Eigenvoices":
        """The recording's own directions. A voice is one speaker's; without voices, most neighbours are."""
        between, precision = shipped()["between"], self.precision
        center = precision @ self.vectors / precision.sum()
        vectors, (n, d) = self.vectors - center, self.vectors.shape
        if voices is None:
            steps = np.diff(vectors, axis=0) / np.sqrt(1 / precision[1:] + 1 / precision[:-1])[:, None]
            # The largest steps are changes of speaker.
            noise = steps[np.argsort(steps**2 @ (between / (between + 1)))[: int(0.9 * len(steps))]]
            free, strength = len(noise), FIRST_STRENGTH
        else:
            noise = (vectors - pooled(vectors, precision, voices)[0][voices]) * np.sqrt(precision)[:, None]
            free, strength = n - voices.max() - 1, WITHIN_STRENGTH
        scatter = noise.T @ noise
        strength, between_strength = np.divide([strength, BETWEEN_STRENGTH], length_weight(n))
        unit = (np.trace(scatter) / d + 5) / (free + 5)
        within = (scatter + strength * unit * np.eye(d)) / (free + strength)
        excess = ((vectors.T * precision) @ vectors - n * scatter / max(free, 1)) / precision.mean()
        spread = (excess + between_strength * SPREAD * unit * np.diag(between)) / (n + between_strength)
        directions, variances = discriminants(within, spread, DIMENSIONS)
        return Eigenvoices(self, center, directions, Space(vectors @ directions, precision, variances, True))


@dataclass(frozen=True, eq=False)
class Eigenvoices:
    """The blocks in a space where a second of one speaker has unit variance."""

    measured: Measured
    center: Float[np.ndarray, " d"]
    directions: Float[np.ndarray, "d m"]
    space: Space

    def frame_scores(self, means: Float[np.ndarray, "K m"]) -> Float32[np.ndarray, "speech K"]:
        """The log density of each frame of speech under each mean. Those of a block sum to the block's."""
        measured, background, axes = self.measured, _background(), self.directions @ means.T
        directions = (shipped()["directions"] @ axes).astype(np.float32)
        origin, rest = measured.origin @ axes, self.center @ axes + (means**2).sum(1) / 2
        parts = []
        for (start, stop), scale, precision in zip(
            measured.blocks, measured.scale, measured.precision, strict=True
        ):
            loud, scores = measured.loud[start:stop], np.zeros((stop - start, len(means)), np.float32)
            along = background.project(measured.frames[start:stop][loud], directions)
            scores[loud] = (scale * (along - origin) - rest) * precision / max(loud.sum(), 1)
            parts.append(scores)
        return np.concatenate(parts)


def _background() -> Background:
    return Background(*(shipped()[name] for name in Background._fields))
