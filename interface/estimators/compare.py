"""One model fitted by several methods, and an account of how the answers differ."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ...inference.generic import bounds
from ...inference.generic.methods import NUTS, SVI, settings_of
from ..reporting import arviz
from .base import Estimator
from .contenders import Contender, OfEstimator, OfProgram

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_IMPORTANCE = 50
"""Leaves twenty groups in a thousand draws, from which to take a standard error."""

OVERCONFIDENT = 0.8
"""A spread this much too small turns a 90% interval into an 81% one, and is well beyond the draws' noise."""

HIGHEST_KHAT = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Print it to see the table and the notes.

    Attributes
    ----------
    table : DataFrame
        A row for each method, with the columns below. "vbem" is the plain mean-field posterior, and
        "vbem corrected" the one that `summary` shows.
    parameters : DataFrame
        For each method, state and parameter: its posterior `mean` and `sd`, its `shift` and its
        `spread_ratio`. States are numbered as by the reference.
    reference : str
        The method against which the others are measured.
    notes : tuple of str
        What deserves attention: a spread ratio below 0.8 against NUTS, a high k-hat, or differing sizes.
    fits : dict
        Each method's fitted estimator or `ProgramFit`.

    Notes
    -----
    The columns of `table` are:

    elbo, elbo_error
        The bound with the labels summed out, and its standard error. Empty for NUTS and the correction.
    importance_bound, importance_error
        A tighter bound, from groups of 50 draws.
    khat
        Above 0.7, the fit's tails are lighter than the posterior's.
    held_out
        The log density a row of data that a second fit did not see: random rows of a mixture, or the end of
        each sequence.
    seconds, compile_seconds
        The wall time of the fit without compilation, and of the compilation.
    in_use, agreement
        The states in use, and the share of rows that are labelled as by the reference.
    largest_shift
        The largest difference of posterior means, in the reference's standard deviations.
    spread_ratio, least_spread_ratio
        The median and the least ratio of posterior standard deviations to the reference's.
    """

    table: pd.DataFrame
    parameters: pd.DataFrame
    reference: str
    notes: tuple[str, ...]
    fits: dict[str, Any]

    def __repr__(self) -> str:
        table = self.table.astype(object).T.map(
            lambda value: f"{value:.3f}" if type(value) is float else value
        )
        return "\n".join([table.replace("nan", "-").to_string(), "", *self.notes])

    def plot(self) -> "Figure":
        """The bounds, times, held-out densities and k-hats, and each parameter against the reference."""
        from ..reporting import plot_comparison

        return plot_comparison.draw(self.table, self.parameters, self.reference)


def _named(methods: Iterable[Any] | Mapping[str, Any], closed: tuple[str, ...]) -> dict[str, Any]:
    def name(method: Any) -> str:
        if isinstance(method, SVI) and method.guide != "auto":
            return f"svi {method.guide}"
        return type(method).__name__.lower() if isinstance(method, SVI | NUTS) else str(method)

    pairs = (
        list(methods.items()) if isinstance(methods, Mapping) else [(name(each), each) for each in methods]
    )
    if not pairs or any(method not in closed and settings_of(method) is None for _, method in pairs):
        raise ValueError('methods must be a list of "vbem", "svi", "nuts", vbem.SVI(...) or vbem.NUTS(...).')
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Two of the methods have the same name. Pass a dict from names to methods.")
    return dict(pairs)


def _timed(make: Callable[[], Contender]) -> tuple[Contender, dict[str, float]]:
    """Fit, and tell the time that JAX spent tracing and compiling from the rest."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **kwargs: object) -> None:
        spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        began = time.time()
        contender = make()
        total = time.time() - began
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    compiling, covered = 0.0, began
    for start, end in sorted(spans):  # Spans nest.
        compiling, covered = compiling + max(end - max(start, covered), 0), max(end, covered)
    return contender, {"seconds": total - compiling, "compile_seconds": compiling}


def _bounds(contender: Contender) -> dict[str, float]:
    log_weights = contender.log_weights()
    values = (*bounds.bound_of(log_weights), *bounds.bound_of(log_weights, N_IMPORTANCE))
    names = ("elbo", "elbo_error", "importance_bound", "importance_error")
    return dict(zip(names, values, strict=True)) | {"khat": arviz.pareto_shape(log_weights)}


def _pairing(reference: Contender, other: Contender) -> tuple[dict[int, int], float]:
    """The other's state for each of the reference's that has one, and the share of rows that agree."""
    if reference.labels is None:
        return {}, np.nan
    shared = pd.crosstab(reference.labels, other.labels)
    ours, theirs = linear_sum_assignment(shared, maximize=True)
    agreement = shared.to_numpy()[ours, theirs].sum() / len(reference.labels)
    return dict(zip(shared.index[ours], shared.columns[theirs], strict=True)), float(agreement)


