"""Conjugate factors for probabilities, and for positive numbers and matrices. They work on the host.

A log joint that is linear in a site's sufficient statistics has the same expectation under any two
distributions that agree on those statistics' means. So each factor stands for itself by two equally likely
`points`, picked by a sign. Its natural parameters follow from the log joint's gradient at two `probes`.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from jaxtyping import Float
from scipy.special import digamma, expit, gammaln, log_expit, logsumexp, multigammaln

from ..tree import Array

LEAST_LOG = -200.0
"""Values stay above this power of e, so that a program can square them and divide by them."""

MOST_LOGIT = 30.0
"""Beyond this a probability is too near one for the program to take the logarithm of its complement."""


def _log_gamma(rng: np.random.Generator, shape: Float[Array, "..."]) -> Float[Array, "..."]:
    """The logarithm of Gamma draws, which does not underflow for a small shape."""
    return np.log(rng.gamma(shape + 1)) + np.log(rng.random(shape.shape)) / shape


def _total(terms: Float[Array, "S ..."]) -> Float[Array, " S"]:
    return terms.reshape(len(terms), -1).sum(1)


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """Of probability vectors. A Beta is the Dirichlet of (p, 1 − p), whose site holds p or its logit."""

    concentration: Float[Array, "*batch K"]
    form: Literal["simplex", "probability", "logit"]

    @classmethod
    def plain(cls, shape: tuple[int, ...], form: Literal["simplex", "probability", "logit"]) -> Self:
        return cls(np.full(shape if form == "simplex" else (*shape, 2), 3.0), form)

    @property
    def is_proper(self) -> bool:
        return bool(np.all(np.isfinite(self.concentration) & (self.concentration > 0)))

    def _values(self, logs: Float[Array, "... K"]) -> Array:
        if self.form == "simplex":
            return np.exp(np.maximum(logs, LEAST_LOG))
        logits = logs[..., 0] - logs[..., 1]
        return logits if self.form == "logit" else expit(np.clip(logits, LEAST_LOG, MOST_LOGIT))

    def _logs(self, values: Array) -> Float[Array, "... K"]:
        if self.form == "logit":
            return log_expit(np.stack([values, -values], -1))
        return np.log(values if self.form == "simplex" else np.stack([values, 1 - values], -1))

    def points(self) -> Float[Array, "2 ..."]:
        """Each stick v takes the two values whose means of log v and log(1 − v) are its own."""
        take = self.concentration[..., :-1]
        leave = np.cumsum(self.concentration[..., :0:-1], -1)[..., ::-1]
        means = digamma(np.stack([take, leave])) - digamma(take + leave)
        # The values are the roots of v² − (1 + a² − b²) v + a², where a and b are the geometric means.
        (a, b), below_one = np.exp(means), -np.expm1(means)
        root = np.sqrt(np.maximum((below_one.min(0) - np.minimum(a, b)) * (1 + a + b), 0))
        root *= np.sqrt((below_one[0] + b) * (below_one[1] + a))
        high = np.log((np.stack([a, b]) ** 2 - np.expm1(2 * means[::-1]) + root) / 2)
        low = 2 * means - high
        taken, left = np.stack([high[0], low[0]]), np.cumsum(np.stack([low[1], high[1]]), -1)
        nothing = np.zeros((*taken.shape[:-1], 1))
        return self._values(np.append(taken, nothing, -1) + np.append(nothing, left, -1))

    def _probed(self) -> Float[Array, "2 K"]:
        size = self.concentration.shape[-1]
        return np.stack([np.full(size, 1 / size), np.linspace(1, 3, size) / (2 * size)])

    def probes(self) -> Float[Array, "2 ..."]:
        return np.stack([self._values(np.log(p) + 0 * self.concentration) for p in self._probed()])

    def updated(self, slopes: Float[Array, "2 ..."]) -> Self:
        """The slope in p_k is (α_k − 1) / p_k, but for a constant, since p moves only within the simplex."""
        probed = self._probed()
        if self.form == "logit":
            slopes = (slopes.T / probed.prod(1)).T
        if self.form != "simplex":
            slopes = np.stack([slopes, 0 * slopes], -1)
        powers, inverse = slopes[0] * probed[0], 1 / probed[1] - np.mean(1 / probed[1])
        shift = (slopes[1] - powers / probed[1]) @ inverse / (inverse @ inverse)
        return replace(self, concentration=powers + np.asarray(shift)[..., None] + (self.form != "logit"))

    def log_kernel(self, values: Float[Array, "S ..."]) -> Float[Array, " S"]:
        return _total((self.concentration - (self.form != "logit")) * self._logs(values))

    @property
    def log_normalizer(self) -> float:
        return float(gammaln(self.concentration).sum() - gammaln(self.concentration.sum(-1)).sum())

    def sample(self, rng: np.random.Generator, n_draws: int) -> Float[Array, "S ..."]:
        logs = _log_gamma(rng, np.broadcast_to(self.concentration, (n_draws, *self.concentration.shape)))
        return self._values(logs - logsumexp(logs, -1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Wishart:
    """Of matrices Λ, with density ∝ |Λ|^(shape − (d + 1)/2) exp(−tr(rate Λ)). For d = 1 it is a Gamma.

    The site holds Λ or, if `is_inverse`, Λ⁻¹, and has the axes `site_shape`.
    """

    shape: Float[Array, " batch"]
    rate: Float[Array, "batch d d"]
    site_shape: tuple[int, ...]
    is_inverse: bool

    @classmethod
    def plain(cls, site_shape: tuple[int, ...], d: int, is_inverse: bool) -> Self:
        shape = np.full(int(np.prod(site_shape)) // d**2, d + 2.0)
        return cls(shape, shape[:, None, None] * np.eye(d), site_shape, is_inverse)

    @property
    def is_proper(self) -> bool:
        if not (np.isfinite(self.rate).all() and np.all(self.shape > (self.rate.shape[-1] - 1) / 2)):
            return False
        return bool(np.all(np.linalg.eigvalsh(self.rate) > 0))

    @property
    def _mean(self) -> Float[Array, "batch d d"]:
        return self.shape[:, None, None] * np.linalg.inv(self.rate)

    @property
    def _offset(self) -> float:
        """What the power of |Λ| in the site's density lacks of `shape`."""
        return (self.rate.shape[-1] + 1) / 2 * (-1 if self.is_inverse else 1)

    def _values(self, matrices: Float[Array, "S batch d d"]) -> Float[Array, "S ..."]:
        matrices = np.linalg.inv(matrices) if self.is_inverse else matrices
        return ((matrices + matrices.swapaxes(-1, -2)) / 2).reshape(len(matrices), *self.site_shape)

    def points(self) -> Float[Array, "2 ..."]:
        """The mean times 1 ± a, where a gives the factor's E log|Λ|."""
        gap = digamma(self.shape[:, None] - np.arange(self.rate.shape[-1]) / 2).mean(1) - np.log(self.shape)
        high = 1 + np.sqrt(-np.expm1(2 * gap))
        low = np.exp(np.maximum(2 * gap, LEAST_LOG)) / high
        return self._values(np.stack([high, low])[..., None, None] * self._mean)

    def probes(self) -> Float[Array, "2 ..."]:
        return self._values(np.stack([self._mean, self._mean / 2]))

    def updated(self, slopes: Float[Array, "2 ..."]) -> Self:
        """The slope in Λ is power · Λ⁻¹ − rate."""
        slopes, mean = slopes.reshape(2, *self.rate.shape), self._mean
        slopes, inverse = (slopes + slopes.swapaxes(-1, -2)) / 2, np.linalg.inv(mean)
        if self.is_inverse:
            slopes = -np.array([1, 4])[:, None, None, None] * (inverse @ slopes @ inverse)
        power = ((slopes[1] - slopes[0]) * mean).sum((1, 2)) / mean.shape[-1]
        return replace(self, shape=power + self._offset, rate=power[:, None, None] * inverse - slopes[0])

    def log_kernel(self, values: Float[Array, "S ..."]) -> Float[Array, " S"]:
        matrices = values.reshape(len(values), *self.rate.shape)
        matrices = np.linalg.inv(matrices) if self.is_inverse else matrices
        power = (self.shape - self._offset) * np.linalg.slogdet(matrices)[1]
        return _total(power - (self.rate * matrices).sum((2, 3)))

    @property
    def log_normalizer(self) -> float:
        log_volume = self.shape @ np.linalg.slogdet(self.rate)[1]
        return float(multigammaln(self.shape, self.rate.shape[-1]).sum() - log_volume)

    def sample(self, rng: np.random.Generator, n_draws: int) -> Float[Array, "S ..."]:
        """By Bartlett's decomposition."""
        d = self.rate.shape[-1]
        shapes = np.broadcast_to(self.shape[:, None] - np.arange(d) / 2, (n_draws, *self.rate.shape[:2]))
        lower = np.tril(rng.normal(0, 0.5**0.5, (n_draws, *self.rate.shape)), -1)
        lower += np.exp(np.maximum(_log_gamma(rng, shapes), LEAST_LOG) / 2)[..., None] * np.eye(d)
        root = np.linalg.cholesky(np.linalg.inv(self.rate)) @ lower
        return self._values(root @ root.swapaxes(-1, -2))
