"""Coordinate ascent on one bound, for any program: a factor for each site, and the labels by their structure.

Expectations under q are means over a few points, which an orthogonal array of signs picks. They are exact
in the sites that have a closed form, and a cubature rule of the third degree in the others.

`init`, `step` and `elbo` are pure. They run on the host, so that the program is compiled only once.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from ...models.factors.conjugate import Dirichlet, Wishart
from ...models.factors.gaussian import Gaussian
from ...models.programs.joint import Point
from ...models.structures.base import Marginals
from ...models.tree import Array
from .climbing import Slopes, best_means, newton_step
from .target import Expected, Target, marginals_of

Factor: TypeAlias = Dirichlet | Wishart | Gaussian
Factors: TypeAlias = dict[str, Factor]


@dataclass(frozen=True, eq=False)
class MeanField:
    """The form of q. `plain` holds a factor of each site's kind, in the order of their updates.

    A site's `columns` of the `signs` pick its points. Cells that share a column never meet in a term.
    """

    target: Target
    plain: Factors
    closed_form: frozenset[str]
    signs: Float[Array, "S columns"]
    columns: dict[str, Int[Array, "#blocks m"]]

    def noise(self, name: str, factor: Gaussian) -> Float[Array, "S blocks m"]:
        return np.broadcast_to(self.signs[:, self.columns[name]], (len(self.signs), *factor.mean.shape))

    def side(self, name: str) -> Int[Array, " S"]:
        """Which of a conjugate factor's two points each row of signs picks."""
        return (self.signs[:, self.columns[name].item()] < 0).astype(int)

    def drawn(self, factors: Factors) -> dict[str, Array]:
        return {
            name: f.points(self.noise(name, f)) if isinstance(f, Gaussian) else f.points()[self.side(name)]
            for name, f in factors.items()
        }


class State(NamedTuple):
    """q of each site and of the labels, and the bound straight after the labels' update."""

    factors: Factors
    labels: list[Marginals]
    elbo: float


class Info(NamedTuple):
    """`stuck` names the sites whose update was not finite, or not a proper distribution."""

    gain: float
    stuck: tuple[str, ...]


def points_of(target: Target, factors: Factors, drawn: dict[str, Array]) -> Point:
    """A Gaussian factor draws unconstrained values, and the others the site's own."""
    joint, count = target.joint, len(next(iter(drawn.values())))
    free, values = np.zeros((count, joint.n_free)), np.zeros((count, joint.n_values))
    for name, factor in factors.items():
        if isinstance(factor, Gaussian):
            free[:, factor.cells] = drawn[name]
        else:
            values[:, joint.sites[name].cells] = drawn[name].reshape(count, -1)
    given = [name in factors and not isinstance(factors[name], Gaussian) for name in joint.sites]
    return Point(free, values, np.array(given))


def sample(factors: Factors, rng: np.random.Generator, count: int) -> tuple[dict[str, Array], Array]:
    """Independent draws, and their log density."""
    drawn, log_q = {}, np.zeros(count)
    for name, factor in factors.items():
        if isinstance(factor, Gaussian):
            noise = rng.normal(size=(count, *factor.mean.shape))
            drawn[name], log_q = factor.points(noise), log_q + factor.log_prob(noise)
        else:
            drawn[name] = factor.sample(rng, count)
            log_q += factor.log_kernel(drawn[name]) - factor.log_normalizer
    return drawn, log_q


def _entropy(factor: Factor) -> float:
    if isinstance(factor, Gaussian):
        return factor.entropy
    return factor.log_normalizer - factor.log_kernel(factor.points()).mean()


