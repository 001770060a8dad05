"""A Gaussian factor of unconstrained values, which works on the host.

By Stein's lemma, the log joint's slopes at points mean + root · noise give its expected gradient and
Hessian. Newton's step with those is the conjugate update where the log joint is quadratic, and the natural
gradient of the bound where it is not.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from ..distributions.normal import LOG_2PI
from ..tree import Array

LEAST_CURVATURE = 1 / 16
"""In units of the present precision, so that one step widens the factor fourfold at most."""


class Newton(NamedTuple):
    """The expected gradient and negative Hessian, in the factor's own deviations along the Hessian's axes."""

    slope: Float[Array, "blocks m"]
    curvature: Float[Array, "blocks m"]
    axes: Float[Array, "blocks m m"]

    @property
    def gain(self) -> float:
        """The nats that a whole step promises. It is zero only where the bound's gradient is."""
        curvature = np.maximum(np.abs(self.curvature), LEAST_CURVATURE)
        return float((self.slope**2 / curvature + (self.curvature - 1) ** 2 / (1 + curvature)).sum() / 2)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent blocks, each N(mean, root rootᵀ). `cells` says where their entries lie in a flat vector."""

    mean: Float[Array, "blocks m"]
    root: Float[Array, "blocks m m"]
    cells: Int[Array, "blocks m"]

    @classmethod
    def around(cls, centre: Float[Array, " P"], spread: Array, cells: Int[Array, "blocks m"]) -> Self:
        spread = np.broadcast_to(spread, centre.shape)
        return cls(centre[cells], spread[cells][..., None] * np.eye(cells.shape[1]), cells)

    @property
    def is_proper(self) -> bool:
        return bool(np.isfinite(self.mean).all() and np.isfinite(self.root).all())

    @property
    def entropy(self) -> float:
        return float(np.linalg.slogdet(self.root)[1].sum() + self.mean.size * (1 + LOG_2PI) / 2)

    def points(self, noise: Float[Array, "S blocks m"]) -> Float[Array, "S blocks m"]:
        return self.mean + (self.root @ noise.transpose(1, 2, 0)).transpose(2, 0, 1)

    def log_prob(self, noise: Float[Array, "S blocks m"]) -> Float[Array, " S"]:
        """Of the `points` of this noise."""
        return (1 - noise**2).sum((1, 2)) / 2 - self.entropy

    def whitened(self, slopes: Float[Array, "S blocks m"]) -> Float[Array, "blocks S m"]:
        return slopes.swapaxes(0, 1) @ self.root

    def newton(self, noise: Float[Array, "S blocks m"], slopes: Float[Array, "S blocks m"]) -> Newton:
        """The noise must have a mean of zero and a unit covariance."""
        white = self.whitened(slopes)
        hessian = noise.transpose(1, 2, 0) @ white / len(noise)
        curvature, axes = np.linalg.eigh(-(hessian + hessian.swapaxes(1, 2)) / 2)
        return Newton((white.mean(1, keepdims=True) @ axes)[:, 0], curvature, axes)

    def stepped(self, newton: Newton, share: float = 1.0, least: float = LEAST_CURVATURE) -> Self:
        """This share of the way, on the scale of the mean and of the logarithm of the covariance.

        With a `least` curvature the step climbs, also where the log joint is not concave.
        """
        turned, step = self.root @ newton.axes, newton.slope / np.maximum(np.abs(newton.curvature), least)
        widths = np.maximum(newton.curvature, least) ** (-share / 2)
        root = turned * widths[:, None] @ newton.axes.swapaxes(1, 2)
        return replace(self, mean=self.mean + share * (turned @ step[..., None])[..., 0], root=root)

    def shifted(self, deviations: Float[Array, "blocks m"]) -> Self:
        return replace(self, mean=self.points(deviations[None])[0])
