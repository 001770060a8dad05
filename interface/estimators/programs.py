"""A NumPyro program of the user's own, fitted and sized by the code that fits vbem's."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ...inference.generic import bounds, own
from ...inference.generic.methods import NUTS, SVI, settings_of
from ...inference.posterior import states
from ...inference.posterior.fit import Outcome
from ...inference.posterior.weighting import Estimate
from ...inference.selection.ascent import climb
from ...inference.selection.rule import TIE, chosen, verdicts
from ...inference.sites.posterior import Posterior
from ...inference.sites.target import Target
from ...models.programs.joint import Values
from ...models.tree import Array
from ..reporting import arviz, arviz_programs, summaries
from .program_calls import bound_to, renewed

LABEL_DRAWS = 200
"""Gives a membership to about 0.01, at the cost of as many iterations."""


def _spaced(values: Values, count: int) -> Values:
    index = np.linspace(0, len(next(iter(values.values()))) - 1, count).astype(int)
    return {name: each[index] for name, each in values.items()}


@dataclass(frozen=True, eq=False, repr=False)
class ProgramFit:
    """A fitted NumPyro program: what `fit_program` and `select_size` return.

    The methods that give states take nothing, for the rows that were fitted; or new rows; or new values of
    all the program's arguments, except the size that `select_size` chose. They give one state for each
    label, site after site and sequence after sequence, from 200 draws.

    Attributes
    ----------
    draws : dict
        The values of each continuous or deterministic site, shaped (chain, draw, …). Where states are
        exchangeable, each means the same in all draws. Mean field is too narrow, so the draws of "auto" and
        "vbem" are corrected when first read, by annealing to the posterior with the labels summed out.
    closed_form : tuple of str
        The sites that were updated in closed form. SVI and NUTS have none.
    outcome : str
        How the fit ended, such as "converged".
    elbo_trace : array or None
        The method's own bound after each iteration. NUTS has none.
    size : int or None
        The size that `select_size` chose.
    selection : DataFrame or None
        A row for each size that it tried, with its bound `elbo`, its `evidence` and its probability `q`.
    """

    _call: partial
    _posterior: Posterior
    size: int | None = field(default=None, kw_only=True)
    selection: pd.DataFrame | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"ProgramFit({', '.join(self._posterior.values)}; {self.outcome})"

    @property
    def outcome(self) -> Outcome:
        return self._posterior.outcome

    @property
    def closed_form(self) -> tuple[str, ...]:
        return self._posterior.closed_form or ()

    @property
    def elbo_trace(self) -> Float[Array, " iterations"] | None:
        return None if self._posterior.trace is None else np.array(self._posterior.trace)

    def _by_chain(self, values: Values) -> Values:
        """With the sites that follow from these."""
        joint, seed, chains = self._posterior.target.joint, self._posterior.seed, self._posterior.n_chains
        if joint.deterministic or joint.imputed:
            values = values | states.derived_sites(joint.at_values(values).values, seed, joint=joint)
        return {name: x.reshape(chains, len(x) // chains, *x.shape[1:]) for name, x in values.items()}

    @cached_property
    def _mean_field_draws(self) -> Values:
        """The method's own, uncorrected."""
        return self._by_chain(self._posterior.values)

    @cached_property
    def _values(self) -> Values:
        posterior = self._posterior
        if posterior.closed_form is None:
            return posterior.values
        if not posterior.corrected.is_trusted:
            message = 'The draws may be too narrow, since their correction did not mix. Use method="nuts".'
            warnings.warn(message, ConvergenceWarning, 5)
        return posterior.target.values(posterior.corrected.draws)

    @cached_property
    def draws(self) -> Values:
        return self._by_chain(self._values)

    @property
    def _log_weights(self) -> Float[Array, " S"]:
        if self._posterior.log_weights is None:
            raise ValueError("NUTS has no q to score. Call evidence(), or fit by another method for a bound.")
        return self._posterior.log_weights()

    def elbo(self, n_importance: int = 1) -> Estimate:
        """The bound of the method's own q with the labels summed out, and its standard error.

        With `n_importance` above 1, the importance-weighted one.
        """
        return bounds.bound_of(self._log_weights, n_importance)

    def evidence(self) -> Estimate:
        """The log evidence and its standard error, by annealed importance sampling from the fit.

        It includes the other labellings of the states, so it compares between programs and methods.
        """
        return self._posterior.evidence[0]

    @property
    def khat(self) -> float:
        """PSIS k-hat of the method's own q. Above 0.7 that misses much of the posterior."""
        return arviz.pareto_shape(self._log_weights)

    def to_arviz(self) -> Any:
        """The posterior with sampled labels, the prior, both predictives, the data and the log likelihood.

        Plates are dimensions. Rows that share a label have one term of the log likelihood.
        """
        return arviz_programs.export(self._posterior, self._values)

    def _target(self, args: tuple, keywords: dict[str, Any], lengths: ArrayLike | None) -> Target:
        target = self._posterior.target
        if not target.units:
            raise ValueError(
                "The program has no states: it has no Categorical or Bernoulli label, and observes no "
                "HiddenBlocks, HiddenChain or MixtureSameFamily."
            )
        if not args and not keywords and lengths is None:
            return target
        return renewed(self._call, int(self.size is not None), target, args, keywords, lengths)

    @cached_property
    def _aligned(self) -> tuple[Values, states.Orders | None]:
        """Some of the method's own draws. Only a sampler's may have to be relabelled."""
        some, joint = _spaced(self._posterior.values, LABEL_DRAWS), self._posterior.target.joint
        return some, states.orders(joint, joint.at_values(some).values) if self._posterior.record else None

    def _labelling(self, target: Target) -> tuple[Int[Array, " n"], Float[Array, "n K"]]:
        (some, orders), joint = self._aligned, target.joint
        found = states.labelling(joint.at_values(some).values, orders, joint=joint)
        size = max(shares.shape[1] for _, shares in found)
        parts = [
            (path[units.rows], np.pad(shares[units.rows], [(0, 0), (0, size - shares.shape[1])]))
            for (path, shares), units in zip(found, target.units, strict=True)
        ]
        return np.concatenate([path for path, _ in parts]), np.concatenate([shares for _, shares in parts])

    def predict(self, *args: Any, lengths: ArrayLike | None = None, **keywords: Any) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for a chain, the best path."""
        return self._labelling(self._target(args, keywords, lengths))[0]

    def predict_proba(
        self, *args: Any, lengths: ArrayLike | None = None, **keywords: Any
    ) -> Float[Array, "n K"]:
        """The probability of each state for each row, given all the rows."""
        return self._labelling(self._target(args, keywords, lengths))[1]

    def segments(self, *args: Any, lengths: ArrayLike | None = None, **keywords: Any) -> pd.DataFrame:
        """The stays along the best path."""
        target = self._target(args, keywords, lengths)
        return summaries.segments(
            self._labelling(target)[0], np.concatenate([u.lengths for u in target.units])
        )

    def forecast(
        self, *args: Any, n_steps: int | None = None, n_draws: int = 200, random_state: int | None = 0
    ) -> tuple[Float[Array, "draws steps d"], Int[Array, "draws steps"]]:
        """Draws of the rows after the last sequence, and of their states. `n_steps` may end the `args`."""
        if n_steps is None and args:
            args, n_steps = args[:-1], args[-1]
        if not isinstance(n_steps, int | np.integer) or min(n_steps, n_draws) < 1:
            raise ValueError("forecast needs n_steps, and at least one step and one draw.")
        target, fitted = self._target(args, {}, None), self._posterior.target.joint
        if not target.joint.hidden:
            raise ValueError(
                "A program with label sites does not say how to go on beyond its rows. Append rows that its "
                "obs_mask hides and call predict_proba, or write it with vbem.HiddenChain."
            )
        draws, seed = _spaced(self._values, n_draws), int(np.random.default_rng(random_state).integers(2**31))
        # The first of the method's own draws numbers the states, as it does in `predict`.
        values = [fitted.at_values(each).values for each in (_spaced(self._posterior.values, 1), draws)]
        orders = states.orders(fitted, np.concatenate(values))[target.no_labels[-1].labels.shape[1]][1:]
        subject = states.Subject(target.joint.program, target.joint.hidden[-1])
        return states.forecast(draws, orders, seed, subject=subject, n_steps=int(n_steps))


def _warn_of_failure(posterior: Posterior, max_iter: int) -> None:
    if posterior.outcome is Outcome.OUT_OF_ITERATIONS:
        message = f"The fit had not converged after max_iter={max_iter} iterations. Raise it."
    elif posterior.stuck:
        message = (
            f"The fit failed: the site {posterior.stuck[0]!r} has no finite update. Give it a proper prior, "
            "and check that the program takes no logarithm or root of zero."
        )
    elif posterior.outcome is Outcome.BOUND_FELL:
        message = 'The fit failed: fresh draws do not confirm its bound. Use method="nuts".'
    else:
        return
    warnings.warn(message, ConvergenceWarning, 3)


def fit_program(
    program: Callable[..., Any],
    *args: Any,
    method: str | SVI | NUTS = "auto",
    start: dict[str, ArrayLike] | None = None,
    n_init: int = 1,
    max_iter: int = 1000,
    random_state: int | None = 0,
    **keywords: Any,
) -> ProgramFit:
    """Fit a NumPyro program of your own.

    Parameters
    ----------
    program : function
        Its labels are `Categorical` or `Bernoulli` sites, or lie within a `HiddenBlocks`, `HiddenChain` or
        `MixtureSameFamily`. Every method sums them out. Its other hidden sites must be continuous.
    *args, **keywords
        The program's arguments. Tables reach it as arrays.
    method : "auto", "vbem", "svi", "nuts", SVI or NUTS
        "auto" updates each site in closed form if it has one, and otherwise by gradients. "vbem" raises a
        `ValueError` that names the sites which have none. SVI and NUTS start from the fit of "auto".
    start : dict, optional
        First values of any of the continuous sites. Without it, the fit is the best from eight starts,
        which come from the data and the prior.
    n_init : int
        Multiplies the number of starts.
    max_iter : int
        The most iterations of each run.
    random_state : int, optional
        The same seed gives the same result.

    Returns
    -------
    ProgramFit

    Notes
    -----
    Subsampled plates are scored on all their rows. A hidden site's support may depend on another site. An
    observed site's may do so only if it always holds the data. With an `ImproperUniform` site the bound is
    no evidence, and ArviZ gets no prior.
    """
    settings, call = settings_of(method), partial(lambda *a, **k: program(*a, **k), *args, **keywords)
    if settings is None and method not in ("auto", "vbem"):
        raise ValueError(
            f'method must be "auto", "vbem", "svi", "nuts", vbem.SVI(...) or vbem.NUTS(...), not {method!r}.'
        )
    if min(n_init, max_iter) < 1:
        raise ValueError("n_init and max_iter must be at least 1.")
    if isinstance(settings, SVI) and settings.batch_size:
        raise ValueError("batch_size serves only vbem's own models.")
    values = {name: np.asarray(value, float) for name, value in (start or {}).items()}
    rng = np.random.default_rng(random_state)
    posterior = own.fit(bound_to(call), settings or method, values, n_init, max_iter, rng)
    _warn_of_failure(posterior, max_iter)
    return ProgramFit(call, posterior)


def select_size(
    program: Callable[..., Any],
    sizes: Iterable[int],
    *args: Any,
    start: Callable[[int], dict[str, ArrayLike]] | None = None,
    exchangeable: bool = True,
    **options: Any,
) -> ProgramFit:
    """Fit `program(size, *args)` at growing sizes, until two in a row gain nothing, and keep the best.

    That is the smallest size whose `evidence` lies within three nats, or odds of twenty, of the highest.

    Parameters
    ----------
    program : function
        A NumPyro program whose first argument is the size.
    sizes : list of int
        Those to try.
    *args
        The program's other arguments.
    start : function, optional
        Takes a size, and returns first values of any of the sites.
    exchangeable : bool
        Whether to count the other labellings of the states, as `ProgramFit.evidence` does. They add ln K!
        if the program treats all states alike, and nothing if it orders them.
    **options
        For `fit_program`, with any `method` but NUTS.

    Returns
    -------
    ProgramFit
        With `size` and `selection`.
    """
    sizes = sorted(set(sizes))
    if not sizes or isinstance(settings_of(options.get("method")), NUTS):
        raise ValueError(
            "select_size needs at least one size, and VBEM or SVI, since NUTS gives no bound to compare."
        )
    fits: dict[int, ProgramFit] = {}
    evidence: dict[int, float] = {}
    rows: list[dict[str, Any]] = []

    def evidence_at(size: int) -> float:
        fit = fit_program(program, size, *args, start=start(size) if start else None, **options)
        posterior = replace(fit._posterior, size=size)
        fits[size], ((value, error), modes) = ProgramFit(fit._call, posterior), posterior.evidence
        bound = (
            Estimate(posterior.trace[-1], 0.0) if posterior.closed_form and posterior.trace else fit.elbo()
        )
        evidence[size] = value if exchangeable else value - modes
        rows.append(
            {
                "size": size,
                "elbo": bound.value,
                "standard_error": bound.standard_error,
                "correction": modes if exchangeable else 0.0,
                "evidence": evidence[size],
                "evidence_error": error,
                "outcome": str(fit.outcome),
            }
        )
        return evidence[size]

    climb(sizes, evidence_at, TIE)
    size, decided = chosen(evidence, TIE), verdicts(evidence, TIE)
    if fits[size]._posterior.target.joint.is_improper:
        warnings.warn(
            "The program has an improper prior, so its evidence may not compare between sizes.", stacklevel=2
        )
    return replace(
        fits[size], size=size, selection=pd.DataFrame([row | decided[row["size"]] for row in rows])
    )
