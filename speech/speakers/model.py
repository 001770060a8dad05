"""One speaker model, for cepstra and for embeddings. See docs/speaker-model.md.

A Bayesian HMM finds *voices*: ways of sounding that recur. One person has several, since people laugh,
whisper and turn away. The voices are joined into speakers, and a last pass places the changes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import uniform_filter1d
from scipy.special import log_softmax
from sklearn.cluster import AgglomerativeClustering

from ..timeline import Spans
from ..turns import Evidence, Request
from .chain import refine
from .constants import Constants, Kind
from .counting import Local, join, log_probabilities
from .prints import Print
from .space import FREE_DIMENSIONS, FULL_LENGTH, Correction, Labels, Space, members

VOICES = {"cepstra": (0.6, 0.6), "embeddings": (1.2, 0.5)}
"""The start has a · seconds^b voices: 5 or 7 for half a minute, and 48 or 46 for half an hour.

With more, a short recording's voices would be too brief for their prints.
"""

START_ROWS = 4096
"""Ward's start needs the square of this in memory. More rows are pooled with their neighbours."""

FULL_WEIGHT = {"cepstra": FULL_LENGTH, "embeddings": 180.0}
"""Seconds of speech. Beyond them the evidence grows with the root of the length, and beyond `FULL_LENGTH`
not at all. Otherwise every way of sounding would in the end become a person."""

VOICE_WEIGHT, TURN_WEIGHT = 0.25, 0.5
"""The share of its weight with which a row chooses a voice, and in the end a speaker."""


@dataclass(frozen=True, eq=False)
class Heard:
    """What was measured at these `times`. Voices are found among `blocks`, which are runs of the rows.

    `print_of` gives the print of the person who talks in the rows that it is shown.
    """

    kind: Kind
    space: Space
    times: Spans
    blocks: Labels
    print_of: Callable[[Bool[np.ndarray, " n"]], Print]
    local: Local | None = None


class Voices(NamedTuple):
    """The blocks in the recording's own space, their voices, the voices' prints, and the map into it."""

    space: Space
    labels: Labels
    prints: list[Print]
    local: Local | None
    correction: Correction


class Clustering(NamedTuple):
    labels: Labels
    confidences: Float[np.ndarray, " n"]
    evidence: tuple[Evidence, ...]


def cluster(heard: Heard, request: Request, constants: Constants) -> Clustering:
    """A speaker for each row. There are never more speakers than blocks."""
    request.progress("Finding voices", 0.0)
    voices = find_voices(heard, request.bounds(1)[0])
    joins = join(voices.space, voices.labels, voices.prints, voices.local, constants)
    odds = joins.log_odds(constants.weights)
    scores = log_probabilities(odds, heard.space.seconds.sum(), constants)
    fewest, most = request.bounds(len(scores))
    fewest, most = min(fewest, len(odds)), min(most, len(scores))
    scores = log_softmax(scores[fewest - 1 : most])
    evidence = map(Evidence, range(fewest, most + 1), scores.tolist(), np.exp(scores).tolist())

    request.progress("Placing boundaries", 0.0)
    start = joins.groups[fewest - 1 + odds[fewest - 1 : most].argmax()][voices.labels][heard.blocks]
    return Clustering(*place(heard, voices, start), tuple(evidence))


def place(heard: Heard, voices: Voices, start: Labels) -> tuple[Labels, Float[np.ndarray, " n"]]:
    """Each row's speaker and its probability, after a last pass from these labels."""
    space = voices.correction(heard.space)
    shares = refine(space, start, TURN_WEIGHT, passes=1)
    labels = shares.argmax(1)
    # A speaker whom the count includes, but who wins no row, keeps the blocks that suggested them.
    while len(lost := np.setdiff1d(start, labels)):
        labels = np.where(np.isin(start, lost), start, labels)
    return labels, shares[np.arange(len(labels)), labels].clip(1e-3)


def find_voices(heard: Heard, fewest: int = 1) -> Voices:
    """More voices than there can be speakers, and no fewer than `fewest` if the blocks allow."""
    blocks, seconds = heard.space.pooled(heard.blocks), heard.space.seconds.sum()
    discount = np.sqrt(min(FULL_WEIGHT[heard.kind] / seconds, 1) * min(FULL_LENGTH / seconds, 1))
    blocks = replace(blocks, share=discount * blocks.share)
    local = None if heard.local is None else members(heard.blocks) @ heard.local
    is_cepstral = heard.kind == "cepstra"
    dimensions = FREE_DIMENSIONS if is_cepstral else len(blocks.between)
    # Embeddings come scaled, and their neighbours overlap, so the steps between those would mislead.
    space = Correction.of(blocks, None, dimensions)(blocks) if is_cepstral else blocks
    factor, power = VOICES[heard.kind]
    size = round(factor * min(seconds, FULL_LENGTH) ** power)
    start = _start(space, max(size, 2 * fewest), smooth=is_cepstral)

    def refined(space: Space, labels: Labels, passes: int) -> Labels:
        likeliest = refine(space, labels, VOICE_WEIGHT, passes).argmax(1)
        kept, dense = np.unique(likeliest, return_inverse=True)
        return dense if len(kept) >= fewest else labels

    labels = refined(space, start, passes=4)
    correction = Correction.of(blocks, labels, dimensions)
    space = correction(blocks)
    labels = refined(space, labels, passes=2)
    prints = [heard.print_of(labels[heard.blocks] == each) for each in range(labels.max() + 1) if is_cepstral]
    return Voices(space, labels, prints, local, correction)


def _start(space: Space, size: int, smooth: bool) -> Labels:
    """Ward's clustering of the blocks' directions, each dimension weighed by how much is the speaker's."""
    points = space.vectors * space.weight[:, None] * np.sqrt(space.between / (space.between + 1))
    if smooth:
        points = uniform_filter1d(points, 3, axis=0)
    if len(points) == 1:
        return np.zeros(1, int)
    if space.vectors.shape[1] >= FREE_DIMENSIONS:
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-300
    pool = np.arange(len(points)) * min(START_ROWS, len(points)) // len(points)
    pooled = members(pool) @ points / np.bincount(pool)[:, None]
    return AgglomerativeClustering(min(size, len(pooled))).fit_predict(pooled)[pool]
