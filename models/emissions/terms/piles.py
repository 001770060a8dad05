"""Piles: values on which many rows lie exactly, such as a default, a sensor's limit or a favourite number.

Each state has its own probability of each pile. The core describes the other values, and sees a piled cell
as missing. A mass is divided by the width of its cell, so that scores remain densities.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from ...distributions.missing import log_prob_of_seen
from ...factors.base import Sites
from ...factors.shares import WithShares
from ...layout import Layout
from ...tree import TINY, Array, T, pytree, static, stored
from ...weights.beta import Weights
from ..base import Collect, Density, Kernel, RowEmission, by_column
from ..columns import Sample, Scaling
from ..gaussian.spread import cell_width
from ..gridded import Gridded
from ..kinds import FEW_LEVELS
from ..lognormal import LogNormal
from ..product import Product
from .base import Altered, Term, beta

EXCESS = 5
"""A pile holds this many times the rows of the values beside it, which rounding gives only by chance."""

LEAST_ROWS, LEAST_SHARE = 8, 0.01
"""A smaller pile moves no estimate, and no state could gain by narrowing onto it."""

BY_CHANCE = 0.01
"""The share of smooth, rounded columns in which some value may pass for a pile."""

NEARBY = 3
"""Values on either side, whose repeats show how many chance gives."""

SPARSE = 0.01


class Pile(NamedTuple):
    column: int
    value: float
    width: float

    def in_units(self, scaling: Scaling) -> "Pile":
        center, unit = scaling.center[self.column], scaling.unit[self.column]
        return Pile(self.column, (self.value - center) / unit, self.width / unit)


def _are_marks(values: Float[Array, " P"], counts: Float[Array, " P"]) -> Bool[Array, " P"]:
    """Which piles lie in an evenly spaced run of four, without standing out from their neighbours."""
    gaps, in_run = np.diff(values), np.zeros(len(values), bool)
    for first in range(len(values) - 3):
        in_run[first : first + 4] |= np.allclose(gaps[first : first + 3], gaps[first], 1e-3, 0)
    return in_run & ~_stand_out(counts)


def _stand_out(counts: Float[Array, " L"]) -> Bool[Array, " L"]:
    padded = np.pad(counts, 1)
    return counts >= EXCESS * np.maximum(padded[2:], padded[:-2])


def _beat_chance(rows: Int[Array, " L"]) -> Bool[Array, " L"]:
    """Whether each value has more of the repeats nearby than an even spread of them would give it."""
    windows = sliding_window_view(np.pad(rows - 1, NEARBY, "reflect"), 2 * NEARBY + 1)
    repeats = np.minimum(windows, rows[:, None] - 1).sum(1)
    return stats.binom.sf(rows - 2, repeats, 1 / windows.shape[1]) < BY_CHANCE / len(rows)


def find_piles(sample: Sample, columns: Sequence[int], with_marks: bool = False) -> list[Pile]:
    """The marks of a coarser rounding follow their state's density, so they count only if asked for."""
    piles, weight = [], sample.weight
    for column in columns:
        seen = np.isfinite(sample.values[:, column]) & (weight > 0)
        levels, which = np.unique(sample.values[seen, column], return_inverse=True)
        counts, rows = np.bincount(which, weight[seen]), np.bincount(which)
        is_pile = _stand_out(counts) & (counts >= LEAST_SHARE * counts.sum()) & (rows >= LEAST_ROWS)
        found = np.flatnonzero(is_pile & _beat_chance(rows) if is_pile.any() else is_pile)
        if len(levels) - len(found) > FEW_LEVELS:
            found = found if with_marks else found[~_are_marks(levels[found], counts[found])]
            piles += [Pile(column, levels[i], cell_width(levels, counts, i)) for i in found.tolist()]
    return piles


