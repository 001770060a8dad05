"""Many small arrays as one. Handing an array to XLA, or taking one back, costs more than a small M-step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..models.tree import Array

SMALL = 2048
"""Larger arrays would take longer to copy than to hand over."""


@dataclass(frozen=True)
class Packing:
    """For each array, its slice of the first packed one and its shape, or None if it stays apart."""

    places: tuple[tuple[slice, tuple[int, ...]] | None, ...]

    @classmethod
    def of(cls, arrays: Sequence[Any], is_wanted: bool = True) -> Self:
        places, used = [], 0
        for array in arrays:
            size = math.prod(array.shape)
            is_packed = is_wanted and size <= SMALL and array.dtype == np.float64
            places.append((slice(used, used + size), array.shape) if is_packed else None)
            used += size * is_packed
        return cls(tuple(places))

    def pack(self, arrays: Sequence[Array], xp: Any = np) -> list[Array]:
        pairs = list(zip(arrays, self.places, strict=True))
        small = [xp.asarray(array).ravel() for array, place in pairs if place]
        return [
            xp.concatenate(small) if small else xp.zeros(0),
            *[array for array, place in pairs if not place],
        ]

    def unpack(self, packed: Sequence[Array]) -> list[Array]:
        together, apart = packed[0], iter(packed[1:])
        return [together[place[0]].reshape(place[1]) if place else next(apart) for place in self.places]
