"""Varadhan and Roland's squared extrapolation of a fixed-point iteration, here of the statistics."""

import jax
import numpy as np

from ...models.model import Statistics
from ...models.tree import Array

GROWTH = 4.0
"""The longest step allowed grows by this after a success, and shrinks by it after a failure."""


def are_alike(one: Statistics, other: Statistics) -> bool:
    """Those of a start or a proposal may lack what only an E-step adds."""
    return bool(jax.tree.structure(one) == jax.tree.structure(other))  # type: ignore[operator]


def _norm(statistics: Statistics) -> float:
    return float(np.sqrt(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(statistics))))


class Squarem:
    """`slowness` is the most steps that any error so far has needed to shrink by a factor of e."""

    def __init__(self) -> None:
        self.slowness, self.longest, self.length = 1.0, GROWTH, 1.0

    def leap(self, first: Statistics, second: Statistics, third: Statistics) -> Statistics | None:
        """s₀ + 2α r + α² v, with r = s₁ − s₀, v = s₂ − 2s₁ + s₀ and α = |r| / |v|, if that skips a step."""
        change, bend = second + first * -1.0, third + second * -2.0 + first
        ratio = _norm(change) / (_norm(bend) + 1e-300)
        self.slowness, self.length = max(self.slowness, ratio), min(ratio, self.longest)
        if self.length < 2:
            return None

        def with_sign(leapt: Array, early: Array, late: Array) -> Array:
            """A count that is falling towards zero must not pass it."""
            return np.where((early >= 0) & (late >= 0) & (leapt < 0), late / self.length, leapt)

        return jax.tree.map(
            with_sign, first + change * (2 * self.length) + bend * self.length**2, first, third
        )

    def judge(self, has_gained: bool) -> bool:
        if not has_gained:
            self.longest = max(self.length / GROWTH, 2.0)
        elif self.length == self.longest:
            self.longest *= GROWTH
        return has_gained
