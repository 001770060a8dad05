"""Terms and families that a check of fit says are worth a try. The evidence accepts or rejects each."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from ...models.emissions import kinds
from ...models.emissions.columns import Options, Sample
from ...models.emissions.gaussian.spread import measure
from ...models.emissions.terms import piles_of
from ...models.emissions.terms.piles import with_sparse_piles, without_piles
from ...models.emissions.terms.rounding import FEWEST_LEVELS
from ...models.tree import Array
from ..background.effects import Effects
from ..posterior import checks
from ..posterior.decode import memberships
from ..posterior.fit import Fit
from .rule import HOLDS
from .trials import Trial, Trials

COUNTS = ("poisson", "negative-binomial")

SMALL = 0.05
"""A state with a smaller share of the rows may only hold outliers."""


def moments_in_use(fit: Fit) -> tuple[Float[Array, " C"], Float[Array, "C d"], Float[Array, "C d"]]:
    """The rows, the means and the variances of the components in use, in the data's units."""
    family, own = fit.in_data_units.split()[1], fit.statistics
    rows = fit.model.emission.occupancy(own.rows, own.emission).ravel()
    mean, spread = family.mean, family.covariance()
    spread = np.diagonal(spread, 0, -2, -1) if spread.ndim > mean.ndim else spread
    holds = rows >= min(HOLDS, rows.max())
    return rows[holds], mean.reshape(len(rows), -1)[holds], spread.reshape(len(rows), -1)[holds]


def _of_family(trial: Trial, *names: str) -> Bool[Array, " d"]:
    return np.isin(trial.options.families, names)


def _has_collapsed(fit: Fit, sample: Sample) -> bool:
    """Whether a fit has gained by narrowing a component onto rows that share a value."""
    holds = fit.model.emission.occupancy(fit.statistics.rows, fit.statistics.emission) >= HOLDS
    collapsed = fit.emission.split()[1].is_collapsed(sample.mapped(fit.scaling.apply))
    return bool((holds & collapsed.reshape(holds.shape)).any())


def _rerun(trials: Trials, trial: Trial, options: Options) -> Trial:
    again = trials.run(options)
    again.search.choices = trial.search.choices
    return again


def with_marks(trials: Trials, trial: Trial) -> Trial:
    """Where some rows are rounded to steps that are wide against a state, each step is a pile."""
    options = replace(trial.options, marks=True)
    marks = set(piles_of(trials.sample, options)) - set(piles_of(trials.sample, trial.options))
    for column in {mark.column for mark in marks}:
        steps = np.diff(sorted(mark.value for mark in marks if mark.column == column))
        if moments_in_use(trial.search.best)[2][:, column].min() < steps.min(initial=np.inf) ** 2 / 4:
            return _rerun(trials, trial, options)
    return trial


def with_rounding(trials: Trials, trial: Trial) -> Trial:
    """Rounding is how the data were recorded, so it is modelled as closely as the estimates need.

    Intervals go with levels alone, so lags that the bound chose must beat those too.
    """
    if trials.request.prior is not None and not trials.request.is_point:
        return trial
    if _has_collapsed(trial.search.best, trials.sample):
        trial = _rerun(trials, trial, replace(trial.options, rounded=True))
    if trials.request.order not in (0, "auto") or trial.options.covariates or not trials.plan.settings.tol:
        return trial
    (rows, _, variances), (scaling, _, step, blur) = moments_in_use(trial.search.best), measure(trials.sample)
    step, blur = step * scaling.unit, blur * scaling.unit
    # A variance is known to within √(2 / n) of itself. The middles of the intervals add step² / 12 to it.
    is_bent = ((step**2 / 12 + blur**2) / variances > np.sqrt(2 / rows)[:, None] / 2).any(0)
    is_bent |= trial.options.rounded
    for column in np.flatnonzero(is_bent & (step > 0) & _of_family(trial, "gaussian")):
        if len(trials.sample.levels(int(column))) >= FEWEST_LEVELS:
            levels = trials.challenge(trial, replace(trial.options, intervals=True, order=0), afresh=False)
            return _better(trial, levels) if trial.options.order else levels
    return trial


def place_piles(trials: Trials, trial: Trial) -> None:
    """In a mixture the bound may not care which state holds a pile. It then goes to the nearest."""
    search, piles = trial.search, piles_of(trials.sample, trial.options)
    fit, rows = search.best, search.data.sample.rows
    if not piles or not fit.model.is_independent or trial.options.n_mix > 1 or rows.known is not None:
        return
    shares, used = memberships(search.data.sample, fit.model, fit.potentials), fit.statistics.rows >= HOLDS
    values = rows.values[:, : len(trials.sample.names)]
    is_piled = (np.isnan(without_piles(values, piles)) & ~np.isnan(values)).any(1)
    _, means, variances = moments_in_use(fit)
    distances = np.nansum((values[is_piled][:, None] - means) ** 2 / variances + np.log(variances), -1)
    nearest = np.flatnonzero(used)[distances.argmin(1)]
    if (1 - shares[is_piled, nearest]).sum() >= HOLDS:
        labels = shares.argmax(1)
        labels[is_piled] = nearest
        search.prefer(fit.model if fit.point else with_sparse_piles(fit.model), labels)


