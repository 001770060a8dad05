"""Gaps among a few columns. Each subset of them has a quadratic form of its own, so the kernel is linear.

A missing cell is integrated out by a step of Gaussian elimination. The expected statistics are the gradient
of what is left in the coefficients, as in any exponential family.
"""

from collections.abc import Callable
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ...distributions.normal import LOG_2PI
from ...tree import Array
from ...triangles import pack, pack_form, unpack_form

MOST_COLUMNS = 3
"""Their subsets have 37 features in all. Those of four have 103, and gain nothing."""


def _eliminated(
    form: Float[Array, "C m m"], missing: Bool[Array, "P d"]
) -> tuple[Float[Array, "C P m m"], Float[Array, "C P"]]:
    """For each pattern, the form in the other cells, and the log of the volume that the missing ones span."""
    form, log_volume = form[:, None], jnp.zeros(())
    for cell, is_missing in enumerate(missing.T, 1):
        row, pivot = form[:, :, cell] * is_missing[:, None], jnp.where(is_missing, form[:, :, cell, cell], -1)
        form -= row[..., None] * row[..., None, :] / pivot[..., None, None]
        log_volume += is_missing * (LOG_2PI - jnp.log(-2 * pivot)) / 2
    return form, log_volume


class Subsets:
    def __init__(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> None:
        self.missing = np.array(list(product([False, True], repeat=patterns.shape[1]))[:-1])
        seen = np.pad(~self.missing, ((0, 0), (1, 0)), constant_values=True)
        self.subset, term = np.nonzero(pack(seen[:, :, None] & seen[:, None]))
        self.first, self.second = (each[term] for each in np.triu_indices(seen.shape[1]))
        # A regression's form may be singular in cells that are never missing together.
        occurs = (patterns[:, None] == self.missing).all(2).any(0)

        def marginals(own: Float[Array, "C F"]) -> tuple[Float[Array, "C G"], Float[Array, "C P"]]:
            forms, log_volume = _eliminated(unpack_form(own.astype(float)), self.missing & occurs[:, None])
            return pack_form(forms)[:, self.subset, term].astype(own.dtype), log_volume.astype(own.dtype)

        (self.coefficients, self.log_volume), self.pulled_back = jax.vjp(marginals, coefficients)

    def terms(
        self, z: Float[Array, "m n"], pattern: Int[Array, " n"] | None
    ) -> tuple[Array, Array, Callable[..., Array]]:
        """As `Gaps.terms`."""
        has = (jnp.isnan(z[1:]) == self.missing[..., None]).all(1).astype(z.dtype)
        known = jnp.nan_to_num(z)
        features = has[self.subset] * known[self.first] * known[self.second]

        def collect(responsibility: Float[Array, "C n"], scale: Array = 1) -> Float[Array, "C F"]:
            sums = (responsibility * scale) @ features.T, responsibility @ has.T
            return self.pulled_back(tuple(each.astype(z.dtype) for each in sums))[0]

        return self.coefficients @ features, self.log_volume @ has, collect
