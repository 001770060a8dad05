"""Fit the speaker model's constants: python -m tools.fit_constants DATA --cache DIR --embedder MODEL

It writes speech/constants.json from all the recordings, and experiments/folds/N.json from those outside
fold N, with which experiments/diarization.py measures the recordings of that fold.

For cepstra it fits the weights of a join. For both kinds it calibrates q(m) and the turns' confidence. The
other constants stay as the files have them.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import expit, log_expit, softmax

from experiments.conversations import FOLDS, right_shares
from tools.cases import Case, cases, hear, recordings
from vbem.speech.recipes.neural import SEGMENTER
from vbem.speech.speakers import confidence
from vbem.speech.speakers.constants import PATH, Constants, read_constants
from vbem.speech.speakers.counting import Joins, join, log_probabilities
from vbem.speech.speakers.model import place
from vbem.speech.speakers.space import members
from vbem.speech.timeline import Timeline

START = {"one": -8.0, "sound": 3.5, "likeness": -30.0, "precision": 14.0, "call": 1.5, "contrast": 2.0}
"""The terms of a join for cepstra, with rough weights from which the search starts."""

SCALES = {"one": np.inf, "likeness": 10.0, "precision": np.inf}
"""The weights are drawn slightly towards zero, in these units, or else in units of 1."""

CONFUSION = 12.0
"""Nats that a confusion of all the speech costs, beside the log loss of the count."""

LONG = ("programmes", "shows")
"""Groups that count threefold, since each of their recordings holds dozens of joins."""

REAL = ("conversations", "talks", "8 kHz", "parts")

FOLDER = Path(__file__).parents[1] / "experiments" / "folds"


def joins_of(case: Case, constants: Constants) -> Joins:
    return join(case.voices.space, case.voices.labels, case.voices.prints, case.voices.local, constants)


@dataclass(frozen=True, eq=False)
class Table:
    """For each case and count: the summed terms, the share of speech confused, and whether it exists."""

    terms: Float[np.ndarray, "cases counts terms"]
    confusion: Float[np.ndarray, "cases counts"]
    exists: Bool[np.ndarray, "cases counts"]
    findable: Int[np.ndarray, " cases"]

    @classmethod
    def of(cls, found: list[Case], constants: Constants) -> Self:
        shape = (len(found), max(len(case.seconds) for case in found))
        terms, confusion, exists = (
            np.zeros((*shape, len(constants.weights))),
            np.zeros(shape),
            np.zeros(shape, bool),
        )
        for row, case in enumerate(found):
            joins = joins_of(case, constants)
            terms[row, 1 : len(joins.groups)], exists[row, : len(joins.groups)] = joins.terms.cumsum(0), True
            for column, group in enumerate(joins.groups):
                shared = members(group) @ case.seconds
                confusion[row, column] = 1 - shared[linear_sum_assignment(-shared)].sum() / shared.sum()
        confusion -= np.where(exists, confusion, 1).min(1, keepdims=True)
        return cls(terms, confusion, exists, np.minimum([case.findable for case in found], exists.sum(1)))

    def loss(
        self, weights: np.ndarray, importance: np.ndarray, ridge: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """With its gradient. Log loss is capped, lest a path that misses the truth set the weights."""
        q = softmax(np.where(self.exists, self.terms @ weights, -1e9), 1)
        is_right = np.arange(self.exists.shape[1]) == self.findable[:, None] - 1
        right, expected = q[is_right][:, None], (q * self.confusion).sum(1, keepdims=True)
        slope = right / (right + 0.01) * (q - is_right) + CONFUSION * q * (self.confusion - expected)
        value = importance @ (CONFUSION * expected - np.log(right + 0.01)).ravel()
        gradient = np.einsum("c,cm,cmt->t", importance, slope, self.terms)
        return value + ridge @ weights**2, gradient + 2 * ridge * weights


def importance(found: list[Case]) -> Float[np.ndarray, " cases"]:
    """Each group of each route counts equally, but a small one is noisy and counts for less."""
    _, kind, sizes = np.unique([c.route + c.group for c in found], return_inverse=True, return_counts=True)
    shares = np.where([case.group in LONG for case in found], 3, 1) / (sizes[kind] + 10)
    return shares / shares.sum()


def with_weights(found: list[Case], constants: Constants) -> Constants:
    table = Table.of(found, constants._replace(weights=START))
    ridge = 1e-3 / np.square([SCALES.get(name, 1) for name in START])
    # The segmenter hears too few of the recordings to show what its opinion is worth, so that has a floor.
    bounds = [(1 if name == "contrast" else None, None) for name in START]
    best = minimize(table.loss, list(START.values()), (importance(found), ridge), jac=True, bounds=bounds).x
    return constants._replace(weights=dict(zip(START, best.round(2).tolist(), strict=True)))


def calibrated(found: list[Case], constants: Constants) -> Constants:
    """Simulated conversations are left out: nobody in them says only a word, or talks from afar."""
    found = [case for case in found if case.group in (*REAL, *LONG, "sittings")]
    odds, terms, right = [], [], []
    for case in found:
        joins = joins_of(case, constants)
        odds.append(joins.log_odds(constants.weights))
        if case.group in REAL[:2]:
            start = joins.groups[odds[-1].argmax()][case.voices.labels][case.heard.blocks]
            turns = Timeline.of(case.heard.times).turns(*place(case.heard, case.voices, start))
            terms.append(confidence.terms(turns))
            right.append(right_shares(case.reference, turns))

    def count_loss(logs: np.ndarray) -> float:
        """That of the statement that is made: whether the count that was found is the true one."""
        tried, q = constants._replace(sharpness=np.exp(logs[0]), brief=np.exp(logs[1])), []
        for case, each in zip(found, odds, strict=True):
            stated = np.exp(log_probabilities(each, case.heard.space.seconds.sum(), tried)[each.argmax()])
            q.append(stated if each.argmax() + 1 == case.seconds.shape[1] else 1 - stated)
        return -shares @ np.log(np.array(q) + 0.01) + np.sum((logs - usual) ** 2) / len(found)

    def turn_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ weights
        return weights @ weights - y @ log_expit(z) - (1 - y) @ log_expit(-z), 2 * weights + (
            expit(z) - y
        ) @ x

    # Both fits are drawn towards plain values, as strongly as by one case, since there may be few.
    shares, usual = importance(found), np.log([0.5, 60])
    x, y = np.concatenate(terms), np.concatenate(right)
    sharpness, brief = np.exp(minimize(count_loss, usual, tol=1e-3).x).round(2).tolist()
    weights = minimize(turn_loss, np.zeros(3), jac=True).x.round(2).tolist()
    return constants._replace(sharpness=sharpness, brief=brief, confidence=weights)


def write(folder: Path) -> None:
    cepstral, embedded = cases(folder, "default") + cases(folder, "segmenter"), cases(folder, "both")
    for fold, path in enumerate([*(FOLDER / f"{fold}.json" for fold in range(len(FOLDS))), PATH]):
        cepstra, embeddings = read_constants("cepstra", path), read_constants("embeddings", path)
        others = [case for case in cepstral if case.fold != fold]
        cepstra = calibrated(others, with_weights(others, cepstra))
        if embedded:
            embeddings = calibrated([case for case in embedded if case.fold != fold], embeddings)
        kinds = {"cepstra": cepstra, "embeddings": embeddings}
        rows = (f'  "{kind}": {json.dumps(each._asdict())}' for kind, each in kinds.items())
        path.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        print(path.name, path.read_text(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the constants of the speaker model.")
    parser.add_argument("data", type=Path, help="the root of the development data")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the measurements between runs")
    parser.add_argument("--embedder", help="a hub id or a path; without it, the embeddings' constants stay")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    hear(recordings(options.data), options.cache, SEGMENTER, options.embedder)
    write(options.cache)


if __name__ == "__main__":
    main()