def updated(
    model: MeanField, factors: Factors, labels: list[Marginals], names: Iterable[str], weight: float = 1.0
) -> tuple[Factors, tuple[str, ...]]:
    """Update these sites in turn. Also names those that were stuck. The data count `weight` times."""
    factors, drawn, stuck = dict(factors), model.drawn(factors), []

    def expected(name: str, own: Array) -> Expected:
        return model.target.expected(points_of(model.target, factors, drawn | {name: own}), labels, weight)

    def gaussian(name: str, factor: Gaussian) -> Gaussian | None:
        noise = model.noise(name, factor)

        def mean_log_joint(trial: Gaussian) -> tuple[float, Slopes]:
            found = expected(name, trial.points(noise))
            return found.values.mean(), found.slopes.free[:, factor.cells]

        if name not in model.closed_form:
            factor, promised = newton_step(factor, noise, mean_log_joint)
            return factor if np.isfinite(promised) else None
        slopes = mean_log_joint(factor)[1]
        return factor.stepped(factor.newton(noise, slopes), least=0.0) if np.isfinite(slopes).all() else None

    def conjugate(name: str, factor: Dirichlet | Wishart) -> Dirichlet | Wishart:
        side, site = model.side(name), model.target.joint.sites[name]
        slopes = expected(name, factor.probes()[side]).slopes.values[:, site.cells]
        return factor.updated(np.stack([slopes[side == each].mean(0).reshape(site.shape) for each in (0, 1)]))

    for name in names:
        old = factors[name]
        new = gaussian(name, old) if isinstance(old, Gaussian) else conjugate(name, old)
        if new is None or not new.is_proper:
            stuck.append(name)
        else:
            factors[name] = new
            drawn |= model.drawn({name: new})
    return factors, tuple(stuck)


def _labelled(model: MeanField, factors: Factors, drawn: dict[str, Array]) -> State:
    found = model.target.expected(points_of(model.target, factors, drawn), model.target.no_labels)
    labels = marginals_of(found.structures, found.scores) if found.scores else []
    bound = found.unlabelled.mean() + sum(each.log_normalizer for each in labels)
    bound += sum(map(_entropy, factors.values()))
    return State(factors, labels, float(bound) if np.isfinite(bound) else -np.inf)


def init(model: MeanField, factors: Factors) -> State:
    """These factors, and the best q(labels) under them."""
    return _labelled(model, factors, model.drawn(factors))


def step(model: MeanField, state: State) -> tuple[State, Info]:
    """Update each site, and then the labels."""
    factors, stuck = updated(model, state.factors, state.labels, state.factors)
    after = init(model, factors)
    return after, Info(after.elbo - state.elbo, stuck)


def elbo(model: MeanField, state: State, rng: np.random.Generator) -> float:
    """The bound, with random draws in place of the cubature rule of the sites that have no closed form."""
    rough = {n: f for n, f in state.factors.items() if n not in model.closed_form and isinstance(f, Gaussian)}
    if not rough:
        return state.elbo
    # Each random draw meets every row of signs, and its cubature point takes out most of its noise.
    repeats = max(1, 2048 // len(model.signs))
    drawn = {name: np.concatenate([each] * repeats) for name, each in model.drawn(state.factors).items()}
    for name, factor in rough.items():
        lengths = np.abs(rng.normal(size=(repeats, 1, *factor.mean.shape)))
        lengths /= np.sqrt((lengths**2).mean(0))
        drawn[name] = factor.points(np.concatenate(lengths * model.noise(name, factor)))
    return _labelled(model, state.factors, drawn).elbo


def accelerated(model: MeanField, state: State, tol: float) -> State:
    """With the means of all the Gaussian factors within about `tol` nats of their joint optimum."""
    gaussians = {name: factor for name, factor in state.factors.items() if isinstance(factor, Gaussian)}

    def with_means(moved: list[Gaussian]) -> State:
        return init(model, state.factors | dict(zip(gaussians, moved, strict=True)))

    def bound(moved: list[Gaussian]) -> tuple[float, list[Slopes]]:
        trial = with_means(moved)
        points = points_of(model.target, trial.factors, model.drawn(trial.factors))
        slopes = model.target.expected(points, trial.labels).slopes.free
        return trial.elbo, [slopes[:, factor.cells] for factor in moved]

    if not gaussians:
        return state
    return max(
        state, with_means(best_means(list(gaussians.values()), bound, tol)), key=lambda each: each.elbo
    )


def narrowed(factor: Factor, share: float) -> Factor:
    return replace(factor, root=share * factor.root) if isinstance(factor, Gaussian) else factor
