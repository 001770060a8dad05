"""What a user asks of a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...models.specification import LIKELIHOOD_SHARE, Specification
from ..vbem.loop import Settings
from .rule import Plan

FLOAT32_ROWS = 50_000
"""Below this an exact iteration takes milliseconds, and float32 would save nothing worth its error."""


@dataclass(frozen=True, eq=False)
class Request:
    """`size` is fixed or, with `sweep`, the largest. The fields from `method` on are the estimators' own."""

    specification: Specification
    size: int | None
    sweep: bool
    order: int | str
    distinct: bool
    columns: Sequence[str]
    is_series: bool
    rng: Callable[[], np.random.Generator]
    method: Any
    covariance_type: str
    prior: Any
    optimize_prior: bool
    bic_penalty: float
    moves: bool
    n_init: int
    max_iter: int
    tol: float
    dtype: str
    background: bool | str = False
    random_effects: bool | str = False
    may_change_family: bool = False

    @property
    def is_point(self) -> bool:
        return self.method in ("ml", "map")

    @property
    def learns_prior(self) -> bool:
        """Whether the scale and the weight of the Gaussians' prior are estimated."""
        return self.prior is None and not self.is_point

    def plan(self, n_rows: int) -> Plan:
        float32 = self.dtype == "float32" or (self.dtype == "auto" and n_rows >= FLOAT32_ROWS)
        tune = list(self.specification.learnt)
        if self.learns_prior:
            tune.append("spread")
        if self.optimize_prior:
            tune.append("emission")
        return Plan(
            Settings(self.max_iter, self.tol, self.is_point, float32),
            sweep=self.sweep,
            resize=self.sweep and not self.specification.is_process(self.method),
            moves=self.moves,
            n_init=self.n_init,
            tune=() if self.is_point else tuple(tune),
            bic_penalty=self.bic_penalty,
            distinct=self.sweep and self.distinct,
            prior_share=LIKELIHOOD_SHARE if self.method == "ml" else 1.0,
        )
