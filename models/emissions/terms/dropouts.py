"""Dropouts: a count that is recorded as zero whatever it was, which makes the family zero-inflated."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.missing import log_prob_of_seen, unwrapped
from ...distributions.quadrature import modules
from ...factors.base import Sites
from ...factors.shares import WithShares
from ...layout import Layout
from ...tree import Array, pytree, static, stored
from ...weights.beta import Weights
from ..base import Collect, Density, Kernel, RowEmission, by_column
from ..columns import Sample, Scaling
from .base import Altered, Term, beta

_ABSENT = -1.0


def _log_gain(
    log_shares: Float[Array, "... m 2"], log_zero: Float[Array, "... m"]
) -> Float[Array, "... m 2"]:
    """What dropouts add to the core's log probability of a zero, and to that of any other count."""
    xp = log_shares.__array_namespace__()
    return xp.stack([xp.logaddexp(log_shares[..., 0] - log_zero, log_shares[..., 1]), log_shares[..., 1]], -1)


def _events(rows: Float[Array, "... d"], places: tuple[int, ...]) -> Float[Array, "... m 2"]:
    cells = rows[..., np.array(places)]
    return rows.__array_namespace__().stack([cells == 0, cells > 0], axis=-1).astype(float)


class _WithDropouts(Altered):
    def __init__(
        self, core: dist.Distribution, layout: Layout, places: tuple[int, ...], shares: Array
    ) -> None:
        self.places, self.shares = places, shares
        super().__init__(core, layout)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        log_zero = unwrapped(self.core).log_prob(jnp.zeros(()))[..., np.array(self.places)]
        gains = _events(value, self.places) * _log_gain(jnp.log(self.shares), log_zero)
        return log_prob_of_seen(self.core, value, self.layout.gaps) + gains.sum((-2, -1))

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        is_kept = jax.random.bernoulli(key, self.shares.reshape(-1, len(self.places), 2)[component, :, 1])
        return rows.at[:, np.array(self.places)].multiply(is_kept)


@stored("dropouts")
@pytree
class ZeroInflated(WithShares, Term):
    """Each state drops a share of the counts at `places`. `zeros` holds the design of each zero alone."""

    core: RowEmission
    shares: Weights
    zeros: Float[Array, "m w"]
    places: tuple[int, ...] = static(())
    site = "dropouts"

    @classmethod
    def around(cls, core: RowEmission, sample: Sample, prior_share: float) -> RowEmission:
        places = np.flatnonzero((sample.values == 0).any(0))
        if not len(places):
            return core
        alone = np.where(places[:, None] == np.arange(sample.values.shape[1]), 0.0, np.nan)
        # A design may mark the other cells as NaN, which a model file would take for damage.
        zeros = np.nan_to_num(core.design(alone, np.zeros(len(places), int)), nan=_ABSENT)
        return cls(core, beta((len(places),)).scaled(prior_share), zeros, tuple(places.tolist()))

    @property
    def _zeros(self) -> Float[Array, "m w"]:
        return modules(self.zeros)[0].where(self.zeros == _ABSENT, np.nan, self.zeros)

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return np.hstack([self.core.design(rows, steps), _events(rows, self.places).reshape(len(rows), -1)])

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return self.core.locate(design[:, : -2 * len(self.places)])

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        (of_core, logs), end = self._cut(coefficients), -2 * len(self.places)
        inner, logs = self.core.kernel(of_core, None), logs.reshape(len(logs), -1, 2)
        log_zero, collect_zeros = inner(self._zeros.T.astype(logs.dtype), None)
        gains = _log_gain(logs, log_zero).reshape(len(logs), -1)
        is_dropout = jax.nn.sigmoid(logs[..., 0] - logs[..., 1] - log_zero)

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            (log_density, collect), events = inner(rows[:end], None), rows[end:]

            def without_dropouts(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                counts = (shares @ events.T).reshape(logs.shape)
                dropped = counts[..., 0] * is_dropout
                counts = jnp.stack([dropped, counts.sum(-1) - dropped], axis=-1).reshape(len(logs), -1)
                return jnp.hstack([collect(shares) - collect_zeros(dropped), counts])

            return log_density + gains @ events, without_dropouts

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _WithDropouts(self.core.sites(layout), layout, self.places, self._drawn_shares())

    def predictive(self, point: bool) -> Density:
        of_core, end = self.core.predictive(point), -2 * len(self.places)
        gains = _log_gain(np.log(self.shares.mean()), of_core(self._zeros))
        gains = gains.reshape(*gains.shape[:-2], -1)
        return lambda design: of_core(design[:, :end]) + gains @ design[:, end:].T

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.core.parameters(sites, scaling) | {"dropouts": (("inflated",), sites["dropouts"][..., 0])}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        own = by_column("dropouts", sites["dropouts"][..., 0], [columns[place] for place in self.places])
        return self.core.summary(sites, scaling, columns) | own
