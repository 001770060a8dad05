"""What a user asks of a model, from which its priors are built at any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool

from .emissions import default_family
from .emissions.columns import Options, Sample, Scaling
from .emissions.covariates import Covariates
from .emissions.mixture import Mixture
from .model import Model
from .structures.base import Structure
from .tree import Array
from .weights.coefficients import PRIOR_PRECISION
from .weights.logit import Predictors
from .weights.priors import ContinuousTime, Dirichlet, InputDependent

LIKELIHOOD_SHARE = 1e-6
"""Maximum likelihood keeps this share of the prior, which keeps every parameter finite."""


@dataclass(frozen=True, eq=False)
class Specification:
    """`hyperparameters` are the fields of the `weights` and `mixing_concentration`, or "auto" to learn one.

    `families` has a name, "auto" or "covariate" for each column. `allowed` limits the moves, and a
    `time_step`, the usual time between rows, puts the chain in continuous time.
    """

    structure: Structure
    weights: type[Dirichlet]
    hyperparameters: dict[str, Any]
    n_mix: int = 1
    learns_durations: bool = False
    families: Sequence[str] = ()
    covariates: tuple[int, ...] = ()
    transition_covariates: tuple[int, ...] = ()
    class_covariates: tuple[int, ...] = ()
    allowed: Bool[Array, "K K"] | None = None
    time_step: float | None = None

    @property
    def _keeps_weights(self) -> bool:
        """Whether `weights` is still the prior of the transitions or, where there are none, of the labels."""
        if self.structure.is_local:
            return not self.class_covariates
        return not self.transition_covariates and self.time_step is None

    @property
    def learnt(self) -> list[str]:
        """The hyperparameters that are estimated on the bound."""
        names = [name for name, value in self.hyperparameters.items() if value == "auto"]
        if self.class_covariates:
            names = [name for name in names if name != "concentration"]
        return names if self._keeps_weights else [name for name in names if name == "mixing_concentration"]

    def is_process(self, method: Any) -> bool:
        """Whether the size is a mere truncation, in which spare states stay at their prior."""
        return self.weights.is_process and method != "ml" and self._keeps_weights

    def _weights(self, sample: Sample, fields: dict[str, Any], is_ml: bool) -> Dirichlet:
        def predictors(columns: tuple[int, ...]) -> Predictors:
            precision = PRIOR_PRECISION * (LIKELIHOOD_SHARE if is_ml else 1)
            return Predictors(Covariates.of(sample.of_columns(np.array(columns))), precision, columns)

        fields = fields | {"allowed": self.allowed}
        if self.class_covariates:
            fields["membership"] = predictors(self.class_covariates)
        if self._keeps_weights and not is_ml:
            return self.weights(**fields)
        is_shared = fields.pop("shared_concentration", None) is not None and not is_ml
        if self.transition_covariates:
            return InputDependent(
                **fields, predictors=predictors(self.transition_covariates), is_shared=is_shared
            )
        return (
            Dirichlet(**fields) if self.time_step is None else ContinuousTime(**fields, step=self.time_step)
        )

    def model(self, sample: Sample, size: int, options: Options, method: Any) -> tuple[Model, Scaling]:
        is_ml, starts = method == "ml", {"stickiness": 0.0 if method in ("ml", "map") else 10.0}
        fields = {
            name: float(starts.get(name, 1) if v == "auto" else v) for name, v in self.hyperparameters.items()
        }
        scaling, family = default_family(sample, options, self.class_covariates + self.transition_covariates)
        if family.order != options.order:
            raise ValueError("Only Gaussians with a full or diagonal covariance have lags. Set ar_order=0.")
        if is_ml:
            fields = dict.fromkeys(fields, LIKELIHOOD_SHARE) | {"stickiness": 0.0}
            family = family.scaled(LIKELIHOOD_SHARE)
        emission = Mixture.of(family, self.n_mix, fields.pop("mixing_concentration", 1.0))
        return Model.of_size(size, emission, self._weights(sample, fields, is_ml), self.structure), scaling
