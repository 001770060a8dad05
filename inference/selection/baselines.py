"""Trials of what may lie beneath the states: a background in time, or an effect of each subject."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from jaxtyping import Float, Int
from scipy import stats
from scipy.signal import lfilter

from ...models.emissions.columns import Options
from ...models.tree import Array
from ..background.effects import LINKS, Effects
from ..background.fitting import find_background
from ..background.mixed import find_effects
from ..background.tracking import Background
from ..data.shards import SAMPLE_ROWS
from ..posterior.decode import best_path
from ..vbem.slots import capacity_for
from .remedies import moments_in_use
from .rule import HOLDS
from .trials import Trial, Trials

PARTS = ("noise", "drift", "cycle")

FEWEST_ROWS = 50
MOST_COLUMNS = 20

LEVEL = 1e-4
"""The share of clean data sets on which a check of the residuals leads to a trial."""

OVERLAP = 3.0
"""Deviations between two means."""

HEAVY_TAILS = 10
"""The degrees of freedom below which the innovations are first tried as Student-t."""


def _standardised(trials: Trials, trial: Trial) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
    """The rows less their states' means, in the columns' deviations, with zeros for gaps, and the labels."""
    fit = trial.search.best
    labels = best_path(trial.search.data, fit.model, fit.potentials)
    values, means = trials.rows.values, fit.in_data_units.mean[labels]
    if trial.options.covariates:
        given = fit.scaling.apply(np.where(np.array(trial.options.families) == "covariate", values, np.nan))
        means = fit.scaling.undo(fit.emission.filled(given, np.eye(fit.model.capacity)[labels]))
    left = values - means
    return np.nan_to_num(left / (np.sqrt(np.nan_to_num(left**2).mean(0)) + 1e-300)), labels


def _is_correlated(left: Float[Array, "n d"], labels: Int[Array, " n"], steps: Int[Array, " n"]) -> bool:
    """With the row before, with the average of some thirty, or within the states with time."""
    pasts = [lfilter([0, 1], [1, -decay], left, axis=0) for decay in (0.0, 0.97)]
    pasts.append((steps - (np.bincount(labels, steps) / np.bincount(labels).clip(1))[labels])[:, None])
    scores = [(left * past).sum(0) / np.sqrt((left**2 * past**2).sum(0) + 1e-300) for past in pasts]
    return bool(np.abs(scores).max() > stats.norm.isf(LEVEL / 2 / len(pasts) / left.shape[1]))


def _tiles(trial: Trial) -> bool:
    """Whether states look like the steps into which a drift is cut.

    Four or more overlap their neighbours, or three do that are mostly absent for half of the time at once.
    """
    fit = trial.search.best
    _, means, variances = moments_in_use(fit)
    distances = (2 * (means[:, None] - means) ** 2 / (variances[:, None] + variances)).sum(-1)
    if (overlap := (distances < OVERLAP**2).sum(1) > 1).sum() != 3:
        return bool(overlap.sum() > 3)
    labels = best_path(trial.search.data, fit.model, fit.potentials)
    absences = [
        np.diff(np.flatnonzero(labels == state), prepend=-1, append=len(labels)).max()
        for state in np.flatnonzero(fit.statistics.rows >= HOLDS)[overlap]
    ]
    return bool(np.median(absences) > len(labels) / 2)


def _subjects_differ(left: Float[Array, "n d"], subject: Array) -> bool:
    counts = np.bincount(subject)
    spreads = [(np.bincount(subject, column) ** 2 / counts.clip(1)).sum() for column in left.T]
    return bool(stats.chi2.sf(max(spreads), len(counts) - 1) < LEVEL / left.shape[1])


def _plain(trials: Trials, trial: Trial) -> Options:
    """The leader's options, without what may only have stood in for a baseline."""
    request = trials.request
    families = request.specification.families if request.may_change_family else trial.options.families
    order = 0 if isinstance(request.order, str) else request.order
    return replace(
        trial.options, families=tuple(families), order=order, is_remedy=False, intervals=False, outliers=False
    )


