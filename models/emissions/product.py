"""A row whose groups of columns are independent given the component, each with a family of its own."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..distributions.missing import log_prob_of_seen
from ..distributions.quadrature import modules
from ..distributions.rows import rows_from
from ..factors.base import Sites
from ..factors.parts import Parts, sites_of_part, slices_of
from ..layout import Layout
from ..tree import TINY, Array, pytree, static, stored
from .base import Collect, Density, Kernel, RowEmission
from .columns import Sample, Scaling


class _Joined(dist.Distribution):
    """The rows of a product, given its parts' distributions."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, family: "Product", parts: list[dist.Distribution], gaps: bool | None) -> None:
        self.family, self.parts, self.gaps = family, parts, gaps
        batch = jnp.broadcast_shapes(*(part.batch_shape for part in parts))
        super().__init__(batch, (family.width,), validate_args=False)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        views = zip(self.parts, self.family.views(value), strict=True)
        return sum(log_prob_of_seen(part, view, self.gaps) for part, view in views)

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n d"]:
        keys, nothing = jax.random.split(key, len(self.parts)), [None] * len(self.parts)
        views = (nothing if rows is None else self.family.views(rows) for rows in (history, given))
        return self.family.joined(
            [
                rows_from(part, self.batch_shape, each, component, *own)
                for part, each, *own in zip(self.parts, keys, *views, strict=True)
            ]
        )


@stored("product")
@pytree
class Product(Parts, RowEmission):
    """`places` lists the columns of one part after another, `sizes` of each. Designs are `spans` wide."""

    places: tuple[int, ...] = static(())
    sizes: tuple[int, ...] = static(())
    spans: tuple[int, ...] = static(())

    @classmethod
    def of(
        cls, groups: list[tuple[Int[Array, " m"], tuple[Scaling, RowEmission]]]
    ) -> tuple[Scaling, RowEmission]:
        """*Host.* From each part's columns, with its scaling and prior."""
        if len(groups) == 1 and (np.diff(groups[0][0]) > 0).all():
            return groups[0][1]
        columns, scalings, parts = zip(*((each, *rest) for each, rest in groups), strict=True)
        product = cls.over(parts, columns)
        return Scaling(
            *(product.joined([getattr(s, name) for s in scalings]) for name in ("center", "unit"))
        ), product

    @classmethod
    def over(cls, parts: tuple[RowEmission, ...], columns: Sequence[Int[Array, " m"]]) -> Self:
        sizes = tuple(map(len, columns))
        blanks = (
            part.design(np.full((1, size), np.nan), np.zeros(1, int))
            for part, size in zip(parts, sizes, strict=True)
        )
        return cls(
            parts, tuple(np.concatenate(columns).tolist()), sizes, tuple(blank.shape[1] for blank in blanks)
        )

    @property
    def width(self) -> int:
        return max(self.places) + 1

    @property
    def columns(self) -> list[Int[Array, " m"]]:
        return [np.array(self.places[each]) for each in slices_of(self.sizes)]

    @property
    def is_conjugate(self) -> bool:
        return all(part.is_conjugate for part in self.parts)

    @property
    def order(self) -> int:
        return max(part.order for part in self.parts)

    @property
    def is_conditional(self) -> bool:
        return any(part.is_conditional for part in self.parts)

    def views(self, rows: Float[Array, "... d"]) -> list[Array]:
        """What each part sees of the rows, and of any exposures that follow them."""
        has_exposures = rows.shape[-1] == 2 * self.width
        return [
            rows[..., np.append(own, self.width + own) if has_exposures and part.reads_exposure else own]
            for part, own in zip(self.parts, self.columns, strict=True)
        ]

    def joined(self, views: list[Array]) -> Float[Array, "... d"]:
        xp, batch = modules(views[0])[0], np.broadcast_shapes(*(view.shape[:-1] for view in views))
        views = [
            xp.broadcast_to(view[..., :n], (*batch, n)) for view, n in zip(views, self.sizes, strict=True)
        ]
        return xp.concatenate(views, axis=-1)[..., np.unique(self.places, return_index=True)[1]]

    def _designs(self, design: Array) -> list[Array]:
        return [None if design is None else design[:, each] for each in slices_of(self.spans)]

    def _drawn(self, sites: Sites, scaling: Scaling) -> tuple[list[Sites], list[Scaling]]:
        scalings = [Scaling(scaling.center[each], scaling.unit[each]) for each in self.columns]
        return [sites_of_part(sites, number) for number in range(len(self.parts))], scalings

    def _names(self, columns: Sequence[str]) -> list[list[str]]:
        return [[columns[i] for i in each] for each in self.columns]

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        self._each(lambda part, *rest: part.check(*rest), self.views(values), self._names(columns))

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n w"]:
        return np.hstack(self._each(lambda part, view: part.design(view, steps), self.views(rows)))

    def locate(self, design: Float[Array, "n w"]) -> Float[Array, "n m"]:
        points = self._each(lambda part, own: part.locate(own), self._designs(design))
        spreads = [np.sqrt(each.var(0).mean()) if each.size else 0.0 for each in points]
        # A part may be constant in these rows.
        return np.hstack(
            [each / (sd if sd > TINY else 1.0) for each, sd in zip(points, spreads, strict=True)]
        )

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return sum(part.floats_per_row(n_components, n_patterns) for part in self.parts)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        kernels = self._each(
            lambda part, *rest: part.kernel(*rest), self._cut(coefficients), self._designs(patterns)
        )

        def kernel(rows: Float[Array, "w n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            found = [
                each(rows[span], pattern) for each, span in zip(kernels, slices_of(self.spans), strict=True)
            ]
            return sum(logs for logs, _ in found), lambda shares: jnp.hstack(
                [collect(shares) for _, collect in found]
            )

        return kernel

    def sites(self, layout: Layout) -> dist.Distribution:
        return _Joined(self, self._scoped(lambda part: part.sites(layout)), layout.gaps)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return self._mapped(lambda part, own: part.rescaled(center[own], unit[own]), self.columns)

    def is_collapsed(self, sample: Sample) -> Bool[Array, "*batch"]:
        return np.any(
            self._each(lambda part, own: part.is_collapsed(sample.of_columns(own)), self.columns), axis=0
        )

    def predictive(self, point: bool) -> Density:
        densities = [part.predictive(point) for part in self.parts]
        spans = slices_of(self.spans)
        return lambda design: sum(each(design[:, span]) for each, span in zip(densities, spans, strict=True))

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.joined([part.mean for part in self.parts])

    def covariance(self) -> Float[Array, "*batch d d"]:
        result = np.zeros((*self.mean.shape, self.width))
        for part, own in zip(self.parts, self.columns, strict=True):
            spread = part.covariance()
            result[..., own[:, None], own] = (
                spread if spread.ndim == result.ndim else spread[..., None] * np.eye(len(own))
            )
        return result

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        return self.joined(self._each(lambda part, view: part.filled(view, shares), self.views(rows)))

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        means, variances = zip(
            *self._each(lambda part, *rest: part.moments(*rest), *self._drawn(sites, scaling)), strict=True
        )
        return self.joined(list(means)), self.joined(list(variances))

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        found = self._each(lambda part, *rest: part.parameters(*rest), *self._drawn(sites, scaling))
        return {
            f"{name}_{number}": (tuple(f"{axis}_{number}" for axis in axes), values)
            for number, named in enumerate(found)
            for name, (axes, values) in named.items()
        }

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        found = self._each(
            lambda part, *rest: part.summary(*rest), *self._drawn(sites, scaling), self._names(columns)
        )
        return {name: draws for named in found for name, draws in named.items()}
