"""The Gaussian at the mode of any log density over unconstrained numbers, from its gradients alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ...models.distributions.normal import LOG_2PI
from ...models.tree import Array

LogDensity: TypeAlias = Callable[[Float[Array, "S P"]], tuple[Float[Array, " S"], Float[Array, "S P"]]]
"""From any number of points to the log density of each, and its gradient. On the host."""

STEP = 1e-4
"""Of a finite difference, in deviations."""

MOST_DIRECTIONS = 512
"""With more parameters, the curvature is that of a Krylov subspace of this size, and its mean elsewhere."""

BLOCK = 32


@dataclass(frozen=True, eq=False)
class Normal:
    """In units of `scale`, its deviation is `widths` along the orthonormal `axes`, and one across them."""

    mean: Float[Array, " P"]
    scale: Float[Array, " P"]
    axes: Float[Array, "R P"]
    widths: Float[Array, " R"]

    @classmethod
    def of(cls, points: Float[Array, "S P"]) -> Self:
        """With these points' moments, and their correlations if there are enough points to tell."""
        (count, size), scale = points.shape, points.std(0) + 1e-12
        if count < 8 * size:
            return cls(points.mean(0), scale, np.zeros((0, size)), np.zeros(0))
        _, widths, axes = np.linalg.svd((points - points.mean(0)) / scale, full_matrices=False)
        return cls(points.mean(0), scale, axes, widths / np.sqrt(count) + 1e-6)

    def _stretched(self, vectors: Float[Array, "S P"], power: int) -> Float[Array, "S P"]:
        return vectors + (vectors @ self.axes.T * (self.widths**power - 1)) @ self.axes

    def step(self, white: Float[Array, "S P"]) -> Float[Array, "S P"]:
        """L w, for a square root L of the covariance."""
        return self.scale * self._stretched(white, 1)

    def force(self, gradient: Float[Array, "S P"]) -> Float[Array, "S P"]:
        """Lᵀ g: a gradient in the coordinates of `step`."""
        return self._stretched(self.scale * gradient, 1)

    def draw(self, count: int, rng: np.random.Generator) -> Float[Array, "S P"]:
        return self.mean + self.step(rng.normal(size=(count, len(self.mean))))

    def log_density(self, points: Float[Array, "S P"]) -> tuple[Float[Array, " S"], Float[Array, "S P"]]:
        white = self._stretched((points - self.mean) / self.scale, -1)
        log_volume = np.log(self.scale).sum() + np.log(self.widths).sum() + len(self.mean) * LOG_2PI / 2
        return -(white**2).sum(1) / 2 - log_volume, -self._stretched(white, -1) / self.scale


def _mode(log_density: LogDensity, near: Normal) -> Float[Array, " P"]:
    def loss(white: Float[Array, " P"]) -> tuple[float, Array]:
        value, gradient = log_density(near.mean + near.step(white[None]))
        if not np.isfinite(value[0] + gradient.sum()):
            return 1e100, np.zeros_like(white)
        return -value[0], -near.force(gradient)[0]

    options = {"maxiter": 200, "gtol": 1e-3, "ftol": 0.0}
    found = minimize(loss, np.zeros(len(near.mean)), jac=True, method="L-BFGS-B", options=options)
    return near.mean + near.step(found.x[None])[0]


def laplace(log_density: LogDensity, near: Normal, rng: np.random.Generator) -> Normal | None:
    """The Laplace approximation at the mode that is found from `near`, or None if that is no maximum."""
    mode, scale, size = _mode(log_density, near), near.scale, len(near.mean)
    slope = log_density(mode[None])[1]

    def curvature(vectors: Float[Array, "R P"]) -> Float[Array, "R P"]:
        """Hessian-vector products."""
        return (slope - log_density(mode + STEP * scale * vectors)[1]) * scale / STEP

    basis = np.eye(size) if size <= MOST_DIRECTIONS else np.linalg.qr(rng.normal(size=(size, BLOCK)))[0].T
    images = curvature(basis)
    while len(basis) < min(size, MOST_DIRECTIONS) and np.isfinite(images).all():
        more = np.linalg.qr(np.vstack([basis, images[-BLOCK:]]).T)[0].T[len(basis) :]
        basis, images = np.vstack([basis, more]), np.vstack([images, curvature(more)])
    if not np.isfinite(images).all():
        return None
    precisions, rotation = np.linalg.eigh((basis @ images.T + images @ basis.T) / 2)
    if precisions.min() <= 0:
        return None
    elsewhere = 1.0 if len(basis) == size else (basis * images)[:BLOCK].sum() / BLOCK
    return Normal(mode, scale / np.sqrt(elsewhere), rotation.T @ basis, np.sqrt(elsewhere / precisions))
