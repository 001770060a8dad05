"""From what users pass to a program to its rows, prior and layout."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ..emissions import FAMILIES
from ..emissions.base import Emission
from ..emissions.columns import COVARIANCE_TYPES, Options, Sample
from ..emissions.gaussian.prior import GaussianPrior
from ..layout import Layout
from ..tree import Array


def _table(x: Any) -> Float[Array, "n d"]:
    x = x if isinstance(x, jax.core.Tracer) else np.asarray(x, float)
    return x.reshape(len(x), -1)


def default_prior(x: Any, emission: str = "gaussian", covariance_type: str = "full") -> Emission:
    """The weak prior that the estimators would read from the rows `x`, in their own units."""
    if isinstance(x, jax.core.Tracer):
        raise ValueError("The default prior cannot be read from traced rows. Pass prior=default_prior(x).")
    if emission not in FAMILIES or covariance_type not in COVARIANCE_TYPES:
        raise ValueError(
            f"emission is one of {list(FAMILIES)}, and covariance_type one of {COVARIANCE_TYPES}."
        )
    x = _table(x)
    names = [f"x{i}" for i in range(x.shape[1])]
    sample = Sample(x, np.ones(len(x)), len(x), x, np.arange(len(x)), x, names)
    scaling, prior = FAMILIES[emission](sample, Options(covariance_type))
    prior.check(x, names)
    return prior.rescaled(scaling.center, scaling.unit).without_noise()


def prepare(x: Any, prior: Any, lengths: Any, n_mix: int = 1) -> tuple[Array, Emission, Layout]:
    """The rows as a table, the prior of a component, and the layout of the sequences.

    What all components share, such as a tied covariance, is drawn here.
    """
    if x is None and (prior is None or lengths is None):
        raise ValueError("To simulate, give a prior and the lengths of the sequences, such as lengths=[100].")
    x = None if x is None else _table(x)
    if isinstance(prior, GaussianPrior):
        d = (
            max(np.shape(prior.mean)[-1:] + np.shape(prior.scale)[-1:], default=1)
            if x is None
            else x.shape[1]
        )
        prior = prior._family(d, n_mix)
    if not isinstance(lengths, Layout):
        lengths = Layout((len(x),) if lengths is None else tuple(np.ravel(lengths).tolist()))
    return x, (default_prior(x) if prior is None else prior).shared(), lengths
