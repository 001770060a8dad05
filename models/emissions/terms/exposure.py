"""Counts whose rates each row multiplies by a factor of its own, such as its subject's."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ...distributions.missing import unwrapped
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Density, Kernel, linear_kernel
from ..poisson import Poisson
from .base import Term


class _WithExposure(dist.Distribution):
    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, rates: Float[Array, "*batch d"]) -> None:
        self.rates = rates
        super().__init__(rates.shape[:-1], (2 * rates.shape[-1],), validate_args=False)

    def log_prob(self, value: Float[Array, "... 2*d"], intermediates: object = None) -> Float[Array, "..."]:
        x, logs = jnp.split(jnp.asarray(value), 2, axis=-1)
        counts = dist.Poisson(self.rates * jnp.exp(logs), validate_args=False)
        return jnp.where(jnp.isnan(x), 0.0, counts.log_prob(jnp.nan_to_num(x))).sum(-1)

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n 2*d"]:
        d = self.rates.shape[-1]
        logs = jnp.zeros((len(component), d)) if given is None else given[:, d:]
        return jnp.hstack(
            [jax.random.poisson(key, self.rates.reshape(-1, d)[component] * jnp.exp(logs)), logs]
        )


@stored("exposure")
@pytree
class Exposed(Term):
    """A row holds its d counts, and may hold the logs of their factors after them."""

    core: Poisson
    reads_exposure = True

    def check(self, values: Float[Array, "n w"], columns: Sequence[str]) -> None:
        self.core.check(values[:, : len(columns)], columns)

    def design(self, rows: Float[Array, "n w"], steps: Int[Array, " n"]) -> Float[Array, "n F"]:
        """The Poisson's features, with each cell's factor in the place of its presence."""
        x, logs = np.split(rows, [self.core.n_parameters], axis=1)
        logs, counts = logs if logs.size else np.zeros(x.shape), np.nan_to_num(x)
        constant = (counts * logs - special.gammaln(counts + 1)).sum(1)
        return np.column_stack([np.exp(logs) * ~np.isnan(x), counts, constant])

    def locate(self, design: Float[Array, "n F"]) -> Float[Array, "n d"]:
        factors, counts = np.split(design[:, :-1], 2, axis=1)
        return np.sqrt(counts / np.where(factors > 0, factors, 1))

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return linear_kernel(coefficients, lambda features: features)

    def sites(self, layout: Layout) -> dist.Distribution:
        return _WithExposure(unwrapped(self.core.sites(layout)).rate)

    def predictive(self, point: bool) -> Density:
        """Negative binomial."""
        shape, rate = self.core.shape[..., None, :], self.core.rate[..., None, :]

        def density(design: Float[Array, "n F"]) -> Float[Array, "*batch n"]:
            factors, x = np.split(design[:, :-1], 2, axis=1)
            if point:
                return (x * np.log(shape / rate) - factors * shape / rate).sum(-1) + design[:, -1]
            cells = special.gammaln(shape + x) - special.gammaln(shape) - shape * np.log1p(factors / rate)
            return (cells - x * np.log(rate + factors)).sum(-1) + design[:, -1]

        return density
