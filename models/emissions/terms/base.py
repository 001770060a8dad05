"""What the terms share."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int

from ...distributions.rows import rows_from
from ...layout import Layout
from ...tree import Array
from ...weights.beta import Weights
from ..base import RowEmission
from ..wrapper import Wrapper


def beta(shape: tuple[int, ...], happens: float = 0.5, otherwise: float = 0.5) -> Weights:
    """*Host.* The prior of so many probabilities, each the first of two weights. By default Jeffreys'."""
    return Weights.dirichlet(np.tile([happens, otherwise], (*shape, 1)), np.arange(2), 2)


class Altered(dist.Distribution):
    """The distribution of a term's rows, given that of its core's."""

    support = dist.constraints.real_vector
    takes_gaps = True

    def __init__(self, core: dist.Distribution, layout: Layout) -> None:
        self.core, self.layout = core, layout
        super().__init__(core.batch_shape, core.event_shape, validate_args=False)

    def altered(self, key: Array, rows: Float[Array, "n d"], component: Int[Array, " n"]) -> Array:
        """The core's draws as they are recorded."""
        raise NotImplementedError

    def simulate(
        self, key: Array, component: Int[Array, " n"], history: Array | None, given: Array | None = None
    ) -> Float[Array, "n d"]:
        own, key = jax.random.split(key)
        rows = rows_from(self.core, self.batch_shape, key, component, history, given)
        return self.altered(own, rows.astype(float), component)


class Term(Wrapper):
    def __getattr__(self, name: str) -> Any:
        """The core's own fields, such as a Gaussian's `precision`."""
        if name == "core" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.core, name)

    @property
    def is_tame(self) -> bool:
        return self.core.is_tame

    def shown(self) -> RowEmission:
        return self._with(self.core.shown())
