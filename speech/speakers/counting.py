"""How many speakers there are, by the free energy of a model in which talking longer adds little evidence.

A sticky chain gives the blocks to more *voices* than there can be speakers. Each voice is then a single
measurement of its speaker's offset, with an offset of its own, and a mixture over the voices is searched:
first to join the voices that are alike, and then for the count.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from ...inference.data.rows import Rows
from ...inference.data.shards import Data
from ...inference.posterior.decode import best_path
from ...inference.selection.rule import Plan
from ...inference.selection.search import Search
from ...inference.vbem import slots
from ...inference.vbem.loop import Settings, iterate
from ...models.emissions.offsets import Offsets, measurement_rows
from ...models.model import Model, Statistics
from ...models.structures.chain import Chain
from ...models.weights.priors import Dirichlet
from ..turns import Evidence, Request
from .eigenvoices import FULL_LENGTH, length_weight, pooled
from .plda import Space
from .voices import MOST_VOICES, Labels, ward

VOICES_PER_ROOT = 1.4
"""Voices to start from, for each root of the number of blocks: 8 for half a minute, 54 for half an hour."""

CHAIN_WEIGHT = 0.3
"""The share of its precision with which a block chooses its voice: its 48 dimensions are not independent."""

STICKINESS = 5.0
"""Pseudo-counts for staying, so that a new voice is expected to last some seconds."""

WEIGHT = 0.18
"""The share of their precision that a voice's blocks keep: they are alike, and were chosen for it."""

BRIEF = 2.5
"""Seconds. So brief a voice is as likely a laugh as a person: it gains a variance of (this / its length)²."""

OWN_VARIANCE = 0.2
"""The variance of a voice's own offset, where a second of speech has 1."""

OWN_SHARE = 0.04
"""For the count it grows by this share of that between speakers: one person varies as people do."""

BREADTH = 1.5
"""Widens the speakers' prior. Where one person talks, its estimate is too narrow and makes a second cheap."""


def _dense(labels: Labels) -> Labels:
    return np.unique(labels, return_inverse=True)[1]


def _start(space: Space, size: int) -> Labels:
    """Ward's clustering of the directions of blocks, each averaged with its neighbours."""
    smooth = uniform_filter1d(space.vectors * space.precision[:, None], 3, axis=0)
    length = np.sqrt(smooth**2 @ (space.between / (space.between + 1))) + 1e-300
    return ward(replace(space, vectors=smooth / length[:, None]), size)


def _capacity(size: int) -> int:
    return slots.capacity_for(max(size, MOST_VOICES))


def find_voices(space: Space, request: Request) -> Labels:
    """A voice for each block. There are as many as the fewest speakers requested, if the blocks allow."""
    fewest = request.bounds(MOST_VOICES)[0]
    size = round(VOICES_PER_ROOT * min(len(space.vectors), FULL_LENGTH) ** 0.5)
    start = _start(space, max(size, 2 * fewest))
    size = int(start.max()) + 1
    model = Model(
        Offsets.centered(space.between[None]),
        np.arange(_capacity(size)),
        size,
        Dirichlet(transition_concentration=3 / size, stickiness=STICKINESS),
        Chain(),
    )
    data = Data(Rows.single(measurement_rows(CHAIN_WEIGHT * space.precision[:, None], space.vectors)), model)
    given = np.eye(model.capacity)[start]
    statistics = Statistics(given[0], given[:-1].T @ given[1:], given.sum(0), given.T @ data.design.values)
    fit = iterate(data, model, statistics, Settings(max_iter=4))
    voices = _dense(best_path(data, model, fit.potentials))
    return voices if voices.max() + 1 >= fewest else start


def join_voices(space: Space, voices: Labels, request: Request) -> Labels:
    """Join the voices that are surely one person's. Otherwise much talk would still be many measurements."""
    fewest = request.bounds(MOST_VOICES)[0]
    return _group(
        space, voices, 0.0, replace(request, speakers=None, min_speakers=fewest, max_speakers=None)
    )[0]


def count_speakers(space: Space, voices: Labels, request: Request) -> tuple[Labels, tuple[Evidence, ...]]:
    """A speaker for each block, and the evidence for each count that the request allows."""
    return _group(space, voices, OWN_SHARE, request)


def _group(
    space: Space, voices: Labels, share: float, request: Request
) -> tuple[Labels, tuple[Evidence, ...]]:
    means, heard = pooled(space.vectors, space.precision, voices)
    fewest, most = (min(count, len(means)) for count in request.bounds(len(means)))
    heard = length_weight(len(voices)) * heard[:, None]
    variance = 1 / (WEIGHT * heard) + (BRIEF / heard) ** 2 + OWN_VARIANCE + share * space.between
    # The dimensions differ in precision, so each is a group of the emission.
    model = Model.of_size(_capacity(len(means)), Offsets.centered(BREADTH * space.between[:, None]))
    plan = Plan(Settings(tol=1e-4), moves=share > 0, min_size=fewest)
    # A requested count that the voices do not bear out falls apart. It stands once they are trusted more.
    for trust in (1, 3, 10, 100, 1e6):
        data = Data(Rows.single(measurement_rows(trust / variance, means)), model)
        search = Search(data, plan, np.random.default_rng(request.seed), request.progress)
        search.run(np.arange(len(means)))
        if sizes := [size for size in sorted(search.fits) if fewest <= size <= most]:
            shares = softmax([search.evidence(size) for size in sizes])
            fit = search.fits[sizes[shares.argmax()]]
            evidence = map(Evidence, sizes, [search.fits[size].bound for size in sizes], shares.tolist())
            return _dense(best_path(data, fit.model, fit.potentials))[voices], tuple(evidence)
    return np.minimum(voices, fewest - 1), ()