def _effects(trials: Trials, trial: Trial) -> Iterator[tuple[Options, Effects, float]]:
    """Under the plainest families that the request allows, and under any others that have won so far.

    Subjects who differ can make a Gaussian look skewed, and a Poisson overdispersed.
    """
    request, subject, won = trials.request, trials.rows.subjects, trial.options.families
    asked = request.specification.families
    plain = [
        "poisson" if (name, given) == ("negative-binomial", "auto") else name
        for name, given in zip(_plain(trials, trial).families, asked, strict=True)
    ]
    has_effect = np.isin(plain, list(LINKS))
    if subject[-1] < 2 or not has_effect.any() or not request.random_effects:
        return
    if request.random_effects is not True and not (
        request.sweep
        and (trial.options.order or _subjects_differ(_standardised(trials, trial)[0][:, has_effect], subject))
    ):
        return
    # Heavy tails change no effect, and are tried again on the residuals.
    others = [old if new == "student" else new for old, new in zip(plain, won, strict=True)]
    for families in dict.fromkeys([tuple(plain), tuple(others)]):
        if not set(families) & set(LINKS):
            continue
        effects, cost = find_effects(
            trials.rows, families, trial.options.covariates, trials.size, not request.sweep, trials.rng
        )
        is_remedy = request.may_change_family and families != tuple(asked)
        own = replace(_plain(trials, trial), families=families, is_remedy=is_remedy, dropouts=False)
        yield replace(own, exposure=bool(effects.are_counts.any())), effects, cost


def _backgrounds(trials: Trials, trial: Trial) -> Iterator[tuple[Options, Background, float]]:
    request, rows, asked = trials.request, trials.rows, trials.request.background
    suits = set(trial.options.families) <= {"gaussian", "student"} and len(rows) >= FEWEST_ROWS
    if asked != "auto" and asked and not suits:
        raise ValueError(
            f"A background needs {FEWEST_ROWS} rows or more, and Gaussian or Student-t columns alone."
        )
    tiles = cache(lambda: not trial.options.order and _tiles(trial))
    if asked == "auto":
        is_cheap = len(rows) <= SAMPLE_ROWS and rows.values.shape[1] <= MOST_COLUMNS
        if not (request.sweep and suits and is_cheap and request.order in (0, "auto")):
            return
        if not (trial.options.order or tiles() or _is_correlated(*_standardised(trials, trial), rows.steps)):
            return
    elif not asked:
        return
    parts = (asked,) if asked in PARTS else PARTS
    # Under a trend, a few levels too few can each fit worse than the last.
    tries_all = not request.sweep or tiles()
    found = find_background(rows, parts, trials.size, tries_all, trials.rng)
    # Noise about one level is what lags are, and they may differ among states.
    is_lags = trial.options.order and found.background.parts == ["noise"] and found.background.shares[1] == 0
    if found.background.parts and not (is_lags and asked == "auto"):
        own, takes_student = _plain(trials, trial), trial.options.covariance_type in ("full", "diag")
        if (
            found.background.dof < HEAVY_TAILS
            and request.may_change_family
            and request.sweep
            and takes_student
        ):
            own = replace(own, families=("student",) * len(own.families), is_remedy=True)
        yield own, found.background, found.cost


def candidates(trials: Trials, trial: Trial, is_required: bool) -> Iterator[tuple[Trials, Trial]]:
    """The trials of each baseline that is asked for, or that a check of the leader's residuals suggests."""
    request, options = trials.request, trial.options
    is_plain = options.n_mix == 1 and isinstance(trials.rows.values, np.ndarray)
    if (options.covariates or not is_plain) and request.background not in ("auto", False):
        raise ValueError("A background needs rows in memory, no covariates, and n_mix=1.")
    if not is_plain:
        return
    found: list[tuple[Options, Background | Effects, float]] = [
        *_effects(trials, trial),
        *_backgrounds(trials, trial),
    ]
    for own, baseline, cost in found:
        rows = baseline.residuals(trials.rows)
        others = replace(trials, rows=rows, baseline=baseline, log_rest=float(np.sum(rows.log_rest)) - cost)
        labels, rival = baseline.labels(trials.rows), None if is_required else trial
        if isinstance(baseline, Background) and labels.any():
            unit = np.maximum(baseline.scale, baseline.restart)
            others = replace(others, plan=replace(others.plan, level_unit=unit))
        # The baseline has counted the levels, so the search needs little room unless it fills that.
        room = max(capacity_for(int(labels.max()) + 3), 8)
        if request.size is None and room < others.size:
            fewer = replace(others, size=room)
            if (other := fewer.run(own, labels, rival)).search.best_size < fewer.size:
                yield fewer, other
                continue
        yield others, others.run(own, labels, rival)
