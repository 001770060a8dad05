"""One model fitted by several methods, and an account of how the answers differ."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp
from sklearn.base import clone

from ...inference.data.rows import Rows
from ...inference.generic import bounds, observed
from ...inference.generic.methods import NUTS, SVI, settings_of
from ...models.tree import Array
from ..reporting import summaries
from . import generic
from .predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_IMPORTANCE = 50
"""Leaves twenty groups in a thousand draws, from which to take a standard error."""

OVERCONFIDENT = 0.8
"""A spread this much too small turns a 90% interval into an 81% one, and is well beyond the draws' noise."""

HIGHEST_KHAT = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. docs/svi.md describes the columns.

    `table` has a row for each method, and `parameters` one for each method and parameter, under the labels
    of the `reference` method. `notes` say in words what deserves attention. `fits` are the estimators.
    """

    table: pd.DataFrame
    parameters: pd.DataFrame
    reference: str
    notes: tuple[str, ...]
    fits: dict[str, Predictor]

    def __repr__(self) -> str:
        table = self.table.astype(object).T.map(
            lambda value: f"{value:.3f}" if type(value) is float else value
        )
        return "\n".join([table.replace("nan", "-").to_string(), "", *self.notes])

    def plot(self) -> "Figure":
        """The bounds, times, held-out densities and k-hats, and each parameter against the reference."""
        from ..reporting import plot_comparison

        return plot_comparison.draw(self)


def _named(methods: Iterable[Any] | Mapping[str, Any]) -> dict[str, Any]:
    def name(method: Any) -> str:
        if isinstance(method, SVI) and method.guide != "auto":
            return f"svi {method.guide}"
        return type(method).__name__.lower() if isinstance(method, SVI | NUTS) else str(method)

    pairs = (
        list(methods.items()) if isinstance(methods, Mapping) else [(name(each), each) for each in methods]
    )
    if not pairs or any(method != "vbem" and settings_of(method) is None for _, method in pairs):
        raise ValueError('methods must be a list of "vbem", "svi", "nuts", vbem.SVI(...) or vbem.NUTS(...).')
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Two of the methods have the same name. Pass a dict from names to methods.")
    return dict(pairs)


def _timed(estimator: Predictor, X: Any, lengths: ArrayLike | None) -> dict[str, float]:
    """Fit, and tell the time that JAX spent tracing and compiling from the rest."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **kwargs: object) -> None:
        spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        began = time.time()
        estimator.fit(X, **({"lengths": lengths} if estimator._is_series else {}))
        total = time.time() - began
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    compiling, covered = 0.0, began
    for start, end in sorted(spans):  # Spans nest.
        compiling, covered = compiling + max(end - max(start, covered), 0), max(end, covered)
    return {"seconds": total - compiling, "compile_seconds": compiling}


def _bounds(fit: Predictor, rows: Rows) -> dict[str, float]:
    log_weights = generic.log_weights(fit, rows, bounds.DRAWS)
    values = (*bounds.bound_of(log_weights), *bounds.bound_of(log_weights, N_IMPORTANCE))
    names = ("elbo", "elbo_error", "importance_bound", "importance_error")
    return dict(zip(names, values, strict=True)) | {"khat": bounds.pareto_shape(log_weights)}


def _hidden(fit: Predictor, rows: Rows, share: float) -> Bool[Array, " n"]:
    """Random rows of a mixture, or the end of each sequence from the start of a block on."""
    if not fit._is_series:
        return np.random.default_rng(0).permutation(len(rows)) < share * len(rows) // 1
    model = fit._fitted.model
    block = 1 if model.is_chain else model.duration
    return rows.steps >= np.repeat(np.ceil(rows.lengths * (1 - share) / block) * block, rows.lengths)


