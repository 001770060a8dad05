"""Raising a bound in Gaussian factors, where it is a mean over fixed draws and so has no noise."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ...models.factors.gaussian import Gaussian
from ...models.tree import Array

Slopes: TypeAlias = Float[Array, "S blocks m"]

SHARES = 0.3 ** np.arange(10)
"""Of Newton's step, tried in turn."""

NEGLIGIBLE = 1e-8


def newton_step(
    factor: Gaussian, noise: Slopes, mean_log_joint: Callable[[Gaussian], tuple[float, Slopes]]
) -> tuple[Gaussian, float]:
    """A factor with a higher bound if there is one along Newton's step, and the nats that were promised."""
    value, slopes = mean_log_joint(factor)
    if not np.isfinite(value + np.abs(slopes).sum() ** 2):
        return factor, np.inf
    newton = factor.newton(noise, slopes)
    for share in SHARES if newton.gain > NEGLIGIBLE else ():
        trial = factor.stepped(newton, share)
        reached, slopes = mean_log_joint(trial)
        if np.isfinite(slopes).all() and np.inf > reached + trial.entropy > value + factor.entropy:
            return trial, newton.gain
    return factor, newton.gain


def best_means(
    factors: list[Gaussian], bound: Callable[[list[Gaussian]], tuple[float, list[Slopes]]], tol: float
) -> list[Gaussian]:
    """L-BFGS in all the means at once. Steps in one factor at a time crawl where the factors correlate."""
    ends = np.cumsum([factor.mean.size for factor in factors])

    def moved(deviations: Float[Array, " P"]) -> list[Gaussian]:
        parts = zip(factors, np.split(deviations, ends[:-1]), strict=True)
        return [factor.shifted(part.reshape(factor.mean.shape)) for factor, part in parts]

    def loss(deviations: Float[Array, " P"]) -> tuple[float, Float[Array, " P"]]:
        value, slopes = bound(moved(deviations))
        slope = np.concatenate([f.whitened(g).mean(1).ravel() for f, g in zip(factors, slopes, strict=True)])
        return (-value, -slope) if np.isfinite(value + slope.sum()) else (1e100, 0 * deviations)

    # A factor's deviation may be a small part of the posterior's, so a slope counts for more than its square.
    options = {"maxiter": 40, "gtol": tol, "ftol": 1e-12}
    return moved(minimize(loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options).x)
