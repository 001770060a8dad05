"""Rows that say what is known of their subject's effects on the levels.

The table's columns are followed by as many logs of factors on rates, if any column is a count, and by as many
signed deviations of the effects, if those are in doubt. The bound then averages a row's log density over the
effects, as the mean of its values at one deviation either way. For a Gaussian column that is exact.
"""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.missing import log_prob_of_seen
from ...distributions.rows import rows_from
from ...layout import Layout
from ...tree import Array, pytree, static, stored
from ..base import Collect, Density, Kernel, RowEmission
from .base import Term


class _Averaged(dist.Distribution):
    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, term: "WithEffects", core: dist.Distribution, gaps: bool | None) -> None:
        self.term, self.core, self.gaps, self.n_columns = term, core, gaps, term.n_columns
        super().__init__(core.batch_shape, (term.n_cells,), validate_args=False)

    def log_prob(self, value: Float[Array, "... w"], intermediates: object = None) -> Float[Array, "..."]:
        versions = jnp.stack(self.term.versions(value, jnp))
        return sum(log_prob_of_seen(self.core, each, self.gaps) for each in versions) / len(versions)

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n w"]:
        earlier, known = (
            None if rows is None else self.term.for_core(rows, jnp) for rows in (history, given)
        )
        rows = rows_from(self.core, self.batch_shape, key, component, earlier, known)
        return self.term.padded(rows[:, : self.n_columns].astype(float), jnp)


@stored("with effects")
@pytree
class WithEffects(Term):
    """A unit of effect has `added` so much to each of the core's cells, or if `multiplied` to its log."""

    core: RowEmission
    added: Float[Array, " v"]
    multiplied: Float[Array, " v"]
    n_columns: int = static(0)
    has_doubt: bool = static(False)

    @property
    def n_cells(self) -> int:
        return len(self.added) + self.has_doubt * self.n_columns

    def padded(self, rows: Float[Array, "... m"], xp: ModuleType) -> Float[Array, "... w"]:
        """Rows that hold only the table's columns have no effects."""
        return xp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, self.n_cells - rows.shape[-1])])

    def for_core(self, rows: Float[Array, "... m"], xp: ModuleType) -> Float[Array, "... v"]:
        return self.padded(rows, xp)[..., : len(self.added)]

    def versions(self, rows: Float[Array, "... m"], xp: ModuleType) -> list[Array]:
        own = self.for_core(rows, xp)
        if not self.has_doubt:
            return [own]
        deviations = xp.tile(self.padded(rows, xp)[..., len(self.added) :], len(self.added) // self.n_columns)
        return [
            own * xp.exp(each * self.multiplied) + each * self.added for each in (deviations, -deviations)
        ]

    def _first(self, design: Float[Array, "n w"]) -> Array:
        return design[:, : design.shape[1] // (1 + self.has_doubt)]

    def design(self, rows: Float[Array, "n m"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return np.hstack([self.core.design(each, steps) for each in self.versions(rows, np)])

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        return np.mean([self.core.locate(each) for each in np.split(design, 1 + self.has_doubt, 1)], axis=0)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return (1 + self.has_doubt) * self.core.floats_per_row(n_components, n_patterns)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        inner = self.core.kernel(coefficients, None if patterns is None else self._first(patterns))

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            both = jnp.hstack(jnp.split(rows, 2)), None if pattern is None else jnp.tile(pattern, 2)
            log_density, collect = inner(*both)
            return sum(jnp.split(log_density, 2, axis=1)) / 2, lambda shares: collect(jnp.tile(shares, 2) / 2)

        return kernel if self.has_doubt else inner

    def predictive(self, point: bool) -> Density:
        """Rows that are predicted carry no deviations."""
        density = self.core.predictive(point)
        return lambda design: density(self._first(design))

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Averaged(self, self.core.sites(layout), layout.gaps)
