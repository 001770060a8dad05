"""Draws from any log density over unconstrained numbers, and its integral, from a variational fit to it.

Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) anneals from the Laplace approximation, with
Hamiltonian moves. Where the posterior is near Gaussian, that is one step of importance sampling.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...models.tree import Array
from .laplace import LogDensity, Normal, laplace
from .weighting import MOST_MEMORY, Estimate, effective_share, log_mean, memory, resampled

PARTICLES = 128

GAUSSIAN = 0.97
"""So few weights can miss a skewed tail unless they are all but equal."""

KEPT = 0.6
"""The effective share of the particles that each temperature keeps."""

MOST_TEMPERATURES = 30
LEAPS = 5
ACCEPTANCE = 0.7

FUNNEL_MOVES = 600
"""With strides of all sizes, particles take about so many moves to fill the neck of a funnel."""


class Corrected(NamedTuple):
    """`evidence` is the log integral. Unless `is_trusted`, the draws may be too narrow, and it too low."""

    draws: Float[Array, "S P"]
    evidence: Estimate
    is_trusted: bool


class _Particles:
    """Draws from base^(1 − β) · target^β. `ratio` is log target − log base, and `slope` its gradient."""

    def __init__(self, target: LogDensity, base: Normal, rng: np.random.Generator) -> None:
        self.target, self.base, self.rng, self.metric = target, base, rng, base
        self.points, self.stride = base.draw(PARTICLES, rng), len(base.mean) ** -0.25
        self.ratio, self.slope = self._ratio(self.points)

    def _ratio(self, points: Float[Array, "S P"]) -> tuple[Float[Array, " S"], Float[Array, "S P"]]:
        (value, gradient), (base, base_gradient) = self.target(points), self.base.log_density(points)
        is_finite = np.isfinite(gradient).all(1)
        ratio = np.where(is_finite & np.isfinite(value), value - base, -np.inf)
        return ratio, np.where(is_finite[:, None], gradient - base_gradient, 0.0)

    @property
    def lower_bound(self) -> float:
        """The median of the log weights, which a few impossible points do not sway."""
        return float(np.median(self.ratio))

    def rise(self, most: float) -> float:
        """The longest step in β that keeps enough of the particles that are possible."""
        step, possible = most, self.ratio[np.isfinite(self.ratio)]
        while effective_share(step * possible) < KEPT:
            step *= 0.8
        return step

    def resample(self, log_weights: Float[Array, " S"]) -> None:
        index = resampled(log_weights, PARTICLES, self.rng)
        self.points, self.ratio, self.slope = self.points[index], self.ratio[index], self.slope[index]

    def move(self, beta: float, in_funnel: bool = False) -> None:
        """One Hamiltonian transition of each particle, after which the stride adapts to all of them."""
        points, ratio, slope = self.points, self.ratio, self.slope
        momentum = self.rng.normal(size=points.shape)
        factor = self.rng.uniform(0.2, 1.5, PARTICLES)
        stride = self.stride * (20 ** (factor - 1.4) if in_funnel else factor)[:, None]
        base, base_slope = self.base.log_density(points)
        before = base + beta * ratio - (momentum**2).sum(1) / 2
        for _ in range(LEAPS):
            momentum = momentum + stride / 2 * self.metric.force(base_slope + beta * slope)
            points = points + stride * self.metric.step(momentum)
            (ratio, slope), (base, base_slope) = self._ratio(points), self.base.log_density(points)
            momentum = momentum + stride / 2 * self.metric.force(base_slope + beta * slope)
        taken = np.log(self.rng.random(PARTICLES)) < base + beta * ratio - (momentum**2).sum(1) / 2 - before
        self.points = np.where(taken[:, None], points, self.points)
        self.ratio, self.slope = (
            np.where(taken, ratio, self.ratio),
            np.where(taken[:, None], slope, self.slope),
        )
        if not in_funnel:
            self.stride *= np.exp(1.5 * (taken.mean() - ACCEPTANCE))

    @property
    def is_bent(self) -> bool:
        """Whether the log density strays by over a nat from that of the particles' own Gaussian."""
        if len(self.base.mean) > PARTICLES / 2:
            return False
        gap = self.ratio + self.base.log_density(self.points)[0] - self.metric.log_density(self.points)[0]
        return bool(gap.std() > 1)

    def adapt(self) -> None:
        """Moves follow the particles' own covariance, if there are enough of them to tell it."""
        if (own := Normal.of(self.points)).widths.size:
            self.metric = own


def _within(log_density: LogDensity, inside: Callable[[Array], Bool[Array, " S"]]) -> LogDensity:
    def restricted(points: Float[Array, "S P"]) -> tuple[Array, Array]:
        value, gradient = log_density(points)
        return np.where(inside(points), value, -np.inf), gradient

    return restricted


@np.errstate(all="ignore")
def corrected(
    log_density: LogDensity,
    start: Float[Array, "S P"],
    rng: np.random.Generator,
    n_draws: int = 2000,
    inside: Callable[[Float[Array, "S P"]], Bool[Array, " S"]] | None = None,
    gaussian: float = GAUSSIAN,
    is_cheap: bool = False,
) -> Corrected:
    """Correct the draws `start` of a variational posterior.

    `inside` says which points lie in one labelling's own region. The draws then keep their labels, and the
    evidence is that of the region, to which the log of the number of such regions is to be added.
    The Laplace approximation stands if its weights keep more than the share `gaussian` of the draws.
    If the density `is_cheap` and far from Gaussian, as a hierarchy's funnel is, many more moves follow.
    """
    near, target = Normal.of(start), log_density if inside is None else _within(log_density, inside)
    # The mode of a hierarchical model may lie in the neck of a funnel, far from its mass.
    bases = [base for base in (laplace(log_density, near, rng), near) if base is not None]
    particles = max((_Particles(target, base, rng) for base in bases), key=lambda each: each.lower_bound)
    if not np.isfinite(particles.ratio).any():
        return Corrected(start, Estimate(-np.inf, np.inf), False)
    if effective_share(particles.ratio) > gaussian:
        return Corrected(particles.base.draw(n_draws, rng), log_mean(particles.ratio), True)
    beta, total, variance = 0.0, 0.0, 0.0
    for left in reversed(range(MOST_TEMPERATURES)):
        step = particles.rise(1 - beta) if left else 1 - beta
        gain, beta = log_mean(step * particles.ratio), beta + step
        total, variance = total + gain.value, variance + gain.standard_error**2
        particles.resample(step * particles.ratio)
        for _ in range(2):
            particles.move(beta)
        particles.adapt()
        if beta > 1 - 1e-9:
            break
    kept, count = [], max(-(-n_draws // PARTICLES), 8)
    for _ in range(count):
        particles.move(1.0)
        kept.append(particles.points)
    if is_cheap and particles.is_bent:
        for _ in range(FUNNEL_MOVES):
            particles.move(1.0, in_funnel=True)
            kept.append(particles.points)
        kept = kept[-FUNNEL_MOVES // 3 :: FUNNEL_MOVES // 3 // count]
    is_trusted = left > 0 and memory(kept[0], kept[-1]) < MOST_MEMORY
    return Corrected(np.concatenate(kept)[-n_draws:], Estimate(total, float(np.sqrt(variance))), is_trusted)
