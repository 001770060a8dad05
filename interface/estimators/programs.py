"""A NumPyro program of the user's own, fitted and sized by the code that fits vbem's."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from math import lgamma
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Unit
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from ...inference.compiled import compiled, exact
from ...inference.generic import bounds, guides, nuts, svi
from ...inference.generic.methods import NUTS, SVI, settings_of
from ...inference.selection.ascent import chosen, climb
from ...inference.vbem.loop import Outcome
from ...models.tree import Array
from ..reporting import arviz

Program = Callable[..., Any]


def _sites(program: Program, values: dict[str, Array], key: Array) -> dict[str, dict]:
    return handlers.trace(handlers.substitute(handlers.seed(program, key), values)).get_trace()


def _is_data(site: dict) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)


@compiled("program")
def _simulate(draws: dict[str, Array], *, program: Program) -> dict[str, dict[str, Array]]:
    def groups(values: dict[str, Array], key: Array) -> dict[str, dict[str, Array]]:
        data = {name: site for name, site in _sites(program, values, key).items() if _is_data(site)}
        prior_key, *keys = jax.random.split(key, len(data) + 1)
        return {
            "prior": {
                name: site["value"] for name, site in _sites(program, {}, prior_key).items() if name in values
            },
            "posterior_predictive": {name: data[name]["fn"].sample(keys.pop()) for name in data},
            "log_likelihood": {name: site["fn"].log_prob(site["value"]) for name, site in data.items()},
        }

    shape = next(iter(draws.values())).shape[:2]
    return jax.vmap(jax.vmap(groups))(draws, jax.random.split(jax.random.key(0), shape))


@compiled("program")
def _observed(*, program: Program) -> dict[str, Array]:
    return {
        name: site["value"] for name, site in _sites(program, {}, jax.random.key(0)).items() if _is_data(site)
    }


@dataclass(frozen=True, eq=False, repr=False)
class ProgramFit:
    """What `fit_program` and `select_size` return.

    `draws` holds each site's values, shaped (chain, draw, …), and `elbo_trace` SVI's bound after each
    iteration. `select_size` adds the `size` that it chose, and a row of `selection` for each that it tried.
    """

    draws: dict[str, Array]
    outcome: Outcome
    elbo_trace: Array | None = None
    size: int | None = None
    selection: pd.DataFrame | None = None
    _program: Program = field(kw_only=True)
    _record: dict[str, Array] = field(kw_only=True)

    def __repr__(self) -> str:
        return f"ProgramFit({', '.join(self.draws)}; {self.outcome})"

    @property
    def _log_weights(self) -> Array:
        if "log_weights" not in self._record:
            raise ValueError('NUTS has no q to score. Fit with method="svi" for a bound.')
        return self._record["log_weights"]

    def elbo(self, n_importance: int = 1) -> bounds.Estimate:
        """The bound and its standard error. With `n_importance` above 1, the importance-weighted one."""
        return bounds.bound_of(self._log_weights, n_importance)

    @property
    def khat(self) -> float:
        """PSIS k-hat. Above 0.7 the guide misses much of the posterior."""
        return bounds.pareto_shape(self._log_weights)

    def to_arviz(self) -> Any:
        """The posterior, prior, posterior predictive, data and each observed site's log likelihood."""

        def dataset(arrays: dict[str, Array], leading: tuple[str, ...]) -> Any:
            axes = {name: range(np.ndim(value) - len(leading)) for name, value in arrays.items()}
            return arviz.dataset(
                {
                    name: ((*leading, *(f"{name}_dim_{i}" for i in axes[name])), arrays[name])
                    for name in arrays
                },
                {},
            )

        drawn = {"posterior": self.draws} | _simulate(self.draws, program=self._program)
        groups = {name: dataset(arrays, arviz.DRAW) for name, arrays in drawn.items()}
        groups["observed_data"] = dataset(_observed(program=self._program), ())
        return arviz.container(groups | arviz.sampler_groups(self._record))


