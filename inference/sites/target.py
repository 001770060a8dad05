"""A program's log joint as the host sees it: a few compiled functions, each of any number of points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro.distributions import biject_to

from ...models.programs.joint import Joint, Point, Values, expected_score, logs_of, with_logs
from ...models.programs.survey import Units, read_joint
from ...models.programs.tracing import Program
from ...models.programs.zeros import sparing_zeros
from ...models.structures.base import Marginals, Scores, Structure
from ...models.tree import Array
from ..compiled import compiled, exact

BATCH = 8
"""Points in one compiled call, and the fewest that stand for a q."""

SMALL = 20_000
"""With fewer rows times states, a call costs more than its work, and the summed density takes more points."""

EACH = Point(0, 0, None)


class Expected(NamedTuple):
    """The log joint at each point, averaged over a q(labels), and its slopes.

    `unlabelled` is the part that depends on no label. The `scores` are the mean of the points'.
    """

    values: Float[Array, " S"]
    slopes: Point
    unlabelled: Float[Array, " S"]
    structures: list[Structure]
    scores: list[Scores]


@compiled()
def _expected(points: Point, marginals: list[Marginals], weight: float, *, joint: Joint) -> Expected:
    def at(free: Array, values: Array) -> tuple[Array, tuple]:
        structures, scores, log_prior, log_likelihood = joint.potentials(Point(free, values, points.given))
        labelled = sum(map(expected_score, map(logs_of, scores), marginals))
        value = log_prior + weight * (log_likelihood + labelled)
        return value, (log_prior + log_likelihood, structures, scores)

    with_slopes = jax.value_and_grad(sparing_zeros(at), (0, 1), has_aux=True)
    (values, (rest, *labels)), slopes = jax.vmap(with_slopes)(points.free, points.values)
    structures, scores = jax.tree.map(lambda x: x.mean(0) if x.dtype == float else x[0], labels)
    return Expected(values, Point(slopes[0], slopes[1], None), rest, structures, scores)


@compiled()
def marginals_of(structures: list[Structure], scores: list[Scores]) -> list[Marginals]:
    return [structure.marginals(each) for structure, each in zip(structures, scores, strict=True)]


@compiled()
def _summed(points: Point, *, joint: Joint) -> tuple[Array, Array]:
    def at(point: Point) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda free: joint.log_density(point._replace(free=free)))(point.free)

    return jax.vmap(at, (EACH,))(points)


@compiled()
def _converted(points: Point, *, joint: Joint) -> tuple[Array, Values]:
    def at(point: Point) -> tuple[Array, Values]:
        trace = joint.trace_at_state(point)
        free, values = [], {name: trace[name]["value"] for name in joint.sites}
        for name, site in joint.sites.items():
            value = site.circle.turned(values[name], -1) if site.circle else values[name]
            free.append(biject_to(trace[name]["fn"].support).inv(value).ravel())
        return jnp.concatenate(free), values

    return jax.vmap(at, (EACH,))(points)


def _batches(points: Point, size: int) -> Iterator[Point]:
    """The last is filled up from the first."""
    for start in range(0, len(points.free), size):
        index = np.arange(start, start + size) % len(points.free)
        yield Point(points.free[index], points.values[index], points.given)


def mapped(kernel: Callable[[Point], Any], points: Point, size: int) -> Any:
    parts = map(kernel, _batches(points, size))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(points.free)], *parts)


@dataclass(frozen=True, eq=False)
class Target:
    """`units` says what each set of labels belongs to."""

    joint: Joint
    units: list[Units]

    @classmethod
    def of(cls, program: Program) -> Self:
        with exact():
            return cls(*read_joint(program))

    @cached_property
    def no_labels(self) -> list[Marginals]:
        """Zeros, in the shapes of the marginals."""
        with exact():
            found = jax.eval_shape(self.joint.potentials, self.joint.at_free(np.zeros(self.joint.n_free)))
        logs = jax.tree.map(lambda x: np.zeros(x.shape), [logs_of(scores) for scores in found.scores])
        return [Marginals(np.zeros(()), *each) for each in logs]

    @property
    def n_cells(self) -> int:
        """A measure of the work of one point."""
        return sum(each.labels.size for each in self.no_labels) + self.joint.n_free

    def expected(self, points: Point, marginals: list[Marginals], weight: float = 1.0) -> Expected:
        """Of a multiple of `BATCH` points. The data count `weight` times."""
        values, slopes, rest, logs, count = [], [], [], None, len(points.free) // BATCH
        for batch in _batches(points, BATCH):
            found = _expected(batch, marginals, weight, joint=self.joint)
            values.append(found.values), slopes.append(found.slopes), rest.append(found.unlabelled)  # type: ignore[func-returns-value]
            own = jax.tree.map(lambda x: x / count, [logs_of(each) for each in found.scores])
            logs = own if logs is None else jax.tree.map(np.add, logs, own)
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *slopes)
        scores = list(map(with_logs, found.scores, logs or []))
        return Expected(np.concatenate(values), joined, np.concatenate(rest), found.structures, scores)

    def summed(self, points: Point) -> tuple[Float[Array, " S"], Float[Array, "S P"]]:
        """The log joint with the labels summed out, and its slope in the unconstrained values."""
        size = 4 * BATCH if self.n_cells < SMALL else BATCH // 2
        return mapped(lambda batch: _summed(batch, joint=self.joint), points, size)

    def log_density(self, free: Float[Array, "S P"]) -> tuple[Float[Array, " S"], Float[Array, "S P"]]:
        return self.summed(self.joint.at_free(free))

    def converted(self, points: Point) -> tuple[Float[Array, "S P"], Values]:
        """The unconstrained values of all the sites, and each site's own."""
        return mapped(lambda batch: _converted(batch, joint=self.joint), points, 16 * BATCH)

    def values(self, free: Float[Array, "S P"]) -> Values:
        return self.converted(self.joint.at_free(free))[1]
