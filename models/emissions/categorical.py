"""Categories, among them yes and no: each column has its own probabilities, under a Dirichlet prior."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..factors.base import Sites
from ..factors.shares import Shares
from ..layout import Layout
from ..tree import TINY, Array, pytree, stored
from ..weights.beta import Weights
from .base import Collect, Density, Kernel, RowEmission, linear_kernel, refuse
from .columns import Options, Sample, Scaling
from .product import Product

MOST_LEVELS = 200

FEW_LEVELS = 16
"""Up to this many, a product with a chunk's indicators is quicker than looking each cell up."""

CONCENTRATION = 0.5
"""Jeffreys' prior."""


class _Levels(dist.Distribution):
    """Independent columns, each of which takes one of its `levels`."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("shares", "levels")
    takes_gaps = True

    def __init__(self, shares: Float[Array, "*batch d L"], levels: Float[Array, "d L"]) -> None:
        self.shares, self.levels = shares, jnp.asarray(levels)
        super().__init__(shares.shape[:-2], levels.shape[:1], validate_args=False)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        return jnp.where(value[..., None] == self.levels, jnp.log(self.shares), 0.0).sum((-2, -1))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d"]:
        drawn = jax.random.categorical(key, jnp.log(self.shares), shape=self.shape(sample_shape))
        return self.levels[np.arange(len(self.levels)), drawn]


@stored("categorical")
@pytree
class Categorical(Shares, RowEmission):
    """Columns with as many `levels` each. The design holds each cell's level from 0, or L if it has none.

    The features are the indicators of the levels, which exist for at most a chunk of rows at a time.
    """

    levels: Float[Array, "d L"]

    @classmethod
    def of(cls, levels: Float[Array, "d L"]) -> Self:
        size = levels.shape[1]
        return cls(Weights.dirichlet(np.full(levels.shape, CONCENTRATION), np.arange(size), size), levels)

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
        found = [sample.levels(column) for column in range(sample.values.shape[1])]
        found = [levels if len(levels) else np.zeros(1) for levels in found]
        if (sizes := np.array([len(levels) for levels in found])).max() > MOST_LEVELS:
            raise ValueError(
                f"Column {sample.names[int(sizes.argmax())]!r} has {sizes.max():,} distinct values, "
                f"and a categorical one may have {MOST_LEVELS}. Leave it out, or give it another emission."
            )
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        return Product.of(
            [
                (each, (Scaling.identity(len(each)), cls.of(np.array([found[i] for i in each]))))
                for each in groups
            ]
        )

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        is_known = sum(values == level for level in self.levels.T) + np.isnan(values)
        refuse(
            is_known == 0,
            values,
            columns,
            "a category that the model has not seen. Mark it as missing, or fit again.",
        )

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n d"]:
        (width, size), levels = self.levels.shape, np.asarray(self.levels)
        if size <= width:
            found = sum((rows > level).astype(np.int16) for level in levels.T)
        else:
            found = np.column_stack(list(map(np.searchsorted, levels, rows.T)))
        is_level = levels[np.arange(width), np.minimum(found, size - 1)] == rows
        return np.where(is_level, found, size).astype(float)

    def locate(self, design: Float[Array, "n d"]) -> Float[Array, "n m"]:
        """The indicators or, of many levels, a fixed random projection that about keeps their distances."""
        (width, size), codes = self.levels.shape, design.astype(int)
        if size <= FEW_LEVELS:
            return np.eye(size + 1, size)[codes].reshape(len(design), -1)
        m = min(width * FEW_LEVELS, 4 * FEW_LEVELS)
        points = np.random.default_rng(0).normal(size=(width, size, m)) / np.sqrt(m)
        points, total = np.pad(points, ((0, 0), (0, 1), (0, 0))), np.zeros((len(design), m))
        for own, column in zip(points, codes.T, strict=True):
            total += own[column]
        return total

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        width, size = self.levels.shape
        return n_components + width * (size if size <= FEW_LEVELS else n_components)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        width, size = self.levels.shape
        if size <= FEW_LEVELS:
            return linear_kernel(
                coefficients,
                lambda codes: (
                    (codes[:, None] == jnp.arange(size)[:, None])
                    .reshape(width * size, -1)
                    .astype(codes.dtype)
                ),
            )
        # A missing cell has a level of its own, with no density and no statistic.
        table = jnp.pad(coefficients.T.reshape(width, size, -1), ((0, 0), (0, 1), (0, 0)))

        def kernel(codes: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            cells = jnp.arange(width)[:, None], codes.astype(jnp.int32)

            def collect(shares: Float[Array, "C n"]) -> Float[Array, "C F"]:
                counts = jnp.zeros((width, size + 1, len(shares)), shares.dtype).at[cells].add(shares.T)
                return counts[:, :size].reshape(width * size, -1).T

            return table[cells].sum(0).T, collect

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Levels(
            numpyro.deterministic("shares", self.shares.sample("shares", event_dim=2)), self.levels
        )

    def predictive(self, point: bool) -> Density:
        logs = np.log(self.shares.mean())
        logs = np.concatenate([logs, np.zeros_like(logs[..., :1])], axis=-1)
        return lambda design: logs[..., np.arange(len(self.levels)), design.astype(int)].sum(-1)

    def _moments(
        self, shares: Float[Array, "... d L"]
    ) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        mean = (shares * self.levels).sum(-1)
        return mean, (shares * (self.levels - mean[..., None]) ** 2).sum(-1)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self._moments(self.shares.mean())[0]

    def covariance(self) -> Float[Array, "*batch d"]:
        return self._moments(self.shares.mean())[1] + TINY

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        result, means = np.array(rows), self.shares.mean().reshape(-1, *self.levels.shape)
        for column, gaps in enumerate(np.isnan(rows).T):
            result[gaps, column] = self.levels[column][(shares[gaps] @ means[:, column]).argmax(-1)]
        return result

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return self._moments(sites["shares"])

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {"shares": (("feature", "level"), sites["shares"])}

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return {
            f"share[{columns[i]}={level:.15g}]": sites["shares"][..., i, j]
            for (i, j), level in np.ndenumerate(self.levels)
        }
