"""What the generalised linear families share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...factors.base import Sites
from ...factors.regressions import Regressions
from ...layout import Layout
from ...tree import Array, pytree
from ..base import RowEmission
from ..columns import Sample, Scaling
from ..covariates import Covariates


class _Conditional(dist.Distribution):
    """The density of a row's first columns given its last, at one draw of a family's `parameters`."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, family: "Generalized", parameters: tuple[Array, ...]) -> None:
        self.family, self.parameters = family, parameters
        d, _, q = parameters[0].shape[-3:]
        super().__init__(parameters[0].shape[:-3], (d + q - 1,), validate_args=False)

    def log_prob(self, value: Float[Array, "... d+c"], intermediates: object = None) -> Float[Array, "..."]:
        y, z = self.family.responses_and_regressors(jnp.asarray(value))
        coefs, *rest = self.parameters
        predictors = jnp.matvec(coefs, z[..., None, :]) + self.family.exposures(value)[..., None]
        terms = self.family.log_prob(jnp.nan_to_num(y, nan=1.0), predictors, *rest)
        return jnp.where(jnp.isnan(y), 0.0, terms).sum(-1)

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, known: Float[Array, "n d+c"]
    ) -> Float[Array, "n d+c"]:
        y, z = self.family.responses_and_regressors(known)
        coefs, *rest = (
            each.reshape(-1, *each.shape[len(self.batch_shape) :])[component] for each in self.parameters
        )
        predictors = jnp.matvec(coefs, z[:, None]) + self.family.exposures(known)[..., None]
        drawn = self.family.draw(key, predictors, *rest)
        return jnp.asarray(known).at[:, : y.shape[1]].set(drawn.astype(float))


@pytree
class Generalized(Regressions, RowEmission):
    """Each of d columns has L linear predictors in z = [1, covariates]. A row ends with the covariates."""

    given: Covariates
    is_conditional = True
    is_conjugate = False

    @staticmethod
    def apart_from_covariates(sample: Sample, n_covariates: int) -> tuple[Sample, Covariates]:
        """*Host.* The modelled columns, and the covariates that follow them."""
        own, given = np.split(np.arange(len(sample.names)), [len(sample.names) - n_covariates])
        return sample.of_columns(own), Covariates.of(sample.of_columns(given))

    @abstractmethod
    def log_prob(self, y: Float[Array, "... d"], predictors: Float[Array, "... d L"], *rest: Array) -> Array:
        """Of each cell. `rest` are the draws at the family's other sites."""

    @abstractmethod
    def draw(self, key: Array, predictors: Float[Array, "n d L"], *rest: Array) -> Float[Array, "n d"]: ...

    @abstractmethod
    def _check(self, y: Float[Array, "n d"], columns: Sequence[str]) -> None: ...

    @abstractmethod
    def _moments(self, predictors: Float[Array, "... d L"], sites: Sites | None) -> tuple[Array, Array]:
        """*Host.* A cell's mean and variance, under each draw of the sites or else at their means."""

    def responses_and_regressors(self, rows: Float[Array, "... d+c"]) -> tuple[Array, Float[Array, "... q"]]:
        xp, d = rows.__array_namespace__(), self.n_responses
        given = self.given.design(rows[..., d : d + len(self.given.center)], None)
        return rows[..., :d], xp.concatenate([xp.ones_like(rows[..., :1]), given], axis=-1)

    def exposures(self, rows: Float[Array, "... m"]) -> Float[Array, "... d"]:
        """Their logs, which are zero unless the rows hold any."""
        own = rows[..., self.n_responses + len(self.given.center) :][..., : self.n_responses]
        return own if own.shape[-1] else np.zeros((*rows.shape[:-1], self.n_responses))

    def check(self, values: Float[Array, "n d+c"], columns: Sequence[str]) -> None:
        d = self.n_responses
        self._check(values[:, :d], columns[:d])
        self.given.check(values[:, d:], columns[d:])

    def design(self, rows: Float[Array, "n d+c"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        """[is present, y, z], and for counts the logs of their exposures."""
        y, z = self.responses_and_regressors(rows)
        exposures = [self.exposures(rows)] if self.reads_exposure else []
        return np.column_stack([~np.isnan(y), np.nan_to_num(y), z, *exposures])

    def _parts(self, rows: Float[Array, "w n"]) -> tuple[Bool[Array, "d n"], Array, Float[Array, "q n"]]:
        """Of a design, with a harmless value in each cell that is missing."""
        xp, d = rows.__array_namespace__(), self.n_responses
        return (
            rows[:d] > 0,
            xp.where(rows[:d] > 0, rows[d : 2 * d], 1.0),
            rows[2 * d :][: self.coefs.means.shape[-1]],
        )

    def _offsets(self, rows: Float[Array, "w n"]) -> Float[Array, "d n"] | float:
        return rows[-self.n_responses :] if self.reads_exposure else 0.0

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return 4 * n_components * int(np.prod(self.coefs.means.shape[-3:]))

    @staticmethod
    def _statistics(
        shares: Float[Array, "C n"], value: Array, message: Array, at: Array
    ) -> Float[Array, "C F"]:
        """Of a packed message that has this `value` at the packed moments `at`."""
        return jnp.column_stack([shares.sum(1), value - (message * at).sum(1), message])

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Conditional(self, self._sample())

    @staticmethod
    def _padded(own: Float[Array, "... d"], given: Float[Array, " c"]) -> Float[Array, "... d+c"]:
        return np.append(own, np.broadcast_to(given, (*own.shape[:-1], len(given))), axis=-1)

    @property
    def mean(self) -> Float[Array, "*batch d+c"]:
        """At the means of the covariates, as are `covariance` and `moments`."""
        return self._padded(self._moments(self.coefs.means[..., 0], None)[0], self.given.center)

    def covariance(self) -> Float[Array, "*batch d+c"]:
        return self._padded(self._moments(self.coefs.means[..., 0], None)[1], self.given.unit**2)

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Array, Array]:
        means, variances = self._moments(sites["coefs"][..., 0], sites)
        return self._padded(means, self.given.center), self._padded(variances, self.given.unit**2)

    def _predictors(self, z: Float[Array, "n q"]) -> Float[Array, "n *batch d L"]:
        return np.einsum("...q,nq->n...", self.coefs.means, z)

    def expected_at(self, z: Float[Array, "n q"]) -> Float[Array, "n *batch d"]:
        """*Host.* Each cell's mean, at the mean coefficients."""
        return self._moments(self._predictors(z), None)[0]

    def _guesses(self, z: Float[Array, "n q"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return np.einsum("nc,ncd->nd", shares, self.expected_at(z).reshape(*shares.shape, -1))

    def filled(self, rows: Float[Array, "n d+c"], shares: Float[Array, "n C"]) -> Float[Array, "n d+c"]:
        y, z = self.responses_and_regressors(rows)
        guesses = np.where(np.isnan(y), self._guesses(z, shares), y)
        return np.hstack([guesses, rows[:, self.n_responses :]])

    @staticmethod
    def _effects(
        regression: Float[Array, "... q"], response: str, covariates: Sequence[str]
    ) -> dict[str, Any]:
        slopes = {f"slope[{response}, {name}]": regression[..., 1 + i] for i, name in enumerate(covariates)}
        return {f"intercept[{response}]": regression[..., 0]} | slopes
