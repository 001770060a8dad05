"""A Gaussian over all of a program's unconstrained sites, with the labels summed out.

The bound is a mean over fixed draws, which Newton's method can maximise with no learning rate (Giordano,
Ingram and Broderick, 2024). A fit has converged only if fresh draws confirm its bound.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...models.factors.gaussian import Gaussian
from ...models.tree import Array
from ..generic.bounds import DRAWS, mean_of
from ..posterior.fit import Outcome
from .climbing import Slopes, best_means, newton_step
from .target import Target

MOST_CORRELATED = 512
"""With more unconstrained values, the default guide is mean-field."""

FEWEST_DRAWS = 64
GROWTH = (1, 4, 16, 64)
"""The multiples of the first number of fixed draws that are tried, while fresh draws refute the bound."""

MOST_DRAWS = 8192


class Guide(NamedTuple):
    """Fresh draws from the fitted Gaussian, their log weights, and how the fit went."""

    free: Float[Array, "S P"]
    log_weights: Float[Array, " S"]
    trace: tuple[float, ...]
    outcome: Outcome


def _fixed_noise(count: int, factor: Gaussian, rng: np.random.Generator) -> Float[Array, "S blocks m"]:
    """In opposite pairs, with a unit covariance, so that a quadratic's mean over them is exact."""
    half = rng.normal(size=(count // 2, factor.mean.size))
    if len(half) >= factor.mean.size:
        half = np.linalg.qr(half)[0]
    half /= np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half]).reshape(-1, *factor.mean.shape)


def _climb(
    target: Target, factor: Gaussian, noise: Array, trace: list[float], max_iter: int
) -> tuple[Gaussian, Outcome]:
    known: dict[Gaussian, tuple[float, Slopes]] = {}

    def mean_log_joint(trial: Gaussian) -> tuple[float, Slopes]:
        if trial not in known:
            values, slopes = target.log_density(trial.points(noise).reshape(len(noise), -1))
            known.clear()
            known[trial] = values.mean(), slopes.reshape(noise.shape)
        return known[trial]

    def in_mean(moved: list[Gaussian]) -> tuple[float, list[Slopes]]:
        return mean_log_joint(moved[0])[0], [mean_log_joint(moved[0])[1]]

    tol, level = 1e-3 + 1e-4 * factor.mean.size, -np.inf
    while len(trace) < max_iter:
        if len(factor.mean) > 1:
            (factor,) = best_means([factor], in_mean, tol / 100)
        factor, promised = newton_step(factor, noise, mean_log_joint)
        if not np.isfinite(promised):
            # Some draw lies where the density overflows, and a narrower start may not reach there.
            factor = Gaussian(factor.mean, factor.root / 4, factor.cells)
            if np.abs(factor.root).max() < 1e-12:
                return factor, Outcome.BOUND_FELL
            continue
        trace.append(mean_log_joint(factor)[0] + factor.entropy)
        # At a kink, as of a Laplace density, the slopes promise a little that no step can gain.
        if promised < tol or trace[-1] - level < tol / 100:
            return factor, Outcome.CONVERGED if promised < 100 * tol else Outcome.BOUND_FELL
        level = trace[-1]
    return factor, Outcome.OUT_OF_ITERATIONS


@np.errstate(all="ignore")
def fit_guide(
    target: Target, near: Float[Array, "S P"], kind: str, max_iter: int, rng: np.random.Generator
) -> Guide:
    """From the unconstrained draws `near` of another fit. `kind` is a `guide` of `SVI`."""
    size, trace = near.shape[1], list[float]()
    is_full = kind == "full-rank" or (kind == "auto" and size <= MOST_CORRELATED)
    low, centre, high = np.nanquantile(near, [0.16, 0.5, 0.84], axis=0)
    cells = np.arange(size).reshape((1, -1) if is_full else (-1, 1))
    factor = Gaussian.around(centre, np.maximum((high - low) / 2, 1e-12), cells)
    first = FEWEST_DRAWS + 2 * size * (is_full or size <= MOST_CORRELATED)
    for count in [first * each for each in GROWTH if each == 1 or first * each <= MOST_DRAWS]:
        factor, outcome = _climb(target, factor, _fixed_noise(count, factor, rng), trace, max_iter)
        noise = rng.normal(size=(DRAWS, *cells.shape))
        free = factor.points(noise).reshape(DRAWS, size)
        log_weights = target.log_density(free)[0] - factor.log_prob(noise)
        fresh = mean_of(log_weights)
        # A hundredth of a nat for each value is an error of a tenth of its deviation.
        if trace and trace[-1] - fresh.value < 0.05 + 0.01 * size + min(2 * fresh.standard_error, 1.0):
            break
        outcome = Outcome.BOUND_FELL if outcome is Outcome.CONVERGED else outcome
    return Guide(free, log_weights, (*trace[:-1], fresh.value), outcome)