def _held_out(fit: Predictor, rows: Rows, share: float) -> float:
    """Nats for each hidden row, given those before it, under a second fit that never saw them."""
    hidden = _hidden(fit, rows, share)
    if not hidden.any():
        return np.nan
    seen = rows.take(np.flatnonzero(~hidden))
    fitted = clone(fit).fit(seen.values, **({"lengths": seen.lengths} if fit._is_series else {}))._fitted
    model, sites, data = fitted.model, fitted.parameter_draws(bounds.DRAWS, seed=0), fitted.data(rows)
    is_hidden = np.bincount(rows.blocks(1 if model.is_chain else model.duration), hidden) > 0
    total = np.full(is_hidden.sum(), -np.inf)
    for few in np.split(np.arange(bounds.DRAWS), 50):  # All draws by all rows would not fit in memory.
        terms = observed.log_likelihoods(data, model, jax.tree.map(lambda x, few=few: x[few], sites), True)
        total = np.logaddexp(total, logsumexp(terms[:, is_hidden], axis=0))
    return float((total - np.log(bounds.DRAWS)).sum() / hidden.sum())


def _pairing(reference: Predictor, fit: Predictor) -> tuple[dict[int, int], float]:
    """The fit's state for each of the reference's that has one, and the share of rows on which they agree."""
    shared = pd.crosstab(reference.labels_, fit.labels_)
    ours, theirs = linear_sum_assignment(shared, maximize=True)
    agreement = shared.to_numpy()[ours, theirs].sum() / len(fit.labels_)
    return dict(zip(shared.index[ours], shared.columns[theirs], strict=True)), float(agreement)


def _moments(fit: Predictor, states: dict[int, int]) -> pd.DataFrame:
    """The posterior mean and deviation of each parameter of these states, under the reference's labels."""
    quantities: dict[str, Float[Array, "draws K"]] = summaries._quantities(fit._fitted, fit._columns)
    if quantities.pop("dwell", None) is not None:
        matrices = fit._fitted.parameter_draws(summaries.DRAWS, seed=0)["transmat"]
        quantities |= {f"to[{ours}]": matrices[..., theirs] for ours, theirs in states.items()}
    draws = {(ours, name): quantities[name][:, states[ours]] for ours in states for name in quantities}
    moments = pd.DataFrame(draws).rename_axis(columns=["state", "parameter"]).agg(["mean", "std"]).T
    return moments.rename(columns={"std": "sd"}).query("sd > 0")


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
                f"{parameter} of state {state}, its spread is {narrow.min():.2f} times that of {reference}."
            )
        if row["khat"] > HIGHEST_KHAT:
            yield f"{name} has k-hat {row['khat']:.2f}: its tails are lighter than the posterior's."


def compare(
    estimator: Predictor,
    X: Any,
    lengths: ArrayLike | None = None,
    *,
    methods: Iterable[Any] | Mapping[str, Any] = ("vbem", "svi"),
    held_out: float = 0.2,
) -> Comparison:
    """Fit copies of an estimator to X by each method, and compare them after matching their labels.

    The reference is NUTS if it is among the `methods`, and else the first. For the held-out density each
    method is fitted once more, without that share of the rows; 0 skips it.
    """
    if not isinstance(estimator, Predictor):
        raise TypeError(f"compare takes a GMM, HMM or IHMM first, not {type(estimator).__name__}.")
    if not 0 <= held_out < 1:
        raise ValueError("held_out is a share of the rows, from 0 to below 1.")
    fits = {name: clone(estimator).set_params(method=method) for name, method in _named(methods).items()}
    sampled = [name for name, fit in fits.items() if isinstance(settings_of(fit.method), NUTS)]
    reference, found = [*sampled, *fits][0], {}
    for name, fit in fits.items():
        times = _timed(fit, X, lengths)
        rows = fit._read(X, lengths)
        rows = replace(rows, values=np.asarray(rows.values))
        found[name] = {} if name in sampled else _bounds(fit, rows)
        found[name] |= {"held_out": _held_out(fit, rows, held_out), **times, "in_use": fit._n_used}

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
    return Comparison(
        table, parameters, reference, tuple(_notes(table, parameters, reference, bool(sampled))), fits
    )
