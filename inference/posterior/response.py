"""Linear response (Giordano, Broderick and Jordan, 2015), in the space of the sufficient statistics.

An iteration maps statistics to statistics. Its Jacobian is C V, where V is the covariance of the potentials
under q(θ), and C that of the statistics under q(labels). An eigenvalue λ is the share of the information
that is lost with the labels, and along its eigenvector the labelled statistics have the posterior variance
λ / (1 − λ). Lanczos' method finds them from differences of M- and E-steps, with no matrix in the parameters.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ...models.tree import Array
from .conditionals import Conditionals

STEP = 1e-3
"""Of a finite difference, in deviations of q(θ)."""

SLIGHT = 0.02
"""Losing this share of the information widens an interval by a hundredth."""

QUIET_STEPS = 4
"""So many new vectors in a row must show next to no response."""

FEWEST_STEPS, MOST_STEPS, WORK = 40, 300, 3e9
"""The limit on the vectors lies between these, by the rows times states times features that all may take."""

HIGHEST_RATE = 0.999
"""At one and beyond, the fit is no maximum of the bound."""

BOUNDARY = 1e-3
"""A point estimate with a smaller statistic lies on the edge of its range, and is held there."""


@dataclass(frozen=True, eq=False)
class Response:
    """The labelled statistics are `center` + ε · `directions`, for a standard normal ε.

    `loadings` take a change of the statistics back to ε. `rates` are the eigenvalues, and `bound` the
    mean-field bound. `rest` is a lower estimate of the sum of the eigenvalues too slight to have a direction.
    """

    center: Float[Array, " F"]
    directions: Float[Array, "R F"]
    loadings: Float[Array, "R F"]
    rates: Float[Array, " R"]
    bound: float
    rest: float

    @property
    def gap(self) -> float:
        """How far the bound lies below the evidence, if the posterior is Gaussian."""
        return float(self.rest - np.log1p(-self.rates).sum()) / 2

    @property
    def largest_rate(self) -> float:
        return float(self.rates.max(initial=0))


class _Lanczos:
    """`basis` is orthonormal under V. `duals` are V times it, and `images` C V times it."""

    def __init__(self, conditionals: Conditionals, center: Float[Array, " F"]) -> None:
        self.conditionals, self.center = conditionals, center
        self.potentials, kl_divergence = conditionals.maximum(center)
        log_total, self.expected = conditionals.expectation(self.potentials)
        self.bound, self.is_free = log_total - kl_divergence, np.abs(center) >= BOUNDARY * conditionals.point
        self.limit = np.clip(WORK // conditionals.data.work(conditionals.model), FEWEST_STEPS, MOST_STEPS)
        self.basis = self.duals = self.images = np.zeros((0, len(center)))

    def _dual(self, change: Float[Array, " F"], step: float) -> Float[Array, " F"]:
        return (self.conditionals.maximum(self.center + step * change)[0] - self.potentials) / step

    def extend(self, change: Float[Array, " F"], step: float) -> bool:
        """Add what is new in this change of the statistics, if anything is."""
        for _ in range(2):
            change = change - self.duals @ change @ self.basis
        square = self._dual(change, step) @ change
        if not square > 1e-10:
            return False
        change = change / np.sqrt(square)
        dual = self._dual(change, STEP)
        moved = self.conditionals.expectation(self.potentials + STEP * dual)[1]
        image = self.is_free * (moved - self.expected) / STEP
        if not (np.isfinite(image).all() and abs(dual @ change - 1) < 0.1):
            return False
        self.basis, self.duals = np.vstack([self.basis, change]), np.vstack([self.duals, dual])
        self.images = np.vstack([self.images, image])
        return True

    def run(self, rng: np.random.Generator, enough: float) -> None:
        """Until new vectors show next to no response, or one shows `enough`."""
        quiet = 0
        while quiet < QUIET_STEPS and len(self.basis) < self.limit:
            # Doubt about one pair of states need not lead to that about another, so a lull starts anew.
            goes_on = len(self.basis) and quiet != 2 and self.extend(self.images[-1], STEP)
            if not goes_on and not self.extend(
                self.is_free * self.center * rng.normal(size=len(self.center)), 1e-8
            ):
                return
            response = self.duals[-1] @ self.images[-1]
            quiet = quiet + 1 if response < SLIGHT else 0
            if response > enough:
                return

    def eigenpairs(self) -> tuple[Float[Array, " R"], Float[Array, "R R"]]:
        projected = self.duals @ self.images.T
        rates, rotation = np.linalg.eigh((projected + projected.T) / 2)
        return np.clip(rates, 0, HIGHEST_RATE), rotation.T

    def response(self) -> Response:
        rates, rotation = self.eigenpairs()
        if not len(rates):
            # Not even one difference could be taken, so nothing is known.
            nothing = np.zeros((1, len(self.center)))
            return Response(self.center, nothing, nothing, np.array([HIGHEST_RATE]), self.bound, 0.0)
        kept = rates > SLIGHT
        own, axes = rates[kept, None], rotation[kept]
        directions, loadings = (
            axes @ self.images / np.sqrt(own * (1 - own)),
            axes @ self.duals * np.sqrt(1 / own - 1),
        )
        return Response(self.center, directions, loadings, rates[kept], self.bound, rates[~kept].sum())

    def newton_step(self) -> tuple[Float[Array, " F"], float]:
        """Towards the fixed point, and its length in deviations of the corrected posterior."""
        (rates, rotation), residual = self.eigenpairs(), self.expected - self.center
        pull = rotation @ self.duals @ residual
        return residual + pull / (1 - rates) @ rotation @ self.images, np.sqrt(pull**2 @ (1 / (1 - rates)))


def response(conditionals: Conditionals, statistics: Float[Array, " F"], enough: float = np.inf) -> Response:
    """At the fixed point near these statistics. Where labels are in doubt, iterations stop well short of it.

    The work ends at an eigenvalue above `enough`.
    """
    rng, here = np.random.default_rng(0), _Lanczos(conditionals, statistics * conditionals.belongs)
    here.run(rng, enough)
    for _ in range(3 * (enough == np.inf)):
        step, length = here.newton_step()
        if length < 0.1:
            break
        trials = (conditionals.with_counts_possible(here.center + step / 3**halving) for halving in range(4))
        better = (_Lanczos(conditionals, center) for center in trials)
        if (there := next((each for each in better if each.bound > here.bound), None)) is None:
            break
        if length < 0.5 or len(here.basis) >= here.limit:
            there.basis, there.duals, there.images = here.basis, here.duals, here.images
            return there.response()
        here = there
        here.run(rng, enough)
    return here.response()
