"""A background in innovations form: each row's baseline is predicted from the rows before it.

A row is its state's level, plus the baseline, plus an innovation. A filter over the levels says which is
active, and takes it out. About any straight trend, a discounted regression on what is left follows a drift
and a cycle, and two lags of its errors follow correlated noise. Where the state is certain, the lags alone
are Hamilton's switching mean.

Since the baseline depends only on earlier rows, taking it away has a Jacobian of one. The states' bound on
the residuals is therefore a bound for the rows themselves, and their predictive is a true density. Only where
the noise restarts, as it does if jumps differ in size, are rows rescaled, with their Jacobian: the first of a
stay, and all of them if the noise has calm and wild spells (Harvey's score-driven log scale).
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.signal import lfilter

from ...models.distributions.quadrature import modules
from ...models.emissions.gaussian.regressors import opening_log_density
from ...models.structures import loops
from ...models.tree import Array, pytree, stored
from ..compiled import compiled
from ..data.rows import SMALL_ROWS, Rows, bucket
from .residuals import Residuals

HARMONICS = 3

RIDGE = 0.1
"""Before any row, a drift or a harmonic is taken to be about three deviations of the noise in size."""

ORIGIN_ROWS = 10.0
"""What the origin of a trend is worth. A start that slipped by a level would otherwise be kept for long."""


class Memory(NamedTuple):
    """The filter's belief, the regression's discounted sums, its last two errors, and the last cells.

    `log_scale` is that of the next innovations, against their usual one.
    """

    belief: Float[Array, "... K"]
    sums: Float[Array, "... m d"]
    errors: Float[Array, "... 2 d"]
    was_seen: Bool[Array, "... d"]
    log_scale: Float[Array, "... d"]


class Track(NamedTuple):
    """Of each row: the baseline, its smooth part, the cells that have no past, and the filter's label."""

    baseline: Float[Array, "... d"]
    smooth: Float[Array, "... d"]
    opens: Bool[Array, "... d"]
    label: Int[Array, "..."]
    log_density: Float[Array, "..."]
    log_jacobian: Float[Array, "..."]


