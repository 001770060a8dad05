"""A state that emits a mixture of components of any one family."""

import functools
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ..factors.base import Sites
from ..factors.mixing import Mixing
from ..layout import Layout
from ..structures.blocks import softmax
from ..tree import Array, pytree, stored
from ..weights.beta import Weights
from .base import Collect, Density, Kernel, RowEmission
from .columns import Scaling


def _log_total(logits: Float[Array, "K M c"]) -> Float[Array, "K c"]:
    """Log-sum-exp along M, slice by slice, which XLA fuses into one pass with no temporary."""
    slices = jnp.unstack(logits, axis=1)
    peak = functools.reduce(jnp.maximum, slices)
    return jnp.log(sum(jnp.exp(each - peak) for each in slices)) + peak


@stored("mixture")
@pytree
class Mixture(Mixing, RowEmission):
    """The features of a row are, for each component, its share of the row times [1, its own features]."""

    components: RowEmission
    statistics_correspond = False

    @classmethod
    def of(cls, components: RowEmission, n_components: int, concentration: float) -> RowEmission:
        """*Host.* Under a symmetric Dirichlet. A mixture of one is the family itself."""
        mixing = Weights.dirichlet(concentration, np.arange(n_components), n_components)
        return components if n_components == 1 else cls(mixing, components)

    def split(self) -> tuple[Weights, RowEmission]:
        return self.mixing, self.components

    @property
    def n_components(self) -> int:
        return self.mixing.n_categories

    @property
    def is_conjugate(self) -> bool:
        return self.components.is_conjugate

    @property
    def order(self) -> int:
        return self.components.order

    def occupancy(self, rows: Float[Array, " K"], statistics: Float[Array, "K M F"]) -> Float[Array, "K M"]:
        return statistics[..., 0]

    def kernel(self, coefficients: Float[Array, "C M F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        shape = coefficients.shape[:2]
        inner = self.components.kernel(coefficients[..., 1:].reshape(shape[0] * shape[1], -1), patterns)

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, gather = inner(rows, pattern)
            joint = log_density.reshape(*shape, -1) + coefficients[..., :1]

            def collect(responsibility: Float[Array, "C n"]) -> Float[Array, "C M F"]:
                shares = (responsibility[:, None] * softmax(joint, axis=1)[0]).reshape(log_density.shape)
                return jnp.column_stack([shares.sum(1), gather(shares)]).reshape(coefficients.shape)

            return _log_total(joint), collect

        return kernel

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return self.components.floats_per_row(n_components * self.n_components, n_patterns)

    def sites(self, layout: Layout) -> dist.Distribution:
        """For a guide. A program states a mixture's sites itself."""
        numpyro.deterministic("mixing", self.mixing.sample("mixing"))
        return self.components.sites(layout)

    def predictive(self, point: bool) -> Density:
        of_components = self.components.predictive(point)
        with np.errstate(divide="ignore"):
            log_mixing = np.log(self.mixing.mean())[..., None]
        return lambda design: np.logaddexp.reduce(of_components(design) + log_mixing, axis=-2)

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        own = {"mixing": ((), sites["mixing"])} | self.components.parameters(sites, scaling)
        return {name: (("gaussian", *axes), values) for name, (axes, values) in own.items()}

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        (means, variances), mixing = self.components.moments(sites, scaling), sites["mixing"][..., None]
        overall = (mixing * means).sum(-2)
        return overall, (mixing * (variances + (means - overall[..., None, :]) ** 2)).sum(-2)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return replace(self, components=self.components.rescaled(center, unit))

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return self.components.design(rows, steps)

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return self.components.locate(design)

    def covariance(self) -> Float[Array, "..."]:
        return self.components.covariance()

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n K"]) -> Float[Array, "n d"]:
        logs = self.components.log_predictive(self.design(rows, np.zeros(len(rows), int)), False)
        within = special.softmax(logs + np.log(self.mixing.mean() + 1e-300)[..., None], axis=1)
        return self.components.filled(rows, (shares.T[:, None] * within).reshape(-1, len(rows)).T)
