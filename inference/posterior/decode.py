"""Labels of rows under a fitted model: best path, smoothed and filtered."""

from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from ...models.model import Factors, Model, Potentials
from ...models.structures.subjects import Vectors
from ...models.tree import Array
from ..compiled import compiled
from ..data.rows import Shard
from ..data.shards import Data
from ..vbem.estep import scores_of, subjects_of

Query = Literal["path", "smoothed", "filtered"]


@compiled(on="parameters")
def potentials_of(posterior: Factors, *, point: bool) -> Potentials:
    return posterior.potentials(point)


@compiled(on="rows")
def _answer(shard: Shard, model: Model, potentials: Potentials, *, query: Query) -> Array:
    scores, structure = scores_of(shard, model, potentials, query == "filtered"), model.structure
    if query == "path":
        return structure.best_path(scores)
    return structure.filter(scores)[0] if query == "filtered" else structure.marginals(scores).labels


def _answer_unpadded(shard: Shard, model: Model, potentials: Potentials, query: Query) -> Array:
    return shard.unpadded(_answer(shard, model, potentials, query=query))


def best_path(data: Data, model: Model, potentials: Potentials) -> Int[Array, " n"]:
    return np.concatenate(data.map(_answer_unpadded, model, potentials, "path"))


def memberships(
    data: Data, model: Model, potentials: Potentials, causal: bool = False
) -> Float[Array, "n K"]:
    """q(label) of each row, given all the rows or, if `causal`, only those up to it."""
    return np.concatenate(data.map(_answer_unpadded, model, potentials, "filtered" if causal else "smoothed"))


@compiled(on="rows")
def _subject_counts(shard: Shard, model: Model, potentials: Potentials) -> Vectors:
    return subjects_of(shard, model, potentials).counts


def subject_counts(data: Data, model: Model, potentials: Potentials) -> Vectors:
    """What each subject's rows say of its effects on the moves and the categories."""
    (counts,) = data.map(_subject_counts, model, potentials)
    return Vectors(*(each[: data.rows.subjects[-1] + 1] for each in counts))