def basis(steps: Int[Array, " n"], frequency: float, used: Float[Array, " m"]) -> Float[Array, "n m"]:
    """Those of 1, and the cosine and the sine of each harmonic, that are `used`."""
    number = np.arange(len(used))
    return (
        np.cos(frequency * np.outer(steps, (number + 1) // 2) - np.pi / 2 * (number > 0) * (1 - number % 2))
        * used
    )


def _faded(size: int, trends: Any, share: Any) -> Float[Array, "... m m"]:
    """The prior's part of the regression's Gram matrix, when this share of the first rows is remembered."""
    return RIDGE * np.eye(size) + ORIGIN_ROWS * trends * share * np.diag(np.arange(size) == 0)


def gains(
    length: int, frequency: float, used: Float[Array, " m"], decay: float, trends: bool
) -> Float[Array, "length m"]:
    """What takes the discounted sums before each step of a sequence to the regression's prediction there."""
    terms = basis(np.arange(length), frequency, used)
    gram = lfilter([0, 1], [1, -decay], terms[:, :, None] * terms[:, None, :], axis=0)
    prior = _faded(len(used), trends, decay ** np.arange(length)[:, None, None])
    return np.linalg.solve(gram + prior, terms[..., None])[..., 0]


@stored("background")
@pytree
class Background:
    """In the data's units. The innovations are Student-t, with a `scale` for each column.

    Unless `restart` is zero, the noise begins afresh with each stay, at that distance from its level.
    `volatility` is how much of its log scale a row hands on, and how far the row's own size moves that.
    A drift begins at its `origin`, and has a `slope` a row. `doubt` is a square root of the covariance of
    the `levels`. `center` and `unit` describe a whole column, and give a density to a cell that has no past.
    """

    levels: Float[Array, "K d"]
    transitions: Float[Array, "K K"]
    shares: Float[Array, " K"]
    scale: Float[Array, " d"]
    restart: Float[Array, " d"]
    dof: Float[Array, ""]
    lags: Float[Array, "2 d"]
    used: Float[Array, " m"]
    frequency: Float[Array, ""]
    decay: Float[Array, ""]
    center: Float[Array, " d"]
    unit: Float[Array, " d"]
    doubt: Float[Array, "d K K"]
    volatility: Float[Array, " 2"]
    origin: Float[Array, " d"]
    slope: Float[Array, " d"]

    @property
    def parts(self) -> list[str]:
        found = {"noise": self.lags.any(), "drift": self.used[0], "cycle": self.used[1:].any()}
        return [name for name, is_used in found.items() if is_used]

    @property
    def start(self) -> Memory:
        xp, d = modules(self.scale)[0], len(self.scale)
        sums = xp.outer(_faded(len(self.used), self.slope.any(), 1.0)[0], self.origin)
        return Memory(self.shares, sums, xp.zeros((2, d)), xp.zeros(d, bool), xp.zeros(d))

    def predicted(self, memory: Memory, gain: Float[Array, " m"], step: Array) -> tuple[Array, Array]:
        """The next row's baseline, and its smooth part."""
        smooth = (gain[:, None] * memory.sums).sum(-2) + self.slope * step
        return smooth + (self.lags * memory.errors).sum(-2), smooth

    def _log_student(
        self, left: Float[Array, "... d"], scale: Float[Array, "... d"]
    ) -> Float[Array, "... K"]:
        """Of the cells that are there, about each level."""
        xp, functions = modules(self.scale)
        distance = (left[..., None, :] - self.levels) / scale[..., None, :]
        constant = functions.gammaln((self.dof + 1) / 2) - functions.gammaln(self.dof / 2)
        constant = constant - xp.log(scale * xp.sqrt(np.pi * self.dof))[..., None, :]
        return xp.nansum(constant - (self.dof + 1) / 2 * xp.log1p(distance**2 / self.dof), -1)

    def advance(
        self, memory: Memory, row: Float[Array, "... d"], terms: Array, gain: Array, step: Array
    ) -> tuple[Memory, Track]:
        """One step, on the host or under a trace. Rows of a batch follow separate sequences."""
        xp, restarts, is_first = modules(self.scale)[0], (self.restart > 0).any(), step == 0
        (baseline, smooth), seen = self.predicted(memory, gain, step), ~xp.isnan(row)
        opens = seen & (is_first | (~memory.was_seen & (self.lags != 0).any(0)))
        current = self.scale * xp.exp(memory.log_scale)
        scale, wide = xp.where(opens, self.unit, current), xp.where(restarts, self.restart, current)
        staying = memory.belief * xp.diagonal(self.transitions)
        entering = xp.maximum(memory.belief @ self.transitions - staying, 0)
        stays = self._log_student(row - baseline, scale) + xp.log(staying + 1e-300)
        enters = self._log_student(row - xp.where(restarts, smooth, baseline), xp.where(opens, scale, wide))
        logs = xp.logaddexp(stays, enters + xp.log(entering + 1e-300))
        odds = xp.exp(logs - logs.max(-1, keepdims=True))
        # A wrong first level would shift all that follow, so the shares have no say in it.
        nearness = self._log_student(row - baseline, current) + xp.where(self.shares > 0, 0, -np.inf)
        label = xp.where(is_first & opens.any(-1), nearness.argmax(-1), logs.argmax(-1))
        is_best = xp.arange(len(self.levels)) == label[..., None]
        is_new = restarts & (is_best & (stays < logs - np.log(2))).any(-1, keepdims=True)
        # Halfway between two levels a baseline would suit neither, so a row with no past takes sides.
        belief = xp.where(is_new | opens.any(-1, keepdims=True), is_best, odds / odds.sum(-1, keepdims=True))
        left = xp.where(seen, row - belief @ self.levels, xp.where(is_new, smooth, baseline))
        # Each innovation is brought to the usual scale, so that a state's rows all have one spread.
        counts, baseline = seen & ~opens, xp.where(is_new, smooth, baseline)
        ratio = xp.where(counts, self.scale / xp.where(is_new, wide, current), 1.0)
        squares = ((left - baseline) / current) ** 2
        baseline = baseline + xp.where(counts, (1 - ratio) * (row - baseline - is_best @ self.levels), 0.0)
        surprise = xp.where(counts, (self.dof + 1) * squares / (self.dof + squares) - 1, 0.0)
        log_scale = self.volatility[0] * memory.log_scale + self.volatility[1] * surprise
        before = xp.where(opens | is_new, left - smooth, memory.errors[..., 0, :])
        sums = self.decay * memory.sums + terms[:, None] * (left - self.slope * step)[..., None, :]
        log_density = logs.max(-1) + xp.log(odds.sum(-1))
        # Several rows may be rescaled to one residual, so each takes only its share of that one's density.
        likelihood = self._log_student(xp.where(counts, row - baseline, np.nan), self.scale)
        shares = xp.exp(likelihood - likelihood.max(-1, keepdims=True)) + 1e-100
        own = (shares * is_best * xp.where(is_new, entering, staying)).sum(-1) + 1e-300
        log_share = xp.log(own / (shares * (entering + staying)).sum(-1))
        log_jacobian = xp.log(ratio).sum(-1) + xp.where((ratio != 1).any(-1), log_share, 0.0)
        track = Track(baseline, smooth, opens, label, log_density, log_jacobian)
        return Memory(belief, sums, xp.stack([left - smooth, before], axis=-2), seen, log_scale), track

    def track(self, rows: Rows, by_step: Float[Array, "length m"] | None = None) -> tuple[Memory, Track]:
        """Through all the rows. `by_step` are the `gains`, if they are at hand."""
        if by_step is None:
            by_step = gains(
                int(rows.lengths.max()), self.frequency, self.used, float(self.decay), self.slope.any()
            )
        columns = (
            rows.values,
            basis(rows.steps, self.frequency, self.used),
            by_step[rows.steps],
            rows.steps,
        )
        size = bucket(len(rows), SMALL_ROWS)
        values, terms, gain, steps = (np.resize(each, (size, *each.shape[1:])) for each in columns)
        memory, track = _scanned(self, np.asarray(values, float), terms, gain, steps, len(rows))
        return memory, Track(*(column[: len(rows)] for column in track))

    def labels(self, rows: Rows) -> Int[Array, " n"]:
        return np.unique(self.track(rows)[1].label, return_inverse=True)[1]

    def log_rest(self, values: Float[Array, "... d"], track: Track) -> Float[Array, "..."]:
        """What the density of the residuals lacks of that of the rows."""
        standard = np.where(track.opens, (values - self.center) / self.unit, np.nan)
        return opening_log_density(standard) - track.opens @ np.log(self.unit) + track.log_jacobian

    def residuals(self, rows: Rows, causal: bool = False) -> Residuals:
        values = np.asarray(rows.values, float)
        track = self.track(replace(rows, values=values))[1]
        left = np.where(track.opens, np.nan, values - track.baseline)
        return Residuals.of(rows, left, track.baseline, self.log_rest(values, track))

    def continued(self, rows: Rows | None, left: Float[Array, "S n d"]) -> Float[Array, "S n d"]:
        """The rows that have these residuals, after a sequence or from the start of one."""
        memory, done = (self.start, 0) if rows is None else (self.track(rows)[0], len(rows))
        memory = Memory(*(np.broadcast_to(part, (len(left), *part.shape)) for part in memory))
        steps = done + np.arange(left.shape[1])
        by_step = gains(steps[-1] + 1, self.frequency, self.used, float(self.decay), self.slope.any())[done:]
        result = np.empty(left.shape)
        for t, (terms, gain) in enumerate(zip(basis(steps, self.frequency, self.used), by_step, strict=True)):
            level = self.levels[self._nearest(left[:, t])]
            innovation = (left[:, t] - level) * np.exp(memory.log_scale)
            result[:, t] = level + innovation + self.predicted(memory, gain, steps[t])[0]
            memory = self.advance(memory, result[:, t], terms, gain, steps[t])[0]
        return result

    def follower(self) -> "Follower":
        return Follower(self, self.start, np.zeros((len(self.used),) * 2), 0)

    def _nearest(self, points: Float[Array, "n d"]) -> Int[Array, " n"]:
        return (((points[:, None] - self.levels) / self.scale) ** 2).sum(-1).argmin(1)

    def level_draws(self, means: Float[Array, "K d"], n_draws: int, rng: np.random.Generator) -> Array:
        """Of the errors that states at these means share with the nearest levels, which residuals hide."""
        draws = rng.normal(size=(n_draws, *self.doubt.shape[:2]))
        return np.einsum("dkl,sdl->skd", self.doubt[:, self._nearest(means)], draws)[..., None]


class Follower(NamedTuple):
    """A background that is given its rows one at a time."""

    background: Background
    memory: Memory
    gram: Float[Array, "m m"]
    step: int

    def after(self, row: Float[Array, " d"]) -> tuple["Follower", Float[Array, " d"], float]:
        """The next follower, the row's residual, and the log density of the cells that it leaves out."""
        own = self.background
        terms = basis(np.array([self.step]), own.frequency, own.used)[0]
        gain = np.linalg.solve(self.gram + _faded(len(terms), own.slope.any(), own.decay**self.step), terms)
        memory, track = own.advance(self.memory, row, terms, gain, np.asarray(self.step))
        later = Follower(own, memory, own.decay * self.gram + np.outer(terms, terms), self.step + 1)
        return (
            later,
            np.where(track.opens, np.nan, row - track.baseline),
            float(own.log_rest(row, track)),
        )


@compiled(on="rows")
def _scanned(
    background: Background, values: Array, terms: Array, gain: Array, steps: Array, length: int
) -> tuple[Memory, Track]:
    def advance(t: Array, memory: Memory) -> tuple[Memory, Track]:
        own = [loops.row(each, t) for each in (values, terms, gain, steps)]
        fresh = jax.tree.map(lambda new, old: jnp.where(own[-1] == 0, new, old), background.start, memory)
        return background.advance(fresh, *own)

    def step(t: Array, carry: tuple[Memory, Track]) -> tuple[Memory, Track]:
        memory, track = advance(t, carry[0])
        return memory, jax.tree.map(lambda table, value: loops.with_row(table, t, value), carry[1], track)

    shapes = jax.eval_shape(advance, 0, background.start)[1]
    empty = jax.tree.map(lambda each: jnp.zeros((len(values), *each.shape), each.dtype), shapes)
    return loops.over_rows(step, 0, length, (background.start, empty), values.shape[1])
