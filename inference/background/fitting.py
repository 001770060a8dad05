"""Finding a background: in turn, its filter for given labels by weighted least squares, and new labels."""

import copy
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import ndimage, stats
from scipy.optimize import minimize
from scipy.signal import lfilter

from ...models.emissions.gaussian.spread import measure
from ...models.tree import Array
from ..data.rows import Rows
from ..kmeans import kmeans
from .tracking import HARMONICS, Background, Track, basis, gains

SEARCHED_ROWS, FITTED_ROWS = 6000, 60_000
"""The first so many rows settle the number of levels, and the filter, since a drift may take long to show."""

MOST_LEVELS = 8
"""Of the filter. The search on its residuals may find more states."""

MEMORIES = (10, 50, 250, 1250, np.inf)
"""Rows over which the regression forgets."""

DOFS = np.array([2.0, 3.0, 5.0, 10.0, 30.0, 200.0])
_LOG_PEAKS = stats.t.logpdf(0, DOFS)

FAR = 2.5
"""Scales from its level, beyond which a row may belong to one that has not been found."""

PERSISTENT = 0.8
"""The sum of the lags from which it matters whether the noise goes on across a change of state."""

FEWEST_PERIODS = 4
"""Anything slower is a drift."""


class _Form(NamedTuple):
    """Which parts a background has."""

    n_lags: int = 0
    drifts: bool = False
    n_harmonics: int = 0
    memory: float = np.inf
    frequency: float = 0.0
    restarts: bool = False
    trends: bool = False

    def n_parameters(self, d: int) -> int:
        has_cycle = self.n_harmonics > 0
        return d * (self.n_lags + self.trends) + (self.drifts or has_cycle) + 3 * has_cycle

    @property
    def smooth(self) -> "_Form":
        """What the discounted regression depends on."""
        return self._replace(n_lags=0, restarts=False)


class Found(NamedTuple):
    """`score` is BIC under the filter's own model, and `cost` BIC's charge for the background alone."""

    score: float
    cost: float
    background: Background
    track: Track
    form: _Form


def _frequency(left: Float[Array, "n d"]) -> float:
    """That of the spectrum's sharpest peak, in radians a row, or 0 if noise alone could give it."""
    n = len(left)
    power = np.abs(np.fft.rfft((left - left.mean(0)) * np.hanning(n)[:, None], 8 * n, axis=0)) ** 2
    around = ndimage.median_filter(power[::8], (31, 1), mode="mirror").repeat(8, axis=0)[: len(power)]
    ratio = (power / (around + 1e-300))[8 * FEWEST_PERIODS :]
    # Over a median, the largest of n exponentials is about log₂ n. A harmonic may be sharper, but is weaker.
    peaks = np.where(ratio > 4 * np.log2(n), power[8 * FEWEST_PERIODS :] / power.sum(0).clip(1e-300), 0).max(
        1, initial=0
    )
    return float(2 * np.pi * (peaks.argmax() + 8 * FEWEST_PERIODS) / (8 * n)) if peaks.any() else 0.0


