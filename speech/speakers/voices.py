"""Speakers from embeddings, in three steps that all use the `Offsets` emission.

A Bayesian HMM finds *voices*: ways of sounding that recur. With enough data it would give one person
several, since people laugh, whisper and turn away. So a mixture groups the voices into speakers, and
there each voice is one measurement whose precision has a limit, however long it is heard. A last
forward-backward pass gives the windows to the speakers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax
from sklearn.cluster import AgglomerativeClustering

from ...inference.data.rows import Rows
from ...inference.data.shards import Data
from ...inference.posterior.decode import best_path, memberships
from ...inference.selection.rule import Plan
from ...inference.selection.search import Search
from ...inference.vbem import slots
from ...inference.vbem.loop import maximize
from ...inference.vbem.starts import statistics_of
from ...models.emissions.offsets import Offsets, measurement_rows
from ...models.model import Model
from ...models.structures.chain import Chain
from ...models.weights.priors import Dirichlet
from ..turns import Evidence, Request
from .plda import Space

Labels = Int[np.ndarray, " n"]

MOST_VOICES = 64
"""Three times the speakers of a busy show. A request for more speakers raises it."""

START_ROWS = 4096
"""Ward's start needs the square of this in memory. More windows are pooled with their neighbours."""

WEIGHT = 0.4
"""The share of a window's precision that counts towards voices, since its dimensions are not independent."""

FULL_WEIGHT_UP_TO = 120.0
"""Separate windows: three minutes of the usual ones. Beyond, the weight falls with their number's root."""

STICKINESS = 10.0
"""Pseudo-counts for staying, so that a new voice is expected to last some seconds."""

SWITCHES = 0.2
"""Pseudo-counts for each change of voice. At 1, a new voice among twenty would pay for twenty unused ones."""

PLDA_DRIFT = 0.24
"""The variance of one person's voices, as a share of a given PLDA's variance between speakers."""

DRIFT, BREADTH = 0.11, 4.0
"""Without a PLDA: that variance in units of the windows' own, and a factor that widens the speakers' prior.

The origin is then merely the recording's mean, and under a wide prior it hardly matters where that lies.
"""

BRIEF = 1.5
"""Separate windows. A voice this brief is as likely a cough as a person, so its mean gets a variance of 1.

The variance falls with the square of the length: the HMM has already charged a voice for ordinary noise.
"""

FREE_DIMENSIONS = 16
"""Probabilities are tempered as if embeddings had this many dimensions. With all, each would be 0 or 1."""


class Clustering(NamedTuple):
    labels: Labels
    confidences: Float[np.ndarray, " n"]
    evidence: tuple[Evidence, ...]


def cluster(space: Space, request: Request) -> Clustering:
    """Windows come in order of time. There are never more speakers than windows."""
    fewest, most = (min(count, len(space.vectors)) for count in request.bounds(MOST_VOICES))
    limit = min(max(MOST_VOICES, 2 * fewest, most), START_ROWS)
    rng = np.random.default_rng(request.seed)
    temper = min(FREE_DIMENSIONS / len(space.between), 1.0)

    weight = WEIGHT * min(np.sqrt(FULL_WEIGHT_UP_TO / space.precision.sum()), 1.0)
    plan = Plan(moves=False, min_size=fewest)
    search = Search(_chain(space, weight, limit), plan, rng, request.progress)
    # A start of two separate windows a voice is fine enough to hold the briefest speaker who can be found.
    search.run(ward(space, int(np.clip(space.precision.sum() / 2, min(2 * fewest, limit), limit))))
    voices = _best_labels(search, fewest)
    if voices is None:
        voices = ward(space, fewest)

    search = Search(_mixture(space, voices, limit), plan, rng).run(np.arange(voices.max() + 1))
    speakers = _best_labels(search, fewest)
    labels, confidences = _assign(
        space, voices if speakers is None else speakers[voices], most, limit, temper
    )

    sizes = [size for size in sorted(search.fits) if fewest <= size <= most]
    objectives = [temper * search.evidence(size) for size in sizes]
    evidence = map(Evidence, sizes, objectives, softmax(objectives).tolist() if sizes else ())
    return Clustering(labels, confidences, tuple(evidence))


def ward(space: Space, size: int) -> Labels:
    """Ward's clustering of the windows, with each dimension weighed by how much of it is the speaker's."""
    points = space.vectors * np.sqrt(space.between / (space.between + 1))
    pool = np.arange(len(points)) * min(START_ROWS, len(points)) // len(points)
    if len(points) == 1:
        return pool
    pooled = np.add.reduceat(points, np.flatnonzero(np.diff(pool, prepend=-1))) / np.bincount(pool)[:, None]
    return AgglomerativeClustering(min(size, len(pooled))).fit_predict(pooled)[pool]


def _chain(space: Space, weight: float, limit: int) -> Data:
    rows = measurement_rows(weight * space.precision[:, None], space.vectors[:, None])
    prior = Offsets.centered(space.between[None])
    model = Model.of_size(
        limit, prior, Dirichlet(transition_concentration=SWITCHES, stickiness=STICKINESS), Chain()
    )
    return Data(Rows.single(rows), model)


def _mixture(space: Space, voices: Labels, limit: int) -> Data:
    """A row for each voice, and a group of the emission for each dimension, since their precisions differ."""
    shares = np.eye(voices.max() + 1)[voices] * space.precision[:, None]
    heard = shares.sum(0)[:, None]
    drift, between = PLDA_DRIFT * space.between, space.between
    if not space.is_given:
        drift, between = np.full_like(between, DRIFT), BREADTH * between
    rows = measurement_rows(1 / (drift + (BRIEF / heard) ** 2), (shares.T @ space.vectors / heard)[..., None])
    return Data(Rows.single(rows), Model.of_size(limit, Offsets.centered(between[:, None])))


def _best_labels(search: Search, fewest: int) -> Labels | None:
    """The labels of the best fit that uses at least `fewest`, if the data let one stand."""
    sizes = [size for size in sorted(search.fits) if size >= fewest]
    if not sizes:
        return None
    fit = search.fits[max(sizes, key=search.evidence)]
    return best_path(search.data, fit.model, fit.potentials)


def _assign(
    space: Space, labels: Labels, most: int, limit: int, temper: float
) -> tuple[Labels, Float[np.ndarray, " n"]]:
    """Each window's likeliest speaker, of the `most` who speak longest, and its tempered probability."""
    labels = slots.ranks(-np.bincount(labels, space.precision))[labels]
    size, data = min(int(labels.max()) + 1, most), _chain(space, 1.0, slots.capacity_for(limit))
    statistics = statistics_of(data, data.model, labels, np.random.default_rng(0))
    kept = np.arange(data.model.capacity) < size
    model, statistics = slots.resized(data.model, statistics, kept, size, len(kept))
    potentials = maximize(model, statistics, point=False).potentials
    likeliest = memberships(data, model, potentials).argmax(1)
    # Speakers that were asked for, but that the data do not bear out, would lose all their windows.
    labels = likeliest if len(np.unique(likeliest)) == size else np.where(labels < size, labels, likeliest)
    tempered = memberships(data, model, replace(potentials, coefficients=temper * potentials.coefficients))
    return labels, tempered[np.arange(len(labels)), labels]
