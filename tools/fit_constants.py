"""Fit the speaker model's constants: python -m tools.fit_constants DATA --cache DIR --embedder MODEL

It writes speech/constants.json from all the recordings, and experiments/folds/N.json from those outside
fold N, with which experiments/diarization.py measures the recordings of that fold.
"""

import argparse
import json
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment, minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import sem

from experiments.conversations import FOLDS
from tools.cases import Case, cases, hear
from vbem.speech.recipes.neural import SEGMENTER
from vbem.speech.speakers.constants import PATH, Constants
from vbem.speech.speakers.counting import Terms, join
from vbem.speech.speakers.space import members

ROUTES = {"cepstra": ("default", "segmenter"), "embeddings": ("both", "embedder", "x-vectors")}

STARTS = {
    "cepstra": {"trust": 0.3, "drift": 0.6, "share": 0.04, "breadth": 1.5, "contrast": 3.0},
    "embeddings": {"trust": 0.25, "drift": 0.15, "share": 0.02, "breadth": 0.5, "contrast": 3.0},
}
"""Each in turn is also tried halved and doubled."""

LEAST_GAIN = 0.01
"""Nats of loss that moving a constant must gain, beyond one standard error."""

SIGNS = Terms((None, None), (0, None), (None, 0), (0, None), (0, None))
"""No term may count against its meaning, whatever these recordings suggest."""

CONFUSION = 8.0
"""Nats that a confusion of all the speech costs, beside the log loss of the count."""

FOLDER = Path(__file__).parents[1] / "experiments" / "folds"


@dataclass(frozen=True, eq=False)
class Table:
    """For each case and count: the summed terms, the share of speech confused, and whether it exists."""

    terms: Float[np.ndarray, "cases counts terms"]
    confusion: Float[np.ndarray, "cases counts"]
    exists: Bool[np.ndarray, "cases counts"]
    findable: Int[np.ndarray, " cases"]
    true: Int[np.ndarray, " cases"]

    @classmethod
    def of(cls, found: list[Case], constants: Constants) -> Self:
        shape = (len(found), max(len(case.seconds) for case in found))
        terms, confusion, exists = (
            np.zeros((*shape, len(Terms._fields))),
            np.zeros(shape),
            np.zeros(shape, bool),
        )
        for row, case in enumerate(found):
            joins = join(case.voices.space, case.voices.labels, case.voices.local, constants)
            terms[row, 1 : len(joins.groups)], exists[row, : len(joins.groups)] = joins.terms.cumsum(0), True
            for column, group in enumerate(joins.groups):
                shared = members(group) @ case.seconds
                confusion[row, column] = 1 - shared[linear_sum_assignment(-shared)].sum() / shared.sum()
        findable = np.minimum([case.findable for case in found], exists.sum(1))
        confusion -= np.where(exists, confusion, 1).min(1, keepdims=True)
        return cls(terms, confusion, exists, findable, np.array([case.seconds.shape[1] for case in found]))

    def log_odds(self, weights: Float[np.ndarray, " terms"]) -> Float[np.ndarray, "cases counts"]:
        return np.where(self.exists, self.terms @ weights, -1e9)

    def loss(self, weights: np.ndarray, importance: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient. Log loss is capped, lest a path that misses the truth set the weights."""
        log_q, is_right = (
            log_softmax(self.log_odds(weights), 1),
            np.arange(self.exists.shape[1]) == self.findable[:, None] - 1,
        )
        q, right = np.exp(log_q), np.exp(log_q[is_right])[:, None]
        expected = (q * self.confusion).sum(1, keepdims=True)
        slope = right / (right + 0.01) * (q - is_right) + CONFUSION * q * (self.confusion - expected)
        value = importance @ (CONFUSION * expected - np.log(right + 0.01)).ravel()
        return value + 1e-3 * weights @ weights, np.einsum(
            "c,cm,cmt->t", importance, slope, self.terms
        ) + 2e-3 * weights

    def sharpness(self, weights: np.ndarray, importance: np.ndarray) -> float:
        """The factor under which the winner's probability best predicts that its count is the true one."""
        odds = self.log_odds(weights)
        is_right = odds.argmax(1) + 1 == self.true

        def loss(factor: float) -> float:
            q = softmax(factor * odds, 1).max(1).clip(1e-4, 1 - 1e-4)
            return -importance @ np.log(np.where(is_right, q, 1 - q))

        return float(minimize_scalar(loss, bounds=(0.05, 2)).x)


def fit(found: list[Case], start: dict[str, float], shared: list[Constants] | None) -> list[Constants]:
    """The constants without each fold, and then with all. `shared` gives the last three weights."""
    kinds, folds = np.array([f"{c.route} {c.group}" for c in found]), np.array([case.fold for case in found])
    _, kind, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    table = cache(lambda constants: Table.of(found, constants))

    def importance(kept: Bool[np.ndarray, " cases"]) -> Float[np.ndarray, " cases"]:
        """Each group of each route counts equally, but a small one is noisy and counts for less."""
        return kept / (sizes[kind] + 10) / (kept / (sizes[kind] + 10)).sum()

    def weights(
        constants: Constants, fold: int, kept: Bool[np.ndarray, " cases"]
    ) -> Float[np.ndarray, " terms"]:
        bounds = [*SIGNS[:2], *((each, each) for each in shared[fold].weights[2:])] if shared else SIGNS
        first = np.array(Terms(0, 0.1, 0, 0, 0), float)
        return minimize(table(constants).loss, first, args=(importance(kept),), jac=True, bounds=bounds).x

    @cache
    def losses(constants: Constants, fold: int) -> Float[np.ndarray, " others"]:
        """On each other fold, with weights from the rest."""
        others = [other for other in range(len(FOLDS)) if other != fold]
        learnt = (weights(constants, fold, (folds != fold) & (folds != other)) for other in others)
        held = (importance(folds == other) for other in others)
        return np.array([table(constants).loss(*pair)[0] for pair in zip(learnt, held, strict=True)])

    results = []
    for fold in range(len(FOLDS) + 1):
        chosen = Constants(**start, weights=(), sharpness=1.0)
        for name, factor in product(start, (0.5, 2)):
            tried = chosen._replace(**{name: start[name] * factor})
            gains = losses(chosen, fold) - losses(tried, fold)
            chosen = tried if gains.mean() > sem(gains) + LEAST_GAIN else chosen
        best = weights(chosen, fold, folds != fold)
        sharpness = round(table(chosen).sharpness(best, importance(folds != fold)), 3)
        results.append(chosen._replace(weights=tuple(best.round(3).tolist()), sharpness=sharpness))
        print(f"without fold {fold}:" if fold < len(FOLDS) else "all:", results[-1], flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the constants of the speaker model.")
    parser.add_argument("data", type=Path, help="the root of the development data")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the measurements between runs")
    parser.add_argument("--embedder", required=True, help="a hub id or a path")
    options = parser.parse_args()
    hear(options.data, options.cache, SEGMENTER, options.embedder)
    results: dict[str, list[Constants]] = {}
    for kind, routes in ROUTES.items():
        found = [case for route in routes for case in cases(options.cache, route)]
        results[kind] = fit(found, STARTS[kind], results.get("cepstra"))
    FOLDER.mkdir(exist_ok=True)
    for place, path in enumerate([*(FOLDER / f"{fold}.json" for fold in range(len(FOLDS))), PATH]):
        rows = (f'  "{kind}": {json.dumps(each[place]._asdict())}' for kind, each in results.items())
        path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
