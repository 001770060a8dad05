"""Which sites have a closed form: those in whose sufficient statistics the log joint is linear.

That is tested on the program's own log density, at random values. The class of a site's prior plays no
part, so an Exponential counts as a Gamma, and nothing that a program adds to a prior is overlooked.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from ...models.factors.conjugate import Dirichlet, Wishart
from ...models.factors.gaussian import Gaussian
from ...models.programs.joint import Site, with_logs
from ...models.structures.base import Marginals
from ...models.tree import NEVER, Array
from .step import Factor, Factors, MeanField, narrowed, points_of, sample
from .target import BATCH, Expected, Target, marginals_of

LARGEST_BLOCK = 512
"""More cells that meet each other get no correlations, since each would cost two more points."""

MOST_POINTS = 4096
ROUNDING = 1e-10
RARE = -25.0
"""A move whose log probability is lower, before any data are seen, is a structural zero."""


def labelled_by(found: Expected, log_densities: list[Float[Array, "T K"]]) -> list[Marginals]:
    """q(labels) under these densities, with all moves alike that the program allows."""

    def allowed(logs: Array, least: float) -> Array:
        return None if logs is None else np.where(logs < least, NEVER, 0.0)

    scores = []
    for each, density in zip(found.scores, log_densities, strict=True):
        moves = allowed(each.log_transitions, RARE if np.ndim(each.log_transitions) == 2 else NEVER / 1e3)
        density = density + allowed(each.log_density, NEVER / 2)
        scores.append(with_logs(each, (allowed(each.log_start, RARE), moves, density)))
    return marginals_of(found.structures, scores) if scores else []


def orthogonal_array(n_columns: int, strength: int) -> Float[Array, "S n_columns"]:
    """Signs, of which the product of any `strength` columns or fewer has a mean of zero."""
    words: list[int] = []
    sums = [{0} for _ in range(strength)]
    word = 0
    while len(words) < n_columns:
        if (word := word + 1) not in sums[-1]:
            words.append(word)
            sums = sums[:1] + [sums[k] | {word ^ each for each in sums[k - 1]} for k in range(1, strength)]
    rows = np.arange(max(BATCH, 2 ** word.bit_length()))
    return 1.0 - 2 * (np.bitwise_count(rows[:, None] & np.array(words, int)) % 2)


def _conjugate_forms(site: Site) -> Iterator[Dirichlet | Wishart]:
    if site.support in ("simplex", "probability", "real"):
        forms = {"simplex": "simplex", "probability": "probability", "real": "logit"}
        yield Dirichlet.plain(site.shape, forms[site.support])  # type: ignore[arg-type]
    if site.support in ("positive", "positive_definite"):
        for is_inverse in (False, True):
            yield Wishart.plain(site.shape, 1 if site.support == "positive" else site.shape[-1], is_inverse)


class _Trial:
    """The log joint in one site, with the others held at one draw of their factors."""

    def __init__(self, target: Target, factors: Factors, rng: np.random.Generator) -> None:
        self.target, self.factors, self.rng = target, factors, rng
        self.held = {name: each.repeat(BATCH, 0) for name, each in sample(factors, rng, 1)[0].items()}
        found = target.expected(points_of(target, factors, self.held), target.no_labels)
        self.labels = labelled_by(found, [rng.normal(size=each.labels.shape) for each in target.no_labels])

    def at(self, name: str, factor: Factor, own: Array, weight: float = 1.0) -> Expected:
        points = points_of(self.target, self.factors | {name: factor}, self.held | {name: own})
        return self.target.expected(points, self.labels, weight)

    def _is_quadratic(self, name: str, factor: Gaussian, weight: float) -> bool:
        """Whether its slope halfway between two points is the mean of theirs."""
        noise = self.rng.normal(size=(4, *factor.mean.shape)) * np.array([1, 1, 8, 8])[:, None, None]
        own = factor.points(np.concatenate([noise, (noise + np.roll(noise, 1, 0)) / 2]))
        slopes = self.at(name, factor, own, weight).slopes.free[:, factor.cells]
        error = (slopes[:4] + np.roll(slopes[:4], 1, 0)) / 2 - slopes[4:]
        return bool(np.all(np.abs(error) <= 1e3 * ROUNDING * np.abs(slopes).max(0) + ROUNDING))

    def _is_linear(self, name: str, factor: Dirichlet | Wishart, weight: float) -> bool:
        """Whether it differs by a constant from the log density of the factor's own update."""
        own, site = (
            np.concatenate([factor.probes(), factor.sample(self.rng, BATCH - 2)]),
            self.target.joint.sites[name],
        )
        found = self.at(name, factor, own, weight)
        update = factor.updated(found.slopes.values[:2, site.cells].reshape(2, *site.shape))
        error = np.ptp(found.values - update.log_kernel(own))
        return bool(error <= ROUNDING * (np.abs(found.values).max() + 1e4))

    def suits(self, name: str, factor: Factor) -> bool:
        """The prior is also tried alone, since it may be lost in the rounding of the likelihood."""
        if isinstance(factor, Gaussian):
            return all(self._is_quadratic(name, factor, weight) for weight in (0.0, 1.0))
        return all(self._is_linear(name, factor, weight) for weight in (0.0, 1.0))

    def blocks(self, name: str, factor: Gaussian) -> Int[Array, "blocks m"]:
        """The site's cells, such that those of different blocks meet in no term."""
        cells = factor.cells.reshape(self.target.joint.sites[name].free_shape)
        held = self.held[name][0].reshape(cells.shape)
        joined = []
        for axis, index in enumerate(np.indices(cells.shape)):
            halves = [index >> bit & 1 for bit in range((cells.shape[axis] - 1).bit_length())]
            for half in halves:
                own = held + np.array([0, 1] * (BATCH // 2)).reshape(
                    -1, *[1] * cells.ndim
                ) * half * self.rng.normal(0, 0.3, cells.shape)
                slopes = self.at(name, factor, own.reshape(BATCH, -1, 1)).slopes.free[:2, cells[half == 0]]
                if not np.allclose(slopes[0], slopes[1], ROUNDING, ROUNDING):
                    joined.append(axis)
                    break
        size = int(np.prod([cells.shape[axis] for axis in joined]))
        return np.moveaxis(cells, joined, range(-len(joined), 0)).reshape(-1, size)


def _is_exact(model: MeanField, trial: _Trial) -> bool:
    """Whether no product of the closed-form sites has too many factors for the signs to average it."""
    factors = {n: f if n in model.closed_form else narrowed(f, 0.0) for n, f in model.plain.items()}
    means = []
    for _ in range(6):
        flipped = replace(model, signs=model.signs * trial.rng.choice([-1, 1], model.signs.shape[1]))
        points = points_of(model.target, factors, flipped.drawn(factors))
        means.append(model.target.expected(points, trial.labels).values.mean())
    return bool(np.ptp(means) <= ROUNDING * (np.abs(means).max() + 1e4))


def misread(model: MeanField, factors: Factors, rng: np.random.Generator) -> frozenset[str]:
    """The sites whose closed form fails where this q lies, as when a program clips large values."""
    trial = _Trial(model.target, factors, rng)
    return frozenset(
        name for name in factors if name in model.closed_form and not trial.suits(name, factors[name])
    )


def mean_field(target: Target, rng: np.random.Generator, barred: frozenset[str] = frozenset()) -> MeanField:
    """A factor for each site: the conjugate one if there is one and it is not `barred`, or a Gaussian."""
    sites, zeros = target.joint.sites, np.zeros(target.joint.n_free)
    cells = {name: np.arange(len(zeros))[site.free_cells, None] for name, site in sites.items()}
    loose = {name: Gaussian.around(zeros, 0.5, each) for name, each in cells.items() if each.size}
    trials = [_Trial(target, dict(loose), rng) for _ in range(2)]
    closed, plain, columns, count = set(sites) - set(loose), dict[str, Factor](), {}, 0
    # Locations go before scales, and sites near the data first, so that a first sweep meets the data.
    for name in sorted(reversed(loose), key=lambda name: sites[name].support not in ("real", "other")):
        forms = [*[loose[name]] * (sites[name].support == "real"), *_conjugate_forms(sites[name])]
        suited = (form for form in forms if name not in barred and all(t.suits(name, form) for t in trials))
        factor, own = next(suited, None), np.zeros((1, 1), int)
        closed |= {name} if factor else set()
        if not factor or isinstance(factor, Gaussian):
            blocks = trials[0].blocks(name, loose[name])
            own = np.arange(blocks.shape[1])[None]
            if blocks.shape[1] > LARGEST_BLOCK:
                blocks, own, closed = cells[name], rng.integers(32, size=cells[name].shape), closed - {name}
            factor = Gaussian.around(zeros, 0.5, blocks)
        plain[name], columns[name], count = factor, count + own, count + own.max() + 1
    model = MeanField(target, plain, frozenset(closed), orthogonal_array(count, 3), columns)
    if len(closed) < 3 or _is_exact(model, trials[0]):
        return model
    # Such as a precision times the square of loadings times factors. The array has about n² rows.
    if count**2 <= MOST_POINTS:
        model = replace(model, signs=orthogonal_array(count, 5))
        if _is_exact(model, trials[0]):
            return model
    return replace(model, closed_form=frozenset(n for n in closed if not isinstance(plain.get(n), Gaussian)))
