"""The figures by which papers compare sizes: the log likelihood, AIC, BIC and the entropy of the labels."""

import numpy as np
from scipy.special import entr

from ..data.shards import Data
from ..posterior import decode
from ..posterior.conditionals import exact_model
from ..posterior.fit import Fit
from ..vbem.estep import expect


def _log_likelihood(fit: Fit, data: Data, n_parameters: int, is_whole: bool) -> float:
    """At the estimate, or at the posterior's mode. Without all the rows, from its mean under q(θ)."""
    if fit.point:
        return fit.bound + fit.kl_divergence
    if not is_whole:
        return fit.bound + fit.kl_divergence + n_parameters / 2
    model = exact_model(fit.model)
    parts = data.map(expect, model, decode.potentials_of(fit.posterior, point=True), None, dtype="float64")
    return float(sum(part.log_normalizer for part in parts) + data.log_jacobian)


def criteria(fit: Fit, size: int, data: Data, n_rows: float) -> dict[str, float]:
    """Of a fit to `n_rows` rows, all or a sample of which are the `data`. Lower AIC and BIC are better.

    The entropy is that of latent class analysis: 1 if every label is certain, and 0 if none is known.
    """
    count = fit.model.n_parameters(size)
    log_likelihood, few = _log_likelihood(fit, data, count, data.n_rows == n_rows), data.subsample
    doubt = np.average(
        entr(decode.memberships(few, fit.model, fit.potentials)).sum(1), weights=few.rows.weights
    )
    return {
        "log_likelihood": log_likelihood,
        "n_parameters": count,
        "AIC": 2 * count - 2 * log_likelihood,
        "BIC": count * float(np.log(n_rows)) - 2 * log_likelihood,
        "entropy": max(1 - float(doubt / np.log(size)), 0.0) if size > 1 else 1.0,
    }
