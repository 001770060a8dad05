"""The settings of the two generic methods. An estimator takes either as `method`, or its name."""

from dataclasses import dataclass
from math import inf
from numbers import Integral

GUIDES = ("auto", "conjugate", "mean-field", "full-rank")


def _check_counts(**counts: tuple[object, int]) -> None:
    for name, (value, least) in counts.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class SVI:
    """Settings of stochastic variational inference, to pass as `method`.

    Parameters
    ----------
    guide : "auto", "conjugate", "mean-field" or "full-rank"
        The form of the posterior: that of the closed form, or NumPyro's `AutoDiagonalNormal` or
        `AutoMultivariateNormal`. "auto" is the first for vbem's models. For your own it is the last, or
        mean-field above 512 unconstrained values.
    learning_rate : float
        Adam's first step size. A Gaussian guide of your own program is fitted by Newton's method instead.
    batch_size : int, optional
        Rows in each step, where rows or blocks are independent. By default all, up to 8,192. Batches leave
        noise in the parameters, so prefer VBEM for choosing a size on large data.
    warm_start : bool
        Let VBEM choose the size, and start from its posterior. Otherwise SVI starts from a clustering.
        A program of your own always starts from its mean-field fit.

    Notes
    -----
    Under Adam, an iteration is the mean of 50 gradient steps. One that gains less than `tol` a row,
    0.02 nats or its own noise divides the rate by three, and the third such ends the run. If the bound falls,
    the run goes back one iteration at a third of the rate. The sixth fall raises a `ValueError`.

    Sizes are tried from one upwards, until two in a row gain less than three nats. VBEM still chooses among
    covariances and families, so that all methods fit one model. Other settings left to "auto" are estimated
    from the first labels, and once more from SVI's.
    """

    guide: str = "auto"
    learning_rate: float = 0.03
    batch_size: int | None = None
    warm_start: bool = False

    def __post_init__(self) -> None:
        if self.guide not in GUIDES:
            raise ValueError(f"guide must be one of {', '.join(GUIDES)}, not {self.guide!r}.")
        if not 0 < self.learning_rate < inf:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate!r}.")
        if self.batch_size is not None:
            _check_counts(batch_size=(self.batch_size, 1))


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """Settings of the No-U-Turn sampler, to pass as `method`. It is the reference for small problems.

    Parameters
    ----------
    n_chains : int
        Four is the fewest for which R-hat is commonly trusted.
    n_warmup, n_draws : int
        Of each chain. The defaults give posterior spreads to a few percent.
    target_accept : float
        The acceptance rate to which the step size adapts. Raise it if transitions diverge.

    Notes
    -----
    VBEM chooses the size, and each chain starts from a draw of its posterior. Draws are relabelled to match
    that posterior. A split R-hat above 1.05, or a divergent transition, gives a warning.

    `summary`, `sample`, `forecast` and `to_arviz` use the draws, as they do after SVI with a Gaussian guide.
    `posterior_`, `predict` and `score_samples` use the closed-form distribution with the draws' moments.
    """

    n_chains: int = 4
    n_warmup: int = 300
    n_draws: int = 500
    target_accept: float = 0.8

    def __post_init__(self) -> None:
        _check_counts(n_chains=(self.n_chains, 1), n_warmup=(self.n_warmup, 1), n_draws=(self.n_draws, 20))
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")


def settings_of(method: object) -> SVI | NUTS | None:
    """The settings that a `method` stands for, or None if it is not a generic one."""
    if isinstance(method, SVI | NUTS):
        return method
    return SVI() if method == "svi" else NUTS() if method == "nuts" else None
