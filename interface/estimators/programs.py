"""A NumPyro program of the user's own, fitted and sized by the code that fits vbem's."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import lgamma
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ...inference.compiled import exact
from ...inference.generic import bounds, own
from ...inference.generic.methods import NUTS, SVI, settings_of
from ...inference.posterior import alignment, states
from ...inference.posterior.fit import Outcome
from ...inference.selection.ascent import climb
from ...inference.selection.rule import TIE, chosen, verdicts
from ...models.programs.tracing import WholePlates, is_improper, trace_at
from ...models.tree import Array
from ..reporting import arviz, summaries

LABEL_DRAWS = 200
"""Gives a membership to about 0.01, at the cost of as many iterations."""


def _is_table(value: Any) -> bool:
    return isinstance(value, pd.DataFrame | pd.Series)


def bound_to(call: partial) -> Callable[[], Any]:
    """The program with its arguments, tables as arrays, and every row in each plate."""
    args = [each.to_numpy() if _is_table(each) else each for each in call.args]
    named = {name: each.to_numpy() if _is_table(each) else each for name, each in call.keywords.items()}
    return WholePlates(partial(call.func, *args, **named))


@dataclass(frozen=True, eq=False, repr=False)
class ProgramFit:
    """A fitted NumPyro program: what `fit_program` and `select_size` return.

    The methods that give states take nothing, for the rows that were fitted; or new rows; or new values of
    all the program's arguments, except the size that `select_size` chose. States come from 200 draws, each
    relabelled to agree with the first.

    Attributes
    ----------
    draws : dict
        Each site's values, shaped (chain, draw, …). They are not relabelled.
    outcome : str
        How the fit ended, such as "converged".
    elbo_trace : array or None
        The method's own bound after each iteration. NUTS has none.
    size : int or None
        The size that `select_size` chose.
    selection : DataFrame or None
        A row for each size that it tried, with its bound `elbo` and its probability `q`.
    """

    draws: dict[str, Array]
    outcome: Outcome
    elbo_trace: Array | None = None
    size: int | None = None
    selection: pd.DataFrame | None = None
    _call: partial = field(kw_only=True)
    _drawn: own.Drawn = field(kw_only=True)

    def __repr__(self) -> str:
        return f"ProgramFit({', '.join(self.draws)}; {self.outcome})"

    @property
    def _log_weights(self) -> Float[Array, " S"]:
        if self._drawn.log_weights is None:
            raise ValueError('NUTS has no q to score. Fit with method="svi" for a bound.')
        return self._drawn.log_weights()

    def elbo(self, n_importance: int = 1) -> bounds.Estimate:
        """The bound with the labels summed out, and its standard error.

        With `n_importance` above 1, the importance-weighted one.
        """
        return bounds.bound_of(self._log_weights, n_importance)

    @property
    def khat(self) -> float:
        """PSIS k-hat. Above 0.7 the guide misses much of the posterior."""
        return arviz.pareto_shape(self._log_weights)

    def to_arviz(self) -> Any:
        """The posterior, prior, posterior predictive, data, and the log likelihood of each row."""
        return arviz.export_program(bound_to(self._call), self.draws, self._drawn.record)

    @cached_property
    def _fitted(self) -> states.Subject:
        return states.Subject(bound_to(self._call))

    @cached_property
    def _aligned(self) -> tuple[dict[str, Array], Int[Array, "S K"]]:
        """Some of the draws, and how to relabel each."""
        draws = alignment.pooled(self.draws)
        index = np.linspace(0, len(next(iter(draws.values()))) - 1, LABEL_DRAWS).astype(int)
        some = {name: values[index] for name, values in draws.items()}
        return some, states.orders(self._fitted, some)

    def _subject(self, args: tuple, lengths: ArrayLike | None) -> states.Subject:
        if not args and lengths is None:
            return self._fitted
        call, x, fixed = self._call, None, self._call.args[: self.size is not None]
        if len(args) == 1:
            with exact():
                old = np.asarray(self._fitted.at({})[1])
            x = np.asarray(args[0], old.dtype if old.dtype.kind == "f" else None)

            def renewed(value: Any) -> Any:
                is_rows = np.shape(value)[:1] == old.shape[:1] and np.size(value) == old.size
                return (
                    x if is_rows and np.array_equal(np.ravel(value), old.ravel(), equal_nan=True) else value
                )

            named = {name: renewed(value) for name, value in call.keywords.items() if name != "lengths"}
            call = partial(call.func, *map(renewed, call.args), **named)
        elif args:
            call = partial(call.func, *fixed, *args, **call.keywords)
        return states.Subject(
            bound_to(call), x, None if lengths is None else tuple(np.ravel(lengths).tolist())
        )

    def predict(self, *args: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for a chain, the best path."""
        return states.labelling(*self._aligned, subject=self._subject(args, lengths))[0]

    def predict_proba(self, *args: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each state for each row, given all the rows."""
        return states.labelling(*self._aligned, subject=self._subject(args, lengths))[1]

    def segments(self, *args: Any, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """The stays along the best path."""
        with exact():
            layout = self._subject(args, lengths).at({})[0].layout
        return summaries.segments(self.predict(*args, lengths=lengths), np.array(layout.lengths))

    def forecast(
        self, *args: Any, n_steps: int | None = None, n_draws: int = 200, random_state: int | None = 0
    ) -> tuple[Float[Array, "draws steps d"], Int[Array, "draws steps"]]:
        """Draws of the rows after the last sequence, and of their states. `n_steps` may end the `args`."""
        if n_steps is None and args:
            args, n_steps = args[:-1], args[-1]
        if not isinstance(n_steps, int | np.integer) or min(n_steps, n_draws) < 1:
            raise ValueError("forecast needs n_steps, and at least one step and one draw.")
        (draws, orders), index = self._aligned, np.arange(n_draws) % LABEL_DRAWS
        draws, seed = (
            {name: values[index] for name, values in draws.items()},
            int(np.random.default_rng(random_state).integers(2**31)),
        )
        return states.forecast(
            draws, orders[index], seed, subject=self._subject(args, None), n_steps=int(n_steps)
        )


def fit_program(
    program: Callable[..., Any],
    *args: Any,
    method: str | SVI | NUTS = "svi",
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
        Its hidden sites must be continuous. `HiddenBlocks` and `HiddenChain` sum out discrete labels.
    *args, **keywords
        The program's arguments.
    method : "svi", "vbem", "nuts", SVI or NUTS
        "vbem" is the closed form. If the program has none, a `ValueError` names the site at fault.
    start : dict, optional
        First values of any of the sites, for SVI and NUTS. Without it they start from the closed form if
        there is one, and otherwise at random.
    n_init : int
        VBEM and SVI keep the best of this many runs.
    max_iter : int
        The most iterations of each run.
    random_state : int, optional
        The same seed gives the same result.

    Returns
    -------
    ProgramFit

    Notes
    -----
    Subsampled plates are scored on all their rows. A hidden site's support may depend on another site. Under
    SVI an observed site's may do so only if it always holds the data. With an `ImproperUniform` site the
    bound is no evidence, and ArviZ gets no prior.
    """
    settings, call = settings_of(method), partial(lambda *a, **k: program(*a, **k), *args, **keywords)
    if settings is None and method != "vbem":
        raise ValueError(
            f'method must be "vbem", "svi", "nuts", vbem.SVI(...) or vbem.NUTS(...), not {method!r}.'
        )
    if min(n_init, max_iter) < 1:
        raise ValueError("n_init and max_iter must be at least 1.")
    if isinstance(settings, SVI) and settings.batch_size:
        raise ValueError("batch_size serves only vbem's own models.")
    values = {name: np.asarray(value, float) for name, value in (start or {}).items()}
    drawn = own.fit(bound_to(call), settings, values, n_init, max_iter, np.random.default_rng(random_state))
    if drawn.outcome is Outcome.OUT_OF_ITERATIONS:
        warnings.warn(
            f"The fit had not converged after max_iter={max_iter} iterations. Raise it.",
            ConvergenceWarning,
            2,
        )
    trace = None if drawn.trace is None else np.array(drawn.trace)
    return ProgramFit(drawn.draws, drawn.outcome, trace, _call=call, _drawn=drawn)


def select_size(
    program: Callable[..., Any],
    sizes: Iterable[int],
    *args: Any,
    start: Callable[[int], dict[str, ArrayLike]] | None = None,
    exchangeable: bool = True,
    **options: Any,
) -> ProgramFit:
    """Fit `program(size, *args)` at growing sizes, until two in a row gain nothing, and keep the best.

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
        Whether the prior treats all states alike. A fit is then one of K! equal ones, and ln K! is added to
        its bound. Under SVI, turn it off for sticks or ordered states.
    **options
        For `fit_program`. The `method` is "svi", which takes the smallest size within three nats of the
        best, or "vbem".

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
    tie = 0.0 if options.get("method") == "vbem" else TIE

    def evidence_at(size: int) -> float:
        fit = fits[size] = fit_program(program, size, *args, start=start(size) if start else None, **options)
        trace, symmetry = fit._drawn.trace, fit._drawn.symmetry
        elbo, error = (trace[-1], 0.0) if trace and symmetry is not None else fit.elbo()
        correction = exchangeable * (lgamma(size + 1) if symmetry is None else symmetry)
        rows.append({"size": size, "elbo": elbo, "standard_error": error, "correction": correction})
        return evidence.setdefault(size, elbo + correction)

    climb(sizes, evidence_at, tie)
    size, decided = chosen(evidence, tie), verdicts(evidence, tie)
    with exact():
        if is_improper(trace_at(bound_to(fits[size]._call), {})):
            warnings.warn(
                "The program has an improper prior, so its bounds may not compare between sizes.",
                stacklevel=2,
            )
    return replace(
        fits[size], size=size, selection=pd.DataFrame([row | decided[row["size"]] for row in rows])
    )
