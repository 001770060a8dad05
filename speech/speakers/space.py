"""Measurements of voices, from cepstra or from a network, in a space that the recording itself corrects.

A row is y = μ + δ + ε: its speaker's offset μ ~ N(0, between), the drift δ of that speaker's present voice,
and noise ε ~ N(0, I / precision).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Float, Int

Vectors = Float[np.ndarray, "n d"]
Labels = Int[np.ndarray, " n"]

FREE_DIMENSIONS = 32
"""What cepstra are reduced to. A network's hundreds are not independent, and count as this many."""

FULL_LENGTH = 1500.0
"""Seconds. A longer recording corrects the covariances no further, so playing it twice proves nothing."""

STRENGTH = 500.0
"""The seconds of speech that the prior covariances are worth."""


@dataclass(frozen=True, eq=False)
class Space:
    """Rows in order of time, each with `seconds` of its own. `between` and `drift` are prior variances.

    Rows that overlap repeat each other, so each counts with only a `share` of its precision.
    """

    vectors: Vectors
    precision: Float[np.ndarray, " n"]
    share: Float[np.ndarray, " n"]
    seconds: Float[np.ndarray, " n"]
    between: Float[np.ndarray, " d"]
    drift: Float[np.ndarray, "d d"]

    @property
    def weight(self) -> Float[np.ndarray, " n"]:
        return self.precision * self.share

    @property
    def temper(self) -> float:
        return min(FREE_DIMENSIONS / len(self.between), 1.0)

    def rows(self, kept: np.ndarray) -> Self:
        names = ("vectors", "precision", "share", "seconds")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def means(self, labels: Labels) -> tuple[Vectors, Float[np.ndarray, " K"]]:
        """The mean vector and the total weight of each label."""
        sums = members(labels) @ np.column_stack([self.weight, self.weight[:, None] * self.vectors])
        return sums[:, 1:] / sums[:, :1], sums[:, 0]

    def pooled(self, labels: Labels) -> Self:
        """A row for each label."""
        (vectors, weight), seconds = self.means(labels), np.bincount(labels, self.seconds)
        precision = np.bincount(labels, self.precision)
        return replace(self, vectors=vectors, precision=precision, share=weight / precision, seconds=seconds)

    def residuals(self, labels: Labels) -> Vectors:
        """Each row's noise at unit precision, if each label is one voice."""
        return (self.vectors - self.means(labels)[0][labels]) * np.sqrt(self.precision)[:, None]


def members(labels: Labels) -> scipy.sparse.csr_array:
    """A row for each label, with ones at its members."""
    return scipy.sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))


def discriminants(within: Vectors, between: Vectors, count: int) -> tuple[Vectors, Float[np.ndarray, " d"]]:
    """The directions with the most variance between speakers for a unit within, and those variances."""
    variances, directions = scipy.linalg.eigh(between, within)
    return directions[:, ::-1][:, :count], np.maximum(variances[::-1][:count], 1e-3)


@dataclass(frozen=True, eq=False)
class Correction:
    """The map to a recording's own space, in which its speakers' noise has unit variance."""

    center: Float[np.ndarray, " d"]
    directions: Float[np.ndarray, "d m"]
    between: Float[np.ndarray, " m"]

    @classmethod
    def of(cls, space: Space, voices: Labels | None, dimensions: int) -> Self:
        """The covariances' conjugate update, given voices. Without them, most neighbours are one voice."""
        precision, (n, d) = space.precision, space.vectors.shape
        center = np.average(space.vectors, 0, space.weight)
        vectors = space.vectors - center
        if voices is None:
            steps = np.diff(vectors, axis=0) / np.sqrt(1 / precision[1:] + 1 / precision[:-1])[:, None]
            # The largest steps are changes of speaker.
            noise = steps[np.argsort(steps**2 @ (space.between / (space.between + 1)))[: int(0.9 * (n - 1))]]
            free = len(noise)
        else:
            noise, free = space.residuals(voices), n - int(voices.max()) - 1
        strength = STRENGTH * n / min(space.seconds.sum(), FULL_LENGTH)
        scatter = noise.T @ noise
        unit = (np.trace(scatter) / d + 5) / (free + 5)
        within = (scatter + strength * unit * np.eye(d)) / (free + strength)
        excess = ((vectors.T * precision) @ vectors - n * scatter / max(free, 1)) / precision.mean()
        between = (excess + strength * unit * np.diag(space.between)) / (n + strength)
        return cls(center, *discriminants(within, between, dimensions))

    def __call__(self, space: Space) -> Space:
        axes = self.directions
        drift = axes.T @ space.drift @ axes / (axes**2).sum(0).mean()
        return replace(space, vectors=(space.vectors - self.center) @ axes, between=self.between, drift=drift)
