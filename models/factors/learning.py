"""The prior of the components' precisions that has the most evidence.

Each component has seen `count` rows with the `scatter` that its posterior adds to the prior's scale. The
prior is a Wishart with a diagonal scale. The more degrees of freedom it gets, the more the components share
one diagonal covariance, and the less each pays for its own.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import digamma, gammaln

from ..tree import Array

LEAST_VARIANCE = 1e-10
"""In standardised units. Rows that repeat exactly would otherwise raise the evidence without limit."""

ROWS_A_COLUMN = 4
"""The most that the prior may be worth. A stronger one tiles any odd shape with equal components."""


def best_wishart(
    count: Float[Array, "K B"], scatter: Float[Array, "K B m m"], dof: float, scale: Float[Array, "B m"]
) -> tuple[float, Float[Array, "B m"]]:
    """From this start, ν0 and the diagonal of Φ0, for B independent blocks of m columns.

    ν0 is at least m + 2, which gives a covariance a mean, and adds no more to that than there are rows.
    """
    m, holds = scale.shape[-1], count.max(1) > 1e-6
    count, scatter, halves = count[holds], scatter[holds], np.arange(m) / 2
    if not len(count):
        return dof, scale

    def loss(logs: Float[Array, " 1+B*m"]) -> tuple[float, Array]:
        """Of log ν0 and log (Φ0 / ν0), which the evidence hardly couples."""
        nu, log_scale = np.exp(logs[0]), logs[0] + logs[1:].reshape(scale.shape)
        total, later = scatter + np.exp(log_scale)[..., None] * np.eye(m), nu + count
        if m == 1:
            log_det, inverse = np.log(total[..., 0, 0]), 1 / total[..., 0]
        else:
            log_det, inverse = np.linalg.slogdet(total)[1], np.diagonal(np.linalg.inv(total), 0, -2, -1)
        before, after = nu / 2 - halves, later[..., None] / 2 - halves
        value = (nu * log_scale.sum(-1) - later * log_det) / 2 + (gammaln(after) - gammaln(before)).sum(-1)
        by_scale = (nu - later[..., None] * inverse * np.exp(log_scale)).sum(0) / 2
        by_dof = (log_scale.sum(-1) - log_det + (digamma(after) - digamma(before)).sum(-1)).sum() * nu / 2
        return -value.sum(), -np.append(by_dof + by_scale.sum(), by_scale)

    start = np.log(np.append(dof, scale / dof))
    limits = [
        (np.log(m + 2), np.log(m + 2 + min(count.sum(0).max(), ROWS_A_COLUMN * scale.size))),
        *[(np.log(LEAST_VARIANCE), -2 * np.log(LEAST_VARIANCE))] * scale.size,
    ]
    level = loss(start)[0]

    def change(logs: Float[Array, " 1+B*m"]) -> tuple[float, Array]:
        """From the start, so that the tolerance is in nats."""
        value, slope = loss(logs)
        return value - level, slope

    found = minimize(
        change, start, jac=True, method="L-BFGS-B", bounds=limits, options={"ftol": 1e-3, "maxiter": 20}
    )
    if not found.fun < 0:
        return dof, scale
    return float(np.exp(found.x[0])), np.exp(found.x[0] + found.x[1:]).reshape(scale.shape)
