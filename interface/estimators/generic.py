"""The common bound of a fitted estimator, whichever method fitted it."""

from jaxtyping import Float

from ...inference.data.rows import Rows
from ...inference.generic import bounds
from ...models.tree import Array
from .predictor import Predictor


def log_weights(estimator: Predictor, rows: Rows, n_draws: int) -> Float[Array, " S"]:
    fitted = estimator._fitted
    if fitted.point:
        raise ValueError("A point estimate has no bound on the evidence. Compare such fits by `bic_`.")
    return bounds.log_weights_of(fitted, fitted.data(rows), n_draws, estimator._seed(None))


def elbo(estimator: Predictor, rows: Rows, n_draws: int, n_importance: int) -> bounds.Estimate:
    if n_draws < 2:
        raise ValueError("A standard error needs n_draws of at least 2.")
    return bounds.bound_of(log_weights(estimator, rows, n_draws), n_importance)
