"""The prior of the Gaussians, as users state it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...factors.precision import Wishart
from .full import FullGaussian


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A prior of your own for each Gaussian's mean and covariance, to pass as `prior`.

    It is the Normal-Wishart Λ ~ Wishart(dof, scale⁻¹), μ | Λ ~ N(mean, (mean_precision · Λ)⁻¹).

    Everything is in the data's units. With diagonal covariances each variance takes its marginal,
    InvGamma((dof − d + 1) / 2, scale_ii / 2). A leading axis of length `n_mix` on `mean` gives each
    component of a state's mixture a prior of its own; the other three may then have that axis too.

    Parameters
    ----------
    mean : number or array of shape (d,)
        ρ0, where components are expected.
    mean_precision : float
        ξ0, how many rows that expectation is worth.
    dof : float
        ν0, which must exceed d − 1.
    scale : number, or array of shape (d,) or (d, d)
        Φ0, or its diagonal. The expected precision is dof · scale⁻¹.
    """

    mean: ArrayLike
    mean_precision: ArrayLike
    dof: ArrayLike
    scale: ArrayLike

    @classmethod
    def from_background(cls, background: Any, relevance: float = 16.0) -> Self:
        """A prior that adapts each state's mixture from a fitted `GMM`, for `HMM(n_mix=its size)`.

        Each component's mean and covariance are worth `relevance` rows.
        """
        covariances, d = background.covariances_, background.n_features_in_
        if covariances.ndim == 3:
            return cls(background.means_, relevance, d - 1 + relevance, covariances * (d - 1 + relevance))
        return cls(
            background.means_, relevance, d - 1 + relevance, covariances[..., None] * np.eye(d) * relevance
        )

    def _family(self, d: int, n_mix: int) -> FullGaussian:
        mean, mean_precision, dof, scale = (np.asarray(value, float) for value in vars(self).values())
        batch = mean.shape[:-1] if mean.size > d or n_mix > 1 else ()
        if batch not in ((), (n_mix,)):
            raise ValueError(f"The prior's mean has shape {mean.shape}, for {d} columns and n_mix={n_mix}.")
        try:
            scale = scale if scale.ndim > 1 else np.diag(np.broadcast_to(scale, d))
            scale = np.broadcast_to(scale.reshape(d, d) if scale.size == d * d else scale, (*batch, d, d))
            mean = np.broadcast_to(mean if batch else mean.ravel(), (*batch, d))
            mean_precision, dof = (np.broadcast_to(value, batch).copy() for value in (mean_precision, dof))
        except ValueError:
            raise ValueError(f"The shapes in the prior do not match the data's {d} columns.") from None
        if not all(np.isfinite(value).all() for value in (mean, mean_precision, dof, scale)):
            raise ValueError("The prior must be finite.")
        if (mean_precision <= 0).any() or (dof <= d - 1).any():
            raise ValueError(f"The prior needs mean_precision > 0 and, for {d} columns, dof > {d - 1}.")
        deviation = np.sqrt(np.abs(np.diagonal(scale, axis1=-2, axis2=-1))) + 1e-150
        shape = scale / deviation[..., None] / deviation[..., None, :]
        if not np.allclose(shape, shape.mT) or np.linalg.eigvalsh(shape).min() <= 0:
            raise ValueError("The prior's scale must be symmetric and positive definite.")
        return FullGaussian(mean, mean_precision, Wishart(dof, scale), np.zeros((d, d)))