def _moments(contender: Contender, states: dict[int, int]) -> pd.DataFrame:
    """The posterior mean and deviation of each parameter of these states, under the reference's labels."""
    draws = pd.DataFrame(contender.quantities(states)).rename_axis(columns=["state", "parameter"])
    return draws.agg(["mean", "std"]).T.rename(columns={"std": "sd"}).query("sd > 0")


def _notes(table: pd.DataFrame, parameters: pd.DataFrame, reference: str, is_sampled: bool) -> Iterable[str]:
    yield f"Shifts, spreads and agreement are measured against {reference}."
    if not is_sampled:
        yield "Variational fits can share their errors. Add NUTS to see whether they are overconfident."
    if table["in_use"].nunique() > 1:
        yield "The methods use different numbers of states. Only the states that match are compared."
    for name, row in table.iterrows():
        ratios = parameters.loc[name, "spread_ratio"]
        if is_sampled and (narrow := ratios[ratios < OVERCONFIDENT]).size:
            state, parameter = narrow.idxmin()
            yield (
                f"{name} is overconfident in {narrow.size} of {ratios.size} parameters. At worst, for "
                f"{parameter}{f' of state {state}' * bool(state != '')}, "
                f"its spread is {narrow.min():.2f} times that of {reference}."
            )
        if row["khat"] > HIGHEST_KHAT:
            yield f"{name} has k-hat {row['khat']:.2f}: its tails are lighter than the posterior's."


def compare(
    estimator: Estimator | Callable[..., Any],
    *args: Any,
    methods: Iterable[Any] | Mapping[str, Any] = ("vbem", "svi"),
    held_out: float = 0.2,
    **keywords: Any,
) -> Comparison:
    """Fit one model by several methods, and say how the answers differ.

    Parameters
    ----------
    estimator : GMM, HMM, IHMM or NumPyro program
        What to fit. An estimator is copied for each method.
    *args, **keywords
        For an estimator, `X` and perhaps `lengths`. For a program, its arguments.
    methods : list, or dict from your own names
        Each is "vbem", "svi", "nuts", an `SVI` or a `NUTS`, or for a program "auto". The reference is NUTS
        if it is among them, and else the first.
    held_out : float
        Each method is fitted once more without this share of the rows, and scored on them. 0 skips that.
        A program needs `HiddenBlocks` or `HiddenChain` for it.

    Returns
    -------
    Comparison
    """
    if not (isinstance(estimator, Estimator) or (callable(estimator) and not isinstance(estimator, type))):
        raise TypeError(
            f"compare takes a GMM, HMM, IHMM or NumPyro program first, not {type(estimator).__name__}."
        )
    if not 0 <= held_out < 1:
        raise ValueError("held_out is a share of the rows, from 0 to below 1.")
    kind: Callable[..., Contender] = OfEstimator if isinstance(estimator, Estimator) else OfProgram
    closed = ("vbem",) if kind is OfEstimator else ("vbem", "auto")
    named = _named(methods, closed)
    sampled = [name for name, method in named.items() if isinstance(settings_of(method), NUTS)]
    reference, found = [*sampled, *named][0], {}
    fits: dict[str, Contender] = {}
    for name, method in named.items():
        fit, times = _timed(
            partial(kind, method, next(iter(fits.values()), None), estimator, *args, **keywords)
        )
        fits[name], found[name] = fit, {} if name in sampled else _bounds(fit)
        in_use = np.nan if fit.labels is None else len(np.unique(fit.labels))
        found[name] |= {"held_out": fit.held_out(held_out), **times, "in_use": in_use}
        if method in closed:
            fits[other := f"{name} corrected"], more = _timed(fit.corrected)
            spent = {key: times[key] + more[key] for key in times}
            found[other] = {"held_out": fits[other].held_out(held_out), **spent, "in_use": in_use}

    truth, tables = _moments(fits[reference], _pairing(fits[reference], fits[reference])[0]), {}
    for name, fit in fits.items():
        states, agreement = _pairing(fits[reference], fit)
        own = _moments(fit, states)
        own["shift"], own["spread_ratio"] = (
            (own["mean"] - truth["mean"]) / truth["sd"],
            own["sd"] / truth["sd"],
        )
        tables[name] = own
        found[name] |= {
            "agreement": agreement,
            "largest_shift": own["shift"].abs().max(),
            "spread_ratio": own["spread_ratio"].median(),
            "least_spread_ratio": own["spread_ratio"].min(),
        }
    columns = dict.fromkeys(["elbo", "elbo_error", "importance_bound", "importance_error", "khat"], np.nan)
    table = pd.DataFrame([columns | row for row in found.values()], pd.Index(list(found), name="method"))
    parameters = pd.concat(tables, names=["method"])
    notes = tuple(_notes(table, parameters, reference, bool(sampled)))
    return Comparison(table, parameters, reference, notes, {name: each.fit for name, each in fits.items()})
