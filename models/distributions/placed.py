"""Which latent sites of a traced program an array of parameters was put together from.

The sites hold random values, so an entry of the array that equals one of theirs came from it. That
sees through any reshaping, transposing and stacking, and needs no names.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Int

from ..tree import Array
from .missing import unwrapped


@dataclass(frozen=True, eq=False)
class Placed:
    """Sites of one kind. `index` says where each entry of the array lies among their values, end to end."""

    sites: dict[str, dict]
    index: Int[Array, "*batch"]
    event: tuple[int, ...]

    @classmethod
    def find(cls, latent: dict[str, dict], kind: type, target: Array, event_dim: int = 0) -> Self | None:
        """The sites of this kind whose values, each used once, make up `target`, if there are any."""
        target = np.asarray(target)
        batch, event = target.shape[: target.ndim - event_dim], target.shape[target.ndim - event_dim :]
        wanted, sites, index = target.reshape(math.prod(batch), -1), {}, np.full(math.prod(batch), -1)
        for name, site in latent.items():
            if (base := unwrapped(site["fn"])).event_shape == event and isinstance(base, kind):
                held = np.reshape(site["value"], (-1, wanted.shape[1]))
                equal = np.array([np.isclose(wanted, one, 1e-9, 1e-12).all(1) & (index < 0) for one in held])
                # Only values that cannot vary, such as the one weight of a lone state, are ever alike.
                places = [
                    np.flatnonzero(row)[(equal[:i] == row).all(1).sum() :][:1] for i, row in enumerate(equal)
                ]
                if len(held) and all(len(place) for place in places):
                    index[np.concatenate(places)] = (index >= 0).sum() + np.arange(len(held))
                    sites[name] = site
        return cls(sites, index.reshape(batch), event) if sites and index.min() >= 0 else None

    def _batch(self, site: dict) -> tuple[int, ...]:
        shape = np.shape(site["value"])
        return shape[: len(shape) - len(self.event)]

    def parameter(self, name: str, event: tuple[int, ...] = ()) -> Array:
        """*Host.* A parameter of the sites' distributions, laid out as the array is."""
        parts = [
            np.broadcast_to(getattr(unwrapped(site["fn"]), name), self._batch(site) + event).reshape(
                -1, *event
            )
            for site in self.sites.values()
        ]
        return np.concatenate(parts, dtype=float)[self.index]

    def sample(self, distribution: Callable[..., dist.Distribution], *parameters: Array) -> Array:
        """Draw the array at these sites, from parameters that are laid out as it is."""
        entries, values = np.argsort(self.index, None), []
        for name, site in self.sites.items():
            batch = self._batch(site)
            own, entries = np.split(entries, [math.prod(batch)])
            picked = [p[np.unravel_index(own.reshape(batch), self.index.shape)] for p in parameters]
            values.append(numpyro.sample(name, distribution(*picked).to_event()).reshape(-1, *self.event))
        return jnp.concatenate(values)[self.index]


Find: TypeAlias = Callable[..., Placed | None]
"""`Placed.find`, among the latent sites of one trace."""

Spread: TypeAlias = Callable[..., Array]
"""Gives a parameter of the components the axes (K, …, d), and with `matrix=True` (K, …, d, d)."""


class Reading(NamedTuple):
    """A prior as a program states it. `sample` draws from any member of its family at the program's sites."""

    prior: Any
    sample: Callable[[Any], Any]