def without_piles(values: Float[Array, "... d"], piles: Sequence[Pile]) -> Float[Array, "... d"]:
    xp, index = values.__array_namespace__(), np.arange(values.shape[-1])
    for pile in piles:
        values = xp.where((index == pile.column) & _lies_on(values, pile), np.nan, values)
    return values


def _lies_on(values: Array, pile: Pile) -> Bool[Array, "..."]:
    """Up to what a change of units loses."""
    return abs(values - pile.value) <= 1e-6 * pile.width


def _events(rows: Float[Array, "... d"], piles: Sequence[Pile]) -> Float[Array, "... P 2"]:
    """Whether a cell lies on each pile, and whether it passes it by. A column's piles take turns."""
    xp, events = rows.__array_namespace__(), []
    for number, pile in enumerate(piles):
        cell = without_piles(rows, piles[:number])[..., pile.column]
        events.append(xp.stack([_lies_on(cell, pile), ~_lies_on(cell, pile) & ~xp.isnan(cell)], axis=-1))
    return xp.stack(events, axis=-2).astype(float)


class _WithPiles(Altered):
    def __init__(self, core: dist.Distribution, layout: Layout, piles: list[Pile], shares: Array) -> None:
        self.piles, self.shares = piles, shares
        super().__init__(core, layout)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        value = jnp.asarray(value)
        events, widths = _events(value, self.piles), jnp.array([pile.width for pile in self.piles])
        masses = (events * jnp.log(self.shares)).sum((-2, -1)) - events[..., 0] @ jnp.log(widths)
        return masses + log_prob_of_seen(self.core, without_piles(value, self.piles), True)

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        happens = jax.random.bernoulli(key, self.shares.reshape(-1, len(self.piles), 2)[component, :, 0])
        for number, pile in reversed(list(enumerate(self.piles))):
            rows = rows.at[:, pile.column].set(
                jnp.where(happens[:, number], pile.value, rows[:, pile.column])
            )
        return rows


