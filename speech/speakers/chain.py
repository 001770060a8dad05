"""The Bayesian HMM over rows. This is the speaker model's only use of the suite's models and inference."""

import numpy as np
from jaxtyping import Float

from ...inference.data.rows import Rows, bucket
from ...inference.data.shards import Data
from ...inference.posterior.decode import memberships
from ...inference.vbem.loop import Settings, iterate
from ...models.emissions.offsets import Offsets, measurement_rows
from ...models.model import Model, Statistics
from ...models.structures.chain import Chain
from ...models.weights.priors import Dirichlet
from .space import Labels, Space

STAY = 5.0
"""Seconds that a voice is expected to last, until the recording shows otherwise."""


def refine(space: Space, start: Labels, weight: float, passes: int) -> Float[np.ndarray, "n K"]:
    """q(label) of each row after some passes of VBEM, in which rows count with this share of their weight."""
    size = int(start.max()) + 1
    if size == 1:
        return np.ones((len(start), 1))
    stickiness = size * STAY / float(space.seconds.mean())
    prior, slots = Offsets.centered(space.between[None]), np.arange(bucket(size, 16))
    model = Model(prior, slots, size, Dirichlet(stickiness=stickiness), Chain())
    data = Data(Rows.single(measurement_rows(weight * space.weight[:, None], space.vectors)), model)
    given = np.eye(model.capacity)[start]
    statistics = Statistics(given[0], given[:-1].T @ given[1:], given.sum(0), given.T @ data.design.values)
    fit = iterate(data, model, statistics, Settings(max_iter=passes))
    return memberships(data, model, fit.potentials)[:, :size]
