"""What a user asks of a model, from which its priors are built at any size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .emissions import default_family
from .emissions.columns import Options, Sample, Scaling
from .emissions.mixture import Mixture
from .model import Model
from .structures.base import Structure
from .weights.logit import PRIOR_PRECISION, InputDependent
from .weights.priors import Dirichlet

LIKELIHOOD_SHARE = 1e-6
"""Maximum likelihood keeps this share of the prior, which keeps every parameter finite."""


@dataclass(frozen=True, eq=False)
class Specification:
    """`hyperparameters` are the fields of the `weights` and `mixing_concentration`, or "auto" to learn one.

    `families` has a name, "auto" or "covariate" for each column.
    """

    structure: Structure
    weights: type[Dirichlet]
    hyperparameters: dict[str, Any]
    n_mix: int = 1
    learns_durations: bool = False
    families: Sequence[str] = ()
    covariates: tuple[int, ...] = ()
    drivers: tuple[int, ...] = ()

    @property
    def learnt(self) -> list[str]:
        """The hyperparameters that are estimated on the bound."""
        return [name for name, value in self.hyperparameters.items() if value == "auto" and not self.drivers]

    def is_process(self, method: Any) -> bool:
        """Whether the size is a mere truncation, in which spare states stay at their prior."""
        return self.weights.is_process and method != "ml" and not self.drivers

    def model(self, sample: Sample, size: int, options: Options, method: Any) -> tuple[Model, Scaling]:
        is_ml, starts = method == "ml", {"stickiness": 0.0 if method in ("ml", "map") else 10.0}
        fields = {
            name: float(starts.get(name, 1) if v == "auto" else v) for name, v in self.hyperparameters.items()
        }
        scaling, family = default_family(sample, replace(options, drivers=self.drivers))
        if family.order != options.order:
            raise ValueError("Only Gaussians with a full or diagonal covariance have lags. Set ar_order=0.")
        if is_ml:
            fields = dict.fromkeys(fields, LIKELIHOOD_SHARE) | {"stickiness": 0.0}
            family = family.scaled(LIKELIHOOD_SHARE)
        emission = Mixture.of(family, self.n_mix, fields.pop("mixing_concentration", 1.0))
        weights = (Dirichlet if is_ml else self.weights)(**fields)
        if self.drivers:
            precisions = np.full(1 + len(self.drivers), PRIOR_PRECISION * (LIKELIHOOD_SHARE if is_ml else 1))
            weights = InputDependent(**fields, precisions=precisions)
        return Model.of_size(size, emission, weights, self.structure), scaling