@stored("piles")
@pytree
class Piled(WithShares, Term):
    """A state whose rows all lie on piles in a column is described by those, since it has no other values."""

    core: RowEmission
    shares: Weights
    values: Float[Array, " P"]
    widths: Float[Array, " P"]
    places: tuple[int, ...] = static(())
    site = "piles"

    @classmethod
    def around(cls, core: RowEmission, piles: list[Pile], prior_share: float) -> Self:
        places, values, widths = zip(*piles, strict=True)
        return cls(core, beta((len(piles),)).scaled(prior_share), np.array(values), np.array(widths), places)

    @property
    def piles(self) -> list[Pile]:
        return [Pile(place, self.values[i], self.widths[i]) for i, place in enumerate(self.places)]

    @property
    def _log_measure(self) -> Float[Array, "P 2"]:
        return -jnp.outer(jnp.log(self.widths), jnp.array([1, 0]))

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        events = _events(rows, self.piles).reshape(len(rows), -1)
        return np.hstack([self.core.design(without_piles(rows, self.piles), steps), events])

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        """Piles are where their values are, for the families whose coordinates are the columns."""
        end = -2 * len(self.places)
        points, is_on = self.core.locate(design[:, :end]), design[:, end::2]
        if isinstance(self.core, Gridded | LogNormal | Product):
            return np.column_stack([points, is_on])
        return points + is_on * self.values @ np.equal.outer(self.places, np.arange(points.shape[1]))

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        (of_core, logs), end = self._cut(coefficients), -2 * len(self.places)
        inner = self.core.kernel(of_core, None if patterns is None else patterns[:, :end])

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            (log_density, collect), events = inner(rows[:end], pattern), rows[end:]
            return log_density + logs @ events, lambda shares: jnp.hstack(
                [collect(shares), shares @ events.T]
            )

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _WithPiles(
            self.core.sites(replace(layout, gaps=True)), layout, self.piles, self._drawn_shares()
        )

    def predictive(self, point: bool) -> Density:
        of_core, end = self.core.predictive(point), -2 * len(self.places)
        logs = np.log(self.shares.mean()) - np.outer(np.log(self.widths), [1, 0])
        logs = logs.reshape(*logs.shape[:-2], -1)
        return lambda design: of_core(design[:, :end]) + logs @ design[:, end:].T

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        own = list(self.places)
        values, widths = center[own] + unit[own] * self.values, unit[own] * self.widths
        return self._with(self.core.rescaled(center, unit), values=values, widths=widths)

    def _masses(self, shares: Float[Array, "... P 2"]) -> Float[Array, "... P"]:
        is_before = np.triu(np.equal.outer(self.places, self.places), 1)
        return shares[..., 0] * np.exp(np.log(shares[..., 1] + 1e-300) @ is_before)

    def _or_of_piles(self, means: Array, variances: Array, scaling: Scaling) -> tuple[Array, Array]:
        """The core's moments, but the piles' own where a state has no other rows."""
        means, variances, masses = means.copy(), variances.copy(), self._masses(self.shares.mean())
        for column in set(self.places):
            own = np.flatnonzero(np.equal(self.places, column))
            is_all = (self.shares.remainder[..., own[-1], 0] < 1) & (masses[..., own].sum(-1) > 0.6)
            weights = masses[..., own] / masses[..., own].sum(-1, keepdims=True)
            mean = weights @ self.values[own]
            variance = (weights * (self.values[own] - mean[..., None]) ** 2).sum(-1) + TINY * self.widths[
                own[0]
            ] ** 2
            center, unit = scaling.center[column], scaling.unit[column]
            means[..., column] = np.where(is_all, center + unit * mean, means[..., column])
            variances[..., column] = np.where(is_all, unit**2 * variance, variances[..., column])
        return means, variances

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        mean = self.core.mean
        return self._or_of_piles(mean, mean, Scaling.identity(mean.shape[-1]))[0]

    def covariance(self) -> Float[Array, "..."]:
        mean, covariance = self.core.mean, self.core.covariance()
        before = covariance if covariance.ndim == mean.ndim else np.diagonal(covariance, 0, -2, -1)
        ratio = self._or_of_piles(mean, before, Scaling.identity(mean.shape[-1]))[1] / before
        return covariance * (
            ratio if covariance is before else np.sqrt(ratio[..., None] * ratio[..., None, :])
        )

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        guesses = self.core.filled(without_piles(rows, self.piles), shares)
        masses = shares @ self._masses(self.shares.mean()).reshape(-1, len(self.places))
        in_column = np.equal.outer(self.places, np.arange(rows.shape[1]))
        expected = (1 - masses @ in_column) * guesses + masses * self.values @ in_column
        return np.where(np.isnan(rows), expected, rows)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self._or_of_piles(*self.core.moments(sites, scaling), scaling)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling) | {"piles": (("pile",), self._masses(sites["piles"]))}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        named, (means, variances) = self.core.summary(sites, scaling, columns), self.moments(sites, scaling)
        own = by_column("mean", means, columns) | by_column("sd", np.sqrt(variances), columns)
        named = {name: own.get(name, draws) for name, draws in named.items()}
        for pile, mass in zip(self.piles, np.moveaxis(self._masses(sites["piles"]), -1, 0), strict=True):
            value = scaling.center[pile.column] + scaling.unit[pile.column] * pile.value
            value = 0.0 if abs(value) < 1e-6 * pile.width * scaling.unit[pile.column] else value
            named[f"share[{columns[pile.column]}={value:.10g}]"] = mass
        return named


def with_sparse_piles(tree: T) -> T:
    """Under this prior, a state that holds none of a pile does not take it up."""

    def is_piled(part: object) -> bool:
        return isinstance(part, Piled)

    def changed(part: Any) -> Any:
        return replace(part, shares=beta((len(part.places),), SPARSE)) if is_piled(part) else part

    return jax.tree.map(changed, tree, is_leaf=is_piled)
