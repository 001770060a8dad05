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
    """Stochastic gradient ascent on the bound with the labels summed out.

    Parameters
    ----------
    guide : "auto", "conjugate", "mean-field" or "full-rank"
        The family of the closed-form posterior, or NumPyro's Gaussian autoguides. "auto" is the first
        for vbem's models and the last for a program of your own.
    learning_rate : float
        Adam's first step size, which falls whenever the bound stalls. The default crosses a component's
        width in one iteration.
    batch_size : int, optional
        Rows in each step, where rows or blocks are independent. By default all, up to 8,192.
    warm_start : bool
        Let VBEM choose the size, and start from its posterior.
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
    """The No-U-Turn sampler, as the reference posterior for small problems.

    Parameters
    ----------
    n_chains : int
        Four is the fewest for which R-hat is commonly trusted.
    n_warmup, n_draws : int
        Of each chain. The defaults give posterior spreads to a few percent.
    target_accept : float
        The acceptance rate to which the step size adapts. Raise it if transitions diverge.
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
