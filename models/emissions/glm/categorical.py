"""Categories whose probabilities are a multinomial logit of covariates."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from ...factors.base import Sites
from ...factors.regressions import Logits, moments_in, packed_message
from ...tree import TINY, Array, pytree, stored
from ...weights.coefficients import (
    PRIOR_PRECISION,
    Coefficients,
    Message,
    expected_log_softmax,
)
from ..base import Collect, Density, Kernel, RowEmission
from ..categorical import Categorical
from ..columns import Options, Sample, Scaling
from ..covariates import Covariates
from ..product import Product
from .base import Generalized

MOST_COEFFICIENTS = 256
"""Of a column in a state. Their covariance is held whole."""


@stored("categorical regression")
@pytree
class CategoricalRegression(Logits, Generalized):
    """Columns with as many `levels` each. Effects are reported as log odds against the first level."""

    levels: Float[Array, "d L"]

    @classmethod
    def of(cls, levels: Float[Array, "d L"], given: Covariates) -> Self:
        (d, size), q = levels.shape, 1 + len(given.center)
        coefs = Coefficients(np.zeros((d, size, q)), np.tile(PRIOR_PRECISION * np.eye(size * q), (d, 1, 1)))
        return cls(coefs, np.zeros(()), given, levels)

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        own, given = cls.apart_from_covariates(sample, len(options.covariates))
        found = [levels if len(levels) else np.zeros(1) for levels in map(own.levels, range(len(own.names)))]
        sizes, groups = np.array([len(levels) for levels in found]), []
        if sizes.max() * (1 + len(given.center)) > MOST_COEFFICIENTS:
            raise ValueError(
                f"Column {own.names[int(sizes.argmax())]!r} has {sizes.max():,} categories, which with these "
                f"covariates need over {MOST_COEFFICIENTS} coefficients in each state. Pool some categories."
            )
        for each in (np.flatnonzero(sizes == size) for size in np.unique(sizes)):
            columns = np.append(each, np.arange(len(own.names), len(sample.names)))
            family = cls.of(np.array([found[i] for i in each]), given)
            groups.append((columns, (Scaling.identity(len(columns)), family)))
        return Product.of(groups)  # type: ignore[arg-type]

    def _check(self, y: Float[Array, "n d"], columns: Sequence[str]) -> None:
        Categorical.of(self.levels).check(y, columns)

    def _indicators(self, rows: Float[Array, "w n"]) -> tuple[Bool[Array, "d L n"], Float[Array, "q n"]]:
        seen, y, z = self._parts(rows)
        return seen[:, None] & (y[:, None] == self.levels[..., None].astype(y.dtype)), z

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return self._indicators(design.T)[0].reshape(-1, len(design)).T.astype(float)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        at = coefficients[:, 2:].astype(float) * coefficients[:, 1:2]
        means, covariance = moments_in(at, self.coefs)
        # A component with no rows has the prior's doubt, but expands about equal odds.
        doubt = moments_in(coefficients[:, 2:].astype(float), self.coefs)[1] - covariance

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            indicators, z = self._indicators(rows)

            def expected(means: Array, covariance: Array) -> Float[Array, "C n"]:
                return (indicators * expected_log_softmax(means, covariance, z.astype(float))).sum((1, 2))

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                values, pullback = jax.vjp(expected, means, covariance)
                message = packed_message(Message.of_gradient(means, *pullback(shares.astype(float))))
                return self._statistics(shares, (shares * values).sum(1), message, at)

            return expected(means, covariance + doubt).astype(rows.dtype), collect

        return kernel

    def log_prob(self, y: Float[Array, "... d"], predictors: Float[Array, "... d L"], *rest: Array) -> Array:
        return ((y[..., None] == self.levels) * jax.nn.log_softmax(predictors)).sum(-1)

    def draw(self, key: Array, predictors: Float[Array, "n d L"], *rest: Array) -> Float[Array, "n d"]:
        return jnp.asarray(self.levels)[np.arange(len(self.levels)), jax.random.categorical(key, predictors)]

    def predictive(self, point: bool) -> Density:
        """At the mean coefficients."""

        def density(design: Float[Array, "n w"]) -> Float[Array, "*batch n"]:
            indicators, z = self._indicators(design.T)
            return (indicators * special.log_softmax(self.coefs.means @ z, axis=-2)).sum((-3, -2))

        return density

    def _moments(self, predictors: Float[Array, "... d L"], sites: Sites | None) -> tuple[Array, Array]:
        shares = special.softmax(predictors, axis=-1)
        mean = (shares * self.levels).sum(-1)
        return mean, (shares * (self.levels - mean[..., None]) ** 2).sum(-1) + TINY

    def _guesses(self, z: Float[Array, "n q"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        each = special.softmax(self._predictors(z), axis=-1).reshape(*shares.shape, *self.levels.shape)
        return self.levels[np.arange(len(self.levels)), np.einsum("nc,ncdl->ndl", shares, each).argmax(-1)]

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {
            "regression": (
                ("response", "level", "covariate"),
                self.given.in_data_units(self._log_odds(sites)),
            )
        }

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        shares, regression = special.softmax(sites["coefs"][..., 0], axis=-1), self.parameters(sites, scaling)
        named = {}
        for (i, j), level in np.ndenumerate(self.levels):
            response = f"{columns[i]}={level:.15g}"
            named[f"share[{response}]"] = shares[..., i, j]
            if j:
                named |= self._effects(
                    regression["regression"][1][..., i, j, :], response, columns[len(self.levels) :]
                )
        return named