def _student(innovations: Float[Array, "n d"], least: Float[Array, " d"]) -> tuple[Array, float]:
    """The scales and the degrees of freedom."""
    # NumPy sums quickly only along the last axis.
    squares, floor = (innovations[:: 1 + len(innovations) // 1000] ** 2).T.copy(), least[:, None] ** 2
    variance, dof = np.median(squares, 1, keepdims=True) * 2 + floor, DOFS[:, None, None]
    for _ in range(5):
        variance = (dof + 1) * variance * (squares / (dof * variance + squares)).mean(
            2, keepdims=True
        ) + floor
    logs = _LOG_PEAKS - (np.log(variance) + (dof + 1) * np.log1p(squares / (variance * dof))).mean((1, 2)) / 2
    return np.sqrt(variance[logs.argmax(), :, 0]), DOFS[logs.argmax()]


class _Fitter:
    """Gaps are interpolated for the least squares, but not for the filter, which judges each result."""

    def __init__(self, rows: Rows, parts: Collection[str]) -> None:
        self.rows, self.parts = rows, parts
        self.scaling, _, step, _ = measure(rows.profile())
        self.least = self.scaling.unit * np.maximum(step / 2, 1e-6)
        self.x = pd.DataFrame(rows.values).interpolate(limit_direction="both").fillna(0).to_numpy()
        self.is_known = (
            ~np.isnan(rows.values) & ~np.isnan(np.roll(rows.values, 1, 0)) & (rows.steps > 0)[:, None]
        )
        self.ages = rows.steps
        self.smoother = cache(self._smoother)

    def _smoother(
        self, form: _Form
    ) -> tuple[Float[Array, " m"], Float[Array, "n m"], Float[Array, "length m"]]:
        used = np.array([form.drifts, *(np.arange(2 * HARMONICS) < 2 * form.n_harmonics)], float)
        used = used if form.n_harmonics else used[:1]
        by_step = gains(int(self.rows.lengths.max()), form.frequency, used, 1 - 1 / form.memory, form.trends)
        return used, basis(self.rows.steps, form.frequency, used), by_step

    def _errors(self, form: _Form, series: Float[Array, "n c"]) -> Float[Array, "n c"]:
        """What the discounted regression fails to predict of each series."""
        (used, terms, by_step), steps, decay = (
            self.smoother(form.smooth._replace(trends=False)),
            self.rows.steps,
            1 - 1 / form.memory,
        )
        if not (own := used > 0).any():
            return series
        sums = lfilter([0, 1], [1, -decay], terms[:, own, None] * series[:, None], axis=0)
        if len(self.rows.lengths) > 1:
            sums = sums - decay ** steps[:, None, None] * sums[np.arange(len(steps)) - steps]
        return series - np.einsum("nm,nmc->nc", by_step[steps][:, own], sums)

    def _lagged(self, errors: Float[Array, "n c"]) -> Float[Array, "2 n c"]:
        return errors.take(np.arange(len(errors)) - np.minimum([[1], [2]], self.ages), axis=0)

    def _lags(self, errors: Array, weight: Array, n_lags: int) -> tuple[Float[Array, "2 d"], Array]:
        """Each column's stable coefficients, and the innovations."""
        lagged, lags = self._lagged(errors), np.zeros((2, errors.shape[1]))
        if n_lags:
            weighted = lagged[:n_lags] * weight
            gram = np.einsum("ind,jnd->dij", weighted, lagged[:n_lags]) + self.least[
                :, None, None
            ] ** 2 * np.eye(n_lags)
            lags[:n_lags] = np.linalg.solve(gram, np.einsum("ind,nd->di", weighted, errors)[..., None])[
                ..., 0
            ].T
            lags[1] = lags[1].clip(-0.999, 0.999)
            lags[0] = lags[0].clip(lags[1] - 0.999, 0.999 - lags[1])
        return lags, errors - np.einsum("id,ind->nd", lags, lagged)

    def _weights(self, innovations: Float[Array, "n d"]) -> tuple[Float[Array, "n d"], Array, float]:
        scale, dof = _student(innovations * self.is_known, self.least)
        return self.is_known * (dof + 1) / (dof + (innovations / scale) ** 2), scale, dof

    def _about_trend(self, left: Float[Array, "n d"], labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        """What is left once the levels and a straight line are fitted together."""
        time = self.rows.steps - (np.bincount(labels, self.rows.steps) / np.bincount(labels))[labels]
        return left - np.outer(time, time @ left / (time @ time + 1e-300))

    def _best_form(self, left: Float[Array, "n d"], labels: Int[Array, " n"], weight: Array) -> _Form:
        both = np.hstack([left, self._about_trend(left, labels)])
        longest = slice(*self.rows.bounds[self.rows.lengths.argmax() :][:2])
        frequency = _frequency(left[longest]) if "cycle" in self.parts else 0.0
        harmonics = [0, *(each for each in (1, HARMONICS) if 0 < each * frequency < np.pi)]
        n, best = self.is_known.sum(0), (np.inf, _Form())
        for drifts, n_harmonics, memory in product({False, "drift" in self.parts}, harmonics, MEMORIES):
            # A regression must remember a whole period to tell it from a drift.
            if (memory < np.inf and not (drifts or n_harmonics)) or (
                n_harmonics and memory * frequency < np.pi
            ):
                continue
            form = _Form(0, drifts, n_harmonics, memory, frequency if n_harmonics else 0.0)
            errors = np.hsplit(self._errors(form, both), 2) if drifts else [self._errors(form, left)]
            for trends, n_lags in product({False, drifts}, range(3 if "noise" in self.parts else 1)):
                innovations = self._lags(errors[trends], weight, n_lags)[1]
                squares = (weight * innovations**2).sum(0) + n * self.least**2
                form = form._replace(n_lags=n_lags, trends=trends)
                best = min(
                    best, (n @ np.log(squares + 1e-300) + form.n_parameters(len(n)) * np.log(len(left)), form)
                )
        return best[1]

    def _levels(
        self, form: _Form, lags: Array, weight: Array, labels: Array, plain: Array
    ) -> tuple[Float[Array, "K d"], Float[Array, " d"], Float[Array, "d K K"]]:
        """By generalised least squares: the levels, any slope, and the first's covariance at unit scale."""
        size, (n, d), steps = len(plain), self.x.shape, self.rows.steps
        design = np.column_stack([np.eye(size)[labels], form.trends * (steps - steps.mean())])
        errors, width = self._errors(form, np.hstack([design, self.x - plain[labels]])), size + 1
        lagged, found, covariance = self._lagged(errors), np.empty((width, d)), np.empty((d, width, width))
        for column in range(d):
            white = errors - np.tensordot(lags[:, column], lagged, 1)
            weighted = white[:, :width].T * weight[:, column]
            covariance[column] = np.linalg.inv(weighted @ white[:, :width] + np.eye(width) / n)
            found[:, column] = covariance[column] @ weighted @ white[:, width + column]
        levels, slope, covariance = plain + found[:size], found[size], covariance[:, :size, :size]
        if not form.drifts:
            return levels, slope, covariance
        # A drift could take any shift of all the levels. It is defined to average zero.
        centring = np.eye(size) - np.bincount(labels) / n
        return levels + (self.x - levels[labels]).mean(0), slope, centring @ covariance @ centring.T

    def fitted(self, labels: Int[Array, " n"], form: _Form | None = None, restarts: bool = False) -> Found:
        """Of this form, or of the best one. If the noise `restarts`, no lag reaches back beyond its stay."""
        if not restarts:
            return self._fitted(labels, form, False)
        own, time = copy.copy(self), np.arange(len(labels))
        begins = (self.rows.steps == 0) | (labels != np.roll(labels, 1))
        own.ages, own.is_known = time - np.maximum.accumulate(time * begins), self.is_known & ~begins[:, None]
        return own._fitted(labels, form, True)

    def _fitted(self, labels: Int[Array, " n"], form: _Form | None, restarts: bool) -> Found:
        labels, steps, (n, d) = np.unique(labels, return_inverse=True)[1], self.rows.steps, self.x.shape
        counts, size = np.bincount(labels), labels.max() + 1
        levels = plain = np.eye(size)[labels].T @ self.x / counts[:, None]
        # Wrong labels make jumps, which must not decide the form.
        left = self.x - plain[labels]
        weight = self._weights(self._lags(left, self.is_known, 1)[1])[0]
        form = form or self._best_form(left, labels, weight)
        form, slope = form._replace(restarts=restarts, trends=form.trends and not restarts), np.zeros(d)
        restart = restarts * np.sqrt((self._errors(form, left) ** 2).mean(0) + self.least**2)
        time = (steps - steps.mean())[:, None]
        left = self._about_trend(left, labels) if form.trends else left
        for _ in range(2):
            lags = self._lags(self._errors(form, left), weight, form.n_lags)[0]
            if not restarts:
                levels, slope, covariance = self._levels(form, lags, weight, labels, plain)
            left = self.x - levels[labels] - slope * time
            lags, innovations = self._lags(self._errors(form, left), weight, form.n_lags)
            weight, scale, dof = self._weights(innovations)
        if restarts:
            stays = np.bincount(labels[self.ages == 0], minlength=size)
            covariance = (restart / scale)[:, None, None] ** 2 * np.diag(1 / stays)
        moves = (
            np.bincount((labels[:-1] * size + labels[1:])[steps[1:] > 0], minlength=size**2).reshape(size, -1)
            + 0.5
        )
        values, directions = np.linalg.eigh(covariance)
        doubt, spare = (
            scale[:, None, None] * directions * np.sqrt(values.clip(0))[:, None],
            (0, MOST_LEVELS - size),
        )
        used, _, by_step = self.smoother(form.smooth)
        # About a trend, the origin is the mean of as many rows as the filter remembers.
        settling = form.memory if form.trends else MEMORIES[0]
        background = Background(
            np.pad(levels, (spare, (0, 0)), "edge"),
            np.pad(moves / moves.sum(1, keepdims=True), spare),
            np.pad(counts / n, spare),
            scale,
            restart,
            np.asarray(dof),
            lags,
            used,
            np.asarray(form.frequency),
            np.asarray(1 - 1 / form.memory),
            self.scaling.center,
            self.scaling.unit,
            np.pad(doubt, ((0, 0), spare, spare)),
            np.zeros(2),
            form.drifts * (left[steps < settling].mean(0) - slope * steps.mean()),
            slope,
        )
        track, cost = background.track(self.rows, by_step)[1], form.n_parameters(d) / 2 * np.log(n)
        own = (np.count_nonzero(moves > 1) - size) / 2 * np.log(n) + d / 2 * np.log(counts).sum()
        if restarts:
            # Only the first row of each stay tells of its level, and of the distance from it.
            cost, own = cost + d / 2 * np.log(stays.sum()), own + d / 2 * np.log(stays / counts).sum()
        return Found(track.log_density.sum() - cost - own, cost, background, track, form)

    def improved(self, found: Found, rounds: int) -> Found:
        for number in range(rounds):
            later = self.fitted(found.track.label, found.form if number % 2 else None, found.form.restarts)
            if later.score < found.score + 1:
                return max(found, later, key=lambda each: each.score)
            found = later
        return found

    def with_volatility(self, found: Found) -> Found:
        """With calm and wild spells of the noise, if BIC accepts them."""

        def scored(logs: Float[Array, " 4"]) -> Found:
            odds, gain, factor, dof = np.exp(logs)
            volatility, scale = np.array([odds / (1 + odds), gain]), found.background.scale * factor
            background = replace(
                found.background, volatility=volatility, scale=scale, dof=np.asarray(1 + dof)
            )
            track, cost = background.track(self.rows, by_step)[1], np.log(len(self.rows))
            score = found.score + track.log_density.sum() - found.track.log_density.sum() - cost
            return Found(score, found.cost + cost, background, track, found.form)

        by_step = self.smoother(found.form.smooth)[2]
        simplex = np.log([4, 0.2, 1, 2]) + np.vstack([np.zeros(4), np.eye(4)]) / 2
        options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.3, "maxfev": 80}
        best = minimize(lambda logs: -scored(logs).score, simplex[0], method="Nelder-Mead", options=options)
        return max(found, scored(best.x), key=lambda each: each.score)

    def with_tail(self, best: Found, count: int) -> Iterator[Int[Array, " n"]]:
        """Its labels, with one more for the rows furthest out on one side: a level too rare for k-means."""
        labels = np.unique(best.track.label, return_inverse=True)[1]
        if labels.max() + 2 == count > 2:
            left = (
                self.x - best.track.baseline - best.background.levels[best.track.label]
            ) / best.background.scale
            side = np.hstack([left, -left])[:, (np.hstack([left, -left]) > FAR).sum(0).argmax()] > FAR
            if side.any():
                yield np.where(side & (labels == np.bincount(labels[side]).argmax()), count - 1, labels)

    @cached_property
    def without_trend(self) -> Float[Array, "n d"]:
        """Less the straight line that leaves the least entropy. Least squares would follow the levels too."""
        time = (self.rows.steps - self.rows.steps.mean())[:, None] / max(self.rows.steps.std(), 1)
        slopes = np.linspace(-1, 1, 81)[:, None, None] * self.x.std(0)
        some = slice(None, None, 1 + len(time) // 1500)
        # Rounded values would have no entropy at all without a slope.
        x = self.x[some] + self.least * np.random.default_rng(0).uniform(-1, 1, self.x[some].shape)
        entropies = stats.differential_entropy(x - slopes * time[some], axis=1, method="vasicek")
        return self.x - time * slopes[entropies.argmin(0), 0, np.arange(x.shape[1])]

    def starts(self, best: Found) -> Iterator[Float[Array, "n d"]]:
        """Series whose clusters may be the levels: the rows, less a trend or what is smooth, and jumps."""
        yield self.x
        if "drift" in self.parts:
            yield self.without_trend
        if best.form.drifts or best.form.n_harmonics:
            yield self.x - best.track.smooth
        changes = np.diff(self.x, axis=0, prepend=self.x[:1])
        is_jump = (np.abs(changes) > 10 * np.median(np.abs(changes), 0) + self.least).any(1)
        if "noise" in self.parts and is_jump.sum() > 1:
            # The sum of the jumps wanders too, so it is drawn back to the rows, slowly against the stays.
            pull = is_jump.mean() / 10
            yield self.x - lfilter([1], [1, pull - 1], changes * ~is_jump[:, None], axis=0)


def _first_rows(rows: Rows, count: int) -> Rows:
    some = rows.between(0, min(len(rows), count))
    return replace(some, values=np.asarray(some.values, float))


def _with_spells(fitter: _Fitter, found: Found) -> Found:
    """Spells about a single level are the states themselves, so they must not pay for a false level."""
    spells = fitter.with_volatility(found)
    alone = fitter.with_volatility(fitter.fitted(np.zeros(len(fitter.rows), int)))
    return spells if spells.score > alone.score else found


def _searched(fitter: _Fitter, size: int, tries_all: bool, rng: np.random.Generator) -> Found:
    def with_levels(count: int, starts: Iterable[Float[Array, "n d"]]) -> Found:
        first, *others = (kmeans(each / noise, fitter.rows.weights, count, rng) for each in starts)
        # A quick drift would hide what a start gets wrong, so the levels also settle with no background.
        settled = fitter.fitted(fitter.fitted(first, _Form()).track.label, _Form()).track.label
        tried = [
            fitter.fitted(labels) for labels in (first, settled, *others, *fitter.with_tail(best, count))
        ]
        if tried[0].background.lags.sum(0).max() > PERSISTENT:
            tried.append(fitter.fitted(first, restarts=True))
        tried = [fitter.improved(each, 1) for each in sorted(tried, key=lambda each: -each.score)[:2]]
        return fitter.improved(max(tried, key=lambda each: each.score), 6)

    best, misses = fitter.fitted(np.zeros(len(fitter.rows), int)), 0
    # In units of the noise, a column with levels outweighs the idle ones.
    noise, last, restarting = best.background.scale, best.score, None
    for count in range(2, min(size, MOST_LEVELS) + 1):
        found = with_levels(count, fitter.starts(best))
        misses, last = 0 if found.score > last else misses + 1, found.score
        best = max(best, found, key=lambda each: each.score)
        restarting = best if best.form.restarts else restarting
        # Jumps also differ in size if there are several levels too few.
        if misses >= 2 and not (tries_all or best.form.restarts):
            break
    # Spare levels help to find a background, under which fewer may then do.
    for count in range(np.count_nonzero(best.background.shares) - 1, 1, -1):
        if (found := with_levels(count, [fitter.x - best.track.baseline])).score < best.score:
            break
        best = found
    # More levels may have overtaken noise that restarts only because that has yet to get its spells.
    if restarting and not best.form.restarts and _with_spells(fitter, restarting).score > best.score:
        return restarting
    return best


def _extended(best: Found, short: _Fitter, long: _Fitter) -> Found:
    """From the first rows to many more."""
    firsts = [best]
    if "drift" in long.parts:
        # A drift that the first rows do not show is followed from the start, or its labels would slip.
        slow = best.form._replace(drifts=True, memory=MEMORIES[2])
        firsts.append(short.fitted(best.track.label, slow, slow.restarts))
    tracks = (each.background.track(long.rows)[1] for each in firsts)
    labels = max(tracks, key=lambda track: track.log_density.sum()).label
    return long.improved(long.fitted(labels, restarts=best.form.restarts), 2)


def _centred(found: Found) -> Found:
    """A drift that is followed lags behind the rows. It is shifted to average zero, and the levels follow."""
    shift, own = found.form.drifts * found.track.smooth.mean(0), found.background
    return found._replace(background=replace(own, levels=own.levels + shift, origin=own.origin - shift))


def find_background(
    rows: Rows, parts: Collection[str], size: int, tries_all: bool, rng: np.random.Generator
) -> Found:
    """The best with some of these `parts`, and at most `size` levels. It may have none of them."""
    fitter = _Fitter(_first_rows(rows, SEARCHED_ROWS), parts)
    best = _searched(fitter, size, tries_all, rng)
    if len(rows) > SEARCHED_ROWS:
        short, fitter = fitter, _Fitter(_first_rows(rows, FITTED_ROWS), parts)
        best = _extended(best, short, fitter)
    return _centred(_with_spells(fitter, best) if best.form.restarts else best)
