"""Sites that are angles. Their interval cuts the circle, and a posterior across the cut looks like two."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from ..tree import Array


class Circle(NamedTuple):
    """The interval of an angle. An unconstrained zero stands for its middle plus `turn`."""

    low: float
    length: float
    turn: Float[Array, "..."] = 0.0

    @classmethod
    def of(cls, support: Any) -> Self | None:
        """If the support is one turn long, as that of a `VonMises` or of `Uniform(0, 2π)` is."""
        low, high = (getattr(support, end, np.inf) for end in ("lower_bound", "upper_bound"))
        if any(isinstance(end, jax.core.Tracer) or np.size(end) != 1 for end in (low, high)):
            return None
        low, high = np.asarray(low, float).item(), np.asarray(high, float).item()
        return cls(low, high - low) if np.isclose(high - low, 2 * np.pi, 1e-3) else None

    def turned(self, angles: Float[Array, "..."], sign: int = 1) -> Float[Array, "..."]:
        return self.low + (angles - self.low + sign * self.turn) % self.length

    def facing(self, draws: Float[Array, "S ..."]) -> Self:
        """With the cut opposite the mean direction of these draws."""
        return self._replace(turn=np.angle(np.exp(1j * (draws - self.low - self.length / 2)).mean(0)))

    @property
    def centre(self) -> Float[Array, "..."]:
        return self.turned(self.low + self.length / 2)
