"""The filter of a fitted chain of regimes, a row at a time.

A window is named as soon as its last row has come, and counts at once with the weight that it has in a
block. So the filter needs no blocks, and lags by half a window and the time that the evidence takes.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp

from ...models.emissions.patterns import Patterns
from ...models.tree import Array
from ..posterior.fit import Fit
from .codebooks import TAPS, Codebooks, filled


class Memory(NamedTuple):
    """The last rows, scaled, and the probability of each regime at the next row."""

    rows: Float[Array, "w d"]
    belief: Float[Array, " K"]


class Filter:
    """What follows any number of sequences under one fit, whose blocks have `block` rows."""

    def __init__(self, fit: Fit, books: Codebooks, block: float, is_used: Bool[Array, " K"]) -> None:
        q, moves = fit.emission, fit.posterior.transitions
        assert isinstance(q, Patterns) and moves is not None
        size, heard = len(is_used), q.share > 0
        self._books, self._weight = books.only(heard), (q.share / q.dispersion)[heard]
        self._log_frequencies = np.log(q.mean.reshape(q.concentration.shape))[:size, heard]
        self._windows = list(self._books.by_window())
        leaves = moves.mean()[:size, :size] * (1 - np.eye(size)) * is_used / block
        self._moves = leaves + np.diag(1 - leaves.sum(1))
        self.start = Memory(np.zeros((0, len(books.unit))), is_used / is_used.sum())

    def _patterns(self, rows: Float[Array, "w d"]) -> dict[int, int]:
        """That of each codebook whose window ends here, and is mostly there."""
        found: dict[int, int] = {}
        for column, partner, width, books in self._windows:
            windows = rows[-width:, list(dict.fromkeys([column, partner]))].T
            if len(rows) >= width and np.isnan(windows).mean(1).max() <= 0.5:
                taps = [filled(each).reshape(1, min(width, TAPS), -1).mean(2) for each in windows]
                found |= {book: int(self._books.name(book, *taps)[0]) for book in books}
        return found

    def advance(self, memory: Memory, row: Float[Array, " d"]) -> tuple[Memory, Float[Array, " K"], float]:
        """The next memory, p(regime | rows so far), and the mean log predictive of the row's patterns."""
        books = self._books
        rows = np.vstack([memory.rows, (row - books.center) / books.unit])[-books.widths.max() :]
        found = self._patterns(rows)
        logs = self._log_frequencies[:, list(found), list(found.values())]
        evidence = logs @ self._weight[list(found)]
        belief = memory.belief * np.exp(evidence - evidence[memory.belief > 0].max()).clip(max=1)
        belief /= belief.sum()
        log_density = logsumexp(logs, 0, memory.belief[:, None]).mean() if found else 0.0
        return Memory(rows, belief @ self._moves), belief, float(log_density)