def _better(trial: Trial, other: Trial) -> Trial:
    return other if other.evidence > trial.evidence else trial


def with_families(trials: Trials, trial: Trial, misfits: list[checks.Misfit]) -> Trial:
    """Other families for the columns that do not fit, each keeping what the earlier ones won."""
    symptoms = {
        kind: [each.column for each in misfits if each.kind == kind] for kind in ("ties", "skew", "tails")
    }
    is_mixture = trials.request.specification.structure.is_local
    for change in kinds.remedies(trials.sample, is_mixture, **symptoms):
        before = trial.options.families
        if isinstance(trials.baseline, Effects) and set(change.values()) != {"student"}:
            # The effects were taken out as those of the families that the columns have now.
            continue
        if set(change.values()) == {"student"}:
            change = {column: name for column, name in change.items() if before[column] == "gaussian"}
        families = tuple(change.get(column, name) for column, name in enumerate(before))
        takes_student = trial.options.covariance_type in ("full", "diag")
        if families != before:
            kind = trial.options.covariance_type if takes_student or "student" not in families else "full"
            options = replace(trial.options, families=families, order=0, covariance_type=kind, is_remedy=True)
            trial = _better(trial, trials.challenge(trial, options, afresh=False))
    return trial


def _rows_of_stray_states(trial: Trial) -> float:
    """Of the small states that are wide, have tails or have too few rows for a width."""
    rows, _, variances = moments_in_use(trial.search.best)
    is_real = _of_family(trial, "gaussian", "student")
    is_wide = (variances > 4 * variances[rows.argmax()])[:, is_real].any(1)
    is_wide |= "student" in trial.options.families
    return float(rows[(rows < SMALL * rows.sum()) & (is_wide | (rows < 2 + is_real.sum()))].sum())


def with_outliers(trials: Trials, trial: Trial, has_tails: bool) -> Trial:
    """Tried for heavy tails or stray states, and as a flat density if many rows still stray.

    They take the place of any lags that the bound chose, which may only have bridged the outliers.
    """
    options = trial.options
    if (
        trials.request.order not in (0, "auto")
        or options.covariates
        or options.n_mix > 1
        or not _of_family(trial, "gaussian", "student").any()
    ):
        return trial

    def tried(leader: Trial, is_flat: bool) -> Trial:
        own = replace(leader.options, outliers=True, has_flat_outliers=is_flat, order=0)
        other = trials.challenge(leader, own, afresh=leader.options.order > 0)
        # States with lags are no start for levels, and outliers draw a fresh start's centres. Splits mend it.
        return _better(leader, other.polished(leader) if leader.options.order else other)

    if has_tails or _rows_of_stray_states(trial):
        trial = tried(trial, False)
    return tried(trial, True) if _rows_of_stray_states(trial) >= checks.FEWEST_ROWS else trial


def without_tails(trials: Trials, trial: Trial, plain: Options) -> Trial:
    """Another family may have won only by the outliers, which now have a term of their own."""
    if trial.options.families == plain.families:
        return trial
    own = replace(plain, outliers=True, has_flat_outliers=trial.options.has_flat_outliers, order=0)
    return _better(trial, trials.challenge(trial, own, afresh=False))


def without_correlations(trials: Trials, trial: Trial, plain: Options) -> Trial:
    """Correlations may have won only by the outliers, and categories only by not paying for correlations."""
    is_recoded = plain.intervals and "categorical" in set(trial.options.families) - set(plain.families)
    options = plain if is_recoded else trial.options
    is_due = is_recoded or (options.outliers and "covariance" in trial.search.choices)
    if not (is_due and options.chosen) or options.covariance_type == "diag":
        return trial
    other = trials.challenge(trial, replace(options, covariance_type="diag"), afresh=not is_recoded)
    other.polished(trial.polished())
    other.search.choices |= {"covariance": "diag", "covariance_lead": other.evidence - trial.evidence}
    return _better(trial, other)


def _has_excess_zeros(trials: Trials, trial: Trial, column: int) -> bool:
    """Whether a column has zeros that only a state of their own, or none, would give."""
    rows, means, _ = moments_in_use(trial.search.best)
    zeros = np.average(trials.sample.values[:, column] == 0, weights=trials.sample.weight)
    expected = np.average(np.exp(-means[:, column].clip(0)) * (means[:, column] > 0.5), weights=rows)
    return means[:, column].max() > 0.5 and zeros > expected + 3 * np.sqrt(
        (expected + 1 / rows.sum()) / rows.sum()
    )


def with_dropouts(trials: Trials, trial: Trial) -> Trial:
    """Tried for counts with too many zeros. Where vbem chose their family, it tries both that count."""
    asked, found = trials.request.specification.families, trial.options.families
    columns = [
        column
        for column, name in enumerate(found)
        if (name in COUNTS or (asked[column] == "auto" and "count" in kinds.kind_of(trials.sample, column)))
        and _has_excess_zeros(trials, trial, column)
    ]
    choices = (
        tuple(
            family if column in columns and asked[column] != name else name
            for column, name in enumerate(found)
        )
        for family in COUNTS
    )
    for families in dict.fromkeys(choices) if columns else ():
        trial = _better(
            trial, trials.challenge(trial, replace(trial.options, families=families, dropouts=True))
        )
    return trial
