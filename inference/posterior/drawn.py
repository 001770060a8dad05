"""A fit by SVI or NUTS, in the form that the estimators take from VBEM."""

from dataclasses import dataclass, replace

from jaxtyping import Int

from ...models.tree import Array
from ..generic.alignment import reordered
from ..vbem.loop import Fit
from .fitted import Fitted


@dataclass(frozen=True, eq=False)
class DrawnFit(Fit):
    """`posterior` is matched to the `draws`, if there are any. `statistics` are those of the start."""

    draws: dict[str, Array] | None = None

    def completed(self, fitted: Fitted, order: Int[Array, " size"]) -> Fitted:
        """Add the draws to this fit's `Fitted`, whose states are in this order."""
        draws = self.draws and reordered(self.draws, self.model.position, order)
        return replace(fitted, statistics=None, draws=draws)