def _checked(program: Program, start: dict[str, ArrayLike] | None) -> dict[str, Array]:
    """The start as arrays, once it and the program's sites have been found fit for gradients."""
    values = {name: np.asarray(value, float) for name, value in (start or {}).items()}

    def check(key: Array) -> None:
        shapes = {}
        for name, site in _sites(program, {}, key).items():
            if site["type"] == "param":
                raise ValueError(
                    f"The program has the parameter {name!r}. Give it a prior with numpyro.sample."
                )
            if site["type"] == "sample" and not site["is_observed"]:
                if site["fn"].support.is_discrete:
                    raise ValueError(
                        f"{name!r} is discrete. Sum it out, with vbem.HiddenBlocks or HiddenChain."
                    )
                shapes[name] = np.shape(site["value"])
        for name, value in values.items():
            if shapes.get(name) != value.shape:
                raise ValueError(
                    f"The start has {name!r} in shape {value.shape}, but the sites are {shapes}."
                )

    with exact():
        jax.eval_shape(check, jax.random.key(0))
    return values


def fit_program(
    program: Program,
    *args: Any,
    method: str | SVI | NUTS = "svi",
    start: dict[str, ArrayLike] | None = None,
    n_init: int = 1,
    max_iter: int = 1000,
    random_state: int | None = 0,
) -> ProgramFit:
    """Fit `program(*args)`, whose latent sites are continuous, by SVI or NUTS.

    `start` gives first values to any of the sites; the others start at random. SVI keeps the best of
    `n_init` runs, each of at most `max_iter` iterations.
    """
    settings, rng, bound = settings_of(method), np.random.default_rng(random_state), partial(program, *args)
    if settings is None:
        raise ValueError(f'method must be "svi", "nuts", vbem.SVI(...) or vbem.NUTS(...), not {method!r}.')
    if min(n_init, max_iter) < 1:
        raise ValueError("n_init and max_iter must be at least 1.")
    values = _checked(bound, start)
    if isinstance(settings, NUTS):
        draws = nuts.sample(bound, (), [values] * settings.n_chains, settings, rng)
        record = {name: draws.pop(name) for name in nuts.STATISTICS}
        return ProgramFit(draws, nuts.verdict(record, draws.values()), _program=bound, _record=record)
    if settings.guide == "conjugate" or settings.warm_start or settings.batch_size:
        raise ValueError("The conjugate guide, warm_start and batch_size serve only vbem's own models.")
    problem = svi.Problem((), values, bound, guides.AUTOGUIDES.get(settings.guide, guides.full_rank))
    fits = []
    for _ in range(n_init):
        run = svi.optimize(problem, settings.learning_rate, max_iter, svi.LEAST_GAIN, rng)
        drawn = run.draw(bounds.DRAWS, rng)
        draws = {name: value[None] for name, value in drawn.sites.items()}
        trace = np.array(run.trace(bounds.bound_of(drawn.log_weights).value))
        fits.append(
            ProgramFit(draws, run.outcome, trace, _program=bound, _record={"log_weights": drawn.log_weights})
        )
    best = max(fits, key=ProgramFit.elbo)
    if best.outcome is not Outcome.CONVERGED:
        warnings.warn(
            f"SVI had not converged after max_iter={max_iter} iterations. Raise it.", ConvergenceWarning, 2
        )
    return best


def select_size(
    program: Program,
    sizes: Iterable[int],
    *args: Any,
    start: Callable[[int], dict[str, ArrayLike]] | None = None,
    exchangeable: bool = True,
    **options: Any,
) -> ProgramFit:
    """Fit `program(size, *args)` by SVI from the smallest size up, while the evidence grows.

    It takes the smallest size within three nats of the best.
    `start(size)` and the `options` go to `fit_program`.
    If the prior is `exchangeable` in the states, q covers one of K! equal modes, and ln K! is added.
    """
    sizes = sorted(set(sizes))
    if not sizes or isinstance(settings_of(options.get("method")), NUTS):
        raise ValueError(
            "select_size needs at least one size, and SVI, since NUTS gives no bound to compare."
        )
    fits: dict[int, ProgramFit] = {}
    rows = []

    def evidence_at(size: int) -> float:
        fits[size] = fit_program(program, size, *args, start=start(size) if start else None, **options)
        elbo, correction = fits[size].elbo(), lgamma(size + 1) * exchangeable
        rows.append((size, *elbo, correction))
        return elbo.value + correction

    climb(sizes, evidence_at)
    table = pd.DataFrame(rows, columns=["size", "elbo", "standard_error", "correction"])
    table["q"] = softmax(table["elbo"] + table["correction"])
    size = chosen(dict(zip(fits, table["elbo"] + table["correction"], strict=True)))
    return replace(fits[size], size=size, selection=table)
